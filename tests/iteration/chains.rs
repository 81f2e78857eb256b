//! Chains made of independent parts, and what the tests ask of an answer.

use ctmc::analysis::{self, Answer, Goal, Measure, Method, Origin};
use ctmc::bounds::Bounds;
use ctmc::context::Context;
use ctmc::engine::{Engine, StateSet, Vector};
use ctmc::states::StateFunction;
use ctmc::store::Matrix;
use std::sync::Arc;

pub const FIRST: Origin<'_> = Origin::States(&[(0, 1.0)]);

#[derive(Clone)]
pub struct Chain {
    pub states: u64,
    pub rates: Vec<(u64, u64, f64)>,
}

impl Chain {
    /// Levels 0 to `top`, with the rates up and down from each.
    pub fn line(top: u64, rates: impl Fn(u64) -> (f64, f64)) -> Self {
        let steps =
            (0..top).flat_map(|level| [(level, level + 1, rates(level).0), (level + 1, level, rates(level + 1).1)]);
        Self { states: top + 1, rates: steps.filter(|&(_, _, rate)| rate > 0.0).collect() }
    }

    pub fn queue(top: u64, up: f64, down: f64) -> Self {
        Self::line(top, |_| (up, down))
    }

    /// Both chains at once. The state is `mine · other.states + theirs`.
    pub fn beside(&self, other: &Self) -> Self {
        let width = other.states;
        let mine =
            self.rates.iter().flat_map(|&(i, j, rate)| (0..width).map(move |k| (i * width + k, j * width + k, rate)));
        let theirs = (0..self.states)
            .flat_map(|k| other.rates.iter().map(move |&(i, j, rate)| (k * width + i, k * width + j, rate)));
        Self { states: self.states * width, rates: mine.chain(theirs).collect() }
    }

    /// The chain beside `TRAFFIC` states that it does not depend on.
    pub fn with_traffic(&self) -> Self {
        let queue = Self::queue(2, 1.0, 2.0);
        (0..5).fold(self.clone(), |chain, _| chain.beside(&queue))
    }

    pub fn engine(&self) -> Engine {
        self.engine_in(&Context::default())
    }

    pub fn engine_in(&self, context: &Context) -> Engine {
        let matrix = Matrix::from_triples(&Context::default(), self.states, &self.rates).unwrap();
        Engine::new(context, Arc::new(matrix)).unwrap()
    }
}

pub const TRAFFIC: u64 = 243;

/// The long-run probability of `level` in a queue.
pub fn geometric(top: u64, ratio: f64, level: u64) -> f64 {
    ratio.powi(level as i32) / (0..=top).map(|k| ratio.powi(k as i32)).sum::<f64>()
}

pub fn goal(method: Method, precision: f64) -> Goal {
    Goal { precision, method, distribution: false }
}

pub fn function(value: impl Fn(u64) -> f64 + Sync) -> impl StateFunction {
    move |first: u64, out: &mut [f64]| {
        (first..).zip(out).for_each(|(state, out)| *out = value(state));
        Ok(())
    }
}

pub fn reward(function: &dyn StateFunction) -> Measure<'_> {
    Measure { function, indicator: false }
}

pub fn set(engine: &Engine, holds: impl Fn(u64) -> bool + Sync) -> StateSet {
    engine.states_where(&function(|state| f64::from(holds(state)))).unwrap()
}

pub fn entries(engine: &Engine, vector: &Vector) -> Vec<f64> {
    let mut entries = vec![0.0; engine.states() as usize];
    engine.read(vector, 0, &mut entries).unwrap();
    entries
}

/// The long-run probability of the states where `holds`.
pub fn share(engine: &Engine, goal: Goal, holds: impl Fn(u64) -> bool + Sync) -> Answer {
    analysis::long_run(engine, FIRST, &[Measure { function: &set(engine, holds), indicator: true }], goal).unwrap()
}

/// Closed forms are evaluated in doubles, so they are allowed a few dozen roundings.
pub fn holds(bounds: Bounds, truth: f64) -> bool {
    bounds.widened(4e-15).contains(truth)
}

#[track_caller]
pub fn assert_proved(bounds: Bounds, truth: f64, precision: f64) {
    assert!(holds(bounds, truth), "{bounds:?} miss {truth}");
    assert!(bounds.meets(precision), "{bounds:?} are too wide");
}

#[track_caller]
pub fn assert_answers(answer: &Answer, truths: &[f64], precision: f64) {
    assert_eq!(answer.shortfall, None, "{:?}", answer.values);
    assert_eq!(answer.values.len(), truths.len());
    answer.values.iter().zip(truths).for_each(|(&bounds, &truth)| assert_proved(bounds, truth, precision));
}

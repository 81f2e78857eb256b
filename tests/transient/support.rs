//! Chains and checks that the tests share.

use crate::oracle::Real;
use ctmc::analysis::{Goal, Measure};
use ctmc::context::Context;
use ctmc::engine::{Engine, StateSet};
use ctmc::store::Matrix;
use ctmc::{Bounds, Method, Result};
use std::sync::Arc;

pub type Rates = Vec<(u64, u64, f64)>;

pub fn goal(precision: f64) -> Goal {
    Goal { precision, method: Method::Auto, distribution: false }
}

pub fn engine_in(context: &Context, states: usize, rates: &Rates) -> Engine {
    Engine::new(context, Arc::new(Matrix::from_triples(context, states as u64, rates).unwrap())).unwrap()
}

pub fn engine(states: usize, rates: &Rates) -> Engine {
    engine_in(&Context { threads: Some(2), ..Context::default() }, states, rates)
}

pub fn transposed(forward: &Engine) -> Engine {
    let matrix = ctmc::rows::transpose(forward.context(), forward.matrix()).unwrap();
    Engine::new(forward.context(), Arc::new(matrix)).unwrap()
}

pub fn set(engine: &Engine, member: impl Fn(usize) -> bool) -> StateSet {
    let mut set = engine.state_set().unwrap();
    (0..engine.states()).filter(|&state| member(state as usize)).for_each(|state| set.insert(state));
    set
}

pub fn function(value: impl Fn(usize) -> f64 + Sync) -> impl Fn(u64, &mut [f64]) -> Result<()> + Sync {
    move |first, out| {
        out.iter_mut().zip(first as usize..).for_each(|(out, state)| *out = value(state));
        Ok(())
    }
}

pub fn reward(function: &dyn ctmc::states::StateFunction) -> Measure<'_> {
    Measure { function, indicator: false }
}

pub fn label(set: &StateSet) -> Measure<'_> {
    Measure { function: set, indicator: true }
}

pub fn queue(states: u64, up: f64, down: f64) -> Rates {
    (1..states).flat_map(|state| [(state - 1, state, up), (state, state - 1, down)]).collect()
}

/// Sparse, so that many are reducible or absorb. Rates span `decades` powers of ten.
pub fn random_rates(random: &mut fastrand::Rng, states: usize, decades: f64) -> Rates {
    let state = |random: &mut fastrand::Rng| random.u64(0..states as u64);
    let count = random.usize(states..3 * states);
    let rates = (0..count).map(|_| (state(random), state(random), 10f64.powf(1.0 - decades * random.f64())));
    rates.filter(|rate| rate.0 != rate.1).collect()
}

/// Independent copies of one chain. Digit k of a state, in base `states`, is the state of copy k.
pub fn copies(states: usize, rates: &Rates, count: u32) -> (usize, Rates) {
    let base = states as u64;
    let mut all = Vec::new();
    for state in 0..base.pow(count) {
        for place in (0..count).map(|copy| base.pow(copy)) {
            let own = rates.iter().filter(|rate| rate.0 == state / place % base);
            all.extend(own.map(|&(from, to, rate)| (state, state - from * place + to * place, rate)));
        }
    }
    (states.pow(count), all)
}

#[track_caller]
pub fn assert_holds(found: Bounds, truth: &Real, case: &str) {
    assert!(truth.is_within(found) && found.contains(found.value), "{case}: {found:?} misses {:e}", truth.rounded());
}

#[track_caller]
pub fn assert_proved(found: Bounds, truth: &Real, precision: f64, case: &str) {
    assert_holds(found, truth, case);
    assert!(found.meets(precision), "{case}: {found:?} is too wide");
}

/// For references that are right to about 13 digits.
#[track_caller]
pub fn assert_close(found: Bounds, reference: f64) {
    assert!(found.widened(1e-13).contains(reference) && found.meets(1e-6), "{found:?} against {reference:e}");
}

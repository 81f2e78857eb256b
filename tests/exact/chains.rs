//! Seeded random chains of the kinds that trouble solvers.

use ctmc::context::Context;
use ctmc::engine::{Engine, StateSet, Vector};
use ctmc::states::StateFunction;
use ctmc::store::Matrix;
use fastrand::Rng;
use std::sync::Arc;

pub type Triples = Vec<(u64, u64, f64)>;

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Irreducible,
    /// Transient states, deadlocks and several closed classes.
    Reducible,
    /// Every transition goes from one group of states to the next.
    Periodic,
    /// Groups that are joined by far smaller rates than those within them.
    Wells,
    BirthDeath,
}

pub const SHAPES: [Shape; 5] = [Shape::Irreducible, Shape::Reducible, Shape::Periodic, Shape::Wells, Shape::BirthDeath];

/// A chain whose rates lie within a factor 2^`spread` of 1, in a shuffled order. Pairs may repeat.
pub fn random_chain(random: &mut Rng, shape: Shape, states: u64, spread: i32) -> Triples {
    let mut pairs: Triples = Vec::new();
    let ring = (0..states).map(|state| (state, (state + 1) % states, 1.0));
    let groups = random.u64(2..=3);
    let mut any: Vec<(u64, u64)> = (0..2 * states).map(|_| (random.u64(..states), random.u64(..states))).collect();
    match shape {
        Shape::Irreducible => pairs.extend(ring),
        Shape::Reducible => {
            any.truncate(3 * states as usize / 2);
            any.retain(|&(from, to)| from < states / 2 || (to >= states / 2 && from % groups == to % groups));
        }
        Shape::Periodic => {
            let whole = (states / groups * groups).max(1);
            pairs.extend((0..states).map(|state| (state, (state + 1) % whole, 1.0)));
            any.retain(|&(from, to)| to < whole && (from + 1) % groups == to % groups);
        }
        Shape::Wells => {
            pairs.extend(ring.map(|(from, to, _)| (from, to, 2f64.powi(-spread - 4))));
            pairs.extend(
                (0..states)
                    .map(|state| (state, if state + groups < states { state + groups } else { state % groups }, 1.0)),
            );
            any.retain(|&(from, to)| from % groups == to % groups);
        }
        Shape::BirthDeath => any = (1..states).flat_map(|state| [(state - 1, state), (state, state - 1)]).collect(),
    }
    pairs.extend(any.into_iter().map(|(from, to)| (from, to, 1.0)));
    let mut names: Vec<u64> = (0..states).collect();
    random.shuffle(&mut names);
    let mut rate = || f64::from(random.u8(1..=30)) / 10.0 * 2f64.powi(random.i32(-spread..=spread));
    pairs.into_iter().map(|(from, to, scale)| (names[from as usize], names[to as usize], scale * rate())).collect()
}

pub fn engine_in(context: &Context, states: u64, triples: &[(u64, u64, f64)]) -> Engine {
    Engine::new(context, Arc::new(Matrix::from_triples(context, states, triples).unwrap())).unwrap()
}

pub fn engine(states: u64, triples: &[(u64, u64, f64)]) -> Engine {
    engine_in(&Context::default(), states, triples)
}

pub fn set_of(engine: &Engine, member: impl Fn(usize) -> bool) -> StateSet {
    let mut set = engine.state_set().unwrap();
    (0..engine.states()).filter(|&state| member(state as usize)).for_each(|state| set.insert(state));
    set
}

pub fn function_of(value: impl Fn(usize) -> f64 + Sync) -> impl StateFunction {
    move |first: u64, out: &mut [f64]| {
        out.iter_mut().zip(first as usize..).for_each(|(out, state)| *out = value(state));
        Ok(())
    }
}

pub fn entries(engine: &Engine, vector: &Vector) -> Vec<f64> {
    let mut entries = vec![0.0; engine.states() as usize];
    engine.read(vector, 0, &mut entries).unwrap();
    entries
}

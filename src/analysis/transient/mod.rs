//! Measures at given times, and time-bounded reachability.
#![allow(unused_variables)]

use super::{Answer, Goal, Measure, Origin, Shortfall};
use crate::engine::{Engine, StateSet, Vector};
use crate::error::Result;

/// How a measure is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Its expectation at the time.
    Instant,
    /// Its expectation integrated from 0 to the time.
    Cumulative,
}

/// The paths that are in `target` at some time from `from` to `to`, and in `through` before it.
#[derive(Clone, Copy)]
pub struct Until<'a> {
    pub through: &'a StateSet,
    pub target: &'a StateSet,
    pub from: f64,
    /// May be infinite.
    pub to: f64,
    /// Asks for the probability of all other paths, to its own relative precision.
    pub negated: bool,
}

/// One answer for each of `times`, in their order, from one run.
pub fn transient(
    engine: &Engine,
    origin: Origin<'_>,
    times: &[f64],
    reading: Reading,
    measures: &[Measure<'_>],
    goal: &Goal,
) -> Result<Vec<Answer>> {
    todo!()
}

/// The probability of `paths`, as the answer's only value.
pub fn until(engine: &Engine, origin: Origin<'_>, paths: Until<'_>, goal: &Goal) -> Result<Answer> {
    todo!()
}

/// Lower and upper bounds on `measure` for every start state. `backward` runs on the transposed matrix.
pub fn transient_per_state(
    backward: &Engine,
    time: f64,
    reading: Reading,
    measure: Measure<'_>,
    goal: &Goal,
) -> Result<(Vector, Vector, Option<Shortfall>)> {
    todo!()
}

/// Lower and upper bounds on the probability of `paths` for every start state.
pub fn until_per_state(
    forward: &Engine,
    backward: &Engine,
    paths: Until<'_>,
    goal: &Goal,
) -> Result<(Vector, Vector, Option<Shortfall>)> {
    todo!()
}

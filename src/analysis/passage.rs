//! The time to reach a set of states.
#![allow(unused_variables)]

use super::{Goal, Origin, Shortfall};
use crate::bounds::Bounds;
use crate::engine::{Engine, StateSet};
use crate::error::Result;

pub struct Passage {
    /// For each time, the probability of having reached the set by then.
    pub reached: Vec<Bounds>,
    /// The probability of ever reaching it.
    pub eventually: Bounds,
    /// Infinite unless the set is reached for certain.
    pub mean: Bounds,
    /// For each level, the first time by which the set is reached with that probability, or infinity.
    pub quantiles: Vec<Bounds>,
    pub shortfall: Option<Shortfall>,
}

/// The distribution of the time until `target` is first reached, at `times` and at the quantile `levels`.
pub fn passage(
    engine: &Engine,
    origin: Origin<'_>,
    target: &StateSet,
    times: &[f64],
    levels: &[f64],
    goal: &Goal,
) -> Result<Passage> {
    todo!()
}

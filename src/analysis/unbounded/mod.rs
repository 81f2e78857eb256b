//! Questions with no time bound: the long run, and the time until a set of states is left.
#![allow(unused_variables)]

use super::query::{Absorption, Answer, Enclosure, Goal, Measure, Origin, Question};
use crate::engine::{Engine, StateSet};
use crate::error::Result;

/// The long-run mean of each measure, on any chain.
pub fn long_run(engine: &Engine, origin: Origin<'_>, measures: &[Measure<'_>], goal: Goal) -> Result<Answer> {
    todo!()
}

/// The long-run probability of each state. The widths sum to at most twice the precision, and each
/// probability above `smallest` also meets the precision relatively.
pub fn long_run_enclosure(engine: &Engine, origin: Origin<'_>, smallest: f64, goal: Goal) -> Result<Enclosure> {
    todo!()
}

/// Answers each question about the time until the chain first leaves `inside`, which may hold
/// deadlocks and closed classes. The distribution is the expected time in each transient state.
pub fn until_exit(
    engine: &Engine,
    origin: Origin<'_>,
    inside: &StateSet,
    questions: &[Question<'_>],
    goal: Goal,
) -> Result<Answer> {
    todo!()
}

/// Where the chain ends, and what it accumulates until it enters a closed class.
pub fn absorption(engine: &Engine, origin: Origin<'_>, measures: &[Measure<'_>], goal: Goal) -> Result<Absorption> {
    todo!()
}

/// `long_run` from each state.
pub fn long_run_per_state(engine: &Engine, measure: Measure<'_>, goal: Goal) -> Result<Enclosure> {
    todo!()
}

/// `until_exit` from each state.
pub fn until_exit_per_state(
    engine: &Engine,
    inside: &StateSet,
    question: Question<'_>,
    goal: Goal,
) -> Result<Enclosure> {
    todo!()
}

//! Questions with no time bound: the long run, and the time until a set of states is left.
//!
//! Each is put to elimination or to iteration (`pursuit`). By iteration, the graph cuts the chain
//! into `region`s, a region is made of `excursion`s, and each of those is one linear system with
//! its `proof`. Their weighted sum is an `occupancy`, from which the answers are read.

mod classes;
mod companion;
mod excursion;
mod exit;
mod long_run;
mod occupancy;
mod per_state;
pub mod proof;
mod pursuit;
mod refine;
mod region;
mod setting;
mod start;

use super::direct;
use super::query::{Absorption, Answer, Enclosure, Goal, Measure, Origin, Question};
use crate::engine::{Engine, StateSet};
use crate::error::Result;
use pursuit::{HandOver, choose};

/// The long-run mean of each measure, on any chain.
pub fn long_run(engine: &Engine, origin: Origin<'_>, measures: &[Measure<'_>], goal: Goal) -> Result<Answer> {
    let eliminate = |budget| direct::long_run(engine, origin, measures, goal, budget);
    let iterate = |hand_over: HandOver<'_>| long_run::means(engine, origin, measures, goal, hand_over);
    choose(engine, goal, &eliminate, |found| found.shortfall.is_some(), &iterate)
}

/// The long-run probability of each state. The widths sum to at most twice the precision, and each
/// probability above `smallest` also meets the precision relatively.
pub fn long_run_enclosure(engine: &Engine, origin: Origin<'_>, smallest: f64, goal: Goal) -> Result<Enclosure> {
    let eliminate = |budget| direct::long_run_enclosure(engine, origin, smallest, goal, budget);
    let iterate = |hand_over: HandOver<'_>| long_run::enclosure(engine, origin, smallest, goal, hand_over);
    choose(engine, goal, &eliminate, |found| found.shortfall.is_some(), &iterate)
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
    let eliminate = |budget| direct::until_exit(engine, origin, inside, questions, goal, budget);
    let iterate = |hand_over: HandOver<'_>| exit::until_exit(engine, origin, inside, questions, goal, hand_over);
    choose(engine, goal, &eliminate, |found| found.shortfall.is_some(), &iterate)
}

/// The expected time in each of `states`, which the origin reaches and the chain leaves for certain.
/// Each errs by at most the precision times itself, or times the share `smallest` of the total.
pub fn stay_enclosure(
    engine: &Engine,
    origin: Origin<'_>,
    states: &StateSet,
    smallest: f64,
    goal: Goal,
) -> Result<Enclosure> {
    let eliminate = |budget| direct::stay_enclosure(engine, origin, states, smallest, goal, budget);
    let iterate = |hand_over: HandOver<'_>| exit::enclosure(engine, origin, states, smallest, goal, hand_over);
    choose(engine, goal, &eliminate, |found| found.shortfall.is_some(), &iterate)
}

/// Where the chain ends, and what it accumulates until it enters a closed class.
pub fn absorption(engine: &Engine, origin: Origin<'_>, measures: &[Measure<'_>], goal: Goal) -> Result<Absorption> {
    let eliminate = |budget| direct::absorption(engine, origin, measures, goal, budget);
    let iterate = |hand_over: HandOver<'_>| exit::absorption(engine, origin, measures, goal, hand_over);
    choose(engine, goal, &eliminate, |found| found.answer.shortfall.is_some(), &iterate)
}

/// `long_run` from each state.
pub fn long_run_per_state(engine: &Engine, measure: Measure<'_>, goal: Goal) -> Result<Enclosure> {
    let eliminate = |budget| direct::long_run_per_state(engine, measure, goal, budget);
    let iterate = |hand_over: HandOver<'_>| per_state::long_run(engine, measure, goal, hand_over);
    choose(engine, goal, &eliminate, |found| found.shortfall.is_some(), &iterate)
}

/// `until_exit` from each state.
pub fn until_exit_per_state(
    engine: &Engine,
    inside: &StateSet,
    question: Question<'_>,
    goal: Goal,
) -> Result<Enclosure> {
    let eliminate = |budget| direct::until_exit_per_state(engine, inside, question, goal, budget);
    let iterate = |hand_over: HandOver<'_>| per_state::until_exit(engine, inside, question, goal, hand_over);
    choose(engine, goal, &eliminate, |found| found.shortfall.is_some(), &iterate)
}

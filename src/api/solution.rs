//! What an analysis answers.

use super::Distribution;
use crate::analysis::Shortfall;
use crate::bounds::Bounds;
use crate::check::{Trace, Value};
use crate::error::{Error, Result};
use crate::ranks::RankStats;

/// How an analysis ended. Its bounds hold either way.
#[derive(Debug)]
#[must_use]
pub enum Outcome {
    /// Every number meets the precision.
    Proved(Solution),
    /// Some bounds are wider than the precision allows.
    Unproved {
        /// The best bounds that were found.
        best: Solution,
        /// Why they are no better.
        cause: Shortfall,
    },
}

impl Outcome {
    pub(super) fn new(solution: Solution, shortfall: Option<Shortfall>) -> Self {
        match shortfall {
            None => Self::Proved(solution),
            Some(cause) => Self::Unproved { best: solution, cause },
        }
    }

    /// The solution, or [`Error::Unproved`] unless it meets the precision.
    pub fn proved(self) -> Result<Solution> {
        match self {
            Self::Proved(solution) => Ok(solution),
            Self::Unproved { cause, .. } => Err(Error::Unproved(cause.to_string())),
        }
    }

    /// The solution, however wide its bounds.
    pub fn best(&self) -> &Solution {
        let (Self::Proved(solution) | Self::Unproved { best: solution, .. }) = self;
        solution
    }

    /// The solution, and why it falls short if it does.
    pub fn into_parts(self) -> (Solution, Option<Shortfall>) {
        match self {
            Self::Proved(solution) => (solution, None),
            Self::Unproved { best, cause } => (best, Some(cause)),
        }
    }
}

/// The results of an analysis.
#[derive(Debug)]
#[non_exhaustive]
pub struct Solution {
    /// The chain's states, unless the answer did not need them.
    pub states: Option<u64>,
    /// Its ordered pairs of different states with a positive rate, likewise.
    pub transitions: Option<u64>,
    /// In the order of the times, and then of the measures or properties.
    pub results: Vec<Entry>,
    /// If the query asked: the distribution, or one for each time.
    pub distributions: Vec<Distribution>,
    /// What it took.
    pub stats: Stats,
}

impl Solution {
    /// The first number of this name.
    pub fn get(&self, name: &str) -> Option<Bounds> {
        self.results.iter().filter(|entry| entry.name == name).find_map(|entry| entry.value.number())
    }
}

/// One result.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Entry {
    /// The name of the label, reward structure or property, or else its formula.
    pub name: String,
    /// The time, in a transient analysis.
    pub time: Option<f64>,
    /// The answer.
    pub value: Value,
    /// The witness or counterexample of a CTL property.
    pub trace: Option<Trace>,
}

impl Entry {
    pub(super) fn of_property(outcome: crate::check::Outcome) -> Self {
        Self { name: outcome.name, time: None, value: outcome.value, trace: outcome.trace }
    }

    pub(super) fn number(name: impl Into<String>, time: Option<f64>, bounds: Bounds) -> Self {
        Self { name: name.into(), time, value: Value::Number(bounds), trace: None }
    }
}

/// What a job took.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Stats {
    /// The method that gave the answer. Empty if nothing was solved.
    pub method: &'static str,
    /// Every pass over the matrix, the proof's included.
    pub passes: u64,
    /// The time to read or generate the chain, which later analyses of it repeat but do not spend.
    pub generate_seconds: f64,
    /// The time of the analysis alone.
    pub solve_seconds: f64,
    /// The size of the compressed matrix, or of the matrix in memory if it was never compressed.
    pub store_bytes: u64,
    /// What each rank has done since the job began. Empty unless the chain was split among ranks.
    pub ranks: Vec<RankStats>,
}

//! How a failure on one rank becomes the same failure on all.
//!
//! A rank that leaves a scope tells the others how. A failure interrupts those still inside,
//! wherever they compute or wait, and all then go on from the same step.

use super::Ranks;
use super::post::{FAREWELL, encode};
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::sync::atomic::Ordering::Relaxed;

#[derive(Serialize, Deserialize)]
pub(super) struct Farewell {
    pub rank: usize,
    pub scope: u64,
    /// The first step that the rank did not take.
    pub sequence: u64,
    late: bool,
    failure: Option<Failure>,
}

impl Farewell {
    pub fn is_failure(&self) -> bool {
        self.failure.is_some()
    }
}

/// An error that can travel. The first kinds say most about the cause.
#[derive(Serialize, Deserialize, PartialEq, Eq, PartialOrd, Ord)]
enum Failure {
    Input(String),
    Io(String, String),
    Store(String, String),
    Resources(String),
    Usage(String),
    Unproved(String),
    TimeLimit,
    Cancelled,
}

impl Failure {
    /// What may be the fault of one machine says which, unless it is that of the rank that prints.
    fn new(error: &Error, ranks: &Ranks) -> Self {
        let place = |text: String| match ranks.rank == 0 || text.starts_with("rank ") {
            true => text,
            false => format!("rank {} on {}: {text}", ranks.rank, ranks.figures.host),
        };
        match error {
            Error::Input(cause) => Self::Input(cause.clone()),
            Error::Io { path, source } => Self::Io(place(path.display().to_string()), source.to_string()),
            Error::Store { path, cause } => Self::Store(place(path.display().to_string()), cause.clone()),
            Error::Resources(cause) => Self::Resources(place(cause.clone())),
            Error::Usage(cause) => Self::Usage(cause.clone()),
            Error::Unproved(cause) => Self::Unproved(cause.clone()),
            Error::TimeLimit => Self::TimeLimit,
            Error::Cancelled => Self::Cancelled,
        }
    }

    fn into_error(self) -> Error {
        match self {
            Self::Input(cause) => Error::Input(cause),
            Self::Io(path, cause) => Error::Io { path: path.into(), source: std::io::Error::other(cause) },
            Self::Store(path, cause) => Error::Store { path: path.into(), cause },
            Self::Resources(cause) => Error::Resources(cause),
            Self::Usage(cause) => Error::Usage(cause),
            Self::Unproved(cause) => Error::Unproved(cause),
            Self::TimeLimit => Error::TimeLimit,
            Self::Cancelled => Error::Cancelled,
        }
    }
}

impl Ranks {
    /// Runs `work`, which every rank must do. If it fails on any, all get the same error, and may go on.
    pub fn together<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let scope = self.begin();
        self.change_scopes(|scopes| scopes.push(scope.sequence));
        let (value, error) = work().map_or_else(|error| (None, Some(error)), |value| (Some(value), None));
        self.leave(scope, error)?;
        Ok(value.expect("`leave` fails if any rank has"))
    }

    fn change_scopes(&self, change: impl FnOnce(&mut Vec<u64>)) {
        let mut post = self.post();
        change(&mut post.scopes);
        self.interrupted.store(post.is_interrupted(), Relaxed);
    }

    fn leave(&self, scope: super::Step, error: Option<Error>) -> Result<()> {
        let failure = error.as_ref().map(|error| Failure::new(error, self));
        let (rank, sequence) = (self.rank, self.sequence.load(Relaxed));
        let mine = Farewell { rank, scope: scope.sequence, sequence, late: self.is_late(), failure };
        self.change_scopes(|scopes| scopes.truncate(scopes.len() - 1));
        (0..self.count).filter(|&to| to != rank).for_each(|to| self.send(to, scope, FAREWELL, encode(&mine)));
        self.post().farewells.push(mine);
        let heard = self.wait(scope, 1, &mut || {
            let mut post = self.post();
            self.sort(&mut post);
            Ok(post.farewells.iter().filter(|farewell| farewell.scope == scope.sequence).count() == self.count)
        });
        heard.and_then(|()| self.flush(scope))?;

        let mut post = self.post();
        let all: Vec<_> = post.farewells.extract_if(.., |farewell| farewell.scope == scope.sequence).collect();
        let next = all.iter().map(|farewell| farewell.sequence).fold(sequence, u64::max);
        // What was sent in steps that not all ranks took has arrived by now, and is of no use.
        post.letters.retain(|&step, _| step >= next);
        post.farewells.retain(|farewell| !(scope.sequence..next).contains(&farewell.scope));
        self.sequence.store(next, Relaxed);
        self.late.store(all.iter().any(|farewell| farewell.late), Relaxed);
        let failures = all.into_iter().filter_map(|farewell| Some((farewell.failure?, farewell.rank)));
        match (failures.min(), error) {
            (None, _) => Ok(()),
            (Some((_, 0)), Some(error)) if rank == 0 => Err(error),
            (Some((failure, _)), _) => Err(failure.into_error()),
        }
    }
}

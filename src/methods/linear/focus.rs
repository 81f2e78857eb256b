//! The part of a chain that is still changing, on which an iteration spends most of its rounds.
//!
//! In many chains nearly all probability lies in a small share of the states, and it is there that
//! convergence is slow. The rounds on that part between two full ones cost about one full round,
//! so little is lost where they do not help.

use crate::engine::Tally;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// States whose change is below this part of the largest are left to the full rounds.
const SETTLED: f64 = 1e-3;
/// The part is chosen again once a state outside it changes by this part of the largest.
const LAGGING: f64 = 0.3;
/// With more rounds in a row, flow would pile up at the edge of the part.
const MOST_ROUNDS: u64 = 16;

/// The largest relative change in each tile.
#[derive(Default, Serialize, Deserialize)]
pub struct Changes(Vec<(Range<u64>, f64)>);

impl Changes {
    pub fn of(states: Range<u64>, size: f64) -> Self {
        Self(vec![(states, size)])
    }

    fn at_least(&self, least: f64) -> impl Iterator<Item = Range<u64>> {
        self.0.iter().filter(move |(_, size)| *size >= least).map(|(states, _)| states.clone())
    }
}

impl Tally for Changes {
    fn merge(&mut self, later: Self) {
        self.0.extend(later.0);
    }
}

/// The default is the whole chain.
#[derive(Default)]
pub struct Focus {
    /// Ascending.
    part: Vec<Range<u64>>,
    /// The rounds on the part before each full one.
    pub rounds: u64,
    /// Those rounds end early with a change below this, which the states outside may have.
    pub settled: f64,
}

impl Focus {
    /// Moves the focus if the latest changes show a better one, and says so. `largest` is the largest of them.
    pub fn revise(&mut self, changes: &Changes, largest: f64) -> bool {
        self.settled = SETTLED * largest;
        let mut part: Vec<_> = changes.at_least(self.settled).collect();
        // Those of several ranks come rank by rank.
        part.sort_unstable_by_key(|states| states.start);
        let rounds = match changes.0.len() / part.len().max(1) {
            0 | 1 => 0,
            afforded => MOST_ROUNDS.min(afforded as u64),
        };
        // A new part costs the accelerator its history, so a small gain is ignored.
        let lags = changes.at_least(LAGGING * largest).any(|states| !self.covers(states));
        let moves = lags || (rounds > 0) != (self.rounds > 0) || rounds > 2 * self.rounds;
        if moves {
            (self.part, self.rounds) = (part, rounds);
        }
        moves
    }

    /// How many tiles it has, of a chain with so many.
    pub fn tiles(&self, all: usize) -> usize {
        if self.rounds == 0 { all } else { self.part.len() }
    }

    /// The stretches in focus among `length` states from `first` on, by their position there.
    #[inline]
    pub fn within(&self, first: u64, length: usize) -> impl Iterator<Item = Range<usize>> {
        let end = first + length as u64;
        let part = if self.rounds == 0 { &[] } else { &self.part[self.part.partition_point(|it| it.end <= first)..] };
        let clipped =
            move |it: &Range<u64>| it.start.saturating_sub(first) as usize..(it.end.min(end) - first) as usize;
        part.iter().take_while(move |it| it.start < end).map(clipped).chain((self.rounds == 0).then_some(0..length))
    }

    /// Whether any of these states is in focus.
    pub fn covers(&self, states: Range<u64>) -> bool {
        let next = self.part.partition_point(|piece| piece.end <= states.start);
        self.rounds == 0 || self.part.get(next).is_some_and(|piece| piece.start < states.end)
    }
}

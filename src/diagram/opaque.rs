//! Factors that give no rules, learned by asking them about each combination of values they read.

use super::tables::{Interner, Map, map_bytes};
use super::term::{Domain, NO_LEVEL};
use crate::model::Factor;
use std::sync::Arc;

/// The values that one factor has read so far, or those that it has written, from the top down.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Path(u32);

#[derive(Clone, Copy)]
struct Place {
    list: u32,
    depth: u32,
}

/// The variables that a factor reads, or those that it writes, in the order of their levels.
struct List {
    factor: Arc<dyn Factor>,
    /// Each with its position in the factor's own list.
    variables: Vec<(Domain, usize)>,
    /// The factor's empty path of writes.
    unwritten: Path,
}

#[derive(Default)]
pub struct Opaque {
    lists: Vec<List>,
    /// A path is its parent and its last value. An empty one has no parent, and its list's number.
    paths: Interner<(Option<Path>, i32), Place>,
    /// For a complete path of reads, where its moves lie, or nothing if the factor has a fault.
    outcomes: Map<Path, Option<(u32, u32)>>,
    moves: Vec<(f64, Path)>,
    state: Vec<i32>,
    pub has_faulted: bool,
}

impl Opaque {
    pub const STILL: f64 = 0.0;
    pub const MOVES: f64 = 1.0;
    pub const FAULT: f64 = 2.0;

    pub fn bytes(&self) -> usize {
        self.paths.bytes() + map_bytes(&self.outcomes) + size_of_val(&self.moves[..])
    }

    /// Returns the factor's empty path of reads.
    pub fn add(&mut self, factor: &Arc<dyn Factor>, domains: &[Domain]) -> Path {
        self.state.resize(domains.len(), 0);
        let first = self.lists.len() as u32;
        let [unread, unwritten] =
            [first, first + 1].map(|list| Path(self.paths.intern((None, list as i32), Place { list, depth: 0 })));
        for variables in [factor.reads(), factor.writes()] {
            let mut variables: Vec<_> = variables.iter().map(|&variable| domains[variable]).zip(0..).collect();
            variables.sort_unstable_by_key(|(domain, _)| domain.level);
            self.lists.push(List { factor: factor.clone(), variables, unwritten });
        }
        unread
    }

    fn list(&self, path: Path) -> &List {
        &self.lists[self.paths.facts(path.0).list as usize]
    }

    fn variable(&self, path: Path) -> Option<&(Domain, usize)> {
        self.list(path).variables.get(self.paths.facts(path.0).depth as usize)
    }

    pub fn unwritten(&self, read: Path) -> Path {
        self.list(read).unwritten
    }

    /// The level of the variable that comes after `path`.
    pub fn next_level(&self, path: Path) -> u32 {
        self.variable(path).map_or(NO_LEVEL, |(domain, _)| domain.level)
    }

    pub fn extend(&mut self, path: Path, value: i32) -> Path {
        let Place { list, depth } = *self.paths.facts(path.0);
        Path(self.paths.intern((Some(path), value), Place { list, depth: depth + 1 }))
    }

    /// A path without its last value, and that value.
    pub fn split_last(&self, path: Path) -> Option<(Path, i32)> {
        let &(parent, value) = self.paths.key(path.0);
        Some((parent?, value))
    }

    /// The part of `path` that lies above `level`.
    pub fn above(&self, mut path: Path, level: u32) -> Path {
        while let Some((parent, _)) = self.split_last(path).filter(|&(parent, _)| self.next_level(parent) >= level) {
            path = parent;
        }
        path
    }

    /// The rate and the writes of each move, for a complete path of reads. A fault gives none.
    pub fn moves(&mut self, read: Path) -> &[(f64, Path)] {
        let (start, end) = self.outcome(read).unwrap_or((0, 0));
        &self.moves[start as usize..end as usize]
    }

    /// `STILL`, `MOVES` or `FAULT`, for a complete path of reads.
    pub fn verdict(&mut self, read: Path) -> f64 {
        self.outcome(read).map_or(Self::FAULT, |(start, end)| if start < end { Self::MOVES } else { Self::STILL })
    }

    fn outcome(&mut self, read: Path) -> Option<(u32, u32)> {
        if let Some(&outcome) = self.outcomes.get(&read) {
            return outcome;
        }
        let (factor, unwritten) = (self.list(read).factor.clone(), self.unwritten(read));
        let mut state = std::mem::take(&mut self.state);
        let mut path = read;
        while let Some((parent, value)) = self.split_last(path) {
            if let Some(&(_, position)) = self.variable(parent) {
                state[factor.reads()[position]] = value;
            }
            path = parent;
        }
        let start = self.moves.len();
        let mut is_sound = true;
        let result = factor.moves(&state, &mut |rate, values| {
            is_sound &= rate >= 0.0 && rate.is_finite() && values.len() == factor.writes().len();
            if !is_sound || rate == 0.0 {
                return;
            }
            let mut written = unwritten;
            while let Some(&(domain, position)) = self.variable(written) {
                is_sound &= (domain.low..=domain.high).contains(&values[position]);
                written = self.extend(written, values[position]);
            }
            self.moves.push((rate, written));
        });
        self.state = state;
        let outcome = (result.is_ok() && is_sound).then_some((start as u32, self.moves.len() as u32));
        self.has_faulted |= outcome.is_none();
        self.outcomes.insert(read, outcome);
        outcome
    }
}

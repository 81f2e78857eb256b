//! Cuts a matrix into tiles where few short transitions cross, so that neighbouring tiles
//! seldom wait for each other.

use super::spool::Spool;
use crate::context::Context;
use crate::error::Result;
use crate::store::Tiling;
use std::ops::Range;

/// Fewer tiles than this give threads little to share, wherever they are cut.
const WORTH_SEARCHING: u64 = 16;

pub(super) fn is_worth_searching(states: u64, width: u64) -> bool {
    states / width >= WORTH_SEARCHING
}

pub(super) fn tiling(context: &Context, transitions: &Spool, states: u64) -> Result<Tiling> {
    let width = Tiling::width_for(states, transitions.length());
    let held =
        if is_worth_searching(states, width) { super::reserve_alike(context, states, 4 * states)? } else { None };
    if held.is_none() {
        return Ok(Tiling::even(states, width));
    }
    let mut crossings = Crossings::new(0..states, width);
    transitions.for_each(|entry| crossings.add_line(entry.from, [entry.to].into_iter()))?;
    Ok(Tiling::new([0].into_iter().chain(crossings.cuts()).collect()))
}

/// Counts the short transitions across each place where some states could be cut.
pub(super) struct Crossings {
    states: Range<u64>,
    width: u64,
    /// How many more cross after each state than before it.
    changes: Vec<u32>,
}

impl Crossings {
    pub fn new(states: Range<u64>, width: u64) -> Self {
        Self { changes: vec![0; (states.end - states.start) as usize], states, width }
    }

    /// Counts the transitions between one of the states and `others`.
    #[inline(always)]
    pub fn add_line(&mut self, state: u64, others: impl Iterator<Item = u64>) {
        let Range { start, end } = self.states;
        let mut own = 0u32;
        for other in others.filter(|other| other.abs_diff(state) < self.width) {
            let (change, sign) =
                (&mut self.changes[(other.clamp(start, end - 1) - start) as usize], other.cmp(&state) as u32);
            (*change, own) = (change.wrapping_sub(sign), own.wrapping_add(sign));
        }
        let change = &mut self.changes[(state - start) as usize];
        *change = change.wrapping_add(own);
    }

    /// The end of each tile. If there are several, each has at least half the width.
    pub fn cuts(self) -> Vec<u64> {
        let (mut after, width) = (self.changes, self.width as usize);
        after.iter_mut().fold(0u32, |before, change| {
            *change = change.wrapping_add(before);
            *change
        });
        let (mut cuts, mut last) = (Vec::new(), 0);
        while after.len() - last > width {
            let candidates = last + width / 2..=(last + width).min(after.len() - width / 2);
            let counts = &after[candidates.start() - 1..*candidates.end()];
            let fewest = counts.iter().copied().min();
            last = candidates.start() + counts.iter().rposition(|&count| Some(count) == fewest).unwrap_or(0);
            cuts.push(self.states.start + last as u64);
        }
        cuts.push(self.states.end);
        cuts
    }
}

//! Turns transitions in any order into columns, by an external sort under the memory cap.

mod columns;
mod compressed;
mod redirect;
mod renumber;
mod resident;
mod seams;
mod shelf;
mod sort;
mod spool;

pub use compressed::Compressed;
pub use renumber::{Numbering, renumber};
pub use resident::{Resident, RowSums, into_resident};
pub use shelf::Entry;
pub use sort::{Cursor, Item, Sorted};
pub use spool::Spool;

use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::store::Matrix;

/// No sum of rates up to this can overflow.
pub const LARGEST_RATE: f64 = 1e290;

/// Transitions that can be gone through several times.
pub trait Transitions {
    /// At least their number.
    fn length(&self) -> u64;

    fn for_each(&self, visit: impl FnMut(Entry)) -> Result<()>;

    /// Up to `most` pairs of states whose first lies less than `width` past a multiple of `stride`,
    /// a power of two. Those first states ascend.
    fn sample(&self, stride: usize, width: usize, most: usize) -> Result<Vec<(u64, u64)>>;
}

impl Transitions for Spool {
    fn length(&self) -> u64 {
        self.length()
    }

    fn for_each(&self, visit: impl FnMut(Entry)) -> Result<()> {
        self.for_each(visit)
    }

    fn sample(&self, stride: usize, width: usize, most: usize) -> Result<Vec<(u64, u64)>> {
        let mut pairs = Vec::new();
        self.for_each(|entry| {
            if entry.from as usize & (stride - 1) < width && pairs.len() < most {
                pairs.push((entry.from, entry.to));
            }
        })?;
        pairs.sort_by_key(|&(from, _)| from);
        Ok(pairs)
    }
}

/// Reserves memory for a better numbering or tiling of so many states, or does without. Ranks
/// that will share the chain must number it alike, so they all get it or none does.
pub fn reserve_alike(context: &Context, states: u64, bytes: u64) -> Result<Option<Reservation>> {
    let held = context.memory.try_reserve(bytes);
    let Some(ranks) = context.ranks.as_ref().filter(|ranks| ranks.would_split(states)) else { return Ok(held) };
    let is_granted = ranks.gather(&held.is_some())?.into_iter().all(|granted| granted);
    Ok(held.filter(|_| is_granted))
}

/// The matrix of these transitions, whose rates are positive and at most [`LARGEST_RATE`].
pub fn into_matrix(context: &Context, transitions: Spool, states: u64) -> Result<Matrix> {
    let tiling = seams::tiling(context, &transitions, states)?;
    columns::build(context, transitions, &tiling, &columns::add_exits, &|sorted| {
        Matrix::build(context, tiling.clone(), sorted)
    })
}

/// Collects transitions in any order, and of any number, into a matrix with the same numbering.
pub struct Sorter {
    context: Context,
    states: u64,
    transitions: Spool,
}

impl Sorter {
    pub fn new(context: &Context, states: u64) -> Self {
        Self { context: context.clone(), states, transitions: Spool::new(context) }
    }

    /// Rates are finite and not negative. Repeats add up, and `from == to` is a self-loop.
    #[inline]
    pub fn push(&mut self, from: u64, to: u64, rate: f64) -> Result<()> {
        if from.max(to) >= self.states || !(0.0..=LARGEST_RATE).contains(&rate) {
            let states = self.states;
            return Err(Error::Input(format!(
                "a chain of {states} states has no transition {from} → {to} at rate {rate}"
            )));
        }
        if rate == 0.0 { Ok(()) } else { self.transitions.push(Entry { from, to, rate }) }
    }

    pub fn finish(self) -> Result<Matrix> {
        if self.states == 0 {
            return Err(Error::Input("a chain needs at least one state".into()));
        }
        into_matrix(&self.context, self.transitions, self.states)
    }
}

/// Reverses every transition. The tiling, exit rates and self-loops stay those of `matrix`.
pub fn transpose(context: &Context, matrix: &Matrix) -> Result<Matrix> {
    let mut reversed = redirect::Redirect::new(context, matrix);
    matrix.for_each_own_tile(|tile| {
        let mut outcome = Ok(());
        let mut keep = |entry: Entry| {
            if entry.rate != 0.0 && outcome.is_ok() {
                outcome = reversed.push(entry);
            }
        };
        tile.for_each_entry(|from, to, rate| keep(Entry { from: to, to: from, rate }));
        for state in tile.columns() {
            keep(columns::exit(state, tile.exit_rate(state)));
            keep(columns::exit(state, tile.exit_remainder(state)));
            keep(Entry { from: state, to: state, rate: tile.self_loop(state) });
        }
        outcome
    })?;
    columns::build(context, reversed.finish()?, matrix.tiling(), &|_| {}, &|sorted| matrix.build_alike(context, sorted))
}

//! Hands sorted transitions to the store.
//!
//! Row sums travel through the same sort as the transitions, so no vector is needed for them.

use super::shelf::Entry;
use super::sort::{Cursor, Item, Sorted};
use super::spool::Spool;
use crate::bounds::two_sum;
use crate::context::Context;
use crate::error::Result;
use crate::store::{ColumnReader, ColumnSource, Columns, Matrix, Run, Single, Tiling};
use std::ops::Range;

/// In place of `from`, marks a part of the exit rate of `to`.
const EXIT: u64 = u64::MAX;

pub(super) fn exit(state: u64, rate: f64) -> Entry {
    Entry { from: EXIT, to: state, rate }
}

/// Gives `take` parts that add up, exactly, to `rates`. Returns their rounded sum.
#[inline(always)]
pub(super) fn exit_parts(rates: impl Iterator<Item = f64>, mut take: impl FnMut(f64)) -> f64 {
    let (mut sum, mut remainder) = (0.0, 0.0);
    for rate in rates {
        let (error, lost);
        (sum, error) = two_sum(sum, rate);
        (remainder, lost) = two_sum(remainder, error);
        if lost != 0.0 {
            take(lost);
        }
    }
    take(sum);
    take(remainder);
    sum
}

/// Appends the exit rates of these transitions.
pub(super) fn add_exits(entries: &mut Vec<Entry>) {
    let mut exits = Vec::with_capacity(entries.len() / 2);
    for row in entries.chunk_by(|a, b| a.from == b.from) {
        let state = row[0].from;
        let rates = row.iter().filter(|entry| entry.to != state).map(|entry| entry.rate);
        exit_parts(rates, |part| exits.extend((part != 0.0).then(|| exit(state, part))));
    }
    entries.append(&mut exits);
}

pub(super) fn build(
    context: &Context,
    spool: Spool,
    tiling: &Tiling,
    prepare: &(dyn Fn(&mut Vec<Entry>) + Sync),
    write: &dyn Fn(&Sorted) -> Result<Matrix>,
) -> Result<Matrix> {
    let sorted = Sorted::prepared(context, spool, tiling.states(), prepare)?;
    // Reserved first, because the store keeps its blocks in whatever memory is left.
    let readers = if tiling.tiles() == 1 { 1 } else { context.thread_count().min(tiling.tiles()) };
    let _held = context.memory.reserve(sorted.cursor_bytes() * readers as u64, "sorting the transitions")?;
    write(&sorted)
}

impl ColumnSource for Sorted {
    fn reader(&self) -> Result<Box<dyn ColumnReader + '_>> {
        Ok(Box::new(self.prepaid_cursor()))
    }
}

impl ColumnReader for Cursor<'_> {
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> Result<()> {
        for (place, column) in columns.enumerate() {
            for &mut Item { from, rate } in self.items(column)? {
                match from {
                    EXIT => out.exits.push((column, 1, rate)),
                    _ if from == column => out.runs.push(Run { row: from, column, length: 1, rate }),
                    _ => out.singles.push(Single::new(from, place, rate)),
                }
            }
        }
        Ok(())
    }
}

//! Hands sorted transitions to the store.
//!
//! Row sums travel through the same sort as the transitions, so no vector is needed for them.

use super::shelf::Entry;
use super::sort::{Cursor, Sorted};
use super::spool::Spool;
use crate::bounds::two_sum;
use crate::context::Context;
use crate::error::Result;
use crate::store::{ColumnReader, ColumnSource, Columns, Matrix, Run, Tiling};
use std::ops::Range;

/// In place of `from`, marks a part of the exit rate of `to`.
const EXIT: u64 = u64::MAX;
/// The runs that may still grow are found by a hash of this many bits.
const SLOT_BITS: u32 = 9;

pub(super) fn exit(state: u64, rate: f64) -> Entry {
    Entry { from: EXIT, to: state, rate }
}

/// Appends parts of exit rates that add up, exactly, to the rates of these transitions.
pub(super) fn add_exits(entries: &mut Vec<Entry>) {
    let mut exits = Vec::with_capacity(entries.len() / 2);
    for row in entries.chunk_by(|a, b| a.from == b.from) {
        let (state, mut sum, mut remainder) = (row[0].from, 0.0, 0.0);
        for entry in row.iter().filter(|entry| entry.to != state) {
            let (error, lost);
            (sum, error) = two_sum(sum, entry.rate);
            (remainder, lost) = two_sum(remainder, error);
            if lost != 0.0 {
                exits.push(exit(state, lost));
            }
        }
        exits.extend([sum, remainder].into_iter().filter(|&part| part != 0.0).map(|part| exit(state, part)));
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
        let mut latest = [u32::MAX; 1 << SLOT_BITS];
        for column in columns {
            for item in self.items(column)? {
                if item.from == EXIT {
                    out.exits.push((column, 1, item.rate));
                    continue;
                }
                let diagonal = item.from.wrapping_sub(column).wrapping_mul(0x9e37_79b9_7f4a_7c15);
                let slot = &mut latest[(diagonal >> (u64::BITS - SLOT_BITS)) as usize];
                match out.runs.get_mut(*slot as usize) {
                    Some(run)
                        if run.column + u64::from(run.length) == column
                            && run.row + u64::from(run.length) == item.from
                            && run.rate == item.rate =>
                    {
                        run.length += 1;
                    }
                    _ => {
                        *slot = out.runs.len() as u32;
                        out.runs.push(Run { row: item.from, column, length: 1, rate: item.rate });
                    }
                }
            }
        }
        Ok(())
    }
}

//! Reads any range of columns out of the matrix's patterns.

use super::varied::Weigher;
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::expr::Program;
use crate::states::Ranking;
use crate::store::{ColumnReader, ColumnSource, Columns, MAX_TILE, Run};
use std::ops::Range;
use std::sync::Arc;

/// A long pattern is searched in stretches of this many entries.
pub const STRETCH: usize = 32;
const FEW_RUNS: usize = 1 << 15;
const PURPOSE: &str = "reading one tile's transitions";

/// A diagonal run of transitions, or a smaller pattern, at some place in a pattern.
#[derive(Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Entry {
    pub row: u64,
    pub column: u64,
    /// In columns.
    pub length: u64,
    /// A run's rate, or minus a pattern's number.
    pub content: f64,
}

impl Entry {
    #[inline]
    pub fn pattern(&self) -> Option<usize> {
        (self.content < 0.0).then_some(-self.content as usize)
    }

    #[inline]
    pub fn end(&self) -> u64 {
        self.column + self.length
    }

    #[inline]
    pub fn diagonal(&self) -> u64 {
        self.row.wrapping_sub(self.column)
    }

    /// Grows by `next` if that is a run which continues this one. No tile has use for a longer run
    /// than its width, and longer ones would defeat the search by reach.
    #[inline]
    pub fn absorbs(&mut self, next: &Self) -> bool {
        let continues = self.end() == next.column && self.diagonal() == next.diagonal() && self.content == next.content;
        let joins = continues && next.pattern().is_none() && self.length + next.length <= MAX_TILE;
        self.length += if joins { next.length } else { 0 };
        joins
    }
}

/// A block of the matrix that may occur in many places.
#[derive(Clone, Copy, Default)]
pub struct Pattern {
    /// Where its entries lie, ordered by column.
    pub start: usize,
    pub count: u32,
    /// Whether all of them are runs.
    pub is_flat: bool,
    /// Where its reaches lie: one for each whole stretch.
    pub reaches: usize,
}

/// The transitions of some of the model's events.
pub struct Part {
    pub transitions: usize,
    /// A diagonal pattern of the rates at which states are left.
    pub exits: usize,
    /// The output of `Source::rates` that both are still to be multiplied by, in the state that is left.
    pub rate: Option<usize>,
}

/// The matrix as a hierarchy of shared blocks.
pub struct Source {
    /// Number 0 is empty.
    pub(super) patterns: Vec<Pattern>,
    pub(super) entries: Vec<Entry>,
    /// The last column that a pattern's entries touch, up to the end of a stretch.
    pub(super) reaches: Vec<u64>,
    /// The matrix is their sum.
    pub(super) parts: Vec<Part>,
    pub(super) rates: Program,
    pub(super) ranking: Arc<Ranking>,
    pub(super) memory: Reservation,
    pub(super) context: Context,
    /// About how many runs the matrix has.
    pub(super) runs: f32,
}

/// A pattern with the row and column of its corner.
type Placed = (usize, u64, u64);

impl Source {
    #[inline]
    pub(super) fn entries(&self, pattern: usize) -> &[Entry] {
        let Pattern { start, count, .. } = self.patterns[pattern];
        &self.entries[start..][..count as usize]
    }

    /// Adds each run of `root` that lies in `columns`, cut to fit.
    fn collect<T>(
        &self,
        root: usize,
        columns: &Range<u64>,
        stack: &mut Vec<Placed>,
        out: &mut Vec<T>,
        make: impl Fn(Run) -> T,
    ) -> Result<()> {
        let (mut allowed, mut held) = (out.capacity().max(FEW_RUNS), None);
        stack.push((root, 0, 0));
        while let Some((pattern, row, column)) = stack.pop() {
            // The caller reserves what it gets, but a dense tile must be refused before it is whole.
            if out.len() > allowed {
                self.context.keep_going()?;
                allowed = 2 * out.len();
                drop(held.take());
                held = Some(self.context.memory.reserve((allowed * size_of::<T>()) as u64, PURPOSE)?);
            }
            let (low, high) = (columns.start.saturating_sub(column), columns.end - column);
            let entries = self.entries(pattern);
            let reaches = &self.reaches[self.patterns[pattern].reaches..][..entries.len() / STRETCH];
            let entries = &entries[STRETCH * reaches.partition_point(|&reach| reach <= low)..];
            for entry in entries.iter().take_while(|entry| entry.column < high).filter(|entry| entry.end() > low) {
                let (row, column) = (row + entry.row, column + entry.column);
                let (first, end) = (entry.column.max(low), entry.end().min(high));
                match entry.pattern() {
                    None => {
                        let (cut, length) = (first - entry.column, (end - first) as u32);
                        out.push(make(Run { row: row + cut, column: column + cut, length, rate: entry.content }));
                    }
                    Some(inner) if end - first == entry.length && self.patterns[inner].is_flat => {
                        out.extend(self.entries(inner).iter().map(|run| {
                            let length = run.length as u32;
                            make(Run { row: row + run.row, column: column + run.column, length, rate: run.content })
                        }));
                    }
                    Some(inner) => stack.push((inner, row, column)),
                }
            }
        }
        Ok(())
    }
}

struct Reader<'a> {
    source: &'a Source,
    stack: Vec<Placed>,
    unweighed: Vec<Run>,
    weigher: Weigher<'a>,
    _held: Reservation,
}

impl ColumnSource for Source {
    fn reader(&self) -> Result<Box<dyn ColumnReader + '_>> {
        let (_held, weigher) =
            (self.context.memory.reserve(self.rates.batch_bytes(), PURPOSE)?, Weigher::new(&self.ranking, &self.rates));
        Ok(Box::new(Reader { source: self, stack: Vec::new(), unweighed: Vec::new(), weigher, _held }))
    }
}

impl ColumnReader for Reader<'_> {
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> Result<()> {
        let Self { source, stack, unweighed, weigher, .. } = self;
        let mut held = source.context.memory.reserve(0, PURPOSE)?;
        for &Part { transitions, exits, rate } in &source.parts {
            let Some(rate) = rate else {
                source.collect(transitions, &columns, stack, &mut out.runs, |run| run)?;
                source.collect(exits, &columns, stack, &mut out.exits, |run| (run.column, run.length, run.rate))?;
                continue;
            };
            for (pattern, is_exit) in [(transitions, false), (exits, true)] {
                unweighed.clear();
                source.collect(pattern, &columns, stack, unweighed, |run| run)?;
                weigher.add(unweighed, rate, is_exit);
            }
        }
        weigher.finish(out, &mut held)
    }
}

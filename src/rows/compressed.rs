//! A matrix that the caller holds in compressed rows or columns.

use super::renumber::Numbering;
use super::{Entry, Transitions};
use crate::error::Result;
use sprs::SpIndex;
use std::ops::Range;

/// A square matrix in compressed sparse rows or columns, as SciPy, Eigen and sprs keep one.
///
/// Its *lines* are the rows, or the columns. A line's entries may come in any order, and repeats add up.
#[derive(Clone, Copy, Debug)]
pub struct Compressed<'a, I, P = I> {
    /// Whether the lines are columns.
    pub by_columns: bool,
    /// Where each line's entries start, and then where the last one's end.
    pub starts: &'a [P],
    /// Each entry's place in its line.
    pub indices: &'a [I],
    /// Each entry's value.
    pub values: &'a [f64],
}

/// A negative number becomes one that is out of every range.
#[inline(always)]
pub(super) fn position(index: impl SpIndex) -> usize {
    index.try_index().unwrap_or(usize::MAX)
}

/// What a `Compressed` borrows.
pub(super) struct Owned {
    starts: Vec<usize>,
    indices: Vec<u32>,
    values: Vec<f64>,
}

impl Owned {
    pub fn view(&self, by_columns: bool) -> Compressed<'_, u32, usize> {
        Compressed { by_columns, starts: &self.starts, indices: &self.indices, values: &self.values }
    }
}

impl<'a, I: SpIndex, P: SpIndex> Compressed<'a, I, P> {
    pub(crate) fn states(&self) -> usize {
        self.starts.len().saturating_sub(1)
    }

    /// Whether the three arrays fit each other. All other methods need that.
    pub(crate) fn is_well_formed(&self) -> bool {
        self.starts.first().is_some_and(|&first| position(first) == 0)
            && self.starts.is_sorted()
            && position(self.starts[self.states()]) <= self.indices.len().min(self.values.len())
    }

    /// Where the entries of these lines are.
    #[inline(always)]
    pub(super) fn entries(&self, lines: Range<usize>) -> Range<usize> {
        position(self.starts[lines.start])..position(self.starts[lines.end])
    }

    #[inline(always)]
    pub(super) fn line(&self, line: usize) -> impl Iterator<Item = (usize, f64)> + use<'a, I, P> {
        let entries = self.entries(line..line + 1);
        self.indices[entries.clone()].iter().zip(&self.values[entries]).map(|(&index, &value)| (position(index), value))
    }

    /// The row, column and value of each entry of these lines.
    #[inline(always)]
    pub(crate) fn triples(self, lines: Range<usize>) -> impl Iterator<Item = (u64, u64, f64)> + use<'a, I, P> {
        lines.flat_map(move |line| {
            self.line(line).map(move |(index, value)| match self.by_columns {
                false => (line as u64, index as u64, value),
                true => (index as u64, line as u64, value),
            })
        })
    }

    pub(super) fn renumbered(&self, numbering: &Numbering) -> Owned {
        let entries = self.length() as usize;
        let (mut indices, mut values) = (Vec::with_capacity(entries), Vec::with_capacity(entries));
        let ends = numbering.old_of_new.iter().map(|&old| {
            let entries = self.entries(old as usize..old as usize + 1);
            indices.extend(self.indices[entries.clone()].iter().map(|&index| numbering.new_of_old[position(index)]));
            values.extend_from_slice(&self.values[entries]);
            values.len()
        });
        Owned { starts: [0].into_iter().chain(ends).collect(), indices, values }
    }
}

impl<I: SpIndex, P: SpIndex> Transitions for Compressed<'_, I, P> {
    fn length(&self) -> u64 {
        self.entries(0..self.states()).end as u64
    }

    #[inline]
    fn for_each(&self, mut visit: impl FnMut(Entry)) -> Result<()> {
        let rates = self.triples(0..self.states()).filter(|&(_, _, value)| value > 0.0);
        rates.for_each(|(from, to, rate)| visit(Entry { from, to, rate }));
        Ok(())
    }

    /// Columns show the structure as well as rows do.
    fn sample(&self, stride: usize, width: usize, most: usize) -> Result<Vec<(u64, u64)>> {
        let mut pairs = Vec::new();
        for line in (0..self.states()).step_by(stride).flat_map(|first| first..self.states().min(first + width)) {
            let others = self.line(line).filter(|&(_, value)| value > 0.0).take(most - pairs.len());
            pairs.extend(others.map(|(index, _)| (line as u64, index as u64)));
        }
        Ok(pairs)
    }
}

//! One tile of a block, for kernels and for plainer readers.

use super::block::{Block, Group, Pattern, Slice, TileHead};
use crate::simd::{Eight, LANES};
use std::ops::Range;

/// A few thousand consecutive columns.
#[derive(Clone, Copy)]
pub struct Tile<'a> {
    block: &'a Block,
    head: TileHead,
    index: usize,
}

/// The rows of a plain tile's entries.
#[derive(Clone, Copy)]
pub enum Rows<'a> {
    Narrow(&'a [u32]),
    Wide(&'a [u64]),
}

impl Rows<'_> {
    #[inline]
    pub fn at(self, entry: usize) -> u64 {
        match self {
            Self::Narrow(rows) => rows[entry].into(),
            Self::Wide(rows) => rows[entry],
        }
    }
}

/// A tile with no structure. Every row is a state of the chain.
#[derive(Clone, Copy)]
pub struct Plain<'a> {
    /// Column k of the tile has the entries from `ends[k]` up to `ends[k + 1]`.
    pub ends: &'a [u32],
    pub rows: Rows<'a>,
    pub rates: &'a [f64],
    /// How many states the chain has.
    pub states: u64,
}

/// A tile's slices and the tables that they name. Every id is in range, and every group loads
/// eight lanes of which at least one is a state of the chain.
#[derive(Clone, Copy)]
pub struct Sliced<'a> {
    pub slices: &'a [Slice],
    pub patterns: &'a [Pattern],
    pub groups: &'a [Group],
    pub offsets: &'a [i64],
    pub rates: &'a [Eight],
    pub exits: &'a [Eight],
}

impl Block {
    /// The tile with this index in the matrix.
    pub fn tile(&self, index: usize) -> Tile<'_> {
        Tile { block: self, head: self.tiles[index - self.first_tile], index }
    }
}

impl<'a> Tile<'a> {
    /// Its index in the matrix's tiling.
    pub fn index(&self) -> usize {
        self.index
    }

    pub fn columns(&self) -> Range<u64> {
        self.head.first..self.head.first + u64::from(self.head.width)
    }

    pub fn width(&self) -> usize {
        self.head.width as usize
    }

    /// The tile after this one, or before it, if that is in the same block.
    pub fn neighbour(&self, after: bool) -> Option<Self> {
        let index = if after { self.index + 1 } else { self.index.checked_sub(1)? };
        Some(Self { head: *self.block.tiles.get(index.checked_sub(self.block.first_tile)?)?, index, ..*self })
    }

    /// A plain tile has slices too, for its exit rates.
    #[inline]
    pub fn sliced(&self) -> Sliced<'a> {
        let Block { slices, patterns, groups, offsets, rates, exits, .. } = self.block;
        let slices = &slices[self.head.first_slice as usize..][..self.width().div_ceil(LANES)];
        Sliced { slices, patterns, groups, offsets, rates, exits }
    }

    #[inline]
    pub fn plain(&self) -> Option<Plain<'a>> {
        let Block { column_ends, narrow_rows, wide_rows, plain_rates, .. } = self.block;
        Some(Plain {
            ends: &column_ends[self.head.first_plain_column? as usize..][..=self.width()],
            rows: if wide_rows.is_empty() { Rows::Narrow(narrow_rows) } else { Rows::Wide(wide_rows) },
            rates: plain_rates,
            states: self.block.states,
        })
    }

    /// Calls `visit(from, to, rate)` for each entry, with `to` ascending and never equal to `from`.
    /// A pair may repeat; its rate is then the exact sum.
    #[inline]
    pub fn for_each_entry(&self, mut visit: impl FnMut(u64, u64, f64)) {
        if let Some(Plain { ends, rows, rates, .. }) = self.plain() {
            for (column, ends) in self.columns().zip(ends.windows(2)) {
                (ends[0] as usize..ends[1] as usize).for_each(|entry| visit(rows.at(entry), column, rates[entry]));
            }
            return;
        }
        let Sliced { slices, patterns, groups, offsets, rates, .. } = self.sliced();
        for (slice, first) in slices.iter().zip(self.columns().step_by(LANES)) {
            let groups = &groups[patterns[usize::from(slice.pattern)].range()];
            for (lane, column) in (first..).take(LANES).enumerate() {
                for group in groups {
                    let rate = rates[group.rates()].0[lane];
                    if rate != 0.0 {
                        visit(column.wrapping_add_signed(offsets[group.offset()]), column, rate);
                    }
                }
            }
        }
    }

    /// Calls `visit(row, column, lanes)` for each short diagonal: `row + k` leads to `column + k`
    /// for each bit `k` of `lanes`. `row` is at least -7. Columns ascend, or descend if `reverse`.
    #[inline]
    pub fn for_each_diagonal(&self, reverse: bool, mut visit: impl FnMut(i64, u64, u8)) {
        let in_order = |count: usize| (0..count).map(move |step| if reverse { count - 1 - step } else { step });
        if let Some(Plain { ends, rows, .. }) = self.plain() {
            for at in in_order(self.width()) {
                for entry in ends[at]..ends[at + 1] {
                    visit(rows.at(entry as usize) as i64, self.head.first + at as u64, 1);
                }
            }
            return;
        }
        let Sliced { slices, patterns, groups, offsets, .. } = self.sliced();
        for at in in_order(slices.len()) {
            let column = self.head.first + (at * LANES) as u64;
            for group in &groups[patterns[usize::from(slices[at].pattern)].range()] {
                visit(column as i64 + offsets[group.offset()], column, self.block.lanes[group.rates()]);
            }
        }
    }

    /// The total rate to other states, rounded to nearest.
    #[inline]
    pub fn exit_rate(&self, state: u64) -> f64 {
        self.diagonal(state)[0]
    }

    /// What that rounding left out.
    #[inline]
    pub fn exit_remainder(&self, state: u64) -> f64 {
        self.diagonal(state)[1]
    }

    #[inline]
    pub fn self_loop(&self, state: u64) -> f64 {
        self.diagonal(state)[2]
    }

    #[inline]
    fn diagonal(&self, state: u64) -> &[f64] {
        let at = (state - self.head.first) as usize;
        let slice = self.block.slices[self.head.first_slice as usize + at / LANES];
        let id = self.block.diagonal_ids[usize::from(slice.exits) * LANES + at % LANES];
        &self.block.diagonals[3 * id as usize..][..3]
    }
}

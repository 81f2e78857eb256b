//! A block of columns as kernels read it.
//!
//! Eight consecutive columns make a *slice*. Its entries fall into *groups*, one for each value of
//! row minus column, so that a group is one unaligned load and one multiply-add. The list of a
//! slice's groups is its *pattern*. Offsets, eight-lane rates, patterns and exit rates all repeat,
//! so the block holds each once. A tile without that structure is *plain*: rows and rates by column.

use super::source::Tiling;
use crate::simd::{Eight, LANES};
use std::ops::Range;

/// Ids in a block have 16 bits.
pub const MAX_IDS: usize = 1 << 16;

/// Ids of an offset and of eight rates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
pub struct Group(pub u32);

impl Group {
    pub fn new(offset: u32, rates: u32) -> Self {
        Self(offset | rates << 16)
    }

    #[inline(always)]
    pub fn offset(self) -> usize {
        (self.0 & 0xffff) as usize
    }

    #[inline(always)]
    pub fn rates(self) -> usize {
        (self.0 >> 16) as usize
    }
}

/// The groups on one side of the diagonal that reach into their own slice. A sweep from that
/// side must give them values that it has only just computed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Near {
    pub groups: u8,
    /// The longest path along them that stays in the slice after its first state, plus `CROSSES`
    /// if one of them reads a state outside the slice.
    pub reach: u8,
}

impl Near {
    pub const CROSSES: u8 = 0x80;

    #[inline(always)]
    pub fn depth(self) -> u8 {
        self.reach & 15
    }

    #[inline(always)]
    pub fn crosses(self) -> bool {
        self.reach & Self::CROSSES != 0
    }
}

/// A slice's groups, by offset from -1 downwards and then from the highest down to 1. A sweep
/// takes them from one end, so that those which wait for its latest stores come last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C, align(4))]
pub struct Pattern {
    pub start: u32,
    pub length: u16,
    pub below: Near,
    pub above: Near,
}

impl Pattern {
    pub fn to_bits(self) -> u64 {
        let [low, high] = self.length.to_le_bytes();
        u64::from_le_bytes([low, high, self.below.groups, self.below.reach, self.above.groups, self.above.reach, 0, 0])
    }

    pub fn from_bits(start: u32, bits: u64) -> Self {
        let bytes = bits.to_le_bytes();
        let near = |at: usize| Near { groups: bytes[at], reach: bytes[at + 1] };
        Self { start, length: bits as u16, below: near(2), above: near(4) }
    }

    #[inline(always)]
    pub fn range(self) -> Range<usize> {
        self.start as usize..self.start as usize + usize::from(self.length)
    }
}

/// Ids of a pattern and of eight exit rates.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub pattern: u16,
    pub exits: u16,
}

impl Slice {
    #[inline(always)]
    pub(super) fn from_bits(ids: u32) -> Self {
        Self { pattern: ids as u16, exits: (ids >> 16) as u16 }
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) struct TileHead {
    pub first: u64,
    pub width: u32,
    pub first_slice: u32,
    /// For a plain tile, its place in `column_ends`.
    pub first_plain_column: Option<u32>,
}

/// Every id and offset has passed `check`, so kernels need not look.
#[derive(Default)]
pub struct Block {
    /// Of the whole chain.
    pub(super) states: u64,
    pub(super) first_tile: usize,
    pub(super) tiles: Vec<TileHead>,
    pub(super) slices: Vec<Slice>,
    pub(super) patterns: Vec<Pattern>,
    pub(super) groups: Vec<Group>,
    pub(super) offsets: Vec<i64>,
    pub(super) rates: Vec<Eight>,
    /// Which lanes of each of `rates` hold a transition.
    pub(super) lanes: Vec<u8>,
    pub(super) exits: Vec<Eight>,
    /// For each lane of `exits`, an id in `diagonals`.
    pub(super) diagonal_ids: Vec<u32>,
    /// Threes: an exit rate, its remainder, and the rate of the self-loop.
    pub(super) diagonals: Vec<f64>,
    /// Where each plain column's entries end, after a leading 0.
    pub(super) column_ends: Vec<u32>,
    /// The rows of plain entries in a chain of up to 2^32 states.
    pub(super) narrow_rows: Vec<u32>,
    pub(super) wide_rows: Vec<u64>,
    pub(super) plain_rates: Vec<f64>,
}

impl Block {
    /// Returns the numbers of slices and of plain columns.
    pub(super) fn lay_out_tiles(
        &mut self,
        tiling: &Tiling,
        tiles: Range<usize>,
        are_plain: impl Iterator<Item = bool>,
    ) -> (usize, usize) {
        (self.states, self.first_tile) = (tiling.states(), tiles.start);
        self.tiles.clear();
        let (mut slices, mut plain_columns) = (0, 0);
        for (columns, is_plain) in tiles.map(|tile| tiling.columns(tile)).zip(are_plain) {
            let width = (columns.end - columns.start) as u32;
            let first_plain_column = is_plain.then_some(plain_columns);
            self.tiles.push(TileHead { first: columns.start, width, first_slice: slices, first_plain_column });
            slices += width.div_ceil(LANES as u32);
            plain_columns += if is_plain { width } else { 0 };
        }
        (slices as usize, plain_columns as usize)
    }

    /// The memory that it takes.
    pub(super) fn bytes(&self) -> u64 {
        let ids = self.slices.len() + self.groups.len() + self.diagonal_ids.len() + self.column_ends.len();
        let numbers = self.offsets.len() + self.diagonals.len() + self.wide_rows.len() + self.plain_rates.len();
        let tables = size_of_val(&self.tiles[..]) + size_of_val(&self.patterns[..]) + self.lanes.len();
        (4 * (ids + self.narrow_rows.len()) + 8 * numbers + 64 * (self.rates.len() + self.exits.len()) + tables) as u64
    }
}

/// Bit k is set if lane k is not zero.
#[inline(always)]
pub fn occupied(rates: &Eight) -> u8 {
    (0..LANES).fold(0, |lanes, lane| lanes | u8::from(rates.0[lane] != 0.0) << lane)
}

/// Whether a group at this offset reads its own slice.
#[inline(always)]
pub fn is_near(offset: i64) -> bool {
    offset.unsigned_abs() < LANES as u64
}

/// Whether plain rows need 64 bits.
pub fn has_wide_rows(states: u64) -> bool {
    states > 1 << 32
}

//! What a generator or an importer hands to the store.

use crate::error::Result;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The most columns in a tile.
pub const MAX_TILE: u64 = 8192;

/// How the columns are cut into tiles, the units that threads sweep.
///
/// Tiles with no transition between them are swept at once, so cuts belong where the chain has
/// its own seams: between sub-diagrams, or where few short transitions cross.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tiling {
    cuts: Vec<u64>,
}

impl Tiling {
    /// The size that tiles should come close to, without passing it.
    pub fn ideal_width(states: u64) -> u64 {
        (states / 1024).clamp(1024, MAX_TILE) / 8 * 8
    }

    /// `cuts` ascend from 0 to the number of states, at most `MAX_TILE` apart.
    pub fn new(cuts: Vec<u64>) -> Self {
        let tiling = Self { cuts };
        assert!(tiling.is_valid(), "cuts must ascend from 0 in steps of at most MAX_TILE");
        tiling
    }

    pub fn uniform(states: u64) -> Self {
        Self::even(states, Self::ideal_width(states))
    }

    /// Tiles of this width, but for the last.
    pub fn even(states: u64, width: u64) -> Self {
        Self::new((0..states).step_by(width as usize).chain([states]).collect())
    }

    pub(super) fn is_valid(&self) -> bool {
        self.cuts.len() > 1
            && self.cuts[0] == 0
            && self.cuts.windows(2).all(|pair| pair[0] < pair[1] && pair[1] - pair[0] <= MAX_TILE)
    }

    pub fn states(&self) -> u64 {
        self.cuts[self.tiles()]
    }

    pub fn tiles(&self) -> usize {
        self.cuts.len() - 1
    }

    pub fn columns(&self, tile: usize) -> Range<u64> {
        self.cuts[tile]..self.cuts[tile + 1]
    }

    /// Cuts `tiles` into stretches that each just reach `states` states, but for the last.
    pub fn batches(&self, tiles: Range<usize>, states: u64) -> impl Iterator<Item = Range<usize>> {
        let mut start = tiles.start;
        std::iter::from_fn(move || {
            let rest = &self.cuts[start..tiles.end];
            let goal = rest.first()? + states;
            let batch = start..start + rest.partition_point(|&cut| cut < goal);
            start = batch.end;
            Some(batch)
        })
    }

    pub fn tile_of(&self, state: u64) -> usize {
        self.cuts.partition_point(|&cut| cut <= state) - 1
    }
}

/// Gives any tile's columns, to several threads at once.
pub trait ColumnSource: Sync {
    /// One thread's reader.
    fn reader(&self) -> Result<Box<dyn ColumnReader + '_>>;
}

pub trait ColumnReader {
    /// Adds all of one tile to `out`. A reader is asked for ascending tiles, in stretches of
    /// neighbours; each tile is asked for once, or a few times where ranks share the work.
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> Result<()>;
}

/// Transitions from `row + k` to `column + k` for `k < length`, all at one positive, finite rate.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub row: u64,
    pub column: u64,
    pub length: u32,
    pub rate: f64,
}

impl Run {
    pub(super) fn rows(&self) -> Range<u64> {
        self.row..self.row + u64::from(self.length)
    }
}

/// One transition into a tile from another state, at a positive, finite rate.
#[derive(Clone, Copy, Debug, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Single {
    ends: u64,
    pub rate: f64,
}

impl Single {
    /// `column` counts from the tile's first.
    #[inline(always)]
    pub fn new(row: u64, column: usize, rate: f64) -> Self {
        Self { ends: row * MAX_TILE + column as u64, rate }
    }

    #[inline(always)]
    pub fn row(self) -> u64 {
        self.ends / MAX_TILE
    }

    #[inline(always)]
    pub fn column(self) -> usize {
        (self.ends % MAX_TILE) as usize
    }
}

/// The content of one tile, in any order. Whatever repeats adds up, without rounding.
#[derive(Debug, Default)]
pub struct Columns {
    /// Transitions into the tile. Those with `row == column` are self-loops.
    pub runs: Vec<Run>,
    /// The same one by one, which is quicker than runs of length 1 if rows or columns ascend.
    pub singles: Vec<Single>,
    /// `(state, length, rate)`: that many states of the tile from `state` on each leave for
    /// another state at this rate. A source that sums them itself gives the sum and its remainder.
    pub exits: Vec<(u64, u32, f64)>,
}

impl Columns {
    pub(super) fn clear(&mut self) {
        self.runs.clear();
        self.singles.clear();
        self.exits.clear();
    }

    /// Leaves only runs, for a tile that starts at `first`.
    pub(super) fn singles_to_runs(&mut self, first: u64) {
        let run = |single: Single| Run {
            row: single.row(),
            column: first + single.column() as u64,
            length: 1,
            rate: single.rate,
        };
        self.runs.extend(self.singles.drain(..).map(run));
    }

    /// Leaves only singles. No run may be of self-loops.
    pub(super) fn runs_to_singles(&mut self, first: u64) {
        for Run { row, column, length, rate } in self.runs.drain(..) {
            let column = (column - first) as usize;
            self.singles.extend((0..length).map(|k| Single::new(row + u64::from(k), column + k as usize, rate)));
        }
    }
}

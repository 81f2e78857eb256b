//! What a generator or an importer hands to the store.

use crate::bounds::two_sum;
use crate::context::Reservation;
use crate::error::Result;
use crate::simd::LANES;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// The most columns in a tile.
pub const MAX_TILE: u64 = 8192;
/// Tiles are cut to have fewer runs than this, where their columns are alike.
const USUAL_RUNS: usize = 1 << 19;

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

    /// The same for a matrix with so many transitions. A tile is held whole while it is encoded, so a dense matrix
    /// gets narrow ones.
    pub fn width_for(states: u64, transitions: u64) -> u64 {
        const ENTRIES: u64 = 1 << 17;
        Self::ideal_width(states).min(ENTRIES / (transitions / states + 1) / 8 * 8).max(8)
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

/// Transitions from `row + k` to `column + k` for `k < length`, at one positive, finite rate, or at those
/// for which [`Columns::vary`] gave this `rate`.
#[derive(Clone, Copy, Debug)]
pub struct Run {
    pub row: u64,
    pub column: u64,
    pub length: u32,
    pub rate: f64,
}

impl Run {
    pub fn rows(&self) -> Range<u64> {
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
    /// The rates of the runs and exits whose rates vary, after a slice of zeros.
    pub varied: Vec<f64>,
    /// The memory that earlier tiles have taken, and that its owner holds.
    pub paid: u64,
}

/// Where the rates begin in `Columns::varied` that `rate` stands for, if it is no rate itself.
#[inline(always)]
pub(super) fn varied_from(rate: f64) -> Option<usize> {
    rate.is_nan().then_some((rate.to_bits() ^ f64::NAN.to_bits()) as usize)
}

/// Adds to a sum and to what its rounding left out.
#[inline(always)]
pub fn add_rate(sum: &mut f64, remainder: &mut f64, rate: f64) {
    let (total, error) = two_sum(*sum, rate);
    (*sum, *remainder) = two_sum(total, *remainder + error);
}

impl Columns {
    /// Keeps a rate for each state of a run or an exit, and returns what stands for them: a NaN with their place.
    #[inline]
    pub fn vary(&mut self, rates: impl Iterator<Item = f64>) -> f64 {
        let start = self.varied.len().max(LANES);
        self.varied.resize(start, 0.0);
        self.varied.extend(rates);
        f64::from_bits(f64::NAN.to_bits() ^ start as u64)
    }

    /// The rate for a run or an exit whose states have `scale` times these.
    #[inline]
    pub fn rate_of(&mut self, rates: &[f64], scale: f64) -> f64 {
        let is_steady = rates[1..].iter().all(|&rate| rate == rates[0]);
        if is_steady { scale * rates[0] } else { self.vary(rates.iter().map(|rate| scale * rate)) }
    }

    /// The rate of the state that is `step` past the first, in a run or an exit with this `rate`.
    #[inline]
    pub fn rate_at(&self, rate: f64, step: u32) -> f64 {
        varied_from(rate).map_or(rate, |start| self.varied[start + step as usize])
    }

    /// Its memory while it is encoded, when singles may become runs.
    pub(super) fn bytes(&self) -> u64 {
        let lists = size_of_val(&self.exits[..]) + size_of_val(&self.varied[..]);
        (size_of::<Run>() * (self.runs.len() + self.singles.len()) + lists) as u64
    }

    /// For a reader, as it goes: a dense tile must be refused before it is whole.
    #[inline]
    pub fn hold(&self, held: &mut Reservation) -> Result<()> {
        const LITTLE: u64 = 1 << 20;
        match self.bytes().saturating_sub(self.paid.max(LITTLE)) {
            unpaid if unpaid > held.bytes() => held.resize(unpaid + LITTLE, "reading one tile's transitions"),
            _ => Ok(()),
        }
    }

    pub(super) fn clear(&mut self) {
        self.paid = self.paid.max(self.bytes());
        self.varied.clear();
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
        let mut singles = std::mem::take(&mut self.singles);
        for &Run { row, column, length, rate } in &self.runs {
            let single =
                |k| Single::new(row + u64::from(k), (column - first) as usize + k as usize, self.rate_at(rate, k));
            singles.extend((0..length).map(single));
        }
        self.singles = singles;
        self.runs.clear();
        // A tile with a column that most states lead to needs this memory for the next steps.
        self.runs.shrink_to(USUAL_RUNS);
    }
}

//! The rate matrix, column-wise in compressed blocks, with all that later queries need.
#![allow(unused_variables)]

mod source;

pub use source::{ColumnReader, ColumnSource, Columns, MAX_TILE, Run, Tiling};

use crate::context::Context;
use crate::error::Result;
use crate::model::Vocabulary;
use crate::states::States;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

/// Where a chain starts, by index in the store's order.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Initial {
    /// States with their probabilities, ascending: most often one state.
    Distribution(Vec<(u64, f64)>),
    /// Several initial states, as ascending ranges, with nothing said about which is taken.
    Several(Vec<Range<u64>>),
}

/// A chain that is ready for queries.
#[derive(Clone)]
pub struct Store {
    pub matrix: Arc<Matrix>,
    pub vocabulary: Vocabulary,
    pub initial: Initial,
    pub states: Arc<dyn States>,
    /// Whether every state is known to be reachable from an initial one.
    pub all_reachable: bool,
}

impl Store {
    pub fn is_store(first_bytes: &[u8]) -> bool {
        todo!()
    }
    pub fn open(context: &Context, path: &Path) -> Result<Self> {
        todo!()
    }
    /// Writes the store, which appears at `path` only when complete. Replaces only another store.
    pub fn save(&self, context: &Context, path: &Path) -> Result<()> {
        todo!()
    }
    /// Reads every checksum.
    pub fn verify(&self, context: &Context) -> Result<()> {
        todo!()
    }
}

/// The blocks: in memory while the budget allows, in a scratch file or a store otherwise.
pub struct Matrix {}

impl Matrix {
    pub fn build(context: &Context, tiling: Tiling, source: &dyn ColumnSource) -> Result<Self> {
        todo!()
    }
    /// A small matrix from `(from, to, rate)` in any order.
    pub fn from_triples(context: &Context, states: u64, triples: &[(u64, u64, f64)]) -> Result<Self> {
        todo!()
    }
    pub fn states(&self) -> u64 {
        todo!()
    }
    /// Ordered pairs of different states with a positive rate.
    pub fn transitions(&self) -> u64 {
        todo!()
    }
    /// The size of the compressed blocks.
    pub fn stored_bytes(&self) -> Result<u64> {
        todo!()
    }
    pub fn largest_exit_rate(&self) -> f64 {
        todo!()
    }
    /// The most entries that any column holds.
    pub fn largest_in_degree(&self) -> u64 {
        todo!()
    }
    pub fn tiling(&self) -> &Tiling {
        todo!()
    }
    /// Visits the tiles in ascending order on the calling thread, with no engine.
    pub fn for_each_tile(&self, visit: impl FnMut(Tile<'_>) -> Result<()>) -> Result<()> {
        todo!()
    }
}

/// A few thousand consecutive columns.
#[derive(Clone, Copy)]
pub struct Tile<'a>(&'a ());

impl Tile<'_> {
    pub fn columns(&self) -> Range<u64> {
        todo!()
    }
    /// Calls `visit(from, to, rate)` for each entry, with `to` ascending and never equal to `from`.
    /// A pair may repeat; its rate is then the exact sum.
    pub fn for_each_entry(&self, visit: impl FnMut(u64, u64, f64)) {
        todo!()
    }
    /// Calls `visit(row, column, lanes)` for each short diagonal: `row + k` leads to `column + k`
    /// for each bit `k` of `lanes`. `row` is at least -7. Columns ascend, or descend if `reverse`.
    pub fn for_each_diagonal(&self, reverse: bool, visit: impl FnMut(i64, u64, u8)) {
        todo!()
    }
    /// The total rate to other states, rounded to nearest.
    pub fn exit_rate(&self, state: u64) -> f64 {
        todo!()
    }
    /// What that rounding left out.
    pub fn exit_remainder(&self, state: u64) -> f64 {
        todo!()
    }
    pub fn self_loop(&self, state: u64) -> f64 {
        todo!()
    }
}

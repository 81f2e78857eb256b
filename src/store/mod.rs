//! The rate matrix, column-wise in compressed blocks, with all that later queries need.

mod block;
mod build;
mod cache;
mod dictionary;
mod directory;
mod draft;
mod encode;
mod file;
mod fragments;
mod ledger;
mod matrix;
mod ownership;
mod section;
mod source;
mod split;
pub mod stream;
mod survey;
mod tile;
mod tracks;
mod unpack;

pub use block::{Block, Group, Near, Pattern, Slice};
pub use cache::Cached;
pub use draft::Draft;
pub use encode::Encoder;
pub use matrix::{BlockFile, Matrix};
pub use source::{ColumnReader, ColumnSource, Columns, MAX_TILE, Run, Single, Tiling, add_rate};
pub use split::Split;
pub use tile::{Plain, Rows, Sliced, Tile};
pub use unpack::{Expected, Unpacker};

use crate::model::Vocabulary;
use crate::states::States;
use serde::{Deserialize, Serialize};
use std::ops::Range;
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
}

impl Initial {
    /// For ascending ranges, which may hold just one state.
    pub(crate) fn of_ranges(ranges: Vec<Range<u64>>) -> Self {
        match &ranges[..] {
            [only] if only.end - only.start == 1 => Self::Distribution(vec![(only.start, 1.0)]),
            _ => Self::Several(ranges),
        }
    }

    /// The number of states that it may start in.
    pub fn count(&self) -> u64 {
        match self {
            Self::Distribution(weights) => weights.len() as u64,
            Self::Several(ranges) => ranges.iter().map(|range| range.end - range.start).sum(),
        }
    }

    fn fits(&self, states: u64) -> bool {
        match self {
            Self::Distribution(weights) => {
                weights.is_sorted_by(|a, b| a.0 < b.0)
                    && weights.last().is_some_and(|&(last, _)| last < states)
                    && weights.iter().all(|(_, weight)| (0.0..2.0).contains(weight))
            }
            Self::Several(ranges) => {
                ranges.iter().all(|range| range.start < range.end)
                    && ranges.is_sorted_by(|a, b| a.end <= b.start)
                    && ranges.last().is_some_and(|last| last.end <= states)
            }
        }
    }
}

//! What is known of a matrix without reading its blocks.

use super::source::Tiling;
use serde::{Deserialize, Serialize};
use std::ops::Range;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Directory {
    pub tiling: Tiling,
    pub transitions: u64,
    pub largest_exit_rate: f64,
    pub largest_in_degree: u64,
    /// See `Matrix::drift`.
    pub drift: f64,
    pub blocks: Vec<BlockEntry>,
    /// For each tile, the tiles that a sweep must not update at the same time, because it reads them.
    pub sources: Vec<Box<[u32]>>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockEntry {
    pub tiles: Range<usize>,
    /// Where its bytes are in the file.
    pub position: u64,
    pub length: u64,
    pub checksum: u32,
    /// The memory that it takes when unpacked.
    pub unpacked_bytes: u64,
}

impl Directory {
    /// Whether the parts fit each other, and the blocks a file of `file_length` bytes.
    pub fn is_valid(&self, file_length: u64) -> bool {
        if !self.tiling.is_valid() {
            return false;
        }
        let tiles = self.tiling.tiles();
        let next_tile = |tile, block: &BlockEntry| {
            let in_file = block.position.checked_add(block.length).is_some_and(|end| end <= file_length);
            // LZ4 shrinks at most 255 times, and a byte of a section unpacks to at most 32.
            let plausible = block.unpacked_bytes <= block.length.saturating_mul(255 * 32);
            (block.tiles.start == tile && block.tiles.end > tile && in_file && plausible).then_some(block.tiles.end)
        };
        self.blocks.iter().try_fold(0, next_tile) == Some(tiles)
            && self.sources.len() == tiles
            && self.sources.iter().flatten().all(|&source| (source as usize) < tiles)
            && (0.0..f64::INFINITY).contains(&self.largest_exit_rate)
            && (0.0..1.0).contains(&self.drift)
            && self.largest_in_degree <= u64::from(u32::MAX)
    }

    pub fn memory_bytes(&self) -> u64 {
        let sources: usize = self.sources.iter().map(|sources| 40 + size_of_val(&**sources)).sum();
        (sources + 3 * size_of_val(&self.blocks[..])) as u64
    }
}

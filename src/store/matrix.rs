//! The blocks of one matrix: where each is, and how to get it.

use super::block::Block;
use super::cache::{Cache, Cached};
use super::directory::{BlockEntry, Directory};
use super::draft::Draft;
use super::source::Tiling;
use super::split::Split;
use super::stream::{Positioned, Storage, open_storage};
use super::tile::Tile;
use super::unpack::{Expected, Unpacker};
use crate::context::{Context, Key, Reservation};
use crate::error::{AtPath, Error, Result};
use std::borrow::Cow;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

/// A store, or a scratch file, which errors call by its folder.
pub struct BlockFile {
    pub file: Arc<File>,
    pub path: PathBuf,
    /// Further fragments of a store. Positions in each start at the next multiple of `SPAN`.
    pub(super) further: Vec<Arc<File>>,
}

impl BlockFile {
    pub(super) const SPAN: u64 = 1 << 48;
    pub(super) const MOST_FILES: u32 = 1 << 15;

    pub(super) fn new(file: Arc<File>, path: PathBuf) -> Self {
        Self { file, path, further: Vec::new() }
    }

    /// The way to stream it, with at most `depth` reads at once.
    pub fn storage(&self, depth: usize) -> Box<dyn Storage> {
        if self.further.is_empty() {
            return open_storage(&self.file, depth);
        }
        let files = std::iter::once(&self.file).chain(&self.further).cloned().collect();
        Box::new(Positioned::spanning(files, Self::SPAN))
    }

    fn read(&self, position: u64, out: &mut [u8]) -> Result<()> {
        let file = (position / Self::SPAN).checked_sub(1).map_or(&self.file, |place| &self.further[place as usize]);
        file.read_exact_at(out, position % Self::SPAN).at(&self.path)
    }
}

/// Where the packed blocks are: each in `bytes`, or else in the file.
pub(super) struct Home {
    pub bytes: Vec<Option<Arc<[u8]>>>,
    pub file: Option<Arc<BlockFile>>,
    pub _held: Option<Reservation>,
}

/// The rate matrix. Blocks that have been read stay in memory while the budget has room to spare.
pub struct Matrix {
    pub(super) directory: Directory,
    /// With the blocks of all ranks.
    pub(super) split: Option<(Split, Vec<BlockEntry>)>,
    home: Home,
    /// All blocks, in place of their home, if they were never packed. The directory then gives their size in memory.
    resident: Vec<Arc<Block>>,
    cache: Arc<Cache>,
    checked: Vec<AtomicBool>,
    _held: Reservation,
}

impl Matrix {
    pub(super) fn new(context: &Context, directory: Directory, home: Home) -> Result<Self> {
        let held = context.memory.reserve(directory.memory_bytes(), "the store's directory")?;
        let cache = Cache::new(&context.memory, &directory.blocks);
        let checked = directory.blocks.iter().map(|_| AtomicBool::new(false)).collect();
        Ok(Self { directory, split: None, home, resident: Vec::new(), cache, checked, _held: held })
    }

    pub(super) fn with_resident(self, resident: Vec<Arc<Block>>) -> Self {
        Self { resident, ..self }
    }

    pub fn states(&self) -> u64 {
        self.directory.tiling.states()
    }

    /// Ordered pairs of different states with a positive rate.
    pub fn transitions(&self) -> u64 {
        self.directory.transitions
    }

    /// The size of the compressed blocks, or of those in memory if they were never packed.
    pub fn stored_bytes(&self) -> Result<u64> {
        Ok(self.whole().iter().map(|block| block.length).sum())
    }

    /// The memory that all blocks take when unpacked.
    pub fn unpacked_bytes(&self) -> u64 {
        self.directory.blocks.iter().map(|block| block.unpacked_bytes).sum()
    }

    /// The most that one block takes packed, and unpacked.
    pub fn largest_block(&self) -> (u64, u64) {
        let sizes = self.directory.blocks.iter();
        sizes.fold((0, 0), |(packed, unpacked), block| (packed.max(block.length), unpacked.max(block.unpacked_bytes)))
    }

    pub fn largest_exit_rate(&self) -> f64 {
        self.directory.largest_exit_rate
    }

    /// The most entries that any column holds.
    pub fn largest_in_degree(&self) -> u64 {
        self.directory.largest_in_degree
    }

    /// Differs between matrices that differ, or whose states are in another order.
    pub fn key(&self) -> Key {
        let checksum =
            |(index, block): (_, &BlockEntry)| self.pack(index).map_or(block.checksum, |(it, _)| it.checksum);
        let checksums: Vec<u32> = self.whole().iter().enumerate().map(checksum).collect();
        Key::of(&(self.tiling(), self.transitions(), checksums))
    }

    /// For a reduced chain, the logarithm of the largest factor by which lumping changed a rate or reward.
    pub fn drift(&self) -> f64 {
        self.directory.drift
    }

    pub fn with_drift(mut self, drift: f64) -> Self {
        self.directory.drift = drift;
        self
    }

    pub fn tiling(&self) -> &Tiling {
        &self.directory.tiling
    }

    /// The other tiles that `tile` reads: all of them, unless it is plain.
    pub fn sources(&self, tile: usize) -> &[u32] {
        &self.directory.sources[tile]
    }

    pub fn blocks(&self) -> usize {
        self.directory.blocks.len()
    }

    pub fn tiles_of(&self, block: usize) -> Range<usize> {
        self.directory.blocks[block].tiles.clone()
    }

    pub fn file(&self) -> Option<&BlockFile> {
        self.home.file.as_deref()
    }

    /// The block in the most useful form that memory holds.
    pub fn in_memory(&self, block: usize) -> Option<Cached> {
        let resident = self.resident.get(block).cloned().map(Cached::Unpacked);
        resident.or_else(|| self.cache.get(block)).or_else(|| self.home.bytes[block].clone().map(Cached::Packed))
    }

    /// The bytes of the file that hold a block that is not in memory.
    pub fn extent(&self, block: usize) -> Range<u64> {
        let entry = &self.directory.blocks[block];
        entry.position..entry.position + entry.length
    }

    /// Checks and unpacks a block, reusing the memory of `spare`, and offers it to the cache.
    pub fn unpack(&self, index: usize, bytes: &[u8], unpacker: &mut Unpacker, spare: &mut Block) -> Result<Arc<Block>> {
        self.check_sum(index, bytes)?;
        let entry = &self.directory.blocks[index];
        let expected = Expected {
            tiling: self.tiling(),
            tiles: entry.tiles.clone(),
            unpacked_bytes: entry.unpacked_bytes,
            checked: self.checked[index].load(Ordering::Relaxed),
        };
        let room = self.cache.room_to_unpack(entry.unpacked_bytes);
        // A block that stays gets memory of just its size.
        let mut block = if room.is_some() { Block::default() } else { std::mem::take(spare) };
        unpacker.unpack(bytes, &expected, &mut block).map_err(|damage| self.damaged(index, damage))?;
        self.checked[index].store(true, Ordering::Relaxed);
        let block = Arc::new(block);
        match room {
            Some(room) => self.cache.keep(index, Cached::Unpacked(block.clone()), room),
            None if self.home.bytes[index].is_none() => self.cache.offer_packed(index, bytes),
            None => {}
        }
        Ok(block)
    }

    fn check_sum(&self, block: usize, bytes: &[u8]) -> Result<()> {
        if crc32fast::hash(bytes) == self.directory.blocks[block].checksum {
            Ok(())
        } else {
            Err(self.damaged(block, "wrong checksum"))
        }
    }

    pub(super) fn damaged(&self, block: usize, damage: &str) -> Error {
        let path = self.file().map_or_else(|| "the store in memory".into(), |file| file.path.clone());
        Error::Store { path, cause: format!("block {block} is damaged: {damage}") }
    }

    /// A resident block as a file would hold it.
    fn pack(&self, block: usize) -> Option<(BlockEntry, Vec<u8>)> {
        Some(Draft::of(self.resident.get(block)?).pack_tiles(self.states(), self.tiles_of(block)))
    }

    /// A block's entry and bytes, for a file.
    pub(super) fn to_save(&self, block: usize) -> Result<(BlockEntry, Cow<'_, [u8]>)> {
        match self.pack(block) {
            Some((entry, bytes)) => Ok((entry, bytes.into())),
            None => Ok((self.directory.blocks[block].clone(), self.packed(block)?)),
        }
    }

    /// The bytes of a block that is not resident, with their checksum verified.
    pub(crate) fn packed(&self, block: usize) -> Result<Cow<'_, [u8]>> {
        if let Some(bytes) = &self.home.bytes[block] {
            return Ok(Cow::Borrowed(bytes));
        }
        let file = self.file().expect("a block is in memory or in the file");
        let extent = self.extent(block);
        let mut bytes = vec![0; (extent.end - extent.start) as usize];
        file.read(extent.start, &mut bytes)?;
        self.check_sum(block, &bytes)?;
        Ok(bytes.into())
    }

    /// Visits the tiles in ascending order on the calling thread, with no engine. Every rank sees all.
    pub fn for_each_tile(&self, mut visit: impl FnMut(Tile<'_>) -> Result<()>) -> Result<()> {
        match self.split() {
            Some(split) => self.for_each_split_tile(split, false, &mut visit),
            None => self.for_each_own_tile(visit),
        }
    }

    /// `for_each_tile` for the tiles of this rank alone.
    pub fn for_each_own_tile(&self, mut visit: impl FnMut(Tile<'_>) -> Result<()>) -> Result<()> {
        let (mut unpacker, mut spare) = (Unpacker::default(), Block::default());
        for index in 0..self.blocks() {
            let block = match self.in_memory(index) {
                Some(Cached::Unpacked(block)) => block,
                Some(Cached::Packed(bytes)) => self.unpack(index, &bytes, &mut unpacker, &mut spare)?,
                None => self.unpack(index, &self.packed(index)?, &mut unpacker, &mut spare)?,
            };
            self.own_tiles_of(index).flatten().try_for_each(|tile| visit(block.tile(tile)))?;
            spare = Arc::into_inner(block).unwrap_or(spare);
        }
        Ok(())
    }
}

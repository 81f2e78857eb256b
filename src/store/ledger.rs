//! What the threads that build a matrix have written so far, and where its next block goes.

use super::block::Block;
use super::directory::{BlockEntry, Directory};
use super::matrix::{BlockFile, Home, Matrix};
use super::source::Tiling;
use super::split::Split;
use crate::context::{Checkpoint, Context, Key, Progress, Reservation, check_disk};
use crate::error::{AtPath, Result};
use serde::{Deserialize, Serialize};
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, MutexGuard};

/// Blocks go to disk once they pass both this size together and a thousandth of the memory cap.
const SMALL_STORE: u64 = 1 << 20;

/// A finished stretch of tiles.
#[derive(Default, Serialize, Deserialize)]
pub struct Part {
    pub first_tile: usize,
    pub blocks: Vec<BlockEntry>,
    /// For each block, its bytes if they are not in the file.
    pub bytes: Vec<Option<Arc<[u8]>>>,
    /// The blocks themselves, if they are not packed.
    #[serde(skip)]
    pub resident: Vec<Arc<Block>>,
    pub sources: Vec<Box<[u32]>>,
    pub transitions: u64,
    pub largest_exit_rate: f64,
    pub largest_in_degree: u64,
}

struct Written {
    parts: Vec<Part>,
    file: Option<Arc<BlockFile>>,
    file_length: u64,
    in_memory: Reservation,
    tiles: usize,
    /// How many of the parts the checkpoint has.
    saved: usize,
}

pub struct Ledger<'a> {
    context: &'a Context,
    tiling: &'a Tiling,
    split: Option<&'a Split>,
    /// The tiles that this rank is to write.
    share: usize,
    record: Option<(&'a Checkpoint, Key)>,
    written: Mutex<Written>,
}

impl<'a> Ledger<'a> {
    /// With a `key` and a checkpoint folder, the blocks go there, after those of an earlier run.
    pub fn open(context: &'a Context, tiling: &'a Tiling, split: Option<&'a Split>, key: Option<Key>) -> Result<Self> {
        let share = split.map_or(tiling.tiles(), |split| split.own_runs(0..tiling.tiles()).flatten().count());
        let key = key.map(|key| split.map_or(key, |split| Key::of(&(key, split.ranks.rank(), &split.owners))));
        let record = context.checkpoint.as_deref().zip(key).map(|(folder, key)| (folder, Key::of(&(key, tiling))));
        let in_memory = context.memory.reserve(0, "the store")?;
        let mut written = Written { parts: Vec::new(), file: None, file_length: 0, in_memory, tiles: 0, saved: 0 };
        if let Some((folder, key)) = record {
            let path = folder.path(key, "blocks");
            let file = File::options().read(true).write(true).create(true).truncate(false).open(&path).at(&path)?;
            written.file = Some(Arc::new(BlockFile::new(file.into(), path)));
            written.parts = folder.load(key, &mut |_| Ok(()))?.unwrap_or_default();
            let blocks = written.parts.iter().flat_map(|part| &part.blocks);
            written.file_length = blocks.map(|block| block.position + block.length).max().unwrap_or(0);
            written.tiles = written.parts.iter().map(|part| part.sources.len()).sum();
            written.saved = written.parts.len();
            if written.saved > 0 {
                context.notice(&format!("the checkpoint holds {}% of the matrix", 100 * written.tiles / share));
            }
        }
        Ok(Self { context, tiling, split, share, record, written: Mutex::new(written) })
    }

    fn written(&self) -> MutexGuard<'_, Written> {
        self.written.lock().expect("no thread panicked")
    }

    /// The first tiles of the finished stretches.
    pub fn finished(&self) -> std::collections::HashSet<usize> {
        self.written().parts.iter().map(|part| part.first_tile).collect()
    }

    /// Puts a block's bytes in memory or in the file, and adds it to `part`.
    pub fn place(&self, mut entry: BlockEntry, bytes: Vec<u8>, part: &mut Part) -> Result<()> {
        let mut written = self.written();
        let total = written.in_memory.bytes() + entry.length;
        if written.file.is_none() && (total <= SMALL_STORE || total <= self.context.memory.cap() / 1024) {
            written.in_memory.resize(total, "the store")?;
            part.bytes.push(Some(bytes.into()));
        } else {
            let file = match &written.file {
                Some(file) => file.clone(),
                None => Arc::new(BlockFile::new(self.context.scratch_file()?.into(), self.context.scratch_folder())),
            };
            entry.position = written.file_length;
            written.file_length += entry.length;
            written.file = Some(file.clone());
            drop(written);
            file.file.write_all_at(&bytes, entry.position).at(&file.path)?;
            part.bytes.push(None);
        }
        part.blocks.push(entry);
        Ok(())
    }

    /// Adds a block that stays in memory as it is to `part`.
    pub fn keep(&self, tiles: Range<usize>, block: Block, part: &mut Part) -> Result<()> {
        let (length, held) = (block.bytes(), &mut self.written().in_memory);
        held.resize(held.bytes() + length, "the matrix")?;
        part.blocks.push(BlockEntry { tiles, position: 0, length, checksum: 0, unpacked_bytes: length });
        part.resident.push(block.into());
        Ok(())
    }

    pub fn add(&self, part: Part) -> Result<()> {
        let mut written = self.written();
        written.tiles += part.sources.len();
        written.parts.push(part);
        let tiles = written.tiles;
        if let Some(file) = written.file.as_ref().filter(|_| written.parts.len().is_multiple_of(64)) {
            // Later tiles may pack better, so only half of the projection is taken as certain.
            let rest = written.file_length / tiles as u64 * self.share.saturating_sub(tiles) as u64;
            check_disk(&file.file, &file.path, rest / 2, "the rest of the matrix")?;
        }
        drop(written);
        let fraction = Some(tiles as f64 / self.share as f64);
        self.context.progress(Progress { stage: "generating", fraction, ..Progress::default() });
        // The blocks must reach the disk anyway, so only the record counts as a cost.
        if self.record.is_some_and(|(folder, _)| folder.is_due(64 * tiles as u64)) { self.save() } else { Ok(()) }
    }

    /// Brings the checkpoint, if there is one, up to date.
    pub fn save(&self) -> Result<()> {
        let mut written = self.written();
        let (Some((folder, key)), Some(file)) = (self.record, &written.file) else { return Ok(()) };
        if written.saved < written.parts.len() {
            file.file.sync_data().at(&file.path)?;
            folder.save(key, &written.parts, &mut |_| Ok(()))?;
            written.saved = written.parts.len();
        }
        Ok(())
    }

    pub fn into_matrix(self) -> Result<Matrix> {
        let Written { mut parts, file, in_memory, .. } = self.written.into_inner().expect("no thread panicked");
        self.split.map_or(Ok(()), |split| split.share(&mut parts))?;
        parts.sort_unstable_by_key(|part| part.first_tile);
        let mut directory = Directory {
            tiling: self.tiling.clone(),
            transitions: parts.iter().map(|part| part.transitions).sum(),
            largest_exit_rate: parts.iter().map(|part| part.largest_exit_rate).fold(0.0, f64::max),
            largest_in_degree: parts.iter().map(|part| part.largest_in_degree).fold(0, u64::max),
            drift: 0.0,
            blocks: Vec::new(),
            sources: Vec::with_capacity(self.tiling.tiles()),
        };
        let (mut bytes, mut resident) = (Vec::new(), Vec::new());
        for part in parts {
            directory.blocks.extend(part.blocks);
            directory.sources.extend(part.sources);
            bytes.extend(part.bytes);
            resident.extend(part.resident);
        }
        let home = Home { bytes, file, _held: Some(in_memory) };
        match self.split {
            Some(split) => Matrix::divided(self.context, directory, home, split.clone()),
            None => Ok(Matrix::new(self.context, directory, home)?.with_resident(resident)),
        }
    }
}

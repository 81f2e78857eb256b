//! Threads read a source's tiles and write them as blocks.

use super::directory::{BlockEntry, Directory};
use super::draft::Draft;
use super::encode::Encoder;
use super::matrix::{BlockFile, Home, Matrix};
use super::source::{ColumnReader, ColumnSource, Columns, Run, Tiling};
use crate::context::{Context, Progress, Reservation};
use crate::error::{AtPath, Result};
use crate::simd::LANES;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// A block ends at the first tile that takes it past this size in memory.
const BLOCK_BYTES: usize = 1 << 20;
/// Blocks go to disk once they pass both this size together and a thousandth of the memory cap.
const SMALL_STORE: u64 = 1 << 20;
/// Memory for each thread's tables, beside the tile in hand.
const WORKSPACE: u64 = 3 << 20;

/// What the threads have written so far.
struct Written {
    blocks: Vec<(BlockEntry, Option<Arc<[u8]>>)>,
    directory: Directory,
    file: Option<Arc<BlockFile>>,
    file_length: u64,
    in_memory: Reservation,
    states: u64,
}

impl Matrix {
    pub fn build(context: &Context, tiling: Tiling, source: &dyn ColumnSource) -> Result<Self> {
        let stretches = stretches(&tiling);
        let directory = Directory {
            tiling: tiling.clone(),
            transitions: 0,
            largest_exit_rate: 0.0,
            largest_in_degree: 0,
            blocks: Vec::new(),
            sources: vec![Box::default(); tiling.tiles()],
        };
        let in_memory = context.memory.reserve(0, "the store")?;
        let written = Written { blocks: Vec::new(), directory, file: None, file_length: 0, in_memory, states: 0 };
        let build = Build { context, tiling: &tiling, written: Mutex::new(written) };
        let workers = match stretches.len() {
            1 => 1,
            count => count.min(context.thread_count()).min((context.memory.available() / (2 * WORKSPACE)) as usize),
        };
        let next = AtomicUsize::new(0);
        context.fan_out(workers, |_| {
            let queue = std::iter::from_fn(|| stretches.get(next.fetch_add(1, Ordering::Relaxed)).cloned());
            let outcome = source.reader().and_then(|mut reader| build.work(&mut *reader, queue));
            outcome.inspect_err(|_| next.store(stretches.len(), Ordering::Relaxed))
        })?;

        let Written { mut blocks, mut directory, file, in_memory, .. } =
            build.written.into_inner().expect("no thread panicked");
        blocks.sort_unstable_by_key(|(entry, _)| entry.tiles.start);
        let bytes;
        (directory.blocks, bytes) = blocks.into_iter().unzip();
        Matrix::new(context, directory, Home { bytes, file, _held: Some(in_memory) })
    }

    /// A small matrix from `(from, to, rate)` in any order.
    pub fn from_triples(context: &Context, states: u64, triples: &[(u64, u64, f64)]) -> Result<Self> {
        let tiling = Tiling::uniform(states);
        let mut tiles: Vec<Columns> = std::iter::repeat_with(Columns::default).take(tiling.tiles()).collect();
        for &(row, column, rate) in triples.iter().filter(|&&(_, _, rate)| rate > 0.0) {
            tiles[tiling.tile_of(column)].runs.push(Run { row, column, length: 1, rate });
            if row != column {
                tiles[tiling.tile_of(row)].exits.push((row, 1, rate));
            }
        }
        Self::build(context, tiling.clone(), &Prepared { tiling, tiles })
    }
}

struct Prepared {
    tiling: Tiling,
    tiles: Vec<Columns>,
}

impl ColumnSource for Prepared {
    fn reader(&self) -> Result<Box<dyn ColumnReader + '_>> {
        Ok(Box::new(self))
    }
}

impl ColumnReader for &Prepared {
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> Result<()> {
        let tile = &self.tiles[self.tiling.tile_of(columns.start)];
        out.runs.extend(&tile.runs);
        out.exits.extend(&tile.exits);
        Ok(())
    }
}

/// The tiles that one thread takes at a time. They do not depend on the number of threads,
/// so neither do the blocks.
fn stretches(tiling: &Tiling) -> Vec<Range<usize>> {
    tiling.batches(0..tiling.tiles(), (tiling.states() / 24).clamp(1 << 13, 1 << 18)).collect()
}

struct Build<'a> {
    context: &'a Context,
    tiling: &'a Tiling,
    written: Mutex<Written>,
}

impl Build<'_> {
    fn written(&self) -> std::sync::MutexGuard<'_, Written> {
        self.written.lock().expect("no thread panicked")
    }

    fn work(&self, reader: &mut dyn ColumnReader, queue: impl Iterator<Item = Range<usize>>) -> Result<()> {
        const PURPOSE: &str = "writing the store";
        let (mut encoder, mut draft, mut content) = (Encoder::default(), Draft::default(), Columns::default());
        let mut held = self.context.memory.reserve(0, PURPOSE)?;
        for stretch in queue {
            let mut first_tile = stretch.start;
            for tile in stretch.clone() {
                self.context.keep_going()?;
                let columns = self.tiling.columns(tile);
                let width = columns.end - columns.start;
                if draft.size() > BLOCK_BYTES || !draft.has_room_for(width.div_ceil(LANES as u64) as usize) {
                    self.finish_block(first_tile..tile, &mut draft)?;
                    first_tile = tile;
                }
                content.runs.clear();
                content.exits.clear();
                reader.read(columns, &mut content)?;
                let tile_bytes = (size_of_val(&content.runs[..]) + size_of_val(&content.exits[..])) as u64;
                let needed = 2 * tile_bytes + WORKSPACE.min(self.tiling.states() * 256);
                held.resize(held.bytes().max(needed), PURPOSE)?;
                let encoded = encoder.encode(self.tiling, tile, &mut content, &mut draft)?;

                let mut written = self.written();
                written.states += width;
                let directory = &mut written.directory;
                directory.transitions += encoded.transitions;
                directory.largest_exit_rate = directory.largest_exit_rate.max(encoded.largest_exit_rate);
                directory.largest_in_degree = directory.largest_in_degree.max(draft.largest_in_degree);
                directory.sources[tile] = encoded.sources.into();
            }
            self.finish_block(first_tile..stretch.end, &mut draft)?;
        }
        Ok(())
    }

    fn finish_block(&self, tiles: Range<usize>, draft: &mut Draft) -> Result<()> {
        let (bytes, unpacked_bytes) = draft.pack(self.tiling.states());
        let length = bytes.len() as u64;
        let mut entry = BlockEntry { tiles, position: 0, length, checksum: crc32fast::hash(&bytes), unpacked_bytes };
        let mut written = self.written();
        let fraction = Some(written.states as f64 / self.tiling.states() as f64);
        let total = written.in_memory.bytes() + length;
        if written.file.is_none() && (total <= SMALL_STORE || total <= self.context.memory.cap() / 1024) {
            written.in_memory.resize(total, "the store")?;
            written.blocks.push((entry, Some(bytes.into())));
            drop(written);
        } else {
            let file = match &written.file {
                Some(file) => file.clone(),
                None => Arc::new(BlockFile::new(self.context.scratch_file()?.into(), self.context.scratch_folder())),
            };
            let position = written.file_length;
            entry.position = position;
            written.file_length += length;
            written.file = Some(file.clone());
            written.blocks.push((entry, None));
            drop(written);
            file.file.write_all_at(&bytes, position).at(&file.path)?;
        }
        self.context.progress(Progress { stage: "generating", fraction, ..Progress::default() });
        Ok(())
    }
}

//! Threads read a source's tiles and write them as blocks.

use super::draft::Draft;
use super::encode::Encoder;
use super::ledger::{Ledger, Part};
use super::matrix::Matrix;
use super::source::{ColumnReader, ColumnSource, Columns, Run, Tiling};
use super::split::Split;
use super::survey;
use crate::context::{Context, Key};
use crate::error::{Error, Result};
use crate::simd::LANES;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

/// A block ends at the first tile that takes it past this size in memory.
const BLOCK_BYTES: usize = 1 << 20;
/// Memory for each thread's tables, beside the tile in hand.
const WORKSPACE: u64 = 3 << 20;

impl Matrix {
    pub fn build(context: &Context, tiling: Tiling, source: &dyn ColumnSource) -> Result<Self> {
        Self::build_resumably(context, tiling, source, None)
    }

    /// `key` stands for all that the source depends on, so that a checkpoint can keep the blocks.
    pub fn build_resumably(
        context: &Context,
        tiling: Tiling,
        source: &dyn ColumnSource,
        key: Option<Key>,
    ) -> Result<Self> {
        let ranks = context.ranks.as_ref().filter(|ranks| ranks.would_split(tiling.states()));
        let split = ranks.map(|ranks| survey::split(context, ranks, &tiling, source)).transpose()?;
        Build::new(context, &tiling, split.as_ref(), key)?.run(source)
    }

    /// A matrix whose blocks stay in memory, and are packed only if it is saved. No ranks share it.
    pub fn build_resident(context: &Context, tiling: &Tiling, source: &dyn ColumnSource) -> Result<Self> {
        Build { is_resident: true, ..Build::new(context, tiling, None, None)? }.run(source)
    }

    /// A matrix with the tiles of this one, and the same owners, so that the two can share vectors.
    pub fn build_alike(&self, context: &Context, source: &dyn ColumnSource) -> Result<Self> {
        Build::new(context, self.tiling(), self.split(), None)?.run(source)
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
fn stretches(tiling: &Tiling, split: Option<&Split>) -> Vec<Range<usize>> {
    let batches = |tiles| tiling.batches(tiles, (tiling.states() / 24).clamp(1 << 13, 1 << 18));
    match split {
        Some(split) => split.own_runs(0..tiling.tiles()).flat_map(batches).collect(),
        None => batches(0..tiling.tiles()).collect(),
    }
}

struct Build<'a> {
    context: &'a Context,
    tiling: &'a Tiling,
    split: Option<&'a Split>,
    ledger: Ledger<'a>,
    is_resident: bool,
}

impl<'a> Build<'a> {
    fn new(context: &'a Context, tiling: &'a Tiling, split: Option<&'a Split>, key: Option<Key>) -> Result<Self> {
        Ok(Self { context, tiling, split, ledger: Ledger::open(context, tiling, split, key)?, is_resident: false })
    }

    fn run(self, source: &dyn ColumnSource) -> Result<Matrix> {
        let context = self.context;
        let (mut stretches, finished) = (stretches(self.tiling, self.split), self.ledger.finished());
        stretches.retain(|stretch| !finished.contains(&stretch.start));
        let workers = match stretches.len() {
            0 | 1 => 1,
            count => count.min(context.thread_count()).min((context.memory.available() / (2 * WORKSPACE)) as usize),
        };
        let next = AtomicUsize::new(0);
        let outcome = context.fan_out(workers, |_| {
            let queue = std::iter::from_fn(|| stretches.get(next.fetch_add(1, Ordering::Relaxed)).cloned());
            let outcome = source.reader().and_then(|mut reader| self.work(&mut *reader, queue));
            outcome.inspect_err(|_| next.store(stretches.len(), Ordering::Relaxed))
        });
        outcome.and(self.ledger.save())?;
        self.ledger.into_matrix()
    }

    fn work(&self, reader: &mut dyn ColumnReader, queue: impl Iterator<Item = Range<usize>>) -> Result<()> {
        const PURPOSE: &str = "writing the store";
        let (mut encoder, mut draft, mut content) = (Encoder::default(), Draft::default(), Columns::default());
        let mut held = self.context.memory.reserve(0, PURPOSE)?;
        for stretch in queue {
            let mut part = Part { first_tile: stretch.start, ..Part::default() };
            let mut first_tile = stretch.start;
            for tile in stretch.clone() {
                self.context.keep_going()?;
                let columns = self.tiling.columns(tile);
                let width = columns.end - columns.start;
                if draft.size() > BLOCK_BYTES || !draft.has_room_for(width.div_ceil(LANES as u64) as usize) {
                    self.finish_block(first_tile..tile, &mut draft, &mut part)?;
                    first_tile = tile;
                }
                content.clear();
                reader.read(columns, &mut content)?;
                let needed = 2 * content.bytes() + WORKSPACE.min(self.tiling.states() * 256);
                held.resize(held.bytes().max(needed), PURPOSE)?;
                let encoded = encoder.encode(self.tiling, tile, &mut content, &mut draft)?;
                part.transitions += encoded.transitions;
                part.largest_exit_rate = part.largest_exit_rate.max(encoded.largest_exit_rate);
                part.sources.push(encoded.sources.into());
            }
            self.finish_block(first_tile..stretch.end, &mut draft, &mut part)?;
            part.largest_in_degree = draft.largest_in_degree;
            self.ledger.add(part)?;
        }
        Ok(())
    }

    fn finish_block(&self, tiles: Range<usize>, draft: &mut Draft, part: &mut Part) -> Result<()> {
        if self.is_resident {
            let block = draft.finish(self.tiling, tiles.clone());
            block
                .check(self.tiling.states())
                .map_err(|damage| Error::Input(format!("the matrix is not valid: {damage}")))?;
            return self.ledger.keep(tiles, block, part);
        }
        let (entry, bytes) = draft.pack_tiles(self.tiling.states(), tiles);
        self.ledger.place(entry, bytes, part)
    }
}

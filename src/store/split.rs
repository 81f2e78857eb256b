//! A matrix of which each rank holds only the blocks with its own tiles.

use super::block::Block;
use super::directory::{BlockEntry, Directory};
use super::ledger::{Ledger, Part};
use super::matrix::{Home, Matrix};
use super::ownership::Graph;
use super::source::Tiling;
use super::tile::Tile;
use super::unpack::{Expected, Unpacker};
use crate::context::{Context, Key};
use crate::error::{Error, Result};
use crate::ranks::Ranks;
use std::ops::Range;
use std::sync::Arc;

/// The ranks pass blocks round about this many bytes at a time.
const BATCH: u64 = 1 << 20;

/// Who owns which tiles. Clones share the list.
#[derive(Clone)]
pub struct Split {
    pub ranks: Arc<Ranks>,
    pub(super) owners: Arc<[u32]>,
}

impl Split {
    pub(super) fn new(ranks: &Arc<Ranks>, owners: Vec<u32>) -> Self {
        Self { ranks: ranks.clone(), owners: owners.into() }
    }

    /// For a matrix that is already written.
    pub(super) fn of_directory(ranks: &Arc<Ranks>, directory: &Directory) -> Result<Self> {
        let Directory { tiling, sources, .. } = directory;
        let work: Vec<u64> = (0..tiling.tiles()).map(|tile| tiling.columns(tile)).map(|it| it.end - it.start).collect();
        Ok(Self::new(ranks, Graph { tiling, sources, work: &work }.owners(ranks)?))
    }

    pub fn owner(&self, tile: usize) -> usize {
        self.owners[tile] as usize
    }

    pub fn owns(&self, tile: usize) -> bool {
        self.owner(tile) == self.ranks.rank()
    }

    /// The stretches of `tiles` that have one owner, each with that rank.
    pub fn runs(&self, tiles: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.owners[tiles.clone()].chunk_by(|a, b| a == b).scan(tiles.start, |start, run| {
            *start += run.len();
            Some((run[0] as usize, *start - run.len()..*start))
        })
    }

    /// Those that are this rank's.
    pub fn own_runs(&self, tiles: Range<usize>) -> impl Iterator<Item = Range<usize>> {
        self.runs(tiles).filter(|(owner, _)| *owner == self.ranks.rank()).map(|(_, run)| run)
    }

    /// This rank's states, ascending.
    pub fn own_states<'a>(&'a self, tiling: &'a Tiling) -> impl Iterator<Item = Range<u64>> + 'a {
        self.own_runs(0..tiling.tiles()).map(|run| tiling.columns(run.start).start..tiling.columns(run.end - 1).end)
    }

    pub(super) fn needs(&self, block: &BlockEntry) -> bool {
        block.tiles.clone().any(|tile| self.owns(tile))
    }

    /// Completes the parts that this rank wrote with all but the bytes of the others'.
    pub(super) fn share(&self, parts: &mut Vec<Part>) -> Result<()> {
        let bytes: Vec<_> = parts.iter_mut().map(|part| std::mem::take(&mut part.bytes)).collect();
        let mut all = self.ranks.gather(parts)?;
        all[self.ranks.rank()].iter_mut().zip(bytes).for_each(|(part, bytes)| part.bytes = bytes);
        *parts = all.into_iter().flatten().collect();
        Ok(())
    }
}

/// Without a shared file system, nothing else says that the ranks read the same input.
pub(super) fn check_same_chain(ranks: &Ranks, chain: Key) -> Result<()> {
    let all = ranks.gather(&chain.to_string())?;
    all.iter().position(|other| *other != all[0]).map_or(Ok(()), |rank| {
        Err(Error::Input(format!(
            "ranks 0 and {rank} have different chains, or have numbered the states differently; give all ranks the \
             same input and options, and the same --memory"
        )))
    })
}

/// Takes a block's place in the whole matrix, and its bytes.
type Packed<'a> = &'a mut dyn FnMut(usize, &[u8]) -> Result<()>;

impl Matrix {
    /// Keeps those of the directory's blocks that this rank needs. `home` holds just these.
    pub(super) fn divided(context: &Context, mut directory: Directory, home: Home, split: Split) -> Result<Self> {
        let whole = directory.blocks.clone();
        directory.blocks.retain(|block| split.needs(block));
        let states = split.own_states(&directory.tiling).map(|states| states.end - states.start).sum();
        split.ranks.note(|stats| stats.states = states);
        let mut matrix = Self::new(context, directory, home)?;
        matrix.split = Some((split, whole));
        Ok(matrix)
    }

    /// If there is one, `blocks` counts only those that this rank holds.
    pub fn split(&self) -> Option<&Split> {
        self.split.as_ref().map(|(split, _)| split)
    }

    /// The blocks of all ranks.
    pub(super) fn whole(&self) -> &[BlockEntry] {
        self.split.as_ref().map_or(&self.directory.blocks, |(_, whole)| whole)
    }

    /// The stretches of a block's tiles that are this rank's.
    pub fn own_tiles_of(&self, block: usize) -> impl Iterator<Item = Range<usize>> {
        let (tiles, split) = (self.tiles_of(block), self.split());
        let all = split.is_none().then(|| tiles.clone());
        split.map(|split| split.own_runs(tiles)).into_iter().flatten().chain(all)
    }

    /// Hands every block to the first `receivers` ranks, in order. The owner of its first tile sends it.
    fn pass_round(&self, split: &Split, receivers: usize, reverse: bool, take: Packed<'_>) -> Result<()> {
        let (ranks, whole) = (&split.ranks, self.whole());
        let mut order: Vec<usize> = (0..whole.len()).collect();
        if reverse {
            order.reverse();
        }
        let mut length = 0;
        for batch in order.chunk_by(|&block, _| {
            length = if length >= BATCH { 0 } else { length } + whole[block].length;
            length < BATCH
        }) {
            let mut mine = Vec::new();
            for first in batch.iter().map(|&block| whole[block].tiles.start).filter(|&first| split.owns(first)) {
                mine.extend(&*self.packed(self.directory.blocks.partition_point(|block| block.tiles.start < first))?);
            }
            let mut messages = vec![mine; receivers];
            messages.resize(ranks.count(), Vec::new());
            let messages = ranks.swap(messages)?;
            let mut unread: Vec<&[u8]> = messages.iter().map(Vec::as_slice).collect();
            for &index in batch.iter().filter(|_| ranks.rank() < receivers) {
                let BlockEntry { tiles, length, checksum, .. } = &whole[index];
                let bytes = unread[split.owner(tiles.start)].split_off(..*length as usize);
                let bytes = bytes.filter(|bytes| crc32fast::hash(bytes) == *checksum);
                take(index, bytes.ok_or_else(|| self.damaged(index, "it changed on its way from another rank"))?)?;
            }
        }
        Ok(())
    }

    /// Visits the tiles of all ranks on every rank, in order. All ranks must call it.
    pub fn for_each_split_tile(
        &self,
        split: &Split,
        reverse: bool,
        visit: &mut dyn FnMut(Tile<'_>) -> Result<()>,
    ) -> Result<()> {
        let (mut unpacker, mut block) = (Unpacker::default(), Block::default());
        self.pass_round(split, split.ranks.count(), reverse, &mut |index, bytes| {
            let BlockEntry { ref tiles, unpacked_bytes, .. } = self.whole()[index];
            let expected = Expected { tiling: self.tiling(), tiles: tiles.clone(), unpacked_bytes, checked: false };
            unpacker.unpack(bytes, &expected, &mut block).map_err(|damage| self.damaged(index, damage))?;
            let mut visit = |tile| visit(block.tile(tile));
            if reverse { tiles.clone().rev().try_for_each(&mut visit) } else { tiles.clone().try_for_each(&mut visit) }
        })
    }

    /// The whole matrix on rank 0, in its scratch folder, and nothing on the others. All ranks must call it.
    pub fn gathered(self: &Arc<Self>, context: &Context) -> Result<Option<Arc<Self>>> {
        let Some(split) = self.split() else {
            return Ok(context.is_first_rank().then(|| self.clone()));
        };
        let Directory { transitions, largest_exit_rate, largest_in_degree, ref sources, .. } = self.directory;
        let mut part =
            Part { sources: sources.clone(), transitions, largest_exit_rate, largest_in_degree, ..Part::default() };
        let ledger = Ledger::open(context, self.tiling(), None, None)?;
        self.pass_round(split, 1, false, &mut |index, bytes| {
            ledger.place(self.whole()[index].clone(), bytes.to_vec(), &mut part)
        })?;
        if split.ranks.rank() > 0 {
            return Ok(None);
        }
        ledger.add(part)?;
        ledger.into_matrix().map(|matrix| Some(matrix.with_drift(self.drift()).into()))
    }
}

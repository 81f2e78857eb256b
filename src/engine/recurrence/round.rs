//! A pass over only the tiles that have work, which costs nothing for the others.

use super::occupancy::Occupancy;
use crate::engine::operator::TileStep;
use crate::engine::tally::Tallies;
use crate::engine::vector::with_pieces;
use crate::engine::workspace::Workspace;
use crate::engine::{Engine, Tally, Vector};
use crate::error::Result;
use crate::simd::LANES;
use crate::store::{Block, Cached};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most tiles in a task.
const TASK: usize = 4;
/// Unpacking a block takes about as long as working on so many slices.
const UNPACKING: u64 = 20_000;
/// With fewer entries than this for each, waking another thread costs more than it gains.
const ENTRIES_PER_THREAD: f64 = 5e4;

struct Task {
    block: usize,
    /// If memory holds it so.
    unpacked: Option<Arc<Block>>,
    tiles: Range<usize>,
    /// About how many slices the tasks before it will work on.
    before: u64,
}

pub struct Round {
    tasks: Vec<Task>,
    /// About how many they will work on.
    pub slices: u64,
}

/// The tasks that one thread begins with, on a cache line of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

impl Round {
    /// Nothing if it would need another rank, or must unpack so many blocks that they had better stream.
    pub fn new(engine: &Engine, occupancy: &Occupancy) -> Option<Self> {
        let matrix = engine.halo().is_none().then(|| engine.matrix())?;
        let (mut round, mut packed) = (Self { tasks: Vec::new(), slices: 0 }, 0);
        let is_live = |mut tiles: Range<usize>| tiles.any(|tile| occupancy.is_live(matrix, tile));
        for block in (0..matrix.blocks()).filter(|&block| is_live(matrix.tiles_of(block))) {
            let unpacked = if let Some(Cached::Unpacked(block)) = matrix.in_memory(block) { Some(block) } else { None };
            packed += usize::from(unpacked.is_none());
            let all = matrix.tiles_of(block);
            let most = if unpacked.is_some() { TASK } else { all.len() };
            for tiles in all.clone().step_by(most).map(|first| first..all.end.min(first + most)) {
                if is_live(tiles.clone()) {
                    let slices: u64 = tiles.clone().map(|tile| occupancy.effort(tile)).sum();
                    round.tasks.push(Task { block, unpacked: unpacked.clone(), tiles, before: round.slices });
                    round.slices += slices + if unpacked.is_some() { 1 } else { UNPACKING };
                }
            }
        }
        (2 * packed <= matrix.blocks()).then_some(round)
    }

    /// As `Engine::over_tiles`.
    pub fn run<T: Tally>(
        &self,
        engine: &Engine,
        outputs: &mut [&mut Vector],
        inputs: &[&Vector],
        step: &TileStep<'_, T>,
    ) -> Result<T> {
        let (driver, matrix) = (&engine.driver, engine.matrix());
        driver.passes.fetch_add(1, Relaxed);
        let (outputs, inputs) = (engine.share_all_mut(outputs), engine.share_all(inputs));
        let entries =
            (self.slices * LANES as u64) as f64 * (1.0 + matrix.transitions() as f64 / matrix.states() as f64);
        let workers = ((entries / ENTRIES_PER_THREAD) as usize).min(self.tasks.len()).clamp(1, driver.workers);
        // A thread begins with nearly the same states in every step, which its caches still hold.
        let cut = |at: usize| self.tasks.partition_point(|task| task.before < self.slices * at as u64 / workers as u64);
        let shares: Vec<Share> = (0..workers).map(|at| Share { next: cut(at).into(), end: cut(at + 1) }).collect();

        let tallies = Tallies::new(self.tasks.len());
        let work = |index: usize, workspace: &mut Workspace| {
            driver.check_cancelled()?;
            let (task, mut total, mut copies) =
                (&self.tasks[index], T::default(), std::mem::take(&mut workspace.copies));
            let mut unpack = || {
                let (spare, unpacker) = (&mut driver.workspaces.spare_block(), &mut workspace.unpacker);
                match matrix.in_memory(task.block) {
                    Some(Cached::Packed(bytes)) => matrix.unpack(task.block, &bytes, unpacker, spare),
                    _ => matrix.unpack(task.block, &matrix.packed(task.block)?, unpacker, spare),
                }
            };
            let passing = if task.unpacked.is_none() { Some(unpack()?) } else { None };
            let block = task.unpacked.as_ref().or(passing.as_ref()).expect("it is at hand or passing");
            for tile in task.tiles.clone().map(|tile| block.tile(tile)) {
                // SAFETY: the vectors have the tile's states, and each tile is in one task.
                unsafe {
                    with_pieces(&tile.columns(), (&outputs, &inputs), &mut copies, &mut |outputs, inputs| {
                        step(tile, workspace, outputs, inputs).map(|tally| total.merge(tally))
                    })
                }?;
            }
            workspace.copies = copies;
            passing.and_then(Arc::into_inner).into_iter().for_each(|block| driver.workspaces.recycle(block));
            tallies.add(index, total);
            Ok(())
        };
        engine.context().fan_out(workers, |worker| {
            driver.workspaces.with(|workspace| {
                shares.iter().cycle().skip(worker).take(workers).try_for_each(|share| {
                    let taken = std::iter::repeat_with(|| share.next.fetch_add(1, Relaxed));
                    taken.take_while(|&task| task < share.end).try_for_each(|task| work(task, workspace))
                })
            })
        })?;
        Ok(tallies.total())
    }
}

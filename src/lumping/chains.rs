//! One chain, or two side by side: which rank has which states, and the transitions into each.

use super::PURPOSE;
use super::stock::Stock;
use crate::context::{Context, Reservation, release_freed_memory};
use crate::engine::{Engine, Tally};
use crate::error::Result;
use crate::ranks::Ranks;
use crate::simd::LANES;
use crate::store::{Block, Cached, Matrix, Plain, Sliced, Tile};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// A thread's buffers: a batch, its sorted copy, windows on cells, and the open chunks of three piles.
const BUFFERS: u64 = 6;
const PIECE: u64 = 2048;
/// Fewer records than this are not worth another thread.
pub(super) const RECORDS_PER_THREAD: u64 = 2048;

/// The states of each chain are numbered on from those of the chain before. Only one chain alone may be split.
pub(super) struct Chains {
    /// Each with its first state.
    pub engines: Vec<(u64, Engine)>,
    pub states: u64,
    /// With a self-loop for each state.
    pub transitions: u64,
    /// This rank's states, ascending. No stretch has states of two chains.
    pub own: Vec<Range<u64>>,
    /// The end of each stretch of states with one owner, and that rank.
    owners: Vec<(u64, usize)>,
    /// The bytes of each of a thread's buffers.
    pub buffer: usize,
    pub threads: usize,
    pub stock: Stock,
    cells_on_disk: AtomicBool,
    _held: Reservation,
}

impl Chains {
    pub fn new(context: &Context, matrices: &[&Arc<Matrix>]) -> Result<Self> {
        let (mut engines, mut own, mut owners, mut states) = (Vec::new(), Vec::new(), Vec::new(), 0);
        for &matrix in matrices {
            let tiling = matrix.tiling();
            if let Some(split) = matrix.split() {
                own.extend(split.own_states(tiling));
                owners.extend(split.runs(0..tiling.tiles()).map(|(rank, run)| (tiling.columns(run.end - 1).end, rank)));
            } else {
                own.push(states..states + matrix.states());
            }
            engines.push((states, Engine::new(context, matrix.clone())?));
            states += matrix.states();
        }
        let transitions = states + matrices.iter().map(|matrix| matrix.transitions()).sum::<u64>();
        // Buffers take a quarter of the memory, which leaves cells and piles a chance to stay in it.
        let (room, smallest) = (context.memory.available() / 4 / BUFFERS, 1 << 16);
        let threads = (context.thread_count() as u64).min(transitions / RECORDS_PER_THREAD).min(room / smallest).max(1);
        let buffer = (room / threads).min(128 * transitions).clamp(smallest, 1 << 26);
        let held = context.memory.reserve(threads * BUFFERS * buffer, PURPOSE)?;
        let (buffer, threads, stock) = (buffer as usize, threads as usize, Stock::new(buffer as usize));
        Ok(Self {
            engines,
            states,
            transitions,
            own,
            owners,
            buffer,
            threads,
            stock,
            cells_on_disk: false.into(),
            _held: held,
        })
    }

    pub fn context(&self) -> &Context {
        self.engines[0].1.context()
    }

    /// The ranks, if they share the states.
    pub fn ranks(&self) -> Option<&Ranks> {
        self.engines[0].1.matrix().split().map(|split| &*split.ranks)
    }

    /// The rank that has a state of a split chain.
    #[inline]
    pub fn owner(&self, state: u64) -> usize {
        self.owners[self.owners.partition_point(|&(end, _)| end <= state)].1
    }

    pub fn owns(&self, state: u64) -> bool {
        self.ranks().is_none_or(|ranks| self.owner(state) == ranks.rank())
    }

    pub fn own_states(&self) -> u64 {
        self.own.iter().map(|own| own.end - own.start).sum()
    }

    pub fn note_cells_on_disk(&self) {
        self.cells_on_disk.store(true, Ordering::Relaxed);
    }

    /// The most states whose cells a thread may have open.
    pub fn widest_window(&self) -> u64 {
        if self.cells_on_disk.load(Ordering::Relaxed) { self.buffer as u64 / 16 } else { self.states }
    }

    /// Merges each rank's tally.
    #[track_caller]
    pub fn total<T: Tally>(&self, mine: T) -> Result<T> {
        self.engines[0].1.total(mine)
    }

    /// For work that may fail on some ranks only, and whose failure the caller survives.
    pub fn together<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        self.engines[0].1.together(work)
    }

    /// The chain that has a state, by its place.
    pub fn side_of(&self, state: u64) -> usize {
        self.engines.partition_point(|&(first, _)| first <= state) - 1
    }

    /// Runs tasks that have so many `records` among them, on as many threads as that is worth.
    pub fn run(&self, tasks: usize, records: u64, work: &(dyn Fn(usize) -> Result<()> + Sync)) -> Result<()> {
        let (context, next) = (self.context(), AtomicUsize::new(0));
        context.fan_out(self.threads.min(tasks).min((records / RECORDS_PER_THREAD) as usize), |_| {
            while let Some(task) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|&task| task < tasks) {
                context.keep_going().and_then(|()| work(task)).inspect_err(|_| next.store(tasks, Ordering::Relaxed))?;
            }
            Ok(())
        })
    }

    /// Hands this rank's states to `work` on all threads, a few thousand at a time.
    pub fn for_each_piece(&self, work: &(dyn Fn(Range<u64>) -> Result<()> + Sync)) -> Result<()> {
        self.own.iter().try_for_each(|own| {
            let states = own.end - own.start;
            self.run(states.div_ceil(PIECE) as usize, states, &|piece| {
                let first = own.start + piece as u64 * PIECE;
                work(first..own.end.min(first + PIECE))
            })
        })
    }

    /// One pass over this rank's share of each store, on all threads.
    pub fn for_each_tile(&self, work: &(dyn Fn(&Columns<'_>) -> Result<()> + Sync)) -> Result<()> {
        self.engines
            .iter()
            .try_for_each(|&(first, ref engine)| engine.visit([], [], |tile, [], []| work(&Columns::new(first, tile))))
    }

    pub fn finder(&self) -> Finder<'_> {
        Finder { chains: self, side: 0, tiles: 0..0, block: None }
    }
}

impl Drop for Chains {
    /// Where memory is short, the next stage needs what the allocator would keep of the buffers.
    fn drop(&mut self) {
        if self.stock.ran_out() {
            self.engines.clear();
            self.stock = Stock::new(0);
            release_freed_memory();
        }
    }
}

/// A tile of the chain whose first state is `first`.
pub(super) struct Columns<'a> {
    pub states: Range<u64>,
    first: u64,
    tile: Tile<'a>,
    sliced: Sliced<'a>,
    plain: Option<Plain<'a>>,
}

impl<'a> Columns<'a> {
    fn new(first: u64, tile: Tile<'a>) -> Self {
        let states = first + tile.columns().start..first + tile.columns().end;
        Self { states, first, tile, sliced: tile.sliced(), plain: tile.plain() }
    }

    /// The sum of a state's rates, its self-loop included.
    #[inline]
    pub fn total_rate(&self, state: u64) -> f64 {
        self.tile.exit_rate(state - self.first) + self.tile.self_loop(state - self.first)
    }

    /// Calls `visit(from, rate)` for each transition into `state`. Self-loops count, and a source may repeat.
    #[inline(always)]
    pub fn for_each_source(&self, state: u64, mut visit: impl FnMut(u64, f64)) {
        let at = (state - self.states.start) as usize;
        if let Some(Plain { ends, rows, rates, .. }) = self.plain {
            let entries = ends[at] as usize..ends[at + 1] as usize;
            for (entry, &rate) in entries.clone().zip(&rates[entries]) {
                visit(self.first + rows.at(entry), rate);
            }
        } else {
            let Sliced { slices, patterns, groups, offsets, rates, .. } = self.sliced;
            for group in &groups[patterns[usize::from(slices[at / LANES].pattern)].range()] {
                let rate = rates[group.rates()].0[at % LANES];
                if rate != 0.0 {
                    visit(state.wrapping_add_signed(offsets[group.offset()]), rate);
                }
            }
        }
        let self_loop = self.tile.self_loop(state - self.first);
        if self_loop > 0.0 {
            visit(state, self_loop);
        }
    }
}

/// Gets at single columns without a pass, where the store is unpacked in memory.
pub(super) struct Finder<'a> {
    chains: &'a Chains,
    /// The block that was last asked for.
    side: usize,
    tiles: Range<usize>,
    block: Option<Arc<Block>>,
}

impl Finder<'_> {
    /// Where the tile with one of this rank's states ends, and that tile.
    pub fn find(&mut self, state: u64) -> (u64, Option<Columns<'_>>) {
        let side = self.chains.side_of(state);
        let (first, matrix) = (self.chains.engines[side].0, self.chains.engines[side].1.matrix());
        let tile = matrix.tiling().tile_of(state - first);
        if side != self.side || !self.tiles.contains(&tile) {
            let (mut block, mut end) = (0, matrix.blocks());
            while end - block > 1 {
                let middle = block.midpoint(end);
                (block, end) = if matrix.tiles_of(middle).start <= tile { (middle, end) } else { (block, middle) };
            }
            (self.side, self.tiles) = (side, matrix.tiles_of(block));
            self.block = if let Some(Cached::Unpacked(block)) = matrix.in_memory(block) { Some(block) } else { None };
        }
        (first + matrix.tiling().columns(tile).end, self.block.as_ref().map(|it| Columns::new(first, it.tile(tile))))
    }
}

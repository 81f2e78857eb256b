//! Sets passes going within the memory budget: how many threads, how many blocks in flight.

use super::elementwise::tasks;
use super::exchange::Exchange;
use super::halo::Halo;
use super::lookahead::Lookahead;
use super::pass::{Pass, TileWork, lock};
use super::schedule::{Order, Schedule};
use super::supply::Supply;
use super::workspace::Workspaces;
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::store::stream::{Buffer, Storage, Stream, buffer_bytes, new_buffer};
use crate::store::{Cached, MAX_TILE, Matrix, Tile};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

/// With fewer entries than this for each, waking another thread costs more than it gains.
const ENTRIES_PER_THREAD: u64 = 100_000;
/// A thread's room for pieces and windows of vectors, in tiles.
const TILES_PER_THREAD: u64 = 32;

/// A thread's room for blocks: the two ends of its strand, one ahead, and the unpacker's tables.
const UNPACKED_PER_THREAD: u64 = 4;

/// What the I/O thread works with.
struct Reading {
    storage: Box<dyn Storage>,
    buffers: Vec<Buffer>,
}

pub struct Driver {
    pub context: Context,
    pub matrix: Arc<Matrix>,
    /// If the matrix is split among ranks.
    pub halo: Option<Halo>,
    /// The states that this rank works on without the matrix.
    pub tasks: Vec<Range<u64>>,
    pub workers: usize,
    pub workspaces: Workspaces,
    /// Made by the first sweep or step.
    pub lookahead: OnceLock<Lookahead>,
    pub passes: AtomicU64,
    /// Loops that will save their state before they heed a cancellation.
    pub resumables: AtomicU64,
    /// How many blocks the I/O thread may read ahead.
    buffers: usize,
    /// By order, without and with blocks to unpack.
    schedules: [[OnceLock<Schedule>; 2]; Order::COUNT],
    reading: Mutex<Option<Reading>>,
    _held: Reservation,
}

/// A pass that is ready to run.
pub struct Prepared<'a> {
    driver: &'a Driver,
    pub schedule: &'a Schedule,
    held: Vec<Option<Cached>>,
}

impl Driver {
    pub fn new(context: &Context, matrix: Arc<Matrix>) -> Result<Self> {
        let halo = matrix.split().map(|split| Halo::new(context, &matrix, split)).transpose()?;
        let (packed, unpacked) = matrix.largest_block();
        let blocks = matrix.blocks() as u64;
        let per_buffer = if matrix.file().is_some() { buffer_bytes(packed) } else { 0 };
        let per_thread =
            UNPACKED_PER_THREAD.min(blocks + 1) * unpacked + TILES_PER_THREAD * 8 * MAX_TILE.min(matrix.states());
        let (workers, buffers) = match (matrix.transitions() + matrix.states()) / ENTRIES_PER_THREAD {
            0 | 1 => (1, 2),
            useful => {
                let share = context.memory.available() / 2;
                let workers = useful.min(context.thread_count() as u64).min(share / (per_thread + per_buffer)).max(1);
                let spare = share.saturating_sub(workers * per_thread) / 4;
                (workers, (spare / per_buffer.max(1)).clamp(workers + 1, 16 * workers))
            }
        };
        let buffers = buffers.min(blocks);
        let schedules: usize = (0..matrix.tiling().tiles()).map(|tile| 8 * matrix.sources(tile).len() + 100).sum();
        let needed = workers * per_thread + buffers * per_buffer + schedules as u64;
        let held = context.memory.reserve(needed, "streaming the matrix")?;
        Ok(Self {
            context: match matrix.split() {
                Some(split) => Context { ranks: Some(split.ranks.clone()), in_step: true, ..context.clone() },
                None => context.clone(),
            },
            tasks: tasks(halo.as_ref().map_or(std::slice::from_ref(&(0..matrix.states())), |halo| &halo.own)),
            matrix,
            halo,
            workers: workers as usize,
            workspaces: Workspaces::default(),
            lookahead: OnceLock::new(),
            passes: AtomicU64::new(0),
            resumables: AtomicU64::new(0),
            buffers: buffers as usize,
            schedules: Default::default(),
            reading: Mutex::new(None),
            _held: held,
        })
    }

    pub fn check_cancelled(&self) -> Result<()> {
        self.context
            .check_cancelled()
            .or_else(|error| if self.resumables.load(Ordering::Relaxed) > 0 { Ok(()) } else { Err(error) })
    }

    /// Reads blocks through `storage` from now on.
    pub fn use_storage(&self, storage: Box<dyn Storage>) {
        *lock(&self.reading) = Some(Reading { storage, buffers: Vec::new() });
    }

    pub fn is_all_unpacked(&self) -> bool {
        (0..self.matrix.blocks()).all(|block| is_unpacked(&self.matrix.in_memory(block)))
    }

    pub fn prepare(&self, order: Order) -> Prepared<'_> {
        let order = match order {
            Order::Wavefront(direction) if self.workers == 1 => Order::Serial(direction),
            _ => order,
        };
        let held: Vec<_> = (0..self.matrix.blocks()).map(|block| self.matrix.in_memory(block)).collect();
        let unpacks = !held.iter().all(is_unpacked);
        let schedule = self.schedules[order.index()][usize::from(unpacks)].get_or_init(|| {
            Schedule::new(&self.matrix, self.halo.as_ref(), order, self.workers, unpacks.then_some(self.buffers))
        });
        Prepared { driver: self, schedule, held }
    }
}

fn is_unpacked(block: &Option<Cached>) -> bool {
    matches!(block, Some(Cached::Unpacked(_)))
}

impl Prepared<'_> {
    pub fn run(&self, exchange: Option<&Exchange<'_>>, work: &TileWork<'_>) -> Result<()> {
        let Driver { context, matrix, workspaces, passes, workers, buffers: depth, .. } = self.driver;
        passes.fetch_add(1, Ordering::Relaxed);
        let queue: Vec<usize> = match self.held.iter().all(is_unpacked) {
            true => Vec::new(),
            false => self.schedule.blocks().filter(|&block| !is_unpacked(&self.held[block])).collect(),
        };
        let work = |unit, tile: Tile<'_>, workspace: &mut _| {
            self.driver.check_cancelled().and_then(|()| work(unit, tile, workspace))
        };
        let run = |stream: Option<&Stream>| {
            let supply = Supply::new(matrix, (&self.held, stream), &queue, workspaces, *workers);
            Pass::new(context, self.schedule, &supply, exchange, *workers).run(workspaces, &work)
        };
        let Some(file) = matrix.file().filter(|_| self.held.iter().any(Option::is_none)) else { return run(None) };

        let absent = queue.iter().filter(|&&block| self.held[block].is_none());
        let extents = absent.map(|&block| (block, matrix.extent(block))).collect();
        let idle = lock(&self.driver.reading).take();
        let Reading { mut storage, mut buffers } =
            idle.unwrap_or_else(|| Reading { storage: file.storage(*depth), buffers: Vec::new() });
        let refused = |error| Error::Resources(format!("cannot start reading the store: {error}"));
        while buffers.len() < *depth {
            buffers.push(new_buffer(matrix.largest_block().0).map_err(refused)?);
        }
        let stream = Stream::new(buffers);
        let outcome = std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().name("ctmc-io".into());
            reader.spawn_scoped(scope, || stream.serve(&mut *storage, extents)).map_err(refused)?;
            run(Some(&stream)).inspect_err(|_| stream.close())
        });
        *lock(&self.driver.reading) = Some(Reading { storage, buffers: stream.into_buffers() });
        outcome
    }
}

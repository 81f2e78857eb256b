//! Sets passes going within the memory budget: how many threads, how many blocks in flight.

use super::pass::{Pass, TileWork, lock};
use super::schedule::{self, Order, Room, Task};
use super::workspace::Workspaces;
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::store::stream::{ALIGNMENT, Buffer, Storage, Stream, open_storage};
use crate::store::{Cached, MAX_TILE, Matrix};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

/// With fewer entries than this for each, waking another thread costs more than it gains.
const ENTRIES_PER_THREAD: u64 = 100_000;
/// A thread's room for pieces and windows of vectors, in tiles.
const TILES_PER_THREAD: u64 = 32;

/// What the I/O thread works with.
struct Reading {
    storage: Box<dyn Storage>,
    buffers: Vec<Buffer>,
}

pub struct Driver {
    pub context: Context,
    pub matrix: Arc<Matrix>,
    pub workers: usize,
    pub workspaces: Workspaces,
    pub passes: AtomicU64,
    room: Room,
    /// By order, without and with loads.
    schedules: [[OnceLock<Vec<Task>>; 2]; Order::COUNT],
    reading: Mutex<Option<Reading>>,
    _held: Reservation,
}

/// A pass that is ready to run.
pub struct Prepared<'a> {
    driver: &'a Driver,
    pub tasks: &'a [Task],
    held: Vec<Option<Cached>>,
    workers: usize,
}

impl Driver {
    pub fn new(context: &Context, matrix: Arc<Matrix>) -> Result<Self> {
        let (packed, unpacked) = matrix.largest_block();
        // Reused blocks keep the largest size that each of their parts has had.
        let per_block = unpacked + unpacked / 4 + packed + 2 * ALIGNMENT;
        let per_thread = unpacked / 2 + TILES_PER_THREAD * 8 * MAX_TILE.min(matrix.states());
        let (workers, blocks) = match (matrix.transitions() + matrix.states()) / ENTRIES_PER_THREAD {
            0 | 1 => (1, 2),
            useful => {
                let share = context.memory.available() / 3;
                let workers = useful.min(context.thread_count() as u64).min(share / (per_thread + per_block)).max(1);
                (workers, (share.saturating_sub(workers * per_thread) / per_block).clamp(2, 8 * workers))
            }
        };
        let blocks = blocks.min(matrix.blocks() as u64);
        let tiles = 0..matrix.tiling().tiles();
        let schedules: usize = tiles.map(|tile| 4 * matrix.sources(tile).len() + 160).sum();
        let held = context
            .memory
            .reserve(workers * per_thread + blocks * per_block + schedules as u64, "streaming the matrix")?;
        Ok(Self {
            context: context.clone(),
            matrix,
            workers: workers as usize,
            workspaces: Workspaces::default(),
            passes: AtomicU64::new(0),
            room: Room { blocks: blocks as usize, ahead: (workers - 1).min(blocks / 2) as usize },
            schedules: Default::default(),
            reading: Mutex::new(None),
            _held: held,
        })
    }

    /// Reads blocks through `storage` from now on.
    pub fn use_storage(&self, storage: Box<dyn Storage>) {
        *lock(&self.reading) = Some(Reading { storage, buffers: Vec::new() });
    }

    pub fn prepare(&self, order: Order) -> Prepared<'_> {
        let (order, workers) = match order {
            Order::Wavefront(direction) if self.workers == 1 => (Order::Serial(direction), 1),
            Order::Serial(_) => (order, 1),
            _ => (order, self.workers),
        };
        let held: Vec<_> = (0..self.matrix.blocks()).map(|block| self.matrix.in_memory(block)).collect();
        let loads = !held.iter().all(|block| matches!(block, Some(Cached::Unpacked(_))));
        let tasks = self.schedules[order.index()][usize::from(loads)]
            .get_or_init(|| schedule::tasks(&self.matrix, order, workers, loads.then_some(self.room)));
        Prepared { driver: self, tasks, held, workers }
    }
}

impl Prepared<'_> {
    pub fn run(&self, work: &TileWork<'_>) -> Result<()> {
        let Driver { context, matrix, workspaces, passes, room, .. } = self.driver;
        passes.fetch_add(1, Ordering::Relaxed);
        let pass = Pass { context, matrix, tasks: self.tasks, held: &self.held, stream: None, workspaces };
        let Some(file) = matrix.file().filter(|_| self.held.iter().any(Option::is_none)) else {
            return pass.run(self.workers, work);
        };

        let loads = self.tasks.iter().filter(|task| task.tiles.is_empty()).map(|task| task.block as usize);
        let extents =
            loads.filter(|&block| self.held[block].is_none()).map(|block| (block, matrix.extent(block))).collect();
        let idle = lock(&self.driver.reading).take();
        let Reading { mut storage, mut buffers } =
            idle.unwrap_or_else(|| Reading { storage: open_storage(&file.file, room.blocks), buffers: Vec::new() });
        let refused = |error| Error::Resources(format!("cannot start reading the store: {error}"));
        while buffers.len() < room.blocks {
            buffers.push(Buffer::map_anon((matrix.largest_block().0 + 2 * ALIGNMENT) as usize).map_err(refused)?);
        }
        let stream = Stream::new(buffers);
        let outcome = std::thread::scope(|scope| {
            let reader = std::thread::Builder::new().name("ctmc-io".into());
            reader.spawn_scoped(scope, || stream.serve(&mut *storage, extents)).map_err(refused)?;
            Pass { stream: Some(&stream), ..pass }.run(self.workers, work).inspect_err(|_| stream.close())
        });
        *lock(&self.driver.reading) = Some(Reading { storage, buffers: stream.into_buffers() });
        outcome
    }
}

//! One pass over the matrix: threads work through a list of tasks while blocks stream in.

use super::schedule::Task;
use super::workspace::{Workspace, Workspaces};
use crate::context::Context;
use crate::error::{AtPath, Result};
use crate::store::stream::Stream;
use crate::store::{Block, Cached, Matrix, Tile};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

/// Takes the task's place in the list, a tile, and the thread's working space.
pub type TileWork<'a> = dyn Fn(usize, Tile<'_>, &mut Workspace) -> Result<()> + Sync + 'a;

/// The place of a thread that holds up no other.
const NOWHERE: u32 = u32::MAX;

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no thread panicked")
}

/// On a cache line of its own.
#[repr(align(128))]
struct Counter(AtomicU32);

/// A block that this pass must unpack.
#[derive(Default)]
struct Passing {
    block: Option<Arc<Block>>,
    tiles_done: usize,
}

pub struct Pass<'a> {
    pub context: &'a Context,
    pub matrix: &'a Matrix,
    pub tasks: &'a [Task],
    /// Each block as memory held it when the pass began.
    pub held: &'a [Option<Cached>],
    /// Delivers the others.
    pub stream: Option<&'a Stream>,
    pub workspaces: &'a Workspaces,
}

struct Running<'a> {
    pass: &'a Pass<'a>,
    next: Counter,
    /// For each thread, a place in the list that its task does not come before.
    places: Vec<Counter>,
    passing: Vec<Mutex<Passing>>,
    stopped: AtomicBool,
}

impl Pass<'_> {
    pub fn run(&self, workers: usize, work: &TileWork<'_>) -> Result<()> {
        let loads = self.tasks.first().is_some_and(|task| task.tiles.is_empty());
        let running = Running {
            pass: self,
            next: Counter(AtomicU32::new(0)),
            places: (0..workers).map(|_| Counter(AtomicU32::new(NOWHERE))).collect(),
            passing: std::iter::repeat_with(Mutex::default).take(if loads { self.held.len() } else { 0 }).collect(),
            stopped: AtomicBool::new(false),
        };
        self.context.fan_out(workers, |worker| {
            let alarm = Alarm(&running);
            self.workspaces.with(|workspace| running.work(&running.places[worker].0, workspace, work))?;
            std::mem::forget(alarm);
            Ok(())
        })
    }
}

/// Stops the other threads when one fails or panics, since they may be waiting for it.
struct Alarm<'a>(&'a Running<'a>);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
        self.0.pass.stream.inspect(|stream| stream.close());
    }
}

impl Running<'_> {
    fn work(&self, place: &AtomicU32, workspace: &mut Workspace, work: &TileWork<'_>) -> Result<()> {
        // A place is published before the task is taken, so no task is ever held unseen.
        place.store(0, Ordering::SeqCst);
        while !self.stopped.load(Ordering::Relaxed) {
            self.pass.context.check_cancelled()?;
            let index = self.next.0.fetch_add(1, Ordering::SeqCst);
            let Some(task) = self.pass.tasks.get(index as usize) else { break };
            let is_load = task.tiles.is_empty();
            place.store(if is_load { NOWHERE } else { index }, Ordering::Release);
            let due =
                || task.after == 0 || self.places.iter().all(|place| place.0.load(Ordering::SeqCst) >= task.after);
            if self.wait_for(|| due().then_some(())).is_none() {
                break;
            }
            if is_load {
                self.load(task.block as usize, workspace)?;
                place.store(index, Ordering::SeqCst);
            } else {
                self.compute(index as usize, task, workspace, work)?;
            }
        }
        place.store(NOWHERE, Ordering::Release);
        Ok(())
    }

    /// Gives nothing if the pass stops first. Most waits last microseconds, too short to sleep.
    fn wait_for<T>(&self, ready: impl Fn() -> Option<T>) -> Option<T> {
        for attempt in 0u64.. {
            if self.stopped.load(Ordering::Relaxed) {
                break;
            }
            match (ready(), attempt) {
                (Some(found), _) => return Some(found),
                (None, 0..200) => std::hint::spin_loop(),
                (None, 200..1000) => std::thread::yield_now(),
                (None, _) => std::thread::sleep(Duration::from_micros(50)),
            }
        }
        None
    }

    fn load(&self, index: usize, workspace: &mut Workspace) -> Result<()> {
        let Pass { matrix, held, stream, workspaces, .. } = *self.pass;
        let mut unpack = |bytes: &[u8]| {
            let mut spare = workspaces.spare_block();
            let block = matrix.unpack(index, bytes, &mut workspace.unpacker, &mut spare)?;
            lock(&self.passing[index]).block = Some(block);
            Ok(())
        };
        match (&held[index], stream, matrix.file()) {
            (Some(Cached::Unpacked(_)), ..) => Ok(()),
            (Some(Cached::Packed(bytes)), ..) => unpack(bytes),
            (None, Some(stream), Some(file)) => {
                let Some(delivery) = stream.take(index).transpose().at(&file.path)? else { return Ok(()) };
                unpack(delivery.bytes())?;
                stream.give_back(delivery);
                Ok(())
            }
            (None, ..) => unreachable!("a block that is not in memory is streamed from the file"),
        }
    }

    fn compute(&self, place: usize, task: &Task, workspace: &mut Workspace, work: &TileWork<'_>) -> Result<()> {
        let index = task.block as usize;
        let mut run =
            |block: &Block| task.tiles.clone().try_for_each(|tile| work(place, block.tile(tile as usize), workspace));
        if let Some(Cached::Unpacked(block)) = &self.pass.held[index] {
            return run(block);
        }
        let Some(block) = self.wait_for(|| lock(&self.passing[index]).block.clone()) else { return Ok(()) };
        run(&block)?;
        drop(block);
        let mut passing = lock(&self.passing[index]);
        passing.tiles_done += task.tiles.len();
        if passing.tiles_done == self.pass.matrix.tiles_of(index).len()
            && let Some(block) = passing.block.take().and_then(Arc::into_inner)
        {
            self.pass.workspaces.recycle(block);
        }
        Ok(())
    }
}

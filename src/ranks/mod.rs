//! Several processes, the *ranks*, that share one job.
//!
//! Every rank runs the same code and takes the same *steps* in the same order. Whatever may differ
//! between ranks and steers that code (a sum, the clock, free memory) is agreed in a step first.

mod collective;
mod communicator;
mod figures;
mod post;
mod scope;
mod trays;

pub use communicator::{Buffers, Communicator, Loopback};
pub use figures::{Activity, RankStats};
pub use post::{Letter, Step};
pub use trays::SharedMemory;

use crate::error::Result;
use figures::Figures;
use post::Post;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// A smaller chain is solved sooner than the ranks could share it.
const SMALLEST_SPLIT: u64 = 1 << 16;

/// This process's place among the ranks of a job.
pub struct Ranks {
    rank: usize,
    count: usize,
    post: Mutex<Post>,
    shared: Option<SharedMemory>,
    /// The number of the next step.
    sequence: AtomicU64,
    /// Whether another rank has failed in work that this one is still doing.
    interrupted: AtomicBool,
    /// Whether any rank was past its deadline when they last compared clocks.
    late: AtomicBool,
    /// Whether each rank is working on its own states, where none may take a step.
    pub(crate) apart: AtomicBool,
    /// Whether this rank must share its cores, so that it should not spin while it waits.
    pub(crate) crowded: AtomicBool,
    /// The letters sent and received so far.
    traffic: AtomicU64,
    smallest_split: AtomicU64,
    figures: Figures,
}

impl Ranks {
    /// Runs `job` as one of the ranks that `communicator` connects. If it fails on any, it fails on all.
    pub fn run<T>(communicator: Box<dyn Communicator>, job: impl FnOnce(&Arc<Self>) -> Result<T>) -> Result<T> {
        let (rank, count) = (communicator.rank(), communicator.count());
        let ranks = Arc::new(Self {
            rank,
            count,
            shared: communicator.shared_memory(),
            post: Mutex::new(Post::new(communicator)),
            sequence: AtomicU64::new(0),
            interrupted: AtomicBool::new(false),
            late: AtomicBool::new(false),
            apart: AtomicBool::new(false),
            crowded: AtomicBool::new(true),
            traffic: AtomicU64::new(0),
            smallest_split: AtomicU64::new(SMALLEST_SPLIT),
            figures: Figures::new(),
        });
        let (running, ended) = std::sync::mpsc::channel::<()>();
        std::thread::scope(|scope| {
            let _running = running;
            let shared = &*ranks;
            scope.spawn(move || shared.keep_in_touch(&ended));
            ranks.together(|| job(&ranks))
        })
    }

    /// This rank's number, from 0.
    pub fn rank(&self) -> usize {
        self.rank
    }

    /// How many ranks there are.
    pub fn count(&self) -> usize {
        self.count
    }

    /// Splits chains of at least so many states. Every rank solves a smaller one whole.
    pub fn split_from(&self, states: u64) {
        self.smallest_split.store(states, Relaxed);
    }

    pub(crate) fn would_split(&self, states: u64) -> bool {
        self.count > 1 && states >= self.smallest_split.load(Relaxed)
    }

    /// Whether a rank has stopped answering. The others cannot then end in good order.
    pub fn has_lost_one(&self) -> bool {
        self.post().lost.is_some()
    }

    pub(crate) fn is_interrupted(&self) -> bool {
        self.interrupted.load(Relaxed)
    }

    pub(crate) fn is_late(&self) -> bool {
        self.late.load(Relaxed)
    }

    /// The memory that carrying messages takes, beside the messages.
    pub(crate) fn overhead(&self) -> u64 {
        self.post().link.overhead() + self.shared.as_ref().map_or(0, SharedMemory::bytes)
    }

    fn post(&self) -> MutexGuard<'_, Post> {
        self.post.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

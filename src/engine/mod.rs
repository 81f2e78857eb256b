//! Passes over the matrix and over vectors. Methods and analyses do all their work through here,
//! and never index a whole vector, because vectors may live on disk.
//!
//! Below, A is the rate matrix without its diagonal, and d holds the exit rates.

mod agreement;
mod checkpoint;
mod driver;
mod elementwise;
mod exchange;
mod halo;
mod kernel;
mod lookahead;
mod operator;
mod pass;
mod recurrence;
mod schedule;
mod set;
mod supply;
mod sweep;
mod tally;
mod vector;
mod window;
mod workspace;

pub use checkpoint::Resumable;
pub use operator::Flows;
pub use recurrence::{Gauge, Iterates, Recurrence, Shortcuts, Stepped};
pub use set::StateSet;
pub use sweep::{Direction, Source, Sweep, Swept};
pub use tally::{ArgMax, Max, Min, Sum, Tally, dot, sum};
pub use vector::Vector;
pub use window::Gathered;

use crate::context::{Context, check_disk};
use crate::error::Result;
use crate::simd::Level;
use crate::store::Matrix;
use crate::store::stream::Storage;
use driver::Driver;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// Memory that vectors leave free, for sets of states and the like: a 16th of one vector.
const SLACK: u64 = 16;

pub struct Engine {
    driver: Driver,
    level: Level,
    vectors_made: AtomicUsize,
    /// The states that passes have left out.
    skipped: AtomicU64,
}

impl Engine {
    pub fn new(context: &Context, matrix: Arc<Matrix>) -> Result<Self> {
        let engine = Self {
            driver: Driver::new(context, matrix)?,
            level: Level::widest(),
            vectors_made: 0.into(),
            skipped: 0.into(),
        };
        // Sets the ranks' common clock by this job's deadline.
        engine.everywhere(true).map(|_| engine)
    }

    /// Runs the kernels in these instructions and not the widest.
    pub fn use_level(&mut self, level: Level) {
        self.level = level;
    }

    /// Streams blocks through `storage` and not straight from their file.
    pub fn use_storage(&mut self, storage: Box<dyn Storage>) {
        self.driver.use_storage(storage);
    }

    pub fn context(&self) -> &Context {
        &self.driver.context
    }

    pub fn matrix(&self) -> &Matrix {
        &self.driver.matrix
    }

    pub fn states(&self) -> u64 {
        self.matrix().states()
    }

    /// Passes over the matrix so far.
    pub fn passes(&self) -> u64 {
        self.driver.passes.load(Ordering::Relaxed) - self.skipped.load(Ordering::Relaxed) / self.states().max(1)
    }

    /// How many more vectors fit in memory. Those made beyond that go to disk, and are slower.
    pub fn vectors_in_memory(&self) -> usize {
        let (bytes, slack) = self.vector_bytes();
        let here = self.context().memory.available().saturating_sub(slack) / bytes;
        // If the ranks cannot agree, the next pass says why.
        self.total(Min(here as f64)).map_or(0, |Min(fewest)| fewest as usize)
    }

    /// Fails unless memory and disk together have room for `count` more vectors, so that a run
    /// which cannot end does not begin.
    pub fn require_room(&self, count: usize) -> Result<()> {
        let on_disk = count.saturating_sub(self.vectors_in_memory()) as u64;
        if on_disk == 0 {
            return Ok(());
        }
        let (context, bytes) = (self.context(), on_disk.saturating_mul(self.vector_bytes().0));
        check_disk(&context.scratch_file()?, &context.scratch_folder(), bytes, "what does not fit in memory")
    }

    /// What a vector takes on this rank, and what it leaves free.
    fn vector_bytes(&self) -> (u64, u64) {
        let whole = vector::footprint(self.states());
        (self.halo().map_or(whole, |halo| halo.footprint), whole / SLACK)
    }

    /// A vector of zeros. Its entries must stay finite if a pass is to gather from it.
    pub fn vector(&self) -> Result<Vector> {
        let (bytes, slack) = self.vector_bytes();
        let held = self.context().memory.try_reserve(bytes + slack);
        let fits = self.everywhere(held.is_some())?;
        let Some(mut held) = held.filter(|_| fits) else { return self.vector_on_disk() };
        held.resize(bytes, "a vector")?;
        Vector::in_memory(self.states(), self.halo(), self.vectors_made.fetch_add(1, Ordering::Relaxed), held)
    }

    /// A vector of zeros that leaves memory to others. Passes stream it well, and gather from it less well.
    pub fn vector_on_disk(&self) -> Result<Vector> {
        Vector::on_disk(self.context(), self.states(), self.halo())
    }

    /// An empty set.
    pub fn state_set(&self) -> Result<StateSet> {
        StateSet::empty(self.context(), self.states())
    }
}

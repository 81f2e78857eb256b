//! Passes over the matrix and over vectors. Methods and analyses do all their work through here,
//! and never index a whole vector, because vectors may live on disk.
//!
//! Below, A is the rate matrix without its diagonal, and d holds the exit rates.

mod checkpoint;
mod driver;
mod elementwise;
mod kernel;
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
pub use recurrence::{Iterates, Observe, Recurrence, Stepped};
pub use set::StateSet;
pub use sweep::{Direction, Source, Sweep};
pub use tally::{ArgMax, Max, Min, Sum, Tally, dot, sum};
pub use vector::Vector;
pub use window::Gathered;

use crate::context::Context;
use crate::error::Result;
use crate::simd::Level;
use crate::store::Matrix;
use crate::store::stream::Storage;
use driver::Driver;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Memory that vectors leave free, for sets of states and the like: a 16th of one vector.
const SLACK: u64 = 16;

pub struct Engine {
    driver: Driver,
    level: Level,
    vectors_made: AtomicUsize,
}

impl Engine {
    pub fn new(context: &Context, matrix: Arc<Matrix>) -> Result<Self> {
        Ok(Self { driver: Driver::new(context, matrix)?, level: Level::widest(), vectors_made: AtomicUsize::new(0) })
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
        self.driver.passes.load(Ordering::Relaxed)
    }

    /// How many more vectors fit in memory. Those made beyond that go to disk, and are slower.
    pub fn vectors_in_memory(&self) -> usize {
        let bytes = vector::footprint(self.states());
        (self.context().memory.available().saturating_sub(bytes / SLACK) / bytes) as usize
    }

    /// A vector of zeros. Its entries must stay finite if a pass is to gather from it.
    pub fn vector(&self) -> Result<Vector> {
        let bytes = vector::footprint(self.states());
        let Some(mut held) = self.context().memory.try_reserve(bytes + bytes / SLACK) else {
            return self.vector_on_disk();
        };
        held.resize(bytes, "a vector")?;
        Vector::in_memory(self.states(), self.vectors_made.fetch_add(1, Ordering::Relaxed), held)
    }

    /// A vector of zeros that leaves memory to others. Passes stream it well, and gather from it less well.
    pub fn vector_on_disk(&self) -> Result<Vector> {
        Vector::on_disk(self.context(), self.states())
    }

    /// An empty set.
    pub fn state_set(&self) -> Result<StateSet> {
        StateSet::empty(self.context(), self.states())
    }
}

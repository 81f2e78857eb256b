//! How an iteration goes, and how that changes as it grows long.

use super::anderson::Anderson;
use super::direction::reversed;
use super::splitting::{Iteration, Splitting};
use crate::engine::{Engine, Vector};
use crate::error::Result;
use crate::store::Matrix;

/// Mixing costs about as much as sweeping a few transitions for each state. It pays after every sweep
/// only in an iteration that ends within so many passes for each of those transitions.
const BRISK_PASSES: u64 = 10;
/// Steps between two visits to a history on disk.
const SPILLED_STEPS: usize = 5;
/// Its vectors. With one, mixing gains half as much.
const SPILLED_VECTORS: usize = 2;

pub struct Plan {
    pub iteration: Box<dyn Iteration>,
    pub splitting: Splitting,
    pub steps: usize,
    /// About how many passes the chain needs to mix, or 0.
    pub expected: u64,
    /// The passes after which acceleration is worth vectors on disk, if memory has none for it.
    pub spill_after: Option<u64>,
    /// The passes after which sweeps alternate. Rare states may drain against the way of the main flow.
    pub both_ways_after: Option<u64>,
}

impl Plan {
    /// Adapts the sweeps to an iteration of so many passes. Longer applications cost less in vector
    /// passes, and each changes enough for the accelerator to learn from.
    pub fn adapt(&mut self, matrix: &Matrix, passes: u64) {
        let length = passes.max(self.expected);
        let steps = (length / 32).isqrt().clamp(3, 63) as usize | 1;
        if length > BRISK_PASSES * matrix.transitions() / matrix.states().max(1) && steps > self.steps {
            self.steps = steps;
            self.iteration.lengthen();
        }
        if self.both_ways_after.take_if(|after| passes >= *after).is_some()
            && let Splitting::Sweeps { directions: [way, back], .. } = &mut self.splitting
        {
            (*back, self.steps) = (reversed(*way), self.steps.max(2));
            self.iteration.reset();
        }
    }

    pub fn reverse(&mut self) {
        if let Splitting::Sweeps { directions, .. } = &mut self.splitting {
            *directions = directions.map(reversed);
            self.iteration.reset();
        }
    }

    /// Starts to mix with a history on disk, as far as that has room, if it is time.
    pub fn spill(&mut self, engine: &Engine, work: &mut Vec<Vector>, passes: u64) -> Result<()> {
        if self.spill_after.take_if(|after| passes >= *after).is_none() {
            return Ok(());
        }
        while work.len() < SPILLED_VECTORS && engine.everywhere(engine.require_room(1).is_ok())? {
            work.push(engine.vector()?);
        }
        if !work.is_empty() {
            (self.iteration, self.steps) = (Box::new(Anderson::new(work.len())), SPILLED_STEPS);
        }
        Ok(())
    }
}

//! x·exp(Qt) and its integral, with proved errors. `docs/transient.md` gives the arguments.
//!
//! `expansion` steps through the matrix and serves any chain. `squaring` takes time logarithmic
//! in t, on chains small enough for a dense matrix. `compensated` is for precisions that the rounding
//! of an expansion rules out. All work backward too, on a transposed matrix.

mod compensated;
mod dense;
mod estimate;
mod expansion;
mod probe;
mod run;
mod squaring;
mod trail;
mod walk;
mod weights;

pub use compensated::{can_compensate, compensate};
pub use estimate::{Estimate, Slack, Start};
pub use expansion::{Tuning, expand};
pub use probe::{Parts, Probe, Reading, Values};
pub use run::Log;
pub use squaring::{square, squaring_cost};
pub use weights::{Weights, steps};

use crate::bounds::mul_up;
use crate::engine::{Engine, StateSet};
use crate::error::Result;

/// At least the absolute error of one operation that underflows.
pub const UNDERFLOW: f64 = 5e-324;

/// The process that carries a vector through time.
#[derive(Clone, Copy)]
pub struct Dynamics<'a> {
    pub engine: &'a Engine,
    /// All states if absent. Going forward, mass that leaves these is gone. Going backward, the
    /// other states keep their values.
    pub moving: Option<&'a StateSet>,
    /// Whether the matrix is transposed and the vector holds a value for each start state. The
    /// norm of a vector is then its largest magnitude, and otherwise the sum of its magnitudes.
    pub backward: bool,
}

impl Dynamics<'_> {
    #[inline]
    pub fn moves(&self, state: u64) -> bool {
        self.moving.is_none_or(|moving| moving.contains(state))
    }

    /// At least the norm of what underflow changes in xA and in a few more operations for each state.
    pub fn underflow(&self) -> f64 {
        mul_up(self.engine.matrix().largest_in_degree() as f64 + 8.0, self.engine.states() as f64 * UNDERFLOW)
    }
}

/// What is wanted at each time.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub dynamics: Dynamics<'a>,
    pub probes: &'a [Probe<'a>],
    /// The whole vector, read this way.
    pub keep: Option<Reading>,
}

impl Task<'_> {
    /// Whether the probes or the caller need the vector read this way.
    pub fn needs(&self, reading: Reading) -> bool {
        self.keep == Some(reading) || self.probes.iter().any(|probe| probe.reading() == reading)
    }
}

/// What a task gets for one time.
pub struct Snapshot {
    /// One for each probe.
    pub parts: Vec<Parts>,
    pub kept: Option<Estimate>,
}

/// A stretch of time, from a start to the last of `stops`.
#[derive(Clone, Copy)]
pub struct Leg<'a> {
    pub start: Start<'a>,
    /// Positive and ascending, counted from the start.
    pub stops: &'a [f64],
    /// The time that is still to go after the last stop. Unless it is 0, another leg starts there.
    pub beyond: f64,
    /// Whether the probes, which must all have gauges, are also wanted at times that are not yet known.
    pub logged: bool,
    /// The norm of the error that may come from leaving terms out.
    pub tolerance: f64,
}

impl Leg<'_> {
    pub fn duration(&self) -> f64 {
        self.stops[self.stops.len() - 1]
    }

    pub fn continues(&self) -> bool {
        self.beyond > 0.0
    }
}

pub struct Arrival {
    /// One for each stop.
    pub snapshots: Vec<Snapshot>,
    /// Where the next leg starts.
    pub end: Option<Estimate>,
    /// If the leg asked for it, and was expanded.
    pub log: Option<Log>,
    /// Whether the time limit cut the leg short. The bounds hold all the same.
    pub late: bool,
}

/// The vectors at one time, as far as they are needed.
pub struct Moment {
    pub instant: Option<Estimate>,
    pub integral: Option<Estimate>,
    /// How far the mass that `integral` sends out of the moving states can be from the truth.
    pub exits: Slack,
}

impl Moment {
    /// Reads the probes. Also gives the instant vector back if the chain `continues` from here.
    pub fn snapshot(self, task: &Task<'_>, continues: bool) -> Result<(Snapshot, Option<Estimate>)> {
        let parts = task.probes.iter().map(|probe| probe.read(&task.dynamics, &self)).collect::<Result<_>>()?;
        self.with_parts(task, parts, continues)
    }

    fn with_parts(self, task: &Task<'_>, parts: Vec<Parts>, continues: bool) -> Result<(Snapshot, Option<Estimate>)> {
        let (kept, end) = match (task.keep, self.instant) {
            (Some(Reading::Instant), Some(end)) if continues => (Some(end.duplicate(task.dynamics.engine)?), Some(end)),
            (Some(Reading::Instant), instant) => (instant, None),
            (Some(Reading::Cumulative), instant) => (self.integral, instant),
            (None, instant) => (None, instant),
        };
        Ok((Snapshot { parts, kept }, end.filter(|_| continues)))
    }
}

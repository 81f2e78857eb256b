//! Chooses an iteration that the memory affords, and varies it when it gets nowhere.

use super::anderson::Anderson;
use super::bicgstab::Bicgstab;
use super::cgs::Cgs;
use super::direction::{Steering, reversed};
use super::floor::Floor;
use super::method::Method;
use super::plan::Plan;
use super::run::{Run, Task};
use super::splitting::{Iteration, Plain, Smoother, Splitting};
use super::system::{Load, Right, Scale, System};
use crate::engine::Direction::{Backward, Forward};
use crate::engine::{Engine, Vector};
use crate::error::Result;

/// Anderson mixing gains little from more vectors than this.
const MOST_VECTORS: usize = 5;
/// On a chain this large, touching a vector costs about as much as it saves. These are for x and
/// for the proof, which has two more vectors of its own, and keep the total at six.
const THRIFTY_STATES: u64 = 1 << 20;
const THRIFTY_VECTORS: [usize; 2] = [4, 3];
/// Steps of a splitting between the passes that a restart takes, or between two measurements.
/// An odd number does not hide a period of two.
const RESTART_STEPS: usize = 3;
const PLAIN_STEPS: usize = 7;
const OVER_RELAXATION: f64 = 1.2;
/// With one such sweep in each application, the iteration converges on every chain, periodic or not.
const UNDER_RELAXATION: f64 = 0.7;
/// Passes before an iteration is first asked to show progress.
const FIRST_PATIENCE: u64 = 128;
/// A proof is given at least so many passes in one direction.
const ONE_WAY_PASSES: u64 = 12;
/// Many chains are done in fewer plain sweeps than this, and need no history on disk.
const SPILL_AFTER: u64 = 32;
/// A chain of this size takes long enough for the plan to be worth announcing.
const LONG_RUN_STATES: u64 = 10_000_000;

/// What the solves of one analysis share: the method, what was learnt about the chain, and vectors.
pub struct Solver<'a> {
    engine: &'a Engine,
    method: Method,
    steering: Steering,
    course: usize,
    /// The value of [`Engine::passes`] at which iterations end as slow.
    pub pass_limit: u64,
    /// Whether a proof that takes far longer than its x ends as slow too.
    pub wary: bool,
    work: Vec<Vector>,
    name: Option<&'static str>,
}

impl<'a> Solver<'a> {
    pub fn new(engine: &'a Engine, method: Method) -> Self {
        let steering = match method {
            Method::GaussSeidelForward | Method::Jacobi | Method::Power => Steering::Fixed(Forward),
            Method::GaussSeidelBackward => Steering::Fixed(Backward),
            _ => Steering::Open,
        };
        Self { engine, method, steering, course: 0, pass_limit: u64::MAX, wary: false, work: Vec::new(), name: None }
    }

    /// The method last used, by its name on the command line.
    pub fn name(&self) -> &'static str {
        self.name.unwrap_or("graph")
    }

    /// Varies the method after a stall, and gives it twice as long to show progress.
    pub fn change_course(&mut self) {
        self.course += 1;
    }

    /// Returns to the first course, because the cause of the stalls has been found.
    pub fn start_over(&mut self) {
        self.course = 0;
    }

    /// How often the method has been varied since it began.
    pub fn course(&self) -> usize {
        self.course
    }

    /// Gives the working vectors' memory back.
    pub fn release(&mut self) {
        self.work.clear();
    }

    /// How many more vectors could be in memory.
    pub fn room(&self) -> usize {
        self.work.iter().filter(|vector| !vector.is_on_disk()).count() + self.engine.vectors_in_memory()
    }

    /// The working vectors that the method cannot do without.
    pub fn required_vectors(&self) -> usize {
        if matches!(self.method, Method::Auto | Method::Direct) { 0 } else { self.plan(false).1 }
    }

    /// A vector of zeros, which is taken from the accelerator if that has one in memory.
    pub fn vector(&mut self) -> Result<Vector> {
        let Some(mut vector) = self.work.pop_if(|vector| !vector.is_on_disk()) else { return self.engine.vector() };
        self.engine.clear(&mut vector).map(|()| vector)
    }

    /// A few sweeps with a fixed right-hand side. They go both ways, to reach every tail at once.
    pub fn warm_up(&mut self, system: System<'_>, right: &Right<'_>, x: &mut Vector, steps: usize) -> Result<()> {
        let directions = [Forward, Backward];
        let smoother = Smoother {
            system,
            load: &Load::default(),
            scale: Scale { vector: None, floor: Floor::flat(0.0) },
            splitting: Splitting::Sweeps { directions, first: None, rest: None },
            steps,
            positive: true,
        };
        smoother.steps(right, x, &mut [])?;
        self.steer(x)
    }

    /// Chooses the direction from the flow out of `x`, unless one has been chosen.
    pub fn steer(&mut self, x: &Vector) -> Result<()> {
        if self.steering == Steering::Open {
            self.steering.review(self.engine, x)?;
        }
        Ok(())
    }

    /// Says what is planned for `x`, before the first iteration of a long run.
    pub fn announce(&self, x: &Vector) {
        if self.name.is_some() || self.engine.states() < LONG_RUN_STATES {
            return;
        }
        let ((name, vectors, _), room) = (self.plan(false), self.room());
        let memory = match room {
            _ if x.is_on_disk() => "all of its vectors on disk".into(),
            0 => "one vector in memory, and any others on disk".into(),
            _ if room < vectors => format!("{} of its {} vectors in memory", room + 1, vectors + 1),
            _ => format!("{} vectors in memory", vectors.max(1) + 1),
        };
        self.engine.context().notice(&format!("solving by {name}, with {memory}"));
    }

    /// Starts an iteration. `expected` is about how many passes the chain needs to mix, if known.
    pub fn begin<'r>(&'r mut self, task: Task<'r>, expected: u64) -> Result<Run<'r>> {
        let (name, vectors, mut plan) = self.plan(task.levels.is_some());
        self.name = Some(name);
        plan.spill_after = plan.spill_after.map(|after| if expected > 2 * after { 0 } else { after });
        if matches!(self.method, Method::Auto | Method::Direct) {
            plan.steps = plan.steps.max(if task.system.restarts { RESTART_STEPS } else { 1 });
            plan.expected = expected;
            plan.both_ways_after = (expected > 0).then_some(expected.max(ONE_WAY_PASSES));
        }
        while self.work.len() < vectors {
            self.work.push(self.engine.vector()?);
        }
        let patience = (FIRST_PATIENCE << self.course).max(expected / 2);
        let pass_limit = match self.engine.passes() {
            now if self.wary && expected > 0 => now + 2 * expected + 2 * ONE_WAY_PASSES,
            now => self.pass_limit.max(now + expected),
        };
        Ok(Run::new(task, plan, &mut self.work, &mut self.steering, pass_limit, patience))
    }

    /// The method's name, the working vectors that it needs, and how it goes.
    fn plan(&self, proving: bool) -> (&'static str, usize, Plan) {
        let way = self.steering.direction().unwrap_or_default();
        let damping = (self.course > 0).then_some(UNDER_RELAXATION);
        let sweeps = Splitting::Sweeps { directions: [way; 2], first: damping, rest: None };
        let plan = |iteration: Box<dyn Iteration>, splitting, steps| Plan {
            iteration,
            splitting,
            steps: steps + 2 * self.course,
            expected: 0,
            spill_after: None,
            both_ways_after: None,
        };
        let plain = |splitting| plan(Box::new(Plain), splitting, PLAIN_STEPS);
        let bicgstab = || ("bicgstab", Bicgstab::VECTORS, plan(Box::<Bicgstab>::default(), sweeps, 1));
        let mixing =
            |vectors, splitting| ("gauss-seidel", vectors, plan(Box::new(Anderson::new(vectors)), splitting, 1));
        match self.method {
            Method::GaussSeidel | Method::GaussSeidelForward | Method::GaussSeidelBackward => {
                ("gauss-seidel", 0, plain(sweeps))
            }
            Method::Sor => {
                let relaxation = damping.or(Some(OVER_RELAXATION));
                ("sor", 0, plain(Splitting::Sweeps { directions: [way; 2], first: relaxation, rest: relaxation }))
            }
            Method::Jacobi => ("jacobi", 1, plain(Splitting::Jacobi)),
            Method::Power => ("power", 1, plain(Splitting::Power)),
            Method::Cgs => ("cgs", Cgs::VECTORS, plan(Box::<Cgs>::default(), sweeps, 1)),
            Method::Bicgstab => bicgstab(),
            Method::Auto | Method::Direct => {
                let room = self.room();
                let thrifty = self.course == 0 && self.engine.states() >= THRIFTY_STATES;
                let vectors = room.min(if thrifty { THRIFTY_VECTORS[usize::from(proving)] } else { MOST_VECTORS });
                let both_ways = Splitting::Sweeps { directions: [way, reversed(way)], first: damping, rest: None };
                match self.course % 5 {
                    2 if room >= Bicgstab::VECTORS => bicgstab(),
                    3 if room > 0 => mixing(vectors, both_ways),
                    0..=2 if room > 0 => mixing(vectors, sweeps),
                    0..=2 => ("gauss-seidel", 0, Plan { spill_after: Some(SPILL_AFTER), ..plain(sweeps) }),
                    // Plain sweeps are slow, but nothing can mislead them.
                    _ => ("gauss-seidel", 0, plain(sweeps)),
                }
            }
        }
    }
}

//! Chooses an iteration that the memory affords, runs it, and notices when it gets nowhere.

use super::anderson::Anderson;
use super::bicgstab::Bicgstab;
use super::cgs::Cgs;
use super::defect::Defect;
use super::direction;
use super::method::Method;
use super::splitting::{Iteration, Plain, Smoother, Splitting};
use super::system::{Load, Right, Scale, System};
use crate::context::Progress;
use crate::engine::Direction::{self, Backward, Forward};
use crate::engine::{Engine, Vector};
use crate::error::Result;

pub fn knob(name: &str, default: f64) -> f64 {
    std::env::var(name).map_or(default, |v| v.parse().unwrap())
}

const DEEPEST_MIXING: usize = 6;
/// Steps of a splitting between two vector passes, which cost about as much as a sweep or two.
const STEPS_WHEN_MIXING: usize = 3;
/// Steps of a splitting between two measurements, which cost a pass.
const STEPS_WHEN_PLAIN: usize = 8;
const OVER_RELAXATION: f64 = 1.2;
/// Under-relaxed sweeps converge on every chain, periodic or not.
const UNDER_RELAXATION: f64 = 0.7;
/// Passes before an iteration is first asked to show progress.
const FIRST_PATIENCE: u64 = 128;
/// A chain of this size takes long enough for the plan to be worth announcing.
const LONG_RUN_STATES: u64 = 10_000_000;

/// Why [`Run::converge`] returned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    Reached,
    TimeLimit,
    /// The passes allowed are spent, though the iteration may be making progress.
    Slow,
    /// Doubling the passes brought no progress.
    Stuck,
}

/// One system to solve.
#[derive(Clone, Copy)]
pub struct Task<'a> {
    pub system: System<'a>,
    pub load: &'a Load<'a>,
    /// The scale's vector.
    pub levels: Option<&'a Vector>,
    /// Whether the solution has no negative entry.
    pub positive: bool,
    /// What progress reports call it.
    pub stage: &'static str,
}

/// What the solves of one analysis share: the method, what was learnt about the chain, and vectors.
pub struct Solver<'a> {
    engine: &'a Engine,
    method: Method,
    direction: Option<Direction>,
    /// How often the method has been varied.
    course: u32,
    /// The value of [`Engine::passes`] at which iterations end as [`Ending::Slow`].
    pub pass_limit: u64,
    work: Vec<Vector>,
    name: Option<&'static str>,
}

impl<'a> Solver<'a> {
    pub fn new(engine: &'a Engine, method: Method) -> Self {
        let direction = match method {
            Method::GaussSeidelForward | Method::Jacobi | Method::Power => Some(Forward),
            Method::GaussSeidelBackward => Some(Backward),
            _ => None,
        };
        Self { engine, method, direction, course: 0, pass_limit: u64::MAX, work: Vec::new(), name: None }
    }

    /// The method last used, by its name on the command line.
    pub fn name(&self) -> &'static str {
        self.name.unwrap_or("graph")
    }

    /// Varies the method after a stall, and gives it twice as long to show progress.
    pub fn change_course(&mut self) {
        self.course += 1;
    }

    /// Gives the working vectors' memory back.
    pub fn release(&mut self) {
        self.work.clear();
    }

    /// A vector of zeros, for which the accelerator gives up its memory if it must.
    pub fn vector(&mut self) -> Result<Vector> {
        if self.engine.vectors_in_memory() == 0 {
            self.work.pop();
        }
        self.engine.vector()
    }

    /// A few sweeps with a fixed right-hand side, both ways until they show which way is better.
    pub fn warm_up(&mut self, system: System<'_>, right: &Right<'_>, x: &mut Vector, steps: usize) -> Result<()> {
        let smoother = Smoother {
            system,
            load: &Load::default(),
            scale: Scale { vector: None, floor: 0.0 },
            splitting: Splitting::Sweeps {
                directions: self.direction.map_or([Forward, Backward], |way| [way; 2]),
                first: None,
                rest: None,
            },
            steps,
            positive: true,
            spreads: false,
        };
        smoother.steps(right, x, &mut [])?;
        if self.direction.is_none() {
            self.direction = Some(direction::of_most_flow(self.engine, x)?);
            match knob("DIR", 0.0) {
                1.0 => self.direction = Some(Forward),
                2.0 => self.direction = Some(Backward),
                _ => {}
            }
            if knob("TRACE", 0.0) > 0.0 {
                eprintln!("{:?}", self.direction);
            }
        }
        Ok(())
    }

    /// Starts an iteration. `expected` is about how many passes the chain needs to mix, if known.
    pub fn begin<'r>(&'r mut self, task: Task<'r>, expected: u64) -> Result<Run<'r>> {
        let plan = self.plan();
        while self.work.len() < plan.vectors {
            self.work.push(self.engine.vector()?);
        }
        if self.name.replace(plan.name).is_none() && self.engine.states() >= LONG_RUN_STATES {
            let room = self.work.len() + self.engine.vectors_in_memory() + 1;
            let needed = plan.vectors + 2;
            let spill = if room < needed { ", some of them on disk" } else { " in memory" };
            self.engine.context().notice(&format!("solving by {} with {needed} vectors{spill}", plan.name));
        }
        let patience = (FIRST_PATIENCE << self.course.min(32)).max(expected / 2);
        Ok(Run {
            task,
            plan,
            work: &mut self.work,
            direction: &mut self.direction,
            steers: knob("DIR", 0.0) == 0.0
                && !matches!(
                    self.method,
                    Method::GaussSeidelForward | Method::GaussSeidelBackward | Method::Jacobi | Method::Power
                ),
            pass_limit: self.pass_limit,
            started: self.engine.passes(),
            patience,
            calibration: knob("CAL", 0.2),
        })
    }

    fn plan(&self) -> Plan {
        let way = self.direction.unwrap_or_default();
        let sweeps = |first| Splitting::Sweeps { directions: [way; 2], first, rest: None };
        let alternating = Splitting::Sweeps {
            directions: [way, if way == Forward { Backward } else { Forward }],
            first: Some(UNDER_RELAXATION),
            rest: None,
        };
        let damped = (self.course > 0 || knob("DAMP", 0.0) > 0.0).then_some(UNDER_RELAXATION);
        let plain = |name, splitting, vectors| Plan {
            name,
            iteration: Box::new(Plain),
            splitting,
            steps: STEPS_WHEN_PLAIN,
            vectors,
        };
        let krylov = |name, iteration, splitting, vectors| Plan {
            name,
            iteration,
            splitting,
            steps: knob("KS", 2.0) as usize * (1 + self.course as usize),
            vectors,
        };
        let bicgstab = |splitting| krylov("bicgstab", Box::<Bicgstab>::default(), splitting, Bicgstab::VECTORS);
        match self.method {
            Method::GaussSeidel | Method::GaussSeidelForward | Method::GaussSeidelBackward => {
                plain("gauss-seidel", sweeps(damped), 0)
            }
            Method::Sor => {
                let relaxation = Some(if self.course == 0 { OVER_RELAXATION } else { UNDER_RELAXATION });
                plain("sor", Splitting::Sweeps { directions: [way; 2], first: relaxation, rest: relaxation }, 0)
            }
            Method::Jacobi => plain("jacobi", Splitting::Jacobi, 1),
            Method::Power => plain("power", Splitting::Power, 1),
            Method::Cgs => krylov("cgs", Box::<Cgs>::default(), sweeps(damped), Cgs::VECTORS),
            Method::Bicgstab => bicgstab(sweeps(damped)),
            Method::Auto | Method::Direct => {
                let room = self.work.len() + self.engine.vectors_in_memory();
                let depth = room.min(knob("DEPTH", DEEPEST_MIXING as f64) as usize);
                if depth == 0 {
                    plain("gauss-seidel", sweeps(damped), 0)
                } else if self.course % 3 == 1 && room >= Bicgstab::VECTORS {
                    bicgstab(sweeps(damped))
                } else {
                    Plan {
                        name: "gauss-seidel",
                        iteration: Box::new(Anderson::new(depth)),
                        splitting: if self.course % 3 == 2 || knob("ALT", 0.0) > 0.0 {
                            alternating
                        } else {
                            sweeps(damped)
                        },
                        steps: knob("STEPS", STEPS_WHEN_MIXING as f64) as usize * (1 + self.course as usize),
                        vectors: depth,
                    }
                }
            }
        }
    }
}

struct Plan {
    name: &'static str,
    iteration: Box<dyn Iteration>,
    splitting: Splitting,
    steps: usize,
    vectors: usize,
}

/// An iteration under way. It can be given one target after another, and keeps what it has learnt.
pub struct Run<'a> {
    task: Task<'a>,
    plan: Plan,
    work: &'a mut [Vector],
    direction: &'a mut Option<Direction>,
    steers: bool,
    pass_limit: u64,
    started: u64,
    patience: u64,
    /// The last measured defect over the iteration's estimate of it.
    calibration: f64,
}

/// A vector's standing when an iteration returns.
pub struct Outcome<'a> {
    pub ending: Ending,
    pub defect: Defect,
    /// The right-hand side that the defect was measured with.
    pub right: Right<'a>,
}

impl<'a> Run<'a> {
    /// Passes since the iteration began.
    pub fn passes(&self) -> u64 {
        self.task.system.engine.passes() - self.started
    }

    /// Iterates until the defect of `v` is at most `target`. If `likely`, it may be so already.
    pub fn converge(&mut self, v: &mut Vector, floor: f64, target: f64, likely: bool) -> Result<Outcome<'a>> {
        let Task { system, load, levels, positive, stage } = self.task;
        let (engine, scale) = (system.engine, Scale { vector: levels, floor });

        let mut watch = Watch::new(engine.passes(), self.patience);
        let mut estimate = if likely { None } else { Some(f64::MAX) };
        let mut worst = 0.0f64;
        let spreads = levels.is_none() && (system.restarts || !load.supplies.is_empty() || system.inlets.is_empty());
        loop {
            let late = engine.context().out_of_time();
            let slow = engine.passes() >= self.pass_limit;
            let due = watch.is_due(engine.passes());
            let mut residual = estimate.map_or(0.0, |estimate| estimate * self.calibration);
            if residual <= target || !residual.is_finite() || late || slow || due {
                let (defect, right) = self.measure(v, scale, target)?;
                if knob("TRACE", 0.0) > 0.0 {
                    eprintln!(
                        "{stage} {} target {target:.1e} estimate {:.1e} size {:.1e} misses {}",
                        engine.passes(),
                        estimate.unwrap_or(0.0),
                        defect.size,
                        defect.misses
                    );
                }
                residual = defect.size;
                watch.note(residual);
                let ending = match () {
                    () if residual <= target => Some(Ending::Reached),
                    () if late => Some(Ending::TimeLimit),
                    () if residual.is_infinite() || (due && !watch.sees_progress(defect.misses)) => Some(Ending::Stuck),
                    () if slow => Some(Ending::Slow),
                    () => None,
                };
                if let Some(ending) = ending {
                    return Ok(Outcome { ending, defect, right });
                }
                if let Some(estimate) = estimate.filter(|&estimate| estimate != f64::MAX) {
                    self.calibration = (residual / estimate).clamp(1e-6, 1e3);
                    // A recurrence has drifted away from the residual that it stands for.
                    if residual > 1e3 * estimate {
                        self.plan.iteration.reset();
                        self.calibration = 1.0;
                    }
                }
            }
            if due {
                if self.steers && levels.is_none() && positive {
                    let way = direction::of_most_flow(engine, v)?;
                    if knob("TRACE", 0.0) > 0.0 {
                        eprintln!("{way:?}");
                    }
                    if let Splitting::Sweeps { directions, .. } = &mut self.plan.splitting
                        && directions[0] != way
                    {
                        *directions = if directions[0] == directions[1] { [way; 2] } else { [way, directions[0]] };
                        *self.direction = Some(way);
                        self.plan.iteration.reset();
                    }
                }
                let steps = (self.passes() as f64 / knob("SPAN", 25.0)) as usize | 1;
                if steps > self.plan.steps + 2 {
                    self.plan.steps = steps;
                    self.plan.iteration.reset();
                }
            }
            let Plan { splitting, steps, .. } = self.plan;
            let smoother = Smoother { system, load, scale, splitting, steps, positive, spreads };
            if estimate != Some(f64::MAX) {
                worst = worst.max(residual);
                let fraction = Some(((worst / residual).ln() / (worst / target).ln()).clamp(0.0, 1.0));
                engine.context().progress(Progress {
                    stage,
                    fraction,
                    passes: engine.passes(),
                    residual: Some(residual),
                });
            }
            estimate = self.plan.iteration.advance(&smoother, v, self.work)?;
            if knob("TRACE", 0.0) > 1.0 {
                eprintln!("  {} {:.1e}", engine.passes(), estimate.unwrap_or(0.0));
            }
        }
    }

    /// Measures `v`, first making it non-negative if the solution is.
    fn measure(&mut self, v: &mut Vector, scale: Scale<'_>, target: f64) -> Result<(Defect, Right<'a>)> {
        let system = self.task.system;
        if self.task.positive {
            system.engine.zip([&mut *v], [], |_, [v], []| {
                if v.iter().fold(false, |negative, &value| negative | (value < 0.0)) {
                    v.iter_mut().filter(|value| **value < 0.0).for_each(|value| *value = 0.0);
                }
                Ok(())
            })?;
        }
        let right = system.right(self.task.load, v)?;
        Ok((system.defect(v, &right, scale, target)?, right))
    }
}

/// Asks for progress each time that the passes have doubled.
struct Watch {
    started: u64,
    next: u64,
    /// The smallest defect, and the same with the number of misses when progress was last asked for.
    best: f64,
    before: Option<(f64, u64)>,
}

impl Watch {
    fn new(started: u64, patience: u64) -> Self {
        Self { started, next: patience / 2, best: f64::INFINITY, before: None }
    }

    fn is_due(&self, passes: u64) -> bool {
        passes - self.started >= self.next
    }

    fn note(&mut self, defect: f64) {
        self.best = self.best.min(defect);
    }

    /// While flow crosses a long chain the largest defect stays, but fewer and fewer states miss.
    fn sees_progress(&mut self, misses: u64) -> bool {
        self.next *= 2;
        let best = std::mem::replace(&mut self.best, f64::INFINITY);
        let (least, fewest) = self.before.unwrap_or((f64::INFINITY, u64::MAX));
        self.before = Some((best.min(least), misses.min(fewest)));
        best < 0.7 * least || (misses as f64) < 0.97 * fewest as f64
    }
}

//! Runs an iteration towards a target, and notices when it gets nowhere.

use super::defect::Defect;
use super::direction::Steering;
use super::floor::Floor;

use super::splitting::{Iteration, Smoother, Splitting};
use super::system::{Load, Right, Scale, System};
use crate::context::Progress;
use crate::engine::Vector;
use crate::error::Result;

/// A defect is usually about this part of the change that an accelerator reports.
const FIRST_CALIBRATION: f64 = 0.25;
/// A defect so far above the reported change means that a recurrence has drifted.
const DRIFT: f64 = 1e3;
/// Below this defect, flow is no longer on its way anywhere.
const CROSSING: f64 = 1e-4;
/// A long iteration lengthens its applications to this part of its passes so far. They cost less
/// in vector passes, and each changes enough for the accelerator to learn from.
const APPLICATIONS: u64 = 25;
const MOST_STEPS: u64 = 63;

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
    /// Is offered the vector before each application, for a checkpoint.
    pub keep: &'a dyn Fn(&Vector) -> Result<()>,
}

pub(super) struct Plan {
    pub iteration: Box<dyn Iteration>,
    pub splitting: Splitting,
    pub steps: usize,
}

/// A vector's standing when an iteration returns.
pub struct Outcome<'a> {
    pub ending: Ending,
    pub defect: Defect,
    /// The right-hand side that the defect was measured with.
    pub right: Right<'a>,
}

/// An iteration under way. It can be given one target after another, and keeps what it has learnt.
pub struct Run<'a> {
    task: Task<'a>,
    plan: Plan,
    work: &'a mut [Vector],
    steering: &'a mut Steering,
    pass_limit: u64,
    patience: u64,
    started: u64,
    /// The last measured defect over the change that the iteration reported.
    calibration: f64,
    /// The largest residual so far, from which progress is counted.
    worst: f64,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        task: Task<'a>,
        plan: Plan,
        work: &'a mut [Vector],
        steering: &'a mut Steering,
        pass_limit: u64,
        patience: u64,
    ) -> Self {
        let started = task.system.engine.passes();
        Self { task, plan, work, steering, pass_limit, patience, started, calibration: FIRST_CALIBRATION, worst: 0.0 }
    }

    /// Passes since the iteration began.
    pub fn passes(&self) -> u64 {
        self.task.system.engine.passes() - self.started
    }

    /// Iterates until the defect of `v` is at most `target`. If `likely`, it may be so already.
    pub fn converge(&mut self, v: &mut Vector, floor: Floor, target: f64, likely: bool) -> Result<Outcome<'a>> {
        let Task { system, levels, stage, keep, .. } = self.task;
        let (engine, scale) = (system.engine, Scale { vector: levels, floor });
        let mut watch = Watch {
            started: engine.passes(),
            next: self.patience / 2,
            best: f64::INFINITY,
            before: None,
            strength: 0.0,
        };
        let mut change = if likely || engine.context().out_of_time() { None } else { self.advance(v, scale)? };
        loop {
            let late = engine.context().out_of_time();
            let (slow, due) = (engine.passes() >= self.pass_limit, engine.passes() - watch.started >= watch.next);
            let mut residual = change.map_or(0.0, |change| change * self.calibration);
            if residual <= target || !residual.is_finite() || late || slow || due {
                let (defect, right) = self.measure(v, scale, target)?;

                residual = defect.size;
                watch.best = watch.best.min(residual);
                let stuck = residual.is_infinite() || (due && !watch.sees_progress(defect.misses, right.strength));
                let endings = [
                    (residual <= target, Ending::Reached),
                    (late, Ending::TimeLimit),
                    (stuck, Ending::Stuck),
                    (slow, Ending::Slow),
                ];
                if let Some((_, ending)) = endings.into_iter().find(|&(holds, _)| holds) {
                    return Ok(Outcome { ending, defect, right });
                }
                if let Some(change) = change {
                    self.calibrate(residual / change);
                }
                if due {
                    self.review(v)?;
                }
            }
            self.worst = self.worst.max(residual);
            let fraction = Some(((self.worst / residual).ln() / (self.worst / target).ln()).clamp(0.0, 1.0));
            engine.context().progress(Progress { stage, fraction, passes: engine.passes(), residual: Some(residual) });
            keep(v)?;
            change = self.advance(v, scale)?;
        }
    }

    fn advance(&mut self, v: &mut Vector, scale: Scale<'_>) -> Result<Option<f64>> {
        let (Task { system, load, positive, .. }, Plan { splitting, steps, .. }) = (self.task, &self.plan);
        let smoother = Smoother { system, load, scale, splitting: *splitting, steps: *steps, positive };
        self.plan.iteration.advance(&smoother, v, self.work)
    }

    /// Measures `v`, first making it non-negative if the solution is.
    fn measure(&mut self, v: &mut Vector, scale: Scale<'_>, target: f64) -> Result<(Defect, Right<'a>)> {
        let system = self.task.system;
        let right = system.right(self.task.load, v)?;
        let defect = system.defect(v, &right, scale, target)?;
        if !(self.task.positive && defect.negative) {
            return Ok((defect, right));
        }
        system.engine.zip([&mut *v], [], |_, [v], []| {
            v.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value });
            Ok(())
        })?;
        self.measure(v, scale, target)
    }

    fn calibrate(&mut self, ratio: f64) {
        if ratio < DRIFT {
            self.calibration = ratio.max(1e-6);
        } else {
            self.calibration = 1.0;
            self.plan.iteration.reset();
        }
    }

    /// Adapts a long iteration's direction and steps.
    fn review(&mut self, v: &Vector) -> Result<()> {
        // Only a solution for its own sake is a distribution of flow.
        if self.task.levels.is_none()
            && self.steering.review(self.task.system.engine, v)?
            && let Splitting::Sweeps { directions, .. } = &mut self.plan.splitting
        {
            *directions = directions.map(super::direction::reversed);
            self.plan.iteration.reset();
        }
        let steps = (self.passes() / APPLICATIONS).min(MOST_STEPS) as usize | 1;
        if steps > self.plan.steps + 2 {
            self.plan.steps = steps;
            self.plan.iteration.reset();
        }
        Ok(())
    }
}

/// Asks for progress each time that the passes have doubled.
struct Watch {
    started: u64,
    next: u64,
    /// The smallest defect since it last asked, and the smallest defect and misses before then.
    best: f64,
    before: Option<(f64, u64)>,
    /// The inlets' strength when it last asked.
    strength: f64,
}

impl Watch {
    /// While flow crosses a long chain the largest defect stays, but fewer and fewer states miss.
    /// While it fills a distant well, what is lost there and restarted keeps growing.
    fn sees_progress(&mut self, misses: u64, strength: f64) -> bool {
        self.next *= 2;
        let best = std::mem::replace(&mut self.best, f64::INFINITY);
        let (least, fewest) = self.before.unwrap_or((f64::INFINITY, u64::MAX));
        self.before = Some((best.min(least), misses.min(fewest)));
        let filling = strength > 1.5 * std::mem::replace(&mut self.strength, strength).abs();
        best < 0.7 * least || (best > CROSSING && (filling || (misses as f64) < 0.97 * fewest as f64))
    }
}

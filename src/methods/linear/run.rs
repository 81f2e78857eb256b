//! Runs an iteration towards a target, and notices when it gets nowhere.

use super::defect::{Defect, effective};
use super::direction::Steering;
use super::floor::Floor;
use super::plan::Plan;
use super::splitting::Smoother;
use super::system::{Load, Right, Scale, System};
use super::watch::{CROSSING, Watch};
use crate::context::Progress;
use crate::engine::Vector;
use crate::error::Result;

/// A defect is usually about this part of the change that an iteration reports.
const FIRST_CALIBRATION: f64 = 0.4;
/// A defect so far above the reported change means that a recurrence has drifted.
const DRIFT: f64 = 1e3;
/// The first direction is chosen before flow has spread, so it is reviewed after so many passes.
const SECOND_LOOK: u64 = 6;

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
    work: &'a mut Vec<Vector>,
    steering: &'a mut Steering,
    pass_limit: u64,
    patience: u64,
    started: u64,
    /// The largest and the mean residual last measured, over the change that the iteration reported.
    calibration: (f64, f64),
    /// The largest residual so far, from which progress is counted.
    worst: f64,
    reviewed: bool,
    /// What progress is counted towards, if that is below the target at hand.
    pub final_target: f64,
    /// Targets are for [`Defect::effective`] with this.
    pub spike: f64,
    /// Whether they are for the defect's surplus instead.
    pub one_sided: bool,
    /// A residual above this ends the iteration as stuck.
    pub ceiling: f64,
}

impl<'a> Run<'a> {
    pub(super) fn new(
        task: Task<'a>,
        plan: Plan,
        work: &'a mut Vec<Vector>,
        steering: &'a mut Steering,
        pass_limit: u64,
        patience: u64,
    ) -> Self {
        let started = task.system.engine.passes();
        Self {
            task,
            plan,
            work,
            steering,
            pass_limit,
            patience,
            started,
            calibration: (FIRST_CALIBRATION, FIRST_CALIBRATION),
            worst: 0.0,
            reviewed: false,
            final_target: f64::INFINITY,
            spike: 1.0,
            one_sided: false,
            ceiling: f64::MAX,
        }
    }

    /// Passes since the iteration began.
    pub fn passes(&self) -> u64 {
        self.task.system.engine.passes() - self.started
    }

    /// Iterates until the defect of `v` is at most `target`. If `likely`, it may be so already.
    pub fn converge(&mut self, v: &mut Vector, floor: Floor, target: f64, likely: bool) -> Result<Outcome<'a>> {
        let Task { system, levels, stage, keep, .. } = self.task;
        let (engine, scale) = (system.engine, Scale { vector: levels, floor });
        let mut watch = Watch::new(engine.passes(), self.patience);
        let final_target = target.min(self.final_target);
        let mut change = if likely || engine.context().out_of_time() { None } else { self.advance(v, scale)? };
        loop {
            let late = engine.context().out_of_time();
            let (passes, due) = (engine.passes(), watch.is_due(engine.passes()));
            let slow = passes >= self.pass_limit && !watch.is_half_way(passes, final_target);
            let mut residual = change.map_or(0.0, |change| change * effective(self.calibration, self.spike));
            if !(target.next_up()..=self.ceiling).contains(&residual) || late || slow || due {
                let (defect, right) = self.measure(v, scale, target)?;
                residual = if self.one_sided { defect.surplus } else { defect.effective(self.spike) };
                if let Some(change) = change {
                    self.calibrate(defect, change);
                }
                watch.note_defect(defect);
                let stuck = residual > self.ceiling || (due && !watch.sees_progress(defect.misses, right.strength));
                let endings = [
                    (residual <= target, Ending::Reached),
                    (late, Ending::TimeLimit),
                    (stuck, Ending::Stuck),
                    (slow, Ending::Slow),
                ];
                if let Some((_, ending)) = endings.into_iter().find(|&(holds, _)| holds) {
                    return Ok(Outcome { ending, defect, right });
                }
            }
            if due || (!self.reviewed && self.passes() >= SECOND_LOOK && residual > CROSSING) {
                self.review(v)?;
            }
            watch.note(passes, residual);
            // While flow still spreads, a state's change can be any multiple of its own value.
            self.worst = self.worst.max(if levels.is_none() { residual.min(1.0) } else { residual });
            let way = (self.worst / final_target).ln();
            let fraction = Some(((self.worst / residual).ln() / way).clamp(0.0, 1.0));
            engine.context().progress(Progress { stage, fraction, passes: engine.passes(), residual: Some(residual) });
            keep(v)?;
            if !watch.is_half_way(passes, final_target) {
                self.plan.spill(engine, self.work, engine.passes() - self.started)?;
            }
            self.plan.adapt(engine.matrix(), self.passes());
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

    fn calibrate(&mut self, defect: Defect, change: f64) {
        if defect.size <= DRIFT * change {
            let ratio = |residual: f64| (residual / change).max(1e-6);
            self.calibration = (ratio(defect.size), ratio(defect.mean));
        } else {
            self.calibration = (1.0, 1.0);
            self.plan.iteration.reset();
        }
    }

    /// Adapts a long iteration's direction.
    fn review(&mut self, v: &Vector) -> Result<()> {
        self.reviewed = true;
        // Only a solution for its own sake is a distribution of flow.
        if self.task.levels.is_none() && self.steering.review(self.task.system.engine, v)? {
            self.plan.reverse();
        }
        Ok(())
    }
}

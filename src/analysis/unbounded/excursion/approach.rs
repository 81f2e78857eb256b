//! The iteration for x: how it starts, and how far it has to go.

use super::wells::WELL_VISITS;
use super::{Excursion, NOISE, ROUGH};
use crate::analysis::unbounded::pursuit::{Aim, Trouble};
use crate::analysis::unbounded::refine::refine;
use crate::analysis::unbounded::setting::{LEVEL, Survey};
use crate::error::Result;
use crate::methods::linear::{Defect, Ending, Floor, Load, Outcome, Solver, System, Task};

/// Sweeps that give a closed class its first flow, and that fill any other before its loss is looked at.
const SEEDING_SWEEPS: usize = 4;
const FILLING_SWEEPS: usize = 16;
/// Until w is known, it is taken to be this many times x for each jump between two renewals.
const CAUTION: f64 = 4.0;
/// A state's weight may be raised this many times to fit its residual, if that is small beside the
/// jumps between two renewals. The bound on that state then hardly grows.
const MOST_SPIKE: f64 = 64.0;
const JUMPS_PER_SPIKE: f64 = 8.0;
/// The floor and the target depend on x, and are revised at most this often.
const MOST_STAGES: usize = 8;

/// What the iteration for x leaves to the proof.
pub(super) struct Approach {
    pub ending: Ending,
    pub defect: Defect,
    pub survey: Survey,
    /// If the weights are to follow the residual: its unit, and the injections that it was measured with.
    pub shape: Option<(f64, Vec<(u64, f64)>)>,
}

impl Excursion<'_> {
    pub(super) fn start(&mut self, solver: &mut Solver<'_>) -> Result<()> {
        let (setting, system) = (&self.setting, self.setting.system());
        (self.w, self.fresh) = (None, false);
        // From below, states that are too rare to matter need not drain first.
        setting.engine.clear(&mut self.x)?;
        let load = Load { supplies: vec![LEVEL; setting.partition().count()], ..setting.load() };
        let sweeps = if setting.is_closed() { SEEDING_SWEEPS } else { FILLING_SWEEPS };
        solver.warm_up(system, &system.right_returning(&load, 0.0), &mut self.x, sweeps)?;
        if setting.is_from_origin() {
            self.setting.restarts = system.loss(&self.x)? < 0.5 * LEVEL;
        }
        Ok(())
    }

    /// Iterates for x until its defect should be small enough for the aim.
    pub(super) fn approach(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Result<Approach, Trouble>> {
        let record = self.setting.record("x");
        let (mut rough, mut restored) = (self.fresh, false);
        if self.fresh {
            solver.announce(&self.x);
            // An unusable x is not restored a second time.
            match if self.passes == 0 { record.restore(&mut [&mut self.x])? } else { None } {
                Some(restarts) => (self.setting.restarts, self.fresh, restored) = (restarts, false, true),
                None => self.start(solver)?,
            }
            solver.steer(&self.x)?;
        }
        let (setting, x) = (&self.setting, &mut self.x);
        // With nothing lost every equation can hold, which leaves the references open until the proof.
        let system = System { referenced: setting.system().referenced && !setting.is_closed(), ..setting.system() };
        let mut survey = setting.survey(x, self.floor, self.strength)?;
        if survey.has_deadlock {
            return Ok(Err(Trouble::Stuck(None)));
        }
        let noise = NOISE * system.rounding();
        let wanted = |survey: &Survey| aim.tolerance / self.amplification.unwrap_or(CAUTION * survey.jumps());
        // A sloping floor takes a vector in the proof, beside w and the accelerator's. It has
        // cliffs where flow has not arrived, so it is given up after a stall.
        let sloping = solver.course() == 0 && solver.room() + usize::from(self.w.is_some()) >= 3;

        // A w that has drained was made for other weights, and serves best if these stay as they are.
        let shapes = sloping && self.amplification.is_none() && setting.classes.is_none();

        let (load, keep) = (setting.load(), |x: &_| record.offer(&setting.restarts, &[x]));
        let task = Task { system, load: &load, levels: None, positive: true, stage: "solving", keep: &keep };
        let mut run = solver.begin(task, 0)?;
        let mut stages = 0;
        let Outcome { ending, defect, right } = loop {
            // A new floor costs the accelerator its history, so a small change is ignored.
            let height = survey.floor(aim.floor);
            if self.floor.is_flat() == sloping || !(0.1..10.0).contains(&(height / self.floor.height())) {
                self.floor = if sloping { Floor::sloping(height) } else { Floor::flat(height) };
            }
            let target = if rough { ROUGH } else { wanted(&survey).max(noise).min(ROUGH) };
            run.final_target = wanted(&survey).max(noise);
            let spikes = shapes && !rough && wanted(&survey) > noise;
            run.spike = if spikes { (survey.jumps() / JUMPS_PER_SPIKE).clamp(1.0, MOST_SPIKE) } else { 1.0 };
            // A saved correction fits only the very x that was saved, so one that is good enough stays as it is.
            let outcome = run.converge(x, self.floor, target, restored)?;
            self.strength = outcome.right.strength;
            survey = setting.survey(x, self.floor, self.strength)?;
            // Zero solves a singular system too, and over-relaxation or a breakdown can end there.
            if setting.is_singular() && !survey.mass.is_normal() {
                (self.fresh, self.passes) = (true, run.passes());
                return Ok(Err(Trouble::Stuck(None)));
            }
            if let Some((peak, flow)) = survey.classes[0].peak
                && flow > WELL_VISITS * survey.renewals
                && (wanted(&survey) < noise || outcome.ending == Ending::Stuck)
                && !std::mem::replace(&mut self.suspected, true)
            {
                return Ok(Err(Trouble::Suspect(peak)));
            }
            (rough, stages) = (false, stages + 1);
            let settled = outcome.defect.effective(run.spike) <= 2.0 * wanted(&survey).max(noise)
                && survey.floor(aim.floor) >= 0.1 * self.floor.height();
            if outcome.ending != Ending::Reached || settled || stages == MOST_STAGES {
                break outcome;
            }
        };
        self.passes = self.passes.max(run.passes());
        let shape = defect.unit(run.spike).map(|unit| (unit, right.injections));
        keep(x)?;
        drop(record);

        let target = wanted(&survey);
        if self.setting.is_closed() && (self.w.is_none() || survey.renewals > 2.0 * survey.inlet_flow) {
            self.setting.move_references(&survey);
        }
        let mut approach = Approach { ending, defect, survey, shape };
        let at_noise = ending == Ending::Reached || (ending == Ending::Stuck && defect.size < 1e3 * noise);
        if at_noise && target < noise.min(defect.size) {
            let refined =
                refine(solver, &self.setting, &mut self.x, (self.strength, self.floor), target, self.w.is_none())?;
            (approach.ending, approach.defect.size, self.strength) = (refined.ending, refined.defect, refined.strength);
            approach.shape = None;
            approach.survey = self.setting.survey(&self.x, self.floor, self.strength)?;
        }
        Ok(Ok(approach))
    }
}

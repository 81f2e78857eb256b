//! The iteration for w, the witness that turns the defect of x into a bound on its error.

use super::approach::Approach;
use super::wells::{WELL_VISITS, gathering};
use super::{Excursion, NOISE};
use crate::analysis::unbounded::companion::Companion;
use crate::analysis::unbounded::proof;
use crate::analysis::unbounded::pursuit::{Aim, Trouble};
use crate::engine::{Source, Vector};
use crate::error::Result;
use crate::methods::linear::{Defect, Ending, Floor, Outcome, Right, Solver, Task};

/// The defect allowed to w, so that c is at least 1 minus this.
const SLACK: f64 = 0.5;
/// Where x has not arrived, a sloping floor has a cliff, and w at its foot is too large for its weight to
/// check. A residual this high shows that, and the floor then gets a flat part: this share of its height.
const CLIFF: f64 = 1e8;
const FOOT: f64 = 1e-4;
/// A w for a floor this much higher takes longer to drain than a new one takes to fill.
const FAR_HIGHER: f64 = 1e4;

/// The weights u of a proof.
struct Weights {
    /// u / d. Sweeps can add a flat floor to x by themselves, and then this is absent.
    raised: Option<Vector>,
    /// Σ u in each class.
    totals: Vec<f64>,
    /// That of x against them.
    defect: Defect,
}

impl Excursion<'_> {
    fn weights(&self, solver: &mut Solver<'_>, approach: &Approach) -> Result<Weights> {
        let (mut totals, mut defect) = (approach.survey.weights(), approach.defect);
        if self.floor.is_flat() {
            return Ok(Weights { raised: None, totals, defect });
        }
        let (setting, mut raised) = (&self.setting, solver.vector()?);
        if let Some((unit, injections)) = approach.shape.clone() {
            let right = Right { source: setting.load().source, injections, strength: self.strength };
            (defect.size, totals[0]) = setting.system().envelop(&self.x, &right, (self.floor, unit), &mut raised)?;
        } else {
            proof::raise(setting.engine, &self.x, self.floor, &mut raised)?;
        }
        Ok(Weights { raised: Some(raised), totals, defect })
    }

    /// Iterates for w, and proves what it can.
    pub(super) fn prove(&mut self, solver: &mut Solver<'_>, approach: &Approach, aim: Aim) -> Result<Option<Trouble>> {
        let Approach { ending, ref survey, .. } = *approach;
        let again = self.w.is_some();
        if !again {
            self.w = Some(solver.vector()?);
        }
        self.keep_in_memory(true)?;
        let Weights { raised, mut totals, defect } = self.weights(solver, approach)?;
        let (setting, x, Some(w)) = (&self.setting, &self.x, &mut self.w) else { unreachable!("w was just made") };
        let record = Companion::new(setting, "w");
        let (engine, system) = (setting.engine, setting.system());
        let fall = std::mem::replace(&mut self.witnessed_height, self.floor.height()) / self.floor.height();
        let kept = again && (fall < FAR_HIGHER || ending == Ending::TimeLimit);
        if again && !kept {
            engine.clear(w)?;
        }
        let likely = kept || (self.amplification.is_none() && record.restore(w)?);

        let (levels, mut floor) = raised.as_ref().map_or((x, self.floor.height()), |raised| (raised, 0.0));
        let (keep, positive) = (|w: &Vector| record.offer(x, w), !setting.is_singular());
        let (drain, strength) = loop {
            let load = setting.balanced(Source::Level { vector: levels, floor }, totals.iter().copied());
            let task = Task { system, load: &load, levels: Some(levels), positive, stage: "proving", keep: &keep };
            let mut run = solver.begin(task, self.passes)?;
            // A w that is too large still proves. It has to shrink only to follow a lower floor.
            run.one_sided = fall <= 1.0 && self.amplification.is_some();
            if floor == 0.0 {
                run.ceiling = CLIFF.max(1e3 * survey.jumps());
            }
            let Outcome { ending, defect, right } = run.converge(w, Floor::flat(floor), SLACK, likely)?;
            if floor > 0.0 || ending != Ending::Stuck || defect.size <= run.ceiling {
                break (ending, right.strength);
            }
            // The defect of x is no larger against larger weights.
            floor = FOOT * self.floor.height();
            totals = setting.survey(levels, Floor::flat(floor), 0.0)?.weights();
            engine.clear(w)?;
        };

        // The multiple of x that makes w zero on the references, or needs no flow from the origin.
        let mut multiples = vec![0.0; setting.partition().count()];
        if system.referenced {
            for inlet in system.inlets {
                multiples[inlet.class] = engine.get(w, inlet.state)? / engine.get(x, inlet.state)?;
            }
        } else if system.restarts {
            multiples[0] = strength / self.strength;
        }
        let total = proof::shift(system, setting.partition(), &multiples, x, w)?;
        self.radius = proof::radius(system, levels, floor, defect, w)?;

        let (proved, drained) = (self.radius.is_finite(), drain == Ending::Reached);
        let mut amplification = total / survey.mass;
        if proved {
            self.error = self.radius * amplification;
            amplification *= self.radius / defect.size;
        }
        if proved || drained {
            self.amplification = Some(amplification.max(1.0));
        }
        // If a drained w fails twice, rounding or the defect of x spoils its check for good.
        let ending = if !drained {
            drain
        } else if !proved && again {
            Ending::Stuck
        } else {
            ending
        };
        let swollen =
            amplification > WELL_VISITS * survey.jumps() && aim.tolerance < amplification * NOISE * system.rounding();
        let suspect = || gathering(system, w, levels, floor, !drained);
        Ok(match ending {
            Ending::Reached if swollen && !std::mem::replace(&mut self.suspected, true) => {
                suspect()?.map(Trouble::Suspect)
            }
            Ending::Stuck => Some(Trouble::Stuck(suspect()?)),
            Ending::Slow => Some(Trouble::Slow(suspect()?)),
            ending => Trouble::of(ending),
        })
    }
}

//! Finding a well: a part of the chain that is left far more rarely than its busiest state is visited.
//! All of this is guesswork that the proof does not rely on.

use super::{Excursion, ROUGH};
use crate::analysis::unbounded::setting::{Drive, Setting};
use crate::engine::{ArgMax, Engine, StateSet, Tally, Vector};
use crate::error::Result;
use crate::methods::linear::{Floor, Outcome, Right, Solver, System, Task};

/// A state that is visited so often before any reference or exit deserves to be a reference.
pub(super) const WELL_VISITS: f64 = 300.0;

/// A probe may take so many passes, though the analysis has spent its own.
const PROBE_PASSES: u64 = 300;

/// The busiest state of the paths from `suspect`, if they return to it often before they leave `open`.
pub fn find_well(engine: &Engine, solver: &mut Solver<'_>, open: StateSet, suspect: u64) -> Result<Option<u64>> {
    let mut probe = Excursion::new(Setting::new(engine, Some(open), Drive::Origin, &[(suspect, 1.0)]))?;
    probe.start(solver)?;
    let (setting, x) = (&probe.setting, &mut probe.x);
    let (system, load) = (setting.system(), setting.load());
    let task = Task { system, load: &load, levels: None, positive: true, stage: "solving", keep: &|_| Ok(()) };
    let floor = Floor::flat(setting.survey(x, Floor::flat(0.0), 0.0)?.floor(1.0));
    let limit = solver.pass_limit;
    solver.pass_limit = limit.max(engine.passes() + PROBE_PASSES);
    let Outcome { defect, right: Right { strength, .. }, .. } =
        solver.begin(task, 0)?.converge(x, floor, 0.1 / WELL_VISITS, false)?;
    solver.pass_limit = limit;
    let survey = setting.survey(x, floor, strength)?;
    let is_well = |&(_, flow): &(u64, f64)| defect.size <= ROUGH && flow > WELL_VISITS * survey.renewals;
    Ok(survey.classes[0].peak.filter(is_well).map(|(state, _)| state))
}

/// Where w has gathered most or, if it is `undrained`, where it still gathers fastest for its weight.
pub(super) fn gathering(
    system: System<'_>,
    w: &Vector,
    levels: &Vector,
    floor: f64,
    undrained: bool,
) -> Result<Option<u64>> {
    let ArgMax(most) = system.engine.product(w, [], [levels], |flows, [], [levels]| {
        let gathered = |at: usize| {
            let (outflow, weight) = (flows.x[at] * flows.exit[at], (levels[at] + floor) * flows.exit[at]);
            // Where w has outgrown the doubles, its rounding is all that fails.
            let surplus = weight + flows.inflow[at] - outflow * (1.0 - 2.0 * system.rounding());
            if undrained { surplus / weight } else { outflow + weight }
        };
        Ok(highest(system, flows.first, (0..levels.len()).map(gathered).collect()))
    })?;
    Ok(most.map(|(state, _)| state))
}

impl Excursion<'_> {
    /// The state whose equation x misses by most, for when there is no w to show a well.
    pub fn laggard(&self) -> Result<Option<u64>> {
        let system = self.setting.system();
        let right = system.right(&self.setting.load(), &self.x)?;
        let ArgMax(most) = system.engine.product(&self.x, [], [right.vector(&self.x)], |flows, [], [source]| {
            let mut lags = right.values(flows.first, source, flows.exit);
            for (lag, ((inflow, x), exit)) in lags.iter_mut().zip(flows.inflow.iter().zip(flows.x).zip(flows.exit)) {
                *lag = ((inflow + *lag) / (x * exit) - 1.0).abs();
            }
            Ok(highest(system, flows.first, lags))
        })?;
        Ok(most.map(|(state, _)| state))
    }
}

/// The largest positive score of a piece, among the states whose equations must hold.
fn highest(system: System<'_>, first: u64, mut scores: Vec<f64>) -> ArgMax {
    system.mask_exempt(first, &mut scores);
    let mut most = ArgMax::default();
    (first..).zip(scores).filter(|&(_, score)| score > 0.0).for_each(|found| most.merge(ArgMax(Some(found))));
    most
}

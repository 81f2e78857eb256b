//! One linear system, solved and proved: x, and a w with |x − exact| ≤ radius · w.

use super::occupancy::{Term, Weight};
use super::proof;
use super::pursuit::{Aim, Trouble};
use super::refine::refine;
use super::setting::{Drive, LEVEL, Setting, Survey};
use crate::bounds::Bounds;
use crate::engine::{ArgMax, Source, Tally, Vector};
use crate::error::Result;
use crate::methods::linear::{Defect, Ending, Load, Outcome, Right, Solver, System, Task, knob};

/// A defect at which x shows where the flow is.
const ROUGH: f64 = 1e-2;
/// The defect allowed to w, so that c is at least 1 minus this.
const SLACK: f64 = 0.5;
/// A plain iteration is asked for no defect below this many times its rounding error.
const NOISE: f64 = 32.0;
/// A state that is visited so often before any reference or exit deserves to be a reference.
const WELL_VISITS: f64 = 300.0;
/// Sweeps that fill a chain from its inlets before anything is decided.
const FILLING_SWEEPS: usize = 16;

pub struct Excursion<'a> {
    pub setting: Setting<'a>,
    x: Vector,
    w: Option<Vector>,
    /// Whether x is yet to be started.
    fresh: bool,
    /// Whether a better reference has been looked for.
    suspected: bool,
    radius: f64,
    /// What the inlets' shares were multiplied by.
    strength: f64,
    /// The relative error of the total for each unit of defect, once w has shown it.
    amplification: Option<f64>,
    /// The relative error of the total, and the aim's floor that it was proved with.
    pub error: f64,
    floor: f64,
    /// That floor as an entry of x.
    level: f64,
    /// The passes that x took, which says how long w may take.
    passes: u64,
}

/// What the iteration for x leaves to the proof.
struct Approach {
    ending: Ending,
    defect: Defect,
    survey: Survey,
    floor: f64,
    /// The flow through the references, or from the origin.
    turnover: f64,
}

impl<'a> Excursion<'a> {
    pub fn new(setting: Setting<'a>) -> Result<Self> {
        Ok(Self {
            x: setting.engine.vector()?,
            setting,
            w: None,
            fresh: true,
            suspected: false,
            radius: f64::INFINITY,
            strength: 0.0,
            amplification: None,
            error: f64::INFINITY,
            floor: 1.0,
            level: 0.0,
            passes: 0,
        })
    }

    /// The exact solution times `weight`.
    pub fn term(&self, weight: Weight) -> Term<'_> {
        Term { x: &self.x, w: self.w.as_ref(), radius: self.radius, weight }
    }

    /// The factor that turns the solution from an origin into expected times.
    pub fn per_start(&self) -> Bounds {
        Bounds::exact(1.0) / Bounds::exact(self.strength).widened(f64::EPSILON)
    }

    /// Iterates and proves until the aim is met, or there is trouble.
    pub fn improve(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Option<Trouble>> {
        if self.error <= aim.tolerance && self.floor <= aim.floor {
            return Ok(None);
        }
        (self.radius, self.error, self.floor) = (f64::INFINITY, f64::INFINITY, aim.floor);
        self.keep_in_memory(false)?;
        let approach = match self.approach(solver, aim)? {
            Ok(approach) => approach,
            Err(trouble) => return Ok(Some(trouble)),
        };
        // A stall at a small defect is the mark of a well, and w shows where that is.
        let provable = approach.defect.size <= if approach.ending == Ending::Stuck { 1e-4 } else { ROUGH }
            && (self.w.is_some() || matches!(approach.ending, Ending::Reached | Ending::Stuck));
        let trouble = if provable { self.prove(solver, &approach, aim)? } else { Trouble::of(approach.ending, None) };
        if approach.ending == Ending::Stuck {
            self.fresh = !approach.defect.size.is_finite();
            // Flow that circulates along a pipeline never settles, and flow that is held up never drains.
            if self.setting.is_from_origin() && !provable {
                self.setting.restarts = !self.setting.restarts;
                self.w = None;
            }
        }
        Ok(trouble)
    }

    /// The busiest state of the paths from `from`, if they stay long near it before they leave `active`.
    pub fn find_well(solver: &mut Solver<'_>, setting: Setting<'_>) -> Result<Option<u64>> {
        let mut probe = Excursion::new(setting)?;
        probe.start(solver)?;
        let (setting, x) = (&probe.setting, &mut probe.x);
        let load = setting.load();
        let task = Task { system: setting.system(), load: &load, levels: None, positive: true, stage: "solving" };
        let floor = setting.survey(x)?.floor(1.0);
        let outcome = solver.begin(task, 0)?.converge(x, floor, 0.1 / WELL_VISITS, false)?;
        let peak = setting.survey(x)?.classes[0].peak.filter(|_| outcome.defect.size <= ROUGH);
        Ok(peak.filter(|&(_, flow)| flow > WELL_VISITS * outcome.right.strength).map(|(state, _)| state))
    }

    fn start(&mut self, solver: &mut Solver<'_>) -> Result<()> {
        let (setting, system) = (&self.setting, self.setting.system());
        let level = if setting.is_closed() && knob("POINT", 0.0) == 0.0 { LEVEL } else { 0.0 };
        setting.engine.zip([&mut self.x], [], |first, [x], []| {
            x.fill(level);
            system.mask(first, x);
            Ok(())
        })?;
        (self.w, self.fresh) = (None, false);
        if level > 0.0 {
            return solver.warm_up(system, &Right::default(), &mut self.x, knob("WARM", 2.0) as usize);
        }
        let load = Load { supplies: vec![LEVEL; setting.partition().count()], ..setting.load() };
        solver.warm_up(
            system,
            &system.right_returning(&load, 0.0),
            &mut self.x,
            if setting.is_closed() { knob("WARM", 2.0) as usize } else { FILLING_SWEEPS },
        )?;
        if setting.is_from_origin() {
            self.setting.restarts = system.loss(&self.x)? < 0.5 * LEVEL;
        }
        Ok(())
    }

    /// Iterates for x until its defect should be small enough for the aim.
    fn approach(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Result<Approach, Trouble>> {
        let mut rough = self.fresh;
        if self.fresh {
            self.start(solver)?;
        }
        let (setting, x) = (&self.setting, &mut self.x);
        // With nothing lost every equation can hold, which leaves the references open until the proof.
        let system = System { referenced: setting.system().referenced && !setting.is_closed(), ..setting.system() };
        let load = setting.load();
        let mut survey = setting.survey(x)?;
        if survey.has_deadlock {
            return Ok(Err(Trouble::Stuck(None)));
        }
        let turnover = |survey: &Survey, strength: f64| match setting.drive {
            Drive::References if setting.is_closed() => survey.peak_flow(),
            Drive::References => survey.inlet_flow,
            Drive::Origin => strength * system.shares,
            Drive::Gains(_) => 0.01 * survey.flow(),
        };
        let wanted = |survey: &Survey, strength: f64| {
            aim.tolerance
                / self.amplification.unwrap_or(knob("KAPPA", 4.0) * survey.flow() / turnover(survey, strength))
        };
        // What is lost has to be known relatively, so the floor must lie below it.
        let floor_for = |survey: &Survey, strength: f64| {
            let lost = strength * system.shares / survey.flow();
            survey.floor(aim.floor * if lost > 0.0 { lost.min(1.0) } else { 1.0 })
        };
        let noise = NOISE * system.rounding();

        let mut run = solver.begin(Task { system, load: &load, levels: None, positive: true, stage: "solving" }, 0)?;
        let mut strength = self.strength;
        let mut stages = 0;
        let mut floor = self.level;
        let outcome = loop {
            // A new floor costs the accelerator its history, so a small change is ignored.
            let better = floor_for(&survey, strength);
            if !(0.1..10.0).contains(&(better / floor)) {
                floor = better;
            }
            let target = if rough { ROUGH } else { wanted(&survey, strength).max(noise).min(ROUGH) };
            let outcome = run.converge(x, floor, target, false)?;
            (survey, strength) = (setting.survey(x)?, outcome.right.strength);
            let next = wanted(&survey, strength);
            if let Some((peak, flow)) = survey.classes[0].peak
                && flow > WELL_VISITS * turnover(&survey, strength)
                && (next < noise || outcome.ending == Ending::Stuck)
                && !std::mem::replace(&mut self.suspected, true)
            {
                return Ok(Err(Trouble::Suspect(peak)));
            }
            stages += 1;
            let settled = outcome.defect.size <= 2.0 * next.max(noise) && floor_for(&survey, strength) >= 0.1 * floor;
            if outcome.ending != Ending::Reached || settled || stages == 8 {
                break outcome;
            }
            rough = false;
        };
        self.passes = self.passes.max(run.passes());

        let target = wanted(&survey, strength);
        let at_noise =
            outcome.ending == Ending::Reached || (outcome.ending == Ending::Stuck && outcome.defect.size < 1e3 * noise);
        let refines = at_noise && target < noise && target < outcome.defect.size;
        let (turnover, Outcome { ending, defect, .. }) = (turnover(&survey, strength), outcome);
        (self.strength, self.level) = (strength, floor);
        if self.setting.is_closed() && (self.w.is_none() || survey.peak_flow() > 2.0 * survey.inlet_flow) {
            self.setting.move_references(&survey);
        }
        let mut approach = Approach { ending, defect, survey, floor, turnover };
        if refines {
            let refined = refine(solver, &self.setting, &mut self.x, strength, floor, target)?;
            (approach.ending, approach.defect.size, self.strength) = (refined.ending, refined.defect, refined.strength);
            approach.survey = self.setting.survey(&self.x)?;
        }
        Ok(Ok(approach))
    }

    /// Iterates for w, and proves what it can.
    fn prove(&mut self, solver: &mut Solver<'_>, approach: &Approach, aim: Aim) -> Result<Option<Trouble>> {
        let Approach { ending, defect, ref survey, floor, turnover } = *approach;
        let likely = self.w.is_some();
        if !likely {
            self.w = Some(solver.vector()?);
        }
        self.keep_in_memory(true)?;
        let (setting, x, Some(w)) = (&self.setting, &self.x, &mut self.w) else { unreachable!("w was just made") };
        let (engine, system) = (setting.engine, setting.system());

        let totals = survey.classes.iter().map(|class| class.flow + floor * class.exits);
        let load = setting.balanced(Source::Level { vector: x, floor }, totals);
        let task = Task { system, load: &load, levels: Some(x), positive: !setting.is_singular(), stage: "proving" };
        let outcome = solver.begin(task, self.passes)?.converge(w, floor, knob("SLACK", SLACK), likely)?;

        let mut multiples = vec![0.0; setting.partition().count()];
        if system.referenced {
            for inlet in system.inlets {
                multiples[inlet.class] = engine.get(w, inlet.state)? / engine.get(x, inlet.state)?;
            }
        } else if system.restarts {
            multiples[0] = outcome.right.strength / self.strength;
        }
        let total = proof::shift(system, setting.partition(), &multiples, x, w)?;
        self.radius = proof::radius_of_shifted(system, x, floor, defect, w)?;
        if knob("TRACE", 0.0) > 0.0 {
            eprintln!(
                "proved {} radius {:.1e} w/x {:.1e} 1/share {:.1e} floor {:.1e}",
                engine.passes(),
                self.radius,
                total / survey.mass,
                survey.flow() / turnover,
                self.floor
            );
        }

        let proved = self.radius.is_finite();
        let mut amplification = total / survey.mass;
        if proved {
            self.error = self.radius * amplification;
            amplification *= self.radius / defect.size;
        }
        if proved || outcome.ending == Ending::Reached {
            self.amplification = Some(amplification.max(1.0));
        }
        let ending = if outcome.ending == Ending::Reached { ending } else { outcome.ending };
        // Rounding in w, or a multiple of the defect of x, has spoilt the check.
        let ending = if ending == Ending::Reached && !proved && likely { Ending::Stuck } else { ending };
        let swollen = amplification > WELL_VISITS * survey.flow() / turnover
            && aim.tolerance < amplification * NOISE * system.rounding();
        Ok(match ending {
            Ending::Reached if swollen && !std::mem::replace(&mut self.suspected, true) => {
                self.suspect(floor, false)?.map(Trouble::Suspect)
            }
            Ending::Stuck => Some(Trouble::Stuck(self.suspect(floor, outcome.ending == Ending::Stuck)?)),
            ending => Trouble::of(ending, None),
        })
    }

    /// Where w has gathered most: among all states, or among those that it does not `drain`.
    fn suspect(&self, floor: f64, undrained: bool) -> Result<Option<u64>> {
        let (system, Some(w)) = (self.setting.system(), &self.w) else { return Ok(None) };
        let ArgMax(most) = system.engine.product(w, [], [&self.x], |flows, [], [x]| {
            let states = flows.inflow.iter().zip(flows.x).zip(flows.exit).zip(x);
            let gathered = |(((inflow, w), exit), x): (((&f64, &f64), &f64), &f64)| {
                let weight = (x + floor) * exit;
                if undrained && w * exit - inflow > SLACK * weight { 0.0 } else { w * exit + weight }
            };
            Ok(highest(system, flows.first, states.map(gathered).collect()))
        })?;
        Ok(most.map(|(state, _)| state))
    }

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

    /// If only one of x and w is in memory, makes it the one about to be swept: w if `proving`.
    fn keep_in_memory(&mut self, proving: bool) -> Result<()> {
        let misplaced = |w: &&mut Vector| w.is_on_disk() == proving && self.x.is_on_disk() != proving;
        let Some(w) = self.w.as_mut().filter(misplaced) else { return Ok(()) };
        self.setting.engine.zip([&mut self.x, w], [], |_, [x, w], []| {
            x.swap_with_slice(w);
            Ok(())
        })?;
        std::mem::swap(&mut self.x, w);
        Ok(())
    }
}

/// The largest positive score of a piece, among the states whose equations must hold.
fn highest(system: System<'_>, first: u64, mut scores: Vec<f64>) -> ArgMax {
    system.mask_exempt(first, &mut scores);
    let mut most = ArgMax::default();
    (first..).zip(scores).filter(|&(_, score)| score > 0.0).for_each(|found| most.merge(ArgMax(Some(found))));
    most
}

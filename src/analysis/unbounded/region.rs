//! The time spent in each state of a closed class, of many at once, or of a set before it is left.
//!
//! One excursion is enough unless the chain has wells: parts that it rarely leaves. Each well gets
//! a reference state, and each reference an excursion that ends at the next reference. Their flows
//! are the rates of a small chain, whose solution by elimination weighs the excursions.

use super::excursion::{Excursion, find_well};
use super::occupancy::{Occupancy, Term, Weight};
use super::pursuit::{Aim, Round, Trouble};
use super::setting::{Drive, LEVEL, Setting};
use crate::analysis::query::{Measure, Origin};
use crate::bounds::Bounds;
use crate::elimination::stationary_bounds;
use crate::engine::{Engine, StateSet, Sum, sum};
use crate::error::Result;
use crate::graph::ClosedClasses;
use crate::methods::linear::{Inlet, Solver};
use crate::states::StateFunction;
use std::sync::Arc;

/// Each reference costs a solve and two vectors.
const MOST_REFERENCES: usize = 48;

pub struct Region<'a> {
    engine: &'a Engine,
    /// All states if absent.
    states: Option<StateSet>,
    /// Where a set that is left starts, in it or not. Absent for closed classes.
    origin: Option<Origin<'a>>,
    /// Those of the last excursions; empty while a closed region has one excursion.
    references: Vec<u64>,
    excursions: Vec<Excursion<'a>>,
    /// Whether the graph is known to allow more references: one closed class, or none.
    pub divisible: bool,
}

impl<'a> Region<'a> {
    /// A closed class that holds `member`, or a whole chain that is hoped to have only one.
    pub fn closed(engine: &'a Engine, states: Option<StateSet>, member: u64) -> Result<Self> {
        let setting = Setting::new(engine, copy(engine, states.as_ref())?, Drive::References, &[(member, 1.0)]);
        let (excursions, divisible) = (vec![Excursion::new(setting)?], states.is_some());
        Ok(Self { engine, states, origin: None, references: Vec::new(), excursions, divisible })
    }

    /// The closed classes whose states are `states`.
    pub fn classes(engine: &'a Engine, states: StateSet, classes: Arc<ClosedClasses>) -> Result<Self> {
        let leaders = classes.leaders.iter().enumerate().filter(|&(_, state)| states.contains(state));
        let inlets = leaders.map(|(class, state)| Inlet { state, share: 1.0, class }).collect();
        let setting =
            Setting { inlets, classes: Some(classes), ..Setting::new(engine, Some(states), Drive::References, &[]) };
        let excursions = vec![Excursion::new(setting)?];
        Ok(Self { engine, states: None, origin: None, references: Vec::new(), excursions, divisible: false })
    }

    /// States that are all reached from `origin`, and are left for sure.
    pub fn transient(engine: &'a Engine, states: StateSet, origin: Origin<'a>) -> Result<Self> {
        let mut region = Self {
            engine,
            states: Some(states),
            origin: Some(origin),
            references: Vec::new(),
            excursions: Vec::new(),
            divisible: true,
        };
        region.divide()?;
        Ok(region)
    }

    /// The region's states other than its references.
    fn unreferenced(&self) -> Result<StateSet> {
        let mut states = self.engine.state_set()?;
        match &self.states {
            Some(members) => states.unite(members),
            None => states.complement(),
        }
        self.references.iter().for_each(|&reference| states.remove(reference));
        Ok(states)
    }

    /// Starts afresh with an excursion from the origin, and one from each reference.
    fn divide(&mut self) -> Result<()> {
        self.excursions.clear();
        let (engine, open) = (self.engine, self.unreferenced()?);
        if let Some(setting) = self.origin.map_or(Ok(None), |origin| from_origin(engine, origin, &open))? {
            self.excursions.push(Excursion::new(setting)?);
        }
        for &reference in &self.references {
            let mut active = open.duplicate(engine.context())?;
            active.insert(reference);
            let setting = Setting::new(engine, Some(active), Drive::References, &[(reference, 1.0)]);
            self.excursions.push(Excursion::new(Setting { restarts: true, ..setting })?);
        }
        Ok(())
    }

    pub fn improve(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Round> {
        let mut round = Round::default();
        let mut next = 0;
        while let Some(excursion) = self.excursions.get_mut(next) {
            let started = self.engine.passes();
            let (trouble, error) = (excursion.improve(solver, aim)?, excursion.error);
            if trouble.is_none() && !self.references.is_empty() {
                // The next excursion is likely to need as long.
                solver.pass_limit = solver.pass_limit.max(self.engine.passes() + 2 * (self.engine.passes() - started));
            }
            if let Some(state) = trouble.and_then(Trouble::suspect)
                && self.divisible
            {
                if self.add_reference(solver, state)? {
                    (round, next) = (Round::default(), 0);
                    continue;
                } else if trouble == Some(Trouble::Suspect(state)) {
                    continue;
                }
            }
            round.merge(Round { trouble, error });
            next += 1;
            if error.is_infinite() {
                break;
            }
        }
        Ok(round)
    }

    /// Gives the well that `suspect` leads to a reference, if there is such a well.
    fn add_reference(&mut self, solver: &mut Solver<'_>, suspect: u64) -> Result<bool> {
        let mut references = self.references.clone();
        if references.is_empty() && self.origin.is_none() {
            references.push(self.excursions[0].setting.inlets[0].state);
        }
        let mut open = self.unreferenced()?;
        references.iter().for_each(|&reference| open.remove(reference));
        if references.len() == MOST_REFERENCES || !open.contains(suspect) {
            return Ok(false);
        }
        let Some(well) = find_well(self.engine, solver, open, suspect)? else { return Ok(false) };
        references.push(well);
        solver.start_over();
        self.references = references;
        self.divide()?;
        Ok(true)
    }

    /// The weights that make the excursions add up to the time spent in each state: from the
    /// origin, or else up to a factor.
    fn weights(&self) -> Result<Vec<Bounds>> {
        let one = Bounds::exact(1.0);
        let own = |excursion: &Excursion<'_>| match excursion.setting.drive {
            Drive::Origin => excursion.per_start(),
            Drive::Gains(_) => Bounds::exact(LEVEL.recip()),
            Drive::References => one,
        };
        if self.references.is_empty() {
            return Ok(self.excursions.iter().map(own).collect());
        }
        // The last node stands for all states outside, from where the chain starts again.
        let count = self.references.len();
        let nodes = count + usize::from(self.origin.is_some());
        let mut boundary = self.unreferenced()?;
        boundary.complement();
        let outside = |first: u64, out: &mut [f64]| {
            let is_outside = |state| self.states.as_ref().is_some_and(|states| !states.contains(state));
            (first..).zip(out).for_each(|(state, out)| *out = f64::from(is_outside(state)));
            Ok(())
        };
        let mut rates = Vec::new();
        let (by_origin, by_reference) = self.excursions.split_at(self.excursions.len() - count);
        for node in 0..nodes {
            let excursion = if node < count { by_reference.get(node) } else { by_origin.first() };
            let terms = excursion.map(|excursion| excursion.term(Weight::Same(own(excursion))));
            let origin = self.origin.filter(|_| node == count).unwrap_or(Origin::States(&[]));
            let entries = Occupancy::new(self.engine, terms.into_iter().collect()).entries(&boundary, origin)?;
            let mut row: Vec<Bounds> =
                self.references.iter().map(|&to| entries.at(self.engine, to)).collect::<Result<_>>()?;
            if nodes > count {
                let measure = Measure { function: &outside as &dyn StateFunction, indicator: false };
                row.push(entries.occupancy(self.engine).integrals(&[measure], None)?[0].bounds);
            }
            row[node] = Bounds::default();
            rates.push(row);
        }
        let unknown = Bounds::new(0.0, 1.0, f64::INFINITY);
        let finite = rates.iter().flatten().all(|rate| rate.upper.is_finite());
        let shares = if finite { stationary_bounds(&rates) } else { vec![unknown; nodes] };
        let starts = shares.get(count).copied().unwrap_or(one);
        Ok(by_origin.iter().map(own).chain(shares[..count].iter().map(|&share| share / starts)).collect())
    }

    fn weighted(&self, weights: &[Bounds], factor: Bounds) -> Vec<Term<'_>> {
        self.excursions.iter().zip(weights).map(|(part, &weight)| part.term(Weight::Same(weight * factor))).collect()
    }

    /// The expected time in each state of a transient region.
    pub fn times(&self) -> Result<Occupancy<'_>> {
        Ok(Occupancy::new(self.engine, self.weighted(&self.weights()?, Bounds::exact(1.0))))
    }

    /// The long-run probabilities in a closed region, given each class's probability.
    pub fn probabilities(&self, of_class: &[Bounds]) -> Result<Vec<Term<'_>>> {
        let weights = self.weights()?;
        let times = Occupancy::new(self.engine, self.weighted(&weights, Bounds::exact(1.0)));
        let Some(classes) = &self.excursions[0].setting.classes else {
            return Ok(self.weighted(&weights, of_class[0] / times.integrals(&[], None)?[0].bounds));
        };
        let totals = times.by_class(classes, None)?;
        let mut weights = vec![Bounds::default(); totals.len()];
        for inlet in &self.excursions[0].setting.inlets {
            weights[inlet.class] = of_class[inlet.class] / totals[inlet.class];
        }
        Ok(vec![self.excursions[0].term(Weight::ByClass(classes.clone(), weights))])
    }
}

/// The system for the time spent in `open` from `origin`, unless nothing starts there.
fn from_origin<'a>(engine: &'a Engine, origin: Origin<'_>, open: &StateSet) -> Result<Option<Setting<'a>>> {
    let active = copy(engine, Some(open))?;
    Ok(match origin {
        Origin::States(states) => {
            let states: Vec<_> = states.iter().copied().filter(|&(state, _)| open.contains(state)).collect();
            (!states.is_empty()).then(|| Setting::new(engine, active, Drive::Origin, &states))
        }
        Origin::Vector(vector) => {
            let mut gains = engine.vector_on_disk()?;
            let total: Sum = engine.zip([&mut gains], [vector], |first, [gains], [probabilities]| {
                for ((state, gain), probability) in (first..).zip(&mut *gains).zip(probabilities) {
                    *gain = if open.contains(state) { LEVEL * probability } else { 0.0 };
                }
                Ok(sum(gains))
            })?;
            (total.total() > 0.0).then(|| Setting::new(engine, active, Drive::Gains(gains), &[]))
        }
    })
}

fn copy(engine: &Engine, states: Option<&StateSet>) -> Result<Option<StateSet>> {
    states.map(|states| states.duplicate(engine.context())).transpose()
}

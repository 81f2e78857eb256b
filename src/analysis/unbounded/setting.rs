//! The linear systems that the analyses are made of, and what a vector says about their flows.

use super::classes::{ByClass, Partition, inner};
use crate::engine::{ArgMax, Engine, Source, StateSet, Sum, Vector, sum};
use crate::error::Result;
use crate::graph::ClosedClasses;
use crate::methods::linear::{Inlet, Load, System, largest, within};
use std::sync::Arc;

/// Solutions are scaled to about 2^200, so that a share of 1e-300 is still far from underflow.
pub const LEVEL: f64 = f64::from_bits((1023 + 200) << 52);
const LOWEST_FLOOR: f64 = 1e-270;

/// What drives a system.
pub enum Drive {
    /// The flow out of one reference state in each class. The solution is the time spent in each
    /// state before a return, up to a factor.
    References,
    /// Flow that enters at the inlets. The solution is the time spent in each state before leaving,
    /// times the strength.
    Origin,
    /// A flow into each state.
    Gains(Vector),
}

pub struct Setting<'a> {
    pub engine: &'a Engine,
    pub active: Option<StateSet>,
    pub classes: Option<Arc<ClosedClasses>>,
    pub drive: Drive,
    pub inlets: Vec<Inlet>,
    pub restarts: bool,
}

impl<'a> Setting<'a> {
    /// A system of one class, with inlets at `states` in proportion to their numbers.
    pub fn new(engine: &'a Engine, active: Option<StateSet>, drive: Drive, states: &[(u64, f64)]) -> Self {
        let inlets = states.iter().map(|&(state, share)| Inlet { state, share, class: 0 }).collect();
        Self { engine, active, classes: None, drive, inlets, restarts: false }
    }

    pub fn system(&self) -> System<'_> {
        System {
            engine: self.engine,
            active: self.active.as_ref(),
            inlets: &self.inlets,
            shares: if self.is_from_origin() { self.inlets.iter().map(|inlet| inlet.share).sum() } else { 1.0 },
            referenced: matches!(self.drive, Drive::References),
            restarts: self.restarts,
        }
    }

    pub fn partition(&self) -> Partition<'_> {
        Partition(self.classes.as_deref())
    }

    pub fn is_from_origin(&self) -> bool {
        matches!(self.drive, Drive::Origin)
    }

    /// Whether no flow is lost, so that any state of a class can be its reference.
    pub fn is_closed(&self) -> bool {
        matches!(self.drive, Drive::References) && !self.restarts
    }

    pub fn load(&self) -> Load<'_> {
        match &self.drive {
            Drive::Origin if !self.restarts => Load { source: Source::None, supplies: vec![LEVEL] },
            Drive::Gains(vector) => Load { source: Source::Flow { vector, scale: 1.0 }, supplies: Vec::new() },
            _ => Load::default(),
        }
    }

    /// Whether the iteration's system is singular, with the solution as its null vector.
    pub fn is_singular(&self) -> bool {
        matches!(self.drive, Drive::References) || self.restarts
    }

    /// Another load for the same system. If that is singular, the `totals` that `source` puts into
    /// the classes are taken out at the inlets, which makes it consistent.
    pub fn balanced<'s>(&self, source: Source<'s>, totals: impl Iterator<Item = f64>) -> Load<'s> {
        Load { source, supplies: totals.filter(|_| self.is_singular()).map(|total| -total).collect() }
    }

    pub fn survey(&self, x: &Vector) -> Result<Survey> {
        let (system, partition) = (self.system(), self.partition());
        type Counts = (ByClass<(Sum, Sum, ArgMax)>, Sum, Sum, u64);
        let (classes, mass, inlet_flow, deadlocks): Counts = self.engine.product(
            x,
            [],
            [],
            #[inline(always)]
            |flows, [], []| {
                let (first, x) = (flows.first, flows.x);
                let mut members = vec![1.0; x.len()];
                system.mask(first, &mut members);
                let outflows: Vec<f64> = x.iter().zip(flows.exit).map(|(x, exit)| x * exit).collect();
                let mut classes = ByClass::default();
                for (class, stretch) in partition.stretches(first, x.len()) {
                    let (outflows, members) = (&outflows[stretch.clone()], &members[stretch.clone()]);
                    let most = largest(outflows.iter().copied());
                    let peak = outflows.iter().position(|&flow| flow == most && flow > 0.0);
                    let peak = ArgMax(peak.map(|at| (first + (stretch.start + at) as u64, most)));
                    classes.add(class, (inner(outflows, members), inner(&flows.exit[stretch], members), peak));
                }
                let inlets = within(system.inlets, |inlet| inlet.state, first, x.len());
                let inlet_flow = inlets.iter().map(|inlet| outflows[(inlet.state - first) as usize]).sum();
                let stuck =
                    flows.exit.iter().zip(&members).map(|(&exit, &member)| u64::from(exit == 0.0 && member > 0.0));
                Ok((classes, sum(x), Sum::of(inlet_flow), stuck.sum()))
            },
        )?;
        let flows =
            |(flow, exits, ArgMax(peak)): (Sum, Sum, _)| ClassFlows { flow: flow.total(), exits: exits.total(), peak };
        Ok(Survey {
            classes: classes.into_vec(partition.count()).into_iter().map(flows).collect(),
            mass: mass.total(),
            states: self.active.as_ref().map_or(self.engine.states(), StateSet::count) as f64,
            inlet_flow: inlet_flow.total(),
            has_deadlock: deadlocks > 0,
        })
    }

    /// Takes each class's busiest state as its reference.
    pub fn move_references(&mut self, survey: &Survey) {
        for inlet in &mut self.inlets {
            inlet.state = survey.classes[inlet.class].peak.map_or(inlet.state, |(state, _)| state);
        }
        self.inlets.sort_unstable_by_key(|inlet| inlet.state);
    }
}

pub struct ClassFlows {
    /// Σ x · d and Σ d.
    pub flow: f64,
    pub exits: f64,
    /// The state with the largest x · d, and that flow.
    pub peak: Option<(u64, f64)>,
}

/// Sums over the active states. They guide the proof, and are no part of it.
pub struct Survey {
    pub classes: Vec<ClassFlows>,
    pub mass: f64,
    states: f64,
    /// Σ x · d over the inlets.
    pub inlet_flow: f64,
    pub has_deadlock: bool,
}

impl Survey {
    pub fn flow(&self) -> f64 {
        self.classes.iter().map(|class| class.flow).sum()
    }

    pub fn peak_flow(&self) -> f64 {
        self.classes.iter().filter_map(|class| class.peak).map(|(_, flow)| flow).sum()
    }

    /// The floor η that adds at most `share` to the total mass and to the total flow.
    pub fn floor(&self, share: f64) -> f64 {
        let exits: f64 = self.classes.iter().map(|class| class.exits).sum();
        (share * (self.flow() / exits).min(self.mass / self.states)).max(LOWEST_FLOOR)
    }
}

//! The linear systems that the analyses are made of, and what a vector says about their flows.

use super::classes::{ByClass, Partition, inner};
use crate::engine::{ArgMax, Engine, Resumable, Source, StateSet, Sum, Vector, sum};
use crate::error::Result;
use crate::graph::ClosedClasses;
use crate::methods::linear::{Floor, Inlet, Load, System, largest, within};
use rustc_hash::FxHasher;
use std::hash::Hasher;
use std::sync::Arc;

/// Solutions are scaled to about 2^200, so that a share of 1e-300 is still far from underflow.
pub const LEVEL: f64 = f64::from_bits((1023 + 200) << 52);
const LOWEST_FLOOR: f64 = 1e-270;
/// Values for each state say nothing about how long a stay is.
const PRESUMED_JUMPS: f64 = 100.0;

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

    /// The checkpoint's record of one of the system's vectors.
    pub fn record(&self, vector: &'static str) -> Resumable<'a> {
        self.engine.resumable(|| {
            // Whatever is restored is only a guess, so a digest need not tell all systems apart.
            let active = self.active.as_ref().map(|active| {
                let bytes = (0..self.engine.states() as i64).step_by(8).map(|first| active.lanes(first));
                bytes
                    .fold(FxHasher::default(), |mut digest, byte| {
                        digest.write_u8(byte);
                        digest
                    })
                    .finish()
            });
            let inlets = self.inlets.iter().filter(|_| !self.is_closed()).map(|inlet| (inlet.state, inlet.share));
            let gains = match &self.drive {
                Drive::Gains(gains) => self.engine.zip([], [gains], |_, [], [gains]| Ok(sum(gains))).ok(),
                _ => None,
            };
            (vector, active, self.is_from_origin(), inlets.collect::<Vec<_>>(), gains)
        })
    }

    /// Surveys `x`, whose inlets have this `strength`.
    pub fn survey(&self, x: &Vector, floor: Floor, strength: f64) -> Result<Survey> {
        let (system, partition) = (self.system(), self.partition());
        type Counts = (ByClass<(Sum, ArgMax)>, (Sum, Sum, Sum), Sum, u64);
        let (classes, (mass, flow, exits), inlet_flow, deadlocks): Counts = self.engine.zip_exits(
            x,
            #[inline(always)]
            |first, x, exits| {
                let absorbing: u64 = exits.iter().map(|&exit| u64::from(exit == 0.0)).sum();
                let mut exits = exits.to_vec();
                system.mask(first, &mut exits);
                let outflows: Vec<f64> = x.iter().zip(&exits).map(|(x, exit)| x * exit).collect();
                let raised: Vec<f64> = x.iter().map(|&x| floor.raise(x)).collect();
                let mut classes = ByClass::default();
                for (class, stretch) in partition.stretches(first, x.len()) {
                    let outflows = &outflows[stretch.clone()];
                    let most = largest(outflows.iter().copied());
                    let peak = outflows.iter().position(|&flow| flow == most).filter(|_| most > 0.0);
                    let peak = ArgMax(peak.map(|at| (first + (stretch.start + at) as u64, most)));
                    classes.add(class, (inner(&raised[stretch.clone()], &exits[stretch]), peak));
                }
                let inlets = within(system.inlets, |inlet| inlet.state, first, x.len());
                let inlet_flow = inlets.iter().map(|inlet| outflows[(inlet.state - first) as usize]).sum();
                let deadlocks = if system.active.is_none() { absorbing } else { 0 };
                Ok((classes, (sum(x), sum(&outflows), sum(&exits)), Sum::of(inlet_flow), deadlocks))
            },
        )?;
        let class = |(weight, ArgMax(peak)): (Sum, _)| ClassFlows { weight: weight.total(), peak };
        let classes: Vec<_> = classes.into_vec(partition.count()).into_iter().map(class).collect();
        let lost = strength * system.shares;
        let renewals = match self.drive {
            Drive::References if self.is_closed() => {
                classes.iter().filter_map(|class| class.peak).map(|(_, flow)| flow).sum()
            }
            Drive::References => inlet_flow.total(),
            Drive::Origin => lost,
            Drive::Gains(_) => flow.total() / PRESUMED_JUMPS,
        };
        let states = self.active.as_ref().map_or(self.engine.states(), StateSet::count) as f64;
        let mean = (flow.total() / exits.total()).min(mass.total() / states);
        Ok(Survey {
            classes,
            mass: mass.total(),
            flow: flow.total(),
            lost,
            mean,
            renewals,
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
    /// Σ u, for the floor given.
    pub weight: f64,
    /// The state with the largest x · d, and that flow.
    pub peak: Option<(u64, f64)>,
}

/// Sums over the active states. They guide the proof, and are no part of it.
pub struct Survey {
    pub classes: Vec<ClassFlows>,
    pub mass: f64,
    /// Σ x · d, and the part of it that is lost.
    flow: f64,
    lost: f64,
    /// An entry that, in every state, would have no more than the mass and the flow of x.
    mean: f64,
    /// The flow from the origin, or through the best references.
    pub renewals: f64,
    /// Σ x · d over the inlets.
    pub inlet_flow: f64,
    pub has_deadlock: bool,
}

impl Survey {
    /// Σ u in each class.
    pub fn weights(&self) -> Vec<f64> {
        self.classes.iter().map(|class| class.weight).collect()
    }

    /// The jumps from one renewal to the next, which is about w / x.
    pub fn jumps(&self) -> f64 {
        self.flow / self.renewals
    }

    /// The height of a floor that adds `share` to the totals. What is lost has to be known
    /// relatively, so the floor lies below that too.
    pub fn floor(&self, share: f64) -> f64 {
        let lost = if self.lost > 0.0 { (self.lost / self.flow).min(1.0) } else { 1.0 };
        (share * lost * self.mean).max(LOWEST_FLOOR)
    }
}

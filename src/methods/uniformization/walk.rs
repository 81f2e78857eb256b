//! The two vectors of an expansion, stepped in the norm of their dynamics.

use super::{Dynamics, Probe, Slack, Start};
use crate::engine::{Iterates, Max, Observe, Recurrence, Stepped, Sum, Vector};
use crate::error::Result;

/// The numbers in one step: next = (x·(Q + rate·I))·gain − memory·previous.
pub struct Coefficients {
    pub rate: f64,
    pub gain: f64,
    pub memory: f64,
    /// The norm of what may be dropped for being small.
    pub negligible: f64,
}

pub struct Walk<'a> {
    dynamics: Dynamics<'a>,
    pub iterates: Iterates,
    /// At least the norm of the start.
    pub norm: f64,
}

/// The largest exit rate of a state that starts with more than `least` mass, and of any that moves.
pub fn exit_rates(dynamics: &Dynamics<'_>, start: Start<'_>, least: f64) -> Result<[f64; 2]> {
    let Dynamics { engine, moving, .. } = *dynamics;
    let (held, any): (Max, Max) = engine.visit([&start.load(dynamics)?], [], |tile, [x], []| {
        let largest = |counts: &dyn Fn(u64) -> bool| {
            Max(tile.columns().filter(|&state| counts(state)).map(|state| tile.exit_rate(state)).fold(0.0, f64::max))
        };
        let holds_mass = tile.columns().fold(false, |any, state| any | (x.at(state) > least));
        let held = if holds_mass { largest(&|state| x.at(state) > least) } else { Max(0.0) };
        Ok((held, moving.map_or(Max(engine.matrix().largest_exit_rate()), |set| largest(&|state| set.contains(state)))))
    })?;
    Ok([held.0, any.0])
}

impl<'a> Walk<'a> {
    /// Also gives the slack of its first vector, which lacks the mass in states faster than `rate`.
    pub fn new(dynamics: Dynamics<'a>, start: Start<'_>, rate: f64) -> Result<(Self, Slack)> {
        let engine = dynamics.engine;
        let mut first = start.load(&dynamics)?;
        let mut dropped = Sum::default();
        if rate < engine.matrix().largest_exit_rate() && !dynamics.backward {
            dropped = engine.visit([], [&mut first], |tile, [], [x]| {
                let mut dropped = Sum::default();
                if x.iter().fold(false, |any, &value| any | (value != 0.0)) {
                    let fast = x.iter_mut().zip(tile.columns()).filter(|(_, state)| tile.exit_rate(*state) > rate);
                    fast.for_each(|(value, _)| dropped.add(std::mem::take(value)));
                }
                Ok(dropped)
            })?;
        }
        let slack = Slack::new(0.0, 0.0, 2.0 * dropped.total()).after(start.slack(), 1.0);
        Ok((Self { dynamics, iterates: engine.iterates(first)?, norm: start.norm(&dynamics)?.upper }, slack))
    }

    /// Adds the previous and the current vector to `sums`, reads `probes` from the current one, and steps.
    pub fn step(
        &mut self,
        &Coefficients { rate, gain, memory, negligible }: &Coefficients,
        sums: Vec<(&mut Vector, [f64; 2])>,
        probes: &[Probe<'_>],
    ) -> Result<Stepped<Vec<(Sum, Sum)>>> {
        let Dynamics { engine, moving, backward } = self.dynamics;
        let sharers = if backward { 1 } else { engine.matrix().tiling().tiles() };
        let recurrence =
            Recurrence { rate, gain, memory, moving, hold: backward, negligible: negligible / (2 * sharers) as f64 };
        let observe =
            |first, x: &[f64], inflow: &[f64]| probes.iter().map(|probe| probe.observe(first, x, inflow)).collect();
        let observe = (!probes.is_empty()).then_some(&observe as Observe<'_, Vec<(Sum, Sum)>>);
        let mut stepped = engine.recur(&recurrence, &mut self.iterates, sums, observe)?;
        stepped.observed.resize(probes.len(), Default::default());
        if backward {
            // Only rounding can raise the largest entry, and no run is long enough to double it.
            stepped.kept = stepped.kept.min(2.0 * self.norm);
            stepped.negligible = stepped.negligible.min(negligible);
        }
        Ok(stepped)
    }
}

//! The two vectors of an expansion, stepped in the norm of their dynamics.

use super::{Dynamics, Probe, Start};
use crate::engine::{Iterates, Max, Observe, Recurrence, Stepped, Sum, Tally, Vector};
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
    iterates: Iterates,
    /// At least the norm of the start.
    pub norm: f64,
}

impl<'a> Walk<'a> {
    pub fn new(dynamics: Dynamics<'a>, start: Start<'_>) -> Result<Self> {
        let iterates = dynamics.engine.iterates(start.load(&dynamics)?)?;
        Ok(Self { dynamics, iterates, norm: start.norm(&dynamics)?.upper })
    }

    /// The largest exit rate of a state that holds mass, and of any state that moves.
    pub fn exit_rates(&self) -> Result<[f64; 2]> {
        let Dynamics { engine, moving, .. } = self.dynamics;
        let (held, any): (Max, Max) = engine.visit([self.iterates.current()], [], |tile, [x], []| {
            let mut largest = (Max(0.0), Max(if moving.is_some() { 0.0 } else { engine.matrix().largest_exit_rate() }));
            for state in tile.columns().filter(|&state| x.at(state) != 0.0) {
                largest.0.merge(Max(tile.exit_rate(state)));
            }
            if let Some(moving) = moving {
                tile.columns()
                    .filter(|&state| moving.contains(state))
                    .for_each(|state| largest.1.merge(Max(tile.exit_rate(state))));
            }
            Ok(largest)
        })?;
        Ok([held.0, any.0])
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

//! The two vectors of an expansion, stepped in the norm of their dynamics.

use super::Dynamics;
use crate::engine::{Gauge, Iterates, Max, Recurrence, Shortcuts, Stepped, Vector};
use crate::error::Result;
use crate::simd::LANES;
use std::sync::Arc;

/// The numbers in one step: next = (x·(Q + rate·I))·gain − memory·previous.
pub struct Coefficients {
    pub rate: f64,
    pub gain: f64,
    pub memory: f64,
    /// The most that may be dropped for being small, in the norm.
    pub negligible: f64,
    /// As in `Recurrence`.
    pub is_long: bool,
}

pub struct Walk<'a> {
    dynamics: Dynamics<'a>,
    pub iterates: Iterates,
    /// At least the norm of the start.
    pub norm: f64,
}

/// The largest exit rate of a state that holds something at the start, and of any that moves.
pub fn exit_rates(dynamics: &Dynamics<'_>, start: &Vector) -> Result<[f64; 2]> {
    let Dynamics { engine, moving, .. } = *dynamics;
    let (held, any): (Max, Max) = engine.zip_exits(
        start,
        #[inline(always)]
        |first, x, exits| {
            let mut largest = [[0f64; LANES]; 2];
            for (at, (x, exits)) in x.chunks(LANES).zip(exits.chunks(LANES)).enumerate() {
                let moves = moving.map_or(u8::MAX, |set| set.lanes((first + (at * LANES) as u64) as i64));
                for (lane, (&x, &exit)) in x.iter().zip(exits).enumerate() {
                    largest[0][lane] = largest[0][lane].max(if x != 0.0 { exit } else { 0.0 });
                    largest[1][lane] = largest[1][lane].max(if moves >> lane & 1 != 0 { exit } else { 0.0 });
                }
            }
            Ok(largest.map(|lanes| Max(lanes.into_iter().fold(0.0, f64::max))).into())
        },
    )?;
    Ok([held.0, any.0])
}

impl<'a> Walk<'a> {
    /// From the vector `first`, which has at most this norm.
    pub fn new(dynamics: Dynamics<'a>, first: Vector, norm: f64, shortcuts: Arc<Shortcuts>) -> Result<Self> {
        Ok(Self { dynamics, iterates: dynamics.engine.iterates(first, shortcuts)?, norm })
    }

    /// Reads `gauges` from the current vector, steps, and adds the last three vectors to `sums`.
    pub fn step(
        &mut self,
        &Coefficients { rate, gain, memory, negligible, is_long }: &Coefficients,
        sums: Vec<(&mut Vector, [f64; 3])>,
        gauges: &[Gauge<'_>],
    ) -> Result<Stepped> {
        let Dynamics { engine, moving, backward } = self.dynamics;
        let floor = if backward { negligible } else { negligible / engine.states() as f64 };
        let recurrence = Recurrence { rate, gain, memory, moving, hold: backward, floor, is_long };
        let mut stepped = engine.recur(&recurrence, &mut self.iterates, sums, gauges)?;
        if backward {
            // Only rounding can raise the largest entry, and no run is long enough to double it.
            stepped.kept = stepped.kept.min(2.0 * self.norm);
            stepped.negligible = stepped.negligible.min(floor);
        }
        Ok(stepped)
    }
}

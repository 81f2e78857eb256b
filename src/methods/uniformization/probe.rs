//! Numbers read from the vector. Each is a pair of non-negative parts, so that nothing cancels.

use super::{Dynamics, Moment, Start, UNDERFLOW};
use crate::bounds::{Bounds, add_up, gamma, mul_up};
use crate::engine::{StateSet, Sum, dot};
use crate::error::Result;
use crate::states::StateFunction;

/// How a measure is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reading {
    /// Its expectation at the time.
    Instant,
    /// Its expectation integrated from 0 to the time.
    Cumulative,
}

pub type Parts = [Bounds; 2];

/// A function f of the state, split into max(f, 0) and max(−f, 0), or if it is an indicator into
/// f and 1 − f.
#[derive(Clone, Copy)]
pub struct Values<'a> {
    pub function: &'a dyn StateFunction,
    pub indicator: bool,
    /// The largest value of each part.
    pub tops: [f64; 2],
}

impl Values<'_> {
    /// One part of a value of f.
    #[inline(always)]
    pub fn part(&self, side: usize, value: f64) -> f64 {
        let offset = if side == 1 && self.indicator { 1.0 } else { 0.0 };
        (if side == 0 { value } else { offset - value }).max(0.0)
    }

    fn dots(&self, first: u64, x: &[f64]) -> Result<(Sum, Sum)> {
        let mut sums = [Sum::default(); 2];
        if x.iter().all(|&value| value == 0.0) {
            return Ok(sums.into());
        }
        let mut values = vec![0.0; x.len()];
        self.function.fill(first, &mut values)?;
        if self.tops[1] > 0.0 {
            sums[1] = dot(x, &values.iter().map(|&value| self.part(1, value)).collect::<Vec<_>>());
            values.iter_mut().for_each(|value| *value = self.part(0, *value));
        }
        sums[0] = dot(x, &values);
        Ok(sums.into())
    }

    /// The expectations of the parts under the vector, exact where the arithmetic is.
    pub fn at(&self, dynamics: &Dynamics<'_>, start: Start<'_>) -> Result<Parts> {
        match start {
            Start::States(states) => states.iter().try_fold(Parts::default(), |parts, &(state, probability)| {
                let mut value = [0.0];
                self.function.fill(state, &mut value)?;
                let term = |side| Bounds::exact(probability) * Bounds::exact(self.part(side, value[0]));
                Ok([0, 1].map(|side| parts[side] + term(side)))
            }),
            Start::Vector(vector, slack) => {
                let sums: [Sum; 2] = dynamics.engine.zip([], [vector], |first, [], [x]| self.dots(first, x))?.into();
                let underflow = if self.indicator { 0.0 } else { dynamics.underflow() };
                let computed = sums.map(|sum| rounded(sum.total(), Sum::ROUNDINGS, underflow));
                Ok([0, 1].map(|side| slack.apply(computed[side], self.tops[side])))
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Probe<'a> {
    Expectation(Values<'a>, Reading),
    /// The mass that has gone from the moving states into each of two sets outside them.
    Exits([&'a StateSet; 2]),
}

/// Groups of eight states that `masked_sum` adds without compensation.
const STRETCH: usize = 32;

impl Probe<'_> {
    pub fn reading(&self) -> Reading {
        match self {
            Self::Expectation(_, reading) => *reading,
            Self::Exits(_) => Reading::Cumulative,
        }
    }

    /// What a piece of a vector x adds to each part. `inflow` is that piece of xA.
    pub(super) fn observe(&self, first: u64, x: &[f64], inflow: &[f64]) -> Result<(Sum, Sum)> {
        match self {
            Self::Expectation(values, _) => values.dots(first, x),
            Self::Exits(sets) => Ok(sets.map(|set| masked_sum(set, first, inflow)).into()),
        }
    }

    /// The roundings in a total of what `observe` gives.
    pub(super) fn roundings(&self, dynamics: &Dynamics<'_>) -> u64 {
        match self {
            Self::Expectation(..) => Sum::ROUNDINGS,
            Self::Exits(_) => dynamics.engine.product_roundings() + STRETCH as u64 + 3,
        }
    }

    /// The most that a unit of mass adds to each part.
    pub fn tops(&self) -> [f64; 2] {
        match self {
            Self::Expectation(values, _) => values.tops,
            Self::Exits(_) => [1.0; 2],
        }
    }

    pub(super) fn read(&self, dynamics: &Dynamics<'_>, moment: &Moment) -> Result<Parts> {
        let estimate = if self.reading() == Reading::Instant { &moment.instant } else { &moment.integral };
        let estimate = estimate.as_ref().expect("a moment holds the vectors that its task needs");
        if let Self::Expectation(values, _) = self {
            return values.at(dynamics, estimate.as_start());
        }
        let sums: [Sum; 2] = dynamics
            .engine
            .product(&estimate.vector, [], [], |flows, [], []| self.observe(flows.first, flows.x, flows.inflow))?
            .into();
        let computed = sums.map(|sum| rounded(sum.total(), self.roundings(dynamics), dynamics.underflow()));
        Ok(computed.map(|part| moment.exits.apply(part, 1.0)))
    }
}

/// Bounds on a sum of non-negative terms that came out as `total`.
fn rounded(total: f64, roundings: u64, underflow: f64) -> Bounds {
    if total == f64::INFINITY {
        return Bounds::new(f64::MAX / 2.0, total, total);
    }
    let underflow = if underflow > 0.0 { underflow + UNDERFLOW } else { 0.0 };
    Bounds::around(total, add_up(mul_up(total, gamma(roundings + 1)), underflow))
}

/// The sum of the values whose states are in `set`.
fn masked_sum(set: &StateSet, first: u64, values: &[f64]) -> Sum {
    let mut total = Sum::default();
    for (stretch, first) in values.chunks(8 * STRETCH).zip((first..).step_by(8 * STRETCH)) {
        let mut lanes = [0.0; 8];
        for (group, first) in stretch.chunks(8).zip((first..).step_by(8)) {
            let members = set.lanes(first as i64);
            if members != 0 {
                for (lane, (sum, value)) in lanes.iter_mut().zip(group).enumerate() {
                    *sum += if members >> lane & 1 != 0 { *value } else { 0.0 };
                }
            }
        }
        lanes.into_iter().filter(|&lane| lane != 0.0).for_each(|lane| total.add(lane));
    }
    total
}

//! Numbers read from the vector. Each is a pair of non-negative parts, so that nothing cancels.

use super::{Dynamics, Moment, Start, UNDERFLOW};
use crate::bounds::{Bounds, add_up, gamma, mul_up};
use crate::engine::{Gauge, StateSet, Sum, dot};
use crate::error::Result;
use crate::simd::vectorised;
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
    /// The same two parts, if they are at hand for reading at every step.
    pub gauge: Option<Gauge<'a>>,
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
        vectorised(
            #[inline(always)]
            || {
                if self.tops[1] > 0.0 {
                    let mut others = values.clone();
                    others.iter_mut().for_each(|value| *value = self.part(1, *value));
                    values.iter_mut().for_each(|value| *value = self.part(0, *value));
                    sums[1] = dot(x, &others);
                }
                sums[0] = dot(x, &values);
            },
        );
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

impl<'a> Probe<'a> {
    pub fn reading(&self) -> Reading {
        match self {
            Self::Expectation(_, reading) => *reading,
            Self::Exits(_) => Reading::Cumulative,
        }
    }

    pub(super) fn gauge(&self) -> Option<Gauge<'a>> {
        match *self {
            Self::Expectation(values, _) => values.gauge,
            Self::Exits(sets) => Some(Gauge::Entries(sets)),
        }
    }

    /// The roundings in what its gauge reads.
    pub(super) fn roundings(&self, dynamics: &Dynamics<'_>) -> u64 {
        Gauge::ROUNDINGS + if matches!(self, Self::Exits(_)) { dynamics.engine.product_roundings() } else { 0 }
    }

    /// The most that a unit of mass adds to each part.
    pub fn tops(&self) -> [f64; 2] {
        match self {
            Self::Expectation(values, _) => values.tops,
            Self::Exits(sets) => sets.map(|set| f64::from(u8::from(!set.is_empty()))),
        }
    }

    pub(super) fn read(&self, dynamics: &Dynamics<'_>, moment: &Moment) -> Result<Parts> {
        let estimate = if self.reading() == Reading::Instant { &moment.instant } else { &moment.integral };
        let estimate = estimate.as_ref().expect("a moment holds the vectors that its task needs");
        let sums: [Sum; 2] = match *self {
            Self::Expectation(values, _) => return values.at(dynamics, estimate.as_start()),
            Self::Exits(sets) => dynamics.engine.entries(&estimate.vector, sets)?.into(),
        };
        let computed = sums.map(|sum| rounded(sum.total(), self.roundings(dynamics), dynamics.underflow()));
        let tops = self.tops();
        Ok([0, 1].map(|side| moment.exits.apply(computed[side], tops[side])))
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

//! Numbers read from the vector. Each is a pair of non-negative parts, so that nothing cancels.

use super::{Dynamics, Moment, Start, UNDERFLOW};
use crate::bounds::{Bounds, add_up, gamma, mul_up};
use crate::engine::{StateSet, Sum, dot};
use crate::error::Result;
use crate::simd::{Kernel, LANES, Level, Simd, vectorised};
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

/// Groups of eight states that `MaskedSum` adds without compensation.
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
            Self::Exits(sets) => {
                Ok(sets.map(|set| Level::widest().run(MaskedSum { set, first, values: inflow })).into())
            }
        }
    }

    /// The roundings in a total of what `observe` gives.
    pub(super) fn roundings(&self, dynamics: &Dynamics<'_>) -> u64 {
        match self {
            Self::Expectation(..) => Sum::ROUNDINGS,
            Self::Exits(_) => dynamics.engine.product_roundings() + (STRETCH + LANES) as u64 + 3,
        }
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
        if let Self::Expectation(values, _) = self {
            return values.at(dynamics, estimate.as_start());
        }
        let sums: [Sum; 2] = dynamics
            .engine
            .product(&estimate.vector, [], [], |flows, [], []| self.observe(flows.first, flows.x, flows.inflow))?
            .into();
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

/// The sum of the values whose states are in `set`.
struct MaskedSum<'a> {
    set: &'a StateSet,
    first: u64,
    values: &'a [f64],
}

impl Kernel for MaskedSum<'_> {
    type Output = Sum;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Sum {
        let (groups, rest) = self.values.as_chunks::<LANES>();
        let (mut total, mut state) = (Sum::default(), self.first);
        for stretch in groups.chunks(STRETCH) {
            let mut lanes = simd.splat(0.0);
            for group in stretch {
                lanes = simd.add(lanes, simd.keep(self.set.lanes(state as i64), simd.pack(*group)));
                state += LANES as u64;
            }
            total.add(simd.unpack(lanes).iter().sum());
        }
        rest.iter()
            .zip(state..)
            .filter(|(_, state)| self.set.contains(*state))
            .for_each(|(&value, _)| total.add(value));
        total
    }
}

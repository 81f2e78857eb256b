//! A vector that stands for a true one, and how far apart the two can be.

use super::Dynamics;
use crate::bounds::{Bounds, add_down, add_up, gamma, mul_up, two_sum};
use crate::engine::{Engine, Max, Sum, Vector, sum};
use crate::error::Result;
use serde::{Deserialize, Serialize};

/// For a computed vector v ≥ 0 and the true vector p, state by state,
///
/// factor.lower · v − a ≤ p ≤ factor.upper · v + b,
///
/// for some a, b ≥ 0 with ‖a‖ ≤ surplus and ‖b‖ ≤ missing.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Slack {
    /// Holds 1, and is not negative.
    pub factor: Bounds,
    pub surplus: f64,
    pub missing: f64,
}

impl Slack {
    pub const NONE: Self = Self { factor: Bounds::exact(1.0), surplus: 0.0, missing: 0.0 };

    pub fn new(relative: f64, surplus: f64, missing: f64) -> Self {
        Self { factor: Bounds::around(1.0, relative).within(0.0, f64::INFINITY), surplus, missing }
    }

    /// The slack of a result whose input had the slack `earlier`, under a non-negative linear map
    /// that multiplies norms by at most `gain`.
    pub fn after(self, earlier: Self, gain: f64) -> Self {
        let both = |own, inherited| add_up(mul_up(own, earlier.factor.upper), mul_up(inherited, gain));
        Self {
            factor: self.factor * earlier.factor,
            surplus: both(self.surplus, earlier.surplus),
            missing: both(self.missing, earlier.missing),
        }
    }

    /// The slack of the integral over `duration`, if this one holds throughout.
    pub fn over(self, duration: f64) -> Self {
        Self { surplus: mul_up(self.surplus, duration), missing: mul_up(self.missing, duration), ..self }
    }

    /// With one more absolute error, of either sign.
    pub fn plus(self, error: f64) -> Self {
        Self { surplus: add_up(self.surplus, error), missing: add_up(self.missing, error), ..self }
    }

    /// A slack that holds for a sum of two vectors, and for entries taken from either.
    pub fn either(self, other: Self) -> Self {
        Self {
            factor: Bounds { value: 1.0, ..self.factor.hull(other.factor) },
            surplus: add_up(self.surplus, other.surplus),
            missing: add_up(self.missing, other.missing),
        }
    }

    pub fn absolute(self) -> f64 {
        self.surplus.max(self.missing)
    }

    /// Bounds on p·f from bounds on v·f, for a function with values from 0 to `top`.
    pub fn apply(self, computed: Bounds, top: f64) -> Bounds {
        if top == 0.0 {
            return Bounds::exact(0.0);
        }
        let scaled = computed * self.factor;
        let lower = add_down(scaled.lower, -mul_up(self.surplus, top)).max(0.0);
        Bounds::new(lower, scaled.value, add_up(scaled.upper, mul_up(self.missing, top)))
    }
}

pub struct Estimate {
    pub vector: Vector,
    pub slack: Slack,
}

impl Estimate {
    pub fn as_start(&self) -> Start<'_> {
        Start::Vector(&self.vector, self.slack)
    }

    pub fn duplicate(&self, engine: &Engine) -> Result<Self> {
        let mut vector = engine.vector()?;
        self.as_start().copy_to(engine, &mut vector)?;
        Ok(Self { vector, slack: self.slack })
    }

    pub fn add(&mut self, engine: &Engine, other: &Self) -> Result<()> {
        engine.zip([&mut self.vector], [&other.vector], |_, [sums], [terms]| {
            sums.iter_mut().zip(terms).for_each(|(sum, term)| *sum += term);
            Ok(())
        })?;
        self.slack = Slack::new(gamma(1), 0.0, 0.0).after(self.slack.either(other.slack), 1.0);
        Ok(())
    }
}

/// The vector at the start of a leg.
#[derive(Clone, Copy)]
pub enum Start<'a> {
    /// Exact values, by ascending state.
    States(&'a [(u64, f64)]),
    Vector(&'a Vector, Slack),
}

impl Start<'_> {
    pub fn slack(self) -> Slack {
        match self {
            Self::States(_) => Slack::NONE,
            Self::Vector(_, slack) => slack,
        }
    }

    /// Bounds on the norm of the computed vector.
    pub fn norm(self, dynamics: &Dynamics<'_>) -> Result<Bounds> {
        let engine = dynamics.engine;
        Ok(match self {
            Self::States(states) => {
                let add = |(high, low): (f64, Bounds), &(_, value): &(u64, f64)| {
                    let (high, remainder) = two_sum(high, value);
                    (high, low + Bounds::exact(remainder))
                };
                let (high, low) = states.iter().fold(Default::default(), add);
                Bounds::exact(high) + low
            }
            Self::Vector(vector, _) if dynamics.backward => {
                let largest = |_, []: [&mut [f64]; 0], [x]: [&[f64]; 1]| Ok(Max(x.iter().fold(0.0, |a, &b| b.max(a))));
                Bounds::exact(engine.zip([], [vector], largest)?.0)
            }
            Self::Vector(vector, _) => {
                let total = engine.zip([], [vector], |_, [], [x]| Ok(sum(x)))?.total();
                Bounds::exact(total).widened(gamma(Sum::ROUNDINGS + 1))
            }
        })
    }

    /// Writes the vector over one that holds zeros. Zeros are left alone, so that they take no memory.
    fn copy_to(self, engine: &Engine, out: &mut Vector) -> Result<()> {
        match self {
            Self::States(states) => states.iter().try_for_each(|&(state, value)| engine.set(out, state, value)),
            Self::Vector(vector, _) => engine.zip([out], [vector], |_, [out], [x]| {
                if x.iter().any(|&value| value != 0.0) {
                    out.copy_from_slice(x);
                }
                Ok(())
            }),
        }
    }

    /// A copy without the mass that lies outside the moving states.
    pub fn load(self, dynamics: &Dynamics<'_>) -> Result<Vector> {
        let engine = dynamics.engine;
        let mut vector = engine.vector()?;
        self.copy_to(engine, &mut vector)?;
        if let Some(moving) = dynamics.moving.filter(|_| !dynamics.backward) {
            engine.zip([&mut vector], [], |first, [x], []| {
                let outside = x.iter_mut().zip(first..).filter(|(x, state)| **x != 0.0 && !moving.contains(*state));
                outside.for_each(|(x, _)| *x = 0.0);
                Ok(())
            })?;
        }
        Ok(vector)
    }
}

//! A non-negative number of any size, with a bound on its error.

use super::Wide;
use crate::bounds::Bounds;
use std::ops::{Add, Mul};

/// A number from (value − absolute) · e^−relative to (value + absolute) · e^relative.
///
/// The operations leave out their own rounding errors, which `to_bounds` covers all at once.
#[derive(Clone, Copy, Debug, Default)]
pub struct Magnitude {
    pub value: Wide,
    pub relative: f64,
    pub absolute: Wide,
}

impl Magnitude {
    pub const fn exact(value: Wide) -> Self {
        Self { value, relative: 0.0, absolute: Wide::ZERO }
    }

    /// Whether the number is known to be exactly zero.
    pub fn is_zero(self) -> bool {
        self.value.is_zero() && self.absolute.is_zero()
    }

    /// One over a number whose value is positive.
    pub fn reciprocal(self) -> Self {
        let value = self.value.reciprocal();
        // Up to a half, 1 − share is above e^(−2 · share).
        let share = (self.absolute * value).to_f64();
        let relative = if share <= 0.5 { self.relative + 2.0 * share } else { f64::INFINITY };
        Self { value, relative, absolute: Wide::ZERO }
    }

    pub fn to_bounds(self) -> Bounds {
        if self.is_zero() {
            return Bounds::exact(0.0);
        }
        if self.relative > 0.5 {
            return Bounds::new(0.0, self.value.to_f64(), f64::INFINITY);
        }
        let relative = 1.001 * self.relative * (1.0 + self.relative) + 4.0 * Wide::ROUNDOFF;
        let mut bounds = self.value.to_bounds();
        if !self.absolute.is_zero() {
            bounds = bounds + Bounds::around(0.0, self.absolute.shifted(1).to_bounds().upper);
        }
        bounds.widened(relative).within(0.0, f64::INFINITY)
    }
}

impl Add for Magnitude {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            value: self.value + other.value,
            relative: self.relative.max(other.relative),
            absolute: self.absolute + other.absolute,
        }
    }
}

impl Mul for Magnitude {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self {
            value: self.value * other.value,
            relative: self.relative + other.relative,
            absolute: self.absolute * (other.value + other.absolute) + self.value * other.absolute,
        }
    }
}

//! Non-negative numbers with 128 bits of mantissa, and an exponent that cannot run out.

use crate::bounds::Bounds;
use bytemuck::{Pod, Zeroable};
use std::ops::{Add, AddAssign, Mul};

/// `mantissa · 2^(exponent − 127)`. Unless the number is zero, the mantissa's top bit is set.
///
/// Each operation errs by less than 2^-118, relatively.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Wide {
    high: u64,
    low: u64,
    exponent: i64,
}

impl Wide {
    pub const ZERO: Self = Self { high: 0, low: 0, exponent: 0 };
    pub const ONE: Self = Self { high: 1 << 63, low: 0, exponent: 0 };
    /// At least the relative error of any 2^38 operations in a row: 2^-80.
    pub const ROUNDOFF: f64 = power_of_two(-80);

    #[inline]
    fn new(mantissa: u128, exponent: i64) -> Self {
        Self { high: (mantissa >> 64) as u64, low: mantissa as u64, exponent }
    }

    #[inline]
    fn mantissa(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }

    #[inline]
    pub fn is_zero(self) -> bool {
        self.high == 0
    }

    /// The least e for which the number is below 2^e; meaningless for zero.
    pub fn ceiling_exponent(self) -> i64 {
        self.exponent + 1
    }

    /// The number times 2^`power`, exactly.
    #[inline]
    pub fn shifted(self, power: i64) -> Self {
        Self { exponent: self.exponent + power, ..self }
    }

    pub fn max(self, other: Self) -> Self {
        if self.exceeds(other) { self } else { other }
    }

    fn exceeds(self, other: Self) -> bool {
        let size = |number: Self| (number.exponent, number.mantissa());
        !self.is_zero() && (other.is_zero() || size(self) > size(other))
    }

    /// The difference, or zero if `other` is larger. Its error is relative to `self`, not to the result.
    pub fn excess_over(self, other: Self) -> Self {
        if other.is_zero() || !self.exceeds(other) {
            return if other.is_zero() { self } else { Self::ZERO };
        }
        let difference = self.mantissa() - (other.mantissa() >> (self.exponent - other.exponent).min(127));
        let zeros = difference.leading_zeros() % 128;
        Self::new(difference << zeros, self.exponent - i64::from(zeros))
    }

    /// One over a positive number: a 63-bit quotient, improved by one step of Newton's method.
    pub fn reciprocal(self) -> Self {
        let rough = ((1 << 127) / (u128::from(self.high) + 1)) << 63;
        let shortfall = (1 << 126) - upper_half(self.mantissa(), rough);
        let better = rough + upper_half(rough, shortfall << 2);
        let zeros = better.leading_zeros();
        Self::new(better << zeros, -self.exponent - i64::from(zeros))
    }

    /// A double next to the number, or infinity.
    #[inline]
    pub fn to_f64(self) -> f64 {
        // In two steps, so that only the second can underflow or overflow.
        let exponent = self.exponent.clamp(-1200, 1200) - 63;
        self.high as f64 * power_of_two(exponent / 2) * power_of_two(exponent - exponent / 2)
    }

    pub fn to_bounds(self) -> Bounds {
        let value = self.to_f64();
        if self.is_zero() {
            Bounds::exact(0.0)
        } else {
            Bounds::new(value.next_down().max(0.0), value, value.next_up())
        }
    }
}

/// 2^`power`, for a power from −1022 to 1023.
#[inline]
pub(super) const fn power_of_two(power: i64) -> f64 {
    f64::from_bits(((power + 1023) as u64) << 52)
}

/// a · b / 2^128, too small by less than 3.
#[inline]
fn upper_half(a: u128, b: u128) -> u128 {
    let halves = |number: u128| (number >> 64, number & u128::from(u64::MAX));
    let ((a_high, a_low), (b_high, b_low)) = (halves(a), halves(b));
    a_high * b_high + ((a_high * b_low) >> 64) + ((a_low * b_high) >> 64)
}

/// The absolute value of a finite double, exactly.
impl From<f64> for Wide {
    #[inline]
    fn from(number: f64) -> Self {
        let bits = number.abs().to_bits();
        let (field, fraction) = ((bits >> 52) as i64, bits & ((1 << 52) - 1));
        let mantissa = if field == 0 { fraction } else { fraction | 1 << 52 };
        let zeros = mantissa.leading_zeros() % 64;
        Self { high: mantissa << zeros, low: 0, exponent: field.max(1) - 1012 - i64::from(zeros) }
    }
}

impl Add for Wide {
    type Output = Self;

    #[inline]
    fn add(self, other: Self) -> Self {
        if self.is_zero() || other.is_zero() {
            return if self.is_zero() { other } else { self };
        }
        let (large, small) = if self.exponent >= other.exponent { (self, other) } else { (other, self) };
        let aligned = small.mantissa() >> (large.exponent - small.exponent).min(127);
        match large.mantissa().overflowing_add(aligned) {
            (sum, false) => Self::new(sum, large.exponent),
            (sum, true) => Self::new(1 << 127 | sum >> 1, large.exponent + 1),
        }
    }
}

impl AddAssign for Wide {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Mul for Wide {
    type Output = Self;

    #[inline]
    fn mul(self, other: Self) -> Self {
        // The product of the upper halves alone is at least 2^126, unless it is zero.
        let product = upper_half(self.mantissa(), other.mantissa());
        let exponent = if product == 0 { 0 } else { self.exponent + other.exponent };
        if product >> 127 == 1 { Self::new(product, exponent + 1) } else { Self::new(product << 1, exponent) }
    }
}

impl std::iter::Sum for Wide {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::ZERO, Add::add)
    }
}

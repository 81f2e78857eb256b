//! A number with proved bounds, and arithmetic that keeps them proved.

use serde::{Deserialize, Serialize};
use std::fmt;
use std::ops::{Add, Div, Mul, Neg, Sub};

/// The unit roundoff of a double, 2^-53.
pub const ROUNDOFF: f64 = f64::EPSILON / 2.0;
/// Bounds no further than this from zero meet any precision.
pub const NEGLIGIBLE: f64 = 1e-300;

/// At least the relative error of `operations` roundings in a row (Higham's γ).
pub fn gamma(operations: u64) -> f64 {
    let first_order = operations as f64 * ROUNDOFF;
    if first_order < 0.5 { (first_order / (1.0 - first_order)).next_up() } else { f64::INFINITY }
}

/// A number whose true value lies in `[lower, upper]`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bounds {
    /// The true value is at least this.
    pub lower: f64,
    /// The best estimate, between the bounds.
    pub value: f64,
    /// The true value is at most this.
    pub upper: f64,
}

impl Bounds {
    /// A number known exactly.
    pub const fn exact(value: f64) -> Self {
        Self { lower: value, value, upper: value }
    }

    /// The bounds with an estimate, which is moved between them.
    pub fn new(lower: f64, value: f64, upper: f64) -> Self {
        // Adding zero turns -0 into 0.
        Self { lower: lower + 0.0, value: value.max(lower).min(upper) + 0.0, upper: upper + 0.0 }
    }

    /// The bounds with their midpoint, or with the finite end if there is only one.
    pub fn between(lower: f64, upper: f64) -> Self {
        let middle = lower.midpoint(upper);
        Self::new(lower, if middle.is_finite() { middle } else { 0.0 }, upper)
    }

    /// `value`, give or take `error`.
    pub fn around(value: f64, error: f64) -> Self {
        Self::new(add_down(value, -error), value, add_up(value, error))
    }

    /// The same estimate, with each bound moved outward by `relative` times its size.
    pub fn widened(self, relative: f64) -> Self {
        self * Self::around(1.0, relative)
    }

    /// Whether the bounds coincide.
    pub fn is_exact(self) -> bool {
        self.lower == self.upper
    }

    /// Whether `number` lies within the bounds.
    pub fn contains(self, number: f64) -> bool {
        self.lower <= number && number <= self.upper
    }

    /// The furthest that the true value can be from the estimate.
    pub fn error(self) -> f64 {
        if self.is_exact() { 0.0 } else { add_up(self.upper, -self.value).max(add_up(self.value, -self.lower)) }
    }

    /// Whether the estimate is within `precision` of the true value, relatively.
    pub fn meets(self, precision: f64) -> bool {
        self.meets_at_scale(precision, self.abs().lower)
    }

    /// Whether the error is at most `precision · scale`. For a reward of both signs, `scale` is
    /// a lower bound on the mean absolute reward.
    pub fn meets_at_scale(self, precision: f64, scale: f64) -> bool {
        self.is_exact() || self.abs().upper <= NEGLIGIBLE || self.error() <= precision * scale
    }

    /// Whether a probability and its complement both meet `precision`, the complement as far as
    /// the doubles next to 1 can show it.
    pub fn meets_as_probability(self, precision: f64) -> bool {
        self.meets(precision) && (self.error() <= 4.0 * ROUNDOFF || self.complement().meets(precision))
    }

    /// 1 minus the number.
    pub fn complement(self) -> Self {
        Self::exact(1.0) - self
    }

    /// The absolute value.
    pub fn abs(self) -> Self {
        Self::new(self.lower.max(-self.upper).max(0.0), self.value.abs(), self.upper.max(-self.lower))
    }

    /// The smaller of two numbers.
    pub fn min(self, other: Self) -> Self {
        Self::new(self.lower.min(other.lower), self.value.min(other.value), self.upper.min(other.upper))
    }

    /// The larger of two numbers.
    pub fn max(self, other: Self) -> Self {
        Self::new(self.lower.max(other.lower), self.value.max(other.value), self.upper.max(other.upper))
    }

    /// The number, given that it also lies from `least` to `most`.
    pub fn within(self, least: f64, most: f64) -> Self {
        Self::new(self.lower.max(least).min(most), self.value, self.upper.min(most).max(least))
    }

    /// What two enclosures of one number say together, with the estimate of the tighter one.
    pub fn intersection(self, other: Self) -> Self {
        let value = if other.error() < self.error() { other.value } else { self.value };
        Self::new(self.lower.max(other.lower), value, self.upper.min(other.upper))
    }

    /// Bounds that hold for both numbers.
    pub fn hull(self, other: Self) -> Self {
        Self::between(self.lower.min(other.lower), self.upper.max(other.upper))
    }

    /// The digits that both bounds round to, at most `most` significant ones, or `None` if they
    /// share none. Tight bounds near 1 thus show the digits of the complement: 0.99999960000.
    pub fn proved_digits(self, most: usize) -> Option<String> {
        if self.is_exact() && !self.value.is_finite() {
            return Some(self.value.to_string());
        }
        (0..most.min(17)).rev().find_map(|decimals| {
            let text = format!("{:.decimals$e}", self.lower);
            (text == format!("{:.decimals$e}", self.upper)).then(|| {
                let short = format!("{:e}", self.value);
                positional(if self.is_exact() && short.len() <= text.len() { short } else { text })
            })
        })
    }

    /// The extremes of an operation that is monotone in each operand.
    fn corners(self, other: Self, value: f64, down: fn(f64, f64) -> f64, up: fn(f64, f64) -> f64) -> Self {
        let corners = [self.lower, self.upper].map(|a| [(a, other.lower), (a, other.upper)]);
        let corners = corners.as_flattened().iter();
        let lower = corners.clone().map(|&(a, b)| down(a, b)).fold(f64::NAN, f64::min);
        Self::new(lower, value, corners.map(|&(a, b)| up(a, b)).fold(f64::NAN, f64::max))
    }
}

/// Writes `1.250e-2` as `0.01250`, unless that takes many zeros or ones that are not proved.
fn positional(scientific: String) -> String {
    let Some((mantissa, exponent)) = scientific.split_once('e') else { return scientific };
    let digits = mantissa.bytes().filter(u8::is_ascii_digit).count() as i32;
    let (sign, bare) = (if mantissa.starts_with('-') { "-" } else { "" }, mantissa.replace(['-', '.'], ""));
    match exponent.parse::<i32>() {
        Ok(exponent @ -4..0) => format!("{sign}0.{}{bare}", "0".repeat((-exponent - 1) as usize)),
        Ok(exponent @ 0..) if exponent < digits => {
            let (whole, fraction) = bare.split_at(exponent as usize + 1);
            format!("{sign}{whole}{}{fraction}", if fraction.is_empty() { "" } else { "." })
        }
        _ => scientific,
    }
}

/// The proved digits, as many as the format's precision allows, or both bounds if there are none.
impl fmt::Display for Bounds {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let whole = self.is_exact() && self.value.fract() == 0.0 && self.value.abs() < 1e15;
        let text = match self.proved_digits(out.precision().unwrap_or(17)) {
            Some(_) if whole => self.value.to_string(),
            Some(digits) => digits,
            None => format!("[{:?}, {:?}]", self.lower, self.upper),
        };
        write!(out, "{text:>width$}", width = out.width().unwrap_or(0))
    }
}

impl Neg for Bounds {
    type Output = Self;
    fn neg(self) -> Self {
        Self::new(-self.upper, -self.value, -self.lower)
    }
}

impl Add for Bounds {
    type Output = Self;
    fn add(self, other: Self) -> Self {
        Self::new(add_down(self.lower, other.lower), self.value + other.value, add_up(self.upper, other.upper))
    }
}

impl Sub for Bounds {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        self + -other
    }
}

/// Zero times infinity is zero.
impl Mul for Bounds {
    type Output = Self;
    fn mul(self, other: Self) -> Self {
        let value = self.value * other.value;
        if self.lower >= 0.0 && other.lower >= 0.0 {
            return Self::new(mul_down(self.lower, other.lower), value, mul_up(self.upper, other.upper));
        }
        self.corners(other, value, mul_down, mul_up)
    }
}

/// A divisor that may have either sign gives no bounds; one that only touches zero gives one.
impl Div for Bounds {
    type Output = Self;
    fn div(self, other: Self) -> Self {
        let value = self.value / other.value;
        if self.lower >= 0.0 && other.lower > 0.0 && other.upper.is_finite() {
            Self::new(div_down(self.lower, other.upper), value, div_up(self.upper, other.lower))
        } else if other.lower >= 0.0 {
            self.corners(other, value, div_down, div_up)
        } else if other.upper <= 0.0 {
            -self / -other
        } else {
            Self::new(f64::NEG_INFINITY, value, f64::INFINITY)
        }
    }
}

impl std::iter::Sum for Bounds {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        terms.fold(Self::default(), Add::add)
    }
}

/// Below this, the remainder of a product or quotient may itself underflow.
const EXACT_REMAINDERS: f64 = 1e-290;

/// a + b, rounded up.
#[inline]
pub fn add_up(a: f64, b: f64) -> f64 {
    let (sum, remainder) = two_sum(a, b);
    // The remainder is NaN after an overflow, and with an infinite term.
    if remainder > 0.0 || (remainder.is_nan() && a.is_finite() && b.is_finite()) { sum.next_up() } else { sum }
}

/// a + b, rounded down.
#[inline]
pub fn add_down(a: f64, b: f64) -> f64 {
    -add_up(-a, -b)
}

/// a · b, rounded up. Zero times infinity is zero.
#[inline]
pub fn mul_up(a: f64, b: f64) -> f64 {
    if a == 0.0 || b == 0.0 {
        return 0.0;
    }
    let product = a * b;
    if product.abs() < EXACT_REMAINDERS {
        return if product == 0.0 && product.is_sign_negative() { 0.0 } else { product.next_up() };
    }
    if a.mul_add(b, -product) > 0.0 { product.next_up() } else { product }
}

/// a · b, rounded down. Zero times infinity is zero.
#[inline]
pub fn mul_down(a: f64, b: f64) -> f64 {
    -mul_up(-a, b)
}

/// a / b, rounded up.
#[inline]
pub fn div_up(a: f64, b: f64) -> f64 {
    let quotient = a / b;
    if a == 0.0 || b == 0.0 || a.is_infinite() || b.is_infinite() {
        return quotient;
    }
    if a.abs() < EXACT_REMAINDERS || quotient.abs() < EXACT_REMAINDERS {
        return if quotient == 0.0 && quotient.is_sign_negative() { 0.0 } else { quotient.next_up() };
    }
    if (-quotient).mul_add(b, a) * b.signum() > 0.0 { quotient.next_up() } else { quotient }
}

/// a / b, rounded down.
#[inline]
pub fn div_down(a: f64, b: f64) -> f64 {
    -div_up(-a, b)
}

/// a + b as its rounded value and the exact remainder (Knuth).
#[inline(always)]
pub fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

//! A number with proved bounds, and arithmetic that keeps them proved.

use serde::{Deserialize, Serialize};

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
}

/// a + b as its rounded value and the exact remainder (Knuth).
#[inline(always)]
pub fn two_sum(a: f64, b: f64) -> (f64, f64) {
    let sum = a + b;
    let from_b = sum - a;
    (sum, (a - (sum - from_b)) + (b - from_b))
}

//! Non-negative numbers with 106 bits, and square matrices of them.

use crate::bounds::two_sum;
use crate::context::Context;
use crate::error::Result;
use crate::simd::vectorised;
use serde::{Deserialize, Serialize};
use std::sync::Mutex;

/// Rows of a square that are made together, so that each row of the factor is fetched once for them all.
const BAND: usize = 8;
/// Smaller matrices are squared on one thread.
const SHARED: usize = 128;

/// A number as the sum of two doubles.
#[derive(Clone, Copy)]
pub struct Pair(pub f64, pub f64);

impl Pair {
    pub const INVERSE_E: Self = Self(0.367_879_441_171_442_33, -1.242_875_367_278_836_3e-17);

    pub fn inverse(number: f64) -> Self {
        let high = 1.0 / number;
        Self(high, (-high).mul_add(number, 1.0) / number)
    }

    /// The sum, whose first part is the nearest double.
    #[inline(always)]
    pub fn plus(self, other: Self) -> Self {
        let (sum, remainder) = two_sum(self.0, other.0);
        let (high, low) = two_sum(sum, remainder + (self.1 + other.1));
        Self(high, low)
    }

    /// The product with `other`, not normalised.
    #[inline(always)]
    pub fn times(self, other: Self) -> Self {
        let product = self.0 * other.0;
        Self(product, self.0.mul_add(other.0, -product) + (self.0 * other.1 + self.1 * other.0))
    }
}

/// By rows.
#[derive(Serialize, Deserialize)]
pub struct Dense {
    pub states: usize,
    high: Vec<f64>,
    low: Vec<f64>,
}

impl Dense {
    pub fn zeros(states: usize) -> Self {
        Self { states, high: vec![0.0; states * states], low: vec![0.0; states * states] }
    }

    pub fn diagonal(states: usize, value: Pair) -> Self {
        let mut matrix = Self::zeros(states);
        (0..states).map(|state| state * (states + 1)).for_each(|at| Pair(matrix.high[at], matrix.low[at]) = value);
        matrix
    }

    /// Adds `factor` times a row of `other` to a row.
    pub fn add_row(&mut self, row: usize, factor: Pair, other: &Self, other_row: usize) {
        let at = row * self.states..(row + 1) * self.states;
        other.add_row_to(&mut self.high[at.clone()], &mut self.low[at], factor, other_row);
    }

    fn add_row_to(&self, high: &mut [f64], low: &mut [f64], factor: Pair, row: usize) {
        let n = self.states;
        let (terms_high, terms_low) = (&self.high[row * n..][..n], &self.low[row * n..][..n]);
        vectorised(
            #[inline(always)]
            || {
                let (high, low, terms_low) =
                    (&mut high[..terms_high.len()], &mut low[..terms_high.len()], &terms_low[..terms_high.len()]);
                for at in 0..terms_high.len() {
                    let product = factor.times(Pair(terms_high[at], terms_low[at]));
                    let (sum, remainder) = two_sum(high[at], product.0);
                    (high[at], low[at]) = (sum, low[at] + (remainder + product.1));
                }
            },
        );
    }

    pub fn normalised(mut self) -> Self {
        self.high.iter_mut().zip(&mut self.low).for_each(|(high, low)| (*high, *low) = two_sum(*high, *low));
        self
    }

    pub fn squared(&self, context: &Context) -> Result<Self> {
        let n = self.states;
        let mut square = Self::zeros(n);
        let bands = Mutex::new(square.high.chunks_mut(BAND * n).zip(square.low.chunks_mut(BAND * n)).enumerate());
        let next_band = || bands.lock().expect("no thread panicked").next();
        context.fan_out(if n < SHARED { 1 } else { context.thread_count() }, |_| {
            while let Some((band, (high, low))) = next_band() {
                context.keep_going()?;
                for middle in 0..n {
                    for ((high, low), row) in high.chunks_mut(n).zip(low.chunks_mut(n)).zip(band * BAND..) {
                        let factor = Pair(self.high[row * n + middle], self.low[row * n + middle]);
                        if factor.0 != 0.0 {
                            self.add_row_to(high, low, factor, middle);
                        }
                    }
                }
            }
            Ok(())
        })?;
        Ok(square.normalised())
    }

    /// x times the matrix, plus `offset`.
    pub fn after(&self, x: &[f64], offset: Option<&[f64]>) -> Vec<f64> {
        let mut y = offset.map_or_else(|| vec![0.0; self.states], <[f64]>::to_vec);
        for (row, factor) in self.high.chunks(self.states).zip(x) {
            y.iter_mut().zip(row).for_each(|(sum, entry)| *sum += factor * entry.max(0.0));
        }
        y
    }
}

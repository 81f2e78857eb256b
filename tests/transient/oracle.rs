//! exp(Qt) and its integral in fixed point with 1,250 bits, by Taylor's series and squaring.

use ctmc::Bounds;
use num_bigint::BigInt;
use num_traits::{Float, Signed, ToPrimitive, Zero};
use std::ops::{Add, Mul, Sub};

const BITS: i64 = 1250;
/// The oracle errs by far less than 2^-1090, which is far less than the smallest double.
const NOISE_BITS: i64 = BITS - 1090;

#[derive(Clone, Debug, Default, PartialEq, PartialOrd)]
pub struct Real(BigInt);

impl Real {
    pub fn of(number: f64) -> Self {
        let (mantissa, exponent, sign) = number.integer_decode();
        Self((BigInt::from(mantissa) * sign) << (BITS + i64::from(exponent)))
    }

    pub fn rounded(&self) -> f64 {
        let shift = (self.0.bits() as i64 - 64).max(0);
        let half = ((shift - BITS) / 2) as i32;
        (&self.0 >> shift).to_f64().unwrap() * 2f64.powi(half) * 2f64.powi((shift - BITS) as i32 - half)
    }

    pub fn is_within(&self, bounds: Bounds) -> bool {
        let noise = Self(BigInt::from(1) << NOISE_BITS);
        Self::of(bounds.lower.max(f64::MIN)) <= self + &noise && self - &noise <= Self::of(bounds.upper.min(f64::MAX))
    }

    pub fn is_zero(&self) -> bool {
        self.0.is_zero()
    }

    pub fn abs(&self) -> Self {
        Self(self.0.abs())
    }
}

impl Add for &Real {
    type Output = Real;
    fn add(self, other: Self) -> Real {
        Real(&self.0 + &other.0)
    }
}

impl Sub for &Real {
    type Output = Real;
    fn sub(self, other: Self) -> Real {
        Real(&self.0 - &other.0)
    }
}

impl Mul for &Real {
    type Output = Real;
    fn mul(self, other: Self) -> Real {
        Real((&self.0 * &other.0) >> BITS)
    }
}

impl std::iter::Sum for Real {
    fn sum<I: Iterator<Item = Self>>(terms: I) -> Self {
        Self(terms.map(|term| term.0).sum())
    }
}

pub type Square = Vec<Vec<Real>>;

fn build(states: usize, entry: impl Fn(usize, usize) -> Real) -> Square {
    (0..states).map(|from| (0..states).map(|to| entry(from, to)).collect()).collect()
}

fn product(a: &Square, b: &Square) -> Square {
    build(a.len(), |from, to| (0..a.len()).filter(|&k| !a[from][k].is_zero()).map(|k| &a[from][k] * &b[k][to]).sum())
}

/// Σ row[k] · values[k].
pub fn expectation(row: &[Real], values: impl Fn(usize) -> f64) -> Real {
    row.iter().enumerate().map(|(state, weight)| weight * &Real::of(values(state))).sum()
}

/// The transition probabilities over `time`, and their integrals, if only `moving` states move.
pub fn evolution(states: usize, rates: &[(u64, u64, f64)], moving: impl Fn(usize) -> bool, time: &Real) -> [Square; 2] {
    let total: f64 = rates.iter().map(|rate| rate.2).sum();
    let halvings = (total * time.rounded()).max(1e-9).log2().ceil() as i64 + 32;
    let step = Real(&time.0 >> halvings);
    let mut generator = build(states, |_, _| Real::default());
    for &(from, to, rate) in rates.iter().filter(|rate| moving(rate.0 as usize)) {
        let (row, flow) = (&mut generator[from as usize], &Real::of(rate) * &step);
        row[to as usize] = &row[to as usize] + &flow;
        row[from as usize] = &row[from as usize] - &flow;
    }
    let identity = |from, to| Real::of(f64::from(u8::from(from == to)));
    let horner = |sum: &Square, k: u32| {
        let moved = product(&generator, sum);
        build(states, |from, to| &identity(from, to) + &Real(&moved[from][to].0 / k))
    };
    let mean = (2..42).rev().fold(build(states, identity), |sum, k| horner(&sum, k));
    let (mut instant, mut mean) = (horner(&mean, 1), mean);
    for _ in 0..halvings {
        let later = product(&instant, &mean);
        mean = build(states, |from, to| Real((&mean[from][to] + &later[from][to]).0 >> 1));
        instant = product(&instant, &instant);
    }
    [instant, build(states, |from, to| &mean[from][to] * time)]
}

//! Pairs of sums that are cheap enough to read from a vector at every step.

use super::occupancy::{Slices, all_slices, non_zero};
use super::step::across;
use crate::engine::kernel::load;
use crate::engine::{Engine, StateSet, Sum, Vector};
use crate::error::Result;
use crate::simd::{Kernel, LANES, Simd};

/// The slices that are added without compensation.
const STRETCH: usize = 32;

#[derive(Clone, Copy)]
pub enum Gauge<'a> {
    /// Of x in the set, and outside it.
    Members(&'a StateSet),
    /// Of x times the positive part of this vector, and times its negative part.
    Values(&'a Vector),
    /// Of xA in each set.
    Entries([&'a StateSet; 2]),
}

impl<'a> Gauge<'a> {
    /// A reading errs by at most γ of this many roundings times the sum of its terms' magnitudes, beside the error of xA.
    pub const ROUNDINGS: u64 = STRETCH as u64 + 6;

    pub(super) fn table(&self) -> Option<&'a Vector> {
        if let Self::Values(table) = self { Some(table) } else { None }
    }
}

impl Engine {
    /// One pass that reads `Gauge::Entries` from x.
    pub fn entries(&self, x: &Vector, sets: [&StateSet; 2]) -> Result<(Sum, Sum)> {
        self.product(x, [], [], |flows, [], []| {
            let (gauge, slices) = (Gauge::Entries(sets), &all_slices(flows.x.len()));
            Ok(self.level.run(Reading { gauge, first: flows.first, slices, values: flows.inflow, table: &[] }))
        })
    }
}

/// What some slices of a tile add to a gauge.
pub struct Reading<'a> {
    pub gauge: Gauge<'a>,
    pub first: u64,
    pub slices: &'a Slices,
    /// The tile's piece of x or of xA.
    pub values: &'a [f64],
    /// Its piece of the gauge's vector.
    pub table: &'a [f64],
}

impl Kernel for Reading<'_> {
    type Output = (Sum, Sum);

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> (Sum, Sum) {
        let mut totals = [Sum::default(); 2];
        for word in 0..self.values.len().div_ceil(64 * LANES) {
            let (wanted, start) = (self.slices[word], 64 * LANES * word);
            let (first, values) = (self.first + start as u64, &self.values[start..]);
            match self.gauge {
                _ if wanted == 0 => {}
                Gauge::Members(set) => {
                    let members = set.slices(first);
                    add(
                        simd,
                        wanted,
                        &mut totals,
                        #[inline(always)]
                        |at| (load(simd, &values[at * LANES..]), [members[at], !members[at]]),
                    );
                }
                Gauge::Entries(sets) => {
                    let [a, b] = [sets[0].slices(first), sets[1].slices(first)];
                    let wanted = wanted & (non_zero(&a) | non_zero(&b));
                    add(
                        simd,
                        wanted,
                        &mut totals,
                        #[inline(always)]
                        |at| (load(simd, &values[at * LANES..]), [a[at], b[at]]),
                    );
                }
                Gauge::Values(_) => add(
                    simd,
                    wanted,
                    &mut totals,
                    #[inline(always)]
                    |at| {
                        let (factors, zero) = (load(simd, &self.table[start + at * LANES..]), simd.splat(0.0));
                        let terms = simd.mul(load(simd, &values[at * LANES..]), simd.abs(factors));
                        (terms, [simd.less(zero, factors), simd.less(factors, zero)])
                    },
                ),
            }
        }
        totals.into()
    }
}

/// Adds the terms of each wanted slice to the totals, in the lanes that come with them for each.
#[inline(always)]
fn add<S: Simd>(simd: S, wanted: u64, totals: &mut [Sum; 2], terms: impl Fn(usize) -> (S::Lanes, [u8; 2])) {
    for stretch in 0..64 / STRETCH {
        let (mut rest, mut sums) = (wanted & ((1 << STRETCH) - 1) << (stretch * STRETCH), [simd.splat(0.0); 2]);
        if rest == 0 {
            continue;
        }
        while rest != 0 {
            let (terms, lanes) = terms(rest.trailing_zeros() as usize);
            rest &= rest - 1;
            sums = [simd.add(sums[0], simd.keep(lanes[0], terms)), simd.add(sums[1], simd.keep(lanes[1], terms))];
        }
        totals[0].add(across(simd, sums[0]));
        totals[1].add(across(simd, sums[1]));
    }
}

//! The flows into the columns of a plain tile, which gather from anywhere in a vector.
//!
//! Their time goes to cache misses, and to guessing wrongly where a column ends. So each load is
//! announced long before, and columns of uneven length are taken eight entries at a time, with
//! rate 0 for those that belong to the next.

use super::STRETCH;
use crate::engine::tally::Sum;
use crate::simd::{LANES, Simd, fetch_line};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};

/// A vector of so few states stays in the nearer caches, where the plainest loop is quickest.
pub const NEAR_STATES: u64 = 1 << 14;
/// How many entries ahead the vector is fetched, and the lists that say where.
const VECTOR_AHEAD: isize = 192;
const LISTS_AHEAD: isize = 512;

/// A block's entries, with the rates ending where the tile does. Each of the tile's rows lies in the
/// vector at `origin`, where another thread may be sweeping it.
#[derive(Clone, Copy)]
pub struct Scattered<'a, Row, const FORWARD: bool> {
    pub rows: &'a [Row],
    pub rates: &'a [f64],
    pub origin: *mut f64,
    pub is_far: bool,
}

impl<Row: Copy + Into<u64>, const FORWARD: bool> Scattered<'_, Row, FORWARD> {
    const SIGN: isize = if FORWARD { 1 } else { -1 };

    /// Calls `take(lane, flow)` for each column between `ends`, before it looks at the next.
    #[inline(always)]
    pub fn flows<S: Simd>(self, simd: S, ends: &[u32], mut take: impl FnMut(usize, f64)) {
        let lanes = ends.len() - 1;
        let (first, last) = (ends[1] - ends[0], ends[lanes] - ends[lanes - 1]);
        let is_even = first == last && (ends[lanes] - ends[0]) as usize == lanes * first as usize;
        let is_padded = !is_even && ends[lanes] as usize + LANES <= self.rates.len();
        for step in 0..lanes {
            let lane = if FORWARD { step } else { lanes - 1 - step };
            let entries = ends[lane] as usize..ends[lane + 1] as usize;
            let flow = if entries.len() > STRETCH {
                self.in_stretches(entries)
            } else if !self.is_far {
                self.sum(&self.rows[entries.clone()], &self.rates[entries])
            } else if is_padded {
                self.padded(simd, entries)
            } else {
                self.exact(entries)
            };
            take(lane, flow);
        }
    }

    #[inline(always)]
    fn entry(self, row: Row) -> f64 {
        // SAFETY: the row is one of the tile's, which were checked with its block.
        f64::from_bits(unsafe { &*self.origin.add(row.into() as usize).cast::<AtomicU64>() }.load(Ordering::Relaxed))
    }

    /// In order: sums in pairs would be put together in lanes, which takes longer.
    #[inline(always)]
    fn sum(self, rows: &[Row], rates: &[f64]) -> f64 {
        rows.iter().zip(rates).fold(0.0, |total, (&row, rate)| total + rate * self.entry(row))
    }

    #[inline(always)]
    fn fetch_lists(self, at: usize) {
        fetch_line(self.rows.as_ptr().wrapping_add(at).wrapping_offset(Self::SIGN * LISTS_AHEAD));
        fetch_line(self.rates.as_ptr().wrapping_add(at).wrapping_offset(Self::SIGN * LISTS_AHEAD));
    }

    #[inline(always)]
    fn fetch_vector<const COUNT: usize>(self, at: usize) {
        let later = self.rows.get(at.wrapping_add_signed(Self::SIGN * VECTOR_AHEAD)..);
        if let Some(rows) = later.and_then(<[Row]>::first_chunk::<COUNT>) {
            rows.iter().for_each(|&row| fetch_line(self.origin.wrapping_add(row.into() as usize)));
        }
    }

    /// The flow from the eight entries at `at`, at these rates.
    #[inline(always)]
    fn eight(self, at: usize, rates: &[f64; LANES]) -> f64 {
        self.fetch_lists(at);
        self.fetch_vector::<LANES>(at);
        self.sum(&self.rows[at..at + LANES], rates)
    }

    #[inline(always)]
    fn rates_at(&self, at: usize) -> &[f64; LANES] {
        self.rates[at..at + LANES].try_into().expect("there are eight")
    }

    #[inline(always)]
    fn padded<S: Simd>(self, simd: S, Range { start: mut at, end }: Range<usize>) -> f64 {
        let mut total = 0.0;
        loop {
            let own = ((1u32 << (end - at).min(LANES)) - 1) as u8;
            let rates = simd.unpack(simd.keep(own, simd.pack(*self.rates_at(at))));
            // Through memory, which is quicker than taking lanes out of a register.
            total += self.eight(at, std::hint::black_box(&rates));
            at += LANES;
            if at >= end {
                return total;
            }
        }
    }

    #[inline(always)]
    fn exact(self, Range { start: mut at, end }: Range<usize>) -> f64 {
        let mut total = 0.0;
        while at + LANES <= end {
            total += self.eight(at, self.rates_at(at));
            at += LANES;
        }
        self.fetch_lists(at);
        for (at, (&row, rate)) in (at..).zip(self.rows[at..end].iter().zip(&self.rates[at..end])) {
            self.fetch_vector::<1>(at);
            total += rate * self.entry(row);
        }
        total
    }

    #[inline(never)]
    fn in_stretches(self, entries: Range<usize>) -> f64 {
        let mut total = Sum::default();
        for first in entries.clone().step_by(STRETCH) {
            total.add(self.exact(first..entries.end.min(first + STRETCH)));
        }
        total.total()
    }
}

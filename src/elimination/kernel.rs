//! Elimination in doubles, in blocks that stay in registers and caches.
//!
//! Each entry gets the same operations in the same order as in the plain loop for `Wide`.
//! Rows are scaled to sum to at most 2^720, and an entry below 1 is dropped before it is used, so
//! nothing underflows.

use super::front::{Halt, Layout, Number};
use super::wide::power_of_two;
use crate::bounds::{ROUNDOFF, two_sum};
use crate::context::Context;
use crate::simd::{Eight, Kernel, LANES, Level, Simd};
use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;
use std::ops::Range;

pub(super) const UNIT_EXPONENT: i64 = 720;
/// The chain may take 2 to this power steps to leave; the scale has no room for more. A smaller
/// unit would serve deeper wells, but not such small results.
pub(super) const PATIENCE_EXPONENT: i64 = 280;

/// Pivots and rows in a block of an update, such that its factors fit the first two caches.
const DEPTH: usize = 128;
const HEIGHT: usize = 64;
/// From this many pivots on, it pays to skip the zeros that one-way transitions and drift leave.
const TRIMMED: usize = 24;
/// Updates with this many multiply-adds are worth sharing among threads.
const SHARED: usize = 1 << 22;

impl Number for f64 {
    const LANES: usize = LANES;
    const ROUNDOFF: f64 = 1.01 * ROUNDOFF;
    const UNIT: f64 = power_of_two(UNIT_EXPONENT);
    const PER_UNIT: f64 = power_of_two(-UNIT_EXPONENT);

    #[inline(always)]
    fn is_zero(self) -> bool {
        self == 0.0
    }

    #[inline(always)]
    fn scaled(rate: f64, scales: &[f64], node: u32) -> f64 {
        (rate * scales[node as usize]).significant()
    }

    /// Keeps NaN, so that an overflow cannot go unnoticed.
    #[inline(always)]
    fn significant(self) -> f64 {
        if self < 1.0 { 0.0 } else { self }
    }

    fn eliminate(context: &Context, entries: &mut [f64], layout: Layout, threads: bool) -> Result<(), Halt> {
        let mut front = Blocked { context, lines: cast_slice_mut(entries), layout, level: Level::widest(), threads };
        front.eliminate(0..layout.rest)?;
        front.update(0..layout.pivots, layout.rest..layout.rows, layout.rest..layout.end);
        Ok(())
    }
}

struct Blocked<'a> {
    context: &'a Context,
    lines: &'a mut [Eight],
    layout: Layout,
    level: Level,
    threads: bool,
}

impl Blocked<'_> {
    /// Finishes these rows and columns, which all earlier pivots have already updated.
    fn eliminate(&mut self, block: Range<usize>) -> Result<(), Halt> {
        if block.len() <= LANES {
            let pivots = block.start..block.end.min(self.layout.pivots);
            return self.level.run(Panel { lines: self.lines, layout: self.layout, pivots });
        }
        if block.len() >= DEPTH {
            self.context.keep_going()?;
        }
        let middle = block.start + (block.len() / 2).next_multiple_of(LANES);
        self.eliminate(block.start..middle)?;
        let last_row = block.end.min(self.layout.pivots.next_multiple_of(4));
        self.update(block.start..middle, middle..last_row, middle..self.layout.end);
        self.update(block.start..middle, block.end..self.layout.rows, middle..block.end);
        self.eliminate(middle..block.end)
    }

    /// Adds to these rows and columns what flows between them through `pivots`.
    fn update(&mut self, pivots: Range<usize>, rows: Range<usize>, columns: Range<usize>) {
        let (level, stride) = (self.level, self.layout.stride / LANES);
        let shared = self.threads && pivots.len() * rows.len() * columns.len() >= SHARED;
        let columns = columns.start / LANES..columns.end.div_ceil(LANES);
        let (jumps, targets) = self.lines[..rows.end * stride].split_at_mut(rows.start * stride);
        let work = |targets: &mut [Eight]| {
            let (pivots, columns) = (pivots.clone(), columns.clone());
            level.run(Update { jumps, targets, stride, pivots, columns, many_registers: has_many_registers(level) });
        };
        if shared {
            targets.par_chunks_mut(HEIGHT * stride).for_each(work);
        } else {
            targets.chunks_mut(HEIGHT * stride).for_each(work);
        }
    }
}

fn has_many_registers(level: Level) -> bool {
    match level {
        #[cfg(target_arch = "x86_64")]
        Level::Avx512(_) => true,
        _ => false,
    }
}

struct Update<'a> {
    jumps: &'a [Eight],
    targets: &'a mut [Eight],
    stride: usize,
    pivots: Range<usize>,
    columns: Range<usize>,
    many_registers: bool,
}

impl Kernel for Update<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        for first in self.pivots.clone().step_by(DEPTH) {
            let pivots = first..self.pivots.end.min(first + DEPTH);
            let mut spans: [Range<usize>; HEIGHT / 4] = std::array::from_fn(|_| pivots.clone());
            if pivots.len() >= TRIMMED {
                for (span, four) in spans.iter_mut().zip(self.targets.chunks_exact(4 * self.stride)) {
                    let lines = first / LANES..pivots.end.div_ceil(LANES);
                    let lines = trimmed(
                        lines,
                        #[inline(always)]
                        |line| (0..4).all(|row| is_blank(&four[row * self.stride + line..][..1])),
                    );
                    *span = lines.start * LANES..pivots.end.min(lines.end * LANES);
                }
            }
            let mut column = self.columns.start;
            while column < self.columns.end {
                column += match if self.many_registers { self.columns.end - column } else { 1 } {
                    1 => self.strip::<S, 1>(simd, pivots.clone(), &spans, column),
                    2 => self.strip::<S, 2>(simd, pivots.clone(), &spans, column),
                    3 | 5 | 6 => self.strip::<S, 3>(simd, pivots.clone(), &spans, column),
                    _ => self.strip::<S, 4>(simd, pivots.clone(), &spans, column),
                };
            }
        }
    }
}

impl Update<'_> {
    /// Updates `WIDTH` lines of each row, and returns `WIDTH`. Each four rows have no rate into
    /// the pivots outside their span.
    #[inline(always)]
    fn strip<S: Simd, const WIDTH: usize>(
        &mut self,
        simd: S,
        mut used: Range<usize>,
        spans: &[Range<usize>],
        column: usize,
    ) -> usize {
        let stride = self.stride;
        if used.len() >= TRIMMED {
            used = trimmed(
                used,
                #[inline(always)]
                |pivot| is_blank(&self.jumps[pivot * stride + column..][..WIDTH]),
            );
        }
        let mut rows = &mut *self.targets;
        for span in spans {
            let Some((four, later)) = rows.split_at_mut_checked(4 * stride) else { break };
            rows = later;
            let pivots = used.start.max(span.start)..used.end.min(span.end);
            if pivots.is_empty() {
                continue;
            }
            let jumps = &self.jumps[pivots.start * stride + column..];
            let mut sums = [[simd.splat(0.0); WIDTH]; 4];
            let mut rates: [&[f64]; 4] = [&[]; 4];
            for row in 0..4 {
                rates[row] = &cast_slice(&four[row * stride..])[pivots.start..][..pivots.len()];
                for (sum, line) in sums[row].iter_mut().zip(&four[row * stride + column..][..WIDTH]) {
                    *sum = simd.pack(line.0);
                }
            }
            for pivot in 0..pivots.len() {
                let jumps = &jumps[pivot * stride..][..WIDTH];
                for row in 0..4 {
                    let rate = simd.splat(rates[row][pivot]);
                    for line in 0..WIDTH {
                        sums[row][line] = simd.mul_add(rate, simd.pack(jumps[line].0), sums[row][line]);
                    }
                }
            }
            for row in 0..4 {
                for (&sum, line) in sums[row].iter().zip(&mut four[row * stride + column..][..WIDTH]) {
                    line.0 = simd.unpack(sum);
                }
            }
        }
        WIDTH
    }
}

/// A range without the blank items at either end.
#[inline(always)]
fn trimmed(mut range: Range<usize>, blank: impl Fn(usize) -> bool) -> Range<usize> {
    while !range.is_empty() && blank(range.start) {
        range.start += 1;
    }
    while !range.is_empty() && blank(range.end - 1) {
        range.end -= 1;
    }
    range
}

#[inline(always)]
fn is_blank(lines: &[Eight]) -> bool {
    cast_slice::<_, u64>(lines).iter().fold(0, |any, bits| any | bits) == 0
}

/// Finishes the rows and columns of up to eight pivots that share a line.
struct Panel<'a> {
    lines: &'a mut [Eight],
    layout: Layout,
    pivots: Range<usize>,
}

impl Kernel for Panel<'_> {
    type Output = Result<(), Halt>;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Result<(), Halt> {
        let Self { lines, layout, pivots } = self;
        let (stride, line, end) = (layout.stride / LANES, pivots.start / LANES, layout.end.div_ceil(LANES));
        // The jumps from each of these pivots to the later ones.
        let mut triangle = [simd.splat(0.0); LANES];
        let mut rates = [0.0; LANES];
        for (lane, pivot) in pivots.clone().enumerate() {
            let (earlier, row) = lines[pivots.start * stride..].split_at_mut(lane * stride);
            let row = &mut row[..end];
            for (before, rate) in rates[..lane].iter_mut().enumerate() {
                *rate = row[line].0[before].significant();
                row[line].0 = simd.unpack(simd.mul_add(simd.splat(*rate), triangle[before], simd.pack(row[line].0)));
            }
            let own = significant(simd, simd.pack(row[line].0));
            let onward = simd.keep((0xFE_u32 << lane) as u8, own);
            let (mut high, mut low) = (onward, simd.splat(0.0));
            for column in line + 1..end {
                let mut entries = simd.pack(row[column].0);
                for (before, &rate) in rates[..lane].iter().enumerate() {
                    entries = simd.mul_add(simd.splat(rate), simd.pack(earlier[before * stride + column].0), entries);
                }
                entries = significant(simd, entries);
                row[column].0 = simd.unpack(entries);
                let rate_lanes = (layout.leak + 1).saturating_sub(column * LANES).min(LANES);
                let terms = simd.keep(((1_u32 << rate_lanes) - 1) as u8, entries);
                let sum = simd.add(high, terms);
                let from_terms = simd.sub(sum, high);
                let error = simd.add(simd.sub(high, simd.sub(sum, from_terms)), simd.sub(terms, from_terms));
                (high, low) = (sum, simd.add(low, error));
            }
            let exit_rate = total(simd.unpack(high), simd.unpack(low));
            if exit_rate < const { power_of_two(UNIT_EXPONENT - PATIENCE_EXPONENT) } {
                return Err(Halt::Lingers(pivot));
            }
            let stay = simd.splat(1.0 / exit_rate);
            triangle[lane] = simd.mul(onward, stay);
            let settled = simd.add(simd.keep((1 << lane) - 1, own), simd.keep(1 << lane, stay));
            row[line].0 = simd.unpack(simd.add(settled, triangle[lane]));
            for entries in &mut row[line + 1..] {
                entries.0 = simd.unpack(simd.mul(simd.pack(entries.0), stay));
            }
        }

        // Each row is a chain of dependent steps, so several rows go through them side by side.
        for first in (pivots.start + LANES..layout.rows).step_by(4) {
            let mut four: [Eight; 4] = std::array::from_fn(|row| lines[(first + row) * stride + line]);
            for (lane, &jumps) in triangle.iter().enumerate().take(LANES - 1) {
                for rates in &mut four {
                    let rate = significant(simd, simd.splat(rates.0[lane]));
                    rates.0 = simd.unpack(simd.mul_add(rate, jumps, simd.pack(rates.0)));
                }
            }
            for (row, rates) in four.iter().enumerate() {
                lines[(first + row) * stride + line].0 = simd.unpack(significant(simd, simd.pack(rates.0)));
            }
        }
        Ok(())
    }
}

#[inline(always)]
fn significant<S: Simd>(simd: S, lanes: S::Lanes) -> S::Lanes {
    let mut values = simd.unpack(lanes);
    for value in &mut values {
        *value = value.significant();
    }
    simd.pack(values)
}

/// The sum of all lanes of a compensated sum, with a single rounding to first order.
#[inline(always)]
fn total(mut high: [f64; LANES], mut low: [f64; LANES]) -> f64 {
    for half in [4, 2, 1] {
        for lane in 0..half {
            let (sum, error) = two_sum(high[lane], high[lane + half]);
            (high[lane], low[lane]) = (sum, low[lane] + low[lane + half] + error);
        }
    }
    high[0] + low[0]
}

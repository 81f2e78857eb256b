//! The dense matrix in which a step's pivots are eliminated, and the two kinds of number in it.

use super::Wide;
use crate::context::Context;
use crate::error::Error;
use bytemuck::Pod;
use std::ops::{Add, Mul};

/// Why an elimination stopped.
pub(super) enum Halt {
    /// The chain stays near this pivot for too long for these numbers.
    Lingers(usize),
    Failed(Error),
}

impl From<Error> for Halt {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

/// Where things lie in a front, along its rows and its columns alike:
/// pivots, padding, boundary, right-hand sides, padding. The diagonal means nothing.
#[derive(Clone, Copy)]
pub(super) struct Layout {
    pub pivots: usize,
    /// Where the boundary starts.
    pub rest: usize,
    /// The column for all that leaves the system. Sources are rows from here on; rewards, the columns after it.
    pub leak: usize,
    /// Where the right-hand sides end.
    pub end: usize,
    pub rows: usize,
    pub stride: usize,
}

impl Layout {
    pub fn new<T: Number>(pivots: usize, boundary: usize, extras: usize) -> Self {
        let rest = pivots.next_multiple_of(T::LANES);
        let end = rest + boundary + extras;
        let lines = end.div_ceil(T::LANES);
        // An odd stride spreads a column over all the sets of the cache.
        let stride = T::LANES * if lines >= 16 { lines | 1 } else { lines };
        Self { pivots, rest, leak: rest + boundary, end, rows: end.next_multiple_of(T::LANES.div_ceil(2)), stride }
    }

    pub fn area(self) -> usize {
        self.rows * self.stride
    }
}

pub(super) trait Number: Pod + Send + Sync + Into<Wide> + Add<Output = Self> + Mul<Output = Self> {
    /// Rows are padded to a multiple of this.
    const LANES: usize;
    /// At least the logarithm of the error of one rounding, or of one pivot's sum.
    const ROUNDOFF: f64;
    /// What 1 looks like in a front or a solution, and the reciprocal of that.
    const UNIT: Self;
    const PER_UNIT: Self;

    fn is_zero(self) -> bool;

    /// A rate out of `node`, times that node's scale if these numbers need one.
    fn scaled(rate: f64, scales: &[f64], node: u32) -> Self;

    /// The number, or zero if it is so small that products with it could underflow.
    fn significant(self) -> Self;

    /// Eliminates the pivots in order. Each one's row then holds its jump probabilities, its column
    /// the rates into it, and its place on the diagonal the reciprocal of its exit rate.
    fn eliminate(context: &Context, entries: &mut [Self], layout: Layout, threads: bool) -> Result<(), Halt>;
}

impl Number for Wide {
    const LANES: usize = 1;
    const ROUNDOFF: f64 = Self::ROUNDOFF;
    const UNIT: Self = Self::ONE;
    const PER_UNIT: Self = Self::ONE;

    #[inline]
    fn is_zero(self) -> bool {
        self.is_zero()
    }

    #[inline]
    fn scaled(rate: f64, _scales: &[f64], _node: u32) -> Self {
        rate.into()
    }

    #[inline]
    fn significant(self) -> Self {
        self
    }

    fn eliminate(context: &Context, entries: &mut [Self], layout: Layout, _threads: bool) -> Result<(), Halt> {
        let Layout { pivots, leak, end, stride, .. } = layout;
        for pivot in 0..pivots {
            if end > 64 {
                context.keep_going()?;
            }
            let (jumps, later) = entries[pivot * stride..].split_at_mut(stride);
            let exit_rate: Self = jumps[pivot + 1..=leak].iter().copied().sum();
            if exit_rate.is_zero() {
                return Err(Halt::Lingers(pivot));
            }
            let stay = exit_rate.reciprocal();
            jumps[pivot] = stay;
            let jumps = &mut jumps[pivot + 1..end];
            jumps.iter_mut().filter(|jump| !jump.is_zero()).for_each(|jump| *jump = *jump * stay);
            for row in later.chunks_exact_mut(stride).filter(|row| !row[pivot].is_zero()) {
                let rate = row[pivot];
                for (entry, &jump) in row[pivot + 1..].iter_mut().zip(&*jumps).filter(|(_, jump)| !jump.is_zero()) {
                    *entry += rate * jump;
                }
            }
        }
        Ok(())
    }
}

//! What one sweep changed, with each state's change taken relative to its scale, so that rare states
//! count with the rest. It is measured tile by tile, while the sweep still has them in the cache.

use super::floor::Floor;
use super::focus::Changes;
use crate::engine::{Max, Swept, Tally};
use crate::simd::{Eight, Kernel, LANES, Level, Simd};
use serde::{Deserialize, Serialize};

const BUCKETS: usize = 512;
/// Buckets are filled in rows of this many, which registers hold. With many tiles each fills only
/// one row, since their sketches are added up one by one.
const ROW: usize = 4 * LANES;

#[derive(Default, Serialize, Deserialize)]
pub struct Change {
    pub largest: Max,
    /// The largest gain.
    pub growth: Max,
    pub sketch: Sketch,
    pub by_tile: Changes,
}

impl Tally for Change {
    fn merge(&mut self, later: Self) {
        self.largest.merge(later.largest);
        self.growth.merge(later.growth);
        self.sketch.merge(later.sketch);
        self.by_tile.merge(later.by_tile);
    }
}

/// A vector's entries, added with random signs into a few hundred buckets. Products of sketches are close
/// to those of the vectors (Clarkson and Woodruff 2013, Low rank approximation and regression in input sparsity time).
#[derive(Default, Serialize, Deserialize)]
pub struct Sketch {
    first: usize,
    sums: Vec<f64>,
}

impl Sketch {
    /// How many buckets each of so many tiles fills.
    pub fn share(tiles: usize) -> usize {
        (4 * BUCKETS / tiles.next_power_of_two()).clamp(ROW, BUCKETS)
    }

    pub fn into_buckets(mut self) -> Vec<f64> {
        self.sums.splice(..0, std::iter::repeat_n(0.0, self.first));
        self.sums.resize(BUCKETS, 0.0);
        self.sums
    }
}

impl Tally for Sketch {
    fn merge(&mut self, later: Self) {
        if self.sums.is_empty() {
            *self = later;
            return;
        }
        if self.sums.len() < BUCKETS {
            self.sums = std::mem::take(self).into_buckets();
        }
        self.sums[later.first..].iter_mut().zip(later.sums).for_each(|(mine, theirs)| *mine += theirs);
    }
}

/// The finaliser of SplitMix64 (Steele, Lea and Flood 2014).
const fn scramble(number: u64) -> u64 {
    let mut bits = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Each row of entries takes its signs from some place in here. The second half negates the first,
/// so that smooth entries do not add up.
static SIGNS: [[Eight; ROW / LANES]; 64] = {
    let mut signs = [[Eight([0.0; LANES]); ROW / LANES]; 64];
    let mut at = 0;
    while at < 64 * ROW {
        let negative = (scramble((at % (32 * ROW)) as u64) & 1 == 1) != (at < 32 * ROW);
        signs[at / ROW][at % ROW / LANES].0[at % LANES] = if negative { -1.0 } else { 1.0 };
        at += 1;
    }
    signs
};

/// Within an eighth of 1 / value, for any positive value below 1e307.
#[inline(always)]
fn rough_reciprocal(value: f64) -> f64 {
    f64::from_bits((2 * 1.0f64.to_bits()).wrapping_sub(value.to_bits()))
}

impl Change {
    /// Of one tile, with a sketch in so many `buckets`, if any.
    #[inline(always)]
    pub fn of(Swept { first, before, after, input }: Swept<'_>, floor: Floor, buckets: usize) -> Self {
        let changes = &mut before[..after.len()];
        // As signed bits the largest gain is highest, and as unsigned bits the largest loss.
        let (mut gain, mut loss) = (0i64, 0u64);
        for ((change, after), level) in changes.iter_mut().zip(after).zip(input.unwrap_or(after)) {
            *change = (after - *change) * rough_reciprocal(floor.raise(*level));
            (gain, loss) = (gain.max(change.to_bits() as i64), loss.max(change.to_bits()));
        }
        let mut sketch =
            Sketch { first: scramble(!first) as usize % (BUCKETS - buckets + 1), sums: vec![0.0; buckets] };
        Level::widest().run(Sketching { first, changes, sums: &mut sketch.sums });
        let largest = Max(f64::from_bits((loss << 1 >> 1).max(gain as u64)));
        Self { largest, growth: Max(f64::from_bits(gain as u64)), sketch, by_tile: Changes::default() }
    }
}

struct Sketching<'a> {
    first: u64,
    changes: &'a [f64],
    sums: &'a mut [f64],
}

impl Kernel for Sketching<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let ((rows, rest), sums) = (self.changes.as_chunks::<ROW>(), self.sums.as_chunks_mut::<ROW>().0);
        let (stride, signs) =
            (sums.len(), |row: usize| &SIGNS[scramble(self.first + row as u64) as usize % SIGNS.len()]);
        for (mut row, sums) in sums.iter_mut().enumerate() {
            let mut lanes = [simd.splat(0.0); ROW / LANES];
            while let Some(changes) = rows.get(row) {
                for ((lanes, changes), signs) in lanes.iter_mut().zip(changes.as_chunks().0).zip(signs(row)) {
                    *lanes = simd.mul_add(simd.pack(*changes), simd.pack(signs.0), *lanes);
                }
                row += stride;
            }
            sums.as_chunks_mut().0.iter_mut().zip(lanes).for_each(|(sums, lanes)| *sums = simd.unpack(lanes));
            if row == rows.len() {
                let signs: &[f64] = bytemuck::cast_slice(signs(row));
                sums.iter_mut().zip(rest).zip(signs).for_each(|((sum, change), sign)| *sum += sign * change);
            }
        }
    }
}

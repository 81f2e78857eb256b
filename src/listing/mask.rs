//! Sets of the states in a batch.

use crate::expr::{Lanes, WIDEST};
use crate::simd::{Kernel, LANES, Level, Simd};
use std::ops::{BitAnd, BitOr, Not};

#[derive(Clone, Copy, Default)]
pub struct Mask([u64; WIDEST / 64]);

impl Mask {
    /// The first so many lanes.
    #[inline]
    pub fn first(count: usize) -> Self {
        Self(std::array::from_fn(|word| !u64::MAX.unbounded_shl(count.saturating_sub(64 * word) as u32)))
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        let mut any = 0;
        for word in self.0 {
            any |= word;
        }
        any == 0
    }

    #[inline(always)]
    fn with(mut self, other: Self, rule: impl Fn(u64, u64) -> u64) -> Self {
        for word in 0..self.0.len() {
            self.0[word] = rule(self.0[word], other.0[word]);
        }
        self
    }

    pub fn insert(&mut self, lane: usize) {
        self.0[lane / 64] |= 1 << (lane % 64);
    }

    /// Replaces `lanes` by its members, ascending.
    #[inline]
    pub fn list(self, lanes: &mut Vec<usize>) {
        lanes.clear();
        for (at, &(mut word)) in self.0.iter().enumerate() {
            if word == u64::MAX {
                lanes.extend(64 * at..64 * at + 64);
            } else if word != 0 {
                let start = lanes.len();
                lanes.resize(start + word.count_ones() as usize, 0);
                for lane in &mut lanes[start..] {
                    *lane = 64 * at + word.trailing_zeros() as usize;
                    word &= word - 1;
                }
            }
        }
    }
}

impl BitAnd for Mask {
    type Output = Self;

    #[inline]
    fn bitand(self, other: Self) -> Self {
        self.with(other, |a, b| a & b)
    }
}

impl BitOr for Mask {
    type Output = Self;

    #[inline]
    fn bitor(self, other: Self) -> Self {
        self.with(other, |a, b| a | b)
    }
}

impl Not for Mask {
    type Output = Self;

    #[inline]
    fn not(self) -> Self {
        self.with(self, |word, _| !word)
    }
}

/// What a guard or a rate is in each lane. They say nothing of lanes beyond the batch.
pub struct Signs {
    /// NaN is among these.
    pub nonzero: Mask,
    /// And finite.
    pub positive: Mask,
}

impl Signs {
    #[inline]
    pub fn of(values: Lanes<'_>) -> Self {
        let all_if = |holds: bool| if holds { !Mask::default() } else { Mask::default() };
        match values {
            Lanes::Constant(value) => {
                Self { nonzero: all_if(value != 0.0), positive: all_if(value > 0.0 && value.is_finite()) }
            }
            Lanes::Column(values) => Level::widest().run(Compare(values)),
        }
    }
}

struct Compare<'a>(&'a [f64]);

impl Kernel for Compare<'_> {
    type Output = Signs;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Signs {
        let (zero, infinity) = (simd.splat(0.0), simd.splat(f64::INFINITY));
        let (mut nonzero, mut positive) = ([0u8; WIDEST / LANES], [0u8; WIDEST / LANES]);
        let (whole, rest) = self.0.as_chunks::<LANES>();
        for (at, &values) in whole.iter().enumerate() {
            let (values, size) = (simd.pack(values), simd.abs(simd.pack(values)));
            let finite = simd.less(size, infinity);
            (nonzero[at], positive[at]) = (simd.less(zero, size) | !finite, simd.less(zero, values) & finite);
        }
        for (lane, &value) in rest.iter().enumerate() {
            nonzero[whole.len()] |= u8::from(value != 0.0) << lane;
            positive[whole.len()] |= u8::from(value > 0.0 && value.is_finite()) << lane;
        }
        let mask = |bytes| Mask(bytemuck::cast::<_, [u64; WIDEST / 64]>(bytes).map(u64::from_le));
        Signs { nonzero: mask(nonzero), positive: mask(positive) }
    }
}

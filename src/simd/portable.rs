//! Plain arrays, which the compiler vectorises for the target's baseline (SSE2, NEON).

use super::{LANES, NIBBLE_LANES, Simd};
use std::array::from_fn;

#[derive(Clone, Copy)]
pub struct Portable;

type Lanes = [f64; LANES];

impl Simd for Portable {
    type Lanes = Lanes;

    #[inline(always)]
    fn add(self, a: Lanes, b: Lanes) -> Lanes {
        from_fn(|k| a[k] + b[k])
    }

    #[inline(always)]
    fn sub(self, a: Lanes, b: Lanes) -> Lanes {
        from_fn(|k| a[k] - b[k])
    }

    #[inline(always)]
    fn mul(self, a: Lanes, b: Lanes) -> Lanes {
        from_fn(|k| a[k] * b[k])
    }

    #[inline(always)]
    fn mul_add(self, a: Lanes, b: Lanes, c: Lanes) -> Lanes {
        from_fn(|k| a[k] * b[k] + c[k])
    }

    #[inline(always)]
    fn div_or_zero(self, a: Lanes, b: Lanes) -> Lanes {
        from_fn(|k| if b[k] == 0.0 { 0.0 } else { a[k] / b[k] })
    }

    #[inline(always)]
    fn abs(self, a: Lanes) -> Lanes {
        from_fn(|k| a[k].abs())
    }

    #[inline(always)]
    fn less(self, a: Lanes, b: Lanes) -> u8 {
        (0..LANES).fold(0, |mask, k| mask | u8::from(a[k] < b[k]) << k)
    }

    #[inline(always)]
    fn keep(self, mask: u8, a: Lanes) -> Lanes {
        let bits = [NIBBLE_LANES[usize::from(mask & 15)], NIBBLE_LANES[usize::from(mask >> 4)]];
        from_fn(|k| f64::from_bits(a[k].to_bits() & bits[k / 4][k % 4]))
    }

    #[inline(always)]
    fn window(self, low: Lanes, high: Lanes, start: usize) -> Lanes {
        let both = [low, high];
        let start = start.min(LANES);
        from_fn(|k| both.as_flattened()[start + k])
    }

    #[inline(always)]
    fn pack(self, values: Lanes) -> Lanes {
        values
    }

    #[inline(always)]
    fn widen(self, halves: [u32; LANES]) -> Lanes {
        from_fn(|k| f64::from_bits(u64::from(halves[k]) << 32))
    }

    #[inline(always)]
    fn narrow(self, a: Lanes) -> [u32; LANES] {
        from_fn(|k| (a[k].to_bits() >> 32) as u32)
    }

    #[inline(always)]
    fn unpack(self, a: Lanes) -> Lanes {
        a
    }
}

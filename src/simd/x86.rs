//! AVX2 and AVX-512.
//!
//! SAFETY of every block here: the intrinsics touch only registers, and `self` comes only from
//! `detect`, which has found the instructions that they need.

use super::{Kernel, LANES, NIBBLE_LANES, Simd};
use std::arch::x86_64::*;
use std::mem::transmute;

#[derive(Clone, Copy, Debug)]
pub struct Avx512(());

impl Avx512 {
    #[inline]
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
            && is_x86_feature_detected!("avx512bw");
        Avx2::detect().filter(|_| found).map(|_| Self(()))
    }

    #[inline]
    pub fn enter<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx512f,avx512dq,avx512vl,avx512bw,avx2,fma,bmi2,popcnt")]
        fn inside<K: Kernel>(simd: Avx512, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        unsafe { inside(self, kernel) }
    }
}

impl Simd for Avx512 {
    type Lanes = __m512d;

    #[inline(always)]
    fn add(self, a: __m512d, b: __m512d) -> __m512d {
        unsafe { _mm512_add_pd(a, b) }
    }

    #[inline(always)]
    fn sub(self, a: __m512d, b: __m512d) -> __m512d {
        unsafe { _mm512_sub_pd(a, b) }
    }

    #[inline(always)]
    fn mul(self, a: __m512d, b: __m512d) -> __m512d {
        unsafe { _mm512_mul_pd(a, b) }
    }

    #[inline(always)]
    fn mul_add(self, a: __m512d, b: __m512d, c: __m512d) -> __m512d {
        unsafe { _mm512_fmadd_pd(a, b, c) }
    }

    #[inline(always)]
    fn div_or_zero(self, a: __m512d, b: __m512d) -> __m512d {
        unsafe { _mm512_maskz_div_pd(_mm512_cmp_pd_mask::<_CMP_NEQ_UQ>(b, _mm512_setzero_pd()), a, b) }
    }

    #[inline(always)]
    fn abs(self, a: __m512d) -> __m512d {
        unsafe { _mm512_abs_pd(a) }
    }

    #[inline(always)]
    fn less(self, a: __m512d, b: __m512d) -> u8 {
        unsafe { _mm512_cmp_pd_mask::<_CMP_LT_OQ>(a, b) }
    }

    #[inline(always)]
    fn keep(self, mask: u8, a: __m512d) -> __m512d {
        unsafe { _mm512_maskz_mov_pd(mask, a) }
    }

    #[inline(always)]
    fn window(self, low: __m512d, high: __m512d, start: usize) -> __m512d {
        unsafe {
            let picks = _mm512_add_epi64(_mm512_setr_epi64(0, 1, 2, 3, 4, 5, 6, 7), _mm512_set1_epi64(start as i64));
            _mm512_permutex2var_pd(low, picks, high)
        }
    }

    #[inline(always)]
    fn pack(self, values: [f64; LANES]) -> __m512d {
        unsafe { transmute(values) }
    }

    #[inline(always)]
    fn widen(self, halves: [u32; LANES]) -> __m512d {
        unsafe {
            _mm512_castsi512_pd(_mm512_slli_epi64::<32>(_mm512_cvtepu32_epi64(transmute::<[u32; LANES], __m256i>(
                halves,
            ))))
        }
    }

    #[inline(always)]
    fn narrow(self, a: __m512d) -> [u32; LANES] {
        unsafe { transmute(_mm512_cvtepi64_epi32(_mm512_srli_epi64::<32>(_mm512_castpd_si512(a)))) }
    }

    #[inline(always)]
    fn unpack(self, a: __m512d) -> [f64; LANES] {
        unsafe { transmute(a) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Avx2(());

type Pair = [__m256d; 2];

impl Avx2 {
    #[inline]
    pub fn detect() -> Option<Self> {
        let found = is_x86_feature_detected!("avx2")
            && is_x86_feature_detected!("fma")
            && is_x86_feature_detected!("bmi2")
            && is_x86_feature_detected!("popcnt");
        found.then_some(Self(()))
    }

    #[inline]
    pub fn enter<K: Kernel>(self, kernel: K) -> K::Output {
        #[target_feature(enable = "avx2,fma,bmi2,popcnt")]
        fn inside<K: Kernel>(simd: Avx2, kernel: K) -> K::Output {
            kernel.run(simd)
        }
        unsafe { inside(self, kernel) }
    }

    #[inline(always)]
    fn nibble(self, mask: u8) -> __m256d {
        unsafe { transmute::<[u64; 4], __m256d>(NIBBLE_LANES[usize::from(mask & 15)]) }
    }

    /// Lanes `start..start + 4` of `low` followed by `high`, for `start` up to 4.
    #[inline(always)]
    fn half_window(self, low: __m256d, high: __m256d, start: usize) -> __m256d {
        unsafe {
            let rotated = _mm256_blendv_pd(high, low, self.nibble(15 << start));
            let picks =
                _mm256_add_epi32(_mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7), _mm256_set1_epi32(2 * start as i32));
            _mm256_castps_pd(_mm256_permutevar8x32_ps(_mm256_castpd_ps(rotated), picks))
        }
    }
}

impl Simd for Avx2 {
    type Lanes = Pair;

    #[inline(always)]
    fn add(self, a: Pair, b: Pair) -> Pair {
        unsafe { [_mm256_add_pd(a[0], b[0]), _mm256_add_pd(a[1], b[1])] }
    }

    #[inline(always)]
    fn sub(self, a: Pair, b: Pair) -> Pair {
        unsafe { [_mm256_sub_pd(a[0], b[0]), _mm256_sub_pd(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul(self, a: Pair, b: Pair) -> Pair {
        unsafe { [_mm256_mul_pd(a[0], b[0]), _mm256_mul_pd(a[1], b[1])] }
    }

    #[inline(always)]
    fn mul_add(self, a: Pair, b: Pair, c: Pair) -> Pair {
        unsafe { [_mm256_fmadd_pd(a[0], b[0], c[0]), _mm256_fmadd_pd(a[1], b[1], c[1])] }
    }

    #[inline(always)]
    fn div_or_zero(self, a: Pair, b: Pair) -> Pair {
        unsafe {
            let zero = _mm256_setzero_pd();
            [
                _mm256_and_pd(_mm256_div_pd(a[0], b[0]), _mm256_cmp_pd::<_CMP_NEQ_UQ>(b[0], zero)),
                _mm256_and_pd(_mm256_div_pd(a[1], b[1]), _mm256_cmp_pd::<_CMP_NEQ_UQ>(b[1], zero)),
            ]
        }
    }

    #[inline(always)]
    fn abs(self, a: Pair) -> Pair {
        unsafe { [_mm256_andnot_pd(_mm256_set1_pd(-0.0), a[0]), _mm256_andnot_pd(_mm256_set1_pd(-0.0), a[1])] }
    }

    #[inline(always)]
    fn less(self, a: Pair, b: Pair) -> u8 {
        unsafe {
            let low = _mm256_movemask_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(a[0], b[0]));
            (low | _mm256_movemask_pd(_mm256_cmp_pd::<_CMP_LT_OQ>(a[1], b[1])) << 4) as u8
        }
    }

    #[inline(always)]
    fn keep(self, mask: u8, a: Pair) -> Pair {
        unsafe { [_mm256_and_pd(a[0], self.nibble(mask)), _mm256_and_pd(a[1], self.nibble(mask >> 4))] }
    }

    #[inline(always)]
    fn window(self, low: Pair, high: Pair, start: usize) -> Pair {
        let (a, b, c, start) =
            if start < 4 { (low[0], low[1], high[0], start) } else { (low[1], high[0], high[1], start - 4) };
        [self.half_window(a, b, start), self.half_window(b, c, start)]
    }

    #[inline(always)]
    fn pack(self, values: [f64; LANES]) -> Pair {
        unsafe { transmute(values) }
    }

    #[inline(always)]
    fn widen(self, halves: [u32; LANES]) -> Pair {
        unsafe {
            let [low, high] = transmute::<[u32; LANES], [__m128i; 2]>(halves);
            transmute([
                _mm256_slli_epi64::<32>(_mm256_cvtepu32_epi64(low)),
                _mm256_slli_epi64::<32>(_mm256_cvtepu32_epi64(high)),
            ])
        }
    }

    #[inline(always)]
    fn narrow(self, a: Pair) -> [u32; LANES] {
        unsafe {
            let odd = _mm256_shuffle_ps::<0b11_01_11_01>(_mm256_castpd_ps(a[0]), _mm256_castpd_ps(a[1]));
            transmute(_mm256_permute4x64_pd::<0b11_01_10_00>(_mm256_castps_pd(odd)))
        }
    }

    #[inline(always)]
    fn unpack(self, a: Pair) -> [f64; LANES] {
        unsafe { transmute(a) }
    }
}

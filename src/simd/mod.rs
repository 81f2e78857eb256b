//! Eight doubles at a time, in the widest instructions that the processor has.

mod portable;
#[cfg(target_arch = "x86_64")]
mod x86;

use bytemuck::{Pod, Zeroable};

pub const LANES: usize = 8;

/// Eight doubles in one cache line.
#[derive(Clone, Copy, Debug, Default, PartialEq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Eight(pub [f64; LANES]);

/// An instruction set. A value of the type proves that the processor has it.
pub trait Simd: Copy {
    type Lanes: Copy;
    fn add(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    fn sub(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    fn mul(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    /// a · b + c, with one rounding or two.
    fn mul_add(self, a: Self::Lanes, b: Self::Lanes, c: Self::Lanes) -> Self::Lanes;
    /// a / b, and 0 where b is 0.
    fn div_or_zero(self, a: Self::Lanes, b: Self::Lanes) -> Self::Lanes;
    fn abs(self, a: Self::Lanes) -> Self::Lanes;
    /// Bit k is set if lane k of `a` is less than lane k of `b`.
    fn less(self, a: Self::Lanes, b: Self::Lanes) -> u8;
    /// Lane k of `a` if bit k of `mask` is set, and else 0.
    fn keep(self, mask: u8, a: Self::Lanes) -> Self::Lanes;
    /// Lanes `start..start + 8` of `low` followed by `high`, for `start` up to 8.
    fn window(self, low: Self::Lanes, high: Self::Lanes, start: usize) -> Self::Lanes;
    fn pack(self, values: [f64; LANES]) -> Self::Lanes;
    fn unpack(self, a: Self::Lanes) -> [f64; LANES];
    /// The doubles whose upper halves these are.
    fn widen(self, halves: [u32; LANES]) -> Self::Lanes;
    /// The upper half of each lane: its sign, its exponent and 20 bits more.
    fn narrow(self, a: Self::Lanes) -> [u32; LANES];

    #[inline(always)]
    fn splat(self, value: f64) -> Self::Lanes {
        self.pack([value; LANES])
    }
}

/// Work that is written once for all instruction sets. Mark `run` with `#[inline(always)]`.
pub trait Kernel {
    type Output;
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// An instruction set that this processor has.
#[derive(Clone, Copy, Debug)]
pub enum Level {
    Portable,
    #[cfg(target_arch = "x86_64")]
    Avx2(x86::Avx2),
    #[cfg(target_arch = "x86_64")]
    Avx512(x86::Avx512),
}

impl Level {
    /// From the narrowest to the widest.
    pub fn available() -> impl DoubleEndedIterator<Item = Self> {
        let levels = [
            Some(Self::Portable),
            #[cfg(target_arch = "x86_64")]
            x86::Avx2::detect().map(Self::Avx2),
            #[cfg(target_arch = "x86_64")]
            x86::Avx512::detect().map(Self::Avx512),
        ];
        levels.into_iter().flatten()
    }

    #[inline]
    pub fn widest() -> Self {
        Self::available().next_back().unwrap_or(Self::Portable)
    }

    #[inline]
    pub fn run<K: Kernel>(self, kernel: K) -> K::Output {
        match self {
            Self::Portable => kernel.run(portable::Portable),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2(simd) => simd.enter(kernel),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512(simd) => simd.enter(kernel),
        }
    }
}

/// Runs `work` compiled for the widest instruction set. That reaches only the code inlined into
/// it, so mark the closure and what it calls with `#[inline(always)]`.
#[inline]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    struct Plain<F>(F);
    impl<T, F: FnOnce() -> T> Kernel for Plain<F> {
        type Output = T;
        #[inline(always)]
        fn run<S: Simd>(self, _: S) -> T {
            self.0()
        }
    }
    Level::widest().run(Plain(work))
}

/// Asks for the cache line at `address`, to write to it soon. The address need not be valid.
#[inline(always)]
pub fn claim_line(address: *const f64) {
    // SAFETY: a prefetch never faults, and changes nothing that a program can see.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::asm!("prefetchw [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
    let _ = address;
}

/// Asks for the cache line at `address`, to read it soon. The address need not be valid.
#[inline(always)]
pub fn fetch_line<T>(address: *const T) {
    // SAFETY: as for `claim_line`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    let _ = address;
}

/// Asks for the cache line at `address` in the second-level cache. The address need not be valid.
#[inline(always)]
pub fn fetch_later<T>(address: *const T) {
    // SAFETY: as for `claim_line`.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    let _ = address;
}

/// All ones in the lanes whose bit is set in a mask of four bits.
static NIBBLE_LANES: [[u64; 4]; 16] = {
    let mut table = [[0; 4]; 16];
    let mut entry = 0;
    while entry < 64 {
        table[entry / 4][entry % 4] = ((entry as u64 / 4) >> (entry % 4) & 1).wrapping_neg();
        entry += 1;
    }
    table
};

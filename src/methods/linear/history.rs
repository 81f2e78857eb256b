//! The differences between an iteration's successive outputs, newest first.
//!
//! The first working vector holds the last output, from which the newest difference follows. The older
//! ones only steer, so each keeps the upper half of its doubles, and two share a vector. In each piece
//! of that vector, one fills the first half of the bytes, and the other the second.

use super::focus::Focus;
use crate::engine::{Engine, Vector};
use crate::error::Result;
use crate::simd::{Kernel, LANES, Level, Simd};
use smallvec::SmallVec;
use std::ops::Range;

/// No entry of a positive solution is mixed to less than this part of its value.
const SHRINKAGE: f64 = 0.25;

/// How many differences so many working vectors give.
pub fn depth(vectors: usize) -> usize {
    2 * vectors - 1
}

/// Files `v` as the newest output, and subtracts from it the differences times `weights`. `filed` counts the
/// outputs that came before it. States outside the focus are left as they are.
pub fn mix(
    engine: &Engine,
    (v, positive): (&mut Vector, bool),
    (work, filed): (&mut [Vector], usize),
    weights: &[f64],
    focus: &Focus,
) -> Result<()> {
    let (last, halves) = work.split_first_mut().expect("a history has a vector");
    let slots = 2 * halves.len();
    // The newest difference takes the slot of the oldest, so its vector comes first.
    let slot = filed.checked_rem(slots).unwrap_or(0);
    let (mut written, mut read) = (vec![v, last], Vec::new());
    let (earlier, later) = halves.split_at_mut(slot / 2);
    let mut in_turn = later.iter_mut().chain(earlier);
    written.extend(in_turn.next());
    read.extend(in_turn.map(|vector| &*vector));
    let aged = weights.iter().enumerate().take(slots).skip(1);
    let others: Vec<_> = aged.map(|(age, &weight)| ((slot % 2 + slots - age) % slots, weight)).collect();
    let for_oldest = weights.get(slots).copied();
    engine.zip_many(&mut written, &read, |first, written, read| {
        let [v, last, own @ ..] = written else { unreachable!("both were given") };
        let length = v.len();
        let own: &mut [u32] = own.first_mut().map_or(&mut [][..], |own| bytemuck::cast_slice_mut(own));
        let (low, high) = own.split_at_mut(own.len() / 2);
        let (oldest, beside) = if slot % 2 == 0 { (low, &*high) } else { (high, &*low) };
        let halves = |slot: usize| match slot / 2 {
            0 => beside,
            vector => &bytemuck::cast_slice(read[vector - 1])[slot % 2 * length..][..length],
        };
        for states in focus.within(first, length) {
            let (v, last) = (&mut v[states.clone()], &mut last[states.clone()]);
            if weights.is_empty() {
                last.copy_from_slice(v);
                continue;
            }
            let others = others.iter().map(|&(slot, weight)| (&halves(slot)[states.clone()], weight)).collect();
            let oldest = (oldest.get_mut(states).unwrap_or_default(), for_oldest);
            Level::widest().run(Mixing { v, last: (last, weights[0]), others, oldest, positive });
        }
        Ok(())
    })
}

/// Some states' entries in each vector, and the weights of the differences.
struct Mixing<'a> {
    v: &'a mut [f64],
    last: (&'a mut [f64], f64),
    others: SmallVec<[(&'a [u32], f64); 8]>,
    /// The slot that the newest difference takes over, which is empty if there is none.
    oldest: (&'a mut [u32], Option<f64>),
    positive: bool,
}

impl Kernel for Mixing<'_> {
    type Output = ();

    /// All vectors advance together, which keeps the most loads in flight.
    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let whole = self.v.len() / LANES * LANES;
        for at in (0..whole).step_by(LANES) {
            self.mix(simd, at..at + LANES);
        }
        if whole < self.v.len() {
            self.mix(simd, whole..self.v.len());
        }
    }
}

impl Mixing<'_> {
    #[inline(always)]
    fn mix<S: Simd>(&mut self, simd: S, at: Range<usize>) {
        let ((last, for_newest), (oldest, for_oldest)) = (&mut self.last, &mut self.oldest);
        let v = simd.pack(padded(&self.v[at.clone()]));
        let newest = simd.sub(v, simd.pack(padded(&last[at.clone()])));
        last[at.clone()].copy_from_slice(&simd.unpack(v)[..at.len()]);
        let mut step = simd.mul(newest, simd.splat(*for_newest));
        for (halves, weight) in &self.others {
            step = simd.mul_add(simd.widen(padded(&halves[at.clone()])), simd.splat(*weight), step);
        }
        if let Some(halves) = oldest.get_mut(at.clone()) {
            if let Some(weight) = for_oldest {
                step = simd.mul_add(simd.widen(padded(halves)), simd.splat(*weight), step);
            }
            halves.copy_from_slice(&simd.narrow(newest)[..at.len()]);
        }
        if self.positive {
            let most = simd.mul(v, simd.splat(1.0 - SHRINKAGE));
            let beyond = simd.less(most, step);
            step = simd.add(simd.keep(beyond, most), simd.keep(!beyond, step));
        }
        self.v[at.clone()].copy_from_slice(&simd.unpack(simd.sub(v, step))[..at.len()]);
    }
}

#[inline(always)]
fn padded<T: Copy + Default>(values: &[T]) -> [T; LANES] {
    let mut lanes = [T::default(); LANES];
    lanes[..values.len()].copy_from_slice(values);
    lanes
}

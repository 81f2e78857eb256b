//! Fetches what the coming slices will load, where they lie in runs too short for the processor to foresee.

use super::occupancy::{Slices, count};
use crate::engine::kernel::Operands;
use crate::simd::{LANES, claim_line, fetch_line};
use crate::store::Sliced;

/// How many slices ahead their entries are fetched. Their groups go twice as far ahead, and their patterns thrice.
const AHEAD: usize = 8;

/// The slices, ascending.
pub fn list(slices: &Slices) -> Vec<u16> {
    let mut list = Vec::with_capacity(count(slices) as usize);
    for (first, mut rest) in (0..).step_by(64).zip(slices.iter().copied()) {
        while rest != 0 {
            list.push(first + rest.trailing_zeros() as u16);
            rest &= rest - 1;
        }
    }
    list
}

/// Call once for each slice. `coming` begins with that slice, and loses it.
#[inline(always)]
pub fn fetch(coming: &mut &[u16], operands: &Operands<'_>, next: *const f64) {
    let Sliced { slices, patterns, groups, offsets, rates, exits } = operands.sliced;
    if let Some(&index) = coming.get(3 * AHEAD) {
        fetch_line(patterns.as_ptr().wrapping_add(slices[usize::from(index)].pattern.into()));
    }
    if let Some(&index) = coming.get(2 * AHEAD) {
        let pattern = patterns[usize::from(slices[usize::from(index)].pattern)];
        fetch_line(groups.as_ptr().wrapping_add(pattern.start as usize));
    }
    if let Some(&index) = coming.get(AHEAD) {
        let (slice, at) = (slices[usize::from(index)], usize::from(index) * LANES);
        claim_line(next.wrapping_add(at));
        fetch_line(exits.as_ptr().wrapping_add(slice.exits.into()));
        for group in &groups[patterns[usize::from(slice.pattern)].range()] {
            fetch_line(rates.as_ptr().wrapping_add(group.rates()));
            fetch_line(operands.own.wrapping_add(at + LANES - 1).wrapping_offset(offsets[group.offset()] as isize));
        }
    }
    coming.split_off_first();
}

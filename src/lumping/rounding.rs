//! Tells numbers that differ only by rounding from those that really differ.

use super::rows::{Link, PURPOSE};
use crate::bounds::{ROUNDOFF, two_sum};
use crate::context::{Context, Reservation};
use crate::error::Result;
use rustc_hash::FxHashMap;
use std::sync::{Mutex, PoisonError};

/// Numbers at most this many doubles apart are taken as equal: 2e-15 to 4e-15 of their size.
const TOLERANCE: u64 = 16;
/// The relative error of a compensated sum that was not exact.
pub(super) const SUM_ERROR: f64 = 2.0 * ROUNDOFF;
const MOST_CACHED: usize = 2048;

pub(super) fn are_close(a: f64, b: f64) -> bool {
    a == b || (a.is_normal() && b.is_normal() && a.to_bits().abs_diff(b.to_bits()) <= TOLERANCE)
}

/// Adds up the rates to each target, and leaves the targets ascending. Says whether every sum was exact.
pub(super) fn merge(links: &mut Vec<Link>) -> bool {
    links.sort_unstable_by_key(|link| link.0);
    let (mut kept, mut next, mut exact) = (0, 0, true);
    while let Some(&(target, mut high)) = links.get(next) {
        let mut low = 0.0;
        next += 1;
        while let Some(&(_, rate)) = links.get(next).filter(|link| link.0 == target) {
            let (sum, error) = two_sum(high, rate);
            (high, low, exact, next) = (sum, low + error, exact && error == 0.0, next + 1);
        }
        links[kept] = (target, high + low);
        kept += 1;
    }
    links.truncate(kept);
    exact
}

/// Gives each number the first one close to it that it saw. Cutting digits off would not do,
/// because two neighbouring numbers can fall on either side of any cut.
pub(super) struct Dictionary(Mutex<Entries>);

struct Entries {
    /// By their bits over the tolerance, which no two share.
    numbers: FxHashMap<u64, f64>,
    held: Reservation,
}

impl Dictionary {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self(Mutex::new(Entries { numbers: FxHashMap::default(), held: context.memory.reserve(0, PURPOSE)? })))
    }

    /// For looking up about so many `numbers`.
    pub fn reader(&self, numbers: usize) -> Reader<'_> {
        Reader { dictionary: self, cache: vec![(0.0, 0.0); numbers.next_power_of_two().min(MOST_CACHED)], gap: 0.0 }
    }

    fn look_up(&self, number: f64) -> Result<f64> {
        let Entries { numbers, held } = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let cell = number.to_bits() / TOLERANCE;
        let mut near = [cell, cell - 1, cell + 1].into_iter().filter_map(|cell| numbers.get(&cell));
        if let Some(&known) = near.find(|&&known| are_close(known, number)) {
            return Ok(known);
        }
        if numbers.len() == numbers.capacity() {
            held.resize(64 * numbers.len() as u64, PURPOSE)?;
        }
        numbers.insert(cell, number);
        Ok(number)
    }
}

/// One thread's way to a dictionary.
pub(super) struct Reader<'a> {
    dictionary: &'a Dictionary,
    cache: Vec<(f64, f64)>,
    /// The largest relative change that it has made to a number.
    pub gap: f64,
}

impl Reader<'_> {
    #[inline]
    pub fn standard(&mut self, number: f64) -> Result<f64> {
        if !number.is_normal() {
            return Ok(number + 0.0);
        }
        let place = (number.to_bits().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> 53) as usize & (self.cache.len() - 1);
        let slot = &mut self.cache[place];
        if slot.0 != number {
            *slot = (number, self.dictionary.look_up(number)?);
            self.gap = self.gap.max(((slot.1 - number) / number).abs());
        }
        Ok(slot.1)
    }
}

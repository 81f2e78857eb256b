//! Tells numbers that differ only by rounding from those that really differ.

use super::PURPOSE;
use super::stock::lock;
use crate::bounds::{ROUNDOFF, two_sum};
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::ranks::Ranks;
use rustc_hash::FxHashMap;
use std::sync::Mutex;

/// Numbers at most this many doubles apart are taken as equal: 2e-15 to 4e-15 of their size.
const TOLERANCE: u64 = 16;
/// The relative error of a compensated sum that was not exact.
pub(super) const SUM_ERROR: f64 = 2.0 * ROUNDOFF;
const CACHE_BITS: u32 = 12;
/// A coarse class has this many doubles. Classes begin this far from round numbers.
const COARSE: u64 = 1 << 24;
const COARSE_SHIFT: u64 = 0x9e_3779;

/// A target and a rate.
pub(super) type Link = (u64, f64);

pub(super) fn are_close(a: f64, b: f64) -> bool {
    a == b || (a.is_normal() && b.is_normal() && a.to_bits().abs_diff(b.to_bits()) <= TOLERANCE)
}

/// The same for numbers that are equal, and for all that are not numbers.
pub(super) fn exact_class(number: f64) -> u64 {
    if number.is_nan() { u64::MAX } else { (number + 0.0).to_bits() }
}

/// Adds up the rates to each target, and leaves the targets ascending. Says whether every sum was exact.
/// The order in which they came does not matter.
#[inline]
pub(super) fn merge(links: &mut Vec<Link>) -> bool {
    links.sort_unstable_by_key(|link| u128::from(link.0) << 64 | u128::from(link.1.to_bits()));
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

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Grain {
    /// Tells apart all that really differ, and refuses more than so many distinct numbers.
    Fine(usize),
    /// Tells apart only numbers that differ in about 8 digits, and remembers almost none.
    Coarse,
    /// Tells apart all that differ at all, and remembers none.
    Exact,
}

/// Gives each number the first one close to it that it saw. Cutting digits off would not do,
/// because two neighbouring numbers can fall on either side of any cut.
pub(super) struct Dictionary {
    grain: Grain,
    entries: Mutex<Entries>,
    /// Those that no reader has now.
    caches: Mutex<Vec<Cache>>,
}

/// Numbers with what stands for them, by a hash.
type Cache = Vec<(f64, f64)>;

struct Entries {
    /// By their bits over the tolerance, which no two share: the remainder, below the count of earlier numbers.
    numbers: FxHashMap<u64, u64>,
    /// Those that the other ranks have not heard of.
    fresh: Vec<f64>,
    /// The largest relative change that was made to a number.
    gap: f64,
    held: Reservation,
}

impl Entries {
    fn look_up(&mut self, number: f64, grain: Grain) -> Result<f64> {
        let cell = number.to_bits() / TOLERANCE;
        let near = [cell - 1, cell, cell + 1].into_iter().filter_map(|cell| {
            let entry = *self.numbers.get(&cell)?;
            Some((entry, f64::from_bits(cell * TOLERANCE + entry % TOLERANCE)))
        });
        // A number may be close to two. The earlier stands for it, so that the answer never changes.
        if let Some((_, known)) = near.filter(|it| are_close(it.1, number)).min_by_key(|it| it.0) {
            self.gap = self.gap.max(((known - number) / number).abs());
            return Ok(known);
        }
        if grain == Grain::Fine(self.numbers.len()) {
            return Err(Error::Resources("the chain has too many distinct rates".into()));
        }
        if self.numbers.len() == self.numbers.capacity() {
            self.held.resize(96 * self.numbers.len() as u64, "telling the distinct rates apart")?;
        }
        self.numbers.insert(cell, self.numbers.len() as u64 * TOLERANCE + number.to_bits() % TOLERANCE);
        self.fresh.push(number);
        Ok(number)
    }
}

impl Dictionary {
    pub fn new(context: &Context, grain: Grain) -> Result<Self> {
        let held = context.memory.reserve(0, PURPOSE)?;
        let entries = Entries { numbers: FxHashMap::default(), fresh: Vec::new(), gap: 0.0, held };
        Ok(Self { grain, entries: entries.into(), caches: Mutex::default() })
    }

    pub fn reader(&self) -> Reader<'_> {
        let cache = lock(&self.caches).pop().unwrap_or_else(|| vec![(0.0, 0.0); 1 << CACHE_BITS]);
        Reader { dictionary: self, cache }
    }

    #[cold]
    fn look_up(&self, number: f64) -> Result<f64> {
        lock(&self.entries).look_up(number, self.grain)
    }

    /// Whether it can outgrow memory, with no other grain to fall back on.
    pub fn is_unlimited(&self) -> bool {
        self.grain == Grain::Fine(usize::MAX)
    }

    /// Forgets the numbers, but not how far they were changed.
    pub fn clear(&self) -> Result<()> {
        let entries = &mut *lock(&self.entries);
        (entries.numbers, entries.fresh) = Default::default();
        lock(&self.caches).clear();
        entries.held.resize(0, PURPOSE)
    }

    pub fn gap(&self) -> f64 {
        lock(&self.entries).gap
    }

    /// Makes the ranks' dictionaries one. False if two ranks chose differently, so that what was
    /// looked up since the last call must be looked up again.
    pub fn agree(&self, ranks: Option<&Ranks>) -> Result<bool> {
        let entries = &mut *lock(&self.entries);
        let fresh = std::mem::take(&mut entries.fresh);
        let Some(ranks) = ranks else { return Ok(true) };
        fresh.iter().for_each(|number| _ = entries.numbers.remove(&(number.to_bits() / TOLERANCE)));
        let mut agreed = true;
        for number in ranks.gather(&fresh)?.into_iter().flatten() {
            agreed &= entries.look_up(number, self.grain)? == number;
        }
        entries.fresh = Vec::new();
        lock(&self.caches).retain(|_| agreed);
        Ok(agreed)
    }
}

/// One thread's way to a dictionary.
pub(super) struct Reader<'a> {
    dictionary: &'a Dictionary,
    cache: Cache,
}

impl Drop for Reader<'_> {
    fn drop(&mut self) {
        lock(&self.dictionary.caches).push(std::mem::take(&mut self.cache));
    }
}

impl Reader<'_> {
    /// The same for numbers that count as equal.
    #[inline(always)]
    pub fn class(&mut self, number: f64) -> Result<u64> {
        match self.dictionary.grain {
            Grain::Coarse => self.coarse_class(number),
            Grain::Fine(_) if number.is_normal() => self.standard(number).map(f64::to_bits),
            Grain::Fine(_) | Grain::Exact => Ok(exact_class(number)),
        }
    }

    /// `class` for the coarse grain.
    #[inline]
    pub fn coarse_class(&mut self, number: f64) -> Result<u64> {
        if !number.is_normal() {
            return Ok(exact_class(number));
        }
        let near_cut = (number.to_bits() + COARSE_SHIFT + 2 * TOLERANCE) % COARSE < 4 * TOLERANCE;
        let number = if near_cut { self.standard(number)? } else { number };
        Ok((number.to_bits() + COARSE_SHIFT) / COARSE * COARSE)
    }

    #[inline(always)]
    fn standard(&mut self, number: f64) -> Result<f64> {
        let slot =
            &mut self.cache[(number.to_bits().wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - CACHE_BITS)) as usize];
        if slot.0 != number {
            *slot = (number, self.dictionary.look_up(number)?);
        }
        Ok(slot.1)
    }
}

//! A set of keys: a hash table in which the keys that differ only in six bits share a slot.
//!
//! Those are the last bits of the variables that are free, and the other variables are left out. Most states
//! have neighbours in their last free variable, so the table is far smaller than their list.

use super::room::Room;
use super::{PURPOSE, by_words, hash, key_at, same};
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::simd::fetch_line;
use crate::states::Packing;
use crate::zeros::Zeros;

const LAST_BITS: u64 = 63;
/// A slot is fetched this many keys before its turn.
const AHEAD: usize = 16;

pub struct Seen {
    words: usize,
    projection: Projection,
    /// A slot is a projected key without its last bits, and then a bit for each value of those. It is free if none is set.
    slots: Zeros<u64>,
    /// There are two to this power.
    bits: u32,
    used: usize,
    /// Working space.
    projected: Vec<u64>,
    held: Reservation,
}

/// Keeps only the free variables of a key, with the last of them at its very end.
#[derive(Clone)]
struct Projection {
    /// By word.
    masks: Vec<u64>,
    /// The last word that has any.
    last: usize,
}

impl Projection {
    #[inline(always)]
    fn apply(&self, keys: &[u64], words: usize, out: &mut Vec<u64>) {
        let (last, mask) = (self.last.min(words - 1), self.masks[self.last]);
        out.clear();
        out.resize(keys.len(), 0);
        for start in (0..keys.len() / words).map(|at| at * words) {
            (0..last).for_each(|word| out[start + word] = keys[start + word] & self.masks[word]);
            out[start + words - 1] = (keys[start + last] & mask) >> (mask.trailing_zeros() % u64::BITS);
        }
    }
}

/// The first slot in which to look for a key.
#[inline(always)]
fn home(key: &[u64], bits: u32) -> usize {
    (hash(key, LAST_BITS) >> (u64::BITS - bits)) as usize
}

/// Where the slot begins that holds `key`, or that would.
#[inline(always)]
fn find(slots: &[u64], key: &[u64], mut slot: usize, bits: u32) -> usize {
    let (last, size) = (key.len() - 1, key.len() + 1);
    loop {
        let found = &slots[slot * size..][..size];
        if (found[last] == key[last] & !LAST_BITS && same(&found[..last], key)) | (found[last + 1] == 0) {
            return slot * size;
        }
        slot = (slot + 1) & ((1 << bits) - 1);
    }
}

/// Calls `visit` with each key's number, the key and its home, whose slot has been fetched by then.
#[inline(always)]
fn with_homes(keys: &[u64], words: usize, slots: *const u64, bits: u32, mut visit: impl FnMut(usize, &[u64], usize)) {
    let (count, mut homes) = (keys.len() / words, [0; AHEAD]);
    for at in 0..count + AHEAD {
        if let Some(due) = at.checked_sub(AHEAD) {
            visit(due, key_at(keys, words, due), homes[at % AHEAD]);
        }
        if at < count {
            homes[at % AHEAD] = home(key_at(keys, words, at), bits);
            fetch_line(slots.wrapping_add(homes[at % AHEAD] * (words + 1)));
        }
    }
}

/// Copies `key` to `out` at `end`, and moves `end` on if it `is_new`. A branch would often be mispredicted.
#[inline(always)]
fn keep_if(is_new: bool, key: &[u64], out: &mut [u64], end: &mut usize) {
    out[*end..][..key.len()].copy_from_slice(key);
    *end += key.len() * usize::from(is_new);
}

impl Seen {
    /// `free` says which variables tell states apart.
    pub fn new(context: &Context, packing: &Packing, free: &[bool]) -> Result<Self> {
        let mut masks = vec![0; packing.words];
        for (digit, _) in packing.digits.iter().zip(free).filter(|(_, is_free)| **is_free) {
            masks[digit.word] |= ((1 << digit.bits) - 1) << digit.shift;
        }
        let last = masks.iter().rposition(|&mask| mask != 0).unwrap_or(0);
        Self::with_slots(context, Projection { masks, last }, 6)
    }

    fn with_slots(context: &Context, projection: Projection, bits: u32) -> Result<Self> {
        let (words, length) = (projection.masks.len(), (projection.masks.len() + 1) << bits);
        let held = context.memory.reserve(Zeros::<u64>::footprint(length) as u64, PURPOSE)?;
        Ok(Self { words, projection, slots: Zeros::new(length)?, bits, used: 0, projected: Vec::new(), held })
    }

    pub fn bytes(&self) -> u64 {
        self.held.bytes()
    }

    /// Appends those of `keys` that it lacks.
    pub fn sift(&self, keys: &[u64], projected: &mut Vec<u64>, out: &mut Room<u64>) -> Result<()> {
        let (words, bits, slots, mut end) = (self.words, self.bits, &*self.slots, out.len());
        out.make_room(keys.len())?;
        out.resize(end + keys.len(), 0);
        let room = &mut out[..];
        by_words!(words => self.projection.apply(keys, words, projected));
        by_words!(words => with_homes(projected, words, slots.as_ptr(), bits, #[inline(always)] |at, key, home| {
            let members = slots[find(slots, key, home, bits) + words];
            keep_if(members >> (key[words - 1] & LAST_BITS) & 1 == 0, key_at(keys, words, at), room, &mut end);
        }));
        out.truncate(end);
        Ok(())
    }

    /// Adds `keys`, and appends those that are new.
    pub fn add(&mut self, context: &Context, keys: &[u64], out: &mut Room<u64>) -> Result<()> {
        let words = self.words;
        for keys in keys.chunks(words << 10) {
            while 4 * (self.used + keys.len() / words) > 3 << self.bits {
                self.grow(context)?;
            }
            let (bits, slots, mut end, mut used) = (self.bits, &mut *self.slots, out.len(), self.used);
            out.make_room(keys.len())?;
            out.resize(end + keys.len(), 0);
            let room = &mut out[..];
            by_words!(words => self.projection.apply(keys, words, &mut self.projected));
            by_words!(words => with_homes(&self.projected, words, slots.as_ptr(), bits, #[inline(always)] |at, key, home| {
                let start = find(slots, key, home, bits);
                let (slot, member) = (&mut slots[start..][..=words], 1 << (key[words - 1] & LAST_BITS));
                used += usize::from(slot[words] == 0);
                keep_if(slot[words] & member == 0, key_at(keys, words, at), room, &mut end);
                slot[..words].copy_from_slice(key);
                slot[words - 1] = key[words - 1] & !LAST_BITS;
                slot[words] |= member;
            }));
            out.truncate(end);
            self.used = used;
        }
        Ok(())
    }

    /// Homes keep their order, so this goes through both tables from start to end.
    fn grow(&mut self, context: &Context) -> Result<()> {
        let (words, bits) = (self.words, self.bits + 1);
        let mut larger = Self { used: self.used, ..Self::with_slots(context, self.projection.clone(), bits)? };
        let slots = &mut *larger.slots;
        by_words!(words => for slot in self.slots.chunks_exact(words + 1).filter(|slot| slot[words] != 0) {
            let start = find(slots, &slot[..words], home(&slot[..words], bits), bits);
            slots[start..][..=words].copy_from_slice(slot);
        });
        *self = larger;
        Ok(())
    }
}

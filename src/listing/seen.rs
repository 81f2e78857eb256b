//! A set of keys: a hash table in which the keys that differ only in their last six bits share a slot.
//!
//! Most states have neighbours in their last variable, so the table is far smaller than their list.

use super::room::Room;
use super::{PURPOSE, by_words, hash, key_at, same};
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::simd::fetch_line;
use crate::zeros::Zeros;
use rayon::slice::ParallelSliceMut;

const LAST_BITS: u64 = 63;
/// A slot is fetched this many keys before its turn.
const AHEAD: usize = 16;
/// Fewer slots than this are sorted on one thread.
const FEW_SLOTS: usize = 1 << 15;

pub struct Seen {
    words: usize,
    /// A slot is a key without its last bits, and then a bit for each value of those. It is free if none is set.
    slots: Zeros<u64>,
    /// There are two to this power.
    bits: u32,
    used: usize,
    held: Reservation,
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

/// Calls `visit` with each key and its home, whose slot has been fetched by then.
#[inline(always)]
fn with_homes(keys: &[u64], words: usize, slots: *const u64, bits: u32, mut visit: impl FnMut(&[u64], usize)) {
    let (count, mut homes) = (keys.len() / words, [0; AHEAD]);
    for at in 0..count + AHEAD {
        if let Some(due) = at.checked_sub(AHEAD) {
            visit(key_at(keys, words, due), homes[at % AHEAD]);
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
    pub fn new(context: &Context, words: usize) -> Result<Self> {
        Self::with_slots(context, words, 6)
    }

    fn with_slots(context: &Context, words: usize, bits: u32) -> Result<Self> {
        let length = (words + 1) << bits;
        let held = context.memory.reserve(Zeros::<u64>::footprint(length) as u64, PURPOSE)?;
        Ok(Self { words, slots: Zeros::new(length)?, bits, used: 0, held })
    }

    pub fn bytes(&self) -> u64 {
        self.held.bytes()
    }

    /// Appends those of `keys` that it lacks.
    pub fn sift(&self, keys: &[u64], out: &mut Room<u64>) -> Result<()> {
        let (words, bits, slots, mut end) = (self.words, self.bits, &*self.slots, out.len());
        out.make_room(keys.len())?;
        out.resize(end + keys.len(), 0);
        let room = &mut out[..];
        by_words!(words => with_homes(keys, words, slots.as_ptr(), bits, #[inline(always)] |key, home| {
            let members = slots[find(slots, key, home, bits) + words];
            keep_if(members >> (key[words - 1] & LAST_BITS) & 1 == 0, key, room, &mut end);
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
            by_words!(words => with_homes(keys, words, slots.as_ptr(), bits, #[inline(always)] |key, home| {
                let start = find(slots, key, home, bits);
                let (slot, member) = (&mut slots[start..][..=words], 1 << (key[words - 1] & LAST_BITS));
                used += usize::from(slot[words] == 0);
                keep_if(slot[words] & member == 0, key, room, &mut end);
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
        let mut larger = Self { used: self.used, ..Self::with_slots(context, words, bits)? };
        let slots = &mut *larger.slots;
        by_words!(words => for slot in self.slots.chunks_exact(words + 1).filter(|slot| slot[words] != 0) {
            let start = find(slots, &slot[..words], home(&slot[..words], bits), bits);
            slots[start..][..=words].copy_from_slice(slot);
        });
        *self = larger;
        Ok(())
    }

    /// Writes its keys in ascending order. `out` has just the room.
    pub fn write_sorted(&self, context: &Context, out: &mut [u64]) -> Result<()> {
        let (words, slots) = (self.words, &*self.slots);
        let slot = |start: usize| &slots[start..][..=words];
        let mut order = Room::new(context)?;
        order.make_room(self.used)?;
        let starts = (0..slots.len()).step_by(words + 1).filter(|&start| slots[start + words] != 0);
        order.extend(starts.map(|start| (slots[start], start)));
        let compare = |a: &(u64, usize), b: &(u64, usize)| {
            if a.0 == b.0 { slot(a.1)[1..].cmp(&slot(b.1)[1..]) } else { a.0.cmp(&b.0) }
        };
        if self.used < FEW_SLOTS {
            order.sort_unstable_by(compare);
        } else {
            context.pool()?.install(|| order.par_sort_unstable_by(compare));
        }
        by_words!(words => {
            let mut keys = out.chunks_exact_mut(words);
            for (at, &(_, start)) in order.iter().enumerate() {
                fetch_line(slots.as_ptr().wrapping_add(order.get(at + AHEAD).map_or(0, |later| later.1)));
                let mut members = slots[start + words];
                for key in keys.by_ref().take(members.count_ones() as usize) {
                    key.copy_from_slice(&slots[start..][..words]);
                    key[words - 1] |= u64::from(members.trailing_zeros());
                    members &= members - 1;
                }
            }
        });
        Ok(())
    }
}

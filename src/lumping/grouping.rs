//! Makes a block of the states that have one signature.
//!
//! The blocks tile the range from 0 to the number of states, each with an interval as long as it has
//! states, and the start of that interval is its *name*. A group that leaves a block takes the end of
//! its interval. So threads and ranks choose names without asking each other.

use super::cells::Cells;
use super::pile::{Bin, Pen};
use crate::engine::Tally;
use crate::error::Result;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::ops::Range;
use xxhash_rust::xxh3::xxh3_128;

/// Marks the name of a block that was born with one state, which then needs no more signatures.
pub(super) const ALONE: u64 = 1 << 63;
/// In place of a parent, marks the change of a state's block.
pub(super) const MOVE: u64 = u64::MAX;
const HASHES: Range<u64> = 0..1 << 62;
/// What a group takes, with its place in a table that is growing.
const GROUP_BYTES: usize = 128;

/// A state's block, the state, and a hash of all that it is compared by.
pub(super) type Signature = [u64; 4];
/// A state, its new block and `MOVE`; or a new block, its size and its parent.
pub(super) type Change = [u64; 3];

/// The hash of one thing that a state is compared by: a block or observation, and its value. The hashes of
/// different things add up, so their order does not matter.
#[inline(always)]
pub(super) fn term(subject: u64, value: u64) -> u128 {
    xxh3_128(bytemuck::bytes_of(&[subject, value]))
}

#[inline(always)]
pub(super) fn signature(state: u64, block: u64, terms: u128) -> Signature {
    let hash = terms.wrapping_add(term(u64::MAX, block));
    [block, state, hash as u64 % HASHES.end, (hash >> 64) as u64]
}

/// What a round changed.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Splits {
    pub born: u64,
    /// States that moved although they were most of their block, because the rest had no signature.
    pub wasted: u64,
}

impl Tally for Splits {
    fn merge(&mut self, later: Self) {
        (self.born, self.wasted) = (self.born + later.born, self.wasted + later.wasted);
    }
}

struct Group {
    block: u64,
    size: u64,
    is_majority: bool,
    home: u64,
}

pub(super) struct Grouping<'a> {
    /// By name.
    pub sizes: &'a Cells,
    /// The memory for groups.
    pub bytes: usize,
}

impl Grouping<'_> {
    /// Splits the blocks of a bin. A block's name stays with its states that have no signature, or
    /// else with the group that has most of it.
    pub fn split(&self, bin: Bin<'_, 4>, changes: &mut Pen<'_, 3>) -> Result<Splits> {
        self.split_part(bin, HASHES, changes)
    }

    fn split_part(&self, bin: Bin<'_, 4>, hashes: Range<u64>, changes: &mut Pen<'_, 3>) -> Result<Splits> {
        let (most, mut groups, mut splits) = (self.bytes / GROUP_BYTES, Vec::new(), Splits::default());
        let mut numbers = FxHashMap::with_capacity_and_hasher(bin.length().min(most).min(1 << 14), Default::default());
        // The groups of the first signatures, which saves looking them up again.
        let mut known = Vec::with_capacity(bin.length().min(most));
        let fits = bin.for_each_while(|signatures| {
            for &[block, _, low, high] in signatures {
                let number = *numbers.entry((low, high)).or_insert_with(|| {
                    groups.push(Group { block, size: 0, is_majority: false, home: block });
                    groups.len() - 1
                });
                groups[number].size += 1;
                known.extend((known.len() < most).then_some(number));
            }
            groups.len() <= most
        })?;
        if !fits {
            drop((numbers, groups, known));
            for part in bin.deal(2, hashes)?.bins() {
                splits.merge(self.split_part(part, part.keys(), changes)?);
            }
            return Ok(splits);
        }

        let (first, last) =
            groups.iter().fold((u64::MAX, 0), |(low, high), it| (low.min(it.block), high.max(it.block)));
        self.sizes.with(first..last + 1, |sizes| {
            groups.iter_mut().for_each(|group| group.is_majority = 2 * group.size > sizes.get(group.block));
            for majorities in [false, true] {
                for group in groups.iter_mut().filter(|group| group.is_majority == majorities) {
                    let left = sizes.get(group.block) - group.size;
                    if left > 0 {
                        sizes.set(group.block, left);
                        changes.push([group.block + left, group.size, group.block]);
                        group.home = (group.block + left) | if group.size == 1 { ALONE } else { 0 };
                        splits.merge(Splits { born: 1, wasted: if majorities { group.size } else { 0 } });
                    }
                }
            }
            Ok(())
        })?;
        if splits.born > 0 {
            let mut known = known.into_iter();
            bin.for_each(|[block, state, low, high]| {
                let home = groups[known.next().unwrap_or_else(|| numbers[&(low, high)])].home;
                if home != block {
                    changes.push([state, home, MOVE]);
                }
            })?;
        }
        Ok(splits)
    }
}

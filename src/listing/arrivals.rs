//! For each tile, the states from which each action leads into it.

use super::room::Room;
use super::stepper::{Care, Stepper};
use super::{Listing, by_words, key_at, last_where};
use crate::error::{Error, Result};
use crate::store::Tiling;
use std::sync::Mutex;

/// States are noted in aligned groups of this many.
const GROUP: usize = u16::BITS as usize;
const ACTION_SHIFT: u32 = u32::BITS - GROUP.ilog2() + u16::BITS;

/// An action, a group, and a bit for each of some states in it, in the order of those.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Arrival(u64);

impl Arrival {
    #[inline]
    fn new(action: usize, group: usize, members: u16) -> Self {
        Self((action as u64) << ACTION_SHIFT | (group as u64) << u16::BITS | u64::from(members))
    }

    #[inline]
    pub fn action(self) -> usize {
        (self.0 >> ACTION_SHIFT) as usize
    }

    /// Appends its states, which are at most `MOST`.
    #[inline]
    pub fn list(self, states: &mut Vec<usize>) {
        let (first, mut members) = (((self.0 % (1 << ACTION_SHIFT)) >> u16::BITS) as usize, self.0 as u16);
        while members != 0 {
            states.push(first * GROUP + members.trailing_zeros() as usize);
            members &= members - 1;
        }
    }

    pub const MOST: usize = GROUP;
}

/// By the thread that found them, and then by tile.
pub struct Arrivals(Vec<Vec<Room<Arrival>>>);

impl Arrivals {
    pub fn new(listing: &Listing, tiling: &Tiling) -> Result<Self> {
        let (context, words) = (&listing.context, listing.rules.packing.words);
        if listing.rules.actions.len() as u64 >> (u64::BITS - ACTION_SHIFT) != 0 {
            return Err(Error::Resources("the model has too many rules to list its states".into()));
        }
        let mut firsts = Room::new(context)?;
        (0..tiling.tiles()).try_for_each(|tile| firsts.append(listing.key(tiling.columns(tile).start as usize)))?;
        // No key comes after this.
        firsts.append(&vec![u64::MAX; words])?;
        let all = Mutex::new(Vec::new());
        listing.in_parallel(|batches| {
            let _held = context.memory.reserve((tiling.tiles() * size_of::<Room<Arrival>>()) as u64, super::PURPOSE)?;
            let mut lists = (0..tiling.tiles()).map(|_| Room::new(context)).collect::<Result<Vec<_>>>()?;
            let (mut stepper, mut tiles) = (Stepper::new(context, &listing.rules)?, Vec::new());
            for states in batches {
                context.keep_going()?;
                stepper.start(listing.keys(states.clone()));
                stepper.for_each_move(Care::Targets, &mut |action, moves| {
                    by_words!(words => find_tiles(&firsts, moves.targets, words, &mut tiles));
                    let mut members = 0;
                    for (at, &lane) in moves.lanes.iter().enumerate() {
                        members |= 1 << (lane % GROUP);
                        if tiles.get(at + 1) != Some(&tiles[at]) || moves.lanes[at + 1] / GROUP != lane / GROUP {
                            let (list, group) = (&mut lists[tiles[at]], (states.start + lane) / GROUP);
                            list.make_room(1)?;
                            list.push(Arrival::new(action, group, std::mem::take(&mut members)));
                        }
                    }
                    Ok(())
                })?;
            }
            all.lock().expect("no thread panicked").push(lists);
            Ok(())
        })?;
        Ok(Self(all.into_inner().expect("no thread panicked")))
    }

    /// Replaces `out` by a tile's arrivals, in order, with one for each action and group.
    pub fn of(&self, tile: usize, out: &mut Room<Arrival>) -> Result<()> {
        out.clear();
        self.0.iter().try_for_each(|lists| out.append(&lists[tile]))?;
        out.sort_unstable();
        out.dedup_by(|later, kept| {
            let is_same_group = later.0 >> u16::BITS == kept.0 >> u16::BITS;
            kept.0 |= if is_same_group { later.0 } else { 0 };
            is_same_group
        });
        Ok(())
    }
}

/// Replaces `tiles` by the tile of each key. `firsts` has each tile's first key, and one more.
#[inline(always)]
fn find_tiles(firsts: &[u64], keys: &[u64], words: usize, tiles: &mut Vec<usize>) {
    let has_begun = |tile: usize, key: &[u64]| {
        let first = key_at(firsts, words, tile);
        if words == 1 { first[0] <= key[0] } else { first <= key }
    };
    let mut tile = 0;
    tiles.resize(keys.len() / words, 0);
    for (at, found) in tiles.iter_mut().enumerate() {
        let key = key_at(keys, words, at);
        if !has_begun(tile, key) | has_begun(tile + 1, key) {
            tile = last_where(firsts.len() / words - 1, |tile| has_begun(tile, key));
        }
        *found = tile;
    }
}

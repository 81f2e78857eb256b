//! For each tile, the states from which each action leads into it.

use super::room::Room;
use super::stepper::{Care, Stepper};
use super::{Listing, by_words, key_at, last_where};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::states::{HeldBlob, Spill};
use crate::store::Tiling;
use std::sync::Mutex;

/// States are noted in aligned groups of this many.
const GROUP: usize = u16::BITS as usize;
/// Arrivals are sorted by tile once there are so many for each, which keeps their index small.
const SORTED_PER_TILE: usize = 64;
const ACTION_SHIFT: u32 = u32::BITS - GROUP.ilog2() + u16::BITS;

/// An action, a group, and a bit for each of some states in it, in the order of those.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(transparent)]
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

/// What each thread found.
pub struct Arrivals {
    tiles: usize,
    /// Arrivals in sections, each in the order of the tiles, in memory or on disk. With them, where each tile
    /// begins in each section, and lastly their end.
    shares: Vec<(HeldBlob, Room<u64>)>,
}

/// One thread's share in the making.
struct Collector<'a> {
    tiles: usize,
    /// With their tiles.
    unsorted: Room<(usize, Arrival)>,
    sorted: Room<Arrival>,
    spill: Spill<'a>,
    starts: Room<u64>,
}

impl<'a> Collector<'a> {
    fn new(context: &'a Context, tiles: usize) -> Result<Self> {
        let (unsorted, sorted, starts) = (Room::new(context)?, Room::new(context)?, Room::new(context)?);
        Ok(Self { tiles, unsorted, sorted, spill: Spill::new(context), starts })
    }

    fn write_section(&mut self) -> Result<()> {
        let (written, first) = (self.spill.length() / size_of::<Arrival>() as u64, self.starts.len());
        self.starts.make_room(self.tiles)?;
        self.starts.resize(first + self.tiles, 0);
        let starts = &mut self.starts[first..];
        self.unsorted.iter().for_each(|&(tile, _)| starts[tile] += 1);
        starts.iter_mut().fold(written, |before, end| {
            *end += before;
            *end
        });
        self.sorted.clear();
        self.sorted.make_room(self.unsorted.len())?;
        self.sorted.resize(self.unsorted.len(), Arrival::default());
        for (tile, arrival) in self.unsorted.drain(..).rev() {
            starts[tile] -= 1;
            self.sorted[(starts[tile] - written) as usize] = arrival;
        }
        self.spill.write(bytemuck::cast_slice(&self.sorted))
    }

    fn finish(mut self) -> Result<(HeldBlob, Room<u64>)> {
        self.write_section()?;
        self.starts.append(&[self.spill.length() / size_of::<Arrival>() as u64])?;
        Ok((self.spill.finish()?, self.starts))
    }
}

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
            let mut collector = Collector::new(context, tiling.tiles())?;
            let (mut stepper, mut tiles) = (Stepper::new(context, &listing.rules)?, Vec::new());
            for states in batches {
                context.keep_going()?;
                stepper.start(listing.keys(states.clone()));
                stepper.for_each_move(Care::Targets, &mut |action, moves| {
                    by_words!(words => find_tiles(&firsts, moves.targets, words, &mut tiles));
                    let mut members = 0;
                    collector.unsorted.make_room(tiles.len())?;
                    for (at, &lane) in moves.lanes.iter().enumerate() {
                        members |= 1 << (lane % GROUP);
                        if tiles.get(at + 1) != Some(&tiles[at]) || moves.lanes[at + 1] / GROUP != lane / GROUP {
                            let arrival =
                                Arrival::new(action, (states.start + lane) / GROUP, std::mem::take(&mut members));
                            collector.unsorted.push((tiles[at], arrival));
                        }
                    }
                    let is_full = collector.unsorted.len() >= SORTED_PER_TILE * collector.tiles;
                    if is_full { collector.write_section() } else { Ok(()) }
                })?;
            }
            let share = collector.finish()?;
            all.lock().expect("no thread panicked").push(share);
            Ok(())
        })?;
        Ok(Self { tiles: tiling.tiles(), shares: all.into_inner().expect("no thread panicked") })
    }

    /// Replaces `out` by a tile's arrivals, in order, with one for each action and group.
    pub fn of(&self, tile: usize, out: &mut Room<Arrival>) -> Result<()> {
        out.clear();
        for (arrivals, starts) in &self.shares {
            for ends in starts[tile..].windows(2).step_by(self.tiles).filter(|ends| ends[0] < ends[1]) {
                let (before, count) = (out.len(), (ends[1] - ends[0]) as usize);
                out.make_room(count)?;
                out.resize(before + count, Arrival::default());
                arrivals
                    .blob
                    .read_at(ends[0] * size_of::<Arrival>() as u64, bytemuck::cast_slice_mut(&mut out[before..]))?;
            }
        }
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

//! The messages of one pass. They go out and come in between tiles, and a tile waits only for those it reads.
//!
//! In a sweep, a tile reads old values of the tiles after it, which are sent a little ahead, and
//! new values of those before it, which are sent as each is finished. So the result is that of one
//! process, and the earliest unfinished tile of all can always run.

use super::halo::{Halo, Parcel, Route, TILES_IN_PARCEL, tiles_before};
use super::pass::lock;
use super::sweep::Direction;
use super::vector::Shared;
use crate::error::Result;
use crate::ranks::{Letter, Ranks, Step};
use crate::simd::vectorised;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// Old values that nothing will overwrite go out while fewer messages than this are on their way.
const IN_FLIGHT: usize = 16;
/// So many parcels wait until a tile needs them, which then finds their entries in its cache.
const MOST_HELD: usize = 24;
/// Marks the slot of a parcel of new values.
const FRESH: u32 = 1 << 31;

/// Whether the pass works on any of these states. All ranks say the same.
type Wanted<'a> = &'a (dyn Fn(Range<u64>) -> bool + Sync);

pub struct Exchange<'a> {
    halo: &'a Halo,
    ranks: &'a Ranks,
    step: Step,
    vectors: &'a [Shared<'a>],
    direction: Option<Direction>,
    old: &'a Route,
    fresh: Option<&'a Route>,
    wanted: Wanted<'a>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    old_sent: usize,
    /// For each outgoing parcel of new values, its unfinished tiles.
    unfinished: Vec<usize>,
    /// The incoming parcels of old values and of new ones, and how many of all are held.
    incoming: [Vec<Arrival>; 2],
    held: usize,
    /// A piece of a vector on disk, and the entries of a parcel side by side.
    copy: Vec<f64>,
    packed: Vec<f64>,
}

enum Arrival {
    Awaited,
    Held(Letter),
    Placed,
}

#[derive(Clone, Copy, PartialEq)]
enum Age {
    Old,
    Fresh,
}

impl<'a> Exchange<'a> {
    /// For a pass that gathers from `vectors`, and sweeps the only one if it has a direction.
    pub fn new(halo: &'a Halo, vectors: &'a [Shared<'a>], direction: Option<Direction>) -> Self {
        Self::within(halo, vectors, direction, &|_| true)
    }

    /// For such a pass that leaves out the tiles that are not `wanted`, and needs nothing for them.
    pub fn within(halo: &'a Halo, vectors: &'a [Shared<'a>], direction: Option<Direction>, wanted: Wanted<'a>) -> Self {
        let arrival = |parcel: &Parcel| if wanted(parcel.readers.clone()) { Arrival::Awaited } else { Arrival::Placed };
        let (ranks, (old, fresh)) = (&*halo.split.ranks, halo.routes(direction));
        let awaited = |route: Option<&Route>| route.iter().flat_map(|it| &it.incoming).map(arrival).collect();
        let state = State {
            unfinished: fresh.iter().flat_map(|route| &route.outgoing).map(|parcel| parcel.tiles.len()).collect(),
            incoming: [Some(old), fresh].map(awaited),
            ..State::default()
        };
        let step = ranks.begin().of_kind(direction.map_or(1 + vectors.len() as u8, |direction| direction as u8));
        Self { halo, ranks, step, vectors, direction, old, fresh, wanted, state: Mutex::new(state) }
    }

    /// Waits until `tile` may run. False if the pass stops first.
    pub fn admit(&self, tile: usize, threads: usize, stopped: &AtomicBool) -> Result<bool> {
        let mut needed = self.halo.remote_sources(tile).peekable();
        self.ranks.wait(self.step, threads, &mut || {
            let state = &mut *lock(&self.state);
            self.advance(state, Some(tile))?;
            while let Some(&source) = needed.peek() {
                if !self.fetch(state, tile, source)? {
                    return Ok(stopped.load(Ordering::Relaxed));
                }
                needed.next();
            }
            Ok(true)
        })?;
        Ok(needed.peek().is_none())
    }

    /// Sends the new values that `tile` completes.
    pub fn release(&self, tile: usize) -> Result<()> {
        let Some(Route { outgoing, .. }) = self.fresh else { return Ok(()) };
        let end = outgoing.partition_point(|parcel| parcel.tiles.start <= tile);
        let near = (0..end).rev().take_while(|&at| tile - outgoing[at].tiles.start < TILES_IN_PARCEL);
        for at in near.filter(|&at| outgoing[at].tiles.contains(&tile)) {
            let state = &mut *lock(&self.state);
            state.unfinished[at] -= 1;
            if state.unfinished[at] == 0 {
                self.send(&outgoing[at], FRESH, state)?;
            }
        }
        Ok(())
    }

    /// Waits until all values are in place, and all of this rank's are on their way.
    pub fn complete(&self) -> Result<()> {
        self.ranks.wait(self.step, 1, &mut || {
            let state = &mut *lock(&self.state);
            self.advance(state, None)?;
            let mut all_placed = true;
            for age in [Age::Old, Age::Fresh] {
                for slot in 0..state.incoming[age as usize].len() {
                    all_placed = all_placed && self.place(state, age, slot)?;
                }
            }
            Ok(all_placed && state.old_sent == self.old.outgoing.len())
        })?;
        self.ranks.flush(self.step)
    }

    /// Takes what has come, and sends what is due before `next`.
    fn advance(&self, state: &mut State, next: Option<usize>) -> Result<()> {
        for letter in self.ranks.collect(self.step)? {
            let (age, slot) = (if letter.slot & FRESH == 0 { Age::Old } else { Age::Fresh }, letter.slot & !FRESH);
            state.incoming[age as usize][slot as usize] = Arrival::Held(letter);
            state.held += 1;
            // New values must wait if earlier tiles may still need the old.
            if state.held > MOST_HELD && (age == Age::Old || self.replaced_by(slot as usize).next().is_none()) {
                self.place(state, age, slot as usize)?;
            }
        }
        let reached = |tile| tiles_before(tile, self.halo.tiles(), self.direction.unwrap_or_default());
        // A sweep passes the first reader of an old value before it reaches the value itself.
        while let Some(&(due, at)) = self.old.timetable.get(state.old_sent)
            && next.is_none_or(|tile| due <= reached(tile))
            && (self.direction.is_some() || self.ranks.unsent() < IN_FLIGHT)
        {
            self.send(&self.old.outgoing[at], 0, state)?;
            state.old_sent += 1;
        }
        Ok(())
    }

    /// Puts in place what `tile` reads of `source`, or says that it has not come.
    fn fetch(&self, state: &mut State, tile: usize, source: usize) -> Result<bool> {
        let is_earlier = (source < tile) == (self.direction == Some(Direction::Forward));
        let Some(slot) = self.fresh.filter(|_| is_earlier).and_then(|route| route.slot_of(source)) else {
            return self.old.slot_of(source).map_or(Ok(true), |slot| self.place(state, Age::Old, slot));
        };
        // Old values come first in any case, or they might land on new ones.
        for old in self.replaced_by(slot) {
            if !self.place(state, Age::Old, old)? {
                return Ok(false);
            }
        }
        self.place(state, Age::Fresh, slot)
    }

    fn incoming(&self, age: Age, slot: usize) -> &Parcel {
        &self.fresh.filter(|_| age == Age::Fresh).unwrap_or(self.old).incoming[slot]
    }

    /// The parcels of old values that share a tile with this one of new values.
    fn replaced_by(&self, slot: usize) -> impl Iterator<Item = usize> {
        self.incoming(Age::Fresh, slot).tiles.clone().filter_map(|tile| self.old.slot_of(tile))
    }

    fn send(&self, parcel: &Parcel, mark: u32, state: &mut State) -> Result<()> {
        if !(self.wanted)(parcel.readers.clone()) {
            return Ok(());
        }
        let State { copy, packed, .. } = state;
        packed.clear();
        for vector in self.vectors {
            // SAFETY: these are own states, whose tiles a sweep has finished or not yet admitted.
            let piece = unsafe { vector.piece(&parcel.hull(), copy) }?;
            parcel.places().for_each(|place| packed.extend_from_slice(&piece[place]));
        }
        // A ghost outlives the pass, and kernels multiply stale ones by 0, so it must be finite.
        vectorised(
            #[inline(always)]
            || {
                for value in packed.iter_mut() {
                    *value = if value.is_finite() { *value } else { f64::MAX };
                }
            },
        );
        self.ranks.send_copy(parcel.peer, self.step, parcel.slot | mark, bytemuck::cast_slice(packed));
        Ok(())
    }

    /// Puts a parcel in place, unless it has not come.
    fn place(&self, state: &mut State, age: Age, slot: usize) -> Result<bool> {
        let arrival = &mut state.incoming[age as usize][slot];
        if matches!(arrival, Arrival::Awaited) {
            return Ok(false);
        }
        let Arrival::Held(letter) = std::mem::replace(arrival, Arrival::Placed) else { return Ok(true) };
        state.held -= 1;
        let (parcel, copy, mut rest) = (self.incoming(age, slot), &mut state.copy, letter.bytes());
        for vector in self.vectors {
            // SAFETY: a split chain's vectors are mappings or files, so a shared one can be written. Only
            // this exchange writes ghosts, and the tiles that read those that change are not yet admitted, or done.
            let ghosts = unsafe { vector.piece_mut(&parcel.hull(), copy) }?;
            for place in parcel.places() {
                let values = rest.split_off(..8 * place.len()).expect("the owner sends what was asked for");
                bytemuck::cast_slice_mut(&mut ghosts[place]).copy_from_slice(values);
            }
            vector.put_back(parcel.hull().start, ghosts)?;
        }
        self.ranks.recycle(letter);
        Ok(true)
    }
}

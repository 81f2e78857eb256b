//! The messages of one pass. They go out and come in between tiles, and a tile waits only for those it reads.
//!
//! In a sweep, a tile reads old values of the tiles after it, which are sent from the start, and
//! new values of those before it, which are sent as each is finished. So the result is that of one
//! process, and the earliest unfinished tile of all can always run.

use super::halo::{Halo, Parcel, Route, TILES_IN_PARCEL};
use super::pass::lock;
use super::sweep::Direction;
use super::vector::Shared;
use crate::error::Result;
use crate::ranks::{Letter, Ranks, Step};
use crate::simd::vectorised;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

/// Old values go out while fewer messages than this are on their way, so that buffers stay in the cache.
const IN_FLIGHT: usize = 16;
/// Marks the slot of a parcel of new values.
const FRESH: u32 = 1 << 31;

pub struct Exchange<'a> {
    halo: &'a Halo,
    ranks: &'a Ranks,
    step: Step,
    vectors: &'a [Shared<'a>],
    direction: Option<Direction>,
    old: &'a Route,
    fresh: Option<&'a Route>,
    state: Mutex<State>,
}

struct State {
    old_sent: usize,
    old_placed: Vec<bool>,
    /// For each outgoing parcel of new values, its unfinished tiles.
    unfinished: Vec<usize>,
    /// New values wait here until a tile needs them, since others may still need the old.
    arrived: Vec<Option<Letter>>,
    fresh_placed: Vec<bool>,
    copy: Vec<f64>,
}

impl<'a> Exchange<'a> {
    /// For a pass that gathers from `vectors`, and sweeps the only one if it has a direction.
    pub fn new(halo: &'a Halo, vectors: &'a [Shared<'a>], direction: Option<Direction>) -> Self {
        let (ranks, (old, fresh)) = (&*halo.split.ranks, halo.routes(direction));
        let expected = fresh.map_or(0, |route| route.incoming.len());
        let state = State {
            old_sent: 0,
            old_placed: vec![false; old.incoming.len()],
            unfinished: fresh.iter().flat_map(|route| &route.outgoing).map(|parcel| parcel.tiles.len()).collect(),
            arrived: std::iter::repeat_with(|| None).take(expected).collect(),
            fresh_placed: vec![false; expected],
            copy: Vec::new(),
        };
        Self { halo, ranks, step: ranks.begin(), vectors, direction, old, fresh, state: Mutex::new(state) }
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
                self.send(&outgoing[at], FRESH, &mut state.copy)?;
            }
        }
        Ok(())
    }

    /// Waits until all old values are in place, and all of this rank's are on their way.
    pub fn complete(&self) -> Result<()> {
        self.ranks.wait(self.step, 1, &mut || {
            let state = &mut *lock(&self.state);
            self.advance(state, None)?;
            Ok(state.old_sent == self.old.outgoing.len() && !state.old_placed.contains(&false))
        })?;
        self.ranks.flush(self.step)
    }

    /// Puts in place what has come, and sends what there is room for or `next` would overwrite.
    fn advance(&self, state: &mut State, next: Option<usize>) -> Result<()> {
        for letter in self.ranks.collect(self.step)? {
            let slot = (letter.slot & !FRESH) as usize;
            if letter.slot & FRESH == 0 {
                self.place(&self.old.incoming[slot], letter, &mut state.copy)?;
                state.old_placed[slot] = true;
            } else {
                state.arrived[slot] = Some(letter);
            }
        }
        let mut room = IN_FLIGHT.saturating_sub(self.ranks.unsent());
        while let Some(parcel) = self.old.by_urgency.get(state.old_sent).map(|&at| &self.old.outgoing[at]) {
            // A sweep passes the first reader of an old value before it reaches the value itself.
            let is_due = next.is_some_and(|tile| match self.direction {
                None => false,
                Some(Direction::Forward) => parcel.readers.0 <= tile,
                Some(Direction::Backward) => parcel.readers.1 >= tile,
            });
            if room == 0 && !is_due {
                break;
            }
            self.send(parcel, 0, &mut state.copy)?;
            (state.old_sent, room) = (state.old_sent + 1, room.saturating_sub(1));
        }
        Ok(())
    }

    /// Whether what `tile` reads of `source` is in place.
    fn fetch(&self, state: &mut State, tile: usize, source: usize) -> Result<bool> {
        // Old values come first in any case, or they might land on new ones.
        if self.old.slot_of(source).is_some_and(|slot| !state.old_placed[slot]) {
            return Ok(false);
        }
        let is_earlier = (source < tile) == (self.direction == Some(Direction::Forward));
        let Some((route, slot)) = self.fresh.filter(|_| is_earlier).and_then(|it| Some((it, it.slot_of(source)?)))
        else {
            return Ok(true);
        };
        if let Some(letter) = state.arrived[slot].take() {
            self.place(&route.incoming[slot], letter, &mut state.copy)?;
            state.fresh_placed[slot] = true;
        }
        Ok(state.fresh_placed[slot])
    }

    fn send(&self, parcel: &Parcel, mark: u32, copy: &mut Vec<f64>) -> Result<()> {
        let mut bytes = self.ranks.buffer(8 * parcel.entries as usize * self.vectors.len());
        for vector in self.vectors {
            // SAFETY: these are own states, whose tiles a sweep has finished or not yet admitted.
            let piece = unsafe { vector.piece(&parcel.hull(), copy) }?;
            parcel.places().for_each(|place| bytes.extend_from_slice(bytemuck::cast_slice(&piece[place])));
        }
        self.ranks.send(parcel.peer, self.step, parcel.slot | mark, bytes);
        Ok(())
    }

    fn place(&self, parcel: &Parcel, letter: Letter, copy: &mut Vec<f64>) -> Result<()> {
        let mut rest = letter.bytes.as_chunks::<8>().0;
        for vector in self.vectors {
            // SAFETY: a split chain's vectors are mappings or files, so a shared one can be written. Only
            // this exchange writes ghosts, and the tiles that read those that change are not yet admitted, or done.
            let ghosts = unsafe { vector.piece_mut(&parcel.hull(), copy) }?;
            vectorised(
                #[inline(always)]
                || {
                    for place in parcel.places() {
                        let values = rest.split_off(..place.len()).expect("the owner sends what was asked for");
                        // A ghost outlives the pass, and kernels multiply stale ones by 0, so it must be finite.
                        for (ghost, value) in ghosts[place].iter_mut().zip(values) {
                            let value = f64::from_ne_bytes(*value);
                            *ghost = if value.is_finite() { value } else { f64::MAX };
                        }
                    }
                },
            );
            vector.put_back(parcel.hull().start, ghosts)?;
        }
        self.ranks.recycle(letter);
        Ok(())
    }
}

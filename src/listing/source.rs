//! Gives a tile's columns, by firing each action again in the states from which it leads there.

use super::arrivals::{Arrival, Arrivals};
use super::room::Room;
use super::stepper::{Care, Moves, Stepper};
use super::{Listing, PURPOSE, by_words, hash, key_at, same};
use crate::context::Reservation;
use crate::error::Result;
use crate::model::usable;
use crate::store::{ColumnReader, ColumnSource, Columns, Run, Tiling, add_rate};
use std::ops::Range;
use std::sync::Arc;

pub struct Source {
    listing: Arc<Listing>,
    tiling: Tiling,
    arrivals: Arrivals,
}

impl Listing {
    pub fn source(self: &Arc<Self>, tiling: &Tiling) -> Result<Source> {
        Ok(Source { arrivals: Arrivals::new(self, tiling)?, tiling: tiling.clone(), listing: self.clone() })
    }
}

impl ColumnSource for Source {
    fn reader(&self) -> Result<Box<dyn ColumnReader + '_>> {
        let Listing { context, rules, .. } = &*self.listing;
        Ok(Box::new(Reader {
            source: self,
            stepper: Stepper::new(context, rules)?,
            arrivals: Room::new(context)?,
            tile: Tile { keys: &[], first: 0, words: rules.packing.words, slots: Vec::new() },
            rows: Vec::new(),
            keys: Vec::new(),
        }))
    }
}

struct Reader<'a> {
    source: &'a Source,
    stepper: Stepper<'a>,
    arrivals: Room<Arrival>,
    tile: Tile<'a>,
    /// The states of the next batch, and their keys.
    rows: Vec<usize>,
    keys: Vec<u64>,
}

impl ColumnReader for Reader<'_> {
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> Result<()> {
        let Source { listing, tiling, arrivals } = self.source;
        let (states, width) = (columns.start as usize..columns.end as usize, listing.rules.width());
        for first in states.clone().step_by(width) {
            self.add_exits(first..states.end.min(first + width), out)?;
        }
        self.tile.index(listing.keys(states), columns.start);
        let mut held = listing.context.memory.reserve(0, PURPOSE)?;
        arrivals.of(tiling.tile_of(columns.start), &mut self.arrivals)?;
        for at in 0..self.arrivals.len() {
            let action = self.arrivals[at].action();
            self.arrivals[at].list(&mut self.rows);
            let is_last = self.arrivals.get(at + 1).is_none_or(|later| later.action() != action);
            if is_last || self.rows.len() + Arrival::MOST > width {
                self.add_moves(action, out, &mut held)?;
            }
        }
        Ok(())
    }
}

impl Reader<'_> {
    fn add_exits(&mut self, states: Range<usize>, out: &mut Columns) -> Result<()> {
        let (keys, words) = (self.source.listing.keys(states.clone()), self.tile.words);
        let (mut sums, mut remainders) = (vec![0.0; states.len()], vec![0.0; states.len()]);
        self.stepper.start(keys);
        self.stepper.for_each_move(Care::Rates, &mut |_, Moves { lanes, targets, rates }| {
            by_words!(words => for (at, &lane) in lanes.iter().enumerate() {
                let leaving = if same(key_at(targets, words, at), key_at(keys, words, lane)) { 0.0 } else { rates[at] };
                add_rate(&mut sums[lane], &mut remainders[lane], leaving);
            });
            Ok(())
        })?;
        for part in [sums, remainders] {
            let rates = out.vary(part.into_iter());
            out.exits.push((states.start as u64, states.len() as u32, rates));
        }
        Ok(())
    }

    /// Adds the moves of an action that lead from `rows` into the tile, and empties that list.
    fn add_moves(&mut self, action: usize, out: &mut Columns, held: &mut Reservation) -> Result<()> {
        let Self { source, stepper, tile, rows, keys, .. } = self;
        let (all, words) = (&source.listing.keys[..], tile.words);
        keys.resize(rows.len() * words, 0);
        by_words!(words => for (at, &row) in rows.iter().enumerate() {
            keys[at * words..][..words].copy_from_slice(key_at(all, words, row));
        });
        stepper.start(keys);
        stepper.fire(action, Care::Enabled, &mut |_, moves| {
            for &rate in moves.rates {
                usable(rate)?;
            }
            by_words!(words => tile.add_runs(rows, &moves, words, out));
            out.hold(held)
        })?;
        rows.clear();
        Ok(())
    }
}

/// Finds a key among a tile's.
struct Tile<'a> {
    keys: &'a [u64],
    first: u64,
    words: usize,
    /// A hash table of places in the tile, counted from 1.
    slots: Vec<u16>,
}

impl<'a> Tile<'a> {
    fn index(&mut self, keys: &'a [u64], first: u64) {
        let words = self.words;
        (self.keys, self.first) = (keys, first);
        self.slots.clear();
        self.slots.resize((4 * keys.len() / words).next_power_of_two(), 0);
        by_words!(words => for place in 0..keys.len() / words {
            let slot = self.slot(key_at(keys, words, place));
            self.slots[slot] = place as u16 + 1;
        });
    }

    /// The slot that has this key, or that would.
    #[inline(always)]
    fn slot(&self, key: &[u64]) -> usize {
        let mut slot = (hash(key, 0) >> (u64::BITS - self.slots.len().ilog2())) as usize;
        while self.slots[slot] != 0 && !self.has_at(usize::from(self.slots[slot]) - 1, key) {
            slot = (slot + 1) & (self.slots.len() - 1);
        }
        slot
    }

    #[inline(always)]
    fn has_at(&self, place: usize, key: &[u64]) -> bool {
        self.keys.get(place * key.len()..(place + 1) * key.len()).is_some_and(|found| same(key, found))
    }

    /// Adds those of the moves that lead into the tile. `rows` has the state in each lane.
    #[inline(always)]
    fn add_runs(&self, rows: &[usize], moves: &Moves<'_>, words: usize, out: &mut Columns) {
        let (row, target) = (|at: usize| rows[moves.lanes[at]], |at: usize| key_at(moves.targets, words, at));
        let mut at = 0;
        while at < moves.lanes.len() {
            let Some(place) = usize::from(self.slots[self.slot(target(at))]).checked_sub(1) else {
                at += 1;
                continue;
            };
            let mut length = 1;
            while at + length < moves.lanes.len()
                && row(at + length) == row(at) + length
                && self.has_at(place + length, target(at + length))
            {
                length += 1;
            }
            let rate = out.rate_of(&moves.rates[at..at + length], 1.0);
            out.runs.push(Run { row: row(at) as u64, column: self.first + place as u64, length: length as u32, rate });
            at += length;
        }
    }
}

//! The entries of other ranks that this rank's tiles read, and those of its own that others read.
//!
//! A vector of a split chain has a place for every state, so indices and kernels are those of one
//! process. Only the pages with a rank's own states, and with the *ghosts* of those that it reads,
//! are ever touched.

use super::set::StateSet;
use super::sweep::Direction;
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::store::{MAX_TILE, Matrix, Split};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Sending this many entries for nothing costs about as much as starting another stretch.
const GAP: u64 = 16;
/// A parcel with fewer entries than this waits for those of the next tile, but only of a few tiles.
const SMALL_PARCEL: u64 = 1024;
pub const TILES_IN_PARCEL: usize = 4;
const PAGE: u64 = 512;
/// Old values are sent so many states before they are read, beside the reader's lead in a sweep.
/// Much sooner, and they would leave the caches of both ranks before either has used them.
const NOTICE: u64 = 1 << 16;

/// A tile's place in a pass.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Turn {
    /// The tiles of all ranks before it.
    tiles: usize,
    /// The states of its own rank before it.
    states: u64,
}

/// Entries of neighbouring tiles that travel in one message.
#[derive(Clone, Serialize, Deserialize)]
pub struct Parcel {
    /// The rank at the other end.
    pub peer: usize,
    /// Its number in the reader's list.
    pub slot: u32,
    pub tiles: Range<usize>,
    pub stretches: Vec<Range<u64>>,
    pub entries: u64,
    /// The states from the first to the last of the reader's tiles that may need it.
    pub readers: Range<u64>,
    /// The first of the reader's tiles to need its old values.
    first_reader: Turn,
}

impl Parcel {
    /// From its first entry to its last. A vector on disk gives these in one read.
    pub fn hull(&self) -> Range<u64> {
        self.stretches[0].start..self.stretches[self.stretches.len() - 1].end
    }

    /// Where its stretches lie in the hull.
    #[inline(always)]
    pub fn places(&self) -> impl Iterator<Item = Range<usize>> {
        let first = self.stretches[0].start;
        self.stretches.iter().map(move |stretch| (stretch.start - first) as usize..(stretch.end - first) as usize)
    }
}

/// The parcels for one kind of reader, by ascending tile.
pub struct Route {
    pub incoming: Vec<Parcel>,
    pub outgoing: Vec<Parcel>,
    /// Places in `outgoing`, in the order in which they are sent as old values. Each has the number
    /// of tiles that the pass must have reached by then.
    pub timetable: Vec<(usize, usize)>,
    /// By tile.
    slots: Vec<u32>,
}

pub struct Halo {
    pub split: Split,
    /// This rank's states, ascending.
    pub own: Vec<Range<u64>>,
    /// What later tiles read, what earlier tiles read, and both together.
    routes: [Route; 3],
    /// For each own tile, the tiles of other ranks that it reads, ascending.
    remote: Vec<Box<[u32]>>,
    /// The memory that a vector takes here.
    pub footprint: u64,
    _held: Reservation,
}

impl Route {
    /// The incoming parcel with entries of this tile.
    #[inline]
    pub fn slot_of(&self, tile: usize) -> Option<usize> {
        Some(self.slots[tile] as usize).filter(|&slot| slot < self.incoming.len())
    }

    /// Asks the owners for the `wanted` states that are not this rank's.
    fn new(
        matrix: &Matrix,
        split: &Split,
        wanted: &StateSet,
        read: &[Option<(usize, usize)>],
        direction: Direction,
    ) -> Result<Self> {
        let tiling = matrix.tiling();
        let mut own: Vec<usize> = split.own_runs(0..read.len()).flatten().collect();
        if direction == Direction::Backward {
            own.reverse();
        }
        let mut states = 0;
        let turn = |&tile: &usize| {
            let (before, columns) = (states, tiling.columns(tile));
            states += columns.end - columns.start;
            Turn { tiles: tiles_before(tile, read.len(), direction), states: before }
        };
        let turns: Vec<Turn> = own.iter().map(turn).collect();
        let first_of = |(low, high): (usize, usize)| {
            let [low, high] = [low, high].map(|tile| tiles_before(tile, read.len(), direction));
            turns[turns.partition_point(|turn| turn.tiles < low.min(high))]
        };

        let mut incoming: Vec<Parcel> = Vec::new();
        for (peer, run) in split.runs(0..read.len()).filter(|(owner, _)| *owner != split.ranks.rank()) {
            for (tile, (low, high)) in run.clone().filter_map(|tile| Some((tile, read[tile]?))) {
                let (first_reader, readers) =
                    (first_of((low, high)), tiling.columns(low).start..tiling.columns(high).end);
                let stretches = stretches(wanted, tiling.columns(tile));
                let entries: u64 = stretches.iter().map(|stretch| stretch.end - stretch.start).sum();
                let slot = incoming.len() as u32;
                match incoming.last_mut() {
                    _ if entries == 0 => {}
                    Some(last)
                        if run.contains(&last.tiles.start)
                            && tile - last.tiles.start < TILES_IN_PARCEL
                            && last.entries < SMALL_PARCEL
                            && last.entries + entries <= MAX_TILE =>
                    {
                        (last.tiles.end, last.entries) = (tile + 1, last.entries + entries);
                        last.readers = last.readers.start.min(readers.start)..last.readers.end.max(readers.end);
                        last.first_reader = last.first_reader.min(first_reader);
                        last.stretches.extend(stretches);
                    }
                    _ => incoming.push(Parcel {
                        peer,
                        slot,
                        tiles: tile..tile + 1,
                        stretches,
                        entries,
                        readers,
                        first_reader,
                    }),
                }
            }
        }
        let mut requests = vec![Vec::new(); split.ranks.count()];
        incoming
            .iter()
            .for_each(|parcel| requests[parcel.peer].push(Parcel { peer: split.ranks.rank(), ..parcel.clone() }));
        let mut outgoing: Vec<Parcel> = split.ranks.deal(&requests)?.into_iter().flatten().collect();
        outgoing.sort_by_key(|parcel| parcel.tiles.start);
        // The ranks advance side by side, each a share of a row behind its neighbour.
        let share = split.own_states(tiling).map(|own| own.end - own.start).max().unwrap_or(0);
        let lead = NOTICE + share * split.ranks.count() as u64;
        let due = |Parcel { first_reader, .. }: &Parcel| {
            let level = turns.get(turns.partition_point(|turn| turn.states + lead < first_reader.states));
            level.map_or(first_reader.tiles, |turn| turn.tiles.min(first_reader.tiles))
        };
        let mut timetable: Vec<_> = outgoing.iter().map(due).zip(0..).collect();
        timetable.sort_unstable_by_key(|&(due, at)| (due, outgoing[at].first_reader));
        let mut slots = vec![u32::MAX; read.len()];
        incoming.iter().for_each(|parcel| slots[parcel.tiles.clone()].fill(parcel.slot));
        Ok(Self { incoming, outgoing, timetable, slots })
    }
}

/// How many of so many tiles a pass takes before this one.
pub fn tiles_before(tile: usize, tiles: usize, direction: Direction) -> usize {
    match direction {
        Direction::Forward => tile,
        Direction::Backward => tiles - 1 - tile,
    }
}

/// Stretches that cover the members of `set` among `states`.
fn stretches(set: &StateSet, states: Range<u64>) -> Vec<Range<u64>> {
    let mut stretches: Vec<Range<u64>> = Vec::new();
    for first in states.clone().step_by(8) {
        let lanes = set.lanes(first as i64) & (u8::MAX >> (first + 8).saturating_sub(states.end));
        let (start, end) = (first + u64::from(lanes.trailing_zeros()), first + 8 - u64::from(lanes.leading_zeros()));
        match stretches.last_mut() {
            _ if lanes == 0 => {}
            Some(last) if start - last.end < GAP => last.end = end,
            _ => stretches.push(start..end),
        }
    }
    stretches
}

impl Halo {
    /// Reads this rank's blocks once. All ranks must call it.
    pub fn new(context: &Context, matrix: &Matrix, split: &Split) -> Result<Self> {
        let tiling = matrix.tiling();
        let [mut below, mut above] =
            [StateSet::empty(context, tiling.states())?, StateSet::empty(context, tiling.states())?];
        let mut remote = vec![Box::default(); tiling.tiles()];
        let mut read = vec![None; tiling.tiles()];
        matrix.for_each_own_tile(|tile| {
            let mut sources = matrix.sources(tile.index()).to_vec();
            if tile.plain().is_some() {
                tile.for_each_entry(|row, _, _| sources.push(tiling.tile_of(row) as u32));
                sources.sort_unstable();
                sources.dedup();
            }
            sources.retain(|&source| !split.owns(source as usize));
            if !sources.is_empty() {
                let own = tile.columns().start as i64..tile.columns().end as i64 - 7;
                tile.for_each_diagonal(false, |row, column, lanes| {
                    if !own.contains(&row) {
                        if row < column as i64 { &mut below } else { &mut above }.insert_lanes(row, lanes);
                    }
                });
            }
            sources.iter().for_each(|&source| read[source as usize].get_or_insert((tile.index(), 0)).1 = tile.index());
            remote[tile.index()] = sources.into();
            context.check_cancelled()
        })?;
        let route = |wanted: &StateSet, direction| Route::new(matrix, split, wanted, &read, direction);
        let (later, earlier) = (route(&below, Direction::Backward)?, route(&above, Direction::Forward)?);
        below.unite(&above);
        let routes = [later, earlier, route(&below, Direction::Forward)?];

        let own: Vec<_> = split.own_states(tiling).collect();
        let ghosts = routes[2].incoming.iter().flat_map(|parcel| &parcel.stretches);
        let footprint = touched_bytes(own.iter().chain(ghosts).cloned().collect());
        let parcels = routes.iter().flat_map(|route| route.incoming.iter().chain(&route.outgoing));
        let lists = parcels.map(|parcel| size_of::<Parcel>() + size_of_val(&parcel.stretches[..])).sum::<usize>()
            + remote.iter().map(|sources| 44 + size_of_val(&**sources)).sum::<usize>();
        // A rank that lags may be sent all that it reads before it has put any in place.
        let in_transit: u64 = routes[2].incoming.iter().map(|parcel| 8 * parcel.entries).sum();
        let held = context.memory.reserve(lists as u64 + in_transit, "the exchange with other ranks")?;
        Ok(Self { split: split.clone(), own, routes, remote, footprint, _held: held })
    }

    /// The route of the values that a pass reads as they were before it, and of those that it
    /// reads as it leaves them. Only a sweep has a direction.
    pub fn routes(&self, direction: Option<Direction>) -> (&Route, Option<&Route>) {
        let [later, earlier, both] = &self.routes;
        match direction {
            None => (both, None),
            Some(Direction::Forward) => (earlier, Some(later)),
            Some(Direction::Backward) => (later, Some(earlier)),
        }
    }

    pub fn tiles(&self) -> usize {
        self.remote.len()
    }

    pub fn remote_sources(&self, tile: usize) -> impl Iterator<Item = usize> {
        self.remote[tile].iter().map(|&source| source as usize)
    }

    /// Pairs of own tiles of which one reads a ghost's old value, and the other has it replaced.
    pub fn rivals(&self, matrix: &Matrix, direction: Direction) -> Vec<(usize, usize)> {
        let Some(fresh) = self.routes(Some(direction)).1 else { return Vec::new() };
        let mut readers = vec![[Vec::new(), Vec::new()]; fresh.incoming.len()];
        for tile in self.split.own_runs(0..self.remote.len()).flatten() {
            for &source in matrix.sources(tile) {
                if let Some(slot) = fresh.slot_of(source as usize) {
                    readers[slot][usize::from(tile > source as usize)].push(tile);
                }
            }
        }
        let pairs =
            readers.iter().flat_map(|[below, above]| below.iter().flat_map(|&a| above.iter().map(move |&b| (a, b))));
        let mut pairs: Vec<_> = pairs.collect();
        pairs.sort_unstable();
        pairs.dedup();
        pairs
    }
}

/// The bytes of the pages that these stretches touch, wherever in a page a vector starts.
fn touched_bytes(mut stretches: Vec<Range<u64>>) -> u64 {
    stretches.sort_unstable_by_key(|stretch| stretch.start);
    let (mut entries, mut covered) = (PAGE, 0);
    for stretch in stretches {
        let end = stretch.end + 2 * PAGE;
        entries += end - stretch.start.max(covered);
        covered = end;
    }
    8 * entries
}

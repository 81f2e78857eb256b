//! Fetches what the next tile of a sweep will read, while the kernel works on this one.
//!
//! A tile gathers from a dozen or two short stretches of a vector. The processor finds each of them
//! only after several misses, and later still if the sweep goes backward.

use super::Engine;
use super::sweep::Direction;
use super::vector::Shared;
use super::window::{Hulls, stretches};
use crate::context::{Budget, Reservation};
use crate::simd::{LANES, fetch_later};
use crate::store::{Matrix, Tile};
use std::sync::OnceLock;

/// A shorter vector stays in a core's own cache.
const LEAST_STATES: u64 = 1 << 18;
/// For each tile. More would not be kept, or would push out what is in use.
const MOST_STRETCHES: usize = 40;
const MOST_LINES: u64 = 6000;
/// The lines that are fetched during one slice.
const BURST: usize = 8;

/// What each tile reads, once a sweep has come near it.
#[derive(Default)]
pub struct Lookahead {
    /// Empty if the chain is small, or memory is short.
    tiles: Vec<OnceLock<Box<[Stretch]>>>,
    _held: Option<Reservation>,
}

/// The first cache line, times 2^16, plus the number of bursts.
type Stretch = u64;

impl Engine {
    pub(super) fn lookahead(&self) -> &Lookahead {
        self.driver.lookahead.get_or_init(|| Lookahead::new(&self.context().memory, self.matrix()).unwrap_or_default())
    }
}

impl Lookahead {
    fn new(memory: &Budget, matrix: &Matrix) -> Option<Self> {
        let tiles = matrix.tiling().tiles();
        let bytes = (tiles * size_of::<Stretch>() * (MOST_STRETCHES + 4)) as u64;
        let worthwhile = matrix.states() >= LEAST_STATES && memory.available() > 16 * matrix.states();
        let held = worthwhile.then(|| memory.try_reserve(bytes))??;
        Some(Self { tiles: vec![OnceLock::new(); tiles], _held: Some(held) })
    }

    /// For the tile after `tile`, in the vector `x`.
    pub fn after(&self, tile: Tile<'_>, direction: Direction, x: Shared<'_>, hulls: &mut Hulls) -> Fetcher<'_> {
        let (Shared::Memory(origin, _), false) = (x, self.tiles.is_empty()) else { return Fetcher::default() };
        let next = tile.neighbour(direction == Direction::Forward).filter(|next| next.plain().is_none());
        let Some(next) = next else { return Fetcher::default() };
        let coming = self.tiles[next.index()].get_or_init(|| {
            let mut rows = Vec::new();
            stretches(next, hulls, (BURST * LANES) as i64, &mut rows);
            let lines = rows.iter().map(|rows| (rows.start.max(0) as u64 / 8, (rows.end - rows.start) as u64 / 8 + 1));
            let few = lines.clone().map(|(_, count)| count).sum::<u64>() <= MOST_LINES;
            let packed = lines.map(|(first, count)| first << 16 | count.div_ceil(BURST as u64));
            packed.take(if few { MOST_STRETCHES } else { 0 }).collect()
        });
        Fetcher { origin, coming, next: origin, bursts: 0 }
    }
}

#[derive(Clone, Copy, Default)]
pub struct Fetcher<'a> {
    origin: *const f64,
    coming: &'a [Stretch],
    next: *const f64,
    bursts: u16,
}

impl Fetcher<'_> {
    /// Call once for each slice.
    #[inline(always)]
    pub fn fetch(&mut self) {
        if self.bursts == 0 {
            let Some(&stretch) = self.coming.split_off_first() else { return };
            (self.next, self.bursts) = (self.origin.wrapping_add((stretch >> 16) as usize * LANES), stretch as u16);
        }
        (0..BURST).for_each(|line| fetch_later(self.next.wrapping_add(line * LANES)));
        (self.next, self.bursts) = (self.next.wrapping_add(BURST * LANES), self.bursts - 1);
    }
}

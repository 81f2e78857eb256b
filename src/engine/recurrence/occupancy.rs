//! Which slices of two vectors hold anything but zeros, and so which slices a step must work on.
//!
//! Each slice has a bit, and each tile begins a new word of them. At first a tile is worked on whole
//! if any tile that it reads holds something. Once that has wasted enough, the tile gets `Link`s.

use super::Shortcuts;
use crate::context::Reservation;
use crate::engine::{Engine, Vector};
use crate::error::Result;
use crate::simd::LANES;
use crate::store::{MAX_TILE, Matrix, Tile, Tiling};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::Relaxed};

const WORD: usize = u64::BITS as usize;

/// A bit for each slice of a tile.
pub type Slices = [u64; MAX_TILE as usize / LANES / WORD];

/// The slices of a tile with so many states.
#[inline]
pub fn all_slices(width: usize) -> Slices {
    let (count, mut slices) = (width.div_ceil(LANES), Slices::default());
    for (word, bits) in slices[..count.div_ceil(WORD)].iter_mut().enumerate() {
        *bits = u64::MAX >> ((word + 1) * WORD).saturating_sub(count);
    }
    slices
}

/// Bit k is set if byte k is not zero.
#[inline(always)]
pub fn non_zero(bytes: &[u8; WORD]) -> u64 {
    let (low, mut bits) = (u64::MAX / 255 * 127, 0);
    for at in 0..8 {
        let eight = u64::from_le_bytes(bytes.as_chunks().0[at]);
        // The top bit of each byte that is not zero, and a product that lines those up.
        bits |= ((((eight & low) + low) | eight) & !low).wrapping_mul(0x0002_0408_1020_4081) >> 56 << (8 * at);
    }
    bits
}

#[inline(always)]
pub fn count(slices: &[u64]) -> u32 {
    slices.iter().map(|word| word.count_ones()).sum()
}

/// For each bit k of `readers`, slice k of one of a tile's words reads slice `shift + k` of word `source`.
pub struct Link {
    readers: u64,
    source: u32,
    shift: u8,
    word: u8,
}

/// The slices of a tile that a step works on.
pub struct Wanted {
    pub slices: Slices,
    pub count: u32,
    /// Whether most hold something. Then all are wanted.
    pub is_dense: bool,
}

/// What one vector may hold.
struct Map {
    tiles: Vec<AtomicBool>,
    /// With an empty word at each end.
    words: Vec<AtomicU64>,
}

pub struct Occupancy {
    /// Each tile's first word, and then the last word.
    starts: Vec<usize>,
    /// Of the current vector and of the previous one.
    maps: [Map; 2],
    /// For each tile, the slices that were last worked on.
    efforts: Vec<AtomicU32>,
    pub shortcuts: Arc<Shortcuts>,
    _held: Reservation,
}

impl Occupancy {
    /// Of two vectors of zeros. Another rank's tiles may hold anything.
    pub fn new(engine: &Engine, shortcuts: Arc<Shortcuts>) -> Result<Self> {
        let tiling = engine.matrix().tiling();
        let tiles = 0..tiling.tiles();
        // With room for the tasks of a round.
        let bytes = tiles.len() * 100 + 16 * (tiling.states() as usize / LANES / WORD);
        let _held = engine.context().memory.reserve(bytes as u64, "the steps of a transient analysis")?;
        let mut starts = vec![1];
        for states in tiles.clone().map(|tile| tiling.columns(tile)) {
            starts.push(starts[starts.len() - 1] + ((states.end - states.start) as usize).div_ceil(LANES * WORD));
        }
        let maps = [(); 2].map(|()| Map {
            tiles: bytemuck::zeroed_vec(tiles.len()),
            words: bytemuck::zeroed_vec(starts[tiles.len()] + 1),
        });
        let occupancy = Self { starts, maps, efforts: bytemuck::zeroed_vec(tiles.len()), shortcuts, _held };
        for tile in tiles.filter(|&tile| engine.halo().is_some_and(|halo| !halo.split.owns(tile))) {
            (0..2).for_each(|which| occupancy.set(which, tile, &all_slices(MAX_TILE as usize)));
        }
        Ok(occupancy)
    }

    /// Marks what `vector` holds. `which` is 0 for the current vector, and 1 for the previous one.
    pub fn survey(&self, engine: &Engine, which: usize, vector: &Vector) -> Result<()> {
        let (tiling, map) = (engine.matrix().tiling(), &self.maps[which]);
        engine.zip([], [vector], |first, [], [x]| {
            if x.iter().fold(false, |any, &value| any | (value != 0.0)) {
                let (mut tile, mut end) = (0, 0);
                for (_, state) in x.iter().zip(first..).filter(|(value, _)| **value != 0.0) {
                    if state >= end {
                        let slice;
                        (slice, end) = self.locate(tiling, &mut tile, state);
                        map.tiles[tile].store(true, Relaxed);
                        map.words[slice / WORD].fetch_or(1 << (slice % WORD), Relaxed);
                    }
                }
            }
            Ok(())
        })
    }

    /// The number of a state's slice, and the state after it. `tile` is a guess, which becomes the state's tile.
    #[inline]
    fn locate(&self, tiling: &Tiling, tile: &mut usize, state: u64) -> (usize, u64) {
        if !tiling.columns(*tile).contains(&state) {
            *tile = tiling.tile_of(state);
        }
        let Range { start, end } = tiling.columns(*tile);
        let slice = (state - start) as usize / LANES;
        (self.starts[*tile] * WORD + slice, end.min(start + ((slice + 1) * LANES) as u64))
    }

    #[inline]
    fn words(&self, which: usize, tile: usize) -> &[AtomicU64] {
        &self.maps[which].words[self.starts[tile]..self.starts[tile + 1]]
    }

    #[inline]
    fn set(&self, which: usize, tile: usize, slices: &Slices) {
        let mut holds = false;
        // Other threads read these lines of the cache, and most steps change nothing in them.
        for (word, &bits) in self.words(which, tile).iter().zip(&slices[..]) {
            if word.load(Relaxed) != bits {
                word.store(bits, Relaxed);
            }
            holds |= bits != 0;
        }
        if self.maps[which].tiles[tile].load(Relaxed) != holds {
            self.maps[which].tiles[tile].store(holds, Relaxed);
        }
    }

    /// Whether a step may have work in the tile.
    #[inline]
    pub fn is_live(&self, matrix: &Matrix, tile: usize) -> bool {
        let holds = |which: usize, tile: usize| self.maps[which].tiles[tile].load(Relaxed);
        holds(0, tile)
            || holds(1, tile)
            || !self.shortcuts.is_sliced(tile)
            || matrix.sources(tile).iter().any(|&source| holds(0, source as usize))
    }

    /// About how many slices the next step will work on in the tile.
    #[inline]
    pub fn effort(&self, tile: usize) -> u64 {
        self.efforts[tile].load(Relaxed).into()
    }

    /// Nothing if both vectors and the flow from the current one are zero in the tile.
    #[inline]
    pub fn wanted(&self, matrix: &Matrix, tile: Tile<'_>) -> Option<Wanted> {
        let index = tile.index();
        self.shortcuts.meet(tile);
        if !self.is_live(matrix, index) {
            return None;
        }
        let (mut slices, current, previous) = (Slices::default(), self.words(0, index), self.words(1, index));
        (0..current.len()).for_each(|at| slices[at] = current[at].load(Relaxed) | previous[at].load(Relaxed));
        let all = tile.width().div_ceil(LANES) as u32;
        let is_dense = 3 * count(&slices[..current.len()]) >= 2 * all;
        let Some(links) = self.shortcuts.links(index).filter(|_| !is_dense) else {
            return Some(Wanted { slices: all_slices(tile.width()), count: all, is_dense });
        };
        let word = |at: u32| u128::from(self.maps[0].words[at as usize].load(Relaxed));
        for link in links {
            let sources = (word(link.source + 1) << WORD | word(link.source)) >> (link.shift & 63);
            slices[usize::from(link.word)] |= link.readers & sources as u64;
        }
        let count = count(&slices[..current.len()]);
        (count > 0).then_some(Wanted { slices, count, is_dense })
    }

    /// Notes that a step on the `wanted` slices left something in the `filled` ones.
    #[inline]
    pub fn record(&self, engine: &Engine, tile: Tile<'_>, wanted: &Wanted, filled: &Slices) {
        self.set(1, tile.index(), filled);
        if self.effort(tile.index()).abs_diff(wanted.count.into()) > 4 {
            self.efforts[tile.index()].store(wanted.count, Relaxed);
        }
        if !wanted.is_dense && self.shortcuts.links(tile.index()).is_none() {
            let find = || self.links(engine.matrix().tiling(), tile);
            self.shortcuts.waste(engine, tile.index(), [count(filled), wanted.count], find);
        }
    }

    /// The previous vector has become the current one.
    pub fn swap(&mut self) {
        self.maps.swap(0, 1);
    }

    fn links(&self, tiling: &Tiling, tile: Tile<'_>) -> Option<Vec<Link>> {
        if tile.plain().is_some() {
            return None;
        }
        // More links than this take a good part of the time that they could save.
        let most = 2 * tile.width().div_ceil(LANES);
        let mut links = Vec::<Link>::new();
        // What was last found under each hash. A collision only costs a search or a second link.
        let (mut tiles, mut places) = ([0; 64], [0; 256]);
        tile.for_each_diagonal(false, |row, column, lanes| {
            let reader = (column - tile.columns().start) as usize / LANES;
            let mut state = (row + i64::from(lanes.trailing_zeros())) as u64;
            while (state as i64) < row + i64::from(u8::BITS - lanes.leading_zeros()) && links.len() <= most {
                let slice;
                (slice, state) = self.locate(tiling, &mut tiles[(state >> 9) as usize % 61], state);
                let from = slice - reader % WORD;
                let (source, shift, word) = ((from / WORD) as u32, (from % WORD) as u8, (reader / WORD) as u8);
                let (place, readers) = (&mut places[from % 251], 1 << (reader % WORD));
                match links.get_mut(*place) {
                    Some(link) if (link.source, link.shift, link.word) == (source, shift, word) => {
                        link.readers |= readers
                    }
                    _ => {
                        *place = links.len();
                        links.push(Link { readers, source, shift, word });
                    }
                }
            }
        });
        links.shrink_to_fit();
        (links.len() <= most).then_some(links)
    }
}

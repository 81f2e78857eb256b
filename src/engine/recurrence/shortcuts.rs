//! Lists that make the steps on a tile cheaper. Each is made once it is likely to pay, if memory is spare.

use super::occupancy::Link;
use super::quads::Quads;
use crate::context::Reservation;
use crate::engine::Engine;
use crate::error::Result;
use crate::store::{Matrix, Tile};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

/// A tile gets links once it has wasted this many steps. Most tiles that fill up do so sooner.
const PATIENCE: u32 = 48;

/// They serve every recurrence on one matrix.
pub struct Shortcuts {
    pub(super) matrix: Arc<Matrix>,
    tiles: Vec<OfTile>,
    _held: Reservation,
}

#[derive(Default)]
struct OfTile {
    /// Whether the tile is known not to be plain, so that the matrix lists all the tiles that it reads.
    is_sliced: AtomicBool,
    /// The slices worked on in vain.
    wasted: AtomicU32,
    links: OnceLock<Option<(Vec<Link>, Reservation)>>,
    quads: OnceLock<Option<(Box<Quads>, Reservation)>>,
}

impl Engine {
    pub fn shortcuts(&self) -> Result<Arc<Shortcuts>> {
        let count = self.matrix().tiling().tiles();
        let _held =
            self.context().memory.reserve((count * size_of::<OfTile>()) as u64, "the steps of a transient analysis")?;
        let tiles = std::iter::repeat_with(OfTile::default).take(count).collect();
        Ok(Arc::new(Shortcuts { matrix: self.driver.matrix.clone(), tiles, _held }))
    }
}

impl Shortcuts {
    #[inline]
    pub(super) fn is_sliced(&self, tile: usize) -> bool {
        self.tiles[tile].is_sliced.load(Relaxed)
    }

    #[inline]
    pub(super) fn meet(&self, tile: Tile<'_>) {
        if !self.is_sliced(tile.index()) && tile.plain().is_none() {
            self.tiles[tile.index()].is_sliced.store(true, Relaxed);
        }
    }

    #[inline]
    pub(super) fn links(&self, tile: usize) -> Option<&[Link]> {
        self.tiles[tile].links.get()?.as_ref().map(|(links, _)| &links[..])
    }

    /// Notes a step that found only `filled` of `worked` slices worth it. Enough of those make the links.
    pub(super) fn waste(
        &self,
        engine: &Engine,
        tile: usize,
        [filled, worked]: [u32; 2],
        find: impl FnOnce() -> Option<Vec<Link>>,
    ) {
        let OfTile { wasted, links, .. } = &self.tiles[tile];
        if links.get().is_none() && wasted.fetch_add(worked - filled, Relaxed) > PATIENCE * worked {
            links.get_or_init(|| {
                let links = find()?;
                engine.context().memory.reserve_spare(size_of_val(&links[..]) as u64).map(|held| (links, held))
            });
        }
    }

    #[inline]
    pub(super) fn quads(&self, engine: &Engine, tile: Tile<'_>) -> Option<&Quads> {
        let make = || {
            let quads = Quads::of(tile)?;
            let held = engine.context().memory.reserve_spare(quads.bytes())?;
            Some((Box::new(quads), held))
        };
        self.tiles[tile.index()].quads.get_or_init(make).as_ref().map(|(quads, _)| &**quads)
    }
}

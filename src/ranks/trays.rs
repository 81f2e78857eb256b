//! Letters between the ranks of one machine, which are written and read in memory that both see.
//!
//! Each rank has a region with a few *trays*. It takes a free one, fills it, and rings at the
//! reader's region. The reader frees the tray when it has done with the letter.

use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The first that is free is taken, so that few pass through the cache.
const TRAYS: usize = 32;
/// Room for a tile of a vector and a label.
pub(super) const TRAY_BYTES: usize = (1 << 16) + 64;
const MOST_NEIGHBOURS: usize = 1024;

#[repr(C)]
struct Region {
    /// A bit for each tray that is being written or read.
    taken: AtomicU64,
    lengths: [AtomicU64; TRAYS],
    /// For each neighbour, a bit for each of its trays with a new letter for this rank.
    bells: [AtomicU64; MOST_NEIGHBOURS],
    trays: [[AtomicU64; TRAY_BYTES / 8]; TRAYS],
}

/// Memory that the ranks of one machine all see. They exchange entries through it, and not in messages.
pub struct SharedMemory {
    /// By ascending rank.
    regions: Vec<(usize, NonNull<Region>)>,
    /// What they lie in, if the ranks are threads.
    _words: Option<Arc<[AtomicU64]>>,
}

// SAFETY: regions hold only atomics, and a tray's bytes belong to one holder at a time.
unsafe impl Send for SharedMemory {}
// SAFETY: as above.
unsafe impl Sync for SharedMemory {}

/// A tray that holds a letter for this rank.
pub(super) struct Tray {
    region: NonNull<Region>,
    index: usize,
}

// SAFETY: as for `SharedMemory`.
unsafe impl Send for Tray {}

impl SharedMemory {
    /// The size of one rank's region.
    pub const REGION_BYTES: usize = size_of::<Region>();

    /// From the start of the region of each rank on this machine, this one included.
    ///
    /// # Safety
    /// All these ranks give the same regions. Each is aligned to 8 bytes, holds zeros before any
    /// rank begins, serves nothing else, and lasts as long as the communicator.
    pub unsafe fn new(regions: impl IntoIterator<Item = (usize, NonNull<u8>)>) -> Self {
        let mut regions: Vec<_> = regions.into_iter().map(|(rank, start)| (rank, start.cast())).collect();
        regions.sort_unstable();
        regions.truncate(MOST_NEIGHBOURS);
        Self { regions, _words: None }
    }

    /// A region for each rank in turn, in zeroed words that serve nothing else.
    pub(super) fn in_words(words: &Arc<[AtomicU64]>) -> Self {
        let starts = words.chunks_exact(Self::REGION_BYTES / 8).map(|region| NonNull::from(region).cast());
        // SAFETY: the regions are aligned, and last as long as the result.
        let memory = unsafe { Self::new(starts.enumerate()) };
        Self { _words: Some(words.clone()), ..memory }
    }

    pub(super) fn bytes(&self) -> u64 {
        (self.regions.len() * Self::REGION_BYTES) as u64
    }

    /// A rank's place among its neighbours, and its region.
    fn find(&self, rank: usize) -> Option<(usize, &Region)> {
        let place = self.regions.binary_search_by_key(&rank, |&(rank, _)| rank).ok()?;
        // SAFETY: the promise of `new`.
        Some((place, unsafe { self.regions[place].1.as_ref() }))
    }

    /// Sends `parts` as one message, unless the reader is elsewhere or no tray will do.
    pub(super) fn send(&self, from: usize, to: usize, parts: [&[u8]; 2]) -> Option<()> {
        let length = parts[0].len() + parts[1].len();
        let ((place, own), (_, theirs)) = self.find(from).zip(self.find(to)).filter(|_| length <= TRAY_BYTES)?;
        let take = |taken: u64| (taken.trailing_ones() < TRAYS as u32).then(|| taken | (taken + 1));
        let index = own.taken.fetch_update(Acquire, Relaxed, take).ok()?.trailing_ones() as usize;
        // SAFETY: the tray is long enough, and nobody else uses it until the bell rings.
        let bytes = unsafe { std::slice::from_raw_parts_mut(own.trays[index].as_ptr().cast_mut().cast(), length) };
        let (first, second) = bytes.split_at_mut(parts[0].len());
        // One long copy, unlike many short ones, need not first fetch each line from the last reader's cache.
        first.copy_from_slice(parts[0]);
        second.copy_from_slice(parts[1]);
        own.lengths[index].store(length as u64, Relaxed);
        theirs.bells[place].fetch_or(1 << index, Release);
        Some(())
    }

    /// Hands over each new letter for `rank`, with its sender.
    pub(super) fn receive(&self, rank: usize, mut take: impl FnMut(usize, Tray)) {
        let Some((_, own)) = self.find(rank) else { return };
        for (&(from, region), bell) in self.regions.iter().zip(&own.bells) {
            let mut rung = if bell.load(Relaxed) == 0 { 0 } else { bell.swap(0, Acquire) };
            while rung != 0 {
                take(from, Tray { region, index: rung.trailing_zeros() as usize });
                rung &= rung - 1;
            }
        }
    }
}

impl Tray {
    fn region(&self) -> &Region {
        // SAFETY: no letter outlives its communicator.
        unsafe { self.region.as_ref() }
    }

    pub fn bytes(&self) -> &[u8] {
        let Region { lengths, trays, .. } = self.region();
        // SAFETY: the sender has written so many bytes, and leaves them alone until the tray is freed.
        unsafe {
            std::slice::from_raw_parts(trays[self.index].as_ptr().cast(), lengths[self.index].load(Relaxed) as usize)
        }
    }
}

impl Drop for Tray {
    fn drop(&mut self) {
        self.region().taken.fetch_and(!(1 << self.index), Release);
    }
}

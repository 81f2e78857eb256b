//! Memory that one round hands on to the next, because fresh pages cost as much as the work on them.

use crate::context::{Context, Reservation};
use crate::states::reserve_share;
use memmap2::MmapMut;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};

const LARGEST_SLAB: usize = 4 << 20;

pub(super) fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) struct Slab {
    pub bytes: MmapMut,
    _held: Reservation,
}

pub(super) struct Stock {
    /// The bytes of one of a thread's buffers.
    buffer: usize,
    slabs: Mutex<Vec<Slab>>,
    spaces: Mutex<Vec<Vec<u64>>>,
    ran_out: AtomicBool,
}

impl Stock {
    pub fn new(buffer: usize) -> Self {
        Self { buffer, slabs: Mutex::default(), spaces: Mutex::default(), ran_out: false.into() }
    }

    /// None if memory is short.
    pub fn take_slab(&self, context: &Context) -> Option<Slab> {
        let idle = lock(&self.slabs).pop();
        let slab = idle.or_else(|| {
            let size = self.buffer.min(LARGEST_SLAB);
            let (held, bytes) = (reserve_share(context, size)?, MmapMut::map_anon(size).ok()?);
            #[cfg(target_os = "linux")]
            let _ = bytes.advise(memmap2::Advice::HugePage);
            Some(Slab { bytes, _held: held })
        });
        self.ran_out.fetch_or(slab.is_none(), Relaxed);
        slab
    }

    pub fn ran_out(&self) -> bool {
        self.ran_out.load(Relaxed)
    }

    pub fn give_back(&self, slabs: &mut Vec<Slab>) {
        if !slabs.is_empty() {
            lock(&self.slabs).append(slabs);
        }
    }

    /// Lends so many words, with anything in them. Two buffers' worth are paid for.
    pub fn with_space<T>(&self, words: usize, work: impl FnOnce(&mut [u64]) -> T) -> T {
        let mut space = lock(&self.spaces).pop().unwrap_or_default();
        if space.len() < words {
            space.reserve_exact(words - space.len());
            space.resize(words, 0);
        }
        let result = work(&mut space[..words]);
        lock(&self.spaces).extend((8 * words <= 2 * self.buffer).then_some(space));
        result
    }

    /// Frees the slabs that nobody has.
    pub fn release(&self) {
        lock(&self.slabs).clear();
    }
}

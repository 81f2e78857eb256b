//! The memory cap. Whatever grows with the chain is reserved here before it is allocated.

use super::host;
use crate::error::{Error, Result};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

/// Kept back for code, stacks, and small allocations that nobody reserves.
const OVERHEAD: u64 = 10 << 20;
/// So little that it is granted without asking the system how much memory there is.
const ALWAYS_THERE: u64 = 1 << 20;

/// What is kept back of `cap` for the allocator's gaps, and for pages of code that the system maps unasked.
fn waste(cap: u64) -> u64 {
    (cap / 12).min(4 << 20) + cap / 128
}

/// A cap on resident memory, shared by its clones.
#[derive(Clone, Debug, Default)]
pub struct Budget {
    cap: Option<u64>,
    reserved: Arc<AtomicU64>,
    caches: Arc<Mutex<Vec<Weak<dyn Reclaim>>>>,
}

/// Holds memory that it can do without.
pub trait Reclaim: Send + Sync {
    fn reclaimable(&self) -> u64;
    /// Gives back at least `bytes` if it can.
    fn reclaim(&self, bytes: u64);
}

impl Budget {
    pub fn new(cap: u64) -> Self {
        Self { cap: Some(cap), ..Self::default() }
    }

    /// The cap that was given, or else what the process really has.
    pub fn cap(&self) -> u64 {
        self.cap.unwrap_or_else(host::usable_memory)
    }

    /// Without a cap, takes one that leaves as much to each of so many processes. `overhead` is held for good.
    pub fn share(&mut self, processes: u64, overhead: u64) {
        self.reserved.fetch_add(overhead, Ordering::Relaxed);
        self.cap.get_or_insert_with(|| host::usable_memory() / processes);
    }

    fn limit(&self) -> u64 {
        (self.cap() - waste(self.cap())).saturating_sub(OVERHEAD)
    }

    /// What a reservation can get, counting what caches would give back.
    pub fn available(&self) -> u64 {
        self.spare() + self.reclaimable()
    }

    fn reclaimable(&self) -> u64 {
        self.caches().iter().map(|cache| cache.reclaimable()).sum()
    }

    /// What nobody holds.
    pub fn spare(&self) -> u64 {
        self.limit().saturating_sub(self.reserved.load(Ordering::Relaxed))
    }

    pub fn add_cache(&self, cache: Weak<dyn Reclaim>) {
        let mut caches = self.caches.lock().expect("no thread panicked");
        caches.retain(|cache| cache.strong_count() > 0);
        caches.push(cache);
    }

    fn caches(&self) -> Vec<Arc<dyn Reclaim>> {
        self.caches.lock().expect("no thread panicked").iter().filter_map(Weak::upgrade).collect()
    }

    /// Reserves `bytes`, at the cost of caches if need be.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        self.reserve_spare(bytes).or_else(|| {
            if bytes > self.available() {
                return None;
            }
            self.caches().iter().for_each(|cache| cache.reclaim(bytes.saturating_sub(self.spare())));
            host::release_freed_memory();
            self.reserve_spare(bytes)
        })
    }

    /// Reserves `bytes` if nobody holds them.
    pub fn reserve_spare(&self, bytes: u64) -> Option<Reservation> {
        let fits = |total: &u64| (self.cap.is_none() && *total <= ALWAYS_THERE) || *total <= self.limit();
        self.reserved
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, |held| held.checked_add(bytes).filter(fits))
            .ok()?;
        Some(Reservation { budget: self.clone(), bytes })
    }

    /// Reserves `bytes`, or says how much memory `purpose` (such as "the state space") needs.
    pub fn reserve(&self, bytes: u64, purpose: &str) -> Result<Reservation> {
        self.try_reserve(bytes).ok_or_else(|| {
            let held = self.reserved.load(Ordering::Relaxed).saturating_sub(self.reclaimable());
            let needed = bytes.saturating_add(held + OVERHEAD);
            Error::Resources(format!(
                "{purpose} needs at least {} of memory, and the cap is {}; raise --memory",
                show_bytes(needed.saturating_add(waste(needed.saturating_add(needed / 8)))),
                show_bytes(self.cap())
            ))
        })
    }
}

/// Memory held against a budget until this is dropped.
#[derive(Debug)]
#[must_use]
pub struct Reservation {
    budget: Budget,
    bytes: u64,
}

impl Reservation {
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Hands some of it on to another holder.
    pub fn split_off(&mut self, bytes: u64) -> Self {
        self.bytes -= bytes;
        Self { budget: self.budget.clone(), bytes }
    }

    /// Changes the amount held, for a structure that grows or shrinks.
    pub fn resize(&mut self, bytes: u64, purpose: &str) -> Result<()> {
        if bytes > self.bytes {
            self.budget.reserve(bytes - self.bytes, purpose)?.bytes = 0;
        } else {
            self.budget.reserved.fetch_sub(self.bytes - bytes, Ordering::Relaxed);
        }
        self.bytes = bytes;
        Ok(())
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.reserved.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

/// A size as `--memory` takes it, rounded up so that the amount shown is enough.
pub fn show_bytes(bytes: u64) -> String {
    let (unit, shift) = [("T", 40), ("G", 30), ("M", 20), ("K", 10)]
        .into_iter()
        .find(|(_, shift)| bytes >> shift >= 10)
        .unwrap_or(("", 0));
    format!("{}{unit}", bytes.div_ceil(1 << shift))
}

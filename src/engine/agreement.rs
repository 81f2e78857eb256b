//! What the ranks of a split chain settle among themselves. With one rank all of it costs nothing.

use super::halo::Halo;
use super::{Engine, StateSet, Tally, Vector};
use crate::error::Result;
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;

impl Engine {
    pub(super) fn halo(&self) -> Option<&Halo> {
        self.driver.halo.as_ref()
    }

    /// Merges each rank's tally, in the order of the ranks.
    #[track_caller]
    pub fn total<T: Tally>(&self, mine: T) -> Result<T> {
        let Some(halo) = self.halo().filter(|_| size_of::<T>() > 0) else { return Ok(mine) };
        let mut total = T::default();
        let all = halo.split.ranks.gather_by_clock(mine, self.context().is_past_deadline())?;
        all.into_iter().for_each(|tally| total.merge(tally));
        Ok(total)
    }

    /// Whether something holds on every rank.
    #[track_caller]
    pub fn everywhere(&self, holds: bool) -> Result<bool> {
        Ok(self.total(u64::from(!holds))? == 0)
    }

    /// Adds to a set what the other ranks have put in theirs.
    pub fn unite(&self, set: &mut StateSet) -> Result<()> {
        self.halo().map_or(Ok(()), |halo| halo.split.ranks.unite(set.bytes_mut()))
    }

    /// For work that may fail on some ranks only, and whose failure the caller survives.
    pub fn together<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let Some(halo) = self.halo() else { return work() };
        // Ranks stop at different points, and the count of passes steers the methods.
        let (passes, skipped) = (self.driver.passes.load(Relaxed), self.skipped.load(Relaxed));
        halo.split.ranks.together(work).inspect_err(|_| {
            self.driver.passes.store(passes, Relaxed);
            self.skipped.store(skipped, Relaxed);
        })
    }

    /// Runs `work`, in which `read` serves only this rank's states, and takes no step.
    pub(super) fn apart<T>(&self, work: impl FnOnce() -> T) -> T {
        let Some(halo) = self.halo() else { return work() };
        let before = halo.split.ranks.apart.swap(true, Relaxed);
        let result = work();
        halo.split.ranks.apart.store(before, Relaxed);
        result
    }

    /// The parts of `states`, each with its owner.
    pub(super) fn parts<'a>(&'a self, halo: &'a Halo, states: Range<u64>) -> impl Iterator<Item = (usize, Range<u64>)> {
        let tiling = self.matrix().tiling();
        let tiles =
            if states.is_empty() { 0..0 } else { tiling.tile_of(states.start)..tiling.tile_of(states.end - 1) + 1 };
        halo.split.runs(tiles).map(move |(owner, run)| {
            (owner, tiling.columns(run.start).start.max(states.start)..tiling.columns(run.end - 1).end.min(states.end))
        })
    }

    /// Copies the entries of these stretches of states into `out`, one after another. In a pass they
    /// must be the pass's own. Outside one, all ranks must ask for the same.
    pub fn read_stretches(&self, vector: &Vector, stretches: &[Range<u64>], mut out: &mut [f64]) -> Result<()> {
        let mut next =
            |states: &Range<u64>| out.split_off_mut(..(states.end - states.start) as usize).expect("`out` has room");
        let Some(halo) = self.halo() else {
            return stretches.iter().try_for_each(|states| self.read_here(vector, states.start, next(states)));
        };
        let ranks = &halo.split.ranks;
        let parts = stretches.iter().flat_map(|states| self.parts(halo, states.clone()));
        let (mut mine, mut wanted) = (Vec::new(), Vec::new());
        for (owner, states) in parts {
            let out = next(&states);
            if owner == ranks.rank() {
                self.read_here(vector, states.start, out)?;
                mine.extend_from_slice(bytemuck::cast_slice(out));
            } else {
                wanted.push((owner, bytemuck::cast_slice_mut::<f64, u8>(out)));
            }
        }
        if ranks.apart.load(Relaxed) {
            assert!(wanted.is_empty(), "a pass reads only its own states");
            return Ok(());
        }
        let messages = ranks.swap(vec![mine; ranks.count()])?;
        let mut unread: Vec<&[u8]> = messages.iter().map(Vec::as_slice).collect();
        for (owner, out) in wanted {
            out.copy_from_slice(unread[owner].split_off(..out.len()).expect("all ranks ask for the same"));
        }
        Ok(())
    }
}

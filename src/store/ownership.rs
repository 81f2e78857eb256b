//! Which rank owns which tile.
//!
//! A sweep keeps its order across ranks, so with one range each they would take turns. But most
//! chains are grids, whose long rows each lean on the row before. With the same share of every row,
//! each rank works one row behind its neighbour. Rows are tried at every scale, and timed on paper.

use super::source::Tiling;
use crate::error::Result;
use crate::ranks::Ranks;

/// In the time to sweep one state: to send or receive an entry, to hear from another rank, and to
/// begin a stretch of tiles with nothing of it in the cache.
const ENTRY_COST: f64 = 0.2;
const LATENCY: f64 = 2000.0;
const STRETCH_COST: f64 = 1500.0;
/// How often the shares are dealt, each time by what the last showed.
const ATTEMPTS: usize = 3;

/// The tiles, and which read which.
pub(super) struct Graph<'a> {
    pub tiling: &'a Tiling,
    pub sources: &'a [Box<[u32]>],
    /// Each tile's work, in any unit.
    pub work: &'a [u64],
}

impl Graph<'_> {
    /// Each tile's rank. The ranks share the search, and get the same answer.
    pub fn owners(&self, ranks: &Ranks) -> Result<Vec<u32>> {
        let states = self.tiling.states();
        let scales = std::iter::successors(Some(2048), |scale| Some(scale + scale / 4));
        let scales = scales.take_while(|&scale| scale < states).chain([u64::MAX]);
        let candidates: Vec<_> = scales.flat_map(|scale| [(scale, false), (scale, true)]).collect();
        let slacks = self.slacks();
        let judged = |candidate: usize| self.balance(&slacks, candidates[candidate], ranks.count());
        let mine = (ranks.rank()..candidates.len()).step_by(ranks.count());
        let best = mine.map(|candidate| (judged(candidate).0, candidate)).min();
        let best = ranks.gather(&best)?.into_iter().flatten().min().expect("there is a candidate");
        Ok(judged(best.1).1)
    }

    /// The best owners for one way to cut rows, after their cost. A rank with more to exchange gets less to sweep.
    fn balance(&self, slacks: &[u64], rows: (u64, bool), count: usize) -> (u64, Vec<u32>) {
        let mut weights = vec![1.0; count];
        let attempt = |_| {
            let owners = self.deal(slacks, rows, &weights);
            let (costs, mut loads) = (self.costs(&owners), vec![0.0; count]);
            owners.iter().zip(&costs).for_each(|(&owner, cost)| loads[owner as usize] += cost);
            let (most, mean) = (loads.iter().copied().fold(0.0, f64::max), loads.iter().sum::<f64>() / count as f64);
            weights.iter_mut().zip(&loads).for_each(|(weight, load)| *weight *= (mean / load).min(2.0));
            // A sweep each way, and as much again in passes that need no order.
            let time = self.sweeps(&owners, &costs, count) + 2.0 * most;
            // The largest share costs memory too, so it counts beyond the time that it adds.
            ((time * most / mean) as u64, owners)
        };
        (0..ATTEMPTS).map(attempt).min().expect("there is an attempt")
    }

    /// For each tile, the states between it and the last earlier tile that it reads or is read by.
    fn slacks(&self) -> Vec<u64> {
        let mut slacks = vec![u64::MAX; self.sources.len()];
        for (tile, sources) in self.sources.iter().enumerate() {
            for source in sources.iter().map(|&source| source as usize).filter(|&source| source != tile) {
                let (earlier, later) = (tile.min(source), tile.max(source));
                slacks[later] = slacks[later].min(self.tiling.columns(later).start - self.tiling.columns(earlier).end);
            }
        }
        slacks
    }

    /// Cuts rows where the slack reaches `scale`, and each row into shares. With `carry`, a share
    /// makes up for what earlier ones gained by rounding: better balanced, and less well aligned.
    fn deal(&self, slacks: &[u64], (scale, carry): (u64, bool), weights: &[f64]) -> Vec<u32> {
        let (count, all) = (weights.len(), weights.iter().sum::<f64>());
        let (tiles, first_state) = (slacks.len(), |tile| self.tiling.columns(tile).start);
        let mut owners = Vec::with_capacity(tiles);
        let mut owed = vec![0.0; count];
        while owners.len() < tiles {
            let start = owners.len();
            let is_cut = |&tile: &usize| slacks[tile] >= scale && first_state(tile) - first_state(start) >= scale / 2;
            let row = &self.work[start..(start + 1..tiles).find(is_cut).unwrap_or(tiles)];
            let share = row.iter().sum::<u64>() as f64 / all;
            for (owed, weight) in owed.iter_mut().zip(weights) {
                *owed = share * weight + if carry { *owed } else { 0.0 };
            }
            let (mut rank, mut left) = (0, owed[0]);
            for work in row.iter().map(|&work| work as f64) {
                while left < work / 2.0 && rank + 1 < count {
                    rank += 1;
                    left += owed[rank];
                }
                owners.push(rank as u32);
                left -= work;
                owed[rank] -= work;
            }
        }
        owners
    }

    /// Each tile's time, with that of the entries that it sends and receives.
    fn costs(&self, owners: &[u32]) -> Vec<f64> {
        let per_work = self.tiling.states() as f64 / self.work.iter().sum::<u64>() as f64;
        let mut costs: Vec<f64> = self.work.iter().map(|&work| work as f64 * per_work).collect();
        let mut readers = vec![0u64; owners.len()];
        for (tile, sources) in self.sources.iter().enumerate() {
            if tile > 0 && owners[tile - 1] != owners[tile] {
                costs[tile] += STRETCH_COST;
            }
            let reader = 1 << (owners[tile] % u64::BITS);
            for source in sources.iter().map(|&source| source as usize) {
                if owners[source] != owners[tile] && readers[source] & reader == 0 {
                    readers[source] |= reader;
                    let columns = self.tiling.columns(source);
                    let cost = ENTRY_COST * (columns.end - columns.start) as f64;
                    costs[source] += cost;
                    costs[tile] += cost;
                }
            }
        }
        costs
    }

    /// The time of a sweep forward and one backward.
    fn sweeps(&self, owners: &[u32], costs: &[f64], count: usize) -> f64 {
        let sweep = |order: &mut dyn Iterator<Item = usize>| {
            let (mut clocks, mut finished) = (vec![0.0; count], vec![f64::NEG_INFINITY; owners.len()]);
            for tile in order {
                let remote = self.sources[tile].iter().filter(|&&source| owners[source as usize] != owners[tile]);
                let clock = &mut clocks[owners[tile] as usize];
                *clock = remote.map(|&source| finished[source as usize] + LATENCY).fold(*clock, f64::max) + costs[tile];
                finished[tile] = *clock;
            }
            clocks.into_iter().fold(0.0, f64::max)
        };
        sweep(&mut (0..owners.len())) + sweep(&mut (0..owners.len()).rev())
    }
}

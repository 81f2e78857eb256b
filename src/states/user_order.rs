//! Lists a ranking's states by their variables as declared, whatever the order of its levels.
//!
//! The diagram in the declared order may be huge, so it is never built. Counting paths shows which
//! values of the first variables a position has; the few states that share those are then sorted.

use super::{Packing, Ranking};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::PoisonError;

/// The 64-bit words of sort keys that any bucket may take.
const KEY_WORDS: usize = 1 << 16;
/// Finding a bucket visits every edge, so it may take one more word for this many of them.
pub(super) const EDGES_PER_WORD: usize = 4;

/// The store's indices of the states that the user sees from position `first` on.
#[derive(Default)]
pub(super) struct Bucket {
    first: u64,
    indices: Vec<u64>,
}

/// The states whose value at each level lies in a window.
struct Selection<'a> {
    ranking: &'a Ranking,
    windows: Vec<RangeInclusive<i32>>,
}

impl Ranking {
    pub(super) fn in_declared_order(&self, mut position: u64, mut out: &mut [u64]) {
        let mut bucket = self.last_bucket.lock().unwrap_or_else(PoisonError::into_inner);
        while !out.is_empty() {
            if !(bucket.first..bucket.first + bucket.indices.len() as u64).contains(&position) {
                *bucket = Selection::everything(self).bucket_at(position);
            }
            let known = &bucket.indices[(position - bucket.first) as usize..];
            let (now, later) = out.split_at_mut(known.len().min(out.len()));
            now.copy_from_slice(&known[..now.len()]);
            (position, out) = (position + now.len() as u64, later);
        }
    }
}

impl<'a> Selection<'a> {
    fn everything(ranking: &'a Ranking) -> Self {
        let window = |level| {
            let values = ranking.nodes_at(level).flat_map(|node| ranking.edges(node)).map(|edge| ranking.value(edge));
            let (low, high) = values.fold((i32::MAX, i32::MIN), |(low, high), value| (low.min(value), high.max(value)));
            low..=high
        };
        Self { ranking, windows: (0..ranking.depth()).map(window).collect() }
    }

    fn edges(&self, level: usize, node: u32) -> impl Iterator<Item = usize> {
        self.ranking.edges(node).filter(move |&edge| self.windows[level].contains(&self.ranking.value(edge)))
    }

    fn bucket_at(mut self, position: u64) -> Bucket {
        let levels = || (0..self.ranking.depth()).map(|variable| self.ranking.level_of(variable));
        let packing = Packing::new(levels().map(|level| self.windows[level].clone().into_inner()));
        let edges = self.ranking.edges(self.ranking.terminal()).end;
        let (most, mut first) = (((KEY_WORDS + edges / EDGES_PER_WORD) / packing.words).max(1) as u64, 0);
        for level in levels() {
            let mut tally = self.tally(level).into_iter();
            let mut holds_position = |&(_, count): &(i32, u64)| {
                let is_past = first + count <= position;
                first += if is_past { count } else { 0 };
                !is_past
            };
            let (low, mut count) = tally.find(&mut holds_position).expect("the position was checked");
            let is_small = count <= most;
            let fits = |&(_, more): &(i32, u64)| {
                count += more;
                count <= most
            };
            self.windows[level] = low..=tally.take_while(fits).last().map_or(low, |(high, _)| high);
            if is_small {
                break;
            }
        }
        Bucket { first, indices: self.sorted(&packing) }
    }

    /// The selected paths from each node down, for the nodes from level `top` on.
    fn paths_down(&self, top: usize) -> Vec<u64> {
        let mut paths = vec![1; self.ranking.terminal() as usize + 1];
        for level in (top..self.ranking.depth()).rev() {
            for node in self.ranking.nodes_at(level) {
                paths[node as usize] =
                    self.edges(level, node).map(|edge| paths[self.ranking.child(edge) as usize]).sum();
            }
        }
        paths
    }

    /// How many selected states have each value at `level`.
    fn tally(&self, level: usize) -> BTreeMap<i32, u64> {
        let down = self.paths_down(level + 1);
        let (mut up, mut tally) = (vec![0u64; down.len()], BTreeMap::new());
        up[Ranking::ROOT as usize] = 1;
        for above in 0..=level {
            for node in self.ranking.nodes_at(above) {
                let paths = up[node as usize];
                for edge in self.edges(above, node).take_while(|_| paths > 0) {
                    let child = self.ranking.child(edge) as usize;
                    up[child] += paths;
                    if above == level && down[child] > 0 {
                        *tally.entry(self.ranking.value(edge)).or_default() += paths * down[child];
                    }
                }
            }
        }
        tally
    }

    fn sorted(&self, Packing { digits, words }: &Packing) -> Vec<u64> {
        let (ranking, down) = (self.ranking, self.paths_down(0));
        let (mut key, mut keys, mut states) = (vec![0u64; *words], Vec::new(), Vec::new());
        let mut path = vec![(self.edges(0, Ranking::ROOT), 0)];
        while let Some((edges, base)) = path.last_mut() {
            let Some(edge) = edges.find(|&edge| down[ranking.child(edge) as usize] > 0) else {
                path.pop();
                continue;
            };
            let index = *base + ranking.offset(edge);
            digits[ranking.variable_at(path.len() - 1)].set(&mut key, ranking.value(edge));
            if path.len() < ranking.depth() {
                path.push((self.edges(path.len(), ranking.child(edge)), index));
            } else {
                states.push((keys.len(), index));
                keys.extend_from_slice(&key);
            }
        }
        states.sort_by_key(|&(start, _)| &keys[start..start + words]);
        states.into_iter().map(|(_, index)| index).collect()
    }
}

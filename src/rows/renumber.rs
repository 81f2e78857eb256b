//! Finds a numbering of the states in which the matrix is quick to sweep.
//!
//! The store is fastest where neighbouring states have the same transitions at the same offsets,
//! as in the lexicographic order of a model's variables. A bare matrix has no variables, but its
//! rates still tell the model's events apart. So the search ranks rates as it meets them, and
//! always follows the oldest waiting transition of the first rank. It thus exhausts one component
//! of the model before it moves another, and does so in the same order each time. Where all rates
//! differ it becomes breadth-first, which at least keeps neighbours close.

use super::Transitions;
use crate::context::{Context, Progress, Reservation};
use crate::error::Result;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::hash::BuildHasher;

/// Smaller chains fit the processor's cache, and take no time in any order.
const WORTHWHILE_STATES: u64 = 1 << 14;
/// Diagonals for each transition below which an order is left alone.
const GOOD_ENOUGH: f64 = 0.3;
/// A new order must cost at most this share of the old.
const GAIN: f64 = 0.8;
/// Rates beyond this many share the last rank.
const RANKS: usize = 64;
const LANES: usize = 8;
/// Costs are measured on this many stretches of states.
const SAMPLES: usize = 32;
const SAMPLE_STATES: usize = 256;
const MOST_SAMPLED: usize = 1 << 17;

/// A permutation of the states.
pub struct Numbering {
    pub new_of_old: Vec<u32>,
    pub old_of_new: Vec<u32>,
    _held: Reservation,
}

/// An order that the caller knows, as the old numbers in their new sequence.
type Suggestion<'a> = &'a dyn Fn() -> Result<Option<Vec<u32>>>;

/// Whether a short search finds nearly every transition to lead somewhere new. A model's events
/// commute, so its paths soon meet again, whatever the numbering.
pub(super) fn spreads_at_random<I: Iterator<Item = u32>>(states: u64, others: impl Fn(u32) -> I) -> bool {
    if !(WORTHWHILE_STATES..u64::from(u32::MAX)).contains(&states) {
        return false;
    }
    let start = (states / 2) as u32;
    let (mut seen, mut queue) = (FxHashSet::from_iter([start]), VecDeque::from([(start, start)]));
    let (most, mut followed) = ((states as usize / 16).min(4096), 0);
    while let Some((state, parent)) = queue.pop_front().filter(|_| followed < most) {
        for next in others(state).filter(|&next| next != state && next != parent).take(most / 16) {
            followed += 1;
            queue.extend(seen.insert(next).then_some((next, state)));
        }
    }
    10 * seen.len() > 9 * followed && 3 * queue.len() > most
}

/// A better numbering, if there is one that pays and there is memory to find it.
pub fn renumber(
    context: &Context,
    transitions: &impl Transitions,
    states: u64,
    suggest: Suggestion<'_>,
) -> Result<Option<Numbering>> {
    if !(WORTHWHILE_STATES..u64::from(u32::MAX)).contains(&states) {
        return Ok(None);
    }
    let given = Sample(transitions.sample(Sample::stride(states as usize), SAMPLE_STATES, MOST_SAMPLED)?).cost();
    if given.diagonals <= GOOD_ENOUGH {
        return Ok(None);
    }
    let bytes = 32 * states + 9 * transitions.length();
    let Some(mut held) = super::reserve_alike(context, states, bytes)? else { return Ok(None) };
    context.progress(Progress { stage: "renumbering", ..Progress::default() });
    let graph = Graph::new(transitions, states as usize)?;
    let mut best = None;
    let mut limit = GAIN * given.total();
    for candidate in [suggest, &|| graph.search(context)] {
        let Some(old_of_new) = candidate()? else { continue };
        let mut new_of_old = vec![0; old_of_new.len()];
        old_of_new.iter().zip(0..).for_each(|(&old, new)| new_of_old[old as usize] = new);
        let cost = Sample::of_graph(&graph, &old_of_new, &new_of_old).cost();
        if cost.total() < limit {
            (best, limit) = (Some((new_of_old, old_of_new)), cost.total());
        }
        if cost.diagonals <= GOOD_ENOUGH {
            break;
        }
    }
    let Some((new_of_old, old_of_new)) = best else { return Ok(None) };
    drop(graph);
    held.resize(8 * states, "the states' order")?;
    Ok(Some(Numbering { new_of_old, old_of_new, _held: held }))
}

/// The transitions out of a few stretches of states.
struct Sample(Vec<(u64, u64)>);

/// Both are counted for each transition.
struct Cost {
    diagonals: f64,
    cache_lines: f64,
}

impl Cost {
    fn total(&self) -> f64 {
        self.diagonals + self.cache_lines
    }
}

impl Sample {
    /// A power of two, so that one mask tells whether a state is sampled.
    fn stride(states: usize) -> usize {
        (states / SAMPLES).next_power_of_two()
    }

    fn of_graph(graph: &Graph, old_of_new: &[u32], new_of_old: &[u32]) -> Self {
        let states = old_of_new.len();
        let sampled =
            (0..states).step_by(Self::stride(states)).flat_map(|first| first..states.min(first + SAMPLE_STATES));
        let pairs = sampled.flat_map(|new| {
            graph.row(old_of_new[new]).iter().map(move |edge| (new as u64, new_of_old[edge.target as usize].into()))
        });
        Self(pairs.take(MOST_SAMPLED).collect())
    }

    fn cost(&self) -> Cost {
        Cost {
            diagonals: self.distinct(|from, to| (from / LANES as u64, to.wrapping_sub(from))),
            cache_lines: self.distinct(|from, to| (from / SAMPLE_STATES as u64, to / LANES as u64)),
        }
    }

    /// About how many different keys there are for each transition. Equal keys come close together.
    fn distinct(&self, key: impl Fn(u64, u64) -> (u64, u64)) -> f64 {
        let mut recent = vec![0u32; 1 << 14];
        let is_new = |&(from, to): &(u64, u64)| {
            let hash = FxBuildHasher.hash_one(key(from, to)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            usize::from(std::mem::replace(&mut recent[(hash >> 50) as usize], hash as u32 | 1) != hash as u32 | 1)
        };
        self.0.iter().map(is_new).sum::<usize>() as f64 / self.0.len().max(1) as f64
    }
}

/// The transitions by source, each with a class that equal rates share.
struct Graph {
    starts: Vec<usize>,
    edges: Vec<Edge>,
}

/// Packed, because the search waits mostly for memory.
#[derive(Clone, Copy, bytemuck::Zeroable)]
#[repr(C, packed)]
struct Edge {
    target: u32,
    class: u8,
}

impl Graph {
    fn new(transitions: &impl Transitions, states: usize) -> Result<Self> {
        let mut starts = vec![0; states + 2];
        transitions.for_each(|entry| starts[entry.from as usize + 2] += 1)?;
        for state in 1..starts.len() {
            starts[state] += starts[state - 1];
        }
        let mut edges = bytemuck::zeroed_vec(transitions.length() as usize);
        let mut known = FxHashMap::default();
        transitions.for_each(|entry| {
            // Rates that were rounded differently, as products or as text, are still one event's.
            let (rate, next) = ((entry.rate as f32).to_bits(), known.len() as u8);
            let class =
                if next < u8::MAX { *known.entry(rate).or_insert(next) } else { *known.get(&rate).unwrap_or(&next) };
            let place = &mut starts[entry.from as usize + 1];
            edges[*place] = Edge { target: entry.to as u32, class };
            *place += 1;
        })?;
        starts.pop();
        Ok(Self { starts, edges })
    }

    fn row(&self, state: u32) -> &[Edge] {
        &self.edges[self.starts[state as usize]..self.starts[state as usize + 1]]
    }

    /// Where to start, so that each component is entered at an end of its range: the first state if
    /// the file was written by a search from there, and else one with the fewest ways out.
    fn corner(&self) -> u32 {
        let first = self.row(0);
        if !first.is_empty() && first.iter().all(|edge| edge.target as usize <= first.len()) {
            return 0;
        }
        (0..self.starts.len() as u32 - 1).min_by_key(|&state| self.row(state).len().wrapping_sub(1)).unwrap_or(0)
    }

    /// The states in the order of the search, unless it finds the chain to have no structure.
    fn search(&self, context: &Context) -> Result<Option<Vec<u32>>> {
        const PLACED: u8 = 0;
        const UNSEEN: u8 = u8::MAX;
        let states = self.starts.len() - 1;
        let mut order = Vec::with_capacity(states);
        // Ranks count from 1. A state waits in the queue of the first rank that has led to it.
        let mut waits_in = vec![UNSEEN; states];
        let mut queues = vec![VecDeque::new(); RANKS];
        let mut in_use = 0u64;
        let (mut rank_of, mut ranked) = ([UNSEEN; 256], 0);
        rank_of[usize::from(u8::MAX)] = RANKS as u8;
        let mut roots = [self.corner()].into_iter().chain(0..states as u32);
        while order.len() < states {
            let first = in_use.trailing_zeros() as usize;
            let Some(state) = queues.get_mut(first).map_or_else(|| roots.next(), VecDeque::pop_front) else {
                in_use &= in_use - 1;
                continue;
            };
            if std::mem::replace(&mut waits_in[state as usize], PLACED) == PLACED {
                continue;
            }
            order.push(state);
            for &Edge { target, class } in self.row(state) {
                let rank = &mut rank_of[usize::from(class)];
                if *rank == UNSEEN {
                    ranked = (ranked + 1).min(RANKS as u8);
                    *rank = ranked;
                }
                if *rank < waits_in[target as usize] {
                    waits_in[target as usize] = *rank;
                    queues[usize::from(*rank) - 1].push_back(target);
                    in_use |= 1 << (*rank - 1);
                }
            }
            if order.len() % 4096 == 0 {
                context.keep_going()?;
                // With so wide a front, no numbering keeps neighbours close.
                if queues[RANKS - 1].len() > states / 3 {
                    return Ok(None);
                }
            }
        }
        Ok(Some(order))
    }
}

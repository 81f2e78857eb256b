//! Finds a model's states one by one, for models whose decision diagram is slow to build.
//!
//! A state is a packed key, and the rules are evaluated for hundreds of states at once. No transition
//! is stored: each tile's are worked out again from the states that are known to lead there.

mod arrivals;
mod laws;
mod mask;
mod narrow;
mod room;
mod rules;
mod search;
mod seen;
mod sort;
mod source;
mod stepper;

pub use search::Search;

use crate::context::Context;
use crate::error::Result;
use crate::states::List;
use crate::store::Tiling;
use room::Room;
use rules::Rules;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use stepper::{Care, Stepper};

const PURPOSE: &str = "the list of states";

/// A model's reachable states, in the order of their variables as declared.
pub struct Listing {
    context: Context,
    rules: Arc<Rules>,
    keys: Room<u64>,
    /// The moves of all states, of which some may join the same pair.
    moves: u64,
}

impl Listing {
    pub fn count(&self) -> usize {
        self.keys.len() / self.rules.packing.words
    }

    #[inline]
    fn keys(&self, states: Range<usize>) -> &[u64] {
        let words = self.rules.packing.words;
        &self.keys[states.start * words..states.end * words]
    }

    #[inline]
    fn key(&self, state: usize) -> &[u64] {
        self.keys(state..state + 1)
    }

    /// The index of a reachable state.
    pub fn index_of(&self, state: &[i32]) -> u64 {
        let key = self.rules.packing.pack(state);
        last_where(self.count(), |state| self.key(state) <= &key[..]) as u64
    }

    pub fn states(&self) -> Result<List> {
        List::new(&self.context, &self.rules.windows, &self.keys)
    }

    /// Cuts where the foremost variable changes, so that a product of components gives a grid of tiles.
    pub fn tiling(&self) -> Tiling {
        let (count, digits) = (self.count(), &self.rules.packing.digits);
        let widest = Tiling::width_for(count as u64, self.moves) as usize;
        let mut cuts = vec![0];
        while let Some(&start) = cuts.last().filter(|&&start| start + widest < count) {
            let (first, last) = (start + widest / 4, start + widest);
            let value = |digit: &crate::states::Digit, state| digit.value(self.key(state)[digit.word]);
            let foremost = digits.iter().position(|digit| value(digit, first - 1) != value(digit, last)).unwrap_or(0);
            let differs = |state| digits[..=foremost].iter().any(|digit| value(digit, state) != value(digit, last));
            cuts.push(first + last_where(last + 1 - first, |step| differs(first - 1 + step)));
        }
        Tiling::new(cuts.into_iter().chain([count]).map(|cut| cut as u64).collect())
    }

    /// Ordered pairs of different states with a positive rate.
    pub fn count_transitions(&self) -> Result<u64> {
        let (words, total) = (self.rules.packing.words, AtomicU64::new(0));
        self.in_parallel(|batches| {
            let mut stepper = Stepper::new(&self.context, &self.rules)?;
            let (mut targets, mut order) = (Vec::new(), Vec::new());
            for _ in 0..self.rules.width() {
                targets.push(Room::new(&self.context)?);
            }
            for states in batches {
                self.context.keep_going()?;
                stepper.start(self.keys(states.clone()));
                stepper.for_each_move(Care::Targets, &mut |_, moves| {
                    let mut each = moves.lanes.iter().zip(moves.targets.chunks_exact(words));
                    each.try_for_each(|(&lane, target)| targets[lane].append(target))
                })?;
                for (state, targets) in states.zip(&mut targets) {
                    let target = |&at: &usize| &targets[at..at + words];
                    order.clear();
                    order.extend((0..targets.len()).step_by(words).filter(|at| !same(target(at), self.key(state))));
                    order.sort_unstable_by_key(target);
                    total
                        .fetch_add(order.chunk_by(|a, b| same(target(a), target(b))).count() as u64, Ordering::Relaxed);
                    targets.clear();
                }
            }
            Ok(())
        })?;
        Ok(total.into_inner())
    }

    /// Runs `work` on each thread. Together they are given every batch of states, each in ascending order.
    fn in_parallel(&self, work: impl Fn(&mut dyn Iterator<Item = Range<usize>>) -> Result<()> + Sync) -> Result<()> {
        const SHARE: usize = 1 << 13;
        let (next, count, width) = (AtomicUsize::new(0), self.count(), self.rules.width());
        self.context.fan_out(self.context.thread_count().min(count / SHARE), |_| {
            let shares = std::iter::repeat_with(|| next.fetch_add(SHARE, Ordering::Relaxed));
            let firsts = shares.flat_map(|first| (first..first + SHARE).step_by(width));
            let mut batches = firsts.take_while(|&first| first < count).map(|first| first..count.min(first + width));
            work(&mut batches).inspect_err(|_| next.store(count, Ordering::Relaxed))
        })
    }
}

/// The last number below `count` for which `holds` does. It holds for 0, and from there up to that number.
#[inline(always)]
fn last_where(mut count: usize, holds: impl Fn(usize) -> bool) -> usize {
    let mut last = 0;
    while count > 1 {
        last = std::hint::select_unpredictable(holds(last + count / 2), last + count / 2, last);
        count -= count / 2;
    }
    last
}

/// For so few words, a call of `memcmp` would take longer.
#[inline(always)]
fn same(a: &[u64], b: &[u64]) -> bool {
    let mut differences = 0;
    for word in 0..a.len() {
        differences |= a[word] ^ b[word];
    }
    differences == 0
}

#[inline(always)]
fn key_at(keys: &[u64], words: usize, at: usize) -> &[u64] {
    &keys[at * words..][..words]
}

/// Its high bits depend on all of a key but the `ignored` bits of its last word.
#[inline(always)]
fn hash(key: &[u64], ignored: u64) -> u64 {
    let mut hash = key[key.len() - 1] & !ignored;
    for &word in &key[..key.len() - 1] {
        hash = mix(hash) ^ word;
    }
    mix(hash).wrapping_mul(0xd6e8_feb8_6659_fd93)
}

#[inline(always)]
fn mix(word: u64) -> u64 {
    let product = word.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 32
}

/// Runs `$body` with `$words` as it is, in a copy of its own for keys of one word.
macro_rules! by_words {
    ($words:ident => $body:expr) => {
        if $words == 1 {
            let $words = 1;
            $body
        } else {
            $body
        }
    };
}
use by_words;

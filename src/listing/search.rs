//! Breadth-first search, which can pause. Neither its result nor its counted work depends on the threads.

use super::room::Room;
use super::rules::Rules;
use super::seen::Seen;
use super::stepper::{Care, Stepper};
use super::{Listing, laws, narrow, same, sort};
use crate::context::{Context, Progress};
use crate::error::{Error, Result};
use crate::model::System;
use crate::states::{Packing, bits_for};
use std::ops::Range;
use std::sync::{Arc, Mutex};

/// The most states whose successors are worked out before any of those is added.
const ROUND: usize = 1 << 14;
/// Fewer states than this are not worth a thread.
const SHARE: usize = 1 << 11;
/// With at most this many, they are expanded one by one.
const NARROW: usize = 4;
/// Successors are sifted once they take this many words, so that their slots can be fetched ahead.
const SIFTED: usize = 1 << 10;
/// Variables have at least this many bits at first, if their ranges call for them.
const FIRST_BITS: u32 = 4;
/// In nanoseconds: looking a successor up, and keeping a new state.
const LOOKUP: u64 = 4;
const KEEPING: u64 = 16;
const SAMPLED: usize = 1 << 11;
const UNPOISONED: &str = "no thread panicked";

pub struct Search {
    context: Context,
    system: Arc<System>,
    starts: Vec<Vec<i32>>,
    /// The most bits that a variable has. Wide ranges are seldom used up, and short keys are quick.
    bits: u32,
    rules: Arc<Rules>,
    seen: Seen,
    /// The keys in the order in which they were found.
    found: Room<u64>,
    /// The number of states within each distance of the start, up to that of the next to be expanded.
    levels: Room<u32>,
    expanded: usize,
    moves: u64,
    nanoseconds: u64,
}

/// One thread's part of a round.
struct Worker<'a> {
    stepper: Stepper<'a>,
    successors: Vec<u64>,
    projected: Vec<u64>,
    unseen: Room<u64>,
    nanoseconds: u64,
    stuck: Option<usize>,
}

/// The part of each variable's range that is around its first value and takes at most so many bits.
fn windows(system: &System, start: &[i32], bits: u32) -> Vec<(i32, i32)> {
    let window = |((low, high), &value): ((i32, i32), &i32)| {
        let (low, high, span) = (i64::from(low), i64::from(high), (1 << bits) - 1);
        let first = (i64::from(value) - span / 2).min(high - span).max(low);
        (first as i32, high.min(first + span) as i32)
    };
    system.ranges().zip(start).map(window).collect()
}

impl Search {
    /// `starts` are the initial states, which lie within the variables' ranges.
    pub fn new(context: &Context, system: &Arc<System>, starts: Vec<Vec<i32>>) -> Result<Self> {
        Self::with_bits(context, system, starts, FIRST_BITS)
    }

    fn with_bits(context: &Context, system: &Arc<System>, starts: Vec<Vec<i32>>, least: u32) -> Result<Self> {
        let windows = |bits| windows(system, &starts[0], bits);
        let holds_starts = |&bits: &u32| {
            let windows = windows(bits);
            starts.iter().all(|state| state.iter().zip(&windows).all(|(value, it)| (it.0..=it.1).contains(value)))
        };
        let least = (least..u32::BITS).find(holds_starts).unwrap_or(u32::BITS);
        let words = Packing::new(windows(least)).words;
        let bits = (least..=u32::BITS).rfind(|&bits| Packing::new(windows(bits)).words == words).unwrap_or(least);
        let rules = Arc::new(Rules::new(system, windows(bits)));
        let (mut seen, mut found, mut levels) = (
            Seen::new(context, &rules.packing, &laws::free_variables(system, &starts))?,
            Room::new(context)?,
            Room::new(context)?,
        );
        starts.iter().try_for_each(|state| seen.add(context, &rules.packing.pack(state), &mut found))?;
        levels.append(&[0])?;
        let (context, system) = (context.clone(), system.clone());
        Ok(Self { context, system, starts, bits, rules, seen, found, levels, expanded: 0, moves: 0, nanoseconds: 0 })
    }

    /// In the diagram's units, of about ten nanoseconds.
    pub fn work(&self) -> u64 {
        self.nanoseconds / 10
    }

    /// How many states it has dealt with.
    pub fn expanded(&self) -> usize {
        self.expanded
    }

    /// The memory of its list and its set.
    pub fn bytes(&self) -> u64 {
        size_of_val(&self.found[..]) as u64 + self.seen.bytes()
    }

    fn count(&self) -> usize {
        self.found.len() / self.rules.packing.words
    }

    /// By variable, the least and the greatest value in a sample of the states.
    pub fn extremes(&self) -> Vec<(i32, i32)> {
        let Packing { digits, words } = &self.rules.packing;
        let sample = || self.found.rchunks_exact(*words).step_by(self.count() / SAMPLED + 1);
        let widen = |(low, high): (i32, i32), value: i32| (low.min(value), high.max(value));
        digits.iter().map(|it| sample().map(|key| it.value(key[it.word])).fold((i32::MAX, i32::MIN), widen)).collect()
    }

    /// About how many states it would find, if they went on growing in number as the same power of their distance
    /// from the start, until some variable had taken this many values.
    pub fn forecast(&self, values: f64) -> f64 {
        let depth = self.levels.len() - 1;
        let [half, whole] = [depth.div_ceil(2), depth].map(|level| f64::from(self.levels[level].max(1)));
        let spans = self.extremes().into_iter().map(|(least, greatest)| f64::from(greatest.abs_diff(least)));
        whole * (values / spans.fold(1.0, f64::max)).max(1.0).powf((whole / half).log2())
    }

    /// Goes on until it has done this much work in all. Says whether it has found every state.
    pub fn advance(&mut self, work: u64) -> Result<bool> {
        while let Some(stuck) = self.expand_until(work)? {
            let state = self.state(stuck);
            let is_widest = self.system.ranges().all(|range| bits_for(range) <= self.bits);
            if is_widest || self.system.model.fault(&state).is_some() {
                let path = self.path_to(stuck)?;
                return Err(self.system.model.fault_after(path.len(), |step| self.state(path[step] as usize)));
            }
            let (starts, bits) = (std::mem::take(&mut self.starts), self.bits + self.bits / 2);
            *self =
                Self { nanoseconds: self.nanoseconds, ..Self::with_bits(&self.context, &self.system, starts, bits)? };
        }
        Ok(self.expanded == self.count())
    }

    /// For a search that has found every state.
    pub fn finish(self) -> Result<Listing> {
        let Self { context, rules, seen, found, moves, .. } = self;
        drop(seen);
        let keys = sort::sorted(&context, found, rules.packing.words)?;
        Ok(Listing { context, rules, keys, moves })
    }

    fn keys(&self, states: Range<usize>) -> &[u64] {
        let words = self.rules.packing.words;
        &self.found[states.start * words..states.end * words]
    }

    fn state(&self, index: usize) -> Vec<i32> {
        self.rules.packing.unpack(self.keys(index..index + 1))
    }

    /// Stops early at a state that shows a fault or leads out of the windows, and returns it.
    fn expand_until(&mut self, work: u64) -> Result<Option<usize>> {
        let (rules, mut workers, mut reported) = (self.rules.clone(), Vec::new(), self.work());
        let (threads, mut scratch) = (self.context.thread_count(), Default::default());
        while self.expanded < self.count() && self.work() < work {
            if self.levels.last() == Some(&(self.expanded as u32)) {
                let too_many = |_| Error::Resources("the model has too many states to list them".into());
                self.levels.append(&[u32::try_from(self.count()).map_err(too_many)?])?;
            }
            let round = self.expanded..(self.expanded + ROUND).min(self.levels[self.levels.len() - 1] as usize);
            let before = self.count();
            if !(round.len() <= NARROW && self.expand_narrow(round.clone(), &mut scratch)?) {
                let count = (round.len() / SHARE).clamp(1, threads);
                while workers.len() < count {
                    workers.push(Mutex::new(Worker::new(&self.context, &rules)?));
                }
                if let Some(stuck) = self.expand_wide(round.clone(), &mut workers[..count])? {
                    return Ok(Some(stuck));
                }
            }
            self.nanoseconds += KEEPING * ((self.count() - before) * rules.packing.words + 4) as u64;
            self.expanded = round.end;
            if self.work() > reported + (1 << 12) {
                self.context.explored(self.work() - std::mem::replace(&mut reported, self.work()))?;
                self.context.progress(Progress { stage: "exploring", ..Progress::default() });
            }
        }
        Ok(None)
    }

    /// Adds the successors of a few states, and says so, unless that needs a batch.
    fn expand_narrow(&mut self, round: Range<usize>, (state, successors): &mut (Vec<i32>, Vec<u64>)) -> Result<bool> {
        let Packing { digits, words } = &self.rules.packing;
        successors.clear();
        for key in round.clone().map(|index| self.keys(index..index + 1)) {
            state.clear();
            state.extend(digits.iter().map(|digit| digit.value(key[digit.word])));
            if narrow::add_successors(&self.system, &self.rules, (key, state), successors).is_none() {
                return Ok(false);
            }
        }
        self.seen.add(&self.context, successors, &mut self.found)?;
        self.moves += (successors.len() / words) as u64;
        self.nanoseconds += (round.len() * (digits.len() + 3 * self.system.size) + 16 * successors.len()) as u64;
        Ok(true)
    }

    /// Adds the successors of these states, or returns one of them that is stuck.
    fn expand_wide(&mut self, round: Range<usize>, workers: &mut [Mutex<Worker<'_>>]) -> Result<Option<usize>> {
        let share = round.len().div_ceil(workers.len()).next_multiple_of(self.rules.width());
        self.context.fan_out(workers.len(), |worker| {
            let edge = |worker: usize| round.end.min(round.start + worker * share);
            workers[worker].lock().expect(UNPOISONED).expand(self, edge(worker)..edge(worker + 1))
        })?;
        for worker in workers.iter_mut().map(|worker| worker.get_mut().expect(UNPOISONED)) {
            self.nanoseconds += std::mem::take(&mut worker.nanoseconds);
            self.moves += std::mem::take(&mut worker.stepper.moves);
            if worker.stuck.is_some() {
                return Ok(worker.stuck);
            }
            self.seen.add(&self.context, &worker.unseen, &mut self.found)?;
        }
        Ok(None)
    }

    /// The states of a shortest path to one that was the first to be stuck.
    fn path_to(&self, state: usize) -> Result<Room<u32>> {
        let (words, width) = (self.rules.packing.words, self.rules.width());
        let (mut stepper, mut path) = (Stepper::new(&self.context, &self.rules)?, Room::new(&self.context)?);
        path.append(&[state as u32])?;
        for level in self.levels.windows(2).rev().skip(1) {
            let (last, mut source) = (path[path.len() - 1] as usize, None);
            let mut firsts = (level[0] as usize..level[1] as usize).step_by(width);
            while let Some(first) = firsts.next().filter(|_| source.is_none()) {
                self.context.keep_going()?;
                stepper.start(self.keys(first..(first + width).min(level[1] as usize)));
                stepper.for_each_move(Care::Targets, &mut |_, moves| {
                    let found = moves.targets.chunks_exact(words).position(|key| same(key, self.keys(last..last + 1)));
                    source = source.or(found.map(|at| (first + moves.lanes[at]) as u32));
                    Ok(())
                })?;
            }
            path.append(source.as_slice())?;
        }
        path.reverse();
        Ok(path)
    }
}

impl<'a> Worker<'a> {
    fn new(context: &Context, rules: &'a Rules) -> Result<Self> {
        let (stepper, unseen) = (Stepper::new(context, rules)?, Room::new(context)?);
        Ok(Self { stepper, successors: Vec::new(), projected: Vec::new(), unseen, nanoseconds: 0, stuck: None })
    }

    /// Fills `unseen` with the successors of these states that the search lacks.
    fn expand(&mut self, search: &Search, states: Range<usize>) -> Result<()> {
        let Self { stepper, successors, projected, unseen, .. } = self;
        unseen.clear();
        for first in states.clone().step_by(search.rules.width()) {
            search.context.check_cancelled()?;
            stepper.start(search.keys(first..states.end.min(first + search.rules.width())));
            stepper.for_each_move(Care::Faults, &mut |_, moves| {
                self.nanoseconds += LOOKUP * moves.targets.len() as u64;
                successors.extend_from_slice(moves.targets);
                if successors.len() >= SIFTED {
                    search.seen.sift(successors, projected, unseen)?;
                    successors.clear();
                }
                Ok(())
            })?;
            self.nanoseconds += stepper.take_time();
            if let Some(lane) = stepper.stuck {
                self.stuck = Some(first + lane);
                break;
            }
        }
        unseen.append(successors)?;
        successors.clear();
        Ok(())
    }
}

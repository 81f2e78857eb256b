//! Blocks of states that are not yet told apart, and the rounds that split them.
//!
//! After round k, two states share a block if no k steps show a difference. A round looks only at
//! states with a successor that has just moved to a new block. Signatures are compared by a
//! 128-bit hash.

use super::observations::Observation;
use super::rounding::{Dictionary, SUM_ERROR, merge};
use super::rows::{PURPOSE, Rows};
use crate::context::{Context, Progress, Reservation};
use crate::error::Result;
use rustc_hash::FxHashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, PoisonError};
use xxhash_rust::xxh3::xxh3_128;

/// The most observed values that a thread holds at once.
const MOST_CELLS: usize = 1 << 15;

#[derive(Clone, Copy)]
struct Block {
    size: u32,
    /// The block that it split from, and in which round.
    parent: u32,
    born: u32,
}

pub(super) struct Partition<'a> {
    rows: &'a Rows<'a>,
    block_of: Vec<u32>,
    blocks: Vec<Block>,
    /// The states that the next round must look at, ascending.
    unsettled: Vec<u32>,
    marked: Vec<bool>,
    pub rounds: u32,
    /// The largest relative distance from a rate or reward to the number that stood for it.
    pub gap: f64,
    held: Reservation,
}

/// The signatures met in one round, each with its block and its number of states.
struct Groups {
    numbers: FxHashMap<[u64; 2], u32>,
    groups: Vec<(u32, u32)>,
    members: Vec<(u32, u32)>,
    gap: f64,
    held: Reservation,
}

impl Groups {
    fn new(context: &Context, states: usize) -> Result<Mutex<Self>> {
        let (held, members) = (context.memory.reserve(0, PURPOSE)?, Vec::with_capacity(states));
        Ok(Mutex::new(Self { numbers: FxHashMap::default(), groups: Vec::new(), members, gap: 0.0, held }))
    }

    fn add(shared: &Mutex<Self>, signed: &[(u32, u128)], block_of: &[u32], gap: f64) -> Result<()> {
        let Self { numbers, groups, members, gap: largest, held } =
            &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
        *largest = largest.max(gap);
        if numbers.len() + signed.len() > numbers.capacity() {
            // While a table doubles, the old one is still there.
            held.resize(96 * (numbers.len() + signed.len()) as u64, PURPOSE)?;
            numbers.reserve(signed.len());
        }
        for &(state, signature) in signed {
            let group = *numbers.entry(bytemuck::cast(signature)).or_insert_with(|| {
                groups.push((block_of[state as usize], 0));
                groups.len() as u32 - 1
            });
            groups[group as usize].1 += 1;
            members.push((state, group));
        }
        Ok(())
    }
}

impl<'a> Partition<'a> {
    /// Round 0: splits by what can be observed. Each chain comes with its size, and with
    /// observations that match the others' in order.
    pub fn new(rows: &'a Rows<'a>, chains: &[(u64, &[Observation<'_>])]) -> Result<Self> {
        let (context, count) = (rows.context, rows.states as usize);
        let held = context.memory.reserve(Self::bytes(count, 1), PURPOSE)?;
        let (block_of, blocks) = (vec![0; count], vec![Block { size: rows.states, parent: 0, born: 0 }]);
        let (groups, dictionary, mut offset) = (Groups::new(context, count)?, Dictionary::new(context)?, 0);
        for &(states, observations) in chains {
            let (piece, next) =
                ((MOST_CELLS / observations.len().max(1)).clamp(8, 4096) as u64 / 8 * 8, AtomicU64::new(0));
            context.fan_out(context.thread_count().min(1 + (states >> 14) as usize), |_| {
                let (mut reader, mut cells, mut column) = (dictionary.reader(states as usize), Vec::new(), Vec::new());
                while let Some(first) = Some(next.fetch_add(piece, Ordering::Relaxed)).filter(|&first| first < states) {
                    context.keep_going()?;
                    let width = observations.len();
                    column.resize(piece.min(states - first) as usize, 0.0);
                    cells.resize(column.len() * width, 0.0);
                    for (index, observation) in observations.iter().enumerate() {
                        observation.function.fill(first, &mut column)?;
                        for (cell, &value) in cells[index..].iter_mut().step_by(width).zip(&column) {
                            *cell = if observation.is_reward { reader.standard(value)? } else { value + 0.0 };
                        }
                    }
                    let sign = |at: usize| {
                        (
                            (offset + first) as u32 + at as u32,
                            xxh3_128(bytemuck::cast_slice(&cells[at * width..][..width])),
                        )
                    };
                    Groups::add(&groups, &(0..column.len()).map(sign).collect::<Vec<_>>(), &block_of, reader.gap)?;
                }
                Ok(())
            })?;
            offset += states;
        }
        let unsettled = Vec::with_capacity(count);
        let mut partition =
            Self { rows, block_of, blocks, unsettled, marked: vec![false; count], rounds: 0, gap: 0.0, held };
        partition.split(groups)?;
        partition.unsettled.clear();
        partition.unsettled.extend(
            (0..rows.states).filter(|&state| partition.blocks[partition.block_of[state as usize] as usize].size > 1),
        );
        Ok(partition)
    }

    /// Each state's block and mark, and its places in the lists of a round; each block, twice while they grow.
    fn bytes(states: usize, blocks: usize) -> u64 {
        (21 * states + 2 * size_of::<Block>() * blocks) as u64
    }

    pub fn is_stable(&self) -> bool {
        self.unsettled.is_empty()
    }

    /// Runs rounds until there have been `rounds`, or none would change anything.
    pub fn refine(&mut self, rounds: u32) -> Result<()> {
        let context = self.rows.context;
        while self.rounds < rounds && !self.is_stable() {
            context.keep_going()?;
            context.progress(Progress { stage: "lumping", passes: self.rounds.into(), ..Progress::default() });
            self.rounds += 1;
            let (groups, dictionary) = (Groups::new(context, self.unsettled.len())?, Dictionary::new(context)?);
            let block_of = &self.block_of;
            self.rows.visit(&self.unsettled, &|batch| {
                let (mut reader, mut exact) = (dictionary.reader(batch.transitions()), true);
                let (mut sums, mut words, mut signed) = (Vec::new(), Vec::new(), Vec::new());
                for (state, row) in batch.rows() {
                    sums.clear();
                    sums.extend(row.iter().map(|&(to, rate)| (block_of[to as usize], rate)));
                    exact &= merge(&mut sums);
                    words.clear();
                    words.push(u64::from(block_of[state as usize]));
                    for &(block, rate) in &sums {
                        words.extend([block.into(), reader.standard(rate)?.to_bits()]);
                    }
                    signed.push((state, xxh3_128(bytemuck::cast_slice(&words))));
                }
                Groups::add(&groups, &signed, block_of, reader.gap + if exact { 0.0 } else { SUM_ERROR })
            })?;
            let moved = self.split(groups)?;
            self.unsettle_predecessors(&moved)?;
        }
        Ok(())
    }

    /// Makes a block of each group, and returns the states that moved, ascending. A block's number
    /// stays with its states that were not looked at, or else with its largest group.
    fn split(&mut self, groups: Mutex<Groups>) -> Result<Vec<u32>> {
        let Groups { numbers, groups, members, gap, held: _held } =
            groups.into_inner().unwrap_or_else(PoisonError::into_inner);
        drop(numbers);
        self.gap = self.gap.max(gap);
        self.held.resize(Self::bytes(self.block_of.len(), self.blocks.len() + groups.len()), PURPOSE)?;
        groups.iter().for_each(|&(block, size)| self.blocks[block as usize].size -= size);
        let mut largest_first: Vec<u32> = (0..groups.len() as u32).collect();
        largest_first.sort_unstable_by_key(|&group| std::cmp::Reverse(groups[group as usize].1));
        let mut homes = vec![0; groups.len()];
        for group in largest_first {
            let (parent, size) = groups[group as usize];
            homes[group as usize] = if self.blocks[parent as usize].size == 0 {
                self.blocks[parent as usize].size = size;
                parent
            } else {
                self.blocks.push(Block { size, parent, born: self.rounds });
                self.blocks.len() as u32 - 1
            };
        }
        let moves = |&(state, group): &(u32, u32)| {
            let home = homes[group as usize];
            (std::mem::replace(&mut self.block_of[state as usize], home) != home).then_some(state)
        };
        let mut moved: Vec<u32> = members.iter().filter_map(moves).collect();
        moved.sort();
        Ok(moved)
    }

    fn unsettle_predecessors(&mut self, moved: &[u32]) -> Result<()> {
        let Self { rows, block_of, blocks, unsettled, marked, .. } = self;
        unsettled.clear();
        rows.for_each_predecessor(moved, |state| {
            if !std::mem::replace(&mut marked[state as usize], true) {
                unsettled.push(state);
            }
        })?;
        unsettled.iter().for_each(|&state| marked[state as usize] = false);
        unsettled.retain(|&state| blocks[block_of[state as usize] as usize].size > 1);
        unsettled.sort_unstable();
        Ok(())
    }

    /// The block that held `state` after `round`.
    pub fn block_after(&self, round: u32, state: u32) -> u32 {
        let mut block = self.block_of[state as usize];
        while self.blocks[block as usize].born > round {
            block = self.blocks[block as usize].parent;
        }
        block
    }

    /// Each state's block, numbered in the order of their lowest states; those states; and the memory of both.
    pub fn finish(mut self) -> (Vec<u32>, Vec<u32>, Reservation) {
        let (mut numbers, mut lowest) = (vec![u32::MAX; self.blocks.len()], Vec::with_capacity(self.blocks.len()));
        for (state, block) in (0..).zip(&mut self.block_of) {
            let number = &mut numbers[*block as usize];
            if *number == u32::MAX {
                *number = lowest.len() as u32;
                lowest.push(state);
            }
            *block = *number;
        }
        // Shrinking cannot fail.
        let _ = self.held.resize(4 * (self.block_of.len() + lowest.len()) as u64, PURPOSE);
        (self.block_of, lowest, self.held)
    }
}

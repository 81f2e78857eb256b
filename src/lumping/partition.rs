//! Blocks of states that are not yet told apart, and the rounds that split them.
//!
//! In a round, columns of the store become *flows*: a source, the block of the column, and a rate.
//! The rank with the source adds them up to its signature, and the rank with its block groups those.
//! In a partition that remembers, two states share a block after round k if no k steps show a difference.
//!
//! Most rounds take only the columns of states that have just moved, since the rate into the rest of
//! a block follows by subtraction (Valmari and Franceschinis 2010). That can hide a tiny rate beside a
//! large one, so refinement ends only with a *full* round, of all columns, that splits nothing.

use super::cells::Cells;
use super::chains::{Chains, Columns};
use super::grouping::{ALONE, Change, Grouping, MOVE, Splits, signature, term};
use super::observations::Observation;
use super::pile::{Pen, Pile, Route, hull};
use super::rounding::{Dictionary, Grain, Link, SUM_ERROR, exact_class, merge};
use super::stock::lock;
use crate::context::Progress;
use crate::engine::{Max, Tally};
use crate::error::{Error, Result};
use crate::graph::Numbering;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// A row this short is searched for a repeated block, which is quicker than sorting it.
const SHORT_ROW: usize = 12;
/// Marks the block of a state that has moved, and whose column waits for a pass.
const WAITING: u64 = 1 << 62;
const NAME: u64 = WAITING - 1;
/// In place of an observation's number.
const TOTAL_RATE: u64 = NAME;

/// A source, a block, and the bits of a rate.
pub(super) type Flow = [u64; 3];

/// Writes the signatures of the states in blocks with these names. No range of names has one marked `ALONE`.
type Sign<'a> = &'a dyn Fn(&Range<u64>, &Pile<'_, 4>) -> Result<()>;

enum Next<'a> {
    Full,
    Flows(Pile<'a, 3>),
    Nothing,
}

pub(super) struct Partition<'a> {
    chains: &'a Chains,
    /// By state.
    blocks: Cells,
    /// By name.
    sizes: Cells,
    /// By name: the block that it split from, and in which round.
    ancestry: Option<[Cells; 2]>,
    dictionary: Dictionary,
    inexact: AtomicBool,
    next: Next<'a>,
    count: u64,
    /// Since the last full round.
    wasted: u64,
    pub rounds: u32,
}

impl<'a> Partition<'a> {
    /// One block. Only one that `remembers` can say what the blocks were in earlier rounds.
    pub fn new(chains: &'a Chains, remembers: bool) -> Result<Self> {
        let (blocks, sizes) = (Cells::zeros(chains)?, Cells::zeros(chains)?);
        if chains.owns(0) {
            sizes.set(0, chains.states)?;
        }
        let ancestry = if remembers { Some([Cells::zeros(chains)?, Cells::zeros(chains)?]) } else { None };
        let (dictionary, inexact) = (Dictionary::new(chains.context(), Grain::Coarse)?, false.into());
        Ok(Self {
            chains,
            blocks,
            sizes,
            ancestry,
            dictionary,
            inexact,
            next: Next::Full,
            count: 1,
            wasted: 0,
            rounds: 0,
        })
    }

    /// Splits by what can be observed, and compares numbers by this `grain` from now on. Each chain has
    /// observations that match the others' in order.
    pub fn observe(&mut self, observations: &[&[Observation<'_>]], grain: Grain) -> Result<()> {
        let chains = self.chains;
        self.dictionary = Dictionary::new(chains.context(), grain)?;
        let (changes, splits) = self.split(chains.own_states(), &|names, signatures| {
            chains.for_each_tile(&|columns| {
                let states = columns.states.clone();
                let (side, count) = (chains.side_of(states.start), (states.end - states.start) as usize);
                let (mut reader, mut values) = (self.dictionary.reader(), vec![0.0; count]);
                let mut signed: Vec<(u64, u64, u128)> = self.blocks.with(states.clone(), |blocks| {
                    Ok(states.clone().map(|it| (it, blocks.get(it), 0)).filter(|it| names.contains(&it.1)).collect())
                })?;
                for (index, observation) in (0..).zip(observations[side]) {
                    observation.function.fill(states.start - chains.engines[side].0, &mut values)?;
                    // Neighbouring states often have one value.
                    let mut last = (f64::NAN, 0);
                    for (state, _, terms) in &mut signed {
                        let value = values[(*state - states.start) as usize];
                        if value != last.0 {
                            let class = if observation.is_reward { reader.class(value)? } else { exact_class(value) };
                            last = (value, term(index, class));
                        }
                        *terms = terms.wrapping_add(last.1);
                    }
                }
                // This is one step ahead, which saves most of a round where nobody asks for the rounds.
                for (state, _, terms) in signed.iter_mut().filter(|_| self.ancestry.is_none()) {
                    *terms = terms.wrapping_add(term(TOTAL_RATE, reader.coarse_class(columns.total_rate(*state))?));
                }
                signatures.write(|pen| {
                    signed.into_iter().for_each(|(state, block, terms)| pen.push(signature(state, block, terms)));
                    Ok(())
                })
            })
        })?;
        self.count += splits.born;
        self.next = if self.count == chains.states { Next::Nothing } else { Next::Full };
        self.apply(&changes, None).map(drop)
    }

    pub fn is_stable(&self) -> bool {
        matches!(self.next, Next::Nothing)
    }

    /// Runs rounds until there have been `rounds`, or none would change anything.
    pub fn refine(&mut self, rounds: u32) -> Result<()> {
        let chains = self.chains;
        while self.rounds < rounds && !self.is_stable() {
            chains.context().keep_going()?;
            chains.context().progress(Progress { stage: "lumping", passes: self.rounds.into(), ..Progress::default() });
            self.rounds += 1;
            let (flows, is_full) = match std::mem::replace(&mut self.next, Next::Full) {
                Next::Flows(flows) => (flows, false),
                _ => (self.all_flows()?, true),
            };
            let touched = flows.length().min(chains.own_states());
            let (changes, splits) = self.split(touched, &|names, signatures| {
                flows.for_each_batch(&|batch| signatures.write(|pen| self.sign(batch, names, pen)))
            })?;
            drop(flows);
            self.count += splits.born;
            self.wasted = if is_full { 0 } else { self.wasted + splits.wasted };
            if self.count == chains.states || (is_full && splits.born == 0) {
                self.next = Next::Nothing;
            }
            // In a full round the majority of a block stays, which ends a run of wasted moves.
            if self.is_stable() || splits.born == 0 || self.wasted >= chains.states {
                self.apply(&changes, None)?;
            } else {
                self.next = Next::Flows(self.flows_of_moved(&changes)?);
            }
        }
        Ok(())
    }

    fn all_flows(&self) -> Result<Pile<'a, 3>> {
        let chains = self.chains;
        let flows = Pile::new(chains, Route::Owner, chains.transitions / chains.states * chains.own_states());
        for_each_column(chains, &self.blocks, &flows, |columns, state, block, pen| {
            pour(columns, state, block, pen);
            // So that it has a signature too.
            if columns.total_rate(state) == 0.0 {
                pen.push([state, 0, 0]);
            }
            block
        })?;
        flows.seal()
    }

    fn flows_of_moved(&self, changes: &Pile<'_, 3>) -> Result<Pile<'a, 3>> {
        let chains = self.chains;
        let flows = Pile::new(chains, Route::Owner, chains.transitions / chains.states * changes.length() / 2);
        if chains.total(u64::from(self.apply(changes, Some(&flows))?))? > 0 {
            for_each_column(chains, &self.blocks, &flows, |columns, state, block, pen| {
                if block & WAITING != 0 {
                    pour(columns, state, block, pen);
                }
                block & !WAITING
            })?;
        }
        flows.seal()
    }

    /// Writes the signature of each state that has a flow, and is in a block with one of these `names`.
    fn sign(&self, flows: &[Flow], names: &Range<u64>, signatures: &mut Pen<'_, 4>) -> Result<()> {
        let (mut reader, mut sums) = (self.dictionary.reader(), Vec::new());
        self.blocks.with(hull(flows), |blocks| {
            for row in flows.chunk_by(|a, b| a[0] == b[0]) {
                let (state, block) = (row[0][0], blocks.get(row[0][0]));
                if !names.contains(&block) {
                    continue;
                }
                if !add_up(row, &mut sums) && !self.inexact.load(Relaxed) {
                    self.inexact.store(true, Relaxed);
                }
                let mut terms = 0_u128;
                for &(block, rate) in &sums {
                    terms = terms.wrapping_add(term(block, reader.class(rate)?));
                }
                signatures.push(signature(state, block, terms));
            }
            Ok(())
        })
    }

    /// Splits the blocks by about so many signatures. If their distinct numbers do not fit in memory,
    /// it takes some blocks at a time, since numbers are compared only within a block.
    fn split(&self, count: u64, sign: Sign<'_>) -> Result<(Pile<'a, 3>, Splits)> {
        let chains = self.chains;
        let grouping = Grouping { sizes: &self.sizes, bytes: 2 * chains.buffer };
        let (changes, splits) = (Pile::new(chains, Route::Owner, count), Mutex::new(Splits::default()));
        let (mut first, mut width) = (0, chains.states);
        while first < chains.states {
            let names = first..chains.states.min(first + width);
            let attempt = || self.signatures(count, &names, sign);
            let may_overflow = self.dictionary.is_unlimited() && width > 1;
            match if may_overflow { chains.together(attempt) } else { attempt() } {
                Err(Error::Resources(_)) if may_overflow => width = width.div_ceil(4),
                signatures => {
                    signatures?.for_each_bin(&|bin| {
                        changes.write(|pen| grouping.split(bin, pen)).map(|it| lock(&splits).merge(it))
                    })?;
                    (first, width) = (names.end, width + width.div_ceil(4));
                }
            }
            if first < chains.states {
                self.dictionary.clear()?;
            }
        }
        let splits = chains.total(*lock(&splits))?;
        Ok((changes.seal()?, splits))
    }

    /// What `sign` writes, once all ranks have rounded alike in it.
    fn signatures(&self, count: u64, names: &Range<u64>, sign: Sign<'_>) -> Result<Pile<'a, 4>> {
        loop {
            let signatures = Pile::new(self.chains, Route::Owner, count);
            sign(names, &signatures)?;
            if self.dictionary.agree(self.chains.ranks())? {
                return signatures.seal();
            }
        }
    }

    /// Makes the changes, and adds the columns of the states that move to `flows`. Says whether any
    /// of those is not at hand, and so is left waiting.
    fn apply(&self, changes: &Pile<'_, 3>, flows: Option<&Pile<'_, 3>>) -> Result<bool> {
        let any_waiting = AtomicBool::new(false);
        let apply_moves = |batch: &[Change], mut pen: Option<&mut Pen<'_, 3>>| {
            let (mut finder, mut rest) = (self.chains.finder(), batch);
            self.blocks.with(hull(batch), |blocks| {
                while let Some(&[first, ..]) = rest.first() {
                    let (end, columns) = if pen.is_some() { finder.find(first) } else { (u64::MAX, None) };
                    let in_tile;
                    (in_tile, rest) = rest.split_at(rest.iter().take_while(|change| change[0] < end).count());
                    for &[state, mut block, _] in in_tile.iter().filter(|change| change[2] == MOVE) {
                        match (&mut pen, &columns) {
                            (Some(pen), Some(columns)) => pour(columns, state, block, pen),
                            (Some(_), None) => {
                                block |= WAITING;
                                any_waiting.store(true, Relaxed);
                            }
                            (None, _) => {}
                        }
                        blocks.set(state, block);
                    }
                }
                Ok(())
            })
        };
        changes.for_each_batch(&|batch| {
            let note_births = |cells: &Cells, value: &dyn Fn(&Change) -> u64| {
                cells.with(hull(batch), |cells| {
                    batch.iter().filter(|change| change[2] != MOVE).for_each(|birth| cells.set(birth[0], value(birth)));
                    Ok(())
                })
            };
            note_births(&self.sizes, &|birth| birth[1])?;
            if let Some([parents, rounds]) = &self.ancestry {
                note_births(parents, &|birth| birth[2])?;
                note_births(rounds, &|_| self.rounds.into())?;
            }
            flows.map_or_else(|| apply_moves(batch, None), |flows| flows.write(|pen| apply_moves(batch, Some(pen))))
        })?;
        Ok(any_waiting.into_inner())
    }

    /// The block that held `state` after `round`.
    pub fn block_after(&self, round: u32, state: u64) -> Result<u64> {
        let mut block = self.blocks.get(state)? & NAME;
        while let Some([parents, rounds]) = &self.ancestry
            && rounds.get(block)? > round.into()
        {
            block = parents.get(block)?;
        }
        Ok(block)
    }

    /// The largest relative distance from a rate or reward to the number that stood for it.
    pub fn gap(&self) -> Result<f64> {
        let sums = if self.inexact.load(Relaxed) { SUM_ERROR } else { 0.0 };
        self.chains.total(Max(self.dictionary.gap() + sums)).map(|Max(gap)| gap)
    }

    /// Numbers the blocks in the order of their lowest states. Gives each state's number, and those states.
    pub fn finish(self) -> Result<(Cells, Numbering)> {
        let Self { chains, blocks, sizes: lowest, dictionary, .. } = self;
        drop(dictionary);
        let members = Pile::new(chains, Route::Owner, chains.own_states());
        chains.for_each_piece(&|states| {
            blocks.with(states.clone(), |blocks| {
                members.write(|pen| {
                    let shared = states.map(|state| [blocks.get(state), state]).filter(|it| it[0] & ALONE == 0);
                    shared.for_each(|member| pen.push(member));
                    Ok(())
                })
            })
        })?;
        let members = members.seal()?;
        // Each state that is not its block's lowest, with the one that is.
        let followers = Pile::new(chains, Route::Owner, members.length());
        members.for_each_bin(&|bin| {
            lowest.with(bin.keys(), |lowest| {
                // Inverted, a state is above any size that is still in the cell.
                bin.for_each(|[block, state]| lowest.set(block, lowest.get(block).max(!state)))?;
                followers.write(|pen| {
                    bin.for_each(|[block, state]| {
                        if !lowest.get(block) != state {
                            pen.push([state, !lowest.get(block)]);
                        }
                    })
                })
            })
        })?;
        drop((members, lowest));
        let (followers, engine) = (followers.seal()?, &chains.engines[0].1);

        let mut set = engine.state_set()?;
        followers.bins().try_for_each(|bin| bin.for_each(|[state, _]| set.insert(state)))?;
        engine.unite(&mut set)?;
        set.complement();
        let leaders = Numbering::new(chains.context(), chains.states, Some(&set))?;
        let number = |state| leaders.of(state).unwrap_or_default() as u64;
        chains.for_each_piece(&|states| {
            blocks.with(states.clone(), |blocks| {
                states.for_each(|state| blocks.set(state, number(state)));
                Ok(())
            })
        })?;
        followers.for_each_bin(&|bin| {
            blocks.with(bin.keys(), |blocks| bin.for_each(|[state, leader]| blocks.set(state, number(leader))))
        })?;
        Ok((blocks, leaders))
    }
}

/// One pass, in which `visit` takes each state with its block, adds flows, and gives the block to keep.
pub(super) fn for_each_column(
    chains: &Chains,
    blocks: &Cells,
    flows: &Pile<'_, 3>,
    visit: impl Fn(&Columns<'_>, u64, u64, &mut Pen<'_, 3>) -> u64 + Sync,
) -> Result<()> {
    chains.for_each_tile(&|columns| {
        blocks.with(columns.states.clone(), |blocks| {
            flows.write(|pen| {
                for state in columns.states.clone() {
                    let block = visit(columns, state, blocks.get(state), pen);
                    if block != blocks.get(state) {
                        blocks.set(state, block);
                    }
                }
                Ok(())
            })
        })
    })
}

#[inline(always)]
fn pour(columns: &Columns<'_>, state: u64, block: u64, flows: &mut Pen<'_, 3>) {
    columns.for_each_source(
        state,
        #[inline(always)]
        |from, rate| flows.push([from, block & NAME, rate.to_bits()]),
    );
}

/// One state's total rate into each block, and whether those sums are exact.
#[inline(always)]
pub(super) fn add_up(flows: &[Flow], sums: &mut Vec<Link>) -> bool {
    let mut may_repeat = flows.len() > SHORT_ROW;
    sums.clear();
    for &[_, block, rate] in flows {
        may_repeat = may_repeat || sums.iter().any(|sum| sum.0 == block);
        sums.push((block, f64::from_bits(rate)));
    }
    !may_repeat || merge(sums)
}

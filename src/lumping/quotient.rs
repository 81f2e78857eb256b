//! The chain whose states are the blocks of the coarsest lumping.

use super::PURPOSE;
use super::cells::Cells;
use super::chains::Chains;
use super::kept::Kept;
use super::layout::{Counts, Layout};
use super::observations::Observation;
use super::partition::{Partition, add_up, for_each_column};
use super::pile::{Pile, Route};
use super::rounding::{Grain, Link, SUM_ERROR, merge};
use super::stock::lock;
use crate::context::{Context, Reservation};
use crate::engine::{Engine, Vector};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::formats::stretches;
use crate::graph::Numbering;
use crate::model::Definition;
use crate::model::reduced::Loss;
use crate::rows::Sorter;
use crate::store::{Initial, Store};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

/// With more distinct rates and rewards than this, coarse rounds come first.
const FEW_NUMBERS: usize = 1 << 18;
const PIECE: u64 = 4096;

pub struct Lumping {
    /// Every rank has all of it.
    pub store: Store,
    pub rounds: u32,
    blocks: Cells,
}

impl Lumping {
    /// The new state of each old one. `engine` runs on the old matrix.
    pub fn blocks(&self, engine: &Engine) -> Result<Vector> {
        as_vector(&self.blocks, engine)
    }
}

/// Lumps all states that nothing in `kept` tells apart, now or later.
pub fn reduce(context: &Context, store: &Store, kept: &Kept) -> Result<Lumping> {
    let mut layout = Layout::new(store, kept)?;
    if kept.initial {
        layout.observations.push(starts(&store.initial));
    }
    let alone = context.alone();
    let chains = Chains::new(if store.matrix.split().is_some() { context } else { &alone }, &[&store.matrix])?;
    let partition = coarsest(&chains, &layout.observations)?;
    let (rounds, gap) = (partition.rounds, partition.gap()?);
    let (blocks, lowest) = partition.finish()?;
    let quotient = Quotient { chains: &chains, blocks: &blocks, lowest: &lowest };

    if kept.weights {
        let weight = Observation::part(store, store.vocabulary.weight().unwrap_or(&Expr::Constant(1.0)));
        layout.add_counts(Definition::weight, quotient.totals(&weight)?);
    }
    let (order, _held) = kept.order.then(|| quotient.order(store)).transpose()?.unzip();
    let order = order.unwrap_or_default();
    let (initial, exact_start) = match &store.initial {
        Initial::Distribution(starts) => quotient.distribution(starts)?,
        Initial::Several(_) => (quotient.several(store, &mut layout)?, true),
    };
    let has_lumped = lowest.count() < chains.states;
    let losses = [
        (Loss::Counts, !kept.weights && (has_lumped || store.vocabulary.weight().is_some())),
        (Loss::Initial, !kept.initial && has_lumped && quotient.states_in(&initial)? > store.initial.count()),
        (Loss::Order, !kept.order),
    ];
    let table = || layout.table(&alone, &lowest, &order);

    let (matrix, table) = if !has_lumped && chains.ranks().is_none() {
        (store.matrix.clone(), table())
    } else {
        let flows = quotient.flows()?;
        let rows = || quotient.rows(flows, &alone);
        // Each of these keeps one thread busy.
        let is_large = chains.threads > 1 && lowest.count() > PIECE;
        let (rows, table) = if is_large { alone.pool()?.join(rows, table) } else { (rows(), table()) };
        let (sorter, exact_rates) = rows?;
        // A state and its block's lowest are each within the gap of one number, unless they are the same state.
        let merging = if has_lumped { 2.0 * gap } else { 0.0 };
        let change = merging + if exact_rates && exact_start { 0.0 } else { SUM_ERROR };
        drop(chains);
        (sorter.finish()?.with_drift(store.matrix.drift() + 1.001 * change).into(), table)
    };
    let mut vocabulary = layout.into_vocabulary(lowest.count());
    let losses = losses.into_iter().filter(|&(loss, now)| now || store.vocabulary.has_lost(loss));
    vocabulary.definitions.extend(losses.map(|(loss, _)| Definition::lost(loss)));
    let store = Store { matrix, vocabulary, initial, states: Arc::new(table?) };
    Ok(Lumping { store, rounds, blocks })
}

/// Fine rounds remember each distinct number that they meet. If there are many, coarse rounds first
/// leave most states alone in their blocks, and the numbers of those no longer matter.
fn coarsest<'a>(chains: &'a Chains, observations: &[Observation<'_>]) -> Result<Partition<'a>> {
    let refine = |grains: &[Grain]| {
        let mut partition = Partition::new(chains, false)?;
        for &grain in grains {
            partition.observe(&[observations], grain)?;
            partition.refine(u32::MAX)?;
        }
        let too_long = || Error::Input("the chain needs more than 2^32 rounds of refinement".into());
        if partition.is_stable() { Ok(partition) } else { Err(too_long()) }
    };
    match chains.together(|| refine(&[Grain::Fine(FEW_NUMBERS)])) {
        Err(Error::Resources(_)) => {
            chains.stock.release();
            refine(&[Grain::Coarse, Grain::Fine(usize::MAX)])
        }
        outcome => outcome,
    }
}

fn starts(initial: &Initial) -> Observation<'_> {
    Observation::membership(move |state| is_start(initial, state))
}

fn is_start(initial: &Initial, state: u64) -> bool {
    match initial {
        Initial::Distribution(starts) => starts.binary_search_by_key(&state, |start| start.0).is_ok(),
        Initial::Several(ranges) => {
            ranges.get(ranges.partition_point(|range| range.end <= state)).is_some_and(|range| range.contains(&state))
        }
    }
}

fn as_vector(blocks: &Cells, engine: &Engine) -> Result<Vector> {
    let mut vector = engine.vector()?;
    engine.zip([&mut vector], [], |first, [values], []| {
        blocks.with(first..first + values.len() as u64, |blocks| {
            values.iter_mut().zip(first..).for_each(|(value, state)| *value = blocks.get(state) as f64);
            Ok(())
        })
    })?;
    Ok(vector)
}

struct Quotient<'a> {
    chains: &'a Chains,
    /// The number of each state's block.
    blocks: &'a Cells,
    lowest: &'a Numbering,
}

impl<'a> Quotient<'a> {
    /// Those out of each block's lowest state, on every rank.
    fn flows(&self) -> Result<Pile<'a, 3>> {
        let Self { chains, blocks, lowest } = *self;
        let flows = Pile::new(chains, Route::Everyone, chains.transitions / chains.states * lowest.count());
        for_each_column(chains, blocks, &flows, |columns, state, block, pen| {
            columns.for_each_source(
                state,
                #[inline(always)]
                |from, rate| {
                    if lowest.of(from).is_some() {
                        pen.push([from, block, rate.to_bits()]);
                    }
                },
            );
            block
        })?;
        let flows = flows.seal()?;
        chains.stock.release();
        Ok(flows)
    }

    /// The new transitions, in an order that does not depend on threads or ranks, and whether their sums are exact.
    fn rows(&self, flows: Pile<'_, 3>, alone: &Context) -> Result<(Sorter, bool)> {
        let lowest = self.lowest;
        let (mut sorter, mut sums, mut exact) = (Sorter::new(alone, lowest.count()), Vec::new(), true);
        for bin in flows.bins() {
            bin.for_each_batch(&mut |batch| {
                batch.chunk_by(|a, b| a[0] == b[0]).try_for_each(|row| {
                    exact &= add_up(row, &mut sums);
                    let from = lowest.of(row[0][0]).unwrap_or_default() as u64;
                    sums.iter().try_for_each(|&(to, rate)| sorter.push(from, to, rate))
                })
            })?;
        }
        Ok((sorter, exact))
    }

    /// Where the new chain starts, and whether the sums of probabilities are exact.
    fn distribution(&self, starts: &[Link]) -> Result<(Initial, bool)> {
        let _held = self.chains.context().memory.reserve(48 * starts.len() as u64, PURPOSE)?;
        let own = starts.iter().filter(|start| self.chains.owns(start.0));
        let mut sums: Vec<Link> = own.map(|start| Ok((self.blocks.get(start.0)?, start.1))).collect::<Result<_>>()?;
        if let Some(ranks) = self.chains.ranks() {
            sums = ranks.gather(&sums)?.concat();
        }
        let exact = merge(&mut sums);
        Ok((Initial::Distribution(sums), exact))
    }

    /// The blocks with initial states. Records how many each has, unless all have as many.
    fn several(&self, store: &Store, layout: &mut Layout<'_>) -> Result<Initial> {
        let starts =
            store.vocabulary.starts().map_or_else(|| starts(&store.initial), |it| Observation::part(store, it));
        let ((counts, held), mut merged) = (self.totals(&starts)?, Vec::<Range<u64>>::new());
        for (block, _) in (0..).zip(&counts).filter(|&(_, &count)| count > 0) {
            match merged.last_mut() {
                Some(range) if range.end == block => range.end += 1,
                _ => merged.push(block..block + 1),
            }
        }
        if counts.iter().any(|&count| count != 0 && count != counts[merged[0].start as usize]) {
            layout.add_counts(Definition::starts, (counts, held));
        }
        Ok(Initial::Several(merged))
    }

    /// How many states lie in these initial blocks.
    fn states_in(&self, initial: &Initial) -> Result<u64> {
        let count = AtomicU64::new(0);
        self.chains.for_each_piece(&|states| {
            self.blocks.with(states.clone(), |blocks| {
                let inside = states.filter(|&state| is_start(initial, blocks.get(state)));
                count.fetch_add(inside.count() as u64, Ordering::Relaxed);
                Ok(())
            })
        })?;
        self.chains.total(count.into_inner())
    }

    /// The sum of a whole number over each block.
    fn totals(&self, number: &Observation<'_>) -> Result<Counts> {
        let Self { chains, blocks, lowest } = *self;
        let copies = chains.ranks().map_or(1, |ranks| 2 + ranks.count()) as u64;
        let held = chains.context().memory.reserve(8 * (copies + 1) * lowest.count(), PURPOSE)?;
        let totals = Mutex::new(vec![0; lowest.count() as usize]);
        chains.for_each_piece(&|states| {
            let mut values = vec![0.0; (states.end - states.start) as usize];
            number.function.fill(states.start, &mut values)?;
            blocks.with(states.clone(), |blocks| {
                let mut totals = lock(&totals);
                states.zip(values).for_each(|(state, value)| totals[blocks.get(state) as usize] += value as u64);
                Ok(())
            })
        })?;
        let mine = std::mem::take(&mut *lock(&totals));
        Ok((chains.total(mine)?, held))
    }

    /// The blocks in the order in which the user meets their states, with its memory.
    fn order(&self, store: &Store) -> Result<(Vec<u32>, Reservation)> {
        let (engine, count) = (&self.chains.engines[0].1, self.lowest.count());
        if count > u32::MAX.into() {
            return Err(Error::Usage("`filter(first, ...)` can be kept only for fewer than 2^32 blocks".into()));
        }
        let held = engine.context().memory.reserve(5 * count, PURPOSE)?;
        let (vector, mut met) = (as_vector(self.blocks, engine)?, vec![false; count as usize]);
        let mut order = Vec::with_capacity(count as usize);
        for first in (0..engine.states()).step_by(PIECE as usize) {
            engine.context().check_cancelled()?;
            let mut states = vec![0; PIECE.min(engine.states() - first) as usize];
            store.states.in_user_order(first, &mut states)?;
            let mut blocks = vec![0.0; states.len()];
            engine.read_stretches(&vector, &stretches(&states).collect::<Vec<_>>(), &mut blocks)?;
            let is_new = |&block: &u32| !std::mem::replace(&mut met[block as usize], true);
            order.extend(blocks.into_iter().map(|block| block as u32).filter(is_new));
        }
        Ok((order, held))
    }
}

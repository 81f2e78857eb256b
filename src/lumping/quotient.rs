//! The chain whose states are the blocks of the coarsest lumping.

use super::observations::{Kept, Observation};
use super::partition::Partition;
use super::rounding::{SUM_ERROR, merge};
use super::rows::{Link, PURPOSE, Rows};
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::model::{Definition, Label, Reward, Variable, Vocabulary};
use crate::rows::Sorter;
use crate::states::{Coding, Naming, Table};
use crate::store::{Initial, Matrix, Store};
use std::sync::{Arc, Mutex, PoisonError};

pub struct Lumping {
    pub store: Store,
    /// The new state of each old one.
    pub block_of: Vec<u32>,
    pub rounds: u32,
    _held: Reservation,
}

/// Lumps all states that nothing in `kept` tells apart, now or later.
pub fn reduce(context: &Context, store: &Store, kept: &Kept) -> Result<Lumping> {
    let (mut vocabulary, columns) = new_vocabulary(store, kept)?;
    let (codings, mut observations): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
    if kept.initial {
        observations.push(membership("label \"init\"".into(), |state| is_initial(&store.initial, state)));
    }
    let rows = Rows::new(context, &[&store.matrix])?;
    let mut partition = Partition::new(&rows, &[(store.matrix.states(), &observations)])?;
    partition.refine(u32::MAX)?;
    let (rounds, gap) = (partition.rounds, partition.gap);
    let (block_of, lowest, held) = partition.finish();

    let (matrix, exact_rates) = lumped_matrix(rows, &block_of, &lowest)?;
    let (initial, exact_start) = lumped_start(context, &store.initial, &block_of, lowest.len())?;
    // A state and its block's lowest are each within the gap of one number, unless they are the same state.
    let merging = if lowest.len() < block_of.len() { 2.0 * gap } else { 0.0 };
    let change = merging + if exact_rates && exact_start { 0.0 } else { SUM_ERROR };
    let matrix = matrix.with_drift(store.matrix.drift() + 1.001 * change);

    let number = vocabulary.variables.len() - 1;
    vocabulary.variables[number].range.1 = lowest.len() as i64 - 1;
    let table = lumped_table(context, codings, number, &observations, &lowest)?;
    let store = Store {
        matrix: matrix.into(),
        vocabulary,
        initial,
        states: Arc::new(table),
        all_reachable: store.all_reachable,
    };
    Ok(Lumping { store, block_of, rounds, _held: held })
}

/// The names of the new chain, and what fills the fields of its table. The kept variables come
/// first; then the block's number, which needs no filling; then labels and rewards.
fn new_vocabulary<'a>(store: &'a Store, kept: &'a Kept) -> Result<(Vocabulary, Vec<(Coding, Observation<'a>)>)> {
    let (old, mut new, mut columns) = (&store.vocabulary, Vocabulary::default(), Vec::new());
    for &field in &kept.variables {
        let variable = &old.variables[field];
        let coding = match variable.kind {
            Type::Real => Coding::Double,
            Type::Bool | Type::Int => Coding::for_integers(variable.range.0 as f64, variable.range.1 as f64),
        };
        columns.push((coding, Observation::exact(store, variable.name.clone(), &Expr::Field(field))));
        new.variables.push(variable.clone());
    }
    let place = |field: usize| kept.variables.binary_search(&field);
    for definition in
        old.definitions.iter().filter(|it| it.value.fields().into_iter().all(|field| place(field).is_ok()))
    {
        let value = definition.value.substitute(&|field| Expr::Field(place(field).unwrap_or(field)));
        new.definitions.push(Definition { value, ..definition.clone() });
    }
    let mut name = "block".to_owned();
    while new.variables.iter().map(|it| &it.name).chain(new.definitions.iter().map(|it| &it.name)).any(|it| *it == name)
    {
        name.push('_');
    }
    new.variables.push(Variable { name, kind: Type::Int, range: (0, 0), module: None });

    let mut field = |coding: Coding, observation: Observation<'a>| {
        columns.push((coding, observation));
        Expr::Field(columns.len())
    };
    for label in kept.labels.iter().map(|&index| &old.labels[index]) {
        new.labels
            .push(Label { name: label.name.clone(), holds: field(Coding::Byte, Observation::label(store, label)) });
    }
    for &named in &kept.states {
        let name = store.states.name(named)?.unwrap_or_default();
        let holds = field(Coding::Byte, membership(name.clone(), move |state| state == named));
        new.labels.push(Label { name, holds });
    }
    for &index in &kept.rewards {
        let (reward, [state, transition]) = (&old.rewards[index], Observation::reward(store, index));
        let state = reward.state.as_ref().map(|_| field(Coding::Double, state));
        let transition = reward.transition.as_ref().map(|_| field(Coding::Double, transition));
        new.rewards.push(Reward { name: reward.name.clone(), state, transition });
    }
    Ok((new, columns))
}

fn membership<'a>(name: String, holds: impl Fn(u64) -> bool + Sync + 'a) -> Observation<'a> {
    let function = move |first: u64, out: &mut [f64]| {
        out.iter_mut().zip(first..).for_each(|(value, state)| *value = f64::from(holds(state)));
        Ok(())
    };
    Observation { name, function: Box::new(function), is_reward: false }
}

fn is_initial(initial: &Initial, state: u64) -> bool {
    match initial {
        Initial::Distribution(starts) => starts.binary_search_by_key(&state, |start| start.0).is_ok(),
        Initial::Several(ranges) => {
            ranges.get(ranges.partition_point(|range| range.end <= state)).is_some_and(|range| range.contains(&state))
        }
    }
}

/// The rates of each block's lowest state, and whether their sums are exact.
fn lumped_matrix(rows: Rows<'_>, block_of: &[u32], lowest: &[u32]) -> Result<(Matrix, bool)> {
    let shared = Mutex::new((Sorter::new(rows.context, lowest.len() as u64), true));
    rows.visit(lowest, &|batch| {
        let (sorter, exact) = &mut *shared.lock().unwrap_or_else(PoisonError::into_inner);
        let mut sums = Vec::new();
        for (state, row) in batch.rows() {
            sums.extend(row.iter().map(|&(to, rate)| (block_of[to as usize], rate)));
            *exact &= merge(&mut sums);
            sums.drain(..).try_for_each(|(to, rate)| sorter.push(block_of[state as usize].into(), to.into(), rate))?;
        }
        Ok(())
    })?;
    drop(rows);
    let (sorter, exact) = shared.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok((sorter.finish()?, exact))
}

/// Where the new chain starts, and whether the sums of probabilities are exact.
fn lumped_start(context: &Context, initial: &Initial, block_of: &[u32], blocks: usize) -> Result<(Initial, bool)> {
    match initial {
        Initial::Distribution(starts) => {
            let mut sums: Vec<Link> =
                starts.iter().map(|&(state, weight)| (block_of[state as usize], weight)).collect();
            let exact = merge(&mut sums);
            Ok((Initial::Distribution(sums.into_iter().map(|(block, weight)| (block.into(), weight)).collect()), exact))
        }
        Initial::Several(ranges) => {
            let _held = context.memory.reserve(20 * blocks as u64, PURPOSE)?;
            let mut counts = vec![0_u32; blocks];
            ranges.iter().cloned().flatten().for_each(|state| counts[block_of[state as usize] as usize] += 1);
            let mut merged: Vec<std::ops::Range<u64>> = Vec::new();
            for (block, _) in (0..).zip(&counts).filter(|&(_, &count)| count > 0) {
                match merged.last_mut() {
                    Some(range) if range.end == block => range.end += 1,
                    _ => merged.push(block..block + 1),
                }
            }
            if counts.iter().any(|&count| count != 0 && count != counts[merged[0].start as usize]) {
                context.notice(
                    "unequal numbers of initial states were lumped: `check` gives the same ranges, \
                     but a mean over the initial states weighs them differently",
                );
            }
            Ok((Initial::Several(merged), true))
        }
    }
}

/// The values of each block's lowest state. Field `number` is the block's own number.
fn lumped_table(
    context: &Context,
    mut codings: Vec<Coding>,
    number: usize,
    observations: &[Observation<'_>],
    lowest: &[u32],
) -> Result<Table> {
    const PIECE: u32 = 1024;
    let observations = &observations[..codings.len()];
    codings.insert(number, Coding::Index(0));
    let mut values = Vec::new();
    Table::build(context, lowest.len() as u64, codings, &[], Naming::Nothing, &mut |rows| {
        let mut block = rows.states.start;
        for near in lowest[block as usize..rows.states.end as usize].chunk_by(|a, b| a / PIECE == b / PIECE) {
            values.resize((near[near.len() - 1] - near[0]) as usize + 1, 0.0);
            for (index, observation) in observations.iter().enumerate() {
                observation.function.fill(near[0].into(), &mut values)?;
                let field = index + usize::from(index >= number);
                (block..)
                    .zip(near)
                    .for_each(|(block, state)| rows.set(field, block, values[(state - near[0]) as usize]));
            }
            block += near.len() as u64;
        }
        Ok(())
    })
}

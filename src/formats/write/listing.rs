//! A stored chain turned back into rows, in the order in which the user sees its states.

use crate::context::{Context, Progress, Reservation};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::formats::extras::{self, LUMPED_STATES, Share};
use crate::model::{Reward, Variable};
use crate::rows::{Entry, Item, Sorted, Spool};
use crate::states::{Evaluated, StateFunction};
use crate::store::{Initial, Store};
use rustc_hash::FxHashSet;
use std::ops::Range;

/// Set in `from`, it marks a field's value and not a transition. Values thus follow the same sort.
const VALUE: u64 = 1 << 63;
const BATCH: u64 = 1024;

/// A reward structure, with the fields that hold it.
pub struct Structure {
    pub name: String,
    pub state: Option<usize>,
    pub transition: Option<usize>,
}

/// Fields are the variables, then the labels, then the rewards. A row's last value is its share as an initial state.
pub struct Listing<'a> {
    pub context: &'a Context,
    store: &'a Store,
    pub states: u64,
    pub variables: &'a [Variable],
    pub labels: Vec<(&'a str, usize)>,
    pub rewards: Vec<Structure>,
    /// Ascending.
    pub initial: Vec<u64>,
    /// A number for each of them, unless they are a plain set.
    pub shares: Option<(Share, Vec<f64>)>,
    fields: usize,
    rows: Sorted,
    _held: Reservation,
}

pub struct Row<'a> {
    pub state: u64,
    /// Targets, as `from`, ascending and each once. One may be `state` itself.
    pub transitions: &'a [Item],
    /// Whether it has no transition, or only the self-loop that `Loops::OnDeadlocks` added.
    pub is_deadlock: bool,
    /// Its share if it is initial, which is 1 in a plain set.
    pub start: Option<f64>,
    pub values: &'a [f64],
}

/// PRISM and Storm want every state to have a transition.
#[derive(Clone, Copy, PartialEq)]
pub enum Loops {
    AsTheyAre,
    OnDeadlocks,
}

impl Row<'_> {
    /// Self-loops included.
    pub fn total_rate(&self) -> f64 {
        self.transitions.iter().map(|item| item.rate).sum()
    }

    pub fn value(&self, field: Option<usize>) -> f64 {
        field.map_or(0.0, |field| self.values[field])
    }

    /// The store keeps a transition reward per unit of time, so each firing gets the mean.
    pub fn per_firing(&self, reward: &Structure) -> f64 {
        let earned = self.value(reward.transition);
        if earned == 0.0 { 0.0 } else { earned / self.total_rate() }
    }

    /// The row of the generator, as columns and values.
    pub fn generator(&self) -> impl Iterator<Item = (u64, f64)> {
        let before = &self.transitions[..self.transitions.partition_point(|item| item.from < self.state)];
        let after = &self.transitions[self.transitions.partition_point(|item| item.from <= self.state)..];
        let exit: f64 = before.iter().chain(after).map(|item| item.rate).sum();
        let pair = |item: &Item| (item.from, item.rate);
        before.iter().map(pair).chain((exit > 0.0).then_some((self.state, -exit))).chain(after.iter().map(pair))
    }
}

fn batches(states: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    states.clone().step_by(BATCH as usize).map(move |first| first..states.end.min(first + BATCH))
}

/// Calls `visit(position, index)` for each state, in the user's order.
fn for_each_position(store: &Store, visit: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<()> {
    batches(0..store.matrix.states()).try_for_each(|positions| {
        let mut indices = vec![0; (positions.end - positions.start) as usize];
        store.states.in_user_order(positions.start, &mut indices)?;
        positions.zip(indices).try_for_each(|(position, index)| visit(position, index))
    })
}

impl<'a> Listing<'a> {
    /// Only an `annotated` listing has fields.
    pub fn new(context: &'a Context, store: &'a Store, annotated: bool) -> Result<Self> {
        let vocabulary = &store.vocabulary;
        let variables = if annotated { &vocabulary.variables[..] } else { &[] };
        let mut fields: Vec<_> =
            variables.iter().enumerate().map(|(field, it)| (&*it.name, Expr::Field(field))).collect();
        let mut add = |name, value: &Expr| {
            fields.push((name, value.clone()));
            fields.len() - 1
        };
        let own_labels = vocabulary.labels.iter().filter(|label| annotated && label.name != "init");
        let labels = own_labels.map(|label| (&*label.name, add(&label.name, &label.holds))).collect();
        let numbers = vocabulary.reward_numbers();
        let mut rewards: Vec<_> = (vocabulary.rewards.iter().zip(&numbers).filter(|_| annotated))
            .map(|(reward, number)| Structure {
                name: if reward.name.is_empty() { unnamed(&vocabulary.rewards, *number) } else { reward.name.clone() },
                state: reward.state.as_ref().map(|value| add(&reward.name, value)),
                transition: reward.transition.as_ref().map(|value| add(&reward.name, value)),
            })
            .collect();
        let extra = |name: &str, state| Structure { name: name.into(), state, transition: None };
        if annotated && numbers.iter().copied().ne(1..=numbers.len()) {
            rewards.push(extra(&extras::name_for_numbers(&numbers), None));
        }
        if let Some(weight) = vocabulary.weight().filter(|_| annotated) {
            rewards.push(extra(LUMPED_STATES, Some(add(LUMPED_STATES, weight))));
        }

        let (states, positions) = (store.matrix.states(), positions(context, store)?);
        let mut cursor = positions.as_ref().map(|positions| positions.cursor(context)).transpose()?;
        let mut position_of = |index| match cursor.as_mut().map(|cursor| cursor.items(index)).transpose()? {
            None => Ok(index),
            Some([only]) => Ok(only.from),
            Some(_) => Err(Error::Input("the store's order of states is damaged".into())),
        };
        let (initial, shares, held) = initial_positions(context, store, &mut position_of)?;
        rewards.extend(shares.as_ref().filter(|_| annotated).map(|(share, _)| extra(share.name(), Some(fields.len()))));
        let mut entries = with_targets_placed(context, store, &mut position_of)?;
        if positions.is_some() {
            entries = with_sources_placed(context, Sorted::new(context, entries, states)?, states, &mut position_of)?;
        }
        add_values(&mut entries, store, &fields, &mut position_of)?;
        drop(cursor);
        drop(positions);
        let (fields, rows) = (fields.len(), Sorted::new(context, entries, states)?);
        Ok(Self { context, store, states, variables, labels, rewards, initial, shares, fields, rows, _held: held })
    }

    /// These names with `_` for each character that a format forbids, and with more where two would then be alike.
    pub fn spelled<'b>(&self, names: impl IntoIterator<Item = &'b str>, forbidden: &str) -> Vec<String> {
        let names: Vec<_> = names.into_iter().collect();
        let is_forbidden = |letter: char| {
            letter.is_control() || forbidden.contains(letter) || (letter.is_whitespace() && forbidden.contains(' '))
        };
        let mut taken: FxHashSet<String> = names.iter().map(|&name| name.into()).collect();
        let spell = |name: &str| {
            let mut spelled = name.replace(is_forbidden, "_");
            if spelled != name {
                while !taken.insert(spelled.clone()) {
                    spelled.push('_');
                }
                self.context.notice(&format!("this format cannot hold the name {name:?}, which becomes \"{spelled}\""));
            }
            spelled
        };
        names.into_iter().map(spell).collect()
    }

    pub fn reward_names(&self) -> impl Iterator<Item = &str> {
        self.rewards.iter().map(|reward| &*reward.name)
    }

    /// The labels of a row, as places in `label_names`.
    pub fn labels_of<'b>(&'b self, row: &'b Row<'_>) -> impl Iterator<Item = usize> + 'b {
        let own =
            self.labels.iter().filter(|(name, _)| *name != "deadlock").map(|(_, field)| row.values[*field] != 0.0);
        let redefined = self.labels.iter().find(|(name, _)| *name == "deadlock");
        let is_deadlock = redefined.map_or(row.is_deadlock, |(_, field)| row.values[*field] != 0.0);
        [row.start.is_some(), is_deadlock]
            .into_iter()
            .chain(own)
            .zip(0..)
            .filter_map(|(holds, place)| holds.then_some(place))
    }

    /// "init", "deadlock", and then the chain's own.
    pub fn label_names(&self) -> Vec<&str> {
        let own = self.labels.iter().map(|(name, _)| *name).filter(|name| *name != "deadlock");
        ["init", "deadlock"].into_iter().chain(own).collect()
    }

    /// The states' names in order, which are none if the chain has none.
    pub fn names(&self) -> Result<(Vec<String>, Reservation)> {
        let (mut names, mut held) = (Vec::new(), self.context.memory.reserve(0, "names")?);
        if self.store.states.name(0)?.is_some() {
            for_each_position(self.store, &mut |_, index| {
                let name = self.store.states.name(index)?.unwrap_or_default();
                held.resize(held.bytes() + name.len() as u64 + 48, "holding the states' names")?;
                names.push(name);
                Ok(())
            })?;
        }
        Ok((names, held))
    }

    pub fn for_each_row(&self, loops: Loops, visit: &mut dyn FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        let mut cursor = self.rows.cursor(self.context)?;
        let (mut transitions, mut values) = (Vec::<Item>::new(), vec![0.0; self.fields + 1]);
        let shares = self.shares.iter().flat_map(|(_, shares)| shares).copied().chain(std::iter::repeat(1.0));
        let mut initial = self.initial.iter().zip(shares).peekable();
        for state in 0..self.states {
            if state % BATCH == 0 {
                self.context.keep_going()?;
                let fraction = Some(state as f64 / self.states as f64);
                self.context.progress(Progress { stage: "writing", fraction, ..Progress::default() });
            }
            transitions.clear();
            values.fill(0.0);
            let items = cursor.items(state)?;
            items.sort_by_key(|item| item.from);
            for item in items {
                match transitions.last_mut() {
                    _ if item.from & VALUE != 0 => values[(item.from ^ VALUE) as usize] = item.rate,
                    Some(last) if last.from == item.from => last.rate += item.rate,
                    _ => transitions.push(*item),
                }
            }
            let is_deadlock = transitions.is_empty();
            if is_deadlock && loops == Loops::OnDeadlocks {
                transitions.push(Item { from: state, rate: 1.0 });
            }
            let start = initial.next_if(|&(&next, _)| next == state).map(|(_, share)| share);
            values[self.fields] = start.unwrap_or(0.0);
            visit(&Row { state, transitions: &transitions, is_deadlock, start, values: &values })?;
        }
        Ok(())
    }

    /// The sum of `count` over the rows.
    pub fn total(&self, count: &dyn Fn(&Row<'_>) -> usize) -> Result<u64> {
        let mut total = 0;
        self.for_each_row(Loops::AsTheyAre, &mut |row| {
            total += count(row) as u64;
            Ok(())
        })?;
        Ok(total)
    }
}

/// The user's position for an index of the store. It is quick for ascending indices.
type Placing<'a> = &'a mut dyn FnMut(u64) -> Result<u64>;

/// A name for the structure with this number that no other has.
fn unnamed(rewards: &[Reward], number: usize) -> String {
    let mut name = format!("reward{number}");
    while rewards.iter().any(|other| other.name == name) {
        name.push('_');
    }
    name
}

/// The user's position for each index of the store, unless they are the same.
fn positions(context: &Context, store: &Store) -> Result<Option<Sorted>> {
    let mut positions = None;
    for_each_position(store, &mut |position, index| {
        if positions.is_none() && position != index {
            let earlier = positions.insert(Spool::new(context));
            (0..position).try_for_each(|same| earlier.push(Entry { from: same, to: same, rate: 0.0 }))?;
        }
        positions.as_mut().map_or(Ok(()), |all| all.push(Entry { from: position, to: index, rate: 0.0 }))
    })?;
    positions.map(|positions| Sorted::new(context, positions, store.matrix.states())).transpose()
}

/// A listing's `initial` and `shares`.
type Starts = (Vec<u64>, Option<(Share, Vec<f64>)>, Reservation);

fn initial_positions(context: &Context, store: &Store, position_of: Placing<'_>) -> Result<Starts> {
    let count = match &store.initial {
        Initial::Several(ranges) => ranges.iter().map(|range| range.end - range.start).sum(),
        Initial::Distribution(starts) => starts.len() as u64,
    };
    let held = context.memory.reserve(32 * count, "listing the initial states")?;
    let mut placed = Vec::with_capacity(count as usize);
    let share = match &store.initial {
        Initial::Several(ranges) => {
            let lumped = store.vocabulary.starts();
            let counts = Evaluated::new(lumped.unwrap_or(&Expr::Constant(1.0)), &*store.states);
            for batch in ranges.iter().cloned().flat_map(batches) {
                let mut values = vec![0.0; (batch.end - batch.start) as usize];
                counts.fill(batch.start, &mut values)?;
                for (state, count) in batch.zip(values) {
                    placed.push((position_of(state)?, count));
                }
            }
            lumped.map(|_| Share::Count)
        }
        Initial::Distribution(starts) => {
            for &(state, chance) in starts.iter().filter(|start| start.1 > 0.0) {
                placed.push((position_of(state)?, chance));
            }
            (placed.len() > 1).then_some(Share::Probability)
        }
    };
    placed.sort_unstable_by_key(|&(position, _)| position);
    let (positions, shares) = placed.into_iter().unzip();
    Ok((positions, share.zip(Some(shares)), held))
}

/// The transitions, each with its target's position as `from` and its source's index as `to`.
fn with_targets_placed(context: &Context, store: &Store, position_of: Placing<'_>) -> Result<Spool> {
    let (packed, unpacked) = store.matrix.largest_block();
    let _held = context.memory.reserve(packed + 2 * unpacked, "reading the matrix")?;
    let mut transitions = Spool::new(context);
    store.matrix.for_each_tile(|tile| {
        let first = tile.columns().start;
        let positions = tile.columns().map(&mut *position_of).collect::<Result<Vec<_>>>()?;
        let mut outcome = Ok(());
        let mut keep = |from, to: u64, rate| {
            if rate > 0.0 && outcome.is_ok() {
                outcome = transitions.push(Entry { from: positions[(to - first) as usize], to: from, rate });
            }
        };
        tile.for_each_entry(&mut keep);
        tile.columns().for_each(|state| keep(state, state, tile.self_loop(state)));
        outcome
    })?;
    Ok(transitions)
}

/// Those transitions, each with its source's position as `to`.
fn with_sources_placed(context: &Context, by_source: Sorted, states: u64, position_of: Placing<'_>) -> Result<Spool> {
    let (mut cursor, mut rows) = (by_source.cursor(context)?, Spool::new(context));
    for index in 0..states {
        let to = position_of(index)?;
        cursor.items(index)?.iter().try_for_each(|item| rows.push(Entry { from: item.from, to, rate: item.rate }))?;
    }
    Ok(rows)
}

/// Adds the fields' values other than zero, each with its state's position as `to`.
fn add_values(rows: &mut Spool, store: &Store, fields: &[(&str, Expr)], position_of: Placing<'_>) -> Result<()> {
    let (states, variables) = (&*store.states, &store.vocabulary.variables);
    let functions: Vec<_> = fields
        .iter()
        .map(|(name, value)| Evaluated::new(value, states).described(format!("\"{name}\""), variables))
        .collect();
    for batch in batches(0..store.matrix.states()).filter(|_| !fields.is_empty()) {
        let positions = batch.clone().map(&mut *position_of).collect::<Result<Vec<_>>>()?;
        let mut values = vec![0.0; positions.len()];
        for (field, function) in functions.iter().enumerate() {
            function.fill(batch.start, &mut values)?;
            for (&to, &value) in positions.iter().zip(&values).filter(|(_, value)| **value != 0.0) {
                rows.push(Entry { from: VALUE | field as u64, to, rate: value })?;
            }
        }
    }
    Ok(())
}

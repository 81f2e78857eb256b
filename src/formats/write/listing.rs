//! A stored chain turned back into rows, in the order in which the user sees its states.

use crate::context::{Context, Progress, Reservation};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::formats::INITIAL_PROBABILITY;
use crate::model::Variable;
use crate::rows::{Entry, Item, Sorted, Spool};
use crate::states::{Evaluated, StateFunction, show_state};
use crate::store::{Initial, Store};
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

/// Fields are the variables, then the labels, then the rewards. A row's last value is its initial probability.
pub struct Listing<'a> {
    pub context: &'a Context,
    store: &'a Store,
    pub states: u64,
    pub variables: &'a [Variable],
    pub labels: Vec<(&'a str, usize)>,
    pub rewards: Vec<Structure>,
    /// Ascending.
    pub initial: Vec<u64>,
    /// Their probabilities, if several states share a distribution.
    pub chances: Vec<f64>,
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
    pub is_initial: bool,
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

fn batches(states: u64) -> impl Iterator<Item = Range<u64>> {
    (0..states).step_by(BATCH as usize).map(move |first| first..states.min(first + BATCH))
}

/// Calls `visit(position, index)` for each state, in the user's order.
fn for_each_position(store: &Store, visit: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<()> {
    batches(store.matrix.states()).try_for_each(|positions| {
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
            variables.iter().enumerate().map(|(field, it)| (&it.name, Expr::Field(field))).collect();
        let mut add = |name, value: &Expr| {
            fields.push((name, value.clone()));
            fields.len() - 1
        };
        let own_labels = vocabulary.labels.iter().filter(|label| annotated && label.name != "init");
        let labels = own_labels.map(|label| (&*label.name, add(&label.name, &label.holds))).collect();
        let mut rewards: Vec<_> = (vocabulary.rewards.iter().zip(1..).filter(|_| annotated))
            .map(|(reward, number)| Structure {
                name: if reward.name.is_empty() { format!("reward{number}") } else { reward.name.clone() },
                state: reward.state.as_ref().map(|value| add(&reward.name, value)),
                transition: reward.transition.as_ref().map(|value| add(&reward.name, value)),
            })
            .collect();

        let states = store.matrix.states();
        let mut positions = Spool::new(context);
        for_each_position(store, &mut |position, index| {
            positions.push(Entry { from: position, to: index, rate: 0.0 })
        })?;
        let positions = Sorted::new(context, positions, states)?;
        let mut cursor = positions.cursor(context)?;
        let mut position_of = |index| match cursor.items(index)? {
            [only] => Ok(only.from),
            _ => Err(Error::Input("the store's order of states is damaged".into())),
        };
        let (initial, chances, held) = initial_positions(context, store, &mut position_of)?;
        if annotated && !chances.is_empty() {
            rewards.push(Structure { name: INITIAL_PROBABILITY.into(), state: Some(fields.len()), transition: None });
        }
        let by_source = Sorted::new(context, with_targets_placed(context, store, &mut position_of)?, states)?;
        let rows =
            Sorted::new(context, with_sources_placed(context, store, by_source, &fields, &mut position_of)?, states)?;
        Ok(Self {
            context,
            store,
            states,
            variables,
            labels,
            rewards,
            initial,
            chances,
            fields: fields.len(),
            rows,
            _held: held,
        })
    }

    /// The labels of a row, as places in `label_names`.
    pub fn labels_of<'b>(&'b self, row: &'b Row<'_>) -> impl Iterator<Item = usize> + 'b {
        let own =
            self.labels.iter().filter(|(name, _)| *name != "deadlock").map(|(_, field)| row.values[*field] != 0.0);
        let redefined = self.labels.iter().find(|(name, _)| *name == "deadlock");
        let is_deadlock = redefined.map_or(row.is_deadlock, |(_, field)| row.values[*field] != 0.0);
        [row.is_initial, is_deadlock]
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

    /// For formats that hold at most one initial state.
    pub fn notice_initial(&self, kept: u64) {
        if self.initial != [kept] {
            self.context
                .notice(&format!("this format cannot say where the chain starts; readers will take state {kept}"));
        }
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
        let mut initial = self.initial.iter().zip(self.chances.iter().chain(std::iter::repeat(&0.0))).peekable();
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
            let start = initial.next_if(|&(&next, _)| next == state);
            values[self.fields] = start.map_or(0.0, |(_, &chance)| chance);
            let is_initial = start.is_some();
            visit(&Row { state, transitions: &transitions, is_deadlock, is_initial, values: &values })?;
        }
        Ok(())
    }

    /// The sum of `count` over the rows.
    pub fn total(&self, loops: Loops, count: &dyn Fn(&Row<'_>) -> usize) -> Result<u64> {
        let mut total = 0;
        self.for_each_row(loops, &mut |row| {
            total += count(row) as u64;
            Ok(())
        })?;
        Ok(total)
    }
}

/// The user's position for an index of the store. It is quick for ascending indices.
type Placing<'a> = &'a mut dyn FnMut(u64) -> Result<u64>;

/// A listing's `initial` and `chances`.
type Starts = (Vec<u64>, Vec<f64>, Reservation);

fn initial_positions(context: &Context, store: &Store, position_of: Placing<'_>) -> Result<Starts> {
    const PURPOSE: &str = "listing the initial states";
    match &store.initial {
        Initial::Several(ranges) => {
            if store.vocabulary.starts().is_some() {
                context.notice("no format says how many initial states were lumped into each; each will count as one");
            }
            let count: u64 = ranges.iter().map(|range| range.end - range.start).sum();
            let held = context.memory.reserve(8 * count, PURPOSE)?;
            let mut positions = ranges.iter().cloned().flatten().map(position_of).collect::<Result<Vec<_>>>()?;
            positions.sort_unstable();
            Ok((positions, Vec::new(), held))
        }
        Initial::Distribution(starts) => {
            let held = context.memory.reserve(32 * starts.len() as u64, PURPOSE)?;
            let mut placed = Vec::with_capacity(starts.len());
            for &(state, chance) in starts.iter().filter(|start| start.1 > 0.0) {
                placed.push((position_of(state)?, chance));
            }
            placed.sort_unstable_by_key(|&(position, _)| position);
            let (positions, chances): (Vec<u64>, Vec<f64>) = placed.into_iter().unzip();
            Ok((positions, if chances.len() > 1 { chances } else { Vec::new() }, held))
        }
    }
}

/// The transitions, each with its target's position as `from` and its source's index as `to`.
fn with_targets_placed(context: &Context, store: &Store, position_of: Placing<'_>) -> Result<Spool> {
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

/// Those transitions and the fields' values, each with its source's position as `to`.
fn with_sources_placed(
    context: &Context,
    store: &Store,
    by_source: Sorted,
    fields: &[(&String, Expr)],
    position_of: Placing<'_>,
) -> Result<Spool> {
    let (states, variables) = (&*store.states, &store.vocabulary.variables);
    let functions: Vec<_> = fields
        .iter()
        .map(|(name, value)| Evaluated::new(value, states).described(format!("\"{name}\""), variables))
        .collect();
    let (mut cursor, mut rows) = (by_source.cursor(context)?, Spool::new(context));
    for batch in batches(store.matrix.states()) {
        let positions = batch.clone().map(&mut *position_of).collect::<Result<Vec<_>>>()?;
        for (index, &to) in batch.clone().zip(&positions) {
            cursor
                .items(index)?
                .iter()
                .try_for_each(|item| rows.push(Entry { from: item.from, to, rate: item.rate }))?;
        }
        let mut values = vec![0.0; positions.len()];
        for (field, function) in functions.iter().enumerate() {
            function.fill(batch.start, &mut values)?;
            for ((index, &to), &value) in batch.clone().zip(&positions).zip(&values).filter(|(_, value)| **value != 0.0)
            {
                if !value.is_finite() {
                    let state = show_state(states, variables, index)?;
                    return Err(Error::Input(format!("\"{}\" is {value} in state {state}", fields[field].0)));
                }
                rows.push(Entry { from: VALUE | field as u64, to, rate: value })?;
            }
        }
    }
    Ok(rows)
}

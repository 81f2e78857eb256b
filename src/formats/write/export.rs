//! A stored chain turned back into rows, in the order in which the user sees its states.

use crate::context::{Context, Progress, Reservation};
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::formats::extras::{self, LUMPED_STATES, Share};
use crate::formats::order::{Placer, Positions, Valuations, batches, for_each_position};
use crate::model::{Reward, Variable};
use crate::rows::{Entry, Item, Sorted, Spool};
use crate::states::{Evaluated, StateFunction};
use crate::store::{Initial, Store};
use rustc_hash::FxHashSet;

const ROWS_PER_REPORT: u64 = 1024;

/// A reward structure, with the fields that hold it.
pub struct Structure {
    pub name: String,
    pub state: Option<usize>,
    pub transition: Option<usize>,
}

impl Structure {
    /// One that earns nothing at all counts as on states.
    pub fn is_on_states(&self) -> bool {
        self.state.is_some() || self.transition.is_none()
    }
}

/// Fields are the variables, then the labels, then the rewards. One more stands for a row's `start`.
pub struct Export<'a> {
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
    values: Valuations<'a>,
    _held: Reservation,
}

pub struct Row<'a> {
    pub state: u64,
    /// Targets, as `from`, ascending and each once. One may be `state` itself.
    pub transitions: &'a [Item],
    /// Whether it has no transition, or only the self-loop that was added.
    pub is_deadlock: bool,
    /// Its share if it is initial, which is 1 in a plain set.
    pub start: Option<f64>,
    pub values: &'a [f64],
}

/// The fields that a pass over the rows reads. With any, each deadlock gets the self-loop that PRISM and Storm want.
#[derive(Clone, Copy, PartialEq)]
pub enum Fields {
    None,
    Rewards,
    LabelsAndRewards,
    All,
}

impl Row<'_> {
    /// Self-loops included.
    pub fn total_rate(&self) -> f64 {
        self.transitions.iter().map(|item| item.rate).sum()
    }

    pub fn value(&self, field: Option<usize>) -> f64 {
        field.map_or(0.0, |field| self.values.get(field).copied().or(self.start).unwrap_or(0.0))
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

impl<'a> Export<'a> {
    /// Only an `annotated` export has fields.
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

        let (states, positions) = (store.matrix.states(), Positions::new(context, store)?);
        let mut placer = positions.placer(context)?;
        let (initial, shares, held) = initial_positions(context, store, &mut placer)?;
        rewards.extend(shares.as_ref().filter(|_| annotated).map(|(share, _)| extra(share.name(), Some(fields.len()))));
        let mut entries = with_targets_placed(context, store, &mut placer)?;
        if !positions.are_indices() {
            entries = with_sources_placed(context, Sorted::new(context, entries, states)?, states, &mut placer)?;
        }
        drop(placer);
        let (rows, values) =
            (Sorted::new(context, entries, states)?, Valuations::new(context, store, &positions, &fields)?);
        let fields = fields.len();
        Ok(Self {
            context,
            store,
            states,
            variables,
            labels,
            rewards,
            initial,
            shares,
            fields,
            rows,
            values,
            _held: held,
        })
    }

    /// The least and the greatest value of each variable.
    pub fn ranges(&self) -> Result<Vec<(f64, f64)>> {
        let (mut ranges, mut values) = (vec![(f64::MAX, f64::MIN); self.variables.len()], Vec::new());
        for batch in batches(0..self.states) {
            self.context.keep_going()?;
            values.resize((batch.end - batch.start) as usize, 0.0);
            for (field, range) in
                ranges.iter_mut().enumerate().filter(|(field, _)| self.variables[*field].kind == Type::Int)
            {
                self.store.states.fill(field, batch.start, &mut values)?;
                *range = values.iter().fold(*range, |(low, high), &value| (low.min(value), high.max(value)));
            }
        }
        Ok(ranges)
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

    pub fn for_each_row(&self, fields: Fields, visit: &mut dyn FnMut(&Row<'_>) -> Result<()>) -> Result<()> {
        let first = match fields {
            Fields::None => self.fields,
            Fields::Rewards => self.variables.len() + self.labels.len(),
            Fields::LabelsAndRewards => self.variables.len(),
            Fields::All => 0,
        };
        let (mut cursor, mut values) = (self.rows.cursor(self.context)?, self.values.reader(first..self.fields)?);
        let shares = self.shares.iter().flat_map(|(_, shares)| shares).copied().chain(std::iter::repeat(1.0));
        let (mut initial, mut transitions) = (self.initial.iter().zip(shares).peekable(), Vec::<Item>::new());
        for state in 0..self.states {
            if state % ROWS_PER_REPORT == 0 {
                self.context.keep_going()?;
                let fraction = Some(state as f64 / self.states as f64);
                self.context.progress(Progress { stage: "writing", fraction, ..Progress::default() });
            }
            transitions.clear();
            let items = cursor.items(state)?;
            items.sort_by_key(|item| item.from);
            for item in items {
                match transitions.last_mut() {
                    Some(last) if last.from == item.from => last.rate += item.rate,
                    _ => transitions.push(*item),
                }
            }
            let is_deadlock = transitions.is_empty();
            if is_deadlock && fields != Fields::None {
                transitions.push(Item { from: state, rate: 1.0 });
            }
            let start = initial.next_if(|&(&next, _)| next == state).map(|(_, share)| share);
            visit(&Row { state, transitions: &transitions, is_deadlock, start, values: values.row(state)? })?;
        }
        Ok(())
    }

    /// The sum of `count` over the rows.
    pub fn total(&self, count: &dyn Fn(&Row<'_>) -> usize) -> Result<u64> {
        let mut total = 0;
        self.for_each_row(Fields::None, &mut |row| {
            total += count(row) as u64;
            Ok(())
        })?;
        Ok(total)
    }
}

/// A name for the structure with this number that no other has.
fn unnamed(rewards: &[Reward], number: usize) -> String {
    let mut name = format!("reward{number}");
    while rewards.iter().any(|other| other.name == name) {
        name.push('_');
    }
    name
}

/// An export's `initial` and `shares`.
type Starts = (Vec<u64>, Option<(Share, Vec<f64>)>, Reservation);

fn initial_positions(context: &Context, store: &Store, placer: &mut Placer<'_>) -> Result<Starts> {
    let count = store.initial.count();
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
                    placed.push((placer.position(state)?, count));
                }
            }
            lumped.map(|_| Share::Count)
        }
        Initial::Distribution(starts) => {
            for &(state, chance) in starts.iter().filter(|start| start.1 > 0.0) {
                placed.push((placer.position(state)?, chance));
            }
            (placed.len() > 1).then_some(Share::Probability)
        }
    };
    placed.sort_unstable_by_key(|&(position, _)| position);
    let (positions, shares) = placed.into_iter().unzip();
    Ok((positions, share.zip(Some(shares)), held))
}

/// The transitions, each with its target's position as `from` and its source's index as `to`.
fn with_targets_placed(context: &Context, store: &Store, placer: &mut Placer<'_>) -> Result<Spool> {
    let (packed, unpacked) = store.matrix.largest_block();
    let _held = context.memory.reserve(packed + 2 * unpacked, "reading the matrix")?;
    let mut transitions = Spool::new(context);
    store.matrix.for_each_tile(|tile| {
        let first = tile.columns().start;
        let positions = tile.columns().map(|index| placer.position(index)).collect::<Result<Vec<_>>>()?;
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
fn with_sources_placed(context: &Context, by_source: Sorted, states: u64, placer: &mut Placer<'_>) -> Result<Spool> {
    let (mut cursor, mut rows) = (by_source.cursor(context)?, Spool::new(context));
    for index in 0..states {
        let to = placer.position(index)?;
        cursor.items(index)?.iter().try_for_each(|item| rows.push(Entry { from: item.from, to, rate: item.rate }))?;
    }
    Ok(rows)
}

//! The initial states, rewards and labels that a user gives a matrix.

use super::array::Array;
use super::chain::{Chain, Names};
use super::fields::{Fields, Role};
use super::finish::NUMBER;
use super::line::Decimals;
use super::records::Records;
use super::shape::{is_number, whole_number};
use super::text::Text;
use super::unpack::{Content, Unpacked};
use crate::error::{Error, Result};
use crate::formats::cell::plain_text;
use crate::formats::extras::Share;
use crate::formats::{ImportOptions, InitialChoice, StateValues, has_extension};
use rustc_hash::FxHashMap;
use std::path::Path;

/// How far from 1 probabilities may sum when typed with two digits.
const ROUNDING: f64 = 0.021;

type Take<'a> = &'a mut dyn FnMut(u64, f64) -> Result<()>;

pub fn add_fields(chain: &mut Chain, options: &ImportOptions) -> Result<()> {
    for (role, list) in [(Role::StateReward, &options.rewards), (Role::Label, &options.labels)] {
        for (name, values) in list {
            let what = format!("the {} \"{name}\"", if role == Role::Label { "label" } else { "reward" });
            let built_in =
                role == Role::Label && (name == "init" || name == "deadlock" || position(chain, name).is_some());
            if built_in || chain.fields.find(role, name).is_some() {
                return Err(Error::Usage(format!("{what} exists already; choose another name")));
            }
            let mut fields = std::mem::replace(&mut chain.fields, Fields::new(&chain.context));
            let field = fields.declare(role, name)?;
            for_each_value(chain, values, &what, &mut |state, value| fields.set(field, state, value))?;
            chain.fields = fields;
        }
    }
    Ok(())
}

/// The states with their probabilities, in the input's numbering.
pub fn initial(chain: &Chain, choice: &InitialChoice) -> Result<Vec<(u64, f64)>> {
    let values = match choice {
        InitialChoice::State(name) => {
            let state = position(chain, name).or_else(|| numbered(chain, name));
            return Ok(vec![(state.ok_or_else(|| chain.fault(no_state(chain, name)))?, 1.0)]);
        }
        InitialChoice::Distribution(values) => values,
    };
    let what = "the initial distribution";
    let (mut chances, mut held) = (Vec::new(), chain.context.memory.reserve(0, what)?);
    for_each_value(chain, values, what, &mut |state, chance| {
        if chance < 0.0 {
            return Err(Error::Input(format!("{what} is negative ({chance}) in state {}", chain.show_state(state))));
        }
        if chance > 0.0 {
            chances.push((state, chance));
            held.resize(size_of_val(&chances[..]) as u64, what)?;
        }
        Ok(())
    })?;
    let total: f64 = chances.iter().map(|(_, chance)| chance).sum();
    if (total - 1.0).abs() > ROUNDING {
        return Err(Error::Input(format!("{what} sums to {total}, and not to 1")));
    }
    if (total - 1.0).abs() > 1e-9 {
        chain.context.notice(&format!("{what} sums to {total}; it is scaled to 1"));
    }
    chances.iter_mut().for_each(|(_, chance)| *chance /= total);
    Ok(chances)
}

/// The initial states with the shares that an export recorded, unless those states have been changed since.
pub fn recorded(chain: &Chain, share: Share) -> Result<Option<Vec<(u64, f64)>>> {
    let Some(field) = chain.fields.find(Role::StateReward, share.name()) else { return Ok(None) };
    let (states, _held) = chain.fields.members(&chain.context, "init")?;
    let _also_held = chain.context.memory.reserve(16 * states.len() as u64, "the initial states")?;
    let mut shares: Vec<(u64, f64)> = states.iter().map(|&state| (state, 0.0)).collect();
    let mut has_stray = false;
    chain.fields.cells.for_each(|cell| {
        if cell.from == field as u64 {
            match states.binary_search(&cell.to) {
                Ok(place) => shares[place].1 += cell.rate,
                Err(_) => has_stray = true,
            }
        }
    })?;
    if has_stray || shares.iter().any(|&(_, value)| value == 0.0) {
        chain.notice(format!("{} does not match its initial states, and is left out", share.name()));
        return Ok(None);
    }
    let is_count = |value: f64| (1.0..1e15).contains(&value) && value.fract() == 0.0;
    if let Some((state, value)) = shares.iter().find(|it| share == Share::Count && !is_count(it.1)) {
        return Err(chain.fault(format!("{} is {value} in state {}", share.name(), chain.show_state(*state))));
    }
    Ok(Some(shares))
}

fn position(chain: &Chain, name: &str) -> Option<u64> {
    let Names::Text { names, .. } = &chain.names else { return None };
    names.iter().position(|other| **other == *name).map(|state| state as u64)
}

/// Where the names are themselves numbers, a number means nothing else.
fn numbered(chain: &Chain, name: &str) -> Option<u64> {
    let named_by_numbers =
        matches!(chain.names, Names::Text { .. }) && chain.fields.find(Role::Variable, NUMBER).is_some();
    let state = whole_number(name.trim().as_bytes())?.checked_sub(chain.first_number)?;
    (state < chain.states && !named_by_numbers).then_some(state)
}

fn no_state(chain: &Chain, name: &str) -> String {
    let (first, last) = (chain.show_state(0), chain.show_state(chain.states - 1));
    format!("there is no state \"{name}\": the states go from {first} to {last}")
}

/// Gives `take` finite values, at most one for each state.
fn for_each_value(chain: &Chain, values: &StateValues, what: &str, take: Take<'_>) -> Result<()> {
    let _held = chain.context.memory.reserve(chain.states / 8, what)?;
    let mut seen = vec![0u64; chain.states.div_ceil(64) as usize];
    let mut take = |state: u64, value: f64| {
        if state >= chain.states {
            return Err(Error::Input(format!("{what} has a value beyond the chain's {} states", chain.states)));
        }
        let (word, bit) = (&mut seen[(state / 64) as usize], 1 << (state % 64));
        if *word & bit != 0 || !value.is_finite() {
            let problem = if value.is_finite() { "given twice".into() } else { value.to_string() };
            return Err(Error::Input(format!("{what} is {problem} for state {}", chain.show_state(state))));
        }
        *word |= bit;
        take(state, value)
    };
    let listed = match values {
        StateValues::Sparse(pairs) => return pairs.iter().try_for_each(|&(state, value)| take(state, value)),
        StateValues::Dense(values) => {
            (0..).zip(values).try_for_each(|(state, &value)| take(state, value))?;
            Some(values.len() as u64)
        }
        StateValues::File(path) if has_extension(path, "npy") => {
            let mut input = Unpacked::open(&chain.context, path, Content::Arrays)?;
            let (_, array) = Array::read_npy(&chain.context, &path.display().to_string(), &mut input)?;
            let mut values = array.values();
            (0..array.length).try_for_each(|state| take(state, values.next()?))?;
            Some(array.length)
        }
        StateValues::File(path) => read_text(chain, path, &mut take)?,
    };
    match listed.filter(|&count| count != chain.states) {
        Some(count) => Err(Error::Input(format!("{what} has {count} values, and the chain {} states", chain.states))),
        None => Ok(()),
    }
}

/// Reads a list of numbers and gives its length, or reads rows with the state first and the value last.
fn read_text(chain: &Chain, path: &Path, take: Take<'_>) -> Result<Option<u64>> {
    let names = if let Names::Text { names, .. } = &chain.names { &names[..] } else { &[] };
    let _held = chain.context.memory.reserve(48 * names.len() as u64, "the states' names")?;
    let positions: FxHashMap<&str, u64> = names.iter().map(|name| &**name).zip(0..).collect();
    let mut text = Text::open(&chain.context, path)?;
    let delimiter = super::shape::delimiter(&mut text)?;
    let mut records = Records::new(text, delimiter);
    let (mut is_list, mut count, mut decimals) = (None, 0, Decimals::default());
    while let Some(record) = records.next()? {
        let mut cells = record.filled();
        let Some((_, first)) = cells.next() else { continue };
        let last = cells.last().map(|(_, cell)| cell);
        let name = plain_text(record.line.text(first).unwrap_or_default());
        let named = last.and_then(|_| positions.get(name).copied().or_else(|| numbered(chain, name)));
        // Titles and headings name no state.
        if is_list.is_none() && named.is_none() && !is_number(last.unwrap_or(first)) {
            continue;
        }
        if *is_list.get_or_insert(last.is_none()) != last.is_none() {
            return Err(record.line.fault("give either one number on every line, or a state and a number"));
        }
        record.line.text(first)?;
        let state = if last.is_none() { Some(count) } else { named };
        let state = state.ok_or_else(|| record.line.fault(no_state(chain, name)))?;
        take(state, record.number(last.unwrap_or(first), &mut decimals)?).map_err(|error| match error {
            Error::Input(cause) => record.line.fault(cause),
            other => other,
        })?;
        count += 1;
    }
    decimals.check(&path.display().to_string())?;
    Ok((is_list != Some(false)).then_some(count))
}

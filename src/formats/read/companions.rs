//! The `.sta`, `.lab`, `.srew` and `.trew` files that come with a `.tra` file.

use super::chain::{Chain, Promise};
use super::fields::Role;
use super::line::{Decimals, Line, fault};
use super::text::{Cut, Piece, Text};
use crate::error::{Error, Result};
use crate::expr::Type;
use crate::formats::{companion, numbered_reward_files};
use crate::rows::{Entry, Sorted, Spool};
use rustc_hash::FxHashMap;
use std::path::{Path, PathBuf};

/// `has_counts` says that the files are PRISM's, whose rewards begin with two counts.
pub fn read(chain: &mut Chain, path: &Path, has_counts: bool) -> Result<()> {
    let context = chain.context.clone();
    if let Some(path) = companion(path, ".sta") {
        read_variables(chain, &mut Text::open(&context, &path)?)?;
    }
    if let Some(path) = companion(path, ".lab") {
        read_labels(chain, &mut Text::open(&context, &path)?)?;
    }
    let plain = [companion(path, ".srew"), companion(path, ".trew")];
    if plain != [None, None] {
        return read_reward_structure(chain, plain, "", has_counts);
    }
    let numbered = (1..).map(|number| (number, numbered_reward_files(path, number)));
    for (number, files) in numbered.take_while(|(_, files)| *files != [None, None]) {
        read_reward_structure(chain, files, &format!("reward{number}"), has_counts)?;
    }
    Ok(())
}

fn in_brackets<'a>(line: &mut Line<'a>) -> Result<Line<'a>> {
    line.expect("(")?;
    line.until(b')')
}

fn read_variables(chain: &mut Chain, text: &mut Text<'_>) -> Result<()> {
    let mut header = text.expect_line("the variables' names")?;
    let mut fields = Vec::new();
    for mut part in in_brackets(&mut header)?.parts() {
        fields.push(chain.fields.declare_new(part.source, Role::Variable, part.name()?)?);
    }
    let mut example = text.expect_line("the first state")?;
    example.until(b':')?;
    for (&field, mut value) in fields.iter().zip(in_brackets(&mut example)?.parts()) {
        if value.take("true") || value.take("false") {
            chain.fields.list[field].kind = Type::Bool;
        }
    }
    text.unread();
    let (first, states, source) = (chain.first_number, chain.states, text.source.clone());
    let mut found = 0;
    let parse = |piece: Piece<'_>, (listed, numbers): &mut (Vec<u64>, Vec<f64>)| {
        for mut line in piece.lines() {
            listed.push(line.state(first, states)?);
            line.expect(":")?;
            let before = numbers.len();
            read_values(in_brackets(&mut line)?, numbers)?;
            if numbers.len() - before != fields.len() {
                let relation = if numbers.len() - before < fields.len() { "fewer" } else { "more" };
                return Err(line.fault(format!("there are {relation} values than variables")));
            }
        }
        Ok(())
    };
    text.parse_pieces(Cut::AnyLine, &parse, &mut |(listed, numbers)| {
        found += listed.len() as u64;
        let mut rows = listed.drain(..).zip(numbers.chunks_mut(fields.len()));
        rows.try_for_each(|(state, values)| chain.fields.set_variables(fields[0], state, values))?;
        numbers.clear();
        Ok(())
    })?;
    if found != states {
        return Err(Error::Input(format!("{source}: it lists {found} states, and the chain has {states}")));
    }
    Ok(())
}

/// Adds the values that commas separate.
#[inline]
fn read_values(mut list: Line<'_>, numbers: &mut Vec<f64>) -> Result<()> {
    loop {
        // These spellings make up most of a long file.
        let (number, rest) = match list.rest {
            [b't', b'r', b'u', b'e', b',', rest @ ..] => (1.0, Some(rest)),
            [b'f', b'a', b'l', b's', b'e', b',', rest @ ..] => (0.0, Some(rest)),
            [digit @ b'0'..=b'9', b',', rest @ ..] => (f64::from(digit - b'0'), Some(rest)),
            all => {
                let length = all.iter().position(|&byte| byte == b',').unwrap_or(all.len());
                let mut value = Line { rest: all[..length].trim_ascii(), ..list };
                let number = match value.peek() {
                    Some(b't' | b'T') if value.take("true") => 1.0,
                    Some(b'f' | b'F') if value.take("false") => 0.0,
                    _ => value.real(&mut Decimals::default())?,
                };
                value.end()?;
                (number, all.get(length + 1..))
            }
        };
        numbers.push(number);
        let Some(rest) = rest else { return Ok(()) };
        list.rest = rest;
    }
}

/// PRISM's `0="init" 1="up"` then `7: 0 1`; or `#DECLARATION`, the names, `#END`, then `7 init up`.
fn read_labels(chain: &mut Chain, text: &mut Text<'_>) -> Result<()> {
    let (mut fields, mut declaring) = (FxHashMap::default(), false);
    while let Some(mut line) = text.any_line()? {
        if line.take("#DECLARATION") {
            declaring = true;
        } else if line.take("#END") {
            break;
        } else if !line.is_blank_or_comment() {
            while line.peek().is_some() {
                let number = if declaring { None } else { Some(line.until(b'=')?.name()?) };
                let name = line.name()?;
                fields.insert(number.unwrap_or(name).to_owned(), chain.fields.declare(Role::Label, name)?);
            }
            if !declaring {
                break;
            }
        }
    }
    while let Some(mut line) = text.line()? {
        let state = line.state(chain.first_number, chain.states)?;
        line.take(":");
        while line.peek().is_some() {
            let key = line.name()?;
            let field = fields.get(key).ok_or_else(|| line.fault(format!("the label `{key}` is not declared")))?;
            chain.fields.set(*field, state, 1.0)?;
        }
    }
    Ok(())
}

fn read_reward_structure(
    chain: &mut Chain,
    files: [Option<PathBuf>; 2],
    unnamed: &str,
    has_counts: bool,
) -> Result<()> {
    let context = chain.context.clone();
    let (mut texts, mut name) = (Vec::new(), None);
    for (role, path) in [Role::StateReward, Role::TransitionReward].into_iter().zip(files) {
        let Some(path) = path else { continue };
        let mut text = Text::open(&context, &path)?;
        let mut counts = read_reward_header(&mut text, &mut name)?;
        let promise = counts.take_if(|&mut (states, _)| {
            has_counts || role == Role::TransitionReward || (states == chain.states && chain.first_number == 0)
        });
        match promise {
            Some((states, promise)) if states != chain.states => return Err(foreign(chain, &text, states, promise)),
            None if counts.is_some() => text.unread(),
            _ => {}
        }
        texts.push((role, text, promise, counts));
    }
    let name = name.as_deref().unwrap_or(unnamed);
    chain.fields.declare_new(&chain.source, Role::StateReward, name)?;
    for (role, mut text, promise, doubtful) in texts {
        let field = chain.fields.declare(role, name)?;
        let (mut found, mut decimals, mut on_transitions) = (0, Decimals::default(), Spool::new(&context));
        let mut last_state = 0;
        while let Some(mut line) = text.line()? {
            let from = line.state(chain.first_number, chain.states)?;
            if role == Role::StateReward {
                chain.fields.set(field, from, line.real(&mut decimals)?)?;
            } else {
                let target = line.state(chain.first_number, chain.states)?;
                on_transitions.push(Entry { from: 2 * target + 1, to: from, rate: line.real(&mut decimals)? })?;
            }
            line.end()?;
            last_state = if found == 0 { 0 } else { from.max(last_state) };
            found += 1;
        }
        promise.map_or(Ok(()), |(_, promise)| promise.check_kept(&text, found))?;
        // In the other dialects it is a reward, unless it is just what PRISM would have put above the rest.
        let heads_the_rest = |&(states, promise): &(u64, Promise)| {
            found == promise.count + 1 && states > last_state + chain.first_number
        };
        if let Some((states, promise)) = doubtful.filter(heads_the_rest).filter(|_| found > 1) {
            return Err(foreign(chain, &text, states, promise));
        }
        decimals.check(&text.source)?;
        if on_transitions.length() > 0 {
            weigh_by_rates(chain, &text, field, on_transitions)?;
        }
    }
    Ok(())
}

/// Reads up to the first record, and that too if it may be PRISM's counts of states and rewards.
fn read_reward_header(text: &mut Text<'_>, name: &mut Option<String>) -> Result<Option<(u64, Promise)>> {
    while let Some(mut line) = text.any_line()? {
        if line.take("# Reward structure") && line.take(":") | line.peek().is_some() {
            let found = line.name()?;
            if let Some(other) = name.replace(found.into()).filter(|other| other != found) {
                return Err(
                    line.fault(format!("these are rewards of \"{found}\", and their .srew file has \"{other}\""))
                );
            }
        } else if !line.is_blank_or_comment() {
            let states = line.integer("a state's number")?;
            if let Some(promise) = Promise::read(&mut line, "rewards").ok().filter(|_| line.end().is_ok()) {
                return Ok(Some((states, promise)));
            }
            text.unread();
            break;
        }
    }
    Ok(None)
}

fn foreign(chain: &Chain, text: &Text<'_>, states: u64, promise: Promise) -> Error {
    let cause = format!(
        "this is PRISM's header for {states} states, which does not suit {}; remove the file if it is another chain's, \
         or else write it as that chain's tool does",
        chain.source
    );
    fault(&text.source, promise.line, cause)
}

/// Joins rewards per firing with the rates. Sorted by source, a transition to `t` has the key
/// `2t`, and its reward the key `2t + 1`.
fn weigh_by_rates(chain: &mut Chain, text: &Text<'_>, field: usize, mut both: Spool) -> Result<()> {
    chain.transitions.for_each_chunk(&mut |entries| {
        entries.iter().try_for_each(|entry| both.push(Entry { from: 2 * entry.to, to: entry.from, rate: entry.rate }))
    })?;
    let sorted = Sorted::new(&chain.context, both, chain.states)?;
    let mut cursor = sorted.cursor(&chain.context)?;
    for state in 0..chain.states {
        let items = cursor.items(state)?;
        items.sort_by_key(|item| item.from);
        let mut total = 0.0;
        for pair in items.chunk_by(|a, b| a.from / 2 == b.from / 2) {
            let (rates, rewards) = pair.split_at(pair.partition_point(|item| item.from % 2 == 0));
            total += match rewards {
                [] => 0.0,
                [reward] if !rates.is_empty() => rates.iter().map(|rate| rate.rate * reward.rate).sum(),
                _ if rates.len() == rewards.len() => rates.iter().zip(rewards).map(|(a, b)| a.rate * b.rate).sum(),
                _ => {
                    let (from, to) = (chain.show_state(state), chain.show_state(pair[0].from / 2));
                    let (rewards, rates) = (rewards.len(), rates.len());
                    return Err(
                        text.fault(format!("{rewards} rewards from {from} to {to} do not match {rates} transitions"))
                    );
                }
            };
        }
        chain.fields.set(field, state, total)?;
    }
    Ok(())
}

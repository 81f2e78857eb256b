//! Storm's DRN files.

use super::chain::{Batch, Chain, Promise};
use super::fields::Role;
use super::line::{Decimals, Line};
use super::text::{Cut, Piece, Text};
use crate::context::Context;
use crate::error::Result;
use rustc_hash::FxHashMap;
use std::path::Path;

/// Storm writes ten digits, and people fewer.
const EXIT_TOLERANCE: f64 = 2e-3;

#[derive(Default)]
struct Header {
    states: u64,
    /// The fields for the state rewards and transition rewards of each structure.
    rewards: Vec<[usize; 2]>,
    placeholders: FxHashMap<Vec<u8>, f64>,
}

pub fn read(context: &Context, path: &Path) -> Result<Chain> {
    let mut text = Text::open(context, path)?;
    let mut chain = Chain::of_rates(context, text.source.clone());
    let (header, promise) = read_header(&mut chain, &mut text)?;
    chain.states = header.states;
    chain
        .read_body(&mut text, Cut::Before("state"), Some(promise), &|piece, batch| header.read_states(piece, batch))?;
    Ok(chain)
}

fn read_header(chain: &mut Chain, text: &mut Text<'_>) -> Result<(Header, Promise)> {
    let (mut header, mut promise, mut section) = (Header::default(), None, Vec::new());
    let (mut names, mut gap) = (Vec::new(), None);
    let promise = loop {
        let mut line = text.expect_line("`@model`")?;
        let whole = line.rest;
        if line.take("@") {
            let length = line.rest.iter().take_while(|letter| letter.is_ascii_alphabetic() || **letter == b'_').count();
            section = line.rest[..length].to_ascii_lowercase();
            line.rest = &line.rest[length..];
            line.take(":");
        }
        match &section[..] {
            b"model" => break promise.ok_or_else(|| line.fault("`@nr_states` must come before this"))?,
            _ if line.peek().is_none() => {}
            b"type" if line.take("CTMC") => {}
            b"type" if line.take("DTMC") => chain.notice_probabilities(),
            b"type" => return Err(line.expected("the type CTMC")),
            b"parameters" => return Err(line.fault("the chain has parameters; give them values in Storm first")),
            b"nr_states" => header.states = promise.insert(Promise::read(&mut line, "states")?).count,
            b"reward_models" => {
                gap = whole.split(|&byte| byte == b' ').position(<[u8]>::is_empty);
                while line.peek().is_some() {
                    names.push(line.name()?.to_owned());
                }
            }
            b"placeholders" => {
                let name = line.until(b':')?.word().to_vec();
                header.placeholders.insert(name, line.real(&mut Decimals::default())?);
            }
            _ => {}
        }
    };
    // Of a reward model with no name, Storm writes only the blank that follows each name.
    let mut first = text.expect_line("the first state")?;
    let before = first.until(b'[').ok().filter(|before| !before.rest.contains(&b'"'));
    let listed = before.and_then(|_| first.until(b']').ok()).filter(|list| !list.rest.is_empty());
    if listed.is_some_and(|list| list.parts().count() == names.len() + 1) {
        names.insert(gap.map_or(names.len(), |gap| gap.min(names.len())), String::new());
    }
    text.unread();
    for name in names {
        let mut declare = |role| chain.fields.declare_new(&chain.source, role, &name);
        header.rewards.push([declare(Role::StateReward)?, declare(Role::TransitionReward)?]);
    }
    Ok((header, promise))
}

/// The state whose transitions are being read.
struct Current<'a> {
    line: Line<'a>,
    state: u64,
    stated_exit: Option<f64>,
    exit: f64,
    has_action: bool,
    /// Where its rewards per firing start among the batch's cells.
    firing_cells: usize,
}

impl Current<'_> {
    fn close(self, batch: &mut Batch) -> Result<()> {
        if let Some(stated) = self.stated_exit.filter(|stated| (stated - self.exit).abs() > EXIT_TOLERANCE * self.exit)
        {
            return Err(self
                .line
                .fault(format!("the exit rate is {stated}, but the state's rates sum to {}", self.exit)));
        }
        batch.cells[self.firing_cells..].iter_mut().for_each(|(_, _, reward)| *reward *= self.exit);
        Ok(())
    }
}

impl Header {
    fn read_states(&self, piece: Piece<'_>, batch: &mut Batch) -> Result<()> {
        let mut current: Option<Current<'_>> = None;
        for mut line in piece.lines() {
            if line.take("state") {
                let previous = current.take();
                let expected = previous.as_ref().map(|previous| previous.state + 1);
                previous.map_or(Ok(()), |previous| previous.close(batch))?;
                let state = current.insert(self.open_state(line, batch)?).state;
                if let Some(expected) = expected.filter(|&expected| expected != state) {
                    return Err(line.fault(format!("expected state {expected}, found state {state}")));
                }
                continue;
            }
            let current = current.as_mut().ok_or_else(|| line.expected("`state`"))?;
            if line.take("action") {
                if std::mem::replace(&mut current.has_action, true) {
                    return Err(line.fault("a state of a Markov chain has only one action"));
                }
                if line.peek() != Some(b'[') {
                    line.word();
                }
                self.read_rewards(&mut line, 1, current.state, batch)?;
            } else {
                let target = line.state(0, self.states)?;
                line.expect(":")?;
                let rate = self.value(&mut line, batch)?;
                line.end()?;
                current.exit += rate;
                batch.push(&line, current.state, target, rate)?;
            }
        }
        current.map_or(Ok(()), |last| last.close(batch))
    }

    fn open_state<'a>(&self, mut line: Line<'a>, batch: &mut Batch) -> Result<Current<'a>> {
        let state = line.state(0, self.states)?;
        let stated_exit = line.take("!").then(|| self.value(&mut line, batch)).transpose()?;
        self.read_rewards(&mut line, 0, state, batch)?;
        while !line.is_blank_or_comment() {
            batch.labels.push((line.name()?.into(), state));
        }
        batch.records += 1;
        Ok(Current { line, state, stated_exit, exit: 0.0, has_action: false, firing_cells: batch.cells.len() })
    }

    fn read_rewards(&self, line: &mut Line<'_>, kind: usize, state: u64, batch: &mut Batch) -> Result<()> {
        if !line.take("[") {
            return Ok(());
        }
        let mut values = line.until(b']')?.parts().filter(|value| !value.rest.is_empty());
        let mismatch =
            || line.fault(format!("expected one reward for each of the {} reward models", self.rewards.len()));
        for fields in &self.rewards {
            let value = self.value(&mut values.next().ok_or_else(mismatch)?, batch)?;
            batch.cells.push((fields[kind], state, value));
        }
        values.next().map_or(Ok(()), |_| Err(mismatch()))
    }

    #[inline(always)]
    fn value(&self, line: &mut Line<'_>, batch: &mut Batch) -> Result<f64> {
        if line.peek() != Some(b'$') {
            return line.real(&mut batch.decimals);
        }
        let before = *line;
        self.placeholders
            .get(line.word())
            .copied()
            .ok_or_else(|| before.expected("a placeholder that the header defines"))
    }
}

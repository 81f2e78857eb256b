//! The `.tra` files of PRISM, MRMC and Storm.

use super::chain::{Batch, Chain, MOST_STATES, Promise};
use super::companions;
use super::line::Line;
use super::text::{Cut, Text};
use crate::context::Context;
use crate::error::Result;
use std::path::Path;

const NOT_A_CHAIN: &str = "this model has choices (an MDP or the like), and only Markov chains can be read";

pub fn read(context: &Context, path: &Path) -> Result<Chain> {
    let mut text = Text::open(context, path)?;
    let mut chain = Chain::of_rates(context, text.source.clone());
    let promise = read_header(&mut chain, &mut text)?;
    let (first, limit) = (chain.first_number, if promise.is_some() { chain.states } else { MOST_STATES });
    chain.read_body(&mut text, Cut::AnyLine, promise, &|piece, batch| {
        for mut line in piece.lines() {
            if line.take("-") {
                batch.starts.push((line.state(first, limit)?, None));
                continue;
            }
            let from = line.state(first, limit)?;
            let mut plain = line;
            match plain.state(first, limit) {
                Ok(to) if plain.rest.first() != Some(&b':') && plain.rest.first() != Some(&b',') => {
                    let rate = plain.real(&mut batch.decimals)?;
                    // An action's name may follow.
                    if plain.peek().is_some_and(|letter| letter.is_ascii_digit()) {
                        return Err(plain.fault("expected a source, a target and a rate, and found a fourth number"));
                    }
                    batch.records += 1;
                    batch.push(&plain, from, to, rate)?;
                }
                Err(error) if line.peek().is_some() && !line.rest.contains(&b':') => return Err(error),
                _ => read_row(line, from, (first, limit), batch)?,
            }
        }
        Ok(())
    })?;
    super::finish::check_size(&chain)?;
    companions::read(&mut chain, path, promise.is_some() && first == 0)?;
    Ok(chain)
}

/// Tells the dialects apart. Only Storm's gives no counts.
fn read_header(chain: &mut Chain, text: &mut Text<'_>) -> Result<Option<Promise>> {
    loop {
        let Some(mut line) = text.any_line()? else {
            return Err(text.fault("expected a header: two counts, `STATES n`, or `ctmc`"));
        };
        if line.take("# Transitions (DTMC)") {
            chain.notice_probabilities();
        }
        if line.is_blank_or_comment() {
            continue;
        }
        if line.peek().is_some_and(|letter| letter.is_ascii_digit()) {
            chain.states = Promise::read(&mut line, "states")?.count;
            let promise = Promise::read(&mut line, "transitions")?;
            if line.end().is_err() {
                return Err(line.fault(format!("expected a header of two counts; with three, {NOT_A_CHAIN}")));
            }
            return Ok(Some(promise));
        }
        let (word, is_alone) = (line.word().to_ascii_lowercase(), line.peek().is_none());
        match &word[..] {
            b"states" if line.peek().is_some_and(|letter| letter.is_ascii_digit()) => {
                (chain.states, chain.first_number) = (Promise::read(&mut line, "states")?.count, 1);
                let mut line = text.expect_line("the line `TRANSITIONS m`")?;
                line.expect("TRANSITIONS")?;
                return Promise::read(&mut line, "transitions").map(Some);
            }
            b"ctmc" if is_alone => return Ok(None),
            b"dtmc" if is_alone => {
                chain.notice_probabilities();
                return Ok(None);
            }
            b"mdp" | b"ma" | b"pomdp" if is_alone => return Err(line.fault(NOT_A_CHAIN)),
            // A title.
            _ => {}
        }
    }
}

/// PRISM's row form: `rate:target` or `rate:target:action` for each transition.
fn read_row(mut line: Line<'_>, from: u64, (first, limit): (u64, u64), batch: &mut Batch) -> Result<()> {
    while !line.is_blank_or_comment() {
        let mut entry = Line { rest: line.word(), ..line };
        let rate = entry.until(b':')?.real(&mut batch.decimals)?;
        batch.records += 1;
        batch.push(&line, from, entry.state(first, limit)?, rate)?;
    }
    Ok(())
}

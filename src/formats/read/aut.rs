//! Aldebaran files whose labels are rates, as CADP writes them.

use super::chain::{Chain, Promise};
use super::line::{Line, excerpt};
use super::text::{Cut, Text};
use crate::context::Context;
use crate::error::Result;
use std::path::Path;

pub fn read(context: &Context, path: &Path) -> Result<Chain> {
    let mut text = Text::open(context, path)?;
    let mut chain = Chain::of_rates(context, text.source.clone());
    let mut header = loop {
        let mut line = text.expect_line("its header, `des (initial, transitions, states)`")?;
        if line.take("des") && line.take("(") {
            break line;
        }
    };
    let mut initial = header.until(b',')?;
    let promise = Promise::read(&mut header.until(b',')?, "transitions")?;
    let states = Promise::read(&mut header.until(b')')?, "states")?.count;
    chain.states = states;
    chain.fields.label("init", initial.state(0, states)?)?;
    chain.read_body(&mut text, Cut::AnyLine, Some(promise), &|piece, batch| {
        for mut line in piece.lines() {
            line.expect("(")?;
            let from = line.state(0, states)?;
            line.expect(",")?;
            let comma = memchr::memrchr(b',', line.rest).ok_or_else(|| line.expected("a label and a target"))?;
            let mut rate = rate_in(Line { rest: &line.rest[..comma], ..line })?;
            let value = rate.real(&mut batch.decimals)?;
            rate.end()?;
            line.rest = &line.rest[comma + 1..];
            let to = line.state(0, states)?;
            line.expect(")")?;
            line.end()?;
            batch.records += 1;
            batch.push(&line, from, to, value)?;
        }
        Ok(())
    })?;
    Ok(chain)
}

/// The number in `"rate 2.5"` or `"name; rate 2.5"`.
fn rate_in(label: Line<'_>) -> Result<Line<'_>> {
    let whole = label.rest.trim_ascii();
    let inner = whole.strip_prefix(b"\"").and_then(|inner| inner.strip_suffix(b"\"")).unwrap_or(whole);
    let mut rate = Line { rest: memchr::memrchr(b';', inner).map_or(inner, |end| &inner[end + 1..]), ..label };
    if rate.take("rate") {
        return Ok(rate);
    }
    let cause = "has no rate; every label must be \"rate R\" or \"NAME; rate R\", so first remove the other steps";
    Err(label.fault(format!("the label {} {cause}", excerpt(inner))))
}

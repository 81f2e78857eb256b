//! PNML with the stochastic extensions of PIPE and Storm.

use super::formula::{self, Parsed, Scope, Typed};
use super::net::{Net, Place, Timing, count, expression};
use super::xml::Element;
use crate::error::Result;
use crate::expr::{Expr, Type};
use rustc_hash::FxHashMap;

/// The colour of plain tokens.
const PLAIN: &str = "Default";

struct Names<'a> {
    net: &'a Net,
    /// PIPE's named rates, by their text.
    definitions: &'a FxHashMap<&'a str, &'a str>,
    /// A definition cannot name another, so none is expanded more than once where it is used.
    in_definition: bool,
}

impl Scope for Names<'_> {
    fn truncates(&self) -> bool {
        false
    }

    fn place(&self, name: &str) -> Option<usize> {
        self.net.place(name)
    }

    fn capacity(&self, place: usize) -> Option<i32> {
        self.net.places[place].capacity
    }

    fn constant(&self, name: &str, depth: usize) -> Parsed {
        let text = self.definitions.get(name).filter(|_| !self.in_definition);
        let text = text.ok_or_else(|| format!("there is no rate parameter `{name}`"))?;
        Ok(Typed {
            value: formula::parse(text, Type::Real, &Names { in_definition: true, ..*self }, depth)?,
            kind: Type::Real,
        })
    }
}

/// The text of a property such as `<rate><value>2</value></rate>`.
fn property<'a>(element: Element<'a>, tag: &str) -> Option<&'a str> {
    let holder = element.child(tag)?;
    holder.child("value").or(holder.child("text")).unwrap_or(holder).text()
}

fn flag(element: Element<'_>, tag: &str) -> Result<bool> {
    let text = property(element, tag).unwrap_or("false");
    text.to_ascii_lowercase()
        .parse()
        .map_err(|_| element.fault(format!("<{tag}> is `{text}`, and neither true nor false")))
}

/// The count in `3`, `Default,3` or `Default,3,Red,0`.
fn plain_tokens<'a>(element: Element<'a>, tag: &str) -> Result<Option<&'a str>> {
    let coloured =
        |colour: &str| element.fault(format!("it has coloured tokens ({colour}), and only plain nets can be solved"));
    if let Some(high_level) = ["hlinitialMarking", "hlinscription"].into_iter().find(|tag| element.child(tag).is_some())
    {
        return Err(coloured(high_level));
    }
    let Some(text) = property(element, tag) else { return Ok(None) };
    if !text.contains(',') {
        return Ok(Some(text));
    }
    let (mut parts, mut plain) = (text.split(',').map(str::trim), "0");
    while let Some(colour) = parts.next() {
        match (colour, parts.next().ok_or_else(|| element.fault(format!("`{text}` lacks a count")))?) {
            (PLAIN, count) => plain = count,
            (_, "0") => {}
            _ => return Err(coloured(colour)),
        }
    }
    Ok(Some(plain))
}

pub fn read(root: Element<'_>) -> Result<Net> {
    let mut nets = root.all("net");
    let page = nets.next().ok_or_else(|| root.fault("it holds no net"))?;
    if let Some(second) = nets.next() {
        return Err(second.fault("this is the file's second net; save the one to solve in a file of its own"));
    }
    let named = page
        .all("definition")
        .map(|it| Ok((it.attribute("name").map_or(it.required("id"), Ok)?, it.required("expression")?)));
    let definitions = &named.collect::<Result<_>>()?;
    let mut net = Net::default();
    for element in page.all("place") {
        let names = Names { net: &net, definitions, in_definition: false };
        let tokens = count(element, plain_tokens(element, "initialMarking")?.unwrap_or("0"), &names)?;
        let capacity =
            count(element, plain_tokens(element, "capacity")?.filter(|&text| text != "-1").unwrap_or("0"), &names)?;
        let place =
            Place { name: element.required("id")?.into(), tokens, capacity: (capacity > 0).then_some(capacity) };
        net.add_place(element, place)?;
    }
    for element in page.all("transition") {
        let (timing, rate) = timing(element, &Names { net: &net, definitions, in_definition: false })?;
        net.add_transition(element, element.required("id")?, timing, rate, true.into())?;
    }
    for element in page.all("arc") {
        let names = Names { net: &net, definitions, in_definition: false };
        let weight = expression(element, plain_tokens(element, "inscription")?.unwrap_or("1"), Type::Int, &names)?;
        let kind = element.child("type").and_then(|kind| kind.attribute("value")).or(property(element, "type"));
        let (inhibits, weight) = match kind.unwrap_or("normal") {
            "normal" => (false, weight),
            "inhibition" => (true, weight),
            "inhibitor" if matches!(weight.as_constant(), Some(0.0 | 1.0)) => (true, Expr::Constant(1.0)),
            "inhibitor" => {
                let remedy = "make it 1 to block at one token, as PIPE 5 does, or make the type `inhibition` to use it";
                return Err(element.fault(format!("versions of PIPE disagree on an inhibitor's weight; {remedy}")));
            }
            other => return Err(element.fault(format!("arcs of type `{other}` are not known"))),
        };
        net.add_arc(element, [element.required("source")?, element.required("target")?], inhibits, weight)?;
    }
    Ok(net)
}

fn timing(element: Element<'_>, names: &Names<'_>) -> Result<(Timing, Expr)> {
    if element.child("timed").is_none() && element.child("rate").is_none() {
        return Err(element.fault("it has neither <timed> nor <rate>, so this is no stochastic net"));
    }
    let named = element.all("toolspecific").find_map(|extra| extra.attribute("rateDefinition"));
    let text = named.and_then(|name| names.definitions.get(name).copied()).or(property(element, "rate")).or(named);
    let rate = expression(element, text.unwrap_or("1"), Type::Real, names)?;
    let timing = if flag(element, "timed")? {
        Timing::Timed { servers: if flag(element, "infiniteServer")? { f64::INFINITY } else { 1.0 } }
    } else {
        Timing::Immediate { priority: count(element, property(element, "priority").unwrap_or("0"), names)? }
    };
    Ok((timing, rate))
}

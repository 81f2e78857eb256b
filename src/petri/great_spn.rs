//! GreatSPN's `.PNPRO` projects.

use super::Templates;
use super::formula::{self, Parsed, Scope, Typed};
use super::net::{Net, Place, Timing, count, expression};
use super::xml::Element;
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::model::Definition;
use rustc_hash::FxHashMap;
use std::cell::OnceCell;

struct Constant<'a> {
    kind: Type,
    /// A template has none.
    text: Option<&'a str>,
    value: OnceCell<f64>,
}

struct Names<'a> {
    places: FxHashMap<&'a str, usize>,
    constants: FxHashMap<&'a str, Constant<'a>>,
}

impl Scope for Names<'_> {
    fn truncates(&self) -> bool {
        true
    }

    fn place(&self, name: &str) -> Option<usize> {
        self.places.get(name).copied()
    }

    fn constant(&self, name: &str, depth: usize) -> Parsed {
        let Some(Constant { kind, text, value }) = self.constants.get(name) else {
            let hint =
                if self.places.contains_key(name) { format!("; its tokens are `#{name}`") } else { String::new() };
            return Err(format!("there is no constant `{name}`{hint}"));
        };
        let value = match value.get() {
            Some(value) => *value,
            None => {
                let text =
                    text.ok_or_else(|| format!("the template `{name}` has no value; pass it with -c {name}=VALUE"))?;
                let found = formula::parse(text, *kind, self, depth)?.as_constant();
                let found = found.ok_or_else(|| format!("the constant `{name}` has no fixed value"))?;
                *value.get_or_init(|| found)
            }
        };
        Ok(Typed { value: Expr::Constant(value), kind: *kind })
    }
}

pub fn read(project: Element<'_>, templates: Templates<'_>) -> Result<Net> {
    let mut pages = project.all("gspn");
    let page = pages.next().ok_or_else(|| project.fault("it holds no net"))?;
    if let Some(second) = pages.next() {
        return Err(second.fault("this is the project's second net; save the one to solve in a project of its own"));
    }
    let names = declarations(page, templates)?;
    let mut net = Net::default();
    for element in page.all("constant").chain(page.all("template")) {
        let name = element.required("name")?;
        // One that has no value is a fault only where it is used.
        if let Ok(Typed { value, kind }) = names.constant(name, 0) {
            net.definitions.push(Definition { name: name.into(), kind, value });
        }
    }
    for element in page.all("place") {
        if let Some(domain) = element.attribute("domain") {
            return Err(element.fault(format!("it has the colours `{domain}`; unfold the net in GreatSPN first")));
        }
        if element.attribute("type") == Some("CONTINUOUS") {
            return Err(element.fault("it holds fluid, so the net is no Markov chain"));
        }
        let tokens = count(element, element.attribute("marking").unwrap_or("0"), &names)?;
        net.add_place(element, Place { name: element.required("name")?.into(), tokens, capacity: None })?;
    }
    for element in page.all("transition") {
        let (timing, rate) = timing(element, &names)?;
        let guard = expression(element, element.attribute("guard").unwrap_or("True"), Type::Bool, &names)?;
        net.add_transition(element, element.required("name")?, timing, rate, guard)?;
    }
    for element in page.all("arc") {
        let multiplicity = expression(element, element.attribute("mult").unwrap_or("1"), Type::Int, &names)?;
        let (ends, kind) = ([element.required("tail")?, element.required("head")?], element.required("kind")?);
        if !matches!((kind, net.place(ends[0])), ("INPUT" | "INHIBITOR", Some(_)) | ("OUTPUT", None)) {
            return Err(element.fault(format!("it cannot be of kind {kind}")));
        }
        net.add_arc(element, ends, kind == "INHIBITOR", multiplicity)?;
    }
    for (element, transition) in page.all("transition").zip(&net.transitions) {
        if matches!(transition.timing, Timing::Timed { servers } if servers > 1.0) && transition.degree().is_none() {
            return Err(
                element.fault("it has several servers, but no input arc to say how many are busy; set nservers=\"1\"")
            );
        }
    }
    Ok(net)
}

fn declarations<'a>(page: Element<'a>, templates: Templates<'_>) -> Result<Names<'a>> {
    let places = page.all("place").zip(0..).map(|(element, place)| Ok((element.required("name")?, place)));
    let mut names = Names { places: places.collect::<Result<_>>()?, constants: FxHashMap::default() };
    for element in page.all("constant").chain(page.all("template")) {
        let (name, is_template) = (element.required("name")?, element.tag() == "template");
        let kind = if element.attribute("consttype").or(element.attribute("type")) == Some("REAL") {
            Type::Real
        } else {
            Type::Int
        };
        let given = is_template.then(|| templates(name)).flatten();
        if let Some(value) = given.filter(|value| kind == Type::Int && value.fract() != 0.0) {
            return Err(element.fault(format!("it is an integer, and cannot be {value}")));
        }
        let text = (!is_template).then(|| element.required("value")).transpose()?;
        let value = given.map_or_else(OnceCell::new, OnceCell::from);
        if names.constants.insert(name, Constant { kind, text, value }).is_some() {
            return Err(element.fault("its name is used twice"));
        }
    }
    Ok(names)
}

fn timing(element: Element<'_>, names: &Names<'_>) -> Result<(Timing, Expr)> {
    match element.required("type")? {
        "IMM" => {
            let priority = count(element, element.attribute("priority").unwrap_or("1"), names)?;
            Ok((
                Timing::Immediate { priority },
                expression(element, element.attribute("weight").unwrap_or("1"), Type::Real, names)?,
            ))
        }
        "EXP" => {
            let delay = element.attribute("delay").unwrap_or("1");
            // GreatSPN's solver takes any other expression as the whole rate.
            let is_per_server =
                delay.parse::<f64>().is_ok() || names.constants.get(delay).is_some_and(|it| it.kind == Type::Real);
            let servers = match element.attribute("nservers").unwrap_or("Infinite") {
                _ if !is_per_server => 1.0,
                "Infinite" => f64::INFINITY,
                text => count(element, text, names)?.into(),
            };
            if servers == 0.0 {
                return Err(element.fault("it has no servers"));
            }
            Ok((Timing::Timed { servers }, expression(element, delay, Type::Real, names)?))
        }
        other => {
            Err(element.fault(format!("its delay is not exponential (type {other}), so the net is no Markov chain")))
        }
    }
}

//! A net as either file format describes it, and what firing a transition means.

use super::formula::{self, Scope};
use super::xml::Element;
use crate::error::Result;
use crate::expr::{Binary, Expr, Type, Unary};
use crate::model::{Definition, Rule};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

pub struct Place {
    pub name: String,
    pub tokens: i32,
    pub capacity: Option<i32>,
}

pub enum Timing {
    /// The rate is multiplied by the number of busy servers, of which there may be infinitely many.
    Timed {
        servers: f64,
    },
    Immediate {
        priority: i32,
    },
}

#[derive(Clone, Copy)]
pub enum ArcKind {
    Input,
    Output,
    Inhibitor,
}

pub struct Transition {
    pub name: String,
    pub timing: Timing,
    /// The weight, if it is immediate.
    pub rate: Expr,
    pub guard: Expr,
    /// For each kind of arc, the places with their multiplicities.
    arcs: [BTreeMap<usize, Expr>; 3],
}

#[derive(Default)]
pub struct Net {
    pub places: Vec<Place>,
    pub transitions: Vec<Transition>,
    pub definitions: Vec<Definition>,
    nodes: FxHashMap<String, Node>,
}

#[derive(Clone, Copy)]
enum Node {
    Place(usize),
    Transition(usize),
}

/// An expression that stands in `element`.
pub fn expression(element: Element<'_>, text: &str, wanted: Type, scope: &dyn Scope) -> Result<Expr> {
    formula::parse(text, wanted, scope, 0).map_err(|cause| element.fault(cause))
}

/// One that must be a constant number of things.
pub fn count(element: Element<'_>, text: &str, scope: &dyn Scope) -> Result<i32> {
    match expression(element, text, Type::Int, scope)?.as_constant() {
        Some(value) if (0.0..=i32::MAX.into()).contains(&value) => Ok(value as i32),
        _ => Err(element.fault(format!("`{text}` is no constant from 0 to {}", i32::MAX))),
    }
}

impl Net {
    fn add_node(&mut self, element: Element<'_>, name: &str, node: Node) -> Result<()> {
        self.nodes.insert(name.into(), node).map_or(Ok(()), |_| Err(element.fault("its name is used twice")))
    }

    pub fn add_place(&mut self, element: Element<'_>, place: Place) -> Result<()> {
        if place.capacity.is_some_and(|capacity| place.tokens > capacity) {
            return Err(element.fault("it starts with more tokens than its capacity"));
        }
        self.add_node(element, &place.name, Node::Place(self.places.len()))?;
        self.places.push(place);
        Ok(())
    }

    pub fn add_transition(
        &mut self,
        element: Element<'_>,
        name: &str,
        timing: Timing,
        rate: Expr,
        guard: Expr,
    ) -> Result<()> {
        if let Some(rate) = rate.as_constant().filter(|rate| !(0.0..f64::INFINITY).contains(rate)) {
            return Err(element.fault(format!("its rate or weight is {rate}, which is negative or not finite")));
        }
        self.add_node(element, name, Node::Transition(self.transitions.len()))?;
        self.transitions.push(Transition { name: name.into(), timing, rate, guard, arcs: Default::default() });
        Ok(())
    }

    pub fn place(&self, name: &str) -> Option<usize> {
        if let Node::Place(place) = self.nodes.get(name)? { Some(*place) } else { None }
    }

    /// Its ends tell an input from an output. Arcs that repeat add up, and inhibitors all apply.
    pub fn add_arc(&mut self, element: Element<'_>, ends: [&str; 2], inhibits: bool, multiplicity: Expr) -> Result<()> {
        let [from, to] =
            ends.map(|end| self.nodes.get(end).ok_or_else(|| element.fault(format!("the net has no `{end}`"))));
        let (place, transition, kind) = match (*from?, *to?, inhibits) {
            (Node::Place(place), Node::Transition(transition), false) => (place, transition, ArcKind::Input),
            (Node::Place(place), Node::Transition(transition), true) => (place, transition, ArcKind::Inhibitor),
            (Node::Transition(transition), Node::Place(place), false) => (place, transition, ArcKind::Output),
            _ => return Err(element.fault("no such arc can join these two")),
        };
        if multiplicity.as_constant().is_some_and(|tokens| !(0.0..=i32::MAX.into()).contains(&tokens)) {
            return Err(element.fault("its multiplicity is negative or too large"));
        }
        let arcs = &mut self.transitions[transition].arcs[kind as usize];
        let joined = match arcs.remove(&place) {
            Some(earlier) => Expr::binary(if inhibits { Binary::Min } else { Binary::Add }, earlier, multiplicity),
            None => multiplicity,
        };
        arcs.insert(place, joined);
        Ok(())
    }
}

impl Transition {
    fn arcs(&self, kind: ArcKind) -> impl Iterator<Item = (usize, &Expr)> {
        self.arcs[kind as usize].iter().map(|(place, multiplicity)| (*place, multiplicity))
    }

    /// What a firing adds to each place that it changes.
    pub fn changes(&self) -> BTreeMap<usize, Expr> {
        let mut changes = self.arcs[ArcKind::Output as usize].clone();
        for (place, taken) in self.arcs(ArcKind::Input) {
            let given = changes.remove(&place).unwrap_or(Expr::Constant(0.0));
            changes.insert(place, Expr::binary(Binary::Subtract, given, taken.clone()));
        }
        changes.retain(|_, change| change.as_constant() != Some(0.0));
        changes
    }

    /// How many times it could fire at once; nothing if no input limits that.
    pub fn degree(&self) -> Option<Expr> {
        let limits =
            self.arcs(ArcKind::Input).filter(|(_, taken)| taken.as_constant() != Some(0.0)).map(|(place, taken)| {
                let times = match taken.as_constant() {
                    Some(1.0) => Expr::Field(place),
                    _ => Expr::unary(Unary::Floor, Expr::binary(Binary::Divide, Expr::Field(place), taken.clone())),
                };
                Expr::choose(
                    Expr::binary(Binary::Greater, taken.clone(), Expr::Constant(0.0)),
                    times,
                    Expr::Constant(f64::INFINITY),
                )
            });
        limits.reduce(|a, b| Expr::binary(Binary::Min, a, b))
    }

    /// When it has concession, at what rate or weight, and the marking that it leaves.
    pub fn rule(&self, places: &[Place]) -> Rule {
        let compare = |operator, place, bound: &Expr| Expr::binary(operator, Expr::Field(place), bound.clone());
        let changes = self.changes();
        let supplied = self.arcs(ArcKind::Input).map(|(place, taken)| compare(Binary::GreaterOrEqual, place, taken));
        let free = self.arcs(ArcKind::Inhibitor).map(|(place, bound)| compare(Binary::Less, place, bound));
        let roomy = changes.iter().filter_map(|(&place, change)| {
            let capacity = places[place].capacity.filter(|_| change.as_constant().is_none_or(|change| change > 0.0))?;
            let most = Expr::binary(Binary::Subtract, Expr::Constant(capacity.into()), change.clone());
            Some(compare(Binary::LessOrEqual, place, &most))
        });
        let (mut rate, mut guard) = (self.rate.clone(), self.guard.clone());
        match (&self.timing, self.degree()) {
            (&Timing::Timed { servers }, Some(degree)) if servers != 1.0 => {
                let busy = if servers.is_finite() {
                    Expr::binary(Binary::Min, degree, Expr::Constant(servers))
                } else {
                    degree
                };
                rate = Expr::product([rate, busy]);
            }
            (Timing::Timed { .. }, _) => {}
            (Timing::Immediate { .. }, _) => {
                guard = Expr::all([guard, Expr::binary(Binary::NotEqual, rate.clone(), Expr::Constant(0.0))])
            }
        }
        let guard = Expr::all(supplied.chain(free).chain(roomy).chain([guard]));
        let updates = changes.iter().map(|(&place, change)| (place, compare(Binary::Add, place, change))).collect();
        Rule { guard, rate, updates }
    }
}

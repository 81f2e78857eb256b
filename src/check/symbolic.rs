//! CTL on a model's decision diagram, with no matrix.

use super::{Outcome, Trace, Value};
use crate::context::Context;
use crate::diagram::{self, Logic, Map, Node, Walk};
use crate::error::{Error, Result};
use crate::expr::{Expr, Type, Unary};
use crate::generate::StateSpace;
use crate::model::Model;
use crate::prism::Properties;
use crate::prism::properties::{Operator, Path, Property, Reduction, Window};

/// A chain this small in states can be stored, and checked there if the diagram is slow.
const STORABLE: u64 = 1 << 32;

/// Whether every property is in CTL, so that rates do not matter.
pub fn suffices(properties: &Properties) -> bool {
    properties.list.iter().all(|property| property.kind == Type::Bool)
        && properties.operators.iter().all(|(operator, _)| match operator {
            Operator::Initial | Operator::Deadlock | Operator::Exists(Path::Next(_)) => true,
            Operator::Exists(Path::Until { window, .. }) => *window == Window::ALWAYS,
            Operator::Filter { reduction, .. } => matches!(reduction, Reduction::ForAll | Reduction::Exists),
            _ => false,
        })
}

fn outcome(property: &Property, holds: bool, trace: Option<Trace>) -> Outcome {
    Outcome { name: property.name.clone(), value: Value::Truth(Some(holds)), shortfall: None, trace }
}

/// The outcomes, if every property is `A [ G p ]` and local proofs show them all.
pub fn prove_locally(context: &Context, model: &Model, properties: &Properties) -> Result<Option<Vec<Outcome>>> {
    let invariant = |property: &Property| {
        let Expr::Unary(Unary::Not, claim) = &property.value else { return None };
        match properties.lone_operator(claim)? {
            Operator::Exists(Path::Until { stay, goal, window: Window::ALWAYS, negated: false })
                if stay.as_constant().is_some() && Properties::operators_in(goal).is_empty() =>
            {
                Some(!goal.clone())
            }
            _ => None,
        }
    };
    let Some(invariants) = properties.list.iter().map(invariant).collect::<Option<Vec<_>>>() else { return Ok(None) };
    let proved = diagram::proves_invariant(context, model, &Expr::all(invariants))?;
    Ok(proved.then(|| properties.list.iter().map(|property| outcome(property, true, None)).collect()))
}

/// Checks properties for which the diagram `suffices`. Gives nothing if the matrix would be
/// quicker, as on a long thin chain, where each step of a search costs as much as the diagram.
pub fn check(context: &Context, space: &mut StateSpace, properties: &Properties) -> Result<Option<Vec<Outcome>>> {
    let storable = u64::try_from(space.states()).ok().filter(|&states| states < STORABLE);
    let allowance = storable.map_or(u64::MAX, |states| (1 << 24) + 16 * states);
    let operands = properties.operators.iter().flat_map(|(operator, _)| operator.operands());
    let depth = operands.chain(properties.list.iter().map(|property| &property.value));
    let Some(reachable) = space.reachable() else { return Ok(None) };
    let outcomes = reachable.deeply(depth.map(|part| part.size_and_depth().0).sum(), |reachable| {
        let variables = reachable.model().vocabulary.variables.clone();
        let mut checker = Checker { logic: reachable.logic(allowance), properties, sets: Map::default() };
        let mut verdicts = Vec::new();
        for property in &properties.list {
            let initial = checker.logic.initial;
            verdicts.push(checker.satisfying(&property.value, initial)? == initial);
        }
        let explained = |(property, holds): (&Property, bool)| {
            let walk = match checker.explain(&property.value, holds) {
                // The verdict stands without its trace.
                Err(error @ (Error::Resources(_) | Error::TimeLimit)) if storable.is_none() => {
                    context.notice(&format!("no trace for {}: {error}", property.name));
                    None
                }
                walk => walk?,
            };
            let show = |state: &Vec<i32>| crate::model::show_valuation(&variables, state.iter().copied());
            let trace =
                walk.map(|walk| Trace { states: walk.states.iter().map(show).collect(), loops_to: walk.loops_to });
            Ok(outcome(property, holds, trace))
        };
        properties.list.iter().zip(verdicts).map(explained).collect()
    });
    match outcomes {
        Err(Error::Resources(_)) if storable.is_some() => Ok(None),
        outcomes => outcomes.map(Some),
    }
}

struct Checker<'a> {
    logic: Logic<'a>,
    properties: &'a Properties,
    /// Where each operator holds.
    sets: Map<usize, Node>,
}

impl Checker<'_> {
    fn everywhere(&mut self, condition: &Expr) -> Result<Node> {
        self.satisfying(condition, self.logic.everywhere)
    }

    /// The members of `within` in which a condition holds.
    fn satisfying(&mut self, condition: &Expr, within: Node) -> Result<Node> {
        let Some(&operator) = Properties::operators_in(condition).first().filter(|_| within != Node::EMPTY) else {
            return if within == Node::EMPTY { Ok(within) } else { self.logic.satisfying(condition, within) };
        };
        match condition {
            Expr::All(parts) => parts.iter().try_fold(within, |left, part| self.satisfying(part, left)),
            Expr::Any(parts) => {
                let failing = parts.iter().try_fold(within, |left, part| self.satisfying(&!part.clone(), left))?;
                Ok(self.logic.difference(within, failing))
            }
            _ => {
                let holds = self.operator(operator)?;
                let halves = [self.logic.difference(within, holds), self.logic.intersection(within, holds)];
                let mut all = Node::EMPTY;
                for (half, truth) in halves.into_iter().zip([false, true]) {
                    let decide =
                        |field| if field == Properties::field(operator) { truth.into() } else { Expr::Field(field) };
                    let some = self.satisfying(&condition.substitute(&decide), half)?;
                    all = self.logic.union(all, some);
                }
                Ok(all)
            }
        }
    }

    fn operator(&mut self, index: usize) -> Result<Node> {
        if let Some(&set) = self.sets.get(&index) {
            return Ok(set);
        }
        let set = match &self.properties.operators[index].0 {
            Operator::Initial => self.logic.initial,
            Operator::Deadlock => self.logic.deadlocks()?,
            Operator::Exists(Path::Next(goal)) => {
                let goal = self.everywhere(goal)?;
                self.logic.next(goal)?
            }
            Operator::Exists(Path::Until { stay, goal, negated, .. }) => {
                let (through, mut end) = self.legs(stay, goal, *negated)?;
                if *negated {
                    let endless = self.logic.always(through)?;
                    end = self.logic.union(end, endless);
                }
                self.logic.until(through, end)?
            }
            Operator::Filter { reduction, value, states, .. } => {
                let states = self.everywhere(states)?;
                let some = self.satisfying(value, states)?;
                let holds = if *reduction == Reduction::ForAll { some == states } else { some != Node::EMPTY };
                if holds { self.logic.everywhere } else { Node::EMPTY }
            }
            _ => return Err(self.properties.operators[index].1.error("this cannot be checked without the matrix")),
        };
        self.sets.insert(index, set);
        Ok(set)
    }

    /// The states that a finite path passes through, and those where it ends, if it satisfies
    /// `stay U goal` or the negation of that.
    fn legs(&mut self, stay: &Expr, goal: &Expr, negated: bool) -> Result<(Node, Node)> {
        let (stay, goal) = (self.everywhere(stay)?, self.everywhere(goal)?);
        if !negated {
            return Ok((stay, goal));
        }
        let unfinished = self.logic.difference(self.logic.everywhere, goal);
        Ok((unfinished, self.logic.difference(unfinished, stay)))
    }

    fn explain(&mut self, property: &Expr, holds: bool) -> Result<Option<Walk>> {
        let Some((claim, path)) = super::trace::claimed_path(self.properties, property, holds) else { return Ok(None) };
        let from = self.satisfying(claim, self.logic.initial)?;
        match path {
            Path::Next(goal) => {
                let goal = self.everywhere(goal)?;
                self.logic.one_step(from, goal).map(Some)
            }
            Path::Until { stay, goal, negated, .. } => {
                let (through, end) = self.legs(stay, goal, *negated)?;
                match self.logic.shortest_walk(from, through, end)? {
                    None if *negated => self.logic.endless_walk(from, through),
                    walk => Ok(walk),
                }
            }
        }
    }
}

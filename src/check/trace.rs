//! Witnesses and counterexamples for CTL.

use super::Trace;
use super::checker::Checker;
use super::task::{Bracket, Paths};
use crate::engine::StateSet;
use crate::error::Result;
use crate::expr::{Expr, Unary};
use crate::graph;
use crate::prism::Properties;
use crate::prism::properties::{Operator, Path};
use crate::states::show_state;

/// States in order, and the position that follows the last if the path is endless.
type Walk = (Vec<u64>, Option<usize>);

/// The `E [...]` that a verdict asserts, if it asserts one, and its path formula.
pub(super) fn claimed_path<'a>(
    properties: &'a Properties,
    property: &'a Expr,
    holds: bool,
) -> Option<(&'a Expr, &'a Path)> {
    let claim = match property {
        Expr::Unary(Unary::Not, claim) if !holds => claim,
        claim if holds => claim,
        _ => return None,
    };
    if let Operator::Exists(path) = properties.lone_operator(claim)? { Some((claim, path)) } else { None }
}

impl Checker<'_> {
    /// A path that explains a property which is `E [...]` and holds, or `A [...]` and does not.
    pub fn trace(&mut self, property: &Expr, holds: bool) -> Result<Option<Trace>> {
        let Some((claim, path)) = claimed_path(self.properties, property, holds) else { return Ok(None) };
        let (Bracket::Exactly(paths) | Bracket::Between(paths, _)) = self.paths(path)?;
        let mut from = self.initial_states()?;
        from.intersect(&self.truth(claim)?.surely);
        let Some((states, loops_to)) = self.walk(&from, &paths)? else { return Ok(None) };
        let show = |state| show_state(&*self.store.states, &self.store.vocabulary.variables, state);
        Ok(Some(Trace { states: states.into_iter().map(show).collect::<Result<_>>()?, loops_to }))
    }

    fn walk(&self, from: &StateSet, paths: &Paths) -> Result<Option<Walk>> {
        let finite =
            |through, to| Ok(graph::shortest_path(self.engine, from, Some(through), to)?.map(|path| (path, None)));
        match paths {
            Paths::Next(goal) => {
                let Some(first) = from.iter().next() else { return Ok(None) };
                let next = self.successors(first)?.iter().find(|&state| goal.contains(state));
                Ok(Some((vec![first, next.unwrap_or(first)], None)))
            }
            Paths::Until { stay, goal, negated: false, .. } => finite(stay, goal),
            Paths::Until { stay, goal, negated: true, .. } => {
                let (unfinished, failures) = (self.outside(goal)?, self.failures(stay, goal)?);
                match finite(&unfinished, &failures)? {
                    None => self.lasso(from, &unfinished),
                    found => Ok(found),
                }
            }
        }
    }

    fn successors(&self, state: u64) -> Result<StateSet> {
        graph::successors(self.engine, &self.set_of([state])?)
    }

    /// An endless path in `within`: to the nearest state that can follow itself, or else to a cycle.
    fn lasso(&self, from: &StateSet, within: &StateSet) -> Result<Option<Walk>> {
        let mut looping = self.looping()?;
        looping.intersect(within);
        if let Some(path) = graph::shortest_path(self.engine, from, Some(within), &looping)? {
            let last = path.len() - 1;
            return Ok(Some((path, Some(last))));
        }
        let endless = graph::endless(self.engine, within, &looping)?;
        let Some(cycle) = self.cycle(from, &endless)? else { return Ok(None) };
        let on_cycle = self.set_of(cycle.iter().copied())?;
        let Some(mut path) = graph::shortest_path(self.engine, from, Some(&endless), &on_cycle)? else {
            return Ok(None);
        };
        let entry = path.len() - 1;
        let position = cycle.iter().position(|&state| state == path[entry]).unwrap_or(0);
        path.extend(cycle[position + 1..].iter().chain(&cycle[..position]));
        Ok(Some((path, Some(entry))))
    }

    /// A shortest cycle through some state that `from` leads to. Every state of `endless` has a
    /// successor there, so each try either is on a cycle or has fewer states ahead than the last.
    fn cycle(&self, from: &StateSet, endless: &StateSet) -> Result<Option<Vec<u64>>> {
        let mut candidate = from.iter().find(|&state| endless.contains(state));
        while let Some(state) = candidate {
            let next = self.successors(state)?;
            if let Some(cycle) = graph::shortest_path(self.engine, &next, Some(endless), &self.set_of([state])?)? {
                return Ok(Some(cycle));
            }
            let mut ahead = next;
            graph::reach_forward(self.engine, &mut ahead, Some(endless))?;
            ahead.intersect(endless);
            // On a long line of states, the middle one halves what is left.
            candidate = ahead.iter().nth(ahead.count() as usize / 2);
        }
        Ok(None)
    }
}

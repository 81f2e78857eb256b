//! Settles a condition on one last variable for all of a wide node's values at once.
//!
//! A guard or rate that reads every variable leaves a different question at each node, though the
//! answer is mostly a range of values. Put that way, the questions meet again.

use super::Diagram;
use super::forest::Node;
use super::relation::{Relation, Scaled, Shape};
use super::term::{Domain, Term};
use crate::expr::Program;

/// With fewer edges than this, asking about each is quicker.
const WIDE: usize = 12;
/// The most values that are tried for each edge.
const SPARSEST: u64 = 4;
const MOST_VALUES: u64 = 1 << 16;
/// The work that making a program counts as.
const COMPILING: u64 = 128;

impl Diagram {
    /// A relation that does the same to the states under `node`.
    pub fn focus(&mut self, relation: Relation, node: Node) -> Scaled {
        let same = Scaled::new(relation, 1.0);
        if self.forest.width(node) < WIDE || self.relations.top(relation) != self.forest.level(node) {
            return same;
        }
        match self.relations.shape(relation) {
            Shape::Test(condition) => match self.focus_condition(condition, node) {
                unchanged if unchanged == condition => same,
                condition => self.relations.test(condition),
            },
            Shape::Both(a, b) => match [a, b].map(|part| self.focus(part, node)) {
                [left, right] if (left.relation, right.relation) == (a, b) => same,
                [left, right] => self.relations.both(left, right),
            },
            _ => same,
        }
    }

    /// A condition that holds in the same states under `node`.
    pub(super) fn focus_condition(&mut self, condition: Term, node: Node) -> Term {
        let (level, edges, terms) = (self.forest.level(node), self.forest.edges(node), &self.relations.terms);
        if edges.len() < WIDE || (terms.top(condition), terms.bottom(condition)) != (level, level) {
            return condition;
        }
        let (first, last) = (edges[0].value, edges[edges.len() - 1].value);
        let length = last.abs_diff(first);
        if u64::from(length) > MOST_VALUES.min(SPARSEST * edges.len() as u64) || terms.is_comparison(condition) {
            return condition;
        }
        if let Some(&(tried, focused)) = terms.focused.get(&condition)
            && (tried.low <= first && last <= tried.high)
        {
            return focused;
        }
        // Nodes grow as states are found, so more values are tried than this one has.
        let Domain { low, high, .. } = self.domains[self.order[level as usize]];
        let low = first.saturating_sub_unsigned(length).max(low).min(first);
        let tried = Domain { level, low, high: last.saturating_add_unsigned(length).min(high).max(last) };
        let focused = self.as_range(condition, tried).unwrap_or(condition);
        self.relations.terms.focused.insert(condition, (tried, focused));
        focused
    }

    /// The condition as bounds on its variable, if it has a value throughout `tried` and holds in one stretch.
    fn as_range(&mut self, condition: Term, tried: Domain) -> Option<Term> {
        let program = Program::new(&self.relations.terms.expression(condition)?);
        let mut truths = vec![0.0; tried.high.abs_diff(tried.low) as usize + 1];
        let value = |offset: usize| f64::from(tried.low) + offset as f64;
        let load = |_, offset: usize, column: &mut [f64]| {
            column.iter_mut().zip(offset..).for_each(|(out, offset)| *out = value(offset));
            Ok(())
        };
        self.forest.work += COMPILING + truths.len() as u64;
        program.run(&load, &mut truths).ok()?.is_none().then_some(())?;
        let Some(first) = truths.iter().position(|&truth| truth != 0.0) else { return Some(Term::FALSE) };
        let last = truths.iter().rposition(|&truth| truth != 0.0)?;
        (!truths[first..last].contains(&0.0)).then_some(())?;
        let low = if first == 0 { f64::MIN } else { value(first) };
        let high = if last + 1 == truths.len() { f64::MAX } else { value(last) };
        let variable = self.relations.terms.variable(Domain { low: i32::MIN, high: i32::MAX, ..tried });
        Some(self.relations.terms.between(variable, low, high))
    }
}

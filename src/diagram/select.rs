//! The states that satisfy a condition.

use super::Diagram;
use super::forest::{Edge, Node};
use super::tables::{Map, map_bytes};
use super::term::{Domain, Term};
use crate::error::Result;
use crate::expr::Expr;

impl Diagram {
    /// The members of `set` in which `condition` holds.
    pub(super) fn select(&mut self, condition: Term, set: Node) -> Result<Node> {
        let selected = self.select_below(condition, set, &mut Map::default());
        self.borrowed_bytes = 0;
        selected
    }

    /// Like `select`, but a member in which `condition` has no value is an error.
    pub(super) fn select_expression(&mut self, condition: &Expr, set: Node) -> Result<Node> {
        let term = self.compile(condition);
        let undefined = self.relations.terms.undefined(term);
        match self.select(undefined, set)? {
            Node::EMPTY => self.select(term, set),
            faulty => Err(self.no_value("a condition", condition, faulty)),
        }
    }

    fn select_below(&mut self, condition: Term, node: Node, known: &mut Map<(Term, Node), Node>) -> Result<Node> {
        let condition = self.focus_condition(condition, node);
        if !condition.is_open() {
            return Ok(if condition.value().is_some_and(|value| value != 0.0) { node } else { Node::EMPTY });
        }
        if let Some(&selected) = known.get(&(condition, node)) {
            return Ok(selected);
        }
        let (level, base) = (self.forest.level(node), self.forest.pending.len());
        for position in 0..self.forest.width(node) {
            let edge = self.forest.edge(node, position);
            let rest = self.relations.terms.bind(condition, level, edge.value);
            let child = self.select_below(rest, edge.child, known)?;
            self.forest.push(edge.value, child);
            self.forest.work += 1;
            self.tick()?;
        }
        let selected = self.forest.finish(base);
        known.insert((condition, node), selected);
        self.borrowed_bytes = map_bytes(known);
        Ok(selected)
    }

    /// Every valuation within the variables' domains in which `condition` holds.
    pub(super) fn satisfying(&mut self, condition: Term) -> Result<Node> {
        let set = self.satisfying_below(condition, 0, &mut Map::default());
        self.borrowed_bytes = 0;
        set
    }

    fn satisfying_below(&mut self, condition: Term, level: u32, known: &mut Map<(Term, u32), Node>) -> Result<Node> {
        if !condition.is_open() && condition.value().is_none_or(|value| value == 0.0) {
            return Ok(Node::EMPTY);
        }
        let Some(&variable) = self.order.get(level as usize) else { return Ok(Node::END) };
        if let Some(&set) = known.get(&(condition, level)) {
            return Ok(set);
        }
        // A range may be huge, so it is halved until the condition no longer depends on the value.
        let (mut parts, mut kept) = (vec![self.domains[variable]], Vec::new());
        while let Some(part) = parts.pop() {
            let within = self.relations.terms.variable(part);
            let rest = self.relations.terms.replace(condition, level, within);
            if self.relations.terms.top(rest) == level {
                let middle = ((i64::from(part.low) + i64::from(part.high)) >> 1) as i32;
                parts.extend([Domain { low: middle + 1, ..part }, Domain { high: middle, ..part }]);
                continue;
            }
            let child = self.satisfying_below(rest, level + 1, known)?;
            kept.extend((child != Node::EMPTY).then_some((part.low..=part.high, child)));
            self.borrowed_bytes = map_bytes(known) + size_of_val(&kept[..]);
            self.forest.work += 8;
            self.tick()?;
        }
        // A variable that the condition leaves free over a huge range is refused at once.
        let count: u64 = kept.iter().map(|(values, _)| u64::from(values.end().abs_diff(*values.start())) + 1).sum();
        drop(self.context.memory.reserve(2 * count * size_of::<Edge>() as u64, "the set of initial states")?);
        let base = self.forest.pending.len();
        for (value, child) in kept.into_iter().flat_map(|(values, child)| values.map(move |value| (value, child))) {
            self.forest.push(value, child);
            self.forest.work += 1;
            self.tick()?;
        }
        let set = self.forest.finish(base);
        known.insert((condition, level), set);
        self.borrowed_bytes = map_bytes(known);
        Ok(set)
    }
}

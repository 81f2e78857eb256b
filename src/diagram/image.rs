//! Successors and predecessors of sets, and backward saturation within a set (Zhao and Ciardo
//! 2009, Symbolic CTL model checking of asynchronous systems using constrained saturation).

use super::Diagram;
use super::actions::Schedule;
use super::forest::Node;
use super::relation::Relation;
use super::tables::{Map, map_bytes};
use crate::error::Result;
use std::collections::BinaryHeap;

/// Stands for every event that begins at the node in hand or below it.
pub(super) const ANY_EVENT: Relation = Relation::DEAD;

#[derive(Default)]
pub(super) struct Memo {
    after: Map<(Relation, Node), Node>,
    before: Map<(Relation, Node, Node), Node>,
    leading: Map<(Relation, Node, Node), Node>,
    closures: Map<(Node, Node), Node>,
}

impl Memo {
    pub fn bytes(&self) -> usize {
        map_bytes(&self.after) + map_bytes(&self.before) + map_bytes(&self.leading) + map_bytes(&self.closures)
    }
}

impl Diagram {
    /// Calls `visit` with each value that `relation` can write from an edge of `node`, and with
    /// what is then left of it.
    pub(super) fn for_each_way(
        &mut self,
        schedule: &Schedule,
        relation: Relation,
        (node, position): (Node, usize),
        visit: &mut dyn FnMut(&mut Self, i32, Relation) -> Result<()>,
    ) -> Result<()> {
        let (level, edge) = (self.forest.level(node), self.forest.edge(node, position));
        let fresh = schedule.starting(level, edge.value).take_while(|_| relation == ANY_EVENT);
        for relation in fresh.map(|start| start.relation).chain([relation]) {
            for step in &self.steps(relation, level, edge)? {
                let next = self.focus(step.next.relation, edge.child);
                if relation == ANY_EVENT || !next.is_dead() {
                    visit(self, step.to, next.relation)?;
                }
            }
        }
        self.tick()
    }

    /// The states that `relation` leads to from `node`.
    pub(super) fn after(&mut self, schedule: &Schedule, relation: Relation, node: Node) -> Result<Node> {
        if relation == Relation::DONE {
            return Ok(node);
        }
        if let Some(&image) = self.images.after.get(&(relation, node)) {
            return Ok(image);
        }
        let base = self.forest.pending.len();
        for position in 0..self.forest.width(node) {
            let child = self.forest.edge(node, position).child;
            self.for_each_way(schedule, relation, (node, position), &mut |diagram, to, next| {
                let image = diagram.after(schedule, next, child)?;
                diagram.forest.push(to, image);
                Ok(())
            })?;
        }
        let image = self.forest.finish_unsorted(base);
        self.images.after.insert((relation, node), image);
        Ok(image)
    }

    /// The members of `from` that `relation` leads into `to`.
    pub(super) fn before(&mut self, schedule: &Schedule, relation: Relation, from: Node, to: Node) -> Result<Node> {
        if relation == Relation::DONE || to == Node::EMPTY {
            return Ok(self.forest.intersection(from, to));
        }
        if let Some(&sources) = self.images.before.get(&(relation, from, to)) {
            return Ok(sources);
        }
        let sources = self.gather(schedule, relation, from, to, Self::before)?;
        self.images.before.insert((relation, from, to), sources);
        Ok(sources)
    }

    /// One level of `before`, with `below` for the rest.
    fn gather(
        &mut self,
        schedule: &Schedule,
        relation: Relation,
        from: Node,
        to: Node,
        below: fn(&mut Self, &Schedule, Relation, Node, Node) -> Result<Node>,
    ) -> Result<Node> {
        let base = self.forest.pending.len();
        for position in 0..self.forest.width(from) {
            let (edge, mut sources) = (self.forest.edge(from, position), Node::EMPTY);
            self.for_each_way(schedule, relation, (from, position), &mut |diagram, value, next| {
                if sources != edge.child {
                    let more = below(diagram, schedule, next, edge.child, diagram.forest.child(to, value))?;
                    sources = diagram.forest.union(sources, more);
                }
                Ok(())
            })?;
            self.forest.push(edge.value, sources);
        }
        Ok(self.forest.finish(base))
    }

    /// `goal`, and the members of `within` from which the events at this level and below lead to
    /// it without leaving `within`.
    pub(super) fn saturate_backward(&mut self, schedule: &Schedule, within: Node, goal: Node) -> Result<Node> {
        if within == Node::EMPTY || goal == Node::EMPTY || within == goal {
            return Ok(goal);
        }
        if let Some(&closure) = self.images.closures.get(&(within, goal)) {
            return Ok(closure);
        }
        let base = self.forest.pending.len();
        for position in 0..self.forest.width(goal) {
            let edge = self.forest.edge(goal, position);
            let child = self.saturate_backward(schedule, self.forest.child(within, edge.value), edge.child)?;
            self.forest.push(edge.value, child);
        }
        let below_saturated = self.forest.finish(base);
        let closure = self.close_backward(schedule, within, below_saturated)?;
        self.images.closures.insert((within, goal), closure);
        Ok(closure)
    }

    /// `before`, saturated.
    fn leading(&mut self, schedule: &Schedule, relation: Relation, within: Node, to: Node) -> Result<Node> {
        if relation == Relation::DONE || to == Node::EMPTY {
            let sources = self.forest.intersection(within, to);
            return self.saturate_backward(schedule, within, sources);
        }
        if let Some(&sources) = self.images.leading.get(&(relation, within, to)) {
            return Ok(sources);
        }
        let sources = self.gather(schedule, relation, within, to, Self::leading)?;
        let sources = self.close_backward(schedule, within, sources)?;
        self.images.leading.insert((relation, within, to), sources);
        Ok(sources)
    }

    /// `saturate_backward` for a node whose children are saturated.
    fn close_backward(&mut self, schedule: &Schedule, within: Node, goal: Node) -> Result<Node> {
        let level = self.forest.level(within);
        if goal == Node::EMPTY || goal == within || schedule.is_idle(level) {
            return Ok(goal);
        }
        if let Some(&closure) = self.images.closures.get(&(within, goal)) {
            return Ok(closure);
        }
        let mut arrivals = Vec::new();
        for position in 0..self.forest.width(within) {
            self.for_each_way(schedule, ANY_EVENT, (within, position), &mut |diagram, to, next| {
                let edge = diagram.forest.edge(within, position);
                arrivals.extend(Some((to, edge, next)).filter(|_| next != ANY_EVENT));
                Ok(())
            })?;
        }
        arrivals.sort_unstable_by_key(|&(to, ..)| to);
        let mut children: Map<_, _> = self.forest.edges(goal).iter().map(|edge| (edge.value, edge.child)).collect();
        let mut queue: BinaryHeap<_> = children.iter().map(|(&v, &c)| (self.forest.size(c).to_bits(), v, c)).collect();
        let held_bytes = size_of_val(&arrivals[..]) + 32 * self.forest.width(within);
        self.borrowed_bytes += held_bytes;
        while let Some((_, value, target)) = queue.pop() {
            let first = arrivals.partition_point(|&(to, ..)| to < value);
            for &(_, edge, next) in arrivals[first..].iter().take_while(|&&(to, ..)| to == value) {
                let old = children.get(&edge.value).copied().unwrap_or(Node::EMPTY);
                if old == edge.child || children[&value] != target {
                    continue;
                }
                let sources = self.leading(schedule, next, edge.child, target)?;
                let new = self.forest.union(old, sources);
                if new != old {
                    children.insert(edge.value, new);
                    queue.push((self.forest.size(new).to_bits(), edge.value, new));
                }
                self.forest.work += 1;
                self.tick()?;
            }
        }
        self.borrowed_bytes -= held_bytes;
        let base = self.forest.pending.len();
        children.into_iter().for_each(|(value, child)| self.forest.push(value, child));
        let closure = self.forest.finish_unsorted(base);
        self.images.closures.extend([((within, goal), closure), ((within, closure), closure)]);
        Ok(closure)
    }
}

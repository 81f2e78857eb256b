//! The operators of CTL on sets of reachable states. A deadlock follows itself for ever.

use super::actions::Schedule;
use super::forest::Node;
use super::image::ANY_EVENT;
use super::{Diagram, Reachable};
use crate::error::Result;
use crate::expr::Expr;

/// Every set that this hands out stays valid as long as it does.
pub struct Logic<'a> {
    pub(super) diagram: &'a mut Diagram,
    pub(super) schedule: Schedule,
    pub initial: Node,
    pub everywhere: Node,
    deadlocks: Option<Node>,
    held_before: usize,
}

impl Reachable {
    /// Its operations fail with `Error::Resources` once they have done this much work in all.
    pub fn logic(&mut self, allowance: u64) -> Logic<'_> {
        let diagram = &mut self.diagram;
        diagram.work_limit = diagram.forest.work.saturating_add(allowance);
        let (schedule, held_before) = (diagram.schedule(), diagram.held.len());
        Logic { diagram, schedule, initial: self.initial, everywhere: self.states, deadlocks: None, held_before }
    }
}

impl Drop for Logic<'_> {
    fn drop(&mut self) {
        let diagram = &mut *self.diagram;
        (diagram.work_limit, diagram.borrowed_bytes) = (u64::MAX, 0);
        diagram.held.truncate(self.held_before);
        diagram.forest.pending.clear();
        // It only gives memory back, and a later operation would find any shortage again.
        let _ = diagram.collect();
    }
}

impl Logic<'_> {
    pub(super) fn hold(&mut self, set: Node) -> Node {
        self.diagram.held.push(set);
        set
    }

    pub fn union(&mut self, a: Node, b: Node) -> Node {
        let set = self.diagram.forest.union(a, b);
        self.hold(set)
    }

    pub fn intersection(&mut self, a: Node, b: Node) -> Node {
        let set = self.diagram.forest.intersection(a, b);
        self.hold(set)
    }

    pub fn difference(&mut self, a: Node, b: Node) -> Node {
        let set = self.diagram.forest.difference(a, b);
        self.hold(set)
    }

    /// The members of `within` that satisfy a condition on the model's variables.
    pub fn satisfying(&mut self, condition: &Expr, within: Node) -> Result<Node> {
        let set = self.diagram.select_expression(condition, within)?;
        Ok(self.hold(set))
    }

    /// The states that no transition leaves, not even to themselves.
    pub fn deadlocks(&mut self) -> Result<Node> {
        if let Some(deadlocks) = self.deadlocks {
            return Ok(deadlocks);
        }
        let live = self.diagram.before(&self.schedule, ANY_EVENT, self.everywhere, self.everywhere)?;
        let deadlocks = self.difference(self.everywhere, live);
        Ok(*self.deadlocks.insert(deadlocks))
    }

    /// The members of `from` with a successor in `to`. The result is not held.
    fn stepping(&mut self, from: Node, to: Node) -> Result<Node> {
        let deadlocks = self.deadlocks()?;
        let moving = self.diagram.before(&self.schedule, ANY_EVENT, from, to)?;
        let forest = &mut self.diagram.forest;
        let staying = [from, to].into_iter().fold(deadlocks, |set, other| forest.intersection(set, other));
        Ok(forest.union(moving, staying))
    }

    /// `E [ X goal ]`.
    pub fn next(&mut self, goal: Node) -> Result<Node> {
        let set = self.stepping(self.everywhere, goal)?;
        Ok(self.hold(set))
    }

    /// `E [ stay U goal ]`.
    pub fn until(&mut self, stay: Node, goal: Node) -> Result<Node> {
        let within = self.union(stay, goal);
        let set = self.diagram.saturate_backward(&self.schedule, within, goal)?;
        Ok(self.hold(set))
    }

    /// `E [ G stay ]`.
    pub fn always(&mut self, mut stay: Node) -> Result<Node> {
        loop {
            let fewer = self.stepping(stay, stay)?;
            if self.hold(fewer) == std::mem::replace(&mut stay, fewer) {
                return Ok(stay);
            }
            self.diagram.look_around()?;
            self.diagram.held.pop();
        }
    }
}

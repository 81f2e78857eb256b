//! Paths that show why a formula holds.

use super::forest::Node;
use super::image::ANY_EVENT;
use super::logic::Logic;
use crate::error::Result;

/// States in order, each by variable.
pub struct Walk {
    pub states: Vec<Vec<i32>>,
    /// If it goes on for ever: the position that follows the last.
    pub loops_to: Option<usize>,
}

/// How a breadth-first search ended.
enum Search {
    Found(Vec<Vec<i32>>),
    /// With the states that it reached last.
    Exhausted(Node),
}

impl Logic<'_> {
    fn one_of(&mut self, set: Node) -> (Vec<i32>, Node) {
        let state = self.diagram.example(set);
        let alone = self.diagram.singleton(&state);
        (state, self.hold(alone))
    }

    fn successors(&mut self, set: Node) -> Result<Node> {
        let next = self.diagram.after(&self.schedule, ANY_EVENT, set)?;
        Ok(self.hold(next))
    }

    fn search(&mut self, from: Node, through: Node, goal: Node) -> Result<Search> {
        // The states within each distance. These have smaller diagrams than the rings between.
        let (mut balls, mut ball) = (Vec::new(), from);
        let mut hit = loop {
            let forest = &mut self.diagram.forest;
            let (hit, open) = (forest.intersection(ball, goal), forest.intersection(ball, through));
            if hit != Node::EMPTY {
                break hit;
            }
            let next = self.diagram.after(&self.schedule, ANY_EVENT, open)?;
            let larger = self.union(ball, next);
            if larger == ball {
                return Ok(Search::Exhausted(self.difference(ball, balls.last().copied().unwrap_or(Node::EMPTY))));
            }
            balls.push(std::mem::replace(&mut ball, larger));
            self.diagram.look_around()?;
        };
        let mut states = Vec::new();
        loop {
            let (state, alone) = self.one_of(hit);
            states.push(state);
            let Some(ball) = balls.pop() else { break };
            let sources = self.diagram.before(&self.schedule, ANY_EVENT, ball, alone)?;
            hit = self.diagram.forest.intersection(sources, through);
        }
        states.reverse();
        Ok(Search::Found(states))
    }

    /// A shortest path from `from` to `goal` whose other states lie in `through`.
    pub fn shortest_walk(&mut self, from: Node, through: Node, goal: Node) -> Result<Option<Walk>> {
        if goal == Node::EMPTY {
            return Ok(None);
        }
        Ok(match self.search(from, through, goal)? {
            Search::Found(states) => Some(Walk { states, loops_to: None }),
            Search::Exhausted(_) => None,
        })
    }

    /// One step into `goal`, from a set all of whose members can take one.
    pub fn one_step(&mut self, from: Node, goal: Node) -> Result<Walk> {
        let (first, alone) = self.one_of(from);
        let next = self.successors(alone)?;
        let second = match self.intersection(next, goal) {
            Node::EMPTY => first.clone(),
            next => self.diagram.example(next),
        };
        Ok(Walk { states: vec![first, second], loops_to: None })
    }

    /// An endless path from `from` that stays in `within`: to the nearest deadlock, or to a cycle.
    pub fn endless_walk(&mut self, from: Node, within: Node) -> Result<Option<Walk>> {
        let deadlocks = self.deadlocks()?;
        let ends = self.intersection(deadlocks, within);
        if let Some(walk) = self.shortest_walk(from, within, ends)? {
            return Ok(Some(Walk { loops_to: Some(walk.states.len() - 1), ..walk }));
        }
        let endless = self.always(within)?;
        let mut candidates = self.intersection(from, endless);
        // Every candidate has a successor in `endless`, so it is on a cycle or has more states
        // ahead of it than the next candidate has.
        while candidates != Node::EMPTY {
            let (_, alone) = self.one_of(candidates);
            let next = self.successors(alone)?;
            let next = self.intersection(next, endless);
            let ahead = self.search(next, endless, alone)?;
            match ahead {
                Search::Found(cycle) => return self.lasso(from, endless, cycle),
                Search::Exhausted(farthest) => {
                    let farthest = self.intersection(farthest, endless);
                    candidates = if farthest == Node::EMPTY { next } else { farthest };
                }
            }
        }
        Ok(None)
    }

    fn lasso(&mut self, from: Node, through: Node, mut cycle: Vec<Vec<i32>>) -> Result<Option<Walk>> {
        let on_cycle = cycle.iter().fold(Node::EMPTY, |set, state| {
            let alone = self.diagram.singleton(state);
            self.diagram.forest.union(set, alone)
        });
        self.hold(on_cycle);
        let Some(Walk { mut states, .. }) = self.shortest_walk(from, through, on_cycle)? else { return Ok(None) };
        let entry = states.pop().and_then(|entry| cycle.iter().position(|state| *state == entry));
        cycle.rotate_left(entry.unwrap_or(0));
        let loops_to = Some(states.len());
        states.extend(cycle);
        Ok(Some(Walk { states, loops_to }))
    }
}

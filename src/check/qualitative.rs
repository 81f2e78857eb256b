//! What the graph decides: whether a probability is above zero, and CTL.

use super::checker::Checker;
use super::task::{Bracket, Paths};
use super::values::Truth;
use crate::engine::{Direction, StateSet};
use crate::error::Result;
use crate::graph;
use crate::prism::properties::Operator;

impl Checker<'_> {
    /// Where `Possible`, `Exists` or `Recurrent` holds.
    pub fn qualitative(&mut self, operator: usize) -> Result<Truth> {
        let sets = match self.operator(operator) {
            Operator::Possible(path) => self.paths(path)?.map(|paths| self.possible(&paths))?,
            Operator::Exists(path) => self.paths(path)?.map(|paths| self.exists(&paths))?,
            other => {
                let recurrent = graph::closed_classes(self.engine, None)?.recurrent;
                Bracket::rising(self.truth(other.operands()[0])?, |holds| holds).map(|holds| {
                    let mut visited = self.copy(&holds)?;
                    visited.intersect(&recurrent);
                    self.reaching(visited, None)
                })?
            }
        };
        Ok(match sets {
            Bracket::Exactly(set) => Truth::decided(set),
            Bracket::Between(surely, possibly) => Truth::between(surely, possibly),
        })
    }

    /// The states where `test(exit rate, self-loop rate)` holds.
    pub fn states_with(&self, test: fn(f64, f64) -> bool) -> Result<StateSet> {
        let mut set = self.engine.state_set()?;
        self.engine.scan_own(Direction::Forward, |tile| {
            let passing = tile.columns().filter(|&state| test(tile.exit_rate(state), tile.self_loop(state)));
            passing.for_each(|state| set.insert(state));
            Ok(())
        })?;
        self.engine.unite(&mut set).map(|()| set)
    }

    /// The states that can follow themselves, as a deadlock does.
    pub fn looping(&self) -> Result<StateSet> {
        self.states_with(|exit, self_loop| exit == 0.0 || self_loop > 0.0)
    }

    fn reaching(&self, mut goal: StateSet, through: Option<&StateSet>) -> Result<StateSet> {
        graph::reach_backward(self.engine, &mut goal, through)?;
        Ok(goal)
    }

    /// Where the paths have a positive probability. Any finite path can be taken in any time.
    fn possible(&self, paths: &Paths) -> Result<StateSet> {
        let (stay, goal, window, negated) = match paths {
            Paths::Until { stay, goal, window, negated } => (&**stay, &**goal, window, *negated),
            Paths::Next(goal) => {
                let mut before = self.looping()?;
                before.intersect(goal);
                before.unite(&graph::predecessors(self.engine, goal)?);
                return Ok(before);
            }
        };
        let mut at_start = match (negated, window.end) {
            (false, end) if end == window.start => self.copy(goal)?,
            (false, _) => self.reaching(self.copy(goal)?, Some(stay))?,
            (true, f64::INFINITY) => self.outside(&graph::decide_until(self.engine, Some(stay), goal)?.surely)?,
            // The chain may linger outside the goal until it is too late.
            (true, _) => self.outside(goal)?,
        };
        if !window.late {
            return Ok(at_start);
        }
        if negated {
            at_start.unite(&self.outside(stay)?);
        } else {
            at_start.intersect(stay);
        }
        self.reaching(at_start, Some(stay))
    }

    /// Where there is such a path. It differs from `possible` by the paths that circle for ever
    /// among states that they could leave, which have probability zero.
    fn exists(&self, paths: &Paths) -> Result<StateSet> {
        let Paths::Until { stay, goal, negated: true, .. } = paths else { return self.possible(paths) };
        let unfinished = self.outside(goal)?;
        let mut failing = self.failures(stay, goal)?;
        failing.unite(&graph::endless(self.engine, &unfinished, &self.looping()?)?);
        self.reaching(failing, Some(&unfinished))
    }

    /// The states where `stay U goal` has failed.
    pub fn failures(&self, stay: &StateSet, goal: &StateSet) -> Result<StateSet> {
        let mut failed = self.outside(stay)?;
        failed.subtract(goal);
        Ok(failed)
    }
}

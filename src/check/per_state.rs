//! Numerical operators from every state at once.

use super::checker::Checker;
use super::task::{self, Bracket, Paths, Task};
use crate::analysis::{Enclosure, Question, drift};
use crate::engine::{StateSet, Vector};
use crate::error::Result;
use crate::graph;

impl Checker<'_> {
    /// Lower and upper bounds on an operator in every state.
    pub fn per_state(&mut self, operator: usize) -> Result<[Vector; 2]> {
        let Some(tasks) = self.tasks(operator)? else {
            let (mut lower, mut upper) = (self.engine.vector()?, self.engine.vector()?);
            self.overwrite([&mut lower, &mut upper], &self.engine.state_set()?, [f64::NEG_INFINITY, f64::INFINITY])?;
            return Ok([lower, upper]);
        };
        let solve = |task| {
            let Enclosure { lower, upper, shortfall, method } = self.enclosure(&task)?;
            self.record(operator, method, shortfall);
            Ok([lower, upper])
        };
        Ok(match tasks.map(solve)? {
            Bracket::Exactly(bounds) => bounds,
            Bracket::Between([lower, _], [_, upper]) => [lower, upper],
        })
    }

    fn enclosure(&self, task: &Task) -> Result<Enclosure> {
        let (engine, goal) = (self.engine, self.goal);
        let accumulated = |quantity, inside: &StateSet| {
            let function = self.function(quantity);
            drift::until_exit_per_state(engine, inside, Question::Accumulates(function.measure()), goal)
        };
        match task {
            Task::Path(Paths::Next(target)) => {
                super::next::per_state(self.backward()?, engine.matrix().drift(), target)
            }
            Task::Path(Paths::Until { stay, goal: target, window, negated }) => {
                drift::until_per_state(engine, self.backward()?, task::until(stay, target, *window, *negated), goal)
            }
            Task::LongRun(quantity) => drift::long_run_per_state(engine, self.function(quantity).measure(), goal),
            Task::Timed(reading, time, quantity) => {
                let function = self.function(quantity);
                drift::transient_per_state(engine, self.backward()?, *time, *reading, function.measure(), goal)
            }
            Task::Total(quantity) => accumulated(quantity, &self.outside(&engine.state_set()?)?),
            Task::Reach(quantity, target) => {
                // From a state that surely reaches the target, so does every state before it.
                let surely = graph::decide_until(engine, None, target)?.surely;
                let mut inside = self.copy(&surely)?;
                inside.subtract(target);
                let mut enclosure = accumulated(quantity, &inside)?;
                self.overwrite([&mut enclosure.lower, &mut enclosure.upper], &surely, [f64::INFINITY; 2])?;
                Ok(enclosure)
            }
        }
    }

    /// Gives each vector its value in the states outside `kept`.
    fn overwrite(&self, vectors: [&mut Vector; 2], kept: &StateSet, values: [f64; 2]) -> Result<()> {
        self.engine.zip(vectors, [], |first, pieces, []| {
            for (piece, value) in pieces.into_iter().zip(values) {
                (first..).zip(piece).filter(|(state, _)| !kept.contains(*state)).for_each(|(_, entry)| *entry = value);
            }
            Ok(())
        })
    }
}

//! Ends the search for states that seem to have no end.
//!
//! No test can tell every such model from a finite one. So where no repeating sequence of events
//! proves it, a variable with no declared bound is given a limit, which declaring a range lifts.

use crate::context::Context;
use crate::diagram::refuse_if_endless;
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::model::{Action, Share, Start, System};
use std::sync::Arc;

/// The work at which a repeating sequence is first sought.
const FIRST_SUSPICION: u64 = 1 << 20;
/// The work after which the limit applies: a few seconds.
const PATIENCE: u64 = 1 << 27;
/// A variable may always grow to this many times the numbers that the model gives it.
const LEEWAY: f64 = 4.0;

pub struct Limit {
    context: Context,
    system: Arc<System>,
    suspect_at: u64,
    /// By variable: the value that is farthest from zero, among those seen on a side with no bound.
    records: Vec<i32>,
    /// The variables that have set a record since the last check.
    growing: Vec<usize>,
}

impl Limit {
    pub fn new(context: &Context, system: &Arc<System>) -> Self {
        let (records, growing) = (vec![0; system.ranges().len()], Vec::new());
        Self { context: context.clone(), system: system.clone(), suspect_at: FIRST_SUSPICION, records, growing }
    }

    /// Takes a least and a greatest value that each variable has in reachable states.
    pub fn note(&mut self, extremes: &[(i32, i32)]) {
        for (variable, (&(least, greatest), (low, high))) in extremes.iter().zip(self.system.ranges()).enumerate() {
            for value in
                [if low == i32::MIN { least.min(0) } else { 0 }, if high == i32::MAX { greatest.max(0) } else { 0 }]
            {
                if value.unsigned_abs() > self.records[variable].unsigned_abs() {
                    self.records[variable] = value;
                    self.growing.push(variable);
                }
            }
        }
    }

    /// Fails if the search, which has done this much work, should end.
    pub fn check(&mut self, work: u64) -> Result<()> {
        if work >= self.suspect_at {
            self.suspect_at = 4 * work;
            refuse_if_endless(&self.context, &self.system, work.min(PATIENCE))?;
        }
        let growing = std::mem::take(&mut self.growing);
        let Some(runaway) = (work > PATIENCE).then(|| self.runaway(growing.into_iter())).flatten() else {
            return Ok(());
        };
        Err(Error::Input(format!(
            "the state space may have no end: {runaway}; it still grows after the few seconds of search that such a \
             variable is allowed\ngive it a range or a capacity, which lifts this limit"
        )))
    }

    /// Adds a likely cause to an error for want of memory.
    pub fn explain(&self, error: Error) -> Error {
        let Some(runaway) = self.runaway(0..self.records.len()) else { return error };
        Error::Resources(format!("{error}\nthe state space may have no end: {runaway}"))
    }

    /// Describes the one of these variables that has gone farthest past its numbers, if any has.
    fn runaway(&self, variables: impl Iterator<Item = usize>) -> Option<String> {
        let scales = scales(&self.system);
        let excess = |&variable: &usize| f64::from(self.records[variable]).abs() / (LEEWAY * scales[variable]);
        let variable = variables.filter(|it| excess(it) > 1.0).max_by(|a, b| excess(a).total_cmp(&excess(b)))?;
        let name = &self.system.model.vocabulary.variables[variable].name;
        Some(format!("`{name}` has no declared bound and has reached {}", self.records[variable]))
    }
}

/// By variable, the size that the model's own numbers could explain: the sum of all initial values,
/// as tokens may gather in one place, and the largest number in what changes the variable.
fn scales(system: &System) -> Vec<f64> {
    let initial = match &system.model.start {
        Start::Satisfying(condition) => largest_number(system, condition),
        Start::Distribution(starts) => {
            starts.iter().map(|(state, _)| state.iter().map(|&value| f64::from(value).abs()).sum()).fold(0.0, f64::max)
        }
    };
    let mut scales = vec![initial + 1.0; system.ranges().len()];
    for action @ Action { shares, .. } in &system.actions {
        let rules = || shares.iter().flat_map(Share::rules);
        let guards = system.guards(action).iter().chain(rules().map(|rule| &rule.guard));
        let in_guards = guards.map(|guard| largest_number(system, guard)).fold(0.0, f64::max);
        let updates =
            rules().flat_map(|rule| &rule.updates).map(|(variable, new)| (*variable, largest_number(system, new)));
        for (variable, number) in system.changed(action).map(|variable| (variable, in_guards)).chain(updates) {
            scales[variable] = scales[variable].max(initial + number);
        }
    }
    scales
}

/// Among its constants, and the declared bounds of its variables.
fn largest_number(system: &System, expression: &Expr) -> f64 {
    let mut largest = match *expression {
        Expr::Constant(value) => value.abs(),
        Expr::Field(variable) => {
            let bounds =
                <[_; 2]>::from(system.range(variable)).into_iter().filter(|end| ![i32::MIN, i32::MAX].contains(end));
            bounds.map(|end| f64::from(end).abs()).fold(0.0, f64::max)
        }
        _ => 0.0,
    };
    expression.for_each_operand(&mut |operand| largest = largest.max(largest_number(system, operand)));
    largest
}

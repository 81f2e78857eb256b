//! Ends the search for states that seem to have no end.
//!
//! No test can tell every such model from a finite one. So where no repeating sequence of events
//! proves it, a variable with no declared bound is given a limit, which declaring a range lifts.

use crate::context::Context;
use crate::diagram::refuse_if_endless;
use crate::error::{Error, Result};
use crate::expr::{Binary, Expr};
use crate::model::{Action, Rule, Share, Start, System};
use std::sync::Arc;

/// The work at which a repeating sequence is first sought.
const FIRST_SUSPICION: u64 = 1 << 20;
/// The work after which the limit applies: a few seconds.
const PATIENCE: u64 = 1 << 27;
/// A variable may always grow to this many times the numbers that the model gives it.
const LEEWAY: f64 = 4.0;
/// A number that stops one variable is followed through this many others that it stops in turn.
const HANDOVERS: usize = 32;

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

/// By variable, the size that the model's own numbers could explain: its largest step, taken as often as the sum of all
/// initial values, since tokens may gather in one place, and the largest number that may stop the variable.
fn scales(system: &System) -> Vec<f64> {
    let count = system.ranges().len();
    let mut numbers = Numbers { system, stops: vec![0.0; count] };
    let initial = match &system.model.start {
        Start::Satisfying(condition) => numbers.largest(condition),
        Start::Distribution(starts) => {
            starts.iter().map(|(state, _)| state.iter().map(|&value| f64::from(value).abs()).sum()).fold(0.0, f64::max)
        }
    };
    let mut steps = vec![1.0; count];
    for (variable, new) in system.actions.iter().flat_map(rules).flat_map(|rule| &rule.updates) {
        steps[*variable] = numbers.largest(new).max(steps[*variable]);
    }
    for _ in 0..count.min(HANDOVERS) {
        system.actions.iter().for_each(|action| numbers.note_stops(action));
    }
    steps.into_iter().zip(numbers.stops).map(|(step, stop)| step * (initial + stop.max(1.0))).collect()
}

fn rules(action: &Action) -> impl Iterator<Item = &Rule> {
    action.shares.iter().flat_map(Share::rules)
}

struct Numbers<'a> {
    system: &'a System,
    /// By variable, the largest number known to bear on what changes it.
    stops: Vec<f64>,
}

impl Numbers<'_> {
    fn note_stops(&mut self, action: &Action) {
        let guards = self.system.guards(action).iter().chain(rules(action).map(|rule| &rule.guard));
        let in_rates = rules(action).map(|rule| self.cutting_off(&rule.rate));
        let stop = guards.map(|guard| self.largest(guard)).chain(in_rates).fold(0.0, f64::max);
        self.system.changed(action).for_each(|variable| self.stops[variable] = self.stops[variable].max(stop));
        for (variable, new) in rules(action).flat_map(|rule| &rule.updates) {
            self.stops[*variable] = self.largest(new).max(self.stops[*variable]);
        }
    }

    /// Among its constants and its variables' bounds. A variable with none stands for what may stop it.
    fn largest(&self, expression: &Expr) -> f64 {
        let mut largest = match *expression {
            Expr::Constant(value) => value.abs(),
            Expr::Field(variable) => {
                let is_open = |end| end == i32::MIN || end == i32::MAX;
                let size = |end| if is_open(end) { self.stops[variable] } else { f64::from(end).abs() };
                let (low, high) = self.system.range(variable);
                size(low).max(size(high))
            }
            _ => 0.0,
        };
        expression.for_each_operand(&mut |operand| largest = largest.max(self.largest(operand)));
        largest
    }

    /// `largest` in the differences and comparisons of a rate, by which it may become zero.
    fn cutting_off(&self, rate: &Expr) -> f64 {
        let cuts =
            |operator: Binary| operator.is_comparison() || matches!(operator, Binary::Subtract | Binary::IntSubtract);
        if matches!(rate, Expr::Chain(_, rest) if rest.iter().any(|&(operator, _)| cuts(operator))) {
            return self.largest(rate);
        }
        let mut largest = 0.0;
        rate.for_each_operand(&mut |operand| largest = self.cutting_off(operand).max(largest));
        largest
    }
}

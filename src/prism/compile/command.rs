//! Checked commands, and the factor that fires them.

use crate::context::Reservation;
use crate::error::{Error, Result};
use crate::expr::{Expr, Fault};
use crate::model::{Factor, Rule, Variable, show_valuation};
use crate::prism::source::Span;
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub(super) struct Command {
    pub guard: Expr,
    pub guard_span: Span,
    pub updates: Vec<Update>,
    /// The name of the module, if it is a copy: the spans then show the original.
    pub copy: Option<Span>,
}

#[derive(Clone)]
pub(super) struct Update {
    pub rate: Expr,
    pub rate_span: Span,
    /// By ascending variable.
    pub assignments: Vec<Assignment>,
}

#[derive(Clone)]
pub(super) struct Assignment {
    pub variable: usize,
    pub value: Expr,
    pub span: Span,
}

impl Update {
    fn writes(&self) -> Vec<usize> {
        self.assignments.iter().map(|assignment| assignment.variable).collect()
    }
}

impl Command {
    fn expressions(&self) -> impl Iterator<Item = &Expr> {
        let values = self.updates.iter().flat_map(|update| &update.assignments).map(|assignment| &assignment.value);
        std::iter::once(&self.guard).chain(self.updates.iter().map(|update| &update.rate)).chain(values)
    }

    /// The sum of its rates where it is enabled, and zero elsewhere.
    pub fn total_rate(&self) -> Expr {
        Expr::product([self.guard.clone(), Expr::sum(self.updates.iter().map(|update| update.rate.clone()))])
    }
}

/// What all of a model's factors have in common.
pub(super) struct Shared {
    pub variables: Vec<Variable>,
    pub _held: [Reservation; 2],
}

/// Commands of one module that race with each other.
pub(super) struct Commands {
    commands: Vec<Command>,
    reads: Vec<usize>,
    writes: Vec<usize>,
    shared: Arc<Shared>,
}

impl Commands {
    pub fn new(commands: Vec<Command>, shared: Arc<Shared>) -> Self {
        let updates = || commands.iter().flat_map(|command| &command.updates);
        let mut writers = BTreeMap::<usize, usize>::new();
        updates().flat_map(Update::writes).for_each(|variable| *writers.entry(variable).or_default() += 1);
        let mut reads = Expr::fields_of(commands.iter().flat_map(Command::expressions));
        let update_count = updates().count();
        reads.extend(writers.iter().filter(|(_, count)| **count < update_count).map(|(variable, _)| variable));
        reads.sort_unstable();
        reads.dedup();
        Self { commands, reads, writes: writers.into_keys().collect(), shared }
    }

    fn fire(&self, command: &Command, state: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> Result<()> {
        let evaluate = |expression: &Expr, span| {
            expression.evaluate(state).map_err(|fault| self.no_value(command, span, fault, state))
        };
        if evaluate(&command.guard, &command.guard_span)? == 0.0 {
            return Ok(());
        }
        let mut values = SmallVec::<[i32; 64]>::new();
        for update in &command.updates {
            let rate = evaluate(&update.rate, &update.rate_span)?;
            if rate == 0.0 {
                continue;
            }
            if !(rate > 0.0 && rate.is_finite()) {
                return Err(self.bad_rate(command, &update.rate_span, rate, state));
            }
            values.clear();
            let mut assignments = update.assignments.iter().peekable();
            for &variable in &self.writes {
                let Some(assignment) = assignments.next_if(|assignment| assignment.variable == variable) else {
                    values.push(state[variable]);
                    continue;
                };
                let value = evaluate(&assignment.value, &assignment.span)? as i32;
                let (low, high) = self.shared.variables[variable].range;
                if !(low..=high).contains(&value.into()) {
                    return Err(self.out_of_range(command, assignment, value, state));
                }
                values.push(value);
            }
            emit(rate, &values);
        }
        Ok(())
    }

    fn place(&self, command: &Command, state: &[i32]) -> String {
        let copy = command.copy.as_ref().map_or(String::new(), |name| format!(", as renamed in {}", name.quoted()));
        format!("in state {}{copy}", show_valuation(&self.shared.variables, state.iter().copied()))
    }

    #[cold]
    fn no_value(&self, command: &Command, span: &Span, fault: Fault, state: &[i32]) -> Error {
        span.error(format!("{} has no value {}: {fault}", span.quoted(), self.place(command, state)))
    }

    #[cold]
    fn bad_rate(&self, command: &Command, span: &Span, rate: f64, state: &[i32]) -> Error {
        let rule = if rate < 0.0 { "rates cannot be negative" } else { "rates must be finite numbers" };
        let place = self.place(command, state);
        span.error(format!("rate {} is {rate} {place}; {rule}, so tighten the guard or mend the rate", span.quoted()))
    }

    #[cold]
    fn out_of_range(&self, command: &Command, assignment: &Assignment, value: i32, state: &[i32]) -> Error {
        let Variable { name, range: (low, high), .. } = &self.shared.variables[assignment.variable];
        assignment.span.error(format!(
            "`{name}` would become {value}, outside its range [{low}..{high}], {}; tighten the guard or widen the range",
            self.place(command, state)
        ))
    }
}

impl Factor for Commands {
    fn reads(&self) -> &[usize] {
        &self.reads
    }

    fn writes(&self) -> &[usize] {
        &self.writes
    }

    fn moves(&self, state: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> Result<()> {
        self.commands.iter().try_for_each(|command| self.fire(command, state, emit))
    }

    fn rules(&self) -> Option<Vec<Rule>> {
        let rule = |command: &Command, update: &Update| Rule {
            guard: command.guard.clone(),
            rate: update.rate.clone(),
            updates: update.assignments.iter().map(|change| (change.variable, change.value.clone())).collect(),
        };
        Some(
            self.commands
                .iter()
                .flat_map(|command| command.updates.iter().map(|update| rule(command, update)))
                .collect(),
        )
    }
}

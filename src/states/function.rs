//! Labels and rewards as functions of a state's index.

use super::{StateFunction, States};
use crate::error::{Error, Result};
use crate::expr::{Expr, Program};
use crate::model::{Variable, show_valuation};

/// An expression's value in each state. One that is not a finite number is an error.
pub struct Evaluated<'a> {
    program: Program,
    states: &'a dyn States,
    subject: String,
    variables: &'a [Variable],
}

impl<'a> Evaluated<'a> {
    pub fn new(expression: &Expr, states: &'a dyn States) -> Self {
        Self { program: Program::new(expression), states, subject: "an expression".into(), variables: &[] }
    }

    /// Lets errors say what this is, such as `reward "cost"`, and name the state by its variables.
    pub fn described(self, subject: impl Into<String>, variables: &'a [Variable]) -> Self {
        Self { subject: subject.into(), variables, ..self }
    }
}

impl StateFunction for Evaluated<'_> {
    fn fill(&self, first: u64, out: &mut [f64]) -> Result<()> {
        let load = |field, offset, column: &mut [f64]| self.states.fill(field, first + offset as u64, column);
        let show = |offset| show_state(self.states, self.variables, first + offset as u64);
        if let Some((offset, fault)) = self.program.run(&load, out)? {
            return Err(Error::Input(format!("{} has no value in state {}: {fault}", self.subject, show(offset)?)));
        }
        // The first test has no early exit, so that it runs in vector lanes.
        if out.iter().fold(false, |found, value| found | !value.is_finite())
            && let Some(offset) = out.iter().position(|value| !value.is_finite())
        {
            let (subject, value) = (&self.subject, out[offset]);
            return Err(Error::Input(format!("{subject} is {value} in state {}; it must be finite", show(offset)?)));
        }
        Ok(())
    }
}

/// The values of the first `fields` fields in one state.
pub fn valuation(states: &dyn States, fields: usize, state: u64) -> Result<Vec<f64>> {
    if let Some(row) = states.row(state) {
        return Ok(row.into_iter().take(fields).map(f64::from).collect());
    }
    let mut values = vec![0.0; fields];
    for (field, value) in values.chunks_mut(1).enumerate() {
        states.fill(field, state, value)?;
    }
    Ok(values)
}

/// A state as the user knows it: by its name if it has one, and else as `(n=4, busy=true)`.
pub fn show_state(states: &dyn States, variables: &[Variable], state: u64) -> Result<String> {
    Ok(match states.name(state)? {
        Some(name) => name,
        None if variables.is_empty() => state.to_string(),
        None => show_valuation(variables, valuation(states, variables.len(), state)?),
    })
}

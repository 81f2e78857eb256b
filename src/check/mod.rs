//! Evaluates properties, with proved bounds.
//!
//! What is asked about the initial state goes forward, in batches that share a solution. Operators
//! inside others or in filters get a lower and an upper value for every state. A condition on those
//! holds surely in some states and possibly in more; each operator is monotone in its conditions,
//! so it is bounded by solving for both sets. While an answer is too wide, the precision is raised.

mod checker;
pub mod cut;
mod filter;
mod forward;
mod interval;
mod next;
mod per_state;
mod qualitative;
mod reduced;
pub mod symbolic;
mod task;
mod trace;
mod values;
mod verdict;

use crate::analysis::{Goal, Shortfall};
use crate::bounds::Bounds;
use crate::context::Context;
use crate::engine::{Engine, StateSet};
use crate::error::Result;
use crate::expr::Type;
use crate::model::Vocabulary;
use crate::prism::properties::StateNames;
use crate::prism::{Constants, Properties, PropertyList};
use crate::store::Store;
use checker::Checker;

/// The value of a property.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    /// A number, which may be infinite.
    Number(Bounds),
    /// The extremes over several initial states, or over the states of `filter(range, ...)`.
    Range {
        /// The least value.
        least: Bounds,
        /// The greatest value.
        greatest: Bounds,
    },
    /// Whether it holds in every initial state; `None` if the bounds do not decide it.
    Truth(Option<bool>),
}

impl Value {
    /// The bounds, if this is one number.
    pub fn number(self) -> Option<Bounds> {
        if let Self::Number(bounds) = self { Some(bounds) } else { None }
    }
}

/// A path from an initial state that shows why `E [...]` holds or why `A [...]` does not.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    /// The states in order, each by its variables, as `(n=4, busy=true)`.
    pub states: Vec<String>,
    /// If the path goes on for ever: the position in `states` that follows the last one.
    pub loops_to: Option<usize>,
}

/// What was found about one property.
#[derive(Clone, Debug, PartialEq)]
pub struct Outcome {
    /// The property's name, or else its text.
    pub name: String,
    /// Its value.
    pub value: Value,
    /// Why the value is undecided or less precise than asked, if it is.
    pub shortfall: Option<Shortfall>,
    /// The witness or counterexample of a CTL property.
    pub trace: Option<Trace>,
}

pub struct Checked {
    /// In the order of the properties.
    pub outcomes: Vec<Outcome>,
    /// The first numerical method that was used, or `graph` if none was.
    pub method: &'static str,
    /// Passes over the transposed matrix, which the caller's engine has not counted.
    pub backward_passes: u64,
}

/// Evaluates properties that were compiled for this chain. `engine` runs on the store's matrix.
pub fn check(engine: &Engine, store: &Store, properties: &Properties, goal: Goal) -> Result<Checked> {
    let mut checker = Checker::new(engine, store, properties, goal);
    checker.check_initial_label(&[])?;
    let outcomes = checker.outcomes()?;
    Ok(Checked { outcomes, method: checker.method.unwrap_or("graph"), backward_passes: checker.backward_passes() })
}

/// Whether `text` is the bare name of a label.
pub fn is_label(vocabulary: &Vocabulary, names: StateNames<'_>, text: &str) -> Result<bool> {
    Ok(matches!(text, "init" | "deadlock")
        || vocabulary.labels.iter().any(|label| label.name == text)
        || names(text)?.is_some())
}

/// Checks a condition before there is a chain: the bare name of a label, or any Boolean property.
pub fn compile_condition(
    context: &Context,
    vocabulary: &Vocabulary,
    names: StateNames<'_>,
    condition: &str,
) -> Result<Properties> {
    let mut list = PropertyList::new(context);
    if is_label(vocabulary, names, condition)? {
        list.select_label(condition);
    } else {
        list.select(condition)?;
    }
    let properties = list.compile(vocabulary, &Constants::new(), names)?;
    if properties.list[0].kind != Type::Bool {
        return Err(properties.list[0].span.error("this is a number, and a condition on states is needed"));
    }
    Ok(properties)
}

/// The states that satisfy a condition.
pub fn states_satisfying(engine: &Engine, store: &Store, condition: &str, goal: Goal) -> Result<StateSet> {
    let properties =
        compile_condition(engine.context(), &store.vocabulary, &|name| store.states.named(name), condition)?;
    let property = &properties.list[0];
    let mut checker = Checker::new(engine, store, &properties, goal);
    checker.check_initial_label(&[&property.value])?;
    loop {
        let truth = checker.truth(&property.value)?;
        if truth.is_decided() {
            return truth.surely.duplicate(engine.context());
        }
        if !checker.tighten(verdict::STEP) {
            return Err(property.span.error("in some states the value is too close to the bound to decide this"));
        }
    }
}

//! The one interface between front ends and the generator.

mod faults;
pub(crate) mod reduced;
mod system;
mod validity;

pub(crate) use faults::usable;
pub(crate) use system::{Action, Share, System};

use crate::error::{Error, Result};
use crate::expr::{Expr, Type};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// A chain given by its rules. A state is one `i32` per variable.
#[derive(Clone)]
pub struct Model {
    pub vocabulary: Vocabulary,
    pub start: Start,
    pub events: Vec<Event>,
}

/// The names that queries may use. It goes into the store with the matrix.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Vocabulary {
    /// Variable `i` is `Expr::Field(i)`. Fields after these have no name.
    pub variables: Vec<Variable>,
    /// Constants and formulas.
    pub definitions: Vec<Definition>,
    pub labels: Vec<Label>,
    pub rewards: Vec<Reward>,
}

impl Vocabulary {
    /// Such as `(n=4, busy=true)`.
    pub fn show_state(&self, state: &[i32]) -> String {
        show_valuation(&self.variables, state.iter().copied())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    /// `Bool` or `Int` in a model.
    pub kind: Type,
    /// The declared range, both ends included.
    pub range: (i64, i64),
    /// Variables of one module share a number: a hint for ordering and for local proofs.
    pub module: Option<usize>,
}

/// A state by its variables, as `(n=4, busy=true)`.
pub fn show_valuation(variables: &[Variable], values: impl IntoIterator<Item = impl Into<f64>>) -> String {
    let show = |(variable, value): (&Variable, f64)| match variable.kind {
        Type::Bool => format!("{}={}", variable.name, value != 0.0),
        Type::Int | Type::Real => format!("{}={value}", variable.name),
    };
    let parts: Vec<_> = variables.iter().zip(values.into_iter().map(Into::into)).map(show).collect();
    format!("({})", parts.join(", "))
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    pub kind: Type,
    pub value: Expr,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Label {
    pub name: String,
    pub holds: Expr,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reward {
    /// Empty if the structure has no name.
    pub name: String,
    /// Earned per unit of time in a state.
    pub state: Option<Expr>,
    /// Earned per unit of time by leaving a state: Σ rate × reward over its transitions.
    pub transition: Option<Expr>,
}

/// Where a model starts.
#[derive(Clone, Debug)]
pub enum Start {
    /// States with their probabilities: most often one state.
    Distribution(Vec<(Vec<i32>, f64)>),
    /// Every valuation within the variables' ranges that satisfies this.
    Satisfying(Expr),
}

/// Fires when every factor has a move: each combination of moves is a transition,
/// at the product of their rates. No two factors write the same variable.
#[derive(Clone)]
pub struct Event {
    pub name: String,
    /// Conditions that must all hold for it to fire. One with no value rules nothing out.
    /// They spare a factor with no rules from being asked about most states.
    pub guards: Vec<Expr>,
    pub factors: Vec<Arc<dyn Factor>>,
}

impl Event {
    /// False if a guard rules the state out.
    pub fn may_fire(&self, state: &[i32]) -> bool {
        self.guards.iter().all(|guard| guard.may_hold(state))
    }

    /// The fault of the model that this event shows in a state, if it shows one.
    pub fn fault(&self, state: &[i32]) -> Option<Error> {
        let mut fault = None;
        for factor in self.factors.iter().take_while(|_| self.may_fire(state)) {
            let mut moves = false;
            match factor.moves(state, &mut |_, _| moves = true) {
                Err(error) => fault = fault.or(Some(error)),
                Ok(()) if moves => {}
                Ok(()) => return None,
            }
        }
        fault
    }
}

/// One participant's share of an event, such as one command of a module.
pub trait Factor: Send + Sync {
    /// The variables that `moves` looks at, ascending.
    fn reads(&self) -> &[usize];
    /// The variables that a move assigns, ascending. One that a move may keep is also read.
    fn writes(&self) -> &[usize];
    /// Calls `emit` with the rate, positive and finite, and the new values of `writes`, for each
    /// move. Only the entries of `state` that `reads` names need be meaningful.
    ///
    /// An `Err` is the model's fault, such as a negative rate. It counts only in a reachable
    /// state where every other factor has a move or a fault; the generator then calls this again
    /// with that whole state, so the message should name the state by all of `state`.
    fn moves(&self, state: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> Result<()>;

    /// The same moves and faults as expressions, if they can be written so. The generator then
    /// works on these, which is far quicker, and calls `moves` only to word a fault.
    fn rules(&self) -> Option<Vec<Rule>> {
        None
    }
}

/// One move of a factor, made where `guard` holds and `rate` is positive.
///
/// The factor has a fault where `guard` has no value; where it holds and `rate` has no value, is
/// negative or is not finite; and where the move is made and an update has no value or leaves its
/// variable's range.
#[derive(Clone, Debug)]
pub struct Rule {
    pub guard: Expr,
    pub rate: Expr,
    /// Variables with their new values, which are integers. The others keep theirs.
    pub updates: Vec<(usize, Expr)>,
}

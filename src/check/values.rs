//! What is known about an operator or an expression in every state.

use super::interval::{self, truth_bounds};
use crate::bounds::Bounds;
use crate::engine::{Engine, StateSet, Vector};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::prism::Properties;
use crate::states::show_state;
use crate::store::Store;
use std::rc::Rc;

/// States that are evaluated together.
pub(super) const PIECE: u64 = 1024;

/// A condition in three-valued logic. `surely` lies within `possibly`.
#[derive(Clone)]
pub(super) struct Truth {
    pub surely: Rc<StateSet>,
    pub possibly: Rc<StateSet>,
}

impl Truth {
    pub fn decided(states: StateSet) -> Self {
        let states = Rc::new(states);
        Self { surely: states.clone(), possibly: states }
    }

    pub fn between(surely: StateSet, possibly: StateSet) -> Self {
        if surely == possibly {
            Self::decided(surely)
        } else {
            Self { surely: surely.into(), possibly: possibly.into() }
        }
    }

    pub fn is_decided(&self) -> bool {
        Rc::ptr_eq(&self.surely, &self.possibly)
    }

    pub fn at(&self, state: u64) -> Bounds {
        truth_bounds(self.surely.contains(state), self.possibly.contains(state))
    }
}

#[derive(Clone)]
pub(super) enum Values {
    Uniform(Bounds),
    Truth(Truth),
    /// Lower and upper bounds.
    Numbers(Rc<[Vector; 2]>),
}

impl Values {
    /// Whether a higher precision would leave it as it is, as far as that is cheap to tell.
    pub fn is_final(&self) -> bool {
        match self {
            Self::Uniform(value) => value.is_exact(),
            Self::Truth(truth) => truth.is_decided(),
            Self::Numbers(_) => false,
        }
    }

    pub fn fill(&self, engine: &Engine, first: u64, out: &mut [Bounds]) -> Result<()> {
        match self {
            Self::Uniform(value) => out.fill(*value),
            Self::Truth(truth) => out.iter_mut().zip(first..).for_each(|(out, state)| *out = truth.at(state)),
            Self::Numbers(vectors) => {
                let (mut lower, mut upper) = (vec![0.0; out.len()], vec![0.0; out.len()]);
                engine.read(&vectors[0], first, &mut lower)?;
                engine.read(&vectors[1], first, &mut upper)?;
                for (out, (lower, upper)) in out.iter_mut().zip(lower.into_iter().zip(upper)) {
                    *out = Bounds::between(lower, upper);
                }
            }
        }
        Ok(())
    }

    pub fn at(&self, engine: &Engine, state: u64) -> Result<Bounds> {
        let mut value = [Bounds::default()];
        self.fill(engine, state, &mut value)?;
        Ok(value[0])
    }
}

/// An expression with the values of its operators.
pub(super) struct Enclosed<'a> {
    pub engine: &'a Engine,
    pub store: &'a Store,
    pub expression: &'a Expr,
    /// By ascending field. The chain's own fields have no values here.
    pub fields: Vec<(usize, Option<Values>)>,
}

impl Enclosed<'_> {
    /// Visits the states of `among` (all, if absent), ascending, with the expression's value in each.
    pub fn for_each(&self, among: Option<&StateSet>, visit: &mut dyn FnMut(u64, Bounds)) -> Result<()> {
        let states = self.engine.states();
        let mut columns = Vec::new();
        for first in (0..states).step_by(PIECE as usize) {
            let piece = first..states.min(first + PIECE);
            let mut members = piece.clone().filter(|&state| among.is_none_or(|set| set.contains(state))).peekable();
            let Some(&first) = members.peek() else { continue };
            self.engine.context().check_cancelled()?;
            self.load(first, (piece.end - first) as usize, &mut columns)?;
            for state in members {
                visit(state, self.evaluate(&columns, first, state)?);
            }
        }
        Ok(())
    }

    pub fn at(&self, state: u64) -> Result<Bounds> {
        let mut columns = Vec::new();
        self.load(state, 1, &mut columns)?;
        self.evaluate(&columns, state, state)
    }

    /// Where the expression, a condition, holds.
    pub fn truth(&self) -> Result<Truth> {
        let (mut surely, mut possibly) = (self.engine.state_set()?, self.engine.state_set()?);
        self.for_each(None, &mut |state, value| {
            if value.lower != 0.0 {
                surely.insert(state);
            }
            if value.upper != 0.0 {
                possibly.insert(state);
            }
        })?;
        Ok(Truth::between(surely, possibly))
    }

    fn load(&self, first: u64, width: usize, columns: &mut Vec<Bounds>) -> Result<()> {
        columns.resize(self.fields.len() * width, Bounds::default());
        let mut own = vec![0.0; width];
        for ((field, values), column) in self.fields.iter().zip(columns.chunks_mut(width)) {
            if let Some(values) = values {
                values.fill(self.engine, first, column)?;
            } else {
                self.store.states.fill(*field, first, &mut own)?;
                column.iter_mut().zip(&own).for_each(|(out, &value)| *out = Bounds::exact(value));
            }
        }
        Ok(())
    }

    fn evaluate(&self, columns: &[Bounds], first: u64, state: u64) -> Result<Bounds> {
        let width = columns.len() / self.fields.len().max(1);
        let field = |field| {
            let column = self.fields.partition_point(|(other, _)| *other < field);
            (columns[column * width + (state - first) as usize], Properties::operator(field).is_some())
        };
        let cause = match interval::enclose(self.expression, &field) {
            Ok(value) if !value.lower.is_nan() => return Ok(value),
            Ok(_) => "it is not a number, like 0/0".into(),
            Err(fault) => fault.to_string(),
        };
        let state = show_state(&*self.store.states, &self.store.vocabulary.variables, state)?;
        Err(Error::Input(format!("a property has no value in state {state}: {cause}")))
    }
}

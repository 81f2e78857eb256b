//! A property's value over the initial states, refined until it is decided or precise enough.

use super::checker::{Checker, Start};
use super::interval::{ANYTHING, truth_bounds};
use super::values::Truth;
use super::{Outcome, Value};
use crate::analysis::Shortfall;
use crate::bounds::Bounds;
use crate::error::{Error, Result};
use crate::expr::{Expr, Type};
use crate::prism::Properties;
use crate::prism::properties::{Operator, Property, Reduction};
use crate::store::Initial;
use std::collections::BTreeSet;

/// The factor by which the precision is raised while an answer is too wide.
pub(super) const STEP: f64 = 1e-3;
/// Arithmetic on results adds their errors. Asking for this much more usually saves solving twice.
const HEADROOM: f64 = 0.25;

impl Checker<'_> {
    pub fn outcomes(&mut self) -> Result<Vec<Outcome>> {
        let list = &self.properties.list;
        if list.iter().any(|property| property.kind != Type::Bool && self.numerical(&property.value).is_none()) {
            self.tighten(HEADROOM);
        }
        let unknown = |property: &Property| Outcome {
            name: property.name.clone(),
            value: self.unknown(property),
            shortfall: Some(Shortfall::TimeLimit),
            trace: None,
        };
        let mut outcomes: Vec<_> = list.iter().map(unknown).collect();
        let mut pending: Vec<_> = (0..list.len()).collect();
        for round in 0.. {
            self.solve_together(pending.iter().map(|&index| &list[index].value))?;
            for index in std::mem::take(&mut pending) {
                if self.improve(&list[index], &mut outcomes[index])? {
                    pending.push(index);
                }
            }
            if round == 0 {
                in_time(self.print())?;
            }
            if pending.is_empty() || !self.tighten(STEP) {
                break;
            }
        }
        if self.engine.context().out_of_time() {
            pending.into_iter().for_each(|index| outcomes[index].shortfall = Some(Shortfall::TimeLimit));
        }
        Ok(outcomes)
    }

    /// Solves for all that properties ask about the initial state, so that they share the work.
    fn solve_together<'b>(&mut self, properties: impl Iterator<Item = &'b Expr>) -> Result<()> {
        let starts: Vec<_> = properties.filter_map(|value| Some((self.start(value)?, value))).collect();
        if let Some(&(start, _)) = starts.first() {
            let operators = starts.iter().flat_map(|(_, value)| Properties::operators_in(value)).collect();
            in_time(self.solve_forward(start, operators))?;
        }
        Ok(())
    }

    /// Evaluates a property at the present precision, and says whether a higher one may help.
    fn improve(&mut self, property: &Property, outcome: &mut Outcome) -> Result<bool> {
        let Some(value) = in_time(self.value(property))? else {
            outcome.shortfall = Some(Shortfall::TimeLimit);
            return Ok(false);
        };
        outcome.value = match (outcome.value, value) {
            (Value::Number(earlier), Value::Number(later)) => Value::Number(later.intersection(earlier)),
            (_, later) => later,
        };
        let obstacle = self.obstacle(&property.value);
        let is_settled = match outcome.value {
            Value::Truth(holds) => holds.is_some(),
            Value::Number(value) => {
                value.meets(self.wanted) || (obstacle.is_none() && self.is_plain_reward(&property.value))
            }
            Value::Range { least, greatest } => least.meets(self.wanted) && greatest.meets(self.wanted),
        };
        let may_improve = !is_settled && obstacle.is_none();
        outcome.shortfall = match (outcome.value, obstacle) {
            _ if is_settled => None,
            (Value::Truth(_), None | Some(Shortfall::Rounding)) => Some(self.too_close(&property.value)),
            (_, None | Some(Shortfall::Rounding)) if self.has_undecided_condition(&property.value) => {
                Some(self.too_close(&property.value))
            }
            (_, obstacle) => obstacle.or(Some(Shortfall::Rounding)),
        };
        if let Value::Truth(Some(holds)) = outcome.value {
            outcome.trace = in_time(self.trace(&property.value, holds))?.flatten();
        }
        Ok(may_improve)
    }

    fn value(&mut self, property: &Property) -> Result<Value> {
        let expression = &property.value;
        if let Some(Operator::Filter { reduction: Reduction::Range, .. }) = self.properties.lone_operator(expression) {
            let (_, value, states) = self.open_filter(Properties::operators_in(expression)[0])?;
            let totals = self.totals(value, &states)?;
            return Ok(Value::Range { least: totals.least, greatest: totals.greatest });
        }
        let value = if let Some(start) = self.start(expression) {
            self.value_from(start, expression)?
        } else if property.kind != Type::Bool && !self.spread().is_empty() {
            let (mut weights, mut mean) = (self.spread().iter().map(|(_, weight)| *weight), Bounds::default());
            self.for_each_in(expression, &Truth::decided(self.initial_states()?), &mut |_, value| {
                mean = mean + Bounds::exact(weights.next().unwrap_or(0.0)) * value;
            })?;
            mean
        } else {
            let totals = self.totals(expression, &Truth::decided(self.initial_states()?))?;
            if property.kind != Type::Bool {
                return Ok(Value::Range { least: totals.least, greatest: totals.greatest });
            }
            truth_bounds(totals.least.lower > 0.0, totals.least.upper > 0.0)
        };
        Ok(match property.kind {
            Type::Bool => Value::Truth(value.is_exact().then_some(value.lower != 0.0)),
            Type::Int | Type::Real => Value::Number(value),
        })
    }

    /// The one start that gives an expression's value, unless each initial state needs its own.
    fn start(&self, expression: &Expr) -> Option<Start> {
        let all_fields = |test: &dyn Fn(&Operator) -> bool| {
            let passes = |field| Properties::operator(field).is_some_and(|operator| test(self.operator(operator)));
            expression.fields().into_iter().all(passes)
        };
        let is_uniform = |operator: &Operator| matches!(operator, Operator::Filter { reduction, .. } if !matches!(reduction, Reduction::ArgMin | Reduction::ArgMax));
        let is_about_paths = |operator: &Operator| {
            !matches!(
                operator,
                Operator::Initial
                    | Operator::Deadlock
                    | Operator::State(_)
                    | Operator::Filter { .. }
                    | Operator::Exists(_)
            )
        };
        match &self.store.initial {
            Initial::Distribution(states) => match states[..] {
                [(state, 1.0)] => Some(Start::State(state)),
                _ => all_fields(&|operator| is_uniform(operator) || is_about_paths(operator)).then_some(Start::Spread),
            },
            Initial::Several(ranges) => {
                let mut states = ranges.iter().cloned().flatten();
                let first = states.next()?;
                (states.next().is_none() || all_fields(&is_uniform)).then_some(Start::State(first))
            }
        }
    }

    /// The numerical operator that is all of this expression.
    fn numerical(&self, expression: &Expr) -> Option<&Operator> {
        let operator = self.properties.lone_operator(expression);
        operator.filter(|operator| {
            matches!(operator, Operator::Probability(_) | Operator::LongRun(_) | Operator::Reward(..))
        })
    }

    /// Whether an analysis alone gave this value. For rewards of both signs it measures the
    /// precision against the mean absolute reward, which is not known here.
    fn is_plain_reward(&self, expression: &Expr) -> bool {
        matches!(self.numerical(expression), Some(Operator::Reward(..)))
            && self.start(expression).is_some()
            && !self.has_undecided_condition(expression)
    }

    /// What is known before anything is computed.
    fn unknown(&self, property: &Property) -> Value {
        match self.numerical(&property.value) {
            _ if property.kind == Type::Bool => Value::Truth(None),
            Some(Operator::Probability(_) | Operator::LongRun(_)) => Value::Number(Bounds::between(0.0, 1.0)),
            _ => Value::Number(ANYTHING),
        }
    }

    /// The operators in an expression, at any depth.
    fn operators_under(&self, expression: &Expr) -> impl Iterator<Item = usize> {
        let mut waiting = BTreeSet::from_iter(Properties::operators_in(expression));
        std::iter::from_fn(move || {
            let operator = waiting.pop_last()?;
            waiting.extend(self.operator(operator).operands().into_iter().flat_map(Properties::operators_in));
            Some(operator)
        })
    }

    /// Why an operator under an expression missed the present goal.
    fn obstacle(&self, expression: &Expr) -> Option<Shortfall> {
        self.operators_under(expression).find_map(|operator| self.shortfalls.get(&operator)).cloned()
    }

    fn has_undecided_condition(&self, expression: &Expr) -> bool {
        let mut operands = self.operators_under(expression).flat_map(|operator| self.operator(operator).operands());
        operands.any(|operand| self.known_truth(operand).is_some_and(|truth| !truth.is_decided()))
    }

    fn too_close(&self, expression: &Expr) -> Shortfall {
        let only = match Properties::operators_in(expression)[..] {
            [operator] if !self.has_undecided_condition(expression) => {
                self.start(expression).and_then(|start| self.from_start.get(&(start, operator)))
            }
            _ => None,
        };
        Shortfall::Stalled(match only {
            Some(Bounds { lower, upper, .. }) => {
                format!("the value is in [{lower:?}, {upper:?}], too close to the threshold to decide")
            }
            None => "in some states a value is too close to a threshold to decide".into(),
        })
    }
}

/// Nothing, if the time limit passed: the other properties keep what they have.
fn in_time<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(Error::TimeLimit) => Ok(None),
        other => other.map(Some),
    }
}

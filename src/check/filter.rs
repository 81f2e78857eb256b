//! Filters: one result from the values in a set of states.

use super::checker::{Checker, Start};
use super::interval::{ANYTHING, truth_bounds};
use super::values::{PIECE, Truth, Values};
use crate::bounds::Bounds;
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::prism::Properties;
use crate::prism::properties::{Operator, Reduction};
use crate::states::show_state;

/// For up to this many states, a forward analysis from each costs less than one for every state.
const FEW_STATES: u64 = 2;

pub(super) struct Totals {
    pub least: Bounds,
    pub greatest: Bounds,
    count: Bounds,
    /// Summed in two stages, so that the rounding error does not grow with the number of states.
    sums: [Bounds; 2],
}

impl Totals {
    /// Takes in the value of a state, which is in the set surely or only possibly.
    fn add(&mut self, value: Bounds, surely: bool) {
        let or = |neutral| if surely { value } else { value.hull(Bounds::exact(neutral)) };
        self.least = self.least.min(or(f64::INFINITY));
        self.greatest = self.greatest.max(or(f64::NEG_INFINITY));
        self.count = self.count + truth_bounds(surely, true);
        self.sums[0] = self.sums[0] + or(0.0);
        if (self.count.upper as u64).is_multiple_of(1 << 14) {
            self.sums = [Bounds::default(), self.sum()];
        }
    }

    fn sum(&self) -> Bounds {
        let sum = self.sums[0] + self.sums[1];
        if sum.lower.is_nan() || sum.upper.is_nan() { ANYTHING } else { sum }
    }
}

impl<'a> Checker<'a> {
    /// Visits the states that may be in a set, with an expression's value in each.
    pub fn for_each_in(&mut self, value: &Expr, states: &Truth, visit: &mut dyn FnMut(u64, Bounds)) -> Result<()> {
        if states.possibly.count() > FEW_STATES {
            return self.enclosed(value)?.for_each(Some(&states.possibly), visit);
        }
        for state in states.possibly.iter() {
            visit(state, self.value_from(Start::State(state), value)?);
        }
        Ok(())
    }

    pub fn totals(&mut self, value: &Expr, states: &Truth) -> Result<Totals> {
        let (least, greatest) = (Bounds::exact(f64::INFINITY), Bounds::exact(f64::NEG_INFINITY));
        let mut totals = Totals { least, greatest, count: Bounds::default(), sums: Default::default() };
        self.for_each_in(value, states, &mut |state, value| totals.add(value, states.surely.contains(state)))?;
        Ok(totals)
    }

    /// A filter's reduction, operand and states. Refuses a set of states that does not suit it.
    pub fn open_filter(&mut self, operator: usize) -> Result<(Reduction, &'a Expr, Truth)> {
        use Reduction::*;
        let (Operator::Filter { reduction, value, states, .. }, span) = &self.properties.operators[operator] else {
            unreachable!("the operator is a filter");
        };
        let states = self.truth(states)?;
        if states.possibly.is_empty() && matches!(reduction, Min | Max | Average | First | Range | State) {
            return Err(span.error("no state satisfies this filter's condition"));
        }
        if *reduction == State && states.surely.count() > 1 {
            let count = states.surely.count();
            return Err(
                span.error(format!("this filter needs one state and has {count}; ask for `min`, `max` or `avg`"))
            );
        }
        Ok((*reduction, value, states))
    }

    pub fn filter(&mut self, operator: usize) -> Result<Values> {
        use Reduction::*;
        let (reduction, value, mut states) = self.open_filter(operator)?;
        if reduction == First {
            self.check_order(operator, &states)?;
            states = self.first(&states)?;
        }
        if let Some(weight) = self.store.vocabulary.weight().filter(|_| matches!(reduction, Count | Sum | Average)) {
            let sum = self.totals(&Expr::product([value.clone(), weight.clone()]), &states)?.sum();
            let count = if reduction == Average { self.totals(weight, &states)?.sum() } else { Bounds::exact(1.0) };
            return Ok(Values::Uniform(sum / count.within(1.0, f64::INFINITY)));
        }
        if reduction == Count && states.is_decided() && Properties::operators_in(value).is_empty() {
            let count =
                self.truth(&Expr::all([self.operator(operator).operands()[1].clone(), value.clone()]))?.surely.count();
            return Ok(Values::Uniform(Bounds::exact(count as f64)));
        }
        let totals = self.totals(value, &states)?;
        let Totals { least, greatest, count, .. } = totals;
        Ok(Values::Uniform(match reduction {
            Min => least,
            Max => greatest,
            ForAll => truth_bounds(least.lower > 0.0, least.upper > 0.0),
            Exists => truth_bounds(greatest.lower > 0.0, greatest.upper > 0.0),
            Count | Sum => totals.sum(),
            Average => (totals.sum() / count.within(1.0, f64::INFINITY)).within(least.lower, greatest.upper),
            First | State if count == Bounds::exact(1.0) => least,
            ArgMin | ArgMax => return self.extreme_states(value, &states, &totals, reduction).map(Values::Truth),
            First | State | Range | Print | PrintAll => Bounds::between(least.lower, greatest.upper),
        }))
    }

    /// Visits the states in the user's order for as long as `visit` returns true.
    fn in_user_order(&self, visit: &mut dyn FnMut(u64) -> Result<bool>) -> Result<()> {
        let mut states = Vec::new();
        for first in (0..self.engine.states()).step_by(PIECE as usize) {
            self.engine.context().check_cancelled()?;
            states.resize(PIECE.min(self.engine.states() - first) as usize, 0);
            self.store.states.in_user_order(first, &mut states)?;
            for &state in &states {
                if !visit(state)? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// The states that may be the first of a set.
    fn first(&self, states: &Truth) -> Result<Truth> {
        let mut candidates = self.engine.state_set()?;
        self.in_user_order(&mut |state| {
            if states.possibly.contains(state) {
                candidates.insert(state);
            }
            Ok(!states.surely.contains(state))
        })?;
        Ok(if candidates.count() == 1 {
            Truth::decided(candidates)
        } else {
            Truth::between(self.engine.state_set()?, candidates)
        })
    }

    /// Bounds cannot prove a tie, so a computed value within the precision of the extreme counts as one.
    fn extreme_states(&mut self, value: &Expr, states: &Truth, totals: &Totals, reduction: Reduction) -> Result<Truth> {
        let sign = |value: Bounds| if reduction == Reduction::ArgMin { value } else { -value };
        let mut limit = sign(if reduction == Reduction::ArgMin { totals.least } else { totals.greatest });
        if !Properties::operators_in(value).is_empty() && !limit.is_exact() {
            limit = limit + Bounds::exact(self.wanted) * limit.abs().within(0.0, f64::MAX);
        }
        let (mut surely, mut possibly) = (self.engine.state_set()?, self.engine.state_set()?);
        self.for_each_in(value, states, &mut |state, value| {
            if sign(value).lower <= limit.upper {
                possibly.insert(state);
            }
            if sign(value).upper <= limit.lower && states.surely.contains(state) {
                surely.insert(state);
            }
        })?;
        Ok(Truth::between(surely, possibly))
    }

    /// Sends the values of every `print` and `printall` filter to the observer.
    pub fn print(&mut self) -> Result<()> {
        for (operator, _) in &self.properties.operators {
            let Operator::Filter {
                reduction: reduction @ (Reduction::Print | Reduction::PrintAll),
                value,
                kind,
                states,
            } = operator
            else {
                continue;
            };
            let (states, values) = (self.truth(states)?.possibly, self.enclosed(value)?);
            self.in_user_order(&mut |state| {
                let value = states.contains(state).then(|| values.at(state)).transpose()?;
                if let Some(value) =
                    value.filter(|value| *reduction == Reduction::PrintAll || *value != Bounds::exact(0.0))
                {
                    let text = match kind {
                        Type::Bool if value.is_exact() => (value.lower != 0.0).to_string(),
                        Type::Bool => "undecided".into(),
                        Type::Int | Type::Real => value.to_string(),
                    };
                    let name = show_state(&*self.store.states, &self.store.vocabulary.variables, state)?;
                    self.engine.context().notice(&format!("{name}: {text}"));
                }
                Ok(true)
            })?;
        }
        Ok(())
    }
}

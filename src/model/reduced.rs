//! What a reduced chain records among its definitions, under names that nobody can write.
//!
//! A variable that it keeps only in part is a definition that stands for a field with no name. That
//! field has the value in one of the states that were lumped, so only the kept parts may read it.

use super::{Definition, Vocabulary};
use crate::expr::{Expr, Type};

const PART: &str = "#part";
const WEIGHT: &str = "#weight";
const STARTS: &str = "#starts";
const REWARD: &str = "#reward";

/// What a reduction forgets unless one of its properties needs it.
#[derive(Clone, Copy)]
pub(crate) enum Loss {
    /// How many states were lumped into each.
    Counts,
    /// Which states are initial, since some were lumped with others.
    Initial,
    /// Which states come first for the user.
    Order,
}

impl Loss {
    const ALL: [Self; 3] = [Self::Counts, Self::Initial, Self::Order];

    fn record(self) -> &'static str {
        match self {
            Self::Counts => "#uncounted",
            Self::Initial => "#mixed",
            Self::Order => "#unordered",
        }
    }

    /// Why a property that needs it is refused.
    pub fn refusal(self) -> String {
        let lost = match self {
            Self::Counts => "how many states each of its own stands for",
            Self::Initial => "its initial states apart from the others",
            Self::Order => "the order of the original's states",
        };
        format!("the chain was reduced, and does not keep {lost}; reduce the original with this property too")
    }
}

impl Definition {
    /// Records an expression that has one value in all the states that were lumped into one.
    pub(crate) fn kept_part(value: Expr) -> Self {
        Self { name: PART.into(), kind: Type::Real, value }
    }

    /// Records how many states were lumped into each.
    pub(crate) fn weight(value: Expr) -> Self {
        Self { name: WEIGHT.into(), kind: Type::Real, value }
    }

    pub(crate) fn lost(loss: Loss) -> Self {
        Self { name: loss.record().into(), kind: Type::Bool, value: true.into() }
    }

    /// Records how many initial states were lumped into each.
    pub(crate) fn starts(value: Expr) -> Self {
        Self { name: STARTS.into(), kind: Type::Real, value }
    }

    /// Records the number that the next reward structure had.
    pub(crate) fn reward_number(number: usize) -> Self {
        Self { name: REWARD.into(), kind: Type::Int, value: Expr::Constant(number as f64) }
    }

    /// Whether it is one that the user wrote, and not such a record.
    pub(crate) fn is_written(&self) -> bool {
        ![PART, WEIGHT, STARTS, REWARD].into_iter().chain(Loss::ALL.map(Loss::record)).any(|name| name == self.name)
    }
}

impl Vocabulary {
    /// How many of the original states each one stands for, if that was kept.
    pub(crate) fn weight(&self) -> Option<&Expr> {
        self.recorded(WEIGHT).next()
    }

    pub(crate) fn has_lost(&self, loss: Loss) -> bool {
        self.recorded(loss.record()).next().is_some()
    }

    /// How many of the original initial states each one stands for, if that is not the same for all.
    pub(crate) fn starts(&self) -> Option<&Expr> {
        self.recorded(STARTS).next()
    }

    fn recorded(&self, name: &'static str) -> impl Iterator<Item = &Expr> {
        self.definitions.iter().filter(move |it| it.name == name).map(|it| &it.value)
    }

    /// The number by which properties know each reward structure. Reducing a chain does not change it.
    pub(crate) fn reward_numbers(&self) -> Vec<usize> {
        let mut recorded = self.recorded(REWARD).filter_map(Expr::as_constant);
        (1..=self.rewards.len()).map(|place| recorded.next().map_or(place, |number| number as usize)).collect()
    }

    /// A variable of which this expression needs more than was kept.
    pub(crate) fn lost_variable(&self, expression: &Expr) -> Option<&str> {
        let parts: Vec<_> = self.recorded(PART).collect();
        if parts.is_empty() { None } else { self.lost_beside(&parts, expression) }
    }

    fn lost_beside(&self, parts: &[&Expr], expression: &Expr) -> Option<&str> {
        if parts.contains(&expression) {
            return None;
        }
        let mut operands = Vec::new();
        expression.for_each_operand(&mut |operand| operands.push(operand));
        for &part in parts {
            // A part may be some operands of a conjunction or disjunction, or the start of a chain.
            match (part, expression) {
                (Expr::All(some), Expr::All(all)) | (Expr::Any(some), Expr::Any(all))
                    if some.iter().all(|operand| all.contains(operand)) =>
                {
                    operands.retain(|operand| !some.contains(operand));
                }
                (Expr::Chain(first, start), Expr::Chain(same, rest)) if first == same && rest.starts_with(start) => {
                    operands.drain(..operands.len().saturating_sub(rest.len() - start.len()));
                }
                _ => {}
            }
        }
        match expression {
            Expr::Field(field) if *field >= self.variables.len() => {
                self.definitions.iter().find(|it| it.is_written() && it.value == *expression).map(|it| it.name.as_str())
            }
            _ => operands.into_iter().find_map(|operand| self.lost_beside(parts, operand)),
        }
    }
}

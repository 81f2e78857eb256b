//! Refuses what a reduced chain would answer otherwise than the original.

use super::checker::Checker;
use super::values::Truth;
use crate::error::Result;
use crate::expr::Expr;
use crate::model::reduced::Loss;
use crate::prism::Properties;
use crate::prism::properties::{Operator, Reduction};

impl Checker<'_> {
    /// Where initial states were lumped with others, `"init"` can only say where to start.
    /// `conditions` are wanted in every state, as the operands of most operators are.
    pub fn check_initial_label(&self, conditions: &[&Expr]) -> Result<()> {
        use Reduction::*;
        let Some(initial) = self.mixed_initial_label() else { return Ok(()) };
        let only_starts_there = |operator: &Operator| match operator {
            Operator::Filter { reduction: Count | Sum | Average | ArgMin | ArgMax, .. } => false,
            Operator::Filter { states, .. } => states.conjuncts().contains(&Expr::Field(Properties::field(initial))),
            _ => false,
        };
        let others = self.properties.operators.iter().filter(|(operator, _)| !only_starts_there(operator));
        let mut everywhere = others.flat_map(|(operator, _)| operator.operands()).chain(conditions.iter().copied());
        if everywhere.any(|operand| Properties::operators_in(operand).contains(&initial)) {
            return Err(self.properties.operators[initial].1.error(Loss::Initial.refusal()));
        }
        Ok(())
    }

    /// For `filter(first, ...)` over these states. A block's place is that of its first state, initial or not.
    pub fn check_order(&self, filter: usize, states: &Truth) -> Result<()> {
        let (operator, span) = &self.properties.operators[filter];
        let is_asked = |initial: usize| Properties::operators_in(operator.operands()[1]).contains(&initial);
        let loss = if self.mixed_initial_label().is_some_and(is_asked) { Loss::Initial } else { Loss::Order };
        if states.possibly.count() > 1 && self.store.vocabulary.has_lost(loss) {
            return Err(span.error(loss.refusal()));
        }
        Ok(())
    }

    /// The operator of `"init"`, if the properties use it and it holds in too many states.
    fn mixed_initial_label(&self) -> Option<usize> {
        let initial = self.properties.operators.iter().position(|(operator, _)| *operator == Operator::Initial);
        initial.filter(|_| self.store.vocabulary.has_lost(Loss::Initial))
    }
}

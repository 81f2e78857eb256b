//! What the generator needs to be true of a model. The front ends see to it; callers may not.

use super::{Event, Factor, Model, Start};
use crate::error::{Error, Result};
use crate::expr::Expr;

/// How far initial probabilities may sum from 1 by rounding.
const ROUNDING: f64 = 1e-9;

impl Model {
    /// Refuses a model whose parts do not fit together.
    pub(crate) fn validate(&self) -> Result<()> {
        let variables = &self.vocabulary.variables;
        let refuse = |cause: String| Err(Error::Input(format!("the model is malformed: {cause}")));
        if let Some(variable) = variables.iter().find(|variable| variable.range.0 > variable.range.1) {
            return refuse(format!("the range of `{}` is empty", variable.name));
        }
        let rewards = self.vocabulary.rewards.iter().flat_map(|reward| reward.state.iter().chain(&reward.transition));
        let labels = self.vocabulary.labels.iter().map(|label| &label.holds);
        let definitions = self.vocabulary.definitions.iter().map(|definition| &definition.value);
        if let Some(flaw) = unknown(&Expr::fields_of(rewards.chain(labels).chain(definitions)), variables.len()) {
            return refuse(format!("a reward, label or definition {flaw}"));
        }
        let start_flaw = match &self.start {
            Start::Satisfying(condition) => unknown(&condition.fields(), variables.len()),
            Start::Distribution(starts) if starts.is_empty() => Some("has no state"),
            Start::Distribution(starts) if starts.iter().any(|(state, _)| state.len() != variables.len()) => {
                Some("has a state without exactly one value for each variable")
            }
            Start::Distribution(starts) if !starts.iter().all(|(_, chance)| *chance >= 0.0 && chance.is_finite()) => {
                Some("has a probability that is negative or not finite")
            }
            Start::Distribution(starts) => {
                let total: f64 = starts.iter().map(|(_, chance)| chance).sum();
                ((total - 1.0).abs() > ROUNDING).then_some("has probabilities that do not sum to 1")
            }
        };
        if let Some(flaw) = start_flaw {
            return refuse(format!("its start {flaw}"));
        }
        let flawed = self.events.iter().find_map(|event| Some((&event.name, event.flaw(variables.len())?)));
        flawed.map_or(Ok(()), |(name, flaw)| refuse(format!("event `{name}` {flaw}")))
    }
}

impl Event {
    fn flaw(&self, variables: usize) -> Option<&'static str> {
        if self.factors.is_empty() {
            return Some("has no factor");
        }
        let mut written: Vec<_> = self.factors.iter().flat_map(|factor| factor.writes()).collect();
        written.sort_unstable();
        if written.windows(2).any(|pair| pair[0] == pair[1]) {
            return Some("writes a variable twice");
        }
        let of_factor = |factor: &dyn Factor| {
            let lists = [factor.reads(), factor.writes()];
            if !lists.iter().all(|list| list.is_sorted_by(|a, b| a < b)) {
                return Some("has a factor whose variables do not ascend");
            }
            lists.iter().find_map(|list| unknown(list, variables)).or_else(|| undeclared(factor))
        };
        unknown(&Expr::fields_of(&self.guards), variables).or_else(|| self.factors.iter().find_map(|f| of_factor(&**f)))
    }
}

fn unknown(ascending: &[usize], variables: usize) -> Option<&'static str> {
    ascending.last().filter(|&&last| last >= variables).map(|_| "uses a variable that does not exist")
}

fn undeclared(factor: &dyn Factor) -> Option<&'static str> {
    let rules = factor.rules()?;
    let updates = || rules.iter().flat_map(|rule| &rule.updates);
    let expressions = rules.iter().flat_map(|rule| [&rule.guard, &rule.rate]).chain(updates().map(|update| &update.1));
    let fits = Expr::fields_of(expressions).iter().all(|variable| factor.reads().binary_search(variable).is_ok())
        && updates().all(|(variable, _)| factor.writes().binary_search(variable).is_ok());
    (!fits).then_some("has a rule that uses a variable which its factor does not list")
}

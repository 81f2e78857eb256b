//! What the generator needs to be true of a model. The front ends see to it; callers may not.

use super::{Event, Factor, Model, Start};
use crate::error::{Error, Result};
use crate::expr::Expr;

impl Model {
    /// Refuses a model whose parts do not fit together.
    pub(crate) fn validate(&self) -> Result<()> {
        let variables = &self.vocabulary.variables;
        let refuse = |cause: String| Err(Error::Input(format!("the model is malformed: {cause}")));
        if let Some(variable) = variables.iter().find(|variable| variable.range.0 > variable.range.1) {
            return refuse(format!("the range of `{}` is empty", variable.name));
        }
        let start_flaw = match &self.start {
            Start::Satisfying(condition) => unknown(&condition.fields(), variables.len()),
            Start::Distribution(starts) if starts.is_empty() => Some("has no state"),
            Start::Distribution(starts) if starts.iter().any(|(state, _)| state.len() != variables.len()) => {
                Some("has a state without exactly one value for each variable")
            }
            Start::Distribution(starts) => {
                let is_probability = |(_, chance): &(_, f64)| *chance >= 0.0 && chance.is_finite();
                (!starts.iter().all(is_probability)).then_some("has a probability that is negative or not finite")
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

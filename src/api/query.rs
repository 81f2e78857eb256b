//! Which measures an analysis reports.

use super::Chain;
use crate::analysis::{Goal, Measure};
use crate::check;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::formats::tabulated;
use crate::model::{Label, Vocabulary};
use crate::prism;
use crate::states::{Evaluated, StateFunction};
use crate::store::Store;

const BUILT_IN_LABELS: [&str; 2] = ["init", "deadlock"];

/// What an analysis reports.
///
/// By default that is every label and reward structure, or each variable's mean if the chain has neither.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    measures: Option<Vec<String>>,
    pub(super) distribution: bool,
}

impl Query {
    /// The default measures, and no distribution.
    pub fn new() -> Self {
        Self::default()
    }

    /// No measures until some are added.
    pub fn empty() -> Self {
        Self { measures: Some(Vec::new()), ..Self::default() }
    }

    /// Asks for a label, a reward structure, a condition such as `n>3`, or an expression such as `n*n`,
    /// in place of the default measures.
    pub fn measure(mut self, name_or_expression: impl Into<String>) -> Self {
        self.measures.get_or_insert_default().push(name_or_expression.into());
        self
    }

    /// Whether to give a value for every state too.
    pub fn distribution(self, distribution: bool) -> Self {
        Self { distribution, ..self }
    }
}

pub(super) fn own_labels(vocabulary: &Vocabulary) -> impl Iterator<Item = &Label> {
    vocabulary.labels.iter().filter(|label| !BUILT_IN_LABELS.contains(&label.name.as_str()))
}

/// A structure with no name goes by its number, as in `R{2}`.
pub(super) fn reward_name(vocabulary: &Vocabulary, index: usize) -> String {
    match vocabulary.rewards[index].name.as_str() {
        "" => format!("reward {}", vocabulary.reward_numbers()[index]),
        name => name.into(),
    }
}

/// Named measures, checked before the chain is built.
pub(super) struct Measures(Vec<(String, Meaning)>);

enum Meaning {
    Condition(Expr),
    Number(Expr),
    /// A condition that takes more than a state's variables, such as `"deadlock"`. Its name is its text.
    Formula,
}

impl Measures {
    pub(super) fn resolve(context: &Context, chain: &Chain, query: &Query) -> Result<Self> {
        let vocabulary = chain.vocabulary();
        let resolve = |text: &String| Ok((text.clone(), Meaning::of(context, chain, text)?));
        Ok(Self(match &query.measures {
            Some(chosen) => chosen.iter().map(resolve).collect::<Result<_>>()?,
            None if chain.has_measures() => {
                let labels = own_labels(vocabulary).map(|label| (label.name.clone(), Meaning::label(label)));
                let reward = |index| (reward_name(vocabulary, index), Meaning::reward(vocabulary, index));
                labels.chain((0..vocabulary.rewards.len()).map(reward)).collect()
            }
            None => {
                let mean = |(field, variable): (usize, &crate::Variable)| match variable.kind {
                    Type::Bool => (variable.name.clone(), Meaning::Condition(Expr::Field(field))),
                    Type::Int | Type::Real => (variable.name.clone(), Meaning::Number(Expr::Field(field))),
                };
                vocabulary.variables.iter().enumerate().map(mean).collect()
            }
        }))
    }

    /// One measure, which is 1 where `text` holds.
    pub(super) fn condition(context: &Context, chain: &Chain, text: &str) -> Result<Self> {
        Ok(Self(vec![(text.into(), Meaning::condition(context, chain, text)?)]))
    }

    /// The one measure, if it is a condition on the variables.
    pub(super) fn only_condition(&self) -> Option<&Expr> {
        if let [(_, Meaning::Condition(holds))] = &self.0[..] { Some(holds) } else { None }
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.0.iter().map(|(name, _)| name.clone()).collect()
    }

    /// Names for results that could be taken for probabilities, and are times.
    pub(super) fn accumulated_names(&self) -> Vec<String> {
        let name = |(name, meaning): &(String, Meaning)| match meaning {
            Meaning::Number(_) => name.clone(),
            Meaning::Condition(_) | Meaning::Formula => format!("time in {name}"),
        };
        self.0.iter().map(name).collect()
    }

    /// Lends the measures to `analyse` as functions of the state.
    pub(super) fn with<T>(
        &self,
        (store, engine, goal): (&Store, &Engine, Goal),
        analyse: impl FnOnce(&[Measure<'_>]) -> Result<T>,
    ) -> Result<T> {
        // Thousands of states at a time make up for the walk to each variable.
        let is_short = store.matrix.states() <= self.0.len() as u64;
        let store = &*tabulated(engine.context(), store, if is_short { self.0.len() } else { 0 })?;
        let mut functions: Vec<Box<dyn StateFunction + '_>> = Vec::new();
        for (name, meaning) in &self.0 {
            functions.push(match meaning {
                Meaning::Condition(value) | Meaning::Number(value) => Box::new(
                    Evaluated::new(value, &*store.states).described(format!("`{name}`"), &store.vocabulary.variables),
                ),
                Meaning::Formula => Box::new(check::states_satisfying(engine, store, name, goal)?),
            });
        }
        let measures = functions.iter().zip(&self.0).map(|(function, (_, meaning))| Measure {
            function: &**function,
            indicator: !matches!(meaning, Meaning::Number(_)),
        });
        analyse(&measures.collect::<Vec<_>>())
    }
}

impl Meaning {
    fn label(label: &Label) -> Self {
        Self::Condition(label.holds.clone())
    }

    fn reward(vocabulary: &Vocabulary, index: usize) -> Self {
        let reward = &vocabulary.rewards[index];
        Self::Number(Expr::sum(reward.state.iter().chain(&reward.transition).cloned()))
    }

    fn of(context: &Context, chain: &Chain, text: &str) -> Result<Self> {
        let vocabulary = chain.vocabulary();
        if !check::is_label(vocabulary, &|name| chain.state_named(name), text)? {
            let is_named = |index: &usize| reward_name(vocabulary, *index) == text.trim_matches('"');
            if let Some(index) = (0..vocabulary.rewards.len()).find(is_named) {
                return Ok(Self::reward(vocabulary, index));
            }
            if let Ok(value) = prism::expression(context, "measure", text, vocabulary, Type::Real) {
                return Ok(Self::Number(value));
            }
            if text == "time" {
                return Ok(Self::Number(Expr::Constant(1.0)));
            }
        }
        Self::condition(context, chain, text)
    }

    fn condition(context: &Context, chain: &Chain, text: &str) -> Result<Self> {
        let formula = check::compile_condition(context, chain.vocabulary(), &|name| chain.state_named(name), text)?;
        Ok(if formula.operators.is_empty() { Self::Condition(formula.list[0].value.clone()) } else { Self::Formula })
    }
}

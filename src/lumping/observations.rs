//! What must be equal in states that are lumped, beside their rates.

use crate::error::Result;
use crate::expr::Expr;
use crate::model::{Label, Vocabulary};
use crate::prism::Properties;
use crate::prism::properties::Operator;
use crate::states::{Evaluated, StateFunction};
use crate::store::Store;

/// A function of the state.
pub(super) struct Observation<'a> {
    /// Such as `label "full"`.
    pub name: String,
    pub function: Box<dyn StateFunction + 'a>,
    /// Whether it is a reward, so that values that differ by rounding are equal.
    pub is_reward: bool,
}

impl<'a> Observation<'a> {
    pub fn exact(store: &'a Store, name: String, value: &Expr) -> Self {
        let function = Evaluated::new(value, &*store.states).described(name.clone(), &store.vocabulary.variables);
        Self { name, function: Box::new(function), is_reward: false }
    }

    pub fn label(store: &'a Store, label: &Label) -> Self {
        Self::exact(store, format!("label \"{}\"", label.name), &label.holds)
    }

    /// What a reward structure pays for being in a state, and for leaving it.
    pub fn reward(store: &'a Store, index: usize) -> [Self; 2] {
        let reward = &store.vocabulary.rewards[index];
        let name = if reward.name.is_empty() { (index + 1).to_string() } else { format!("\"{}\"", reward.name) };
        let parts = [("reward", &reward.state), ("rate of transition reward", &reward.transition)];
        parts.map(|(kind, value)| Self {
            is_reward: true,
            ..Self::exact(store, format!("{kind} {name}"), value.as_ref().unwrap_or(&Expr::Constant(0.0)))
        })
    }

    pub fn at(&self, state: u64) -> Result<f64> {
        let mut value = [0.0];
        self.function.fill(state, &mut value)?;
        Ok(value[0])
    }
}

/// What a reduction keeps. The lists are ascending indices into the vocabulary's.
#[derive(Default)]
pub struct Kept {
    pub variables: Vec<usize>,
    pub labels: Vec<usize>,
    pub rewards: Vec<usize>,
    /// States of a matrix file whose names are used as labels.
    pub states: Vec<u64>,
    /// Whether initial states stay apart from the others.
    pub initial: bool,
}

impl Kept {
    /// Every label and reward structure.
    pub fn everything(vocabulary: &Vocabulary) -> Self {
        let labels = (0..vocabulary.labels.len()).collect();
        Self { labels, rewards: (0..vocabulary.rewards.len()).collect(), ..Self::default() }
    }

    /// What some properties use. They are compiled with a field in place of each label, because a
    /// label's own condition would look like a use of its variables.
    pub fn used_by(vocabulary: &Vocabulary, compile: &dyn Fn(&Vocabulary) -> Result<Properties>) -> Result<Self> {
        const FIRST_LABEL: usize = 1 << 29;
        let mut opaque = vocabulary.clone();
        opaque.labels.iter_mut().zip(FIRST_LABEL..).for_each(|(label, field)| label.holds = Expr::Field(field));
        let properties = compile(&opaque)?;
        let operators = || properties.operators.iter().map(|(operator, _)| operator);
        let expressions =
            operators().flat_map(Operator::operands).chain(properties.list.iter().map(|property| &property.value));
        let mut kept = Self::default();
        for field in Expr::fields_of(expressions).into_iter().filter(|&field| Properties::operator(field).is_none()) {
            match field.checked_sub(FIRST_LABEL) {
                Some(label) => kept.labels.push(label),
                None => kept.variables.push(field),
            }
        }
        for operator in operators() {
            match *operator {
                Operator::Reward(index, _) => kept.rewards.extend(index),
                Operator::State(state) => kept.states.push(state),
                Operator::Initial => kept.initial = true,
                _ => {}
            }
        }
        kept.rewards.sort_unstable();
        kept.rewards.dedup();
        Ok(kept)
    }
}

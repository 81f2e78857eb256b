//! What a reduction keeps.

use crate::error::Result;
use crate::expr::{Expr, Unary};
use crate::model::Vocabulary;
use crate::prism::Properties;
use crate::prism::properties::{Operator, Reduction};

/// The field that stands for the first label. No chain has this many of its own.
const FIRST_LABEL: usize = 1 << 29;

/// The lists of indices ascend, and are into the vocabulary's.
#[derive(Default)]
pub struct Kept {
    /// Those whose every value matters.
    pub variables: Vec<usize>,
    pub labels: Vec<usize>,
    pub rewards: Vec<usize>,
    /// Expressions over other variables too, in which a label is its `label_field`.
    pub parts: Vec<Expr>,
    /// States of a matrix file whose names are used as labels.
    pub states: Vec<u64>,
    /// Whether initial states stay apart from the others.
    pub initial: bool,
    /// Whether a filter counts, sums or averages over states.
    pub weights: bool,
    /// Whether a filter asks for the first of some states.
    pub order: bool,
}

/// The field that stands for a label. Its own condition would look like a use of its variables.
pub(super) fn label_field(vocabulary: &Vocabulary, label: usize) -> usize {
    match vocabulary.labels[label].holds {
        Expr::Field(field) if field >= vocabulary.variables.len() => field,
        _ => FIRST_LABEL + label,
    }
}

/// One of `Kept::parts`, over the chain's own fields.
pub(super) fn with_labels(vocabulary: &Vocabulary, part: &Expr) -> Expr {
    part.substitute(&|field| {
        field.checked_sub(FIRST_LABEL).map_or(Expr::Field(field), |label| vocabulary.labels[label].holds.clone())
    })
}

impl Kept {
    /// Every label and reward structure.
    pub fn everything(vocabulary: &Vocabulary) -> Self {
        let labels = (0..vocabulary.labels.len()).collect();
        Self { labels, rewards: (0..vocabulary.rewards.len()).collect(), ..Self::default() }
    }

    /// What some properties use.
    pub fn used_by(vocabulary: &Vocabulary, compile: &dyn Fn(&Vocabulary) -> Result<Properties>) -> Result<Self> {
        let mut opaque = vocabulary.clone();
        for (index, label) in opaque.labels.iter_mut().enumerate() {
            label.holds = Expr::Field(label_field(vocabulary, index));
        }
        let (properties, mut kept) = (compile(&opaque)?, Self::default());
        for (operator, _) in &properties.operators {
            match *operator {
                Operator::Reward(index, _) => kept.rewards.extend(index),
                Operator::State(state) => kept.states.push(state),
                Operator::Initial => kept.initial = true,
                Operator::Filter { reduction: Reduction::First, .. } => kept.order = true,
                Operator::Filter { reduction: Reduction::Count | Reduction::Sum | Reduction::Average, .. } => {
                    kept.weights = true;
                }
                _ => {}
            }
        }
        kept.rewards.sort_unstable();
        kept.rewards.dedup();

        let mut parts = Vec::new();
        properties.expressions().for_each(|(expression, _)| collect_parts(expression, &mut parts));
        let used = Expr::fields_of(&parts);
        let is_used = |&label: &usize| used.binary_search(&label_field(vocabulary, label)).is_ok();
        kept.labels = (0..vocabulary.labels.len()).filter(is_used).collect();
        let mut whole = Expr::fields_of(parts.iter().filter(|part| matches!(part, Expr::Field(_))));
        whole.retain(|&field| field < vocabulary.variables.len());
        kept.variables = whole.clone();
        whole.extend(kept.labels.iter().map(|&label| label_field(vocabulary, label)));
        parts.retain(|part| !part.fields().iter().all(|field| whole.contains(field)));
        Ok(Self { parts, ..kept })
    }
}

/// Finds the largest parts of an expression that have no operator of the logic.
fn collect_parts(expression: &Expr, parts: &mut Vec<Expr>) {
    let is_plain = |expression: &Expr| Properties::operators_in(expression).is_empty();
    match expression {
        Expr::Unary(Unary::Not, operand) => collect_parts(operand, parts),
        _ if is_plain(expression) => parts.extend((!parts.contains(expression)).then(|| expression.clone())),
        Expr::All(operands) | Expr::Any(operands) => {
            let (plain, others): (Vec<_>, Vec<_>) = operands.iter().cloned().partition(is_plain);
            let plain = if matches!(expression, Expr::All(_)) { Expr::all(plain) } else { Expr::any(plain) };
            others.iter().chain([&plain]).for_each(|operand| collect_parts(operand, parts));
        }
        Expr::Chain(first, rest) => {
            let plain = rest.iter().take_while(|(_, operand)| is_plain(operand) && is_plain(first)).count();
            let start = if plain == 0 { (**first).clone() } else { Expr::Chain(first.clone(), rest[..plain].to_vec()) };
            collect_parts(&start, parts);
            rest[plain..].iter().for_each(|(_, operand)| collect_parts(operand, parts));
        }
        _ => expression.for_each_operand(&mut |operand| collect_parts(operand, parts)),
    }
}

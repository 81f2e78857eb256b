//! Models that the caller puts together.

use super::{Chain, Solver};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::model::{Event, Model, Start};
use std::time::Instant;

/// How far initial probabilities may sum from 1 by rounding.
const ROUNDING: f64 = 1e-9;

impl Solver {
    /// A chain from the caller's own events over variables, as `examples/own_model.rs` shows.
    pub fn load_model(&self, model: Model) -> Result<Chain> {
        check(&model).map_err(|fault| Error::Input(format!("the model is not well formed: {fault}")))?;
        Ok(Chain::of_model(model, Instant::now()))
    }
}

/// What the generator takes for granted, since the built-in front ends ensure it.
fn check(Model { vocabulary, start, events }: &Model) -> Result<(), String> {
    let count = vocabulary.variables.len();
    for variable in &vocabulary.variables {
        let (low, high) = variable.range;
        if low > high || i32::try_from(low).and(i32::try_from(high)).is_err() {
            return Err(format!("the range of `{}` is empty or needs more than 32 bits", variable.name));
        }
    }
    let rewards = vocabulary.rewards.iter().flat_map(|reward| reward.state.iter().chain(&reward.transition));
    let mut expressions: Vec<_> = rewards.chain(vocabulary.labels.iter().map(|label| &label.holds)).collect();
    expressions.extend(vocabulary.definitions.iter().map(|definition| &definition.value));
    expressions.extend(events.iter().flat_map(|event| &event.guards));
    match start {
        Start::Satisfying(condition) => expressions.push(condition),
        Start::Distribution(states) => {
            let total: f64 = states.iter().map(|(_, probability)| probability).sum();
            let is_sound = |(state, probability): &(Vec<i32>, f64)| state.len() == count && *probability > 0.0;
            if !states.iter().all(is_sound) || (total - 1.0).abs() > ROUNDING {
                return Err(format!("each initial state needs {count} values, and their probabilities must sum to 1"));
            }
        }
    }
    if let Some(field) = expressions.into_iter().flat_map(Expr::fields).find(|field| *field >= count) {
        return Err(format!("an expression uses variable {field}, and there are {count}"));
    }
    events.iter().try_for_each(|event| check_event(event, count))
}

fn check_event(Event { name, factors, .. }: &Event, count: usize) -> Result<(), String> {
    let is_sound = |list: &[usize]| list.is_sorted_by(|a, b| a < b) && list.last().is_none_or(|last| *last < count);
    let mut written: Vec<_> = factors.iter().flat_map(|factor| factor.writes()).copied().collect();
    written.sort_unstable();
    if factors.is_empty() {
        Err(format!("the event `{name}` has no factor"))
    } else if !factors.iter().all(|factor| is_sound(factor.reads()) && is_sound(factor.writes())) {
        Err(format!("the variables that a factor of `{name}` reads and writes must ascend, and be below {count}"))
    } else if !is_sound(&written) {
        Err(format!("two factors of `{name}` write the same variable"))
    } else {
        Ok(())
    }
}

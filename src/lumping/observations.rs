//! What must be equal in states that are lumped, beside their rates.

use crate::error::Result;
use crate::expr::{Expr, Program};
use crate::model::Label;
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

    /// Part of a property. The rest may guard it, so where it has no value, that is one more value.
    pub fn part(store: &'a Store, value: &Expr) -> Self {
        let program = Program::new(value);
        let function = move |first: u64, out: &mut [f64]| {
            let mut done = 0;
            while done < out.len() {
                let load =
                    |field, offset, out: &mut [f64]| store.states.fill(field, first + (done + offset) as u64, out);
                let Some((offset, _)) = program.run(&load, &mut out[done..])? else { break };
                out[done + offset] = f64::NAN;
                done += offset + 1;
            }
            Ok(())
        };
        Self { name: String::new(), function: Box::new(function), is_reward: false }
    }

    pub fn membership(holds: impl Fn(u64) -> bool + Sync + 'a) -> Self {
        let function = move |first: u64, out: &mut [f64]| {
            out.iter_mut().zip(first..).for_each(|(value, state)| *value = f64::from(holds(state)));
            Ok(())
        };
        Self { name: String::new(), function: Box::new(function), is_reward: false }
    }

    pub fn label(store: &'a Store, label: &Label) -> Self {
        Self::exact(store, format!("label \"{}\"", label.name), &label.holds)
    }

    /// What a reward structure pays for being in a state, and for leaving it.
    pub fn reward(store: &'a Store, index: usize) -> [Self; 2] {
        let reward = &store.vocabulary.rewards[index];
        let number = || store.vocabulary.reward_numbers()[index].to_string();
        let name = if reward.name.is_empty() { number() } else { format!("\"{}\"", reward.name) };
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

//! Firing transitions: one alone, and the immediate ones that follow until time passes again.

use super::vanishing::{self, Failure, Step};
use crate::context::Budget;
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::model::{Rule, Variable, show_valuation};
use rustc_hash::FxHashMap;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;

/// The most markings that one cascade may pass through.
const MOST_MARKINGS: usize = 200_000;

/// What a marking takes beside its tokens, and what a step takes, until they are eliminated.
const MARKING_BYTES: usize = 512;
const STEP_BYTES: usize = 96;
/// A cascade smaller than this reserves nothing.
const MEMORY_STEP: usize = 1 << 18;
pub const PURPOSE: &str = "following the immediate transitions";

/// A net, ready to fire.
pub struct Dynamics {
    pub source: String,
    pub places: Vec<Variable>,
    pub transitions: Vec<Firing>,
    pub memory: Budget,
}

pub struct Firing {
    pub name: String,
    pub rule: Rule,
    /// Only an immediate transition has one.
    pub priority: Option<i32>,
    /// For an immediate transition, its number among the `teams`.
    pub team: usize,
}

/// How a cascade ends.
pub struct Outcome {
    /// The tokens of the places that it may change, each marking with its probability.
    pub ends: Vec<(Vec<i32>, f64)>,
    /// The expected number of firings of each immediate transition that fires.
    pub firings: BTreeMap<usize, f64>,
    /// The tokens in every marking on the way, the ends included.
    pub passed: Vec<Vec<i32>>,
}

impl Dynamics {
    fn show(&self, marking: &[i32]) -> String {
        show_valuation(&self.places, marking.iter().copied())
    }

    fn fault(&self, transition: usize, marking: &[i32], cause: impl Display) -> Error {
        let name = &self.transitions[transition].name;
        Error::Input(format!("{}: transition `{name}` in marking {}: {cause}", self.source, self.show(marking)))
    }

    fn value(&self, transition: usize, expression: &Expr, marking: &[i32]) -> Result<f64> {
        expression.evaluate(marking).map_err(|fault| self.fault(transition, marking, fault))
    }

    /// The rate or weight of a transition's rule, or of part of it: zero without concession.
    pub fn rate(&self, transition: usize, rule: &Rule, marking: &[i32]) -> Result<f64> {
        if self.value(transition, &rule.guard, marking)? == 0.0 {
            return Ok(0.0);
        }
        match self.value(transition, &rule.rate, marking)? {
            rate if (0.0..f64::INFINITY).contains(&rate) => Ok(rate),
            rate => Err(self.fault(
                transition,
                marking,
                format!("its rate or weight is {rate}, which is negative or not finite"),
            )),
        }
    }

    /// The tokens of `places`, ascending, after that rule fires.
    pub fn fire(&self, transition: usize, rule: &Rule, marking: &[i32], places: &[usize]) -> Result<Vec<i32>> {
        let mut after: Vec<_> = places.iter().map(|&place| marking[place]).collect();
        for (place, update) in &rule.updates {
            let (tokens, Variable { name, range, .. }) =
                (self.value(transition, update, marking)?, &self.places[*place]);
            if !(0.0..=range.1 as f64).contains(&tokens) {
                let verdict = if tokens > 0.0 { ", so it is unbounded for all that can be told" } else { "" };
                return Err(self.fault(
                    transition,
                    marking,
                    format!("it would leave {tokens} tokens in `{name}`{verdict}"),
                ));
            }
            after[places.partition_point(|other| other < place)] = tokens as i32;
        }
        Ok(after)
    }

    /// Fires `immediates`, sorted by falling priority, until none is enabled. They change only
    /// `places`, which start with `tokens`; the other places are as in `before`.
    pub fn settle(&self, immediates: &[usize], places: &[usize], tokens: Vec<i32>, before: &[i32]) -> Result<Outcome> {
        let whole = |tokens: &[i32]| {
            let mut marking = before.to_vec();
            places.iter().zip(tokens).for_each(|(&place, &tokens)| marking[place] = tokens);
            marking
        };
        let mut numbers = FxHashMap::from_iter([(tokens.clone(), 0)]);
        let (mut markings, mut steps) = (vec![tokens], Vec::new());
        let (mut held, mut step_count) = (Vec::new(), 0);
        while let Some(tokens) = markings.get(steps.len()) {
            let bytes = markings.len() * (MARKING_BYTES + 8 * places.len()) + step_count * STEP_BYTES;
            while held.len() < bytes / MEMORY_STEP {
                held.push(self.memory.reserve(MEMORY_STEP as u64, PURPOSE)?);
            }
            let marking = whole(tokens);
            let choices = self.choices(immediates, &marking)?;
            if let Some(&(transition, _)) = choices.first().filter(|_| markings.len() > MOST_MARKINGS) {
                let growth = |&slot: &usize| tokens[slot] - markings[0][slot];
                let name = (0..places.len()).max_by_key(growth).map_or("", |slot| &self.places[places[slot]].name);
                let cause = format!(
                    "no time has passed in {MOST_MARKINGS} markings; `{name}` may be unbounded in a timeless trap, \
                     or many immediate transitions are concurrent and need priorities"
                );
                return Err(self.fault(transition, &marking, cause));
            }
            let mut onward = Vec::new();
            for (transition, chance) in choices {
                let after = self.fire(transition, &self.transitions[transition].rule, &marking, places)?;
                let target = *numbers.entry(after).or_insert_with_key(|after| {
                    markings.push(after.clone());
                    markings.len() - 1
                });
                onward.push(Step { target, transition, chance });
            }
            step_count += onward.len();
            steps.push(onward);
        }
        let visits = vanishing::visits(&steps).map_err(|failure| match failure {
            Failure::Trap(marking) => self.trap(&steps, marking, &whole(&markings[marking])),
            Failure::TooTangled => {
                let cause = format!("it starts loops among {} vanishing markings, too many to eliminate", steps.len());
                self.fault(steps[0][0].transition, &whole(&markings[0]), cause)
            }
        })?;
        let (mut ends, mut firings) = (Vec::new(), BTreeMap::new());
        for ((tokens, steps), visits) in markings.iter().zip(steps).zip(visits).filter(|(_, visits)| *visits > 0.0) {
            steps.iter().for_each(|step| *firings.entry(step.transition).or_default() += visits * step.chance);
            ends.extend(steps.is_empty().then(|| (tokens.clone(), visits)));
        }
        Ok(Outcome { ends, firings, passed: markings })
    }

    /// The enabled transitions of the highest priority in one team, with their probabilities.
    fn choices(&self, immediates: &[usize], marking: &[i32]) -> Result<Vec<(usize, f64)>> {
        let mut choices = Vec::<(usize, f64)>::new();
        for equals in immediates.chunk_by(|&a, &b| self.transitions[a].priority == self.transitions[b].priority) {
            for &transition in equals {
                let Firing { rule, team, .. } = &self.transitions[transition];
                if choices.first().is_none_or(|&(first, _)| self.transitions[first].team == *team) {
                    let weight = self.rate(transition, rule, marking)?;
                    choices.extend((weight > 0.0).then_some((transition, weight)));
                }
            }
            if !choices.is_empty() {
                break;
            }
        }
        let total: f64 = choices.iter().map(|(_, weight)| weight).sum();
        choices.iter_mut().for_each(|(_, weight)| *weight /= total);
        Ok(choices)
    }

    fn trap(&self, steps: &[Vec<Step>], start: usize, marking: &[i32]) -> Error {
        let inside = vanishing::reached_from(steps, start).into_iter().flat_map(|marking| &steps[marking]);
        let names: BTreeSet<_> = inside.map(|step| &*self.transitions[step.transition].name).collect();
        Error::Input(format!(
            "{}: a timeless trap: from marking {}, the immediate transitions `{}` fire for ever and no time passes",
            self.source,
            self.show(marking),
            Vec::from_iter(names).join("`, `"),
        ))
    }
}

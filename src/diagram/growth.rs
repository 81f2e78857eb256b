//! Refuses a model whose states have no end, long before they would fill memory.
//!
//! A random walk looks for a sequence of events that changes only variables with no declared
//! bound. If the sequence really can be repeated `REPEATS` times, and still can be far beyond
//! that, the model is refused. So is one in which a sequence drives a variable out of a wide range.

use super::actions::System;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expr::{Binary, Expr};
use crate::model::{Event, Start};
use std::cmp::Ordering;

const REPEATS: i64 = 1 << 20;
/// How far beyond: nearly as far as a variable can hold.
const FAR: i64 = 1 << 30;
/// The longest walk, and so the longest sequence.
const WALK: usize = 400;
/// The most effort where every variable has a declared range, since such a model is seldom at fault.
const GLANCE: i64 = 1 << 14;

/// An event, and the state that it led to.
type Step = (usize, Vec<i32>);

/// Searches in proportion to the `work` that exploring has taken so far.
pub(super) fn refuse_if_endless(context: &Context, system: &System, work: u64) -> Result<()> {
    let Start::Distribution(starts) = &system.model.start else { return Ok(()) };
    let ranges = || (0..system.model.vocabulary.variables.len()).map(|variable| system.range(variable));
    let effort_left = if ranges().any(|(low, high)| low == i32::MIN || high == i32::MAX) {
        work as i64 / 32
    } else if ranges().any(|(low, high)| i64::from(high.abs_diff(low)) >= REPEATS) {
        GLANCE
    } else {
        return Ok(());
    };
    let mut search = Search { system, random: fastrand::Rng::with_seed(work), effort_left };
    let mut walk = Vec::new();
    while search.effort_left > 0 {
        context.keep_going()?;
        if walk.len() >= WALK {
            walk.drain(..WALK / 2);
        }
        match walk.last().map(|(_, state): &Step| search.step(state)) {
            Some(Some(step)) => walk.push(step),
            _ => walk = vec![(0, starts[search.random.usize(..starts.len())].0.clone())],
        }
        search.effort_left -= 1 + walk.len() as i64 / 8;
        if let Some(error) = (0..walk.len() - 1).rev().find_map(|first| search.refusal(&walk[first..])) {
            return Err(error);
        }
    }
    Ok(())
}

struct Search<'a> {
    system: &'a System,
    random: fastrand::Rng,
    effort_left: i64,
}

impl Search<'_> {
    /// Some event that can fire, and a state that it leads to.
    fn step(&mut self, state: &[i32]) -> Option<Step> {
        let events = &self.system.model.events;
        let mut untried: Vec<_> = (0..events.len()).collect();
        while !untried.is_empty() {
            self.effort_left -= 1;
            let event = untried.swap_remove(self.random.usize(..untried.len()));
            if let Some(next) = self.fire(&events[event], state) {
                return Some((event, next));
            }
        }
        None
    }

    fn fire(&mut self, event: &Event, state: &[i32]) -> Option<Vec<i32>> {
        let mut next = event.may_fire(state).then(|| state.to_vec())?;
        for factor in &event.factors {
            let mut seen = 0;
            let mut sample = |_, values: &[i32]| {
                seen += 1;
                if self.random.usize(..seen) == 0 {
                    factor.writes().iter().zip(values).for_each(|(&variable, &value)| next[variable] = value);
                }
            };
            factor.moves(state, &mut sample).ok().filter(|()| seen > 0)?;
        }
        Some(next)
    }

    /// Why the model is refused, if repeating this stretch of the walk drives a variable on and on.
    fn refusal(&mut self, steps: &[Step]) -> Option<Error> {
        let (system, first, last) = (self.system, &steps[0].1, &steps[steps.len() - 1].1);
        let gain = |variable: usize| i64::from(last[variable]) - i64::from(first[variable]);
        // The end of its range that a variable moves towards.
        let end = |variable: usize| match last[variable].cmp(&first[variable]) {
            Ordering::Less => Some(system.range(variable).0),
            Ordering::Equal => None,
            Ordering::Greater => Some(system.range(variable).1),
        };
        // How many rounds keep a state within the ranges.
        let room = |state: &[i32], variable: usize| {
            end(variable).map_or(i64::MAX, |end| (i64::from(end) - i64::from(state[variable])) / gain(variable))
        };
        let is_free = (0..first.len()).filter_map(end).all(|end| end == i32::MIN || end == i32::MAX);
        // A factor with no rules may stop at any value, so its declared ranges are trusted.
        let is_wide = || system.opaque.is_empty() && (0..first.len()).all(|variable| room(first, variable) >= REPEATS);
        if first == last || !(is_free || is_wide()) {
            return None;
        }
        let variable = (0..first.len()).max_by_key(|&variable| gain(variable).abs())?;
        let gains = (0..first.len()).map(gain).collect();
        let mut cycle = Cycle { system, steps, gains, from: first.clone(), to: first.clone() };
        let (farthest, fault) = if is_free {
            (FAR / gain(variable).abs(), None)
        } else {
            self.effort_left -= steps.len() as i64;
            let least = |step: &Step| (0..first.len()).map(|variable| room(&step.1, variable)).min();
            let farthest = steps.iter().filter_map(least).min()?;
            let event = cycle.obstacle(farthest + 1)?;
            (farthest, Some(event.fault(&cycle.from)?))
        };
        let mut samples = std::iter::successors(Some(farthest), |round| Some(round / 2).filter(|&round| round > 0));
        let mut repeats = |cycle: &mut Cycle<'_>, round: i64| {
            self.effort_left -= 1;
            round > farthest || cycle.obstacle(round).is_none()
        };
        let goes_on = farthest >= REPEATS
            && samples.all(|round| repeats(&mut cycle, round))
            && cycle.turning_points().into_iter().chain(1..REPEATS).all(|round| repeats(&mut cycle, round));
        goes_on.then(|| fault.unwrap_or_else(|| cycle.endless(variable)))
    }
}

/// A stretch of the walk, each round of which adds `gains` to the variables.
struct Cycle<'a> {
    system: &'a System,
    steps: &'a [Step],
    gains: Vec<i64>,
    from: Vec<i32>,
    to: Vec<i32>,
}

impl<'a> Cycle<'a> {
    /// The event at which a round cannot go on. `from` is then the state before it, if that fits 32 bits.
    fn obstacle(&mut self, round: i64) -> Option<&'a Event> {
        let system = self.system;
        self.steps.windows(2).find_map(|pair| {
            let event = &system.model.events[pair[1].0];
            let fits = shift(&pair[0].1, &self.gains, round, &mut self.from)
                && shift(&pair[1].1, &self.gains, round, &mut self.to);
            (!fits || !leads(event, &self.from, &self.to)).then_some(event)
        })
    }

    /// The rounds in which a comparison may change its mind. Samples alone would miss `n != 3000000`.
    fn turning_points(&mut self) -> Vec<i64> {
        let (system, mut rounds) = (self.system, Vec::new());
        for pair in self.steps.windows(2) {
            if !shift(&pair[0].1, &self.gains, 1, &mut self.from) {
                continue;
            }
            let first = system.actions.partition_point(|action| action.event < pair[1].0);
            for action in system.actions[first..].iter().take_while(|action| action.event == pair[1].0) {
                for expression in system.expressions(action) {
                    find_crossings(expression, [&pair[0].1, &self.from], &mut rounds);
                }
            }
        }
        rounds
    }

    fn endless(&self, variable: usize) -> Error {
        let model = &self.system.model;
        let mut events: Vec<_> =
            self.steps[1..].iter().map(|step| format!("`{}`", model.events[step.0].name)).collect();
        events.dedup();
        let more = if events.len() > 8 { ", ..." } else { "" };
        events.truncate(8);
        Error::Input(format!(
            "the state space has no end: `{}` is unbounded, since firing {}{more} moves it on each time and can be \
             repeated over a million times from state {}\ngive it a range or a capacity",
            model.vocabulary.variables[variable].name,
            events.join(", "),
            model.vocabulary.show_state(&self.steps[0].1),
        ))
    }
}

/// Writes what `state` has become after so many rounds. False if that does not fit 32 bits.
fn shift(state: &[i32], gains: &[i64], round: i64, out: &mut [i32]) -> bool {
    let shifted = state.iter().zip(gains).map(|(&value, gain)| i64::from(value) + gain * round);
    out.iter_mut().zip(shifted).all(|(out, value)| i32::try_from(value).map(|value| *out = value).is_ok())
}

/// Adds the rounds at which the sides of each comparison or `mod` meet, if they go on as from round 0 to round 1.
fn find_crossings(expression: &Expr, states: [&[i32]; 2], rounds: &mut Vec<i64>) {
    if let Expr::Chain(first, rest) = expression {
        let values = |operand: &Expr| states.map(|state| operand.evaluate(state).unwrap_or(f64::NAN));
        let mut left = values(first);
        for (operator, operand) in rest {
            let right = values(operand);
            let [before, after] = [0, 1].map(|round| left[round] - right[round]);
            let crossing = before / (before - after);
            let may_turn = operator.is_comparison() || *operator == Binary::Modulo;
            if may_turn && (0.0..f64::from(u32::MAX)).contains(&crossing) {
                rounds.extend([crossing as i64, crossing as i64 + 1]);
            }
            left = [0, 1].map(|round| operator.apply(left[round], right[round]).unwrap_or(f64::NAN));
        }
    }
    expression.for_each_operand(&mut |operand| find_crossings(operand, states, rounds));
}

fn leads(event: &Event, from: &[i32], to: &[i32]) -> bool {
    event.may_fire(from)
        && event.factors.iter().all(|factor| {
            let mut found = false;
            let mut compare = |_, values: &[i32]| found |= factor.writes().iter().map(|&v| &to[v]).eq(values);
            factor.moves(from, &mut compare).is_ok() && found
        })
}

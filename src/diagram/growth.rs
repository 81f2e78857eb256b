//! Refuses a model whose states have no end, long before they would fill memory.
//!
//! A random walk looks for a sequence of events that changes only variables with no declared
//! bound. If the sequence really can be repeated `REPEATS` times, and still can be far beyond
//! that, the model is refused.

use super::actions::System;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::model::{Event, Start};

const REPEATS: i64 = 1 << 20;
/// How far beyond: nearly as far as a variable can hold.
const FAR: i64 = 1 << 30;
/// The longest walk, and so the longest sequence.
const WALK: usize = 400;

/// Searches in proportion to the `work` that exploring has taken so far.
pub(super) fn refuse_if_endless(context: &Context, system: &System, work: u64) -> Result<()> {
    let (model, variables) = (&system.model, &system.model.vocabulary.variables);
    let Start::Distribution(starts) = &model.start else { return Ok(()) };
    if !(0..variables.len()).map(|variable| system.range(variable)).any(|(l, h)| l == i32::MIN || h == i32::MAX) {
        return Ok(());
    }
    let mut search = Search { system, random: fastrand::Rng::with_seed(work), effort_left: work as i64 / 32 };
    let mut walk = Vec::new();
    while search.effort_left > 0 {
        context.keep_going()?;
        if walk.len() >= WALK {
            walk.drain(..WALK / 2);
        }
        match walk.last().map(|(_, state): &(usize, Vec<i32>)| search.step(state)) {
            Some(Some(step)) => walk.push(step),
            _ => walk = vec![(0, starts[search.random.usize(..starts.len())].0.clone())],
        }
        search.effort_left -= 1 + walk.len() as i64 / 8;
        for cycle in (0..walk.len() - 1).rev().map(|first| &walk[first..]) {
            let Some(variable) = search.pumped(cycle) else { continue };
            let mut events: Vec<_> = cycle[1..].iter().map(|step| format!("`{}`", model.events[step.0].name)).collect();
            events.dedup();
            let more = if events.len() > 8 { ", ..." } else { "" };
            events.truncate(8);
            return Err(Error::Input(format!(
                "the state space has no end: `{}` is unbounded, since firing {}{more} moves it on each time and can be \
                 repeated over a million times from state {}\ngive it a range or a capacity",
                variables[variable].name,
                events.join(", "),
                model.vocabulary.show_state(&cycle[0].1),
            )));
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
    fn step(&mut self, state: &[i32]) -> Option<(usize, Vec<i32>)> {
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

    /// A variable that repeating this stretch of the walk drives without end.
    fn pumped(&mut self, cycle: &[(usize, Vec<i32>)]) -> Option<usize> {
        let (first, last) = (&cycle[0].1, &cycle[cycle.len() - 1].1);
        let is_free = |variable: usize| match last[variable].cmp(&first[variable]) {
            std::cmp::Ordering::Less => self.system.range(variable).0 == i32::MIN,
            std::cmp::Ordering::Equal => true,
            std::cmp::Ordering::Greater => self.system.range(variable).1 == i32::MAX,
        };
        if first == last || !(0..first.len()).all(is_free) {
            return None;
        }
        let gains: Vec<_> = first.iter().zip(last).map(|(&a, &b)| i64::from(b) - i64::from(a)).collect();
        let variable = (0..gains.len()).max_by_key(|&variable| gains[variable].abs())?;
        let farthest = FAR / gains[variable].abs();
        let (mut from, mut to) = (first.clone(), first.clone());
        let mut repeats = |round: i64| {
            let shift = |state: &[i32], out: &mut [i32]| {
                let shifted = state.iter().zip(&gains).map(|(&value, gain)| i64::from(value) + gain * round);
                out.iter_mut().zip(shifted).all(|(out, value)| value.try_into().map(|value| *out = value).is_ok())
            };
            self.effort_left -= 1;
            cycle.windows(2).all(|pair| {
                let event = &self.system.model.events[pair[1].0];
                shift(&pair[0].1, &mut from) && shift(&pair[1].1, &mut to) && leads(event, &from, &to)
            })
        };
        let samples = std::iter::successors(Some(farthest), |round| Some(round / 2).filter(|&round| round > 0));
        (farthest >= REPEATS && samples.chain(1..REPEATS).all(&mut repeats)).then_some(variable)
    }
}

fn leads(event: &Event, from: &[i32], to: &[i32]) -> bool {
    event.may_fire(from)
        && event.factors.iter().all(|factor| {
            let mut found = false;
            let mut compare = |_, values: &[i32]| found |= factor.writes().iter().map(|&v| &to[v]).eq(values);
            factor.moves(from, &mut compare).is_ok() && found
        })
}

//! Refuses a model whose states have no end, long before they would fill memory.
//!
//! A random walk looks for a sequence of events that moves some variables on. If interval arithmetic
//! proves that it can be repeated until one of them leaves its range, the model has that fault.

use super::term::{Domain, Term, Terms};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::model::{Action, Event, Rule, Start, System};
use std::cmp::Ordering;

/// A fault that fewer rounds reach is left to the search, which finds the shortest path to it.
const REPEATS: i64 = 1 << 20;
/// The longest walk, and so the longest sequence.
const WALK: usize = 400;
/// The most effort where every variable has a declared range, since such a model is seldom at fault.
const GLANCE: i64 = 1 << 14;

/// An event, and the state that it led to.
type Step = (usize, Vec<i32>);

/// Searches in proportion to the `work` that exploring has taken so far.
pub fn refuse_if_endless(context: &Context, system: &System, work: u64) -> Result<()> {
    let Start::Distribution(starts) = &system.model.start else { return Ok(()) };
    let effort_left = if system.ranges().any(|(low, high)| low == i32::MIN || high == i32::MAX) {
        work as i64 / 256
    } else if system.ranges().any(|(low, high)| i64::from(high.abs_diff(low)) >= REPEATS) {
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

    /// Why the model is refused, if repeating this stretch of the walk drives a variable out of a wide range.
    fn refusal(&mut self, steps: &[Step]) -> Option<Error> {
        let (system, first, last) = (self.system, &steps[0].1, &steps[steps.len() - 1].1);
        let gain = |variable: usize| i64::from(last[variable]) - i64::from(first[variable]);
        // The end of its range that a variable moves towards.
        let end = |variable: usize| match last[variable].cmp(&first[variable]) {
            Ordering::Less => Some(system.range(variable).0),
            Ordering::Equal => None,
            Ordering::Greater => Some(system.range(variable).1),
        };
        // How many further rounds keep a state's variable within its range.
        let room = |state: &[i32], variable: usize| {
            end(variable).map_or(i64::MAX, |end| (i64::from(end) - i64::from(state[variable])) / gain(variable))
        };
        if first == last || (0..first.len()).any(|variable| room(first, variable) < REPEATS) {
            return None;
        }
        self.effort_left -= 8 * steps.len() as i64;
        let rooms = steps.iter().flat_map(|(_, state)| (0..first.len()).map(|at| (room(state, at), at)));
        let (rounds, variable) = rooms.min()?;
        let cycle = Cycle { system, steps, gains: (0..first.len()).map(gain).collect() };
        let fault = cycle.fault_in(rounds + 1).filter(|_| cycle.repeats(rounds))?;
        Some(if matches!(end(variable), Some(i32::MIN | i32::MAX)) { cycle.endless(variable) } else { fault })
    }
}

/// A stretch of the walk, each round of which adds `gains` to the variables.
struct Cycle<'a> {
    system: &'a System,
    steps: &'a [Step],
    gains: Vec<i64>,
}

impl Cycle<'_> {
    /// What a state has become after so many rounds, if that fits 32 bits.
    fn shifted(&self, state: &[i32], round: i64) -> Option<Vec<i32>> {
        state.iter().zip(&self.gains).map(|(&value, gain)| (i64::from(value) + gain * round).try_into().ok()).collect()
    }

    /// The fault of the event at which this round cannot go on, if it has one.
    fn fault_in(&self, round: i64) -> Option<Error> {
        for pair in self.steps.windows(2) {
            let (event, from) = (&self.system.model.events[pair[1].0], self.shifted(&pair[0].1, round)?);
            if !self.shifted(&pair[1].1, round).is_some_and(|to| leads(event, &from, &to)) {
                return event.fault(&from);
            }
        }
        None
    }

    /// Whether it is proved that every round up to this one makes the same steps.
    fn repeats(&self, rounds: i64) -> bool {
        let System { actions, .. } = self.system;
        self.steps.windows(2).all(|pair| {
            let ((_, from), (event, to)) = (&pair[0], &pair[1]);
            let Some(far) = self.shifted(from, rounds) else { return false };
            let domain =
                |at: usize| Domain { level: at as u32, low: from[at].min(far[at]), high: from[at].max(far[at]) };
            let mut proof = Proof { terms: Terms::default(), domain: &domain, from, to };
            let first = actions.partition_point(|action| action.event < *event);
            let mut own = actions[first..].iter().take_while(|action| action.event == *event);
            self.system.model.events[*event].guards.iter().all(|guard| proof.term(guard) == Term::TRUE)
                && own.any(|action| proof.action_steps(action))
        })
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
             repeated from state {} until it overflows\ngive it a range or a capacity",
            model.vocabulary.variables[variable].name,
            events.join(", "),
            model.vocabulary.show_state(&self.steps[0].1),
        ))
    }
}

/// Shows that every state within the domains has a move that adds `to - from` to it.
struct Proof<'a> {
    terms: Terms,
    domain: &'a dyn Fn(usize) -> Domain,
    from: &'a [i32],
    to: &'a [i32],
}

impl Proof<'_> {
    fn term(&mut self, expression: &Expr) -> Term {
        self.terms.compile(expression, self.domain)
    }

    fn action_steps(&mut self, action: &Action) -> bool {
        let changes = |variable: usize, proof: &Self| proof.from[variable] != proof.to[variable];
        let mut made = 0;
        for share in &action.shares {
            let fitting = share.rules().iter().filter(|rule| self.rule_steps(rule)).collect::<Vec<_>>();
            let count = |rule: &Rule| rule.updates.iter().filter(|update| changes(update.0, self)).count();
            let Some(most) = fitting.into_iter().map(count).max() else { return false };
            made += most;
        }
        made == (0..self.from.len()).filter(|&variable| changes(variable, self)).count()
    }

    /// Whether a rule always fires, and adds the right amount to each variable that it writes.
    fn rule_steps(&mut self, rule: &Rule) -> bool {
        let rate = self.term(&rule.rate);
        self.term(&rule.guard) == Term::TRUE
            && self.terms.between(rate, f64::from_bits(1), f64::MAX) == Term::TRUE
            && rule.updates.iter().all(|(variable, value)| {
                let (old, new) = (self.term(&Expr::Field(*variable)), self.term(value));
                let change = old.value().zip(new.value()).map(|(old, new)| new - old).or(self.terms.distance(new, old));
                change == Some(f64::from(self.to[*variable]) - f64::from(self.from[*variable]))
            })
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

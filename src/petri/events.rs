//! Turns a net into a model, with each event reading as few places as the net allows.

use super::cascade::{Dynamics, Firing};
use super::net::{Net, Timing};
use crate::error::{Error, Result};
use crate::expr::{Binary, Expr, Type};
use crate::model::{Event, Factor, Model, Reward, Rule, Start, Variable, Vocabulary};
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, PoisonError};

pub fn model(source: &str, net: Net) -> Result<Model> {
    if net.places.is_empty() {
        return Err(Error::Input(format!("{source}: the net has no places")));
    }
    let places = net.places.iter().map(|place| {
        let range = (0, place.capacity.unwrap_or(i32::MAX).into());
        Variable { name: place.name.clone(), kind: Type::Int, range, module: None }
    });
    let transitions = net.transitions.iter().map(|transition| Firing {
        name: transition.name.clone(),
        rule: transition.rule(&net.places),
        priority: if let Timing::Immediate { priority } = transition.timing { Some(priority) } else { None },
    });
    let dynamics =
        Arc::new(Dynamics { source: source.into(), places: places.collect(), transitions: transitions.collect() });
    let (immediate, timed): (Vec<_>, Vec<_>) =
        (0..net.transitions.len()).partition(|&it| dynamics.transitions[it].priority.is_some());
    let wakes = wake_ups(&net, &dynamics, &immediate);
    let events = timed.iter().map(|&transition| event(&dynamics, transition, woken(&wakes, transition))).collect();

    let marking: Vec<_> = net.places.iter().map(|place| place.tokens).collect();
    let everywhere: Vec<_> = (0..marking.len()).collect();
    let start = dynamics.settle(&by_priority(&dynamics, immediate), &everywhere, marking.clone(), &marking)?.ends;

    let tokens = (dynamics.places.iter().zip(0..)).map(|(place, field)| Reward {
        name: place.name.clone(),
        state: Some(Expr::Field(field)),
        transition: None,
    });
    // What immediate transitions earn is added once the markings are known.
    let throughputs = dynamics.transitions.iter().map(|firing| {
        let rate = if firing.priority.is_none() { rate_where_enabled(&firing.rule) } else { Expr::Constant(0.0) };
        Reward { name: firing.name.clone(), state: None, transition: Some(rate) }
    });
    let rewards = tokens.chain(throughputs).collect();
    let vocabulary =
        Vocabulary { variables: dynamics.places.clone(), definitions: net.definitions, labels: Vec::new(), rewards };
    Ok(Model { vocabulary, start: Start::Distribution(start), events })
}

fn rate_where_enabled(rule: &Rule) -> Expr {
    Expr::choose(rule.guard.clone(), rule.rate.clone(), Expr::Constant(0.0))
}

fn by_priority(dynamics: &Dynamics, immediates: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut sorted: Vec<_> = immediates.into_iter().collect();
    sorted.sort_by_key(|&transition| Reverse(dynamics.transitions[transition].priority));
    sorted
}

/// Whether adding `change` to a place that `condition` reads can make it true.
fn may_satisfy(condition: &Expr, change: &Expr) -> bool {
    let (Expr::Chain(first, rest), Some(change)) = (condition, change.as_constant()) else { return true };
    match (&**first, &rest[..]) {
        (Expr::Field(_), [(Binary::Greater | Binary::GreaterOrEqual, Expr::Constant(_))]) => change > 0.0,
        (Expr::Field(_), [(Binary::Less | Binary::LessOrEqual, Expr::Constant(_))]) => change < 0.0,
        _ => true,
    }
}

/// For each transition, the immediate ones to which its firing can give concession.
fn wake_ups(net: &Net, dynamics: &Dynamics, immediate: &[usize]) -> Vec<Vec<usize>> {
    let mut watchers = vec![Vec::new(); net.places.len()];
    for &transition in immediate {
        for condition in dynamics.transitions[transition].rule.guard.conjuncts() {
            condition.fields().into_iter().for_each(|place| watchers[place].push((transition, condition)));
        }
    }
    let wakes = net.transitions.iter().map(|transition| {
        let mut woken = Vec::new();
        for (place, change) in transition.changes() {
            woken.extend(
                watchers[place].iter().filter(|(_, condition)| may_satisfy(condition, &change)).map(|(it, _)| *it),
            );
        }
        woken
    });
    wakes.collect()
}

/// The immediate transitions that can fire after a timed one. No other can, since none had
/// concession while time was passing.
fn woken(wakes: &[Vec<usize>], timed: usize) -> BTreeSet<usize> {
    let (mut found, mut waiting) = (BTreeSet::new(), vec![timed]);
    while let Some(transition) = waiting.pop() {
        waiting.extend(wakes[transition].iter().filter(|&&next| found.insert(next)));
    }
    found
}

fn written(rule: &Rule) -> impl Iterator<Item = usize> {
    rule.updates.iter().map(|(place, _)| *place)
}

fn read(rule: &Rule) -> Vec<usize> {
    Expr::fields_of([&rule.guard, &rule.rate].into_iter().chain(rule.updates.iter().map(|(_, update)| update)))
}

/// The places that the woken transitions touch go to one factor, and the rate and all other
/// places to another.
fn event(dynamics: &Arc<Dynamics>, transition: usize, woken: BTreeSet<usize>) -> Event {
    let Firing { name, rule, .. } = &dynamics.transitions[transition];
    let rules = || woken.iter().map(|&immediate| &dynamics.transitions[immediate].rule);
    let touched: BTreeSet<_> = rules().flat_map(read).collect();
    let (inner, outer) = rule.updates.iter().cloned().partition(|(place, _)| touched.contains(place));
    let own = Rule { updates: outer, ..rule.clone() };
    let mut factors: Vec<Arc<dyn Factor>> = vec![Arc::new(Timed {
        dynamics: dynamics.clone(),
        transition,
        reads: read(&own),
        writes: written(&own).collect(),
        rule: own,
    })];
    if !woken.is_empty() {
        let local = rule
            .guard
            .conjuncts()
            .iter()
            .filter(|condition| condition.fields().iter().all(|place| touched.contains(place)));
        let opening = Rule { guard: Expr::all(local.cloned()), rate: Expr::Constant(1.0), updates: inner };
        factors.push(Arc::new(Cascade {
            dynamics: dynamics.clone(),
            transition,
            reads: Vec::from_iter(&touched | &read(&opening).into_iter().collect()),
            writes: Vec::from_iter(rules().chain([&opening]).flat_map(written).collect::<BTreeSet<_>>()),
            immediates: by_priority(dynamics, woken.iter().copied()),
            opening,
            firings: Mutex::default(),
        }));
    }
    Event { name: name.clone(), guards: rule.guard.conjuncts().to_vec(), factors }
}

/// A timed transition's rate, and its effect on places that no immediate transition then touches.
struct Timed {
    dynamics: Arc<Dynamics>,
    transition: usize,
    rule: Rule,
    reads: Vec<usize>,
    writes: Vec<usize>,
}

impl Factor for Timed {
    fn reads(&self) -> &[usize] {
        &self.reads
    }

    fn writes(&self) -> &[usize] {
        &self.writes
    }

    fn moves(&self, marking: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> Result<()> {
        let rate = self.dynamics.rate(self.transition, &self.rule, marking)?;
        if rate > 0.0 {
            emit(rate, &self.dynamics.fire(self.transition, &self.rule, marking, &self.writes)?);
        }
        Ok(())
    }

    fn rules(&self) -> Option<Vec<Rule>> {
        Some(vec![self.rule.clone()])
    }
}

/// The rest of a timed firing with the immediate ones that follow. Its rates are probabilities.
struct Cascade {
    dynamics: Arc<Dynamics>,
    transition: usize,
    opening: Rule,
    immediates: Vec<usize>,
    reads: Vec<usize>,
    writes: Vec<usize>,
    /// For each immediate transition, its expected firings by the tokens of `reads` beforehand.
    firings: Mutex<BTreeMap<usize, BTreeMap<Vec<i32>, f64>>>,
}

impl Factor for Cascade {
    fn reads(&self) -> &[usize] {
        &self.reads
    }

    fn writes(&self) -> &[usize] {
        &self.writes
    }

    fn moves(&self, marking: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> Result<()> {
        if self.dynamics.rate(self.transition, &self.opening, marking)? == 0.0 {
            return Ok(());
        }
        let tokens = self.dynamics.fire(self.transition, &self.opening, marking, &self.writes)?;
        let outcome = self.dynamics.settle(&self.immediates, &self.writes, tokens, marking)?;
        outcome.ends.iter().for_each(|(tokens, chance)| emit(*chance, tokens));
        let mut firings = self.firings.lock().unwrap_or_else(PoisonError::into_inner);
        for (immediate, times) in outcome.firings {
            firings
                .entry(immediate)
                .or_default()
                .insert(self.reads.iter().map(|&place| marking[place]).collect(), times);
        }
        Ok(())
    }

    fn add_findings(&self, vocabulary: &mut Vocabulary) {
        let rate = rate_where_enabled(&self.dynamics.transitions[self.transition].rule);
        for (immediate, times) in &*self.firings.lock().unwrap_or_else(PoisonError::into_inner) {
            let earned = &mut vocabulary.rewards[self.dynamics.places.len() + immediate].transition;
            let share = Expr::product([rate.clone(), Expr::lookup(&self.reads, times)]);
            *earned = Some(Expr::sum(earned.take().into_iter().chain([share])));
        }
    }
}

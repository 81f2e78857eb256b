//! Turns a net into a model, with each event reading as few places as the net allows.

use super::cascade::{Dynamics, Firing, PURPOSE};
use super::net::{Net, Timing};
use super::regions::{self, Region, threshold};
use super::teams;
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::expr::{Binary, Expr, Findings, Type};
use crate::model::{Event, Factor, Model, Reward, Rule, Start, Variable, Vocabulary};
use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

pub fn model(context: &Context, source: &str, net: Net) -> Result<Model> {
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
        team: 0,
    });
    let (places, mut transitions): (_, Vec<_>) = (places.collect(), transitions.collect());
    let (immediate, timed): (Vec<_>, Vec<_>) =
        (0..transitions.len()).partition(|&it| transitions[it].priority.is_some());
    let teams = teams::of(&immediate.iter().map(|&it| &transitions[it].rule).collect::<Vec<_>>(), net.places.len());
    immediate.iter().zip(teams).for_each(|(&it, team)| transitions[it].team = team);
    let dynamics = Arc::new(Dynamics { source: source.into(), places, transitions, memory: context.memory.clone() });
    let wakes = wake_ups(&net, &dynamics, &immediate);
    let mut events =
        Events { dynamics: dynamics.clone(), list: Vec::new(), throughputs: vec![Vec::new(); net.transitions.len()] };
    for transition in timed {
        context.keep_going()?;
        events.add(transition, woken(&wakes, transition))?;
    }

    let marking: Vec<_> = net.places.iter().map(|place| place.tokens).collect();
    let everywhere: Vec<_> = (0..marking.len()).collect();
    let start = dynamics.settle(&by_priority(&dynamics, immediate), &everywhere, marking.clone(), &marking)?.ends;

    let tokens = (dynamics.places.iter().zip(0..)).map(|(place, field)| Reward {
        name: place.name.clone(),
        state: Some(Expr::Field(field)),
        transition: None,
    });
    let throughputs = (dynamics.transitions.iter().zip(events.throughputs)).map(|(firing, terms)| Reward {
        name: firing.name.clone(),
        state: None,
        transition: Some(Expr::sum(terms)),
    });
    let rewards = tokens.chain(throughputs).collect();
    let vocabulary =
        Vocabulary { variables: dynamics.places.clone(), definitions: net.definitions, labels: Vec::new(), rewards };
    Ok(Model { vocabulary, start: Start::Distribution(start), events: events.list })
}

fn by_priority(dynamics: &Dynamics, immediates: impl IntoIterator<Item = usize>) -> Vec<usize> {
    let mut sorted: Vec<_> = immediates.into_iter().collect();
    sorted.sort_by_key(|&transition| Reverse(dynamics.transitions[transition].priority));
    sorted
}

/// Whether adding `change` to a place that `condition` reads can make it true.
fn may_satisfy(condition: &Expr, change: &Expr) -> bool {
    let (Some((_, (low, high))), Some(change)) = (threshold(condition), change.as_constant()) else { return true };
    if change > 0.0 { low > 0 } else { high < i64::MAX }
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

struct Events {
    dynamics: Arc<Dynamics>,
    list: Vec<Event>,
    /// For each transition, the terms of its firings per unit of time.
    throughputs: Vec<Vec<Expr>>,
}

impl Events {
    /// Adds a timed transition. The places that the woken transitions touch belong to its cascade.
    fn add(&mut self, transition: usize, woken: BTreeSet<usize>) -> Result<()> {
        let dynamics = self.dynamics.clone();
        let rule = &dynamics.transitions[transition].rule;
        let rate = Expr::choose(rule.guard.clone(), rule.rate.clone(), Expr::Constant(0.0));
        self.throughputs[transition].push(rate.clone());
        let rules = || woken.iter().map(|&immediate| &dynamics.transitions[immediate].rule);
        let touched: BTreeSet<_> = rules().flat_map(read).collect();
        let (inner, outer) = rule.updates.iter().cloned().partition(|(place, _)| touched.contains(place));
        let own = Rule { updates: outer, ..rule.clone() };
        let is_local = |condition: &&Expr| condition.fields().iter().all(|place| touched.contains(place));
        let guard = Expr::all(rule.guard.conjuncts().iter().filter(is_local).cloned());
        let opening = Rule { guard, rate: Expr::Constant(1.0), updates: inner };
        let writes = Vec::from_iter(rules().chain([&opening]).flat_map(written).collect::<BTreeSet<_>>());
        let immediates = by_priority(&dynamics, woken.iter().copied());
        if let Some(regions) = regions::find(&dynamics, transition, &opening, &immediates, &writes) {
            regions.iter().for_each(|region| self.add_region(transition, &own, &rate, &writes, region));
            return Ok(());
        }
        let (reads, firings) = (Vec::from_iter(&touched | &read(&opening).into_iter().collect()), Findings::default());
        for &immediate in &immediates {
            self.throughputs[immediate].push(Expr::product([rate.clone(), firings.lookup(immediate, &reads)]));
        }
        let (finding, held) = (firings.lookup(0, &reads), dynamics.memory.reserve(0, PURPOSE)?.into());
        let dynamics = dynamics.clone();
        let cascade = Cascade { dynamics, transition, opening, immediates, reads, writes, firings, finding, held };
        self.add_event(transition, own, Some(Arc::new(cascade)));
        Ok(())
    }

    /// Adds an event for each way in which the cascade ends.
    fn add_region(&mut self, transition: usize, own: &Rule, rate: &Expr, places: &[usize], region: &Region) {
        let condition = region.condition();
        for (&immediate, &times) in &region.outcome.firings {
            self.throughputs[immediate].push(Expr::product([condition.clone(), rate.clone(), Expr::Constant(times)]));
        }
        let further = condition.conjuncts().iter().filter(|bound| !own.guard.conjuncts().contains(bound));
        let guard = Expr::all([&own.guard].into_iter().chain(further).cloned());
        for (changes, chance) in &region.outcome.ends {
            let shift = |(&place, &change): (_, &i32)| {
                (place, Expr::binary(Binary::Add, Expr::Field(place), Expr::Constant(change.into())))
            };
            let mut updates = own.updates.clone();
            updates.extend(places.iter().zip(changes).filter(|(_, change)| **change != 0).map(shift));
            updates.sort_by_key(|(place, _)| *place);
            let rate = Expr::product([own.rate.clone(), Expr::Constant(*chance)]);
            self.add_event(transition, Rule { guard: guard.clone(), rate, updates }, None);
        }
    }

    fn add_event(&mut self, transition: usize, rule: Rule, cascade: Option<Arc<dyn Factor>>) {
        let (name, guards) = (self.dynamics.transitions[transition].name.clone(), rule.guard.conjuncts().to_vec());
        let (reads, writes) = (read(&rule), written(&rule).collect());
        let timed: Arc<dyn Factor> =
            Arc::new(Timed { dynamics: self.dynamics.clone(), transition, rule, reads, writes });
        self.list.push(Event { name, guards, factors: [timed].into_iter().chain(cascade).collect() });
    }
}

/// A timed firing, or as much of it as a rule can say.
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

/// The rest of a timed firing with the immediate ones that follow, worked out marking by marking.
/// Its rates are probabilities.
struct Cascade {
    dynamics: Arc<Dynamics>,
    transition: usize,
    opening: Rule,
    immediates: Vec<usize>,
    reads: Vec<usize>,
    writes: Vec<usize>,
    /// The expected firings of each immediate transition, by the tokens of `reads` beforehand.
    firings: Findings,
    /// Not a number in a marking that `firings` lacks.
    finding: Expr,
    held: Mutex<Reservation>,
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
        if self.finding.evaluate(marking).is_ok_and(f64::is_nan) {
            let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
            let bytes = held.bytes() + (128 + 4 * self.reads.len() + 16 * outcome.firings.len()) as u64;
            held.resize(bytes, PURPOSE)?;
        }
        self.firings
            .insert(self.reads.iter().map(|&place| marking[place]).collect(), outcome.firings.into_iter().collect());
        Ok(())
    }
}

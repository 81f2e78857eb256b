//! Turns a model's events into relations, and into the condition under which one is at fault.

use super::Diagram;
use super::opaque::Opaque;
use super::relation::{Relation, Relations, Scaled};
use super::tables::Map;
use super::term::{Domain, Term, Terms};
use crate::expr::{Binary, Expr, Unary};
use crate::model::{Action, Rule, Share, System};
use std::ops::RangeInclusive;

/// The variables' domains where some conditions hold.
struct Narrowed<'a> {
    domains: &'a [Domain],
    changed: Map<usize, Domain>,
}

impl<'a> Narrowed<'a> {
    fn new<'b>(domains: &'a [Domain], conditions: impl IntoIterator<Item = &'b Expr>) -> Self {
        let mut narrowed = Self { domains, changed: Map::default() };
        for (variable, low, high) in conditions.into_iter().flat_map(Expr::conjuncts).filter_map(bounds) {
            let old = narrowed.domain(variable);
            let new = Domain { low: old.low.max(low.ceil() as i32), high: old.high.min(high.floor() as i32), ..old };
            if new.low <= new.high {
                narrowed.changed.insert(variable, new);
            }
        }
        narrowed
    }

    fn domain(&self, variable: usize) -> Domain {
        self.changed.get(&variable).copied().unwrap_or(self.domains[variable])
    }

    fn compile(&self, terms: &mut Terms, expression: &Expr) -> Term {
        terms.compile(expression, &|variable| self.domain(variable))
    }
}

/// The variable of a simple condition, and the bounds that the condition puts on it.
fn bounds(condition: &Expr) -> Option<(usize, f64, f64)> {
    let (variable, operator, bound, mirrored) = match condition {
        Expr::Field(variable) => return Some((*variable, 1.0, 1.0)),
        Expr::Unary(Unary::Not, operand) => match **operand {
            Expr::Field(variable) => return Some((variable, 0.0, 0.0)),
            _ => return None,
        },
        Expr::Chain(first, rest) => match (&**first, &rest[..]) {
            (&Expr::Field(variable), &[(operator, Expr::Constant(bound))]) => (variable, operator, bound, false),
            (&Expr::Constant(bound), &[(operator, Expr::Field(variable))]) => (variable, operator, bound, true),
            _ => return None,
        },
        _ => return None,
    };
    let (low, high) = match (operator, mirrored) {
        _ if !bound.is_finite() => return None,
        (Binary::Equal, _) => (bound, bound),
        (Binary::Less, false) | (Binary::Greater, true) => (f64::MIN, bound.ceil() - 1.0),
        (Binary::Greater, false) | (Binary::Less, true) => (bound.floor() + 1.0, f64::MAX),
        (Binary::LessOrEqual, false) | (Binary::GreaterOrEqual, true) => (f64::MIN, bound),
        (Binary::GreaterOrEqual, false) | (Binary::LessOrEqual, true) => (bound, f64::MAX),
        _ => return None,
    };
    Some((variable, low, high))
}

/// The relations that begin at each level.
pub struct Schedule {
    levels: Vec<Starts>,
    /// What they leave out of the events: a test that all make.
    pub(super) common: Relation,
}

/// What relations are compiled for.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Purpose {
    /// It keeps the common guards apart, so that each event still begins at its own first variable.
    Saturation,
    Moves,
    Rates,
}

/// Generated models have a command for each value of a variable, so those are found by search.
#[derive(Clone, Default)]
struct Starts {
    at_one_value: Vec<(i32, Scaled)>,
    at_many_values: Vec<(Domain, Scaled)>,
}

impl Schedule {
    pub fn is_idle(&self, level: u32) -> bool {
        let starts = &self.levels[level as usize];
        starts.at_one_value.is_empty() && starts.at_many_values.is_empty()
    }

    pub fn starting(&self, level: u32, value: i32) -> impl Iterator<Item = Scaled> {
        let within = self.at_many_values(level).filter(move |(values, _)| values.contains(&value));
        within.map(|(_, start)| start).chain(self.at_one_value(level, value))
    }

    #[inline]
    pub fn at_many_values(&self, level: u32) -> impl Iterator<Item = (RangeInclusive<i32>, Scaled)> {
        self.levels[level as usize].at_many_values.iter().map(|&(window, start)| (window.low..=window.high, start))
    }

    #[inline]
    pub fn at_one_value(&self, level: u32, value: i32) -> impl Iterator<Item = Scaled> {
        let starts = &self.levels[level as usize].at_one_value;
        let first = starts.partition_point(|start| start.0 < value);
        starts[first..].iter().take_while(move |start| start.0 == value).map(|start| start.1)
    }
}

impl Diagram {
    /// Compiles the events without their rates. Relations made before mean nothing afterwards.
    pub(super) fn schedule(&mut self) -> Schedule {
        self.schedule_actions(&self.system.clone().actions, Purpose::Moves)
    }

    pub(super) fn schedule_actions(&mut self, actions: &[Action], purpose: Purpose) -> Schedule {
        self.relations = Relations::new(std::mem::take(&mut self.relations.terms), purpose == Purpose::Rates);
        (self.memo, self.images) = Default::default();
        let system = self.system.clone();
        let mut levels = vec![Starts::default(); self.order.len()];
        for action in actions {
            let guards = if purpose == Purpose::Saturation { system.own_guards(action) } else { system.guards(action) };
            let start = self.relation(guards, action);
            if start.is_dead() {
                continue;
            }
            let level = (self.relations.top(start.relation) as usize).min(levels.len() - 1);
            let lone_rules = action.shares.iter().map(Share::rules).filter(|rules| rules.len() == 1);
            let conditions = system.guards(action).iter().chain(lone_rules.map(|rules| &rules[0].guard));
            match Narrowed::new(&self.domains, conditions).domain(self.order[level]) {
                window if window.low == window.high => levels[level].at_one_value.push((window.low, start)),
                window => levels[level].at_many_values.push((window, start)),
            }
        }
        levels.iter_mut().for_each(|starts| starts.at_one_value.sort_by_key(|start| start.0));
        let common = self.holds(if purpose == Purpose::Saturation { system.common_guards() } else { &[] }, true);
        Schedule { levels, common: self.relations.test(common).relation }
    }

    pub(super) fn compile(&mut self, expression: &Expr) -> Term {
        self.relations.terms.compile(expression, &|variable| self.domains[variable])
    }

    /// Where all the conditions hold. One with no value counts as `fallback`.
    fn holds(&mut self, conditions: &[Expr], fallback: bool) -> Term {
        let rescued = |condition| {
            let condition = self.compile(condition);
            self.relations.terms.rescue(condition, fallback)
        };
        let parts = conditions.iter().map(rescued).collect();
        self.relations.terms.all(parts)
    }

    fn relation(&mut self, guards: &[Expr], action: &Action) -> Scaled {
        let guard = self.holds(guards, true);
        let mut parts = vec![self.relations.test(guard)];
        for share in &action.shares {
            parts.push(match share {
                Share::Rules(rules) => {
                    let choices: Vec<_> = rules.iter().map(|rule| self.rule(rule)).collect();
                    self.relations.any(&choices)
                }
                Share::Opaque(index) => {
                    let read = self.unread[*index];
                    self.relations.opaque(read, self.relations.terms.opaque.unwritten(read), guard)
                }
            });
        }
        self.relations.all(parts)
    }

    fn rule(&mut self, rule: &Rule) -> Scaled {
        let guard = self.holds(rule.guard.conjuncts(), false);
        let (relations, guarded) = (&mut self.relations, Narrowed::new(&self.domains, [&rule.guard]));
        let rate = guarded.compile(&mut relations.terms, &rule.rate);
        let mut parts = vec![relations.test(guard)];
        parts.push(if relations.keeps_rates {
            relations.weigh(rate)
        } else {
            let positive = relations.terms.between(rate, f64::from_bits(1), f64::MAX);
            relations.test(positive)
        });
        for (variable, value) in &rule.updates {
            let (value, known) = (guarded.compile(&mut relations.terms, value), guarded.domain(*variable));
            if known.low != known.high || value != Term::of(known.low.into()) {
                parts.push(relations.assign(self.domains[*variable], value));
            }
        }
        relations.all(parts)
    }

    /// Where an action shows a fault of the model.
    pub(super) fn fault(&mut self, system: &System, action: &Action) -> Term {
        let (mut faults, mut needs) = (Vec::new(), Vec::new());
        for share in &action.shares {
            let (lives, fails): (Vec<_>, Vec<_>) = match share {
                Share::Rules(rules) => rules.iter().map(|rule| self.lives_and_fails(system, rule)).unzip(),
                Share::Opaque(index) => {
                    let terms = &mut self.relations.terms;
                    let verdict = terms.verdict(self.unread[*index]);
                    let mut reaches = |least| terms.binary(Binary::GreaterOrEqual, verdict, Term::of(least));
                    let (lives, fails) = (reaches(Opaque::MOVES), reaches(Opaque::FAULT));
                    (vec![lives], if terms.opaque.has_faulted { vec![fails] } else { Vec::new() })
                }
            };
            faults.extend(fails);
            needs.push(self.relations.terms.any(lives));
        }
        needs.push(self.relations.terms.any(faults));
        if needs.contains(&Term::FALSE) {
            return Term::FALSE;
        }
        needs.push(self.holds(system.guards(action), true));
        self.relations.terms.all(needs)
    }

    /// Where a rule has a move or a fault, and where it has a fault.
    fn lives_and_fails(&mut self, system: &System, rule: &Rule) -> (Term, Term) {
        let guard = self.compile(&rule.guard);
        let (terms, guarded) = (&mut self.relations.terms, Narrowed::new(&self.domains, [&rule.guard]));
        let rate = guarded.compile(terms, &rule.rate);
        let mut sound = vec![terms.between(rate, 0.0, f64::MAX)];
        for (variable, value) in &rule.updates {
            let (value, (low, high)) = (guarded.compile(terms, value), system.range(*variable));
            sound.push(terms.between(value, low.into(), high.into()));
        }
        let sound = terms.all(sound);
        let (moves, unsound) = (terms.binary(Binary::NotEqual, rate, Term::FALSE), terms.unary(Unary::Not, sound));
        let [lives, fails] = [vec![guard, moves], vec![guard, unsound, moves]].map(|parts| {
            let condition = terms.all(parts);
            terms.rescue(condition, true)
        });
        (lives, fails)
    }
}

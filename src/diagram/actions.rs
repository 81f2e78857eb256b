//! Turns a model's events into relations, and into the condition under which one is at fault.

use super::Diagram;
use super::opaque::Opaque;
use super::relation::{Relations, Scaled};
use super::tables::Map;
use super::term::{Domain, Term, Terms};
use crate::expr::{Binary, Expr, Unary};
use crate::model::{Factor, Model, Rule, Start};
use std::sync::Arc;

/// A model, in the form that every order of its variables starts from.
pub(super) struct System {
    pub model: Model,
    pub actions: Vec<Action>,
    /// The factors that give no rules.
    pub opaque: Vec<Arc<dyn Factor>>,
    /// A bound on how deep operations on this model recurse.
    pub depth: usize,
}

/// An event, or one rule of an event with a single factor.
#[derive(Clone)]
pub(super) struct Action {
    pub event: usize,
    pub shares: Vec<Share>,
}

#[derive(Clone)]
pub(super) enum Share {
    Rules(Arc<[Rule]>),
    /// An index into `System::opaque`.
    Opaque(usize),
}

impl System {
    pub fn new(model: Model) -> Self {
        let (mut actions, mut opaque) = (Vec::new(), Vec::new());
        // Many events may have a factor in common.
        let mut known = Map::<*const (), Share>::default();
        for (event, factors) in model.events.iter().map(|event| &event.factors).enumerate() {
            if let [only] = &factors[..]
                && let Some(rules) = only.rules()
            {
                actions
                    .extend(rules.into_iter().map(|rule| Action { event, shares: vec![Share::Rules([rule].into())] }));
                continue;
            }
            let share = |factor: &Arc<dyn Factor>| {
                let new = || {
                    factor.rules().map(|rules| Share::Rules(rules.into())).unwrap_or_else(|| {
                        opaque.push(factor.clone());
                        Share::Opaque(opaque.len() - 1)
                    })
                };
                known.entry(Arc::as_ptr(factor).cast()).or_insert_with(new).clone()
            };
            actions.push(Action { event, shares: factors.iter().map(share).collect() });
        }
        let mut system = Self { model, actions, opaque, depth: 0 };
        let size = |expression: &Expr| expression.size_and_depth().0;
        let start = if let Start::Satisfying(condition) = &system.model.start { size(condition) } else { 0 };
        let sizes = system.actions.iter().map(|action| system.expressions(action).map(size).sum());
        system.depth = system.model.vocabulary.variables.len() + sizes.fold(start, usize::max);
        system
    }

    pub fn range(&self, variable: usize) -> (i32, i32) {
        let (low, high) = self.model.vocabulary.variables[variable].range;
        (low.clamp(i32::MIN.into(), i32::MAX.into()) as i32, high.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
    }

    fn guards(&self, action: &Action) -> &[Expr] {
        &self.model.events[action.event].guards
    }

    pub fn expressions<'a>(&'a self, action: &'a Action) -> impl Iterator<Item = &'a Expr> {
        let of_rule = |rule: &'a Rule| [&rule.guard, &rule.rate].into_iter().chain(rule.updates.iter().map(|u| &u.1));
        self.guards(action).iter().chain(action.shares.iter().flat_map(Share::rules).flat_map(of_rule))
    }

    fn black_boxes(&self, action: &Action) -> impl Iterator<Item = &Arc<dyn Factor>> {
        action
            .shares
            .iter()
            .filter_map(|share| if let Share::Opaque(index) = share { self.opaque.get(*index) } else { None })
    }

    /// The variables that an action may change.
    pub fn changed(&self, action: &Action) -> impl Iterator<Item = usize> {
        let updates = action.shares.iter().flat_map(Share::rules).flat_map(|rule| &rule.updates);
        let assigned = updates.filter(|(variable, value)| *value != Expr::Field(*variable)).map(|update| update.0);
        assigned.chain(self.black_boxes(action).flat_map(|factor| factor.writes()).copied())
    }

    /// The variables that an action reads or writes, ascending.
    pub fn variables(&self, action: &Action) -> Vec<usize> {
        let mut variables = Expr::fields_of(self.expressions(action));
        variables.extend(self.changed(action));
        variables.extend(self.black_boxes(action).flat_map(|factor| factor.reads()));
        variables.sort_unstable();
        variables.dedup();
        variables
    }
}

impl Share {
    pub fn rules(&self) -> &[Rule] {
        if let Self::Rules(rules) = self { rules } else { &[] }
    }
}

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
        let Starts { at_one_value, at_many_values } = &self.levels[level as usize];
        let first = at_one_value.partition_point(|start| start.0 < value);
        let exact = at_one_value[first..].iter().take_while(move |start| start.0 == value).map(|start| start.1);
        let within = move |start: &&(Domain, Scaled)| (start.0.low..=start.0.high).contains(&value);
        at_many_values.iter().filter(within).map(|start| start.1).chain(exact)
    }
}

impl Diagram {
    /// Compiles the events without their rates. Relations made before mean nothing afterwards.
    pub(super) fn schedule(&mut self) -> Schedule {
        self.schedule_actions(&self.system.clone().actions, false)
    }

    pub(super) fn schedule_actions(&mut self, actions: &[Action], keeps_rates: bool) -> Schedule {
        self.relations = Relations::new(std::mem::take(&mut self.relations.terms), keeps_rates);
        (self.memo, self.images) = Default::default();
        let system = self.system.clone();
        let mut levels = vec![Starts::default(); self.order.len()];
        for action in actions {
            let start = self.relation(&system, action);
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
        Schedule { levels }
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

    fn relation(&mut self, system: &System, action: &Action) -> Scaled {
        let guard = self.holds(system.guards(action), true);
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

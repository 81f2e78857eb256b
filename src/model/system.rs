//! The form of a model that its states are sought from.

use super::{Event, Factor, Model, Rule, Start, Variable};
use crate::error::Result;
use crate::expr::{Expr, Type};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A model with its events taken apart.
pub struct System {
    pub model: Model,
    pub actions: Vec<Action>,
    /// The factors that give no rules.
    pub opaque: Vec<Arc<dyn Factor>>,
    /// A bound on how deep operations on this model recurse.
    pub depth: usize,
    /// The parts of all its actions' expressions.
    pub size: usize,
    /// How many of their last guards all events have in common, as when a search stops at a target.
    /// None count if there is a factor with no rules, since that may be asked only where its guards hold.
    common: usize,
}

/// An event, or one rule of an event with a single factor.
#[derive(Clone)]
pub struct Action {
    pub event: usize,
    pub shares: Vec<Share>,
}

#[derive(Clone)]
pub enum Share {
    Rules(Arc<[Rule]>),
    /// An index into `System::opaque`.
    Opaque(usize),
}

impl System {
    /// Refuses a malformed model. One with no variable gets a constant one, so that a state is never empty.
    pub fn of(model: &Model) -> Result<Arc<Self>> {
        model.validate()?;
        let mut model = model.clone();
        if model.vocabulary.variables.is_empty() {
            let constant = Variable { name: "_".into(), kind: Type::Int, range: (0, 0), module: None };
            model.vocabulary.variables.push(constant);
            model.start = Start::Distribution(vec![(vec![0], 1.0)]);
        }
        Ok(Arc::new(Self::new(model)))
    }

    pub fn new(model: Model) -> Self {
        let (mut actions, mut opaque) = (Vec::new(), Vec::new());
        // Many events may have a factor in common.
        let mut known = FxHashMap::<*const (), Share>::default();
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
        let in_common = |pair: &[Event]| {
            pair[0].guards.iter().rev().zip(pair[1].guards.iter().rev()).take_while(|(a, b)| a == b).count()
        };
        let common = model.events.windows(2).map(in_common).min().filter(|_| opaque.is_empty()).unwrap_or(0);
        let mut system = Self { model, actions, opaque, depth: 0, size: 0, common };
        let size = |expression: &Expr| expression.size_and_depth().0;
        let start = if let Start::Satisfying(condition) = &system.model.start { size(condition) } else { 0 };
        let sizes: Vec<usize> =
            system.actions.iter().map(|action| system.expressions(action).map(size).sum()).collect();
        let common: usize = system.common_guards().iter().map(size).sum();
        system.size = common + sizes.iter().sum::<usize>();
        system.depth = system.model.vocabulary.variables.len() + common + sizes.into_iter().fold(start, usize::max);
        system
    }

    pub fn ranges(&self) -> impl ExactSizeIterator<Item = (i32, i32)> {
        (0..self.model.vocabulary.variables.len()).map(|variable| self.range(variable))
    }

    pub fn range(&self, variable: usize) -> (i32, i32) {
        let (low, high) = self.model.vocabulary.variables[variable].range;
        (low.clamp(i32::MIN.into(), i32::MAX.into()) as i32, high.clamp(i32::MIN.into(), i32::MAX.into()) as i32)
    }

    pub fn guards(&self, action: &Action) -> &[Expr] {
        &self.model.events[action.event].guards
    }

    /// Those of an action's guards that not all events have.
    pub fn own_guards(&self, action: &Action) -> &[Expr] {
        &self.guards(action)[..self.guards(action).len() - self.common]
    }

    pub fn common_guards(&self) -> &[Expr] {
        self.model.events.first().map_or(&[], |event| &event.guards[event.guards.len() - self.common..])
    }

    /// All but the common guards.
    fn expressions<'a>(&'a self, action: &'a Action) -> impl Iterator<Item = &'a Expr> {
        let of_rule = |rule: &'a Rule| [&rule.guard, &rule.rate].into_iter().chain(rule.updates.iter().map(|u| &u.1));
        self.own_guards(action).iter().chain(action.shares.iter().flat_map(Share::rules).flat_map(of_rule))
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

    /// The variables that an action reads or writes, ascending, but for the common guards.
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

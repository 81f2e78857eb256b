//! Computes each operator's values once, when they are first needed.

use super::interval::truth_bounds;
use super::values::{Enclosed, Truth, Values};
use crate::analysis::{Goal, Shortfall};
use crate::bounds::Bounds;
use crate::engine::{Engine, StateSet};
use crate::error::Result;
use crate::expr::Expr;
use crate::prism::Properties;
use crate::prism::properties::Operator;
use crate::states::Evaluated;
use crate::store::{Initial, Store};
use rustc_hash::FxHashMap;
use std::cell::OnceCell;
use std::rc::Rc;

/// No analysis can prove much more than this in doubles.
const FINEST_PRECISION: f64 = 1e-14;

/// Where a forward analysis starts.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Start {
    State(u64),
    /// The initial distribution, which has several states.
    Spread,
}

pub(super) struct Checker<'a> {
    pub engine: &'a Engine,
    pub store: &'a Store,
    pub properties: &'a Properties,
    /// The precision that the user asked for.
    pub wanted: f64,
    /// What the analyses are asked for now.
    pub goal: Goal,
    pub method: Option<&'static str>,
    /// Why an operator missed the present goal.
    pub shortfalls: FxHashMap<usize, Shortfall>,
    pub from_start: FxHashMap<(Start, usize), Bounds>,
    pub everywhere: FxHashMap<usize, Values>,
    conditions: Vec<(Expr, Truth)>,
    transposed: OnceCell<Engine>,
}

impl<'a> Checker<'a> {
    pub fn new(engine: &'a Engine, store: &'a Store, properties: &'a Properties, goal: Goal) -> Self {
        Self {
            engine,
            store,
            properties,
            wanted: goal.precision,
            goal: Goal { distribution: false, ..goal },
            method: None,
            shortfalls: FxHashMap::default(),
            from_start: FxHashMap::default(),
            everywhere: FxHashMap::default(),
            conditions: Vec::new(),
            transposed: OnceCell::new(),
        }
    }

    pub fn operator(&self, index: usize) -> &'a Operator {
        &self.properties.operators[index].0
    }

    /// Multiplies the precision by `factor` and forgets what is not exact, if there is any to gain.
    pub fn tighten(&mut self, factor: f64) -> bool {
        if self.goal.precision <= FINEST_PRECISION || self.engine.context().out_of_time() {
            return false;
        }
        self.goal.precision = (self.goal.precision * factor).max(FINEST_PRECISION);
        self.shortfalls.clear();
        self.from_start.retain(|_, value| value.is_exact());
        self.everywhere.retain(|_, values| values.is_final());
        self.conditions.retain(|(_, truth)| truth.is_decided());
        true
    }

    pub fn record(&mut self, operator: usize, method: &'static str, shortfall: Option<Shortfall>) {
        self.method = self.method.filter(|&earlier| earlier != "graph").or(Some(method));
        self.shortfalls.extend(shortfall.map(|shortfall| (operator, shortfall)));
    }

    /// An engine on the transposed matrix, whose passes gather over each state's successors.
    pub fn backward(&self) -> Result<&Engine> {
        if let Some(engine) = self.transposed.get() {
            return Ok(engine);
        }
        let context = self.engine.context();
        let engine = Engine::new(context, crate::rows::transpose(context, self.engine.matrix())?.into())?;
        Ok(self.transposed.get_or_init(|| engine))
    }

    pub fn backward_passes(&self) -> u64 {
        self.transposed.get().map_or(0, Engine::passes)
    }

    pub fn set_of(&self, states: impl IntoIterator<Item = u64>) -> Result<StateSet> {
        let mut set = self.engine.state_set()?;
        states.into_iter().for_each(|state| set.insert(state));
        Ok(set)
    }

    pub fn copy(&self, set: &StateSet) -> Result<StateSet> {
        set.duplicate(self.engine.context())
    }

    pub fn outside(&self, set: &StateSet) -> Result<StateSet> {
        let mut others = self.copy(set)?;
        others.complement();
        Ok(others)
    }

    pub fn initial_states(&self) -> Result<StateSet> {
        match &self.store.initial {
            Initial::Distribution(states) => self.set_of(states.iter().map(|(state, _)| *state)),
            Initial::Several(ranges) => self.set_of(ranges.iter().cloned().flatten()),
        }
    }

    /// The states of the initial distribution with their probabilities, if there is one.
    pub fn spread(&self) -> &'a [(u64, f64)] {
        match &self.store.initial {
            Initial::Distribution(states) => states,
            Initial::Several(_) => &[],
        }
    }

    pub fn known_truth(&self, condition: &Expr) -> Option<&Truth> {
        self.conditions.iter().find(|(known, _)| known == condition).map(|(_, truth)| truth)
    }

    /// Where a condition holds.
    pub fn truth(&mut self, condition: &Expr) -> Result<Truth> {
        if let Some(truth) = self.known_truth(condition) {
            return Ok(truth.clone());
        }
        let truth = if let Some(value) = condition.as_constant() {
            let nothing = self.engine.state_set()?;
            Truth::decided(if value == 0.0 { nothing } else { self.outside(&nothing)? })
        } else if Properties::operators_in(condition).is_empty() {
            let holds = Evaluated::new(condition, &*self.store.states);
            Truth::decided(self.engine.states_where(&holds.described("a condition", &self.store.vocabulary.variables))?)
        } else if let Expr::Field(field) = condition
            && let Some(operator) = Properties::operator(*field)
            && let Values::Truth(truth) = self.values(operator)?
        {
            truth
        } else {
            self.enclosed(condition)?.truth()?
        };
        self.conditions.push((condition.clone(), truth.clone()));
        Ok(truth)
    }

    /// An expression, ready to be evaluated in any state.
    pub fn enclosed<'b>(&mut self, expression: &'b Expr) -> Result<Enclosed<'b>>
    where
        'a: 'b,
    {
        self.enclosed_with(expression, &mut Self::values)
    }

    fn enclosed_with<'b>(
        &mut self,
        expression: &'b Expr,
        values: &mut dyn FnMut(&mut Self, usize) -> Result<Values>,
    ) -> Result<Enclosed<'b>>
    where
        'a: 'b,
    {
        let mut fields = Vec::new();
        for field in expression.fields() {
            fields.push((field, Properties::operator(field).map(|operator| values(self, operator)).transpose()?));
        }
        Ok(Enclosed { engine: self.engine, store: self.store, expression, fields })
    }

    /// An operator's value in every state.
    fn values(&mut self, index: usize) -> Result<Values> {
        if let Some(values) = self.everywhere.get(&index) {
            return Ok(values.clone());
        }
        let decided = |set| Values::Truth(Truth::decided(set));
        let values = match self.operator(index) {
            Operator::Initial => decided(self.initial_states()?),
            Operator::Deadlock => decided(self.states_with(|exit, self_loop| exit == 0.0 && self_loop == 0.0)?),
            Operator::State(state) => decided(self.set_of([*state])?),
            Operator::Possible(_) | Operator::Recurrent(_) | Operator::Exists(_) => {
                Values::Truth(self.qualitative(index)?)
            }
            Operator::Filter { .. } => self.filter(index)?,
            Operator::Probability(_) | Operator::LongRun(_) | Operator::Reward(..) => {
                // Vectors kept for a later property must not push this solve out of memory.
                if self.engine.vectors_in_memory() < 16 {
                    self.everywhere.retain(|_, values| !matches!(values, Values::Numbers(_)));
                }
                Values::Numbers(Rc::new(self.per_state(index)?))
            }
        };
        self.everywhere.insert(index, values.clone());
        Ok(values)
    }

    /// An expression's value at one start, by forward analyses. From `Spread`, a number is the
    /// mean over the initial distribution, and a path is possible if it is from any initial state.
    pub fn value_from(&mut self, start: Start, expression: &Expr) -> Result<Bounds> {
        self.solve_forward(start, Properties::operators_in(expression))?;
        let spread = self.spread();
        let mut values = |checker: &mut Self, operator| match checker.from_start.get(&(start, operator)) {
            Some(value) => Ok(Values::Uniform(*value)),
            None => Ok(match checker.values(operator)? {
                Values::Truth(Truth { surely, possibly }) if start == Start::Spread => {
                    let meets = |set: &StateSet| spread.iter().any(|(state, _)| set.contains(*state));
                    Values::Uniform(truth_bounds(meets(&surely), meets(&possibly)))
                }
                values => values,
            }),
        };
        let state = match start {
            Start::State(state) => state,
            Start::Spread => spread[0].0,
        };
        self.enclosed_with(expression, &mut values)?.at(state)
    }
}

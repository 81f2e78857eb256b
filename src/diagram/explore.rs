//! Finds the reachable states, and looks among them for faults of the model.

use super::actions::System;
use super::contest::Contest;
use super::forest::Node;
use super::{Diagram, with_stack};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expr::{Expr, Type};
use crate::model::{Model, Start, Variable};
use num_bigint::BigUint;
use std::sync::Arc;

/// A fault is reported without its path if finding that takes this much more than exploring did.
const TRACE_WORK: u64 = 1 << 26;

/// A model's reachable states.
pub struct Reachable {
    pub diagram: Diagram,
    pub initial: Node,
    pub states: Node,
}

impl Reachable {
    pub fn explore(context: &Context, model: &Model) -> Result<Self> {
        model.validate()?;
        let system = Arc::new(System::new(with_a_variable(model)));
        with_stack(system.depth, || {
            let mut contest = Contest::new(&system);
            loop {
                let mut diagram = Diagram::new(context, &system, contest.current().to_vec())?;
                diagram.contest = Some(contest);
                let outcome = diagram.reach();
                contest = diagram.contest.take().expect("it was lent just above");
                match outcome {
                    Ok((initial, states)) => return Self { diagram, initial, states }.checked(),
                    Err(error @ Error::Resources(_)) => {
                        let widths = diagram.saturation.widths(&diagram.forest);
                        drop(diagram);
                        if !contest.advance(context, &widths)? {
                            return Err(error);
                        }
                    }
                    Err(error) => return Err(error),
                }
            }
        })
    }

    fn checked(mut self) -> Result<Self> {
        let diagram = &mut self.diagram;
        diagram.held = vec![self.initial, self.states];
        diagram.collect()?;
        diagram.narrow_domains(self.states);
        let faulty = diagram.faulty(self.states)?;
        if faulty == Node::EMPTY { Ok(self) } else { Err(self.report(faulty)) }
    }

    /// The fault nearest to an initial state, with the way there if that is quickly found.
    fn report(&mut self, faulty: Node) -> Error {
        const SHOWN: usize = 12;
        let (initial, states, any) = (self.initial, self.states, self.diagram.example(faulty));
        self.diagram.held.push(faulty);
        let allowance = TRACE_WORK + self.diagram.forest.work;
        let path = self.logic(allowance).shortest_walk(initial, states, faulty).ok().flatten();
        let path = path.map(|walk| walk.states).unwrap_or_default();
        match fault_in(self.model(), path.last().unwrap_or(&any)) {
            Error::Input(mut text) if path.len() > 1 => {
                text += "\na shortest path to that state:";
                for (step, state) in path.iter().enumerate() {
                    if step < SHOWN / 2 || step + SHOWN / 2 >= path.len() {
                        text += &format!("\n  {step}: {}", self.model().vocabulary.show_state(state));
                    } else if step == SHOWN / 2 {
                        text += "\n  ...";
                    }
                }
                Error::Input(text)
            }
            error => error,
        }
    }

    /// Runs `work` on a stack that is deep enough for this model, and for `extra` levels more.
    pub fn deeply<T: Send>(&mut self, extra: usize, work: impl FnOnce(&mut Self) -> Result<T> + Send) -> Result<T> {
        with_stack(self.diagram.system.depth + extra, || work(self))
    }

    pub fn model(&self) -> &Model {
        &self.diagram.system.model
    }

    pub fn count(&self) -> BigUint {
        self.diagram.forest.count(self.states)
    }

    /// Ordered pairs of different states with a positive rate.
    pub fn count_transitions(&mut self) -> Result<BigUint> {
        self.deeply(0, |Self { diagram, states, .. }| {
            let schedule = diagram.schedule();
            diagram.count_pairs(&schedule, *states)
        })
    }
}

impl Diagram {
    /// The initial and the reachable states.
    pub(super) fn reach(&mut self) -> Result<(Node, Node)> {
        let initial = self.initial()?;
        if initial == Node::EMPTY {
            return Err(Error::Input("no state satisfies the condition on the initial states".into()));
        }
        self.held.push(initial);
        let schedule = self.schedule();
        Ok((initial, self.saturate(&schedule, initial)?))
    }

    /// The members of `set` that show a fault of the model.
    pub(super) fn faulty(&mut self, set: Node) -> Result<Node> {
        let system = self.system.clone();
        system.actions.iter().try_fold(Node::EMPTY, |all, action| {
            let condition = self.fault(&system, action);
            let faulty = self.select(condition, set)?;
            Ok(self.forest.union(all, faulty))
        })
    }

    fn initial(&mut self) -> Result<Node> {
        let system = self.system.clone();
        let vocabulary = &system.model.vocabulary;
        match &system.model.start {
            Start::Distribution(starts) => starts.iter().try_fold(Node::EMPTY, |set, (state, _)| {
                let is_outside = |&v: &usize| !(self.domains[v].low..=self.domains[v].high).contains(&state[v]);
                if let Some(variable) = (0..state.len()).find(is_outside) {
                    let (name, state) = (&vocabulary.variables[variable].name, vocabulary.show_state(state));
                    return Err(Error::Input(format!("`{name}` is outside its range in the initial state {state}")));
                }
                let one = self.singleton(state);
                self.tick()?;
                Ok(self.forest.union(set, one))
            }),
            Start::Satisfying(condition) => {
                let term = self.compile(condition);
                let undefined = self.relations.terms.undefined(term);
                let faulty = self.satisfying(undefined)?;
                if faulty != Node::EMPTY {
                    return Err(self.no_value("the condition on the initial states", condition, faulty));
                }
                self.satisfying(term)
            }
        }
    }

    /// Says why `expression` has no value in the states of `set`.
    pub(super) fn no_value(&self, subject: &str, expression: &Expr, set: Node) -> Error {
        let state = self.example(set);
        let cause = expression.evaluate(&state).err().map(|fault| format!(": {fault}")).unwrap_or_default();
        let state = self.system.model.vocabulary.show_state(&state);
        Error::Input(format!("{subject} has no value in state {state}{cause}"))
    }

    /// Tighter domains let more conditions fold to constants.
    pub(super) fn narrow_domains(&mut self, set: Node) {
        let nodes = self.forest.nodes_below(set);
        for (&variable, nodes) in
            self.order.iter().zip(nodes.chunk_by(|&a, &b| self.forest.level(a) == self.forest.level(b)))
        {
            let domain = &mut self.domains[variable];
            (domain.low, domain.high) = (i32::MAX, i32::MIN);
            for edges in nodes.iter().map(|&node| self.forest.edges(node)) {
                (domain.low, domain.high) =
                    (domain.low.min(edges[0].value), domain.high.max(edges[edges.len() - 1].value));
            }
        }
    }
}

/// A diagram needs a level, so a model with no variable gets a constant one.
fn with_a_variable(model: &Model) -> Model {
    let mut model = model.clone();
    if model.vocabulary.variables.is_empty() {
        model.vocabulary.variables.push(Variable { name: "_".into(), kind: Type::Int, range: (0, 0), module: None });
        model.start = Start::Distribution(vec![(vec![0], 1.0)]);
    }
    model
}

/// The front end's own words for the fault in this state.
fn fault_in(model: &Model, state: &[i32]) -> Error {
    model.events.iter().find_map(|event| event.fault(state)).unwrap_or_else(|| {
        Error::Input(format!(
            "a move from state {} has a rate that is negative or not finite, or gives a variable no value in its range",
            model.vocabulary.show_state(state)
        ))
    })
}

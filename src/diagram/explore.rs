//! Finds the reachable states, and looks among them for faults of the model.

use super::actions::Purpose;
use super::contest::{Contest, Referee};
use super::forest::Node;
use super::{Diagram, with_stack};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::model::{Model, Start, System};
use num_bigint::BigUint;
use std::sync::{Arc, Mutex};

/// A fault is reported without its path if finding that takes this much more than exploring did.
const TRACE_WORK: u64 = 1 << 26;

/// A model's reachable states.
pub struct Reachable {
    pub diagram: Diagram,
    pub initial: Node,
    pub states: Node,
}

impl Reachable {
    /// An error of the referee's, unless it is for want of resources, ends the search.
    pub fn explore(context: &Context, system: &Arc<System>, referee: Arc<Mutex<dyn Referee>>) -> Result<Self> {
        with_stack(system.depth, || {
            let mut contest = Contest::new(system, referee);
            loop {
                let mut diagram = Diagram::new(context, system, contest.current().to_vec())?;
                diagram.contest = Some(contest);
                let outcome = diagram
                    .reach()
                    .and_then(|(initial, states)| Ok((initial, states, diagram.check(initial, states)?)));
                contest = diagram.contest.take().expect("it was lent just above");
                match outcome {
                    Ok((initial, states, Node::EMPTY)) => return Ok(Self { diagram, initial, states }),
                    Ok((initial, states, faulty)) => return Err(Self { diagram, initial, states }.report(faulty)),
                    Err(error @ Error::Resources(_)) => {
                        let (widths, work) = (diagram.widths(), diagram.forest.work);
                        drop(diagram);
                        if !contest.advance(context, &widths, work)? {
                            return Err(error);
                        }
                    }
                    Err(error) => return Err(error),
                }
            }
        })
    }

    /// The fault nearest to an initial state, with the way there if that is quickly found.
    fn report(&mut self, faulty: Node) -> Error {
        let (initial, states, any) = (self.initial, self.states, self.diagram.example(faulty));
        self.diagram.held.push(faulty);
        let allowance = TRACE_WORK + self.diagram.forest.work;
        let path = self.logic(allowance).shortest_walk(initial, states, faulty).ok().flatten();
        let path = path.map_or(vec![any], |walk| walk.states);
        self.model().fault_after(path.len(), |step| path[step].clone())
    }

    /// `deeply`, but gives nothing if the job takes more than this much work.
    pub fn within<T: Send>(&mut self, work: u64, job: impl FnOnce(&mut Self) -> Result<T> + Send) -> Result<Option<T>> {
        let limit = self.diagram.forest.work.saturating_add(work);
        self.diagram.work_limit = limit;
        let outcome = self.deeply(0, job);
        (self.diagram.work_limit, self.diagram.borrowed_bytes) = (u64::MAX, 0);
        match outcome {
            Err(Error::Resources(_)) if self.diagram.forest.work > limit => Ok(None),
            outcome => outcome.map(Some),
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

    /// Ordered pairs of different states with a positive rate, if they can be counted with this much work.
    pub fn count_transitions(&mut self, work: u64) -> Result<Option<BigUint>> {
        self.within(work, |Self { diagram, states, .. }| {
            let schedule = diagram.schedule();
            diagram.count_pairs(&schedule, *states)
        })
    }
}

impl Diagram {
    /// The initial and the reachable states.
    pub(super) fn reach(&mut self) -> Result<(Node, Node)> {
        let initial = self.initial()?;
        self.held.push(initial);
        let schedule = self.schedule_actions(&self.system.clone().actions, Purpose::Saturation);
        Ok((initial, self.saturate(&schedule, initial)?))
    }

    /// Keeps only the states that were found, and returns those of them that show a fault.
    fn check(&mut self, initial: Node, states: Node) -> Result<Node> {
        self.contest.iter_mut().for_each(|contest| contest.has_finished = true);
        self.held = vec![initial, states];
        self.collect()?;
        self.narrow_domains(states);
        self.faulty(states)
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
                match self.satisfying(term)? {
                    Node::EMPTY => Err(Error::Input("no state satisfies the condition on the initial states".into())),
                    initial => Ok(initial),
                }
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

/// The initial states one by one, unless they are very many.
pub fn initial_states(context: &Context, system: &Arc<System>) -> Result<Vec<Vec<i32>>> {
    const MOST_VALUES: f64 = (1 << 18) as f64;
    with_stack(system.depth, || {
        let mut diagram = Diagram::new(context, system, (0..system.ranges().len()).collect())?;
        let initial = diagram.initial()?;
        if diagram.forest.size(initial) > (MOST_VALUES / diagram.order.len() as f64).max(1.0) {
            return Err(Error::Resources("the model has too many initial states to list them".into()));
        }
        Ok(diagram.forest.members(initial))
    })
}

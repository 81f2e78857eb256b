//! The closed classes: the strongly connected sets of states that no transition leaves.

use super::adjacency::Adjacency;
use super::components::{self, TRANSIENT};
use super::{Numbering, predecessors, reach_backward, reach_forward};
use crate::context::Reservation;
use crate::engine::{Direction, Engine, StateSet};
use crate::error::{Error, Result};

/// How many states are tried as members of a large class before all the rest is labelled at once.
const PIVOTS: usize = 4;

/// The closed classes, numbered from 0 in the order of their lowest states. A deadlock is one.
pub struct ClosedClasses {
    /// The states of all closed classes.
    pub recurrent: StateSet,
    /// The lowest state of each.
    pub leaders: StateSet,
    numbers: Numbering,
    /// Classes that were found one at a time, with their leaders.
    large: Vec<(u64, StateSet)>,
    /// The class of each numbered state that is recurrent.
    labelled: Option<(Numbering, Vec<u32>, Reservation)>,
}

impl ClosedClasses {
    pub fn count(&self) -> u64 {
        self.numbers.count()
    }

    /// The number of the class that holds `state`; none if the state is not recurrent.
    pub fn class_of(&self, state: u64) -> Option<usize> {
        if !self.recurrent.contains(state) {
            return None;
        }
        if let Some((nodes, classes, _)) = &self.labelled
            && let Some(node) = nodes.of(state)
        {
            return Some(classes[node] as usize);
        }
        let leader = self.large.iter().find(|(_, class)| class.contains(state)).map_or(state, |(leader, _)| *leader);
        self.numbers.of(leader)
    }
}

/// The chain's closed classes that lie wholly in `within` (all of them, if absent).
pub fn closed_classes(engine: &Engine, within: Option<&StateSet>) -> Result<ClosedClasses> {
    let context = engine.context();
    let mut everything = engine.state_set()?;
    everything.complement();
    let mut doubtful = within.unwrap_or(&everything).duplicate(context)?;
    let (mut recurrent, mut leaders) = (engine.state_set()?, engine.state_set()?);
    let mut large = Vec::new();

    let mut pivot = doubtful.iter().next();
    for round in 0..PIVOTS {
        let Some(state) = pivot.filter(|&state| doubtful.contains(state)).or_else(|| doubtful.iter().next()) else {
            break;
        };
        let (mut ahead, mut behind) = (engine.state_set()?, engine.state_set()?);
        ahead.insert(state);
        behind.insert(state);
        reach_forward(engine, &mut ahead, Some(&doubtful))?;
        reach_backward(engine, &mut behind, Some(&doubtful))?;
        // Whatever reaches the pivot is in its class or transient.
        doubtful.subtract(&behind);
        let mut beyond = ahead.duplicate(context)?;
        beyond.subtract(&behind);
        pivot = beyond.iter().last();
        if pivot.is_none() {
            let leader = ahead.iter().next().unwrap_or(state);
            leaders.insert(leader);
            recurrent.unite(&ahead);
            large.push((leader, ahead));
        }
        if round == 0 && !doubtful.is_empty() {
            let deadlocks = remove_absorbed(engine, &everything, &mut doubtful)?;
            leaders.unite(&deadlocks);
            recurrent.unite(&deadlocks);
        }
    }

    let mut labelled = None;
    if !doubtful.is_empty() {
        let nodes = Numbering::new(context, engine.states(), Some(&doubtful))?;
        if nodes.count() >= u64::from(TRANSIENT) {
            return Err(Error::Resources("too many closed classes to find among more than 2^32 states".into()));
        }
        let held = context.memory.reserve(4 * nodes.count(), "finding the closed classes")?;
        let labels = match Adjacency::load(engine, &nodes, Direction::Forward)? {
            Some(graph) => components::by_search(&graph),
            None => components::by_passes(engine, &nodes)?,
        };
        for ((node, state), &leader) in (0..).zip(nodes.members()).zip(&labels) {
            if leader != TRANSIENT {
                recurrent.insert(state);
            }
            if leader == node {
                leaders.insert(state);
            }
        }
        labelled = Some((nodes, labels, held));
    }

    let numbers = Numbering::new(context, engine.states(), Some(&leaders))?;
    if let Some((nodes, labels, _)) = &mut labelled {
        // A leader comes before the rest of its class, so its label is a class number by then.
        for (node, state) in nodes.members().enumerate().filter(|&(_, state)| recurrent.contains(state)) {
            labels[node] = numbers.of(state).map_or_else(|| labels[labels[node] as usize], |class| class as u32);
        }
    }
    Ok(ClosedClasses { recurrent, leaders, numbers, large, labelled })
}

/// Takes out of `doubtful` the deadlocks, which it returns, and each state that can reach one or
/// can leave the set. No transition leaves what remains.
fn remove_absorbed(engine: &Engine, everything: &StateSet, doubtful: &mut StateSet) -> Result<StateSet> {
    let mut deadlocks = doubtful.duplicate(engine.context())?;
    deadlocks.subtract(&predecessors(engine, everything)?);
    let mut absorbed = doubtful.duplicate(engine.context())?;
    absorbed.complement();
    absorbed.unite(&deadlocks);
    reach_backward(engine, &mut absorbed, Some(doubtful))?;
    doubtful.subtract(&absorbed);
    Ok(deadlocks)
}

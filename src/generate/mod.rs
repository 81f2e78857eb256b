//! From a model to its reachable states, and from those to the columns of a store.

mod cuts;
mod patterns;
mod source;
mod varied;

use crate::context::{Context, Key};
use crate::diagram::{Forest, Node, Reachable};
use crate::error::{Error, Result};
use crate::model::{Model, Start};
use crate::states::Ranking;
use crate::store::{Initial, Matrix, Store, Tiling};
use num_bigint::BigUint;
use source::Source;
use std::ops::Range;
use std::sync::Arc;

/// A model's reachable states, held in a decision diagram.
pub struct StateSpace {
    context: Context,
    /// Of the model as given.
    variables: usize,
    pub reachable: Reachable,
}

/// All of a store but the encoding of its matrix.
pub struct Plan {
    pub ranking: Arc<Ranking>,
    pub initial: Initial,
    pub tiling: Tiling,
    pub source: Source,
}

/// Finds the reachable states, or the fault that the model runs into.
pub fn explore(context: &Context, model: &Model) -> Result<StateSpace> {
    let reachable = Reachable::explore(context, model)?;
    Ok(StateSpace { context: context.clone(), variables: model.vocabulary.variables.len(), reachable })
}

/// Explores the model and writes its matrix.
pub fn store(context: &Context, model: &Model) -> Result<Store> {
    explore(context, model)?.into_store(None)
}

impl StateSpace {
    pub fn states(&self) -> BigUint {
        self.reachable.count()
    }

    /// Ordered pairs of different states with a positive rate, counted without writing the matrix.
    pub fn transitions(&mut self) -> Result<BigUint> {
        self.reachable.count_transitions()
    }

    /// Writes the matrix. `key` stands for the model, so that a checkpoint can keep the blocks.
    pub fn into_store(self, key: Option<Key>) -> Result<Store> {
        let (context, mut vocabulary) = (self.context.clone(), self.reachable.model().vocabulary.clone());
        vocabulary.variables.truncate(self.variables);
        // Under another memory cap another order may win, whose blocks must not mix with these.
        let key = key.map(|key| Key::of(&(key, self.reachable.diagram.order())));
        let Plan { ranking, initial, tiling, source } = self.into_plan()?;
        let matrix = Arc::new(Matrix::build_resumably(&context, tiling, &source, key)?);
        Ok(Store { matrix, vocabulary, initial, states: ranking, all_reachable: true })
    }

    pub fn into_plan(mut self) -> Result<Plan> {
        let states = self.states();
        if i64::try_from(&states).is_err() {
            return Err(Error::Resources(format!("the model has {states} states, far too many to store its matrix")));
        }
        let nodes = self.reachable.diagram.forest.nodes_below(self.reachable.states);
        let ranking = Arc::new(self.rank(&nodes)?);
        let tiling = cuts::tiling(&self.context, &ranking)?;
        let initial = self.initial(&ranking)?;
        let context = &self.context;
        let source = self.reachable.deeply(0, |reachable| patterns::build(context, reachable, &ranking, &nodes))?;
        Ok(Plan { ranking, initial, tiling, source })
    }

    /// Numbers the nodes as they come in `nodes`.
    fn rank(&self, nodes: &[Node]) -> Result<Ranking> {
        let diagram = &self.reachable.diagram;
        let edges = nodes.iter().map(|&node| diagram.forest.width(node)).sum();
        let memory = self.context.memory.reserve(Ranking::bytes_needed(nodes.len(), edges), "the state space")?;
        let mut numbers = vec![0; diagram.forest.slots()];
        nodes.iter().zip(0..).for_each(|(node, number)| numbers[node.index()] = number);
        let edges = |&node| diagram.forest.edges(node).iter().map(|edge| (edge.value, numbers[edge.child.index()]));
        Ranking::new(diagram.order(), nodes.iter().map(edges), memory)
    }

    fn initial(&self, ranking: &Ranking) -> Result<Initial> {
        let Start::Distribution(starts) = &self.reachable.model().start else {
            let ranges = index_ranges(&self.context, &self.reachable.diagram.forest, self.reachable.initial, ranking)?;
            return Ok(match &ranges[..] {
                [only] if only.end - only.start == 1 => Initial::Distribution(vec![(only.start, 1.0)]),
                _ => Initial::Several(ranges),
            });
        };
        let index = |state| ranking.index_of(state).expect("an initial state is reachable");
        let mut starts: Vec<_> = starts.iter().map(|(state, probability)| (index(state), *probability)).collect();
        starts.sort_by_key(|start| start.0);
        let total = |same: &[(u64, f64)]| (same[0].0, same.iter().map(|start| start.1).sum());
        Ok(Initial::Distribution(starts.chunk_by(|a, b| a.0 == b.0).map(total).collect()))
    }
}

/// The indices of a set of reachable states, as ascending ranges.
fn index_ranges(context: &Context, forest: &Forest, set: Node, ranking: &Ranking) -> Result<Vec<Range<u64>>> {
    const PURPOSE: &str = "the list of initial states";
    let mut memory = context.memory.reserve(0, PURPOSE)?;
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let mut waiting = vec![(set, Ranking::ROOT, 0)];
    while let Some((part, whole, first)) = waiting.pop() {
        let count = ranking.count(whole);
        if count >> f64::MANTISSA_DIGITS != 0 || forest.size(part) != count as f64 {
            for edge in forest.edges(part).iter().rev() {
                let found = ranking.find(whole, edge.value).expect("the set is reachable");
                waiting.push((edge.child, ranking.child(found), first + ranking.offset(found)));
            }
        } else if let Some(last) = ranges.last_mut().filter(|last| last.end == first) {
            last.end += count;
        } else {
            if ranges.len() == ranges.capacity() {
                context.keep_going()?;
                memory.resize(2 * size_of_val(&ranges[..]) as u64, PURPOSE)?;
            }
            ranges.push(first..first + count);
        }
    }
    Ok(ranges)
}

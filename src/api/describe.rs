//! What a chain is made of.

use super::{Chain, Solver, query};
use crate::engine::Engine;
use crate::error::Result;
use crate::graph;
use crate::model::Variable;
use num_bigint::BigUint;

/// A chain's sizes and names.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Description {
    /// The reachable states of a model, or all states of a matrix.
    pub states: BigUint,
    /// Ordered pairs of different states with a positive rate.
    pub transitions: BigUint,
    /// The variables.
    pub variables: Vec<Variable>,
    /// The labels, without the built-in ones.
    pub labels: Vec<String>,
    /// The reward structures, likewise.
    pub rewards: Vec<String>,
}

/// What the matrix says about a chain.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Structure {
    /// The states that it may start in.
    pub initial_states: u64,
    /// The sets of states that reach each other and nothing else. A deadlock is one.
    pub closed_classes: u64,
    /// The states in no closed class.
    pub transient_states: u64,
    /// The largest total rate out of a state.
    pub largest_exit_rate: f64,
    /// As in [`Stats`](crate::Stats).
    pub store_bytes: u64,
}

/// The matrix, cut into square blocks, in the order that the solver sweeps.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Picture {
    /// The blocks in a row.
    pub side: usize,
    /// The states across a block.
    pub block: u64,
    /// The entries in each block, row by row.
    pub counts: Vec<u64>,
}

/// Looking at a chain.
impl Solver {
    /// The sizes and names. A model's states are counted without writing its matrix, however many they are.
    pub fn describe(&self, chain: &Chain) -> Result<Description> {
        let vocabulary = chain.vocabulary();
        Ok(Description {
            states: chain.count(&self.context, |store| store.matrix.states(), |space| Ok(space.states()))?,
            transitions: chain.count(&self.context, |store| store.matrix.transitions(), |space| space.transitions())?,
            variables: vocabulary.variables.clone(),
            labels: query::own_labels(vocabulary).map(|label| label.name.clone()).collect(),
            rewards: (0..vocabulary.rewards.len()).map(|index| query::reward_name(vocabulary, index)).collect(),
        })
    }

    /// The closed classes, and what else takes the matrix.
    pub fn structure(&self, chain: &Chain) -> Result<Structure> {
        let store = chain.store(&self.context)?;
        let classes = graph::closed_classes(&Engine::new(&self.context, store.matrix.clone())?, None)?;
        Ok(Structure {
            initial_states: store.initial.count(),
            closed_classes: classes.count(),
            transient_states: store.matrix.states() - classes.recurrent.count(),
            largest_exit_rate: store.matrix.largest_exit_rate(),
            store_bytes: store.matrix.stored_bytes()?,
        })
    }

    /// Where the matrix's entries lie, in at most `side` by `side` blocks.
    pub fn picture(&self, chain: &Chain, side: u16) -> Result<Picture> {
        let matrix = &chain.store(&self.context)?.matrix;
        let block = matrix.states().div_ceil(side.max(1).into());
        let side = matrix.states().div_ceil(block) as usize;
        let _held = self.context.memory.reserve(8 * (side * side) as u64, "the picture")?;
        let mut counts = vec![0; side * side];
        matrix.for_each_tile(|tile| {
            tile.for_each_entry(|from, to, _| counts[(from / block) as usize * side + (to / block) as usize] += 1);
            self.context.keep_going()
        })?;
        Ok(Picture { side, block, counts })
    }

    /// Reads every checksum of a store, and says whether the chain came from one.
    pub fn verify(&self, chain: &Chain) -> Result<bool> {
        if chain.from_store {
            chain.store(&self.context)?.verify(&self.context)?;
        } else {
            self.context.notice("only a store has checksums to verify, and this input is none");
        }
        Ok(chain.from_store)
    }
}

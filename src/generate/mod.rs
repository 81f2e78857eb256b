//! From a model to its reachable states, and from those to the columns of a store.

mod cuts;
mod limit;
mod patterns;
mod race;
mod ranked;
mod source;
mod varied;

use crate::context::{Context, Key, release_freed_memory};
use crate::diagram::{self, Reachable};
use crate::error::{Error, Result};
use crate::listing::{Listing, Search};
use crate::model::{Model, Start, System};
use crate::states::States;
use crate::store::{ColumnSource, Initial, Matrix, Store, Tiling};
use num_bigint::BigUint;
use race::{Found, LEADING_SHARE, Rival, least_work_per_state};
use std::sync::Arc;

/// The work that a job on the diagram may always take.
const FIRST_ALLOWANCE: u64 = 1 << 18;
/// What it may take for each unit that listing the states would. A description also takes memory, and a count none.
const DESCRIBING: f64 = 0.5;
const COUNTING: f64 = 3.0;
/// A list must leave this much memory for encoding tiles, or else the diagram is tried.
const ROOM_TO_WRITE: u64 = 24 << 20;

/// A model's reachable states, in a decision diagram or in a list.
pub struct StateSpace {
    context: Context,
    system: Arc<System>,
    /// Of the model as given.
    variables: usize,
    found: Found,
    /// Whether the other way may still take over.
    is_open: bool,
}

/// All of a store but the encoding of its matrix.
pub struct Plan {
    pub states: Arc<dyn States>,
    /// The variable at each level, if a diagram numbers the states.
    pub order: Option<Vec<usize>>,
    pub initial: Initial,
    pub tiling: Tiling,
    pub source: Box<dyn ColumnSource + Send>,
}

/// How the states are found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Way {
    Quicker,
    Diagram,
    List,
}

/// Finds the reachable states, or the fault that the model runs into.
pub fn explore(context: &Context, model: &Model) -> Result<StateSpace> {
    explore_by(context, model, Way::Quicker)
}

pub fn explore_by(context: &Context, model: &Model, way: Way) -> Result<StateSpace> {
    let (system, variables, is_open) = (System::of(model)?, model.vocabulary.variables.len(), way == Way::Quicker);
    let found = if way == Way::List {
        let mut search = Search::new(context, &system, diagram::initial_states(context, &system)?)?;
        search.advance(u64::MAX)?;
        Found::List(search.finish()?.into())
    } else {
        race::run(context, &system, is_open)?
    };
    Ok(StateSpace { context: context.clone(), system, variables, found, is_open })
}

/// Explores the model and writes its matrix.
pub fn store(context: &Context, model: &Model) -> Result<Store> {
    explore(context, model)?.into_store(None)
}

impl StateSpace {
    pub fn states(&self) -> BigUint {
        match &self.found {
            Found::Diagram(reachable) => reachable.count(),
            Found::List(listing) => listing.count().into(),
        }
    }

    /// The diagram, unless the states were listed.
    pub fn reachable(&mut self) -> Option<&mut Reachable> {
        if let Found::Diagram(reachable) = &mut self.found { Some(reachable) } else { None }
    }

    /// Ordered pairs of different states with a positive rate, counted without writing the matrix.
    pub fn transitions(&mut self) -> Result<BigUint> {
        self.by_quicker(COUNTING, &|_, reachable, work| reachable.count_transitions(work), &|listing| {
            listing.count_transitions().map(BigUint::from)
        })
    }

    /// Writes the matrix. `key` stands for the model, so that a checkpoint can keep the blocks.
    pub fn into_store(self, key: Option<Key>) -> Result<Store> {
        let (context, mut vocabulary) = (self.context.clone(), self.system.model.vocabulary.clone());
        vocabulary.variables.truncate(self.variables);
        let Plan { states, order, initial, tiling, source } = self.into_plan()?;
        // Under another memory cap another order may win, whose blocks must not mix with these.
        let key = key.map(|key| Key::of(&(key, order)));
        let matrix = Arc::new(Matrix::build_resumably(&context, tiling, &*source, key)?);
        Ok(Store { matrix, vocabulary, initial, states })
    }

    pub fn into_plan(mut self) -> Result<Plan> {
        let (context, system) = (self.context.clone(), self.system.clone());
        let of_list = |listing: &Arc<Listing>| plan_of_list(&context, &system, listing);
        match self.by_quicker(DESCRIBING, &ranked::plan, &of_list) {
            Err(Error::Resources(_)) if self.is_open && self.reachable().is_none() => {
                // The diagram may need less memory.
                drop(self);
                release_freed_memory();
                explore_by(&context, &system.model, Way::Diagram)?.into_plan()
            }
            plan => plan,
        }
    }

    /// Does a job on the diagram, unless that takes more work or memory than listing the states.
    #[allow(clippy::type_complexity)]
    fn by_quicker<T>(
        &mut self,
        patience: f64,
        on_diagram: &dyn Fn(&Context, &mut Reachable, u64) -> Result<Option<T>>,
        on_list: &dyn Fn(&Arc<Listing>) -> Result<T>,
    ) -> Result<T> {
        let mut rival = Rival::new(&self.context, &self.system);
        let mut allowance = FIRST_ALLOWANCE + 64 * self.system.size as u64;
        loop {
            let reachable = match &mut self.found {
                Found::List(listing) => return on_list(listing),
                Found::Diagram(reachable) => reachable,
            };
            let states = reachable.diagram.forest.size(reachable.states);
            allowance = allowance.max((patience * states * least_work_per_state(&self.system)) as u64);
            let may_fit = states * size_of::<u64>() as f64 <= self.context.memory.available() as f64;
            let has_rival = self.is_open && may_fit && !rival.has_failed();
            let shortage = match on_diagram(&self.context, reachable, if has_rival { allowance } else { u64::MAX }) {
                Ok(Some(done)) => return Ok(done),
                Ok(None) => None,
                Err(error @ Error::Resources(_)) if has_rival => Some(error),
                Err(error) => return Err(error),
            };
            rival.try_turn(if shortage.is_some() { u64::MAX } else { (LEADING_SHARE * allowance as f64) as u64 })?;
            match (rival.take_listing(), shortage) {
                (Some(listing), _) => self.found = Found::List(listing),
                (None, Some(error)) => return Err(error),
                (None, None) => allowance = allowance.saturating_mul(4),
            }
        }
    }
}

fn plan_of_list(context: &Context, system: &Arc<System>, listing: &Arc<Listing>) -> Result<Plan> {
    let initial = match &system.model.start {
        Start::Distribution(starts) => distribution(starts, |state| listing.index_of(state)),
        Start::Satisfying(_) => {
            let mut starts: Vec<_> =
                diagram::initial_states(context, system)?.iter().map(|it| listing.index_of(it)).collect();
            starts.sort_unstable();
            Initial::of_ranges(starts.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[run.len() - 1] + 1).collect())
        }
    };
    let tiling = listing.tiling();
    let (states, source) = (Arc::new(listing.states()?), Box::new(listing.source(&tiling)?));
    drop(context.memory.reserve(ROOM_TO_WRITE.min(context.memory.cap() / 4), "writing the store")?);
    Ok(Plan { states, order: None, initial, tiling, source })
}

fn distribution(starts: &[(Vec<i32>, f64)], index_of: impl Fn(&[i32]) -> u64) -> Initial {
    let mut starts: Vec<_> = starts.iter().map(|(state, probability)| (index_of(state), *probability)).collect();
    starts.sort_by_key(|start| start.0);
    let total = |same: &[(u64, f64)]| (same[0].0, same.iter().map(|start| start.1).sum());
    Initial::Distribution(starts.chunk_by(|a, b| a.0 == b.0).map(total).collect())
}

//! An origin as a list of the states that it can start in.

use crate::analysis::query::Origin;
use crate::bounds::{Bounds, gamma};
use crate::context::Reservation;
use crate::engine::{Engine, StateSet, Sum};
use crate::error::Result;
use crate::graph::reach_forward;
use crate::store::MAX_TILE;

/// An entry of the list, of a region's copy, of its inlets and of their injections.
const BYTES_PER_STATE: u64 = 16 + 16 + 24 + 16;

pub struct Start {
    /// Ascending, with positive probabilities.
    pub states: Vec<(u64, f64)>,
    /// The sum of the probabilities.
    pub mass: Bounds,
    _held: Reservation,
}

impl Start {
    pub fn new(engine: &Engine, origin: Origin<'_>) -> Result<Self> {
        let reserve =
            |count: u64| engine.context().memory.reserve(BYTES_PER_STATE * count, "the starting distribution");
        let positive = |&(_, probability): &(u64, f64)| probability > 0.0;
        let (held, states): (_, Vec<_>) = match origin {
            Origin::States(states) => {
                (reserve(states.len() as u64)?, states.iter().copied().filter(positive).collect())
            }
            Origin::Vector(vector) => {
                let count: u64 =
                    engine.zip([], [vector], |_, [], [piece]| Ok(piece.iter().map(|&p| u64::from(p > 0.0)).sum()))?;
                let (held, mut states) = (reserve(count)?, Vec::with_capacity(count as usize));
                for first in (0..engine.states()).step_by(MAX_TILE as usize) {
                    let mut piece = vec![0.0; MAX_TILE.min(engine.states() - first) as usize];
                    engine.read(vector, first, &mut piece)?;
                    states.extend((first..).zip(piece).filter(positive));
                }
                (held, states)
            }
        };
        // Directed rounding keeps an exact sum exact, and compensation keeps a long one tight.
        let mut sum = Sum::default();
        states.iter().for_each(|&(_, probability)| sum.add(probability));
        let compensated = Bounds::exact(sum.total()).widened(gamma(2) + gamma(states.len() as u64).powi(2));
        let mass = compensated.intersection(states.iter().map(|&(_, probability)| Bounds::exact(probability)).sum());
        Ok(Self { states, mass, _held: held })
    }

    /// The states at the end of a path whose earlier states are all in `through`, if that is given.
    pub fn reach(&self, engine: &Engine, through: Option<&StateSet>) -> Result<StateSet> {
        let mut reached = engine.state_set()?;
        self.states.iter().for_each(|&(state, _)| reached.insert(state));
        reach_forward(engine, &mut reached, through)?;
        Ok(reached)
    }
}

/// The states of `set` that are not in `other`.
pub fn without(engine: &Engine, set: &StateSet, other: &StateSet) -> Result<StateSet> {
    let mut rest = set.duplicate(engine.context())?;
    rest.subtract(other);
    Ok(rest)
}

/// The states that are in both sets.
pub fn common(engine: &Engine, set: &StateSet, other: &StateSet) -> Result<StateSet> {
    let mut both = set.duplicate(engine.context())?;
    both.intersect(other);
    Ok(both)
}

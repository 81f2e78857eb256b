//! An origin as a list of the states that it can start in, where memory has room for one.

use crate::analysis::query::Origin;
use crate::bounds::{Bounds, gamma};
use crate::context::Reservation;
use crate::engine::{Engine, StateSet, Sum, Vector, sum};
use crate::error::Result;
use crate::graph::reach_forward;
use crate::store::MAX_TILE;

/// An entry of the list, of a region's copy, of its inlets and of their injections.
const BYTES_PER_STATE: u64 = 16 + 16 + 24 + 16;

pub struct Start<'a> {
    /// Ascending, with positive probabilities. Empty if there is a `vector`.
    states: Vec<(u64, f64)>,
    /// In place of a list that would be too long. Iterations from it cannot restart, and are slower.
    vector: Option<&'a Vector>,
    /// The sum of the probabilities.
    pub mass: Bounds,
    _held: Reservation,
}

impl<'a> Start<'a> {
    pub fn new(engine: &Engine, origin: Origin<'a>) -> Result<Self> {
        let memory = &engine.context().memory;
        let reserve = |count: u64| memory.reserve(BYTES_PER_STATE * count, "the starting distribution");
        let positive = |&(_, probability): &(u64, f64)| probability > 0.0;
        let (held, states): (_, Vec<_>) = match origin {
            Origin::States(states) => {
                (reserve(states.len() as u64)?, states.iter().copied().filter(positive).collect())
            }
            Origin::Vector(vector) => {
                let (count, total): (u64, Sum) = engine.zip([], [vector], |_, [], [piece]| {
                    Ok((piece.iter().map(|&probability| u64::from(probability > 0.0)).sum(), sum(piece)))
                })?;
                if !engine.everywhere(BYTES_PER_STATE * count <= memory.available() / 2)? {
                    let mass = Bounds::exact(total.total()).widened(gamma(Sum::ROUNDINGS + 2));
                    return Ok(Self { states: Vec::new(), vector: Some(vector), mass, _held: reserve(0)? });
                }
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
        Ok(Self { states, vector: None, mass, _held: held })
    }

    pub fn origin(&self) -> Origin<'_> {
        self.vector.map_or(Origin::States(&self.states), Origin::Vector)
    }

    /// The states at the end of a path whose earlier states are all in `through`, if that is given.
    pub fn reach(&self, engine: &Engine, through: Option<&StateSet>) -> Result<StateSet> {
        let mut reached = self.origin().support(engine)?;
        reach_forward(engine, &mut reached, through)?;
        Ok(reached)
    }
}

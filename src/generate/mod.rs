//! From a model to its reachable states, and from those to the columns of a store.
#![allow(unused_variables)]

use crate::context::Context;
use crate::error::Result;
use crate::model::Model;
use crate::store::Store;
use num_bigint::BigUint;

/// A model's reachable states, held in a decision diagram.
pub struct StateSpace {}

/// Finds the reachable states, or the fault that the model runs into.
pub fn explore(context: &Context, model: &Model) -> Result<StateSpace> {
    todo!()
}

/// Explores the model and writes its matrix.
pub fn store(context: &Context, model: &Model) -> Result<Store> {
    explore(context, model)?.into_store()
}

impl StateSpace {
    pub fn states(&self) -> BigUint {
        todo!()
    }

    /// Ordered pairs of different states with a positive rate, counted without writing the matrix.
    pub fn transitions(&mut self) -> Result<BigUint> {
        todo!()
    }

    /// Writes the matrix.
    pub fn into_store(self) -> Result<Store> {
        todo!()
    }
}

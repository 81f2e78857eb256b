//! Models that the caller puts together.

use super::{Chain, Solver};
use crate::error::Result;
use crate::model::Model;
use std::time::Instant;

impl Solver {
    /// A chain from the caller's own events over variables, as `examples/own_model.rs` shows.
    pub fn load_model(&self, model: Model) -> Result<Chain> {
        model.validate()?;
        Ok(Chain::of_model(model, Instant::now()))
    }
}

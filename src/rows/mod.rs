//! Turns transitions in any order into columns, by an external sort under the memory cap.
#![allow(unused_variables)]

use crate::context::Context;
use crate::error::Result;
use crate::store::Matrix;

/// Collects transitions in any order, and of any number, into a matrix.
pub struct Sorter {}

impl Sorter {
    pub fn new(context: &Context, states: u64) -> Self {
        todo!()
    }
    /// Rates are finite and not negative. Repeats add up, and `from == to` is a self-loop.
    pub fn push(&mut self, from: u64, to: u64, rate: f64) -> Result<()> {
        todo!()
    }
    pub fn finish(self) -> Result<Matrix> {
        todo!()
    }
}

/// Reverses every transition. The tiling, exit rates and self-loops stay those of `matrix`.
pub fn transpose(context: &Context, matrix: &Matrix) -> Result<Matrix> {
    todo!()
}

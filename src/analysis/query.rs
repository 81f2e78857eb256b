//! What every analysis is asked, and what it answers.

use crate::bounds::Bounds;
use crate::engine::Vector;
use crate::states::StateFunction;

/// How linear systems are solved. Every method gives proved bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Chooses, accelerates, and changes course when it must.
    #[default]
    Auto,
    /// Gauss-Seidel, in the direction that converges faster.
    GaussSeidel,
    /// Gauss-Seidel from the first state to the last.
    GaussSeidelForward,
    /// Gauss-Seidel from the last state to the first.
    GaussSeidelBackward,
    /// Successive over-relaxation.
    Sor,
    /// Damped Jacobi.
    Jacobi,
    /// The power method on the uniformized chain.
    Power,
    /// Conjugate gradient squared.
    Cgs,
    /// Stabilised biconjugate gradients.
    Bicgstab,
    /// Subtraction-free elimination.
    Direct,
}

#[derive(Clone, Copy, Debug)]
pub struct Goal {
    /// The relative error allowed in each measure, and the total error of a distribution.
    pub precision: f64,
    pub method: Method,
    /// Whether the whole distribution is wanted too.
    pub distribution: bool,
}

/// A function of the state whose expectation is wanted.
#[derive(Clone, Copy)]
pub struct Measure<'a> {
    pub function: &'a dyn StateFunction,
    /// Whether it takes only 0 and 1, so that a value near 1 is bounded through its complement.
    pub indicator: bool,
}

/// The distribution that an analysis starts from. It may sum to less than 1.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// States with their probabilities, ascending.
    States(&'a [(u64, f64)]),
    /// A probability for each state.
    Vector(&'a Vector),
}

/// Why the precision was not reached. The bounds hold all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Shortfall {
    /// The time limit passed.
    #[error("the time limit passed")]
    TimeLimit,
    /// Rounding errors are larger than the precision allows.
    #[error("rounding errors are larger than the precision allows")]
    Rounding,
    /// The method made no more progress; the text says how.
    #[error("{0}")]
    Stalled(String),
}

/// A value for each state.
pub struct Distribution {
    pub values: Vector,
    /// A proved bound on the sum of their absolute errors.
    pub total_error: f64,
}

pub struct Answer {
    /// One for each measure.
    pub values: Vec<Bounds>,
    pub distribution: Option<Distribution>,
    pub shortfall: Option<Shortfall>,
    /// The method that gave it, by its name on the command line.
    pub method: &'static str,
}

//! What a user can say about a bare matrix.

use std::path::PathBuf;

/// What a matrix cannot say for itself.
#[derive(Clone, Debug, Default)]
pub struct ImportOptions {
    /// Where the chain starts, in place of what the file says or of its first state.
    pub initial: Option<InitialChoice>,
    /// Named rewards, earned per unit of time.
    pub rewards: Vec<(String, StateValues)>,
    /// Named sets of states: those whose value is not zero.
    pub labels: Vec<(String, StateValues)>,
}

/// Where an imported chain starts.
#[derive(Clone, Debug)]
pub enum InitialChoice {
    /// One state, by its name or by its number as the input counts.
    State(String),
    /// A probability for each state.
    Distribution(StateValues),
}

/// A number for each state.
#[derive(Clone, Debug)]
pub enum StateValues {
    /// All of them, in the input's order.
    Dense(Vec<f64>),
    /// By position in the input's order, from 0. The others are zero.
    Sparse(Vec<(u64, f64)>),
    /// A `.npy` vector, or text with one number or one `state,value` pair on each line.
    File(PathBuf),
}

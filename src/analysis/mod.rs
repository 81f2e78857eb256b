//! Questions about a chain, answered with proved bounds.

mod query;

// long_run, absorption, per_state

mod passage;
mod transient;
pub use passage::{Passage, passage};
pub use transient::{Reading, Until, transient, transient_per_state, until, until_per_state};

pub use query::{Answer, Distribution, Goal, Measure, Method, Origin, Shortfall};

//! Questions about a chain, answered with proved bounds.

mod query;

// long_run, absorption, per_state

// transient, passage

pub use query::{Answer, Distribution, Goal, Measure, Method, Origin, Shortfall};

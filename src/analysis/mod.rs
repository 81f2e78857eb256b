//! Questions about a chain, answered with proved bounds.

mod endless;
mod query;
mod sets;

pub mod direct;

mod unbounded;
#[doc(hidden)]
pub use unbounded::proof;
pub use unbounded::{
    absorption, long_run, long_run_enclosure, long_run_per_state, stay_enclosure, until_exit, until_exit_per_state,
};

mod transient;
pub use transient::{Passage, Reading, Until, passage, transient, transient_per_state, until, until_per_state};

pub mod drift;

pub use query::{
    Absorption, Answer, Distribution, Enclosure, Fate, Goal, Measure, Method, Origin, Question, Shortfall,
};

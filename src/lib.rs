//! Solves continuous-time Markov chains too large for memory, with proved bounds.

// Each module depends only on those above it. The hidden ones are open to this
// repository's tests and benchmarks, and are no part of the stable interface.

mod error;

#[doc(hidden)]
pub mod context;

#[doc(hidden)]
pub mod bounds;

#[doc(hidden)]
pub mod expr;

#[doc(hidden)]
pub mod model;

#[doc(hidden)]
pub mod prism;

#[doc(hidden)]
pub mod petri;

#[doc(hidden)]
pub mod states;

#[doc(hidden)]
pub mod store;

#[doc(hidden)]
pub mod diagram;

#[doc(hidden)]
pub mod generate;

#[doc(hidden)]
pub mod rows;

#[doc(hidden)]
pub mod formats;

#[doc(hidden)]
pub mod engine;

#[doc(hidden)]
pub mod graph;

// elimination

// methods

#[doc(hidden)]
pub mod analysis;

// check

// api

pub use error::{Error, Result};

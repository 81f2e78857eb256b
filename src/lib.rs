//! Solves continuous-time Markov chains too large for memory, with proved bounds.
//!
//! A [`Solver`] holds the settings. It loads a [`Chain`], and answers questions about it with [`Bounds`] that
//! hold whatever the chain, rounding included.
//!
//! ```
//! use ctmc::{Input, Query, Solver};
//!
//! let model = r#"
//!     ctmc
//!     const double lambda;
//!     const double mu;
//!     module machine
//!       working : bool init true;
//!       []  working -> lambda : (working'=false);
//!       [] !working -> mu : (working'=true);
//!     endmodule
//!     label "up" = working;
//! "#;
//! let (lambda, mu) = (0.25, 0.75);
//!
//! let solver = Solver::new();
//! let chain = solver.load(&Input::text("repair.sm", model).constant("lambda", lambda).constant("mu", mu))?;
//! let solution = solver.steady_state(&chain, &Query::new())?.proved()?;
//!
//! let availability = solution.get("up").unwrap();
//! assert!(availability.contains(mu / (lambda + mu)) && availability.error() < 1e-6);
//! # Ok::<(), ctmc::Error>(())
//! ```
//!
//! | A chain from | |
//! |---|---|
//! | a model, a Petri net, a matrix file or a store | [`Solver::load`] |
//! | a sprs matrix, or any compressed rows or columns | [`Solver::load_matrix`], [`ChainBuilder::finish_with`] |
//! | `(from, to, rate)` in any order | [`Solver::load_transitions`], [`Solver::builder`] |
//! | your own rules | [`Solver::load_model`] |
//!
//! The library never prints, exits, or handles signals. With `default-features = false` it leaves out the command
//! line's dependencies.

// Each module depends only on those above it. The hidden ones are open to this
// repository's tests and benchmarks, and are no part of the stable interface.

mod error;

mod ranks;

#[doc(hidden)]
pub mod context;

#[doc(hidden)]
pub mod simd;

mod zeros;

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

mod listing;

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

#[doc(hidden)]
pub mod elimination;

#[doc(hidden)]
pub mod methods;

#[doc(hidden)]
pub mod analysis;

#[doc(hidden)]
pub mod check;

#[doc(hidden)]
pub mod lumping;

mod api;

pub use analysis::{Method, Shortfall};
pub use api::*;
pub use bounds::Bounds;
pub use check::{Trace, Value};
pub use context::{Observer, Progress};
pub use error::{Error, Result};
pub use expr::{Binary, Expr, Type, Unary};
pub use formats::{InitialChoice, StateValues};
pub use lumping::{Cause, Difference};
pub use model::{Definition, Event, Factor, Label, Model, Reward, Rule, Start, Variable, Vocabulary};
pub use num_bigint::BigUint;
pub use prism::Constants;
pub use ranks::{Buffers, Communicator, Loopback, RankStats, Ranks, SharedMemory};
pub use rows::Compressed;
pub use {rayon, sprs};

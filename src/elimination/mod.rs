//! Sparse elimination that never subtracts (Grassmann, Taksar and Heyman 1985), with a bound on
//! its error that does not depend on the chain's condition. `docs/elimination.md` has the proof.
//!
//! A `System` is a set of states that the chain leaves for certain. With N the inverse of −Q on
//! that set, it gives bN, the time spent in each state; Nf, the reward until the set is left; or bNf.

mod assembly;
mod band;
mod buffer;
mod dissection;
mod doubles;
mod factor;
mod front;
mod kernel;
mod magnitude;
mod order;
mod plan;
mod refinement;
mod solve;
mod substitution;
mod system;
mod trees;
mod wide;

pub use band::stationary_in_band;
pub use buffer::Buffer;
pub use magnitude::Magnitude;
pub use solve::{Arithmetic, Product, Solution, Solver};
pub use system::System;
pub use trees::stationary_bounds;
pub use wide::Wide;

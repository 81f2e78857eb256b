//! The questions with no time bound, answered by elimination.
//!
//! Each takes a `budget`, in passes over the matrix, and gives `None` if it would need more than
//! that or more memory than there is. With an infinite budget, lack of memory is an error.

mod effort;
mod from_each;
mod from_origin;
mod weights;

pub use effort::{Estimate, estimate};
pub use from_each::{long_run_per_state, until_exit_per_state};
pub use from_origin::{absorption, long_run, long_run_enclosure, stay_enclosure, until_exit};

const METHOD: &str = "direct";

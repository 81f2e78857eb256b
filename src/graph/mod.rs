//! Questions that the transitions alone decide, whatever their rates.
//!
//! They are passes over the matrix with one bit per state. Where passes make slow progress, and
//! the graph of the states still in doubt fits in memory, a search in memory finishes the job.

mod adjacency;
mod classes;
mod components;
mod endless;
mod numbering;
mod paths;
mod reach;

pub use classes::{ClosedClasses, closed_classes};
pub use endless::endless;
pub use numbering::Numbering;
pub use paths::shortest_path;
pub use reach::{Decided, decide_until, predecessors, reach_backward, reach_forward, successors};

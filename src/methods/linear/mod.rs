//! Iterations for vQ + b = 0 on a set of states. They only approach the solution: the analyses
//! prove how close they came.
//!
//! A [`System`] says which equations hold, a splitting smooths a vector towards their solution,
//! an accelerator combines what the splitting gives, the [`Solver`] puts the two in a plan, and a run
//! decides when to stop.

mod anderson;
mod bicgstab;
mod cgs;
mod change;
mod defect;
mod direction;
mod floor;
mod focus;
mod history;
mod lanes;
mod method;
mod plan;
mod run;
mod solver;
mod splitting;
mod system;
mod watch;

pub use defect::Defect;
pub use floor::Floor;
pub use lanes::largest;
pub use method::Method;
pub use run::{Ending, Outcome, Task};
pub use solver::Solver;
pub use system::{Inlet, Load, Right, Scale, System, within};

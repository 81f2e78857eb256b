//! Iterations for vQ + b = 0 on a set of states. They only approach the solution: the analyses
//! prove how close they came.
//!
//! A [`System`] says which equations hold, a splitting smooths a vector towards their solution,
//! an accelerator combines what the splitting gives, and the [`Solver`] decides when to stop.

mod anderson;
mod bicgstab;
mod cgs;
mod defect;
mod direction;
mod lanes;
mod method;
mod solver;
mod splitting;
mod system;

pub use defect::Defect;
pub use lanes::largest;
pub use method::Method;
pub use solver::{Ending, Outcome, Solver, Task, knob};
pub use system::{Inlet, Load, Right, Scale, System, within};

//! Markovian bisimulation, by refining signatures (Blom and Orzan 2003; Derisavi 2007): the
//! smallest chain that behaves like a given one, and whether two chains behave alike.

mod compare;
mod observations;
mod partition;
mod quotient;
mod rounding;
mod rows;
mod vicinity;

pub use compare::{Cause, Difference, compare};
pub use observations::Kept;
pub use quotient::{Lumping, reduce};
pub use vicinity::Vicinity;

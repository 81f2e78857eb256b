//! Markovian bisimulation, by refining signatures (Blom and Orzan 2003; Derisavi 2007): the
//! smallest chain that behaves like a given one, and whether two chains behave alike.

mod cells;
mod chains;
mod compare;
mod grouping;
mod kept;
mod layout;
mod observations;
mod partition;
mod pile;
mod quotient;
mod rounding;
mod stock;
mod vicinity;

pub use compare::{Cause, Difference, compare};
pub use kept::Kept;
pub use quotient::{Lumping, reduce};
pub use vicinity::Vicinity;

const PURPOSE: &str = "lumping";

//! The analyses by iteration, on chains with closed-form answers that are too wide for elimination.

mod chains;
mod hard;
mod limits;
mod methods;
mod prover;

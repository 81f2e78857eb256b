//! The C interface. It only converts arguments, results and errors.
//!
//! Every export has one contract, stated at the top of the header: a pointer is null, or else valid for
//! what its type and length say. That is the argument for each dereference in this crate.
#![allow(clippy::missing_safety_doc)]

mod boundary;
mod chain;
mod solution;
mod solver;

//! Numerical methods, each written once against the engine.

pub mod linear;
pub mod uniformization;

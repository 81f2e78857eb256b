//! Transient analyses against high-precision arithmetic: the truth is never outside the bounds.

mod arithmetic;
mod large;
mod oracle;
mod passage;
mod small;
mod steps;
mod support;

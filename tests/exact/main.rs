//! Random chains against exact rational arithmetic: the truth is never outside the bounds.

mod analyses;
mod chains;
mod elimination;
mod large;
mod oracle;

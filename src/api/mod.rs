//! The public interface, which the command line and the bindings use too.

mod analyses;
mod builder;
mod chain;
mod describe;
mod distribution;
mod distribution_file;
mod examples;
mod experiment;
mod input;
mod lumping;
mod properties;
mod query;
mod range;
mod solution;
mod solver;
mod text;
mod writing;

pub use analyses::CLASS_PREFIX;
pub use builder::ChainBuilder;
pub use chain::Chain;
pub use describe::{Description, Picture, Structure};
pub use distribution::{Distribution, Likely, Marginal};
pub use distribution_file::DistributionFile;
pub use examples::{EXAMPLES, Example};
pub use experiment::Experiment;
pub use input::Input;
pub use lumping::{Comparison, Reduction};
pub use properties::Properties;
pub use query::Query;
pub use range::parse_numbers;
pub use solution::{Entry, Outcome, Solution, Stats};
pub use solver::{DEFAULT_PRECISION, Solver, parse_size};

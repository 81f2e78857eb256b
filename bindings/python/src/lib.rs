//! The native half of `ctmc_solver`. It only converts arguments, results and errors.

mod chain;
mod job;
mod solution;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::{chain::Chain, job::Job, solution::Distribution};

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

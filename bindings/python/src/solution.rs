//! Solutions as plain Python values.

use crate::job::exception;
use ctmc::{Entry, Outcome, Stats, Value};
use numpy::{IntoPyArray, PyArray1};
use pyo3::prelude::*;

#[derive(IntoPyObject)]
pub enum Estimate {
    Number(f64),
    Range((f64, f64)),
    Boolean(Option<bool>),
}

/// The fields of `Result`, in order.
type Row = (String, Option<f64>, Estimate, f64, f64, Option<Vec<String>>);
/// The fields of `Stats`, in order.
type Figures = (&'static str, u64, f64, f64, u64);
/// States, transitions, results, statistics, distributions, and why the precision was not reached.
pub type Answer = (Option<u64>, Option<u64>, Vec<Row>, Figures, Vec<Distribution>, Option<String>);

pub fn answer(outcome: Outcome) -> Answer {
    let (solution, shortfall) = outcome.into_parts();
    let Stats { method, passes, generate_seconds, solve_seconds, store_bytes, .. } = solution.stats;
    (
        solution.states,
        solution.transitions,
        solution.results.into_iter().map(row).collect(),
        (method, passes, generate_seconds, solve_seconds, store_bytes),
        solution.distributions.into_iter().map(Distribution).collect(),
        shortfall.map(|cause| cause.to_string()),
    )
}

fn row(Entry { name, time, value, trace, .. }: Entry) -> Row {
    let (estimate, lower, upper) = match value {
        Value::Number(bounds) => (Estimate::Number(bounds.value), bounds.lower, bounds.upper),
        Value::Range { least, greatest: most } => (Estimate::Range((least.value, most.value)), least.lower, most.upper),
        Value::Truth(truth) => {
            let end = |undecided| u8::from(truth.unwrap_or(undecided)).into();
            (Estimate::Boolean(truth), end(false), end(true))
        }
    };
    (name, time, estimate, lower, upper, trace.map(|trace| trace.states))
}

#[pyclass(frozen, module = "ctmc_solver._native")]
pub struct Distribution(ctmc::Distribution);

#[pymethods]
impl Distribution {
    fn total_error(&self) -> f64 {
        self.0.total_error()
    }

    /// The values, or a variable's, of the states from `start` to before `stop`.
    fn read<'py>(
        &self,
        py: Python<'py>,
        variable: Option<&str>,
        start: u64,
        stop: u64,
    ) -> PyResult<Bound<'py, PyArray1<f64>>> {
        let mut values = vec![0.0; stop.min(self.0.states()).saturating_sub(start) as usize];
        let read = || match variable {
            Some(name) => self.0.read_variable(name, start, &mut values),
            None => self.0.read(start, &mut values),
        };
        py.detach(read).map_err(exception)?;
        Ok(values.into_pyarray(py))
    }
}

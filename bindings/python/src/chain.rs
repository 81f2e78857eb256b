//! A chain, and every question about it.

use crate::job::{Job, exception};
use crate::solution::{Answer, answer};
use ctmc::sprs::SpIndex;
use ctmc::{ChainBuilder, Compressed, Constants, InitialChoice, Input, Properties, Query, Solver, StateValues};
use numpy::PyReadonlyArray1;
use pyo3::prelude::*;
use std::path::PathBuf;

/// A matrix with fewer entries loads in less time than a person notices.
const FEW_ENTRIES: usize = 1_000_000;
/// `auto` finds the steady state of so few states by elimination, for little more than it costs to start a thread.
const FEW_STATES: usize = 300;

type Values<'py> = PyReadonlyArray1<'py, f64>;
type Pairs = Vec<(String, String)>;
/// The measures if not the default ones, and whether the distribution is wanted.
type Wanted = (Option<Vec<String>>, bool);
/// States, transitions, variables, labels and rewards.
type Description = (String, String, Vec<String>, Vec<String>, Vec<String>);

#[derive(FromPyObject)]
enum Initial<'py> {
    State(String),
    Distribution(Values<'py>),
}

/// A compressed matrix's starts and indices.
#[derive(FromPyObject)]
enum Lines<'py> {
    Narrow(PyReadonlyArray1<'py, i32>, PyReadonlyArray1<'py, i32>),
    Wide(PyReadonlyArray1<'py, i64>, PyReadonlyArray1<'py, i64>),
}

/// The initial state, rewards and labels that a matrix is given.
#[derive(FromPyObject)]
struct Additions<'py>(Option<Initial<'py>>, Vec<(String, Values<'py>)>, Vec<(String, Values<'py>)>);

impl Additions<'_> {
    fn convert(self) -> (Option<InitialChoice>, [Vec<(String, StateValues)>; 2]) {
        let dense = |values: Values<'_>| StateValues::Dense(values.as_array().to_vec());
        let initial = self.0.map(|initial| match initial {
            Initial::State(state) => InitialChoice::State(state),
            Initial::Distribution(values) => InitialChoice::Distribution(dense(values)),
        });
        (initial, [self.1, self.2].map(|named| named.into_iter().map(|(name, values)| (name, dense(values))).collect()))
    }
}

#[pyclass(frozen, module = "ctmc_solver._native")]
pub struct Chain {
    chain: ctmc::Chain,
    is_tiny: bool,
}

#[pymethods]
impl Chain {
    #[staticmethod]
    fn from_file(
        py: Python<'_>,
        job: &Job,
        path: PathBuf,
        constants: Pairs,
        additions: Additions<'_>,
    ) -> PyResult<Self> {
        let (initial, [rewards, labels]) = additions.convert();
        let mut input = initial.into_iter().fold(Input::new(path), Input::initial);
        input = rewards.into_iter().fold(input, |input, (name, values)| input.reward(name, values));
        input = labels.into_iter().fold(input, |input, (name, values)| input.label(name, values));
        job.run(py, |solver| solver.load(&input.constants(&Constants::from_iter(constants))))
            .map(|chain| Self { chain, is_tiny: false })
    }

    #[staticmethod]
    fn from_matrix(
        py: Python<'_>,
        job: &Job,
        matrix: (bool, Lines<'_>, Values<'_>),
        additions: Additions<'_>,
    ) -> PyResult<Self> {
        let (by_columns, values) = (matrix.0, matrix.2.as_slice()?);
        match matrix.1 {
            Lines::Narrow(starts, indices) => {
                let (starts, indices) = (starts.as_slice()?, indices.as_slice()?);
                Self::from_compressed(py, job, Compressed { by_columns, starts, indices, values }, additions)
            }
            Lines::Wide(starts, indices) => {
                let (starts, indices) = (starts.as_slice()?, indices.as_slice()?);
                Self::from_compressed(py, job, Compressed { by_columns, starts, indices, values }, additions)
            }
        }
    }

    fn has_measures(&self) -> bool {
        self.chain.has_measures()
    }

    fn steady_state(&self, py: Python<'_>, job: &Job, wanted: Wanted) -> PyResult<Answer> {
        let work = |solver: &Solver| solver.steady_state(&self.chain, &query(wanted));
        if self.is_tiny && job.is_automatic { job.run_briefly(py, work) } else { job.run(py, work) }.map(answer)
    }

    fn absorption(&self, py: Python<'_>, job: &Job, wanted: Wanted) -> PyResult<Answer> {
        job.run(py, |solver| solver.absorption(&self.chain, &query(wanted))).map(answer)
    }

    fn transient(
        &self,
        py: Python<'_>,
        job: &Job,
        times: Vec<f64>,
        cumulative: bool,
        wanted: Wanted,
    ) -> PyResult<Answer> {
        let analysis = if cumulative { Solver::cumulative } else { Solver::transient };
        job.run(py, |solver| analysis(solver, &self.chain, &times, &query(wanted))).map(answer)
    }

    fn passage(&self, py: Python<'_>, job: &Job, target: &str, times: Vec<f64>, levels: Vec<f64>) -> PyResult<Answer> {
        job.run(py, |solver| solver.passage(&self.chain, target, &times, &levels)).map(answer)
    }

    fn check(
        &self,
        py: Python<'_>,
        job: &Job,
        file: Option<PathBuf>,
        selected: Vec<String>,
        constants: Pairs,
    ) -> PyResult<Answer> {
        let properties = selected.into_iter().fold(properties_in(file)?, Properties::property);
        job.run(py, |solver| solver.check(&self.chain, &properties.constants(&Constants::from_iter(constants))))
            .map(answer)
    }

    /// Those of the constants that a properties file leaves to the model.
    #[staticmethod]
    fn model_constants(file: PathBuf, constants: Pairs) -> PyResult<Pairs> {
        let left = properties_in(Some(file))?.model_constants(&Constants::from_iter(constants)).map_err(exception)?;
        Ok(left.iter().map(|(name, value)| (name.into(), value.into())).collect())
    }

    fn describe(&self, py: Python<'_>, job: &Job) -> PyResult<Description> {
        let found = job.run(py, |solver| solver.describe(&self.chain))?;
        let variables = found.variables.into_iter().map(|variable| variable.name).collect();
        Ok((found.states.to_string(), found.transitions.to_string(), variables, found.labels, found.rewards))
    }

    fn save(&self, py: Python<'_>, job: &Job, path: PathBuf) -> PyResult<()> {
        job.run(py, |solver| solver.save(&self.chain, &path))
    }

    fn export(&self, py: Python<'_>, job: &Job, path: PathBuf) -> PyResult<()> {
        job.run(py, |solver| solver.export(&self.chain, &path))
    }
}

impl Chain {
    fn from_compressed<I: SpIndex>(
        py: Python<'_>,
        job: &Job,
        matrix: Compressed<'_, I>,
        additions: Additions<'_>,
    ) -> PyResult<Self> {
        let (initial, [rewards, labels]) = additions.convert();
        let work = |solver: &Solver| {
            let mut builder = solver.builder(None);
            initial.into_iter().fold(&mut builder, ChainBuilder::initial);
            rewards.into_iter().fold(&mut builder, |builder, (name, values)| builder.reward(name, values));
            labels.into_iter().fold(&mut builder, |builder, (name, values)| builder.label(name, values));
            builder.finish_with(matrix).map(|chain| Self { chain, is_tiny: matrix.starts.len() <= FEW_STATES })
        };
        if matrix.values.len() < FEW_ENTRIES { job.run_briefly(py, work) } else { job.run(py, work) }
    }
}

fn properties_in(file: Option<PathBuf>) -> PyResult<Properties> {
    file.map_or_else(|| Ok(Properties::new()), Properties::file).map_err(exception)
}

fn query((measures, distribution): Wanted) -> Query {
    let query = measures.map_or_else(Query::new, |chosen| chosen.into_iter().fold(Query::empty(), Query::measure));
    query.distribution(distribution)
}

//! The analyses, and reading what they found.

use crate::boundary::{array, c_string, create, free, guard, present, text, CtmcStatus};
use crate::chain::{chain_at, CtmcChain};
use crate::solver::{for_call, CtmcSolver};
use ctmc::{Bounds, Chain, Error, Outcome, Properties, Query, Result, Solution, Solver, Value};
use std::ffi::{c_char, CString};

/// What to report. NULL in place of a query gives the default measures and no distribution.
#[repr(C)]
pub struct CtmcQuery {
    /// Labels, reward structures or expressions. If NULL: all labels and rewards, or each variable's mean.
    pub measures: *const *const c_char,
    pub measure_count: usize,
    /// Whether to give a value for every state too.
    pub distribution: bool,
}

/// The results of an analysis.
pub struct CtmcSolution {
    solution: Solution,
    names: Vec<CString>,
}

#[repr(C)]
pub enum CtmcKind {
    Number,
    /// A range over several states: `lower` and `upper` enclose it, and `value` is NaN.
    Range,
    /// 1 or 0, or NaN between the bounds 0 and 1 if undecided.
    Boolean,
}

/// One result. The true value lies from `lower` to `upper`.
#[repr(C)]
pub struct CtmcResult {
    /// It lasts as long as the solution.
    pub name: *const c_char,
    pub kind: CtmcKind,
    /// NaN if the result has no time.
    pub time: f64,
    pub value: f64,
    pub lower: f64,
    pub upper: f64,
}

/// What a solution holds.
#[repr(C)]
#[derive(Default)]
pub struct CtmcSizes {
    /// This and the next are 0 where the answer did not need them.
    pub states: u64,
    pub transitions: u64,
    /// Passes over the matrix.
    pub passes: u64,
    pub results: usize,
    /// None, one, or one for each time.
    pub distributions: usize,
}

unsafe fn query_at(query: *const CtmcQuery) -> Result<Query> {
    let Some(query) = query.as_ref() else { return Ok(Query::new()) };
    let start = if query.measures.is_null() { Query::new() } else { Query::empty() };
    let mut measures = array(query.measures, query.measure_count, "the array of measures")?.iter();
    measures
        .try_fold(start.distribution(query.distribution), |query, &name| Ok(query.measure(text(name, "a measure")?)))
}

/// An unproved solution is handed over too, but with its own status.
unsafe fn analyse(
    (solver, chain): (*const CtmcSolver, *const CtmcChain),
    out: *mut *mut CtmcSolution,
    analysis: impl FnOnce(&Solver, &Chain) -> Result<Outcome>,
) -> CtmcStatus {
    let mut shortfall = None;
    let status = create(out, || {
        let solution;
        (solution, shortfall) = analysis(&for_call(solver)?, chain_at(chain)?)?.into_parts();
        Ok(CtmcSolution { names: solution.results.iter().map(|entry| c_string(&entry.name)).collect(), solution })
    });
    shortfall.map_or(status, |cause| guard(|| Err(Error::Unproved(cause.to_string()))))
}

/// The long-run probability of each label, and the long-run rate of each reward.
#[no_mangle]
pub unsafe extern "C" fn ctmc_steady_state(
    solver: *const CtmcSolver,
    chain: *const CtmcChain,
    query: *const CtmcQuery,
    solution: *mut *mut CtmcSolution,
) -> CtmcStatus {
    analyse((solver, chain), solution, |solver, chain| solver.steady_state(chain, &query_at(query)?))
}

/// The expected time until a closed class is entered, each measure accumulated until then, and the probability of
/// each class. The distribution is the expected time in each state.
#[no_mangle]
pub unsafe extern "C" fn ctmc_absorption(
    solver: *const CtmcSolver,
    chain: *const CtmcChain,
    query: *const CtmcQuery,
    solution: *mut *mut CtmcSolution,
) -> CtmcStatus {
    analyse((solver, chain), solution, |solver, chain| solver.absorption(chain, &query_at(query)?))
}

/// The measures at each time, or accumulated up to it.
#[no_mangle]
pub unsafe extern "C" fn ctmc_transient(
    solver: *const CtmcSolver,
    chain: *const CtmcChain,
    times: *const f64,
    time_count: usize,
    cumulative: bool,
    query: *const CtmcQuery,
    solution: *mut *mut CtmcSolution,
) -> CtmcStatus {
    let analysis = if cumulative { Solver::cumulative } else { Solver::transient };
    analyse((solver, chain), solution, |solver, chain| {
        analysis(solver, chain, array(times, time_count, "the array of times")?, &query_at(query)?)
    })
}

/// The time until `target`, a label or a condition, first holds: its probability by each time, then ever, then
/// the mean, then the quantile of each level.
#[no_mangle]
pub unsafe extern "C" fn ctmc_passage(
    solver: *const CtmcSolver,
    chain: *const CtmcChain,
    target: *const c_char,
    times: *const f64,
    time_count: usize,
    levels: *const f64,
    level_count: usize,
    solution: *mut *mut CtmcSolution,
) -> CtmcStatus {
    analyse((solver, chain), solution, |solver, chain| {
        let times = array(times, time_count, "the array of times")?;
        solver.passage(chain, text(target, "the target")?, times, array(levels, level_count, "the array of levels")?)
    })
}

/// Checks one property in PRISM's syntax, or the whole text of a properties file.
#[no_mangle]
pub unsafe extern "C" fn ctmc_check(
    solver: *const CtmcSolver,
    chain: *const CtmcChain,
    properties: *const c_char,
    solution: *mut *mut CtmcSolution,
) -> CtmcStatus {
    analyse((solver, chain), solution, |solver, chain| {
        solver.check(chain, &Properties::text("properties", text(properties, "the text of the properties")?))
    })
}

/// All zero for NULL.
#[no_mangle]
pub unsafe extern "C" fn ctmc_solution_sizes(solution: *const CtmcSolution) -> CtmcSizes {
    solution.as_ref().map_or_else(CtmcSizes::default, |CtmcSolution { solution, .. }| CtmcSizes {
        states: solution.states.unwrap_or(0),
        transitions: solution.transitions.unwrap_or(0),
        passes: solution.stats.passes,
        results: solution.results.len(),
        distributions: solution.distributions.len(),
    })
}

/// Copies a result. They come in the order of the times, and then of the measures or properties.
#[no_mangle]
pub unsafe extern "C" fn ctmc_solution_result(
    solution: *const CtmcSolution,
    index: usize,
    result: *mut CtmcResult,
) -> CtmcStatus {
    guard(|| {
        let CtmcSolution { solution, names } = present(solution.as_ref(), "the solution")?;
        let entry = item(&solution.results, index, "results")?;
        let between = |lower, upper| Bounds { lower, value: f64::NAN, upper };
        let (kind, Bounds { lower, value, upper }) = match entry.value {
            Value::Number(bounds) => (CtmcKind::Number, bounds),
            Value::Range { least, greatest: most } => (CtmcKind::Range, between(least.lower, most.upper)),
            Value::Truth(Some(truth)) => (CtmcKind::Boolean, Bounds::exact(u8::from(truth).into())),
            Value::Truth(None) => (CtmcKind::Boolean, between(0.0, 1.0)),
        };
        let (name, time) = (names[index].as_ptr(), entry.time.unwrap_or(f64::NAN));
        let place = present(std::ptr::NonNull::new(result), "the place for the result")?;
        place.write(CtmcResult { name, kind, time, value, lower, upper });
        Ok(())
    })
}

/// Copies the values of `count` states from `first` on out of a distribution, which may live on disk.
/// `total_error`, unless NULL, gets the proved bound on the sum of the whole distribution's absolute errors.
#[no_mangle]
pub unsafe extern "C" fn ctmc_solution_distribution(
    solution: *const CtmcSolution,
    index: usize,
    first: u64,
    values: *mut f64,
    count: usize,
    total_error: *mut f64,
) -> CtmcStatus {
    guard(|| {
        let distributions = &present(solution.as_ref(), "the solution")?.solution.distributions;
        let distribution = item(distributions, index, "distributions")?;
        if !total_error.is_null() {
            total_error.write(distribution.total_error());
        }
        if count == 0 {
            return Ok(());
        }
        // The caller's memory may be uninitialised, and a slice's may not.
        present(std::ptr::NonNull::new(values), "the array of values")?.write_bytes(0, count);
        distribution.read(first, std::slice::from_raw_parts_mut(values, count))
    })
}

fn item<'a, T>(items: &'a [T], index: usize, name: &str) -> Result<&'a T> {
    items.get(index).ok_or_else(|| Error::Usage(format!("there are {} {name}, so no index {index}", items.len())))
}

#[no_mangle]
pub unsafe extern "C" fn ctmc_solution_free(solution: *mut CtmcSolution) {
    free(solution);
}

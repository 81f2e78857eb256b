//! The same job for every combination of some constants' values.

use super::range::{MOST_VALUES, expand};
use super::{Chain, Input, Properties, Solver};
use crate::error::{Error, Result};
use crate::prism::Constants;
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, PoisonError, RwLock};

/// Chains up to this size gain more from running side by side than from sharing the threads.
const SMALL_CHAIN: u64 = 200_000;
/// Runs side by side share the budget, so there is at most one for this much of it.
const MEMORY_PER_RUN: u64 = 512 << 20;

/// Constants, each with one value or a range of them.
#[derive(Clone, Debug, Default)]
pub struct Experiment {
    constants: Vec<Constant>,
    properties: Option<Properties>,
}

#[derive(Clone, Debug)]
struct Constant {
    name: String,
    values: Vec<String>,
    varied: bool,
}

impl Experiment {
    /// Reads `N=3,rate=0.5`, in which a value may be a range `low:high` or `low:step:high`.
    pub fn parse(text: &str) -> Result<Self> {
        let mut experiment = Self::default();
        for item in text.split(',').filter(|item| !item.trim().is_empty()) {
            let parts = item.split_once('=').map(|(name, value)| (name.trim(), value.trim()));
            let Some((name, value)) = parts.filter(|(name, value)| !name.is_empty() && !value.is_empty()) else {
                return Err(Error::Usage(format!("`{item}` sets no constant: write N=3,rate=0.5 or N=2:8")));
            };
            if experiment.constants.iter().any(|constant| constant.name == name) {
                return Err(Error::Usage(format!("the constant `{name}` is given twice")));
            }
            let varied = value.contains(':');
            let values = if varied { expand(value)?.into_iter().map(literal).collect() } else { vec![value.into()] };
            experiment.constants.push(Constant { name: name.into(), values, varied });
            if experiment.runs() > MOST_VALUES {
                return Err(Error::Usage(format!("the ranges make more than {MOST_VALUES} combinations")));
            }
        }
        Ok(experiment)
    }

    /// Leaves the constants that a properties file declares to it. Runs that differ only in those share a chain.
    #[must_use]
    pub fn with_properties(self, properties: &Properties) -> Self {
        Self { properties: Some(properties.clone()), ..self }
    }

    /// The number of combinations.
    pub fn runs(&self) -> usize {
        self.constants.iter().map(|constant| constant.values.len()).product()
    }

    /// The constants, if they make only one combination.
    pub fn single(&self) -> Result<Constants> {
        match self.constants.iter().find(|constant| constant.values.len() > 1) {
            Some(Constant { name, .. }) => Err(Error::Usage(format!("`{name}` needs one value here, not a range"))),
            None => Ok(self.constants(0)),
        }
    }

    /// Each constant with its value in a run. The last one changes fastest.
    fn combination(&self, run: usize) -> impl Iterator<Item = (&Constant, &str)> {
        self.constants.iter().scan(self.runs(), move |period, constant| {
            *period /= constant.values.len();
            Some((constant, constant.values[run / *period % constant.values.len()].as_str()))
        })
    }

    fn constants(&self, run: usize) -> Constants {
        self.combination(run).map(|(constant, value)| (&constant.name, value)).collect()
    }

    fn varied(&self, run: usize) -> Vec<(String, String)> {
        let varied = self.combination(run).filter(|(constant, _)| constant.varied);
        varied.map(|(constant, value)| (constant.name.clone(), value.into())).collect()
    }
}

/// A whole number is an `int` only if it fits one.
fn literal(value: f64) -> String {
    if value == 0.0 || (1e-4..=i32::MAX.into()).contains(&value.abs()) {
        value.to_string()
    } else {
        format!("{value:e}")
    }
}

impl Solver {
    /// Runs `work` on the chain and the constants of each combination, side by side where the chains are small.
    ///
    /// `take` receives the varied constants and each run's result in order. An error from it ends the experiment.
    ///
    /// ```
    /// use ctmc::{Experiment, Input, Query, Solver};
    ///
    /// let mut blocking = Vec::new();
    /// Solver::new().experiment(
    ///     &Input::new("example:queue"),
    ///     &Experiment::parse("agents=2:5")?,
    ///     |solver, chain, _| solver.steady_state(chain, &Query::new())?.proved(),
    ///     |_, solution| Ok(blocking.push(solution?.get("full").unwrap().value)),
    /// )?;
    /// assert!(blocking.len() == 4 && blocking.is_sorted_by(|a, b| a > b));
    /// # Ok::<(), ctmc::Error>(())
    /// ```
    pub fn experiment<T: Send>(
        &self,
        input: &Input,
        experiment: &Experiment,
        work: impl Fn(&Self, &Chain, &Constants) -> Result<T> + Sync,
        mut take: impl FnMut(&[(String, String)], Result<T>) -> Result<()> + Send,
    ) -> Result<()> {
        let runs = experiment.runs();
        let of_model = match &experiment.properties {
            Some(properties) => properties.parse(&self.context)?.model_constants(&experiment.constants(0)),
            None => experiment.constants(0),
        };
        let latest = Mutex::new(None::<(Constants, Arc<Chain>)>);
        let load = |run| {
            let constants = experiment.constants(run).iter().filter(|(name, _)| of_model.get(name).is_some()).collect();
            let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
            let chain = match latest.take().filter(|(loaded, _)| *loaded == constants) {
                Some((_, chain)) => chain,
                None => Arc::new(self.load(&input.clone().constants(&constants))?),
            };
            Ok(latest.insert((constants, chain)).1.clone())
        };
        let work = |solver: &Self, chain: &Chain, run| work(solver, chain, &experiment.constants(run));
        let workers = if runs > 1 && self.context.ranks.is_none() { self.side_by_side().min(runs) } else { 1 };
        if workers == 1 {
            let run_alone = |run| load(run).and_then(|chain| work(self, &chain, run));
            let run_alone = |run| match &self.context.ranks {
                Some(ranks) => ranks.together(|| run_alone(run)),
                None => run_alone(run),
            };
            return (0..runs).try_for_each(|run| take(&experiment.varied(run), run_alone(run)));
        }

        let (next, ended, machine) = (AtomicUsize::new(0), AtomicBool::new(false), RwLock::new(()));
        let single = self.clone().threads(1);
        let solve = |run| {
            let shared = machine.read().unwrap_or_else(PoisonError::into_inner);
            let chain = load(run)?;
            if chain.is_within(&single.context, SMALL_CHAIN) {
                return work(&single, &chain, run);
            }
            drop(shared);
            let _whole = machine.write().unwrap_or_else(PoisonError::into_inner);
            if ended.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { work(self, &chain, run) }
        };
        // The runs taken so far, those that finished early, and how the experiment stands.
        let queue = Mutex::new((0, BTreeMap::new(), take, Ok(())));
        let worker = || {
            let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            for run in claimed.take_while(|&run| run < runs && !ended.load(Ordering::Relaxed)) {
                let result = solve(run);
                let (taken, waiting, take, ending) = &mut *queue.lock().unwrap_or_else(PoisonError::into_inner);
                waiting.insert(run, result);
                while let Some(result) = waiting.remove(taken).filter(|_| ending.is_ok()) {
                    *ending = take(&experiment.varied(*taken), result);
                    ended.store(ending.is_err(), Ordering::Relaxed);
                    *taken += 1;
                }
            }
        };
        // These threads wait while a large chain is solved, so they cannot be the pool's.
        std::thread::scope(|scope| {
            for _ in 1..workers {
                // If a thread cannot start, the others do its share.
                let _ = std::thread::Builder::new().stack_size(8 << 20).spawn_scoped(scope, worker);
            }
            worker();
        });
        queue.into_inner().unwrap_or_else(PoisonError::into_inner).3
    }

    fn side_by_side(&self) -> usize {
        self.context.thread_count().min((self.context.memory.available() / MEMORY_PER_RUN) as usize).max(1)
    }
}

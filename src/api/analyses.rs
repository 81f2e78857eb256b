//! The long run, absorption, measures over time, and passage times.

use super::query::Measures;
use super::{Chain, Distribution, Entry, Outcome, Query, Solver};
use crate::analysis::{self, Answer, Origin, Reading, Shortfall, drift};
use crate::bounds::{Bounds, ROUNDOFF, add_up, mul_up};
use crate::engine::{Engine, Vector};
use crate::error::{Error, Result};
use crate::states::show_state;
use crate::states::{Evaluated, StateFunction};
use crate::store::{Initial, Store};
use std::sync::Arc;
use std::time::Instant;

/// How the name of each closed class's result under [`Solver::absorption`] begins.
pub const CLASS_PREFIX: &str = "ends in ";

/// The analyses. Each starts from the chain's initial state or distribution. Where a chain has several
/// initial states, each is taken as equally likely, with a notice; [`Solver::check`] gives ranges.
impl Solver {
    /// The long-run probability of each label, and the long-run rate of each reward.
    pub fn steady_state(&self, chain: &Chain, query: &Query) -> Result<Outcome> {
        let (goal, wanted) = (self.goal(query.distribution)?, Measures::resolve(&self.context, chain, query)?);
        let mut analysis = Analysis::start(self, chain)?;
        let answer = wanted.with((&analysis.store, &analysis.engine, goal), |measures| {
            drift::long_run(&analysis.engine, analysis.origin(), measures, goal)
        })?;
        analysis.record(wanted.names(), None, false, answer);
        analysis.finish()
    }

    /// What happens until the chain enters a closed class: the expected time, the time in each label, each
    /// reward earned, and then the probability of each class, the likeliest first.
    ///
    /// The distribution is the expected time in each state.
    pub fn absorption(&self, chain: &Chain, query: &Query) -> Result<Outcome> {
        let (goal, wanted) = (self.goal(query.distribution)?, Measures::resolve(&self.context, chain, query)?);
        let mut analysis = Analysis::start(self, chain)?;
        let analysis::Absorption { mut fates, time, answer } = wanted
            .with((&analysis.store, &analysis.engine, goal), |measures| {
                drift::absorption(&analysis.engine, analysis.origin(), measures, goal)
            })?;
        analysis.push("time to absorption".into(), None, time);
        analysis.record(wanted.accumulated_names(), None, true, answer);
        fates.sort_by(|a, b| b.probability.value.total_cmp(&a.probability.value));
        for fate in fates {
            let leader = show_state(&*analysis.store.states, &analysis.store.vocabulary.variables, fate.leader)?;
            let class = if fate.states == 1 { String::new() } else { format!("the {} states around ", fate.states) };
            analysis.push(format!("{CLASS_PREFIX}{class}{leader}"), None, fate.probability);
        }
        analysis.finish()
    }

    /// The probability of each label and the rate of each reward at each of `times`, from one run.
    ///
    /// ```
    /// use ctmc::{Input, Query, Solver};
    ///
    /// let solver = Solver::new();
    /// let chain = solver.load(&Input::new("example:repair").constant("lambda", 1).constant("mu", 3))?;
    /// let solution = solver.transient(&chain, &[0.5], &Query::new().measure("down"))?.proved()?;
    /// let exact = 0.25 * (1.0 - f64::exp(-2.0));
    /// assert!((solution.get("down").unwrap().value / exact - 1.0).abs() < 1e-6);
    /// # Ok::<(), ctmc::Error>(())
    /// ```
    pub fn transient(&self, chain: &Chain, times: &[f64], query: &Query) -> Result<Outcome> {
        self.over_time(chain, times, Reading::Instant, query)
    }

    /// The time spent in each label, and each reward earned, from 0 to each of `times`.
    ///
    /// The distributions are the expected time in each state.
    pub fn cumulative(&self, chain: &Chain, times: &[f64], query: &Query) -> Result<Outcome> {
        self.over_time(chain, times, Reading::Cumulative, query)
    }

    fn over_time(&self, chain: &Chain, times: &[f64], reading: Reading, query: &Query) -> Result<Outcome> {
        check_times(times)?;
        let (goal, wanted) = (self.goal(query.distribution)?, Measures::resolve(&self.context, chain, query)?);
        let mut analysis = Analysis::start(self, chain)?;
        let answers = wanted.with((&analysis.store, &analysis.engine, goal), |measures| {
            drift::transient(&analysis.engine, analysis.origin(), times, reading, measures, goal)
        })?;
        for (&time, answer) in times.iter().zip(answers) {
            analysis.record(wanted.names(), Some(time), reading == Reading::Cumulative, answer);
        }
        analysis.finish()
    }

    /// The time until `target`, a label or a condition, first holds: the probability of that by each of
    /// `times`, then `eventually`, `mean`, and `quantile Q` for each of `quantiles`.
    pub fn passage(&self, chain: &Chain, target: &str, times: &[f64], quantiles: &[f64]) -> Result<Outcome> {
        check_times(times)?;
        if let Some(level) = quantiles.iter().find(|level| !(0.0 < **level && **level < 1.0)) {
            return Err(Error::Usage(format!("a quantile's level lies between 0 and 1, and {level} does not")));
        }
        let (goal, wanted) = (self.goal(false)?, Measures::condition(&self.context, chain, target)?);
        let cut = chain.up_to(&self.context, wanted.only_condition())?;
        let chain = cut.as_deref().unwrap_or(chain);
        let mut analysis = Analysis::start(self, chain)?;
        let engine = &analysis.engine;
        let states =
            wanted.with((&analysis.store, engine, goal), |measures| engine.states_where(measures[0].function))?;
        let passage = drift::passage(engine, analysis.origin(), &states, times, quantiles, goal)?;
        for (&time, reached) in times.iter().zip(passage.reached) {
            analysis.push(target.into(), Some(time), reached);
        }
        analysis.push("eventually".into(), None, passage.eventually);
        analysis.push("mean".into(), None, passage.mean);
        for (level, time) in quantiles.iter().zip(passage.quantiles) {
            analysis.results.push(Entry::number(format!("quantile {level}"), None, time));
        }
        (analysis.method, analysis.shortfall) = (passage.method, passage.shortfall);
        analysis.finish()
    }
}

fn check_times(times: &[f64]) -> Result<()> {
    match times.iter().find(|time| !(0.0..f64::INFINITY).contains(*time)) {
        Some(time) => Err(Error::Usage(format!("a time must be finite and not negative, and {time} is not"))),
        None => Ok(()),
    }
}

/// An analysis under way.
struct Analysis<'a> {
    chain: &'a Chain,
    store: Arc<Store>,
    engine: Arc<Engine>,
    /// The same probability for each of several initial states.
    uniform: Option<Vector>,
    /// The relative error of that probability, which every expectation inherits.
    origin_error: f64,
    started: Instant,
    results: Vec<Entry>,
    distributions: Vec<Distribution>,
    method: &'static str,
    shortfall: Option<Shortfall>,
}

impl<'a> Analysis<'a> {
    fn start(solver: &Solver, chain: &'a Chain) -> Result<Self> {
        let store = chain.store(&solver.context)?;
        let started = Instant::now();
        solver.announce("preparing");
        let engine = Arc::new(Engine::new(&solver.context, store.matrix.clone())?);
        let (mut uniform, mut origin_error) = (None, 0.0);
        if let Initial::Several(ranges) = &store.initial {
            // In a reduced chain, one initial state may stand for several.
            let lumped = store.vocabulary.starts().map(|starts| Evaluated::new(starts, &*store.states));
            let count: u64 = match &lumped {
                Some(starts) => engine.survey(starts, &|_, counts| Ok(counts.iter().sum::<f64>() as u64))?,
                None => store.initial.count(),
            };
            if count > 1 {
                let text =
                    format!("each of the {count} initial states is taken as equally likely; `check` gives ranges");
                solver.context.notice(&text);
            }
            origin_error = if count.is_power_of_two() { 0.0 } else { 2.0 * ROUNDOFF };
            engine.zip([uniform.insert(engine.vector()?)], [], |first, [out], []| {
                if let Some(starts) = &lumped {
                    return starts.fill(first, out).map(|()| out.iter_mut().for_each(|share| *share /= count as f64));
                }
                let end = first + out.len() as u64;
                let later = &ranges[ranges.partition_point(|range| range.end <= first)..];
                for range in later.iter().take_while(|range| range.start < end) {
                    let within = (range.start.max(first) - first) as usize..(range.end.min(end) - first) as usize;
                    out[within].fill(1.0 / count as f64);
                }
                Ok(())
            })?;
        }
        let (results, distributions) = (Vec::new(), Vec::new());
        Ok(Self {
            chain,
            store,
            engine,
            uniform,
            origin_error,
            started,
            results,
            distributions,
            method: "",
            shortfall: None,
        })
    }

    fn origin(&self) -> Origin<'_> {
        match (&self.uniform, &self.store.initial) {
            (Some(vector), _) => Origin::Vector(vector),
            (None, Initial::Distribution(states)) => Origin::States(states),
            (None, Initial::Several(_)) => unreachable!("`start` makes a vector for several initial states"),
        }
    }

    fn push(&mut self, name: String, time: Option<f64>, bounds: Bounds) {
        let bounds = if self.origin_error > 0.0 { bounds.widened(self.origin_error) } else { bounds };
        self.results.push(Entry::number(name, time, bounds));
    }

    fn record(&mut self, names: Vec<String>, time: Option<f64>, durations: bool, answer: Answer) {
        names.into_iter().zip(answer.values).for_each(|(name, bounds)| self.push(name, time, bounds));
        if let Some(mut proved) = answer.distribution {
            // The values sum to 1, to the time, or to the time to absorption, which is the first result.
            let total = if durations { time.or(self.results.first().and_then(upper)).unwrap_or(0.0) } else { 1.0 };
            proved.total_error = add_up(proved.total_error, mul_up(self.origin_error, total));
            let (engine, store) = (self.engine.clone(), self.store.clone());
            self.distributions.push(Distribution { engine, store, time, durations, proved });
        }
        self.method = answer.method;
        self.shortfall = self.shortfall.take().or(answer.shortfall);
    }

    fn finish(self) -> Result<Outcome> {
        let mut solution =
            self.chain.solution(&self.store, self.method, self.engine.passes(), self.started.elapsed())?;
        (solution.results, solution.distributions) = (self.results, self.distributions);
        Ok(Outcome::new(solution, self.shortfall))
    }
}

fn upper(entry: &Entry) -> Option<f64> {
    entry.value.number().map(|bounds| bounds.upper)
}

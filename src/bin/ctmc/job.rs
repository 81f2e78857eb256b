//! What each command asks of the library for one chain.

use crate::arguments::{Analysis, Check, Common, Info, Measures, Solve, Transient, Write};
use crate::run::{Run, Summary};
use ctmc::{Chain, Constants, DistributionFile, Outcome, Properties, Query, Result, Solution, Solver};
use std::path::Path;

/// Up to this many transitions, `info` builds a model's matrix in memory to find its closed classes.
const SMALL_MATRIX: u64 = 2_000_000;
const LIKELIEST: usize = 10;
const PICTURE_CELLS: u16 = 128;

type Work<'a> = Box<dyn Fn(&Solver, &Chain, Turn<'_>) -> Result<Run> + Sync + 'a>;

/// Which run of a job this is.
#[derive(Clone, Copy)]
pub struct Turn<'a> {
    pub constants: &'a Constants,
    /// Whether it is the only one, and not one of an experiment.
    pub alone: bool,
}

pub struct Job<'a> {
    /// What the report calls it.
    pub title: &'static str,
    pub common: &'a Common,
    pub analysis: Option<&'a Analysis>,
    /// What to load, in place of the input of `common`.
    pub input: Option<ctmc::Input>,
    pub output: Option<&'a Path>,
    pub map: Option<&'a Path>,
    pub report: Option<&'a Path>,
    /// Whether results carry times.
    pub timed: bool,
    /// What may declare constants of its own.
    pub properties: Option<Properties>,
    pub work: Work<'a>,
}

impl<'a> Job<'a> {
    pub fn new(title: &'static str, common: &'a Common, work: Work<'a>) -> Self {
        Self {
            title,
            common,
            analysis: None,
            input: None,
            output: None,
            map: None,
            report: None,
            timed: false,
            properties: None,
            work,
        }
    }

    pub fn precision(&self) -> f64 {
        self.analysis.map_or(ctmc::DEFAULT_PRECISION, |analysis| analysis.precision)
    }

    fn analysis(title: &'static str, analysis: &'a Analysis, work: Work<'a>) -> Self {
        Self {
            analysis: Some(analysis),
            report: analysis.report.as_deref(),
            ..Self::new(title, &analysis.common, work)
        }
    }
}

pub fn solve(solve: &Solve) -> Job<'_> {
    let Solve { absorption, ref measures, ref analysis, .. } = *solve;
    let work = move |solver: &Solver, chain: &Chain, Turn { alone, .. }: Turn<'_>| {
        let analyse = |query: &Query| match absorption {
            true => solver.absorption(chain, query),
            false => solver.steady_state(chain, query),
        };
        measure((solver, chain), (measures, analysis), alone, absorption, &analyse)
    };
    let title = if absorption { "Absorption" } else { "Steady state" };
    Job { output: measures.output.as_deref(), ..Job::analysis(title, analysis, Box::new(work)) }
}

pub fn transient(transient: &Transient) -> Result<Job<'_>> {
    let Transient { cumulative, ref measures, ref analysis, .. } = *transient;
    let times = if transient.time.is_empty() { Vec::new() } else { ctmc::parse_numbers(&transient.time.join(","))? };
    let job = if let Some(target) = &transient.until {
        let levels = ctmc::parse_numbers(&transient.quantiles)?;
        let work = move |solver: &Solver, chain: &Chain, _: Turn<'_>| {
            Ok(run_of(solver.passage(chain, target, &times, &levels)?))
        };
        Job::analysis("Passage time", analysis, Box::new(work))
    } else {
        let work = move |solver: &Solver, chain: &Chain, Turn { alone, .. }: Turn<'_>| {
            let analyse = |query: &Query| match cumulative {
                true => solver.cumulative(chain, &times, query),
                false => solver.transient(chain, &times, query),
            };
            measure((solver, chain), (measures, analysis), alone, cumulative, &analyse)
        };
        Job::analysis(if cumulative { "Accumulated measures" } else { "Transient analysis" }, analysis, Box::new(work))
    };
    Ok(Job { output: measures.output.as_deref(), timed: true, ..job })
}

pub fn check(check: &Check) -> Result<Job<'_>> {
    let file = check.file.as_ref().map_or_else(|| Ok(Properties::new()), Properties::file)?;
    let properties = check.property.iter().fold(file, Properties::property);
    let declared = Some(properties.clone());
    let work = move |solver: &Solver, chain: &Chain, turn: Turn<'_>| {
        Ok(run_of(solver.check(chain, &properties.clone().constants(turn.constants))?))
    };
    Ok(Job { properties: declared, ..Job::analysis("Properties", &check.analysis, Box::new(work)) })
}

pub fn generate(write: &Write) -> Job<'_> {
    writing(write, Solver::save)
}

pub fn merge(write: &Write) -> Job<'_> {
    writing(write, Solver::merge)
}

pub fn export(write: &Write) -> Job<'_> {
    writing(write, Solver::export)
}

fn writing(write: &Write, to_file: fn(&Solver, &Chain, &Path) -> Result<()>) -> Job<'_> {
    let work = move |solver: &Solver, chain: &Chain, _: Turn<'_>| {
        to_file(solver, chain, &write.output)?;
        Ok(run_of(Outcome::Proved(solver.build(chain)?)))
    };
    Job { output: Some(&write.output), ..Job::new("", &write.common, Box::new(work)) }
}

pub fn info(info: &Info) -> Job<'_> {
    let work = |solver: &Solver, chain: &Chain, Turn { alone, .. }: Turn<'_>| {
        let verified = info.verify && solver.verify(chain)?;
        let description = solver.describe(chain)?;
        let pictured = alone && info.report.is_some();
        let structured = info.classes || pictured || description.transitions <= SMALL_MATRIX.into() || chain.is_built();
        Ok(Run {
            states: Some(description.states.to_string()),
            transitions: Some(description.transitions.to_string()),
            structure: structured.then(|| solver.structure(chain)).transpose()?,
            picture: pictured.then(|| solver.picture(chain, PICTURE_CELLS)).transpose()?,
            description: Some(description),
            verified,
            ..Run::default()
        })
    };
    Job { report: info.report.as_deref(), ..Job::new("Chain", &info.common, Box::new(work)) }
}

/// Runs an analysis of measures, and writes or sums up its distribution if that is wanted.
fn measure(
    (solver, chain): (&Solver, &Chain),
    (measures, analysis): (&Measures, &Analysis),
    alone: bool,
    durations: bool,
    analyse: &dyn Fn(&Query) -> Result<Outcome>,
) -> Result<Run> {
    let file = measures.output.as_ref().map(|path| DistributionFile::create_for(solver, path)).transpose()?;
    let reported = alone && analysis.report.is_some();
    let summarised = reported || (alone && measures.measure.is_empty() && !chain.has_measures());
    let query = measures.measure.iter().fold(Query::new(), Query::measure);
    let outcome = analyse(&query.distribution(summarised || file.is_some()))?;

    let distributions = &outcome.best().distributions;
    let mut summary = Summary { durations, ..Summary::default() };
    if let Some(last) = distributions.last().filter(|_| summarised) {
        summary.time = last.time();
        summary.likeliest = last.likeliest(LIKELIEST)?;
        summary.marginals = if reported { last.marginals()? } else { Vec::new() };
    }
    if let (Some(file), Outcome::Proved(_)) = (file, &outcome) {
        file.write(distributions)?;
    }
    Ok(Run { summary, ..run_of(outcome) })
}

pub fn run_of(outcome: Outcome) -> Run {
    let (Solution { states, transitions, results, stats, .. }, shortfall) = outcome.into_parts();
    let (states, transitions) = (states.map(|count| count.to_string()), transitions.map(|count| count.to_string()));
    Run { states, transitions, results, stats: Some(stats), shortfall, ..Run::default() }
}

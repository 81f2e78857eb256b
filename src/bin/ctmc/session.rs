//! Runs a job on each combination of constants, and sends what it finds where it belongs.

use crate::arguments::Common;
use crate::job::{Job, Turn};
use crate::print::{Format, Printer};
use crate::progress::Monitor;
use crate::report::Report;
use crate::run::{Run, show_constants};
use crate::signals::Signals;
use crate::{Status, output_failure};
use ctmc::{Error, Experiment, InitialChoice, Input, Ranks, Result, Solver, StateValues};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

pub fn run(job: Job<'_>, ranks: Option<&Arc<Ranks>>) -> Result<Status> {
    let signals = Signals::catch().map_err(|error| Error::Resources(format!("cannot catch signals: {error}")))?;
    let monitor = Monitor::start(job.common.quiet, ranks.map(|ranks| &**ranks));
    let work = || {
        let solver = Solver::new().cancel_flag(signals.cancelled.clone()).observer(monitor.clone());
        run_all(&job, &configure(solver, &job, ranks)?, &monitor)
    };
    let status = ranks.map_or_else(work, |ranks| ranks.together(work));
    monitor.end();
    if matches!(status, Err(Error::Cancelled)) {
        monitor.say("cancelled".into());
    }
    signals.pass_on();
    status
}

fn run_all(job: &Job<'_>, solver: &Solver, monitor: &Monitor) -> Result<Status> {
    let experiment = Experiment::parse(&job.common.constants.join(","))?;
    let experiment = job.properties.iter().fold(experiment, Experiment::with_properties);
    let total = experiment.runs();
    check_destinations(job, total)?;
    let report = job.report.filter(|_| monitor.speaks).map(Report::create).transpose()?;
    let printer = monitor.speaks.then(|| printer(job));

    let (mut runs, mut finished, mut status) = (Vec::new(), 0, Status::Success);
    if total > 1 {
        monitor.count_runs(0, total);
    }
    let work = |solver: &_, chain: &_, constants: &_| (job.work)(solver, chain, Turn { constants, alone: total == 1 });
    let input = job.input.clone().unwrap_or_else(|| input(job.common));
    let ending = solver.experiment(&input, &experiment, work, |varied, outcome| {
        let place = if varied.is_empty() { String::new() } else { format!("with {}: ", show_constants(varied)) };
        monitor.clear();
        finished += 1;
        match outcome {
            Ok(run) => {
                let run = Run { varied: varied.to_vec(), ..run };
                printer.iter().try_for_each(|printer| printer.run(&run, runs.is_empty())).map_err(output_failure)?;
                if let Some(cause) = &run.shortfall {
                    let unwritten = job.output.map(|path| format!("; {} was not written", path.display()));
                    let unwritten = unwritten.unwrap_or_default();
                    monitor.say(format!("error: {place}the precision was not proved: {cause}{unwritten}"));
                    status = status.max(Status::Unproved);
                }
                if run.comparison.as_ref().is_some_and(|comparison| comparison.difference.is_some()) {
                    status = status.max(Status::Different);
                }
                runs.push(run);
            }
            // One bad combination should not cost the rest, but a fault in the first is most often in all.
            Err(error @ (Error::Input(_) | Error::Resources(_))) if finished > 1 => {
                monitor.say(format!("error: {place}{error}"));
                status = status.max(Status::from(&error));
            }
            Err(Error::Input(cause)) => return Err(Error::Input(place + &cause)),
            Err(error) => return Err(error),
        }
        if total > 1 {
            monitor.count_runs(finished, total);
        }
        Ok(())
    });

    monitor.clear();
    printer.iter().try_for_each(|printer| printer.finish(&mut runs)).map_err(output_failure)?;
    ending?;
    if let Some(report) = report {
        report.write(job, &runs, monitor)?;
    }
    Ok(status)
}

fn check_destinations(job: &Job<'_>, runs: usize) -> Result<()> {
    if let Some(output) = job.output.filter(|_| runs > 1) {
        return Err(Error::Usage(format!(
            "every run of a range would write {}; give each constant one value, or leave out -o",
            output.display()
        )));
    }
    let Common { input, initial, reward, label, .. } = job.common;
    let given = reward.iter().chain(label).map(|text| named_file(text).1).chain(initial.as_deref().map(Path::new));
    let identity = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    let read: Vec<_> = given.chain([input.as_path()]).filter_map(identity).collect();
    match job
        .output
        .into_iter()
        .chain(job.report)
        .chain(job.map)
        .find(|path| identity(path).is_some_and(|it| read.contains(&it)))
    {
        Some(path) => Err(Error::Usage(format!("{} is an input, and would be overwritten", path.display()))),
        None => Ok(()),
    }
}

fn configure(mut solver: Solver, job: &Job<'_>, ranks: Option<&Arc<Ranks>>) -> Result<Solver> {
    if let Some(analysis) = job.analysis {
        solver = solver.precision(analysis.precision).method(analysis.method);
    }
    if let Some(bytes) = job.common.memory {
        solver = solver.memory(bytes);
    }
    if let Some(threads) = job.common.threads {
        solver = solver.threads(threads.into());
    }
    if let Some(deadline) = job.common.time_limit.and_then(|limit| Instant::now().checked_add(limit)) {
        solver = solver.deadline(deadline);
    }
    if let Some(folder) = &job.common.scratch {
        solver = solver.scratch(folder);
    }
    if let Some(ranks) = ranks {
        job.common.split_from.inspect(|&states| ranks.split_from(states));
        solver = solver.ranks(ranks.clone())?;
    }
    match &job.common.checkpoint {
        Some(folder) => solver.checkpoint(folder, &crate::identity::of_command()?, job.common.checkpoint_interval),
        None => Ok(solver),
    }
}

fn printer(job: &Job<'_>) -> Printer {
    let csv = job.analysis.is_some_and(|analysis| analysis.csv);
    Printer {
        format: match (job.common.json, csv) {
            (true, _) => Format::Json,
            (_, true) => Format::Csv,
            _ => Format::Table,
        },
        precision: job.precision(),
        timed: job.timed,
    }
}

pub fn input(common: &Common) -> Input {
    with_matrix_options(Input::new(&common.input), common)
}

pub fn with_matrix_options(mut input: Input, common: &Common) -> Input {
    if let Some(initial) = &common.initial {
        input = input.initial(match Path::new(initial).is_file() {
            true => InitialChoice::Distribution(StateValues::File(initial.into())),
            false => InitialChoice::State(initial.clone()),
        });
    }
    for (name, path) in common.reward.iter().map(|text| named_file(text)) {
        input = input.reward(name, StateValues::File(path.into()));
    }
    for (name, path) in common.label.iter().map(|text| named_file(text)) {
        input = input.label(name, StateValues::File(path.into()));
    }
    input
}

/// Splits `NAME=FILE`. A file alone is named by its stem.
pub fn named_file(text: &str) -> (&str, &Path) {
    let stem = || Path::new(text).file_stem().and_then(|stem| stem.to_str()).unwrap_or(text);
    text.split_once('=').map_or_else(|| (stem(), Path::new(text)), |(name, path)| (name, Path::new(path)))
}

//! The commands `reduce` and `compare`.

use crate::arguments::Common;
use crate::job::{Job, Turn, run_of};
use crate::run::Run;
use crate::session::{input, with_matrix_options};
use crate::table::Table;
use clap::{Args, ValueHint};
use ctmc::{Chain, Comparison, DistributionFile, Error, Experiment, Input, Outcome, Properties, Result, Solver};
use std::path::PathBuf;

#[derive(Args)]
#[command(after_help = "\
Examples:
  ctmc reduce example:line -o small.ctmc --map blocks.csv
  ctmc reduce model.sm -p 'S=? [ \"full\" ]' -o small.ctmc")]
pub struct Reduce {
    #[command(flatten)]
    pub common: Common,
    /// Keep only what the properties of this file use
    #[arg(value_name = "FILE.props", value_hint = ValueHint::FilePath)]
    pub file: Option<PathBuf>,
    /// Keep only what this formula, or this property of the file, uses; may be repeated
    #[arg(short, long, value_name = "FORMULA_OR_NAME", allow_hyphen_values = true)]
    pub property: Vec<String>,
    /// The store to write
    #[arg(short, long, value_name = "STORE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    /// Write each old state's new number, as .csv (with its variables) or .npy
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub map: Option<PathBuf>,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  ctmc compare example:line small.ctmc
  ctmc compare model.sm model.sm -c N=4,rate=1 --second-const rate=1.001

Exit status 4 means that they differ.")]
pub struct Compare {
    #[command(flatten)]
    pub common: Common,
    /// The chain to compare it with. -c applies to each model, and --initial, --reward and --label to each matrix
    #[arg(value_hint = ValueHint::FilePath)]
    pub second: PathBuf,
    /// Constants for the second input alone
    #[arg(long, value_name = "NAME=VALUE,...")]
    pub second_const: Vec<String>,
}

/// What a reduction started from, and how much it changed a rate.
pub struct Reduced {
    pub original_states: u64,
    pub drift: f64,
}

pub fn reduce(reduce: &Reduce) -> Result<Job<'_>> {
    let place = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    if reduce.map.as_ref().is_some_and(|map| place(map) == place(&reduce.output)) {
        return Err(Error::Usage("-o and --map name the same file".into()));
    }
    let file = reduce.file.as_ref().map_or_else(|| Ok(Properties::new()), Properties::file)?;
    let chosen = reduce.file.is_some() || !reduce.property.is_empty();
    let properties = chosen.then(|| reduce.property.iter().fold(file, Properties::property));
    let declared = properties.clone();
    let work = move |solver: &Solver, chain: &Chain, turn: Turn<'_>| {
        Solver::check_store_path(&reduce.output)?;
        let map = reduce.map.as_ref().map(|path| DistributionFile::create_for(solver, path)).transpose()?;
        let reduction = solver.reduce(chain, properties.clone().map(|it| it.constants(turn.constants)).as_ref())?;
        solver.merge(&reduction.chain, &reduce.output)?;
        map.map(|file| solver.write_map(&reduction, file)).transpose()?;
        let reduced = Reduced { original_states: reduction.original_states, drift: reduction.drift };
        Ok(Run { reduced: Some(reduced), ..run_of(Outcome::Proved(solver.build(&reduction.chain)?)) })
    };
    let job = Job::new("", &reduce.common, Box::new(work));
    Ok(Job { output: Some(&reduce.output), map: reduce.map.as_deref(), properties: declared, ..job })
}

pub fn compare(compare: &Compare) -> Result<Job<'_>> {
    let Compare { common, second, second_const } = compare;
    let own = Experiment::parse(&second_const.join(","))?.single()?;
    let inputs = [&common.input, second].map(Input::new);
    let (models, matrices) = (inputs.each_ref().map(Input::is_model), inputs.each_ref().map(Input::is_matrix));
    let [first, second] = [0, 1].map(|side| match matrices[side] {
        true => with_matrix_options(inputs[side].clone(), common),
        false => inputs[side].clone(),
    });
    // Options that suit neither input go to the first, which refuses them.
    let first = if matrices.contains(&true) { first } else { input(common) };
    let second = second.constants(&own);
    // The session gives the constants to the input that it loads, so that must be a model if either is.
    let swapped = models == [false, true];
    let (loaded, other) = if swapped { (second, first) } else { (first, second) };
    let work = move |solver: &Solver, chain: &Chain, turn: Turn<'_>| {
        let shared = if models == [true, true] {
            other.clone().constants(turn.constants).constants(&own)
        } else {
            other.clone()
        };
        let other = solver.load(&shared)?;
        let comparison = if swapped { solver.compare(&other, chain) } else { solver.compare(chain, &other) }?;
        Ok(Run { comparison: Some(comparison), ..Run::default() })
    };
    Ok(Job { input: Some(loaded), ..Job::new("", common, Box::new(work)) })
}

/// The verdict in words, with the way to a difference.
pub fn verdict(run: &Run, comparison: &Comparison) -> String {
    let Some(difference) = &comparison.difference else {
        let compared: Vec<&str> = comparison.shared.iter().map(String::as_str).chain(["rates"]).collect();
        return format!("The chains are equivalent{} in: {}.\n", run.place(), compared.join(", "));
    };
    let step = |(step, [first, second]): (usize, &[String; 2])| vec![step.to_string(), first.clone(), second.clone()];
    let path = Table::new(&["step", "first", "second"], difference.path.iter().enumerate().map(step));
    let path = if difference.path.is_empty() { String::new() } else { format!("{path}\n") };
    let (cause, [first, second]) = (&difference.cause, difference.values);
    format!(
        "The chains differ{}.\n\n{path}There {cause} is {first:?} in the first, and {second:?} in the second.\n",
        run.place()
    )
}

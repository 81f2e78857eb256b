//! The command line's grammar and help.

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, Parser, Subcommand, ValueHint};
use ctmc::Method;
use std::path::PathBuf;
use std::time::Duration;

/// Solves continuous-time Markov chains, also those too large for memory, with proved bounds
#[derive(Parser)]
#[command(
    name = "ctmc",
    version,
    max_term_width = 110,
    after_help = "\
Examples:
  ctmc solve --steady-state example:queue
  ctmc transient -t 0:5:60 example:epidemic --report outbreak.html
  ctmc check model.sm -c N=2:10 -p 'S=? [ \"full\" ]'

Exit status: 0 success, 1 bad input or I/O failure, 2 usage, 3 precision not proved, 4 chains differ."
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Long-run behaviour: the steady state, or where and when the chain is absorbed
    Solve(Solve),
    /// The measures at given times, accumulated up to them, or the time to reach a label
    Transient(Transient),
    /// Properties in PRISM's syntax
    Check(Check),
    /// Write the chain as a store, to build once and query often
    #[command(after_help = "Example:\n  ctmc generate example:line -c B=40 -o line.ctmc")]
    Generate(Write),
    /// Sizes, variables, labels, rewards and closed classes
    Info(Info),
    /// Write the chain in the format that the extension names
    #[command(after_help = "Example:\n  ctmc export example:queue -o queue.mtx")]
    Export(Write),
    /// Write the smallest chain with the same labels and rewards
    Reduce(crate::lumping::Reduce),
    /// Whether two chains are equivalent, and if not, why
    Compare(crate::lumping::Compare),
    /// Make one store of the fragments that the ranks of a distributed run wrote
    #[command(after_help = "Example:\n  ctmc merge split.ctmc -o whole.ctmc")]
    Merge(Write),
    /// List the built-in examples, or print one
    #[command(after_help = "Example:\n  ctmc examples queue > mine.sm")]
    Examples {
        /// The example to print
        name: Option<String>,
    },
    /// Print a completion script for a shell
    #[command(after_help = "Example:\n  source <(ctmc completions bash)")]
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  ctmc solve --steady-state example:queue -c agents=3:6
  ctmc solve --steady-state example:line -o distribution.csv
  ctmc solve --absorption example:raid")]
pub struct Solve {
    /// The long-run distribution, and the value of each label and reward structure (the default)
    #[arg(long)]
    pub steady_state: bool,
    /// The probability of ending in each closed class, the expected time until then, and the time per state
    #[arg(long, conflicts_with = "steady_state")]
    pub absorption: bool,
    #[command(flatten)]
    pub measures: Measures,
    #[command(flatten)]
    pub analysis: Analysis,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  ctmc transient -t 1,10,100 example:queue
  ctmc transient -t 0:60:480 --cumulative example:queue
  ctmc transient -t 0:10:60 --until over example:epidemic")]
pub struct Transient {
    /// Times, as a list of numbers and ranges: 1,10,100 or 0:0.5:10
    #[arg(short, long, value_name = "TIMES", required_unless_present = "until", allow_hyphen_values = true)]
    pub time: Vec<String>,
    /// Accumulate each measure from 0 to the time
    #[arg(long)]
    pub cumulative: bool,
    /// The distribution of the time to reach a label or a condition, with its mean and quantiles
    #[arg(long, value_name = "LABEL", conflicts_with_all = ["cumulative", "measure", "output"])]
    pub until: Option<String>,
    /// The levels of those quantiles
    #[arg(long, value_name = "LEVELS", requires = "until", default_value = "0.5,0.9,0.99")]
    pub quantiles: String,
    #[command(flatten)]
    pub measures: Measures,
    #[command(flatten)]
    pub analysis: Analysis,
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  ctmc check example:raid -p 'P=? [ F<=87600 \"lost\" ]' -p 'R{\"time\"}=? [ F \"lost\" ]'
  ctmc check model.sm model.props -p availability -c N=8")]
pub struct Check {
    #[command(flatten)]
    pub analysis: Analysis,
    /// A properties file. All of its properties are checked, unless -p chooses
    #[arg(value_name = "FILE.props", value_hint = ValueHint::FilePath)]
    pub file: Option<PathBuf>,
    /// A formula, or the name of a property in the file; may be repeated
    #[arg(short, long, value_name = "FORMULA_OR_NAME", required_unless_present = "file", allow_hyphen_values = true)]
    pub property: Vec<String>,
}

#[derive(Args)]
#[command(after_help = "Examples:\n  ctmc info example:line -c B=1000\n  ctmc info line.ctmc --verify")]
pub struct Info {
    /// Read every checksum of a store
    #[arg(long)]
    pub verify: bool,
    /// Find the closed classes of a large chain too, which takes its matrix
    #[arg(long)]
    pub classes: bool,
    /// Write a self-contained page, with a picture of the matrix
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    pub report: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Write {
    /// The file to write
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: PathBuf,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Measures {
    /// A label, reward structure or expression to report, in place of all; may be repeated
    #[arg(short, long, value_name = "NAME_OR_EXPRESSION")]
    pub measure: Vec<String>,
    /// Write the distribution as .csv (a row per state, with its variables) or .npy
    #[arg(short, long, value_name = "FILE", value_hint = ValueHint::FilePath)]
    pub output: Option<PathBuf>,
}

#[derive(Args)]
pub struct Analysis {
    /// The relative error allowed in each number; for a distribution, the sum of absolute errors
    #[arg(long, default_value_t = ctmc::DEFAULT_PRECISION, value_parser = precision)]
    pub precision: f64,
    /// How linear systems are solved
    #[arg(long, default_value = "auto", value_parser = method())]
    pub method: Method,
    /// Write a self-contained page with tables and plots
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    pub report: Option<PathBuf>,
    /// Print the results as CSV, with their bounds
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Args)]
pub struct Common {
    /// A PRISM model, a Petri net, a matrix file, a store, or example:NAME
    #[arg(value_hint = ValueHint::FilePath)]
    pub input: PathBuf,
    /// Constants: N=3,rate=0.5. Ranges such as N=2:8 or rate=0.1:0.1:1 run every combination
    #[arg(short, long = "const", value_name = "NAME=VALUE,...")]
    pub constants: Vec<String>,
    /// Print one JSON object, or one per line for a range
    #[arg(long)]
    pub json: bool,
    /// Print no progress
    #[arg(short, long)]
    pub quiet: bool,
    /// Where a matrix starts: a state's name or number, or a file of probabilities
    #[arg(long, value_name = "STATE_OR_FILE", help_heading = "Matrix files")]
    pub initial: Option<String>,
    /// A reward per unit of time for each state, from a .npy or text file; may be repeated
    #[arg(long, value_name = "[NAME=]FILE", help_heading = "Matrix files")]
    pub reward: Vec<String>,
    /// A set of states, as a file like that of a reward; may be repeated
    #[arg(long, value_name = "[NAME=]FILE", help_heading = "Matrix files")]
    pub label: Vec<String>,
    /// Cap on the peak memory, such as 512M or 8G [default: what is free]
    #[arg(long, value_name = "SIZE", value_parser = ctmc::parse_size, help_heading = "Resources")]
    pub memory: Option<u64>,
    /// Compute threads [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=4096), help_heading = "Resources")]
    pub threads: Option<u16>,
    /// Stop then, with the best bounds so far and exit status 3
    #[arg(long, value_name = "SECONDS", value_parser = seconds, help_heading = "Resources")]
    pub time_limit: Option<Duration>,
    /// Where temporary stores and vectors go [default: a folder on a real disk]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Resources")]
    pub scratch: Option<PathBuf>,
    /// Keep progress there, and resume from it when the same command is run again
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath, help_heading = "Resources")]
    pub checkpoint: Option<PathBuf>,
    /// Time between checkpoints [default: so that they take a fortieth of the run]
    #[arg(long, value_name = "SECONDS", value_parser = seconds, requires = "checkpoint", help_heading = "Resources")]
    pub checkpoint_interval: Option<Duration>,
    /// Under MPI, the fewest states that a chain must have to be split among the ranks
    #[arg(long, value_name = "STATES", hide = true)]
    pub split_from: Option<u64>,
}

fn method() -> impl TypedValueParser<Value = Method> {
    PossibleValuesParser::new(Method::NAMES.iter().map(|(name, _)| *name)).try_map(|name| name.parse::<Method>())
}

fn precision(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| 0.0 < *number && *number < 1.0).ok_or("give a number between 0 and 1")
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    seconds.ok_or("give a number of seconds")
}

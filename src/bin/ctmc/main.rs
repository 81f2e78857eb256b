//! The `ctmc` command: arguments in, the library's answers out.

mod arguments;
mod identity;
mod job;
mod json;
mod launcher;
mod lumping;
#[cfg(feature = "mpi")]
mod mpi;
mod print;
mod progress;
mod report;
mod run;
mod session;
mod signals;
mod table;
mod views;

use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
use ctmc::{EXAMPLES, Error, Example, Ranks};
use launcher::Launch;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use table::Table;

/// The exit statuses. Of several, the last here is the one given.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Status {
    Success,
    Different,
    Unproved,
    Failure,
    Usage,
}

impl From<&Error> for Status {
    fn from(error: &Error) -> Self {
        match error {
            Error::Usage(_) => Self::Usage,
            Error::TimeLimit | Error::Unproved(_) => Self::Unproved,
            _ => Self::Failure,
        }
    }
}

fn main() -> ExitCode {
    let launch = Launch::of_environment();
    let arguments = Arguments::try_parse();
    // A rank with wrong arguments joins the others too, or they would wait for it for ever.
    let outcome = launch.run(&|ranks| {
        if let Some(ranks) = ranks {
            ranks.check_same(&format!("version: {}\n{}", env!("CARGO_PKG_VERSION"), identity::of_command()?))?;
        }
        arguments.as_ref().map_or(Ok(Status::Usage), |arguments| dispatch(&arguments.command, ranks))
    });
    // Rank 0 speaks for all. A launcher would end it as soon as another rank exited with a failure.
    if launch.rank > 0 {
        return ExitCode::SUCCESS;
    }
    if let (Err(usage), Ok(_)) = (arguments, &outcome) {
        usage.exit();
    }
    let status = outcome.unwrap_or_else(|error| {
        // A reader such as `head` has seen enough, and needs no telling.
        if !matches!(&error, Error::Io { source, .. } if source.kind() == io::ErrorKind::BrokenPipe) {
            let _ = writeln!(io::stderr(), "error: {error}");
        }
        Status::from(&error)
    });
    ExitCode::from(match status {
        Status::Success => 0,
        Status::Failure => 1,
        Status::Usage => 2,
        Status::Unproved => 3,
        Status::Different => 4,
    })
}

fn dispatch(command: &Command, ranks: Option<&Arc<Ranks>>) -> ctmc::Result<Status> {
    let text = match command {
        Command::Solve(solve) => return session::run(job::solve(solve), ranks),
        Command::Transient(transient) => return session::run(job::transient(transient)?, ranks),
        Command::Check(check) => return session::run(job::check(check)?, ranks),
        Command::Generate(write) => return session::run(job::generate(write), ranks),
        Command::Info(info) => return session::run(job::info(info), ranks),
        Command::Export(write) => return session::run(job::export(write), ranks),
        Command::Merge(write) => return session::run(job::merge(write), ranks),
        Command::Reduce(reduce) => return session::run(lumping::reduce(reduce)?, ranks),
        // Rank 0 does the rest alone.
        _ if ranks.is_some_and(|ranks| ranks.rank() > 0) => return Ok(Status::Success),
        Command::Compare(compare) => return session::run(lumping::compare(compare)?, None),
        Command::Examples { name: Some(name) } => Example::named(name.trim_start_matches("example:"))?.text.into(),
        Command::Examples { name: None } => examples().to_string().into_bytes(),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Arguments::command(), "ctmc", &mut script);
            script
        }
    };
    io::stdout().write_all(&text).map_err(output_failure)?;
    Ok(Status::Success)
}

fn examples() -> Table {
    let row = |example: &Example| {
        let defaults: Vec<_> = example.defaults.iter().map(|(name, value)| format!("{name}={value}")).collect();
        vec![format!("example:{}", example.name), example.summary.into(), defaults.join(",")]
    };
    Table::new(&["input", "what it is", "constants"], EXAMPLES.iter().map(row))
}

fn output_failure(source: io::Error) -> Error {
    Error::Io { path: "standard output".into(), source }
}

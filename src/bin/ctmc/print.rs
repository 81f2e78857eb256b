//! Writes runs to standard output: as tables at the end, or as JSON or CSV while they come.

use crate::run::Run;
use crate::table::number;
use crate::{json, views};
use ctmc::Value;
use ctmc::formats::spreadsheet_text;
use std::io::{self, Write};

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    Table,
    Json,
    Csv,
}

/// A table of very many closed classes would bury the rest.
const MOST_CLASSES: usize = 40;

pub struct Printer {
    pub format: Format,
    pub precision: f64,
    pub timed: bool,
}

impl Printer {
    pub fn run(&self, run: &Run, is_first: bool) -> io::Result<()> {
        match self.format {
            Format::Table => Ok(()),
            Format::Json => writeln!(io::stdout(), "{}", json::line(run)),
            Format::Csv => io::stdout().write_all(&self.csv(run, is_first)?),
        }
    }

    fn csv(&self, run: &Run, with_header: bool) -> io::Result<Vec<u8>> {
        let mut out = csv::Writer::from_writer(Vec::new());
        let (names, values): (Vec<_>, Vec<_>) = run.varied.iter().map(|(name, value)| (&**name, &**value)).unzip();
        if with_header {
            let time = self.timed.then_some("time");
            out.write_record(names.into_iter().chain(time).chain(["measure", "value", "lower", "upper"]))?;
        }
        for entry in &run.results {
            let time = self.timed.then(|| entry.time.map_or_else(String::new, number));
            let value = match entry.value {
                Value::Number(bounds) => number(bounds.value),
                Value::Truth(Some(truth)) => truth.to_string(),
                Value::Truth(None) | Value::Range { .. } => String::new(),
            };
            let ([lower, upper], name) = (views::ends(entry.value), spreadsheet_text(&entry.name));
            out.write_record(values.iter().copied().chain(time.as_deref()).chain([&*name, &value, &lower, &upper]))?;
        }
        out.into_inner().map_err(|failure| failure.into_error())
    }

    pub fn finish(&self, runs: &mut [Run]) -> io::Result<()> {
        if self.format != Format::Table || runs.is_empty() {
            return Ok(());
        }
        let mut parts = Vec::new();
        let left_out = runs.iter_mut().fold(false, |cut, run| cut | shorten(run));
        match &*runs {
            [Run { description: Some(description), .. }, ..] => {
                parts.push(views::sizes(runs).to_string());
                parts.extend((runs.len() == 1).then(|| views::names(description).to_string()));
                let unexamined = runs.iter().any(|run| run.structure.is_none());
                parts.extend(unexamined.then(|| "--classes builds the matrix, and finds the closed classes.\n".into()));
                parts.extend(runs[0].verified.then(|| "Every checksum is right.\n".into()));
            }
            [Run { comparison: Some(_), .. }, ..] => {
                parts
                    .extend(runs.iter().filter_map(|run| Some(crate::lumping::verdict(run, run.comparison.as_ref()?))));
            }
            [only] => parts.push(views::headline(only) + "\n"),
            _ => {}
        }
        let unproved = runs.iter().any(|run| run.shortfall.is_some());
        parts.extend(views::results(runs, self.precision, unproved).iter().map(ToString::to_string));
        parts.extend(
            left_out.then(|| "The less likely closed classes are left out; --json and --csv list all.\n".into()),
        );
        parts.extend(views::traces(runs).map(|trace| trace.to_string()));
        if let [only] = &*runs {
            parts.extend(views::likeliest(&only.summary, self.precision).map(|table| table.to_string()));
        }
        io::stdout().write_all(parts.join("\n").as_bytes())
    }
}

/// Drops the results for all but the first closed classes, and says whether there were any.
fn shorten(run: &mut Run) -> bool {
    let (before, mut classes) = (run.results.len(), 0);
    run.results.retain(|entry| {
        classes += usize::from(entry.name.starts_with(ctmc::CLASS_PREFIX));
        classes <= MOST_CLASSES
    });
    run.results.len() < before
}

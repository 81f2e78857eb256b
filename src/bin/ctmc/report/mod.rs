//! `--report`: one page with no script, and nothing to load from elsewhere.

mod axis;
mod chart;
mod curves;
mod html;

use crate::job::Job;
use crate::progress::{Course, Monitor};
use crate::run::Run;
use crate::table::{Table, bytes, grouped, number, seconds};
use crate::views;
use chart::Curve;
use ctmc::context::Draft;
use ctmc::{Bounds, Error, Result};
use html::{Text, element, figures, section};
use std::io::Write;
use std::path::{Path, PathBuf};

pub struct Report {
    draft: Draft,
    path: PathBuf,
}

impl Report {
    /// Fails now, and not after a long run, if the page cannot be written.
    pub fn create(path: &Path) -> Result<Self> {
        if !path.extension().is_some_and(|end| end.eq_ignore_ascii_case("html") || end.eq_ignore_ascii_case("htm")) {
            return Err(Error::Usage(format!("{}: the report's name must end in .html", path.display())));
        }
        Ok(Self { draft: Draft::create(path)?, path: path.to_owned() })
    }

    pub fn write(mut self, job: &Job<'_>, runs: &[Run], monitor: &Monitor) -> Result<()> {
        let page = page(job, runs, monitor);
        self.draft.write_all(page.as_bytes()).map_err(|source| Error::Io { path: self.path, source })?;
        self.draft.commit()
    }
}

fn page(job: &Job<'_>, runs: &[Run], monitor: &Monitor) -> String {
    let input = job.common.input.file_name().unwrap_or_default().to_string_lossy();
    let title = format!("{}: {input}", job.title);
    let course = monitor.course();
    let (precision, version) = (job.precision(), env!("CARGO_PKG_VERSION"));
    let tables: String = views::results(runs, precision, true).iter().map(html::table).collect();
    let asked = format!(
        "Each true value lies between its bounds, and only proved digits are shown. The precision asked for was {}.",
        number(precision)
    );
    let body = [
        element("h1", &title),
        element("p", &if let [only] = runs { views::headline(only) } else { format!("{} runs", runs.len()) }),
        element("pre", &command_line()),
        runs.iter().filter_map(warning).collect(),
        section("time", "Over time", "", &figures(curves::over_time(runs))),
        section("constants", "Over the constants", "", &figures(curves::over_constants(runs))),
        section("measures", "Measures", &asked, &tables),
        section("traces", "Traces", "", &views::traces(runs).map(|trace| html::table(&trace)).collect::<String>()),
        if let [only] = runs { distribution(only, precision) } else { String::new() },
        chain(runs),
        section("convergence", "Convergence", "A residual shows progress, and is no bound.", &convergence(&course)),
        section("resources", "Time, memory and I/O", "", &resources(runs, &course, monitor)),
        element("p", &format!("Written by ctmc {version}.")),
    ];
    format!(
        "<!doctype html>\n<html lang=en><head><meta charset=utf-8>\
         <meta name=viewport content='width=device-width,initial-scale=1'>\
         <meta http-equiv=Content-Security-Policy content=\"default-src 'none'; style-src 'unsafe-inline'\">\
         {}<style>\n{}</style></head>\n<body>{}</body></html>\n",
        element("title", &title),
        include_str!("style.css"),
        body.concat()
    )
}

/// The command, as a shell would take it.
fn command_line() -> String {
    let quote = |word: std::ffi::OsString| {
        let word = word.to_string_lossy();
        let plain = word.chars().all(|letter| letter.is_alphanumeric() || "-_=:,./".contains(letter));
        if plain { format!(" {word}") } else { format!(" '{}'", word.replace('\'', r"'\''")) }
    };
    format!("ctmc{}", std::env::args_os().skip(1).map(quote).collect::<String>())
}

fn warning(run: &Run) -> Option<String> {
    let place = run.place();
    let text = format!("The precision was not proved{place}: {}. The bounds still hold.", run.shortfall.as_ref()?);
    Some(format!("<p class=warning>{}</p>", Text(&text)))
}

fn distribution(run: &Run, precision: f64) -> String {
    let remark = format!("The {}, by the value of each variable.", run.summary.quantity());
    let likeliest = views::likeliest(&run.summary, precision).as_ref().map(html::table).unwrap_or_default();
    section(
        "marginals",
        "Marginal distributions",
        &remark,
        &figures(run.summary.marginals.iter().map(chart::histogram)),
    ) + &section("likeliest", "Likeliest states", "", &likeliest)
}

fn chain(runs: &[Run]) -> String {
    let names = runs.first().and_then(|run| run.description.as_ref()).map(views::names);
    let sizes = (names.is_some() || runs.len() > 1).then(|| views::sizes(runs));
    let picture = runs.first().and_then(|run| run.picture.as_ref()).map(|picture| {
        let remark = format!(
            "Transitions lead from row to column, in the order that the solver sweeps. A block is {} wide, \
             and the stronger its colour, the more transitions it holds.",
            if picture.block == 1 { "one state".into() } else { grouped(picture.block) + " states" }
        );
        section("matrix", "Matrix", &remark, &chart::matrix(picture))
    });
    section("chain", "Size and names", "", &sizes.iter().chain(&names).map(html::table).collect::<String>())
        + &picture.unwrap_or_default()
}

fn convergence(course: &Course) -> String {
    let curve = |(index, (name, _)): (usize, &(String, f64))| {
        let samples = course.residuals.iter().filter(|sample| sample.0 == index && sample.2.is_normal());
        let points: Vec<_> = samples.map(|&(_, passes, residual)| (passes as f64, Bounds::exact(residual))).collect();
        (points.len() > 1).then(|| Curve { name: name.clone(), points })
    };
    let curves: Vec<_> = course.stages.iter().enumerate().filter_map(curve).collect();
    figures((!curves.is_empty()).then(|| chart::curves("Residual", "passes", &curves)))
}

fn resources(runs: &[Run], course: &Course, monitor: &Monitor) -> String {
    let stats = || runs.iter().filter_map(|run| run.stats.as_ref());
    let mut times = vec![("the whole run".to_owned(), monitor.elapsed().as_secs_f64())];
    let mut amounts = vec![("peak memory", kernel_figure("status", "VmHWM:").map(|kib| bytes(kib << 10)))];
    if let Some(largest) = stats().map(|stats| stats.store_bytes).max() {
        times.push(("building the chain".into(), stats().map(|stats| stats.generate_seconds).sum()));
        times.push(("the analysis".into(), stats().map(|stats| stats.solve_seconds).sum()));
        amounts.push(("compressed matrix", Some(bytes(largest))));
        amounts.push(("passes over the matrix", Some(grouped(stats().map(|stats| stats.passes).sum::<u64>()))));
    }
    amounts.push(("read from disk", kernel_figure("io", "read_bytes:").map(bytes)));
    amounts.push(("written to disk", kernel_figure("io", "write_bytes:").map(bytes)));

    let timed = |heading, times: &[(String, f64)]| {
        Table::new(&[heading, "time"], times.iter().map(|(name, time)| vec![name.clone(), seconds(*time)]))
    };
    let known = amounts.into_iter().filter_map(|(name, amount)| Some(vec![name.into(), amount?]));
    let tables = [timed("part", &times), timed("stage", &course.stages), Table::new(&["resource", "amount"], known)];
    figures(tables.iter().filter(|table| !table.rows.is_empty()).map(html::table))
}

/// A count that Linux keeps for the process. Other systems have none.
fn kernel_figure(file: &str, key: &str) -> Option<u64> {
    let text = std::fs::read_to_string(Path::new("/proc/self").join(file)).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

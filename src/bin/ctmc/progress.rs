//! Shows progress on standard error, and remembers the course of the run for the report.

use crate::table::Table;
use ctmc::{Observer, Progress, RankStats, Ranks};
use indicatif::{HumanBytes, HumanDuration, ProgressBar, ProgressStyle};
use std::collections::BTreeSet;
use std::io::{IsTerminal, Write};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// A run shorter than this shows nothing.
const FIRST_DRAWING: Duration = Duration::from_millis(500);
const BETWEEN_DRAWINGS: Duration = Duration::from_millis(100);
const FIRST_LINE: Duration = Duration::from_secs(2);
const BETWEEN_LINES: Duration = Duration::from_secs(10);
const MOST_SAMPLES: usize = 1000;

/// How a run went.
#[derive(Clone, Default)]
pub struct Course {
    /// The seconds spent in each stage, in order of first appearance.
    pub stages: Vec<(String, f64)>,
    /// A sample of `(stage's index, passes, residual)`.
    pub residuals: Vec<(usize, u64, f64)>,
}

pub struct Monitor {
    started: Instant,
    quiet: bool,
    /// Of several ranks, only the first prints anything.
    pub speaks: bool,
    terminal: bool,
    state: Mutex<State>,
}

struct State {
    course: Course,
    /// The running stage's index, and when it began.
    stage: Option<(usize, Instant)>,
    /// The passes between samples of the residual.
    stride: u64,
    due: Instant,
    bar: Option<ProgressBar>,
    /// The finished and total runs of an experiment.
    runs: Option<(usize, usize)>,
    said: BTreeSet<String>,
    /// What was last shown, and a table of the ranks to go under it.
    line: String,
    ranks: String,
    ended: bool,
}

impl Monitor {
    pub fn start(quiet: bool, ranks: Option<&Ranks>) -> Arc<Self> {
        let speaks = ranks.is_none_or(|ranks| ranks.rank() == 0);
        let (started, terminal) = (Instant::now(), std::io::stderr().is_terminal());
        let due = started + if terminal { FIRST_DRAWING } else { FIRST_LINE };
        let state = State {
            course: Course::default(),
            stage: None,
            stride: 1,
            due,
            bar: None,
            runs: None,
            said: [].into(),
            line: "starting".into(),
            ranks: String::new(),
            ended: false,
        };
        let monitor = Arc::new(Self { started, quiet: quiet || !speaks, speaks, terminal, state: Mutex::new(state) });
        if let Some(ranks) = ranks {
            let monitor = monitor.clone();
            ranks.watch(move |ranks| {
                let mut state = monitor.state();
                state.ranks = table_of_ranks(ranks).to_string();
                monitor.draw(&mut state, |state, _| std::mem::take(&mut state.line));
            });
        }
        monitor
    }

    /// Shows no more progress.
    pub fn end(&self) {
        let mut state = self.state();
        state.ended = true;
        state.clear();
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn elapsed(&self) -> Duration {
        self.started.elapsed()
    }

    /// Counts the runs of an experiment, whose stages overlap and so say little.
    pub fn count_runs(&self, finished: usize, total: usize) {
        let mut state = self.state();
        state.runs = Some((finished, total));
        self.show(&mut state, &Progress::default());
    }

    /// Prints on standard error, unless the same has been said before.
    pub fn say(&self, text: String) {
        let mut state = self.state();
        if self.speaks && !state.said.contains(&text) {
            state.clear();
            let _ = writeln!(std::io::stderr(), "{text}");
            state.said.insert(text);
        }
    }

    /// Takes the progress line off the terminal until there is news.
    pub fn clear(&self) {
        self.state().clear();
    }

    pub fn course(&self) -> Course {
        let mut state = self.state();
        state.end_stage();
        state.course.clone()
    }

    fn show(&self, state: &mut State, progress: &Progress<'_>) {
        let line = |state: &mut State, now: Instant| match state.runs {
            Some((finished, total)) => {
                format!("{finished} of {total} runs{}", time_left(finished as f64 / total as f64, now - self.started))
            }
            None => describe(progress, state.stage.map_or(Duration::ZERO, |(_, began)| now - began)),
        };
        // Under ranks their watcher may be the one to draw, so it needs the latest line.
        if !state.ranks.is_empty() {
            state.line = line(state, Instant::now());
        }
        self.draw(state, line);
    }

    fn draw(&self, state: &mut State, line: impl Fn(&mut State, Instant) -> String) {
        let now = Instant::now();
        if self.quiet || state.ended || now < state.due {
            return;
        }
        state.line = line(state, now);
        let (seconds, ranks) = ((now - self.started).as_secs_f64(), state.ranks.trim_end());
        let line = format!("[{seconds:.0} s] {}{}{ranks}", state.line, if ranks.is_empty() { "" } else { "\n" });
        if self.terminal {
            let template = if ranks.is_empty() { "{spinner} {wide_msg}" } else { "{spinner} {msg}" };
            let style = || ProgressStyle::with_template(template).expect("the template is valid");
            state.bar.get_or_insert_with(ProgressBar::new_spinner).set_style(style());
            state.bar.iter().for_each(|bar| bar.set_message(line.clone()));
            state.due = now + BETWEEN_DRAWINGS;
        } else {
            let _ = writeln!(std::io::stderr(), "{line}");
            state.due = now + BETWEEN_LINES;
        }
    }
}

impl Observer for Monitor {
    fn progress(&self, progress: &Progress<'_>) {
        let mut state = self.state();
        if state.runs.is_none() {
            state.record(progress);
        }
        self.show(&mut state, progress);
    }

    fn notice(&self, text: &str) {
        self.say(format!("note: {text}"));
    }
}

impl State {
    fn clear(&mut self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    fn end_stage(&mut self) {
        if let Some((stage, began)) = self.stage.take() {
            self.course.stages[stage].1 += began.elapsed().as_secs_f64();
        }
    }

    fn record(&mut self, progress: &Progress<'_>) {
        let stages = &mut self.course.stages;
        let stage = stages.iter().position(|(name, _)| name == progress.stage).unwrap_or_else(|| {
            stages.push((progress.stage.to_owned(), 0.0));
            stages.len() - 1
        });
        if self.stage.is_none_or(|(running, _)| running != stage) {
            self.end_stage();
            self.stage = Some((stage, Instant::now()));
        }
        let residuals = &mut self.course.residuals;
        if let Some(residual) = progress.residual
            && residuals.last().is_none_or(|&(_, passes, _)| progress.passes.abs_diff(passes) >= self.stride)
        {
            residuals.push((stage, progress.passes, residual));
            if residuals.len() > MOST_SAMPLES {
                *residuals = residuals.iter().copied().step_by(2).collect();
                self.stride *= 2;
            }
        }
    }
}

fn table_of_ranks(ranks: &[RankStats]) -> Table {
    let row = |(rank, stats): (usize, &RankStats)| {
        let done = stats.fraction.map_or_else(String::new, |fraction| format!(" {:.0}%", 100.0 * fraction));
        let times =
            [stats.computing_seconds, stats.reading_seconds, stats.waiting_seconds].map(|it| format!("{it:.1} s"));
        let start = [rank.to_string(), stats.host.clone(), format!("{}{done}", stats.stage), stats.states.to_string()];
        start.into_iter().chain(times).chain([HumanBytes(stats.bytes_sent).to_string()]).collect()
    };
    Table::new(
        &["rank", "host", "stage", "states", "computing", "reading", "waiting", "sent"],
        ranks.iter().enumerate().map(row),
    )
}

fn describe(progress: &Progress<'_>, in_stage: Duration) -> String {
    let mut line = progress.stage.to_owned();
    if progress.passes > 0 {
        line += &format!(", pass {}", progress.passes);
    }
    if let Some(residual) = progress.residual {
        line += &format!(", residual {residual:.1e}");
    }
    line + &progress.fraction.map_or_else(String::new, |fraction| time_left(fraction, in_stage))
}

fn time_left(fraction: f64, spent: Duration) -> String {
    match Duration::try_from_secs_f64(spent.as_secs_f64() * (1.0 - fraction) / fraction) {
        Ok(left) if left.as_secs() > 0 => format!(", {:.0}%, about {} left", 100.0 * fraction, HumanDuration(left)),
        _ => format!(", {:.0}%", 100.0 * fraction),
    }
}

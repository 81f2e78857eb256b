//! Lays runs out as tables, which the terminal and the report share.

use crate::run::{Run, Summary};
use crate::table::{Table, bytes, grouped, number, seconds};
use ctmc::{Bounds, Description, Entry, Type, Value};

/// A table wider than this lists its measures one below the other.
const WIDEST: usize = 120;

/// The proved digits, but not many more than were asked for. The leading nines of a probability
/// near 1 do not count, since its complement is what is read.
pub fn digits(bounds: Bounds, precision: f64) -> String {
    let nines = if (0.99..1.0).contains(&bounds.value) { -(1.0 - bounds.value).log10() } else { 0.0 };
    format!("{bounds:.most$}", most = (-precision.log10()).round() as usize + 2 + nines as usize)
}

fn cell(value: Value, precision: f64) -> String {
    match value {
        Value::Number(bounds) => digits(bounds, precision),
        Value::Range { least, greatest: most } => {
            format!("{} to {}", digits(least, precision), digits(most, precision))
        }
        Value::Truth(truth) => truth.map_or_else(|| "undecided".into(), |truth| truth.to_string()),
    }
}

/// The lower and upper bounds in full, or nothing for a Boolean.
pub fn ends(value: Value) -> [String; 2] {
    match value {
        Value::Number(bounds) => [bounds.lower, bounds.upper].map(number),
        Value::Range { least, greatest: most } => [least.lower, most.upper].map(number),
        Value::Truth(_) => Default::default(),
    }
}

/// The results at given times, then the others. `with_bounds` adds the bounds in full.
pub fn results(runs: &[Run], precision: f64, with_bounds: bool) -> Vec<Table> {
    let table = |timed: bool| {
        let entries = runs.iter().flat_map(|run| run.results.iter().map(move |entry| (run, entry)));
        let entries: Vec<_> = entries.filter(|(_, entry)| entry.time.is_some() == timed).collect();
        let (first, _) = entries.first()?;
        let keys: Vec<_> =
            first.varied.iter().map(|(name, _)| name.clone()).chain(timed.then(|| "time".into())).collect();
        let across = if with_bounds || keys.is_empty() { None } else { across(&keys, &entries, precision) };
        Some(across.unwrap_or_else(|| down(&keys, &entries, precision, with_bounds)))
    };
    [true, false].into_iter().filter_map(table).collect()
}

fn key(run: &Run, entry: &Entry) -> Vec<String> {
    run.varied.iter().map(|(_, value)| value.clone()).chain(entry.time.map(number)).collect()
}

/// A column for each measure, if every row has the same ones and they fit.
fn across(keys: &[String], entries: &[(&Run, &Entry)], precision: f64) -> Option<Table> {
    let mut table = Table::default();
    for group in entries.chunk_by(|a, b| std::ptr::eq(a.0, b.0) && a.1.time == b.1.time) {
        let header: Vec<_> = keys.iter().chain(group.iter().map(|(_, entry)| &entry.name)).cloned().collect();
        if !table.rows.is_empty() && header != table.header {
            return None;
        }
        table.header = header;
        let cells = group.iter().map(|(_, entry)| cell(entry.value, precision));
        table.rows.push(key(group[0].0, group[0].1).into_iter().chain(cells).collect());
    }
    (table.width() <= WIDEST).then_some(table)
}

/// A row for each result.
fn down(keys: &[String], entries: &[(&Run, &Entry)], precision: f64, with_bounds: bool) -> Table {
    let columns = &["measure", "value", "lower", "upper"][..if with_bounds { 4 } else { 2 }];
    let row = |&(run, entry): &(&Run, &Entry)| {
        let cells = [entry.name.clone(), cell(entry.value, precision)].into_iter().chain(ends(entry.value));
        key(run, entry).into_iter().chain(cells.take(columns.len())).collect()
    };
    let header: Vec<_> = keys.iter().map(String::as_str).chain(columns.iter().copied()).collect();
    Table::new(&header, entries.iter().map(row))
}

/// The witness or counterexample of each property that has one.
pub fn traces(runs: &[Run]) -> impl Iterator<Item = Table> {
    let table = |run: &Run, entry: &Entry| {
        let trace = entry.trace.as_ref()?;
        let kind = if entry.value == Value::Truth(Some(true)) { "witness" } else { "counterexample" };
        let steps = trace.states.iter().enumerate().map(|(step, state)| vec![step.to_string(), state.clone()]);
        let last = trace.loops_to.map(|step| vec![String::new(), format!("and back to step {step}")]);
        Some(Table::new(&["step", &format!("{kind} for {}{}", entry.name, run.place())], steps.chain(last)))
    };
    runs.iter().flat_map(move |run| run.results.iter().filter_map(move |entry| table(run, entry)))
}

pub fn likeliest(summary: &Summary, precision: f64) -> Option<Table> {
    let rows = summary.likeliest.iter().map(|likely| vec![likely.state.clone(), digits(likely.value, precision)]);
    (rows.len() > 0).then(|| Table::new(&["state", &summary.quantity()], rows))
}

/// The size of each run's chain, with its structure where every run has that.
pub fn sizes(runs: &[Run]) -> Table {
    let structured = runs.iter().all(|run| run.structure.is_some());
    let mut table = Table::default();
    for run in runs {
        let count = |count: &Option<String>| count.as_ref().map_or_else(String::new, grouped);
        let mut cells: Vec<_> = run.varied.iter().map(|(name, value)| (name.as_str(), value.clone())).collect();
        cells.extend([("states", count(&run.states)), ("transitions", count(&run.transitions))]);
        if let Some(structure) = run.structure.as_ref().filter(|_| structured) {
            cells.extend([
                ("initial states", grouped(structure.initial_states)),
                ("closed classes", grouped(structure.closed_classes)),
                ("transient states", grouped(structure.transient_states)),
                ("largest exit rate", number(structure.largest_exit_rate)),
                ("matrix", bytes(structure.store_bytes)),
            ]);
        }
        table.header = cells.iter().map(|(name, _)| name.to_string()).collect();
        table.rows.push(cells.into_iter().map(|(_, cell)| cell).collect());
    }
    table
}

pub fn type_name(kind: Type) -> &'static str {
    match kind {
        Type::Bool => "bool",
        Type::Int => "int",
        Type::Real => "double",
    }
}

/// Every name that a query may use.
pub fn names(description: &Description) -> Table {
    let variables = description.variables.iter().map(|variable| {
        let values = match (variable.kind, variable.range) {
            (Type::Int, (low, high)) if low > i32::MIN.into() => format!("{low}..{high}"),
            (kind, _) => type_name(kind).into(),
        };
        vec![variable.name.clone(), format!("variable, {values}")]
    });
    let labels = description.labels.iter().map(|name| vec![name.clone(), "label".into()]);
    let rewards = description.rewards.iter().map(|name| vec![name.clone(), "reward".into()]);
    Table::new(&["name", "kind"], variables.chain(labels).chain(rewards))
}

/// One line on the chain's size and on how it was solved.
pub fn headline(run: &Run) -> String {
    let count = |count: &Option<String>, noun| {
        count.as_ref().map(|count| format!("{} {noun}{}", grouped(count), if count == "1" { "" } else { "s" }))
    };
    let mut parts: Vec<_> =
        count(&run.states, "state").into_iter().chain(count(&run.transitions, "transition")).collect();
    parts.extend(run.reduced.as_ref().map(|it| format!("reduced from {}", grouped(it.original_states))));
    if let Some(stats) = &run.stats {
        if stats.method.is_empty() {
            parts.push(bytes(stats.store_bytes) + " as a matrix");
        } else {
            parts.push(format!("by {} in {}", stats.method, seconds(stats.generate_seconds + stats.solve_seconds)));
        }
    }
    parts.join(", ")
}

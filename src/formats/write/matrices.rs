//! The text formats that hold only transitions: Matrix Market, Aldebaran and CSV.

use super::export::{Export, Fields};
use super::output::Output;
use crate::error::Result;
use crate::formats::csv_cell;
use crate::formats::extras::Share;
use std::path::Path;

/// Writes the generator, whose rows sum to zero.
pub fn write_matrix_market(export: &Export<'_>, path: &Path) -> Result<()> {
    let mut out = Output::create(path)?;
    out.text("%%MatrixMarket matrix coordinate real general").end_line()?;
    for (place, state) in export.initial.iter().enumerate() {
        out.text("% initial state: ").integer(state + 1);
        if let Some((share, values)) = &export.shares {
            out.text(" ").text(share.words()).text(" ").real(values[place]);
        }
        out.end_line()?;
    }
    let entries = export.total(&|row| row.generator().count())?;
    out.text(format!("{0} {0} {entries}", export.states)).end_line()?;
    export.for_each_row(Fields::None, &mut |row| {
        row.generator().try_for_each(|(column, value)| out.triple(row.state + 1, column + 1, value))
    })?;
    out.finish()?.commit()
}

pub fn write_aut(export: &Export<'_>, path: &Path) -> Result<()> {
    let mut out = Output::create(path)?;
    let initial = export.initial.first().copied().unwrap_or(0);
    if export.initial.len() > 1 {
        export.context.notice(&format!("this format has one initial state, so readers will take only state {initial}"));
    }
    let transitions = export.total(&|row| row.transitions.len())?;
    out.text(format!("des ({initial}, {transitions}, {})", export.states)).end_line()?;
    export.for_each_row(Fields::None, &mut |row| {
        row.transitions.iter().try_for_each(|item| {
            out.text("(").integer(row.state).text(", \"rate ").real(item.rate);
            out.text("\", ").integer(item.from).text(")").end_line()
        })
    })?;
    out.finish()?.commit()
}

pub fn write_edges(export: &Export<'_>, path: &Path, delimiter: u8) -> Result<()> {
    let mut out = Output::create(path)?;
    let (names, _held) = export.names()?;
    let cells: Vec<_> = names.into_iter().map(|name| csv_cell(&name, delimiter)).collect();
    // Readers start in the first state, unless a fourth column says otherwise.
    let share = (export.initial != [0]).then(|| export.shares.as_ref().map_or(Share::Count, |(share, _)| *share));
    let headings: Vec<_> =
        ["from", "to", "rate"].into_iter().chain(share.map(Share::name)).map(str::as_bytes).collect();
    out.text(headings.join(&delimiter)).end_line()?;
    let mut edge = |from: u64, to: u64, rate, start: Option<f64>| {
        for state in [from, to] {
            if cells.is_empty() { out.integer(state) } else { out.text(&cells[state as usize]) }.text([delimiter]);
        }
        out.real(rate);
        if share.is_some() {
            start.into_iter().fold(out.text([delimiter]), Output::real);
        }
        out.end_line()
    };
    export.for_each_row(Fields::None, &mut |row| {
        let mut start = row.start;
        // No other line may mention it.
        if row.is_deadlock {
            edge(row.state, row.state, 0.0, start)?;
        }
        row.transitions.iter().try_for_each(|item| edge(row.state, item.from, item.rate, start.take()))
    })?;
    out.finish()?.commit()
}

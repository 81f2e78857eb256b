//! Writes distributions as `.csv` or `.npy`, a piece at a time.

use super::distribution::{Distribution, PIECE};
use crate::context::{Context, Progress};
use crate::error::{Error, Result};
use crate::expr::{Expr, Type};
use crate::formats::{Output, Positions, Valuations, csv_cell, npy_header, tabulated};
use std::path::Path;
use std::sync::Arc;

/// The most values held at a time, however many columns there are.
const MOST_CELLS: usize = 1 << 16;

/// A file for distributions, which takes its name only when it is complete.
///
/// Make it before the analysis, so that a bad path fails early. If it is dropped, an existing file stays as it was.
pub struct DistributionFile {
    out: Output,
    npy: bool,
    /// The heading of a column that holds integers, in place of a distribution.
    integers: Option<&'static str>,
}

impl DistributionFile {
    /// Starts a `.csv` file (a row per state, with its variables) or a `.npy` file (the values alone).
    pub fn create(path: impl AsRef<Path>) -> Result<Self> {
        Self::at(path.as_ref(), path.as_ref())
    }

    /// `create` for a job that ranks may share. All must make one and `write` it, and that of rank 0 is kept.
    pub fn create_for(solver: &super::Solver, path: impl AsRef<Path>) -> Result<Self> {
        Self::at(path.as_ref(), if solver.context.is_first_rank() { path.as_ref() } else { Path::new("/dev/null") })
    }

    fn at(path: &Path, place: &Path) -> Result<Self> {
        let ends_in = |ending| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(ending));
        if !ends_in("csv") && !ends_in("npy") {
            return Err(Error::Usage(format!("{}: values for each state are written as .csv or .npy", path.display())));
        }
        Ok(Self { out: Output::create(place)?, npy: ends_in("npy"), integers: None })
    }

    pub(super) fn of_integers(self, heading: &'static str) -> Self {
        Self { integers: Some(heading), ..self }
    }

    /// Writes a column for each of these distributions of one chain.
    pub fn write(mut self, distributions: &[Distribution]) -> Result<()> {
        match distributions {
            [first, rest @ ..] if rest.iter().all(|other| Arc::ptr_eq(&first.store, &other.store)) => {}
            _ => return Err(Error::Usage("a file takes one or more distributions, all of one chain".into())),
        }
        if self.npy { self.write_npy(distributions) } else { self.write_csv(distributions) }?;
        self.out.finish()?.commit()
    }

    fn write_npy(&mut self, distributions: &[Distribution]) -> Result<()> {
        let shape = [distributions[0].states(), distributions.len() as u64];
        let is_vector = distributions.len() == 1 && distributions[0].time.is_none();
        self.out.text(npy_header(&shape[..if is_vector { 1 } else { 2 }]));
        for_each_row(distributions, &mut |_, _, row| {
            row.iter().fold(&mut self.out, |out, value| out.text(value.to_le_bytes())).end_record()
        })
    }

    fn write_csv(&mut self, distributions: &[Distribution]) -> Result<()> {
        let (Distribution { engine, store, .. }, out) = (&distributions[0], &mut self.out);
        let (variables, named) = (&store.vocabulary.variables, store.states.name(0)?.is_some());
        let mut header: Vec<_> = named.then(|| "name".to_owned()).into_iter().collect();
        header.extend(variables.iter().map(|variable| csv_cell(&variable.name, b',')));
        header.extend(distributions.iter().map(|distribution| match distribution.time {
            Some(time) => format!("t={time}"),
            None => self.integers.unwrap_or(if distribution.durations { "time" } else { "probability" }).into(),
        }));
        out.text(header.join(",")).end_line()?;

        // Writing is not cut short by the time limit, since there is an answer by now.
        let context = &Context { deadline: None, in_step: false, ..engine.context().clone() };
        let fields: Vec<_> = variables.iter().enumerate().map(|(field, it)| (&*it.name, Expr::Field(field))).collect();
        let wide = tabulated(context, store, fields.len())?;
        let valuations = Valuations::new(context, &wide, &Positions::new(context, &wide)?, &fields)?;
        let (mut valuations, kind) =
            (valuations.reader(0..fields.len())?, self.integers.map_or(Type::Real, |_| Type::Int));
        for_each_row(distributions, &mut |position, state, row| {
            if named {
                out.text(csv_cell(&store.states.name(state)?.unwrap_or_default(), b',')).text(",");
            }
            for (variable, &value) in variables.iter().zip(valuations.row(position)?) {
                out.value(variable.kind, value).text(",");
            }
            row[1..].iter().fold(out.value(kind, row[0]), |out, &value| out.text(",").value(kind, value)).end_line()
        })
    }
}

/// Takes a state's position, its index in the store, and its value in each distribution.
type Visit<'a> = &'a mut dyn FnMut(u64, u64, &[f64]) -> Result<()>;

/// Visits the states in the user's order.
fn for_each_row(distributions: &[Distribution], visit: Visit<'_>) -> Result<()> {
    let Distribution { engine, store, .. } = &distributions[0];
    let (states, width) = (engine.states(), distributions.len());
    let piece = (MOST_CELLS / width).clamp(1, PIECE);
    let (mut order, mut columns, mut row) = (vec![0; piece], vec![0.0; piece * width], vec![0.0; width]);
    for first in (0..states).step_by(piece) {
        engine.context().check_cancelled()?;
        let fraction = Some(first as f64 / states as f64);
        engine.context().progress(Progress { stage: "writing", fraction, ..Progress::default() });

        let order = &mut order[..(states - first).min(piece as u64) as usize];
        store.states.in_user_order(first, order)?;
        for (distribution, column) in distributions.iter().zip(columns.chunks_mut(piece)) {
            distribution.read_stored(order, column)?;
        }
        for (offset, &state) in order.iter().enumerate() {
            row.iter_mut().zip(columns.chunks(piece)).for_each(|(cell, column)| *cell = column[offset]);
            visit(first + offset as u64, state, &row)?;
        }
    }
    Ok(())
}

//! Writes distributions as `.csv` or `.npy`, a piece at a time.

use super::distribution::{Distribution, PIECE, gather};
use crate::context::Draft;
use crate::error::{AtPath, Error, Result};
use crate::expr::Type;
use crate::formats::{spreadsheet_text, write_npy_header};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// The most values held at a time, however many columns there are.
const MOST_CELLS: usize = 1 << 16;

/// A file for distributions, which takes its name only when it is complete.
///
/// Make it before the analysis, so that a bad path fails early. If it is dropped, an existing file stays as it was.
pub struct DistributionFile {
    draft: Draft,
    path: PathBuf,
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
        Ok(Self { draft: Draft::create(place)?, path: path.to_owned(), npy: ends_in("npy"), integers: None })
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
        self.draft.commit()
    }

    fn write_npy(&mut self, distributions: &[Distribution]) -> Result<()> {
        let shape = [distributions[0].states(), distributions.len() as u64];
        let is_vector = distributions.len() == 1 && distributions[0].time.is_none();
        write_npy_header(&mut self.draft, &shape[..if is_vector { 1 } else { 2 }]).at(&self.path)?;
        for_each_row(distributions, 0, &mut |_, row| {
            row.iter().try_for_each(|value| self.draft.write_all(&value.to_le_bytes())).at(&self.path)
        })
    }

    fn write_csv(&mut self, distributions: &[Distribution]) -> Result<()> {
        let store = &distributions[0].store;
        let (variables, named) = (&store.vocabulary.variables, store.states.name(0)?.is_some());
        let failure = |error: csv::Error| Error::Io { path: self.path.clone(), source: error.into() };
        let mut out = csv::Writer::from_writer(&mut self.draft);

        let mut header: Vec<_> = named.then(|| "name".to_owned()).into_iter().collect();
        header.extend(variables.iter().map(|variable| spreadsheet_text(&variable.name).into_owned()));
        header.extend(distributions.iter().map(|distribution| match distribution.time {
            Some(time) => format!("t={time}"),
            None => self.integers.unwrap_or(if distribution.durations { "time" } else { "probability" }).into(),
        }));
        out.write_record(header).map_err(failure)?;

        let (mut integer, mut double) = (itoa::Buffer::new(), ryu::Buffer::new());
        for_each_row(distributions, variables.len(), &mut |state, row| {
            if named {
                out.write_field(&*spreadsheet_text(&store.states.name(state)?.unwrap_or_default())).map_err(failure)?;
            }
            for (column, &value) in row.iter().enumerate() {
                let text =
                    match variables.get(column).map(|variable| variable.kind).or(self.integers.map(|_| Type::Int)) {
                        Some(Type::Bool) => ["false", "true"][usize::from(value != 0.0)],
                        Some(Type::Int) => integer.format(value as i64),
                        Some(Type::Real) | None => double.format(value),
                    };
                out.write_field(text).map_err(failure)?;
            }
            out.write_record(None::<&str>).map_err(failure)
        })?;
        out.flush().at(&self.path)
    }
}

/// Takes a state's index in the store, and its row.
type Visit<'a> = &'a mut dyn FnMut(u64, &[f64]) -> Result<()>;

/// Visits the states in the user's order. A row has the first `fields` variables, then the distributions.
fn for_each_row(distributions: &[Distribution], fields: usize, visit: Visit<'_>) -> Result<()> {
    let Distribution { engine, store, .. } = &distributions[0];
    let (states, width) = (engine.states(), fields + distributions.len());
    let piece = (MOST_CELLS / width).clamp(1, PIECE);
    let (mut order, mut columns, mut row) = (vec![0; piece], vec![0.0; piece * width], vec![0.0; width]);
    for first in (0..states).step_by(piece) {
        engine.context().check_cancelled()?;
        let fraction = Some(first as f64 / states as f64);
        engine.context().progress(crate::Progress { stage: "writing", fraction, ..Default::default() });

        let order = &mut order[..(states - first).min(piece as u64) as usize];
        store.states.in_user_order(first, order)?;
        for (index, column) in columns.chunks_mut(piece).enumerate() {
            match index.checked_sub(fields) {
                None => gather(order, column, &|state, out| store.states.fill(index, state, out)),
                Some(index) => distributions[index].read_stored(order, column),
            }?;
        }
        for (offset, &state) in order.iter().enumerate() {
            row.iter_mut().zip(columns.chunks(piece)).for_each(|(cell, column)| *cell = column[offset]);
            visit(state, &row)?;
        }
    }
    Ok(())
}

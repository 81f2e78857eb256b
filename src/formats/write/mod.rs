//! Writes a chain in the format that a file's extension names.

mod archives;
mod export;
mod matrices;
mod output;
mod prism;
mod storm;

use super::{Format, has_extension, tabulated};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::store::Store;
use export::Export;
use std::path::Path;

pub use output::Output;

type Writer = fn(&Export<'_>, &Path) -> Result<()>;

/// The writer, and whether its format has room for labels and rewards.
fn writer(path: &Path) -> Result<(Writer, bool)> {
    Ok(match Format::of(path) {
        Some(Format::Tra) => (prism::write, true),
        Some(Format::Drn) => (storm::write, true),
        Some(Format::Umb) => (archives::write_umb, true),
        Some(Format::Npz) if !has_extension(path, "gz") => (archives::write_npz, false),
        Some(Format::MatrixMarket) => (matrices::write_matrix_market, false),
        Some(Format::Aut) => (matrices::write_aut, false),
        Some(Format::Csv) => (|export, path| matrices::write_edges(export, path, b','), false),
        Some(Format::Tsv) => (|export, path| matrices::write_edges(export, path, b'\t'), false),
        Some(Format::Npy | Format::Npz) | None => {
            let known = ".umb or .npz, or in .tra, .drn, .mtx, .csv, .tsv or .aut with or without .gz";
            return Err(Error::Usage(format!("{}: the name of an exported chain ends in {known}", path.display())));
        }
    })
}

/// Fails unless `write` knows this extension: to be asked before a long generation.
pub fn check_writable(path: &Path) -> Result<()> {
    writer(path).map(drop)
}

/// Writes the format that the extension names. The file appears only when complete.
pub fn write(context: &Context, store: &Store, path: &Path) -> Result<()> {
    let (write, annotated) = writer(path)?;
    let store = tabulated(context, store, if annotated { store.vocabulary.variables.len() } else { 0 })?;
    write(&Export::new(context, &store, annotated)?, path)
}

//! Matrix files in and out.
#![allow(unused_variables)]

mod draft;
mod options;

pub use draft::Draft;
pub use options::{ImportOptions, InitialChoice, StateValues};

use crate::context::Context;
use crate::error::Result;
use crate::store::Store;
use std::borrow::Cow;
use std::io::Write;
use std::path::Path;

/// Whether the extension, after any `.gz`, is that of a matrix format.
pub fn is_matrix_file(path: &Path) -> bool {
    todo!()
}

/// Fails unless `write` knows this extension: to be asked before a long generation.
pub fn check_writable(path: &Path) -> Result<()> {
    todo!()
}

pub fn read(context: &Context, path: &Path, options: &ImportOptions) -> Result<Store> {
    todo!()
}

/// Writes the format that the extension names. The file appears only when complete.
pub fn write(context: &Context, store: &Store, path: &Path) -> Result<()> {
    todo!()
}

/// Makes a chain from the entries of a matrix, in any order, under the rules for matrix files.
pub struct Importer {}

impl Importer {
    /// Without `states`, the largest index decides. States count from 0.
    pub fn new(context: &Context, states: Option<u64>) -> Self {
        todo!()
    }
    pub fn push(&mut self, from: u64, to: u64, value: f64) -> Result<()> {
        todo!()
    }
    pub fn finish(self, options: &ImportOptions) -> Result<Store> {
        todo!()
    }
}

/// Starts a `.npy` file of doubles. The caller then writes each value's little-endian bytes,
/// row by row, or column by column if `by_column`.
pub fn write_npy_header(out: &mut dyn Write, shape: &[u64], by_column: bool) -> std::io::Result<()> {
    todo!()
}

/// A name as a CSV cell that a spreadsheet keeps as text. The CSV writer still quotes it.
pub fn spreadsheet_text(name: &str) -> Cow<'_, str> {
    todo!()
}

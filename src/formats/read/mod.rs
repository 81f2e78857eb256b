//! Reads matrix files. Each reader only fills a `Chain`; all that follows is shared.

mod array;
mod aut;
mod chain;
mod companions;
mod csv;
mod diagonal;
mod drn;
mod fields;
mod finish;
mod line;
mod matrix_market;
mod npz;
mod records;
mod roster;
mod shape;
mod text;
mod tra;
mod umb;
mod unpack;
mod values;

use super::{EXTENSIONS, Format, ImportOptions};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::rows::Compressed;
use crate::store::Store;
use chain::Chain;
use sprs::SpIndex;
use std::path::Path;

pub fn read(context: &Context, path: &Path, options: &ImportOptions) -> Result<Store> {
    let chain = match Format::of(path) {
        Some(Format::Aut) => aut::read(context, path),
        Some(Format::Csv | Format::Tsv) => csv::read(context, path),
        Some(Format::Drn) => drn::read(context, path),
        Some(Format::MatrixMarket) => matrix_market::read(context, path),
        Some(Format::Npy) => npz::read_dense(context, path),
        Some(Format::Npz) => npz::read(context, path),
        Some(Format::Tra) => tra::read(context, path),
        Some(Format::Umb) => umb::read(context, path),
        None => {
            let known = EXTENSIONS.map(|(extension, _)| extension).join(", .");
            Err(Error::Input(format!("{}: a matrix file ends in .{known}", path.display())))
        }
    }?;
    finish::into_store(chain, options)
}

/// Makes a chain from the entries of a matrix, in any order, under the rules for matrix files.
pub struct Importer {
    chain: Chain,
    states: Option<u64>,
}

impl Importer {
    /// Without `states`, the largest index decides. States count from 0.
    pub fn new(context: &Context, states: Option<u64>) -> Self {
        let mut chain = Chain::bare(context, "the matrix".into());
        chain.states = states.unwrap_or(0);
        Self { chain, states }
    }

    #[inline]
    pub fn push(&mut self, from: u64, to: u64, value: f64) -> Result<()> {
        if self.states.is_none() {
            self.chain.states = self.chain.states.max(from.max(to).saturating_add(1));
        }
        self.chain.push(from, to, value)
    }

    pub fn finish(self, options: &ImportOptions) -> Result<Store> {
        finish::into_store(self.chain, options)
    }

    /// Adds the entries of `matrix`, and finishes.
    pub fn finish_with<I: SpIndex, P: SpIndex>(
        mut self,
        matrix: Compressed<'_, I, P>,
        options: &ImportOptions,
    ) -> Result<Store> {
        if !matrix.is_well_formed() {
            return Err(self
                .chain
                .fault("the starts of its lines must ascend from 0 to at most the number of entries"));
        }
        let states = matrix.states() as u64;
        if self.states.is_none() {
            self.chain.states = self.chain.states.max(states);
            self.states = Some(self.chain.states);
        }
        let Chain { transitions, diagonal, .. } = &self.chain;
        // Whatever is unusual, or wrong, takes the general way, which explains it.
        if (self.chain.states, transitions.length() + diagonal.length()) == (states, 0)
            && let Some(resident) = diagonal::interpret_compressed(&self.chain, matrix)?
        {
            return finish::around(self.chain, resident, options);
        }
        matrix.triples(0..matrix.states()).try_for_each(|(from, to, value)| self.push(from, to, value))?;
        self.finish(options)
    }
}

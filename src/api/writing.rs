//! Generating a chain's matrix, and writing it out.

use super::{Chain, Solution, Solver};
use crate::context::Context;
use crate::error::Result;
use crate::formats;
use crate::store::Store;
use std::path::Path;
use std::time::Duration;

/// Stores and matrix files.
impl Solver {
    /// Generates the matrix now. The solution has the sizes, and no results.
    pub fn build(&self, chain: &Chain) -> Result<Solution> {
        chain.solution(&*chain.store(&self.context)?, "", 0, Duration::ZERO)
    }

    /// Fails if [`Solver::save`] would refuse `path`, so that a long job need not run first.
    pub fn check_store_path(path: &Path) -> Result<()> {
        Store::check_destination(path)
    }

    /// Writes a store, which appears only when complete and replaces only another store.
    ///
    /// Of a chain that is split among ranks, each writes its own fragment, and a manifest at `path`.
    pub fn save(&self, chain: &Chain, path: &Path) -> Result<()> {
        Self::check_store_path(path)?;
        chain.store(&self.context)?.save(&self.context, path)
    }

    /// Writes a store as one file, however many ranks hold or wrote it. Rank 0 does the writing.
    pub fn merge(&self, chain: &Chain, path: &Path) -> Result<()> {
        self.write_gathered(chain, path, Store::check_destination, &|context, store| store.save(context, path))
    }

    /// Writes the format that the extension names. The file appears only when complete. Rank 0 does the writing.
    pub fn export(&self, chain: &Chain, path: &Path) -> Result<()> {
        self.write_gathered(chain, path, formats::check_writable, &|context, store| {
            formats::write(context, store, path)
        })
    }

    fn write_gathered(
        &self,
        chain: &Chain,
        path: &Path,
        check: fn(&Path) -> Result<()>,
        write: &dyn Fn(&Context, &Store) -> Result<()>,
    ) -> Result<()> {
        if self.context.is_first_rank() {
            check(path)?;
        }
        let whole = chain.store(&self.context)?.gathered(&self.context)?;
        whole.map_or(Ok(()), |store| write(&self.context.alone(), &store))
    }
}

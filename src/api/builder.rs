//! Chains from the caller's own matrices.

use super::{Chain, Solver};
use crate::error::{Error, Result};
use crate::formats::{ImportOptions, Importer, InitialChoice, StateValues};
use crate::rows::Compressed;
use sprs::{CsMatViewI, SpIndex};
use std::time::Instant;

/// Collects a chain's transitions, in any order and of any number; what does not fit in memory is sorted on disk.
///
/// The entries may be rates alone, or a generator with its diagonal. Repeats add up. States count from 0, and
/// the variable `state` holds that number.
pub struct ChainBuilder {
    importer: Importer,
    options: ImportOptions,
    started: Instant,
}

impl ChainBuilder {
    /// Adds one entry.
    pub fn push(&mut self, from: u64, to: u64, rate: f64) -> Result<()> {
        self.importer.push(from, to, rate)
    }

    /// Where the chain starts, in place of state 0.
    pub fn initial(&mut self, initial: InitialChoice) -> &mut Self {
        self.options.initial = Some(initial);
        self
    }

    /// Adds a reward structure, earned per unit of time in each state.
    pub fn reward(&mut self, name: impl Into<String>, values: StateValues) -> &mut Self {
        self.options.rewards.push((name.into(), values));
        self
    }

    /// Adds a label, which holds where its value is not zero.
    pub fn label(&mut self, name: impl Into<String>, values: StateValues) -> &mut Self {
        self.options.labels.push((name.into(), values));
        self
    }

    /// Sorts the entries into a chain.
    pub fn finish(self) -> Result<Chain> {
        Ok(Chain::of_store(self.importer.finish(&self.options)?, self.started))
    }

    /// Adds the entries of `matrix`, and finishes. With no other entries, this is the quickest way to a chain.
    ///
    /// ```
    /// let rates = ctmc::Compressed { by_columns: false, starts: &[0, 1, 2], indices: &[1, 0], values: &[1.0, 3.0] };
    /// let solver = ctmc::Solver::new();
    /// let chain = solver.builder(None).finish_with::<i32, i32>(rates)?;
    /// assert_eq!(solver.build(&chain)?.transitions, Some(2));
    /// # Ok::<(), ctmc::Error>(())
    /// ```
    pub fn finish_with<I: SpIndex, P: SpIndex>(self, matrix: Compressed<'_, I, P>) -> Result<Chain> {
        Ok(Chain::of_store(self.importer.finish_with(matrix, &self.options)?, self.started))
    }
}

/// Making chains from matrices.
impl Solver {
    /// Starts a chain that is given entry by entry. Without `states`, the largest index decides.
    pub fn builder(&self, states: Option<u64>) -> ChainBuilder {
        let importer = Importer::new(&self.context, states);
        ChainBuilder { importer, options: ImportOptions::default(), started: Instant::now() }
    }

    /// A chain from `(from, to, rate)`, read as by a [`ChainBuilder`].
    ///
    /// ```
    /// let solver = ctmc::Solver::new();
    /// let chain = solver.load_transitions([(1, 0, 3.0), (0, 1, 1.0)])?;
    /// let solution = solver.steady_state(&chain, &ctmc::Query::new().measure("state=0"))?.proved()?;
    /// assert!(solution.get("state=0").unwrap().contains(0.75));
    /// # Ok::<(), ctmc::Error>(())
    /// ```
    pub fn load_transitions(&self, transitions: impl IntoIterator<Item = (u64, u64, f64)>) -> Result<Chain> {
        let mut builder = self.builder(None);
        transitions.into_iter().try_for_each(|(from, to, rate)| builder.push(from, to, rate))?;
        builder.finish()
    }

    /// A chain from a sprs matrix, by rows or by columns, read as by a [`ChainBuilder`].
    ///
    /// ```
    /// let generator = ctmc::sprs::CsMat::new((2, 2), vec![0, 2, 4], vec![0, 1, 0, 1], vec![-1.0, 1.0, 3.0, -3.0]);
    /// let solver = ctmc::Solver::new();
    /// let chain = solver.load_matrix(generator.view())?;
    /// let solution = solver.steady_state(&chain, &ctmc::Query::new().distribution(true))?.proved()?;
    /// assert!((solution.distributions[0].to_vec()?[0] - 0.75).abs() < 1e-6);
    /// # Ok::<(), ctmc::Error>(())
    /// ```
    pub fn load_matrix<I: SpIndex, P: SpIndex>(&self, matrix: CsMatViewI<'_, f64, I, P>) -> Result<Chain> {
        let (rows, columns) = matrix.shape();
        if rows != columns {
            return Err(Error::Input(format!("the matrix is {rows} by {columns}, and must be square")));
        }
        let (by_columns, starts) = (matrix.is_csc(), &*matrix.proper_indptr());
        self.builder(None).finish_with(Compressed {
            by_columns,
            starts,
            indices: matrix.indices(),
            values: matrix.data(),
        })
    }
}

//! Passes over the matrix and over vectors. Methods and analyses do all their work through here,
//! and never index a whole vector, because vectors may live on disk or across ranks.
//!
//! Below, A is the rate matrix without its diagonal, and d holds the exit rates.
#![allow(unused_variables)]

mod set;
mod tally;

pub use set::StateSet;
pub use tally::{ArgMax, Max, Min, Sum, Tally, dot, sum};

use crate::context::Context;
use crate::error::Result;
use crate::store::{Matrix, Tile};

/// A double for each state.
pub struct Vector {}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Direction {
    #[default]
    Forward,
    Backward,
}

/// The right-hand side b of a sweep.
#[derive(Clone, Copy, Default)]
pub enum Source<'a> {
    #[default]
    None,
    /// b = scale · vector.
    Flow { vector: &'a Vector, scale: f64 },
    /// b = (vector + floor) · d.
    Level { vector: &'a Vector, floor: f64 },
}

/// In place and in order: x[j] ← ((xA)[j] + b[j]) / d[j]. Inactive and absorbing states get 0.
#[derive(Clone, Copy, Default)]
pub struct Sweep<'a> {
    pub direction: Direction,
    pub source: Source<'a>,
    /// Further terms of b, by ascending state.
    pub injections: &'a [(u64, f64)],
    /// All states if absent.
    pub active: Option<&'a StateSet>,
    /// SOR's ω: the new value is ω · update + (1 − ω) · old.
    pub relaxation: Option<f64>,
}

/// Consecutive states in a pass, from `first` on.
pub struct Flows<'a> {
    pub first: u64,
    /// The vector that the pass gathers from.
    pub x: &'a [f64],
    /// (xA)[j]. Its error is at most γ(largest in-degree + 1) · (|x|A)[j], plus underflow.
    pub inflow: &'a [f64],
    /// d[j], rounded to nearest.
    pub exit: &'a [f64],
}

pub struct Engine {}

impl Engine {
    pub fn new(context: &Context, matrix: std::sync::Arc<Matrix>) -> Result<Self> {
        todo!()
    }
    pub fn context(&self) -> &Context {
        todo!()
    }
    pub fn matrix(&self) -> &Matrix {
        todo!()
    }
    pub fn states(&self) -> u64 {
        todo!()
    }
    /// Passes over the matrix so far.
    pub fn passes(&self) -> u64 {
        todo!()
    }

    /// How many more vectors fit in memory. Those made beyond that go to disk, and are slower.
    pub fn vectors_in_memory(&self) -> usize {
        todo!()
    }
    /// A vector of zeros. Its entries must stay finite if a pass is to gather from it.
    pub fn vector(&self) -> Result<Vector> {
        todo!()
    }
    pub fn get(&self, vector: &Vector, state: u64) -> Result<f64> {
        todo!()
    }
    pub fn set(&self, vector: &mut Vector, state: u64, value: f64) -> Result<()> {
        todo!()
    }
    /// Copies the entries from `first` on into `out`.
    pub fn read(&self, vector: &Vector, first: u64, out: &mut [f64]) -> Result<()> {
        todo!()
    }
    /// An empty set.
    pub fn state_set(&self) -> Result<StateSet> {
        StateSet::empty(self.context(), self.states())
    }
    /// The states where `function` is not zero.
    pub fn states_where(&self, function: &dyn crate::states::StateFunction) -> Result<StateSet> {
        todo!()
    }

    /// Runs `work(first, outputs, inputs)` on matching pieces of the vectors, on all threads, and
    /// merges what it returns in a fixed order. Pieces hold at most `MAX_TILE` states. A closure
    /// marked `#[inline(always)]` is compiled for the processor's widest vectors.
    pub fn zip<const M: usize, const N: usize, T: Tally>(
        &self,
        outputs: [&mut Vector; M],
        inputs: [&Vector; N],
        work: impl Fn(u64, [&mut [f64]; M], [&[f64]; N]) -> Result<T> + Sync,
    ) -> Result<T> {
        todo!()
    }

    /// `zip` for numbers of vectors known only at run time.
    pub fn zip_many<T: Tally>(
        &self,
        outputs: &mut [&mut Vector],
        inputs: &[&Vector],
        work: impl Fn(u64, &mut [&mut [f64]], &[&[f64]]) -> Result<T> + Sync,
    ) -> Result<T> {
        todo!()
    }

    /// One Gauss-Seidel sweep: a fixed linear map, except on tiles with no structure,
    /// which may see either value of a tile that another thread is sweeping.
    pub fn sweep(&self, sweep: &Sweep<'_>, x: &mut Vector) -> Result<()> {
        todo!()
    }

    /// One pass that computes xA, and hands it to `work` piece by piece, as `zip` does.
    pub fn product<const M: usize, const N: usize, T: Tally>(
        &self,
        x: &Vector,
        outputs: [&mut Vector; M],
        inputs: [&Vector; N],
        work: impl Fn(Flows<'_>, [&mut [f64]; M], [&[f64]; N]) -> Result<T> + Sync,
    ) -> Result<T> {
        todo!()
    }

    /// One step of uniformization: y[j] ← ((xA)[j] + (rate − d[j]) · x[j]) · (1 / rate) in active
    /// states, and 0 elsewhere. `work` then sees each piece of y, as the first of its inputs.
    pub fn step<const M: usize, const N: usize, T: Tally>(
        &self,
        (rate, active): (f64, Option<&StateSet>),
        (x, y): (&Vector, &mut Vector),
        outputs: [&mut Vector; M],
        inputs: [&Vector; N],
        work: impl Fn(u64, &[f64], [&mut [f64]; M], [&[f64]; N]) -> Result<T> + Sync,
    ) -> Result<T> {
        todo!()
    }

    /// One pass that hands each tile to `work`, with its piece of each output, on all threads.
    /// `Gathered::at` gives any entry of `gathered` that the tile's columns or entries name.
    pub fn visit<const G: usize, const M: usize, T: Tally>(
        &self,
        gathered: [&Vector; G],
        outputs: [&mut Vector; M],
        work: impl Fn(Tile<'_>, [Gathered<'_>; G], [&mut [f64]; M]) -> Result<T> + Sync,
    ) -> Result<T> {
        todo!()
    }

    /// One pass that hands over the tiles one at a time, in order.
    pub fn scan(&self, direction: Direction, work: impl FnMut(Tile<'_>) -> Result<()> + Send) -> Result<()> {
        todo!()
    }
}

#[derive(Clone, Copy)]
pub struct Gathered<'a>(&'a [f64]);

impl Gathered<'_> {
    #[inline]
    pub fn at(&self, state: u64) -> f64 {
        self.0[state as usize]
    }
}

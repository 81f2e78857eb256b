//! What a Gauss-Seidel sweep is asked to do.

use super::set::StateSet;
use super::vector::Vector;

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

/// What a sweep has just done to consecutive states, from `first` on.
pub struct Swept<'a> {
    pub first: u64,
    /// The old values, in room that the watcher may use. There may be more of them than states.
    pub before: &'a mut [f64],
    pub after: &'a [f64],
    /// Their piece of the vector that the watcher asked for.
    pub input: Option<&'a [f64]>,
}

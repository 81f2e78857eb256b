//! The stationary iterations (Stewart 1994, Introduction to the Numerical Solution of Markov
//! Chains, chapter 3). With r = vQ + b:
//!
//! - Gauss-Seidel and SOR: v[j] ← v[j] + ω · r[j] / d[j], in place and in order.
//! - Jacobi: the same for all j at once. ω < 1, so that periodic chains converge.
//! - Power: v ← v + r / Λ, with Λ above every exit rate for the same reason.
//!
//! Cost: one pass per step; Jacobi and power need a second vector.

use super::change::Change;
use super::focus::Focus;
use super::system::{Load, Right, Scale, System};
use crate::engine::{Direction, Sweep, Swept, Vector};
use crate::error::Result;

const JACOBI_DAMPING: f64 = 0.9;
const POWER_MARGIN: f64 = 1.02;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Splitting {
    /// Sweeps, of which the first in each application may be relaxed differently from the rest.
    Sweeps {
        directions: [Direction; 2],
        first: Option<f64>,
        rest: Option<f64>,
    },
    Jacobi,
    Power,
}

/// Several steps of a splitting: the affine map whose fixed point the accelerators look for.
pub struct Smoother<'a> {
    pub system: System<'a>,
    pub load: &'a Load<'a>,
    pub scale: Scale<'a>,
    pub splitting: Splitting,
    pub steps: usize,
    /// Whether the solution has no negative entry.
    pub positive: bool,
}

impl Smoother<'_> {
    /// Applies the map. Jacobi and power need a `spare` vector.
    pub fn apply(&self, v: &mut Vector, spare: &mut [Vector]) -> Result<()> {
        self.steps(&self.system.right(self.load, v)?, v, spare)
    }

    /// Applies the map's linear part.
    pub fn apply_unloaded(&self, v: &mut Vector) -> Result<()> {
        self.steps(&self.system.right(&Load::default(), v)?, v, &mut [])
    }

    /// Applies the sweeps to the states in focus, and shows `watch` the last of them.
    pub fn apply_watched(
        &self,
        v: &mut Vector,
        focus: &Focus,
        watch: impl Fn(Swept<'_>) -> Change + Sync,
    ) -> Result<Change> {
        let (engine, right) = (self.system.engine, self.system.right(self.load, v)?);
        let sweep = |step| self.sweep(&right, step).expect("only sweeps are watched");
        let wanted = |states| focus.covers(states);
        (0..self.steps - 1).try_for_each(|step| engine.sweep_where(&sweep(step), v, &wanted))?;
        engine.sweep_watched(&sweep(self.steps - 1), v, &wanted, self.scale.vector, watch)
    }

    pub fn steps(&self, right: &Right<'_>, v: &mut Vector, spare: &mut [Vector]) -> Result<()> {
        (0..self.steps).try_for_each(|step| match self.sweep(right, step) {
            Some(sweep) => self.system.engine.sweep(&sweep, v),
            None => self.step_all(right, v, &mut spare[0]).map(|()| std::mem::swap(v, &mut spare[0])),
        })
    }

    fn sweep<'s>(&'s self, right: &'s Right<'s>, step: usize) -> Option<Sweep<'s>> {
        let Splitting::Sweeps { directions, first, rest } = self.splitting else { return None };
        Some(Sweep {
            direction: directions[step % 2],
            source: right.source,
            injections: &right.injections,
            active: self.system.active,
            relaxation: if step == 0 { first } else { rest },
        })
    }

    fn step_all(&self, right: &Right<'_>, v: &Vector, next: &mut Vector) -> Result<()> {
        let engine = self.system.engine;
        let uniform = (self.splitting == Splitting::Power).then(|| POWER_MARGIN * engine.matrix().largest_exit_rate());
        engine.product(
            v,
            [next],
            [right.vector(v)],
            #[inline(always)]
            |flows, [next], [source]| {
                let loads = right.values(flows.first, source, flows.exit);
                let states = flows.inflow.iter().zip(flows.x).zip(flows.exit).zip(loads);
                for (next, (((inflow, value), &exit), load)) in next.iter_mut().zip(states) {
                    let rate = uniform.unwrap_or(exit / JACOBI_DAMPING);
                    *next = if exit > 0.0 { (inflow + load + (rate - exit) * value) / rate } else { 0.0 };
                }
                self.system.mask(flows.first, next);
                Ok(())
            },
        )
    }
}

pub fn copy(smoother: &Smoother<'_>, from: &Vector, to: &mut Vector) -> Result<()> {
    smoother.system.engine.zip([to], [from], |_, [to], [from]| {
        to.copy_from_slice(from);
        Ok(())
    })
}

/// An iteration's scalars. Its vectors are the solver's, so that the next iteration can reuse them.
pub trait Iteration {
    /// Improves `v`, and estimates its largest residual against the scale if it can.
    fn advance(&mut self, smoother: &Smoother<'_>, v: &mut Vector, work: &mut [Vector]) -> Result<Option<f64>>;

    /// Forgets the past, after `v` was changed from outside.
    fn reset(&mut self) {}

    /// Learns that the smoother now takes more steps.
    fn lengthen(&mut self) {
        self.reset();
    }
}

/// The splitting alone.
pub struct Plain;

impl Iteration for Plain {
    fn advance(&mut self, smoother: &Smoother<'_>, v: &mut Vector, work: &mut [Vector]) -> Result<Option<f64>> {
        if !matches!(smoother.splitting, Splitting::Sweeps { .. }) {
            return smoother.apply(v, work).map(|()| None);
        }
        let change = smoother.apply_watched(
            v,
            &Focus::default(),
            #[inline(always)]
            |swept| Change::of(swept, smoother.scale.floor, 0),
        )?;
        Ok(Some(change.largest.0))
    }
}

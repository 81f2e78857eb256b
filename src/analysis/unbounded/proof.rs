//! The step from two residuals to a bound on every entry; `docs/bounds.md` has the argument.
//!
//! Let M be −Q on the active states that are not references, and y the exact solution, equal to x
//! on the references. If |xQ + b| ≤ δu, w ≥ 0 and wM ≥ cu with u > 0 and c > 0, then M is a
//! non-singular M-matrix and |x − y| ≤ (δ/c) · w.

use super::classes::Partition;
use crate::bounds::{add_down, div_up};
use crate::engine::{Engine, Source, Sum, Vector, sum};
use crate::error::Result;
use crate::methods::linear::{Defect, Floor, Right, Scale, System};

/// Fills `raised` with the very doubles that the defect of `x` was measured against.
pub(super) fn raise(engine: &Engine, x: &Vector, floor: Floor, raised: &mut Vector) -> Result<()> {
    engine.zip(
        [raised],
        [x],
        #[inline(always)]
        |_, [raised], [x]| {
            raised.iter_mut().zip(x).for_each(|(raised, &x)| *raised = floor.raise(x));
            Ok(())
        },
    )
}

/// The factor δ/c, or infinity if `w` proves nothing. `defect` is that of x against u = (levels + floor) · d.
pub fn radius(system: System<'_>, levels: &Vector, floor: f64, defect: Defect, w: &Vector) -> Result<f64> {
    let weights = Right { source: Source::Level { vector: levels, floor }, ..Right::default() };
    let check = system.defect(w, &weights, Scale { vector: Some(levels), floor: Floor::flat(floor) }, f64::INFINITY)?;
    let c = add_down(1.0, -check.surplus);
    Ok(if c > 0.0 && !defect.negative && !check.negative { div_up(defect.size, c) } else { f64::INFINITY })
}

/// Subtracts a multiple of `x` from `w` in each class, which hardly changes wQ, and then forces `w`
/// into the form that the proof needs. Gives the sum of `w`.
pub(super) fn shift(
    system: System<'_>,
    partition: Partition<'_>,
    multiples: &[f64],
    x: &Vector,
    w: &mut Vector,
) -> Result<f64> {
    let total: Sum = system.engine.zip(
        [w],
        [x],
        #[inline(always)]
        |first, [w], [x]| {
            for (class, stretch) in partition.stretches(first, w.len()) {
                let multiple = multiples[class];
                for (w, x) in w[stretch.clone()].iter_mut().zip(&x[stretch]) {
                    let shifted = *w - multiple * x;
                    *w = if shifted > 0.0 && shifted < f64::INFINITY { shifted } else { 0.0 };
                }
            }
            system.mask_exempt(first, w);
            Ok(sum(w))
        },
    )?;
    Ok(total.total())
}

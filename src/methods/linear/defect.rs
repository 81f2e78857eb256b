//! How far a vector is from solving its equations, state by state, with rounding allowed for.

use super::lanes::largest;
use super::system::{Right, Scale, System};
use crate::bounds::{gamma, mul_up};
use crate::engine::{Max, Vector};
use crate::error::Result;

/// Bounds on r[j] / u[j], where r = vQ + b exactly, and u is the scale as doubles compute it.
/// They are proved if neither v nor b has a negative entry.
#[derive(Clone, Copy, Debug)]
pub struct Defect {
    /// At least every |r[j]| / u[j].
    pub size: f64,
    /// At least 0 and every r[j] / u[j].
    pub surplus: f64,
    /// Whether v has a negative entry.
    pub negative: bool,
    /// How many states miss the target.
    pub misses: u64,
}

impl Defect {
    /// At least the exact value of a ratio that took a sum and a division to compute.
    pub fn outward(ratio: f64) -> f64 {
        if ratio.is_nan() { f64::INFINITY } else { mul_up(ratio.max(f64::MIN_POSITIVE), 1.0 + gamma(4)) }
    }
}

impl System<'_> {
    /// The relative rounding error of a residual: that of the inflow, of the exit rate, and of the
    /// few operations that combine them and compute this allowance.
    pub fn rounding(&self) -> f64 {
        gamma(self.engine.matrix().largest_in_degree() + 8)
    }

    /// More than underflow can add to the error of a residual.
    pub fn underflow(&self) -> f64 {
        (self.engine.matrix().largest_in_degree() + 8) as f64 * f64::MIN_POSITIVE
    }

    /// Measures `v` in one pass.
    pub fn defect(&self, v: &Vector, right: &Right<'_>, scale: Scale<'_>, target: f64) -> Result<Defect> {
        let (rounding, underflow) = (self.rounding(), self.underflow());
        let (Max(size), Max(surplus), negatives, misses): (_, _, u64, u64) = self.engine.product(
            v,
            [],
            [right.vector(v), scale.vector.unwrap_or(v)],
            #[inline(always)]
            |flows, [], [source, levels]| {
                let mut ratios = right.values(flows.first, source, flows.exit);
                let states = flows.inflow.iter().zip(flows.x).zip(flows.exit).zip(levels);
                for (ratio, (((&inflow, &value), &exit), &level)) in ratios.iter_mut().zip(states) {
                    let outflow = value * exit;
                    let residual = (inflow - outflow) + *ratio;
                    let error = rounding * (inflow.abs() + outflow.abs() + ratio.abs()) + underflow;
                    // The sign is kept only where rounding cannot have changed it.
                    let size = (residual.abs() + error) / (scale.floor.raise(level) * exit);
                    *ratio = if residual < -error { -size } else { size };
                }
                self.mask_exempt(flows.first, &mut ratios);
                Ok((
                    Max(largest(ratios.iter().copied())),
                    Max(largest(ratios.iter().map(|&ratio| if ratio < 0.0 { 0.0 } else { ratio }))),
                    flows.x.iter().map(|&value| u64::from(value < 0.0)).sum(),
                    ratios.iter().map(|ratio| u64::from(ratio.abs() > target)).sum(),
                ))
            },
        )?;
        Ok(Defect { size: Defect::outward(size), surplus: Defect::outward(surplus), negative: negatives > 0, misses })
    }
}

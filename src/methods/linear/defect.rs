//! How far a vector is from solving its equations, state by state, with rounding allowed for.

use super::floor::Floor;
use super::lanes::{largest, rough_dot};
use super::system::{Right, Scale, System};
use crate::bounds::{gamma, mul_up};
use crate::engine::{Flows, Max, Sum, Vector, dot, sum};
use crate::error::Result;

/// Bounds on r[j] / u[j], where r = vQ + b exactly, and u is the scale as doubles compute it.
/// They are proved if neither v nor b has a negative entry.
#[derive(Clone, Copy, Debug)]
pub struct Defect {
    /// At least every |r[j]| / u[j].
    pub size: f64,
    /// About Σ |r| / Σ u.
    pub mean: f64,
    /// At least 0 and every r[j] / u[j].
    pub surplus: f64,
    /// Whether v has a negative entry.
    pub negative: bool,
    /// How many states miss the target.
    pub misses: u64,
}

/// The residual, in units of the scale, that [`System::envelop`] allows for in every state.
fn common((size, mean): (f64, f64), spike: f64) -> f64 {
    mean.max(size / spike)
}

/// [`Defect::effective`] for this size and mean.
pub(super) fn effective((size, mean): (f64, f64), spike: f64) -> f64 {
    if common((size, mean), spike) + mean < size { common((size, mean), spike) + mean } else { size }
}

impl Defect {
    /// The size, with the weights' total kept, if a state's weight may grow by up to `spike` times to fit its residual.
    pub fn effective(self, spike: f64) -> f64 {
        effective((self.size, self.mean), spike)
    }

    /// What [`System::envelop`] takes to reach that size, unless the weights are as good as they are.
    pub fn unit(self, spike: f64) -> Option<f64> {
        (self.effective(spike) < self.size).then(|| common((self.size, self.mean), spike))
    }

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

    /// At least |r| for each state, and negative only where rounding cannot have changed the sign of r.
    #[inline(always)]
    fn residuals(&self, flows: &Flows<'_>, right: &Right<'_>, source: &[f64]) -> Vec<f64> {
        let (rounding, underflow) = (self.rounding(), self.underflow());
        let mut residuals = right.values(flows.first, source, flows.exit);
        for (load, ((&inflow, &value), &exit)) in
            residuals.iter_mut().zip(flows.inflow.iter().zip(flows.x).zip(flows.exit))
        {
            let outflow = value * exit;
            let residual = (inflow - outflow) + *load;
            let error = rounding * (inflow.abs() + outflow.abs() + load.abs()) + underflow;
            *load = if residual < -error { -(residual.abs() + error) } else { residual.abs() + error };
        }
        residuals
    }

    /// Measures `v` in one pass.
    pub fn defect(&self, v: &Vector, right: &Right<'_>, scale: Scale<'_>, target: f64) -> Result<Defect> {
        type Found = ((Max, Max), (Sum, Sum), u64, u64);
        let ((Max(size), Max(surplus)), (missed, weight), negatives, misses): Found = self.engine.product(
            v,
            [],
            [right.vector(v), scale.vector.unwrap_or(v)],
            #[inline(always)]
            |flows, [], [source, levels]| {
                let mut ratios = self.residuals(&flows, right, source);
                let mut weights = flows.exit.to_vec();
                for ((ratio, weight), &level) in ratios.iter_mut().zip(&mut weights).zip(levels) {
                    *weight *= scale.floor.raise(level);
                    *ratio /= *weight;
                }
                self.mask_exempt(flows.first, &mut ratios);
                self.mask(flows.first, &mut weights);
                let surplus = largest(ratios.iter().map(|&ratio| if ratio < 0.0 { 0.0 } else { ratio }));
                ratios.iter_mut().for_each(|ratio| *ratio = ratio.abs());
                Ok((
                    (Max(largest(ratios.iter().copied())), Max(surplus)),
                    (Sum::of(rough_dot(&ratios, &weights)), sum(&weights)),
                    flows.x.iter().map(|&value| u64::from(value < 0.0)).sum(),
                    ratios.iter().map(|&ratio| u64::from(ratio > target)).sum(),
                ))
            },
        )?;
        let (size, surplus) = (Defect::outward(size), Defect::outward(surplus));
        Ok(Defect { size, mean: (missed.total() / weight.total()).min(size), surplus, negative: negatives > 0, misses })
    }

    /// Fills `levels` with a scale for `x` that follows its residual: u = (x raised by the floor) · d + |r| / `unit`.
    /// The proof then pays for the sum of the residuals, and not in every state for the largest.
    /// Gives the size of the defect against that scale, and about Σ u.
    pub fn envelop(
        &self,
        x: &Vector,
        right: &Right<'_>,
        (floor, unit): (Floor, f64),
        levels: &mut Vector,
    ) -> Result<(f64, f64)> {
        let (Max(size), weight): (_, Sum) = self.engine.product(
            x,
            [levels],
            [right.vector(x)],
            #[inline(always)]
            |flows, [levels], [source]| {
                let mut ratios = self.residuals(&flows, right, source);
                self.mask_exempt(flows.first, &mut ratios);
                for ((level, ratio), (&x, &exit)) in
                    levels.iter_mut().zip(&mut ratios).zip(flows.x.iter().zip(flows.exit))
                {
                    // `max` also replaces the NaN of a state that is never left.
                    *level = floor.raise(x) + (ratio.abs() / (unit * exit)).max(0.0);
                    *ratio /= *level * exit;
                }
                self.mask_exempt(flows.first, &mut ratios);
                let size = largest(ratios.iter().copied());
                ratios.copy_from_slice(flows.exit);
                self.mask(flows.first, &mut ratios);
                Ok((Max(size), dot(levels, &ratios)))
            },
        )?;
        Ok((Defect::outward(size), weight.total()))
    }
}

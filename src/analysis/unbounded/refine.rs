//! Iterative refinement, for when the proof needs a smaller residual than doubles can show.
//!
//! The residual of x is computed with error-free transformations (Ogita, Rump and Oishi 2005,
//! Accurate sum and dot product), the same iteration solves for a correction, and the residual of
//! the unevaluated sum of the two is what the proof uses. Only then is the sum rounded.

use super::classes::ByClass;
use super::companion::Companion;
use super::setting::{Drive, Setting};
use crate::bounds::{ROUNDOFF, gamma, two_sum};
use crate::engine::{Max, Source, Sum, Vector};
use crate::error::Result;
use crate::methods::linear::{Defect, Ending, Floor, Solver, Task, largest, within};

/// The correction is a vector of doubles too, so one round gains no more than this.
const LARGEST_GAIN: f64 = 1e-13;

pub struct Refined {
    pub ending: Ending,
    /// The defect of a vector that rounds to x.
    pub defect: f64,
    /// Its strength, rounded.
    pub strength: f64,
}

/// Improves `x`, which solves its system for this `strength`, towards a defect of `target`.
/// A checkpoint can be of use only the `first` time.
pub fn refine(
    solver: &mut Solver<'_>,
    setting: &Setting<'_>,
    x: &mut Vector,
    (strength, floor): (f64, Floor),
    target: f64,
    first: bool,
) -> Result<Refined> {
    let system = setting.system();
    let (mut low, mut residual) = (solver.vector()?, solver.vector()?);
    let exact = Exact { setting, floor };
    let (size, totals) = exact.residual((x, &low), (strength, 0.0), &mut residual)?;

    let load = setting.balanced(Source::Flow { vector: &residual, scale: 1.0 }, totals.iter().map(|sum| sum.total()));
    let record = Companion::new(setting, "correction");
    if first {
        record.restore(&mut low)?;
    }
    let keep = |low: &Vector| record.offer(x, low);
    let task = Task { system, load: &load, levels: Some(x), positive: false, stage: "refining", keep: &keep };
    let target = (0.5 * target).max(LARGEST_GAIN * size);
    let outcome = solver.begin(task, 0)?.converge(&mut low, floor, target, size <= target)?;
    let (ending, strengths) = (outcome.ending, two_sum(strength, outcome.right.strength));
    if outcome.defect.size >= size {
        return Ok(Refined { ending, defect: size, strength });
    }

    system.engine.zip([x, &mut low], [], |_, [high, low], []| {
        for (high, low) in high.iter_mut().zip(low) {
            (*high, *low) = if *high + *low > 0.0 { two_sum(*high, *low) } else { (0.0, 0.0) };
        }
        Ok(())
    })?;
    record.renew(x, &low)?;
    Ok(Refined { ending, defect: exact.residual((x, &low), strengths, &mut residual)?.0, strength: strengths.0 })
}

struct Exact<'a> {
    setting: &'a Setting<'a>,
    floor: Floor,
}

/// A sum of products to twice the precision of a double, with the sum of their magnitudes.
#[derive(Clone, Copy, Default)]
struct Accumulator {
    high: f64,
    low: f64,
    magnitude: f64,
}

impl Accumulator {
    /// Adds (high + low) · factor, where `low` is below the last digit of `high`.
    #[inline(always)]
    fn add(&mut self, high: f64, low: f64, factor: f64) {
        let product = high * factor;
        let (total, remainder) = two_sum(self.high, product);
        self.high = total;
        self.low += remainder + (high.mul_add(factor, -product) + low * factor);
        self.magnitude += product.abs();
    }
}

impl Exact<'_> {
    /// Writes the residual of `high + low`. Gives a proved bound on its size, and each class's total.
    fn residual(
        &self,
        (high, low): (&Vector, &Vector),
        strength: (f64, f64),
        out: &mut Vector,
    ) -> Result<(f64, Vec<Sum>)> {
        let (system, engine) = (self.setting.system(), self.setting.engine);
        let partition = self.setting.partition();
        // The compensated sum, and an exit rate's remainder: each rate summed into it costs 2 · 2^-106.
        let rounding = 2.0 * system.rounding().powi(2) + 4.0 * (engine.states() + (1 << 20)) as f64 * ROUNDOFF.powi(2);
        let (Max(size), totals): (_, ByClass<Sum>) = engine.visit([high, low], [out], |tile, [high, low], [out]| {
            let first = tile.columns().start;
            let mut sums = vec![Accumulator::default(); out.len()];
            tile.for_each_entry(|from, to, rate| sums[(to - first) as usize].add(high.at(from), low.at(from), rate));
            if let Drive::Gains(vector) = &self.setting.drive {
                engine.read(vector, first, out)?;
                sums.iter_mut().zip(&*out).for_each(|(sum, &flow)| sum.add(flow, 0.0, 1.0));
            }
            for inlet in within(system.inlets, |inlet| inlet.state, first, out.len()) {
                sums[(inlet.state - first) as usize].add(strength.0, strength.1, inlet.share);
            }
            let mut ratios = Vec::with_capacity(out.len());
            for ((state, sum), out) in tile.columns().zip(&mut sums).zip(&mut *out) {
                let (value, exit) = (high.at(state), tile.exit_rate(state));
                sum.add(value, low.at(state), -exit);
                *out = sum.high + (sum.low - value * tile.exit_remainder(state));
                let error = gamma(2) * out.abs() + rounding * sum.magnitude + system.underflow();
                ratios.push((out.abs() + error) / (self.floor.raise(value) * exit));
            }
            system.mask_exempt(first, out);
            system.mask_exempt(first, &mut ratios);
            let mut totals = ByClass::default();
            for (class, stretch) in partition.stretches(first, out.len()) {
                let mut total = Sum::default();
                out[stretch].iter().for_each(|&residual| total.add(residual));
                totals.add(class, total);
            }
            Ok((Max(largest(ratios.into_iter())), totals))
        })?;
        Ok((Defect::outward(size), totals.into_vec(partition.count())))
    }
}

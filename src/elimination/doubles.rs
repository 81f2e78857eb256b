//! Scales a problem into the range of the doubles, and bounds what falls out of that range.

use super::factor::{Job, Side};
use super::front::{Halt, Number};
use super::kernel::{PATIENCE_EXPONENT, UNIT_EXPONENT};
use super::solve::{Attempt, Problem};
use super::wide::power_of_two;
use super::{Buffer, Solution, Wide};
use crate::error::Result;

/// Doubles serve exit rates from 2 to the minus this power up to 2 to this power.
const RATE_EXPONENT: i64 = 100;

impl Problem<'_> {
    pub fn in_doubles(&self) -> Result<Attempt<Vec<Solution>>> {
        let Self { context, links, plan, stops, product } = *self;
        let Some(scales) = self.scales()? else { return Ok(Err(None)) };
        let scales = &*scales;
        let entry = |side: Side, index: usize, node: usize| {
            product.vectors(side)[index][node].shifted(if side == Side::Rewards { clock(scales[node]) } else { 0 })
        };
        context.keep_going()?;
        let totals = [Side::Sources, Side::Rewards].map(|side| -> Vec<Wide> {
            let total = |index| (0..scales.len()).map(|node| entry(side, index, node)).sum();
            (0..product.vectors(side).len()).map(total).collect()
        });

        // Each side in use gets a last vector of equal entries, to measure how long the chain takes to leave.
        let share = i64::from(scales.len().next_power_of_two().ilog2());
        let right = &|side: Side, index: usize, node: u32| match totals[side as usize].get(index) {
            Some(_) if product.vectors(side)[index][node as usize].is_zero() => 0.0,
            Some(total) => entry(side, index, node as usize)
                .shifted(UNIT_EXPONENT - total.ceiling_exponent())
                .to_f64()
                .significant(),
            None => power_of_two(UNIT_EXPONENT - share),
        };
        let [sources, rewards] = totals.each_ref().map(|totals| totals.len() + usize::from(!totals.is_empty()));
        let job = Job { context, links, plan, stops, scales, sources, rewards, right };
        let outcome = match job.run() {
            Ok(outcome) => outcome,
            Err(Halt::Lingers(position)) => return Ok(Err(Some(plan.nodes[position]))),
            Err(Halt::Failed(error)) => return Err(error),
        };
        context.keep_going()?;
        let solutions = product.rewards.len().max(1);
        let shares = if job.kept_side().is_some() { share } else { 2 * share };
        let stays: f64 = outcome.values[solutions * self.length()..].iter().sum();
        let steps = stays * power_of_two(shares - UNIT_EXPONENT);
        let relative = job.rounding() + 4.0 * f64::ROUNDOFF;
        let in_range = steps <= power_of_two(PATIENCE_EXPONENT) && relative <= 0.1;
        if !in_range {
            return Ok(Err(plan.nodes.get(outcome.stickiest).copied()));
        }

        let steps = Wide::from(2.0 * steps.max(1.0));
        let dropped = (Wide::from(job.numbers() as f64) * steps * steps).shifted(3 - UNIT_EXPONENT);
        // Times come out in each node's own unit.
        let unit = |node: usize| if rewards == 0 { clock(scales[node]) } else { 0 };
        let longest_unit = (0..scales.len()).map(unit).max().unwrap_or(0);
        let solution = |index: usize| {
            let used = || totals[0].first().into_iter().chain(totals[1].get(index));
            let exponent: i64 = used().map(|total| total.ceiling_exponent()).sum();
            let values = self.gather(&outcome.values, index, |value, node| {
                Wide::from(value).shifted(exponent - UNIT_EXPONENT + unit(node))
            })?;
            let absolute = if used().any(|total| total.is_zero()) { Wide::ZERO } else { dropped };
            Ok(Solution { values, relative, absolute: absolute.shifted(exponent + longest_unit) })
        };
        (0..solutions).map(solution).collect::<Result<_>>().map(Ok)
    }

    /// Powers of two that bring each exit rate just below `f64::UNIT`, if all are in range.
    fn scales(&self) -> Result<Option<Buffer<f64>>> {
        let mut scales = Buffer::zeros(self.context, self.plan.nodes.len())?;
        for (node, scale) in (0..).zip(scales.iter_mut()) {
            let exit_rate = self.links.exit_rate(node);
            let exponent = if exit_rate == 0.0 { 0 } else { Wide::from(exit_rate.min(f64::MAX)).ceiling_exponent() };
            if exponent.abs() > RATE_EXPONENT {
                return Ok(None);
            }
            *scale = power_of_two(UNIT_EXPONENT - exponent);
        }
        Ok(Some(scales))
    }
}

/// Scaling a node's rates makes its unit of time 2 to this power.
fn clock(scale: f64) -> i64 {
    Wide::from(scale).ceiling_exponent() - 1 - UNIT_EXPONENT
}

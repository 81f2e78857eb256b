//! One step of iterative refinement, for systems too large for wide numbers.
//!
//! For any x, the truth is x + rN with the residual r = b + xQ. The two signs of r are solved for
//! separately, so the bound from doubles now applies to those small corrections only.

use super::factor::Side;
use super::solve::{Attempt, Problem};
use super::system::{Link, OUTSIDE};
use super::wide::power_of_two;
use super::{Buffer, Magnitude, Product, Solution, Wide};
use crate::error::Result;

/// Both signs of a residual get 2 to this power of the node's flow. That cancels, and makes the
/// residual's own rounding a small relative error in each.
const PADDING: i64 = -52;

impl Problem<'_> {
    /// As `in_doubles`, with far tighter bounds unless the chain is stiff.
    pub fn refined(&self) -> Result<Attempt<Vec<Solution>>> {
        let Product { source, rewards } = self.product;
        let Some(source) = source else {
            let solutions = rewards.iter().map(|reward| self.refine(Side::Rewards, reward));
            return Ok(solutions.collect::<Result<Vec<_>>>()?.into_iter().collect());
        };
        let times = match self.refine(Side::Sources, source)? {
            Ok(times) if !rewards.is_empty() => times,
            other => return Ok(other.map(|times| vec![times])),
        };
        let total = |reward: &&[Wide]| {
            let terms = reward.iter().enumerate().map(|(node, &reward)| times.at(node) * Magnitude::exact(reward));
            let Magnitude { value, relative, absolute } = terms.fold(Magnitude::default(), |sum, term| sum + term);
            let mut values = Buffer::zeros(self.context, 1)?;
            values[0] = value;
            Ok(Solution { values, relative, absolute })
        };
        rewards.iter().map(total).collect::<Result<_>>().map(Ok)
    }

    fn solve_one(&self, side: Side, vector: &[Wide]) -> Result<Attempt<Solution>> {
        let product = match side {
            Side::Sources => Product { source: Some(vector), rewards: &[] },
            Side::Rewards => Product { source: None, rewards: &[vector] },
        };
        Ok(Problem { product, ..*self }.in_doubles()?.map(|mut solutions| solutions.swap_remove(0)))
    }

    fn refine(&self, side: Side, vector: &[Wide]) -> Result<Attempt<Solution>> {
        let rough = match self.solve_one(side, vector)? {
            Ok(rough) => rough,
            failure => return Ok(failure),
        };
        let [gains, losses] = self.residual(side, vector, &rough.values)?;
        let (Ok(mut better), Ok(less)) = (self.solve_one(side, &gains)?, self.solve_one(side, &losses)?) else {
            return Ok(Ok(rough));
        };
        let share = Wide::from(1.2 * (better.relative + 2.0 * Wide::ROUNDOFF * power_of_two(-PADDING)));
        let dropped = (better.absolute + less.absolute).shifted(1);
        // Near what was dropped, a value has no relative accuracy to speak of.
        let floor = rough.absolute.shifted(60);
        let (mut relative, mut absolute) = (0.0_f64, Wide::ZERO);
        for (value, (&rough, &less)) in better.values.iter_mut().zip(rough.values.iter().zip(&*less.values)) {
            let error = share * (*value + less) + rough.shifted(-100);
            *value = (rough + *value).excess_over(less);
            if value.excess_over(floor).is_zero() {
                absolute = absolute.max(error);
            } else {
                relative = relative.max(2.0 * (error * value.reciprocal()).to_f64());
            }
        }
        let absolute = (absolute + dropped).shifted(1);
        Ok(Ok(if relative < rough.relative { Solution { relative, absolute, ..better } } else { rough }))
    }

    /// The positive and negative part of what `values` leave unbalanced in each node.
    fn residual(&self, side: Side, vector: &[Wide], values: &[Wide]) -> Result<[Buffer<Wide>; 2]> {
        let (mut gains, mut losses) =
            (Buffer::zeros(self.context, values.len())?, Buffer::zeros(self.context, values.len())?);
        let is_open = |node: u32| node != OUTSIDE && self.stops[node as usize] == 0;
        let flow = |link: &Link| values[link.node as usize] * link.rate.into();
        for (node, (gain, loss)) in (0..).zip(gains.iter_mut().zip(losses.iter_mut())) {
            let leaving = self.links.leaving(node);
            let exit_rate =
                if leaving.is_empty() { Wide::ONE } else { leaving.iter().map(|link| link.rate.into()).sum() };
            let gathered: Wide = match side {
                Side::Sources => self.links.entering(node).iter().filter(|_| is_open(node)).map(flow).sum(),
                Side::Rewards => leaving.iter().filter(|link| is_open(link.node)).map(flow).sum(),
            };
            let (inflow, outflow) = (vector[node as usize] + gathered, values[node as usize] * exit_rate);
            let padding = (inflow + outflow).shifted(PADDING);
            (*gain, *loss) = (inflow.excess_over(outflow) + padding, outflow.excess_over(inflow) + padding);
        }
        Ok([gains, losses])
    }
}

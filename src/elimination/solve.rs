//! Solves a system in doubles or in wide numbers, and bounds the error.

use super::factor::Job;
use super::front::{Halt, Number};
use super::kernel::{PATIENCE_EXPONENT, UNIT_EXPONENT};
use super::plan::{Plan, Step};
use super::system::{Links, OUTSIDE};
use super::wide::power_of_two;
use super::{Buffer, Magnitude, System, Wide};
use crate::context::Context;
use crate::error::{Error, Result};

/// Nanoseconds for a multiply-add of wide numbers.
const PER_WIDE_OPERATION: f64 = 4.0;
/// Up to this many nanoseconds, wide numbers are used straight away.
const WIDE_IS_FREE: f64 = 2e4;
/// Wide numbers may take this long whatever the budget: what defeats doubles defeats iteration too.
const WIDE_ALLOWANCE: f64 = 5e9;
/// Doubles serve exit rates from 2 to the minus this power up to 2 to this power.
const RATE_EXPONENT: i64 = 100;
/// How many other reference states are tried in doubles.
const NEW_REFERENCES: usize = 2;

/// Which side of N a vector is multiplied on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// bN: the expected time in each node, for a start distribution b.
    Sources,
    /// Nf: from each node, the expected integral of f until the system is left.
    Rewards,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// Doubles, unless the chain's range is too great for them.
    Doubles,
    Wide,
    /// As `Doubles`, but wide numbers where those cost next to nothing.
    Fastest,
}

/// A value for each node. Each is a `Magnitude` with the same two errors.
pub struct Solution {
    pub values: Buffer<Wide>,
    pub relative: f64,
    pub absolute: Wide,
}

impl Solution {
    pub fn at(&self, node: usize) -> Magnitude {
        Magnitude { value: self.values[node], relative: self.relative, absolute: self.absolute }
    }
}

/// Solves systems. One that would exceed the budget or the memory gives `Error::Resources`.
pub struct Solver<'a> {
    pub context: &'a Context,
    pub arithmetic: Arithmetic,
    /// Nanoseconds of one core, for each system.
    pub budget: f64,
    /// Whether wide numbers would have given tighter bounds for some system so far.
    pub used_doubles: bool,
}

/// A system with its plan, and the nodes at which the chain is stopped.
#[derive(Clone, Copy)]
struct Problem<'a> {
    links: Links<'a>,
    plan: &'a Plan,
    stops: &'a [u32],
    side: Side,
    vectors: &'a [&'a [Wide]],
}

impl Solver<'_> {
    /// Multiplies N by each vector. The chain must leave the system from every node.
    pub fn solve(&mut self, system: &System, side: Side, vectors: &[&[Wide]]) -> Result<Vec<Solution>> {
        let plan = &self.plan(system)?;
        let problem = Problem { links: system.links(), plan, stops: &[], side, vectors };
        if self.prefers_doubles(plan)
            && let Ok(solutions) = self.in_doubles(problem)?
        {
            return Ok(solutions);
        }
        self.in_wide_numbers(problem)
    }

    /// For a system made of closed classes, a multiple of the stationary distribution of each.
    /// `class_of` numbers each node's class in the order of their lowest nodes.
    pub fn stationary(&mut self, system: &System, class_of: &[u32]) -> Result<Solution> {
        let (links, plan) = (system.links(), &self.plan(system)?);
        let classes = class_of.iter().max().map_or(0, |&last| last as usize + 1);
        let mut references = Buffer::<u32>::zeros(self.context, classes)?;
        let mut sizes = Buffer::<u32>::zeros(self.context, classes)?;
        for (node, &class) in class_of.iter().enumerate().rev() {
            references[class as usize] = node as u32;
            sizes[class as usize] += 1;
        }
        let mut attempts = if self.prefers_doubles(plan) { 1 + NEW_REFERENCES } else { 0 };
        if attempts > 0 {
            for (reference, &size) in references.iter_mut().zip(&*sizes) {
                *reference = system.haunt(*reference, size);
            }
        }
        loop {
            // The times between two visits to the reference state, per unit of time spent there.
            let mut sources = Buffer::<Wide>::zeros(self.context, system.size())?;
            for link in references.iter().flat_map(|&reference| links.leaving(reference)) {
                debug_assert!(link.node != OUTSIDE, "the classes are closed");
                sources[link.node as usize] += Wide::from(link.rate);
            }
            let problem = Problem { links, plan, stops: &references, side: Side::Sources, vectors: &[&sources] };
            let outcome = if attempts > 0 { self.in_doubles(problem)? } else { Ok(self.in_wide_numbers(problem)?) };
            match outcome {
                Ok(mut solutions) => {
                    let mut solution = solutions.swap_remove(0);
                    references.iter().for_each(|&reference| solution.values[reference as usize] = Wide::ONE);
                    return Ok(solution);
                }
                Err(Some(node)) => {
                    let class = class_of[node as usize] as usize;
                    references[class] = system.haunt(node, sizes[class]);
                    attempts -= 1;
                }
                Err(None) => attempts = 0,
            }
        }
    }

    fn plan(&self, system: &System) -> Result<Plan> {
        Plan::new(self.context, system.links(), self.budget)
    }

    fn prefers_doubles(&self, plan: &Plan) -> bool {
        self.arithmetic == Arithmetic::Doubles
            || (self.arithmetic == Arithmetic::Fastest && wide_cost(plan) > WIDE_IS_FREE)
    }

    fn job<'a, T>(
        &'a self,
        problem: Problem<'a>,
        scales: &'a [f64],
        sides: usize,
        right: &'a (dyn Fn(u32, usize) -> T + Sync),
    ) -> Job<'a, T> {
        Job {
            context: self.context,
            links: problem.links,
            plan: problem.plan,
            scales,
            side: problem.side,
            sides,
            right,
        }
    }

    fn in_wide_numbers(&self, problem: Problem<'_>) -> Result<Vec<Solution>> {
        let Problem { plan, vectors, .. } = problem;
        if wide_cost(plan) > self.budget.max(WIDE_ALLOWANCE) {
            return Err(Error::Resources("elimination would take too long".into()));
        }
        let mut scales = Buffer::zeros(self.context, plan.nodes.len())?;
        scales.fill(1.0);
        problem.stops.iter().for_each(|&stop| scales[stop as usize] = 0.0);
        let right = |node: u32, side: usize| vectors[side][node as usize];
        let job = self.job(problem, &scales, vectors.len(), &right);
        let values = job.run().map_err(|halt| match halt {
            Halt::Lingers(_) => Error::Input("elimination was given states that the chain never leaves".into()),
            Halt::Failed(error) => error,
        })?;
        let values = &*values;
        let solution = |side: usize| {
            let values = self.by_node(plan, |position, _| values[side * plan.nodes.len() + position])?;
            Ok(Solution { values, relative: job.rounding(), absolute: Wide::ZERO })
        };
        (0..vectors.len()).map(solution).collect()
    }

    /// The inner error says that doubles lack the range, and perhaps near which node the chain lingers.
    fn in_doubles(&mut self, problem: Problem<'_>) -> Result<Result<Vec<Solution>, Option<u32>>> {
        let Problem { plan, side, vectors, .. } = problem;
        let count = plan.nodes.len();
        let Some(scales) = self.scales(problem)? else { return Ok(Err(None)) };
        let scales = &*scales;
        // Scaling a row changes that node's unit of time by this power of two.
        let clock =
            |scale: f64| if scale == 0.0 { 0 } else { Wide::from(scale).ceiling_exponent() - 1 - UNIT_EXPONENT };
        let (clock_in, clock_out) = if side == Side::Rewards { (1, 0) } else { (0, 1) };
        let entry = |vector: &[Wide], node: usize| vector[node].shifted(clock_in * clock(scales[node]));
        let totals: Vec<Wide> = vectors.iter().map(|vector| (0..count).map(|node| entry(vector, node)).sum()).collect();

        // A last right-hand side of equal entries measures how long the chain takes to leave.
        let share = i64::from(count.next_power_of_two().ilog2());
        let right = |node: u32, side: usize| match vectors.get(side) {
            Some(vector) if vector[node as usize].is_zero() => 0.0,
            Some(vector) => entry(vector, node as usize)
                .shifted(UNIT_EXPONENT - totals[side].ceiling_exponent())
                .to_f64()
                .significant(),
            None => power_of_two(UNIT_EXPONENT - share),
        };
        let job = self.job(problem, scales, vectors.len() + 1, &right);
        let values = match job.run() {
            Ok(values) => values,
            Err(Halt::Lingers(position)) => return Ok(Err(Some(plan.nodes[position]))),
            Err(Halt::Failed(error)) => return Err(error),
        };
        let (values, stays) = values.split_at(vectors.len() * count);
        let steps = stays.iter().sum::<f64>() * power_of_two(share - UNIT_EXPONENT);
        let relative = job.rounding() + 2.0 * f64::ROUNDOFF;
        let in_range = steps <= power_of_two(PATIENCE_EXPONENT) && relative <= 0.1;
        if !in_range {
            let longest = (0..count).max_by(|&a, &b| stays[a].abs().total_cmp(&stays[b].abs()));
            return Ok(Err(longest.map(|position| plan.nodes[position])));
        }

        let steps = Wide::from(2.0 * steps.max(1.0));
        let slowest = scales.iter().copied().fold(0.0, f64::max);
        let dropped =
            (Wide::from(job.numbers() as f64) * steps * steps).shifted(3 - UNIT_EXPONENT + clock_out * clock(slowest));
        let solution = |side: usize| {
            let exponent = totals[side].ceiling_exponent();
            let values = self.by_node(plan, |position, node| {
                let value = Wide::from(values[side * count + position]);
                value.shifted(exponent - UNIT_EXPONENT + clock_out * clock(scales[node]))
            })?;
            let absolute = if totals[side].is_zero() { Wide::ZERO } else { dropped.shifted(exponent) };
            Ok(Solution { values, relative, absolute })
        };
        let solutions = (0..vectors.len()).map(solution).collect::<Result<_>>()?;
        self.used_doubles = true;
        Ok(Ok(solutions))
    }

    /// Powers of two that bring each exit rate just below `f64::UNIT`, if all are in range.
    fn scales(&self, problem: Problem<'_>) -> Result<Option<Buffer<f64>>> {
        let mut scales = Buffer::zeros(self.context, problem.plan.nodes.len())?;
        for (node, scale) in (0..).zip(scales.iter_mut()) {
            let exponent = Wide::from(problem.links.exit_rate(node).min(f64::MAX)).ceiling_exponent();
            *scale = if exponent.abs() <= RATE_EXPONENT { power_of_two(UNIT_EXPONENT - exponent) } else { f64::NAN };
        }
        problem.stops.iter().for_each(|&stop| scales[stop as usize] = 0.0);
        Ok(scales.iter().all(|scale| !scale.is_nan()).then_some(scales))
    }

    fn by_node(&self, plan: &Plan, value: impl Fn(usize, usize) -> Wide) -> Result<Buffer<Wide>> {
        let mut values = Buffer::zeros(self.context, plan.nodes.len())?;
        for (node, (slot, &position)) in values.iter_mut().zip(&plan.positions).enumerate() {
            *slot = value(position as usize, node);
        }
        Ok(values)
    }
}

fn wide_cost(plan: &Plan) -> f64 {
    PER_WIDE_OPERATION * plan.steps.iter().map(Step::multiply_adds).sum::<f64>()
}

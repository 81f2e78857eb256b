//! Solves a system in doubles or in wide numbers, and bounds the error.

use super::factor::{Job, Side};
use super::front::Halt;
use super::plan::{Plan, Step, too_long};
use super::system::Links;
use super::{Buffer, Magnitude, System, Wide};
use crate::context::Context;
use crate::error::{Error, Result};

/// Nanoseconds for a multiply-add of wide numbers.
const PER_WIDE_OPERATION: f64 = 4.0;
/// Up to this many nanoseconds, wide numbers are used straight away.
const WIDE_IS_FREE: f64 = 2e4;
/// Wide numbers may take this long whatever the budget: what defeats doubles defeats iteration too.
const WIDE_ALLOWANCE: f64 = 5e9;
/// How many other reference states are tried in doubles.
const NEW_REFERENCES: usize = 2;

/// What N is multiplied by: on the left, on the right, or both.
///
/// A source b alone gives one solution, bN: the expected time in each node. Rewards alone give Nf
/// for each: from each node, the expected integral of f until the system is left. Both give the
/// single value bNf for each reward, in far less memory.
#[derive(Clone, Copy)]
pub struct Product<'a> {
    pub source: Option<&'a [Wide]>,
    pub rewards: &'a [&'a [Wide]],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    /// Doubles, unless the chain's range is too great for them.
    Doubles,
    Wide,
    /// As `Doubles`, but wide numbers where those cost next to nothing.
    Fastest,
    /// Doubles with a step of refinement, which takes three eliminations.
    Refined,
    /// `Refined` or `Wide`, whichever is the quicker way to more digits.
    Finer,
}

/// A value for each node, or just one. Each is a `Magnitude` with the same two errors.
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

/// The error says that doubles lack the range, and perhaps near which node the chain lingers.
pub(super) type Attempt<T> = Result<T, Option<u32>>;

/// A product with a system's N, where a transition into a stop counts as leaving the system.
#[derive(Clone, Copy)]
pub(super) struct Problem<'a> {
    pub context: &'a Context,
    pub links: Links<'a>,
    pub plan: &'a Plan,
    pub stops: &'a [u8],
    pub product: Product<'a>,
}

impl Solver<'_> {
    /// The chain must leave the system from every node.
    pub fn solve(&mut self, system: &System, product: Product<'_>) -> Result<Vec<Solution>> {
        let (plan, stops) = (&self.plan(system)?, &Buffer::zeros(self.context, system.size())?);
        let problem = Problem { context: self.context, links: system.links(), plan, stops, product };
        if self.prefers_doubles(plan)
            && let Ok(solutions) = self.in_doubles(problem)?
        {
            return Ok(solutions);
        }
        self.in_wide_numbers(problem)
    }

    /// For a system made of closed classes, a multiple of the stationary distribution of each; or
    /// if there are `rewards`, their sums weighted by that. `class_of` numbers each node's class.
    pub fn stationary(&mut self, system: &System, class_of: &[u32], rewards: &[&[Wide]]) -> Result<Vec<Solution>> {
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
            self.context.keep_going()?;
            // A cycle starts in the reference state, and ends on returning there.
            let mut source = Buffer::<Wide>::zeros(self.context, system.size())?;
            let mut stops = Buffer::zeros(self.context, system.size())?;
            for &reference in &*references {
                (source[reference as usize], stops[reference as usize]) = (Wide::ONE, 1);
            }
            let product = Product { source: Some(&source), rewards };
            let problem = Problem { context: self.context, links, plan, stops: &stops, product };
            if attempts == 0 {
                return self.in_wide_numbers(problem);
            }
            match self.in_doubles(problem)? {
                Ok(solutions) => return Ok(solutions),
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
        match self.arithmetic {
            Arithmetic::Doubles | Arithmetic::Refined => true,
            Arithmetic::Wide => false,
            Arithmetic::Fastest => wide_cost(plan) > WIDE_IS_FREE,
            Arithmetic::Finer => wide_cost(plan) > 10.0 * plan.cost(),
        }
    }

    fn in_doubles(&mut self, problem: Problem<'_>) -> Result<Attempt<Vec<Solution>>> {
        let refines = matches!(self.arithmetic, Arithmetic::Refined | Arithmetic::Finer);
        let outcome = if refines { problem.refined() } else { problem.in_doubles() }?;
        self.used_doubles |= outcome.is_ok();
        Ok(outcome)
    }

    fn in_wide_numbers(&self, problem: Problem<'_>) -> Result<Vec<Solution>> {
        let Problem { context, links, plan, stops, product } = problem;
        if wide_cost(plan) > self.budget.max(WIDE_ALLOWANCE) {
            return Err(too_long());
        }
        let right = &|side: Side, index: usize, node: u32| product.vectors(side)[index][node as usize];
        let (sources, rewards) = (product.source.iter().len(), product.rewards.len());
        let job = Job { context, links, plan, stops, scales: &[], sources, rewards, right };
        let outcome = job.run().map_err(|halt| match halt {
            Halt::Lingers(_) => Error::Input("elimination was given states that the chain never leaves".into()),
            Halt::Failed(error) => error,
        })?;
        let solution = |index: usize| {
            let values = problem.gather(&outcome.values, index, |value, _| value)?;
            Ok(Solution { values, relative: job.rounding(), absolute: Wide::ZERO })
        };
        (0..rewards.max(1)).map(solution).collect()
    }
}

impl<'a> Product<'a> {
    pub(super) fn vectors(&self, side: Side) -> &[&'a [Wide]] {
        match side {
            Side::Sources => self.source.as_slice(),
            Side::Rewards => self.rewards,
        }
    }
}

impl Problem<'_> {
    /// How many values a solution has.
    pub fn length(&self) -> usize {
        if self.product.source.is_some() && !self.product.rewards.is_empty() { 1 } else { self.plan.nodes.len() }
    }

    /// One of a job's solutions, by node, with each value passed through `convert(value, node)`.
    pub fn gather<T: Copy>(&self, all: &[T], index: usize, convert: impl Fn(T, usize) -> Wide) -> Result<Buffer<Wide>> {
        let found = &all[index * self.length()..][..self.length()];
        let mut values = Buffer::zeros(self.context, found.len())?;
        for (node, slot) in values.iter_mut().enumerate() {
            *slot = convert(if let [only] = found { *only } else { found[self.plan.positions[node] as usize] }, node);
        }
        Ok(values)
    }
}

fn wide_cost(plan: &Plan) -> f64 {
    PER_WIDE_OPERATION * plan.steps.iter().map(Step::multiply_adds).sum::<f64>()
}

//! Carries out a plan: assembles and eliminates each front, independent subtrees side by side.
//!
//! Sources ride along as extra rows and rewards as extra columns. With one kind, half of the factor
//! is kept for substitution. With both, the answers gather where they cross, and nothing is kept.

use super::front::{Halt, Layout, Number};
use super::plan::{Plan, Step};
use super::system::Links;
use super::{Buffer, Wide};
use crate::context::{Context, Progress};
use crate::error::Result;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering};

/// Subtrees that cost fewer nanoseconds than this stay on one thread.
const SHARED: f64 = 4e6;
/// How often the tree may be split, which limits the recursion on a lopsided one.
const SPLITS: u32 = 24;

/// The two kinds of right-hand side.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Side {
    Sources,
    Rewards,
}

/// One elimination, with its right-hand sides.
pub(super) struct Job<'a, T> {
    pub context: &'a Context,
    pub links: Links<'a>,
    pub plan: &'a Plan,
    /// A transition into a node that is not 0 here leaves the system instead.
    pub stops: &'a [u8],
    /// The power of two that each node's rates are multiplied by, in doubles.
    pub scales: &'a [f64],
    pub sources: usize,
    pub rewards: usize,
    /// Gives a node's entry in one of the sources or rewards.
    pub right: &'a (dyn Fn(Side, usize, u32) -> T + Sync),
}

pub(super) struct Outcome<T> {
    /// With one kind of right-hand side, their solutions one after another, each by position.
    /// With both, a number for each reward: the last from the last source, the others from the first.
    pub values: Buffer<T>,
    /// The position of the smallest pivot.
    pub stickiest: usize,
}

/// What a front passes on: the rates among its boundary and right-hand sides, through its subtree.
pub(super) struct Remainder<T> {
    pub step: usize,
    pub entries: Vec<T>,
}

/// What the threads of a job share.
struct Shared<T> {
    workspaces: Mutex<Vec<Buffer<T>>>,
    cost_done: AtomicU64,
    /// The largest reciprocal of a pivot: its exponent above, and its position below.
    longest_stay: AtomicI64,
    threads: bool,
}

impl<T: Number> Job<'_, T> {
    /// `Halt::Lingers` names a position.
    pub fn run(&self) -> Result<Outcome<T>, Halt> {
        let threads = self.plan.cost() > SHARED && self.context.thread_count() > 1;
        let copies = if threads { self.context.thread_count() } else { 1 };
        let stacks = self.context.memory.reserve((copies * self.deepest_stack()) as u64, "elimination")?;
        let mut kept = Buffer::zeros(self.context, self.kept_by(0..self.plan.steps.len()))?;
        let shared =
            Shared { workspaces: Mutex::default(), cost_done: 0.into(), longest_stay: i64::MIN.into(), threads };
        let mut eliminate = || self.forest(0..self.plan.steps.len(), &mut kept, &shared, SPLITS);
        let roots = if threads { self.context.pool()?.install(eliminate) } else { eliminate() }?;
        let stickiest = shared.longest_stay.load(Ordering::Relaxed) as u32 as usize;
        drop((shared, stacks));
        let values = if self.kept_side().is_some() { self.substitute(&kept)? } else { self.crossings(&roots)? };
        Ok(Outcome { values, stickiest })
    }

    /// A root has no boundary, so it passes on only what the sources earn in its tree.
    fn crossings(&self, roots: &[Remainder<T>]) -> Result<Buffer<T>> {
        let mut totals = Buffer::<T>::zeros(self.context, self.rewards)?;
        for (reward, total) in totals.iter_mut().enumerate() {
            let source = if reward + 1 == self.rewards { self.sources - 1 } else { 0 };
            *total = roots.iter().fold(*total, |sum, root| sum + root.entries[source * self.extras() + 1 + reward]);
        }
        Ok(totals)
    }

    /// The logarithm of the factor by which rounding can move any entry of a solution.
    pub fn rounding(&self) -> f64 {
        let of_step = |step: &Step| {
            let rows_updated = step.entries() + step.pivots.len() * self.sources;
            (11 * rows_updated + 16 * step.pivots.len() + 2 * (step.boundary.len() + self.extras())) as u64
        };
        let roundings = self.plan.steps.iter().map(of_step).sum::<u64>() + 2 * self.links.count() as u64;
        roundings as f64 * T::ROUNDOFF
    }

    /// At least how many numbers are ever tested for being significant.
    pub fn numbers(&self) -> u64 {
        let of_step = |step: &Step| 2 * step.entries() + 4 * step.pivots.len() * self.extras();
        (self.plan.steps.iter().map(of_step).sum::<usize>() + self.links.count()) as u64
    }

    fn extras(&self) -> usize {
        self.sources.max(1 + self.rewards)
    }

    fn layout(&self, step: &Step) -> Layout {
        Layout::new::<T>(step.pivots.len(), step.boundary.len(), self.extras())
    }

    /// The most bytes that remainders take at once.
    fn deepest_stack(&self) -> usize {
        let (mut depths, mut deepest) = (vec![0], 0);
        for step in &self.plan.steps {
            depths.truncate(depths.len() - step.children);
            let bytes = size_of::<T>() * (step.boundary.len() + self.extras()).pow(2) + 2 * size_of::<Remainder<T>>();
            depths.push(depths[depths.len() - 1] + bytes);
            deepest = deepest.max(depths[depths.len() - 1]);
        }
        deepest
    }

    /// Takes the steps of some whole subtrees, and returns what their roots pass on.
    fn forest(
        &self,
        steps: Range<usize>,
        kept: &mut [T],
        shared: &Shared<T>,
        splits: u32,
    ) -> Result<Vec<Remainder<T>>, Halt> {
        let Some((cut, trunk)) = self.split(steps.clone()).filter(|_| shared.threads && splits > 0) else {
            return self.in_turn(steps, Vec::new(), kept, shared);
        };
        let (left_kept, kept) = kept.split_at_mut(self.kept_by(steps.start..cut));
        let (right_kept, kept) = kept.split_at_mut(self.kept_by(cut..trunk));
        let (left, right) = rayon::join(
            || self.forest(steps.start..cut, left_kept, shared, splits - 1),
            || self.forest(cut..trunk, right_kept, shared, splits - 1),
        );
        let mut stack = left?;
        stack.append(&mut right?);
        self.in_turn(trunk..steps.end, stack, kept, shared)
    }

    /// Where two independent parts of similar cost meet, and where the steps that need both begin.
    fn split(&self, steps: Range<usize>) -> Option<(usize, usize)> {
        let plan = self.plan;
        let trunk = steps.clone().rfind(|&step| plan.steps[step].first > steps.start)? + 1;
        let (low, high) = (plan.cost_before(steps.start), plan.cost_before(trunk));
        let imbalance = |cut: usize| (plan.cost_before(cut) - low.midpoint(high)).abs() as u64;
        let cuts =
            std::iter::successors(Some(trunk), |&end| Some(plan.steps[end - 1].first).filter(|&cut| cut > steps.start));
        let cut = cuts.skip(1).min_by_key(|&cut| imbalance(cut))?;
        (high - low > SHARED).then_some((cut, trunk))
    }

    fn in_turn(
        &self,
        steps: Range<usize>,
        mut stack: Vec<Remainder<T>>,
        mut kept: &mut [T],
        shared: &Shared<T>,
    ) -> Result<Vec<Remainder<T>>, Halt> {
        let area = self.plan.steps[steps.clone()].iter().map(|step| self.layout(step).area()).max().unwrap_or(0);
        let workspaces = || shared.workspaces.lock().expect("no thread panics with the lock");
        let spare = workspaces().pop().filter(|workspace| workspace.len() >= area);
        let mut workspace = spare.map_or_else(|| Buffer::zeros(self.context, area), Ok)?;
        let (mut runs, mut reported, mut longest_stay) = (Vec::new(), self.plan.cost_before(steps.start), i64::MIN);
        for index in steps {
            let step = &self.plan.steps[index];
            let layout = self.layout(step);
            let front = &mut workspace[..layout.area()];
            bytemuck::fill_zeroes(front);
            self.add_rates(step, layout, front);
            for child in stack.drain(stack.len() - step.children..) {
                self.add_remainder(step, layout, front, &child, &mut runs);
            }
            T::eliminate(self.context, front, layout, shared.threads).map_err(|halt| match halt {
                Halt::Lingers(pivot) => Halt::Lingers(step.pivots.start as usize + pivot),
                failure => failure,
            })?;
            for (pivot, position) in step.pivots.clone().enumerate() {
                let stay: Wide = front[pivot * layout.stride + pivot].into();
                longest_stay = longest_stay.max(stay.ceiling_exponent() << 32 | i64::from(position));
            }
            let (mine, later) = kept.split_at_mut(self.kept_by(index..index + 1));
            kept = later;
            self.keep(layout, front, mine);
            let mut entries = Vec::with_capacity((layout.end - layout.rest).pow(2));
            for row in layout.rest..layout.end {
                entries.extend_from_slice(&front[row * layout.stride..][layout.rest..layout.end]);
            }
            stack.push(Remainder { step: index, entries });
            if step.cost_so_far - reported > SHARED / 8.0 {
                let cost = (step.cost_so_far - std::mem::replace(&mut reported, step.cost_so_far)) as u64;
                let fraction = Some(shared.cost_done.fetch_add(cost, Ordering::Relaxed) as f64 / self.plan.cost());
                self.context.progress(Progress { stage: "eliminating", fraction, ..Progress::default() });
                self.context.keep_going()?;
            }
        }
        workspaces().push(workspace);
        shared.longest_stay.fetch_max(longest_stay, Ordering::Relaxed);
        Ok(stack)
    }
}

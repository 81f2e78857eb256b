//! Carries out a plan: assembles and eliminates each front, then substitutes back.
//!
//! The right-hand sides ride along as extra rows or columns, so only half of the factor is kept.

use super::front::{Halt, Layout, Number};
use super::plan::{Plan, Step};
use super::system::{Links, OUTSIDE};
use super::{Buffer, Side};
use crate::context::{Context, Progress};
use crate::error::Result;
use crate::simd::vectorised;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

/// Subtrees that cost fewer nanoseconds than this stay on one thread.
const SHARED: f64 = 4e6;
/// How often the tree may be split, which limits the recursion on a lopsided one.
const SPLITS: u32 = 24;

/// One elimination, with its right-hand sides.
pub(super) struct Job<'a, T> {
    pub context: &'a Context,
    pub links: Links<'a>,
    pub plan: &'a Plan,
    /// What each node's rates are multiplied by. A node with 0 leaves the system at once instead.
    pub scales: &'a [f64],
    pub side: Side,
    pub sides: usize,
    /// Gives a node's entry in one of the right-hand sides.
    pub right: &'a (dyn Fn(u32, usize) -> T + Sync),
}

/// What a front passes on: the rates among its boundary and right-hand sides, through its subtree.
struct Remainder<T> {
    step: usize,
    entries: Vec<T>,
}

/// What the threads of a job share.
struct Shared<T> {
    workspaces: Mutex<Vec<Buffer<T>>>,
    cost_done: AtomicU64,
    threads: bool,
}

impl<T: Number> Job<'_, T> {
    /// The solutions, one after another, each by position. `Halt::Lingers` names a position too.
    pub fn run(&self) -> Result<Buffer<T>, Halt> {
        let threads = self.plan.cost() > SHARED && self.context.thread_count() > 1;
        let copies = if threads { self.context.thread_count() } else { 1 };
        let stacks = self.context.memory.reserve((copies * self.deepest_stack()) as u64, "elimination")?;
        let mut kept = Buffer::zeros(self.context, self.kept_by(0..self.plan.steps.len()))?;
        let shared = Shared { workspaces: Mutex::default(), cost_done: AtomicU64::new(0), threads };
        let mut eliminate = || self.forest(0..self.plan.steps.len(), &mut kept, &shared, SPLITS);
        if threads { self.context.pool()?.install(eliminate) } else { eliminate() }?;
        drop((shared, stacks));
        Ok(self.substitute(&kept)?)
    }

    /// The logarithm of the factor by which rounding can move any entry of a solution.
    pub fn rounding(&self) -> f64 {
        let of_step = |step: &Step| {
            let rows_updated = step.entries() + step.pivots.len() * self.extras();
            (11 * rows_updated + 10 * step.pivots.len() + 2 * (step.boundary.len() + self.extras())) as u64
        };
        let roundings = self.plan.steps.iter().map(of_step).sum::<u64>() + 2 * self.links.count() as u64;
        roundings as f64 * T::ROUNDOFF
    }

    /// At least how many numbers are ever tested for being significant.
    pub fn numbers(&self) -> u64 {
        (4 * self.kept_by(0..self.plan.steps.len()) + self.links.count()) as u64
    }

    fn extras(&self) -> usize {
        self.sides + usize::from(self.side == Side::Rewards)
    }

    fn layout(&self, step: &Step) -> Layout {
        Layout::new::<T>(step.pivots.len(), step.boundary.len(), self.extras())
    }

    fn kept_by(&self, steps: Range<usize>) -> usize {
        self.plan.steps[steps].iter().map(|step| step.entries() + step.pivots.len() * (1 + self.sides)).sum()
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
        let (mut runs, mut reported) = (Vec::new(), self.plan.cost_before(steps.start));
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
        Ok(stack)
    }

    /// Adds the chain's own rates and the right-hand sides, for the rows and columns of the pivots.
    fn add_rates(&self, step: &Step, layout: Layout, front: &mut [T]) {
        let (boundary, Layout { leak, stride, .. }) = (self.plan.boundary(step), layout);
        let in_boundary = |position: u32| layout.rest + boundary.partition_point(|&other| other < position);
        let mut add =
            |row: usize, column: usize, rate: T| front[row * stride + column] = front[row * stride + column] + rate;
        for (pivot, &node) in self.plan.nodes[step.pivots.start as usize..step.pivots.end as usize].iter().enumerate() {
            let scale = self.scales[node as usize];
            if scale == 0.0 {
                add(pivot, leak, T::UNIT);
            }
            for link in self.links.leaving(node) {
                let column = match (link.node != OUTSIDE).then(|| self.plan.positions[link.node as usize]) {
                    None => leak,
                    Some(position) if position >= step.pivots.end => in_boundary(position),
                    Some(position) if position >= step.pivots.start => (position - step.pivots.start) as usize,
                    Some(_) => continue,
                };
                add(pivot, column, T::scaled(link.rate, scale));
            }
            for link in self.links.entering(node) {
                let position = self.plan.positions[link.node as usize];
                if position >= step.pivots.end {
                    add(in_boundary(position), pivot, T::scaled(link.rate, self.scales[link.node as usize]));
                }
            }
            for side in 0..self.sides {
                match self.side {
                    Side::Sources => add(leak + side, pivot, (self.right)(node, side)),
                    Side::Rewards => add(pivot, leak + 1 + side, (self.right)(node, side)),
                }
            }
        }
    }

    fn add_remainder(
        &self,
        step: &Step,
        layout: Layout,
        front: &mut [T],
        child: &Remainder<T>,
        runs: &mut Vec<Range<usize>>,
    ) {
        let (boundary, inherited) = (self.plan.boundary(step), self.plan.boundary(&self.plan.steps[child.step]));
        let mut passed = 0;
        let place = |&position: &u32| {
            if position < step.pivots.end {
                return (position - step.pivots.start) as usize;
            }
            while boundary[passed] < position {
                passed += 1;
            }
            layout.rest + passed
        };
        runs.clear();
        for place in inherited.iter().map(place).chain(layout.leak..layout.end) {
            match runs.last_mut() {
                Some(run) if run.end == place => run.end += 1,
                _ => runs.push(place..place + 1),
            }
        }
        vectorised(
            #[inline(always)]
            || {
                let mut entries = &child.entries[..];
                for row in runs.iter().cloned().flatten() {
                    let row = &mut front[row * layout.stride..];
                    for run in &*runs {
                        let (terms, later) = entries.split_at(run.len());
                        entries = later;
                        row[run.clone()].iter_mut().zip(terms).for_each(|(entry, &term)| *entry = *entry + term);
                    }
                }
            },
        );
    }

    /// Keeps, for each pivot, boundary node and right-hand side in turn, its weight in the values of
    /// the pivots before it. A pivot's list ends with the factor that finishes its own value.
    fn keep(&self, layout: Layout, front: &[T], mut kept: &mut [T]) {
        let Layout { pivots, rest, leak, end, stride, .. } = layout;
        let later = (rest..leak).chain(end - self.sides..end).map(|index| (index, pivots));
        vectorised(
            #[inline(always)]
            || {
                for (index, length) in (0..pivots).map(|pivot| (pivot, pivot + 1)).chain(later) {
                    let (weights, others) = std::mem::take(&mut kept).split_at_mut(length);
                    kept = others;
                    let before = index.min(pivots);
                    match self.side {
                        Side::Sources => {
                            let rates = &front[index * stride..][..before];
                            weights.iter_mut().zip(rates).for_each(|(weight, &rate)| *weight = rate * T::PER_UNIT);
                        }
                        Side::Rewards => (0..before).for_each(|pivot| weights[pivot] = front[pivot * stride + index]),
                    }
                    if index < pivots {
                        let stay = if self.side == Side::Sources { front[index * stride + index] } else { T::PER_UNIT };
                        weights[index] = stay * T::UNIT;
                    }
                }
            },
        );
    }

    fn substitute(&self, mut kept: &[T]) -> Result<Buffer<T>> {
        let count = self.plan.nodes.len();
        let mut solutions = Buffer::<T>::zeros(self.context, self.sides * count)?;
        let values = &mut *solutions;
        vectorised(
            #[inline(always)]
            || {
                for (index, step) in self.plan.steps.iter().enumerate().rev() {
                    let (earlier, mine) = kept.split_at(kept.len() - self.kept_by(index..index + 1));
                    kept = earlier;
                    for side in 0..self.sides {
                        self.substitute_step(step, mine, side, &mut values[side * count..][..count]);
                    }
                }
            },
        );
        Ok(solutions)
    }

    #[inline(always)]
    fn substitute_step(&self, step: &Step, kept: &[T], side: usize, values: &mut [T]) {
        let (boundary, pivots) = (self.plan.boundary(step), step.pivots.len());
        let (triangle, rows) = kept.split_at(pivots * (pivots + 1) / 2);
        let (own, later) = values[step.pivots.start as usize..].split_at_mut(pivots);
        add_multiple(own, T::UNIT, &rows[(boundary.len() + side) * pivots..]);
        for (row, &position) in boundary.iter().enumerate() {
            add_multiple(own, later[(position - step.pivots.end) as usize], &rows[row * pivots..]);
        }
        for pivot in (0..pivots).rev() {
            let weights = &triangle[pivot * (pivot + 1) / 2..];
            let value = (own[pivot] * weights[pivot]).significant();
            own[pivot] = value;
            add_multiple(&mut own[..pivot], value, weights);
        }
    }
}

#[inline(always)]
fn add_multiple<T: Number>(sums: &mut [T], factor: T, terms: &[T]) {
    if !factor.is_zero() {
        sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = *sum + factor * term);
    }
}

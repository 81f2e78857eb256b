//! Fills a front before its pivots are eliminated.

use super::factor::{Job, Remainder, Side};
use super::front::{Layout, Number};
use super::plan::Step;
use super::system::OUTSIDE;
use crate::simd::vectorised;
use std::ops::Range;

impl<T: Number> Job<'_, T> {
    /// Adds the chain's own rates and the right-hand sides, for the rows and columns of the pivots.
    pub fn add_rates(&self, step: &Step, layout: Layout, front: &mut [T]) {
        let (boundary, Layout { leak, stride, .. }) = (self.plan.boundary(step), layout);
        let in_boundary = |position: u32| layout.rest + boundary.partition_point(|&other| other < position);
        let mut add =
            |row: usize, column: usize, rate: T| front[row * stride + column] = front[row * stride + column] + rate;
        for (pivot, &node) in self.plan.nodes[step.pivots.start as usize..step.pivots.end as usize].iter().enumerate() {
            let leaving = self.links.leaving(node);
            // A deadlock is its own reference state: any rate out of the system will do.
            if leaving.is_empty() {
                add(pivot, leak, T::UNIT);
            }
            for link in leaving {
                let stays = link.node != OUTSIDE && self.stops[link.node as usize] == 0;
                let column = match stays.then(|| self.plan.positions[link.node as usize]) {
                    None => leak,
                    Some(position) if position >= step.pivots.end => in_boundary(position),
                    Some(position) if position >= step.pivots.start => (position - step.pivots.start) as usize,
                    Some(_) => continue,
                };
                add(pivot, column, T::scaled(link.rate, self.scales, node));
            }
            for link in self.links.entering(node) {
                let position = self.plan.positions[link.node as usize];
                if position >= step.pivots.end && self.stops[node as usize] == 0 {
                    add(in_boundary(position), pivot, T::scaled(link.rate, self.scales, link.node));
                }
            }
            (0..self.sources).for_each(|source| add(leak + source, pivot, (self.right)(Side::Sources, source, node)));
            (0..self.rewards)
                .for_each(|reward| add(pivot, leak + 1 + reward, (self.right)(Side::Rewards, reward, node)));
        }
    }

    /// Adds what a child passes on. `runs` is scratch space.
    pub fn add_remainder(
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
}

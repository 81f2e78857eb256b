//! Keeps half of the factor, and finds from it the value of each node, last pivot first.

use super::Buffer;
use super::factor::{Job, Side};
use super::front::{Layout, Number};
use super::plan::Step;
use crate::error::Result;
use crate::simd::vectorised;
use std::ops::Range;

impl<T: Number> Job<'_, T> {
    /// The kind of right-hand side, if there is only one.
    pub fn kept_side(&self) -> Option<Side> {
        match (self.sources, self.rewards) {
            (_, 0) => Some(Side::Sources),
            (0, _) => Some(Side::Rewards),
            _ => None,
        }
    }

    fn sides(&self) -> usize {
        self.sources + self.rewards
    }

    /// How many numbers these steps keep.
    pub fn kept_by(&self, steps: Range<usize>) -> usize {
        let of_step = |step: &Step| step.entries() + step.pivots.len() * (1 + self.sides());
        self.kept_side().map_or(0, |_| self.plan.steps[steps].iter().map(of_step).sum())
    }

    /// Keeps, for each pivot, boundary node and right-hand side in turn, its weight in the values of
    /// the pivots before it. A pivot's list ends with the factor that finishes its own value.
    pub fn keep(&self, layout: Layout, front: &[T], mut kept: &mut [T]) {
        let Layout { pivots, rest, leak, end, stride, .. } = layout;
        let Some(side) = self.kept_side() else { return };
        let later = (rest..leak).chain(end - self.sides()..end).map(|index| (index, pivots));
        vectorised(
            #[inline(always)]
            || {
                for (index, length) in (0..pivots).map(|pivot| (pivot, pivot + 1)).chain(later) {
                    let (weights, others) = std::mem::take(&mut kept).split_at_mut(length);
                    kept = others;
                    let before = index.min(pivots);
                    match side {
                        Side::Sources => {
                            let rates = &front[index * stride..][..before];
                            weights.iter_mut().zip(rates).for_each(|(weight, &rate)| *weight = rate * T::PER_UNIT);
                        }
                        Side::Rewards => (0..before).for_each(|pivot| weights[pivot] = front[pivot * stride + index]),
                    }
                    if index < pivots {
                        let stay = if side == Side::Sources { front[index * stride + index] } else { T::PER_UNIT };
                        weights[index] = stay * T::UNIT;
                    }
                }
            },
        );
    }

    pub fn substitute(&self, mut kept: &[T]) -> Result<Buffer<T>> {
        let count = self.plan.nodes.len();
        let mut solutions = Buffer::<T>::zeros(self.context, self.sides() * count)?;
        let values = &mut *solutions;
        vectorised(
            #[inline(always)]
            || {
                for (index, step) in self.plan.steps.iter().enumerate().rev() {
                    let (earlier, mine) = kept.split_at(kept.len() - self.kept_by(index..index + 1));
                    kept = earlier;
                    for side in 0..self.sides() {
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

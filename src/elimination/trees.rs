//! The stationary distribution of a small chain whose rates are known only within bounds.
//!
//! By the Markov chain tree theorem, π[i] is proportional to the total weight of the spanning
//! trees directed to i. That weight rises with every rate, so the ends of the rates bound it.

use super::front::{Layout, Number};
use super::{Magnitude, Wide};
use crate::bounds::Bounds;
use crate::context::Context;

/// Bounds on the stationary distribution of every chain with one closed class whose rate from `i`
/// to `j` lies in `rates[i][j]`. The diagonal is ignored.
pub fn stationary_bounds(rates: &[Vec<Bounds>]) -> Vec<Bounds> {
    let count = rates.len();
    if rates.iter().enumerate().any(|(from, row)| (0..count).any(|to| to != from && !row[to].upper.is_finite())) {
        return vec![Bounds::new(0.0, 1.0 / count as f64, 1.0); count];
    }
    let ends: [fn(Bounds) -> f64; 3] = [|rate| rate.lower, |rate| rate.value, |rate| rate.upper];
    let [least, likely, most] = ends.map(|end| tree_weights(count, &|from, to| end(rates[from][to]).max(0.0).into()));
    // Each pivot moves a weight by at most five roundings for each row, and the rest is far less.
    let relative = 16.0 * (count * count) as f64 * Wide::ROUNDOFF;
    let share = |state: usize, own: &[Wide], others: &[Wide]| {
        let total: Wide = (0..count).map(|other| if other == state { own[other] } else { others[other] }).sum();
        let value = (!total.is_zero()).then(|| own[state] * total.reciprocal())?;
        Some(Magnitude { value, relative, absolute: Wide::ZERO }.to_bounds())
    };
    let bounds = |state: usize| {
        Bounds::new(
            share(state, &least, &most).map_or(0.0, |share| share.lower),
            share(state, &likely, &likely).map_or(0.0, |share| share.value),
            share(state, &most, &least).map_or(1.0, |share| share.upper.min(1.0)),
        )
    };
    (0..count).map(bounds).collect()
}

/// The weight of the trees to the last state is the product of the other states' pivots.
fn tree_weights(count: usize, rate: &dyn Fn(usize, usize) -> Wide) -> Vec<Wide> {
    for root in 0..count {
        let state = |index: usize| (root + 1 + index) % count;
        let layout = Layout::new::<Wide>(count - 1, 0, 1);
        let entry = |at: usize| {
            let (row, column) = (at / layout.stride, at % layout.stride);
            if column < count && row != column { rate(state(row), state(column)) } else { Wide::ZERO }
        };
        let mut front: Vec<Wide> = (0..layout.area()).map(entry).collect();
        if Wide::eliminate(&Context::default(), &mut front, layout, false).is_err() {
            continue;
        }
        let at = |row: usize, column: usize| front[row * layout.stride + column];
        let mut weights = vec![Wide::ZERO; count];
        weights[root] = (0..count - 1).map(|pivot| at(pivot, pivot)).fold(Wide::ONE, |a, b| a * b).reciprocal();
        for pivot in (0..count - 1).rev() {
            let inflow: Wide = (pivot + 1..count).map(|later| weights[state(later)] * at(later, pivot)).sum();
            weights[state(pivot)] = inflow * at(pivot, pivot);
        }
        return weights;
    }
    vec![Wide::ZERO; count]
}

//! Anderson mixing (Walker and Ni 2011, Anderson acceleration for fixed-point iterations).
//!
//! With g[i] the smoother's last outputs, newest first, and f[i] what it changed to give them:
//! γ minimises ‖f[0] + Σ γ[i] (f[i] − f[0])‖, and the next input is g[0] + Σ γ[i] (g[i] − g[0]).
//!
//! The norm weighs each state by its own scale, so that rare states converge with the rest. As the
//! weights move with the iterate, the normal equations are formed afresh at each step.
//!
//! Cost: 2 · depth − 1 vectors, each read once per application of the smoother.

use super::lanes::{CHUNK, largest, rough_dot};
use super::splitting::{Iteration, Smoother};
use crate::engine::{Max, Sum, Vector};
use crate::error::Result;

/// A column is dropped if so little of its square is independent of the newer ones.
const DEPENDENT: f64 = 1e-13;

pub struct Anderson {
    depth: usize,
    /// One for each output before the newest; absent until there is an output.
    gammas: Option<Vec<f64>>,
}

impl Anderson {
    pub fn new(depth: usize) -> Self {
        Self { depth, gammas: None }
    }

    pub fn vectors(depth: usize) -> usize {
        2 * depth - 1
    }

    /// Files `v` as the newest of `outputs`, and replaces it by the mixture, with a copy in `input`.
    fn mix(&self, smoother: &Smoother<'_>, v: &mut Vector, input: &mut Vector, outputs: &mut [Vector]) -> Result<()> {
        let engine = smoother.system.engine;
        let (Some(gammas), Some((oldest, newer))) = (&self.gammas, outputs.split_last_mut()) else {
            return copy(smoother, v, input);
        };
        let newer: Vec<&Vector> = newer.iter().take(gammas.len()).collect();
        let least = if smoother.positive { 0.0 } else { f64::NEG_INFINITY };
        engine.zip_many(
            &mut [v, input, oldest],
            &newer,
            #[inline(always)]
            |_, pieces, newer| {
                let [v, input, oldest] = pieces else { unreachable!("three vectors were given") };
                for start in (0..v.len()).step_by(CHUNK) {
                    let end = v.len().min(start + CHUNK);
                    let (v, input, oldest) = (&mut v[start..end], &mut input[start..end], &mut oldest[start..end]);
                    let mut steps = [0.0; CHUNK];
                    for (index, gamma) in gammas.iter().enumerate() {
                        let older = newer.get(index).map_or(&*oldest, |piece| &piece[start..end]);
                        for ((step, older), newest) in steps.iter_mut().zip(older).zip(&*v) {
                            *step += gamma * (older - newest);
                        }
                    }
                    for (((v, input), oldest), step) in v.iter_mut().zip(input).zip(oldest).zip(&steps) {
                        *oldest = *v;
                        let mixed = *v + step;
                        *v = if mixed < least { least } else { mixed };
                        *input = *v;
                    }
                }
                Ok(())
            },
        )?;
        outputs.rotate_right(1);
        Ok(())
    }
}

impl Iteration for Anderson {
    fn advance(&mut self, smoother: &Smoother<'_>, v: &mut Vector, work: &mut [Vector]) -> Result<Option<f64>> {
        let (changes, outputs) = work[..Self::vectors(self.depth)].split_at_mut(self.depth);
        changes.rotate_right(1);
        let (change, older) = changes.split_at_mut(1);
        self.mix(smoother, v, &mut change[0], outputs)?;
        smoother.apply(v, &mut [])?;

        let older = &older[..self.gammas.as_ref().map_or(0, |gammas| (gammas.len() + 1).min(self.depth - 1))];
        let (Max(size), products) = correlate(smoother, v, &mut change[0], older)?;
        self.gammas = least_squares(&products, older.len());
        Ok(Some(size))
    }

    fn reset(&mut self) {
        self.gammas = None;
    }
}

pub(super) fn copy(smoother: &Smoother<'_>, from: &Vector, to: &mut Vector) -> Result<()> {
    smoother.system.engine.zip([to], [from], |_, [to], [from]| {
        to.copy_from_slice(from);
        Ok(())
    })
}

/// Turns `change` from the smoother's input into f[0]. Gives its largest weighted entry, and for
/// each older f[i], the products of f[i] − f[0] with f[0] and with the differences up to its own.
fn correlate(smoother: &Smoother<'_>, v: &Vector, change: &mut Vector, older: &[Vector]) -> Result<(Max, Vec<Sum>)> {
    let inputs: Vec<&Vector> = [v, smoother.scale.vector.unwrap_or(v)].into_iter().chain(older).collect();
    let (floor, count) = (smoother.scale.floor, older.len());
    smoother.system.engine.zip_many(
        &mut [change],
        &inputs,
        #[inline(always)]
        |_, pieces, inputs| {
            let mut columns = vec![[0.0; CHUNK]; count + 1];
            let mut products = vec![0.0; count * (count + 3) / 2];
            let mut weights = [0.0; CHUNK];
            let mut size = 0.0;
            for (change, start) in pieces[0].chunks_mut(CHUNK).zip((0..).step_by(CHUNK)) {
                let length = change.len();
                let states = inputs[0][start..].iter().zip(&inputs[1][start..]).zip(&mut columns[0]);
                for ((change, weight), ((v, level), column)) in change.iter_mut().zip(&mut weights).zip(states) {
                    *change = v - *change;
                    *weight = 1.0 / (level.abs() + floor);
                    *column = *change * *weight;
                }
                size = largest([size, largest(columns[0][..length].iter().copied())].into_iter());
                for (column, older) in columns[1..].iter_mut().zip(&inputs[2..]) {
                    for (((entry, older), change), weight) in
                        column.iter_mut().zip(&older[start..]).zip(&*change).zip(&weights)
                    {
                        *entry = (older - change) * weight;
                    }
                }
                let mut next = 0;
                for row in 1..=count {
                    for column in &columns[..=row] {
                        products[next] += rough_dot(&columns[row][..length], column);
                        next += 1;
                    }
                }
            }
            Ok((Max(size), products.into_iter().map(Sum::of).collect()))
        },
    )
}

/// Solves the normal equations by elimination. Gives nothing if they have overflowed.
fn least_squares(products: &[Sum], count: usize) -> Option<Vec<f64>> {
    let product = |row: usize, column: usize| products[row * (row + 3) / 2 + column].total();
    let mut matrix: Vec<Vec<f64>> =
        (0..count).map(|i| (0..count).map(|j| product(i.max(j), i.min(j) + 1)).collect()).collect();
    let mut gammas: Vec<f64> = (0..count).map(|row| -product(row, 0)).collect();
    for pivot in 0..count {
        if matrix[pivot][pivot] <= DEPENDENT * product(pivot, pivot + 1) {
            matrix[pivot][pivot] = f64::INFINITY;
        }
        for row in pivot + 1..count {
            let factor = matrix[row][pivot] / matrix[pivot][pivot];
            for column in pivot + 1..count {
                matrix[row][column] -= factor * matrix[pivot][column];
            }
            gammas[row] -= factor * gammas[pivot];
        }
    }
    for row in (0..count).rev() {
        let known: f64 = (row + 1..count).map(|column| matrix[row][column] * gammas[column]).sum();
        gammas[row] = (gammas[row] - known) / matrix[row][row];
    }
    gammas.iter().all(|gamma| gamma.is_finite()).then_some(gammas)
}

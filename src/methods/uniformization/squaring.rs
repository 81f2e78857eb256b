//! Scaling and squaring with no subtraction, for small chains at any time.
//!
//! With a step h such that B = I + hQ ≥ 0:  E[0] = exp(−1)·Σ B^k / k!,  E[j+1] = E[j]².
//!
//! Each squaring doubles the relative error, so the matrices are kept as sums of two doubles. A
//! vector passes through each E[j] at most once, as the bits of t/h say, so it needs only doubles.
//!
//! Cost: n³ operations for each doubling of the time, and 32·n² bytes.

use super::{Arrival, Dynamics, Estimate, Leg, Moment, Reading, Slack, Task, UNDERFLOW};
use crate::bounds::{add_up, div_up, gamma, mul_up, two_sum};
use crate::context::Progress;
use crate::engine::Engine;
use crate::error::Result;

const MOST_STATES: u64 = 2048;

/// About how many nanoseconds `square` takes for Λt = `mean`, if the chain is small enough for it.
pub fn squaring_cost(engine: &Engine, mean: f64) -> Option<f64> {
    let (states, matrix) = (engine.states(), engine.matrix());
    let fits = states <= MOST_STATES && (1e-200..1e200).contains(&matrix.largest_exit_rate());
    (fits && engine.context().memory.try_reserve(matrix_bytes(engine)).is_some()).then(|| {
        let (n, entries) = (states as f64, (matrix.transitions() + states) as f64);
        5000.0 + 2.0 * (n + 4.0) * (n * n * (2.0 + mean.max(1.0).log2()) + 30.0 * entries)
    })
}

fn matrix_bytes(engine: &Engine) -> u64 {
    32 * (engine.states().pow(2) + engine.matrix().transitions()) + 8 * 200 * engine.states()
}

/// Follows the leg by squaring. Fails at the time limit, having nothing to show before the end.
pub fn square(task: &Task<'_>, leg: Leg<'_>) -> Result<Arrival> {
    let dynamics = &task.dynamics;
    let (engine, context) = (dynamics.engine, dynamics.engine.context());
    let n = engine.states() as usize;
    let _held = context.memory.reserve(matrix_bytes(engine) + 16 * (n * leg.stops.len()) as u64, "squaring")?;
    let duration = leg.stops[leg.stops.len() - 1];
    let rate = engine.matrix().largest_exit_rate();
    let step = 2f64.powi((0.49 / rate).log2().floor() as i32);
    let levels = (0..).take_while(|&level| step * 2f64.powi(level) <= duration).count() as i32;

    // Σ 1/k! from k = `terms` on is at most `tail`.
    let (mut terms, mut tail) = (2, 1.0);
    while tail > (leg.tolerance * (duration / step + 1.0).powi(-2) * 1e-9).max(4.0 * UNDERFLOW) {
        terms += 1;
        tail = div_up(tail, terms as f64);
    }
    let entries = Entries::of(dynamics, step)?;
    let mut start = vec![0.0; n];
    engine.read(&leg.start.load(dynamics)?, 0, &mut start)?;
    let powers: Vec<Vec<f64>> =
        std::iter::successors(Some(start), |x| Some(entries.times(x))).take(terms + 1).collect();

    // The part of each stop that is shorter than a step comes first.
    let mut stops: Vec<[Vec<f64>; 2]> = leg.stops.iter().map(|time| short_time(&powers, time % step, step)).collect();
    let [_, mut integral] = short_time(&powers, step, step);
    let integrates = task.needs(Reading::Cumulative);

    let operation = (n as f64 + engine.matrix().largest_in_degree() as f64 + 8.0).powi(2) * 2f64.powi(-103);
    let underflow = 16.0 * (n + terms) as f64 * dynamics.underflow();
    let (mut relative, mut absolute) = (2.0 * terms as f64 * operation, add_up(tail, underflow));
    let series_roundings = terms as u64 * (engine.matrix().largest_in_degree() + 8);
    let mut slack = Slack::new(gamma(series_roundings + 8), absolute, 4.0 * absolute);
    let mut matrix = if levels > 0 { entries.exponential(terms) } else { Dense::zeros(0) };

    for level in 0..levels {
        let span = step * 2f64.powi(level);
        for (_, [x, y]) in leg.stops.iter().zip(&mut stops).filter(|(time, _)| *time % (2.0 * span) >= span) {
            *x = matrix.after(x, None);
            if integrates {
                *y = matrix.after(y, Some(&integral));
            }
        }
        let rounding = if relative < 5e-4 { relative * 1.001 + gamma(n as u64 + 5) } else { f64::INFINITY };
        slack = Slack::new(rounding, absolute, absolute).over(2.0).after(slack, 1.0);
        if level + 1 < levels {
            if integrates {
                integral = matrix.after(&integral, Some(&integral));
            }
            matrix = matrix.squared(|| context.keep_going())?;
            absolute = add_up(mul_up(absolute, add_up(2.001 + 2.0 * relative, absolute)), underflow);
            relative =
                add_up(mul_up(relative, add_up(2.0, relative)), mul_up(operation, (1.0 + relative).powi(2) + 1.0));
            let fraction = Some(f64::from(level + 1) / f64::from(levels));
            context.progress(Progress { stage: "squaring", fraction, ..Progress::default() });
        }
    }

    let floor = underflow * f64::from(levels + 1);
    let own = slack.over(mul_up(powers[0].iter().sum(), 1.001)).plus(floor);
    let inherited = leg.start.slack();
    let mut arrival = Arrival { snapshots: Vec::with_capacity(stops.len()), end: None, late: false };
    for (index, (&time, [x, y])) in leg.stops.iter().zip(stops).enumerate() {
        let estimate = |values: Vec<f64>, slack| -> Result<_> {
            let mut vector = engine.vector()?;
            engine.zip([&mut vector], [], |first, [out], []| {
                out.copy_from_slice(&values[first as usize..][..out.len()]);
                Ok(())
            })?;
            Ok(Estimate { vector, slack })
        };
        let over_time = own.over(time).plus(floor * step.max(1.0));
        let moment = Moment {
            instant: Some(estimate(x, own.after(inherited, 1.0))?),
            integral: integrates.then(|| estimate(y, over_time.after(inherited, time))).transpose()?,
            exits: over_time.over(rate * 1.001).after(inherited, 1.0),
        };
        let (snapshot, end) = moment.snapshot(task, leg.continues && index + 1 == leg.stops.len())?;
        arrival.snapshots.push(snapshot);
        arrival.end = end;
    }
    Ok(arrival)
}

/// The vector at a time of at most one step, and its integral, from the vectors x·B^k.
fn short_time(powers: &[Vec<f64>], time: f64, step: f64) -> [Vec<f64>; 2] {
    // weights[k] is the Poisson probability of k + 1 divided by the mean, before it is normalised.
    let mean = time / step;
    let mut weights = vec![1.0; powers.len()];
    (1..powers.len()).for_each(|k| weights[k] = weights[k - 1] * mean / (k + 1) as f64);
    let total = 1.0 + mean * weights.iter().rev().sum::<f64>();
    let (mut x, mut y) = (vec![0.0; powers[0].len()], vec![0.0; powers[0].len()]);
    let mut beyond = 0.0;
    for (k, power) in powers.iter().enumerate().rev() {
        beyond += weights[k];
        let at = if k == 0 { 1.0 } else { weights[k - 1] * mean };
        x.iter_mut().zip(power).for_each(|(sum, value)| *sum += at / total * value);
        y.iter_mut().zip(power).for_each(|(sum, value)| *sum += beyond / total * value);
    }
    y.iter_mut().for_each(|value| *value *= time);
    [x, y]
}

/// A number as the sum of two doubles.
#[derive(Clone, Copy)]
struct Wide(f64, f64);

impl Wide {
    const INVERSE_E: Self = Self(0.367_879_441_171_442_33, -1.242_875_367_278_836_3e-17);

    fn inverse(whole: usize) -> Self {
        let (whole, high) = (whole as f64, 1.0 / whole as f64);
        Self(high, (-high).mul_add(whole, 1.0) / whole)
    }

    /// The product with `other`, not normalised (Dekker), which vectorises on any processor.
    #[inline(always)]
    fn times(self, other: Self) -> Self {
        let halves = |value: f64| {
            let scaled = value * 134_217_729.0;
            let high = scaled - (scaled - value);
            (high, value - high)
        };
        let ((a, b), (c, d), product) = (halves(self.0), halves(other.0), self.0 * other.0);
        Self(product, (((a * c - product) + a * d + b * c) + b * d) + (self.0 * other.1 + self.1 * other.0))
    }
}

/// The entries of B, as `(from, to, value)`.
struct Entries {
    states: usize,
    entries: Vec<(usize, usize, Wide)>,
}

impl Entries {
    fn of(dynamics: &Dynamics<'_>, step: f64) -> Result<Self> {
        let mut entries = Vec::new();
        dynamics.engine.matrix().for_each_tile(|tile| {
            tile.for_each_entry(|from, to, rate| {
                if dynamics.moves(to) && (dynamics.backward || dynamics.moves(from)) {
                    entries.push((from as usize, to as usize, Wide(rate * step, 0.0)));
                }
            });
            for state in tile.columns().filter(|&state| dynamics.backward || dynamics.moves(state)) {
                let step = if dynamics.moves(state) { step } else { 0.0 };
                let (high, low) = two_sum(1.0, -step * tile.exit_rate(state));
                entries.push((state as usize, state as usize, Wide(high, low - step * tile.exit_remainder(state))));
            }
            Ok(())
        })?;
        Ok(Self { states: dynamics.engine.states() as usize, entries })
    }

    fn times(&self, x: &[f64]) -> Vec<f64> {
        let mut y = vec![0.0; self.states];
        self.entries.iter().for_each(|&(from, to, entry)| y[to] += x[from] * entry.0);
        y
    }

    /// exp(B − I) up to the term of degree `terms`, by Horner's rule.
    fn exponential(&self, terms: usize) -> Dense {
        let mut sum = Dense::zeros(self.states);
        for k in (1..=terms + 1).rev() {
            let mut next = Dense::zeros(self.states);
            for state in 0..self.states {
                let at = state * (self.states + 1);
                Wide(next.high[at], next.low[at]) = Wide::INVERSE_E;
            }
            let inverse = Wide::inverse(k);
            self.entries.iter().for_each(|&(from, to, entry)| next.add_row(from, entry.times(inverse), &sum, to));
            sum = next.normalised();
        }
        sum
    }
}

/// A square matrix, by rows.
struct Dense {
    states: usize,
    high: Vec<f64>,
    low: Vec<f64>,
}

impl Dense {
    fn zeros(states: usize) -> Self {
        Self { states, high: vec![0.0; states * states], low: vec![0.0; states * states] }
    }

    /// Adds `factor` times a row of `other` to a row.
    fn add_row(&mut self, row: usize, factor: Wide, other: &Self, other_row: usize) {
        let n = self.states;
        let sums = self.high[row * n..][..n].iter_mut().zip(&mut self.low[row * n..][..n]);
        let terms = other.high[other_row * n..][..n].iter().zip(&other.low[other_row * n..][..n]);
        for ((high, low), (&term_high, &term_low)) in sums.zip(terms) {
            let product = factor.times(Wide(term_high, term_low));
            let (sum, remainder) = two_sum(*high, product.0);
            (*high, *low) = (sum, *low + (remainder + product.1));
        }
    }

    fn normalised(mut self) -> Self {
        self.high.iter_mut().zip(&mut self.low).for_each(|(high, low)| (*high, *low) = two_sum(*high, *low));
        self
    }

    fn squared(&self, keep_going: impl Fn() -> Result<()>) -> Result<Self> {
        let n = self.states;
        let mut square = Self::zeros(n);
        for row in 0..n {
            if row % 16 == 0 {
                keep_going()?;
            }
            for middle in (0..n).filter(|middle| self.high[row * n + middle] != 0.0) {
                square.add_row(row, Wide(self.high[row * n + middle], self.low[row * n + middle]), self, middle);
            }
        }
        Ok(square.normalised())
    }

    /// x times the matrix, plus `offset`.
    fn after(&self, x: &[f64], offset: Option<&[f64]>) -> Vec<f64> {
        let mut y = offset.map_or_else(|| vec![0.0; self.states], <[f64]>::to_vec);
        for (row, factor) in self.high.chunks(self.states).zip(x) {
            y.iter_mut().zip(row).for_each(|(sum, entry)| *sum += factor * entry.max(0.0));
        }
        y
    }
}

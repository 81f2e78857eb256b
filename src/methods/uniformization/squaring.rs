//! Scaling and squaring with no subtraction, for small chains at any time.
//!
//! With a step h such that B = I + hQ ≥ 0:  E[0] = exp(−1)·Σ B^k / k!,  E[j+1] = E[j]².
//!
//! Each squaring doubles the relative error, so the matrices are kept as sums of two doubles. A
//! vector passes through each E[j] at most once, as the bits of t/h say, so it needs only doubles.
//!
//! Cost: n³ operations for each doubling of the time, and 32·n² bytes.

use super::dense::{Dense, Pair};
use super::{Arrival, Dynamics, Estimate, Leg, Moment, Reading, Slack, Task, UNDERFLOW};
use crate::bounds::{add_up, div_up, gamma, mul_up, two_sum};
use crate::context::{Context, Progress};
use crate::engine::Engine;
use crate::error::Result;
use serde::{Deserialize, Serialize};

const MOST_STATES: u64 = 2048;
/// Rows added between two looks at the clock.
const STRETCH: usize = 4096;

/// About how many nanoseconds `square` takes for so many stops up to Λt = `mean`, if the chain is small enough for it.
pub fn squaring_cost(engine: &Engine, mean: f64, stops: usize) -> Option<f64> {
    let (states, matrix) = (engine.states(), engine.matrix());
    let fits = states <= MOST_STATES && (1e-200..1e200).contains(&matrix.largest_exit_rate());
    (fits && engine.context().memory.try_reserve(bytes(engine, stops)).is_some()).then(|| {
        let (n, entries) = (states as f64, (matrix.transitions() + states) as f64);
        let levels = 2.0 + mean.max(1.0).log2();
        5000.0 + 0.5 * (n + 16.0) * (n * (n + stops as f64) * levels + 30.0 * entries)
    })
}

fn bytes(engine: &Engine, stops: usize) -> u64 {
    32 * (engine.states().pow(2) + engine.matrix().transitions()) + 8 * (200 + 2 * stops as u64) * engine.states()
}

/// Follows the leg by squaring. Fails at the time limit, having nothing to show before the end.
pub fn square(task: &Task<'_>, leg: Leg<'_>) -> Result<Arrival> {
    let dynamics = &task.dynamics;
    let (engine, context) = (dynamics.engine, dynamics.engine.context());
    let n = engine.states() as usize;
    let _held = context.memory.reserve(bytes(engine, leg.stops.len()), "squaring")?;
    let duration = leg.duration();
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

    let integrates = task.needs(Reading::Cumulative);
    let operation = (n as f64 + engine.matrix().largest_in_degree() as f64 + 8.0).powi(2) * 2f64.powi(-103);
    let underflow = 16.0 * (n + terms) as f64 * dynamics.underflow();
    let moving = dynamics.moving.filter(|_| context.checkpoint.is_some()).map(|set| engine.digest(set)).transpose()?;
    let record = engine.resumable(|| ("squaring", dynamics.backward, leg.stops, terms, integrates, &powers[0], moving));
    let first_level = || -> Result<Ladder> {
        let absolute = add_up(tail, underflow);
        let series_roundings = terms as u64 * (engine.matrix().largest_in_degree() + 8);
        let [_, integral] = short_time(&powers, step, step);
        Ok(Ladder {
            level: 0,
            matrix: if levels > 0 { entries.exponential(context, terms)? } else { Dense::zeros(0) },
            relative: 2.0 * terms as f64 * operation,
            absolute,
            integral: integrates.then_some(integral),
            // The part of each stop that is shorter than a step comes first.
            stops: leg.stops.iter().map(|time| short_time(&powers, time % step, step)).collect(),
            slack: Slack::new(gamma(series_roundings + 8), absolute, 4.0 * absolute),
        })
    };
    let mut ladder = record.restore(&mut [])?.map_or_else(first_level, Ok)?;

    while ladder.level < levels {
        let next = if ladder.level + 1 < levels { ladder.matrix.squared(context) } else { Ok(Dense::zeros(0)) };
        let outcome = next.map(|next| ladder.climb(next, leg.stops, step, [operation, underflow]));
        if record.is_due(2 * n) || (ladder.level == levels && leg.continues()) {
            record.save(&ladder, &[])?;
        }
        outcome?;
        let fraction = Some(f64::from(ladder.level) / f64::from(levels));
        context.progress(Progress { stage: "squaring", fraction, ..Progress::default() });
    }
    drop(record);
    let Ladder { stops, slack, .. } = ladder;

    let floor = underflow * f64::from(levels + 1);
    let own = slack.over(mul_up(powers[0].iter().sum(), 1.001)).plus(floor);
    let inherited = leg.start.slack();
    let mut arrival = Arrival { snapshots: Vec::with_capacity(stops.len()), end: None, log: None, late: false };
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
        let (snapshot, end) = moment.snapshot(task, leg.continues() && index + 1 == leg.stops.len())?;
        arrival.snapshots.push(snapshot);
        arrival.end = end;
    }
    Ok(arrival)
}

/// What has been worked out below one level.
#[derive(Serialize, Deserialize)]
struct Ladder {
    level: i32,
    /// E[level], with the relative and the absolute error of its rows.
    matrix: Dense,
    relative: f64,
    absolute: f64,
    /// That of the start over the span of `matrix`, if integrals are wanted.
    integral: Option<Vec<f64>>,
    /// For each stop, the vector and its integral at the part of its time that is shorter than that span.
    stops: Vec<[Vec<f64>; 2]>,
    slack: Slack,
}

impl Ladder {
    /// Takes the stops through the matrix, and goes on to its square, which `operation` and `underflow` have added to.
    fn climb(&mut self, square: Dense, times: &[f64], step: f64, [operation, underflow]: [f64; 2]) {
        let (matrix, relative, absolute) = (&self.matrix, self.relative, self.absolute);
        let span = step * 2f64.powi(self.level);
        for (_, [x, y]) in times.iter().zip(&mut self.stops).filter(|(time, _)| *time % (2.0 * span) >= span) {
            *x = matrix.after(x, None);
            if let Some(integral) = &self.integral {
                *y = matrix.after(y, Some(integral));
            }
        }
        let rounding = if relative < 5e-4 { relative * 1.001 + gamma(matrix.states as u64 + 5) } else { f64::INFINITY };
        self.slack = Slack::new(rounding, absolute, absolute).over(2.0).after(self.slack, 1.0);
        self.integral = self.integral.as_deref().map(|integral| matrix.after(integral, Some(integral)));
        self.absolute = add_up(mul_up(absolute, add_up(2.001 + 2.0 * relative, absolute)), underflow);
        self.relative =
            add_up(mul_up(relative, add_up(2.0, relative)), mul_up(operation, (1.0 + relative).powi(2) + 1.0));
        (self.matrix, self.level) = (square, self.level + 1);
    }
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

/// The entries of B, as `(from, to, value)`.
struct Entries {
    states: usize,
    entries: Vec<(usize, usize, Pair)>,
}

impl Entries {
    fn of(dynamics: &Dynamics<'_>, step: f64) -> Result<Self> {
        let mut entries = Vec::new();
        dynamics.engine.matrix().for_each_tile(|tile| {
            tile.for_each_entry(|from, to, rate| {
                if dynamics.moves(to) && (dynamics.backward || dynamics.moves(from)) {
                    entries.push((from as usize, to as usize, Pair(rate * step, 0.0)));
                }
            });
            for state in tile.columns().filter(|&state| dynamics.backward || dynamics.moves(state)) {
                let step = if dynamics.moves(state) { step } else { 0.0 };
                let (high, low) = two_sum(1.0, -step * tile.exit_rate(state));
                entries.push((state as usize, state as usize, Pair(high, low - step * tile.exit_remainder(state))));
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
    fn exponential(&self, context: &Context, terms: usize) -> Result<Dense> {
        let mut sum = Dense::zeros(self.states);
        for k in (1..=terms + 1).rev() {
            let mut next = Dense::diagonal(self.states, Pair::INVERSE_E);
            let inverse = Pair::inverse(k as f64);
            for stretch in self.entries.chunks(STRETCH) {
                context.keep_going()?;
                stretch.iter().for_each(|&(from, to, entry)| next.add_row(from, entry.times(inverse), &sum, to));
            }
            sum = next.normalised();
        }
        Ok(sum)
    }
}

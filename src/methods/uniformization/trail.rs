//! The numbers that an expansion leaves behind at each step, and the errors that they prove.
//!
//! Let step k err by e[k], and let V[k] be `Weights::visits`. The first K terms solve p' = pQ up to a
//! defect, and exp(Qt) increases no norm, so their error is at most the integral of that defect:
//!
//! Σ V[k]·‖e[k]‖ + V[K−1]·‖v[K]‖ + 2q·V[K]·‖v[K−1]‖.
//!
//! With q = 0 the defect is never negative, and rounding is bounded state by state instead.

use super::{Dynamics, Parts, Probe, Reading, Slack, UNDERFLOW, Weights};
use crate::bounds::{Bounds, add_up, div_up, gamma, mul_up};
use crate::engine::{Stepped, Sum};
use serde::{Deserialize, Serialize};

/// Covers the rounding of the sums of positive terms that make up an error bound.
const MARGIN: f64 = 1.0 + 1e-6;

#[derive(Serialize, Deserialize)]
pub struct Trail {
    pub rate: f64,
    pub drift: f64,
    /// ‖v[k]‖, and the norm of what was dropped from v[k+1].
    pub norms: Vec<f64>,
    dropped: Vec<f64>,
    /// The error so far from states that are faster than the rate.
    pub too_fast: f64,
    /// The error so far from entries that were negligible.
    pub negligible: f64,
    /// The passes over all states that the steps amount to.
    pub work: f64,
    /// For each step from `first_watched` on, the two parts of each of `columns` probes.
    series: Vec<[f64; 2]>,
    pub first_watched: usize,
    columns: usize,
}

impl Trail {
    /// With room for `steps` steps.
    pub fn new(rate: f64, drift: f64, first_watched: usize, columns: usize, steps: usize) -> Self {
        let series = Vec::with_capacity(steps.saturating_sub(first_watched) * columns);
        let (norms, dropped) = (Vec::with_capacity(steps + 1), Vec::with_capacity(steps));
        Self { rate, drift, norms, dropped, too_fast: 0.0, negligible: 0.0, work: 0.0, series, first_watched, columns }
    }

    pub fn steps(&self) -> usize {
        self.dropped.len()
    }

    pub fn push(&mut self, step: &Stepped, visits: f64) {
        self.series.extend(step.readings.iter().map(|(first, second)| [first.total(), second.total()]));
        self.norms.push(step.kept);
        self.work += step.share;
        self.dropped.push(step.negligible + step.too_fast);
        self.too_fast += visits * step.too_fast;
        self.negligible += visits * step.negligible;
    }

    /// The logarithm of the factor by which the terms have lately grown in a step.
    pub fn growth(&self) -> f64 {
        let last = self.steps();
        let earlier = self.norms[..last].iter().rposition(|norm| 8.0 * norm <= self.norms[last]).unwrap_or(0);
        (self.norms[last] / self.norms[earlier]).ln() / (last - earlier) as f64
    }

    /// The error from stopping before term `terms`.
    pub fn truncation(&self, weights: &Weights, terms: usize) -> f64 {
        let ahead = mul_up(weights.most_visits(terms - 1), self.norms[terms]);
        ahead + mul_up((1.0 - self.drift) * weights.most_visits(terms), self.norms[terms - 1])
    }

    /// The slack at a stop: of the vector and the mass that has left, and of the integral. The start had the slack `inherited`.
    pub fn slacks(&self, dynamics: &Dynamics<'_>, weights: &Weights, duration: f64, inherited: Slack) -> [Slack; 2] {
        let terms = self.steps().min(weights.window().end + 1);
        let norms = &self.norms[..=terms];
        let mean = self.rate * duration;
        let weighted = |weight: &dyn Fn(usize) -> f64, values: &[f64]| -> f64 {
            values[..terms].iter().enumerate().map(|(k, value)| weight(k) * value).sum()
        };
        let visited = |values: &[f64]| weighted(&|k| weights.most_visits(k), values);

        let outside = mul_up(weights.outside, norms.iter().copied().fold(0.0, f64::max));
        let unvisited = mul_up(weights.more_visits, norms.iter().sum());
        let left_out = self.truncation(weights, terms) + visited(&self.dropped) + outside + unvisited;
        let underflow = mul_up(4.0 * (terms as f64 + mean) * (1.0 / self.rate).max(1.0), dynamics.underflow());
        let roundings = dynamics.engine.product_roundings();

        let (factor, noise, integral_noise) = if self.drift == 1.0 {
            // A rounded exit rate scales the probability of a path by at most exp(λ·2^-53).
            let relative = gamma(terms as u64 * (roundings + 4) + mean as u64 + 6);
            (Slack::new(relative, 0.0, 0.0).factor * Slack::new(weights.relative, 0.0, 0.0).factor, underflow, 0.0)
        } else {
            // Six more roundings touch v[k] in step k, and three touch v[k−1], whose visits are no fewer.
            let (stepped, summed) = (gamma(roundings + 9), weights.relative + gamma(terms as u64 + 4));
            let noise = left_out + underflow + stepped * visited(norms) + summed * weighted(&|k| weights.at(k), norms);
            (Bounds::exact(1.0), noise, summed * visited(norms))
        };
        let padded = |error: f64| mul_up(error, factor.upper * MARGIN);
        let missing = if self.drift == 1.0 { noise + left_out } else { noise };
        let slack = Slack { factor, surplus: padded(noise), missing: padded(missing) };
        let more = padded(div_up(integral_noise + unvisited, self.rate) + underflow);
        [slack.after(inherited, 1.0), slack.over(duration).plus(more).after(inherited, duration)]
    }

    /// Reads a watched probe from its column of the series.
    pub fn read(
        &self,
        dynamics: &Dynamics<'_>,
        (probe, column): (&Probe<'_>, usize),
        weights: &Weights,
        slacks: [Slack; 2],
        duration: f64,
    ) -> Parts {
        let terms = self.steps().min(weights.window().end);
        let first = if probe.reading() == Reading::Instant { weights.window().start } else { 0 };
        let from = first.max(self.first_watched).min(terms);
        let unwatched: f64 = (first..from).map(|k| mul_up(weights.at(k), 2.0 * self.norms[k])).sum();
        let slack = slacks[usize::from(matches!(probe, Probe::Expectation(_, Reading::Cumulative)))].plus(unwatched);
        let tops = probe.tops();
        [0, 1].map(|side| {
            let (mut total, mut magnitude, mut reach) = (Sum::default(), 0.0, 0.0);
            for k in from..terms {
                let weight = weight(weights, probe.reading(), k, self.rate);
                let term = weight * self.series[(k - self.first_watched) * self.columns + column][side];
                total.add(term);
                magnitude += term.abs();
                reach += weight * self.norms[k];
            }
            let top = tops[side];
            // Where terms cancel, an observation errs in proportion to the vector's norm.
            let cancelled = if matches!(probe, Probe::Exits(_)) { reach * self.rate } else { reach * top };
            let observed = gamma(probe.roundings(dynamics) + 1) * if self.drift < 1.0 { cancelled } else { magnitude };
            let mixed = (gamma(4) + if self.drift < 1.0 { weights.relative } else { 0.0 }) * magnitude;
            let underflow = dynamics.underflow() * duration.max(1.0) * 2.0 + terms as f64 * UNDERFLOW * top.max(1.0);
            let computed = Bounds::around(total.total(), add_up((observed + mixed) * MARGIN, underflow));
            slack.apply(if magnitude.is_finite() { computed } else { Bounds::between(0.0, f64::INFINITY) }, top)
        })
    }
}

/// The weight of v[k] in the vector, or in its integral.
pub fn weight(weights: &Weights, reading: Reading, k: usize, rate: f64) -> f64 {
    match reading {
        Reading::Instant => weights.at(k),
        Reading::Cumulative => weights.visits(k) / rate,
    }
}

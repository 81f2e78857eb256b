//! Uniformization (Jensen 1953), and its relatives with fewer steps.
//!
//! With P = I + Q/Λ, and p + q = 1:
//!
//! v[0] = x,  v[1] = v[0]·P / p,  v[2] = (v[1]·P − 2q·v[0]) / p,  v[k+1] = (v[k]·P − q·v[k−1]) / p,
//!
//! x·exp(Qt) = Σ s[k]·v[k], with the weights s of `Weights` for λ = Λt.
//!
//! The *drift* p − q sets the number of steps, about drift·λ + 6√λ. Drift 1 is uniformization,
//! where nothing cancels and rounding errors are relative. Drift 0 is the Chebyshev series, and
//! between them lie the Faber series of ellipses. Those have only absolute errors, and blow up
//! on a chain that circulates too fast for them; the run then starts again with more drift.
//!
//! Cost: two vectors and one pass per step, and one more vector for each sum that is kept.

use super::walk::{Coefficients, Walk, exit_rates};
use super::weights::spread;
use super::{Arrival, Estimate, Leg, Moment, Parts, Probe, Reading, Slack, Task, UNDERFLOW, Weights};
use crate::bounds::{Bounds, add_up, div_up, gamma, mul_up};
use crate::context::{Progress, Reservation};
use crate::engine::{Sum, Vector};
use crate::error::Result;

/// Below this many visits to transitions, a run is too short to be worth guessing about.
const SHORT_RUN: f64 = 2e7;
/// A term this many times as large as the start, for its weight, shows that the drift is too low.
const BLOW_UP: f64 = 1e3;
/// Covers the rounding of the sums of positive terms that make up an error bound.
const MARGIN: f64 = 1.0 + 1e-6;

/// What runs have learned about a chain. It affects their cost and their precision, never their proof.
#[derive(Clone, Copy, Debug, Default)]
pub struct Tuning {
    /// The least drift worth trying.
    pub drift: f64,
    /// The least Λ worth trying. Mass that reaches a faster state is dropped, and counted as missing.
    pub least_rate: f64,
    /// The Λ of the latest run.
    pub rate: f64,
    /// Whether a run with a drift below 1 has given a result.
    pub cancelled_terms: bool,
}

impl Tuning {
    /// About how many steps it takes to cover `mean` = Λt.
    pub fn steps(drift: f64, mean: f64, tolerance: f64) -> f64 {
        drift * mean + spread(mean, tolerance)
    }

    /// Makes the next run about 1.6 times as long.
    fn raise_drift(&mut self, mean: f64, tolerance: f64) {
        let drift = self.drift + 0.6 * Self::steps(self.drift, mean, tolerance) / mean;
        self.drift = ((drift * 1048576.0).ceil() / 1048576.0).min(1.0);
    }

    /// The drift that a run would use.
    pub fn drift_for(&self, mean: f64, tolerance: f64) -> f64 {
        let saves = Self::steps(self.drift, mean, tolerance) < 0.75 * Self::steps(1.0, mean, tolerance);
        if saves { self.drift } else { 1.0 }
    }
}

/// Follows the leg step by step. `done` is the span of the progress bar that it covers.
pub fn expand(task: &Task<'_>, leg: Leg<'_>, tuning: &mut Tuning, done: [f64; 2]) -> Result<Arrival> {
    let dynamics = task.dynamics;
    let duration = leg.stops[leg.stops.len() - 1];
    let matrix = dynamics.engine.matrix();
    let short = matrix.largest_exit_rate() * duration * (matrix.transitions() as f64) < SHORT_RUN;
    let [at_start, largest] = exit_rates(&dynamics, leg.start, leg.tolerance * 1e-6 / matrix.states() as f64)?;
    // Any higher rate is valid, and a chain that hardly moves needs one that 1/Λ can hold.
    let largest = largest.max((1e-3 / duration).clamp(1e-307, 1.0));
    loop {
        let mut rate = largest;
        while !short && !dynamics.backward && rate / 2.0 >= at_start.max(tuning.least_rate).max(16.0 / duration) {
            rate /= 2.0;
        }
        let drift = if short { 1.0 } else { tuning.drift_for(rate * duration, leg.tolerance) };
        // Nothing cancels in uniformization, so a few more steps resolve much smaller values.
        let tolerance = if drift < 1.0 { leg.tolerance } else { leg.tolerance * 1e-4 };
        let (mut walk, inherited) = Walk::new(dynamics, leg.start, rate)?;
        let mut run = Run::new(task, Leg { tolerance, ..leg }, rate, drift)?;
        match run.step_through(&mut walk, done)? {
            Ending::TooSlow => tuning.least_rate = 2.0 * rate,
            Ending::BlewUp => tuning.raise_drift(rate * duration, leg.tolerance),
            ending => {
                drop(walk);
                tuning.rate = rate;
                tuning.cancelled_terms |= drift < 1.0;
                return run.arrive(inherited, ending == Ending::Late);
            }
        }
    }
}

#[derive(PartialEq)]
enum Ending {
    Complete,
    Late,
    /// Too much mass reached states that are faster than the rate.
    TooSlow,
    BlewUp,
}

/// The weighted sum of the vectors, for one stop and one reading.
struct Total {
    stop: usize,
    reading: Reading,
    weights: Weights,
    vector: Vector,
}

struct Run<'a> {
    task: &'a Task<'a>,
    leg: Leg<'a>,
    rate: f64,
    drift: f64,
    /// The weights of the last stop.
    last: Weights,
    totals: Vec<Total>,
    /// The probes that are read at each step that matters. The others are read from `totals`.
    watched: Vec<usize>,
    /// For each step from `first_watched` on, the two parts of each watched probe.
    series: Vec<[f64; 2]>,
    first_watched: usize,
    /// ‖v[k]‖, and the norm of what was dropped from v[k+1].
    norms: Vec<f64>,
    dropped: Vec<f64>,
    _held: Reservation,
}

impl<'a> Run<'a> {
    fn new(task: &'a Task<'a>, leg: Leg<'a>, rate: f64, drift: f64) -> Result<Self> {
        let engine = task.dynamics.engine;
        let stops = leg.stops.len();
        let weights = |stop: usize| weights_for(&leg, stop, rate, drift);
        let last = weights(stops - 1);

        // One sum of vectors serves all probes of a stop, but many stops are cheaper read step by step.
        let summed = |reading| {
            let probes = task.probes.iter().filter(|probe| matches!(probe, Probe::Expectation(_, r) if *r == reading));
            let probes = probes.count();
            task.keep == Some(reading) || (stops <= probes && stops <= engine.vectors_in_memory())
        };
        let readings = [Reading::Instant, Reading::Cumulative].map(|reading| (reading, summed(reading)));
        let mut totals = Vec::new();
        for stop in 0..stops {
            for (reading, summed) in readings {
                if summed || (leg.continues && stop + 1 == stops && reading == Reading::Instant) {
                    totals.push(Total { stop, reading, weights: weights(stop), vector: engine.vector()? });
                }
            }
        }
        let is_watched = |&index: &usize| {
            let probe = &task.probes[index];
            matches!(probe, Probe::Exits(_)) || readings.contains(&(probe.reading(), false))
        };
        let watched: Vec<usize> = (0..task.probes.len()).filter(is_watched).collect();
        let from_start = watched.iter().any(|&index| task.probes[index].reading() == Reading::Cumulative);
        let first_watched = if from_start || watched.is_empty() { 0 } else { weights(0).window().start };

        let steps = last.window().end + 2;
        let bytes = 16 * (steps * (1 + watched.len()) + last.window().len() * (6 + totals.len()));
        let _held = engine.context().memory.reserve(bytes as u64, "the steps of a transient analysis")?;
        let series = Vec::with_capacity(steps.saturating_sub(first_watched) * watched.len());
        let (norms, dropped) = (Vec::with_capacity(steps + 1), Vec::with_capacity(steps));
        Ok(Self { task, leg, rate, drift, last, totals, watched, series, first_watched, norms, dropped, _held })
    }

    fn step_through(&mut self, walk: &mut Walk<'_>, done: [f64; 2]) -> Result<Ending> {
        let engine = self.task.dynamics.engine;
        let context = engine.context();
        let (p, q) = ((1.0 + self.drift) / 2.0, (1.0 - self.drift) / 2.0);
        let mean = self.rate * self.leg.stops[self.leg.stops.len() - 1];
        let (tolerance, expected) = (self.leg.tolerance / 2.0, Tuning::steps(self.drift, mean, self.leg.tolerance));
        let watched: Vec<Probe<'_>> = self.watched.iter().map(|&index| self.task.probes[index]).collect();
        let steps_per_report = (100_000 / (engine.matrix().transitions() as usize + 200)).max(1);
        let mut too_fast = 0.0;
        self.norms.push(walk.norm);

        for k in 0.. {
            // Terms are summed in pairs, which halves the traffic.
            let paired = k % 2 == 0;
            if paired && k > 0 {
                let exhausted = k >= self.last.window().end;
                if self.truncation(&self.last, k) <= tolerance || (exhausted && self.drift == 1.0) {
                    break;
                }
                let grown = self.norms[k] * self.last.visits(k) > BLOW_UP * self.norms[0] * self.last.visits(0);
                if self.drift < 1.0 && (exhausted || grown || !self.norms[k].is_finite()) {
                    return Ok(Ending::BlewUp);
                }
                if too_fast > tolerance {
                    return Ok(Ending::TooSlow);
                }
                if (k / 2) % steps_per_report == 0 {
                    context.check_cancelled()?;
                    if context.out_of_time() {
                        return Ok(Ending::Late);
                    }
                    let fraction = Some(done[0] + (done[1] - done[0]) * (k as f64 / expected).min(1.0));
                    context.progress(Progress { stage: "stepping", fraction, passes: engine.passes(), residual: None });
                }
            }

            let coefficients = Coefficients {
                rate: self.rate,
                gain: 1.0 / (self.rate * p),
                memory: q / p * [0.0, 2.0, 1.0][k.min(2)],
                negligible: tolerance / (1.0 + mean),
            };
            let rate = self.rate;
            let sums = self.totals.iter_mut().filter(|_| !paired).filter_map(|total| {
                let weights = [k - 1, k].map(|k| weight(&total.weights, total.reading, k, rate));
                (weights != [0.0; 2]).then_some((&mut total.vector, weights))
            });
            let probes = if k >= self.first_watched { &watched[..] } else { &[] };
            let step = walk.step(&coefficients, sums.collect(), probes)?;
            self.series.extend(step.observed.iter().map(|(first, second)| [first.total(), second.total()]));
            self.norms.push(step.kept);
            self.dropped.push(step.negligible + step.too_fast);
            too_fast += self.last.visits(k) * step.too_fast;
        }
        Ok(Ending::Complete)
    }

    /// The error from stopping before term `terms`.
    fn truncation(&self, weights: &Weights, terms: usize) -> f64 {
        let ahead = mul_up(weights.most_visits(terms - 1), self.norms[terms]);
        ahead + mul_up((1.0 - self.drift) * weights.most_visits(terms), self.norms[terms - 1])
    }

    /// The slack at a stop: of the vector and the mass that has left, and of the integral.
    fn slacks(&self, weights: &Weights, duration: f64) -> [Slack; 2] {
        let dynamics = &self.task.dynamics;
        let terms = self.dropped.len().min(weights.window().end + 1);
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
        let roundings = dynamics.engine.product_roundings() + 4;

        let (factor, noise, integral_noise) = if self.drift == 1.0 {
            // A rounded exit rate scales the probability of a path by at most exp(λ·2^-53).
            let relative = gamma(terms as u64 * roundings + mean as u64 + 6);
            (Slack::new(relative, 0.0, 0.0).factor * Slack::new(weights.relative, 0.0, 0.0).factor, underflow, 0.0)
        } else {
            let (stepped, summed) = (2.0 * gamma(roundings + 4), weights.relative + gamma(terms as u64 + 4));
            let noise = left_out + underflow + stepped * visited(norms) + summed * weighted(&|k| weights.at(k), norms);
            (Bounds::exact(1.0), noise, summed * visited(norms))
        };
        let padded = |error: f64| mul_up(error, factor.upper * MARGIN);
        let missing = if self.drift == 1.0 { noise + left_out } else { noise };
        let slack = Slack { factor, surplus: padded(noise), missing: padded(missing) };
        let more = padded(div_up(integral_noise + unvisited, self.rate) + underflow);
        [slack, slack.over(duration).plus(more)]
    }

    /// Reads a watched probe from its series.
    fn read(&self, column: usize, weights: &Weights, slacks: [Slack; 2], duration: f64) -> Parts {
        let probe = &self.task.probes[self.watched[column]];
        let dynamics = &self.task.dynamics;
        let terms = self.dropped.len().min(weights.window().end);
        let first = if probe.reading() == Reading::Instant { weights.window().start } else { 0 };
        let from = first.max(self.first_watched).min(terms);
        let unwatched: f64 = (first..from).map(|k| mul_up(weights.at(k), 2.0 * self.norms[k])).sum();
        let slack = slacks[usize::from(matches!(probe, Probe::Expectation(_, Reading::Cumulative)))].plus(unwatched);
        [0, 1].map(|side| {
            let (mut total, mut magnitude, mut reach) = (Sum::default(), 0.0, 0.0);
            for k in from..terms {
                let weight = weight(weights, probe.reading(), k, self.rate);
                let term = weight * self.series[(k - self.first_watched) * self.watched.len() + column][side];
                total.add(term);
                magnitude += term.abs();
                reach += weight * self.norms[k];
            }
            let top = probe.tops()[side];
            // Where terms cancel, an observation errs in proportion to the vector's norm.
            let cancelled = if matches!(probe, Probe::Exits(_)) { reach * self.rate } else { reach * top };
            let observed = gamma(probe.roundings(dynamics) + 1) * if self.drift < 1.0 { cancelled } else { magnitude };
            let mixed = (gamma(4) + if self.drift < 1.0 { weights.relative } else { 0.0 }) * magnitude;
            let underflow = dynamics.underflow() * duration.max(1.0) * 2.0 + terms as f64 * UNDERFLOW * top.max(1.0);
            let computed = Bounds::around(total.total(), add_up((observed + mixed) * MARGIN, underflow));
            slack.apply(if magnitude.is_finite() { computed } else { Bounds::between(0.0, f64::INFINITY) }, top)
        })
    }

    fn arrive(mut self, inherited: Slack, late: bool) -> Result<Arrival> {
        let (task, leg) = (self.task, self.leg);
        let mut totals = std::mem::take(&mut self.totals).into_iter().peekable();
        let mut arrival = Arrival { snapshots: Vec::with_capacity(leg.stops.len()), end: None, late };
        for (stop, &duration) in leg.stops.iter().enumerate() {
            task.dynamics.engine.context().check_cancelled()?;
            let is_last = stop + 1 == leg.stops.len();
            let earlier = (!is_last).then(|| weights_for(&leg, stop, self.rate, self.drift));
            let weights = earlier.as_ref().unwrap_or(&self.last);
            let [slack, over_time] = self.slacks(weights, duration);
            let [slack, over_time] = [slack.after(inherited, 1.0), over_time.after(inherited, duration)];

            let mut moment = Moment { instant: None, integral: None, exits: slack };
            while let Some(Total { reading, mut vector, .. }) = totals.next_if(|total| total.stop == stop) {
                if self.drift < 1.0 {
                    // The truth is not negative, so this moves no entry away from it.
                    task.dynamics.engine.zip([&mut vector], [], |_, [x], []| {
                        x.iter_mut().filter(|x| **x < 0.0).for_each(|x| *x = 0.0);
                        Ok(())
                    })?;
                }
                match reading {
                    Reading::Instant => moment.instant = Some(Estimate { vector, slack }),
                    Reading::Cumulative => moment.integral = Some(Estimate { vector, slack: over_time }),
                }
            }
            let read = |(index, probe): (usize, &Probe<'_>)| match self.watched.iter().position(|&at| at == index) {
                Some(column) => Ok(self.read(column, weights, [slack, over_time], duration)),
                None => probe.read(&task.dynamics, &moment),
            };
            let parts = task.probes.iter().enumerate().map(read).collect::<Result<_>>()?;
            let (snapshot, end) = moment.with_parts(task, parts, leg.continues && is_last)?;
            arrival.snapshots.push(snapshot);
            arrival.end = end;
        }
        Ok(arrival)
    }
}

fn weights_for(leg: &Leg<'_>, stop: usize, rate: f64, drift: f64) -> Weights {
    let mean = Bounds::exact(rate) * Bounds::exact(leg.stops[stop]);
    // Terms that cancel may be large, and each step adds to the error of an integral.
    let growth = if drift < 1.0 { 1e9 } else { 16.0 };
    Weights::new(mean, drift, (leg.tolerance / growth / (16.0 + mean.value).powf(1.5)).min(1e-18))
}

/// The weight of v[k] in the vector, or in its integral.
fn weight(weights: &Weights, reading: Reading, k: usize, rate: f64) -> f64 {
    match reading {
        Reading::Instant => weights.at(k),
        Reading::Cumulative => weights.visits(k) / rate,
    }
}

//! Uniformization with vectors of 106 bits, whose rounding does not grow with the steps.
//!
//! With P = I + Q/Λ, the sum of w[k]·x·P^k comes by Horner's rule: h ← h·P + w[k]·x, for k descending.
//! Nothing cancels. Each stop starts from the one before, rounded to doubles.
//!
//! Cost: five vectors, and about λ + 11√λ passes for each reading, which are some 25 times as slow as plain steps.

use super::dense::Pair;
use super::weights::{SMALLEST_TAIL, spread};
use super::{Arrival, Dynamics, Estimate, Leg, Moment, Reading, Slack, Task, steps};
use crate::bounds::{add_up, gamma, mul_up, two_sum};
use crate::context::Progress;
use crate::elimination::Wide;
use crate::engine::{Engine, Vector};
use crate::error::Result;

/// Visits to entries that take a few minutes. No checkpoint keeps this work.
const MOST_WORK: f64 = 5e10;
const MOST_STEPS: f64 = 1e6;
const WIDEST_TAIL: f64 = 1e-20;

/// Whether a vector of this norm can be taken to each of these ascending times.
pub fn can_compensate(engine: &Engine, norm: f64, times: &[f64]) -> bool {
    let (matrix, rate) = (engine.matrix(), engine.matrix().largest_exit_rate());
    let most_steps = MOST_STEPS.min(MOST_WORK / (matrix.transitions() + matrix.states()) as f64);
    let means = times.iter().scan(0.0, |earlier, &time| Some(rate * (time - std::mem::replace(earlier, time))));
    // Products of pairs overflow before doubles do.
    (1e-200..1e200).contains(&rate)
        && norm < 1e80
        && means.map(|mean| steps(1.0, mean, WIDEST_TAIL)).sum::<f64>() <= most_steps
}

/// Follows a leg that does not continue. Fails at the time limit.
pub fn compensate(task: &Task<'_>, leg: Leg<'_>) -> Result<Arrival> {
    let (dynamics, engine) = (&task.dynamics, task.dynamics.engine);
    // With this margin no diagonal entry of P is so small that the error of an exit rate matters to it.
    let rate = engine.matrix().largest_exit_rate() * 1.001;
    let operation = (engine.states() + engine.matrix().largest_in_degree() + 8) as f64 * 2f64.powi(-90);
    let (norm, inherited) = (2.0 * leg.start.norm(dynamics)?.upper, leg.start.slack());
    let whole = 1.0 + rate * leg.duration() + leg.stops.len() as f64;
    let tail = (leg.tolerance / norm.max(1.0) / whole.powi(2)).clamp(SMALLEST_TAIL, WIDEST_TAIL);

    let mut now = Estimate { vector: leg.start.load(dynamics)?, slack: Slack::NONE };
    let (mut past, mut earlier): (Option<Estimate>, f64) = (None, 0.0);
    let mut snapshots = Vec::with_capacity(leg.stops.len());
    for &time in leg.stops {
        let duration = (time - earlier).next_up();
        let terms = (rate * duration + spread(rate * duration, tail)) as usize + 4;
        let _held = engine.context().memory.reserve(64 * terms as u64, "the steps of a transient analysis")?;
        let [at, within] = poisson(Wide::from(time).excess_over(Wide::from(earlier)), rate, terms);
        let floor = mul_up(32.0 * terms as f64 * (1.0 / rate).max(1.0) * norm.max(1.0), dynamics.underflow());
        let own = Slack::new(gamma(4) + terms as f64 * operation, floor, add_up(mul_up(tail, norm), floor));

        if task.needs(Reading::Cumulative) {
            let slack = own.over(duration).plus(floor).after(now.slack, duration);
            let mut integral = Estimate { vector: series(dynamics, rate, &now.vector, &within)?, slack };
            past.iter().try_for_each(|past| integral.add(engine, past))?;
            past = Some(integral);
        }
        if task.needs(Reading::Instant) || snapshots.len() + 1 < leg.stops.len() {
            now = Estimate { vector: series(dynamics, rate, &now.vector, &at)?, slack: own.after(now.slack, 1.0) };
        }
        let copy = |found: &Estimate, gain| {
            Ok(Estimate { slack: found.slack.after(inherited, gain), ..found.duplicate(engine)? })
        };
        let moment = Moment {
            instant: task.needs(Reading::Instant).then(|| copy(&now, 1.0)).transpose()?,
            integral: past.as_ref().map(|past| copy(past, time)).transpose()?,
            exits: past.as_ref().map_or(Slack::NONE, |past| past.slack.over(rate).after(inherited, 1.0)),
        };
        snapshots.push(moment.snapshot(task, false)?.0);
        earlier = time;
    }
    Ok(Arrival { snapshots, end: None, log: None, late: false })
}

/// The first weights of the vector after `duration`, and of its integral, as if there were no more terms.
fn poisson(duration: Wide, rate: f64, terms: usize) -> [Vec<f64>; 2] {
    let mean = duration * Wide::from(rate);
    let mut weights = vec![Wide::ONE; terms];
    (1..terms).for_each(|k| weights[k] = weights[k - 1] * mean * Wide::from(k as f64).reciprocal());
    let scale = weights.iter().copied().sum::<Wide>().reciprocal();
    let (mut beyond, per_visit) = (Wide::ZERO, scale * Wide::from(rate).reciprocal());
    let mut within = vec![0.0; terms];
    for (within, &weight) in within.iter_mut().zip(&weights).rev() {
        *within = (beyond * per_visit).to_f64();
        beyond += weight;
    }
    [weights.iter().map(|&weight| (weight * scale).to_f64()).collect(), within]
}

/// Σ weights[k]·x·P^k.
fn series(dynamics: &Dynamics<'_>, rate: f64, x: &Vector, weights: &[f64]) -> Result<Vector> {
    let (engine, inverse) = (dynamics.engine, Pair::inverse(rate));
    let (mut sum, mut next) = ([engine.vector()?, engine.vector()?], [engine.vector()?, engine.vector()?]);
    for (k, &weight) in weights.iter().enumerate().rev() {
        engine.context().keep_going()?;
        let fraction = Some(1.0 - k as f64 / weights.len() as f64);
        engine.context().progress(Progress { stage: "stepping", fraction, passes: engine.passes(), residual: None });
        engine.visit([&sum[0], &sum[1], x], next.each_mut(), |tile, [high, low, x], [next_high, next_low]| {
            let (first, of) = (tile.columns().start, |state| Pair(high.at(state), low.at(state)));
            next_high.fill(0.0);
            next_low.fill(0.0);
            tile.for_each_entry(|from, to, rate| {
                let at = (to - first) as usize;
                Pair(next_high[at], next_low[at]) =
                    Pair(next_high[at], next_low[at]).plus(of(from).times(Pair(rate, 0.0)));
            });
            for ((state, high), low) in tile.columns().zip(next_high).zip(next_low) {
                let (stays, remainder) = two_sum(rate, -tile.exit_rate(state));
                let stays = Pair(stays, 0.0).plus(Pair(remainder - tile.exit_remainder(state), 0.0));
                // Going forward, the states that do not move hold nothing.
                let stepped = match dynamics.moves(state) {
                    true => Pair(*high, *low).plus(of(state).times(stays)).times(inverse),
                    false => of(state),
                };
                Pair(*high, *low) = stepped.plus(Pair(weight, 0.0).times(Pair(x.at(state), 0.0)));
            }
            Ok(())
        })?;
        std::mem::swap(&mut sum, &mut next);
    }
    let [high, _] = sum;
    Ok(high)
}

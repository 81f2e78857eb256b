//! Uniformization with vectors of 106 bits, whose rounding does not grow with the steps.
//!
//! With P = I + Q/Λ, the sum of w[k]·x·P^k comes by Horner's rule: h ← h·P + w[k]·x, for k descending.
//! Nothing cancels. Each stop starts from the one before, rounded to doubles.
//!
//! Cost: five vectors, and about λ + 11√λ passes for each reading, which are some ten times as slow as plain steps.

use super::dense::Pair;
use super::weights::{SMALLEST_TAIL, spread};
use super::{Arrival, Dynamics, Estimate, Leg, Moment, Reading, Slack, Task, steps};
use crate::bounds::{add_up, gamma, mul_up, two_sum};
use crate::context::Progress;
use crate::elimination::Wide;
use crate::engine::{Engine, Gathered, Vector};
use crate::error::Result;
use crate::simd::LANES;
use crate::store::{Plain, Sliced, Tile};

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
        let step = Step { dynamics, rate, inverse, weight };
        engine.visit(
            [&sum[0], &sum[1], x],
            next.each_mut(),
            #[inline(always)]
            |tile, gathered, next| {
                step.take(tile, gathered, next);
                Ok(())
            },
        )?;
        std::mem::swap(&mut sum, &mut next);
    }
    let [high, _] = sum;
    Ok(high)
}

/// h ← h·P + weight·x.
struct Step<'a> {
    dynamics: &'a Dynamics<'a>,
    rate: f64,
    inverse: Pair,
    weight: f64,
}

/// The high parts of a slice, and the low parts.
type Pairs = [[f64; LANES]; 2];

impl Step<'_> {
    #[inline(always)]
    fn take(&self, tile: Tile<'_>, [high, low, x]: [Gathered<'_>; 3], [next_high, next_low]: [&mut [f64]; 2]) {
        let slices = next_high.chunks_mut(LANES).zip(next_low.chunks_mut(LANES));
        for (index, (next_high, next_low)) in slices.enumerate() {
            let first = tile.columns().start + (index * LANES) as u64;
            let [mut highs, mut lows] = inflows(tile, index, [high, low]);
            let (mut exits, mut moves) = ([[0.0; LANES]; 2], [false; LANES]);
            for (lane, state) in (first..).take(next_high.len()).enumerate() {
                (exits[0][lane], exits[1][lane]) = (tile.exit_rate(state), tile.exit_remainder(state));
                moves[lane] = self.dynamics.moves(state);
            }
            let [high, low, x] = [high.lanes(first as i64), low.lanes(first as i64), x.lanes(first as i64)];
            for lane in 0..LANES {
                let (own, (stays, remainder)) = (Pair(high[lane], low[lane]), two_sum(self.rate, -exits[0][lane]));
                let stays = Pair(stays, 0.0).plus(Pair(remainder - exits[1][lane], 0.0));
                let stepped = Pair(highs[lane], lows[lane]).plus(own.times(stays)).times(self.inverse);
                // Going forward, the states that do not move hold nothing.
                let stepped = if moves[lane] { stepped } else { own };
                Pair(highs[lane], lows[lane]) = stepped.plus(Pair(self.weight, 0.0).times(Pair(x[lane], 0.0)));
            }
            next_high.copy_from_slice(&highs[..next_high.len()]);
            next_low.copy_from_slice(&lows[..next_low.len()]);
        }
    }
}

/// The flows into one slice of a tile.
#[inline(always)]
fn inflows(tile: Tile<'_>, index: usize, [high, low]: [Gathered<'_>; 2]) -> Pairs {
    let [mut highs, mut lows] = Pairs::default();
    if let Some(Plain { ends, rows, rates, .. }) = tile.plain() {
        for (lane, ends) in ends[index * LANES..].windows(2).take(LANES).enumerate() {
            for (entry, &rate) in (ends[0] as usize..).zip(&rates[ends[0] as usize..ends[1] as usize]) {
                let flow = Pair(high.at(rows.at(entry)), low.at(rows.at(entry))).times(Pair(rate, 0.0));
                Pair(highs[lane], lows[lane]) = Pair(highs[lane], lows[lane]).plus(flow);
            }
        }
        return [highs, lows];
    }
    let Sliced { slices, patterns, groups, offsets, rates, .. } = tile.sliced();
    for group in &groups[patterns[usize::from(slices[index].pattern)].range()] {
        let row = tile.columns().start as i64 + (index * LANES) as i64 + offsets[group.offset()];
        let (high, low, rates) = (high.lanes(row), low.lanes(row), rates[group.rates()].0);
        for lane in 0..LANES {
            let flow = Pair(high[lane], low[lane]).times(Pair(rates[lane], 0.0));
            Pair(highs[lane], lows[lane]) = Pair(highs[lane], lows[lane]).plus(flow);
        }
    }
    [highs, lows]
}

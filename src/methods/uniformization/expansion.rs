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

use super::run::{Ending, Run, SETTLED};
use super::walk::{Walk, exit_rates};
use super::weights::{spread, steps};
use super::{Arrival, Leg, Task};
use crate::engine::Shortcuts;
use crate::error::Result;
use std::sync::Arc;

/// Below this many visits to transitions, a run is too short to be worth guessing about.
const SHORT_RUN: f64 = 2e7;
/// A rate that fails in fewer steps than this is far too low.
const NEAR: f64 = 16.0;

/// What runs have learned about a chain. It affects their cost and their precision, never their proof.
#[derive(Default)]
pub struct Tuning {
    /// Whether drifts below 1 may be tried.
    pub may_cancel: bool,
    /// Whether a run with such a drift has given a result.
    pub cancelled_terms: bool,
    /// A run is given up for a shorter one if its drift takes this many times the steps of its tail.
    pub most_drift: Option<f64>,
    /// Whether the result may well be too small for terms that cancel, which must then save more to be worth trying.
    pub may_be_tiny: bool,
    /// Whether the tolerance rests on the size that the result is known to have.
    pub informed: bool,
    /// The least Λ worth trying. Mass that reaches a faster state is dropped, and counted as missing.
    pub least_rate: f64,
    /// Whether a rate has failed after a good part of the way, which is costly to find out again.
    pub failed_late: bool,
    /// The Λ and the drift of the latest run, and the share of the states in its mean step.
    pub rate: f64,
    pub drift: f64,
    pub share: f64,
    pub shortcuts: Option<Arc<Shortcuts>>,
}

/// Follows the leg step by step. `done` is the span of the progress bar that it covers.
/// Gives nothing if the leg should be shortened.
pub fn expand(task: &Task<'_>, leg: Leg<'_>, tuning: &mut Tuning, done: [f64; 2]) -> Result<Option<Arrival>> {
    let dynamics = task.dynamics;
    let duration = leg.duration();
    let matrix = dynamics.engine.matrix();
    let short = matrix.largest_exit_rate() * duration * (matrix.transitions() as f64) < SHORT_RUN;
    let shortcuts = tuning.shortcuts.take().map_or_else(|| dynamics.engine.shortcuts(), Ok)?;
    tuning.shortcuts = Some(shortcuts.clone());
    let (first, norm) = (leg.start.load(&dynamics)?, leg.start.norm(&dynamics)?.upper);
    let ([at_start, largest], mut first) = (exit_rates(&dynamics, &first)?, Some(first));
    // Any higher rate is valid, and a chain that hardly moves needs one that 1/Λ can hold.
    let largest = largest.max((1e-3 / duration).clamp(1e-307, 1.0));
    // A chain far from equilibrium needs more drift than it does later, so each leg starts afresh.
    let mut least_drift = if tuning.may_cancel && !short { 0.0 } else { 1.0 };
    // The share of the steps of uniformization that a drift must stay below.
    let mut worthwhile = 0.75;
    loop {
        let lowered = at_start.max(tuning.least_rate).max(16.0 / duration);
        let rate = if short || dynamics.backward || 1.15 * lowered > largest { largest } else { lowered };
        let [fewer, plain] = [least_drift, 1.0].map(|drift| steps(drift, rate * duration, leg.tolerance));
        let drift = if fewer < worthwhile * plain { least_drift } else { 1.0 };
        // Nothing cancels in uniformization, so a few more steps resolve much smaller values.
        let tolerance = if drift < 1.0 || tuning.informed { leg.tolerance } else { leg.tolerance * 1e-4 };
        let first = first.take().map_or_else(|| leg.start.load(&dynamics), Ok)?;
        let mut walk = Walk::new(dynamics, first, norm, shortcuts.clone())?;
        let mut run = Run::new(task, Leg { tolerance, ..leg }, rate, drift)?;
        // A chain that bears no drift below 1 circulates, and would do so after a short leg too.
        let mean = rate * duration;
        run.is_trial =
            drift < 1.0 && tuning.most_drift.is_some_and(|most| drift * mean > most * spread(mean, tolerance));
        match run.step_through(&mut walk, done)? {
            Ending::Passed => return Ok(None),
            Ending::TooSlow => {
                // Small increases pay where the rate nearly served, and finding that out cost little.
                let factor = match run.trail.steps() as f64 {
                    ..NEAR => 2.0,
                    taken if taken < fewer.min(plain) / 16.0 => 1.25,
                    _ => 1.5,
                };
                tuning.failed_late |= done[0] > 0.0 || run.trail.steps() as f64 > plain / 16.0;
                tuning.least_rate = factor * rate;
                least_drift = if least_drift < 1.0 { round_up(least_drift / factor) } else { 1.0 };
            }
            Ending::BlewUp => {
                // Terms grow at about the rate by which the drift falls short, though faster at first.
                let more = 1.2 * run.trail.growth();
                // Drift that a start needs passes. This will be needed to the end, and more may be.
                if run.trail.steps() > 2 * SETTLED {
                    worthwhile = if tuning.may_be_tiny && !tuning.cancelled_terms { 0.5 } else { 0.6 };
                }
                let circulates = run.trail.steps() >= SETTLED && drift + more >= 1.0;
                let more = if circulates { more } else { more.min(0.45 * (1.0 - drift)) };
                least_drift = round_up(drift + more.max(0.1 * fewer / mean));
            }
            ending => {
                drop(walk);
                (tuning.rate, tuning.drift, tuning.share) = (rate, drift, run.trail.work / run.trail.steps() as f64);
                tuning.cancelled_terms |= drift < 1.0;
                return run.arrive(ending == Ending::Late).map(Some);
            }
        }
    }
}

/// The next drift that `Weights` takes.
fn round_up(drift: f64) -> f64 {
    ((drift * 1048576.0).ceil() / 1048576.0).min(1.0)
}

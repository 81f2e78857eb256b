//! Proofs about all later times, from the vector v at one time.
//!
//! exp(Qs) keeps order and does not increase norms. So if vQ ≤ b·v + e, the vector stays below
//! exp(bs)·v plus a vector of norm s·‖e‖. And if v ≤ r·π + e for a stationary π, it stays below
//! r·π plus a vector of norm ‖e‖. The same holds from below.

use crate::analysis::Enclosure;
use crate::bounds::{Bounds, ROUNDOFF, add_up, div_up, gamma, mul_up};
use crate::engine::{Max, Sum, Tally, Vector};
use crate::error::Result;
use crate::methods::uniformization::{Dynamics, Estimate, Moment, Reading, Slack, Task, UNDERFLOW};
use serde::{Deserialize, Serialize};

/// After this many mean lifetimes, less than the smallest double is left.
pub const LIFETIMES: f64 = 800.0;

pub struct Forecast<'a> {
    basis: Basis<'a>,
    /// The slack of the basis as a stand-in for the true vector.
    slack: Slack,
}

enum Basis<'a> {
    /// The vector shrinks at the rate `decay` ≥ 0, and absorbing states keep what flows into them.
    /// `departure` has the relative error of this, and its absolute errors per unit of time.
    Trend { vector: &'a Vector, norm: f64, decay: f64, departure: Slack },
    /// The vector stays where it is. `distance` is the absolute error that more steps would shrink.
    Limit { vector: Vector, distance: f64 },
}

impl<'a> Forecast<'a> {
    /// Holds up to `horizon` from now, with the relative error `relative`.
    pub fn by_trend(dynamics: &Dynamics<'_>, now: &'a Estimate, horizon: f64, relative: f64) -> Result<Self> {
        let (engine, vector) = (dynamics.engine, &now.vector);
        let (loss, mass): (Sum, Sum) = engine.product(vector, [], [], |flows, [], []| {
            let mut sums = (Sum::default(), Sum::default());
            for (at, state) in (flows.first..).take(flows.x.len()).enumerate() {
                if flows.x[at] + flows.inflow[at] != 0.0 && flows.exit[at] > 0.0 && dynamics.moves(state) {
                    sums.0.add(flows.exit[at] * flows.x[at] - flows.inflow[at]);
                    sums.1.add(flows.x[at]);
                }
            }
            Ok(sums)
        })?;
        let decay = if dynamics.backward { 0.0 } else { (loss.total() / mass.total()).max(0.0) };
        let margin = relative / horizon.min(LIFETIMES / decay);
        let rounding = gamma(dynamics.engine.product_roundings() + 8);

        let misfit: Misfit = engine.product(vector, [], [], |flows, [], []| {
            let mut misfit = Misfit::default();
            for (at, state) in (flows.first..).take(flows.x.len()).enumerate() {
                let (x, inflow, exit) = (flows.x[at], flows.inflow[at], flows.exit[at]);
                if x + inflow != 0.0 && exit > 0.0 && dynamics.moves(state) {
                    let change = inflow - (exit - decay) * x;
                    let allowed = margin * x - rounding * (inflow + (exit + decay + margin) * x);
                    misfit.add(change - allowed, -change - allowed);
                }
            }
            Ok(misfit)
        })?;
        let underflow = if mass.total() > 0.0 || dynamics.backward { dynamics.underflow() } else { 0.0 };
        let departure = misfit.slack(dynamics, 1.02 * relative + rounding).plus(underflow).over(1.01);
        let norm = now.as_start().norm(dynamics)?.upper;
        Ok(Self { basis: Basis::Trend { vector, norm, decay, departure }, slack: now.slack })
    }

    /// Holds for ever. `limit` encloses a stationary vector.
    pub fn by_limit(dynamics: &Dynamics<'_>, now: &Estimate, limit: &Enclosure, relative: f64) -> Result<Self> {
        let misfit: Misfit =
            dynamics.engine.zip([], [&now.vector, &limit.lower, &limit.upper], |_, [], [x, low, high]| {
                let mut misfit = Misfit::default();
                for ((x, low), high) in x.iter().zip(low).zip(high) {
                    misfit.add(x - (1.0 + relative) * low, (1.0 - relative) * high - x);
                }
                Ok(misfit)
            })?;
        let distance = misfit.slack(dynamics, relative + 4.0 * ROUNDOFF).plus(dynamics.underflow());
        let Estimate { vector, slack } = middle(dynamics, limit, relative / 2.0)?;
        // A limit that met its precision is as close as more steps can come.
        let floor = if limit.shortfall.is_none() { 2.0 * slack.absolute() } else { 0.0 };
        let basis = Basis::Limit { vector, distance: distance.absolute() - floor };
        Ok(Self { basis, slack: slack.after(distance, 1.0).after(now.slack, 1.0) })
    }

    /// The absolute error that forecasting adds, at `duration` from now.
    pub fn own_error(&self, duration: f64) -> f64 {
        match self.basis {
            Basis::Trend { decay, departure, .. } => mul_up(departure.absolute(), lifetime(decay, duration)),
            Basis::Limit { distance, .. } => distance,
        }
    }

    /// About how fast the vector still changes.
    pub fn unrest(&self) -> f64 {
        match self.basis {
            Basis::Trend { norm, decay, departure, .. } => departure.absolute() + decay * norm,
            Basis::Limit { .. } => 0.0,
        }
    }

    pub fn moment(&self, task: &Task<'_>, duration: Bounds) -> Result<Moment> {
        let (engine, backward) = (task.dynamics.engine, task.dynamics.backward);
        let (vector, norm, decay, departure, absorbs) = match &self.basis {
            &Basis::Trend { vector, norm, decay, departure } => (vector, norm, decay, departure, !backward),
            Basis::Limit { vector, .. } => (vector, 0.0, 0.0, Slack::NONE, false),
        };
        let [left, once, twice] = decay_integrals(decay, duration);
        let spread = |bounds: Bounds| if bounds.is_exact() { 0.0 } else { div_up(bounds.error(), bounds.value) };
        let (left, vanished) = if left.lower > 1e-305 { (left, 0.0) } else { (Bounds::default(), left.upper) };
        let twice = if decay > 0.0 || twice.upper.is_finite() { twice } else { Bounds::exact(f64::MAX) };
        let scaling = [left, once, twice, duration].into_iter().map(spread).fold(0.0, f64::max) + gamma(4);
        let underflow =
            mul_up(task.dynamics.underflow(), if absorbs && decay > 0.0 { once.upper.max(1.0) } else { 1.0 });
        let vanished = mul_up(2.0 * vanished + UNDERFLOW, norm);
        let own = Slack::new(scaling, 0.0, 0.0).after(departure.over(lifetime(decay, duration.upper)), 1.0);
        let own = own.plus(add_up(vanished, underflow));

        // A state gets `moving` times its value, or if it absorbs, `kept` times that and `gained` times its inflow.
        let scaled = |moving: f64, kept: f64, gained: f64| -> Result<Vector> {
            let mut result = engine.vector()?;
            engine.product(vector, [&mut result], [], |flows, [out], []| {
                for (at, out) in out.iter_mut().enumerate() {
                    let absorbing = absorbs && flows.exit[at] == 0.0 && task.dynamics.moves(flows.first + at as u64);
                    *out =
                        if absorbing { kept * flows.x[at] + gained * flows.inflow[at] } else { moving * flows.x[at] };
                }
                Ok(())
            })?;
            Ok(result)
        };
        let slack = own.after(self.slack, 1.0);
        let instant = || Ok(Estimate { vector: scaled(left.value, 1.0, once.value)?, slack });
        let integral = || {
            let vector = scaled(once.value, duration.value, twice.value)?;
            Ok(Estimate { vector, slack: slack.over(duration.upper).plus(underflow) })
        };
        Ok(Moment {
            instant: task.needs(Reading::Instant).then(instant).transpose()?,
            integral: task.needs(Reading::Cumulative).then(integral).transpose()?,
            exits: slack.plus(mul_up(underflow, engine.matrix().largest_exit_rate())),
        })
    }
}

/// The middle of an enclosure of non-negative values, most of which meet the precision `relative`.
pub fn middle(dynamics: &Dynamics<'_>, enclosure: &Enclosure, relative: f64) -> Result<Estimate> {
    let engine = dynamics.engine;
    let mut vector = engine.vector()?;
    let relative = 1.01 * relative;
    let misfit: Misfit = engine.zip([&mut vector], [&enclosure.lower, &enclosure.upper], |_, [out], [low, high]| {
        let mut misfit = Misfit::default();
        for ((out, &low), &high) in out.iter_mut().zip(low).zip(high) {
            *out = low.midpoint(high).clamp(0.0, f64::MAX);
            misfit.add(high - (1.0 + relative) * *out, (1.0 - relative) * *out - low);
        }
        Ok(misfit)
    })?;
    Ok(Estimate { vector, slack: misfit.slack(dynamics, relative + 4.0 * ROUNDOFF).plus(dynamics.underflow()) })
}

/// Both norms of the amounts by which a vector lies above one bound and below another.
#[derive(Default, Serialize, Deserialize)]
struct Misfit {
    above: (Sum, Max),
    below: (Sum, Max),
}

impl Misfit {
    #[inline]
    fn add(&mut self, above: f64, below: f64) {
        for (norms, amount) in [(&mut self.above, above), (&mut self.below, below)] {
            if amount > 0.0 || amount.is_nan() {
                norms.0.add(amount);
                norms.1.merge(Max(amount));
            }
        }
    }

    fn slack(&self, dynamics: &Dynamics<'_>, relative: f64) -> Slack {
        let norm = |(sum, largest): (Sum, Max)| {
            let norm = if dynamics.backward { largest.0.max(0.0) } else { sum.total() };
            if largest.0.is_nan() { f64::INFINITY } else { mul_up(norm, 1.0 + gamma(8)) }
        };
        Slack::new(relative, norm(self.below), norm(self.above))
    }
}

impl Tally for Misfit {
    fn merge(&mut self, later: Self) {
        self.above.merge(later.above);
        self.below.merge(later.below);
    }
}

/// At least the integral of exp(−decay·s) up to `duration`.
fn lifetime(decay: f64, duration: f64) -> f64 {
    duration.min(div_up(1.0, decay))
}

/// exp(−decay·s) at s = `duration`, its integral from 0, and the integral of that.
pub fn decay_integrals(decay: f64, duration: Bounds) -> [Bounds; 3] {
    let [one, half] = [1.0, 0.5].map(Bounds::exact);
    let (mut span, mut doublings) = (duration, 0);
    while decay * span.upper > 0.5 {
        (span, doublings) = (span * half, doublings + 1);
    }
    // Horner's rule on Σ z^k / (k + 2)!, where each remainder lies between 0 and 1.
    let z = Bounds::exact(-decay) * span;
    let second =
        (3..24).rev().fold(Bounds::between(0.0, 1.0), |rest, k| one + z * rest / Bounds::exact(k.into())) * half;
    let first = one + z * second;
    let [mut left, mut once, mut twice] = [one + z * first, span * first, span * span * second];
    for _ in 0..doublings {
        (twice, once) = (twice + span * once + left * twice, once + left * once);
        (left, span) = (left * left, span + span);
    }
    [left, once, twice]
}

//! The way to the last time. A long way goes in legs that grow, and ends early once the rest can
//! be forecast with proof.

use super::drain::Drain;
use super::effort::Effort;
use super::forecast::Forecast;
use super::measures::within_time;
use crate::analysis::Enclosure;
use crate::bounds::{Bounds, gamma, mul_up};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::methods::uniformization::{
    Arrival, Estimate, Leg, Probe, Reading, Slack, Snapshot, Start, Task, can_compensate, compensate, expand, square,
    squaring_cost, steps,
};

/// Λt up to which a run goes in one leg.
pub const ONE_LEG: f64 = 8192.0;
/// What a leg remembers grows with its steps.
const MOST_STEPS: f64 = 262_144.0;
/// Λt of the first leg that squares, and of the last: 2^50 and 2^80.
const SQUARED_LEGS: [f64; 2] = [1.125899906842624e15, 1.2089258196146292e24];

/// Encloses the vector that the chain tends to, given a relative precision and the size below
/// which entries need not meet it.
pub type Limit<'a> = &'a dyn Fn(f64, f64) -> Result<Enclosure>;

/// Whether squaring takes no more than some seconds.
fn squaring_is_affordable(engine: &Engine) -> bool {
    squaring_cost(engine, 1e6).is_some_and(|nanoseconds| nanoseconds < 2e10)
}

/// A snapshot at each of `times`, which are positive and ascend.
pub fn follow(
    task: &Task<'_>,
    origin: Start<'_>,
    times: &[f64],
    limit: Option<Limit<'_>>,
    effort: &mut Effort,
) -> Result<Vec<Snapshot>> {
    let Some(&last) = times.last() else { return Ok(Vec::new()) };
    // Going backward, the norm is that of the measure, and allowances are relative to it.
    let norm = origin.slack().apply(origin.norm(&task.dynamics)?, 1.0).upper;
    let allowance = effort.allowance * if task.dynamics.backward { norm } else { 1.0 };
    let mut way = Way { task, last, now: 0.0, steps: 0.0, norm, allowance, past: None, limit, enclosure: None };
    let engine = task.dynamics.engine;
    let can_square = squaring_is_affordable(engine);
    let compensates = !can_square && way.rounds(last, effort) && can_compensate(engine, norm, last);
    effort.can_round_less |= can_square || compensates;
    if compensates && effort.exacting {
        let leg = Leg { start: origin, stops: times, continues: false, tolerance: allowance };
        if let Some(arrival) = within_time(compensate(task, leg), effort)? {
            return Ok(arrival.snapshots);
        }
    }
    let mut snapshots = Vec::with_capacity(times.len());
    let mut reached: Option<Estimate> = None;

    while snapshots.len() < times.len() {
        let pending = &times[snapshots.len()..];
        let forecast = match &reached {
            Some(reached) if !effort.late => way.forecast(reached, pending, effort)?,
            _ => None,
        };
        let found = match forecast {
            Some(found) => found,
            None if effort.late || (effort.squared && way.now * way.rate(effort, true) > SQUARED_LEGS[1]) => {
                pending.iter().map(|&time| way.unknown(time)).collect::<Result<_>>()?
            }
            None => {
                let start = reached.as_ref().map_or(origin, Estimate::as_start);
                let Some(arrival) = way.advance(start, pending, effort)? else { continue };
                reached = arrival.end;
                snapshots.extend(arrival.snapshots);
                continue;
            }
        };
        for snapshot in found {
            snapshots.push(way.since_origin(snapshot)?);
        }
    }
    Ok(snapshots)
}

struct Way<'a> {
    task: &'a Task<'a>,
    last: f64,
    /// Has few significant bits, so that the times within the next leg subtract exactly.
    now: f64,
    /// About how many have been taken.
    steps: f64,
    /// At least the norm of the true vector, at any time.
    norm: f64,
    allowance: f64,
    /// The snapshot at `now`.
    past: Option<Snapshot>,
    limit: Option<Limit<'a>>,
    enclosure: Option<Enclosure>,
}

impl Way<'_> {
    fn rate(&self, effort: &Effort, squaring: bool) -> f64 {
        let learned = self.steps > 0.0 && !squaring;
        if learned { effort.tuning.rate } else { self.task.dynamics.engine.matrix().largest_exit_rate() }
    }

    fn steps_for(&self, duration: f64, effort: &Effort) -> f64 {
        let drift = if effort.tuning.may_cancel && self.steps > 0.0 { effort.tuning.drift } else { 1.0 };
        steps(drift, self.rate(effort, false) * duration, effort.allowance)
    }

    /// Whether the rounding of steps over this time comes near the precision.
    fn rounds(&self, duration: f64, effort: &Effort) -> bool {
        let roundings = 2 * self.task.dynamics.engine.product_roundings() + 16;
        steps(1.0, self.rate(effort, false) * duration, effort.allowance) * gamma(roundings) > effort.precision / 8.0
    }

    /// Where the next leg ends, and whether it squares.
    fn plan(&self, effort: &mut Effort) -> (f64, bool) {
        let dynamics = &self.task.dynamics;
        let (engine, rest, rate) = (dynamics.engine, self.last - self.now, self.rate(effort, false));

        // The errors of terms that cancel grow with Λt, and only a known limit can forecast from them.
        let bearable = effort.precision / 64.0 / gamma(2 * dynamics.engine.product_roundings() + 16);
        let horizon = if self.limit.is_some() { (16.0 * self.now).min(self.last) } else { self.last };
        effort.tuning.may_cancel &= !dynamics.backward && rate * horizon <= bearable;
        let growth = if effort.tuning.may_cancel && effort.tuning.drift < 1.0 { 3.0 } else { 1.0 };
        let mut length = if self.now == 0.0 { power_of_two(ONE_LEG / 4.0 / rate) } else { growth * self.now };
        let whole = rest * rate <= ONE_LEG || self.steps_for(rest, effort) <= 2.0 * self.steps_for(length, effort);
        let mut end = if whole { self.last } else { self.now + length };
        while self.steps_for(end - self.now, effort) > MOST_STEPS {
            length /= 2.0;
            end = self.now + length;
        }

        // Stepping may end early, so it goes on until it has cost half as much as squaring would.
        let step_cost = 300.0 + (engine.matrix().transitions() + engine.states()) as f64;
        let stepping = self.steps_for(rest, effort).min(2.0 * (self.steps + self.steps_for(end - self.now, effort)));
        let fastest = self.rate(effort, true);
        let cost = squaring_cost(engine, (fastest * rest).min(SQUARED_LEGS[0]));
        let preferred = effort.exacting && squaring_is_affordable(engine);
        if cost.is_some_and(|cost| preferred || (effort.squared && self.now > 0.0) || cost < stepping * step_cost) {
            return (power_of_two((SQUARED_LEGS[0] / fastest).max(self.now * 1024.0)).min(self.last), true);
        }
        (end, false)
    }

    /// Goes one leg, and gives the snapshots of the pending times within it, unless time ran out.
    fn advance(&mut self, start: Start<'_>, pending: &[f64], effort: &mut Effort) -> Result<Option<Arrival>> {
        let (mut end, squaring) = self.plan(effort);
        effort.tuning.may_shorten = self.now == 0.0;
        let mut arrival = loop {
            let continues = end < self.last;
            let within = pending.iter().copied().take_while(|&time| time <= end);
            let stops: Vec<f64> = within.chain(continues.then_some(end)).map(|time| time - self.now).collect();
            // Each of many legs gets its share of the allowance.
            let legs = if self.now == 0.0 && !continues { 1.0 } else { 16.0 + self.steps / 1e4 };
            let leg = Leg { start, stops: &stops, continues, tolerance: self.allowance / legs };
            if squaring {
                effort.squared = true;
                let Some(arrival) = within_time(square(self.task, leg), effort)? else { return Ok(None) };
                break arrival;
            }
            let done = [self.now, end].map(|time| time / self.last);
            if let Some(arrival) = expand(self.task, leg, &mut effort.tuning, done)? {
                self.steps += steps(effort.tuning.drift, effort.tuning.rate * (end - self.now), effort.allowance);
                break arrival;
            }
            // A chain far from equilibrium needs more drift than it does later.
            end = self.now + power_of_two((end - self.now) / 8.0);
            effort.tuning.may_shorten = false;
        };
        let continues = end < self.last;
        effort.late |= arrival.late;
        arrival.snapshots =
            arrival.snapshots.into_iter().map(|found| self.since_origin(found)).collect::<Result<_>>()?;
        if continues {
            self.past = arrival.snapshots.pop();
            self.now = end;
        }
        Ok(Some(arrival))
    }

    /// Adds what was accumulated before `now`.
    fn since_origin(&self, mut snapshot: Snapshot) -> Result<Snapshot> {
        let Some(past) = &self.past else { return Ok(snapshot) };
        for ((probe, parts), before) in self.task.probes.iter().zip(&mut snapshot.parts).zip(&past.parts) {
            if probe.reading() == Reading::Cumulative {
                *parts = [parts[0] + before[0], parts[1] + before[1]];
            }
        }
        if let (Some(Reading::Cumulative), Some(kept), Some(before)) = (self.task.keep, &mut snapshot.kept, &past.kept)
        {
            kept.add(self.task.dynamics.engine, before)?;
        }
        Ok(snapshot)
    }

    /// The snapshots of all pending times, if they can be proved from the vector at `now`.
    fn forecast(&mut self, reached: &Estimate, pending: &[f64], effort: &Effort) -> Result<Option<Vec<Snapshot>>> {
        let dynamics = &self.task.dynamics;
        let (rest, relative) = (self.last - self.now, effort.precision / 4.0);
        let bearable = self.allowance + 2.0 * reached.slack.absolute();
        let mut forecast = Forecast::by_trend(dynamics, reached, rest.next_up(), relative)?;
        let calm = forecast.unrest() <= self.norm * (1e-3 / self.now).max(1e-12 * self.rate(effort, true));

        if forecast.own_error(rest) > bearable {
            let far = self.steps_for(rest, effort) > 4.0 * self.steps;
            if calm
                && far
                && let Some(found) = self.drain(reached, pending, effort)?
            {
                return Ok(Some(found));
            }
            if let Some(limit) = self.limit.filter(|_| calm && far && self.enclosure.is_none()) {
                let smallest = self.allowance / dynamics.engine.states() as f64 / 4.0;
                match dynamics.engine.together(|| limit(relative / 2.0, smallest)) {
                    Err(Error::TimeLimit | Error::Resources(_)) => self.limit = None,
                    enclosure => self.enclosure = Some(enclosure?),
                }
            }
            let Some(enclosure) = &self.enclosure else { return Ok(None) };
            forecast = Forecast::by_limit(dynamics, reached, enclosure, relative)?;
            if forecast.own_error(rest) > bearable {
                return Ok(None);
            }
        }
        let snapshot = |&time: &f64| {
            dynamics.engine.context().check_cancelled()?;
            let moment = forecast.moment(self.task, Bounds::exact(time) - Bounds::exact(self.now))?;
            Ok(moment.snapshot(self.task, false)?.0)
        };
        pending.iter().map(snapshot).collect::<Result<_>>().map(Some)
    }

    /// The same, for a slow leak.
    fn drain(&self, reached: &Estimate, pending: &[f64], effort: &Effort) -> Result<Option<Vec<Snapshot>>> {
        let (engine, rest) = (self.task.dynamics.engine, self.last - self.now);
        // Up to here the trend shows above rounding, and is both cheaper and sharper.
        let Some(moving) = Drain::moving(self.task).filter(|_| self.rounds(rest, effort)) else { return Ok(None) };
        let precision = (self.allowance / 8.0).max(1e-12);
        let drain = match engine.together(|| Drain::new(self.task, moving, reached, rest, precision)) {
            Err(Error::TimeLimit | Error::Resources(_)) => None,
            drain => drain?,
        };
        let bearable = self.allowance + 8.0 * reached.slack.absolute();
        // A chain that can be squared has a sharper way on.
        let is_final = |drain: &Drain| !squaring_is_affordable(engine) && drain.error <= 2.0 * drain.floor + 1e-13;
        let Some(drain) = drain.filter(|drain| drain.error <= bearable || is_final(drain)) else { return Ok(None) };
        let snapshot =
            |&time: &f64| drain.snapshot(self.task, Bounds::exact(time) - Bounds::exact(self.now), self.norm);
        Ok(Some(pending.iter().map(snapshot).collect()))
    }

    /// What holds at a time that was not reached.
    fn unknown(&self, time: f64) -> Result<Snapshot> {
        let slack = |reading| {
            let span = if reading == Reading::Cumulative { (time - self.now).next_up() } else { 1.0 };
            Slack::new(0.0, 0.0, mul_up(self.norm, span))
        };
        let parts = |probe: &Probe<'_>| {
            let reading = if let Probe::Expectation(_, reading) = probe { *reading } else { Reading::Instant };
            probe.tops().map(|top| slack(reading).apply(Bounds::default(), top))
        };
        let zeros = |reading| Ok(Estimate { vector: self.task.dynamics.engine.vector()?, slack: slack(reading) });
        Ok(Snapshot {
            parts: self.task.probes.iter().map(parts).collect(),
            kept: self.task.keep.map(zeros).transpose()?,
        })
    }
}

/// The largest power of two up to a positive number.
fn power_of_two(number: f64) -> f64 {
    f64::from_bits(number.to_bits() >> 52 << 52)
}

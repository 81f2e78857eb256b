//! The legs of a long way: how long each is, and which method takes it.

use super::effort::Effort;
use super::measures::within_time;
use crate::bounds::{Bounds, gamma, mul_up};
use crate::engine::Engine;
use crate::error::Result;
use crate::methods::uniformization::{
    Arrival, Estimate, Leg, Log, Parts, Probe, Reading, Slack, Snapshot, Start, Task, expand, square, squaring_cost,
    steps,
};

/// Λt up to which a run goes in one leg.
pub const ONE_LEG: f64 = 8192.0;
/// What a leg remembers grows with its steps.
const MOST_STEPS: f64 = 65_536.0;
/// Λt of the first leg that squares, and of the last: 2^50 and 2^80.
const SQUARED_LEGS: [f64; 2] = [1.125899906842624e15, 1.2089258196146292e24];

pub struct Way<'a> {
    pub task: &'a Task<'a>,
    last: f64,
    /// How many times are asked for.
    stops: usize,
    /// Has few significant bits, so that the times within the next leg subtract exactly.
    pub now: f64,
    /// About how many have been taken.
    pub steps: f64,
    /// At least the norm of the true vector, at any time.
    pub norm: f64,
    pub allowance: f64,
    /// Whether squaring takes no more than some seconds.
    pub can_square: bool,
    /// Whether a forecast may end the way even after terms have cancelled.
    bears_noise: bool,
    /// The snapshot at `now`.
    past: Option<Snapshot>,
}

/// A leg that can be read at any time within it.
pub struct Stretch {
    start: f64,
    before: Vec<Parts>,
    log: Log,
}

impl Stretch {
    pub fn parts(&self, task: &Task<'_>, time: f64) -> Vec<Parts> {
        let mut parts = self.log.parts(task, time - self.start);
        accumulate(task, &mut parts, &self.before);
        parts
    }
}

impl<'a> Way<'a> {
    pub fn new(
        task: &'a Task<'a>,
        origin: Start<'_>,
        (last, stops): (f64, usize),
        bears_noise: bool,
        effort: &Effort,
    ) -> Result<Self> {
        // Going backward, the norm is that of the measure, and allowances are relative to it.
        let norm = origin.slack().apply(origin.norm(&task.dynamics)?, 1.0).upper;
        let allowance = effort.allowance * if task.dynamics.backward { norm } else { 1.0 };
        let can_square = squaring_cost(task.dynamics.engine, 1e6, stops).is_some_and(|nanoseconds| nanoseconds < 2e10);
        Ok(Self { task, last, stops, now: 0.0, steps: 0.0, norm, allowance, can_square, bears_noise, past: None })
    }

    pub fn engine(&self) -> &'a Engine {
        self.task.dynamics.engine
    }

    pub fn rest(&self) -> f64 {
        self.last - self.now
    }

    fn fastest(&self) -> f64 {
        self.engine().matrix().largest_exit_rate()
    }

    fn rate(&self, effort: &Effort) -> f64 {
        if self.steps > 0.0 { effort.tuning.rate } else { self.fastest() }
    }

    pub fn steps_for(&self, duration: f64, effort: &Effort) -> f64 {
        let drift = if effort.tuning.may_cancel && self.steps > 0.0 { effort.tuning.drift } else { 1.0 };
        steps(drift, self.rate(effort) * duration, effort.allowance)
    }

    /// Whether the rounding of steps over this time comes near the precision.
    pub fn rounds(&self, duration: f64, effort: &Effort) -> bool {
        let roundings = 2 * self.engine().product_roundings() + 16;
        steps(1.0, self.rate(effort) * duration, effort.allowance) * gamma(roundings) > effort.precision / 8.0
    }

    /// Whether no further leg can give anything.
    pub fn is_spent(&self, effort: &Effort) -> bool {
        effort.late || (effort.squared && self.now * self.fastest() > SQUARED_LEGS[1])
    }

    /// Where the next leg ends, if it takes steps.
    fn next_end(&self, effort: &Effort) -> f64 {
        let (rest, rate) = (self.rest(), self.rate(effort));
        // A longer leg pays while its tail takes a good part of its steps.
        let pays = |share: f64| {
            self.steps_for(2.0 * share * self.now, effort) < 1.7 * self.steps_for(share * self.now, effort)
        };
        let mut length = match self.now {
            0.0 => power_of_two(ONE_LEG / 4.0 / rate),
            _ if pays(1.5) => 3.0 * self.now,
            _ if pays(0.25) => self.now,
            _ => power_of_two(self.now / 2.0),
        };
        let whole = rest * rate <= ONE_LEG || self.steps_for(rest, effort) <= 2.0 * self.steps_for(length, effort);
        let mut end = if whole { self.last } else { self.now + length };
        while self.steps_for(end - self.now, effort) > MOST_STEPS {
            length /= 2.0;
            end = self.now + length;
        }
        end
    }

    /// Where the next leg ends, and whether it squares.
    fn plan(&self, effort: &mut Effort) -> (f64, bool) {
        let (engine, rest, rate) = (self.engine(), self.rest(), self.rate(effort));
        // The errors of terms that cancel grow with Λt.
        let bearable = effort.precision / 64.0 / gamma(engine.product_roundings() + 9);
        let horizon = if self.bears_noise { self.next_end(effort) } else { self.last };
        effort.tuning.may_cancel &= !self.task.dynamics.backward && rate * horizon <= bearable;
        let end = self.next_end(effort);

        // Stepping may end early, so it goes on until it has cost half as much as squaring would.
        let step_cost = 300.0 + (engine.matrix().transitions() + engine.states()) as f64;
        let stepping = self.steps_for(rest, effort).min(2.0 * (self.steps + self.steps_for(end - self.now, effort)));
        let weighing = 400.0 * self.stops as f64 * steps(0.0, rate * (end - self.now), effort.allowance);
        let cost = squaring_cost(engine, (self.fastest() * rest).min(SQUARED_LEGS[0]), self.stops);
        let preferred = effort.exacting && self.can_square;
        if cost.is_some_and(|cost| {
            preferred || (effort.squared && self.now > 0.0) || cost < stepping * step_cost + weighing
        }) {
            return (power_of_two((SQUARED_LEGS[0] / self.fastest()).max(self.now * 1024.0)).min(self.last), true);
        }
        (end, false)
    }

    /// Goes one leg, and gives the snapshots of the pending times within it, unless time ran out.
    pub fn advance(&mut self, start: Start<'_>, pending: &[f64], effort: &mut Effort) -> Result<Option<Arrival>> {
        let (end, squaring) = self.plan(effort);
        let arrival = if squaring {
            effort.squared = true;
            let stops = self.stops_up_to(end, pending);
            within_time(square(self.task, self.leg(start, &stops, end)), effort)?.map(|arrival| (arrival, end))
        } else {
            Some(self.expand(start, (pending, end), false, effort)?)
        };
        arrival.map(|(arrival, end)| self.arrive(arrival, end, effort)).transpose()
    }

    /// Goes one leg unless it should be squared, and also gives the vector at its end if the way goes on.
    pub fn advance_logged(
        &mut self,
        start: Start<'_>,
        effort: &mut Effort,
    ) -> Result<Option<(Stretch, Option<Estimate>)>> {
        let (end, false) = self.plan(effort) else { return Ok(None) };
        let (now, before) = (self.now, self.past.as_ref().map(|past| past.parts.clone()).unwrap_or_default());
        let (arrival, end) = self.expand(start, (&[self.last], end), true, effort)?;
        let Arrival { log, end, .. } = self.arrive(arrival, end, effort)?;
        Ok(log.map(|log| (Stretch { start: now, before, log }, end)))
    }

    /// The pending times up to `end`, and `end` itself if the way goes on, counted from now.
    fn stops_up_to(&self, end: f64, pending: &[f64]) -> Vec<f64> {
        let within = pending.iter().copied().take_while(|&time| time <= end);
        within.chain((end < self.last).then_some(end)).map(|time| time - self.now).collect()
    }

    fn leg<'b>(&self, start: Start<'b>, stops: &'b [f64], end: f64) -> Leg<'b> {
        // Each of many legs gets its share of the allowance.
        let legs = if self.now == 0.0 && end == self.last { 1.0 } else { 16.0 + self.steps / 1e4 };
        Leg { start, stops, beyond: self.last - end, logged: false, tolerance: self.allowance / legs }
    }

    /// Also gives where the leg ended, which may be before `end`.
    fn expand(
        &mut self,
        start: Start<'_>,
        (pending, mut end): (&[f64], f64),
        logged: bool,
        effort: &mut Effort,
    ) -> Result<(Arrival, f64)> {
        // A later leg is long only if the one before it needed little drift.
        effort.tuning.most_drift = if self.now == 0.0 { Some(4.0) } else { (end > 3.0 * self.now).then_some(1.5) };
        loop {
            let (stops, done) = (self.stops_up_to(end, pending), [self.now, end].map(|time| time / self.last));
            let leg = Leg { logged, ..self.leg(start, &stops, end) };
            if let Some(arrival) = expand(self.task, leg, &mut effort.tuning, done)? {
                self.steps += steps(effort.tuning.drift, effort.tuning.rate * leg.duration(), effort.allowance);
                return Ok((arrival, end));
            }
            // A chain far from equilibrium needs more drift than it does later.
            end = self.now + power_of_two(((end - self.now) / 8.0).max(self.now));
            effort.tuning.most_drift = None;
        }
    }

    fn arrive(&mut self, mut arrival: Arrival, end: f64, effort: &mut Effort) -> Result<Arrival> {
        effort.late |= arrival.late;
        arrival.snapshots =
            arrival.snapshots.into_iter().map(|found| self.since_origin(found)).collect::<Result<_>>()?;
        if end < self.last {
            self.past = arrival.snapshots.pop();
        }
        self.now = end;
        Ok(arrival)
    }

    /// Adds what was accumulated before `now`.
    pub fn since_origin(&self, mut snapshot: Snapshot) -> Result<Snapshot> {
        let Some(past) = &self.past else { return Ok(snapshot) };
        accumulate(self.task, &mut snapshot.parts, &past.parts);
        if let (Some(Reading::Cumulative), Some(kept), Some(before)) = (self.task.keep, &mut snapshot.kept, &past.kept)
        {
            kept.add(self.engine(), before)?;
        }
        Ok(snapshot)
    }

    /// What holds at a time that was not reached.
    pub fn unknown(&self, time: f64) -> Result<Snapshot> {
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

fn accumulate(task: &Task<'_>, parts: &mut [Parts], before: &[Parts]) {
    for ((probe, parts), before) in task.probes.iter().zip(parts).zip(before) {
        if probe.reading() == Reading::Cumulative {
            *parts = [parts[0] + before[0], parts[1] + before[1]];
        }
    }
}

/// The largest power of two up to a positive number.
fn power_of_two(number: f64) -> f64 {
    f64::from_bits(number.to_bits() >> 52 << 52)
}

//! One run of an expansion, at one rate and drift: its steps, its sums, and when it ends.

use super::trail::{Trail, weight};
use super::walk::{Coefficients, Walk};
use super::{Arrival, Dynamics, Estimate, Leg, Moment, Parts, Probe, Reading, Slack, Task, Weights, steps};
use crate::bounds::Bounds;
use crate::context::{Progress, Reservation};
use crate::engine::{Gauge, Resumable, Vector};
use crate::error::Result;
use crate::states::StateFunction;

/// So many steps repay some preparation.
const LONG_RUN: f64 = 300.0;
/// A term this many times as large as the start shows that the drift is too low.
const BLOW_UP: f64 = 100.0;
/// After this many steps, terms grow at their final pace.
pub const SETTLED: usize = 32;

#[derive(Clone, Copy, PartialEq)]
pub enum Ending {
    Complete,
    Late,
    /// Too much mass reached states that are faster than the rate.
    TooSlow,
    BlewUp,
    /// A trial has shown that its drift serves.
    Passed,
}

/// The weighted sum of the vectors, for one stop and one reading.
struct Total {
    stop: usize,
    reading: Reading,
    weights: Weights,
    vector: Vector,
}

pub struct Run<'a> {
    task: &'a Task<'a>,
    leg: Leg<'a>,
    /// The weights of the last stop.
    last: Weights,
    totals: Vec<Total>,
    /// The probes that are read at each step that matters. The others are read from `totals`.
    watched: Vec<usize>,
    pub trail: Trail,
    /// Whether it is given up for a shorter one once its drift has held for a while.
    pub is_trial: bool,
    held: Reservation,
}

impl<'a> Run<'a> {
    pub fn new(task: &'a Task<'a>, leg: Leg<'a>, rate: f64, drift: f64) -> Result<Self> {
        let engine = task.dynamics.engine;
        let stops = leg.stops.len();
        let weights = |stop: usize| weights_for(leg.stops[stop], leg.tolerance, rate, drift);
        let last = weights(stops - 1);

        // One sum of vectors serves all probes of a stop, but many stops are cheaper read step by step.
        let summed = |reading| {
            let probes = task.probes.iter().filter(|probe| matches!(probe, Probe::Expectation(_, r) if *r == reading));
            let is_cheaper = !leg.logged && stops <= probes.clone().count() && stops <= engine.vectors_in_memory();
            task.keep == Some(reading) || is_cheaper || probes.clone().any(|probe| probe.gauge().is_none())
        };
        let readings = [Reading::Instant, Reading::Cumulative].map(|reading| (reading, summed(reading)));
        let mut totals = Vec::new();
        for stop in 0..stops {
            for (reading, summed) in readings {
                if summed || (leg.continues() && stop + 1 == stops && reading == Reading::Instant) {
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
        let first_watched = if from_start || leg.logged || watched.is_empty() { 0 } else { weights(0).window().start };

        let terms = last.window().end + 3;
        let bytes = 16 * (terms * (1 + watched.len()) + last.window().len() * (6 + totals.len()));
        let held = engine.context().memory.reserve(bytes as u64, "the steps of a transient analysis")?;
        let trail = Trail::new(rate, drift, first_watched, watched.len(), terms);
        Ok(Self { task, leg, last, totals, watched, trail, is_trial: false, held })
    }

    /// The run's record among the checkpoints. Its key covers all that the steps depend on.
    fn record(&self, walk: &Walk<'_>) -> Result<Resumable<'a>> {
        let Dynamics { engine, moving, backward } = self.task.dynamics;
        let start = |first, out: &mut [f64]| engine.read(walk.iterates.current(), first, out);
        let mut functions: Vec<&dyn StateFunction> = vec![&start];
        functions.extend(moving.map(|set| set as &dyn StateFunction));
        let mut kinds = Vec::new();
        for probe in self.watched.iter().map(|&index| &self.task.probes[index]) {
            match probe {
                Probe::Expectation(values, _) => functions.push(values.function),
                Probe::Exits(sets) => functions.extend(sets.map(|set| set as &dyn StateFunction)),
            }
            kinds.push((matches!(probe, Probe::Expectation(values, _) if values.indicator), probe.tops()));
        }
        let functions = if engine.context().checkpoint.is_some() { &functions[..] } else { &[] };
        let digests = functions.iter().map(|function| engine.digest(*function)).collect::<Result<Vec<_>>>()?;
        Ok(engine.resumable(|| {
            let totals: Vec<_> = self.totals.iter().map(|total| (total.stop, total.reading as u8)).collect();
            let Leg { stops, beyond, tolerance, .. } = self.leg;
            ("series", backward, stops, beyond, tolerance, &self.trail, totals, kinds, digests)
        }))
    }

    fn vectors<'v>(&'v self, walk: &'v Walk<'_>) -> Vec<&'v Vector> {
        walk.iterates.vectors().iter().chain(self.totals.iter().map(|total| &total.vector)).collect()
    }

    pub fn step_through(&mut self, walk: &mut Walk<'_>, done: [f64; 2]) -> Result<Ending> {
        let engine = self.task.dynamics.engine;
        let context = engine.context();
        let Trail { rate, drift, .. } = self.trail;
        let (p, q) = ((1.0 + drift) / 2.0, (1.0 - drift) / 2.0);
        let mean = rate * self.leg.duration();
        let (tolerance, expected) = (self.leg.tolerance / 2.0, steps(drift, mean, self.leg.tolerance));
        let watched: Vec<Gauge<'_>> = self.watched.iter().filter_map(|&at| self.task.probes[at].gauge()).collect();
        let steps_per_report = 3 * (70_000 / (engine.matrix().transitions() as usize + 200)).max(1);
        let is_long = expected > LONG_RUN;
        // A trend carries what the last steps drop far beyond the leg.
        let has_trend = drift == 1.0 && self.leg.continues();
        let droppable = if has_trend { tolerance / (1.0 + self.leg.beyond / self.leg.duration()) } else { tolerance };

        self.trail.norms.push(walk.norm);
        let record = self.record(walk)?;
        if context.checkpoint.is_some() {
            let totals = self.totals.iter_mut().map(|total| &mut total.vector);
            let restore = |iterates: &mut [Vector; 2]| {
                record.restore(&mut iterates.iter_mut().chain(totals.map(|vector| &mut *vector)).collect::<Vec<_>>())
            };
            if let Some(trail) = walk.iterates.rewrite(engine, restore)? {
                self.trail = trail;
            }
        }

        let resumed_at = self.trail.steps();
        for k in resumed_at.. {
            if k % 3 == 0 && k > 0 {
                if let Some(ending) = self.ending(tolerance) {
                    if ending == Ending::Complete && self.leg.continues() && k > resumed_at {
                        record.save(&self.trail, &self.vectors(walk))?;
                    }
                    return Ok(ending);
                }
                if k % steps_per_report == 0 {
                    record.offer(&self.trail, &self.vectors(walk))?;
                    if context.out_of_time() {
                        return Ok(Ending::Late);
                    }
                    // A logged way ends once it has shown enough, which nothing foretells.
                    let fraction =
                        (!self.leg.logged).then(|| done[0] + (done[1] - done[0]) * (k as f64 / expected).min(1.0));
                    context.progress(Progress { stage: "stepping", fraction, passes: engine.passes(), residual: None });
                }
            }

            let memory = q / p * [0.0, 2.0, 1.0][k.min(2)];
            // Each step may drop all that is left of an allowance that grows. Few entries are near
            // enough to the floor for it to do so. Late terms weigh less, and so does what they lose.
            let left = droppable * (0.5 + 0.5 * k as f64 / expected).min(1.0) - self.trail.negligible;
            let visits = if has_trend { 1.0 } else { self.last.most_visits(k).max(self.leg.tolerance) };
            let coefficients =
                Coefficients { rate, gain: 1.0 / (rate * p), memory, negligible: left.max(0.0) / visits, is_long };
            // Terms are summed in threes, which saves most of that traffic.
            let sums = self.totals.iter_mut().filter(|_| k % 3 == 1).filter_map(|total| {
                let weights = [k - 1, k, k + 1].map(|k| weight(&total.weights, total.reading, k, rate));
                (weights != [0.0; 3]).then_some((&mut total.vector, weights))
            });
            let gauges = if k >= self.trail.first_watched { &watched[..] } else { &[] };
            self.trail.push(&walk.step(&coefficients, sums.collect(), gauges)?, visits);
        }
        unreachable!("the weights end")
    }

    /// Why the run takes no more steps, if so.
    fn ending(&self, tolerance: f64) -> Option<Ending> {
        let Trail { drift, norms, too_fast, .. } = &self.trail;
        let (k, cancels) = (self.trail.steps(), *drift < 1.0);
        let exhausted = k >= self.last.window().end;
        // Near the end the weights fall fast, and a large term does little harm.
        let weight = (100.0 * self.last.visits(k) / self.last.visits(0)).min(1.0);
        let grown = norms[k] * weight > BLOW_UP * norms[0];
        if cancels && (grown || !norms[k].is_finite()) {
            Some(Ending::BlewUp)
        } else if *too_fast > tolerance {
            // Terms that grow also spread.
            Some(if cancels && norms[k] > BLOW_UP * norms[0] { Ending::BlewUp } else { Ending::TooSlow })
        } else if self.is_trial && k >= 2 * SETTLED {
            Some(Ending::Passed)
        } else if self.trail.truncation(&self.last, k) <= tolerance {
            Some(Ending::Complete)
        } else {
            exhausted.then_some(if cancels { Ending::BlewUp } else { Ending::Complete })
        }
    }

    pub fn arrive(mut self, late: bool) -> Result<Arrival> {
        let (task, leg, inherited) = (self.task, self.leg, self.leg.start.slack());
        let mut totals = std::mem::take(&mut self.totals).into_iter().peekable();
        let mut arrival = Arrival { snapshots: Vec::with_capacity(leg.stops.len()), end: None, log: None, late };
        for (stop, &duration) in leg.stops.iter().enumerate() {
            task.dynamics.engine.context().check_cancelled()?;
            let is_last = stop + 1 == leg.stops.len();
            let earlier = (!is_last).then(|| weights_for(duration, leg.tolerance, self.trail.rate, self.trail.drift));
            let weights = earlier.as_ref().unwrap_or(&self.last);
            let [slack, over_time] = self.trail.slacks(&task.dynamics, weights, duration, inherited);

            let mut moment = Moment { instant: None, integral: None, exits: slack };
            while let Some(Total { reading, mut vector, .. }) = totals.next_if(|total| total.stop == stop) {
                if self.trail.drift < 1.0 {
                    // The truth is not negative, so this moves no entry away from it.
                    task.dynamics.engine.zip([&mut vector], [], |_, [x], []| {
                        if x.iter().fold(false, |any, &value| any | (value < 0.0)) {
                            x.iter_mut().for_each(|value| *value = if *value < 0.0 { 0.0 } else { *value });
                        }
                        Ok(())
                    })?;
                }
                match reading {
                    Reading::Instant => moment.instant = Some(Estimate { vector, slack }),
                    Reading::Cumulative => moment.integral = Some(Estimate { vector, slack: over_time }),
                }
            }
            let read = |(index, probe): (usize, &Probe<'_>)| match self.watched.iter().position(|&at| at == index) {
                Some(column) => {
                    Ok(self.trail.read(&task.dynamics, (probe, column), weights, [slack, over_time], duration))
                }
                None => probe.read(&task.dynamics, &moment),
            };
            let parts = task.probes.iter().enumerate().map(read).collect::<Result<_>>()?;
            let (snapshot, end) = moment.with_parts(task, parts, leg.continues() && is_last)?;
            arrival.snapshots.push(snapshot);
            arrival.end = end;
        }
        arrival.log =
            leg.logged.then(|| Log { trail: self.trail, inherited, tolerance: leg.tolerance, _held: self.held });
        Ok(arrival)
    }
}

/// What a run read from its probes at every step.
pub struct Log {
    trail: Trail,
    inherited: Slack,
    tolerance: f64,
    _held: Reservation,
}

impl Log {
    /// The parts of each of the task's probes, at any positive time within the leg.
    pub fn parts(&self, task: &Task<'_>, duration: f64) -> Vec<Parts> {
        let weights = weights_for(duration, self.tolerance, self.trail.rate, self.trail.drift);
        let slacks = self.trail.slacks(&task.dynamics, &weights, duration, self.inherited);
        let read = |watched| self.trail.read(&task.dynamics, watched, &weights, slacks, duration);
        task.probes.iter().zip(0..).map(read).collect()
    }
}

fn weights_for(duration: f64, tolerance: f64, rate: f64, drift: f64) -> Weights {
    let mean = Bounds::exact(rate) * Bounds::exact(duration);
    // Terms that cancel may be large, and each step adds to the error of an integral.
    let growth = if drift < 1.0 { 1e30 } else { 16.0 };
    Weights::new(mean, drift, (tolerance / growth / (16.0 + mean.value).powf(1.5)).min(1e-18))
}

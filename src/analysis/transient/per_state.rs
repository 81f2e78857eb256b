//! Bounds for every start state, from exp(Qt)·f on the transposed matrix.
//!
//! A measure is split into two non-negative parts, which are solved one after the other. The graph
//! says where each is zero, and every other value has to meet the precision, however small it is.

use super::check_time;
use super::effort::{Effort, MET};
use super::forecast::middle;
use super::horizon::follow;
use super::measures::{ranges_of, tabulate, values_of};
use super::outlook::Limit;
use super::reach::{Race, Until};
use crate::analysis::sets::outside;
use crate::analysis::{Enclosure, Goal, Measure, Question, long_run_per_state, until_exit_per_state};
use crate::bounds::Bounds;
use crate::engine::{Engine, Min, StateSet, Tally, Vector};
use crate::error::Result;
use crate::graph::reach_backward;
use crate::methods::uniformization::{Dynamics, Estimate, Reading, Slack, Task};
use crate::states::StateFunction;

/// Bounds on `measure` for every start state. `backward` runs on the transposed matrix.
pub fn transient_per_state(
    forward: &Engine,
    backward: &Engine,
    time: f64,
    reading: Reading,
    measure: Measure<'_>,
    goal: Goal,
) -> Result<Enclosure> {
    check_time(time)?;
    let solver = Backward { forward, backward, goal: Goal { distribution: false, ..goal } };
    let range = ranges_of(backward, &[measure], None)?[0];
    let values = values_of(&measure, range);
    let span = Bounds::exact(if reading == Reading::Cumulative { time } else { 1.0 });
    let part = |side| {
        move |first, out: &mut [f64]| {
            measure.function.fill(first, out)?;
            out.iter_mut().for_each(|value| *value = if span.value > 0.0 { values.part(side, *value) } else { 0.0 });
            Ok(())
        }
    };
    let positive = |side| {
        let mut states = backward.states_where(&part(side))?;
        if time > 0.0 {
            reach_backward(forward, &mut states, None)?;
        }
        Ok(states)
    };
    let solve = |side, positive: &StateSet| {
        solver.enclose(positive, values.tops[side] * span.value, &mut |effort| {
            let start = solver.tabulate(&part(side))?;
            solver.evolve(start, None, Bounds::exact(time), reading, None, effort)
        })
    };

    let mut enclosure = if measure.indicator && reading == Reading::Instant {
        solver.probability(&positive, &solve)?
    } else {
        let mut gains = solve(0, &positive(0)?)?;
        if range.lower < 0.0 {
            solver.combine(&mut gains, &solve(1, &positive(1)?)?, &|gain, loss| gain - loss)?;
        }
        gains
    };
    let possible = range * span;
    solver.adjust(&mut enclosure, &|_, value| value.within(possible.lower, possible.upper))?;
    Ok(enclosure)
}

/// Bounds on the probability of `paths` for every start state.
pub fn until_per_state(forward: &Engine, backward: &Engine, paths: Until<'_>, goal: Goal) -> Result<Enclosure> {
    paths.check()?;
    let solver = Backward { forward, backward, goal: Goal { distribution: false, ..goal } };
    let span = Bounds::exact(paths.to) - Bounds::exact(paths.from);
    let race = Race::new(forward, paths.through, paths.target, span.upper)?;
    let (not_target, forbidden) = (outside(forward, paths.target)?, outside(forward, paths.through)?);
    let counts_misses = |side| paths.negated != (side == 1);
    // Where paths that count end up: in the long run, and when the span is over.
    let exits = |side| if counts_misses(side) { &race.failing } else { paths.target };
    let ends = |side| if counts_misses(side) && paths.to.is_finite() { &not_target } else { exits(side) };

    let positive = |side| {
        let mut states = ends(side).duplicate(forward.context())?;
        if paths.to > paths.from {
            reach_backward(forward, &mut states, Some(&race.moving))?;
        }
        if paths.from > 0.0 {
            if counts_misses(side) {
                states.unite(&forbidden)
            } else {
                states.subtract(&forbidden)
            }
            reach_backward(forward, &mut states, Some(paths.through))?;
        }
        Ok(states)
    };
    let attempt = |side, effort: &mut Effort| {
        let limit = |precision, _| {
            until_exit_per_state(
                forward,
                &race.moving,
                Question::Enters(exits(side)),
                Goal { precision, ..solver.goal },
            )
        };
        let mut estimate = if paths.to.is_finite() {
            let start = solver.tabulate(ends(side))?;
            solver.evolve(start, Some(&race.moving), span, Reading::Instant, Some(&limit), effort)?
        } else {
            let precision = effort.precision / 4.0;
            middle(&solver.dynamics(None), &limit(precision, 0.0)?, precision)?
        };
        if paths.from > 0.0 {
            let settled = f64::from(u8::from(counts_misses(side)));
            backward.zip([&mut estimate.vector], [], |first, [values], []| {
                let outside = values.iter_mut().zip(first..).filter(|(_, state)| forbidden.contains(*state));
                outside.for_each(|(value, _)| *value = settled);
                Ok(())
            })?;
            let moving = (!forbidden.is_empty()).then_some(paths.through);
            estimate = solver.evolve(estimate, moving, Bounds::exact(paths.from), Reading::Instant, None, effort)?;
        }
        Ok(estimate)
    };
    solver.probability(&positive, &|side, positive| solver.enclose(positive, 1.0, &mut |effort| attempt(side, effort)))
}

struct Backward<'a> {
    forward: &'a Engine,
    backward: &'a Engine,
    goal: Goal,
}

impl Backward<'_> {
    fn dynamics<'a>(&'a self, moving: Option<&'a StateSet>) -> Dynamics<'a> {
        Dynamics { engine: self.backward, moving, backward: true }
    }

    fn tabulate(&self, function: &dyn StateFunction) -> Result<Estimate> {
        Ok(Estimate { vector: tabulate(self.backward, function)?, slack: Slack::NONE })
    }

    /// The limit is the long-run mean of the start if every state moves. A `time` that is not exact
    /// needs values that are monotone in time.
    fn evolve(
        &self,
        start: Estimate,
        moving: Option<&StateSet>,
        time: Bounds,
        reading: Reading,
        limit: Option<Limit<'_>>,
        effort: &mut Effort,
    ) -> Result<Estimate> {
        if time.upper == 0.0 {
            return Ok(start);
        }
        let function = |first, out: &mut [f64]| self.backward.read(&start.vector, first, out);
        let mean = |precision, _| {
            let measure = Measure { function: &function, indicator: false };
            long_run_per_state(self.forward, measure, Goal { precision, ..self.goal })
        };
        let limit = if moving.is_none() { Some(&mean as Limit<'_>) } else { limit };
        let task = Task { dynamics: self.dynamics(moving), probes: &[], keep: Some(reading) };
        let times = if time.is_exact() { &[time.value][..] } else { &[time.lower, time.upper] };
        let snapshots = follow(&task, start.as_start(), times, limit, effort)?;
        let mut found = snapshots.into_iter().filter_map(|snapshot| snapshot.kept);
        let first = found.next().expect("the task keeps the vector");
        let Some(second) = found.next() else { return Ok(first) };

        // The values are monotone in time, so each lies between the two found for it.
        let (mut lower, mut upper) = (first.vector, second.vector);
        self.backward.zip([&mut lower, &mut upper], [], |_, [lower, upper], []| {
            lower.iter_mut().zip(upper).for_each(|(a, b)| (*a, *b) = (a.min(*b), a.max(*b)));
            Ok(())
        })?;
        let enclosure = Enclosure { lower, upper, shortfall: None, method: effort.method() };
        let Estimate { vector, slack } = middle(&task.dynamics, &enclosure, effort.precision / 64.0)?;
        Ok(Estimate { vector, slack: slack.after(first.slack.either(second.slack), 1.0) })
    }

    /// Encloses values that are zero outside `positive`, and at most about `top`.
    fn enclose(
        &self,
        positive: &StateSet,
        top: f64,
        attempt: &mut dyn FnMut(&mut Effort) -> Result<Estimate>,
    ) -> Result<Enclosure> {
        let (engine, precision) = (self.backward, self.goal.precision);
        let mut effort = Effort::new(precision / 2.0);
        // Some start state is usually far from what is measured.
        effort.allowance *= 1e-9;
        let ((lower, upper), shortfall) = effort.refine(|effort| {
            let Estimate { vector: mut lower, slack } = attempt(effort)?;
            let mut upper = engine.vector()?;
            let bearable: Min = engine.zip([&mut lower, &mut upper], [], |first, [lower, upper], []| {
                let mut bearable = Min(MET);
                for ((lower, upper), state) in lower.iter_mut().zip(upper).zip(first..) {
                    let value = slack.apply(Bounds::exact(*lower), f64::from(u8::from(positive.contains(state))));
                    (*lower, *upper) = (value.lower, value.upper);
                    if !Bounds::between(*lower, *upper).meets(precision) {
                        bearable.merge(Min((precision * value.lower / top).min(precision)));
                    }
                }
                Ok(bearable)
            })?;
            Ok(((lower, upper), bearable.0))
        })?;
        Ok(Enclosure { lower, upper, shortfall, method: effort.method() })
    }

    /// A probability, which is side 0. Its complement is solved only if a value near 1 needs it.
    fn probability(
        &self,
        positive: &dyn Fn(usize) -> Result<StateSet>,
        solve: &dyn Fn(usize, &StateSet) -> Result<Enclosure>,
    ) -> Result<Enclosure> {
        let mut enclosure = solve(0, &positive(0)?)?;
        let below_one = positive(1)?;
        self.adjust(&mut enclosure, &|state, value| match below_one.contains(state) {
            true => value.within(0.0, 1.0),
            false => Bounds::exact(1.0),
        })?;
        let blurred: u64 = self.backward.zip([], [&enclosure.lower, &enclosure.upper], |_, [], [lower, upper]| {
            let values = lower.iter().zip(upper).map(|(&lower, &upper)| Bounds::between(lower, upper));
            Ok(values.filter(|value| value.upper > 0.5 && !value.meets_as_probability(self.goal.precision)).count()
                as u64)
        })?;
        if blurred > 0 && enclosure.shortfall.is_none() {
            let complement = solve(1, &below_one)?;
            self.combine(&mut enclosure, &complement, &|value, rest| value.intersection(rest.complement()))?;
        }
        Ok(enclosure)
    }

    fn adjust(&self, enclosure: &mut Enclosure, rule: &(dyn Fn(u64, Bounds) -> Bounds + Sync)) -> Result<()> {
        self.backward.zip([&mut enclosure.lower, &mut enclosure.upper], [], |first, [lower, upper], []| {
            for ((lower, upper), state) in lower.iter_mut().zip(upper).zip(first..) {
                let value = rule(state, Bounds::between(*lower, *upper));
                (*lower, *upper) = (value.lower, value.upper);
            }
            Ok(())
        })
    }

    fn combine(
        &self,
        enclosure: &mut Enclosure,
        other: &Enclosure,
        rule: &(dyn Fn(Bounds, Bounds) -> Bounds + Sync),
    ) -> Result<()> {
        enclosure.shortfall = enclosure.shortfall.take().or(other.shortfall.clone());
        let outputs: [&mut Vector; 2] = [&mut enclosure.lower, &mut enclosure.upper];
        self.backward.zip(outputs, [&other.lower, &other.upper], |_, [lower, upper], [low, high]| {
            for (at, (lower, upper)) in lower.iter_mut().zip(upper).enumerate() {
                let value = rule(Bounds::between(*lower, *upper), Bounds::between(low[at], high[at]));
                (*lower, *upper) = (value.lower, value.upper);
            }
            Ok(())
        })
    }
}

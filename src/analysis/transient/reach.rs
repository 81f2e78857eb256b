//! The probability of reaching a set within a span of time, from one origin.
//!
//! Up to the start of the span, mass that leaves the allowed states fails. From then on, mass that
//! enters the target has hit it. Hits and misses are both added up, so either may be tiny.

use super::effort::{Effort, bearable_in_probability, share};
use super::horizon::{Look, follow, trace};
use super::measures::within_time;
use super::outlook::Limit;
use super::way::ONE_LEG;
use super::{check_time, start_of};
use crate::analysis::sets::{outside, without};
use crate::analysis::{Answer, Goal, Origin, Question, long_run_enclosure, until_exit};
use crate::bounds::Bounds;
use crate::engine::{Engine, Gauge, StateSet};
use crate::error::{Error, Result};
use crate::graph::{decide_until, reach_backward, reach_forward};
use crate::methods::uniformization::{Dynamics, Estimate, Parts, Probe, Reading, Start, Task, Values};

/// The paths that are in `target` at some time from `from` to `to`, and in `through` before it.
#[derive(Clone, Copy)]
pub struct Until<'a> {
    pub through: &'a StateSet,
    pub target: &'a StateSet,
    pub from: f64,
    /// May be infinite.
    pub to: f64,
    /// Asks for the probability of all other paths, to its own relative precision.
    pub negated: bool,
}

impl Until<'_> {
    pub(super) fn check(&self) -> Result<()> {
        check_time(self.from)?;
        if self.to >= self.from {
            return Ok(());
        }
        Err(Error::Input(format!("the span of time from {} to {} ends before it starts", self.from, self.to)))
    }
}

/// The probability of `paths`, as the answer's only value.
pub fn until(engine: &Engine, origin: Origin<'_>, paths: Until<'_>, goal: Goal) -> Result<Answer> {
    paths.check()?;
    let goal = Goal { distribution: false, ..goal };
    let span = Bounds::exact(paths.to) - Bounds::exact(paths.from);
    let mut race = Race::new(engine, paths.through, paths.target, span.upper)?;
    let mass = start_of(origin).norm(&race.dynamics())?;
    let mut possible = None;
    let mut stalled = None;

    let mut effort = Effort::for_probabilities(if paths.from > 0.0 && span.upper > 0.0 {
        goal.precision / 2.0
    } else {
        goal.precision
    });
    let (value, shortfall) = effort.refine(|effort| {
        let waited = (paths.from > 0.0).then(|| wait(engine, origin, &paths, goal, effort)).transpose()?;
        let start = waited.as_ref().map_or(start_of(origin), |(estimate, _)| estimate.as_start());
        let mut parts = if paths.to.is_finite() {
            // Hits only grow with time, and misses only shrink.
            let spans = if span.is_exact() { &[span.value][..] } else { &[span.lower, span.upper] };
            let found = race.by_times(start, spans, effort)?;
            [0, 1].map(|side| found.iter().map(|parts| parts[side]).reduce(Bounds::hull).unwrap_or_default())
        } else {
            let from = waited.as_ref().map_or(origin, |(estimate, _)| Origin::Vector(&estimate.vector));
            let answer = race.in_the_end(from, Goal { precision: effort.precision / 2.0, ..goal });
            let answer = within_time(answer, effort)?;
            stalled = answer.as_ref().and_then(|answer| answer.shortfall.clone());
            effort.late |= engine.context().out_of_time();
            let found = |side| answer.as_ref().map_or(Bounds::between(0.0, 1.0), |answer| answer.values[side]);
            [0, 1].map(|side| start.slack().apply(found(side), 1.0))
        };
        parts[1] = parts[1] + waited.map_or(Bounds::default(), |(_, failed)| failed);

        if possible.is_none() && !effort.late && parts.iter().any(|part| part.lower == 0.0 && part.upper > 0.0) {
            possible = within_time(race.outcomes(origin, &paths), effort)?;
        }
        let mut parts =
            [0, 1].map(|side| if possible.is_none_or(|can| can[side]) { parts[side] } else { Bounds::default() });
        if paths.negated {
            parts.reverse();
        }
        let value = share(parts, mass).within(0.0, 1.0);
        Ok((value, bearable_in_probability(value, parts[1], goal.precision)))
    })?;
    let shortfall = shortfall.map(|own| stalled.unwrap_or(own));
    Ok(Answer { values: vec![value], distribution: None, shortfall, method: effort.method() })
}

/// The mass that has stayed in `through` until the span starts, and the total that has not.
fn wait(
    engine: &Engine,
    origin: Origin<'_>,
    paths: &Until<'_>,
    goal: Goal,
    effort: &mut Effort,
) -> Result<(Estimate, Bounds)> {
    let (forbidden, nothing) = (outside(engine, paths.through)?, engine.state_set()?);
    let leaks = !forbidden.is_empty();
    let dynamics = Dynamics { engine, moving: leaks.then_some(paths.through), backward: false };
    let exits = [Probe::Exits([&forbidden, &nothing])];
    let task = Task { dynamics, probes: if leaks { &exits } else { &[] }, keep: Some(Reading::Instant) };
    let limit = |precision, smallest| long_run_enclosure(engine, origin, smallest, Goal { precision, ..goal });
    let limit = (!leaks).then_some(&limit as Limit<'_>);
    let snapshot = follow(&task, start_of(origin), &[paths.from], limit, effort)?.remove(0);
    let failed = match leaks {
        true => indicator(&forbidden).at(&dynamics, start_of(origin))?[0] + snapshot.parts[0][0],
        false => Bounds::default(),
    };
    Ok((snapshot.kept.expect("the task keeps the vector"), failed))
}

fn indicator(set: &StateSet) -> Values<'_> {
    Values { function: set, indicator: true, tops: [1.0, 0.0], gauge: Some(Gauge::Members(set)) }
}

/// The hits and the rest, from the mass that had hit and failed at the start, and the probes of a race.
fn outcome([hit, failed]: Parts, probes: &[Parts]) -> Parts {
    [hit + probes[0][0], failed + probes[0][1] + probes[1][0]]
}

/// The states, split by what they mean once the span has started.
pub(super) struct Race<'a> {
    engine: &'a Engine,
    pub target: &'a StateSet,
    pub moving: StateSet,
    pub failing: StateSet,
}

impl<'a> Race<'a> {
    /// For spans of up to `longest`.
    pub fn new(engine: &'a Engine, through: &StateSet, target: &'a StateSet, longest: f64) -> Result<Self> {
        let mut moving = without(engine, through, target)?;
        // Mass that has no way to the target would keep a long run from ending early.
        if longest == f64::INFINITY {
            moving.subtract(&decide_until(engine, Some(through), target)?.never);
        } else if longest * engine.matrix().largest_exit_rate() > ONE_LEG {
            let mut hopeful = target.duplicate(engine.context())?;
            reach_backward(engine, &mut hopeful, Some(&moving))?;
            moving.intersect(&hopeful);
        }
        let failing = without(engine, &outside(engine, &moving)?, target)?;
        Ok(Self { engine, target, moving, failing })
    }

    pub fn dynamics(&self) -> Dynamics<'_> {
        Dynamics { engine: self.engine, moving: Some(&self.moving), backward: false }
    }

    /// The mass that has hit the target by each of the ascending `times`, and the mass that has not.
    pub fn by_times(&self, start: Start<'_>, times: &[f64], effort: &mut Effort) -> Result<Vec<Parts>> {
        let [hit, failed, moving] = self.split(start)?;
        let (at_once, later) = times.split_at(times.partition_point(|&time| time == 0.0));
        let task = Task { dynamics: self.dynamics(), probes: &self.probes(), keep: None };
        let snapshots = follow(&task, start, later, None, effort)?;
        let later = snapshots.iter().map(|at| outcome([hit, failed], &at.parts));
        Ok(at_once.iter().map(|_| [hit, failed + moving]).chain(later).collect())
    }

    /// The same for every time up to `last`, stretch by stretch, as `horizon::trace` gives it.
    pub fn trace(&self, start: Start<'_>, last: f64, effort: &mut Effort, look: Look<'_, Parts>) -> Result<()> {
        let [hit, failed, _] = self.split(start)?;
        let task = Task { dynamics: self.dynamics(), probes: &self.probes(), keep: None };
        trace(&task, start, last, effort, &mut |end, read| look(end, &|time| Ok(outcome([hit, failed], &read(time)?))))
    }

    /// The mass that starts in the target, in the failing states and in the moving ones.
    fn split(&self, start: Start<'_>) -> Result<[Bounds; 3]> {
        let mass_in = |set| Result::Ok(indicator(set).at(&self.dynamics(), start)?[0]);
        Ok([mass_in(self.target)?, mass_in(&self.failing)?, mass_in(&self.moving)?])
    }

    fn probes(&self) -> [Probe<'_>; 2] {
        [Probe::Exits([self.target, &self.failing]), Probe::Expectation(indicator(&self.moving), Reading::Instant)]
    }

    /// The same with no bound on the time.
    pub fn in_the_end(&self, origin: Origin<'_>, goal: Goal) -> Result<Answer> {
        let questions = [Question::Enters(self.target), Question::Enters(&self.failing)];
        until_exit(self.engine, origin, &self.moving, &questions, goal)
    }

    /// Whether any path is a hit, and whether any is a miss. Forgets the failing states that no path
    /// reaches, so that rounding cannot seem to send mass there.
    pub fn outcomes(&mut self, origin: Origin<'_>, paths: &Until<'_>) -> Result<[bool; 2]> {
        let mut reached = origin.support(self.engine)?;
        let mut misses = false;
        if paths.from > 0.0 {
            reach_forward(self.engine, &mut reached, Some(paths.through))?;
            misses = !without(self.engine, &reached, paths.through)?.is_empty();
            reached.intersect(paths.through);
        }
        if paths.to > paths.from {
            reach_forward(self.engine, &mut reached, Some(&self.moving))?;
        }
        self.failing.intersect(&reached);
        if paths.to == f64::INFINITY {
            reached.subtract(&self.moving);
        }
        let others = without(self.engine, &reached, self.target)?.count();
        Ok([reached.count() > others, misses || others > 0])
    }
}

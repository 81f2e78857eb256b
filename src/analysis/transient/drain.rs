//! A forecast for mass that leaks away too slowly for its trend to show above rounding.
//!
//! Let w hold the expected time in each state from v until the mass leaves, so that wQ = −v. If
//! |v − gw| ≤ ε·gw + e in every state, then gw decays at a rate within ε of g, with a defect of g·e. So at
//! a later time s the vector is exp(−gs)·v, and each exit has got 1 − exp(−gs) of what it will get.
//! Both hold within about 3‖e‖ and a relative 2ε, and the first within ε·gs more.

use super::forecast::{LIFETIMES, decay_integrals};
use crate::analysis::{Goal, Measure, Method, Origin, Question, stay_enclosure, until_exit, until_exit_per_state};
use crate::bounds::{Bounds, div_down, gamma, mul_up};
use crate::engine::{StateSet, Sum, sum};
use crate::error::Result;
use crate::graph::{closed_classes, reach_forward};
use crate::methods::uniformization::{Dynamics, Estimate, Parts, Probe, Reading, Slack, Snapshot, Start, Task};

/// After this many mean lifetimes, what is left is below the error, and needs a bound of its own.
const NEARLY_EMPTY: f64 = 30.0;

pub struct Drain {
    /// g and ε.
    decay: f64,
    relative: f64,
    /// For each probe, its value now, or for an exit its value in the end.
    parts: Vec<Parts>,
    /// That of v.
    inherited: Slack,
    /// The absolute error that the forecast adds.
    pub error: f64,
    /// The part of that which comes from the solver, and which more steps cannot shrink.
    pub floor: f64,
    /// At least the mean time to leave, from any state.
    longest: f64,
}

impl Drain {
    /// The states that the mass drains from, if this forecast can answer the task.
    pub fn moving<'a>(task: &Task<'a>) -> Option<&'a StateSet> {
        let integrates = task.probes.iter().any(|probe| matches!(probe, Probe::Expectation(_, Reading::Cumulative)));
        task.dynamics.moving.filter(|_| task.keep.is_none() && !task.dynamics.backward && !integrates)
    }

    /// Gives nothing unless all mass leaves in the end. It aims at these errors, of which `relative` is below 1e-3.
    pub fn new(
        task: &Task<'_>,
        moving: &StateSet,
        now: &Estimate,
        relative: f64,
        absolute: f64,
    ) -> Result<Option<Self>> {
        let (dynamics, engine, origin) = (&task.dynamics, task.dynamics.engine, Origin::Vector(&now.vector));
        let mut visited = origin.support(engine)?;
        reach_forward(engine, &mut visited, Some(moving))?;
        visited.intersect(moving);
        if visited.is_empty() || !closed_classes(engine, Some(&visited))?.recurrent.is_empty() {
            return Ok(None);
        }
        let goal = Goal { precision: relative / 3.0, method: Method::Auto, distribution: false };
        let smallest = absolute / 16.0 / goal.precision / engine.states() as f64;
        let times = stay_enclosure(engine, origin, &visited, smallest, goal)?;
        let vectors = [&times.lower, &times.upper, &now.vector];
        let (least, most, mass): (Sum, Sum, Sum) =
            engine.zip([], vectors, |_, [], [low, high, v]| Ok((sum(low), sum(high), sum(v))))?;
        let decay = mass.total() / least.total().midpoint(most.total());
        if !decay.is_normal() {
            return Ok(None);
        }

        let (above, below) = (decay * (1.0 + relative), decay * (1.0 - relative));
        let (misfit, spread): (Sum, Sum) = engine.zip([], vectors, |_, [], [low, high, v]| {
            let (mut misfit, mut spread) = (0.0, 0.0);
            for ((low, high), v) in low.iter().zip(high).zip(v) {
                misfit += (v - above * low).max(below * high - v).max(0.0);
                spread += (below * high - above * low).max(0.0);
            }
            Ok((Sum::of(misfit), Sum::of(spread)))
        })?;
        let [error, floor] = [misfit, spread].map(|norm| 3.1 * (norm.total() + dynamics.underflow()));

        let read = |probe: &Probe<'_>| match *probe {
            Probe::Expectation(values, _) => values.at(dynamics, Start::Vector(&now.vector, Slack::NONE)),
            Probe::Exits(sets) => {
                let exits = until_exit(engine, origin, moving, &sets.map(Question::Enters), goal)?.values;
                Ok([exits[0], exits[1]])
            }
        };
        let parts = task.probes.iter().map(read).collect::<Result<_>>()?;
        let (relative, inherited) = (relative + gamma(4), now.slack);
        Ok(Some(Self { decay, relative, parts, inherited, error, floor, longest: f64::INFINITY }))
    }

    /// Keeps what is left small for up to `horizon`, even once it is less than the error.
    pub fn bound_tail(&mut self, task: &Task<'_>, horizon: f64) -> Result<()> {
        if let Some(moving) = task.dynamics.moving.filter(|_| self.decay * horizon > NEARLY_EMPTY) {
            let goal = Goal { precision: 1e-2, method: Method::Auto, distribution: false };
            let each = until_exit_per_state(task.dynamics.engine, moving, time_in(moving), goal)?;
            let backward = Dynamics { backward: true, ..task.dynamics };
            self.longest = Start::Vector(&each.upper, Slack::NONE).norm(&backward)?.upper;
        }
        Ok(())
    }

    /// `norm` is at least the mass that is still moving.
    pub fn snapshot(&self, task: &Task<'_>, duration: Bounds, norm: f64) -> Snapshot {
        let [left, once, _] = decay_integrals(self.decay, duration);
        let gone = once * Bounds::exact(self.decay);
        // By Kac's formula E[T^k] ≤ k!·M^k, so P(T > xM) ≤ x·exp(1 − x) for x ≥ 1.
        let x = Bounds::exact(div_down(duration.lower, self.longest).clamp(1.0, 1e3));
        let most = mul_up(norm, (x * decay_integrals(1.0, x - Bounds::exact(1.0))[0]).upper);
        let slack = |lifetimes: f64| {
            let relative = (1.01 * self.relative * (2.0 + lifetimes.min(LIFETIMES))).exp_m1();
            Slack::new(relative, self.error, self.error).after(self.inherited, 1.0)
        };
        let (of_exits, of_vector) = (slack(0.0), slack(self.decay * duration.upper));
        let read = |(probe, parts): (&Probe<'_>, &Parts)| {
            let tops = probe.tops();
            [0, 1].map(|side| match probe {
                Probe::Exits(_) => of_exits.apply(parts[side] * gone, tops[side]),
                _ => of_vector.apply(parts[side] * left, tops[side]).within(0.0, mul_up(most, tops[side])),
            })
        };
        Snapshot { parts: task.probes.iter().zip(&self.parts).map(read).collect(), kept: None }
    }
}

pub fn time_in(states: &StateSet) -> Question<'_> {
    Question::Accumulates(Measure { function: states, indicator: false })
}

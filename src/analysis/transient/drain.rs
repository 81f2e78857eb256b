//! A forecast for mass that leaks away too slowly for its trend to show above rounding.
//!
//! Let w hold the expected time in each state from v until the mass leaves, so that wQ = −v. If
//! ‖w/m − v‖ ≤ δ, then w/m decays at the rate 1/m with a defect of norm δ/m. So at any later time s
//! the vector is within 3δ of exp(−s/m)·v, and what has left is within 3δ of its share of the rest.

use super::forecast::decay_integrals;
use crate::analysis::{Goal, Measure, Method, Origin, Question, until_exit, until_exit_per_state};
use crate::bounds::{Bounds, add_up, div_down, gamma, mul_up};
use crate::engine::{Engine, StateSet, Sum, Vector};
use crate::error::Result;
use crate::methods::uniformization::{Dynamics, Estimate, Parts, Probe, Reading, Slack, Snapshot, Start, Task};

/// After this many mean lifetimes, what is left is below the error, and needs a bound of its own.
const NEARLY_EMPTY: f64 = 30.0;

pub struct Drain {
    /// 1/m.
    decay: f64,
    /// For each probe, its value now, or for an exit its value in the end.
    parts: Vec<Parts>,
    slack: Slack,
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

    /// Gives nothing unless all mass leaves in the end.
    pub fn new(task: &Task<'_>, moving: &StateSet, now: &Estimate, precision: f64) -> Result<Option<Self>> {
        let (dynamics, engine) = (&task.dynamics, task.dynamics.engine);
        let mut questions = vec![time_in(moving)];
        for probe in task.probes {
            if let Probe::Exits(sets) = probe {
                questions.extend(sets.map(Question::Enters));
            }
        }
        let goal = Goal { precision, method: Method::Auto, distribution: true };
        let answer = until_exit(engine, Origin::Vector(&now.vector), moving, &questions, goal)?;
        let exact = Start::Vector(&now.vector, Slack::NONE);
        let norm = exact.norm(dynamics)?.upper;
        let decay = norm / answer.values[0].value;
        let is_known = answer.values[0].upper.is_finite() && decay.is_normal();
        let Some(times) = answer.distribution.filter(|_| is_known) else { return Ok(None) };

        let floor = 3.01 * (mul_up(times.total_error, decay) + gamma(2) * norm + dynamics.underflow());
        let error = add_up(floor, 3.01 * distance(engine, decay, &times.values, &now.vector)?);

        let mut exits = answer.values[1..].as_chunks::<2>().0.iter();
        let read = |probe: &Probe<'_>| match probe {
            Probe::Expectation(values, _) => values.at(dynamics, exact),
            Probe::Exits(_) => Ok(*exits.next().expect("each exit was asked about")),
        };
        let parts = task.probes.iter().map(read).collect::<Result<_>>()?;
        let slack = Slack::NONE.plus(error).after(now.slack, 1.0);
        Ok(error.is_finite().then_some(Self { decay, parts, slack, error, floor, longest: f64::INFINITY }))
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
        let read = |(probe, parts): (&Probe<'_>, &Parts)| {
            let tops = probe.tops();
            [0, 1].map(|side| match probe {
                Probe::Exits(_) => self.slack.apply(parts[side] * gone, tops[side]),
                _ => self.slack.apply(parts[side] * left, tops[side]).within(0.0, mul_up(most, tops[side])),
            })
        };
        Snapshot { parts: task.probes.iter().zip(&self.parts).map(read).collect(), kept: None }
    }
}

pub fn time_in(states: &StateSet) -> Question<'_> {
    Question::Accumulates(Measure { function: states, indicator: false })
}

/// ‖scale·w − v‖, but for a rounding in each product, and a few thousand in the sum.
pub fn distance(engine: &Engine, scale: f64, w: &Vector, v: &Vector) -> Result<f64> {
    let distance: Sum = engine
        .zip([], [w, v], |_, [], [w, v]| Ok(Sum::of(w.iter().zip(v).map(|(w, v)| (w * scale - v).abs()).sum())))?;
    Ok(distance.total())
}

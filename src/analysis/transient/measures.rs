//! Expectations at given times, and their integrals, from one origin.

use super::effort::{Effort, MET, bearable_in_probability, likely_size, share};
use super::horizon::follow;
use super::{in_order, start_of};
use crate::analysis::{Answer, Distribution, Goal, Measure, Origin, long_run_enclosure};
use crate::bounds::{Bounds, add_up, mul_up};
use crate::engine::{Engine, Gauge, Max, Min, StateSet, Tally, Vector};
use crate::error::{Error, Result};
use crate::graph::reach_forward;
use crate::methods::uniformization::{Dynamics, Estimate, Parts, Probe, Reading, Snapshot, Start, Task, Values};
use crate::states::StateFunction;

/// One answer for each of `times`, in their order, from one run.
pub fn transient(
    engine: &Engine,
    origin: Origin<'_>,
    times: &[f64],
    reading: Reading,
    measures: &[Measure<'_>],
    goal: Goal,
) -> Result<Vec<Answer>> {
    let (sorted, places) = in_order(times)?;
    let dynamics = Dynamics { engine, moving: None, backward: false };
    let start = start_of(origin);
    let mass = start.norm(&dynamics)?;
    let mut ranges = ranges_of(engine, measures, None)?;
    let mut graph_consulted = false;
    let limit = |precision, smallest| long_run_enclosure(engine, origin, smallest, Goal { precision, ..goal });

    // Otherwise each time needs a vector of its own.
    let is_tabulated = sorted.len() > measures.len() && !goal.distribution;
    let tables = measures.iter().filter(|_| is_tabulated).map(|measure| Table::of(engine, measure));
    let tables = tables.collect::<Result<Vec<_>>>()?;

    let has_labels = measures.iter().any(|measure| measure.indicator);
    let mut effort = if has_labels { Effort::for_probabilities(goal.precision) } else { Effort::new(goal.precision) };
    let (mut results, shortfall) = effort.refine_each(sorted.len(), |effort, count| {
        let values =
            |at: usize| Values { gauge: tables.get(at).map(Table::gauge), ..values_of(&measures[at], ranges[at]) };
        let probes: Vec<Probe<'_>> =
            (0..measures.len()).map(|at: usize| Probe::Expectation(values(at), reading)).collect();
        let task = Task { dynamics, probes: &probes, keep: goal.distribution.then_some(reading) };
        let (at_once, later) = sorted[..count].split_at(usize::from(sorted.first() == Some(&0.0)));
        let mut snapshots = at_once.iter().map(|_| at_time_zero(&task, start)).collect::<Result<Vec<_>>>()?;
        snapshots.extend(follow(&task, start, later, Some(&limit), effort)?);

        let may_be_zero = |part: &Bounds| part.lower == 0.0 && part.upper > 0.0;
        if !graph_consulted
            && !effort.late
            && snapshots.iter().any(|at| at.parts.as_flattened().iter().any(may_be_zero))
        {
            let mut reachable = origin.support(engine)?;
            if within_time(reach_forward(engine, &mut reachable, None), effort)?.is_some() {
                ranges = ranges_of(engine, measures, Some(&reachable))?;
            }
            graph_consulted = true;
        }

        let mut results = Vec::with_capacity(sorted.len());
        for (snapshot, &time) in snapshots.into_iter().zip(&sorted) {
            let whole = if reading == Reading::Cumulative { mass * Bounds::exact(time) } else { mass };
            let mut own = MET;
            let mut values = Vec::with_capacity(measures.len());
            for ((measure, &range), &parts) in measures.iter().zip(&ranges).zip(&snapshot.parts) {
                let (value, error) = judge(measure, range, parts, whole, reading, goal.precision);
                values.push(value);
                own = own.min(error);
            }
            let distribution = snapshot.kept.map(|kept| distribution_of(&dynamics, kept)).transpose()?;
            if distribution.as_ref().is_some_and(|found| found.total_error > goal.precision * whole.upper) {
                own = own.min(goal.precision);
            }
            results.push(((values, distribution), own));
        }
        Ok(results)
    })?;

    // A time that is given twice gets a copy, and its last mention gets the vector itself.
    let mut mentions = vec![0; sorted.len()];
    places.iter().for_each(|&place| mentions[place] += 1);
    let answer = |&place: &usize| {
        let ((values, distribution), bearable) = &mut results[place];
        mentions[place] -= 1;
        let distribution = match distribution {
            Some(Distribution { values, total_error }) if mentions[place] > 0 => {
                let values = start_of(Origin::Vector(values)).load(&dynamics)?;
                Some(Distribution { values, total_error: *total_error })
            }
            _ => distribution.take(),
        };
        let shortfall = shortfall.clone().filter(|_| *bearable != MET);
        Ok(Answer { values: values.clone(), distribution, shortfall, method: effort.method() })
    };
    places.iter().map(answer).collect()
}

/// A measure's value in each state.
enum Table {
    Label(StateSet),
    Reward(Vector),
}

impl Table {
    fn of(engine: &Engine, measure: &Measure<'_>) -> Result<Self> {
        match measure.indicator {
            true => engine.states_where(measure.function).map(Self::Label),
            false => tabulate(engine, measure.function).map(Self::Reward),
        }
    }

    fn gauge(&self) -> Gauge<'_> {
        match self {
            Self::Label(set) => Gauge::Members(set),
            Self::Reward(values) => Gauge::Values(values),
        }
    }
}

pub(super) fn tabulate(engine: &Engine, function: &dyn StateFunction) -> Result<Vector> {
    let mut vector = engine.vector()?;
    engine.zip([&mut vector], [], |first, [out], []| function.fill(first, out)).map(|()| vector)
}

/// The result of a stage that only sharpens bounds, or `None` if the time limit stopped it.
pub(super) fn within_time<T>(result: Result<T>, effort: &mut Effort) -> Result<Option<T>> {
    let is_late = matches!(result, Err(Error::TimeLimit));
    effort.late |= is_late;
    if is_late { Ok(None) } else { result.map(Some) }
}

fn at_time_zero(task: &Task<'_>, start: Start<'_>) -> Result<Snapshot> {
    let read = |probe: &Probe<'_>| match probe {
        Probe::Expectation(values, Reading::Instant) => values.at(&task.dynamics, start),
        _ => Ok(Parts::default()),
    };
    let kept = |reading| {
        let vector = if reading == Reading::Instant { start } else { Start::States(&[]) }.load(&task.dynamics)?;
        Ok(Estimate { vector, slack: start.slack() })
    };
    Ok(Snapshot { parts: task.probes.iter().map(read).collect::<Result<_>>()?, kept: task.keep.map(kept).transpose()? })
}

/// The least and the greatest value of each measure, over `states` or over all.
pub(super) fn ranges_of(engine: &Engine, measures: &[Measure<'_>], states: Option<&StateSet>) -> Result<Vec<Bounds>> {
    let range = |measure: &Measure<'_>| {
        let (least, most): (Min, Max) = engine.survey(measure.function, &|first, values| {
            let mut range = (Min::default(), Max::default());
            for (&value, state) in values.iter().zip(first..) {
                let is_new = !(range.0.0..=range.1.0).contains(&value);
                if is_new && states.is_none_or(|set| set.contains(state)) {
                    range.merge((Min(value), Max(value)));
                }
            }
            Ok(range)
        })?;
        if least.0.is_nan() || least.0 == f64::NEG_INFINITY || most.0 == f64::INFINITY {
            return Err(Error::Input("a reward is not a finite number in every state".into()));
        }
        Ok(if least.0 <= most.0 { Bounds::between(least.0, most.0) } else { Bounds::default() })
    };
    measures.iter().map(range).collect()
}

pub(super) fn values_of<'a>(measure: &Measure<'a>, range: Bounds) -> Values<'a> {
    let mut values = Values { function: measure.function, indicator: measure.indicator, tops: [0.0; 2], gauge: None };
    values.tops = [values.part(0, range.upper), values.part(1, range.lower)];
    values
}

/// The value of a measure, and the absolute error that it can bear in a vector of norm 1, or `MET`.
/// `whole` is the value of the constant 1.
fn judge(
    measure: &Measure<'_>,
    range: Bounds,
    parts: Parts,
    whole: Bounds,
    reading: Reading,
    precision: f64,
) -> (Bounds, f64) {
    let tops = values_of(measure, range).tops;
    let parts = [0, 1].map(|side| if tops[side] == 0.0 { Bounds::default() } else { parts[side] });
    if measure.indicator && reading == Reading::Instant {
        let value = share(parts, whole).within(0.0, 1.0);
        return (value, bearable_in_probability(value, parts[1], precision));
    }
    let (value, scale) = match measure.indicator {
        true => (share(parts, whole), parts[0]),
        false => (parts[0] - parts[1], parts[0] + parts[1]),
    };
    let possible = range * whole;
    let value = value.within(possible.lower, possible.upper);
    let met = value.meets_at_scale(precision, scale.lower.max(value.abs().lower));
    (value, if met { MET } else { (precision * likely_size(scale) / (tops[0] + tops[1]) / whole.upper).min(precision) })
}

fn distribution_of(dynamics: &Dynamics<'_>, estimate: Estimate) -> Result<Distribution> {
    let (slack, norm) = (estimate.slack, estimate.as_start().norm(dynamics)?.upper);
    let total_error = add_up(mul_up(slack.factor.error(), norm), add_up(slack.surplus, slack.missing));
    Ok(Distribution { values: estimate.vector, total_error })
}

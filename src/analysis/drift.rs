//! The analyses, with bounds that also hold for the chain that this one was reduced from.
//!
//! That chain's rates between blocks, rewards and start probabilities lie within a factor e^±ε of
//! these, where ε is the matrix's drift. `docs/reduce.md` derives what that does to each result.
//! Without drift, each function here is the analysis itself.

use super::{Absorption, Answer, Enclosure, Goal, Measure, Origin, Passage, Question, Reading, Shortfall, Until};
use crate::bounds::{Bounds, add_up, mul_up};
use crate::engine::{Engine, Min, StateSet, Sum, sum};
use crate::error::Result;
use crate::states::StateFunction;

/// As `analysis::long_run`.
pub fn long_run(engine: &Engine, origin: Origin<'_>, measures: &[Measure<'_>], goal: Goal) -> Result<Answer> {
    let drift = Drift::new(engine, goal, None, true);
    let (mut answer, layout) = drift.ask(measures, |measures| super::long_run(engine, origin, measures, drift.goal))?;
    drift.widen_answer(&mut answer, &layout, true)?;
    Ok(answer)
}

/// As `analysis::absorption`.
pub fn absorption(engine: &Engine, origin: Origin<'_>, measures: &[Measure<'_>], goal: Goal) -> Result<Absorption> {
    let drift = Drift::new(engine, goal, None, true);
    let (mut found, layout) =
        drift.ask(measures, |measures| super::absorption(engine, origin, measures, drift.goal))?;
    drift.widen_answer(&mut found.answer, &layout, false)?;
    found.time = drift.widen(found.time, Size::Own);
    found.fates.iter_mut().for_each(|fate| fate.probability = drift.widen(fate.probability, Size::Probability));
    Ok(found)
}

/// As `analysis::until_exit`.
pub fn until_exit(
    engine: &Engine,
    origin: Origin<'_>,
    inside: &StateSet,
    questions: &[Question<'_>],
    goal: Goal,
) -> Result<Answer> {
    let drift = Drift::new(engine, goal, None, true);
    let measures: Vec<Measure<'_>> = questions.iter().map(|&question| measure_of(question)).collect();
    let (mut answer, layout) = drift.ask(&measures, |measures| {
        let sizes = measures[questions.len()..].iter().copied().map(Question::Accumulates);
        super::until_exit(
            engine,
            origin,
            inside,
            &questions.iter().copied().chain(sizes).collect::<Vec<_>>(),
            drift.goal,
        )
    })?;
    drift.widen_answer(&mut answer, &layout, true)?;
    Ok(answer)
}

/// As `analysis::transient`.
pub fn transient(
    engine: &Engine,
    origin: Origin<'_>,
    times: &[f64],
    reading: Reading,
    measures: &[Measure<'_>],
    goal: Goal,
) -> Result<Vec<Answer>> {
    let at = |time: f64| Drift::new(engine, goal, Some(time), false);
    let (mut answers, layout) =
        at(0.0).ask(measures, |measures| super::transient(engine, origin, times, reading, measures, at(0.0).goal))?;
    for (answer, &time) in answers.iter_mut().zip(times) {
        at(time).widen_answer(answer, &layout, reading == Reading::Instant)?;
    }
    Ok(answers)
}

/// As `analysis::until`.
pub fn until(engine: &Engine, origin: Origin<'_>, paths: Until<'_>, goal: Goal) -> Result<Answer> {
    let drift = Drift::of_paths(engine, goal, &paths);
    let mut answer = super::until(engine, origin, paths, drift.goal)?;
    drift.widen_answer(&mut answer, &[Sign::Indicator], true)?;
    Ok(answer)
}

/// As `analysis::passage`.
pub fn passage(
    engine: &Engine,
    origin: Origin<'_>,
    target: &StateSet,
    times: &[f64],
    levels: &[f64],
    goal: Goal,
) -> Result<Passage> {
    let (ever, by) = (Drift::new(engine, goal, None, true), |time| Drift::new(engine, goal, Some(time), false));
    let mut found = super::passage(engine, origin, target, times, levels, ever.goal)?;
    if ever.share == 0.0 {
        return Ok(found);
    }
    found
        .reached
        .iter_mut()
        .zip(times)
        .for_each(|(reached, &time)| *reached = by(time).widen(*reached, Size::Probability));
    (found.eventually, found.mean) =
        (ever.widen(found.eventually, Size::Probability), ever.widen(found.mean, Size::Own));

    // Up to the horizon, the other chain reaches a level between when this one reaches two nearby levels.
    let horizon =
        2.0 * found.quantiles.iter().map(|time| time.upper).filter(|time| time.is_finite()).fold(0.0, f64::max);
    let nearby: Vec<Bounds> =
        levels.iter().map(|&level| by(horizon).widen(Bounds::exact(level), Size::Probability)).collect();
    let ends: Vec<f64> = nearby.iter().flat_map(|level| [level.lower, level.upper]).collect();
    let shifted = super::passage(engine, origin, target, &[], &ends, Goal { precision: goal.precision / 4.0, ..goal })?;
    for ((time, ends), &level) in found.quantiles.iter_mut().zip(shifted.quantiles.chunks(2)).zip(levels) {
        if level <= found.eventually.upper {
            let upper = if ends[1].upper <= horizon { ends[1].upper } else { f64::INFINITY };
            *time = Bounds::new(ends[0].lower.min(horizon), time.value, upper);
        }
    }
    let longest = times.iter().copied().fold(0.0, f64::max);
    let too_wide = found.quantiles.iter().any(|time| !time.meets(goal.precision));
    found.shortfall = found.shortfall.or(ever.shortfall()).or(by(longest).shortfall()).or(too_wide.then(too_much));
    Ok(found)
}

/// As `analysis::long_run_per_state`.
pub fn long_run_per_state(engine: &Engine, measure: Measure<'_>, goal: Goal) -> Result<Enclosure> {
    let drift = Drift::new(engine, goal, None, true);
    drift.per_state(measure, true, &|measure| super::long_run_per_state(engine, measure, drift.goal))
}

/// As `analysis::until_exit_per_state`.
pub fn until_exit_per_state(
    engine: &Engine,
    inside: &StateSet,
    question: Question<'_>,
    goal: Goal,
) -> Result<Enclosure> {
    let drift = Drift::new(engine, goal, None, true);
    drift.per_state(measure_of(question), true, &|measure| {
        let question = if matches!(question, Question::Enters(_)) { question } else { Question::Accumulates(measure) };
        super::until_exit_per_state(engine, inside, question, drift.goal)
    })
}

/// As `analysis::transient_per_state`.
pub fn transient_per_state(
    forward: &Engine,
    backward: &Engine,
    time: f64,
    reading: Reading,
    measure: Measure<'_>,
    goal: Goal,
) -> Result<Enclosure> {
    let drift = Drift::new(forward, goal, Some(time), false);
    let solve =
        |measure: Measure<'_>| super::transient_per_state(forward, backward, time, reading, measure, drift.goal);
    drift.per_state(measure, reading == Reading::Instant, &solve)
}

/// As `analysis::until_per_state`.
pub fn until_per_state(forward: &Engine, backward: &Engine, paths: Until<'_>, goal: Goal) -> Result<Enclosure> {
    let drift = Drift::of_paths(forward, goal, &paths);
    let measure = Measure { function: paths.target, indicator: true };
    drift.per_state(measure, true, &|_| super::until_per_state(forward, backward, paths, drift.goal))
}

/// The probability of one jump, whose rate, total rate and start probability may each have drifted.
pub fn next(drift: f64, probability: Bounds) -> Bounds {
    widen(probability, Size::Probability, 3.01 * drift)
}

/// A probability for `Enters`, and a sum of any size for `Accumulates`.
fn measure_of(question: Question<'_>) -> Measure<'_> {
    match question {
        Question::Enters(set) => Measure { function: set, indicator: true },
        Question::Accumulates(measure) => Measure { indicator: false, ..measure },
    }
}

/// What a result's error is relative to.
#[derive(Clone, Copy)]
enum Size {
    /// Itself, and also its complement.
    Probability,
    Own,
    /// This bound on the result for the measure's absolute value.
    Absolute(f64),
}

#[derive(Clone, Copy, PartialEq)]
enum Sign {
    Indicator,
    NonNegative,
    Any,
}

fn widen(bounds: Bounds, size: Size, share: f64) -> Bounds {
    let decided = |value: f64| bounds.lower == value && bounds.upper == value;
    let relative = |bounds: Bounds| bounds.widened(share).within(0.0, f64::INFINITY);
    match size {
        _ if share == 0.0 || decided(f64::INFINITY) || decided(f64::NEG_INFINITY) => bounds,
        Size::Absolute(size) => bounds + Bounds::around(0.0, mul_up(size, share)),
        Size::Own => relative(bounds),
        Size::Probability => relative(bounds).intersection(relative(bounds.complement()).complement()),
    }
}

fn too_much() -> Shortfall {
    Shortfall::Stalled("`reduce` merged rates that differ by rounding, and the effect of that may be too large".into())
}

struct Drift<'a> {
    engine: &'a Engine,
    /// The most by which a result can move, relative to its size.
    share: f64,
    /// For the analysis itself, which leaves half of the precision for that.
    goal: Goal,
}

impl<'a> Drift<'a> {
    /// For a result that looks at the chain up to `time`, or for ever, or both in turn.
    fn new(engine: &'a Engine, goal: Goal, time: Option<f64>, for_ever: bool) -> Self {
        let matrix = engine.matrix();
        if matrix.drift() == 0.0 {
            return Self { engine, share: 0.0, goal };
        }
        let timed =
            time.filter(|&time| time > 0.0).map_or(0.0, |time| 5.1 * matrix.largest_exit_rate() * time + 6000.0);
        let untimed = if for_ever { 2.0 * engine.states() as f64 } else { 0.0 };
        let share = 1.001 * (matrix.drift() * (timed + untimed + 4.0)).exp_m1();
        Self { engine, share, goal: Goal { precision: goal.precision / 2.0, ..goal } }
    }

    fn of_paths(engine: &'a Engine, goal: Goal, paths: &Until<'_>) -> Self {
        let for_ever = paths.to.is_infinite();
        Self::new(engine, goal, Some(if for_ever { paths.from } else { paths.to }), for_ever)
    }

    fn shortfall(&self) -> Option<Shortfall> {
        (self.share > 0.9 * self.goal.precision).then(too_much)
    }

    fn widen(&self, bounds: Bounds, size: Size) -> Bounds {
        widen(bounds, size, self.share)
    }

    fn sign(&self, measure: Measure<'_>) -> Result<Sign> {
        if measure.indicator || self.share == 0.0 {
            return Ok(Sign::Indicator);
        }
        let least_of = |_, values: &[f64]| Ok(Min(values.iter().copied().fold(0.0, f64::min)));
        let Min(least) = self.engine.survey(measure.function, &least_of)?;
        Ok(if least < 0.0 { Sign::Any } else { Sign::NonNegative })
    }

    /// Asks about `measures`, and then about the absolute value of each one that can be negative.
    fn ask<T>(
        &self,
        measures: &[Measure<'_>],
        solve: impl FnOnce(&[Measure<'_>]) -> Result<T>,
    ) -> Result<(T, Vec<Sign>)> {
        let signs = measures.iter().map(|&measure| self.sign(measure)).collect::<Result<Vec<_>>>()?;
        let signed = measures.iter().zip(&signs).filter(|&(_, &sign)| sign == Sign::Any);
        let sizes: Vec<Absolute<'_>> = signed.map(|(measure, _)| Absolute(measure.function)).collect();
        let sizes = sizes.iter().map(|function| Measure { function, indicator: false });
        Ok((solve(&measures.iter().copied().chain(sizes).collect::<Vec<_>>())?, signs))
    }

    /// `probabilities` says whether an indicator's result is one, and not a time.
    fn widen_answer(&self, answer: &mut Answer, signs: &[Sign], probabilities: bool) -> Result<()> {
        if self.share == 0.0 {
            return Ok(());
        }
        let mut sizes = answer.values.split_off(signs.len()).into_iter();
        for (value, &sign) in answer.values.iter_mut().zip(signs) {
            let size = match sign {
                Sign::Any => Size::Absolute(sizes.next().map_or(f64::INFINITY, |size| size.upper)),
                Sign::Indicator if probabilities => Size::Probability,
                Sign::Indicator | Sign::NonNegative => Size::Own,
            };
            *value = self.widen(*value, size);
        }
        if let Some(distribution) = &mut answer.distribution {
            let total: Sum = self.engine.zip([], [&distribution.values], |_, [], [values]| Ok(sum(values)))?;
            let moved = mul_up(1.001 * self.share, add_up(total.total(), distribution.total_error));
            distribution.total_error = add_up(distribution.total_error, moved);
        }
        answer.shortfall = answer.shortfall.take().or(self.shortfall());
        Ok(())
    }

    fn per_state(
        &self,
        measure: Measure<'_>,
        probabilities: bool,
        solve: &dyn Fn(Measure<'_>) -> Result<Enclosure>,
    ) -> Result<Enclosure> {
        let mut found = solve(measure)?;
        if self.share == 0.0 {
            return Ok(found);
        }
        let (sign, absolute) = (self.sign(measure)?, Absolute(measure.function));
        let sizes =
            (sign == Sign::Any).then(|| solve(Measure { function: &absolute, indicator: false })).transpose()?;
        let own = if sign == Sign::Indicator && probabilities { Size::Probability } else { Size::Own };
        let (inputs, share): (Vec<_>, _) = (sizes.iter().map(|sizes| &sizes.upper).collect(), self.share);
        self.engine.zip_many(&mut [&mut found.lower, &mut found.upper], &inputs, |_, ends, sizes| {
            for at in 0..ends[0].len() {
                let size = sizes.first().map_or(own, |sizes| Size::Absolute(sizes[at]));
                let bounds = widen(Bounds::between(ends[0][at], ends[1][at]), size, share);
                (ends[0][at], ends[1][at]) = (bounds.lower, bounds.upper);
            }
            Ok(())
        })?;
        found.shortfall = found.shortfall.or(self.shortfall());
        Ok(found)
    }
}

struct Absolute<'a>(&'a dyn StateFunction);

impl StateFunction for Absolute<'_> {
    fn fill(&self, first: u64, out: &mut [f64]) -> Result<()> {
        self.0.fill(first, out)?;
        out.iter_mut().for_each(|value| *value = value.abs());
        Ok(())
    }
}

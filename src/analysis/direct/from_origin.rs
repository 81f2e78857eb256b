//! Questions about the chain from one start distribution.

use super::METHOD;
use super::effort::{Attempt, escalate};
use super::from_each::enclose;
use super::weights::{Weights, combine, for_each_start, signs, stationary_means};
use crate::analysis::endless::{endless, undefined};
use crate::analysis::{Absorption, Answer, Enclosure, Fate, Goal, Measure, Origin, Question, Shortfall};
use crate::bounds::Bounds;
use crate::elimination::{Magnitude, Solver, Wide};
use crate::engine::{Engine, StateSet};
use crate::error::Result;
use crate::graph::{ClosedClasses, closed_classes, reach_forward};

/// Up to this many measures, carrying them through the elimination costs less than keeping its factor.
const FEW_MEASURES: usize = 3;

/// The long-run mean of each measure.
pub fn long_run(
    engine: &Engine,
    origin: Origin<'_>,
    measures: &[Measure<'_>],
    goal: Goal,
    budget: f64,
) -> Result<Option<Answer>> {
    escalate(engine, budget, &|solver| {
        let (mass, whole) = mass_of(engine, origin)?;
        let finish = |measure: &Measure<'_>, parts| combine(parts, measure.indicator.then_some(whole), goal.precision);
        let weigh = |weights: Weights| {
            let values = measures.iter().map(|measure| Ok(finish(measure, weights.weigh(engine, *measure)?)));
            answer(engine, values.collect::<Result<_>>()?, Some(&weights), goal)
        };
        if let Some(weights) = Weights::in_band(engine, solver, mass, goal.precision)? {
            return weigh(weights);
        }
        let course = Course::new(engine, origin, None)?;
        if course.classes.count() == 1 && !goal.distribution && measures.len() <= FEW_MEASURES {
            let means = stationary_means(engine, solver, &course.classes.recurrent, measures)?;
            let scaled = means.into_iter().map(|parts| parts.map(|part| part * Magnitude::exact(course.mass)));
            return answer(
                engine,
                measures.iter().zip(scaled).map(|(measure, parts)| finish(measure, parts)).collect(),
                None,
                goal,
            );
        }
        weigh(course.long_run(solver)?)
    })
}

/// Bounds on the long-run probability of each state.
pub fn long_run_enclosure(
    engine: &Engine,
    origin: Origin<'_>,
    smallest: f64,
    goal: Goal,
    budget: f64,
) -> Result<Option<Enclosure>> {
    escalate(engine, budget, &|solver| {
        let weights = Course::new(engine, origin, None)?.long_run(solver)?;
        let total_met = weights.total().to_bounds().meets(goal.precision);
        enclose(engine, &|state| {
            let bounds = weights.at(state).to_bounds().within(0.0, 1.0);
            (bounds, total_met && (bounds.upper <= smallest || bounds.meets(goal.precision)))
        })
    })
}

/// Answers each question about the time until the chain first leaves `inside`.
pub fn until_exit(
    engine: &Engine,
    origin: Origin<'_>,
    inside: &StateSet,
    questions: &[Question<'_>],
    goal: Goal,
    budget: f64,
) -> Result<Option<Answer>> {
    escalate(engine, budget, &|solver| {
        let course = Course::new(engine, origin, Some(inside))?;
        let times = course.times(solver)?;
        let reply = |question: &Question<'_>| match *question {
            Question::Enters(target) => {
                let misses = |state: u64| usize::from(inside.contains(state) || !target.contains(state));
                let exits = times.exits(engine, origin, 2, &misses)?;
                Ok(combine([0, 1].map(|part| exits.get(part, &times.solution)), Some(course.whole), goal.precision))
            }
            Question::Accumulates(measure) => {
                let [gains, losses] = signs(engine, measure, &course.classes.recurrent)?;
                match endless(!gains.is_empty(), !losses.is_empty()) {
                    Some(bounds) => Ok((bounds, true)),
                    None => integral(engine, &times, measure, goal),
                }
            }
        };
        let mut found = answer(engine, questions.iter().map(reply).collect::<Result<_>>()?, Some(&times), goal)?;
        let is_undefined = found.values.iter().any(|&value| Some(value) == endless(true, true));
        found.shortfall = found.shortfall.or(is_undefined.then(undefined));
        Ok(found)
    })
}

/// Bounds on the expected time in each of `states`, which the chain leaves for certain.
pub fn stay_enclosure(
    engine: &Engine,
    origin: Origin<'_>,
    states: &StateSet,
    smallest: f64,
    goal: Goal,
    budget: f64,
) -> Result<Option<Enclosure>> {
    escalate(engine, budget, &|solver| {
        let times = Weights::times(engine, solver, origin, states)?;
        let smallest = smallest * times.total().to_bounds().lower;
        enclose(engine, &|state| {
            let bounds = times.at(state).to_bounds();
            (bounds, bounds.meets_at_scale(goal.precision, bounds.lower.max(smallest)))
        })
    })
}

/// Where the chain ends, and what it accumulates until it enters a closed class.
pub fn absorption(
    engine: &Engine,
    origin: Origin<'_>,
    measures: &[Measure<'_>],
    goal: Goal,
    budget: f64,
) -> Result<Option<Absorption>> {
    escalate(engine, budget, &|solver| {
        let course = Course::new(engine, origin, None)?;
        let times = course.times(solver)?;
        let values = measures.iter().map(|&measure| integral(engine, &times, measure, goal));
        let mut answer = answer(engine, values.collect::<Result<_>>()?, Some(&times), goal)?;

        let count = course.classes.count() as usize;
        let _held = engine.context().memory.reserve((count * size_of::<Fate>()) as u64, "the closed classes")?;
        let exits = times.exits(engine, origin, count, &|state| course.class_of(state))?;
        let share = |class: usize| exits.get(class, &times.solution);
        let likeliest = (0..count).max_by(|&a, &b| share(a).value.to_f64().total_cmp(&share(b).value.to_f64()));
        let time = times.total().to_bounds();
        let mut met = time.meets(goal.precision);
        let fate = |(class, leader): (usize, u64)| {
            let mut probability = share(class).to_bounds();
            if Some(class) == likeliest {
                let others = (0..count)
                    .filter(|&other| other != class)
                    .fold(Magnitude::default(), |sum, other| sum + share(other));
                probability = probability.intersection(course.whole - others.to_bounds());
            }
            met &= probability.meets(goal.precision);
            Fate { leader, states: 0, probability }
        };
        let mut fates: Vec<Fate> = course.classes.leaders.iter().enumerate().map(fate).collect();
        course.classes.recurrent.iter().for_each(|state| fates[course.class_of(state)].states += 1);
        if !met {
            answer.shortfall = Some(Shortfall::Rounding);
        }
        Ok(Absorption { fates, time, answer })
    })
}

/// The states that the chain can pass through before it leaves a set.
struct Course<'a> {
    engine: &'a Engine,
    origin: Origin<'a>,
    transient: StateSet,
    classes: ClosedClasses,
    /// The sum of the start distribution, in both forms.
    mass: Wide,
    whole: Bounds,
}

impl<'a> Course<'a> {
    fn new(engine: &'a Engine, origin: Origin<'a>, inside: Option<&StateSet>) -> Result<Self> {
        let (mut transient, (mass, whole)) = (engine.state_set()?, mass_of(engine, origin)?);
        for_each_start(engine, origin, &mut |state, _| transient.insert(state))?;
        reach_forward(engine, &mut transient, inside)?;
        if let Some(inside) = inside {
            transient.intersect(inside);
        }
        let classes = closed_classes(engine, Some(&transient))?;
        transient.subtract(&classes.recurrent);
        Ok(Self { engine, origin, transient, classes, mass, whole })
    }

    fn class_of(&self, recurrent: u64) -> usize {
        self.classes.class_of(recurrent).expect("the chain leaves the transient states only for recurrent ones")
    }

    fn times(&self, solver: &mut Solver<'_>) -> Result<Weights> {
        Weights::times(self.engine, solver, self.origin, &self.transient)
    }

    fn long_run(&self, solver: &mut Solver<'_>) -> Result<Weights> {
        if self.classes.count() == 1 {
            return Weights::stationary(self.engine, solver, &self.classes, &|_| Magnitude::exact(self.mass));
        }
        let times = self.times(solver)?;
        let exits =
            times.exits(self.engine, self.origin, self.classes.count() as usize, &|state| self.class_of(state))?;
        Weights::stationary(self.engine, solver, &self.classes, &|class| exits.get(class, &times.solution))
    }
}

/// The sum of the start distribution, as a wide number and within bounds.
fn mass_of(engine: &Engine, origin: Origin<'_>) -> Result<(Wide, Bounds)> {
    let (mut mass, mut whole) = (Wide::ZERO, Bounds::exact(0.0));
    for_each_start(engine, origin, &mut |_, probability| {
        mass += probability.into();
        whole = whole + Bounds::exact(probability);
    })?;
    Ok((mass, whole.intersection(Magnitude::exact(mass).to_bounds())))
}

fn integral(engine: &Engine, times: &Weights, measure: Measure<'_>, goal: Goal) -> Result<(Bounds, bool)> {
    Ok(combine(times.weigh(engine, Measure { indicator: false, ..measure })?, None, goal.precision))
}

/// Gathers values, each with whether it meets the precision.
fn answer(engine: &Engine, values: Vec<(Bounds, bool)>, weights: Option<&Weights>, goal: Goal) -> Result<Answer> {
    let (mut met, mut distribution) = (values.iter().all(|&(_, met)| met), None);
    if let Some(weights) = weights.filter(|_| goal.distribution) {
        let total = weights.total().to_bounds();
        met &= distribution.insert(weights.distribution(engine, total)?).total_error <= goal.precision * total.lower;
    }
    Ok(Answer {
        values: values.into_iter().map(|(bounds, _)| bounds).collect(),
        distribution,
        shortfall: (!met).then_some(Shortfall::Rounding),
        method: METHOD,
    })
}

impl Attempt for Answer {
    fn shortfall(&mut self) -> &mut Option<Shortfall> {
        &mut self.shortfall
    }
}

impl Attempt for Absorption {
    fn shortfall(&mut self) -> &mut Option<Shortfall> {
        &mut self.answer.shortfall
    }
}

//! Until a set of states is left: the time spent in each state gives what is accumulated, and its
//! flow over the boundary gives where the chain goes.

use super::classes::{BYTES_PER_CLASS, sizes};
use super::occupancy::{Integral, Occupancy};
use super::pursuit::{Aim, Finish, HandOver, Round, Study, Verdict, floor_for, pursue};
use super::region::Region;
use super::start::Start;
use crate::analysis::endless::{endless, undefined};
use crate::analysis::query::{Absorption, Answer, Enclosure, Fate, Goal, Measure, Origin, Question};
use crate::analysis::sets::{common, without};
use crate::bounds::Bounds;
use crate::engine::{Engine, StateSet};
use crate::error::Result;
use crate::graph::closed_classes;
use crate::methods::linear::Solver;
use crate::states::StateFunction;

const ANYTHING: Bounds = Bounds { lower: f64::NEG_INFINITY, value: 0.0, upper: f64::INFINITY };

struct Stay<'a> {
    region: Region<'a>,
    judge: &'a mut dyn FnMut(&Occupancy<'_>) -> Result<Verdict>,
}

impl Study for Stay<'_> {
    fn improve(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Round> {
        self.region.improve(solver, aim)
    }

    fn assess(&mut self) -> Result<Verdict> {
        (self.judge)(&self.region.times()?)
    }
}

/// What accumulates during a stay, and what else has to be precise.
struct Accumulated {
    /// One for each measure, and last the time itself.
    values: Vec<Bounds>,
    answer: Answer,
}

/// Solves for the time spent in `states`, until the integrals of `measures` and whatever `judge`
/// adds are precise. The time itself has to be so if `timed`.
fn stay(
    engine: &Engine,
    (start, states): (&Start<'_>, StateSet),
    (measures, timed): (&[Measure<'_>], bool),
    goal: Goal,
    judge: &mut dyn FnMut(&Occupancy<'_>, &mut Verdict) -> Result<()>,
    hand_over: HandOver<'_>,
) -> Result<Accumulated> {
    let mut values = vec![ANYTHING; measures.len() + 1];
    let judged = measures.len() + usize::from(timed || goal.distribution);
    let mut judge = |times: &Occupancy<'_>| {
        let mut verdict = Verdict::default();
        let integrals = times.integrals(measures, None)?;
        for (index, (best, Integral { bounds, magnitude })) in values.iter_mut().zip(integrals).enumerate() {
            *best = bounds.intersection(*best);
            if index < judged {
                // The distribution is the latest one, so its total counts as it is now.
                let bounds = if index < measures.len() { *best } else { bounds };
                verdict.judge(Integral { bounds, magnitude }, goal.precision);
            }
        }
        judge(times, &mut verdict)?;
        Ok(verdict)
    };
    let mut study = Stay { region: Region::transient(engine, states, start.origin())?, judge: &mut judge };
    let Finish { shortfall, method } = pursue(engine, goal, 1.0, &mut study, hand_over)?;
    let distribution = goal.distribution.then(|| study.region.times()?.distribution()).transpose()?;
    drop(study);
    Ok(Accumulated { values, answer: Answer { values: Vec::new(), distribution, shortfall, method } })
}

/// The states where `function` is positive, or where it is negative.
pub fn of_sign(engine: &Engine, function: &dyn StateFunction, sign: f64) -> Result<StateSet> {
    engine.states_where(&part(function, sign))
}

/// The positive part of `sign · function`.
pub fn part(function: &dyn StateFunction, sign: f64) -> impl StateFunction {
    move |first: u64, out: &mut [f64]| {
        function.fill(first, out)?;
        out.iter_mut().for_each(|value| *value = if sign * *value < 0.0 { 0.0 } else { value.abs() });
        Ok(())
    }
}

pub fn until_exit(
    engine: &Engine,
    origin: Origin<'_>,
    inside: &StateSet,
    questions: &[Question<'_>],
    goal: Goal,
    hand_over: HandOver<'_>,
) -> Result<Answer> {
    let start = Start::new(engine, origin)?;
    let reached = start.reach(engine, Some(inside))?;
    let visited = common(engine, &reached, inside)?;
    let trapped = closed_classes(engine, Some(&visited))?.recurrent;
    let transient = without(engine, &visited, &trapped)?;
    let boundary = without(engine, &reached, &transient)?;

    // What the graph decides, and what is left to solve for.
    let mut decided = Vec::new();
    let (mut targets, mut measures) = (Vec::new(), Vec::new());
    for question in questions {
        decided.push(match *question {
            Question::Enters(states) => {
                let target = without(engine, &common(engine, states, &boundary)?, inside)?;
                let known = if target.is_empty() {
                    Some(Bounds::default())
                } else {
                    (target == boundary).then_some(start.mass)
                };
                targets.extend(known.is_none().then_some(target));
                known
            }
            Question::Accumulates(measure) => {
                let earns = |sign| {
                    Result::Ok(
                        !trapped.is_empty()
                            && !common(engine, &of_sign(engine, measure.function, sign)?, &trapped)?.is_empty(),
                    )
                };
                let known = match endless(earns(1.0)?, earns(-1.0)?) {
                    None => common(engine, &engine.states_where(measure.function)?, &transient)?
                        .is_empty()
                        .then(Bounds::default),
                    known => known,
                };
                measures.extend(known.is_none().then_some(measure));
                known
            }
        });
    }

    let mut chances = vec![ANYTHING; targets.len()];
    let indicators: Vec<_> = targets.iter().map(|function| Measure { function, indicator: true }).collect();
    let mut judge = |times: &Occupancy<'_>, verdict: &mut Verdict| {
        if !indicators.is_empty() {
            let entries = times.entries(&boundary, start.origin())?;
            for (best, found) in
                chances.iter_mut().zip(entries.occupancy(engine).integrals(&indicators, Some(start.mass))?)
            {
                *best = found.bounds.intersection(*best);
                verdict.judge_probability(*best, goal.precision);
            }
        }
        Ok(())
    };
    let Accumulated { values, mut answer } = if indicators.is_empty() && measures.is_empty() && !goal.distribution {
        Accumulated {
            values: Vec::new(),
            answer: Answer { values: Vec::new(), distribution: None, shortfall: None, method: "graph" },
        }
    } else {
        stay(engine, (&start, transient), (&measures, false), goal, &mut judge, hand_over)?
    };
    if decided.contains(&Some(ANYTHING)) {
        answer.shortfall = Some(undefined());
    }
    let (mut chances, mut values) = (chances.into_iter(), values.into_iter());
    let mut solved =
        |question: &Question<'_>| if matches!(question, Question::Enters(_)) { chances.next() } else { values.next() };
    answer.values =
        questions.iter().zip(decided).filter_map(|(question, known)| known.or_else(|| solved(question))).collect();
    Ok(answer)
}

pub fn enclosure(
    engine: &Engine,
    origin: Origin<'_>,
    states: &StateSet,
    smallest: f64,
    goal: Goal,
    hand_over: HandOver<'_>,
) -> Result<Enclosure> {
    let start = Start::new(engine, origin)?;
    let mut bounds = [engine.vector()?, engine.vector()?];
    let mut judge = |times: &Occupancy<'_>| {
        let (total, mut verdict) = (times.integrals(&[], None)?[0].bounds.lower, Verdict::default());
        verdict.require(times.enclose(f64::INFINITY, Some(states), smallest * total, &mut bounds)?, goal.precision);
        Ok(verdict)
    };
    let region = Region::transient(engine, states.duplicate(engine.context())?, start.origin())?;
    let floor = floor_for(engine, smallest);
    let Finish { shortfall, method } = pursue(engine, goal, floor, &mut Stay { region, judge: &mut judge }, hand_over)?;
    let [lower, upper] = bounds;
    Ok(Enclosure { lower, upper, shortfall, method })
}

pub fn absorption(
    engine: &Engine,
    origin: Origin<'_>,
    measures: &[Measure<'_>],
    goal: Goal,
    hand_over: HandOver<'_>,
) -> Result<Absorption> {
    let start = Start::new(engine, origin)?;
    let reached = start.reach(engine, None)?;
    let classes = closed_classes(engine, Some(&reached))?;
    let _held = engine.context().memory.reserve(BYTES_PER_CLASS * classes.count(), "weighing the closed classes")?;
    let sure = classes.count() == 1;
    let probability = if sure { start.mass } else { Bounds::between(0.0, start.mass.upper) };
    let fate = |(leader, states)| Fate { leader, states, probability };
    let mut fates: Vec<Fate> = classes.leaders.iter().zip(sizes(&classes)).map(fate).collect();

    let mut judge = |times: &Occupancy<'_>, verdict: &mut Verdict| {
        if sure {
            return Ok(());
        }
        let mut found =
            times.entries(&classes.recurrent, start.origin())?.occupancy(engine).by_class(&classes, None)?;
        if let Some(likely) = found.iter().position(|probability| probability.value > 0.5) {
            let others: Bounds = found[..likely].iter().chain(&found[likely + 1..]).copied().sum();
            found[likely] = found[likely].intersection(start.mass - others);
        }
        for (fate, found) in fates.iter_mut().zip(found) {
            fate.probability = found.intersection(fate.probability);
            verdict.judge_probability(fate.probability, goal.precision);
        }
        Ok(())
    };
    let transient = without(engine, &reached, &classes.recurrent)?;
    let Accumulated { mut values, answer } =
        stay(engine, (&start, transient), (measures, true), goal, &mut judge, hand_over)?;
    let time = values.pop().unwrap_or_default();
    Ok(Absorption { fates, time, answer: Answer { values, ..answer } })
}

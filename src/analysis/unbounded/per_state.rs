//! A value for every start state: v solves Qv + f = 0 where the graph leaves it open.
//!
//! On the transposed matrix this is a system like the others, with the same proof. The solution
//! grows with f and with the known values around it, so bounds on those give bounds on v. A well
//! is dealt with by the forward analysis from its busiest state, whose value is then known too.

use super::classes::BYTES_PER_CLASS;
use super::excursion::{Excursion, find_well};
use super::exit::{self, of_sign, part};
use super::long_run::{self, LongRun};
use super::occupancy::{Integral, Occupancy, Weight, widest};
use super::pursuit::{Aim, Finish, HandOver, LOWEST_FLOOR, Round, Study, Trouble, Verdict, pursue};
use super::setting::{Drive, LEVEL, Setting};
use super::start::Start;
use crate::analysis::endless::undefined;
use crate::analysis::query::{Answer, Enclosure, Goal, Measure, Origin, Question};
use crate::analysis::sets::{common, without};
use crate::bounds::{Bounds, add_down, add_up, gamma};
use crate::engine::{Engine, StateSet, Vector};
use crate::error::Result;
use crate::graph::{ClosedClasses, closed_classes, decide_until, reach_backward};
use crate::methods::linear::Solver;
use crate::rows::transpose;
use crate::states::StateFunction;
use std::sync::Arc;

/// Known values are found this much more precisely than the goal, to leave room for the solve.
const KNOWN_SHARE: f64 = 0.25;
const MOST_WELLS: usize = 48;

/// A problem with no negative data.
struct Problem<'a> {
    /// The states to solve for. Each is left for sure, and has a positive value.
    open: StateSet,
    /// What accumulates there.
    rate: Option<&'a dyn StateFunction>,
    /// No value is larger.
    most: f64,
    /// The forward analysis from one state.
    forward: &'a dyn Fn(Origin<'_>, Goal) -> Result<Answer>,
}

struct Backward<'a> {
    engine: &'a Engine,
    transposed: &'a Engine,
    problem: Problem<'a>,
    goal: Goal,
    /// Finite and given outside the open states.
    values: &'a mut Enclosure,
    /// For the lower data, and for the upper data if they differ.
    systems: Vec<Excursion<'a>>,
    wells: usize,
}

impl Backward<'_> {
    fn pose(&mut self) -> Result<()> {
        self.systems.clear();
        let (engine, open) = (self.transposed, &self.problem.open);
        let Enclosure { lower, upper, .. } = &*self.values;
        let differences: u64 = engine.zip([], [lower, upper], |first, [], [lower, upper]| {
            let differs = |&(state, (lower, upper)): &(u64, (&f64, &f64))| lower != upper && !open.contains(state);
            Ok((first..).zip(lower.iter().zip(upper)).filter(differs).count() as u64)
        })?;
        for known in [lower, upper].into_iter().take(if differences > 0 { 2 } else { 1 }) {
            let (mut scaled, mut gains) = (engine.vector()?, engine.vector()?);
            engine.zip([&mut scaled], [known], |first, [scaled], [known]| {
                for ((state, scaled), known) in (first..).zip(scaled).zip(known) {
                    *scaled = if open.contains(state) { 0.0 } else { LEVEL * known };
                }
                Ok(())
            })?;
            let rate = self.problem.rate;
            engine.product(&scaled, [&mut gains], [], |flows, [gains], []| {
                rate.map_or(Ok(()), |rate| rate.fill(flows.first, gains))?;
                for ((state, gain), inflow) in (flows.first..).zip(gains).zip(flows.inflow) {
                    *gain = if open.contains(state) { LEVEL * *gain + inflow } else { 0.0 };
                }
                Ok(())
            })?;
            drop(scaled);
            let active = Some(open.duplicate(engine.context())?);
            self.systems.push(Excursion::new(Setting::new(engine, active, Drive::Gains(gains), &[]))?);
        }
        Ok(())
    }
}

impl Study for Backward<'_> {
    fn improve(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Round> {
        let mut round = Round::default();
        for system in &mut self.systems {
            round.merge(Round { trouble: system.improve(solver, aim)?, error: system.error });
        }
        Ok(round)
    }

    fn assess(&mut self) -> Result<Verdict> {
        // The gains were rounded, and the solution is monotone in them.
        let weight = Bounds::exact(1.0 / LEVEL).widened(gamma(self.transposed.matrix().largest_in_degree() + 4));
        let Enclosure { lower, upper, .. } = &mut *self.values;
        for (is_upper, system, out) in [(false, self.systems.first(), &mut *lower), (true, self.systems.last(), upper)]
        {
            let terms = system.map(|system| system.term(Weight::Same(weight))).into_iter().collect();
            Occupancy::new(self.transposed, terms).write_bound(
                is_upper,
                self.problem.most,
                Some(&self.problem.open),
                out,
            )?;
        }
        let mut verdict = Verdict::default();
        verdict.require(widest(self.engine, &self.values.lower, &self.values.upper, 0.0)?, self.goal.precision);
        Ok(verdict)
    }

    fn reconsider(&mut self, solver: &mut Solver<'_>, trouble: Option<Trouble>) -> Result<bool> {
        let (engine, open) = (self.engine, &self.problem.open);
        if trouble.is_none() || self.wells == MOST_WELLS {
            return Ok(false);
        }
        let suspect = match trouble.and_then(Trouble::suspect) {
            Some(state) => Some(state),
            None => self.systems.iter().find_map(|system| system.laggard().transpose()).transpose()?,
        };
        let Some(suspect) = suspect else { return Ok(false) };
        solver.release();
        let mut forward = Solver::new(engine, self.goal.method);
        let Some(well) = find_well(engine, &mut forward, open.duplicate(engine.context())?, suspect)? else {
            return Ok(false);
        };
        let value = (self.problem.forward)(Origin::States(&[(well, 1.0)]), finer(self.goal))?.values[0];
        if !value.upper.is_finite() {
            return Ok(false);
        }
        engine.set(&mut self.values.lower, well, value.lower)?;
        engine.set(&mut self.values.upper, well, value.upper)?;
        self.problem.open.remove(well);
        self.wells += 1;
        self.pose().map(|()| true)
    }
}

fn finer(goal: Goal) -> Goal {
    Goal { precision: KNOWN_SHARE * goal.precision, distribution: false, ..goal }
}

/// The chain, with its transpose once that is needed.
struct Chain<'a> {
    engine: &'a Engine,
    transposed: Option<Engine>,
    goal: Goal,
    hand_over: HandOver<'a>,
}

impl Chain<'_> {
    fn zeros(&self) -> Result<Enclosure> {
        Ok(Enclosure { lower: self.engine.vector()?, upper: self.engine.vector()?, shortfall: None, method: "graph" })
    }

    /// Fills in the open states of `values`.
    fn solve(&mut self, problem: Problem<'_>, values: &mut Enclosure) -> Result<()> {
        if problem.open.is_empty() {
            return Ok(());
        }
        let (engine, goal, context) = (self.engine, self.goal, self.engine.context());
        let transposed = match &mut self.transposed {
            Some(transposed) => transposed,
            absent => absent.insert(Engine::new(context, Arc::new(transpose(context, engine.matrix())?))?),
        };
        let mut study = Backward { engine, transposed, problem, goal, values, systems: Vec::new(), wells: 0 };
        study.pose()?;
        let Finish { shortfall, method } = pursue(transposed, goal, LOWEST_FLOOR, &mut study, self.hand_over)?;
        drop(study);
        (values.shortfall, values.method) = (shortfall, method);
        Ok(())
    }

    fn assign(&self, values: &mut Enclosure, value_of: &(dyn Fn(u64) -> Option<Bounds> + Sync)) -> Result<()> {
        self.engine.zip([&mut values.lower, &mut values.upper], [], |first, [lower, upper], []| {
            for ((state, lower), upper) in (first..).zip(lower).zip(upper) {
                if let Some(value) = value_of(state) {
                    (*lower, *upper) = (value.lower, value.upper);
                }
            }
            Ok(())
        })
    }

    fn assign_exact(&self, values: &mut Enclosure, states: &StateSet, value: f64) -> Result<()> {
        self.assign(values, &|state| states.contains(state).then_some(Bounds::exact(value)))
    }

    /// The states that can reach `states`, by way of `through` if that is given.
    fn leading_to(&self, mut states: StateSet, through: Option<&StateSet>) -> Result<StateSet> {
        reach_backward(self.engine, &mut states, through)?;
        Ok(states)
    }

    /// The value of a measure, from those of its positive and negative parts.
    fn by_parts(
        &mut self,
        measure: Measure<'_>,
        solve: &dyn Fn(&mut Self, Measure<'_>, StateSet) -> Result<Enclosure>,
    ) -> Result<Enclosure> {
        let engine = self.engine;
        let gains = Measure { function: &part(measure.function, 1.0), ..measure };
        let mut values = solve(self, gains, of_sign(engine, measure.function, 1.0)?)?;
        let losing = of_sign(engine, measure.function, -1.0)?;
        if losing.is_empty() {
            return Ok(values);
        }
        let losses = solve(self, Measure { function: &part(measure.function, -1.0), indicator: false }, losing)?;
        let outputs: [&mut Vector; 2] = [&mut values.lower, &mut values.upper];
        let endless: u64 =
            engine.zip(outputs, [&losses.lower, &losses.upper], |_, [lower, upper], [least, most]| {
                let mut endless = 0;
                for (((lower, upper), &least), &most) in lower.iter_mut().zip(upper).zip(least).zip(most) {
                    let (gained, lost) = (lower.is_infinite(), least.is_infinite());
                    endless += u64::from(gained && lost);
                    *lower = if gained && !lost {
                        *lower
                    } else if lost {
                        f64::NEG_INFINITY
                    } else {
                        add_down(*lower, -most)
                    };
                    *upper = if lost && !gained {
                        -least
                    } else if gained {
                        f64::INFINITY
                    } else {
                        add_up(*upper, -least)
                    };
                }
                Ok(endless)
            })?;
        values.shortfall = values.shortfall.or(losses.shortfall).or((endless > 0).then(undefined));
        Ok(values)
    }

    /// The long-run mean of a measure that is not negative, within each class.
    fn class_means(&mut self, classes: &ClosedClasses, function: &dyn StateFunction) -> Result<(Vec<Bounds>, Finish)> {
        let (engine, goal) = (self.engine, finer(self.goal));
        let leaders: Vec<_> = classes.leaders.iter().map(|leader| (leader, 1.0)).collect();
        let start = Start::new(engine, Origin::States(&leaders))?;
        let mut means = vec![Bounds::between(0.0, f64::INFINITY); leaders.len()];
        let mut judge = |probabilities: &Occupancy<'_>| {
            let mut verdict = Verdict::default();
            for (best, mean) in means.iter_mut().zip(probabilities.by_class(classes, Some(function))?) {
                *best = mean.intersection(*best);
                verdict.judge(Integral { bounds: *best, magnitude: *best }, goal.precision);
            }
            Ok(verdict)
        };
        let mut study = LongRun::new(engine, &start, &mut judge);
        study.read_graph()?;
        let finish = pursue(engine, goal, 1.0, &mut study, self.hand_over)?;
        drop(study);
        Ok((means, finish))
    }
}

pub fn until_exit(
    engine: &Engine,
    inside: &StateSet,
    question: Question<'_>,
    goal: Goal,
    hand_over: HandOver<'_>,
) -> Result<Enclosure> {
    let mut chain = Chain { engine, transposed: None, goal, hand_over: &mut |budget| hand_over(budget) };
    let forward = |question: Question<'_>, origin: Origin<'_>, goal| {
        exit::until_exit(engine, origin, inside, &[question], goal, &mut |_| Ok(false))
    };
    let measure = match question {
        Question::Accumulates(measure) => measure,
        Question::Enters(states) => {
            let decided = decide_until(engine, Some(inside), &without(engine, states, inside)?)?;
            let open = without(engine, &without(engine, inside, &decided.never)?, &decided.surely)?;
            let mut values = chain.zeros()?;
            chain.assign_exact(&mut values, &decided.surely, 1.0)?;
            let forward = |origin: Origin<'_>, goal| forward(question, origin, goal);
            chain.solve(Problem { open, rate: None, most: 1.0, forward: &forward }, &mut values)?;
            return Ok(values);
        }
    };
    let trapped = closed_classes(engine, Some(inside))?.recurrent;
    chain.by_parts(measure, &|chain, measure, earning| {
        let endless = chain.leading_to(common(engine, &earning, &trapped)?, Some(inside))?;
        let open = without(engine, &chain.leading_to(common(engine, &earning, inside)?, Some(inside))?, &endless)?;
        let forward = |origin: Origin<'_>, goal| forward(Question::Accumulates(measure), origin, goal);
        let mut values = chain.zeros()?;
        chain.solve(
            Problem { open, rate: Some(measure.function), most: f64::INFINITY, forward: &forward },
            &mut values,
        )?;
        chain.assign_exact(&mut values, &endless, f64::INFINITY)?;
        Ok(values)
    })
}

pub fn long_run(engine: &Engine, measure: Measure<'_>, goal: Goal, hand_over: HandOver<'_>) -> Result<Enclosure> {
    let mut chain = Chain { engine, transposed: None, goal, hand_over: &mut |budget| hand_over(budget) };
    let classes = closed_classes(engine, None)?;
    let _held = engine.context().memory.reserve(BYTES_PER_CLASS * classes.count(), "weighing the closed classes")?;
    if let (1, Some(leader)) = (classes.count(), classes.leaders.iter().next()) {
        let goal = Goal { distribution: false, ..goal };
        let answer = long_run::means(engine, Origin::States(&[(leader, 1.0)]), &[measure], goal, chain.hand_over)?;
        let (mut values, mean) = (chain.zeros()?, answer.values[0]);
        chain.assign(&mut values, &|_| Some(mean))?;
        return Ok(Enclosure { shortfall: answer.shortfall, method: answer.method, ..values });
    }
    chain.by_parts(measure, &|chain, measure, earning| {
        let (means, Finish { shortfall, method }) = chain.class_means(&classes, measure.function)?;
        let most = if measure.indicator { 1.0 } else { f64::INFINITY };
        let mut values = Enclosure { method, ..chain.zeros()? };
        chain.assign(&mut values, &|state| classes.class_of(state).map(|class| means[class].within(0.0, most)))?;
        let mut open = without(
            engine,
            &chain.leading_to(common(engine, &earning, &classes.recurrent)?, None)?,
            &classes.recurrent,
        )?;
        if measure.indicator {
            let mut sure = chain.leading_to(without(engine, &classes.recurrent, &earning)?, None)?;
            sure.complement();
            chain.assign_exact(&mut values, &sure, 1.0)?;
            open.subtract(&sure);
        }
        if most.is_infinite() && means.iter().any(|mean| mean.upper.is_infinite()) {
            chain.assign(&mut values, &|state| open.contains(state).then_some(Bounds::between(0.0, most)))?;
        } else {
            let forward =
                |origin: Origin<'_>, goal| long_run::means(engine, origin, &[measure], goal, &mut |_| Ok(false));
            chain.solve(Problem { open, rate: None, most, forward: &forward }, &mut values)?;
        }
        values.shortfall = shortfall.or(values.shortfall);
        Ok(values)
    })
}

//! The long run of any chain: each closed class's own distribution, weighted by the probability of
//! ending in it.
//!
//! It first supposes one closed class and looks at no graph, because a proof that succeeds shows
//! that every state reaches the reference state. Trouble, or an answer that may be exactly 0 or 1,
//! ends the supposition.

use super::classes::{BYTES_PER_CLASS, sizes};
use super::occupancy::{Integral, Occupancy, Term, Weight};
use super::pursuit::{Aim, Finish, HandOver, Round, Study, Trouble, Verdict, floor_for, pursue};
use super::region::Region;
use super::start::Start;
use crate::analysis::query::{Answer, Enclosure, Goal, Measure, Origin};
use crate::analysis::sets::without;
use crate::bounds::{Bounds, add_up};
use crate::context::Reservation;
use crate::engine::{Engine, Vector};
use crate::error::Result;
use crate::graph::{ClosedClasses, closed_classes};
use crate::methods::linear::Solver;
use std::sync::Arc;

/// A class with at least one in so many of the recurrent states is solved alone, so that it can
/// have wells. All others share one solve.
const LARGE_CLASS: u64 = 8;

type Judge<'a> = &'a mut dyn FnMut(&Occupancy<'_>) -> Result<Verdict>;

pub struct LongRun<'a> {
    engine: &'a Engine,
    start: &'a Start<'a>,
    judge: Judge<'a>,
    /// Each with the number of its class, or 0 if it has many.
    closed: Vec<(Region<'a>, usize)>,
    /// Absent while one closed class is only supposed.
    graph: Option<Graph<'a>>,
    /// The probability of ending in each class.
    fates: Vec<Bounds>,
}

struct Graph<'a> {
    classes: Arc<ClosedClasses>,
    /// Absent if there is only one class to end in.
    transient: Option<Region<'a>>,
    /// 1 in each deadlock, if there is one.
    deadlocks: Option<Vector>,
    _held: Reservation,
}

impl<'a> LongRun<'a> {
    /// `judge` sees the long-run probabilities after each round.
    pub fn new(engine: &'a Engine, start: &'a Start<'a>, judge: Judge<'a>) -> Self {
        Self { engine, start, judge, closed: Vec::new(), graph: None, fates: vec![start.mass] }
    }

    fn suppose_one_class(&mut self) -> Result<()> {
        match self.start.origin() {
            Origin::States(&[(state, _), ..]) => self.closed = vec![(Region::closed(self.engine, None, state)?, 0)],
            _ => self.read_graph()?,
        }
        Ok(())
    }

    /// Finds the closed classes that can be reached, and plans a solve for each.
    pub fn read_graph(&mut self) -> Result<()> {
        let engine = self.engine;
        let reached = self.start.reach(engine, None)?;
        let classes = Arc::new(closed_classes(engine, Some(&reached))?);
        let held = engine.context().memory.reserve(BYTES_PER_CLASS * classes.count(), "weighing the closed classes")?;
        let mut graph = Graph { classes: classes.clone(), transient: None, deadlocks: None, _held: held };
        let recurrent = classes.recurrent.count();
        if let [(region, _)] = &mut self.closed[..]
            && (classes.count(), recurrent) == (1, engine.states())
            && recurrent > 1
        {
            region.divisible = true;
            self.graph = Some(graph);
            return Ok(());
        }

        self.closed.clear();
        if classes.count() > 1 {
            graph.transient =
                Some(Region::transient(engine, without(engine, &reached, &classes.recurrent)?, self.start.origin())?);
            self.fates = vec![Bounds::between(0.0, self.start.mass.upper); classes.count() as usize];
        }
        let sizes = sizes(&classes);
        let members = |belongs: &dyn Fn(usize) -> bool| {
            let mut states = engine.state_set()?;
            let found = classes.recurrent.iter().filter(|&state| classes.class_of(state).is_some_and(belongs));
            found.for_each(|state| states.insert(state));
            Result::Ok(states)
        };
        let is_large = |class: usize| sizes[class] > 1 && sizes[class] * LARGE_CLASS >= recurrent;
        for (class, leader) in classes.leaders.iter().enumerate().filter(|&(class, _)| is_large(class)) {
            self.closed.push((Region::closed(engine, Some(members(&|other| other == class)?), leader)?, class));
        }
        let small = members(&|class| sizes[class] > 1 && !is_large(class))?;
        if !small.is_empty() {
            self.closed.push((Region::classes(engine, small, classes.clone())?, 0));
        }
        if sizes.contains(&1) {
            let (states, mut ones) = (members(&|class| sizes[class] == 1)?, engine.vector()?);
            engine
                .zip([&mut ones], [], |first, [ones], []| crate::states::StateFunction::fill(&states, first, ones))?;
            graph.deadlocks = Some(ones);
        }
        self.graph = Some(graph);
        Ok(())
    }

    fn probabilities<'s>(
        engine: &'s Engine,
        closed: &'s [(Region<'_>, usize)],
        graph: Option<&'s Graph<'_>>,
        fates: &[Bounds],
    ) -> Result<Occupancy<'s>> {
        let mut terms = Vec::new();
        for (region, class) in closed {
            terms.extend(region.probabilities(&fates[*class..])?);
        }
        if let Some(Graph { classes, deadlocks: Some(x), .. }) = graph {
            terms.push(Term { x, w: None, radius: 0.0, weight: Weight::ByClass(classes.clone(), fates.to_vec()) });
        }
        Ok(Occupancy::new(engine, terms))
    }
}

impl Study for LongRun<'_> {
    fn improve(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Round> {
        let mut round = Round::default();
        if let Some(Graph { classes, transient: Some(region), .. }) = &mut self.graph {
            round = region.improve(solver, aim)?;
            let entries = region.times()?.entries(&classes.recurrent, self.start.origin())?;
            let fates = entries.occupancy(self.engine).by_class(classes, None)?;
            self.fates.iter_mut().zip(fates).for_each(|(best, fate)| *best = best.intersection(fate));
        }
        for (region, _) in &mut self.closed {
            round.merge(region.improve(solver, aim)?);
        }
        Ok(round)
    }

    fn assess(&mut self) -> Result<Verdict> {
        (self.judge)(&Self::probabilities(self.engine, &self.closed, self.graph.as_ref(), &self.fates)?)
    }

    fn reconsider(&mut self, _: &mut Solver<'_>, _: Option<Trouble>) -> Result<bool> {
        if self.graph.is_some() {
            return Ok(false);
        }
        self.read_graph().map(|()| true)
    }
}

pub fn means(
    engine: &Engine,
    origin: Origin<'_>,
    measures: &[Measure<'_>],
    goal: Goal,
    hand_over: HandOver<'_>,
) -> Result<Answer> {
    let start = Start::new(engine, origin)?;
    let mut values = vec![Bounds::between(f64::NEG_INFINITY, f64::INFINITY); measures.len()];
    let mut judge = |probabilities: &Occupancy<'_>| {
        let integrals = probabilities.integrals(measures, Some(start.mass))?;
        let mut verdict = Verdict::default();
        for ((best, measure), &Integral { bounds, magnitude }) in values.iter_mut().zip(measures).zip(&integrals) {
            *best = bounds.intersection(*best);
            if measure.indicator {
                verdict.judge_probability(*best, goal.precision);
            } else {
                verdict.judge(Integral { bounds: *best, magnitude }, goal.precision);
            }
        }
        if goal.distribution {
            verdict.require(integrals[measures.len()].bounds.error(), goal.precision);
        }
        Ok(verdict)
    };
    let mut study = LongRun::new(engine, &start, &mut judge);
    study.suppose_one_class()?;
    let Finish { shortfall, method } = pursue(engine, goal, 1.0, &mut study, hand_over)?;
    let LongRun { closed, graph, fates, .. } = study;
    let mut distribution = None;
    if goal.distribution {
        let probabilities = LongRun::probabilities(engine, &closed, graph.as_ref(), &fates)?;
        let mut found = probabilities.distribution()?;
        // Even unproved estimates differ from the truth by no more than both their sums.
        if found.total_error > 1.0 {
            let total = probabilities.integrals(&[], None)?[0].bounds.value;
            found.total_error = found.total_error.min(add_up(1.001 * total, start.mass.upper));
        }
        distribution = Some(found);
    }
    drop((closed, graph));
    Ok(Answer { values, distribution, shortfall, method })
}

pub fn enclosure(
    engine: &Engine,
    origin: Origin<'_>,
    smallest: f64,
    goal: Goal,
    hand_over: HandOver<'_>,
) -> Result<Enclosure> {
    let start = Start::new(engine, origin)?;
    let mut bounds = [engine.vector()?, engine.vector()?];
    let mut judge = |probabilities: &Occupancy<'_>| {
        let mut verdict = Verdict::default();
        verdict.require(probabilities.enclose(start.mass.upper, None, smallest, &mut bounds)?, goal.precision);
        verdict.require(probabilities.integrals(&[], None)?[0].bounds.error(), goal.precision);
        Ok(verdict)
    };
    let mut study = LongRun::new(engine, &start, &mut judge);
    study.read_graph()?;
    let Finish { shortfall, method } = pursue(engine, goal, floor_for(engine, smallest), &mut study, hand_over)?;
    drop(study);
    let [lower, upper] = bounds;
    Ok(Enclosure { lower, upper, shortfall, method })
}

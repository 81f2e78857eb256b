//! Questions with an answer for every start state.

use super::METHOD;
use super::effort::{Attempt, escalate};
use super::weights::{Weights, combine, for_each_exit, no_rewards, rewards_of, signs};
use crate::analysis::endless::{endless, undefined};
use crate::analysis::{Enclosure, Goal, Measure, Question, Shortfall};
use crate::bounds::Bounds;
use crate::elimination::{Buffer, Magnitude, Product, Solution, Solver, System, Wide};
use crate::engine::{Engine, StateSet};
use crate::error::Result;
use crate::graph::{Numbering, closed_classes, decide_until, reach_backward};

const CERTAIN: Bounds = Bounds::exact(1.0);

/// The long-run mean of the measure from each state.
pub fn long_run_per_state(engine: &Engine, measure: Measure<'_>, goal: Goal, budget: f64) -> Result<Option<Enclosure>> {
    escalate(engine, budget, &|solver| {
        let classes = closed_classes(engine, None)?;
        let count = classes.count() as usize;
        let class_of = |state: u64| classes.class_of(state).unwrap_or(0);
        let stationary = Weights::stationary(engine, solver, &classes, &|_| Magnitude::exact(Wide::ONE))?;
        let sums = stationary.weigh_groups(engine, measure, count, class_of)?;
        let mean = |state: u64| [0, 1].map(|part| sums.get(2 * class_of(state) + part, &stationary.solution));

        // With one class, every state has its mean.
        let mut transient = engine.state_set()?;
        if count > 1 {
            transient.complement();
            transient.subtract(&classes.recurrent);
        }
        let expected = Expected::on_exit(engine, solver, &transient, &mean)?;
        let whole = measure.indicator.then_some(CERTAIN);
        enclose(engine, &|state| combine(expected.at(state).unwrap_or_else(|| mean(state)), whole, goal.precision))
    })
}

/// Answers a question about the time until the chain first leaves `inside`, from each state.
pub fn until_exit_per_state(
    engine: &Engine,
    inside: &StateSet,
    question: Question<'_>,
    goal: Goal,
    budget: f64,
) -> Result<Option<Enclosure>> {
    escalate(engine, budget, &|solver| match question {
        Question::Enters(target) => enters(engine, solver, inside, target, goal),
        Question::Accumulates(measure) => {
            accumulates(engine, solver, inside, Measure { indicator: false, ..measure }, goal)
        }
    })
}

fn enters(
    engine: &Engine,
    solver: &mut Solver<'_>,
    inside: &StateSet,
    target: &StateSet,
    goal: Goal,
) -> Result<Enclosure> {
    let mut target = target.duplicate(engine.context())?;
    target.subtract(inside);
    let decided = decide_until(engine, Some(inside), &target)?;
    let mut open = inside.duplicate(engine.context())?;
    open.subtract(&decided.never);
    open.subtract(&decided.surely);
    let verdict = |state: u64| {
        [&decided.surely, &decided.never]
            .map(|set| Magnitude::exact(if set.contains(state) { Wide::ONE } else { Wide::ZERO }))
    };
    let expected = Expected::on_exit(engine, solver, &open, &verdict)?;
    enclose(engine, &|state| {
        combine(expected.at(state).unwrap_or_else(|| verdict(state)), Some(CERTAIN), goal.precision)
    })
}

fn accumulates(
    engine: &Engine,
    solver: &mut Solver<'_>,
    inside: &StateSet,
    measure: Measure<'_>,
    goal: Goal,
) -> Result<Enclosure> {
    let recurrent = closed_classes(engine, Some(inside))?.recurrent;
    let mut finite = inside.duplicate(engine.context())?;
    finite.subtract(&recurrent);
    let mut for_ever = signs(engine, measure, &recurrent)?;
    for states in &mut for_ever {
        reach_backward(engine, states, Some(inside))?;
        finite.subtract(states);
    }
    let system = System::load(engine, &finite)?;
    let rewards = rewards_of(engine, measure, &system.nodes)?;
    let expected = Expected::new(engine, solver, system, &finite, &rewards)?;
    let mut found =
        enclose(engine, &|state| match endless(for_ever[0].contains(state), for_ever[1].contains(state)) {
            Some(bounds) => (bounds, true),
            None => combine(expected.at(state).unwrap_or_default(), None, goal.precision),
        })?;
    let is_undefined = for_ever[0].iter().any(|state| for_ever[1].contains(state));
    found.shortfall = found.shortfall.or(is_undefined.then(undefined));
    Ok(found)
}

/// From each state of a set, the expectations of two non-negative parts.
struct Expected {
    nodes: Numbering,
    solutions: Vec<Solution>,
    /// Where each part is not exactly zero.
    live: [StateSet; 2],
}

impl Expected {
    /// The integrals of `rewards` until the chain leaves `states`, which `system` holds.
    fn new(
        engine: &Engine,
        solver: &mut Solver<'_>,
        system: System,
        states: &StateSet,
        rewards: &[Buffer<Wide>; 2],
    ) -> Result<Self> {
        let solutions = solver.solve(&system, Product { source: None, rewards: &[&rewards[0], &rewards[1]] })?;
        let mut live = [engine.state_set()?, engine.state_set()?];
        for (live, rewards) in live.iter_mut().zip(rewards) {
            let earning = system.nodes.members().zip(rewards.iter()).filter(|(_, reward)| !reward.is_zero());
            earning.for_each(|(state, _)| live.insert(state));
            reach_backward(engine, live, Some(states))?;
        }
        Ok(Self { nodes: system.nodes, solutions, live })
    }

    /// The expected `prize` of the first state outside `states`.
    fn on_exit(
        engine: &Engine,
        solver: &mut Solver<'_>,
        states: &StateSet,
        prize: &(dyn Fn(u64) -> [Magnitude; 2] + Sync),
    ) -> Result<Self> {
        let system = System::load(engine, states)?;
        let mut rewards = no_rewards(engine, &system.nodes)?;
        let mut errors = [(0.0_f64, Wide::ZERO); 2];
        for_each_exit(engine, &system.nodes, &mut |node, to, rate| {
            for (part, prize) in prize(to).into_iter().enumerate() {
                // Taking the top of the range keeps a prize that may be positive from counting as zero.
                rewards[part][node] += (prize.value + prize.absolute) * rate.into();
                errors[part] = (errors[part].0.max(prize.relative), errors[part].1.max(prize.absolute.shifted(1)));
            }
        })?;
        let mut expected = Self::new(engine, solver, system, states, &rewards)?;
        // The result is an average of prizes, so it inherits no more than their largest errors.
        for (solution, (relative, absolute)) in expected.solutions.iter_mut().zip(errors) {
            solution.relative += relative;
            solution.absolute += absolute.shifted(1);
        }
        Ok(expected)
    }

    fn at(&self, state: u64) -> Option<[Magnitude; 2]> {
        let node = self.nodes.of(state)?;
        let part = |part: usize| self.live[part].contains(state).then(|| self.solutions[part].at(node));
        Some([part(0).unwrap_or_default(), part(1).unwrap_or_default()])
    }
}

/// Gathers each state's bounds, which come with whether they meet the precision.
pub(super) fn enclose(engine: &Engine, bounds: &(dyn Fn(u64) -> (Bounds, bool) + Sync)) -> Result<Enclosure> {
    let (mut lower, mut upper) = (engine.vector()?, engine.vector()?);
    let missed: u64 = engine.zip([&mut lower, &mut upper], [], |first, [lower, upper], []| {
        let mut missed = 0;
        for (state, (lower, upper)) in (first..).zip(lower.iter_mut().zip(upper)) {
            let (bounds, met) = bounds(state);
            (*lower, *upper) = (bounds.lower, bounds.upper);
            missed += u64::from(!met);
        }
        Ok(missed)
    })?;
    Ok(Enclosure { lower, upper, shortfall: (missed > 0).then_some(Shortfall::Rounding), method: METHOD })
}

impl Attempt for Enclosure {
    fn shortfall(&mut self) -> &mut Option<Shortfall> {
        &mut self.shortfall
    }
}

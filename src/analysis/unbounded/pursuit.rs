//! Tightens an analysis until its answers are precise enough, and decides what to do when they are not.

use super::occupancy::Integral;
use crate::analysis::direct;
use crate::analysis::query::{Goal, Method, Shortfall};
use crate::bounds::{Bounds, NEGLIGIBLE, ROUNDOFF};
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::methods::linear::{Ending, Solver};

/// Passes after which elimination is first considered in place of an iteration that still advances.
const FIRST_PASS_LIMIT: u64 = 600;
/// From this budget on, elimination is tried whatever it is expected to cost.
const DESPERATE_BUDGET: f64 = 30_000.0;
/// Each stall doubles the patience, so the last one has taken 16,000 passes or more.
const MOST_STALLS: usize = 7;
/// Rounds in a row that may fail to narrow the bounds.
const MOST_IDLE_ROUNDS: u32 = 3;
/// An answer that errs so much more than the total does is taken to lie below the floor.
const SENSITIVE: f64 = 1e3;
pub const LOWEST_FLOOR: f64 = 1e-305;

/// What each linear system is solved for.
#[derive(Clone, Copy, Debug)]
pub struct Aim {
    /// The proved relative error of its total.
    pub tolerance: f64,
    /// The share of the total below which states need no relative precision.
    pub floor: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    TimeLimit,
    /// Many passes, or no progress: perhaps because of a well near this state.
    Slow(Option<u64>),
    Stuck(Option<u64>),
    /// Work could go on, but would be easier with a reference near this state.
    Suspect(u64),
}

impl Trouble {
    pub fn suspect(self) -> Option<u64> {
        match self {
            Self::TimeLimit => None,
            Self::Slow(suspect) | Self::Stuck(suspect) => suspect,
            Self::Suspect(state) => Some(state),
        }
    }

    pub fn of(ending: Ending) -> Option<Self> {
        match ending {
            Ending::Reached => None,
            Ending::TimeLimit => Some(Self::TimeLimit),
            Ending::Slow => Some(Self::Slow(None)),
            Ending::Stuck => Some(Self::Stuck(None)),
        }
    }
}

/// What came of improving some systems.
#[derive(Clone, Copy, Debug, Default)]
pub struct Round {
    pub trouble: Option<Trouble>,
    /// The largest proved relative error of a total.
    pub error: f64,
}

impl Round {
    pub fn merge(&mut self, later: Self) {
        *self = Self { trouble: self.trouble.or(later.trouble), error: self.error.max(later.error) };
    }
}

/// How far some answers are from the precision.
#[derive(Clone, Copy, Debug, Default)]
pub struct Verdict {
    /// The largest error over what is wanted: at most 1 when all is well.
    pub excess: f64,
    /// Whether an answer misses the precision itself, and not only in its complement.
    pub short: bool,
    /// Whether a probability may be exactly 0 or 1, which only the graph can tell.
    undecided: bool,
}

impl Verdict {
    /// Adds an error that should be at most `allowed`.
    pub fn require(&mut self, error: f64, allowed: f64) {
        if error > allowed || error.is_nan() {
            self.miss(error / allowed);
            self.short = true;
        }
    }

    fn miss(&mut self, excess: f64) {
        self.excess = self.excess.max(if excess.is_nan() { f64::INFINITY } else { excess.max(1.01) });
    }

    pub fn judge(&mut self, Integral { bounds, magnitude }: Integral, precision: f64) {
        if !bounds.meets_at_scale(precision, magnitude.lower.max(bounds.abs().lower)) {
            self.miss(bounds.error() / (precision * magnitude.value).max(NEGLIGIBLE));
            self.short = true;
        }
    }

    /// Also asks for the digits of the complement, as far as doubles near 1 show them.
    pub fn judge_probability(&mut self, bounds: Bounds, precision: f64) {
        self.judge(Integral { bounds, magnitude: bounds }, precision);
        self.undecided |= bounds.lower < bounds.upper && (bounds.lower <= 0.0 || bounds.upper >= 1.0);
        if !bounds.meets_as_probability(precision) {
            self.miss(bounds.error() / (precision * (1.0 - bounds.value)).max(2.0 * ROUNDOFF));
        }
    }
}

/// An analysis by iteration.
pub trait Study {
    fn improve(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Round>;

    /// Works out the answers, keeps the best so far, and judges them.
    fn assess(&mut self) -> Result<Verdict>;

    /// Looks for a cause of trouble in the chain itself, and says whether it learnt anything.
    fn reconsider(&mut self, _solver: &mut Solver<'_>, _trouble: Option<Trouble>) -> Result<bool> {
        Ok(false)
    }
}

/// Tries elimination within a budget of passes, and says whether that has settled the question.
pub type HandOver<'a> = &'a mut dyn FnMut(f64) -> Result<bool>;

/// How an iteration ended.
pub struct Finish {
    pub shortfall: Option<Shortfall>,
    pub method: &'static str,
}

/// Answers by elimination or by iteration, as the goal and the chain suggest.
pub fn choose<A>(
    engine: &Engine,
    goal: Goal,
    eliminate: &dyn Fn(f64) -> Result<Option<A>>,
    is_short: fn(&A) -> bool,
    iterate: &dyn Fn(HandOver<'_>) -> Result<A>,
) -> Result<A> {
    if goal.method == Method::Direct {
        let refusal = || {
            Error::Resources(
                "elimination needs more memory than it may use; raise --memory, or use another --method".into(),
            )
        };
        return eliminate(f64::INFINITY)?.ok_or_else(refusal);
    }
    let mut eliminated = None;
    let estimate = (goal.method == Method::Auto).then(|| direct::estimate(engine)).transpose()?;
    let mut hand_over = |budget: f64| {
        // The estimate is far too high for a chain in a poor order, but even to find that out is costly.
        let worthwhile = estimate.is_some_and(|estimate| estimate.passes <= budget || budget >= DESPERATE_BUDGET);
        if worthwhile && eliminated.is_none() {
            eliminated = unless_late(eliminate(budget))?;
        }
        Ok(eliminated.as_ref().is_some_and(|answer| !is_short(answer)))
    };
    let settled = match estimate {
        Some(estimate) if estimate.promising => hand_over(4.0 * estimate.passes)?,
        _ => false,
    };
    let iterated = if settled { None } else { Some(iterate(&mut hand_over)?) };
    match (eliminated, iterated) {
        (Some(eliminated), Some(iterated)) if is_short(&eliminated) && !is_short(&iterated) => Ok(iterated),
        (Some(answer), _) | (None, Some(answer)) => Ok(answer),
        (None, None) => unreachable!("only elimination settles a question without iterating"),
    }
}

/// The time limit ends a side road with nothing to show, and leaves the iteration to report it.
fn unless_late<T: Default>(result: Result<T>) -> Result<T> {
    if matches!(result, Err(Error::TimeLimit)) { Ok(T::default()) } else { result }
}

/// The floor at which entries from `smallest` times the total upward count relatively.
pub fn floor_for(engine: &Engine, smallest: f64) -> f64 {
    (smallest * engine.states() as f64).clamp(LOWEST_FLOOR, 1.0)
}

/// Improves `study`, from this `floor` down, until its answers meet the goal or cannot.
pub fn pursue(
    engine: &Engine,
    goal: Goal,
    floor: f64,
    study: &mut dyn Study,
    hand_over: HandOver<'_>,
) -> Result<Finish> {
    let mut solver = Solver::new(engine, goal.method);
    // Each study has made its x. The proof adds w, and a distribution one more.
    engine.require_room(1 + usize::from(goal.distribution) + solver.required_vectors())?;
    let started = engine.passes();
    (solver.pass_limit, solver.wary) = (started + FIRST_PASS_LIMIT, true);
    // Under a time limit a rough proof comes first, so that there are bounds to report.
    let tolerance = if engine.context().deadline.is_some() { 0.02 } else { goal.precision / 2.5 };
    let mut tuning = Tuning::new(Aim { tolerance, floor }, goal.precision);

    loop {
        let round = study.improve(&mut solver, tuning.aim)?;
        let verdict = study.assess()?;
        if verdict.excess <= 1.0 && verdict.undecided && unless_late(study.reconsider(&mut solver, None))? {
            continue;
        }

        let finish =
            |solver: &Solver<'_>, why| Ok(Finish { shortfall: verdict.short.then_some(why), method: solver.name() });
        if verdict.excess <= 1.0 || engine.context().out_of_time() {
            return finish(&solver, Shortfall::TimeLimit);
        }
        let Some(trouble) = round.trouble else {
            let floor = tuning.aim.floor;
            if !tuning.adapt(round.error, verdict.excess) {
                hand_over(budget(engine.passes() - started))?;
                return finish(&solver, Shortfall::Rounding);
            }
            if tuning.aim.floor < floor {
                unless_late(study.reconsider(&mut solver, None))?;
            }
            continue;
        };

        solver.release();
        let spent = engine.passes() - started;
        let learnt = unless_late(study.reconsider(&mut solver, Some(trouble)))?;
        if matches!(trouble, Trouble::Slow(_)) {
            let limit = engine.passes() + if learnt { FIRST_PASS_LIMIT / 2 } else { 2 * spent };
            (solver.pass_limit, solver.wary) = (limit.max(solver.pass_limit), solver.wary && learnt);
        }
        if learnt || matches!(trouble, Trouble::Suspect(_)) {
            continue;
        }
        let stuck = matches!(trouble, Trouble::Stuck(_));
        if hand_over(budget(spent))? || (stuck && solver.course() == MOST_STALLS) {
            let why = format!("{} stopped making progress after {spent} passes", solver.name());
            return finish(&solver, Shortfall::Stalled(why));
        }
        if stuck {
            solver.change_course();
        }
    }
}

/// What elimination may cost, in passes, once the iteration has spent so many in vain.
fn budget(spent: u64) -> f64 {
    8.0 * spent as f64
}

/// Moves the aim by what the answers still lack.
struct Tuning {
    aim: Aim,
    precision: f64,
    /// How much more the answers erred than the totals did, when the floor was last lowered.
    sensitivity: f64,
    least_excess: f64,
    idle_rounds: u32,
}

impl Tuning {
    fn new(aim: Aim, precision: f64) -> Self {
        Self { aim, precision, sensitivity: f64::INFINITY, least_excess: f64::INFINITY, idle_rounds: 0 }
    }

    /// Says whether another round is worth trying, after one that proved `error` for the totals.
    fn adapt(&mut self, error: f64, excess: f64) -> bool {
        let Aim { tolerance, floor } = self.aim;
        let sensitivity = excess * self.precision / error;
        // With no digit proved, the estimate may be far above the value.
        let blind = excess * self.precision > 0.3;
        if sensitivity > SENSITIVE
            && floor > LOWEST_FLOOR
            && error > ROUNDOFF
            && (blind || sensitivity < 0.3 * self.sensitivity)
        {
            let lowered = floor / sensitivity.min(1e30);
            let lowered = if blind { lowered.min(1e-8 * floor.powf(1.5)) } else { lowered };
            self.aim = Aim { tolerance: tolerance.min(self.precision / 8.0), floor: lowered.max(LOWEST_FLOOR) };
            self.sensitivity = if blind { f64::INFINITY } else { sensitivity };
            return true;
        }
        self.idle_rounds = if excess < 0.7 * self.least_excess { 0 } else { self.idle_rounds + 1 };
        self.least_excess = self.least_excess.min(excess);
        if error.is_finite() {
            self.aim.tolerance = (0.7 * error / excess).max(1e-8 * error).max(1e-3 * ROUNDOFF * ROUNDOFF);
        }
        self.idle_rounds < MOST_IDLE_ROUNDS
    }
}

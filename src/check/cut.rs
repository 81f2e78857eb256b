//! Explores a model only as far as a question looks.
//!
//! A question that ends at a target has the same answer in the *cut* model, where nothing fires in the target.
//! That may be tiny where the whole is huge or endless. It may also be as large and slower to explore, since
//! every event then tests the target. So the whole model goes first, and the cut one is tried with a share of
//! the work. The work is counted, so the choice does not depend on the machine.

use crate::context::{Context, Key};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::generate::{self, StateSpace};
use crate::model::Model;
use crate::prism::Properties;
use crate::prism::properties::{Operator, Path, RewardQuery};
use crate::store::Store;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

/// The work on the whole model at which the cut one is first tried. Each further try waits for four times as much.
const FIRST_TRY: u64 = 1 << 15;
/// A try gets this fraction of the work so far.
const SHARE: u64 = 8;
/// The least and the most work that is spent on the whole model just to count its states.
const COUNTING: (u64, u64) = (1 << 17, 1 << 23);
/// A chain may cost one more unit of work for so many states, which is under a tenth of storing and solving it.
const STATES_PER_WORK: u64 = 4;
/// A chain this small is solved before a second search would begin to pay.
const FEW_STATES: u64 = 4096;
/// The most operations that the test of the target may add to all the events, and what each takes.
const MOST_OPERATIONS: u64 = 1 << 22;
const OPERATION_BYTES: u64 = 128;

/// Where the paths of all properties have ended, if the properties look no further from the initial states.
pub fn target(properties: &Properties) -> Option<Expr> {
    let mut ends = Vec::new();
    for (operator, _) in &properties.operators {
        ends.push(match operator {
            Operator::Initial => continue,
            Operator::Filter { states, .. } if properties.lone_operator(states) == Some(&Operator::Initial) => continue,
            _ if operator.operands().iter().any(|operand| !Properties::operators_in(operand).is_empty()) => {
                return None;
            }
            Operator::Probability(path) | Operator::Possible(path) | Operator::Exists(path) => match path {
                // A path may pass through the goal before the window opens.
                Path::Until { stay, window, .. } if window.late => !stay.clone(),
                Path::Until { stay, goal, .. } => Expr::any([goal.clone(), !stay.clone()]),
                Path::Next(_) => return None,
            },
            Operator::Reward(_, RewardQuery::Until(goal)) => goal.clone(),
            _ => return None,
        });
    }
    Some(Expr::all(ends))
}

pub enum Explored {
    /// The cut does not pay. The whole model's states, if they were found on the way.
    Whole(Option<Box<StateSpace>>),
    /// The cut model's chain, with the number of the whole model's states if that came cheaply.
    Cut(Store, Option<u64>),
}

/// Chooses between a model and its cut at `target`. `whole` has its states if they are known, and `key` stands
/// for it in a checkpoint. A fault that lies only beyond the target is no obstacle.
pub fn explore(
    context: &Context,
    model: &Model,
    target: &Expr,
    whole: Option<StateSpace>,
    key: Option<Key>,
) -> Result<Explored> {
    let operations = (target.size_and_depth().0 * model.events.len()) as u64;
    let may_pay = target.as_constant() != Some(0.0) && operations <= MOST_OPERATIONS;
    let held = may_pay.then(|| context.memory.try_reserve(OPERATION_BYTES * operations)).flatten();
    let (whole, cut) = match held {
        Some(_) => choose(context, model, cut_at(model, target), whole)?,
        None => (whole, None),
    };
    let (true, Some(cut)) = (context.on_every_rank(cut.is_some())?, cut) else {
        return Ok(Explored::Whole(whole.map(Box::new)));
    };
    let states = whole.and_then(|whole| whole.states().try_into().ok());
    Ok(Explored::Cut(cut.into_store(key.map(|key| Key::of(&(key, target))))?, states))
}

/// The states of a model, unless finding them takes more than this `work`, or more memory than there is.
pub fn explore_within(context: &Context, model: &Model, work: u64) -> Result<Option<StateSpace>> {
    let left = Arc::new(AtomicU64::new(work));
    let allowance = left.clone();
    let meter = move |done| {
        let rest = allowance.fetch_update(Relaxed, Relaxed, |left| Some(left.saturating_sub(done)));
        if rest.is_ok_and(|left| left > done) { Ok(()) } else { Err(Error::Cancelled) }
    };
    let outcome = generate::explore(&Context { meter: Some(Arc::new(meter)), ..context.clone() }, model);
    // The states keep their context.
    left.store(u64::MAX, Relaxed);
    match outcome {
        Err(Error::Cancelled | Error::Resources(_)) => context.check_cancelled().map(|()| None),
        outcome => outcome.map(Some),
    }
}

fn cut_at(model: &Model, target: &Expr) -> Model {
    let (mut cut, goes_on) = (model.clone(), !target.clone());
    cut.events.iter_mut().for_each(|event| event.guards.extend_from_slice(goes_on.conjuncts()));
    // A net learns its transition rewards as it fires, so it has none where it does not.
    for earned in cut.vocabulary.rewards.iter_mut().filter_map(|reward| reward.transition.as_mut()) {
        *earned = Expr::product([goes_on.clone(), earned.clone()]);
    }
    cut
}

fn count(space: &StateSpace) -> u64 {
    space.states().try_into().unwrap_or(u64::MAX)
}

/// The whole model's states if they are known, and the cut model's if those are the ones to solve.
fn choose(
    context: &Context,
    model: &Model,
    cut: Model,
    whole: Option<StateSpace>,
) -> Result<(Option<StateSpace>, Option<StateSpace>)> {
    let race = Race { context: context.clone(), cut, found: None, work: 0, next_step: FIRST_TRY };
    let shared = Arc::new(Mutex::new(Some(race)));
    let whole = whole.map_or_else(
        || {
            let race = shared.clone();
            let meter = move |work| lock(&race).as_mut().map_or(Ok(()), |race| race.advance(work));
            generate::explore(&Context { meter: Some(Arc::new(meter)), ..context.clone() }, model)
        },
        Ok,
    );
    let Race { cut, found, .. } = lock(&shared).take().expect("the race ends only here");
    context.keep_going()?;
    match whole {
        Ok(whole) => {
            let states = count(&whole);
            let found = match found {
                None if states > FEW_STATES => explore_within(context, &cut, states / STATES_PER_WORK)?,
                found => found,
            };
            Ok((Some(whole), found.filter(|found| count(found) < states - states / 4)))
        }
        Err(obstacle) => {
            let found = found.map_or_else(|| generate::explore(context, &cut), Ok)?;
            if let Error::Input(fault) = obstacle {
                let fault = fault.lines().next().unwrap_or_default();
                context.notice(&format!("the answer does not depend on this fault beyond the target: {fault}"));
            }
            Ok((None, Some(found)))
        }
    }
}

fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Follows the search of the whole model.
struct Race {
    context: Context,
    cut: Model,
    found: Option<StateSpace>,
    work: u64,
    /// The work at which the cut model is tried again or, once its states are found, the whole is given up.
    next_step: u64,
}

impl Race {
    fn advance(&mut self, work: u64) -> Result<()> {
        self.work += work;
        if self.work < self.next_step {
            return Ok(());
        }
        if self.found.is_some() {
            return Err(Error::Cancelled);
        }
        self.found = explore_within(&self.context, &self.cut, self.work / SHARE)?;
        let counting = |found| (count(found) / STATES_PER_WORK).clamp(COUNTING.0, COUNTING.1);
        self.next_step = self.found.as_ref().map_or(4 * self.work, counting);
        Ok(())
    }
}

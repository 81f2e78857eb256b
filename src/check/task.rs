//! A numerical operator with its conditions resolved to sets of states.

use super::checker::Checker;
use super::values::Truth;
use crate::analysis::{Measure, Reading, Until};
use crate::engine::StateSet;
use crate::error::Result;
use crate::expr::Expr;
use crate::prism::properties::{Operator, Path, RewardQuery, Window};
use crate::states::Evaluated;
use std::rc::Rc;

#[derive(Clone, PartialEq)]
pub(super) enum Task {
    Path(Paths),
    LongRun(Quantity),
    Timed(Reading, f64, Quantity),
    /// What accumulates until a set is reached; infinite unless that is sure.
    Reach(Quantity, Rc<StateSet>),
    /// What accumulates for ever.
    Total(Quantity),
}

#[derive(Clone, PartialEq)]
pub(super) enum Paths {
    Next(Rc<StateSet>),
    Until { stay: Rc<StateSet>, goal: Rc<StateSet>, window: Window, negated: bool },
}

#[derive(Clone, PartialEq)]
pub(super) enum Quantity {
    Indicator(Rc<StateSet>),
    /// A reward structure, absent for time, and whether its transitions count.
    Reward(Option<usize>, bool),
}

/// The cases that bound an operator from below and above.
pub(super) enum Bracket<T> {
    Exactly(T),
    Between(T, T),
}

impl<T> Bracket<T> {
    pub fn map<U>(self, mut convert: impl FnMut(T) -> Result<U>) -> Result<Bracket<U>> {
        Ok(match self {
            Self::Exactly(only) => Bracket::Exactly(convert(only)?),
            Self::Between(low, high) => Bracket::Between(convert(low)?, convert(high)?),
        })
    }

    /// For something that grows with a condition.
    pub fn rising(truth: Truth, make: impl Fn(Rc<StateSet>) -> T) -> Self {
        if truth.is_decided() {
            Self::Exactly(make(truth.surely))
        } else {
            Self::Between(make(truth.surely), make(truth.possibly))
        }
    }

    fn reversed(self) -> Self {
        match self {
            Self::Between(low, high) => Self::Between(high, low),
            exactly => exactly,
        }
    }
}

/// A quantity as a function of the state.
pub(super) enum Function<'a> {
    Indicator(&'a StateSet),
    Reward(Evaluated<'a>),
}

impl Function<'_> {
    pub fn measure(&self) -> Measure<'_> {
        match self {
            Self::Indicator(set) => Measure { function: *set, indicator: true },
            Self::Reward(reward) => Measure { function: reward, indicator: false },
        }
    }
}

pub(super) fn until<'a>(stay: &'a StateSet, goal: &'a StateSet, window: Window, negated: bool) -> Until<'a> {
    Until { through: stay, target: goal, from: window.start, to: window.end, negated }
}

impl<'a> Checker<'a> {
    /// What to solve for an operator. There is nothing if it has no numerical value, or if that is
    /// not monotone in a condition that is undecided.
    pub fn tasks(&mut self, operator: usize) -> Result<Option<Bracket<Task>>> {
        Ok(Some(match self.operator(operator) {
            Operator::Probability(path) => self.paths(path)?.map(|paths| self.path_task(paths))?,
            Operator::LongRun(holds) => {
                Bracket::rising(self.truth(holds)?, |set| Task::LongRun(Quantity::Indicator(set)))
            }
            Operator::Reward(structure, query) => {
                let reward = Quantity::Reward(*structure, !matches!(query, RewardQuery::Instant(_)));
                Bracket::Exactly(match query {
                    RewardQuery::Instant(time) => Task::Timed(Reading::Instant, *time, reward),
                    RewardQuery::Cumulative(time) => Task::Timed(Reading::Cumulative, *time, reward),
                    RewardQuery::Total => Task::Total(reward),
                    RewardQuery::LongRun => Task::LongRun(reward),
                    RewardQuery::Until(goal) => {
                        let goal = self.truth(goal)?;
                        let bounded = goal.is_decided() || !self.can_be_negative(&reward)?;
                        return Ok(
                            bounded.then(|| Bracket::rising(goal, |goal| Task::Reach(reward.clone(), goal)).reversed())
                        );
                    }
                })
            }
            _ => return Ok(None),
        }))
    }

    pub fn paths(&mut self, path: &Path) -> Result<Bracket<Paths>> {
        let (stay, goal, &window, &negated) = match path {
            Path::Next(goal) => return Ok(Bracket::rising(self.truth(goal)?, Paths::Next)),
            Path::Until { stay, goal, window, negated } => (self.truth(stay)?, self.truth(goal)?, window, negated),
        };
        let decided = stay.is_decided() && goal.is_decided();
        let fewest = Paths::Until { stay: stay.surely, goal: goal.surely, window, negated };
        if decided {
            return Ok(Bracket::Exactly(fewest));
        }
        let bracket =
            Bracket::Between(fewest, Paths::Until { stay: stay.possibly, goal: goal.possibly, window, negated });
        Ok(if negated { bracket.reversed() } else { bracket })
    }

    /// `F[t,t]` is a measure at time t, which shares its run with the others.
    fn path_task(&self, paths: Paths) -> Result<Task> {
        Ok(match paths {
            Paths::Until { stay, goal, window, negated }
                if window.start == window.end && stay.count() == self.engine.states() =>
            {
                let states = if negated { Rc::new(self.outside(&goal)?) } else { goal };
                Task::Timed(Reading::Instant, window.end, Quantity::Indicator(states))
            }
            paths => Task::Path(paths),
        })
    }

    pub fn function<'b>(&self, quantity: &'b Quantity) -> Function<'b>
    where
        'a: 'b,
    {
        let (states, vocabulary) = (&*self.store.states, &self.store.vocabulary);
        match quantity {
            Quantity::Indicator(set) => Function::Indicator(set),
            Quantity::Reward(None, _) => Function::Reward(Evaluated::new(&Expr::Constant(1.0), states)),
            Quantity::Reward(Some(index), with_transitions) => {
                let reward = &vocabulary.rewards[*index];
                let transition = reward.transition.iter().filter(|_| *with_transitions);
                let rate = Evaluated::new(&Expr::sum(reward.state.iter().chain(transition).cloned()), states);
                let subject = match reward.name.as_str() {
                    "" => format!("reward structure {}", vocabulary.reward_numbers()[*index]),
                    name => format!("the reward \"{name}\""),
                };
                Function::Reward(rate.described(subject, &vocabulary.variables))
            }
        }
    }

    fn can_be_negative(&self, quantity: &Quantity) -> Result<bool> {
        let function = self.function(quantity);
        let function = function.measure().function;
        let negative = |first, out: &mut [f64]| {
            function.fill(first, out)?;
            out.iter_mut().for_each(|value| *value = value.min(0.0));
            Ok(())
        };
        Ok(!self.engine.states_where(&negative)?.is_empty())
    }
}

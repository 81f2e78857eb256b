//! What every analysis is asked, and what it answers.

use crate::bounds::Bounds;
use crate::engine::{Engine, StateSet, Vector};
use crate::error::Result;
pub use crate::methods::linear::Method;
use crate::states::StateFunction;

#[derive(Clone, Copy, Debug)]
pub struct Goal {
    /// The relative error allowed in each measure, and the total error of a distribution.
    pub precision: f64,
    pub method: Method,
    /// Whether the whole distribution is wanted too.
    pub distribution: bool,
}

/// A function of the state whose expectation is wanted.
#[derive(Clone, Copy)]
pub struct Measure<'a> {
    pub function: &'a dyn StateFunction,
    /// Whether it takes only 0 and 1, so that a value near 1 is bounded through its complement.
    pub indicator: bool,
}

/// The distribution that an analysis starts from. It may sum to less than 1.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    /// States with their probabilities, ascending.
    States(&'a [(u64, f64)]),
    /// A probability for each state.
    Vector(&'a Vector),
}

impl Origin<'_> {
    /// The states with a positive probability.
    pub fn support(self, engine: &Engine) -> Result<StateSet> {
        match self {
            Self::States(states) => {
                let mut support = engine.state_set()?;
                states
                    .iter()
                    .filter(|(_, probability)| *probability > 0.0)
                    .for_each(|&(state, _)| support.insert(state));
                Ok(support)
            }
            Self::Vector(vector) => engine.states_where(&|first, out: &mut [f64]| engine.read(vector, first, out)),
        }
    }
}

/// Why the precision was not reached. The bounds hold all the same.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Shortfall {
    /// The time limit passed.
    #[error("the time limit passed")]
    TimeLimit,
    /// Rounding errors are larger than the precision allows.
    #[error("rounding errors are larger than the precision allows")]
    Rounding,
    /// The method made no more progress; the text says how.
    #[error("{0}")]
    Stalled(String),
}

/// A value for each state.
pub struct Distribution {
    pub values: Vector,
    /// A proved bound on the sum of their absolute errors.
    pub total_error: f64,
}

pub struct Answer {
    /// One for each measure.
    pub values: Vec<Bounds>,
    pub distribution: Option<Distribution>,
    pub shortfall: Option<Shortfall>,
    /// The method that gave it, by its name on the command line.
    pub method: &'static str,
}

/// What can be asked about the time until the chain first leaves a set of states.
#[derive(Clone, Copy)]
pub enum Question<'a> {
    /// The probability that it leaves, and that the first state outside is one of these.
    /// To start in such a state counts.
    Enters(&'a StateSet),
    /// The expected integral of the measure until then. A path that never leaves accumulates for
    /// ever, so this is infinite if it can end in a closed class where the measure is not zero.
    Accumulates(Measure<'a>),
}

/// Bounds on a value for each state. The exact 0, 1 and infinity that the graph gives are in both.
pub struct Enclosure {
    pub lower: Vector,
    pub upper: Vector,
    pub shortfall: Option<Shortfall>,
    /// The method that gave it, by its name on the command line.
    pub method: &'static str,
}

/// A closed class that the chain can end in.
#[derive(Clone, Copy, Debug)]
pub struct Fate {
    /// The class's lowest state.
    pub leader: u64,
    /// How many states it has.
    pub states: u64,
    pub probability: Bounds,
}

/// Where the chain ends, and what happens until it enters a closed class.
pub struct Absorption {
    /// The closed classes that can be reached, by ascending leader.
    pub fates: Vec<Fate>,
    /// The expected time until then.
    pub time: Bounds,
    /// Each measure's expected integral until then. The distribution is the expected time in each
    /// state, and its total error meets the precision relative to `time`.
    pub answer: Answer,
}

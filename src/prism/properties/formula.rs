//! Checked properties.
//!
//! A state formula is an ordinary expression, in which some fields stand for operators of the
//! logic. An operator's operands use only operators before it, and equal operators are one.

use crate::context::Reservation;
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::prism::source::Span;

/// The field that stands for the first operator. No chain has this many of its own.
const FIRST_OPERATOR: usize = 1 << 30;

#[derive(Default)]
pub struct Properties {
    /// Each with the first place where it was written.
    pub operators: Vec<(Operator, Span)>,
    pub list: Vec<Property>,
    pub(super) held: Option<Reservation>,
}

#[derive(Clone)]
pub struct Property {
    /// Its name if it has one, and else its text.
    pub name: String,
    pub kind: Type,
    pub value: Expr,
    pub span: Span,
}

/// A value for each state, which an expression cannot compute from the state alone.
#[derive(Clone, Debug, PartialEq)]
pub enum Operator {
    Initial,
    /// No transition leaves it, not even to itself.
    Deadlock,
    /// The one state that a matrix file names so.
    State(u64),
    Probability(Path),
    /// The long-run probability of a condition.
    LongRun(Expr),
    /// The reward structure is the vocabulary's with this index, or else the built-in `"time"`.
    Reward(Option<usize>, RewardQuery),
    /// Whether the probability of a path is above zero, which the graph decides.
    Possible(Path),
    /// Whether the long-run probability of a condition is above zero, which the graph decides.
    Recurrent(Expr),
    /// CTL's `E`: whether there is such a path, however unlikely. `A` is its dual.
    Exists(Path),
    Filter {
        reduction: Reduction,
        value: Expr,
        kind: Type,
        states: Expr,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub enum Path {
    Next(Expr),
    /// `stay U goal` within a window of time, or its negation. `F`, `G`, `W` and `R` come to this.
    Until {
        stay: Expr,
        goal: Expr,
        window: Window,
        negated: bool,
    },
}

/// Times from `start` to `end`, which may be infinite.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Window {
    pub start: f64,
    pub end: f64,
    /// Whether it leaves out time 0, so that a path must begin in `stay`.
    pub late: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum RewardQuery {
    Instant(f64),
    Cumulative(f64),
    Total,
    Until(Expr),
    LongRun,
}

/// What a filter makes of the values in its states.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reduction {
    Min,
    Max,
    Count,
    Sum,
    Average,
    First,
    Range,
    ForAll,
    Exists,
    State,
    ArgMin,
    ArgMax,
    /// This and the next only have an effect: no expression uses them.
    Print,
    PrintAll,
}

impl Properties {
    /// The field that stands for an operator.
    pub fn field(operator: usize) -> usize {
        FIRST_OPERATOR + operator
    }

    /// The operator that a field stands for, if it is not the chain's own.
    pub fn operator(field: usize) -> Option<usize> {
        field.checked_sub(FIRST_OPERATOR)
    }

    /// The operators that an expression uses directly.
    pub fn operators_in(expression: &Expr) -> Vec<usize> {
        expression.fields().into_iter().filter_map(Self::operator).collect()
    }

    /// The operator that is all of this expression.
    pub fn lone_operator(&self, expression: &Expr) -> Option<&Operator> {
        let Expr::Field(field) = expression else { return None };
        Some(&self.operators[Self::operator(*field)?].0)
    }

    /// Every operand and every property, with where it was written.
    pub fn expressions(&self) -> impl Iterator<Item = (&Expr, &Span)> {
        let operands = self.operators.iter().flat_map(|(it, span)| it.operands().into_iter().map(move |it| (it, span)));
        operands.chain(self.list.iter().map(|property| (&property.value, &property.span)))
    }

    /// A range is two numbers, so nothing can be computed from it.
    pub(super) fn with_list(mut self, list: Vec<Property>) -> Result<Self> {
        let computed = list.iter().map(|property| &property.value).filter(|value| !matches!(value, Expr::Field(_)));
        let operands = self.operators.iter().flat_map(|(operator, _)| operator.operands());
        for used in computed.chain(operands).flat_map(Self::operators_in) {
            if let (Operator::Filter { reduction: Reduction::Range, .. }, span) = &self.operators[used] {
                return Err(span.error("a range is not one number, so it must be the whole property"));
            }
        }
        self.list = list;
        Ok(self)
    }
}

impl Operator {
    pub fn operands(&self) -> Vec<&Expr> {
        match self {
            Self::Probability(path) | Self::Possible(path) | Self::Exists(path) => match path {
                Path::Next(goal) => vec![goal],
                Path::Until { stay, goal, .. } => vec![stay, goal],
            },
            Self::LongRun(holds) | Self::Recurrent(holds) | Self::Reward(_, RewardQuery::Until(holds)) => vec![holds],
            Self::Filter { value, states, .. } => vec![value, states],
            Self::Initial | Self::Deadlock | Self::State(_) | Self::Reward(..) => Vec::new(),
        }
    }
}

impl Window {
    pub const ALWAYS: Self = Self { start: 0.0, end: f64::INFINITY, late: false };
}

impl std::ops::Not for Path {
    type Output = Self;

    fn not(self) -> Self {
        match self {
            Self::Next(goal) => Self::Next(!goal),
            Self::Until { stay, goal, window, negated } => Self::Until { stay, goal, window, negated: !negated },
        }
    }
}

//! The types of operators and functions, and which arithmetic each combination of types means.

use super::source::Span;
use super::syntax::Infix;
use crate::error::{Error, Result};
use crate::expr::{Binary, Expr, Type, Unary};

#[derive(Clone)]
pub(super) struct Typed {
    pub value: Expr,
    pub kind: Type,
}

pub(super) fn type_name(kind: Type) -> &'static str {
    match kind {
        Type::Bool => "a Boolean",
        Type::Int => "an integer",
        Type::Real => "a real number",
    }
}

/// An integer serves as a real number, and nothing else converts.
pub(super) fn converts(found: Type, wanted: Type) -> bool {
    found == wanted || (found, wanted) == (Type::Int, Type::Real)
}

#[cold]
pub(super) fn mismatch(span: &Span, found: Type, wanted: Type, role: &str) -> Error {
    let advice = if (found, wanted) == (Type::Real, Type::Int) { "; use `floor`, `ceil` or `round`" } else { "" };
    let wanted = if wanted == Type::Real { "a number" } else { type_name(wanted) };
    span.error(format!("{role} must be {wanted}, but {} is {}{advice}", span.quoted(), type_name(found)))
}

/// The type that holds both, if one does.
pub(super) fn common(a: Type, b: Type) -> Option<Type> {
    [a, b].into_iter().find(|&wanted| converts(a, wanted) && converts(b, wanted))
}

impl Typed {
    pub fn boolean(value: Expr) -> Self {
        Self { value, kind: Type::Bool }
    }

    pub fn require(self, wanted: Type, span: &Span, role: &str) -> Result<Expr> {
        if converts(self.kind, wanted) { Ok(self.value) } else { Err(mismatch(span, self.kind, wanted, role)) }
    }
}

#[inline(never)]
pub(super) fn negate(operand: Typed, span: &Span) -> Result<Typed> {
    let kind = operand.kind;
    let operand = operand.require(Type::Real, span, "the operand of `-`")?;
    let value = match kind {
        Type::Int => Expr::binary(Binary::IntSubtract, Expr::Constant(0.0), operand),
        _ => Expr::unary(Unary::Negate, operand),
    };
    Ok(Typed { value, kind })
}

#[inline(never)]
pub(super) fn apply(operator: Infix, left: Typed, right: Typed, [left_span, right_span]: [&Span; 2]) -> Result<Typed> {
    let both_integers = (left.kind, right.kind) == (Type::Int, Type::Int);
    let (wanted, role) = match operator {
        Infix::Numeric(Binary::Equal | Binary::NotEqual) if left.kind == Type::Bool => {
            (Type::Bool, "what a Boolean is compared with")
        }
        Infix::Numeric(Binary::Modulo) => (Type::Int, "an argument of `mod`"),
        Infix::Numeric(_) => (Type::Real, "an operand of arithmetic or of a comparison"),
        _ => (Type::Bool, "an operand of a logical operator"),
    };
    let (a, b) = (left.require(wanted, left_span, role)?, right.require(wanted, right_span, role)?);
    let (operator, kind) = match operator {
        Infix::And => return Ok(Typed::boolean(Expr::all([a, b]))),
        Infix::Or => return Ok(Typed::boolean(Expr::any([a, b]))),
        Infix::Implies => return Ok(Typed::boolean(Expr::any([!a, b]))),
        Infix::Iff => (Binary::Equal, Type::Bool),
        Infix::Numeric(operator) => match operator {
            Binary::Add if both_integers => (Binary::IntAdd, Type::Int),
            Binary::Subtract if both_integers => (Binary::IntSubtract, Type::Int),
            Binary::Multiply if both_integers => (Binary::IntMultiply, Type::Int),
            Binary::Power if both_integers => (Binary::IntPower, Type::Int),
            Binary::Min | Binary::Max | Binary::Modulo if both_integers => (operator, Type::Int),
            _ if operator.is_comparison() => (operator, Type::Bool),
            _ => (operator, Type::Real),
        },
    };
    Ok(Typed { value: Expr::binary(operator, a, b), kind })
}

#[derive(Clone, Copy)]
pub(super) enum Function {
    Rounding(Unary),
    OfTwo(Binary),
    OfTwoOrMore(Binary),
}

impl Function {
    pub const NAMES: &str = "min, max, floor, ceil, round, pow, mod and log";

    pub fn named(name: &str) -> Option<Self> {
        Some(match name {
            "floor" => Self::Rounding(Unary::Floor),
            "ceil" => Self::Rounding(Unary::Ceil),
            "round" => Self::Rounding(Unary::Round),
            "pow" => Self::OfTwo(Binary::Power),
            "mod" => Self::OfTwo(Binary::Modulo),
            "log" => Self::OfTwo(Binary::Log),
            "min" => Self::OfTwoOrMore(Binary::Min),
            "max" => Self::OfTwoOrMore(Binary::Max),
            _ => return None,
        })
    }

    #[inline(never)]
    pub fn call(self, name: &Span, arguments: Vec<(Typed, &Span)>) -> Result<Typed> {
        let (allowed, wanted) = match self {
            Self::Rounding(_) => (1..=1, "one argument"),
            Self::OfTwo(_) => (2..=2, "two arguments"),
            Self::OfTwoOrMore(_) => (2..=usize::MAX, "two or more arguments"),
        };
        let count = arguments.len();
        let mut arguments = arguments.into_iter();
        let Some((first, first_span)) = arguments.next().filter(|_| allowed.contains(&count)) else {
            return Err(name.error(format!("{} takes {wanted}, not {count}", name.quoted())));
        };
        match self {
            Self::Rounding(operator) => {
                let operand = first.require(Type::Real, first_span, "what is rounded")?;
                Ok(Typed { value: Expr::unary(operator, operand), kind: Type::Int })
            }
            Self::OfTwo(operator) | Self::OfTwoOrMore(operator) => arguments.try_fold(first, |left, (right, span)| {
                apply(Infix::Numeric(operator), left, right, [first_span, span])
            }),
        }
    }
}

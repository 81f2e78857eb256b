//! What each operator computes. Both evaluators take their arithmetic from here.

use serde::{Deserialize, Serialize};

/// Why an integer operation has no value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    #[error("the result does not fit a 32-bit integer")]
    Overflow,
    #[error("`mod` needs a positive divisor")]
    Modulus,
    #[error("a power of two integers needs an exponent of at least 0")]
    NegativeExponent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Unary {
    Not,
    Negate,
    Abs,
    Sqrt,
    Exp,
    /// This and the next three give 32-bit integers.
    Floor,
    Ceil,
    /// Ties go up.
    Round,
    /// Towards zero.
    Truncate,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Binary {
    Add,
    Subtract,
    Multiply,
    Divide,
    Power,
    /// Of the left operand, to the base of the right.
    Log,
    Min,
    Max,
    /// This and the next four take and give 32-bit integers.
    IntAdd,
    IntSubtract,
    IntMultiply,
    IntPower,
    /// Never negative.
    Modulo,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

#[inline(always)]
pub(super) fn fits_integer(value: f64) -> bool {
    (value >= f64::from(i32::MIN)) & (value <= f64::from(i32::MAX))
}

#[inline(always)]
pub(super) fn zero_or_product(a: f64, b: f64) -> f64 {
    if (a == 0.0) | (b == 0.0) { 0.0 } else { a * b }
}

impl Unary {
    #[inline(always)]
    pub fn apply(self, operand: f64) -> Result<f64, Fault> {
        let value = self.unchecked(operand);
        if self.is_checked() && !fits_integer(value) { Err(Fault::Overflow) } else { Ok(value) }
    }

    #[inline(always)]
    pub(super) fn is_checked(self) -> bool {
        matches!(self, Self::Floor | Self::Ceil | Self::Round | Self::Truncate)
    }

    /// Adding zero turns −0, which no integer is, into 0.
    #[inline(always)]
    pub(super) fn unchecked(self, a: f64) -> f64 {
        match self {
            Self::Not => truth(a == 0.0),
            Self::Negate => -a,
            Self::Abs => a.abs(),
            Self::Sqrt => a.sqrt(),
            Self::Exp => a.exp(),
            Self::Floor => a.floor() + 0.0,
            Self::Ceil => a.ceil() + 0.0,
            Self::Round => a.floor() + truth(a - a.floor() >= 0.5),
            Self::Truncate => a.trunc() + 0.0,
        }
    }
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        use Binary::*;
        matches!(self, Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual)
    }

    /// The integer that it adds to its left operand, if that is what it does with this right one.
    pub fn shift(self, right: f64) -> Option<f64> {
        match self {
            _ if right.fract() != 0.0 || right.abs() > i32::MAX.into() => None,
            Self::Add | Self::IntAdd => Some(right),
            Self::Subtract | Self::IntSubtract => Some(-right),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn apply(self, left: f64, right: f64) -> Result<f64, Fault> {
        let value = self.unchecked(left, right);
        if !self.is_checked() || fits_integer(value) {
            return Ok(value);
        }
        Err(match self {
            Self::Modulo => Fault::Modulus,
            Self::IntPower if right < 0.0 => Fault::NegativeExponent,
            _ => Fault::Overflow,
        })
    }

    #[inline(always)]
    pub(super) fn is_checked(self) -> bool {
        matches!(self, Self::IntAdd | Self::IntSubtract | Self::IntMultiply | Self::IntPower | Self::Modulo)
    }

    /// Where a checked operator has no value, this is no 32-bit integer.
    #[inline(always)]
    pub(super) fn unchecked(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Add | Self::IntAdd => a + b,
            Self::Subtract | Self::IntSubtract => a - b,
            Self::Multiply => a * b,
            Self::IntMultiply => a * b + 0.0,
            Self::Divide => a / b,
            // These two are rounded correctly, and take a tenth of the time.
            Self::Power if b == 2.0 => a * a,
            Self::Power if b == 0.5 => choose(a == f64::NEG_INFINITY, f64::INFINITY, a.sqrt() + 0.0),
            Self::Power => a.powf(b),
            Self::Log => a.ln() / b.ln(),
            // NaN wins, unlike in `f64::min`, so that it is reported.
            Self::Min => choose((a < b) | a.is_nan(), a, b),
            Self::Max => choose((a > b) | a.is_nan(), a, b),
            Self::IntPower if b >= 0.0 => (a as i32).checked_pow(b as u32).map_or(f64::NAN, f64::from),
            Self::IntPower => f64::NAN,
            // A quotient of 32-bit integers is never near enough to a whole number to be rounded to it.
            Self::Modulo => choose(b >= 1.0, a - (a / b).floor() * b + 0.0, f64::NAN),
            Self::Equal => truth(a == b),
            Self::NotEqual => truth(a != b),
            Self::Less => truth(a < b),
            Self::LessOrEqual => truth(a <= b),
            Self::Greater => truth(a > b),
            Self::GreaterOrEqual => truth(a >= b),
        }
    }
}

#[inline(always)]
pub(super) fn choose(condition: bool, then: f64, otherwise: f64) -> f64 {
    if condition { then } else { otherwise }
}

#[inline(always)]
fn truth(condition: bool) -> f64 {
    choose(condition, 1.0, 0.0)
}

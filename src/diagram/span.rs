//! The values that an expression can take, by interval arithmetic.
//!
//! Rounding to nearest is monotone, so an operation applied to the ends of its operands' spans
//! encloses the *computed* values, which are what the model means.

use crate::expr::{Binary, Unary};

/// An expression with a span always has a value: a finite number between these, both included.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Span {
    pub low: f64,
    pub high: f64,
}

impl Span {
    pub const BOOLEAN: Self = Self { low: 0.0, high: 1.0 };

    pub fn point(value: f64) -> Option<Self> {
        value.is_finite().then_some(Self { low: value, high: value })
    }

    pub fn hull(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    fn holds_zero(self) -> bool {
        self.low <= 0.0 && self.high >= 0.0
    }

    /// The system's `exp` and `pow` are accurate, but need not be monotone.
    fn widened(self) -> Option<Self> {
        let low = (self.low * (1.0 - 1e-12) - f64::MIN_POSITIVE).max(0.0);
        Some(Self { low, ..Self::point(self.high * (1.0 + 1e-12) + f64::MIN_POSITIVE)? })
    }

    fn truth(always: bool, never: bool) -> Option<Self> {
        Some(Self { low: f64::from(always), high: f64::from(!never) })
    }

    pub fn unary(self, operator: Unary) -> Option<Self> {
        let at = |value| Self::point(operator.apply(value).ok()?);
        let ends = at(self.low)?.hull(at(self.high)?);
        match operator {
            Unary::Not | Unary::Abs if self.holds_zero() => Some(ends.hull(at(0.0)?)),
            Unary::Exp => ends.widened(),
            _ => Some(ends),
        }
    }

    pub fn binary(self, operator: Binary, right: Self) -> Option<Self> {
        let at = |a, b| Self::point(operator.apply(a, b).ok()?);
        let side = |a| Some(at(a, right.low)?.hull(at(a, right.high)?));
        let corners = || Some(side(self.low)?.hull(side(self.high)?));
        let apart = self.high < right.low || right.high < self.low;
        let same = self.low == self.high && self == right;
        match operator {
            Binary::Equal => Self::truth(same, apart),
            Binary::NotEqual => Self::truth(apart, same),
            Binary::Divide if right.holds_zero() => None,
            Binary::Power if self.low > 0.0 => corners()?.widened(),
            Binary::IntPower if self.low >= 1.0 => corners(),
            Binary::Modulo if right.low >= 1.0 => Some(Self { low: 0.0, high: right.high - 1.0 }),
            Binary::Power | Binary::IntPower | Binary::Modulo | Binary::Log => None,
            // The rest are monotone in each operand.
            _ => corners(),
        }
    }
}

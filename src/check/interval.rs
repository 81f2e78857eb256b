//! Expressions over numbers that are known only within bounds.
//!
//! A Boolean is [0, 0], [1, 1], or [0, 1] while it is undecided. Arithmetic on the results of
//! operators is rounded outward. All other arithmetic is done in doubles, as it is in a label.

use crate::bounds::{Bounds, ROUNDOFF};
use crate::expr::{Binary, Expr, Fault, Unary};

pub(super) const ANYTHING: Bounds = Bounds { lower: f64::NEG_INFINITY, value: 0.0, upper: f64::INFINITY };
/// Far more than the error of the system's `exp`, `ln` and `pow`, which is about one unit in the last place.
const LIBRARY_ERROR: f64 = 32.0 * ROUNDOFF;

/// A value, and whether an operator's result went into it.
type Term = (Bounds, bool);

pub(super) fn truth_bounds(surely: bool, possibly: bool) -> Bounds {
    Bounds { lower: f64::from(surely), value: f64::from(surely), upper: f64::from(possibly) }
}

pub(super) fn enclose(expression: &Expr, field: &dyn Fn(usize) -> Term) -> Result<Bounds, Fault> {
    Ok(term(expression, field)?.0)
}

fn term(expression: &Expr, field: &dyn Fn(usize) -> Term) -> Result<Term, Fault> {
    Ok(match expression {
        Expr::Constant(value) => (Bounds::exact(*value), false),
        Expr::Field(index) => field(*index),
        Expr::Unary(operator, operand) => unary(*operator, term(operand, field)?)?,
        Expr::Chain(first, rest) => {
            let mut left = term(first, field)?;
            for (operator, right) in rest {
                left = binary(*operator, left, term(right, field)?)?;
            }
            left
        }
        Expr::All(parts) | Expr::Any(parts) => {
            let decisive = matches!(expression, Expr::Any(_));
            let mut known = true;
            for part in parts {
                let value = enclose(part, field)?;
                if value == Bounds::exact(f64::from(decisive)) {
                    return Ok((value, false));
                }
                known &= value.is_exact();
            }
            (truth_bounds(known && !decisive, !known || !decisive), false)
        }
        Expr::Cases(cases, otherwise) => {
            let mut possible: Option<Term> = None;
            let mut last = &**otherwise;
            let with = |earlier: Option<Term>, (value, computed): Term| match earlier {
                Some((other, _)) if value.lower.is_nan() || other.lower.is_nan() => (ANYTHING, true),
                Some((other, _)) => (other.hull(value), true),
                None => (value, computed),
            };
            for (condition, value) in cases {
                let condition = enclose(condition, field)?;
                if condition.lower != 0.0 {
                    last = value;
                    break;
                } else if condition.upper != 0.0 {
                    possible = Some(with(possible, term(value, field)?));
                }
            }
            with(possible, term(last, field)?)
        }
        Expr::Lookup(table, keys) => term(&table.as_cases(keys), field)?,
        Expr::Product(factors) => {
            let mut product = Ok((Bounds::exact(1.0), false));
            for factor in factors {
                match term(factor, field) {
                    Ok(zero) if zero.0 == Bounds::exact(0.0) => return Ok(zero),
                    factor => product = product.and_then(|product| binary(Binary::Multiply, product, factor?)),
                }
            }
            product?
        }
    })
}

/// Whether it is one double, be that NaN.
fn is_point(value: Bounds) -> bool {
    value.is_exact() || value.lower.is_nan()
}

fn unary(operator: Unary, (operand, computed): Term) -> Result<Term, Fault> {
    let rounds = matches!(operator, Unary::Sqrt | Unary::Exp) && computed && !operand.lower.is_nan();
    if is_point(operand) && !rounds {
        return Ok((Bounds::exact(operator.apply(operand.lower)?), computed));
    }
    let rising = || {
        let at = |value, limit| operator.apply(value).ok().filter(|result| !result.is_nan()).unwrap_or(limit);
        Bounds::new(at(operand.lower, ANYTHING.lower), at(operand.value, 0.0), at(operand.upper, ANYTHING.upper))
    };
    let value = match operator {
        Unary::Not => truth_bounds(false, true),
        Unary::Negate => -operand,
        Unary::Abs => operand.abs(),
        Unary::Sqrt | Unary::Exp => loosened(rising()),
        Unary::Floor | Unary::Ceil | Unary::Round | Unary::Truncate => rising(),
    };
    Ok((value, true))
}

fn binary(operator: Binary, (a, a_computed): Term, (b, b_computed): Term) -> Result<Term, Fault> {
    use Binary::*;
    let computed = a_computed || b_computed;
    if is_point(a) && is_point(b) {
        let value = operator.apply(a.lower, b.lower)?;
        if !computed || value.is_nan() || !matches!(operator, Add | Subtract | Multiply | Divide | Power | Log) {
            return Ok((Bounds::exact(value), computed));
        }
    } else if a.lower.is_nan() || b.lower.is_nan() {
        return Ok((Bounds::exact(operator.apply(f64::NAN, f64::NAN)?), true));
    }
    let overlap = a.lower <= b.upper && b.lower <= a.upper;
    let value = match operator {
        Add | IntAdd => a + b,
        Subtract | IntSubtract => a - b,
        Multiply | IntMultiply => a * b,
        Divide => a / b,
        Power | IntPower => power(a, b),
        Log if a.lower >= 0.0 && b.lower >= 0.0 => logarithm(a) / logarithm(b),
        Log => ANYTHING,
        Min => a.min(b),
        Max => a.max(b),
        Modulo => Bounds::between(0.0, b.upper.max(0.0)),
        Equal => truth_bounds(false, overlap),
        NotEqual => truth_bounds(!overlap, true),
        Less => truth_bounds(a.upper < b.lower, a.lower < b.upper),
        LessOrEqual => truth_bounds(a.upper <= b.lower, a.lower <= b.upper),
        Greater => truth_bounds(a.lower > b.upper, a.upper > b.lower),
        GreaterOrEqual => truth_bounds(a.lower >= b.upper, a.upper >= b.lower),
    };
    Ok((if value.lower.is_nan() || value.upper.is_nan() { ANYTHING } else { value }, true))
}

fn logarithm(value: Bounds) -> Bounds {
    Bounds::new(value.lower.ln(), value.value.ln(), value.upper.ln()).widened(LIBRARY_ERROR)
}

fn power(base: Bounds, exponent: Bounds) -> Bounds {
    if base.lower >= 0.0 {
        // It is monotone in each operand, so the extremes are at the corners.
        let corners = [base.lower, base.upper].map(|base| [base.powf(exponent.lower), base.powf(exponent.upper)]);
        let corners = || corners.as_flattened().iter().copied();
        let (lower, upper) = (corners().fold(f64::INFINITY, f64::min), corners().fold(0.0, f64::max));
        let value = Bounds::new(lower, base.value.powf(exponent.value), upper);
        let is_trivial = base.is_exact() && matches!(base.lower, 0.0 | 1.0);
        return if is_trivial { value } else { loosened(value).within(0.0, f64::INFINITY) };
    }
    if !exponent.is_exact() || exponent.lower.fract() != 0.0 {
        return ANYTHING;
    }
    let size = power(base.abs(), exponent);
    if exponent.lower % 2.0 == 0.0 {
        size
    } else if base.upper < 0.0 {
        -size
    } else {
        size.hull(-size)
    }
}

/// Allows for the error of a library function, with its underflow and overflow.
fn loosened(value: Bounds) -> Bounds {
    let value = Bounds::new(value.lower.min(f64::MAX), value.value, value.upper);
    value.widened(LIBRARY_ERROR) + Bounds::around(0.0, f64::MIN_POSITIVE)
}

//! Constructors that fold constants and keep lists flat.
//!
//! They never regroup arithmetic, so a value is rounded as the modeller wrote it. A constant
//! operation with no value is left in place, because it may lie in a branch that is never taken.

use super::{Binary, Expr, Unary};

impl From<bool> for Expr {
    fn from(value: bool) -> Self {
        Self::Constant(f64::from(value))
    }
}

impl std::ops::Not for Expr {
    type Output = Self;

    /// The negation of a Boolean.
    fn not(self) -> Self {
        Self::unary(Unary::Not, self)
    }
}

impl Expr {
    pub fn unary(operator: Unary, operand: Self) -> Self {
        if let Some(Ok(value)) = operand.as_constant().map(|value| operator.apply(value)) {
            return Self::Constant(value);
        }
        match (operator, operand) {
            (Unary::Not, Self::Unary(Unary::Not, inner)) => *inner,
            // De Morgan's law exposes more conjuncts to the generator.
            (Unary::Not, Self::Any(parts)) => Self::all(parts.into_iter().map(|part| !part)),
            (_, operand) => Self::Unary(operator, Box::new(operand)),
        }
    }

    pub fn binary(operator: Binary, left: Self, right: Self) -> Self {
        if let (Some(a), Some(b)) = (left.as_constant(), right.as_constant())
            && let Ok(value) = operator.apply(a, b)
        {
            return Self::Constant(value);
        }
        match left {
            Self::Chain(first, mut rest) => {
                rest.push((operator, right));
                Self::Chain(first, rest)
            }
            left => Self::Chain(Box::new(left), vec![(operator, right)]),
        }
    }

    /// The sum of real terms, from left to right.
    pub fn sum(terms: impl IntoIterator<Item = Self>) -> Self {
        let terms = terms.into_iter().filter(|term| term.as_constant() != Some(0.0));
        terms.reduce(|sum, term| Self::binary(Binary::Add, sum, term)).unwrap_or(Self::Constant(0.0))
    }

    /// See [`Expr::Product`].
    pub fn product(factors: impl IntoIterator<Item = Self>) -> Self {
        let mut factors: Vec<_> = factors.into_iter().filter(|factor| factor.as_constant() != Some(1.0)).collect();
        if factors.contains(&Self::Constant(0.0)) {
            Self::Constant(0.0)
        } else if factors.len() > 1 {
            Self::Product(factors)
        } else {
            factors.pop().unwrap_or(Self::Constant(1.0))
        }
    }

    pub fn all(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::connect(false, &mut parts.into_iter())
    }

    pub fn any(parts: impl IntoIterator<Item = Self>) -> Self {
        Self::connect(true, &mut parts.into_iter())
    }

    /// Joins Booleans into one that is `decisive` as soon as a part is.
    fn connect(decisive: bool, parts: &mut dyn Iterator<Item = Self>) -> Self {
        let mut kept = Vec::new();
        for part in parts {
            match part {
                Self::Constant(value) if (value != 0.0) == decisive => return decisive.into(),
                Self::Constant(_) => {}
                Self::All(inner) if !decisive => append(&mut kept, inner),
                Self::Any(inner) if decisive => append(&mut kept, inner),
                part => kept.push(part),
            }
        }
        match (kept.len(), decisive) {
            (0 | 1, _) => kept.pop().unwrap_or((!decisive).into()),
            (_, true) => Self::Any(kept),
            (_, false) => Self::All(kept),
        }
    }

    /// `condition ? then : otherwise`.
    pub fn choose(condition: Self, then: Self, otherwise: Self) -> Self {
        Self::cases(vec![(condition, then)], otherwise)
    }

    pub fn cases(cases: Vec<(Self, Self)>, mut otherwise: Self) -> Self {
        let mut kept = Vec::new();
        for (condition, value) in cases {
            match condition.as_constant() {
                Some(0.0) => {}
                Some(_) => {
                    otherwise = value;
                    break;
                }
                None => kept.push((condition, value)),
            }
        }
        match otherwise {
            Self::Cases(later, last) => {
                kept.extend(later);
                Self::Cases(kept, last)
            }
            otherwise if kept.is_empty() => otherwise,
            otherwise => Self::Cases(kept, Box::new(otherwise)),
        }
    }

    /// A copy with each field replaced by what `replace` gives, and constants folded again.
    pub fn substitute(&self, replace: &dyn Fn(usize) -> Self) -> Self {
        let copy = |operand: &Self| operand.substitute(replace);
        match self {
            Self::Constant(value) => Self::Constant(*value),
            Self::Field(index) => replace(*index),
            Self::Unary(operator, operand) => Self::unary(*operator, copy(operand)),
            Self::Chain(first, rest) => {
                rest.iter().fold(copy(first), |left, (operator, right)| Self::binary(*operator, left, copy(right)))
            }
            Self::All(parts) => Self::all(parts.iter().map(copy)),
            Self::Any(parts) => Self::any(parts.iter().map(copy)),
            Self::Cases(cases, otherwise) => Self::cases(
                cases.iter().map(|(condition, value)| (copy(condition), copy(value))).collect(),
                copy(otherwise),
            ),
            Self::Lookup(table, keys) => Self::Lookup(table.clone(), keys.iter().map(copy).collect()),
            Self::Product(factors) => Self::product(factors.iter().map(copy)),
        }
    }
}

/// Moves no element when a long list grows at its end, which keeps that linear.
fn append(list: &mut Vec<Expr>, more: Vec<Expr>) {
    if list.is_empty() { *list = more } else { list.extend(more) }
}

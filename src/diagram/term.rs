//! What is left of an expression once the variables above some level are known.
//!
//! Terms are shared and folded as they are made, so paths that leave the same question open, such
//! as those with the same partial sum, meet again. That keeps guards over many variables cheap.

use super::opaque::{Opaque, Path};
use super::span::Span;
use super::tables::{Interner, Map, map_bytes};
use crate::expr::{Binary, Expr, Unary};

/// The level of something that depends on no variable.
pub const NO_LEVEL: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// The bits of a double.
    Known(u64),
    /// An integer operation had no value.
    Fault,
    Open(u32),
}

impl Term {
    pub const FALSE: Self = Self::of(0.0);
    pub const TRUE: Self = Self::of(1.0);

    pub const fn of(value: f64) -> Self {
        Self::Known(value.to_bits())
    }

    pub fn value(self) -> Option<f64> {
        match self {
            Self::Known(bits) => Some(f64::from_bits(bits)),
            _ => None,
        }
    }

    pub fn is_open(self) -> bool {
        matches!(self, Self::Open(_))
    }
}

/// A variable's level, and the values that it can have.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Domain {
    pub level: u32,
    pub low: i32,
    pub high: i32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Shape {
    Variable(Domain),
    Unary(Unary, Term),
    Binary(Binary, Term, Term),
    /// Of integers that cannot overflow, so it may be regrouped. A constant goes first.
    Sum(Term, Term),
    /// As `Expr::Product`.
    Product(Term, Term),
    If(Term, Term, Term),
    /// A Boolean, or this truth value where it has none.
    Rescue(Term, bool),
    /// See `Opaque::verdict`.
    Verdict(Path),
}

#[derive(Clone, Copy)]
struct Facts {
    top: u32,
    bottom: u32,
    span: Option<Span>,
}

#[derive(Default)]
pub struct Terms {
    shapes: Interner<Shape, Facts>,
    pub opaque: Opaque,
    /// What a condition on one variable comes to within some of its values.
    pub focused: Map<Term, (Domain, Term)>,
    /// Done since the diagram last added it to its own.
    pub work: u64,
}

impl Terms {
    pub fn bytes(&self) -> usize {
        self.shapes.bytes() + self.opaque.bytes() + map_bytes(&self.focused)
    }

    fn facts(&self, term: Term) -> Facts {
        match term {
            Term::Open(number) => *self.shapes.facts(number),
            _ => Facts { top: NO_LEVEL, bottom: 0, span: term.value().and_then(Span::point) },
        }
    }

    fn shape(&self, term: Term) -> Option<Shape> {
        if let Term::Open(number) = term { Some(*self.shapes.key(number)) } else { None }
    }

    /// The first level that a term reads.
    pub fn top(&self, term: Term) -> u32 {
        self.facts(term).top
    }

    pub fn bottom(&self, term: Term) -> u32 {
        self.facts(term).bottom
    }

    fn span(&self, term: Term) -> Option<Span> {
        self.facts(term).span
    }

    fn open(&mut self, shape: Shape, facts: Facts) -> Term {
        self.work += 2;
        match facts.span {
            Some(span) if span.low == span.high => Term::of(span.low),
            _ => Term::Open(self.shapes.intern(shape, facts)),
        }
    }

    fn compound(&mut self, shape: Shape, operands: &[Term], span: Option<Span>) -> Term {
        let mut facts = Facts { top: NO_LEVEL, bottom: 0, span };
        for &operand in operands {
            let Facts { top, bottom, .. } = self.facts(operand);
            (facts.top, facts.bottom) = (facts.top.min(top), facts.bottom.max(bottom));
        }
        self.open(shape, facts)
    }

    fn binary_span(&self, operator: Binary, left: Term, right: Term) -> Option<Span> {
        self.span(left)?.binary(operator, self.span(right)?)
    }

    pub fn variable(&mut self, domain: Domain) -> Term {
        let span = Some(Span { low: domain.low.into(), high: domain.high.into() });
        self.open(Shape::Variable(domain), Facts { top: domain.level, bottom: domain.level, span })
    }

    pub fn is_variable(&self, term: Term, level: u32) -> bool {
        matches!(self.shape(term), Some(Shape::Variable(domain)) if domain.level == level)
    }

    /// Whether a condition only compares a variable with a number.
    pub fn is_comparison(&self, condition: Term) -> bool {
        matches!(self.shape(condition), Some(Shape::Binary(_, left, Term::Known(_))) if self.is_variable(left, self.top(left)))
    }

    /// An expression in the levels that agrees with the term wherever it has a value itself.
    pub fn expression(&self, term: Term) -> Option<Expr> {
        let of = |operand| self.expression(operand);
        let Some(shape) = self.shape(term) else { return term.value().map(Expr::Constant) };
        Some(match shape {
            Shape::Variable(domain) => Expr::Field(domain.level as usize),
            Shape::Unary(operator, operand) => Expr::Unary(operator, of(operand)?.into()),
            Shape::Binary(operator, left, right) => Expr::binary(operator, of(left)?, of(right)?),
            Shape::Sum(left, right) => Expr::binary(Binary::Add, of(left)?, of(right)?),
            Shape::Product(left, right) => Expr::Product(vec![of(left)?, of(right)?]),
            Shape::If(condition, then, otherwise) => Expr::choose(of(condition)?, of(then)?, of(otherwise)?),
            Shape::Rescue(condition, _) => of(condition)?,
            Shape::Verdict(_) => return None,
        })
    }

    pub fn verdict(&mut self, read: Path) -> Term {
        match self.opaque.next_level(read) {
            NO_LEVEL => Term::of(self.opaque.verdict(read)),
            top => {
                let span = Some(Span { low: Opaque::STILL, high: Opaque::FAULT });
                self.open(Shape::Verdict(read), Facts { top, bottom: NO_LEVEL, span })
            }
        }
    }

    pub fn unary(&mut self, operator: Unary, operand: Term) -> Term {
        if !operand.is_open() {
            return operand.value().and_then(|value| operator.apply(value).ok()).map_or(Term::Fault, Term::of);
        }
        let span = self.span(operand).and_then(|span| span.unary(operator));
        self.compound(Shape::Unary(operator, operand), &[operand], span)
    }

    pub fn binary(&mut self, operator: Binary, left: Term, right: Term) -> Term {
        use Binary::{Equal, Greater, GreaterOrEqual, Less, LessOrEqual, Max, Min, NotEqual};
        if let (Some(a), Some(b)) = (left.value(), right.value()) {
            return operator.apply(a, b).map_or(Term::Fault, Term::of);
        }
        if left == Term::Fault || right == Term::Fault {
            return Term::Fault;
        }
        if let (Equal | NotEqual | Less | LessOrEqual | Greater | GreaterOrEqual, Some(bound)) =
            (operator, right.value())
            && bound == f64::from(bound as i32)
            && let Some((offset, rest)) = self.offset(left)
        {
            return self.binary(operator, rest, Term::of(bound - offset));
        }
        if let (Min | Max, Some(a), Some(b)) = (operator, self.span(left), self.span(right))
            && (a.high <= b.low || b.high <= a.low)
        {
            return if (a.high <= b.low) == (operator == Min) { left } else { right };
        }
        self.compound(Shape::Binary(operator, left, right), &[left, right], self.binary_span(operator, left, right))
    }

    /// The constant of a sum that has one, and the rest.
    fn offset(&self, term: Term) -> Option<(f64, Term)> {
        let Shape::Sum(first, rest) = self.shape(term)? else { return None };
        Some((first.value()?, rest))
    }

    /// The constant that `term` adds to `base`, if it does nothing else.
    pub fn distance(&self, term: Term, base: Term) -> Option<f64> {
        match self.shape(term).filter(|_| self.span(term).is_some())? {
            _ if term == base => Some(0.0),
            Shape::Sum(constant, rest) if rest == base => constant.value(),
            Shape::Binary(operator, rest, constant) if rest == base => operator.shift(constant.value()?),
            _ => None,
        }
    }

    fn sum(&mut self, left: Term, right: Term) -> Term {
        let split = |term: Term| match term.value() {
            Some(value) => (value, None),
            None => self.offset(term).map_or((0.0, Some(term)), |(offset, rest)| (offset, Some(rest))),
        };
        let ((a, left), (b, right)) = (split(left), split(right));
        let offset = (a + b != 0.0).then_some(Term::of(a + b));
        let join = |right, left| match (left, right) {
            (Term::Fault, _) | (_, Term::Fault) => Term::Fault,
            _ => self.compound(Shape::Sum(left, right), &[left, right], self.binary_span(Binary::Add, left, right)),
        };
        [right, left, offset].into_iter().flatten().reduce(join).unwrap_or(Term::of(0.0))
    }

    fn product(&mut self, left: Term, right: Term) -> Term {
        if left.value() == Some(0.0) || right.value() == Some(0.0) {
            Term::of(0.0)
        } else if left.is_open() || right.is_open() {
            self.compound(Shape::Product(left, right), &[left, right], self.binary_span(Binary::Multiply, left, right))
        } else {
            self.binary(Binary::Multiply, left, right)
        }
    }

    fn choose(&mut self, condition: Term, then: Term, otherwise: Term) -> Term {
        if !condition.is_open() {
            return condition.value().map_or(Term::Fault, |value| if value != 0.0 { then } else { otherwise });
        }
        if then == otherwise && self.span(condition).is_some() {
            return then;
        }
        if (then, otherwise) == (Term::TRUE, Term::FALSE) {
            return condition;
        }
        let span = self.span(condition).and(self.span(then).zip(self.span(otherwise))).map(|(a, b)| a.hull(b));
        self.compound(Shape::If(condition, then, otherwise), &[condition, then, otherwise], span)
    }

    /// A Boolean that is `fallback` where `condition` has no value.
    pub fn rescue(&mut self, condition: Term, fallback: bool) -> Term {
        match condition {
            Term::Fault => Term::of(fallback.into()),
            Term::Open(_) if self.span(condition).is_none() => {
                self.compound(Shape::Rescue(condition, fallback), &[condition], Some(Span::BOOLEAN))
            }
            _ => condition,
        }
    }

    /// Where `term` has a value from `low` to `high`.
    pub fn between(&mut self, term: Term, low: f64, high: f64) -> Term {
        let sides = [(Binary::GreaterOrEqual, low), (Binary::LessOrEqual, high)];
        let sides = sides.map(|(operator, bound)| self.binary(operator, term, Term::of(bound)));
        let both = self.all(sides.into());
        self.rescue(both, false)
    }

    /// Where `condition` has no value.
    pub fn undefined(&mut self, condition: Term) -> Term {
        let (hopeful, certain) = (self.rescue(condition, true), self.rescue(condition, false));
        if hopeful == certain { Term::FALSE } else { self.binary(Binary::NotEqual, hopeful, certain) }
    }

    pub fn all(&mut self, parts: Vec<Term>) -> Term {
        self.in_level_order(parts).rfold(Term::TRUE, |rest, part| self.choose(part, rest, Term::FALSE))
    }

    pub fn any(&mut self, parts: Vec<Term>) -> Term {
        self.in_level_order(parts).rfold(Term::FALSE, |rest, part| self.choose(part, Term::TRUE, rest))
    }

    /// A list in the order of the levels loses its head at each step, and shares its tail. Where
    /// a part may have no value, the order has a meaning and stays.
    fn in_level_order(&self, mut parts: Vec<Term>) -> std::vec::IntoIter<Term> {
        if parts.iter().all(|&part| self.span(part).is_some()) {
            parts.sort_by_key(|&part| self.top(part));
        }
        parts.into_iter()
    }

    /// The result agrees with `expression` wherever each variable lies in its domain.
    pub fn compile(&mut self, expression: &Expr, domain: &dyn Fn(usize) -> Domain) -> Term {
        let mut each = |parts: &[Expr]| parts.iter().map(|part| self.compile(part, domain)).collect::<Vec<_>>();
        match expression {
            Expr::Constant(value) => Term::of(*value),
            Expr::Field(variable) => self.variable(domain(*variable)),
            Expr::Unary(operator, operand) => {
                let operand = self.compile(operand, domain);
                self.unary(*operator, operand)
            }
            Expr::Chain(first, rest) => self.compile_chain(first, rest, domain),
            Expr::All(parts) => {
                let parts = each(parts);
                self.all(parts)
            }
            Expr::Any(parts) => {
                let parts = each(parts);
                self.any(parts)
            }
            Expr::Lookup(table, keys) => self.compile(&table.as_cases(keys), domain),
            Expr::Product(factors) => each(factors).into_iter().reduce(|a, b| self.product(a, b)).unwrap_or(Term::TRUE),
            Expr::Cases(cases, otherwise) => {
                let otherwise = self.compile(otherwise, domain);
                cases.iter().rfold(otherwise, |rest, (condition, value)| {
                    let (condition, value) = (self.compile(condition, domain), self.compile(value, domain));
                    self.choose(condition, value, rest)
                })
            }
        }
    }

    fn compile_chain(&mut self, first: &Expr, rest: &[(Binary, Expr)], domain: &dyn Fn(usize) -> Domain) -> Term {
        let mut addends = vec![self.compile(first, domain)];
        let mut total = self.span(addends[0]);
        for &(operator, ref operand) in rest {
            let operand = self.compile(operand, domain);
            total = total.zip(self.span(operand)).and_then(|(total, span)| total.binary(operator, span));
            match operator {
                Binary::IntAdd if total.is_some() => addends.push(operand),
                Binary::IntSubtract if total.is_some() => {
                    addends.push(self.binary(Binary::Subtract, Term::of(0.0), operand))
                }
                _ => {
                    let left = self.total(addends);
                    addends = vec![self.binary(operator, left, operand)];
                    total = self.span(addends[0]);
                }
            }
        }
        self.total(addends)
    }

    fn total(&mut self, addends: Vec<Term>) -> Term {
        self.in_level_order(addends).rev().reduce(|rest, addend| self.sum(addend, rest)).unwrap_or(Term::of(0.0))
    }

    /// What is left of `term` where the variable at `level` has this value.
    #[inline]
    pub fn bind(&mut self, term: Term, level: u32, value: i32) -> Term {
        self.replace(term, level, Term::of(value.into()))
    }

    /// Puts `new` in the place of the variable at `level`.
    pub fn replace(&mut self, term: Term, level: u32, new: Term) -> Term {
        let Term::Open(number) = term else { return term };
        let facts = self.shapes.facts(number);
        if level < facts.top || level > facts.bottom {
            return term;
        }
        let shape = *self.shapes.key(number);
        self.work += 1;
        let mut replaced = |operand| self.replace(operand, level, new);
        match shape {
            Shape::Variable(_) => new,
            Shape::Unary(operator, operand) => {
                let operand = replaced(operand);
                self.unary(operator, operand)
            }
            Shape::Binary(operator, left, right) => {
                let (left, right) = (replaced(left), replaced(right));
                self.binary(operator, left, right)
            }
            Shape::Sum(left, right) => {
                let (left, right) = (replaced(left), replaced(right));
                self.sum(left, right)
            }
            Shape::Product(left, right) => {
                let (left, right) = (replaced(left), replaced(right));
                self.product(left, right)
            }
            Shape::If(condition, then, otherwise) => {
                let condition = replaced(condition);
                if let Some(value) = condition.value() {
                    return replaced(if value != 0.0 { then } else { otherwise });
                }
                let (then, otherwise) = (replaced(then), replaced(otherwise));
                self.choose(condition, then, otherwise)
            }
            Shape::Rescue(condition, fallback) => {
                let condition = replaced(condition);
                self.rescue(condition, fallback)
            }
            Shape::Verdict(read) => {
                let value = new.value().expect("a verdict is only asked of known values");
                let read = self.opaque.extend(read, value as i32);
                self.verdict(read)
            }
        }
    }
}

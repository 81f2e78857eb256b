//! Expressions, by precedence climbing.

use super::{Dialect, Parser};
use crate::error::Result;
use crate::expr::{Binary, Type};
use crate::prism::lexer::Token;
use crate::prism::syntax::{Form, Infix, Node};
use crate::prism::typing::Function;

/// How tightly an operator binds, loosest first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Temporal,
    Choice,
    Implication,
    Equivalence,
    Disjunction,
    Conjunction,
    Equality,
    Comparison,
    Sum,
    Product,
    Power,
    Operand,
}

pub(super) fn comparison(text: &str) -> Option<Binary> {
    match text {
        "<" => Some(Binary::Less),
        "<=" => Some(Binary::LessOrEqual),
        ">" => Some(Binary::Greater),
        ">=" => Some(Binary::GreaterOrEqual),
        _ => None,
    }
}

/// An operator, its level, and the level of its right operand: its own if it groups to the right.
fn infix(text: &str) -> Option<(Infix, Level, Level)> {
    Some(match text {
        "=>" => (Infix::Implies, Level::Implication, Level::Implication),
        "<=>" => (Infix::Iff, Level::Equivalence, Level::Disjunction),
        "|" => (Infix::Or, Level::Disjunction, Level::Conjunction),
        "&" => (Infix::And, Level::Conjunction, Level::Equality),
        "=" => (Infix::Numeric(Binary::Equal), Level::Equality, Level::Comparison),
        "!=" => (Infix::Numeric(Binary::NotEqual), Level::Equality, Level::Comparison),
        "+" => (Infix::Numeric(Binary::Add), Level::Sum, Level::Product),
        "-" => (Infix::Numeric(Binary::Subtract), Level::Sum, Level::Product),
        "*" => (Infix::Numeric(Binary::Multiply), Level::Product, Level::Power),
        "/" => (Infix::Numeric(Binary::Divide), Level::Product, Level::Power),
        "^" => (Infix::Numeric(Binary::Power), Level::Power, Level::Power),
        _ => (Infix::Numeric(comparison(text)?), Level::Comparison, Level::Sum),
    })
}

impl Parser<'_> {
    pub(super) fn expression(&mut self) -> Result<Node> {
        self.climb(Level::Temporal)
    }

    /// An expression that stops before `U`, `W` and `R`.
    pub(super) fn state_expression(&mut self) -> Result<Node> {
        self.climb(Level::Choice)
    }

    /// A time or a threshold.
    pub(super) fn bound(&mut self) -> Result<Node> {
        let outer = std::mem::replace(&mut self.dialect, Dialect::Bound);
        let bound = self.climb(Level::Sum);
        self.dialect = outer;
        bound
    }

    pub(super) fn node(&self, start: usize, form: Form) -> Node {
        Node { span: self.since(start), form }
    }

    fn climb(&mut self, loosest: Level) -> Result<Node> {
        self.nested(|parser| {
            let start = parser.position;
            let mut node = parser.operand()?;
            let mut rest = Vec::new();
            while let Some((operator, _, right)) = infix(parser.peek()).filter(|(_, level, _)| *level >= loosest) {
                parser.skip(1);
                rest.push((operator, parser.climb(right)?));
            }
            if !rest.is_empty() {
                node = parser.node(start, Form::Chain(Box::new(node), rest));
            }
            if loosest <= Level::Choice && parser.accept("?") {
                node = parser.cases(start, node)?;
            }
            if loosest == Level::Temporal && parser.dialect == Dialect::Property {
                node = parser.binary_temporal(start, node)?;
            }
            Ok(node)
        })
    }

    /// The rest of `a ? b : c ? d : e`, as one list however long it is.
    #[inline(never)]
    fn cases(&mut self, start: usize, mut condition: Node) -> Result<Node> {
        let mut cases = Vec::new();
        loop {
            cases.push((condition, self.climb(Level::Choice)?));
            self.expect(":")?;
            condition = self.climb(Level::Implication)?;
            if !self.accept("?") {
                return Ok(self.node(start, Form::Cases(cases, Box::new(condition))));
            }
        }
    }

    fn operand(&mut self) -> Result<Node> {
        let start = self.position;
        let form = if self.accept("(") {
            let inner = self.expression()?;
            self.expect(")")?;
            inner.form
        } else if self.accept("!") {
            Form::Not(Box::new(self.climb(Level::Equality)?))
        } else if self.accept_all(&["-", "2147483648"]) {
            Form::Literal(i32::MIN.into(), Type::Int)
        } else if self.accept("-") {
            Form::Minus(Box::new(self.climb(Level::Operand)?))
        } else {
            self.atom()?
        };
        Ok(self.node(start, form))
    }

    #[inline(never)]
    fn atom(&mut self) -> Result<Form> {
        if let Some(name) = self.quoted() {
            return Ok(Form::Label(name));
        }
        if self.token() == Token::Number {
            return self.number();
        }
        if matches!(self.peek(), "true" | "false") {
            return Ok(Form::Literal(f64::from(self.take().text() == "true"), Type::Bool));
        }
        if self.dialect == Dialect::Property
            && let Some(form) = self.property_operator()?
        {
            return Ok(form);
        }
        let Ok(mut name) = self.name() else { return Err(self.expected("an expression")) };
        // In `F<=t (b)`, `t (b)` is not a call.
        let callable =
            self.dialect != Dialect::Bound || name.text() == "func" || Function::named(name.text()).is_some();
        if !(callable && self.accept("(")) {
            return Ok(Form::Name(name));
        }
        if name.text() == "func" {
            name = self.name()?;
            self.expect(",")?;
        }
        let arguments = self.list(&[","], Self::expression)?;
        self.expect(")")?;
        Ok(Form::Call(name, arguments))
    }

    /// A whole number too large for 32 bits is taken as a double.
    fn number(&mut self) -> Result<Form> {
        let span = self.take();
        match (span.text().parse::<i32>(), span.text().parse::<f64>()) {
            (Ok(value), _) => Ok(Form::Literal(value.into(), Type::Int)),
            (_, Ok(value)) if value.is_finite() => Ok(Form::Literal(value, Type::Real)),
            _ => Err(span.error("this number is too large for a double")),
        }
    }
}

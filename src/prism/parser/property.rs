//! The grammar of properties.
//!
//! `P`, `S`, `R`, `A` and `E` are operators only where brackets follow, so that they can also name
//! the places of a net or the variables of an epidemic.

use super::expression::comparison;
use super::{Dialect, Parser};
use crate::error::Result;
use crate::expr::Binary;
use crate::prism::lexer::Token;
use crate::prism::properties::Reduction;
use crate::prism::source::Span;
use crate::prism::syntax::{Filter, Form, Node, PropertiesFile, Query, RewardSyntax, Subject, Temporal, WindowSyntax};

impl Parser<'_> {
    pub fn properties_file(mut self) -> Result<PropertiesFile> {
        self.dialect = Dialect::Property;
        let mut file = PropertiesFile::default();
        while self.token() != Token::End {
            if self.sees_constant() {
                file.constants.push(self.constant()?);
            } else if self.accept("formula") {
                file.formulas.push(self.formula()?);
            } else if self.accept("label") {
                file.labels.push(self.label()?);
            } else if !self.accept(";") {
                file.properties.push((self.property_name(), self.state_expression()?));
            }
        }
        Ok(file)
    }

    /// The whole text as one property, which may have a name.
    pub fn lone_property(mut self) -> Result<(Option<Span>, Node)> {
        self.dialect = Dialect::Property;
        let name = self.property_name();
        let node = self.expression()?;
        self.accept(";");
        if self.token() == Token::End { Ok((name, node)) } else { Err(self.expected("the end of the property")) }
    }

    fn property_name(&mut self) -> Option<Span> {
        let name = if self.ahead(1).1 == ":" { self.quoted() } else { None };
        name.inspect(|_| self.skip(1))
    }

    /// Parses an operator of the logic, if one begins here.
    #[inline(never)]
    pub(super) fn property_operator(&mut self) -> Result<Option<Form>> {
        // These have large frames, so they count twice towards the limit on nesting.
        match self.peek() {
            "X" | "F" | "G" => self.nested(|parser| parser.temporal(None)).map(Some),
            "A" | "E" if self.ahead(1).1 == "[" => self.nested(Self::quantifier).map(Some),
            "P" | "Pmin" | "Pmax" | "S" | "R" | "Rmin" | "Rmax" => self.nested(Self::query),
            "filter" if self.ahead(1).1 == "(" => self.nested(Self::filter).map(Some),
            _ => Ok(None),
        }
    }

    #[inline(never)]
    pub(super) fn binary_temporal(&mut self, start: usize, left: Node) -> Result<Node> {
        if !matches!(self.peek(), "U" | "W" | "R") {
            return Ok(left);
        }
        let form = self.nested(|parser| parser.temporal(Some(left)))?;
        if matches!(self.peek(), "U" | "W" | "R") {
            return Err(crate::prism::properties::ltl(&self.here()));
        }
        Ok(self.node(start, form))
    }

    fn temporal(&mut self, left: Option<Node>) -> Result<Form> {
        let operator = self.take();
        let window = self.window()?;
        Ok(Form::Temporal(Box::new(Temporal { operator, window, left, right: self.state_expression()? })))
    }

    #[inline(never)]
    fn window(&mut self) -> Result<Option<WindowSyntax>> {
        if !matches!(self.peek(), "<=" | "<" | ">=" | ">" | "=" | "[") {
            return Ok(None);
        }
        Ok(Some(match self.take().text() {
            symbol @ ("<=" | "<") => WindowSyntax::Until { end: self.bound()?, strict: symbol == "<" },
            symbol @ (">=" | ">") => WindowSyntax::From { start: self.bound()?, strict: symbol == ">" },
            "=" => WindowSyntax::At(self.bound()?),
            _ => {
                let start = self.expression()?;
                self.expect(",")?;
                let end = self.expression()?;
                self.expect("]")?;
                WindowSyntax::Between(start, end)
            }
        }))
    }

    fn quantifier(&mut self) -> Result<Form> {
        let subject = if self.peek() == "A" { Subject::ForAll } else { Subject::Exists };
        self.skip(2);
        let path = self.expression()?;
        self.expect("]")?;
        Ok(Form::Query(Box::new(Query { subject: subject(path), threshold: None })))
    }

    fn query(&mut self) -> Result<Option<Form>> {
        let start = self.position;
        let letter = &self.peek()[..1];
        self.skip(1);
        let mut structure = None;
        if letter == "R" && self.accept("{") {
            structure = Some(self.expression()?);
            self.expect("}")?;
        }
        // A chain has no choices, so its least and greatest values are one.
        let _ = self.accept("min") || self.accept("max");
        let threshold = if self.accept_all(&["=", "?"]) {
            None
        } else if let Some(threshold) = self.threshold() {
            Some(threshold)
        } else if structure.is_some() {
            return Err(self.expected("`=?` or a bound such as `<=5`, and then `[`"));
        } else {
            self.position = start;
            return Ok(None);
        };
        self.expect("[")?;
        let subject = match letter {
            "P" => Subject::Probability(self.expression()?),
            "S" => Subject::LongRun(self.expression()?),
            _ => Subject::Reward(structure, self.reward()?),
        };
        self.close_query(start, Query { subject, threshold }).map(Some)
    }

    /// A comparison with a bound, if `[` follows it.
    fn threshold(&mut self) -> Option<(Binary, Node)> {
        let relation = comparison(self.peek())?;
        self.skip(1);
        let bound = self.bound().ok()?;
        (self.peek() == "[").then_some((relation, bound))
    }

    fn reward(&mut self) -> Result<RewardSyntax> {
        Ok(if self.accept_all(&["C", "<="]) {
            RewardSyntax::Cumulative(self.expression()?)
        } else if self.accept_all(&["I", "="]) {
            RewardSyntax::Instant(self.expression()?)
        } else if self.accept("C") {
            RewardSyntax::Total
        } else if self.accept("S") {
            RewardSyntax::LongRun
        } else if self.peek() == "F" && comparison(self.ahead(1).1).is_none() {
            self.skip(1);
            RewardSyntax::Until(self.expression()?)
        } else {
            return Err(self.expected("`I=t`, `C<=t`, `C`, `S`, or `F` with no time bound"));
        })
    }

    /// The closing bracket, after any filter in the old syntax: `{states}{min}{max}`.
    #[inline(never)]
    fn close_query(&mut self, start: usize, query: Query) -> Result<Form> {
        let is_boolean = query.threshold.is_some();
        let form = Form::Query(Box::new(query));
        if !self.accept("{") {
            return self.expect("]").map(|()| form);
        }
        let states = Some(self.expression()?);
        self.expect("}")?;
        let (mut least, mut greatest) = (false, false);
        while self.accept("{") {
            match self.peek() {
                "min" => least = true,
                "max" => greatest = true,
                _ => return Err(self.expected("`min` or `max`")),
            }
            self.skip(1);
            self.expect("}")?;
        }
        self.expect("]")?;
        let reduction = match (least, greatest) {
            _ if is_boolean => Reduction::ForAll,
            (true, true) => Reduction::Range,
            (true, false) => Reduction::Min,
            (false, true) => Reduction::Max,
            (false, false) => Reduction::State,
        };
        Ok(Form::Filter(Box::new(Filter { reduction, value: self.node(start, form), states })))
    }

    fn filter(&mut self) -> Result<Form> {
        self.skip(2);
        let reduction = match self.peek() {
            "min" => Reduction::Min,
            "max" => Reduction::Max,
            "count" => Reduction::Count,
            "sum" | "+" => Reduction::Sum,
            "avg" => Reduction::Average,
            "first" => Reduction::First,
            "range" => Reduction::Range,
            "forall" | "&" => Reduction::ForAll,
            "exists" | "|" => Reduction::Exists,
            "state" => Reduction::State,
            "argmin" => Reduction::ArgMin,
            "argmax" => Reduction::ArgMax,
            "print" => Reduction::Print,
            "printall" => Reduction::PrintAll,
            _ => {
                return Err(self.expected(
                    "one of min, max, count, sum, avg, first, range, forall, exists, state, argmin, argmax, print \
                     and printall",
                ));
            }
        };
        self.skip(1);
        self.expect(",")?;
        let value = self.expression()?;
        let states = if self.accept(",") { Some(self.expression()?) } else { None };
        self.expect(")")?;
        Ok(Form::Filter(Box::new(Filter { reduction, value, states })))
    }
}

//! Recursive descent from text to syntax.

mod expression;
mod model;
mod property;

use super::lexer::Token;
use super::source::Span;
use super::syntax::{Constant, Named, Node};
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::expr::{MAX_DEPTH, Type};
use logos::Logos;
use std::ops::Range;

/// Words that cannot be names. PRISM reserves more, but no others are ambiguous.
const RESERVED: &[&str] = &[
    "bool",
    "const",
    "ctmc",
    "double",
    "endinit",
    "endmodule",
    "endrewards",
    "endsystem",
    "false",
    "formula",
    "global",
    "init",
    "int",
    "label",
    "module",
    "rewards",
    "true",
];

/// What a token takes, with its share of the syntax.
const TOKEN_BYTES: usize = 128;
/// A text this short is parsed in the memory that is kept back from the cap.
const SHORT_TEXT: usize = 1 << 14;

/// Reserves what a text takes with its syntax, and with the table of its lines that an error needs.
pub(super) fn reserve(context: &Context, text: &str, purpose: &str) -> Result<Reservation> {
    let bytes = match text.len() {
        ..=SHORT_TEXT => 0,
        length => length + TOKEN_BYTES * Token::lexer(text).count() + size_of::<usize>() * text.lines().count(),
    };
    context.memory.reserve(bytes as u64, purpose)
}

pub(super) struct Parser<'a> {
    whole: &'a Span,
    text: &'a str,
    tokens: Vec<(Token, Range<usize>)>,
    position: usize,
    depth: usize,
    dialect: Dialect,
}

#[derive(Clone, Copy, PartialEq)]
enum Dialect {
    Plain,
    /// A time or a threshold, which a formula may follow with nothing between them.
    Bound,
    Property,
}

impl<'a> Parser<'a> {
    pub fn new(whole: &'a Span) -> Result<Self> {
        let text = whole.text();
        let mut tokens = Vec::new();
        for (token, range) in Token::lexer(text).spanned() {
            let Ok(token) = token else {
                let character = text[range.start..].chars().next().unwrap_or_default();
                let span = whole.at(range.start..range.start + character.len_utf8());
                return Err(match character {
                    '"' => span.error("this quotation mark is not closed on its line"),
                    _ => span.error(format!("unexpected character {character:?}")),
                });
            };
            tokens.push((token, range));
        }
        let end = tokens.last().map_or(0, |(_, range)| range.end);
        tokens.push((Token::End, end..end));
        Ok(Self { whole, text, tokens, position: 0, depth: 0, dialect: Dialect::Plain })
    }

    /// The whole text as one expression.
    pub fn lone_expression(mut self) -> Result<Node> {
        let node = self.expression()?;
        if self.token() == Token::End { Ok(node) } else { Err(self.expected("an operator or the end")) }
    }

    fn ahead(&self, distance: usize) -> (Token, &'a str) {
        let (token, range) = &self.tokens[(self.position + distance).min(self.tokens.len() - 1)];
        (*token, &self.text[range.clone()])
    }

    fn token(&self) -> Token {
        self.ahead(0).0
    }

    fn peek(&self) -> &'a str {
        self.ahead(0).1
    }

    fn sees(&self, texts: &[&str]) -> bool {
        texts.iter().enumerate().all(|(distance, text)| self.ahead(distance).1 == *text)
    }

    fn here(&self) -> Span {
        self.whole.at(self.tokens[self.position].1.clone())
    }

    /// From the token at `start` to the last one taken.
    fn since(&self, start: usize) -> Span {
        self.whole.at(self.tokens[start].1.start..self.tokens[self.position - 1].1.end)
    }

    fn skip(&mut self, count: usize) {
        self.position = (self.position + count).min(self.tokens.len() - 1);
    }

    fn take(&mut self) -> Span {
        let span = self.here();
        self.skip(1);
        span
    }

    fn accept(&mut self, text: &str) -> bool {
        self.accept_all(&[text])
    }

    fn accept_all(&mut self, texts: &[&str]) -> bool {
        let found = self.sees(texts);
        self.skip(if found { texts.len() } else { 0 });
        found
    }

    fn expect(&mut self, text: &str) -> Result<()> {
        if self.accept(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    #[cold]
    fn expected(&self, what: &str) -> Error {
        let here = self.here();
        let found = if self.token() == Token::End { "the end of the text".into() } else { here.quoted() };
        // A missing semicolon belongs to the line before what was found.
        let place = if what == "`;`" { self.since(self.position - 1) } else { here };
        place.error(format!("expected {what}, found {found}"))
    }

    fn name(&mut self) -> Result<Span> {
        if self.token() == Token::Word && !RESERVED.contains(&self.peek()) {
            Ok(self.take())
        } else {
            Err(self.expected("a name"))
        }
    }

    /// What lies between double quotes.
    fn quoted(&mut self) -> Option<Span> {
        let (Token::Quoted, range) = self.tokens[self.position].clone() else { return None };
        self.skip(1);
        Some(self.whole.at(range.start + 1..range.end - 1))
    }

    fn list<T>(&mut self, separator: &[&str], item: impl Fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.accept_all(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// Every cycle of the grammar passes through here, which bounds the stack.
    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(super::too_deep(&self.here()));
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn sees_constant(&self) -> bool {
        self.peek() == "const" || (matches!(self.peek(), "rate" | "prob") && self.ahead(1).0 == Token::Word)
    }

    fn constant(&mut self) -> Result<Constant> {
        let kind = if self.take().text() != "const" || self.accept("double") {
            Type::Real
        } else if self.accept("bool") {
            Type::Bool
        } else if matches!(self.peek(), "rate" | "prob") && self.ahead(1).0 == Token::Word {
            self.skip(1);
            Type::Real
        } else {
            self.accept("int");
            Type::Int
        };
        let name = self.name()?;
        let value = if self.accept("=") { Some(self.expression()?) } else { None };
        self.expect(";")?;
        Ok(Constant { name, kind, value })
    }

    fn formula(&mut self) -> Result<Named> {
        let name = self.name()?;
        self.definition(name)
    }

    fn label(&mut self) -> Result<Named> {
        let name = self.quoted().ok_or_else(|| self.expected("the label's name in double quotes"))?;
        self.definition(name)
    }

    fn definition(&mut self, name: Span) -> Result<Named> {
        self.expect("=")?;
        let value = self.expression()?;
        self.expect(";")?;
        Ok(Named { name, value })
    }
}

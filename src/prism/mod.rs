//! PRISM's languages for continuous-time models and for their properties.

mod compile;
mod constants;
mod lexer;
mod parser;
pub mod properties;
mod scope;
mod source;
mod syntax;
mod typing;

pub use compile::compile;
pub use constants::Constants;
pub use properties::{Properties, PropertyList};
pub use source::Span;

use crate::context::Context;
use crate::error::{Error, Result};
use crate::expr::{Expr, MAX_DEPTH, Type};
use crate::model::Vocabulary;

/// Checks an expression over a chain's variables, constants, formulas and own labels.
/// Errors call the text `name`. An integer serves where `wanted` is `Real`.
pub fn expression(context: &Context, name: &str, text: &str, vocabulary: &Vocabulary, wanted: Type) -> Result<Expr> {
    let (whole, none) = (Span::whole(name, text), Constants::new());
    let node = parser::Parser::new(&whole)?.lone_expression()?;
    let mut scope = scope::Scope::new(context, &none, text.len())?;
    scope.import(vocabulary);
    let value = scope.check(&node, wanted, "the expression")?;
    check_kept(vocabulary, &value, &whole).map(|()| value)
}

/// Refuses what a reduced chain cannot tell.
fn check_kept(vocabulary: &Vocabulary, expression: &Expr, span: &Span) -> Result<()> {
    vocabulary.lost_variable(expression).map_or(Ok(()), |name| {
        Err(span.error(format!(
            "the chain was reduced, and keeps `{name}` only as its properties used it; \
             reduce the original with this property too, or with `-p {name}` for all its values"
        )))
    })
}

#[cold]
fn too_deep(span: &Span) -> Error {
    span.error(format!("this is nested too deeply; the limit is {MAX_DEPTH} levels, formulas included"))
}

/// The end of a message about an unknown name, which lists some of the known ones.
fn choices<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    const SHOWN: usize = 12;
    let names: std::collections::BTreeSet<_> = names.into_iter().collect();
    let shown: Vec<_> = names.iter().take(SHOWN).map(|name| format!("\"{name}\"")).collect();
    match names.len() {
        0 => String::new(),
        1 => format!("; there is only {}", shown[0]),
        2..=SHOWN => format!("; there are {}", shown.join(", ")),
        count => format!("; there are {} and {} more", shown.join(", "), count - SHOWN),
    }
}

//! XML elements that can say where they are.

use crate::error::{Error, Result};
use roxmltree::{Document, Node};
use std::fmt::Display;

/// Nets nest about eight deep, and the parser recurses.
const DEEPEST: usize = 100;

/// About what `parse` takes: a node for each tag and for the text after it, and each attribute.
pub fn tree_bytes(text: &str) -> u64 {
    128 * memchr::memchr2_iter(b'<', b'=', text.as_bytes()).count() as u64
}

pub fn parse<'a>(source: &str, text: &'a str) -> Result<Document<'a>> {
    if nesting(text) > DEEPEST {
        return Err(Error::Input(format!("{source}: elements nest more than {DEEPEST} deep")));
    }
    let text = text.trim_start_matches(|letter: char| letter.is_whitespace() || letter == '\u{feff}');
    Document::parse(text).map_err(|error| Error::Input(format!("{source}: this is not sound XML: {error}")))
}

/// The depth of the deepest element, as far as the text is well formed.
fn nesting(mut text: &str) -> usize {
    let (mut depth, mut deepest) = (0usize, 0);
    while let Some((_, tag)) = text.split_once('<') {
        let others = [("!--", "-->"), ("![CDATA[", "]]>"), ("?", "?>"), ("/", ">")];
        if let Some((start, end)) = others.into_iter().find(|(start, _)| tag.starts_with(start)) {
            depth = depth.saturating_sub((start == "/").into());
            text = tag[start.len()..].split_once(end).unwrap_or_default().1;
            continue;
        }
        let mut quote = None;
        let closes = |letter| {
            if quote == Some(letter) || (quote.is_none() && "\"'".contains(letter)) {
                quote = quote.xor(Some(letter));
            }
            letter == '>' && quote.is_none()
        };
        let inside;
        (inside, text) = tag.split_once(closes).unwrap_or_default();
        depth += usize::from(!inside.ends_with('/'));
        deepest = deepest.max(depth);
    }
    deepest
}

#[derive(Clone, Copy)]
pub struct Element<'a> {
    source: &'a str,
    node: Node<'a, 'a>,
}

impl<'a> Element<'a> {
    pub fn root(source: &'a str, document: &'a Document<'a>) -> Self {
        Self { source, node: document.root_element() }
    }

    pub fn tag(self) -> &'a str {
        self.node.tag_name().name()
    }

    /// Those with this tag at any depth below.
    pub fn all(self, tag: &'a str) -> impl Iterator<Item = Self> {
        self.node.descendants().map(move |node| Self { node, ..self }).filter(move |element| element.tag() == tag)
    }

    pub fn child(self, tag: &str) -> Option<Self> {
        self.node.children().map(|node| Self { node, ..self }).find(|element| element.tag() == tag)
    }

    pub fn text(self) -> Option<&'a str> {
        self.node.text().map(str::trim).filter(|text| !text.is_empty())
    }

    /// An empty attribute counts as absent.
    pub fn attribute(self, name: &str) -> Option<&'a str> {
        self.node.attribute(name).map(str::trim).filter(|value| !value.is_empty())
    }

    pub fn required(self, name: &str) -> Result<&'a str> {
        self.attribute(name).ok_or_else(|| self.fault(format!("it has no `{name}`")))
    }

    pub fn fault(self, cause: impl Display) -> Error {
        let line = self.node.document().text_pos_at(self.node.range().start).row;
        let ends = |from, to| Some(format!("from `{}` to `{}`", self.attribute(from)?, self.attribute(to)?));
        let name = self.attribute("id").or(self.attribute("name")).map(|name| format!("`{name}`"));
        let subject = match ends("tail", "head").or_else(|| ends("source", "target")).or(name) {
            Some(name) => format!("{} {name}", self.tag()),
            None => format!("<{}>", self.tag()),
        };
        Error::Input(format!("{}, line {line}: {subject}: {cause}", self.source))
    }
}

//! Pieces of a user's text, and errors that point at them.

use crate::error::Error;
use std::fmt::Display;
use std::ops::Range;
use std::sync::{Arc, OnceLock};

/// Characters of a long line that are shown on each side of an error.
const CONTEXT: usize = 60;

struct Source {
    name: String,
    text: Arc<String>,
    line_starts: OnceLock<Vec<usize>>,
}

/// A stretch of a named text.
#[derive(Clone)]
pub struct Span {
    source: Arc<Source>,
    range: Range<usize>,
}

impl Span {
    pub(super) fn whole(name: &str, text: &str) -> Self {
        Self::sharing(name, Arc::new(text.into()))
    }

    /// `whole` for a text that may be too long to copy.
    pub(super) fn sharing(name: &str, text: Arc<String>) -> Self {
        Self {
            range: 0..text.len(),
            source: Arc::new(Source { name: name.into(), text, line_starts: OnceLock::new() }),
        }
    }

    /// Another stretch of the same text.
    pub(super) fn at(&self, range: Range<usize>) -> Self {
        Self { source: self.source.clone(), range }
    }

    pub(super) fn through(&self, last: &Self) -> Self {
        self.at(self.range.start..last.range.end)
    }

    pub fn text(&self) -> &str {
        &self.source.text[self.range.clone()]
    }

    /// The text on one line, without comments between its lines.
    pub(super) fn one_line(&self) -> String {
        let mut lines: Vec<_> = self.text().lines().collect();
        let last = lines.pop();
        let earlier = lines.into_iter().map(|line| line.split_once("//").map_or(line, |(code, _)| code));
        earlier.chain(last).map(str::trim).filter(|line| !line.is_empty()).collect::<Vec<_>>().join(" ")
    }

    /// The text in backticks, shortened to fit a message.
    pub fn quoted(&self) -> String {
        let text = self.one_line();
        let start = first_characters(&text, CONTEXT);
        format!("`{}{}`", printable(start), if start.len() < text.len() { "..." } else { "" })
    }

    /// `file:line:column: message`, then the line with this stretch underlined.
    pub fn error(&self, message: impl Display) -> Error {
        let Source { name, text, line_starts } = &*self.source;
        let line_starts = line_starts
            .get_or_init(|| std::iter::once(0).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect());
        let line = line_starts.partition_point(|&start| start <= self.range.start);
        let before = &text[line_starts[line - 1]..self.range.start];
        let column = before.chars().count();
        let before: String = before.chars().skip(column.saturating_sub(CONTEXT)).collect();
        let after = first_characters(&text[self.range.start..], 2 * CONTEXT).lines().next().unwrap_or("").trim_end();
        let width = after.char_indices().take_while(|(at, _)| *at < self.range.len()).count();
        Error::Input(format!(
            "{name}:{line}:{}: {message}\n  {}{}\n  {}{}",
            column + 1,
            printable(&before),
            printable(after),
            " ".repeat(column.min(CONTEXT)),
            "^".repeat(width.max(1)),
        ))
    }
}

fn first_characters(text: &str, count: usize) -> &str {
    text.char_indices().nth(count).map_or(text, |(end, _)| &text[..end])
}

/// Tabs would shift the underline, and other control characters could drive the terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}

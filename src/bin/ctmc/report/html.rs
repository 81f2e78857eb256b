//! Markup. All text passes through `Text`, so that names from the user's files stay text.

use crate::table::Table;
use std::fmt::{self, Write};

/// Displays as HTML text or as an attribute's value.
pub struct Text<'a>(pub &'a str);

impl fmt::Display for Text<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.chars().try_for_each(|letter| match letter {
            '&' | '<' | '>' | '"' | '\'' => write!(out, "&#{};", u32::from(letter)),
            _ => out.write_char(letter),
        })
    }
}

pub fn element(tag: &str, text: &str) -> String {
    format!("<{tag}>{}</{tag}>", Text(text))
}

pub fn table(table: &Table) -> String {
    let row = |tag, cells: &[String]| {
        format!("<tr>{}</tr>\n", cells.iter().map(|cell| element(tag, cell)).collect::<String>())
    };
    let body: String = table.rows.iter().map(|cells| row("td", cells)).collect();
    format!("<div class=table><table><thead>{}</thead><tbody>{body}</tbody></table></div>\n", row("th", &table.header))
}

pub fn figures(figures: impl IntoIterator<Item = String>) -> String {
    let figures: String = figures.into_iter().collect();
    if figures.is_empty() { figures } else { format!("<div class=figures>{figures}</div>\n") }
}

/// A headed section, or nothing if it has no content.
pub fn section(id: &str, heading: &str, remark: &str, content: &str) -> String {
    if content.is_empty() {
        return String::new();
    }
    let remark = if remark.is_empty() { String::new() } else { element("p", remark) };
    format!("<section id={id}>{}{remark}\n{content}</section>\n", element("h2", heading))
}

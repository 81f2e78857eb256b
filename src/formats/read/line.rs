//! One line of a text file, and the numbers on it.

use crate::error::{Error, Result};
use std::fmt::Display;

pub fn fault(source: &str, line: u64, cause: impl Display) -> Error {
    Error::Input(format!("{source}, line {line}: {cause}"))
}

/// The start of some bytes, fit for a message.
pub fn excerpt(bytes: &[u8]) -> String {
    let text: String = String::from_utf8_lossy(&bytes[..bytes.len().min(60)]).replace(char::is_control, " ");
    if bytes.is_empty() {
        "nothing".into()
    } else {
        format!("`{}{}`", text.trim(), if bytes.len() > 60 { "…" } else { "" })
    }
}

#[inline(always)]
fn is_gap(byte: u8) -> bool {
    byte <= b' ' || byte == b';'
}

/// Reads digits from the start, and says how many. More than 19 would not fit.
#[inline(always)]
pub fn leading_integer(bytes: &[u8]) -> Option<(u64, usize)> {
    let (mut value, mut length) = (0u64, 0);
    while let Some(digit @ 0..=9) = bytes.get(length).map(|byte| byte.wrapping_sub(b'0')) {
        value = value.wrapping_mul(10).wrapping_add(digit.into());
        length += 1;
    }
    (1..=19).contains(&length).then_some((value, length))
}

/// What is left of a line. Blanks, tabs and semicolons separate its words.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub rest: &'a [u8],
    pub number: u64,
    pub source: &'a str,
}

impl<'a> Line<'a> {
    #[cold]
    pub fn fault(&self, cause: impl Display) -> Error {
        fault(self.source, self.number, cause)
    }

    #[cold]
    pub fn expected(&self, what: &str) -> Error {
        self.fault(format!("expected {what}, found {}", excerpt(self.rest)))
    }

    /// Skips any gap, and gives the next byte.
    #[inline(always)]
    pub fn peek(&mut self) -> Option<u8> {
        while let [first, rest @ ..] = self.rest {
            if !is_gap(*first) {
                return Some(*first);
            }
            self.rest = rest;
        }
        None
    }

    #[inline(always)]
    pub fn is_blank_or_comment(&mut self) -> bool {
        matches!(self.peek(), None | Some(b'#' | b'%')) || self.rest.starts_with(b"//")
    }

    /// Takes this text, in any letter case, if it comes next.
    #[inline(always)]
    pub fn take(&mut self, text: &str) -> bool {
        self.peek();
        let found = self.rest.get(..text.len()).is_some_and(|start| start.eq_ignore_ascii_case(text.as_bytes()));
        if found {
            self.rest = &self.rest[text.len()..];
        }
        found
    }

    #[inline(always)]
    pub fn expect(&mut self, text: &str) -> Result<()> {
        if self.take(text) { Ok(()) } else { Err(self.expected(&format!("`{text}`"))) }
    }

    #[inline(always)]
    pub fn end(&mut self) -> Result<()> {
        if self.is_blank_or_comment() { Ok(()) } else { Err(self.expected("the end of the line")) }
    }

    /// Empty at the end of the line.
    pub fn word(&mut self) -> &'a [u8] {
        self.peek();
        let word;
        (word, self.rest) =
            self.rest.split_at(self.rest.iter().position(|&byte| is_gap(byte)).unwrap_or(self.rest.len()));
        word
    }

    /// What lies before the next `end`, which is taken too.
    pub fn until(&mut self, end: u8) -> Result<Self> {
        let length = memchr::memchr(end, self.rest).ok_or_else(|| self.expected(&format!("`{}`", end as char)))?;
        let before = Self { rest: &self.rest[..length], ..*self };
        self.rest = &self.rest[length + 1..];
        Ok(before)
    }

    /// The rest, in the parts that commas separate.
    pub fn parts(self) -> impl Iterator<Item = Self> {
        self.rest.split(|&byte| byte == b',').map(move |rest| Self { rest: rest.trim_ascii(), ..self })
    }

    pub fn text(&self, bytes: &'a [u8]) -> Result<&'a str> {
        str::from_utf8(bytes)
            .map_err(|_| self.fault(format!("{} is not UTF-8; save the file as UTF-8", excerpt(bytes))))
    }

    /// A word, or anything in double quotes.
    pub fn name(&mut self) -> Result<&'a str> {
        let bytes = if self.take("\"") { self.until(b'"')?.rest } else { self.word() };
        self.text(bytes)
    }

    #[inline(always)]
    pub fn integer(&mut self, what: &str) -> Result<u64> {
        self.peek();
        match leading_integer(self.rest) {
            Some((value, length)) if !matches!(self.rest.get(length), Some(b'.' | b'e' | b'E')) => {
                self.rest = &self.rest[length..];
                Ok(value)
            }
            _ => self.integer_in_exponent_form(what),
        }
    }

    /// NumPy and MATLAB write every column of a table as a real number.
    #[cold]
    fn integer_in_exponent_form(&mut self, what: &str) -> Result<u64> {
        match fast_float2::parse_partial::<f64, _>(self.rest) {
            Ok((value, length)) if value >= 0.0 && value.fract() == 0.0 => {
                self.rest = &self.rest[length..];
                Ok(value as u64)
            }
            _ => Err(self.expected(what)),
        }
    }

    /// One of `count` states that the file numbers from `first`, as an index from 0.
    #[inline(always)]
    pub fn state(&mut self, first: u64, count: u64) -> Result<u64> {
        let number = self.integer("a state's number")?;
        if number >= first && number - first < count {
            Ok(number - first)
        } else {
            Err(self.no_state(number, first, count))
        }
    }

    #[cold]
    fn no_state(&self, number: u64, first: u64, count: u64) -> Error {
        let last = count.saturating_sub(1).saturating_add(first);
        self.fault(format!("there is no state {number}: the states are numbered {first} to {last}"))
    }

    #[inline(always)]
    pub fn real(&mut self, decimals: &mut Decimals) -> Result<f64> {
        self.peek();
        if let Ok((value, length)) = fast_float2::parse_partial::<f64, _>(self.rest)
            && self.rest.get(length).is_none_or(|&byte| is_gap(byte))
            && value.is_finite()
        {
            decimals.note_point(&self.rest[..length], self.number);
            self.rest = &self.rest[length..];
            return Ok(value);
        }
        let word = self.word();
        decimals.parse(word, self.number).ok_or_else(|| Self { rest: word, ..*self }.expected("a finite number"))
    }
}

/// How a file writes its numbers. `1,250` and `1.250` could each be either of two values, and the
/// file's other numbers must settle which.
#[derive(Default)]
pub struct Decimals {
    /// Whether a comma was seen that cannot separate thousands.
    comma: bool,
    doubtful_comma: Option<(u64, String)>,
    doubtful_point: Option<(u64, String)>,
}

#[inline(always)]
fn may_group_thousands(word: &[u8], mark: u8) -> bool {
    (5..=8).contains(&word.len())
        && word[word.len() - 4] == mark
        && word[0] != b'0'
        && !word.starts_with(b"-0")
        && word[word.len() - 3..].iter().all(u8::is_ascii_digit)
}

impl Decimals {
    #[inline(always)]
    fn note_point(&mut self, word: &[u8], line: u64) {
        if self.doubtful_point.is_none() && may_group_thousands(word, b'.') {
            self.doubtful_point = Some((line, excerpt(word)));
        }
    }

    /// A finite number with a decimal point or comma, or a fraction such as `1/3`.
    pub fn parse(&mut self, word: &[u8], line: u64) -> Option<f64> {
        let value = if let Ok(value) = fast_float2::parse(word) {
            self.note_point(word, line);
            value
        } else {
            let text = str::from_utf8(word).ok()?.trim().replace('−', "-");
            let number = |text: &str| fast_float2::parse::<f64, _>(text.trim().replace(',', ".")).ok();
            let value = match text.split_once('/') {
                Some((above, below)) => number(above)? / number(below)?,
                None => number(&text)?,
            };
            if may_group_thousands(text.as_bytes(), b',') {
                self.doubtful_comma.get_or_insert_with(|| (line, excerpt(word)));
            } else {
                self.comma |= text.contains(',');
            }
            value
        };
        value.is_finite().then_some(value)
    }

    /// Adds what a later part of the same file showed.
    pub fn merge(&mut self, later: Self) {
        self.comma |= later.comma;
        self.doubtful_comma = self.doubtful_comma.take().or(later.doubtful_comma);
        self.doubtful_point = self.doubtful_point.take().or(later.doubtful_point);
    }

    pub fn check(&self, source: &str) -> Result<()> {
        let (doubt, reason) = if self.comma {
            (&self.doubtful_point, "other numbers have decimal commas, so its point may separate thousands")
        } else {
            (&self.doubtful_comma, "its comma may be a decimal comma or separate thousands")
        };
        let Some((line, word)) = doubt else { return Ok(()) };
        Err(fault(source, *line, format!("{word} is ambiguous: {reason}; use decimal points and no other marks")))
    }
}

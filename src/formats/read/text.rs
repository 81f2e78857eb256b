//! A text file, read line by line or in pieces that threads parse side by side.

use super::line::{Line, fault};
use super::unpack::{Content, Gauge, Unpacked};
use crate::context::{Context, Progress};
use crate::error::{AtPath, Error, Result};
use std::io::{self, Read};
use std::path::Path;
use std::sync::{Condvar, Mutex, PoisonError};

const PIECE: usize = 1 << 17;
/// A piece and the entries parsed from it.
const PIECE_MEMORY: u64 = 8 * PIECE as u64;
/// Room for a dense row of the largest matrix that anyone would write out in full.
pub const LONGEST_LINE: usize = 8 << 20;

pub struct Text<'a> {
    context: &'a Context,
    pub source: String,
    input: Box<dyn Read + Send>,
    gauge: Gauge,
    buffer: Vec<u8>,
    /// Where the unread part of `buffer` starts, and the number of its first line.
    start: usize,
    line: u64,
    /// Where the line last given starts.
    previous: usize,
    ended: bool,
    lacks_line_feeds: Option<bool>,
}

/// Where a piece may start.
#[derive(Clone, Copy)]
pub enum Cut {
    AnyLine,
    /// At a line that starts with this word.
    Before(&'static str),
    OutsideQuotes,
}

impl Cut {
    /// The last such place in `bytes`, which start at one.
    fn last_in(self, bytes: &[u8]) -> Option<usize> {
        let mut starts = memchr::memrchr_iter(b'\n', bytes).map(|end| end + 1);
        match self {
            Self::AnyLine => starts.next(),
            Self::Before(word) => starts.find(|&start| {
                let indent = bytes[start..].iter().take_while(|byte| b" \t".contains(byte)).count();
                bytes[start + indent..].starts_with(word.as_bytes())
            }),
            Self::OutsideQuotes => {
                let quotes = |bytes: &[u8]| memchr::memchr_iter(b'"', bytes).count();
                let (mut before, mut end) = (quotes(bytes), bytes.len());
                let is_outside = |&start: &usize| {
                    before -= quotes(&bytes[start..std::mem::replace(&mut end, start)]);
                    before % 2 == 0
                };
                // A quote that stays open for a whole piece is a stray, as in 5" disk.
                starts.find(is_outside).or_else(|| Self::AnyLine.last_in(bytes).filter(|_| bytes.len() > PIECE / 2))
            }
        }
    }
}

/// Whole lines of a file.
pub struct Piece<'a> {
    pub bytes: &'a [u8],
    /// The number of the first.
    pub line: u64,
    pub source: &'a str,
}

impl<'a> Piece<'a> {
    #[inline(always)]
    pub fn verbatim(self) -> impl Iterator<Item = Line<'a>> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', self.bytes).zip(self.line..).map(move |(end, number)| {
            let rest = &self.bytes[std::mem::replace(&mut start, end + 1)..end];
            Line { rest, number, source: self.source }
        })
    }

    /// Those that are neither blank nor comments.
    #[inline(always)]
    pub fn lines(self) -> impl Iterator<Item = Line<'a>> {
        self.verbatim().filter_map(|mut line| (!line.is_blank_or_comment()).then_some(line))
    }
}

impl<'a> Text<'a> {
    pub fn open(context: &'a Context, path: &Path) -> Result<Self> {
        let input = Unpacked::open(context, path, Content::Text)?;
        let gauge = input.gauge.clone();
        let input =
            Box::new(encoding_rs_io::DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input));
        let source = path.display().to_string();
        Ok(Self {
            context,
            source,
            input,
            gauge,
            buffer: Vec::new(),
            start: 0,
            line: 1,
            previous: 0,
            ended: false,
            lacks_line_feeds: None,
        })
    }

    /// A fault of the file as a whole.
    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::Input(format!("{}: {cause}", self.source))
    }

    pub fn notice(&self, text: impl std::fmt::Display) {
        self.context.notice(&format!("{}: {text}", self.source));
    }

    /// The file's size, packed.
    pub fn size(&self) -> u64 {
        self.gauge.size
    }

    /// The number of the line last read.
    pub fn last_line(&self) -> u64 {
        self.line - 1
    }

    fn read_more(&mut self) -> Result<()> {
        self.context.keep_going()?;
        self.context.progress(Progress { stage: "reading", fraction: self.gauge.fraction(), ..Progress::default() });
        self.buffer.drain(..std::mem::take(&mut self.start));
        if self.buffer.len() > LONGEST_LINE {
            return Err(fault(&self.source, self.line, format!("this runs on for over {} MiB", LONGEST_LINE >> 20)));
        }
        let wanted = PIECE.max(self.buffer.len() / 2);
        let found = (&mut self.input).take(wanted as u64).read_to_end(&mut self.buffer).at(&self.source)?;
        self.ended = found < wanted;
        let fresh = self.buffer.len() - found;
        // Some spreadsheets on a Mac still end lines with a carriage return alone.
        if *self.lacks_line_feeds.get_or_insert_with(|| {
            !self.buffer.contains(&b'\n') && self.buffer[..found.saturating_sub(1)].contains(&b'\r')
        }) {
            self.buffer[fresh..].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        }
        if self.ended && self.buffer.last().is_some_and(|&last| last != b'\n') {
            self.buffer.push(b'\n');
        }
        Ok(())
    }

    /// At least the first few lines, and whether that is all of the file.
    pub fn preview(&mut self) -> Result<(&[u8], bool)> {
        while !self.ended && memchr::memchr_iter(b'\n', &self.buffer[self.start..]).nth(4).is_none() {
            self.read_more()?;
        }
        Ok((&self.buffer[self.start..], self.ended))
    }

    /// Passes over some of what `preview` gave.
    pub fn skip(&mut self, bytes: u64) {
        let skipped = &self.buffer[self.start..][..bytes as usize];
        self.line += memchr::memchr_iter(b'\n', skipped).count() as u64;
        self.start += skipped.len();
    }

    /// The next line, even if it is blank or a comment.
    pub fn any_line(&mut self) -> Result<Option<Line<'_>>> {
        let length = loop {
            match memchr::memchr(b'\n', &self.buffer[self.start..]) {
                Some(end) => break end + 1,
                None if !self.ended => self.read_more()?,
                None => return Ok(None),
            }
        };
        self.previous = self.start;
        self.start += length;
        self.line += 1;
        Ok(Some(self.current()))
    }

    fn current(&self) -> Line<'_> {
        Line {
            rest: self.buffer[self.previous..self.start].trim_ascii_end(),
            number: self.line - 1,
            source: &self.source,
        }
    }

    /// The next line that is neither blank nor a comment.
    pub fn line(&mut self) -> Result<Option<Line<'_>>> {
        while let Some(mut line) = self.any_line()? {
            if !line.is_blank_or_comment() {
                return Ok(Some(self.current()));
            }
        }
        Ok(None)
    }

    /// That line, where the file may not end before `what`.
    pub fn expect_line(&mut self, what: &str) -> Result<Line<'_>> {
        if self.line()?.is_some() {
            Ok(self.current())
        } else {
            Err(self.fault(format!("the file ends before {what}")))
        }
    }

    /// Puts back the line that was just given.
    pub fn unread(&mut self) {
        self.start = self.previous;
        self.line -= 1;
    }

    /// Moves whole records into `out`, and gives the number of their first line.
    fn take_piece(&mut self, cut: Cut, out: &mut Vec<u8>) -> Result<Option<u64>> {
        let length = loop {
            let unread = &self.buffer[self.start..];
            match cut.last_in(unread) {
                _ if self.ended => break unread.len(),
                Some(start) => break start,
                None => self.read_more()?,
            }
        };
        out.clear();
        out.extend_from_slice(&self.buffer[self.start..][..length]);
        self.start += length;
        let first = self.line;
        self.line += memchr::memchr_iter(b'\n', out).count() as u64;
        Ok((length > 0).then_some(first))
    }

    /// Parses the rest on several threads, in pieces.
    /// `commit` takes the results in the file's order, so threads change neither them nor which
    /// fault is reported.
    pub fn parse_pieces<T: Default>(
        &mut self,
        cut: Cut,
        parse: &(dyn Fn(Piece<'_>, &mut T) -> Result<()> + Sync),
        commit: &mut (dyn FnMut(&mut T) -> Result<()> + Send),
    ) -> Result<()> {
        let (context, source) = (self.context, self.source.clone());
        let (workers, _held) = if self.ended {
            (1, None)
        } else {
            let workers = (context.memory.available() / 4 / PIECE_MEMORY).clamp(1, context.thread_count() as u64);
            (workers as usize, Some(context.memory.reserve(workers * PIECE_MEMORY, "reading the file")?))
        };
        let reader = Mutex::new((self, 0u64));
        // The piece whose turn it is, or nothing after a fault.
        let (turn, turned) = (Mutex::new((Some(0), commit)), Condvar::new());
        context.fan_out(workers, |_| {
            let (mut bytes, mut parsed) = (Vec::new(), T::default());
            loop {
                let (taken, ticket) = {
                    let (text, tickets) = &mut *reader.lock().unwrap_or_else(PoisonError::into_inner);
                    *tickets += 1;
                    (text.take_piece(cut, &mut bytes), *tickets - 1)
                };
                let outcome = taken.and_then(|line| {
                    line.map(|line| parse(Piece { bytes: &bytes, line, source: &source }, &mut parsed)).transpose()
                });
                let waiting = turn.lock().unwrap_or_else(PoisonError::into_inner);
                let (next, commit) = &mut *turned
                    .wait_while(waiting, |(next, _)| next.is_some_and(|next| next != ticket))
                    .unwrap_or_else(PoisonError::into_inner);
                if next.is_none() {
                    return Ok(());
                }
                let outcome = outcome.and_then(|piece| piece.map(|()| commit(&mut parsed)).transpose());
                *next = outcome.is_ok().then_some(ticket + 1);
                turned.notify_all();
                if outcome?.is_none() {
                    return Ok(());
                }
            }
        })
    }
}

/// The unread bytes, for the CSV parser. It stops at an endless line as the other readers do.
impl Read for Text<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let line_end = |unread: &[u8]| memchr::memrchr(b'\n', unread);
        while !self.ended && line_end(&self.buffer[self.start..]).is_none() {
            self.read_more().map_err(io::Error::other)?;
        }
        let unread = &self.buffer[self.start..];
        let whole = line_end(unread).map_or(0, |end| end + 1);
        let length = (&unread[..whole]).read(out)?;
        self.start += length;
        self.line += memchr::memchr_iter(b'\n', &out[..length]).count() as u64;
        Ok(length)
    }
}

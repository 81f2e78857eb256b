//! The rows of a CSV file, with their line numbers.

use super::line::{Decimals, Line, fault};
use super::text::{LONGEST_LINE, Piece, Text};
use crate::error::{Error, Result};
use csv::{ByteRecord, ErrorKind, Reader, ReaderBuilder, Terminator};
use std::io::{self, Read};

/// A carriage return stays in the last cell, to be trimmed, which keeps the count of lines exact.
pub fn parser(delimiter: u8) -> ReaderBuilder {
    let mut builder = ReaderBuilder::new();
    builder.delimiter(delimiter).terminator(Terminator::Any(b'\n')).has_headers(false).flexible(true);
    builder
}

/// Strips blanks, and the quotes that the parser leaves when a blank comes before them.
fn trimmed(cell: &[u8]) -> &[u8] {
    match cell.trim_ascii() {
        [b'"', inner @ .., b'"'] if cell.starts_with(b" ") => inner,
        cell => cell,
    }
}

pub fn cell(cells: &ByteRecord, column: usize) -> &[u8] {
    trimmed(cells.get(column).unwrap_or_default())
}

/// The cells that are not empty, with their columns.
pub fn filled(cells: &ByteRecord) -> impl Iterator<Item = (usize, &[u8])> {
    cells.iter().map(trimmed).enumerate().filter(|(_, cell)| !cell.is_empty())
}

/// Stops a row that never ends, as after a stray quote.
struct Bounded<'a> {
    text: Box<dyn Read + 'a>,
    taken: usize,
}

impl Read for Bounded<'_> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.text.read(out)?;
        self.taken += length;
        if self.taken > LONGEST_LINE {
            Err(io::Error::other("this row never ends; is a quote missing?"))
        } else {
            Ok(length)
        }
    }
}

pub struct Records<'a> {
    reader: Reader<Bounded<'a>>,
    cells: ByteRecord,
    source: String,
    lines_before: u64,
}

impl<'a> Records<'a> {
    pub fn new(text: Text<'a>, delimiter: u8) -> Self {
        let (source, lines_before) = (text.source.clone(), text.last_line());
        Self::of(Box::new(text), delimiter, source, lines_before)
    }

    pub fn of_piece(piece: Piece<'a>, delimiter: u8) -> Self {
        Self::of(Box::new(piece.bytes), delimiter, piece.source.into(), piece.line - 1)
    }

    fn of(text: Box<dyn Read + 'a>, delimiter: u8, source: String, lines_before: u64) -> Self {
        let reader = parser(delimiter).from_reader(Bounded { text, taken: 0 });
        Self { reader, cells: ByteRecord::new(), source, lines_before }
    }

    pub fn next(&mut self) -> Result<Option<Record<'_>>> {
        self.reader.get_mut().taken = 0;
        let start = self.lines_before + self.reader.position().line();
        let found = self.reader.read_byte_record(&mut self.cells).map_err(|error| match error.into_kind() {
            ErrorKind::Io(error) => error.downcast::<Error>().unwrap_or_else(|error| fault(&self.source, start, error)),
            _ => fault(&self.source, start, "this is not CSV"),
        })?;
        let line =
            Line { rest: b"", number: self.lines_before + self.reader.position().line() - 1, source: &self.source };
        Ok(found.then_some(Record { cells: &self.cells, line }))
    }
}

pub struct Record<'a> {
    cells: &'a ByteRecord,
    pub line: Line<'a>,
}

impl<'a> Record<'a> {
    pub fn cell(&self, column: usize) -> &'a [u8] {
        cell(self.cells, column)
    }

    pub fn filled(&self) -> impl Iterator<Item = (usize, &'a [u8])> + use<'a> {
        filled(self.cells)
    }

    /// The first cell that is not empty, from this column on.
    pub fn beyond(&self, width: usize) -> Option<&'a [u8]> {
        (width..self.cells.len()).map(|column| self.cell(column)).find(|cell| !cell.is_empty())
    }

    pub fn number(&self, cell: &[u8], decimals: &mut Decimals) -> Result<f64> {
        decimals
            .parse(cell, self.line.number)
            .ok_or_else(|| Line { rest: cell, ..self.line }.expected("a finite number"))
    }
}

//! Finds the table in a CSV file: its delimiter, where it starts, and whether it lists edges or
//! is square.

use super::line::{Decimals, excerpt};
use super::records::{cell, filled, parser};
use super::text::Text;
use crate::error::Result;
use crate::formats::extras::Share;
use csv::ByteRecord;
use rustc_hash::FxHashSet;

/// The rows that are looked at.
const PREVIEW: usize = 40;
/// In order of preference: a file with semicolons may have commas in its numbers.
const DELIMITERS: [u8; 5] = *b"\t;,| ";

const ROLES: [&[&str]; 3] = [
    &["from", "source", "src", "origin", "start", "row", "i"],
    &["to", "target", "dest", "destination", "dst", "end", "col", "column", "j"],
    &["rate", "rates", "value", "weight", "probability", "prob", "intensity", "lambda", "p", "q"],
];

#[derive(Clone, Copy)]
pub struct Edges {
    /// Those of the source, the target and the rate.
    pub columns: [usize; 3],
    /// A cell beyond this many columns is a fault, such as an unquoted decimal comma.
    pub width: usize,
    /// Whether the header tells source from target, and not just row from column.
    pub is_directed: bool,
    /// The column that marks a row's source as initial.
    pub start: Option<(usize, Share)>,
}

pub enum Shape {
    Edges(Edges),
    Square(Square),
}

pub struct Square {
    /// The column of each state.
    pub columns: Vec<usize>,
    pub names: Option<Vec<Vec<u8>>>,
    /// The column that names the rows.
    pub row_names: Option<usize>,
    /// Columns of remarks.
    pub notes: Vec<usize>,
}

pub struct Layout {
    pub delimiter: u8,
    /// The bytes before the first row of data.
    pub start: u64,
    pub shape: Shape,
    /// Whether the first rows hold only plain numbers.
    pub is_numeric: bool,
}

pub fn is_number(cell: &[u8]) -> bool {
    Decimals::default().parse(cell, 0).is_some()
}

/// The value of a cell such as `3` or `3.0e+00`.
pub fn whole_number(cell: &[u8]) -> Option<u64> {
    let value: f64 = fast_float2::parse(cell).ok()?;
    ((0.0..1e15).contains(&value) && value.fract() == 0.0).then_some(value as u64)
}

/// Spreadsheets show a dash for zero.
pub fn is_void(cell: &[u8]) -> bool {
    ["", "-", "–", "—"].iter().any(|void| cell == void.as_bytes())
}

/// The first rows that are not empty, and whether there are no others.
fn preview(text: &mut Text<'_>, delimiter: u8) -> Result<(Vec<ByteRecord>, bool)> {
    let (bytes, is_whole) = text.preview()?;
    let end = memchr::memrchr(b'\n', bytes).map_or(0, |end| end + 1);
    let rows = parser(delimiter).from_reader(&bytes[..end]).into_byte_records().map_while(Result::ok);
    let rows: Vec<_> = rows.filter(|row| filled(row).next().is_some()).take(PREVIEW).collect();
    let is_whole = is_whole && rows.len() < PREVIEW;
    Ok((rows, is_whole))
}

/// The first delimiter that cuts a number out of the most rows.
pub fn delimiter(text: &mut Text<'_>) -> Result<u8> {
    let mut best = (0, b',');
    for delimiter in DELIMITERS {
        let is_data = |row: &&ByteRecord| row.len() > 1 && filled(row).any(|(_, cell)| is_number(cell));
        let score = preview(text, delimiter)?.0.iter().filter(is_data).count();
        // A title may hold a number too, so one row more decides nothing.
        if score > best.0 + best.0.min(1) + best.0 / 4 {
            best = (score, delimiter);
        }
    }
    Ok(best.1)
}

pub fn find(text: &mut Text<'_>) -> Result<Layout> {
    let delimiter = delimiter(text)?;
    let (rows, is_whole) = preview(text, delimiter)?;
    let headed = (1..rows.len()).find_map(|data| {
        let header = &rows[data - 1];
        Some((data, named_square(header, &rows[data..]).or_else(|| named_edges(header))?))
    });
    let (data, shape) = match headed {
        Some(found) => found,
        None => without_known_header(text, &rows, is_whole)?,
    };
    let is_plain = |row: &ByteRecord, columns: &[usize]| columns.iter().all(|&column| is_number(cell(row, column)));
    let is_numeric =
        matches!(&shape, Shape::Edges(edges) if rows[data..].iter().all(|row| is_plain(row, &edges.columns)));
    Ok(Layout { delimiter, start: rows[data].position().map_or(0, csv::Position::byte), shape, is_numeric })
}

/// A header of names above rows that mostly bear those names, in one column, and hold numbers.
fn named_square(header: &ByteRecord, body: &[ByteRecord]) -> Option<Shape> {
    let is_value = |cell: &[u8]| is_void(cell) || is_number(cell);
    let stands_out = |&(column, content): &(usize, &[u8])| !is_value(content) || cell(header, column).is_empty();
    filled(&body[0]).take(1).chain(filled(&body[0]).filter(stands_out).take(4)).find_map(|(corner, _)| {
        let headings = || filled(header).filter(|(column, _)| *column != corner);
        let headed: FxHashSet<_> = headings().map(|(_, name)| folded(name)).collect();
        let rows: FxHashSet<_> = body.iter().map(|row| folded(cell(row, corner))).collect();
        let is_note = |&(column, name): &(usize, &[u8])| {
            let mut cells = body.iter().map(|row| cell(row, column));
            !rows.contains(&folded(name)) && !cells.clone().all(is_void) && !cells.any(is_number)
        };
        let (notes, states): (Vec<_>, Vec<_>) = headings().partition(is_note);
        let fits = !is_number(cell(header, corner))
            && 2 * rows.intersection(&headed).count() >= body.len().max(2).min(2 * states.len())
            && 2 * states.iter().filter(|(column, _)| is_value(cell(&body[0], *column))).count() > states.len()
            && (states.len() > notes.len() || notes.is_empty());
        let (columns, names) = states.into_iter().map(|(column, name)| (column, name.to_vec())).unzip();
        let notes = notes.into_iter().map(|(column, _)| column).collect();
        fits.then_some(Shape::Square(Square { columns, names: Some(names), row_names: Some(corner), notes }))
    })
}

/// A name in the form in which a header and a row are compared.
pub fn folded(name: &[u8]) -> String {
    String::from_utf8_lossy(name).to_lowercase().replace('\u{a0}', " ")
}

/// The role that a heading names, and how sure that is: `Rate` beats `Rate (1/h)`, which beats
/// `Old rate`.
fn role(heading: &[u8]) -> Option<(usize, usize)> {
    let heading = String::from_utf8_lossy(heading).to_lowercase().replace("state", " ");
    let words: Vec<_> =
        heading.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).collect();
    words.iter().enumerate().find_map(|(place, word)| {
        let role = ROLES.iter().position(|names| names.contains(word) && (word.len() > 1 || words.len() == 1))?;
        let rank = ROLES[role].iter().position(|name| name == word)?;
        Some((role, 100 * place + 10 * usize::from(words.len() > 1) + rank))
    })
}

fn named_edges(header: &ByteRecord) -> Option<Shape> {
    if filled(header).any(|(_, heading)| is_number(heading)) {
        return None;
    }
    let column_of = |wanted| {
        let named = filled(header).filter_map(|(column, heading)| Some((role(heading)?, column)));
        named.filter(|((role, _), _)| *role == wanted).min().map(|(_, column)| column)
    };
    let columns = [column_of(0)?, column_of(1)?, column_of(2)?];
    let is_matrix_index = [&b"i"[..], b"row"].iter().any(|name| cell(header, columns[0]).eq_ignore_ascii_case(name));
    let start = filled(header).find_map(|(column, heading)| Some((column, Share::named(heading)?)));
    Some(Shape::Edges(Edges { columns, width: header.len(), is_directed: !is_matrix_index, start }))
}

fn without_known_header(text: &Text<'_>, rows: &[ByteRecord], is_whole: bool) -> Result<(usize, Shape)> {
    let numbers = |row: &ByteRecord| filled(row).filter(|(_, cell)| is_number(cell) || is_void(cell)).count();
    let is_numeric = |row: &ByteRecord| numbers(row) == filled(row).count();
    let is_data =
        |row: &ByteRecord| (row.len() > 1 && is_numeric(row)) || (numbers(row) > 0 && filled(row).count() >= 3);
    let unknown = || text.fault("expected columns headed from, to and rate, or a square table of rates");
    let data = rows.iter().position(is_data).ok_or_else(unknown)?;
    let body = &rows[data..];
    let mut used: Vec<_> = body.iter().flat_map(filled).map(|(column, _)| column).collect();
    used.sort_unstable();
    used.dedup();
    let header = rows[..data].last().filter(|header| used.iter().all(|&column| !cell(header, column).is_empty()));
    let all_numbers = body.iter().all(is_numeric);
    let is_index = |column: usize| body.iter().all(|row| whole_number(cell(row, column)).is_some());
    match used[..] {
        [a, b, _] if all_numbers && is_whole && body.len() == 3 && is_index(a) && is_index(b) => Err(text.fault(
            "three rows of three numbers are ambiguous; put from,to,rate above a list of edges, or name a square table's rows and columns",
        )),
        [a, b, c] if !all_numbers || (is_index(a) && is_index(b)) => {
            let mut columns = [a, b, c];
            let named = |wanted| columns.iter().position(|&column| header.and_then(|header| role(cell(header, column))).is_some_and(|(role, _)| role == wanted));
            let rate = named(2).or_else(|| columns.iter().rposition(|&column| is_number(cell(&body[0], column))));
            let (from, to) = (named(0).map(|place| columns[place]), named(1).map(|place| columns[place]));
            columns[rate.ok_or_else(unknown)?..].rotate_left(1);
            if from == Some(columns[1]) || to == Some(columns[0]) {
                columns.swap(0, 1);
            }
            if let Some(header) = header {
                let is_state = |name| body.iter().any(|row| columns[..2].iter().any(|&end| cell(row, end) == name));
                if columns[..2].iter().any(|&end| is_state(cell(header, end))) {
                    let rate = excerpt(cell(header, columns[2]));
                    return Err(text.fault(format!("the first edge has the rate {rate}, which is no number")));
                }
                let [from, to, rate] = columns.map(|column| excerpt(cell(header, column)));
                text.notice(format!("read {from} as the source, {to} as the target and {rate} as the rate"));
            }
            Ok((data, Shape::Edges(Edges { columns, width: c + 1, is_directed: false, start: None })))
        }
        _ if all_numbers => {
            let (columns, names) = match header.filter(|header| filled(header).count() > 1) {
                Some(header) => {
                    let (columns, names) = filled(header).map(|(column, name)| (column, name.to_vec())).unzip();
                    (columns, Some(names))
                }
                None => (unnamed_columns(body, &used, is_whole), None),
            };
            Ok((data, Shape::Square(Square { columns, names, row_names: None, notes: Vec::new() })))
        }
        _ => Err(unknown()),
    }
}

/// Empty columns at the edge of a table belong to it only if it would not be square without them.
fn unnamed_columns(body: &[ByteRecord], used: &[usize], is_whole: bool) -> Vec<usize> {
    let is_full = body.iter().all(|row| filled(row).count() == used.len());
    if is_full || (is_whole && used.len() == body.len()) { used.to_vec() } else { (0..body[0].len()).collect() }
}

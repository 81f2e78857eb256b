//! CSV files: a list of edges, or a square table.

use super::chain::{Batch, Chain, Names};
use super::line::{Decimals, excerpt, leading_integer};
use super::records::{Record, Records};
use super::roster::{Digest, Roster};
use super::shape::{self, Edges, Layout, Shape, Square, folded, is_void};
use super::text::{Cut, Piece, Text};
use crate::context::Context;
use crate::error::Result;
use crate::formats::cell::plain_text;
use rustc_hash::FxHashMap;
use std::borrow::Cow;
use std::ops::Range;
use std::path::Path;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, Ordering};

pub fn read(context: &Context, path: &Path) -> Result<Chain> {
    let mut text = Text::open(context, path)?;
    let Layout { delimiter, start, shape, is_numeric } = shape::find(&mut text)?;
    text.skip(start);
    let mut chain = Chain::bare(context, text.source.clone());
    match shape {
        Shape::Edges(edges) => {
            // A pipe cannot be read twice.
            if is_numeric && path.is_file() {
                if let Some(chain) = read_numbered_edges(context, &mut text, delimiter, edges)? {
                    return Ok(chain);
                }
                text = Text::open(context, path)?;
                text.preview()?;
                text.skip(start);
            }
            read_named_edges(&mut chain, &mut text, delimiter, edges)?;
        }
        Shape::Square(square) => read_square(&mut chain, Records::new(text, delimiter), square)?,
    }
    Ok(chain)
}

/// The quick way for edges between consecutive numbers, which needs no table of names.
/// It gives nothing if the file turns out to be of another kind.
fn read_numbered_edges(context: &Context, text: &mut Text<'_>, delimiter: u8, edges: Edges) -> Result<Option<Chain>> {
    let Edges { columns, width, is_directed, start } = edges;
    let mut chain = Chain { is_directed, ..Chain::bare(context, text.source.clone()) };
    let (largest, unsuitable) = ((1 << 20) + 16 * text.size(), AtomicBool::new(false));
    let parse = |piece: Piece<'_>, (batch, states): &mut (Batch, Vec<u64>)| {
        for line in piece.verbatim() {
            let mut wanted: [&[u8]; 3] = [b""; 3];
            let mut share = None;
            for (column, cell) in line.rest.split(|&byte| byte == delimiter).enumerate() {
                if let Some(role) = columns.iter().position(|&other| other == column) {
                    wanted[role] = cell.trim_ascii();
                } else if let Some((_, kind)) = start.filter(|start| start.0 == column && !cell.trim_ascii().is_empty())
                {
                    share = Some((kind, batch.decimals.parse(cell.trim_ascii(), line.number)));
                } else if cell.contains(&b'"') || (column >= width && !cell.trim_ascii().is_empty()) {
                    wanted = [b"\""; 3];
                    break;
                }
            }
            if wanted.iter().all(|cell| cell.is_empty()) {
                continue;
            }
            let state = |cell: &[u8]| {
                let (number, length) = leading_integer(cell)?;
                (length == cell.len() && (cell[0] != b'0' || length == 1) && number < largest).then_some(number)
            };
            let rate = batch.decimals.parse(wanted[2], line.number);
            let (Some(from), Some(to), Some(rate), None | Some((_, Some(_)))) =
                (state(wanted[0]), state(wanted[1]), rate, share)
            else {
                unsuitable.store(true, Ordering::Relaxed);
                return Err(line.expected("two states' numbers and a rate"));
            };
            if let Some((kind, Some(value))) = share {
                batch.start_in(from, kind, value);
            }
            states.extend([from, to]);
            batch.push(&line, from, to, rate)?;
        }
        Ok(())
    };
    let (mut seen, mut decimals) = (Vec::<u64>::new(), Decimals::default());
    let mut held = context.memory.reserve(0, "reading the file")?;
    let outcome = text.parse_pieces(Cut::AnyLine, &parse, &mut |(batch, states)| {
        decimals.merge(std::mem::take(&mut batch.decimals));
        chain.absorb(batch)?;
        held.resize(chain.states / 8, "reading the file")?;
        seen.resize(chain.states.div_ceil(64) as usize, 0);
        states.drain(..).for_each(|state| seen[(state / 64) as usize] |= 1 << (state % 64));
        Ok(())
    });
    if unsuitable.into_inner() {
        return Ok(None);
    }
    outcome.and_then(|()| decimals.check(&chain.source))?;
    let first = (0..chain.states).find(|state| seen[(state / 64) as usize] >> (state % 64) & 1 == 1).unwrap_or(0);
    if seen.iter().map(|word| u64::from(word.count_ones())).sum::<u64>() != chain.states - first {
        return Ok(None);
    }
    if first > 0 {
        chain.renumber(|state| state - first)?;
    }
    Ok(Some(Chain { states: chain.states - first, first_number: first, names: Names::Numbers, ..chain }))
}

/// Text pasted from a page often has no-break spaces.
fn tidied(cell: &str) -> Cow<'_, str> {
    let name = plain_text(cell.trim());
    if !name.is_ascii() && name.contains('\u{a0}') { name.replace('\u{a0}', " ").into() } else { name.into() }
}

fn name_in<'a>(record: &Record<'a>, column: usize) -> Result<Cow<'a, str>> {
    let name = tidied(record.line.text(record.cell(column))?);
    if name.is_empty() {
        Err(record.line.fault(format!("column {} lacks a state's name", column + 1)))
    } else {
        Ok(name)
    }
}

/// Edges whose ends are places in `mentions`, since names can be numbered only in the file's order.
#[derive(Default)]
struct NamedEdges {
    batch: Batch,
    /// Each name, as a part of `text`.
    mentions: Vec<(Digest, Range<usize>)>,
    text: String,
    /// Each name's place in the roster, if it had one when the piece was parsed.
    places: Vec<Option<u64>>,
}

impl NamedEdges {
    fn mention(&mut self, name: &str) -> u64 {
        self.mentions.push((Digest::of(name), self.text.len()..self.text.len() + name.len()));
        self.text += name;
        self.mentions.len() as u64 - 1
    }

    fn parse(&mut self, mut records: Records<'_>, Edges { columns, width, start, .. }: Edges) -> Result<()> {
        // Sources mostly repeat.
        let (mut source, mut from) = (Vec::new(), 0);
        while let Some(record) = records.next()? {
            let cells = columns.map(|column| record.cell(column));
            if cells.iter().all(|cell| cell.is_empty()) {
                continue;
            }
            if let Some(cell) = record.beyond(width) {
                let remedy = "quote any name or number that holds the delimiter";
                return Err(record.line.fault(format!("{} lies beyond the last column; {remedy}", excerpt(cell))));
            }
            if cells[0] != source || source.is_empty() {
                from = self.mention(&name_in(&record, columns[0])?);
                cells[0].clone_into(&mut source);
            }
            let to = self.mention(&name_in(&record, columns[1])?);
            let rate = record.number(cells[2], &mut self.batch.decimals)?;
            if let Some((column, kind)) = start.filter(|start| !record.cell(start.0).is_empty()) {
                let value = record.number(record.cell(column), &mut self.batch.decimals)?;
                self.batch.start_in(from, kind, value);
            }
            let is_loop = self.mentions[from as usize].0 == self.mentions[to as usize].0;
            self.batch.push(&record.line, from, if is_loop { from } else { to }, rate)?;
        }
        Ok(())
    }
}

fn read_named_edges(chain: &mut Chain, text: &mut Text<'_>, delimiter: u8, edges: Edges) -> Result<()> {
    chain.is_directed = edges.is_directed;
    let (roster, mut decimals) = (RwLock::new(Roster::new(&chain.context)?), Decimals::default());
    let parse = |piece: Piece<'_>, found: &mut NamedEdges| {
        found.parse(Records::of_piece(piece, delimiter), edges)?;
        // Most names are known by now, and so are looked up on all threads.
        let roster = roster.read().expect("no thread panicked");
        found.places.extend(found.mentions.iter().map(|&(digest, _)| roster.find(digest)));
        Ok(())
    };
    text.parse_pieces(Cut::OutsideQuotes, &parse, &mut |NamedEdges { batch, mentions, text, places }| {
        let mut roster = roster.write().expect("no thread panicked");
        let places = places.drain(..).zip(mentions.drain(..));
        let places =
            places.map(|(known, (digest, name))| known.map_or_else(|| roster.place_of(digest, &text[name]), Ok));
        batch.renumber(&places.collect::<Result<Vec<_>>>()?);
        drop(roster);
        text.clear();
        decimals.merge(std::mem::take(&mut batch.decimals));
        chain.absorb(batch)
    })?;
    decimals.check(&chain.source)?;
    roster.into_inner().expect("no thread panicked").hand_over(chain, true)
}

fn read_square(chain: &mut Chain, mut records: Records<'_>, square: Square) -> Result<()> {
    let Square { columns, names, row_names, notes } = square;
    let (mut roster, mut batch) = (Roster::new(&chain.context)?, Batch::default());
    // A row may differ from its column in letter case, unless two columns differ in nothing else.
    let mut by_letters = FxHashMap::default();
    for (place, name) in (0..).zip(names.iter().flatten()) {
        let name =
            tidied(str::from_utf8(name).map_err(|_| chain.fault("the header is not UTF-8; save the file as UTF-8"))?);
        if roster.place_of(Digest::of(&name), &name)? != place {
            return Err(chain.fault(format!("the header names \"{name}\" twice")));
        }
        by_letters.entry(folded(name.as_bytes())).and_modify(|place| *place = None).or_insert(Some(place));
    }
    let (states, mut count, mut spellings) = (columns.len(), 0, Vec::new());
    let mut has_row = vec![false; states];
    while let Some(record) = records.next()? {
        if record.filled().next().is_none() {
            continue;
        }
        let row = match row_names.map(|column| name_in(&record, column)).transpose()? {
            Some(name) => {
                let row = roster.find(Digest::of(&name)).or_else(|| *by_letters.get(&folded(name.as_bytes()))?);
                let row = row.ok_or_else(|| record.line.fault(format!("no column is headed \"{name}\"")))?;
                spellings.push((row, Box::from(name)));
                row
            }
            None if count < states => count as u64,
            None => return Err(record.line.fault(format!("a square table of {states} columns has no more rows"))),
        };
        if std::mem::replace(&mut has_row[row as usize], true) {
            return Err(record.line.fault(format!("\"{}\" has a row already", roster.names[row as usize])));
        }
        count += 1;
        for (column, cell) in record
            .filled()
            .filter(|&(column, cell)| Some(column) != row_names && !notes.contains(&column) && !is_void(cell))
        {
            let outside = |_| record.line.fault(format!("{} lies outside the table's {states} columns", excerpt(cell)));
            let (to, value) =
                (columns.binary_search(&column).map_err(outside)?, record.number(cell, &mut batch.decimals)?);
            batch.push(&record.line, row, to as u64, value)?;
        }
        chain.absorb(&mut batch)?;
    }
    if count < states {
        return Err(chain.fault(format!("the table has {states} columns but {count} rows, and must be square")));
    }
    batch.decimals.check(&chain.source)?;
    chain.states = states as u64;
    spellings.into_iter().for_each(|(row, name)| roster.names[row as usize] = name);
    if names.is_some() { roster.hand_over(chain, false) } else { Ok(()) }
}

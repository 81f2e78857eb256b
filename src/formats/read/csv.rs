//! CSV files: a list of edges, or a square table.

use super::chain::{Batch, Chain, Names};
use super::fields::Role;
use super::finish::NUMBER;
use super::line::{Decimals, excerpt, leading_integer};
use super::records::{Record, Records};
use super::shape::{self, Edges, Layout, Shape, Square, folded, is_void, whole_number};
use super::text::{Piece, Text};
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::formats::cell::plain_text;
use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::borrow::Cow;
use std::hash::BuildHasher;
use std::path::Path;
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
            read_named_edges(&mut chain, Records::new(text, delimiter), edges)?;
        }
        Shape::Square(square) => read_square(&mut chain, Records::new(text, delimiter), square)?,
    }
    Ok(chain)
}

/// The quick way for edges between consecutive numbers, which needs no table of names.
/// It gives nothing if the file turns out to be of another kind.
fn read_numbered_edges(context: &Context, text: &mut Text<'_>, delimiter: u8, edges: Edges) -> Result<Option<Chain>> {
    let Edges { columns, width, is_directed } = edges;
    let mut chain = Chain { is_directed, ..Chain::bare(context, text.source.clone()) };
    let (largest, unsuitable) = ((1 << 20) + 16 * text.size(), AtomicBool::new(false));
    let parse = |piece: Piece<'_>, (batch, states): &mut (Batch, Vec<u64>)| {
        for line in piece.verbatim() {
            let mut wanted: [&[u8]; 3] = [b""; 3];
            for (column, cell) in line.rest.split(|&byte| byte == delimiter).enumerate() {
                if let Some(role) = columns.iter().position(|&other| other == column) {
                    wanted[role] = cell.trim_ascii();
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
            let (Some(from), Some(to), Some(rate)) = (state(wanted[0]), state(wanted[1]), rate) else {
                unsuitable.store(true, Ordering::Relaxed);
                return Err(line.expected("two states' numbers and a rate"));
            };
            states.extend([from, to]);
            batch.push(&line, from, to, rate)?;
        }
        Ok(())
    };
    let (mut seen, mut decimals) = (Vec::<u64>::new(), Decimals::default());
    let mut held = context.memory.reserve(0, "reading the file")?;
    let outcome = text.parse_pieces(b"", &parse, &mut |(batch, states)| {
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

/// Numbers names in the order of their first appearance.
struct Roster {
    names: Vec<Box<str>>,
    places: HashTable<usize>,
    bytes: u64,
    held: Reservation,
}

impl Roster {
    fn new(context: &Context) -> Result<Self> {
        Ok(Self { names: Vec::new(), places: HashTable::new(), bytes: 0, held: context.memory.reserve(0, "names")? })
    }

    fn find(&self, name: &str) -> Option<u64> {
        self.places.find(FxBuildHasher.hash_one(name), |&place| *self.names[place] == *name).map(|&place| place as u64)
    }

    fn place_of(&mut self, name: &str) -> Result<u64> {
        if let Some(place) = self.find(name) {
            return Ok(place);
        }
        // Its text, the allocator's share, and its entries in both tables while they grow.
        self.bytes += name.len() as u64 + 80;
        self.held.resize(self.bytes, "holding the states' names (numbers would need none)")?;
        let Self { names, places, .. } = self;
        places
            .insert_unique(FxBuildHasher.hash_one(name), names.len(), |&place| FxBuildHasher.hash_one(&*names[place]));
        names.push(name.into());
        Ok(names.len() as u64 - 1)
    }

    /// Names that are all different whole numbers also give the variable `state` its values.
    /// With `sort`, the states then take their order.
    fn hand_over(mut self, chain: &mut Chain, sort: bool) -> Result<()> {
        chain.states = self.names.len() as u64;
        let numbers: Option<Vec<_>> = self.names.iter().map(|name| whole_number(name.as_bytes())).collect();
        if let Some(mut numbers) = numbers {
            let mut order: Vec<_> = (0..numbers.len()).collect();
            order.sort_unstable_by_key(|&place| numbers[place]);
            if let Some(pair) = order.windows(2).find(|pair| numbers[pair[0]] == numbers[pair[1]]) {
                let [a, b] = [0, 1].map(|side| &self.names[pair[side]]);
                return Err(
                    chain.fault(format!("it is ambiguous whether `{a}` and `{b}` are one state; write them alike"))
                );
            }
            if sort {
                let mut new_of_old = vec![0; order.len()];
                order.iter().zip(0..).for_each(|(&old, new)| new_of_old[old] = new);
                chain.renumber(|state| new_of_old[state as usize])?;
                self.names = order.iter().map(|&old| std::mem::take(&mut self.names[old])).collect();
                numbers.sort_unstable();
            }
            let field = chain.fields.declare(Role::Variable, NUMBER)?;
            (0..).zip(numbers).try_for_each(|(state, number)| chain.fields.set(field, state, number as f64))?;
        }
        chain.names = Names::Text { names: self.names, _held: self.held };
        Ok(())
    }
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

fn read_named_edges(chain: &mut Chain, mut records: Records<'_>, edges: Edges) -> Result<()> {
    let Edges { columns, width, is_directed } = edges;
    chain.is_directed = is_directed;
    let (mut roster, mut batch) = (Roster::new(&chain.context)?, Batch::default());
    while let Some(record) = records.next()? {
        if columns.iter().all(|&column| record.cell(column).is_empty()) {
            continue;
        }
        if let Some((_, cell)) = record.filled().find(|&(column, _)| column >= width) {
            let remedy = "quote any name or number that holds the delimiter";
            return Err(record.line.fault(format!("{} lies beyond the last column; {remedy}", excerpt(cell))));
        }
        let from = roster.place_of(&name_in(&record, columns[0])?)?;
        let to = roster.place_of(&name_in(&record, columns[1])?)?;
        let rate = record.number(record.cell(columns[2]), &mut batch.decimals)?;
        batch.push(&record.line, from, to, rate)?;
        chain.absorb(&mut batch)?;
    }
    batch.decimals.check(&chain.source)?;
    roster.hand_over(chain, true)
}

fn read_square(chain: &mut Chain, mut records: Records<'_>, square: Square) -> Result<()> {
    let Square { columns, names, row_names, notes } = square;
    let (mut roster, mut batch) = (Roster::new(&chain.context)?, Batch::default());
    // A row may differ from its column in letter case, unless two columns differ in nothing else.
    let mut by_letters = FxHashMap::default();
    for (place, name) in (0..).zip(names.iter().flatten()) {
        let name =
            tidied(str::from_utf8(name).map_err(|_| chain.fault("the header is not UTF-8; save the file as UTF-8"))?);
        if roster.place_of(&name)? != place {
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
                let row = roster.find(&name).or_else(|| *by_letters.get(&folded(name.as_bytes()))?);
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

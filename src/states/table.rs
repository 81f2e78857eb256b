//! The states of an imported matrix, described by a table with one row for each.

use super::{Blob, HeldBlob, SavedStates, Spill, States, StatesKind};
use crate::context::Context;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// Rows are stored in blocks of this many, and field by field within a block.
const BLOCK: u64 = 4096;

/// How a field's values are stored.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Coding {
    /// Not at all: the value is the state's index plus this.
    Index(u64),
    Byte,
    Short,
    Word,
    Double,
}

impl Coding {
    /// The narrowest coding for integers from `low` to `high`.
    pub fn for_integers(low: f64, high: f64) -> Self {
        match (-low - 1.0).max(high) as u64 {
            0..0x80 => Self::Byte,
            0x80..0x8000 => Self::Short,
            0x8000..0x8000_0000 => Self::Word,
            _ => Self::Double,
        }
    }

    fn bytes(self) -> u64 {
        match self {
            Self::Index(_) => 0,
            Self::Byte => 1,
            Self::Short => 2,
            Self::Word => 4,
            Self::Double => 8,
        }
    }
}

/// What the input calls its states.
pub enum Naming<'a> {
    Nothing,
    /// Consecutive numbers from this one on, in the input's order.
    Numbers(u64),
    /// Text, by index in the store's order.
    Text(&'a dyn Fn(u64) -> &'a str),
}

#[derive(Serialize, Deserialize)]
struct Layout {
    codings: Vec<Coding>,
    numbered_from: Option<u64>,
}

pub struct Table {
    count: u64,
    layout: Layout,
    /// Where each field starts within a row, and lastly the row's size.
    starts: Vec<u64>,
    cells: HeldBlob,
    /// The store's index for each of the input's; empty if they agree.
    order: HeldBlob,
    /// Where each state's name starts in `names`, and lastly their end; empty if they have none.
    name_starts: HeldBlob,
    names: HeldBlob,
}

/// Some consecutive rows of a table being made. Every cell starts at zero.
pub struct Block<'a> {
    pub states: Range<u64>,
    codings: &'a [Coding],
    starts: &'a [u64],
    bytes: &'a mut [u8],
}

impl Block<'_> {
    fn cell(&mut self, field: usize, state: u64) -> &mut [u8] {
        let size = self.codings[field].bytes();
        let start = self.starts[field] * (self.states.end - self.states.start) + (state - self.states.start) * size;
        &mut self.bytes[start as usize..][..size as usize]
    }

    pub fn set(&mut self, field: usize, state: u64, value: f64) {
        let coding = self.codings[field];
        let bytes = if coding == Coding::Double { value.to_le_bytes() } else { (value as i64).to_le_bytes() };
        self.cell(field, state).copy_from_slice(&bytes[..coding.bytes() as usize]);
    }

    /// Adds to a field of doubles.
    pub fn add(&mut self, field: usize, state: u64, value: f64) {
        let before = f64::from_bits(u64::from_le(bytemuck::pod_read_unaligned(self.cell(field, state))));
        self.set(field, state, before + value);
    }
}

fn field_starts(codings: &[Coding]) -> Vec<u64> {
    let mut starts = vec![0];
    for (field, coding) in codings.iter().enumerate() {
        starts.push(starts[field] + coding.bytes());
    }
    starts
}

fn damaged() -> Error {
    Error::Input("the table of states is damaged".into())
}

impl Table {
    /// `order` gives the store's index for each of the input's, and is empty if they agree.
    pub fn build(
        context: &Context,
        count: u64,
        codings: Vec<Coding>,
        order: &[u32],
        naming: Naming<'_>,
        fill: &mut dyn FnMut(&mut Block<'_>) -> Result<()>,
    ) -> Result<Self> {
        let starts = field_starts(&codings);
        let row = starts[codings.len()];
        let _held = context.memory.reserve(2 * row * BLOCK.min(count), "the table of states")?;
        let [mut cells, mut indices, mut name_starts, mut names] = std::array::from_fn(|_| Spill::new(context));
        let mut bytes = Vec::new();
        for first in (0..count).step_by(BLOCK as usize).take_while(|_| row > 0) {
            context.keep_going()?;
            let states = first..count.min(first + BLOCK);
            bytes.clear();
            bytes.resize((row * (states.end - first)) as usize, 0);
            fill(&mut Block { states, codings: &codings, starts: &starts, bytes: &mut bytes })?;
            cells.write(&bytes)?;
        }
        for &index in order {
            indices.write(&u64::from(index).to_le_bytes())?;
        }
        if let Naming::Text(name_of) = naming {
            name_starts.write(&[0; 8])?;
            for state in 0..count {
                names.write(name_of(state).as_bytes())?;
                name_starts.write(&names.length().to_le_bytes())?;
            }
        }
        let numbered_from = if let Naming::Numbers(first) = naming { Some(first) } else { None };
        Ok(Self {
            count,
            layout: Layout { codings, numbered_from },
            starts,
            cells: cells.finish()?,
            order: indices.finish()?,
            name_starts: name_starts.finish()?,
            names: names.finish()?,
        })
    }

    /// Rebuilds a table of `count` states and at least `fields` fields from untrusted bytes.
    pub fn load(blobs: Vec<Blob>, count: u64, fields: usize) -> Result<Self> {
        let [layout, cells, order, name_starts, names] = <[Blob; 5]>::try_from(blobs).map_err(|_| damaged())?;
        let layout: Layout = postcard::from_bytes(&layout.to_vec()?).map_err(|_| damaged())?;
        let starts = field_starts(&layout.codings);
        let holds = |blob: &Blob, rows: u64, size: u64| rows.checked_mul(size) == Some(blob.length());
        let sound = layout.codings.len() >= fields
            && holds(&cells, count, starts[layout.codings.len()])
            && (order.length() == 0 || holds(&order, count, 8))
            && (name_starts.length() == 0 || holds(&name_starts, count.saturating_add(1), 8));
        let [cells, order, name_starts, names] = [cells, order, name_starts, names].map(HeldBlob::from);
        sound.then_some(Self { count, layout, starts, cells, order, name_starts, names }).ok_or_else(damaged)
    }

    /// Calls `visit` with each name of these states until it returns true, and returns that state.
    fn find_name(&self, states: Range<u64>, visit: &mut dyn FnMut(&[u8]) -> bool) -> Result<Option<u64>> {
        let mut starts = vec![0; (states.end - states.start) as usize + 1];
        read_words(&self.name_starts.blob, states.start, &mut starts)?;
        let (first, end) = (starts[0], starts[starts.len() - 1]);
        if !starts.is_sorted() || end > self.names.blob.length() {
            return Err(damaged());
        }
        let mut text = vec![0; (end - first) as usize];
        self.names.blob.read_at(first, &mut text)?;
        let mut names = starts.windows(2).map(|pair| &text[(pair[0] - first) as usize..(pair[1] - first) as usize]);
        Ok(states.zip(&mut names).find(|(_, name)| visit(name)).map(|(state, _)| state))
    }
}

fn read_words(blob: &Blob, first: u64, out: &mut [u64]) -> Result<()> {
    blob.read_at(first * 8, bytemuck::cast_slice_mut(out))?;
    out.iter_mut().for_each(|word| *word = u64::from_le(*word));
    Ok(())
}

fn decode<const SIZE: usize>(bytes: &[u8], out: &mut [f64], value: impl Fn([u8; SIZE]) -> f64) {
    out.iter_mut().zip(bytes.as_chunks().0).for_each(|(out, bytes)| *out = value(*bytes));
}

impl States for Table {
    fn fill(&self, field: usize, mut first: u64, mut out: &mut [f64]) -> Result<()> {
        let coding = *self.layout.codings.get(field).ok_or_else(damaged)?;
        let mut bytes = Vec::new();
        while !out.is_empty() {
            let block = first / BLOCK * BLOCK;
            let rows = BLOCK.min(self.count.saturating_sub(block));
            let (part, rest) = out.split_at_mut(out.len().min((block + BLOCK - first) as usize));
            let start = block * self.starts[self.starts.len() - 1] + rows * self.starts[field];
            bytes.resize(part.len() * coding.bytes() as usize, 0);
            self.cells.blob.read_at(start + (first - block) * coding.bytes(), &mut bytes)?;
            match coding {
                Coding::Index(base) => {
                    part.iter_mut().zip(first..).for_each(|(out, state)| *out = state as f64 + base as f64);
                }
                Coding::Byte => decode(&bytes, part, |bytes| i8::from_le_bytes(bytes).into()),
                Coding::Short => decode(&bytes, part, |bytes| i16::from_le_bytes(bytes).into()),
                Coding::Word => decode(&bytes, part, |bytes| i32::from_le_bytes(bytes).into()),
                Coding::Double => decode(&bytes, part, f64::from_le_bytes),
            }
            first += part.len() as u64;
            out = rest;
        }
        Ok(())
    }

    fn name(&self, state: u64) -> Result<Option<String>> {
        let mut found = None;
        if self.name_starts.blob.length() > 0 {
            self.find_name(state..state + 1, &mut |name| {
                found = Some(String::from_utf8_lossy(name).into_owned());
                true
            })?;
        }
        Ok(found)
    }

    fn named(&self, name: &str) -> Result<Option<u64>> {
        if let Some(first) = self.layout.numbered_from {
            let position = name.parse::<u64>().ok().and_then(|number| number.checked_sub(first));
            let Some(position) = position.filter(|&position| position < self.count) else { return Ok(None) };
            let mut state = [0];
            return self.in_user_order(position, &mut state).map(|()| Some(state[0]));
        }
        for first in (0..self.count).step_by(BLOCK as usize).take_while(|_| self.name_starts.blob.length() > 0) {
            let found = self.find_name(first..self.count.min(first + BLOCK), &mut |other| other == name.as_bytes())?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    fn in_user_order(&self, first: u64, out: &mut [u64]) -> Result<()> {
        if self.order.blob.length() == 0 {
            out.iter_mut().zip(first..).for_each(|(out, state)| *out = state);
            return Ok(());
        }
        read_words(&self.order.blob, first, out)?;
        if out.iter().all(|&state| state < self.count) { Ok(()) } else { Err(damaged()) }
    }

    fn save(&self) -> Result<SavedStates> {
        let mut blobs = vec![postcard::to_stdvec(&self.layout).map_err(|_| damaged())?.into()];
        blobs.extend([&self.cells, &self.order, &self.name_starts, &self.names].map(|held| held.blob.clone()));
        Ok(SavedStates { kind: StatesKind::Table, blobs })
    }
}

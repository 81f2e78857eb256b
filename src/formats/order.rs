//! From the store's order of the states to the user's, in which files list them.
//!
//! Neighbours in one order may lie far apart in the other, and a lone state is slow to look up. So where the
//! orders differ, all is worked out in the store's, and then sorted.

use super::packed;
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::rows::{Cursor, Entry, Sorted, Spool};
use crate::states::{Evaluated, StateFunction};
use crate::store::Store;
use std::ops::Range;

/// The most states that are evaluated together. Columns that lay a power of two apart would crowd the cache.
const BATCH: usize = 1000;
/// The most values in a batch, however many fields there are.
const MOST_VALUES: usize = 1 << 17;

pub(super) fn batches(states: Range<u64>) -> impl Iterator<Item = Range<u64>> {
    states.clone().step_by(BATCH).map(move |first| first..states.end.min(first + BATCH as u64))
}

/// The runs of consecutive states in a list.
pub fn stretches(states: &[u64]) -> impl Iterator<Item = Range<u64>> {
    states.chunk_by(|state, next| state + 1 == *next).map(|run| run[0]..run[0] + run.len() as u64)
}

/// Calls `visit(position, index)` for each state, in the user's order.
pub(super) fn for_each_position(store: &Store, visit: &mut dyn FnMut(u64, u64) -> Result<()>) -> Result<()> {
    batches(0..store.matrix.states()).try_for_each(|positions| {
        let mut indices = vec![0; (positions.end - positions.start) as usize];
        store.states.in_user_order(positions.start, &mut indices)?;
        positions.zip(indices).try_for_each(|(position, index)| visit(position, index))
    })
}

/// The user's position for each index of the store, unless they are the same.
pub struct Positions(Option<Sorted>);

/// Looks up positions. It is quick for ascending indices.
pub(super) struct Placer<'a>(Option<Cursor<'a>>);

impl Positions {
    pub fn new(context: &Context, store: &Store) -> Result<Self> {
        let mut positions = None;
        for_each_position(store, &mut |position, index| {
            if positions.is_none() && position != index {
                let earlier = positions.insert(Spool::new(context));
                (0..position).try_for_each(|same| earlier.push(Entry { from: same, to: same, rate: 0.0 }))?;
            }
            positions.as_mut().map_or(Ok(()), |all| all.push(Entry { from: position, to: index, rate: 0.0 }))
        })?;
        positions.map(|positions| Sorted::new(context, positions, store.matrix.states())).transpose().map(Self)
    }

    pub(super) fn are_indices(&self) -> bool {
        self.0.is_none()
    }

    pub(super) fn placer(&self, context: &Context) -> Result<Placer<'_>> {
        self.0.as_ref().map(|positions| positions.cursor(context)).transpose().map(Placer)
    }
}

impl Placer<'_> {
    #[inline]
    pub fn position(&mut self, index: u64) -> Result<u64> {
        match self.0.as_mut().map(|cursor| cursor.items(index)).transpose()? {
            None => Ok(index),
            Some([only]) => Ok(only.from),
            Some(_) => Err(Error::Input("the store's order of states is damaged".into())),
        }
    }
}

/// Some functions of the state, the *fields*, to be read state by state in the user's order.
pub struct Valuations<'a> {
    context: &'a Context,
    states: u64,
    fields: Vec<Evaluated<'a>>,
    sorted: Option<Sorted>,
}

impl<'a> Valuations<'a> {
    /// Each field has a name for errors.
    pub fn new(context: &'a Context, store: &'a Store, positions: &Positions, fields: &[(&str, Expr)]) -> Result<Self> {
        let evaluated = |(name, value): &(&str, Expr)| {
            Evaluated::new(value, &*store.states).described(format!("\"{name}\""), &store.vocabulary.variables)
        };
        let fields = fields.iter().map(evaluated).collect();
        let mut valuations = Self { context, states: store.matrix.states(), fields, sorted: None };
        if positions.are_indices() || valuations.fields.is_empty() {
            return Ok(valuations);
        }
        let mut entries = Spool::new(context);
        let (mut unsorted, mut placer) = (valuations.reader(0..valuations.fields.len())?, positions.placer(context)?);
        for index in 0..valuations.states {
            packed::push(&mut entries, placer.position(index)?, 0, unsorted.row(index)?)?;
        }
        drop((unsorted, placer));
        valuations.sorted = Some(Sorted::new(context, entries, valuations.states)?);
        Ok(valuations)
    }

    /// Only the `wanted` fields of its rows need be right.
    pub fn reader(&self, wanted: Range<usize>) -> Result<Reader<'_>> {
        let cursor = self.sorted.as_ref().filter(|_| !wanted.is_empty());
        let cursor = cursor.map(|sorted| sorted.cursor(self.context)).transpose()?;
        let batch = (MOST_VALUES / wanted.len().max(1)).clamp(1, BATCH.min(self.states as usize));
        let values = if cursor.is_some() { 0 } else { batch * wanted.len() };
        let held = self.context.memory.reserve(8 * values as u64, "listing the states")?;
        let (row, columns) = (vec![0.0; self.fields.len()], vec![0.0; values]);
        Ok(Reader { valuations: self, wanted, cursor, row, batch, loaded: 0..0, columns, _held: held })
    }
}

pub struct Reader<'a> {
    valuations: &'a Valuations<'a>,
    wanted: Range<usize>,
    cursor: Option<Cursor<'a>>,
    row: Vec<f64>,
    /// With no cursor: the length of a column, the states in `columns`, and their values field by field.
    batch: usize,
    loaded: Range<u64>,
    columns: Vec<f64>,
    _held: Reservation,
}

impl Reader<'_> {
    /// The fields of the state at a position. It is quick for ascending positions.
    #[inline]
    pub fn row(&mut self, position: u64) -> Result<&[f64]> {
        if let Some(cursor) = &mut self.cursor {
            self.row.fill(0.0);
            for item in cursor.items(position)? {
                packed::unpack(item.from, item.rate, |field, value| self.row[field] = value);
            }
            return Ok(&self.row);
        }
        if !self.loaded.contains(&position) {
            self.load(position)?;
        }
        let values = self.columns.iter().skip((position - self.loaded.start) as usize).step_by(self.batch);
        self.row[self.wanted.clone()].iter_mut().zip(values).for_each(|(cell, value)| *cell = *value);
        Ok(&self.row)
    }

    fn load(&mut self, first: u64) -> Result<()> {
        let Valuations { context, states, fields, .. } = self.valuations;
        context.check_cancelled()?;
        self.loaded = first..(first + self.batch as u64).min(*states);
        let length = (self.loaded.end - first) as usize;
        let mut columns = fields[self.wanted.clone()].iter().zip(self.columns.chunks_mut(self.batch));
        columns.try_for_each(|(field, column)| field.fill(first, &mut column[..length]))
    }
}

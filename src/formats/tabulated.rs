//! A table in place of a decision diagram, for reading thousands of variables.
//!
//! To read one variable, a diagram walks down to its level, however few states are wanted. Reading them all
//! would take the square of their number, where one walk for each state does.

use super::order::for_each_position;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::states::{Coding, Naming, Table};
use crate::store::Store;
use std::borrow::Cow;
use std::sync::Arc;

const MANY_FIELDS: usize = 2048;

/// The same chain, for reading so many `fields`. It stays as it is if they are few or the memory is short.
pub fn tabulated<'a>(context: &Context, store: &'a Store, fields: usize) -> Result<Cow<'a, Store>> {
    let is_wide = fields.min(store.vocabulary.variables.len()) >= MANY_FIELDS;
    let suits = |_: &Vec<i32>| u32::try_from(store.matrix.states()).is_ok();
    match is_wide.then(|| store.states.row(0)).flatten().filter(suits).map(|row| table(context, store, row.len())) {
        None | Some(Err(Error::Resources(_))) => Ok(Cow::Borrowed(store)),
        Some(table) => Ok(Cow::Owned(Store { states: Arc::new(table?), ..store.clone() })),
    }
}

fn table(context: &Context, store: &Store, width: usize) -> Result<Table> {
    let count = store.matrix.states();
    let _held = context.memory.reserve(4 * count, "the order of the states")?;
    let mut order = Vec::with_capacity(count as usize);
    for_each_position(store, &mut |_, index| {
        order.push(index as u32);
        context.check_cancelled()
    })?;
    let coding = |field: usize| match store.vocabulary.variables.get(field) {
        Some(variable) => Coding::for_integers(variable.range.0 as f64, variable.range.1 as f64),
        None => Coding::Word,
    };
    Table::build(context, count, (0..width).map(coding).collect(), &order, Naming::Nothing, &mut |block| {
        block.states.clone().try_for_each(|state| {
            // The cells start at zero, and those of one state lie far apart.
            let values = store.states.row(state).into_iter().flatten().enumerate();
            values.filter(|&(_, value)| value != 0).for_each(|(field, value)| block.set(field, state, value.into()));
            context.keep_going()
        })
    })
}

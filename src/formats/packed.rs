//! Values of a state's fields as entries to sort by state. Most are small whole numbers, and eight of those share one.

use crate::error::Result;
use crate::rows::{Entry, Spool};

/// Set in `from`, beside the first field, it says that `rate` holds eight bytes.
const BYTES: u64 = 1 << 62;

/// Adds the values other than zero of the fields from `first` on. An entry's `from` is otherwise its one field.
#[inline]
pub fn push(entries: &mut Spool, state: u64, first: usize, values: &[f64]) -> Result<()> {
    for (values, first) in values.chunks(8).zip((first as u64..).step_by(8)) {
        let (mut bytes, mut fit) = ([0; 8], true);
        for (byte, &value) in bytes.iter_mut().zip(values) {
            *byte = value as u8;
            fit &= f64::from(*byte) == value;
        }
        if !fit {
            let mut given = (first..).zip(values).filter(|(_, value)| **value != 0.0);
            given.try_for_each(|(field, &value)| entries.push(Entry { from: field, to: state, rate: value }))?;
        } else if bytes != [0; 8] {
            entries.push(Entry { from: BYTES | first, to: state, rate: f64::from_le_bytes(bytes) })?;
        }
    }
    Ok(())
}

/// Visits the fields of an entry with their values, which are not zero.
#[inline]
pub fn unpack(from: u64, rate: f64, mut visit: impl FnMut(usize, f64)) {
    if from & BYTES == 0 {
        return visit(from as usize, rate);
    }
    let given = ((from ^ BYTES) as usize..).zip(rate.to_le_bytes()).filter(|(_, byte)| *byte != 0);
    given.for_each(|(field, byte)| visit(field, byte.into()));
}

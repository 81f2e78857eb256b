//! Values of a state's fields as entries to sort by state. Most are small whole numbers, and many of those share one.

use crate::error::Result;
use crate::rows::{Entry, Spool};

/// Set in `from`, beside the first field, they say that `rate` holds eight bytes, or up to 64 bits.
const BYTES: u64 = 1 << 62;
const BITS: u64 = 1 << 61;

/// Adds the values other than zero of the fields from `first` on. An entry's `from` is otherwise its one field.
#[inline]
pub fn push(entries: &mut Spool, state: u64, first: usize, mut values: &[f64]) -> Result<()> {
    let mut first = first as u64;
    while !values.is_empty() {
        let (form, word, length) = match leading(values, 1) {
            (word, length @ 9..) => (BITS, word, length),
            _ => match leading(values, 8) {
                (_, 0) => (0, values[0].to_bits(), 1),
                (word, length) => (BYTES, word, length),
            },
        };
        if word != 0 {
            entries.push(Entry { from: form | first, to: state, rate: f64::from_bits(word) })?;
        }
        (first, values) = (first + length as u64, &values[length..]);
    }
    Ok(())
}

/// The first values that fit in so many bits each, as one word, and their number.
#[inline(always)]
fn leading(values: &[f64], bits: usize) -> (u64, usize) {
    let (mut word, mut length) = (0, 0);
    for &value in values.iter().take(64 / bits) {
        let digit = value as u8 & (u8::MAX >> (8 - bits));
        if f64::from(digit) != value {
            break;
        }
        word |= u64::from(digit) << (length * bits);
        length += 1;
    }
    (word, length)
}

/// Visits the fields of an entry with their values, which are not zero.
#[inline]
pub fn unpack(from: u64, rate: f64, mut visit: impl FnMut(usize, f64)) {
    let (first, mut word) = ((from & !(BYTES | BITS)) as usize, rate.to_bits());
    if from & BITS != 0 {
        while word != 0 {
            visit(first + word.trailing_zeros() as usize, 1.0);
            word &= word - 1;
        }
    } else if from & BYTES != 0 {
        let given = (first..).zip(word.to_le_bytes()).filter(|(_, byte)| *byte != 0);
        given.for_each(|(field, byte)| visit(field, byte.into()));
    } else {
        visit(first, rate);
    }
}

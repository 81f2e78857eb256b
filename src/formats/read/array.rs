//! Arrays of numbers from binary files, set aside so that several can be read side by side.

use crate::context::Context;
use crate::error::{AtPath, Error, Result};
use crate::formats::npy::Header;
use crate::states::{Blob, HeldBlob, Spill};
use std::io::Read;

/// Values decoded at a time.
const BATCH: u64 = 2048;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Real,
    Signed,
    Unsigned,
    /// A signed numerator, then an unsigned denominator.
    Rational,
}

/// The type of an array's values.
#[derive(Clone, Copy)]
pub struct Element {
    decode: fn(&[u8], &mut Vec<f64>),
    pub bytes: u64,
    big_endian: bool,
}

macro_rules! decoder {
    ($type:ty) => {
        |bytes, out| out.extend(bytes.as_chunks().0.iter().map(|value| <$type>::from_le_bytes(*value) as f64))
    };
}

impl Element {
    pub const INDEX: Self = Self { decode: decoder!(u64), bytes: 8, big_endian: false };
    pub const BYTE: Self = Self { decode: decoder!(u8), bytes: 1, big_endian: false };

    pub fn new(kind: Kind, bytes: u64) -> Option<Self> {
        let decode: fn(&[u8], &mut Vec<f64>) = match (kind, bytes) {
            (Kind::Real, 4) => decoder!(f32),
            (Kind::Real, 8) => decoder!(f64),
            (Kind::Signed, 1) => decoder!(i8),
            (Kind::Signed, 2) => decoder!(i16),
            (Kind::Signed, 4) => decoder!(i32),
            (Kind::Signed, 8) => decoder!(i64),
            (Kind::Unsigned, 1) => return Some(Self::BYTE),
            (Kind::Unsigned, 2) => decoder!(u16),
            (Kind::Unsigned, 4) => decoder!(u32),
            (Kind::Unsigned, 8) => return Some(Self::INDEX),
            (Kind::Rational, 16) => |bytes, out| {
                let pairs = bytes.as_chunks::<8>().0.chunks(2);
                out.extend(pairs.map(|pair| i64::from_le_bytes(pair[0]) as f64 / u64::from_le_bytes(pair[1]) as f64));
            },
            _ => return None,
        };
        Some(Self { decode, bytes, big_endian: false })
    }

    /// From NumPy's code for it. Text is read as its bytes.
    fn of_numpy(code: &str) -> Option<Self> {
        let kind = match code.as_bytes().get(1)? {
            b'f' => Kind::Real,
            b'i' => Kind::Signed,
            b'u' | b'b' => Kind::Unsigned,
            b'S' | b'U' => return Some(Self::BYTE),
            _ => return None,
        };
        Some(Self { big_endian: code.starts_with('>'), ..Self::new(kind, code.get(2..)?.parse().ok()?)? })
    }
}

pub struct Array {
    /// What messages call it.
    pub source: String,
    bytes: HeldBlob,
    element: Element,
    pub length: u64,
}

impl Array {
    /// All that is left of `input`.
    pub fn read(context: &Context, source: &str, input: &mut dyn Read, element: Element) -> Result<Self> {
        let (mut spill, mut piece) = (Spill::new(context), Vec::new());
        while (&mut *input).take(1 << 16).read_to_end(&mut piece).at(source)? > 0 {
            context.keep_going()?;
            spill.write(&piece)?;
            piece.clear();
        }
        Ok(Self { source: source.into(), length: spill.length() / element.bytes, bytes: spill.finish()?, element })
    }

    pub fn read_npy(context: &Context, source: &str, input: &mut dyn Read) -> Result<(Header, Self)> {
        let header = Header::read(input).at(source)?;
        let element = Element::of_numpy(&header.element).ok_or_else(|| {
            Error::Input(format!("{source}: its type `{}` is not for rates; convert it to float64", header.element))
        })?;
        let array = Self::read(context, source, input, element)?;
        let count = header.shape.iter().fold(1u64, |count, &length| count.saturating_mul(length));
        if !header.element.contains(['S', 'U']) {
            array.check_length(count)?;
        }
        Ok((header, array))
    }

    /// The same bytes as another type.
    pub fn retyped(self, element: Element) -> Self {
        Self { element, length: self.bytes.blob.length() / element.bytes, ..self }
    }

    pub fn fault(&self, cause: impl std::fmt::Display) -> Error {
        Error::Input(format!("{}: {cause}", self.source))
    }

    pub fn check_length(&self, count: u64) -> Result<()> {
        if self.length == count {
            Ok(())
        } else {
            Err(self.fault(format!("it has {} values where {count} are needed", self.length)))
        }
    }

    pub fn blob(&self) -> &Blob {
        &self.bytes.blob
    }

    pub fn values(&self) -> Values<'_> {
        self.values_from(0)
    }

    pub fn values_from(&self, first: u64) -> Values<'_> {
        Values { array: self, unread: first, bytes: Vec::new(), batch: Vec::new(), place: 0 }
    }
}

/// Reads an array from start to end. Indices come as doubles too, which hold any that can be right.
pub struct Values<'a> {
    array: &'a Array,
    unread: u64,
    bytes: Vec<u8>,
    batch: Vec<f64>,
    place: usize,
}

impl Values<'_> {
    #[inline]
    pub fn next(&mut self) -> Result<f64> {
        if self.place == self.batch.len() {
            self.refill()?;
        }
        self.place += 1;
        Ok(self.batch[self.place - 1])
    }

    #[inline]
    pub fn index(&mut self) -> Result<u64> {
        let value = self.next()?;
        if value >= 0.0 && value == value as i64 as f64 { Ok(value as u64) } else { Err(self.no_index(value)) }
    }

    #[cold]
    fn no_index(&self, value: f64) -> Error {
        self.array.fault(format!("{value} is no index"))
    }

    /// How far the next of some ascending offsets lies beyond `last`, which becomes that offset.
    #[inline]
    pub fn step(&mut self, last: &mut u64) -> Result<u64> {
        let next = self.index()?;
        next.checked_sub(std::mem::replace(last, next)).ok_or_else(|| self.array.fault("its offsets do not ascend"))
    }

    #[cold]
    fn refill(&mut self) -> Result<()> {
        let element = self.array.element;
        let count = BATCH.min(self.array.length.saturating_sub(self.unread));
        if count == 0 {
            return Err(self.array.fault(format!("it ends too soon, after {} values", self.array.length)));
        }
        self.bytes.resize((count * element.bytes) as usize, 0);
        self.array.blob().read_at(self.unread * element.bytes, &mut self.bytes)?;
        if element.big_endian {
            self.bytes.chunks_mut(element.bytes as usize).for_each(<[u8]>::reverse);
        }
        self.batch.clear();
        (element.decode)(&self.bytes, &mut self.batch);
        (self.unread, self.place) = (self.unread + count, 0);
        Ok(())
    }
}

//! A file being exported, gzipped if its name says so.

use crate::context::{Draft, Sealed};
use crate::error::{AtPath, Result};
use crate::expr::Type;
use crate::formats::has_extension;
use flate2::Compression;
use flate2::write::GzEncoder;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

pub enum Sink {
    Plain(Draft),
    Gzipped(Box<GzEncoder<Draft>>),
}

impl Sink {
    pub fn create(path: &Path, gzipped: bool) -> Result<Self> {
        let draft = Draft::create(path)?;
        Ok(if gzipped {
            Self::Gzipped(Box::new(GzEncoder::new(draft, Compression::fast())))
        } else {
            Self::Plain(draft)
        })
    }

    fn writer(&mut self) -> &mut dyn Write {
        match self {
            Self::Plain(draft) => draft,
            Self::Gzipped(encoder) => encoder,
        }
    }

    pub fn finish(self) -> io::Result<Draft> {
        match self {
            Self::Plain(draft) => Ok(draft),
            Self::Gzipped(encoder) => encoder.finish(),
        }
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.writer().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.writer().flush()
    }
}

/// A file that is put together a line or a record at a time.
pub struct Output {
    sink: Sink,
    path: PathBuf,
    pending: Vec<u8>,
    /// Numbers that were written, by a hash. Most chains have few rates.
    known: Vec<Digits>,
}

const KNOWN_BITS: u32 = 9;

#[derive(Clone, Copy, Default)]
struct Digits {
    bits: u64,
    text: [u8; 24],
    length: usize,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        let (sink, known) = (Sink::create(path, has_extension(path, "gz"))?, vec![Digits::default(); 1 << KNOWN_BITS]);
        Ok(Self { sink, path: path.to_owned(), pending: Vec::new(), known })
    }

    #[inline]
    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.pending.extend_from_slice(text.as_ref());
        self
    }

    #[inline]
    pub fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(value))
    }

    /// The shortest digits that read back as the same double.
    pub fn real(&mut self, value: f64) -> &mut Self {
        let bits = value.to_bits();
        let known = &mut self.known[(bits.wrapping_mul(0x9E37_79B9_7F4A_7C15) >> (64 - KNOWN_BITS)) as usize];
        if known.bits != bits || known.length == 0 {
            let mut buffer = ryu::Buffer::new();
            let digits = buffer.format(value);
            let digits = digits.strip_suffix(".0").unwrap_or(digits);
            (known.bits, known.length) = (bits, digits.len());
            known.text[..digits.len()].copy_from_slice(digits.as_bytes());
        }
        // A copy of a fixed length needs no call.
        let end = self.pending.len() + known.length;
        self.pending.extend_from_slice(&known.text);
        self.pending.truncate(end);
        self
    }

    /// A variable's value.
    #[inline]
    pub fn value(&mut self, kind: Type, value: f64) -> &mut Self {
        match kind {
            Type::Bool if value == 0.0 => self.text("false"),
            Type::Bool => self.text("true"),
            Type::Int if (0.0..10.0).contains(&value) => self.text([b'0' + value as u8]),
            Type::Int => self.integer(value as i64),
            Type::Real => self.real(value),
        }
    }

    pub fn quoted(&mut self, name: &str) -> &mut Self {
        self.text("\"").text(name).text("\"")
    }

    /// A line of two states and a number.
    pub fn triple(&mut self, from: u64, to: u64, value: f64) -> Result<()> {
        self.integer(from).text(" ").integer(to).text(" ").real(value).end_line()
    }

    #[inline]
    pub fn end_line(&mut self) -> Result<()> {
        self.text("\n").end_record()
    }

    #[inline]
    pub fn end_record(&mut self) -> Result<()> {
        if self.pending.len() >= 1 << 16 {
            self.sink.write_all(&self.pending).at(&self.path)?;
            self.pending.clear();
        }
        Ok(())
    }

    /// The complete file, not yet under its name.
    pub fn finish(mut self) -> Result<Sealed> {
        self.sink.write_all(&self.pending).at(&self.path)?;
        self.sink.finish().at(&self.path)?.seal()
    }
}

//! A file being exported, gzipped if its name says so.

use crate::context::{Draft, Sealed};
use crate::error::{AtPath, Result};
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

/// Text, put together a line at a time.
pub struct Output {
    sink: Sink,
    path: PathBuf,
    pending: Vec<u8>,
}

impl Output {
    pub fn create(path: &Path) -> Result<Self> {
        Ok(Self { sink: Sink::create(path, has_extension(path, "gz"))?, path: path.to_owned(), pending: Vec::new() })
    }

    pub fn text(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.pending.extend_from_slice(text.as_ref());
        self
    }

    pub fn integer(&mut self, value: impl itoa::Integer) -> &mut Self {
        self.text(itoa::Buffer::new().format(value))
    }

    /// The shortest digits that read back as the same double.
    pub fn real(&mut self, value: f64) -> &mut Self {
        let mut buffer = ryu::Buffer::new();
        let digits = buffer.format(value);
        self.text(digits.strip_suffix(".0").unwrap_or(digits))
    }

    pub fn quoted(&mut self, name: &str) -> &mut Self {
        self.text("\"").text(name).text("\"")
    }

    /// A line of two states and a number.
    pub fn triple(&mut self, from: u64, to: u64, value: f64) -> Result<()> {
        self.integer(from).text(" ").integer(to).text(" ").real(value).end_line()
    }

    pub fn end_line(&mut self) -> Result<()> {
        self.pending.push(b'\n');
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

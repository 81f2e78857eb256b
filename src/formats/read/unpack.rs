//! Opens files that may be compressed, and stops those that unpack without end.

use crate::context::{Context, Reservation};
use crate::error::{AtPath, Result};
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

const GZIP: &[u8] = b"\x1f\x8b";
const XZ: &[u8] = b"\xfd7zXZ\0";
/// What the strongest preset of xz needs to unpack.
const XZ_WINDOW: u64 = 65 << 20;

/// Any file may unpack to this much.
const GRACE: u64 = 16 << 20;

/// The most that arrays of so many packed bytes may unpack to. Real chains pack 5 to 50 times.
pub fn most_unpacked(packed: u64) -> u64 {
    packed.saturating_mul(256).saturating_add(GRACE)
}

pub const ENDLESS: &str = "it unpacks to implausibly many times its size; if that is right, store it uncompressed";

#[derive(Clone, Copy)]
pub enum Content {
    /// Packs evenly and at most some 20 times, so it is judged by what has been read so far.
    Text,
    /// Pack very unevenly, so they are judged by the whole file's size.
    Arrays,
}

/// How much of a file has been read, before unpacking.
#[derive(Clone)]
pub struct Gauge {
    taken: Arc<AtomicU64>,
    pub size: u64,
}

impl Gauge {
    fn taken(&self) -> u64 {
        self.taken.load(Ordering::Relaxed)
    }

    pub fn fraction(&self) -> Option<f64> {
        (self.size > 0).then(|| self.taken() as f64 / self.size as f64)
    }
}

struct Counted(File, Gauge);

impl Read for Counted {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.0.read(out)?;
        self.1.taken.fetch_add(length as u64, Ordering::Relaxed);
        Ok(length)
    }
}

pub struct Unpacked {
    input: Box<dyn Read + Send>,
    pub gauge: Gauge,
    given: u64,
    content: Content,
    _held: Option<Reservation>,
}

impl Unpacked {
    pub fn open(context: &Context, path: &Path, content: Content) -> Result<Self> {
        let file = File::open(path).at(path)?;
        let gauge = Gauge { taken: Arc::default(), size: file.metadata().at(path)?.len() };
        let mut packed = BufReader::with_capacity(1 << 15, Counted(file, gauge.clone()));
        let start = packed.fill_buf().at(path)?;
        let mut held = None;
        let input: Box<dyn Read + Send> = if start.starts_with(GZIP) {
            Box::new(flate2::bufread::MultiGzDecoder::new(packed))
        } else if start.starts_with(XZ) {
            let window = XZ_WINDOW.min(context.memory.available() / 2);
            held = Some(context.memory.reserve(window, "unpacking")?);
            Box::new(lzma_rust2::XzReader::new_mem_limit(packed, true, (window >> 10) as u32))
        } else {
            Box::new(packed)
        };
        Ok(Self { input, gauge, given: 0, content, _held: held })
    }
}

impl Read for Unpacked {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = self.input.read(out)?;
        self.given += length as u64;
        let most = match self.content {
            Content::Text => self.gauge.taken().saturating_mul(64).saturating_add(GRACE),
            Content::Arrays => most_unpacked(self.gauge.size.max(self.gauge.taken())),
        };
        if self.given > most { Err(io::Error::other(ENDLESS)) } else { Ok(length) }
    }
}

//! A sequence of entries, in chunks that stay in memory while there is room.

use crate::context::{Context, Reservation};
use crate::error::{AtPath, Result};
use crate::states::reserve_spare;
use bytemuck::{Pod, Zeroable};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

/// Entries in a chunk. Spools and buckets share the size, so that one reuses what the other frees.
pub(super) const CHUNK: usize = 1024;

/// A transition, or any other record that is to be sorted by `to`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Entry {
    pub from: u64,
    pub to: u64,
    pub rate: f64,
}

/// Where full chunks go: memory, or a scratch file that many spools share.
pub(super) struct Shelf {
    context: Context,
    file: OnceLock<File>,
    end: AtomicU64,
}

pub(super) enum Chunk {
    Memory { entries: Vec<Entry>, _held: Option<Reservation> },
    Disk { shelf: Arc<Shelf>, offset: u64, count: u32, _held: Reservation },
}

impl Shelf {
    pub(super) fn new(context: &Context) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), file: OnceLock::new(), end: AtomicU64::new(0) })
    }

    fn file(&self) -> Result<&File> {
        if let Some(file) = self.file.get() {
            return Ok(file);
        }
        let file = self.context.scratch_file()?;
        Ok(self.file.get_or_init(|| file))
    }

    fn checked(&self, outcome: std::io::Result<()>) -> Result<()> {
        outcome.or_else(|error| Err(error).at(self.context.scratch_folder()))
    }

    /// Empties `entries` into a chunk.
    fn put(self: &Arc<Self>, entries: &mut Vec<Entry>) -> Result<Chunk> {
        if let Some(held) = reserve_spare(&self.context, size_of_val(&entries[..]) + size_of::<Chunk>()) {
            entries.shrink_to_fit();
            return Ok(Chunk::Memory { entries: std::mem::take(entries), _held: Some(held) });
        }
        let held = self.context.memory.reserve(size_of::<Chunk>() as u64, "sorting the transitions")?;
        let (bytes, count) = (bytemuck::cast_slice(entries), entries.len() as u32);
        let offset = self.end.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        self.checked(self.file()?.write_all_at(bytes, offset))?;
        entries.clear();
        Ok(Chunk::Disk { shelf: self.clone(), offset, count, _held: held })
    }
}

impl Chunk {
    fn read<'a>(&'a self, buffer: &'a mut Vec<Entry>) -> Result<&'a [Entry]> {
        match self {
            Self::Memory { entries, .. } => Ok(entries),
            Self::Disk { shelf, offset, count, .. } => {
                buffer.resize(*count as usize, Entry::zeroed());
                shelf.checked(shelf.file()?.read_exact_at(bytemuck::cast_slice_mut(buffer), *offset))?;
                Ok(buffer)
            }
        }
    }

    pub(super) fn into_entries(self) -> Result<Vec<Entry>> {
        if let Self::Memory { entries, .. } = self {
            return Ok(entries);
        }
        let mut buffer = Vec::new();
        self.read(&mut buffer)?;
        Ok(buffer)
    }
}

/// Entries in the order in which they came. A short spool touches neither budget nor disk.
pub struct Spool {
    shelf: Arc<Shelf>,
    chunks: Vec<Chunk>,
    open: Vec<Entry>,
    sealed: u64,
}

impl Spool {
    pub fn new(context: &Context) -> Self {
        Self::on(Shelf::new(context))
    }

    pub(super) fn on(shelf: Arc<Shelf>) -> Self {
        Self { shelf, chunks: Vec::new(), open: Vec::new(), sealed: 0 }
    }

    pub fn length(&self) -> u64 {
        self.sealed + self.open.len() as u64
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) -> Result<()> {
        if self.open.len() == CHUNK {
            self.start_chunk()?;
        }
        self.open.push(entry);
        Ok(())
    }

    pub fn extend(&mut self, mut entries: &[Entry]) -> Result<()> {
        while !entries.is_empty() {
            if self.open.len() == CHUNK {
                self.start_chunk()?;
            }
            let (part, rest) = entries.split_at(entries.len().min(CHUNK - self.open.len()));
            self.open.extend_from_slice(part);
            entries = rest;
        }
        Ok(())
    }

    #[cold]
    fn start_chunk(&mut self) -> Result<()> {
        self.seal()?;
        self.open.reserve_exact(CHUNK);
        Ok(())
    }

    fn seal(&mut self) -> Result<()> {
        self.shelf.context.keep_going()?;
        if !self.open.is_empty() {
            self.sealed += self.open.len() as u64;
            self.chunks.push(self.shelf.put(&mut self.open)?);
        }
        Ok(())
    }

    /// Gives up the buffer of the last chunk, which is not reserved.
    pub(super) fn close(&mut self) -> Result<()> {
        self.seal()?;
        self.open = Vec::new();
        Ok(())
    }

    pub fn for_each_chunk(&self, visit: &mut dyn FnMut(&[Entry]) -> Result<()>) -> Result<()> {
        let mut buffer = Vec::new();
        for chunk in &self.chunks {
            self.shelf.context.keep_going()?;
            visit(chunk.read(&mut buffer)?)?;
        }
        visit(&self.open)
    }

    pub fn for_each(&self, mut visit: impl FnMut(Entry)) -> Result<()> {
        self.for_each_chunk(&mut |entries| {
            entries.iter().for_each(|entry| visit(*entry));
            Ok(())
        })
    }

    /// Changes each entry, and keeps those for which `keep` says so.
    pub fn rewrite(&mut self, mut keep: impl FnMut(&mut Entry) -> bool) -> Result<()> {
        let empty = Self::new(&self.shelf.context);
        let mut chunks = std::mem::replace(self, empty).into_chunks().into_iter().peekable();
        while let Some(chunk) = chunks.next() {
            self.open = chunk.into_entries()?;
            self.open.retain_mut(&mut keep);
            if chunks.peek().is_some() {
                self.seal()?;
            }
        }
        Ok(())
    }

    pub(super) fn into_chunks(mut self) -> Vec<Chunk> {
        self.chunks.push(Chunk::Memory { entries: self.open, _held: None });
        self.chunks
    }
}

//! A sequence of entries that may be far larger than memory.

use super::shelf::{CHUNK, Chunk, Entry, Shelf};
use crate::context::Context;
use crate::error::Result;
use std::sync::{Arc, Mutex};

/// Fewer chunks than this are not worth a thread.
const SHARE: usize = 128;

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
            self.seal()?;
        }
        self.open.push(entry);
        Ok(())
    }

    pub fn extend(&mut self, mut entries: &[Entry]) -> Result<()> {
        while !entries.is_empty() {
            if self.open.len() == CHUNK {
                self.seal()?;
            }
            let (part, rest) = entries.split_at(entries.len().min(CHUNK - self.open.len()));
            self.open.extend_from_slice(part);
            entries = rest;
        }
        Ok(())
    }

    #[cold]
    fn seal(&mut self) -> Result<()> {
        self.shelf.context.keep_going()?;
        if !self.open.is_empty() {
            self.sealed += self.open.len() as u64;
            self.chunks.push(self.shelf.put(&self.open)?);
            self.open.clear();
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
            chunk.read(&mut buffer, visit)?;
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
    pub fn rewrite(&mut self, keep: impl Fn(&mut Entry) -> bool + Sync) -> Result<()> {
        self.rewrite_chunks(&|entries| entries.retain_mut(&keep))
    }

    fn rewrite_chunks(&mut self, change: &(dyn Fn(&mut Vec<Entry>) + Sync)) -> Result<()> {
        change(&mut self.open);
        let context = &self.shelf.context;
        let workers = workers_for(context, self.chunks.len());
        let shares = Mutex::new(self.chunks.chunks_mut(2 * SHARE));
        context.fan_out(workers, |_| {
            let mut entries = Vec::new();
            while let Some(share) = take_next(&shares) {
                context.keep_going()?;
                for chunk in share {
                    chunk.copy_into(&mut entries)?;
                    change(&mut entries);
                    chunk.write(&entries)?;
                }
            }
            Ok(())
        })?;
        self.sealed = self.chunks.iter().map(|chunk| chunk.count as u64).sum();
        Ok(())
    }

    pub(super) fn into_chunks(mut self) -> Result<Vec<Chunk>> {
        self.seal().map(|()| self.chunks)
    }
}

pub(super) fn workers_for(context: &Context, chunks: usize) -> usize {
    if chunks < 2 * SHARE { 1 } else { context.thread_count().min(chunks / SHARE) }
}

pub(super) fn take_next<T>(queue: &Mutex<impl Iterator<Item = T>>) -> Option<T> {
    queue.lock().ok()?.next()
}

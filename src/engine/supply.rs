//! Hands a pass its blocks unpacked, from memory or from the I/O thread.

use super::pass::lock;
use super::workspace::{Workspace, Workspaces};
use crate::error::{AtPath, Result};
use crate::store::stream::Stream;
use crate::store::{Block, Cached, Matrix};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

/// A block that this pass must unpack.
#[derive(Default)]
struct Passing {
    block: Option<Arc<Block>>,
    /// Whether it was unpacked ahead, and no thread has needed it yet.
    early: bool,
    tiles_done: usize,
}

pub struct Supply<'a> {
    matrix: &'a Matrix,
    /// Each block as memory held it when the pass began.
    held: &'a [Option<Cached>],
    /// Delivers the others.
    stream: Option<&'a Stream>,
    workspaces: &'a Workspaces,
    /// The blocks to unpack, in the order of the pass, and how many of them no thread need look at.
    queue: &'a [usize],
    begun: AtomicUsize,
    passing: Vec<Mutex<Passing>>,
    /// How many more blocks may be unpacked before any thread needs them.
    credit: AtomicUsize,
}

impl<'a> Supply<'a> {
    pub fn new(
        matrix: &'a Matrix,
        (held, stream): (&'a [Option<Cached>], Option<&'a Stream>),
        queue: &'a [usize],
        workspaces: &'a Workspaces,
        ahead: usize,
    ) -> Self {
        let passing =
            std::iter::repeat_with(Mutex::default).take(if queue.is_empty() { 0 } else { held.len() }).collect();
        Self {
            matrix,
            held,
            stream,
            workspaces,
            queue,
            begun: AtomicUsize::new(0),
            passing,
            credit: AtomicUsize::new(ahead),
        }
    }

    /// Gives nothing once the pass has stopped.
    pub fn take(&self, index: usize, workspace: &mut Workspace) -> Result<Option<Arc<Block>>> {
        if let Some(Cached::Unpacked(block)) = &self.held[index] {
            return Ok(Some(block.clone()));
        }
        let mut passing = match self.passing[index].try_lock() {
            Ok(passing) => passing,
            Err(_) => {
                // Another thread is unpacking it.
                self.unpack_ahead(workspace)?;
                lock(&self.passing[index])
            }
        };
        if passing.block.is_none() {
            passing.block = self.unpack(index, workspace)?;
        }
        if std::mem::take(&mut passing.early) {
            self.credit.fetch_add(1, Ordering::Relaxed);
        }
        Ok(passing.block.clone())
    }

    /// Uses a wait to unpack the next block that no thread has begun. Says whether there was one.
    pub fn unpack_ahead(&self, workspace: &mut Workspace) -> Result<bool> {
        if self.queue.is_empty()
            || self.credit.fetch_update(Ordering::Relaxed, Ordering::Relaxed, |left| left.checked_sub(1)).is_err()
        {
            return Ok(false);
        }
        let begun = self.begun.load(Ordering::Relaxed);
        for (place, &index) in self.queue.iter().enumerate().skip(begun) {
            let Ok(mut passing) = self.passing[index].try_lock() else { continue };
            if passing.block.is_none() && passing.tiles_done == 0 {
                self.begun.fetch_max(place, Ordering::Relaxed);
                if self.held[index].is_none() && !self.stream.is_some_and(|stream| stream.has(index)) {
                    break;
                }
                passing.block = self.unpack(index, workspace)?;
                passing.early = true;
                return Ok(true);
            }
        }
        self.credit.fetch_add(1, Ordering::Relaxed);
        Ok(false)
    }

    fn unpack(&self, index: usize, workspace: &mut Workspace) -> Result<Option<Arc<Block>>> {
        let mut unpack = |bytes: &[u8]| {
            self.matrix.unpack(index, bytes, &mut workspace.unpacker, &mut self.workspaces.spare_block())
        };
        if let Some(Cached::Packed(bytes)) = &self.held[index] {
            return unpack(bytes).map(Some);
        }
        let (stream, file) =
            self.stream.zip(self.matrix.file()).expect("a block is in memory or streams from the file");
        let Some(delivery) = stream.take(index).transpose().at(&file.path)? else { return Ok(None) };
        let block = unpack(delivery.bytes());
        stream.give_back(delivery);
        block.map(Some)
    }

    /// Notes that `tiles` more of the block's tiles are done.
    pub fn finish(&self, index: usize, block: Arc<Block>, tiles: usize) {
        drop(block);
        if matches!(self.held[index], Some(Cached::Unpacked(_))) {
            return;
        }
        let mut passing = lock(&self.passing[index]);
        passing.tiles_done += tiles;
        if passing.tiles_done == self.matrix.own_tiles_of(index).map(|tiles| tiles.len()).sum::<usize>()
            && let Some(block) = passing.block.take().and_then(Arc::into_inner)
        {
            self.workspaces.recycle(block);
        }
    }

    /// Releases the threads that wait for the disk.
    pub fn close(&self) {
        self.stream.inspect(|stream| stream.close());
    }
}

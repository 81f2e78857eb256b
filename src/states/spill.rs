//! Bytes that stay in memory while there is room, and move to a scratch file when there is not.

use super::Blob;
use crate::context::{Context, Reservation};
use crate::error::{AtPath, Result};
use std::fs::File;
use std::io::Write;
use std::sync::Arc;

/// So few bytes that they stay in memory whatever the budget.
const SMALL: usize = 1 << 16;

/// `reserve_share` for data of which every rank has the whole, and so keeps only a little in memory.
pub fn reserve_optional(context: &Context, bytes: usize) -> Option<Reservation> {
    if context.ranks.is_some() && bytes > 4 * SMALL { None } else { reserve_share(context, bytes) }
}

/// Reserves memory for data that could also go to disk, if half of the cap stays free for work
/// that cannot.
pub fn reserve_share(context: &Context, bytes: usize) -> Option<Reservation> {
    context.memory.try_reserve(bytes as u64).filter(|_| context.memory.available() >= context.memory.cap() / 2)
}

/// Collects bytes for a [`Blob`].
pub struct Spill<'a> {
    context: &'a Context,
    pending: Vec<u8>,
    held: Vec<Reservation>,
    room: usize,
    file: Option<File>,
    length: u64,
}

/// A blob with the memory that it takes.
pub struct HeldBlob {
    pub blob: Blob,
    _held: Vec<Reservation>,
}

impl From<Blob> for HeldBlob {
    fn from(blob: Blob) -> Self {
        Self { blob, _held: Vec::new() }
    }
}

impl<'a> Spill<'a> {
    pub fn new(context: &'a Context) -> Self {
        Self { context, pending: Vec::new(), held: Vec::new(), room: SMALL, file: None, length: 0 }
    }

    pub fn length(&self) -> u64 {
        self.length
    }

    #[inline]
    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        self.pending.extend_from_slice(bytes);
        self.length += bytes.len() as u64;
        if self.pending.len() > self.room { self.make_room() } else { Ok(()) }
    }

    fn make_room(&mut self) -> Result<()> {
        let more = self.pending.len() - self.room + self.room / 4;
        if self.file.is_none()
            && let Some(reservation) = reserve_optional(self.context, more)
        {
            self.held.push(reservation);
            self.room += more;
            return Ok(());
        }
        let file = match &mut self.file {
            Some(file) => file,
            None => self.file.insert(self.context.scratch_file()?),
        };
        file.write_all(&self.pending).or_else(|error| Err(error).at(self.context.scratch_folder()))?;
        self.pending = Vec::new();
        self.held.clear();
        self.room = SMALL;
        Ok(())
    }

    pub fn finish(self) -> Result<HeldBlob> {
        let Some(mut file) = self.file else { return Ok(HeldBlob { blob: self.pending.into(), _held: self.held }) };
        let folder = self.context.scratch_folder();
        file.write_all(&self.pending).at(&folder)?;
        Ok(Blob::on_disk(Arc::new(file), folder, 0, self.length, None).into())
    }
}

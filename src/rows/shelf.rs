//! Where chunks of entries are kept: in memory while there is room, and then in a scratch file.

use crate::context::{Context, Reservation};
use crate::error::{AtPath, Result};
use crate::states::reserve_optional;
use crate::zeros::Zeros;
use bytemuck::{Pod, Zeroable};
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex, PoisonError, RwLock};

/// The most entries in a chunk.
pub(super) const CHUNK: usize = 1024;
const LARGEST_SLAB: u64 = 4 << 20;
/// An allocator would keep the memory of larger slabs from the solver afterwards.
const LARGEST_HEAP_SLAB: usize = 256 << 10;

/// A transition, or any other record that is to be sorted by `to`.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Entry {
    pub from: u64,
    pub to: u64,
    pub rate: f64,
}

/// Room for many chunks, given back when the last of them goes.
enum Slab {
    Memory { bytes: RwLock<Zeros<u8>>, _held: Reservation },
    Disk { file: Arc<File>, context: Context, _held: Reservation },
}

/// Hands out room to any number of spools.
pub(super) struct Shelf {
    pub context: Context,
    stock: Mutex<Stock>,
}

#[derive(Default)]
struct Stock {
    /// The slab being filled, and the part of it that is free.
    open: Option<(Arc<Slab>, std::ops::Range<u64>)>,
    /// The size of all slabs so far.
    total: u64,
    /// The scratch file, and the end of its last slab.
    disk: Option<(Arc<File>, u64)>,
}

pub(super) struct Chunk {
    slab: Arc<Slab>,
    offset: u64,
    pub count: usize,
}

impl Shelf {
    pub fn new(context: &Context) -> Arc<Self> {
        Arc::new(Self { context: context.clone(), stock: Mutex::default() })
    }

    pub fn put(&self, entries: &[Entry]) -> Result<Chunk> {
        let size = size_of_val(entries) as u64;
        let mut stock = self.stock.lock().unwrap_or_else(PoisonError::into_inner);
        let (slab, free) = match stock.open.take().filter(|(_, free)| free.end - free.start >= size) {
            Some(open) => open,
            None => stock.add_slab(&self.context)?,
        };
        stock.open = Some((slab.clone(), free.start + size..free.end));
        let mut chunk = Chunk { slab, offset: free.start, count: 0 };
        chunk.write(entries)?;
        Ok(chunk)
    }
}

impl Stock {
    fn add_slab(&mut self, context: &Context) -> Result<(Arc<Slab>, std::ops::Range<u64>)> {
        const FULL_CHUNK: u64 = (CHUNK * size_of::<Entry>()) as u64;
        let size = self.total.min(context.memory.cap() / 128).clamp(2 * FULL_CHUNK, LARGEST_SLAB).next_power_of_two();
        let index = (size / FULL_CHUNK + 1) * 2 * size_of::<Chunk>() as u64;
        self.total += size;
        if let Some(held) = reserve_optional(context, (size + index) as usize) {
            let bytes = Zeros::mapped_from(LARGEST_HEAP_SLAB + 1, size as usize)?;
            return Ok((Arc::new(Slab::Memory { bytes: RwLock::new(bytes), _held: held }), 0..size));
        }
        let held = context.memory.reserve(index, "sorting the transitions")?;
        let (file, end) = match &mut self.disk {
            Some(disk) => disk,
            None => self.disk.insert((Arc::new(context.scratch_file()?), 0)),
        };
        *end += size;
        Ok((Arc::new(Slab::Disk { file: file.clone(), context: context.clone(), _held: held }), *end - size..*end))
    }
}

impl Chunk {
    /// Replaces the entries by no more than it was made for.
    pub fn write(&mut self, entries: &[Entry]) -> Result<()> {
        self.count = entries.len();
        let entries = bytemuck::cast_slice(entries);
        match &*self.slab {
            Slab::Memory { bytes, .. } => {
                let mut bytes = bytes.write().unwrap_or_else(PoisonError::into_inner);
                bytes[self.offset as usize..][..entries.len()].copy_from_slice(entries);
                Ok(())
            }
            Slab::Disk { file, context, .. } => {
                file.write_all_at(entries, self.offset).or_else(|error| Err(error).at(context.scratch_folder()))
            }
        }
    }

    /// Shows the entries to `visit`, through `buffer` if they are on disk.
    pub fn read(&self, buffer: &mut Vec<Entry>, visit: &mut dyn FnMut(&[Entry]) -> Result<()>) -> Result<()> {
        match &*self.slab {
            Slab::Memory { bytes, .. } => {
                let bytes = bytes.read().unwrap_or_else(PoisonError::into_inner);
                visit(bytemuck::cast_slice(&bytes[self.offset as usize..][..self.count * size_of::<Entry>()]))
            }
            Slab::Disk { file, context, .. } => {
                buffer.resize(self.count, Entry::zeroed());
                let outcome = file.read_exact_at(bytemuck::cast_slice_mut(buffer), self.offset);
                outcome.or_else(|error| Err(error).at(context.scratch_folder()))?;
                visit(buffer)
            }
        }
    }

    pub fn copy_into(&self, out: &mut Vec<Entry>) -> Result<()> {
        out.clear();
        self.read(&mut Vec::new(), &mut |entries| {
            out.extend_from_slice(entries);
            Ok(())
        })
    }
}

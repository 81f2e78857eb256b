//! A double for each state, in memory or on disk.

use super::halo::Halo;
use crate::context::{Context, Reservation, check_disk};
use crate::error::{AtPath, Result};
use crate::simd::{Eight, LANES};
use crate::zeros::{huge_pages, refusal};
use memmap2::{MmapMut, MmapOptions};
use std::fs::File;
use std::marker::PhantomData;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};

/// Zeros at each end, which the lanes of a slice may overhang.
pub const MARGIN: usize = 2 * LANES;
/// Vectors from this size on get pages of their own, which go back to the system with them.
const OWN_PAGES: usize = 1 << 17;

pub struct Vector {
    states: u64,
    place: Place,
}

enum Place {
    Heap { values: Vec<Eight>, _held: Reservation },
    Pages { pages: MmapMut, skip: usize, _held: Reservation },
    Disk(OnDisk),
}

/// Goes through the page cache, which does not count as the process's memory.
pub struct OnDisk {
    file: File,
    folder: PathBuf,
    /// Whether reads go from the last state to the first, which the system does not foresee.
    descending: AtomicBool,
}

/// The memory that a vector takes.
pub fn footprint(states: u64) -> u64 {
    let bytes = (states + 2 * MARGIN as u64) * 8;
    if bytes < OWN_PAGES as u64 { bytes } else { bytes + 4096 }
}

/// A rank touches only its share of a vector, so the whole may be more than its machine has.
#[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
fn pages_of_share(bytes: usize, halo: &Halo) -> std::io::Result<MmapMut> {
    let pages = MmapOptions::new().len(bytes).no_reserve_swap().map_anon()?;
    // Only hints, which a system may refuse.
    #[cfg(target_os = "linux")]
    {
        // A huge page forms only where all of it is advised, so none spreads into another rank's share.
        let _ = pages.advise(memmap2::Advice::NoHugePage);
        for own in &halo.own {
            let (start, length) = (8 * own.start as usize, 8 * (own.end - own.start) as usize);
            if length >= crate::zeros::HUGE_PAGE {
                let _ = pages.advise_range(memmap2::Advice::HugePage, start, length);
            } else {
                // Small pages come much sooner all at once than fault by fault.
                let _ = pages.advise_range(memmap2::Advice::PopulateWrite, start, length);
            }
        }
    }
    Ok(pages)
}

impl Vector {
    /// Vectors with different `serial`s start at different places in a page, so that their
    /// matching entries do not compete for the same lines of the cache.
    pub(super) fn in_memory(states: u64, halo: Option<&Halo>, serial: usize, held: Reservation) -> Result<Self> {
        let bytes = footprint(states) as usize;
        if bytes < OWN_PAGES && halo.is_none() {
            return Ok(Self {
                states,
                place: Place::Heap { values: vec![Eight::default(); bytes.div_ceil(64)], _held: held },
            });
        }
        // Even a short vector needs a spare page here, for `skip`.
        let bytes = bytes.max(OWN_PAGES + 4096);
        let pages =
            halo.map_or_else(|| huge_pages(bytes), |halo| pages_of_share(bytes, halo)).map_err(refusal(bytes))?;
        Ok(Self { states, place: Place::Pages { pages, skip: serial * 11 % 64 * LANES, _held: held } })
    }

    pub(super) fn on_disk(context: &Context, states: u64, halo: Option<&Halo>) -> Result<Self> {
        let (file, folder) = (context.scratch_file()?, context.scratch_folder());
        check_disk(&file, &folder, halo.map_or(footprint(states), |halo| halo.footprint), "a vector")?;
        file.set_len(footprint(states)).at(&folder)?;
        // Claims the space now, where the file system can, so that the next vector sees it taken.
        #[cfg(target_os = "linux")]
        for own in halo.map_or(std::slice::from_ref(&(0..states + 2 * MARGIN as u64)), |halo| &halo.own) {
            let flags = rustix::fs::FallocateFlags::empty();
            let _ = rustix::fs::fallocate(&file, flags, 8 * own.start, 8 * (own.end - own.start));
        }
        Ok(Self { states, place: Place::Disk(OnDisk { file, folder, descending: false.into() }) })
    }

    pub fn is_on_disk(&self) -> bool {
        matches!(self.place, Place::Disk(_))
    }

    pub fn states(&self) -> u64 {
        self.states
    }

    /// `share`, for a pass over a chain of `states` states.
    pub(super) fn share_checked(&self, states: u64) -> Shared<'_> {
        assert_eq!(self.states, states, "a vector is of another chain");
        self.share()
    }

    /// For reading only.
    pub(super) fn share(&self) -> Shared<'_> {
        match &self.place {
            Place::Heap { values, .. } => Shared::at(values.as_ptr().cast_mut().cast(), 0),
            Place::Pages { pages, skip, .. } => Shared::at(pages.as_ptr().cast_mut().cast(), *skip),
            Place::Disk(disk) => Shared::Disk(disk),
        }
    }

    pub(super) fn share_mut(&mut self) -> Shared<'_> {
        match &mut self.place {
            Place::Heap { values, .. } => Shared::at(values.as_mut_ptr().cast(), 0),
            Place::Pages { pages, skip, .. } => Shared::at(pages.as_mut_ptr().cast(), *skip),
            Place::Disk(disk) => Shared::Disk(disk),
        }
    }
}

impl OnDisk {
    /// `first` may lie in the margin.
    pub fn read(&self, first: i64, out: &mut [f64]) -> Result<()> {
        let position = (first + MARGIN as i64) as u64 * 8;
        #[cfg(target_os = "linux")]
        if self.descending.load(Ordering::Relaxed) {
            self.read_ahead_below(position..position + 8 * out.len() as u64);
        }
        self.file.read_exact_at(bytemuck::cast_slice_mut(out), position).at(&self.folder)
    }

    /// If `bytes` enter a chunk of the file from above, asks for the chunk below that.
    #[cfg(target_os = "linux")]
    fn read_ahead_below(&self, bytes: Range<u64>) {
        const CHUNK: u64 = 2 << 20;
        let entered = bytes.start / CHUNK;
        if entered > 0 && entered < bytes.end / CHUNK {
            let advice = rustix::fs::Advice::WillNeed;
            let _ = rustix::fs::fadvise(&self.file, (entered - 1) * CHUNK, CHUNK.try_into().ok(), advice);
        }
    }

    pub fn write(&self, first: u64, values: &[f64]) -> Result<()> {
        self.file.write_all_at(bytemuck::cast_slice(values), (first + MARGIN as u64) * 8).at(&self.folder)
    }
}

/// A vector while the threads of a pass work on its pieces.
#[derive(Clone, Copy)]
pub enum Shared<'a> {
    /// The address of state 0.
    Memory(*mut f64, PhantomData<&'a f64>),
    Disk(&'a OnDisk),
}

// SAFETY: the address is used only in unsafe code, whose callers keep threads to their own pieces.
unsafe impl Sync for Shared<'_> {}

impl<'a> Shared<'a> {
    fn at(start: *mut f64, skip: usize) -> Self {
        Self::Memory(start.wrapping_add(skip + MARGIN), PhantomData)
    }

    /// # Safety
    /// `states` lie in the vector, and nobody writes them while the piece lives.
    pub unsafe fn piece<'b>(self, states: &Range<u64>, copy: &'b mut Vec<f64>) -> Result<&'b [f64]>
    where
        'a: 'b,
    {
        let length = (states.end - states.start) as usize;
        match self {
            Self::Memory(origin, _) => {
                // SAFETY: the caller's promise.
                Ok(unsafe { std::slice::from_raw_parts(origin.add(states.start as usize), length) })
            }
            Self::Disk(disk) => {
                copy.resize(length, 0.0);
                disk.read(states.start as i64, copy).map(|()| &copy[..])
            }
        }
    }

    /// Changes to the piece last only once it is `put_back`.
    ///
    /// # Safety
    /// `self` comes from `share_mut`, `states` lie in the vector, and nobody else uses them
    /// while the piece lives.
    pub unsafe fn piece_mut<'b>(self, states: &Range<u64>, copy: &'b mut Vec<f64>) -> Result<&'b mut [f64]>
    where
        'a: 'b,
    {
        let length = (states.end - states.start) as usize;
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                Self::Memory(origin, _) => {
                    Ok(std::slice::from_raw_parts_mut(origin.add(states.start as usize), length))
                }
                Self::Disk(_) => {
                    self.piece(states, copy)?;
                    Ok(copy)
                }
            }
        }
    }

    /// Says which way the coming reads go.
    pub fn expect_reads(self, descending: bool) {
        if let Self::Disk(disk) = self {
            disk.descending.store(descending, Ordering::Relaxed);
        }
    }

    pub fn put_back(self, first: u64, piece: &[f64]) -> Result<()> {
        match self {
            Self::Memory(..) => Ok(()),
            Self::Disk(disk) => disk.write(first, piece),
        }
    }
}

type PiecesWork<'a> = dyn FnMut(&mut [&mut [f64]], &[&[f64]]) -> Result<()> + 'a;

/// Runs `work` on the same states of several vectors. `copies` serve those on disk.
///
/// # Safety
/// As for `piece_mut` on each output, and `piece` on each input.
pub unsafe fn with_pieces(
    states: &Range<u64>,
    (outputs, inputs): (&[Shared<'_>], &[Shared<'_>]),
    copies: &mut Vec<Vec<f64>>,
    work: &mut PiecesWork<'_>,
) -> Result<()> {
    let mut written = smallvec::SmallVec::<[&mut [f64]; 8]>::new();
    let mut read = smallvec::SmallVec::<[&[f64]; 16]>::new();
    copies.resize_with(copies.len().max(outputs.len() + inputs.len()), Vec::new);
    let mut copies = copies.iter_mut();
    // SAFETY: the caller's promise.
    unsafe {
        for (vector, copy) in outputs.iter().zip(&mut copies) {
            written.push(vector.piece_mut(states, copy)?);
        }
        for (vector, copy) in inputs.iter().zip(&mut copies) {
            read.push(vector.piece(states, copy)?);
        }
    }
    work(&mut written, &read)?;
    outputs.iter().zip(&written).try_for_each(|(vector, piece)| vector.put_back(states.start, piece))
}

//! Arrays that start as zeros: small ones on the heap, and large ones in pages of their own.

use crate::context::show_bytes;
use crate::error::{Error, Result};
use crate::simd::Eight;
use bytemuck::Pod;
use memmap2::MmapMut;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

pub const HUGE_PAGE: usize = 2 << 20;

/// Faults on small pages would take as long as the work on them. The system may give those anyway.
pub fn huge_pages(bytes: usize) -> std::io::Result<MmapMut> {
    let pages = MmapMut::map_anon(bytes)?;
    #[cfg(target_os = "linux")]
    let _ = pages.advise(memmap2::Advice::HugePage);
    Ok(pages)
}

/// The error for a mapping of so many bytes that the system would not give.
pub fn refusal(bytes: usize) -> impl FnOnce(std::io::Error) -> Error {
    move |error| Error::Resources(format!("cannot get {} of memory: {error}", show_bytes(bytes as u64)))
}

/// Aligned to a cache line. Its owner reserves the memory.
pub struct Zeros<T> {
    place: Place,
    bytes: usize,
    element: PhantomData<T>,
}

enum Place {
    Heap(Vec<Eight>),
    Mapped(MmapMut),
}

impl<T: Pod> Zeros<T> {
    /// The memory that `new` takes.
    pub fn footprint(length: usize) -> usize {
        let bytes = length * size_of::<T>();
        bytes.next_multiple_of(if bytes < HUGE_PAGE { size_of::<Eight>() } else { HUGE_PAGE })
    }

    pub fn new(length: usize) -> Result<Self> {
        Self::mapped_from(HUGE_PAGE, length)
    }

    /// From `threshold` bytes on, the memory goes back to the system with the array.
    pub fn mapped_from(threshold: usize, length: usize) -> Result<Self> {
        let (bytes, footprint) = (length * size_of::<T>(), Self::footprint(length));
        let place = if bytes < threshold {
            Place::Heap(bytemuck::zeroed_vec(footprint / size_of::<Eight>()))
        } else {
            Place::Mapped(huge_pages(footprint).map_err(refusal(bytes))?)
        };
        Ok(Self { place, bytes, element: PhantomData })
    }
}

impl<T: Pod> Deref for Zeros<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let bytes: &[u8] = match &self.place {
            Place::Heap(lines) => bytemuck::cast_slice(lines),
            Place::Mapped(pages) => pages,
        };
        bytemuck::cast_slice(&bytes[..self.bytes])
    }
}

impl<T: Pod> DerefMut for Zeros<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = match &mut self.place {
            Place::Heap(lines) => bytemuck::cast_slice_mut(lines),
            Place::Mapped(pages) => pages,
        };
        bytemuck::cast_slice_mut(&mut bytes[..self.bytes])
    }
}

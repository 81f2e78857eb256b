//! Arrays that start as zeros and are counted against the memory cap.

use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::simd::Eight;
use bytemuck::Pod;
use memmap2::MmapMut;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

const HUGE_PAGE: usize = 2 << 20;

/// Zeros, aligned to a cache line.
pub struct Buffer<T> {
    place: Place,
    bytes: usize,
    _held: Reservation,
    element: PhantomData<T>,
}

enum Place {
    Heap(Vec<Eight>),
    Mapped(MmapMut),
}

impl<T: Pod> Buffer<T> {
    pub fn zeros(context: &Context, length: usize) -> Result<Self> {
        let bytes = length * size_of::<T>();
        let rounded = bytes.next_multiple_of(if bytes < HUGE_PAGE { size_of::<Eight>() } else { HUGE_PAGE });
        let held = context.memory.reserve(rounded as u64, "elimination")?;
        let place = if bytes < HUGE_PAGE {
            Place::Heap(bytemuck::zeroed_vec(rounded / size_of::<Eight>()))
        } else {
            let map = MmapMut::map_anon(rounded)
                .map_err(|error| Error::Resources(format!("cannot get memory for elimination: {error}")))?;
            // Faults on small pages would take as long as the arithmetic. The advice is only a hint.
            #[cfg(target_os = "linux")]
            let _ = map.advise(memmap2::Advice::HugePage);
            Place::Mapped(map)
        };
        Ok(Self { place, bytes, _held: held, element: PhantomData })
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        let bytes: &[u8] = match &self.place {
            Place::Heap(lines) => bytemuck::cast_slice(lines),
            Place::Mapped(map) => map,
        };
        bytemuck::cast_slice(&bytes[..self.bytes])
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        let bytes: &mut [u8] = match &mut self.place {
            Place::Heap(lines) => bytemuck::cast_slice_mut(lines),
            Place::Mapped(map) => map,
        };
        bytemuck::cast_slice_mut(&mut bytes[..self.bytes])
    }
}

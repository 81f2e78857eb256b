//! Arrays that start as zeros and are counted against the memory cap.

use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::zeros::Zeros;
use bytemuck::Pod;
use std::ops::{Deref, DerefMut};

pub struct Buffer<T> {
    values: Zeros<T>,
    _held: Reservation,
}

impl<T: Pod> Buffer<T> {
    pub fn zeros(context: &Context, length: usize) -> Result<Self> {
        let held = context.memory.reserve(Zeros::<T>::footprint(length) as u64, "elimination")?;
        Ok(Self { values: Zeros::new(length)?, _held: held })
    }
}

impl<T: Pod> Deref for Buffer<T> {
    type Target = [T];

    #[inline]
    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T: Pod> DerefMut for Buffer<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut [T] {
        &mut self.values
    }
}

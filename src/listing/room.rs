//! A growing list that reserves its memory.

use super::PURPOSE;
use crate::context::{Context, Reservation};
use crate::error::Result;
use std::ops::{Deref, DerefMut};

/// Grow it only after `make_room`.
pub struct Room<T> {
    items: Vec<T>,
    held: Reservation,
}

impl<T: Copy> Room<T> {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self { items: Vec::new(), held: context.memory.reserve(0, PURPOSE)? })
    }

    #[inline]
    pub fn make_room(&mut self, more: usize) -> Result<()> {
        if self.items.len() + more <= self.items.capacity() { Ok(()) } else { self.grow(more) }
    }

    #[cold]
    fn grow(&mut self, more: usize) -> Result<()> {
        let more = more.max(self.items.len() / 2).max(8);
        self.held.resize(((self.items.len() + more) * size_of::<T>()) as u64, PURPOSE)?;
        self.items.reserve_exact(more);
        Ok(())
    }

    #[inline]
    pub fn append(&mut self, items: &[T]) -> Result<()> {
        self.make_room(items.len())?;
        self.items.extend_from_slice(items);
        Ok(())
    }
}

impl<T> Deref for Room<T> {
    type Target = Vec<T>;

    #[inline]
    fn deref(&self) -> &Vec<T> {
        &self.items
    }
}

impl<T> DerefMut for Room<T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Vec<T> {
        &mut self.items
    }
}

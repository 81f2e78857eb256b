//! Numbers each distinct value in order of first appearance.

use bytemuck::Pod;
use hashbrown::HashTable;
use std::hash::Hasher;

const PATIENCE: usize = 4096;

#[inline(always)]
pub fn hash_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = rustc_hash::FxHasher::default();
    hasher.write(bytes);
    hasher.finish()
}

/// Values are equal if their bits are.
pub struct Dictionary<T> {
    values: Vec<T>,
    ids: HashTable<u32>,
    asked: usize,
}

impl<T> Default for Dictionary<T> {
    fn default() -> Self {
        Self { values: Vec::new(), ids: HashTable::new(), asked: 0 }
    }
}

impl<T: Pod> Dictionary<T> {
    #[inline(always)]
    pub fn id(&mut self, value: &T) -> u32 {
        let Self { values, ids, .. } = self;
        let bytes = bytemuck::bytes_of(value);
        let hash = hash_bytes(bytes);
        if let Some(&id) = ids.find(hash, |&id| bytemuck::bytes_of(&values[id as usize]) == bytes) {
            return id;
        }
        let id = values.len() as u32;
        values.push(*value);
        ids.insert_unique(hash, id, |&id| hash_bytes(bytemuck::bytes_of(&values[id as usize])));
        id
    }

    /// Like `id`, but stops looking for equal values once many have hardly had any.
    #[inline(always)]
    pub fn id_if_worthwhile(&mut self, value: &T) -> u32 {
        self.asked += 1;
        if self.asked < PATIENCE || self.values.len() < self.asked / 8 * 7 {
            return self.id(value);
        }
        self.values.push(*value);
        self.values.len() as u32 - 1
    }

    /// Gives these the next ids, where no later search finds them.
    pub fn append(&mut self, values: impl Iterator<Item = T>) {
        self.values.extend(values);
    }

    pub fn values(&self) -> &[T] {
        &self.values
    }

    pub fn count(&self) -> usize {
        self.values.len()
    }

    /// Forgets all but the first `count` values.
    pub fn truncate(&mut self, count: usize) {
        self.values.truncate(count);
        if count == 0 {
            self.ids.clear();
        } else {
            self.ids.retain(|id| (*id as usize) < count);
        }
    }
}

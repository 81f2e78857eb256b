//! The two kinds of table that the diagrams are made of, with their sizes for the memory cap.

use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::{BuildHasher, Hash};

pub type Map<K, V> = hashbrown::HashMap<K, V, FxBuildHasher>;

/// What a hash table may take before it is measured again: one that is nearly full is about to
/// be copied into another of twice the size.
pub fn table_bytes(allocated: usize, length: usize, capacity: usize) -> usize {
    if length > capacity / 8 * 7 { 3 * allocated } else { allocated }
}

pub fn map_bytes<K: Hash + Eq, V>(map: &Map<K, V>) -> usize {
    table_bytes(map.allocation_size(), map.len(), map.capacity())
}

/// Numbers each distinct key, and keeps some facts beside it.
pub struct Interner<K, F> {
    items: Vec<(K, F)>,
    numbers: HashTable<u32>,
}

impl<K, F> Default for Interner<K, F> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: HashTable::new() }
    }
}

impl<K: Hash + Eq, F> Interner<K, F> {
    pub fn intern(&mut self, key: K, facts: F) -> u32 {
        let Self { items, numbers } = self;
        let entry = numbers.entry(
            FxBuildHasher.hash_one(&key),
            |&number| items[number as usize].0 == key,
            |&number| FxBuildHasher.hash_one(&items[number as usize].0),
        );
        let add = || {
            items.push((key, facts));
            (items.len() - 1) as u32
        };
        *entry.or_insert_with(add).get()
    }

    pub fn key(&self, number: u32) -> &K {
        &self.items[number as usize].0
    }

    pub fn facts(&self, number: u32) -> &F {
        &self.items[number as usize].1
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.items[..])
            + table_bytes(self.numbers.allocation_size(), self.numbers.len(), self.numbers.capacity())
    }
}

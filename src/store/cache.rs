//! Blocks kept in memory that nothing else wants, and given up when something does.
//!
//! Every pass reads every block, so replacing one block by another gains nothing: the first to
//! come stay. They stay unpacked if all would fit so, and else packed, which saves more reading.

use super::block::Block;
use super::directory::BlockEntry;
use crate::context::{Budget, Reclaim, Reservation};
use std::sync::{Arc, Mutex, MutexGuard};

#[derive(Clone)]
pub enum Cached {
    Packed(Arc<[u8]>),
    Unpacked(Arc<Block>),
}

pub struct Cache {
    budget: Budget,
    packed_bytes: u64,
    unpacked_bytes: u64,
    contents: Mutex<Contents>,
}

struct Contents {
    slots: Vec<Option<(Cached, Reservation)>>,
    packed_bytes: u64,
    unpacked_bytes: u64,
}

impl Contents {
    fn replace(&mut self, block: usize, new: Option<(Cached, Reservation)>) {
        let sizes = |slot: &Option<(Cached, Reservation)>| match slot {
            Some((Cached::Packed(_), held)) => (held.bytes(), 0),
            Some((Cached::Unpacked(_), held)) => (0, held.bytes()),
            None => (0, 0),
        };
        let (gained, lost) = (sizes(&new), sizes(&self.slots[block]));
        self.packed_bytes = self.packed_bytes + gained.0 - lost.0;
        self.unpacked_bytes = self.unpacked_bytes + gained.1 - lost.1;
        self.slots[block] = new;
    }

    fn bytes(&self) -> u64 {
        self.packed_bytes + self.unpacked_bytes
    }
}

impl Cache {
    pub fn new(budget: &Budget, blocks: &[BlockEntry]) -> Arc<Self> {
        let cache = Arc::new(Self {
            budget: budget.clone(),
            packed_bytes: blocks.iter().map(|block| block.length).sum(),
            unpacked_bytes: blocks.iter().map(|block| block.unpacked_bytes).sum(),
            contents: Mutex::new(Contents {
                slots: blocks.iter().map(|_| None).collect(),
                packed_bytes: 0,
                unpacked_bytes: 0,
            }),
        });
        budget.add_cache(Arc::<Self>::downgrade(&cache));
        cache
    }

    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.contents.lock().expect("no thread panicked")
    }

    pub fn get(&self, block: usize) -> Option<Cached> {
        self.contents().slots[block].as_ref().map(|(cached, _)| cached.clone())
    }

    /// Memory for one more unpacked block, if that leaves room for all the rest to stay packed.
    pub fn room_to_unpack(&self, bytes: u64) -> Option<Reservation> {
        let room = self.budget.reserve_spare(bytes)?;
        let contents = self.contents();
        let unpacked = contents.unpacked_bytes + bytes;
        let rest = self.packed_bytes as f64 * (1.0 - unpacked as f64 / self.unpacked_bytes as f64);
        (rest <= 0.0 || rest as u64 <= self.budget.spare() + contents.packed_bytes).then_some(room)
    }

    pub fn offer_packed(&self, block: usize, bytes: &[u8]) {
        if self.get(block).is_none()
            && let Some(room) = self.budget.reserve_spare(bytes.len() as u64)
        {
            self.keep(block, Cached::Packed(bytes.into()), room);
        }
    }

    pub fn keep(&self, block: usize, cached: Cached, room: Reservation) {
        self.contents().replace(block, Some((cached, room)));
    }
}

impl Reclaim for Cache {
    fn reclaimable(&self) -> u64 {
        self.contents().bytes()
    }

    fn reclaim(&self, bytes: u64) {
        let mut contents = self.contents();
        let goal = contents.bytes().saturating_sub(bytes);
        for packed_too in [false, true] {
            for block in (0..contents.slots.len()).rev() {
                if contents.bytes() > goal
                    && (packed_too || matches!(contents.slots[block], Some((Cached::Unpacked(_), _))))
                {
                    contents.replace(block, None);
                }
            }
        }
    }
}

//! What carries messages between ranks.

use super::trays::{SharedMemory, TRAY_BYTES};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::mpsc::{Receiver, Sender, channel};

/// Carries messages between the ranks of a job. No call waits for another rank.
pub trait Communicator: Send {
    /// This rank's number, from 0.
    fn rank(&self) -> usize;
    /// How many ranks there are.
    fn count(&self) -> usize;
    /// Starts to send a message to another rank.
    fn send(&mut self, to: usize, message: Vec<u8>);
    /// A message that has arrived, with its sender. Those of one sender come in their order.
    fn receive(&mut self, buffers: &mut Buffers) -> Option<(usize, Vec<u8>)>;
    /// How many messages still need further calls to get on their way.
    fn unsent(&mut self, buffers: &mut Buffers) -> usize;
    /// The resident memory that it takes, which counts against the cap.
    fn overhead(&self) -> u64 {
        0
    }
    /// What this rank shares with others on its machine, if anything.
    fn shared_memory(&self) -> Option<SharedMemory> {
        None
    }
}

/// Memory for messages, kept so that each pass does not fault in new pages.
#[derive(Default)]
pub struct Buffers(Vec<Vec<u8>>);

impl Buffers {
    const SIZE: usize = TRAY_BYTES;
    const MOST: usize = 128;

    /// An empty buffer with room for `length` bytes.
    pub fn take(&mut self, length: usize) -> Vec<u8> {
        if !(Self::SIZE / 8..=Self::SIZE).contains(&length) {
            return Vec::with_capacity(length);
        }
        self.0.pop().unwrap_or_else(|| Vec::with_capacity(Self::SIZE))
    }

    /// Takes a buffer back.
    pub fn give(&mut self, mut buffer: Vec<u8>) {
        if buffer.capacity() == Self::SIZE && self.0.len() < Self::MOST {
            buffer.clear();
            self.0.push(buffer);
        }
    }
}

/// Connects ranks that are threads of one process.
pub struct Loopback {
    rank: usize,
    others: Vec<Sender<(usize, Vec<u8>)>>,
    inbox: Receiver<(usize, Vec<u8>)>,
    memory: Arc<[AtomicU64]>,
}

impl Loopback {
    /// One end for each rank.
    pub fn connect(count: usize) -> Vec<Self> {
        let (others, inboxes): (Vec<_>, Vec<_>) = (0..count).map(|_| channel()).unzip();
        let memory: Arc<[_]> = (0..count * SharedMemory::REGION_BYTES / 8).map(|_| AtomicU64::new(0)).collect();
        let end = |(rank, inbox)| Self { rank, others: others.clone(), inbox, memory: memory.clone() };
        inboxes.into_iter().enumerate().map(end).collect()
    }
}

impl Communicator for Loopback {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.others.len()
    }

    fn send(&mut self, to: usize, message: Vec<u8>) {
        // A rank that has gone is noticed by its silence.
        let _ = self.others[to].send((self.rank, message));
    }

    fn receive(&mut self, _: &mut Buffers) -> Option<(usize, Vec<u8>)> {
        self.inbox.try_recv().ok()
    }

    fn unsent(&mut self, _: &mut Buffers) -> usize {
        0
    }

    fn shared_memory(&self) -> Option<SharedMemory> {
        Some(SharedMemory::in_words(&self.memory))
    }
}

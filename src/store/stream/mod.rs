//! The I/O thread, which reads blocks ahead of the compute threads.

#[cfg(target_os = "linux")]
mod ring;
mod storage;

pub use storage::{Buffer, Positioned, Request, Storage, open_storage};

use crate::zeros::{HUGE_PAGE, huge_pages};
use std::collections::{HashMap, VecDeque};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::sync::{Condvar, Mutex, MutexGuard};

/// Direct reads start and end at multiples of this, which suits every common device.
pub const ALIGNMENT: u64 = 4096;

/// The memory of a buffer for extents of up to so many bytes. One of half a huge page gets whole ones.
pub fn buffer_bytes(extent: u64) -> u64 {
    let (bytes, huge_page) = (extent + 2 * ALIGNMENT, HUGE_PAGE as u64);
    if 2 * bytes < huge_page { bytes } else { bytes.next_multiple_of(huge_page) }
}

/// A direct read into huge pages is one transfer, and can be twice as fast as one for each small page.
pub fn new_buffer(extent: u64) -> io::Result<Buffer> {
    huge_pages(buffer_bytes(extent) as usize)
}

/// A block's bytes, somewhere in a buffer.
pub struct Delivery {
    buffer: Buffer,
    bytes: Range<usize>,
}

impl Delivery {
    pub fn bytes(&self) -> &[u8] {
        &self.buffer[self.bytes.clone()]
    }
}

/// Where the I/O thread and the compute threads meet during one pass.
pub struct Stream {
    shelf: Mutex<Shelf>,
    delivered: Condvar,
    returned: Condvar,
}

struct Shelf {
    free: Vec<Buffer>,
    ready: HashMap<usize, io::Result<Delivery>>,
    closed: bool,
}

impl Stream {
    /// Each buffer must hold the largest extent and two alignments more.
    pub fn new(buffers: Vec<Buffer>) -> Self {
        let shelf = Shelf { free: buffers, ready: HashMap::new(), closed: false };
        Self { shelf: Mutex::new(shelf), delivered: Condvar::new(), returned: Condvar::new() }
    }

    fn shelf(&self) -> MutexGuard<'_, Shelf> {
        self.shelf.lock().expect("no thread panicked")
    }

    /// The I/O thread's work: reads `extents` in turn, as far ahead as there are buffers.
    /// Each comes with the key under which `take` finds it.
    pub fn serve(&self, storage: &mut dyn Storage, mut extents: VecDeque<(usize, Range<u64>)>) {
        let mut in_flight = HashMap::new();
        loop {
            let mut shelf = self.shelf();
            if in_flight.is_empty() {
                let idle = |shelf: &mut Shelf| shelf.free.is_empty() && !shelf.closed && !extents.is_empty();
                shelf = self.returned.wait_while(shelf, idle).expect("no thread panicked");
            }
            if shelf.closed {
                extents.clear();
            }
            let spare = shelf.free.len().saturating_sub(extents.len());
            let buffers = shelf.free.split_off(spare);
            drop(shelf);
            for (buffer, (key, extent)) in buffers.into_iter().zip(std::iter::from_fn(|| extents.pop_front())) {
                let position = extent.start / ALIGNMENT * ALIGNMENT;
                let length = (extent.end.next_multiple_of(ALIGNMENT) - position) as usize;
                in_flight.insert(key, (extent.start - position) as usize..(extent.end - position) as usize);
                storage.submit(Request { key, position, buffer, into: 0..length });
            }
            if in_flight.is_empty() {
                return;
            }
            let (mut request, count) = storage.complete();
            let bytes = in_flight[&request.key].clone();
            let outcome = match count {
                Ok(count) if request.into.start + count >= bytes.end => Ok(Delivery { buffer: request.buffer, bytes }),
                Ok(count) if count < ALIGNMENT as usize => {
                    Err(io::Error::new(ErrorKind::UnexpectedEof, "the store is cut short"))
                }
                Ok(count) => {
                    let whole = count / ALIGNMENT as usize * ALIGNMENT as usize;
                    request.position += whole as u64;
                    request.into.start += whole;
                    storage.submit(request);
                    continue;
                }
                Err(error) if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {
                    storage.submit(request);
                    continue;
                }
                Err(error) => Err(error),
            };
            in_flight.remove(&request.key);
            self.shelf().ready.insert(request.key, outcome);
            self.delivered.notify_all();
        }
    }

    /// Whether `take` would not wait.
    pub fn has(&self, key: usize) -> bool {
        self.shelf().ready.contains_key(&key)
    }

    /// Waits for an extent. Gives nothing once the stream is closed.
    pub fn take(&self, key: usize) -> Option<io::Result<Delivery>> {
        let missing = |shelf: &mut Shelf| !shelf.closed && !shelf.ready.contains_key(&key);
        self.delivered.wait_while(self.shelf(), missing).expect("no thread panicked").ready.remove(&key)
    }

    pub fn give_back(&self, delivery: Delivery) {
        self.shelf().free.push(delivery.buffer);
        self.returned.notify_one();
    }

    /// Releases all who wait, and lets the I/O thread end.
    pub fn close(&self) {
        self.shelf().closed = true;
        self.delivered.notify_all();
        self.returned.notify_one();
    }

    pub fn into_buffers(self) -> Vec<Buffer> {
        std::mem::take(&mut self.shelf().free)
    }
}

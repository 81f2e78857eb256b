//! How the I/O thread reaches the disk.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

/// Memory that starts at a page boundary, as direct reads need, and does not move.
pub type Buffer = memmap2::MmapMut;

/// A read from `position` in the file into part of a buffer.
pub struct Request {
    pub key: usize,
    pub position: u64,
    pub buffer: Buffer,
    pub into: Range<usize>,
}

/// Reads that may finish short, and in any order. Tests put their faults in here.
pub trait Storage: Send {
    fn submit(&mut self, request: Request);
    /// Waits for a submitted request, and returns it with the number of bytes read.
    fn complete(&mut self) -> (Request, io::Result<usize>);
}

/// One `pread` at a time.
pub struct Positioned {
    files: Vec<Arc<File>>,
    span: u64,
    waiting: VecDeque<Request>,
}

impl Positioned {
    pub fn new(file: Arc<File>) -> Self {
        Self::spanning(vec![file], u64::MAX)
    }

    /// Positions in each of `files` start at the next multiple of `span`.
    pub fn spanning(files: Vec<Arc<File>>, span: u64) -> Self {
        Self { files, span, waiting: VecDeque::new() }
    }
}

impl Storage for Positioned {
    fn submit(&mut self, request: Request) {
        self.waiting.push_back(request);
    }

    fn complete(&mut self) -> (Request, io::Result<usize>) {
        let mut request = self.waiting.pop_front().expect("a request was submitted");
        let file = &self.files[(request.position / self.span) as usize];
        let count = file.read_at(&mut request.buffer[request.into.clone()], request.position % self.span);
        (request, count)
    }
}

/// Direct reads through io_uring, without whichever of the two the system refuses.
#[cfg(target_os = "linux")]
pub fn open_storage(file: &Arc<File>, depth: usize) -> Box<dyn Storage> {
    let file = reopen_direct(file).map_or_else(|_| file.clone(), Arc::new);
    match super::ring::Ring::new(file.clone(), depth) {
        Ok(ring) => Box::new(ring),
        Err(_) => Box::new(Positioned::new(file)),
    }
}

#[cfg(not(target_os = "linux"))]
pub fn open_storage(file: &Arc<File>, _depth: usize) -> Box<dyn Storage> {
    Box::new(Positioned::new(file.clone()))
}

/// Goes by the descriptor, because a scratch file has no name and a store may have been replaced.
#[cfg(target_os = "linux")]
fn reopen_direct(file: &File) -> io::Result<File> {
    use std::os::fd::AsRawFd;
    use std::os::unix::fs::OpenOptionsExt;
    let direct =
        File::options().read(true).custom_flags(libc::O_DIRECT).open(format!("/proc/self/fd/{}", file.as_raw_fd()))?;
    // Some file systems accept the flag and then refuse the reads.
    direct.read_at(&mut Buffer::map_anon(super::ALIGNMENT as usize)?, 0)?;
    Ok(direct)
}

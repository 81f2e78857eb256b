//! Reads through io_uring. Buffers are not registered, so no locked memory is needed for them.

use super::storage::{Request, Storage};
use io_uring::{IoUring, Probe, opcode, types};
use std::collections::HashMap;
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::fd::AsRawFd;
use std::sync::Arc;

pub struct Ring {
    ring: IoUring,
    file: Arc<File>,
    /// Owns each buffer while the kernel may write to it.
    in_flight: HashMap<usize, Request>,
}

impl Ring {
    /// A ring for at most `depth` requests at once.
    pub fn new(file: Arc<File>, depth: usize) -> io::Result<Self> {
        let ring = IoUring::new(depth.next_power_of_two() as u32)?;
        let mut probe = Probe::new();
        ring.submitter().register_probe(&mut probe)?;
        if !probe.is_supported(opcode::Read::CODE) {
            return Err(ErrorKind::Unsupported.into());
        }
        Ok(Self { ring, file, in_flight: HashMap::new() })
    }
}

impl Storage for Ring {
    fn submit(&mut self, mut request: Request) {
        let target = &mut request.buffer[request.into.clone()];
        let read =
            opcode::Read::new(types::Fd(self.file.as_raw_fd()), target.as_mut_ptr(), target.len().min(1 << 30) as u32);
        let entry = read.offset(request.position).build().user_data(request.key as u64);
        self.in_flight.insert(request.key, request);
        // SAFETY: the buffer is a mapping, so it stays put. `in_flight` keeps it until the read
        // completes, and `drop` leaks it if that never happens. The kernel holds the file open.
        unsafe { self.ring.submission().push(&entry) }.expect("the ring has room for every buffer");
    }

    fn complete(&mut self) -> (Request, io::Result<usize>) {
        loop {
            let entered = self.ring.submit_and_wait(1);
            if let Some(done) = self.ring.completion().next()
                && let Some(request) = self.in_flight.remove(&(done.user_data() as usize))
            {
                let count = usize::try_from(done.result()).map_err(|_| io::Error::from_raw_os_error(-done.result()));
                return (request, count);
            }
            // The ring is valid and never overfull, so io_uring_enter(2) can only ask to be called again.
            if let Err(error) = entered {
                assert!(
                    matches!(error.raw_os_error(), Some(libc::EINTR | libc::EAGAIN | libc::EBUSY | libc::ENOMEM)),
                    "{error}"
                );
            }
        }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        self.in_flight.drain().for_each(std::mem::forget);
    }
}

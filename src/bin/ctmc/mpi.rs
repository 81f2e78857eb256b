//! Carries the ranks' messages over MPI.

use crate::Status;
use crate::launcher::{Launch, Work};
use ctmc::{Buffers, Communicator, Error, Ranks, Result, SharedMemory};
use mpi::topology::SimpleCommunicator;
use mpi::traits::{AsRaw, Communicator as _, CommunicatorCollectives};
use mpi::{Threading, ffi};
use std::collections::VecDeque;
use std::ffi::c_int;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;

pub fn run(launch: Launch, work: Work<'_>) -> Result<Status> {
    // With more ranks than cores Open MPI would yield at every poll, even between two tiles. Ranks sleep instead.
    const YIELDING: &str = "OMPI_MCA_mpi_yield_when_idle";
    if std::env::var_os(YIELDING).is_none() {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(YIELDING, "0") };
    }
    let (universe, threading) = mpi::initialize_with_threading(Threading::Serialized).expect("MPI starts only here");
    let world = universe.world();
    if threading < Threading::Serialized {
        return Err(Error::Usage("this MPI library does not allow threads (MPI_THREAD_SERIALIZED)".into()));
    }
    if world.size() as usize != launch.count {
        let count = launch.count;
        return Err(Error::Usage(format!("MPI did not connect the {count} ranks; use mpirun, or srun --mpi=pmix")));
    }
    let (rank, count) = (world.rank() as usize, launch.count);
    let (mut window, regions) = share_memory(&world);
    let link = Mpi { world: world.as_raw(), rank, count, regions, sending: Vec::new(), receiving: VecDeque::new() };
    let mut joined = None;
    let job = || Ranks::run(Box::new(link), |ranks| work(Some(joined.insert(ranks.clone()))));
    // Ending MPI in good order needs every rank, so without one the job is aborted.
    match catch_unwind(AssertUnwindSafe(job)) {
        Err(_) => world.abort(1),
        Ok(Err(error)) if joined.take().is_some_and(|ranks| ranks.has_lost_one()) => {
            // If rank 0 is the one that has gone, rank 1 speaks, and is given time to.
            if rank <= 1 {
                let _ = writeln!(std::io::stderr(), "error: {error}");
            } else {
                std::thread::sleep(std::time::Duration::from_secs(3));
            }
            world.abort(1)
        }
        Ok(outcome) => {
            drop(joined);
            if let Some(window) = &mut window {
                // SAFETY: the job has ended on all ranks, and nothing uses the window's memory any more.
                unsafe { ffi::MPI_Win_free(window) };
            }
            outcome
        }
    }
}

/// If this machine has several ranks, a window with a region for each, and where those start.
fn share_memory(world: &SimpleCommunicator) -> (Option<ffi::MPI_Win>, Vec<(usize, NonNull<u8>)>) {
    let machine = world.split_shared(0);
    if machine.size() == 1 {
        return (None, Vec::new());
    }
    let mut ranks = vec![0; machine.size() as usize];
    machine.all_gather_into(&world.rank(), &mut ranks[..]);
    // SAFETY: MPI fills the handle and the addresses, and this rank's region has so many bytes.
    unsafe {
        let (mut window, mut start) = (ffi::RSMPI_WIN_NULL, std::ptr::null_mut::<u8>());
        let (mut size, mut unit) = (SharedMemory::REGION_BYTES as ffi::MPI_Aint, 1);
        let (hints, address) = (ffi::RSMPI_INFO_NULL, (&raw mut start).cast());
        ffi::MPI_Win_allocate_shared(size, unit, hints, machine.as_raw(), address, &mut window);
        start.write_bytes(0, SharedMemory::REGION_BYTES);
        machine.barrier();
        let region = |(rank, neighbour)| {
            ffi::MPI_Win_shared_query(window, neighbour, &mut size, &mut unit, (&raw mut start).cast());
            (rank as usize, NonNull::new(start).expect("every rank has a region"))
        };
        (Some(window), ranks.into_iter().zip(0..).map(region).collect())
    }
}

/// A message that MPI may still be reading or writing. MPI's own errors end the job, so no call's result is read.
struct Transfer {
    request: ffi::MPI_Request,
    peer: usize,
    bytes: Vec<u8>,
    length: usize,
}

impl Transfer {
    fn is_done(&mut self) -> bool {
        let mut done = 0;
        // SAFETY: the request is live or null, and its buffer is still here.
        unsafe { ffi::MPI_Test(&mut self.request, &mut done, ffi::RSMPI_STATUS_IGNORE) };
        done != 0
    }
}

struct Mpi {
    world: ffi::MPI_Comm,
    rank: usize,
    count: usize,
    regions: Vec<(usize, NonNull<u8>)>,
    sending: Vec<Transfer>,
    receiving: VecDeque<Transfer>,
}

// SAFETY: MPI has granted calls from any thread, one at a time, and every call here takes `&mut self`.
unsafe impl Send for Mpi {}

impl Drop for Mpi {
    fn drop(&mut self) {
        // MPI may yet use the buffers of unfinished transfers.
        self.sending.drain(..).chain(self.receiving.drain(..)).for_each(std::mem::forget);
    }
}

impl Mpi {
    /// Starts to receive the next message that has been announced, if there is one.
    fn accept(&mut self, buffers: &mut Buffers) -> Option<Transfer> {
        // SAFETY: MPI fills the status and the handle if it finds a message. The buffer has room for that
        // message, and its memory stays put in the transfer until the request is done.
        unsafe {
            let (mut found, mut length, mut status) = (0, 0, std::mem::zeroed::<ffi::MPI_Status>());
            let (mut message, mut request) = (ffi::RSMPI_MESSAGE_NULL, ffi::RSMPI_REQUEST_NULL);
            ffi::MPI_Improbe(ffi::RSMPI_ANY_SOURCE, 0, self.world, &mut found, &mut message, &mut status);
            if found == 0 {
                return None;
            }
            ffi::MPI_Get_count(&status, ffi::RSMPI_UINT8_T, &mut length);
            let mut bytes = buffers.take(length as usize);
            ffi::MPI_Imrecv(bytes.as_mut_ptr().cast(), length, ffi::RSMPI_UINT8_T, &mut message, &mut request);
            Some(Transfer { request, peer: status.MPI_SOURCE as usize, bytes, length: length as usize })
        }
    }
}

impl Communicator for Mpi {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.count
    }

    /// The library's code and tables, and spare buffers.
    fn overhead(&self) -> u64 {
        24 << 20
    }

    fn shared_memory(&self) -> Option<SharedMemory> {
        // SAFETY: the regions are those of one window, which is cleared before the job and freed after it.
        Some(unsafe { SharedMemory::new(self.regions.iter().copied()) })
    }

    fn send(&mut self, peer: usize, bytes: Vec<u8>) {
        let length = c_int::try_from(bytes.len()).expect("a message has less than 2 GiB");
        // SAFETY: the bytes stay put in the transfer until the request is done.
        let request = unsafe {
            let (mut request, start) = (ffi::RSMPI_REQUEST_NULL, bytes.as_ptr().cast());
            ffi::MPI_Isend(start, length, ffi::RSMPI_UINT8_T, peer as c_int, 0, self.world, &mut request);
            request
        };
        self.sending.push(Transfer { request, peer, bytes, length: length as usize });
    }

    fn receive(&mut self, buffers: &mut Buffers) -> Option<(usize, Vec<u8>)> {
        if self.receiving.is_empty() || !self.receiving[0].is_done() {
            while let Some(transfer) = self.accept(buffers) {
                self.receiving.push_back(transfer);
            }
        }
        // A long message holds back the later ones of its own sender only.
        let mut busy = Vec::new();
        let ready = self.receiving.iter_mut().position(|transfer| {
            let ready = !busy.contains(&transfer.peer) && transfer.is_done();
            if !ready && !busy.contains(&transfer.peer) {
                busy.push(transfer.peer);
            }
            ready
        })?;
        let Transfer { peer, mut bytes, length, .. } = self.receiving.remove(ready)?;
        // SAFETY: MPI has written so many bytes.
        unsafe { bytes.set_len(length) };
        Some((peer, bytes))
    }

    fn unsent(&mut self, buffers: &mut Buffers) -> usize {
        // Each test that fails costs a poll of the network, so the first ends the search.
        let done = self.sending.iter_mut().position(|transfer| !transfer.is_done()).unwrap_or(self.sending.len());
        self.sending.drain(..done).for_each(|transfer| buffers.give(transfer.bytes));
        self.sending.len()
    }
}

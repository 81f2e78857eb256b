//! Records that threads write in any order, and that the rank with their state reads a bin at a time.
//!
//! A record is a few words, of which the first is a state. A bin has the records of a range of
//! states, in chunks that go to a scratch file when memory is short. A pile of few records costs no
//! more than those, however large the chain.

use super::PURPOSE;
use super::chains::{Chains, RECORDS_PER_THREAD};
use super::stock::{Slab, lock};
use crate::context::Reservation;
use crate::error::{AtPath, Error, Result};
use crate::ranks::Ranks;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

/// The bytes of a bin that the processor's cache can sort.
const IDEAL_BIN: usize = 1 << 18;
/// The fewest and the most records in a chunk.
const CHUNK: (usize, usize) = (32, 512);
/// Bins are few enough for chunks of this length, which a disk writes well. A large bin is dealt again.
const GOOD_CHUNK: usize = 256;
/// Memory is looked for again after so many chunks have gone to disk.
const SPILLS_AT_ONCE: usize = 64;

/// Where a record goes, if the chain is split.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Route {
    Owner,
    Everyone,
}

pub(super) struct Pile<'a, const N: usize> {
    chains: &'a Chains,
    route: Option<(&'a Ranks, Route)>,
    /// The values of the word that chooses a record's bin.
    keys: Range<u64>,
    shift: u32,
    bins: usize,
    chunk: usize,
    /// What each thread has written, before and after `seal`.
    open: Mutex<Vec<Sheaf<N>>>,
    sealed: Vec<Sheaf<N>>,
    file: OnceLock<Result<File>>,
    file_end: AtomicU64,
}

struct Sheaf<const N: usize> {
    /// The bins, and then what waits to be sent to each rank.
    stacks: Vec<Stack<N>>,
    slabs: Vec<Slab>,
    /// What is left of the last slab.
    free: Range<usize>,
    spills: usize,
    /// For the open chunks beyond a buffer's worth.
    _held: Option<Reservation>,
}

/// Each full chunk ends with one more record, which gives the place of the chunk before it.
#[derive(Default)]
struct Stack<const N: usize> {
    full: usize,
    top: Place,
    open: Vec<[u64; N]>,
}

/// `ON_DISK` and a position in the file, or a slab above bit 32 and an offset below.
type Place = u64;
const ON_DISK: Place = 1 << 63;

impl<'a, const N: usize> Pile<'a, N> {
    /// For about so many `records` on this rank.
    pub fn new(chains: &'a Chains, route: Route, records: u64) -> Self {
        // Bins cover the states of other ranks too, and stay empty there.
        let spread = chains.ranks().map_or(1, Ranks::count) as u64;
        let fewest = chains.states.div_ceil(chains.widest_window());
        let mut pile = Self::over(chains, 0..chains.states, records * spread, fewest);
        pile.route = chains.ranks().map(|ranks| (ranks, route));
        pile
    }

    fn over(chains: &'a Chains, keys: Range<u64>, records: u64, fewest_bins: u64) -> Self {
        let (fitting, width) = (chains.buffer / (8 * N), keys.end - keys.start);
        let for_cache = records / (fitting / 4).min(IDEAL_BIN / (8 * N)) as u64;
        let for_threads = (records / RECORDS_PER_THREAD).min(2 * chains.threads as u64);
        let wanted = for_cache.max(for_threads).min((fitting / GOOD_CHUNK) as u64).max(fewest_bins);
        let shift = if wanted == 1 { width.ilog2() + 1 } else { width.div_ceil(wanted).ilog2() };
        let bins = ((width - 1) >> shift) as usize + 1;
        // With the record that ends it, a chunk just fills a list that has grown by doubling.
        let chunk = (1 << (fitting / bins).clamp(CHUNK.0, CHUNK.1).ilog2()) - 1;
        let (open, sealed, file, file_end) = Default::default();
        Self { chains, route: None, keys, shift, bins, chunk, open, sealed, file, file_end }
    }

    /// Lets `work` add records. Several threads may do so at once.
    pub fn write<T>(&self, work: impl FnOnce(&mut Pen<'_, N>) -> Result<T>) -> Result<T> {
        let idle = lock(&self.open).pop();
        let (sheaf, is_routed) = (idle.map_or_else(|| self.new_sheaf(), Ok)?, self.route.is_some());
        let mut pen = Pen { pile: self, is_routed, shift: self.shift, chunk: self.chunk, sheaf, failure: None };
        let result = work(&mut pen);
        lock(&self.open).push(pen.sheaf);
        pen.failure.map_or(result, Err)
    }

    fn new_sheaf(&self) -> Result<Sheaf<N>> {
        let stacks = self.bins + self.route.map_or(0, |(ranks, _)| ranks.count());
        let excess = (stacks * (self.chunk * 8 * N + size_of::<Stack<N>>())).checked_sub(self.chains.buffer);
        let held = excess.map(|bytes| self.chains.context().memory.reserve(bytes as u64, PURPOSE)).transpose()?;
        let stacks = std::iter::repeat_with(Stack::default).take(stacks).collect();
        Ok(Sheaf { stacks, slabs: Vec::new(), free: 0..0, spills: 0, _held: held })
    }

    /// Ends the writing, and takes each record where it goes. All ranks must call it.
    pub fn seal(mut self) -> Result<Self> {
        if let Some((ranks, route)) = self.route.take() {
            self.exchange(ranks, route)?;
        }
        self.sealed = std::mem::take(&mut lock(&self.open));
        Ok(self)
    }

    fn exchange(&self, ranks: &Ranks, route: Route) -> Result<()> {
        let mut senders = std::mem::take(&mut *lock(&self.open));
        let (most, mut copy) = ((self.chains.buffer / ranks.count()).min(1 << 18), Vec::new());
        loop {
            let (mut messages, mut finished) = (vec![Vec::new(); ranks.count()], true);
            for Sheaf { stacks, slabs, .. } in &mut senders {
                for (Stack { full, top, open }, message) in stacks[self.bins..].iter_mut().zip(&mut messages) {
                    message.extend_from_slice(bytemuck::cast_slice(&std::mem::take(open)));
                    while *full > 0 && message.len() < most {
                        message.extend_from_slice(bytemuck::cast_slice(self.read(top, slabs, &mut copy)?));
                        *full -= 1;
                    }
                    finished &= *full == 0;
                }
            }
            if route == Route::Everyone {
                messages = vec![messages.swap_remove(0); ranks.count()];
            }
            messages.iter_mut().for_each(|message| message.push(finished.into()));
            for mut message in ranks.swap(messages)? {
                finished &= message.pop() == Some(1);
                self.write(|pen| {
                    message.chunks_exact(8 * N).for_each(|bytes| pen.push(bytemuck::pod_read_unaligned(bytes)));
                    Ok(())
                })?;
            }
            if finished {
                lock(&self.open).append(&mut senders);
                return Ok(());
            }
        }
    }

    fn spill(&self, bytes: &[u8]) -> Result<u64> {
        let context = self.chains.context();
        let file = self.file.get_or_init(|| context.scratch_file());
        let file = file.as_ref().map_err(|error| Error::Resources(error.to_string()))?;
        let position = self.file_end.fetch_add(bytes.len() as u64, Relaxed);
        file.write_all_at(bytes, position).or_else(|error| Err(error).at(context.scratch_folder())).map(|()| position)
    }

    /// The records of the chunk at `place`, which moves on to the chunk before it.
    fn read<'b>(&self, place: &mut Place, slabs: &'b [Slab], copy: &'b mut Vec<[u64; N]>) -> Result<&'b [[u64; N]]> {
        let records: &[[u64; N]] = match self.file.get() {
            Some(Ok(file)) if *place >= ON_DISK => {
                copy.resize(self.chunk + 1, [0; N]);
                let outcome = file.read_exact_at(bytemuck::cast_slice_mut(copy), *place - ON_DISK);
                outcome.or_else(|error| Err(error).at(self.chains.context().scratch_folder()))?;
                copy
            }
            _ => {
                let bytes = &slabs[(*place >> 32) as usize].bytes[*place as u32 as usize..];
                bytemuck::cast_slice(&bytes[..(self.chunk + 1) * 8 * N])
            }
        };
        *place = records[self.chunk][0];
        Ok(&records[..self.chunk])
    }

    /// The bins of a sealed pile that have records, ascending.
    pub fn bins(&self) -> impl Iterator<Item = Bin<'_, N>> {
        (0..self.bins).map(|index| Bin { pile: self, index }).filter(|bin| bin.length() > 0)
    }

    pub fn length(&self) -> u64 {
        self.bins().map(|bin| bin.length() as u64).sum()
    }

    /// Hands those bins to `work`, on all threads.
    pub fn for_each_bin(&self, work: &(dyn Fn(Bin<'_, N>) -> Result<()> + Sync)) -> Result<()> {
        self.chains.run(self.bins, self.length(), &|index| {
            Some(Bin { pile: self, index }).filter(|bin| bin.length() > 0).map_or(Ok(()), work)
        })
    }

    /// `Bin::for_each_batch` for every bin, on all threads.
    pub fn for_each_batch(&self, work: &(dyn Fn(&[[u64; N]]) -> Result<()> + Sync)) -> Result<()> {
        self.for_each_bin(&|bin| bin.for_each_batch(&mut |batch| work(batch)))
    }
}

impl<const N: usize> Drop for Pile<'_, N> {
    fn drop(&mut self) {
        self.sealed.append(&mut lock(&self.open));
        self.sealed.iter_mut().for_each(|sheaf| self.chains.stock.give_back(&mut sheaf.slabs));
    }
}

/// One thread's way to add to a pile.
pub(super) struct Pen<'a, const N: usize> {
    pile: &'a Pile<'a, N>,
    is_routed: bool,
    shift: u32,
    chunk: usize,
    sheaf: Sheaf<N>,
    failure: Option<Error>,
}

impl<const N: usize> Pen<'_, N> {
    #[inline(always)]
    pub fn push(&mut self, record: [u64; N]) {
        let stack = if self.is_routed { self.stack_on_ranks(record[0]) } else { (record[0] >> self.shift) as usize };
        self.put(stack, record);
    }

    #[inline(never)]
    fn stack_on_ranks(&self, state: u64) -> usize {
        let Pile { chains, route, bins, .. } = *self.pile;
        match (route, chains.owner(state)) {
            (Some((_, Route::Everyone)), _) => bins,
            (Some((ranks, _)), owner) if owner != ranks.rank() => bins + owner,
            _ => (state >> self.shift) as usize,
        }
    }

    #[inline(always)]
    fn put(&mut self, stack: usize, record: [u64; N]) {
        let open = &mut self.sheaf.stacks[stack].open;
        open.push(record);
        if open.len() == self.chunk {
            self.close_chunk(stack);
        }
    }

    #[cold]
    fn close_chunk(&mut self, stack: usize) {
        let (Sheaf { stacks, slabs, free, spills, .. }, chains) = (&mut self.sheaf, self.pile.chains);
        let Stack { full, top, open } = &mut stacks[stack];
        open.push([*top; N]);
        let bytes: &[u8] = bytemuck::cast_slice(open);
        if free.len() < bytes.len()
            && spills.is_multiple_of(SPILLS_AT_ONCE)
            && let Some(slab) = chains.stock.take_slab(chains.context())
        {
            *free = 0..slab.bytes.len();
            slabs.push(slab);
        }
        let place = if free.len() < bytes.len() {
            *spills += 1;
            self.pile.spill(bytes).map(|position| ON_DISK + position)
        } else {
            let (slab, offset) = (slabs.len() - 1, free.start);
            slabs[slab].bytes[offset..][..bytes.len()].copy_from_slice(bytes);
            free.start += bytes.len();
            Ok((slab as u64) << 32 | offset as u64)
        };
        match place {
            Ok(place) => (*full, *top) = (*full + 1, place),
            Err(error) => self.failure = Some(error),
        }
        open.clear();
    }
}

#[derive(Clone, Copy)]
pub(super) struct Bin<'a, const N: usize> {
    pile: &'a Pile<'a, N>,
    index: usize,
}

impl<'a, const N: usize> Bin<'a, N> {
    pub fn length(self) -> usize {
        let stacks = self.pile.sealed.iter().map(|sheaf| &sheaf.stacks[self.index]);
        stacks.map(|stack| stack.full * self.pile.chunk + stack.open.len()).sum()
    }

    /// The values that choose this bin.
    pub fn keys(self) -> Range<u64> {
        let Pile { keys, shift, .. } = self.pile;
        let start = keys.start + ((self.index as u64) << shift);
        start..keys.end.min(start + (1 << shift))
    }

    /// Shows the records a few at a time, always in the same order, until `visit` returns false.
    pub fn for_each_while(self, mut visit: impl FnMut(&[[u64; N]]) -> bool) -> Result<bool> {
        let mut copy = Vec::new();
        for Sheaf { stacks, slabs, .. } in &self.pile.sealed {
            let Stack { full, mut top, ref open } = stacks[self.index];
            for _ in 0..full {
                self.pile.chains.context().check_cancelled()?;
                if !visit(self.pile.read(&mut top, slabs, &mut copy)?) {
                    return Ok(false);
                }
            }
            if !visit(open) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    #[inline]
    pub fn for_each(self, mut visit: impl FnMut([u64; N])) -> Result<()> {
        let visit = |records: &[[u64; N]]| {
            records.iter().for_each(|record| visit(*record));
            true
        };
        self.for_each_while(visit).map(drop)
    }

    /// Deals the records into smaller bins, by a word whose values are among `keys`.
    pub fn deal(self, word: usize, keys: Range<u64>) -> Result<Pile<'a, N>> {
        let pile = Pile::over(self.pile.chains, keys, self.length() as u64, 4);
        let bin = |record: [u64; N]| ((record[word] - pile.keys.start) >> pile.shift) as usize;
        pile.write(|pen| self.for_each(|record| pen.put(bin(record), record)))?;
        pile.seal()
    }

    /// Shows the records by ascending state, in batches that each have all those of their states.
    pub fn for_each_batch(self, work: &mut dyn FnMut(&[[u64; N]]) -> Result<()>) -> Result<()> {
        let (chains, keys, bytes) = (self.pile.chains, self.keys(), self.length() * 8 * N);
        if bytes > chains.buffer && keys.end - keys.start > 1 {
            return self.deal(0, keys)?.bins().try_for_each(|bin| bin.for_each_batch(work));
        }
        let excess = bytes.checked_sub(chains.buffer);
        let _held = excess.map(|bytes| chains.context().memory.reserve(2 * bytes as u64, PURPOSE)).transpose()?;
        chains.stock.with_space(2 * self.length() * N, |space| {
            let ((batch, spare), mut filled) = (space.as_chunks_mut().0.split_at_mut(self.length()), 0);
            self.for_each_while(|records| {
                batch[filled..][..records.len()].copy_from_slice(records);
                filled += records.len();
                true
            })?;
            work(sort(batch, spare, keys))
        })
    }
}

/// The states from the first of a batch to its last.
pub(super) fn hull<const N: usize>(batch: &[[u64; N]]) -> Range<u64> {
    batch[0][0]..batch[batch.len() - 1][0] + 1
}

/// A radix sort by state, lowest digit first.
fn sort<'a, const N: usize>(
    mut records: &'a mut [[u64; N]],
    mut sorted: &'a mut [[u64; N]],
    states: Range<u64>,
) -> &'a [[u64; N]] {
    if records.len() < 128 {
        records.sort_unstable_by_key(|record| record[0]);
        return records;
    }
    let bits = (states.end - states.start).next_power_of_two().ilog2();
    let passes = bits.div_ceil(records.len().ilog2().clamp(8, 12));
    let width = bits.div_ceil(passes.max(1));
    let mut starts = vec![0; 1 << width];
    for pass in 0..passes {
        let digit = |record: &[u64; N]| ((record[0] - states.start) >> (pass * width)) as usize & ((1 << width) - 1);
        starts.fill(0);
        records.iter().for_each(|record| starts[digit(record)] += 1);
        starts.iter_mut().fold(0, |start, count| start + std::mem::replace(count, start));
        for record in records.iter() {
            let next = &mut starts[digit(record)];
            sorted[*next] = *record;
            *next += 1;
        }
        std::mem::swap(&mut records, &mut sorted);
    }
    records
}

//! A stable distribution sort by `to`.
//!
//! Entries are dealt into buckets, one for each range of keys, and a bucket too large for a
//! thread's share of memory is dealt again. A cursor counting-sorts each bucket as it gets there.

use super::shelf::{CHUNK, Entry, Shelf};
use super::spool::{Spool, take_next, workers_for};
use crate::context::{Context, Progress, Reservation};
use crate::error::Result;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

/// Entries in a bucket that the processor's cache can sort.
const IDEAL_BUCKET: u64 = 1 << 15;
const LARGEST_BUCKET: u64 = 1 << 21;
const MOST_BUCKETS: u64 = 4096;
const PURPOSE: &str = "sorting the transitions";

/// An entry without its key.
#[derive(Clone, Copy, Debug, Default)]
pub struct Item {
    pub from: u64,
    pub rate: f64,
}

struct Bucket {
    keys: Range<u64>,
    /// One from each thread that dealt, in the order of the input.
    parts: Vec<Spool>,
}

impl Bucket {
    fn length(&self) -> u64 {
        self.parts.iter().map(Spool::length).sum()
    }

    /// What a cursor needs for it.
    fn bytes(&self) -> u64 {
        self.length() * size_of::<Item>() as u64 + (self.keys.end - self.keys.start) * size_of::<usize>() as u64
    }
}

/// May change or add to the entries of each chunk as it is first read.
type Prepare<'a> = &'a (dyn Fn(&mut Vec<Entry>) + Sync);

pub struct Sorted {
    buckets: Vec<Bucket>,
}

impl Sorted {
    /// Sorts entries whose `to` is less than `keys`.
    pub fn new(context: &Context, spool: Spool, keys: u64) -> Result<Self> {
        Self::prepared(context, spool, keys, &|_| {})
    }

    pub(super) fn prepared(context: &Context, spool: Spool, keys: u64, prepare: Prepare<'_>) -> Result<Self> {
        if spool.length() + keys <= IDEAL_BUCKET {
            let mut prepared = Spool::new(context);
            spool.for_each_chunk(&mut |entries| {
                let mut entries = entries.to_vec();
                prepare(&mut entries);
                prepared.extend(&entries)
            })?;
            return Ok(Self { buckets: vec![Bucket { keys: 0..keys, parts: vec![prepared] }] });
        }
        context.progress(Progress { stage: "sorting", ..Progress::default() });
        let share = context.memory.cap() / 16 / context.thread_count() as u64;
        let limit = share.clamp(1 << 16, LARGEST_BUCKET * size_of::<Item>() as u64);
        let mut waiting = deal(context, Bucket { keys: 0..keys, parts: vec![spool] }, limit, prepare)?;
        waiting.reverse();
        let mut buckets = Vec::new();
        while let Some(bucket) = waiting.pop() {
            if bucket.bytes() <= limit || bucket.keys.end - bucket.keys.start == 1 {
                buckets.push(bucket);
            } else {
                waiting.extend(deal(context, bucket, limit, &|_| {})?.into_iter().rev());
            }
        }
        Ok(Self { buckets })
    }

    /// The memory that one cursor needs.
    pub fn cursor_bytes(&self) -> u64 {
        self.buckets.iter().map(Bucket::bytes).max().unwrap_or(0)
    }

    pub fn cursor(&self, context: &Context) -> Result<Cursor<'_>> {
        Ok(Cursor { _held: Some(context.memory.reserve(self.cursor_bytes(), PURPOSE)?), ..self.prepaid_cursor() })
    }

    /// A cursor whose memory the caller has reserved.
    pub(super) fn prepaid_cursor(&self) -> Cursor<'_> {
        Cursor { buckets: &self.buckets, keys: 0..0, starts: Vec::new(), items: Vec::new(), _held: None }
    }
}

/// Splits a bucket into at least two, of at most `limit` bytes if its keys are evenly spread.
fn deal(context: &Context, whole: Bucket, limit: u64, prepare: Prepare<'_>) -> Result<Vec<Bucket>> {
    let workers = workers_for(context, whole.length() as usize / CHUNK) as u64;
    let buffers = workers * (CHUNK * size_of::<Entry>()) as u64;
    let affordable = (context.memory.available() / 2 / buffers).clamp(2, MOST_BUCKETS);
    let wanted = whole.bytes().div_ceil((limit / 2).min(IDEAL_BUCKET * size_of::<Item>() as u64));
    let (first, width) = (whole.keys.start, whole.keys.end - whole.keys.start);
    let shift = width.div_ceil(wanted.clamp(3, affordable.max(3))).next_power_of_two().trailing_zeros();
    let count = width.div_ceil(1 << shift);
    let _held = context.memory.reserve(count * buffers, PURPOSE)?;

    let mut chunks = Vec::new();
    for part in whole.parts {
        chunks.append(&mut part.into_chunks()?);
    }
    let mut shares: Vec<_> =
        (1..=workers as usize).rev().map(|left| chunks.split_off(chunks.len() - chunks.len() / left)).collect();
    shares.reverse();
    let shares = Mutex::new(shares.into_iter().enumerate());
    let dealt: Vec<OnceLock<Vec<Spool>>> = (0..workers).map(|_| OnceLock::new()).collect();
    context.fan_out(workers as usize, |_| {
        let Some((place, share)) = take_next(&shares) else { return Ok(()) };
        let (shelf, mut entries) = (Shelf::new(context), Vec::new());
        let mut parts: Vec<_> = (0..count).map(|_| Spool::on(shelf.clone())).collect();
        for chunk in share {
            chunk.copy_into(&mut entries)?;
            prepare(&mut entries);
            for &entry in &entries {
                parts[((entry.to - first) >> shift) as usize].push(entry)?;
            }
        }
        parts.iter_mut().try_for_each(Spool::close)?;
        dealt[place].get_or_init(|| parts);
        Ok(())
    })?;

    let mut dealt: Vec<_> = dealt.into_iter().filter_map(OnceLock::into_inner).map(Vec::into_iter).collect();
    let bucket = |place: u64| Bucket {
        keys: first + (place << shift)..first + width.min((place + 1) << shift),
        parts: dealt.iter_mut().filter_map(Iterator::next).collect(),
    };
    Ok((0..count).map(bucket).collect())
}

/// Reads a sort's result. It is quick when asked for ascending keys.
pub struct Cursor<'a> {
    buckets: &'a [Bucket],
    keys: Range<u64>,
    starts: Vec<usize>,
    items: Vec<Item>,
    _held: Option<Reservation>,
}

impl Cursor<'_> {
    /// The entries with this key, in the order in which they came.
    #[inline]
    pub fn items(&mut self, key: u64) -> Result<&mut [Item]> {
        if !self.keys.contains(&key) {
            self.load(key)?;
        }
        let place = (key - self.keys.start) as usize;
        Ok(&mut self.items[self.starts[place]..self.starts[place + 1]])
    }

    fn load(&mut self, key: u64) -> Result<()> {
        let bucket = &self.buckets[self.buckets.partition_point(|bucket| bucket.keys.end <= key)];
        let Self { starts, items, .. } = self;
        let place = |entry: Entry| (entry.to - bucket.keys.start) as usize;
        self.keys = 0..0;
        // Counts go two places up, so that placing the items leaves each start where it belongs.
        starts.clear();
        starts.resize((bucket.keys.end - bucket.keys.start) as usize + 2, 0);
        for part in &bucket.parts {
            part.for_each(|entry| starts[place(entry) + 2] += 1)?;
        }
        for place in 1..starts.len() {
            starts[place] += starts[place - 1];
        }
        items.resize(bucket.length() as usize, Item::default());
        for part in &bucket.parts {
            part.for_each(|entry| {
                let next = &mut starts[place(entry) + 1];
                items[*next] = Item { from: entry.from, rate: entry.rate };
                *next += 1;
            })?;
        }
        self.keys = bucket.keys.clone();
        Ok(())
    }
}

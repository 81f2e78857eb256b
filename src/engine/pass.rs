//! One pass over the matrix: threads work along their strands while blocks stream in.

use super::exchange::Exchange;
use super::schedule::Schedule;
use super::supply::Supply;
use super::workspace::{Workspace, Workspaces};
use crate::context::Context;
use crate::error::Result;
use crate::ranks::Activity;
use crate::store::{Block, Tile};
use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Mutex, MutexGuard};
use std::time::{Duration, Instant};

/// Takes the unit's place in the schedule, a tile, and the thread's working space.
pub type TileWork<'a> = dyn Fn(usize, Tile<'_>, &mut Workspace) -> Result<()> + Sync + 'a;

const EVERYTHING: Range<u32> = 0..u32::MAX;
const NOTHING: Range<u32> = 0..0;

pub fn lock<T>(shared: &Mutex<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("no thread panicked")
}

/// The units that a thread may have taken and not finished, on a cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Unfinished(AtomicU64);

impl Unfinished {
    fn publish(&self, units: Range<u32>, ordering: Ordering) {
        self.0.store(u64::from(units.start) << 32 | u64::from(units.end), ordering);
    }

    fn read(&self) -> Range<u32> {
        let both = self.0.load(Ordering::SeqCst);
        (both >> 32) as u32..both as u32
    }
}

/// Consecutive strands that are handed out in order, on a cache line of their own.
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: usize,
}

pub struct Pass<'a> {
    context: &'a Context,
    schedule: &'a Schedule,
    supply: &'a Supply<'a>,
    exchange: Option<&'a Exchange<'a>>,
    shares: Vec<Share>,
    threads: Vec<Unfinished>,
    stopped: AtomicBool,
}

/// Stops the other threads when one fails or panics, since they may be waiting for it.
struct Alarm<'a>(&'a Pass<'a>);

impl Drop for Alarm<'_> {
    fn drop(&mut self) {
        self.0.stopped.store(true, Ordering::Relaxed);
        self.0.supply.close();
    }
}

impl<'a> Pass<'a> {
    pub fn new(
        context: &'a Context,
        schedule: &'a Schedule,
        supply: &'a Supply<'a>,
        exchange: Option<&'a Exchange<'a>>,
        workers: usize,
    ) -> Self {
        let (strands, workers) = (schedule.strands(), workers.min(schedule.strands()).max(1));
        let threads = std::iter::repeat_with(Unfinished::default).take(workers).collect();
        // Where any order will do, a thread begins with the same states in every pass, which its caches still hold.
        let count = if schedule.any_order && exchange.is_none() { workers } else { 1 };
        let share = |at: usize| Share { next: (at * strands / count).into(), end: (at + 1) * strands / count };
        Self {
            context,
            schedule,
            supply,
            exchange,
            shares: (0..count).map(share).collect(),
            threads,
            stopped: AtomicBool::new(false),
        }
    }

    pub fn run(&self, workspaces: &Workspaces, work: &TileWork<'_>) -> Result<()> {
        self.context.fan_out(self.threads.len(), |worker| {
            let alarm = Alarm(self);
            workspaces.with(|workspace| self.work(worker, workspace, work))?;
            std::mem::forget(alarm);
            Ok(())
        })?;
        self.exchange.map_or(Ok(()), Exchange::complete)
    }

    /// From the worker's own share while that lasts, and then from the others.
    fn take_strand(&self, worker: usize) -> Option<Range<u32>> {
        let mut shares = self.shares.iter().cycle().skip(worker).take(self.shares.len());
        let take = |share: &Share| Some(share.next.fetch_add(1, Ordering::SeqCst)).filter(|&next| next < share.end);
        self.schedule.strand(shares.find_map(take)?)
    }

    fn work(&self, worker: usize, workspace: &mut Workspace, work: &TileWork<'_>) -> Result<()> {
        let mine = &self.threads[worker];
        // What each thread was last seen to hold. Of the units before this thread's strand, that
        // only ever shrinks, so an old view is safe, and it spares reading the others' cache lines.
        let mut seen = smallvec::SmallVec::<[Range<u32>; 4]>::from_elem(EVERYTHING, self.threads.len());
        loop {
            // Published before the strand is taken, so that no strand is ever held unseen.
            mine.publish(EVERYTHING, Ordering::SeqCst);
            let Some(strand) = self.take_strand(worker) else { break };
            seen.fill(EVERYTHING);
            let mut at = strand.start;
            mine.publish(at..strand.end, Ordering::Release);
            for units in
                self.schedule.units[strand.start as usize..strand.end as usize].chunk_by(|a, b| a.block == b.block)
            {
                let index = units[0].block as usize;
                let clock = self.context.ranks.as_ref().map(|ranks| (ranks, Instant::now()));
                let Some(block) = self.supply.take(index, workspace)? else { return Ok(()) };
                if let Some((ranks, started)) = clock {
                    ranks.spend(Activity::Reading, started.elapsed() / self.threads.len() as u32);
                }
                for unit in units {
                    if !self.wait_for(self.schedule.awaited(at), strand.start, &mut seen, workspace)? {
                        return Ok(());
                    }
                    for tile in unit.tiles.clone().map(|tile| tile as usize) {
                        if !self.exchange.map_or(Ok(true), |it| it.admit(tile, self.threads.len(), &self.stopped))? {
                            return Ok(());
                        }
                        work(at as usize, Block::tile(&block, tile), workspace)?;
                        self.exchange.map_or(Ok(()), |exchange| exchange.release(tile))?;
                    }
                    at += 1;
                    mine.publish(at..strand.end, Ordering::Release);
                }
                self.supply.finish(index, block, units.iter().map(|unit| unit.tiles.len()).sum());
            }
        }
        mine.publish(NOTHING, Ordering::Release);
        Ok(())
    }

    /// Waits for those of `awaited` that come before `own`. False if the pass stops first.
    fn wait_for(&self, awaited: &[u32], own: u32, seen: &mut [Range<u32>], workspace: &mut Workspace) -> Result<bool> {
        let mut attempts = 0u32;
        while !self.stopped.load(Ordering::Relaxed) {
            if !awaited.iter().any(|unit| *unit < own && seen.iter().any(|held| held.contains(unit))) {
                return Ok(true);
            }
            // Most waits last microseconds, too short to sleep through.
            match attempts {
                0 => {}
                100 if self.supply.unpack_ahead(workspace)? => attempts = 0,
                1..1000 => std::hint::spin_loop(),
                1000..2000 => std::thread::yield_now(),
                _ => std::thread::sleep(Duration::from_micros(50)),
            }
            attempts = attempts.saturating_add(1);
            seen.iter_mut().zip(&self.threads).for_each(|(seen, thread)| *seen = thread.read());
        }
        Ok(false)
    }
}

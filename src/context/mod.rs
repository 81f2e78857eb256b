//! What every stage of a job shares: threads, memory, scratch space, progress and cancellation.

mod budget;
mod checkpoint;
mod host;
mod observer;
mod output;

pub use budget::{Budget, Reclaim, Reservation, show_bytes};
pub use checkpoint::{Checkpoint, Key};
pub use host::release_freed_memory;
pub use observer::{Observer, Progress};
pub use output::{Draft, Sealed, write_whole};

use crate::error::{AtPath, Error, Result};
use crate::ranks::Ranks;
use rayon::ThreadPool;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

/// Fails unless the disk of `file`, which errors call `place`, has room for the `bytes` that `purpose` needs.
pub fn check_disk(file: &File, place: &Path, bytes: u64, purpose: &str) -> Result<()> {
    let disk = rustix::fs::fstatvfs(file).map_err(std::io::Error::from).at(place)?;
    let free = disk.f_bavail.saturating_mul(disk.f_frsize);
    if bytes <= free {
        return Ok(());
    }
    let (needed, free, place) = (show_bytes(bytes), show_bytes(free), place.display());
    Err(Error::Resources(format!(
        "{purpose} needs {needed} of disk, and {place} has {free} free; choose another folder"
    )))
}

/// Hears how much work was done since its last call, and ends that work by failing.
pub type Meter = Arc<dyn Fn(u64) -> Result<()> + Send + Sync>;

/// The resources of one job. Clones share them. Making one touches neither disk nor threads.
#[derive(Clone, Default)]
pub struct Context {
    /// Compute threads; all cores if absent.
    pub threads: Option<usize>,
    /// Started on first use, unless the caller has put its own pool here.
    pub pool: Arc<OnceLock<Arc<ThreadPool>>>,
    pub memory: Budget,
    /// Where temporary files go; a folder on a real disk if absent.
    pub scratch: Option<PathBuf>,
    pub checkpoint: Option<Arc<Checkpoint>>,
    pub deadline: Option<Instant>,
    pub cancelled: Arc<AtomicBool>,
    pub observer: Option<Arc<dyn Observer>>,
    /// Watches the search for a model's states.
    pub meter: Option<Meter>,
    /// The processes that share the job, if there are several.
    pub ranks: Option<Arc<Ranks>>,
    /// Whether the time limit passes when the ranks agree that it has, and not by this one's clock.
    pub in_step: bool,
}

impl Context {
    pub fn thread_count(&self) -> usize {
        match self.pool.get() {
            Some(pool) => pool.current_num_threads(),
            None => self.threads.unwrap_or_else(host::cores).max(1),
        }
    }

    /// The compute threads. Small jobs should not ask, so that they start none.
    pub fn pool(&self) -> Result<&ThreadPool> {
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(self.thread_count())
            .build()
            .map_err(|error| Error::Resources(format!("cannot start threads: {error}")))?;
        Ok(self.pool.get_or_init(|| Arc::new(pool)))
    }

    /// Runs `work(0)` to `work(workers - 1)` side by side, the first on the calling thread.
    /// A busy pool may run them one after another, so they should take tasks from a shared queue.
    pub fn fan_out(&self, workers: usize, work: impl Fn(usize) -> Result<()> + Sync) -> Result<()> {
        if workers <= 1 {
            return work(0);
        }
        let failure = OnceLock::new();
        let run = |worker| {
            if let Err(error) = work(worker) {
                let _ = failure.set(error);
            }
        };
        self.pool()?.in_place_scope(|scope| {
            let run = &run;
            for worker in 1..workers {
                scope.spawn(move |_| run(worker));
            }
            run(0);
        });
        failure.into_inner().map_or(Ok(()), Err)
    }

    pub fn scratch_folder(&self) -> PathBuf {
        self.scratch.clone().unwrap_or_else(host::scratch_folder)
    }

    /// A temporary file with no name, which the system reclaims however the process ends.
    pub fn scratch_file(&self) -> Result<File> {
        let folder = self.scratch_folder();
        tempfile::tempfile_in(&folder).at(folder)
    }

    pub fn check_cancelled(&self) -> Result<()> {
        let interrupted = self.ranks.as_ref().is_some_and(|ranks| ranks.is_interrupted());
        if interrupted || self.cancelled.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }

    pub fn is_first_rank(&self) -> bool {
        self.ranks.as_ref().is_none_or(|ranks| ranks.rank() == 0)
    }

    /// Whether something holds on every rank. It may not, as they can differ in their memory.
    #[track_caller]
    pub fn on_every_rank(&self, holds: bool) -> Result<bool> {
        let Some(ranks) = &self.ranks else { return Ok(holds) };
        Ok(!ranks.gather(&holds)?.contains(&false))
    }

    /// The same job for work that this rank does by itself.
    pub fn alone(&self) -> Self {
        Self { ranks: None, ..self.clone() }
    }

    /// Joins the ranks. Those on one machine share what threads and memory were not given.
    pub fn join(&mut self, ranks: Arc<Ranks>) -> Result<()> {
        let mine = (ranks.host().to_owned(), host::allowed_cores());
        let all = ranks.gather(&mine)?;
        let neighbours = all.iter().filter(|(host, _)| *host == mine.0).count();
        let pinned = host::cores() == 1 && self.threads.unwrap_or(host::installed_cores() / neighbours) > 1;
        if let Some(rank) = ranks.gather(&pinned)?.iter().position(|&pinned| pinned) {
            self.notice(&format!(
                "the launcher has pinned rank {rank} to one core; for more threads give mpirun --bind-to none, \
                 or srun --cpus-per-task, and else give ctmc --threads 1"
            ));
        }
        let cores = host::cores() / all.iter().filter(|other| **other == mine).count();
        ranks.crowded.store(*self.threads.get_or_insert(cores.max(1)) > cores, Ordering::Relaxed);
        self.memory.share(neighbours as u64, ranks.overhead());
        self.ranks = Some(ranks);
        Ok(())
    }

    pub fn out_of_time(&self) -> bool {
        self.ranks.as_ref().filter(|_| self.in_step).map_or_else(|| self.is_past_deadline(), |ranks| ranks.is_late())
    }

    /// By this process's own clock.
    pub fn is_past_deadline(&self) -> bool {
        self.deadline.is_some_and(|deadline| Instant::now() >= deadline)
    }

    /// For stages that have nothing to show until they finish: fails once cancelled or late.
    pub fn keep_going(&self) -> Result<()> {
        self.check_cancelled()?;
        if self.out_of_time() { Err(Error::TimeLimit) } else { Ok(()) }
    }

    /// `keep_going` for the search for a model's states, which has done so much more work, in units of 10 to 50 ns.
    /// It is counted and not timed, so that what the meter decides does not depend on the machine.
    pub fn explored(&self, work: u64) -> Result<()> {
        self.keep_going()?;
        self.meter.as_ref().map_or(Ok(()), |meter| meter(work))
    }

    pub fn progress(&self, progress: Progress<'_>) {
        if let Some(ranks) = &self.ranks {
            ranks.note(|stats| (stats.stage, stats.fraction) = (progress.stage.into(), progress.fraction));
        }
        if let Some(observer) = &self.observer {
            observer.progress(&progress);
        }
    }

    pub fn notice(&self, text: &str) {
        if let Some(observer) = &self.observer {
            observer.notice(text);
        }
    }
}

//! What each rank is doing, and the thread that tells rank 0 and notices a silence.

use super::post::{REPORT, encode};
use super::{Ranks, Step};
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

const BEAT: Duration = Duration::from_millis(25);
const BEATS_PER_REPORT: u32 = 20;
/// Counted in beats and not by the clock, so that a job that is suspended whole can go on.
const LONGEST_SILENCE: u32 = 800;

/// What one rank has done since the job began. Times are means over its compute threads.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RankStats {
    /// The name of its machine.
    pub host: String,
    /// What it is doing, as in [`Progress`](crate::Progress).
    pub stage: String,
    /// How much of that is done.
    pub fraction: Option<f64>,
    /// The states that it owns.
    pub states: u64,
    /// All time that is neither of the next two.
    pub computing_seconds: f64,
    /// Fetching and unpacking blocks.
    pub reading_seconds: f64,
    /// Waiting for other ranks.
    pub waiting_seconds: f64,
    /// To all other ranks together.
    pub bytes_sent: u64,
}

#[derive(Clone, Copy)]
pub enum Activity {
    Reading,
    Waiting,
}

type Watcher = Box<dyn Fn(&[RankStats]) + Send + Sync>;

pub(super) struct Figures {
    pub host: String,
    pub bytes_sent: AtomicU64,
    started: Instant,
    /// By activity.
    nanoseconds: [AtomicU64; 2],
    standing: Mutex<RankStats>,
    watcher: OnceLock<Watcher>,
}

impl Figures {
    pub fn new() -> Self {
        Self {
            host: sysinfo::System::host_name().unwrap_or_default(),
            bytes_sent: AtomicU64::new(0),
            started: Instant::now(),
            nanoseconds: Default::default(),
            standing: Mutex::default(),
            watcher: OnceLock::new(),
        }
    }
}

pub(super) fn silence(rank: usize) -> Error {
    Error::Resources(format!("rank {rank} has not answered for {} seconds", (BEAT * LONGEST_SILENCE).as_secs()))
}

impl Ranks {
    /// On rank 0, calls `watcher` with every rank's latest figures about twice a second. The first given stays.
    pub fn watch(&self, watcher: impl Fn(&[RankStats]) + Send + Sync + 'static) {
        self.figures.watcher.get_or_init(|| Box::new(watcher));
    }

    pub(crate) fn host(&self) -> &str {
        &self.figures.host
    }

    pub(crate) fn spend(&self, activity: Activity, time: Duration) {
        self.figures.nanoseconds[activity as usize].fetch_add(time.as_nanos() as u64, Relaxed);
    }

    pub(crate) fn note(&self, change: impl FnOnce(&mut RankStats)) {
        change(&mut self.figures.standing.lock().unwrap_or_else(PoisonError::into_inner));
    }

    /// Every rank's figures, in one step.
    pub(crate) fn all_stats(&self) -> Result<Vec<RankStats>> {
        self.gather(&self.stats())
    }

    fn stats(&self) -> RankStats {
        let Figures { host, bytes_sent, started, nanoseconds, standing, .. } = &self.figures;
        let [reading_seconds, waiting_seconds] = nanoseconds.each_ref().map(|time| time.load(Relaxed) as f64 * 1e-9);
        RankStats {
            host: host.clone(),
            computing_seconds: (started.elapsed().as_secs_f64() - reading_seconds - waiting_seconds).max(0.0),
            reading_seconds,
            waiting_seconds,
            bytes_sent: bytes_sent.load(Relaxed),
            ..standing.lock().unwrap_or_else(PoisonError::into_inner).clone()
        }
    }

    /// Rank 0 and each other rank hear from each other, however long the job computes without a step.
    pub(super) fn keep_in_touch(&self, ended: &Receiver<()>) {
        let partners = if self.rank == 0 { 1..self.count } else { 0..1 };
        for beat in (1..=BEATS_PER_REPORT).cycle() {
            if ended.recv_timeout(BEAT) != Err(RecvTimeoutError::Timeout) {
                return;
            }
            let report = (beat == BEATS_PER_REPORT).then(|| self.stats());
            let mut post = self.post();
            self.sort(&mut post);
            for partner in partners.clone() {
                post.silences[partner] = post.silences[partner].saturating_add(1);
                let finished = || post.farewells.iter().any(|left| left.rank == partner && left.scope == 0);
                if post.silences[partner] > LONGEST_SILENCE && !finished() {
                    post.lost.get_or_insert(partner);
                    self.interrupted.store(true, Relaxed);
                }
            }
            // Nothing may follow a rank's last farewell, for nobody would receive it.
            let Some(report) = report.filter(|_| !post.scopes.is_empty()) else { continue };
            partners.clone().for_each(|partner| post.send(partner, Step::default(), REPORT, encode(&report)));
            if let Some(watcher) = self.figures.watcher.get().filter(|_| self.rank == 0) {
                post.reports[0] = report;
                let reports = post.reports.clone();
                drop(post);
                watcher(&reports);
            }
        }
    }
}

//! The settings that every job runs under.

use crate::analysis::{Goal, Method};
use crate::context::{Budget, Checkpoint, Context, Observer, Progress};
use crate::error::{Error, Result};
use crate::ranks::Ranks;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

/// The precision of a new [`Solver`].
pub const DEFAULT_PRECISION: f64 = 1e-6;

/// Loads chains and answers questions about them.
///
/// Making one touches neither disk nor threads. Clones share the memory budget and the thread pool.
///
/// ```
/// use ctmc::{Method, Solver};
/// use std::sync::Arc;
///
/// let pool = Arc::new(ctmc::rayon::ThreadPoolBuilder::new().num_threads(2).build().unwrap());
/// let solver = Solver::new().precision(1e-9).method(Method::GaussSeidel).memory(256 << 20).pool(pool);
/// ```
#[derive(Clone)]
#[must_use]
pub struct Solver {
    pub(super) context: Arc<Context>,
    precision: f64,
    method: Method,
}

impl Default for Solver {
    fn default() -> Self {
        Self { context: Arc::default(), precision: DEFAULT_PRECISION, method: Method::Auto }
    }
}

impl Solver {
    /// A solver with the default precision and method, all cores, and the memory that is free.
    pub fn new() -> Self {
        Self::default()
    }

    /// The relative error allowed in each number; for a distribution, the sum of absolute errors.
    pub fn precision(self, precision: f64) -> Self {
        Self { precision, ..self }
    }

    /// How linear systems are solved.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// How many compute threads to start, once a job is large enough to need them.
    pub fn threads(self, threads: usize) -> Self {
        self.with(|context| (context.threads, context.pool) = (Some(threads), Arc::default()))
    }

    /// Computes on the caller's threads.
    pub fn pool(self, pool: Arc<rayon::ThreadPool>) -> Self {
        self.with(|context| context.pool = Arc::new(OnceLock::from(pool)))
    }

    /// Caps the memory that this solver's chains, work and results hold together. The rest goes to disk.
    pub fn memory(self, bytes: u64) -> Self {
        self.with(|context| context.memory = Budget::new(bytes))
    }

    /// Where temporary files go.
    pub fn scratch(self, folder: impl Into<PathBuf>) -> Self {
        self.with(|context| context.scratch = Some(folder.into()))
    }

    /// Shares every job with the other ranks, which must make the same calls in the same order, from one thread.
    ///
    /// Call it after setting threads, memory and the observer. What was not set, the ranks on one machine share.
    pub fn ranks(mut self, ranks: Arc<Ranks>) -> Result<Self> {
        Arc::make_mut(&mut self.context).join(ranks)?;
        Ok(self)
    }

    /// Keeps progress in `folder`, and resumes from what is there. `job` describes the chain and the
    /// query in the caller's words, and a folder that was used under another description is refused.
    /// Without an `interval`, saves are spaced to take a fortieth of the time. Call it after [`Self::ranks`].
    pub fn checkpoint(self, folder: &Path, job: &str, interval: Option<Duration>) -> Result<Self> {
        let own = self.context.ranks.as_ref().map(|it| folder.join(format!("rank-{}-of-{}", it.rank(), it.count())));
        let checkpoint = Checkpoint::open(own.as_deref().unwrap_or(folder), job, interval)?;
        Ok(self.with(|context| context.checkpoint = Some(Arc::new(checkpoint))))
    }

    /// When to stop, with the best bounds so far or with [`Error::TimeLimit`].
    pub fn deadline(self, deadline: Instant) -> Self {
        self.with(|context| context.deadline = Some(deadline))
    }

    /// A flag that any thread, or a signal handler, can set to end the job with [`Error::Cancelled`].
    pub fn cancel_flag(self, flag: Arc<AtomicBool>) -> Self {
        self.with(|context| context.cancelled = flag)
    }

    /// Who hears of progress and notices.
    pub fn observer(self, observer: Arc<dyn Observer>) -> Self {
        self.with(|context| context.observer = Some(observer))
    }

    fn with(mut self, change: impl FnOnce(&mut Context)) -> Self {
        change(Arc::make_mut(&mut self.context));
        self
    }

    /// Starts a stage here, so that its quiet beginning is not taken for the end of the one before.
    pub(super) fn announce(&self, stage: &str) {
        self.context.progress(Progress { stage, ..Progress::default() });
    }

    pub(super) fn goal(&self, distribution: bool) -> Result<Goal> {
        if !(0.0 < self.precision && self.precision < 1.0) {
            return Err(Error::Usage(format!("the precision is {}, and must lie between 0 and 1", self.precision)));
        }
        Ok(Goal { precision: self.precision, method: self.method, distribution })
    }
}

impl Method {
    /// Every method, by its name on the command line.
    pub const NAMES: &[(&str, Self)] = &[
        ("auto", Self::Auto),
        ("gauss-seidel", Self::GaussSeidel),
        ("gauss-seidel-forward", Self::GaussSeidelForward),
        ("gauss-seidel-backward", Self::GaussSeidelBackward),
        ("sor", Self::Sor),
        ("jacobi", Self::Jacobi),
        ("power", Self::Power),
        ("cgs", Self::Cgs),
        ("bicgstab", Self::Bicgstab),
        ("direct", Self::Direct),
    ];
}

impl FromStr for Method {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::NAMES.iter().find(|(name, _)| *name == text).map(|(_, method)| *method).ok_or_else(|| {
            let names: Vec<_> = Self::NAMES.iter().map(|(name, _)| *name).collect();
            Error::Usage(format!("there is no method `{text}`; the methods are {}", names.join(", ")))
        })
    }
}

/// The bytes in a size such as `128M` or `1.5GiB`. K, M, G and T are powers of 1024.
pub fn parse_size(text: &str) -> Result<u64> {
    let upper = text.to_ascii_uppercase();
    let (amount, unit) = upper.split_at(upper.find(char::is_alphabetic).unwrap_or(upper.len()));
    let unit = unit.trim_end_matches("IB").trim_end_matches('B');
    let power = ["", "K", "M", "G", "T"].iter().position(|known| *known == unit);
    match (amount.trim().parse::<f64>(), power) {
        (Ok(amount), Some(power)) if amount > 0.0 => Ok((amount * 1024f64.powi(power as i32)) as u64),
        _ => Err(Error::Usage(format!("`{text}` is no size: write 512M or 8G"))),
    }
}

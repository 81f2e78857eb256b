//! A folder where a job keeps its progress, as records that are each replaced in one step.
//!
//! A record's name is a hash of all that its content depends on, so none is read for other work.

use super::write_whole;
use crate::error::{AtPath, Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs::{File, TryLockError};
use std::io::{BufReader, BufWriter, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};

const JOB_FILE: &str = "ctmc-job.txt";
/// Work goes on this many times as long as saving it takes.
const WORK_PER_SAVE: u32 = 40;
const SHORTEST_INTERVAL: Duration = Duration::from_secs(5);
/// What a disk is taken to write in a second, until a save has been timed.
const BYTES_PER_SECOND: f64 = 500e6;

/// A hash of 128 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Key(u128);

impl Key {
    /// Another release may number states or iterate differently, so its keys differ too.
    pub fn of(value: &impl Serialize) -> Self {
        let mut hasher = xxhash_rust::xxh3::Xxh3::new();
        struct Feed<'a>(&'a mut xxhash_rust::xxh3::Xxh3);
        impl Write for Feed<'_> {
            fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
                self.0.update(bytes);
                Ok(bytes.len())
            }
            fn flush(&mut self) -> std::io::Result<()> {
                Ok(())
            }
        }
        postcard::to_io(&(env!("CARGO_PKG_VERSION"), value), Feed(&mut hasher)).expect("a key has a known length");
        Self(hasher.digest128())
    }
}

impl std::fmt::Display for Key {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:032x}", self.0)
    }
}

pub struct Checkpoint {
    folder: PathBuf,
    interval: Option<Duration>,
    /// When the last save ended, and the seconds that it took for each byte.
    last: Mutex<(Instant, f64)>,
    _lock: File,
}

/// Takes or gives a record's bytes, piece by piece.
pub type Put<'a> = &'a mut dyn FnMut(&[u8]) -> Result<()>;
pub type Get<'a> = &'a mut dyn FnMut(&mut [u8]) -> Result<()>;

impl Checkpoint {
    /// Claims `folder` for the job that `job` describes, unless another job's progress is there.
    /// Without an `interval`, saves are spaced so that they take a fortieth of the time.
    pub fn open(folder: &Path, job: &str, interval: Option<Duration>) -> Result<Self> {
        std::fs::create_dir_all(folder).at(folder)?;
        let lock = File::open(folder).at(folder)?;
        let refused = |cause: String| Error::Store { path: folder.to_owned(), cause };
        // Some network file systems have no locks, and records are safe without.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            return Err(refused("another process is using this checkpoint".into()));
        }
        let path = folder.join(JOB_FILE);
        match std::fs::read_to_string(&path) {
            Ok(found) if found == job => {}
            Ok(found) => {
                let differing = found.lines().find(|line| !job.lines().any(|mine| mine == *line));
                let detail = differing.map(|line| format!(" (it has {line})")).unwrap_or_default();
                return Err(refused(format!(
                    "this checkpoint is of another chain or query{detail}; choose another folder, or remove this one"
                )));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                write_whole(&path, |file| file.write_all(job.as_bytes()).at(&path))?
            }
            Err(error) => return Err(error).at(path),
        }
        Ok(Self {
            folder: folder.to_owned(),
            interval,
            last: Mutex::new((Instant::now(), BYTES_PER_SECOND.recip())),
            _lock: lock,
        })
    }

    pub fn path(&self, key: Key, extension: &str) -> PathBuf {
        self.folder.join(format!("ctmc-{key}.{extension}"))
    }

    /// Whether it is time for a save of about `bytes`.
    pub fn is_due(&self, bytes: u64) -> bool {
        let (last, pace) = *self.last.lock().expect("no thread panicked");
        let spaced = || (Duration::from_secs_f64(pace * bytes as f64) * WORK_PER_SAVE).max(SHORTEST_INTERVAL);
        last.elapsed() >= self.interval.unwrap_or_else(spaced)
    }

    /// Replaces a record by `state`, followed by what `body` puts.
    pub fn save(&self, key: Key, state: &impl Serialize, body: &mut dyn FnMut(Put<'_>) -> Result<()>) -> Result<()> {
        let (path, started) = (self.path(key, "state"), Instant::now());
        let state = postcard::to_stdvec(state).expect("a state has a known length");
        let (mut checksum, mut length) = (crc32fast::Hasher::new(), 0);
        write_whole(&path, |file| {
            let mut out = BufWriter::new(file);
            let mut put = |bytes: &[u8]| {
                checksum.update(bytes);
                length += bytes.len();
                out.write_all(bytes).at(&path)
            };
            put(&(state.len() as u64).to_le_bytes())?;
            put(&state)?;
            body(&mut put)?;
            out.write_all(&checksum.finalize().to_le_bytes()).and_then(|()| out.flush()).at(&path)
        })?;
        let mut last = self.last.lock().expect("no thread panicked");
        // A small save times the disk's latency and not its pace.
        let pace = if length < 1 << 24 { last.1 } else { started.elapsed().as_secs_f64() / length as f64 };
        *last = (Instant::now(), pace);
        Ok(())
    }

    /// Reads a record, if there is one. What `body` got is good only if this succeeds.
    pub fn load<S: DeserializeOwned>(
        &self,
        key: Key,
        body: &mut dyn FnMut(Get<'_>) -> Result<()>,
    ) -> Result<Option<S>> {
        let path = self.path(key, "state");
        let file = match File::open(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            file => file.at(&path)?,
        };
        let size = file.metadata().at(&path)?.len();
        let damaged = || Error::Store {
            path: path.clone(),
            cause: "the checkpoint is damaged; remove this file to do its work again".into(),
        };
        let (mut input, mut checksum) = (BufReader::new(file), crc32fast::Hasher::new());
        let mut get = |bytes: &mut [u8]| {
            match input.read_exact(bytes) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => return Err(damaged()),
                outcome => outcome.at(&path)?,
            }
            checksum.update(bytes);
            Ok(())
        };
        let mut length = [0; 8];
        get(&mut length)?;
        let mut state =
            vec![0; Some(u64::from_le_bytes(length)).filter(|&length| length < size).ok_or_else(damaged)? as usize];
        get(&mut state)?;
        body(&mut get)?;
        let mut rest = Vec::new();
        input.take(5).read_to_end(&mut rest).at(&path)?;
        if rest != checksum.finalize().to_le_bytes() {
            return Err(damaged());
        }
        postcard::from_bytes(&state).map(Some).map_err(|_| damaged())
    }
}

//! Labels messages with their step, keeps those that come early, and waits for those that are late.

use super::scope::Farewell;
use super::{Activity, Buffers, Communicator, RankStats, Ranks};
use crate::error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::collections::BTreeMap;
use std::panic::Location;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

/// The bytes at the end of a message that give its step and its slot.
const LABEL: usize = 16;
pub(super) const FAREWELL: u32 = u32::MAX;
pub(super) const REPORT: u32 = u32::MAX - 1;

/// Something that all ranks do together.
#[derive(Clone, Copy, Default)]
pub struct Step {
    pub(super) sequence: u64,
    /// The line that began it, by which ranks that have parted ways find out.
    line: u32,
}

pub struct Letter {
    pub from: usize,
    /// Which of its step's letters this is.
    pub slot: u32,
    pub bytes: Vec<u8>,
    line: u32,
}

pub(super) struct Post {
    pub link: Box<dyn Communicator>,
    buffers: Buffers,
    /// By step.
    pub letters: BTreeMap<u64, Vec<Letter>>,
    /// The scopes that this rank is in, by their first steps.
    pub scopes: Vec<u64>,
    pub farewells: Vec<Farewell>,
    /// The latest from each rank, which only rank 0 gets.
    pub reports: Vec<RankStats>,
    /// For each rank, the beats since it was last heard.
    pub silences: Vec<u32>,
    pub lost: Option<usize>,
    /// Whether another rank has been seen to take a different step.
    astray: bool,
}

impl Post {
    pub fn new(link: Box<dyn Communicator>) -> Self {
        Self {
            reports: vec![RankStats::default(); link.count()],
            silences: vec![0; link.count()],
            link,
            buffers: Buffers::default(),
            letters: BTreeMap::new(),
            scopes: Vec::new(),
            farewells: Vec::new(),
            lost: None,
            astray: false,
        }
    }

    pub fn send(&mut self, to: usize, step: Step, slot: u32, mut bytes: Vec<u8>) {
        bytes.extend(bytemuck::bytes_of(&[step.sequence, u64::from(step.line) << 32 | u64::from(slot)]));
        self.link.send(to, bytes);
    }

    /// The farewells of ranks that have left a scope that this one is still in.
    fn departures(&self) -> impl Iterator<Item = &Farewell> {
        self.farewells.iter().filter(|farewell| self.scopes.contains(&farewell.scope))
    }

    pub fn is_interrupted(&self) -> bool {
        self.lost.is_some() || self.departures().any(Farewell::is_failure)
    }
}

pub(super) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("a message has a known length")
}

pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    postcard::from_bytes(bytes).map_err(|_| out_of_step())
}

fn out_of_step() -> Error {
    Error::Usage("the ranks are out of step; give all of them the same program, command and input files".into())
}

impl Ranks {
    #[track_caller]
    pub(crate) fn begin(&self) -> Step {
        Step { sequence: self.sequence.fetch_add(1, Relaxed), line: Location::caller().line() }
    }

    /// An empty buffer for a letter of `length` bytes.
    pub(crate) fn buffer(&self, length: usize) -> Vec<u8> {
        self.post().buffers.take(length + LABEL)
    }

    pub(crate) fn recycle(&self, letter: Letter) {
        self.post().buffers.give(letter.bytes);
    }

    pub(crate) fn send(&self, to: usize, step: Step, slot: u32, bytes: Vec<u8>) {
        self.traffic.fetch_add(1, Relaxed);
        self.figures.bytes_sent.fetch_add(bytes.len() as u64, Relaxed);
        self.post().send(to, step, slot, bytes);
    }

    pub(crate) fn unsent(&self) -> usize {
        let Post { link, buffers, .. } = &mut *self.post();
        link.unsent(buffers)
    }

    /// Files what has arrived.
    pub(super) fn sort(&self, post: &mut Post) {
        while let Some((from, mut bytes)) = post.link.receive(&mut post.buffers) {
            post.silences[from] = 0;
            let Some(length) = bytes.len().checked_sub(LABEL) else { continue };
            let [sequence, rest]: [u64; 2] = bytemuck::pod_read_unaligned(&bytes[length..]);
            bytes.truncate(length);
            match rest as u32 {
                REPORT => post.reports[from] = decode(&bytes).unwrap_or_default(),
                FAREWELL => {
                    post.farewells.extend(decode(&bytes));
                    self.interrupted.store(post.is_interrupted(), Relaxed);
                }
                slot => {
                    self.traffic.fetch_add(1, Relaxed);
                    let letter = Letter { from, slot, bytes, line: (rest >> 32) as u32 };
                    post.letters.entry(sequence).or_default().push(letter);
                }
            }
        }
    }

    /// The letters of `step` that have arrived since the last call.
    pub(crate) fn collect(&self, step: Step) -> Result<Vec<Letter>> {
        let mut post = self.post();
        self.sort(&mut post);
        let letters = post.letters.remove(&step.sequence).unwrap_or_default();
        post.astray |= letters.iter().any(|letter| letter.line != step.line);
        if post.astray { Err(out_of_step()) } else { Ok(letters) }
    }

    /// Calls `done` until it says so, or until it never will. `threads` may be waiting side by side.
    pub(crate) fn wait(&self, step: Step, threads: usize, done: &mut dyn FnMut() -> Result<bool>) -> Result<()> {
        if done()? {
            return Ok(());
        }
        let (mut quiet_since, mut traffic) = (Instant::now(), self.traffic.load(Relaxed));
        let mut counted = quiet_since;
        let patience = Duration::from_micros(if self.crowded.load(Relaxed) { 5 } else { 500 });
        loop {
            // Sleeping, unlike yielding, gets the core back promptly when other programs want it too.
            match counted - quiet_since {
                waited if waited < patience => std::hint::spin_loop(),
                waited => {
                    if self.post().departures().any(|left| !left.is_failure() && left.sequence <= step.sequence) {
                        return Err(out_of_step());
                    }
                    std::thread::sleep((waited / 16).min(Duration::from_millis(1)));
                }
            }
            let now = Instant::now();
            self.spend(Activity::Waiting, (now - std::mem::replace(&mut counted, now)) / threads as u32);
            if done()? {
                return Ok(());
            }
            // While letters come and go, the other end needs prompt answers.
            if std::mem::replace(&mut traffic, self.traffic.load(Relaxed)) != traffic {
                counted = Instant::now();
                quiet_since = counted;
            }
            if self.is_interrupted() {
                return Err(self.post().lost.map_or(Error::Cancelled, super::figures::silence));
            }
        }
    }

    /// Waits until no other rank depends on this one's further calls to get its letters.
    pub(crate) fn flush(&self, step: Step) -> Result<()> {
        self.wait(step, 1, &mut || {
            let post = &mut *self.post();
            self.sort(post);
            Ok(post.link.unsent(&mut post.buffers) == 0)
        })
    }
}

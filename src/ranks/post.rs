//! Labels messages with their step, keeps those that come early, and waits for those that are late.

use super::scope::Farewell;
use super::trays::Tray;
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

impl Step {
    /// Tells apart the steps that one line may begin.
    pub fn of_kind(self, kind: u8) -> Self {
        Self { line: self.line | u32::from(kind) << 24, ..self }
    }
}

pub struct Letter {
    pub from: usize,
    /// Which of its step's letters this is.
    pub slot: u32,
    body: Body,
    line: u32,
}

/// A message, with its label.
enum Body {
    Own(Vec<u8>),
    Lent(Tray),
}

impl Body {
    fn bytes(&self) -> &[u8] {
        match self {
            Self::Own(bytes) => bytes,
            Self::Lent(tray) => tray.bytes(),
        }
    }
}

impl Letter {
    pub fn bytes(&self) -> &[u8] {
        let labelled = self.body.bytes();
        &labelled[..labelled.len() - LABEL]
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        let Body::Own(mut bytes) = self.body else { return self.bytes().to_vec() };
        bytes.truncate(bytes.len() - LABEL);
        bytes
    }
}

fn label(step: Step, slot: u32) -> [u8; LABEL] {
    bytemuck::cast([step.sequence, u64::from(step.line) << 32 | u64::from(slot)])
}

pub(super) struct Post {
    /// By step. They are dropped before the link, whose memory they may lie in.
    pub letters: BTreeMap<u64, Vec<Letter>>,
    pub link: Box<dyn Communicator>,
    buffers: Buffers,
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
        bytes.extend(label(step, slot));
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

    pub(crate) fn recycle(&self, letter: Letter) {
        if let Body::Own(bytes) = letter.body {
            self.post().buffers.give(bytes);
        }
    }

    pub(crate) fn send(&self, to: usize, step: Step, slot: u32, bytes: Vec<u8>) {
        self.count_sent(bytes.len());
        self.post().send(to, step, slot, bytes);
    }

    /// `send` for bytes that the caller keeps. They may overtake earlier letters.
    pub(crate) fn send_copy(&self, to: usize, step: Step, slot: u32, bytes: &[u8]) {
        self.count_sent(bytes.len());
        if self.shared.as_ref().and_then(|it| it.send(self.rank, to, [bytes, &label(step, slot)])).is_none() {
            let post = &mut *self.post();
            // Takes back the buffers of those that have gone.
            post.link.unsent(&mut post.buffers);
            let mut copy = post.buffers.take(bytes.len() + LABEL);
            copy.extend_from_slice(bytes);
            post.send(to, step, slot, copy);
        }
    }

    fn count_sent(&self, length: usize) {
        self.traffic.fetch_add(1, Relaxed);
        self.figures.bytes_sent.fetch_add(length as u64, Relaxed);
    }

    pub(crate) fn unsent(&self) -> usize {
        let Post { link, buffers, .. } = &mut *self.post();
        link.unsent(buffers)
    }

    /// Files what has arrived.
    pub(super) fn sort(&self, post: &mut Post) {
        while let Some((from, bytes)) = post.link.receive(&mut post.buffers) {
            self.file(post, from, Body::Own(bytes));
        }
        // After the others, so that no farewell is filed without the letters that went before it.
        self.shared.iter().for_each(|it| it.receive(self.rank, |from, tray| self.file(post, from, Body::Lent(tray))));
    }

    fn file(&self, post: &mut Post, from: usize, body: Body) {
        post.silences[from] = 0;
        let Some((bytes, label)) = body.bytes().split_last_chunk::<LABEL>() else { return };
        let [sequence, rest]: [u64; 2] = bytemuck::cast(*label);
        match rest as u32 {
            REPORT => post.reports[from] = decode(bytes).unwrap_or_default(),
            FAREWELL => {
                post.farewells.extend(decode(bytes));
                self.interrupted.store(post.is_interrupted(), Relaxed);
            }
            slot => {
                self.traffic.fetch_add(1, Relaxed);
                post.letters.entry(sequence).or_default().push(Letter { from, slot, body, line: (rest >> 32) as u32 });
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

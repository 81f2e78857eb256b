//! Steps in which every rank hears from every other.

use super::Ranks;
use super::post::{decode, encode};
use crate::error::{Error, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::atomic::Ordering::Relaxed;

impl Ranks {
    /// Fails on all ranks unless they give the same lines. Ranks that are asked different questions
    /// might each sum their own part of a different measure, so `job` should describe all that they read.
    pub fn check_same(&self, job: &str) -> Result<()> {
        let all = self.gather(&(self.host().to_owned(), job.to_owned()))?;
        let first = &all[0].1;
        let Some((rank, (host, other))) = all.iter().enumerate().find(|(_, (_, other))| other != first) else {
            return Ok(());
        };
        let same = first.lines().zip(other.lines()).take_while(|(a, b)| a == b).count();
        let [first, other] = [first, other].map(|job| job.lines().nth(same).unwrap_or_default());
        Err(Error::Usage(format!(
            "rank {rank} on {host} has `{other}` where rank 0 has `{first}`; \
             give all ranks the same program, command and input files"
        )))
    }

    /// Sends each rank its message, and returns each rank's message for this one.
    #[track_caller]
    pub(crate) fn swap(&self, mut messages: Vec<Vec<u8>>) -> Result<Vec<Vec<u8>>> {
        let step = self.begin();
        for to in (self.rank + 1..self.count).chain(0..self.rank) {
            self.send(to, step, 0, std::mem::take(&mut messages[to]));
        }
        let mut missing = self.count - 1;
        self.wait(step, 1, &mut || {
            for letter in self.collect(step)? {
                let from = letter.from;
                messages[from] = letter.into_bytes();
                missing -= 1;
            }
            Ok(missing == 0)
        })?;
        self.flush(step).map(|()| messages)
    }

    /// `swap` for values.
    #[track_caller]
    pub(crate) fn deal<T: Serialize + DeserializeOwned>(&self, values: &[T]) -> Result<Vec<T>> {
        self.swap(values.iter().map(encode).collect())?.iter().map(|bytes| decode(bytes)).collect()
    }

    /// Every rank's value, by rank.
    #[track_caller]
    pub(crate) fn gather<T: Serialize + DeserializeOwned>(&self, value: &T) -> Result<Vec<T>> {
        self.swap(vec![encode(value); self.count])?.iter().map(|bytes| decode(bytes)).collect()
    }

    /// `gather`, which also settles whether any rank is `late`.
    #[track_caller]
    pub(crate) fn gather_by_clock<T: Serialize + DeserializeOwned>(&self, value: T, late: bool) -> Result<Vec<T>> {
        let (values, late): (Vec<T>, Vec<bool>) = self.gather(&(value, late))?.into_iter().unzip();
        self.late.store(late.contains(&true), Relaxed);
        Ok(values)
    }

    /// Sets each bit that any rank has set. Each rank merges a part, so each sends about twice `bits`.
    pub(crate) fn unite(&self, bits: &mut [u8]) -> Result<()> {
        const PART: usize = 1 << 16;
        for stretch in bits.chunks_mut(PART * self.count) {
            let size = stretch.len().div_ceil(self.count);
            let mut parts: Vec<_> = stretch.chunks(size).map(<[u8]>::to_vec).collect();
            parts.resize(self.count, Vec::new());
            let merged = self.swap(parts)?.into_iter().reduce(|mut all, part| {
                all.iter_mut().zip(part).for_each(|(all, part)| *all |= part);
                all
            });
            let parts = self.swap(vec![merged.unwrap_or_default(); self.count])?;
            stretch.chunks_mut(size).zip(parts).for_each(|(mine, merged)| mine.copy_from_slice(&merged));
        }
        Ok(())
    }
}

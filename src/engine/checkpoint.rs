//! Long loops that can be killed and go on later.

use super::{Engine, Max, Vector};
use crate::context::{Checkpoint, Key};
use crate::error::Result;
use crate::states::StateFunction;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::sync::atomic::Ordering;

const PIECE: u64 = 1 << 15;

/// One loop's record. Without a checkpoint folder it does nothing, at no cost.
///
/// While it lives, passes run to their end though the job is cancelled, so the loop must `offer`
/// its state, or check for cancellation itself, in every round.
pub struct Resumable<'a> {
    engine: &'a Engine,
    record: Option<(&'a Checkpoint, Key)>,
}

impl Engine {
    /// `key` gives all that the loop's state depends on, beside the matrix.
    pub fn resumable<K: Serialize>(&self, key: impl FnOnce() -> K) -> Resumable<'_> {
        let record = self
            .context()
            .checkpoint
            .as_deref()
            .map(|folder| (folder, Key::of(&(self.matrix().key(), self.halo().map(|halo| &halo.own), key()))));
        self.driver.resumables.fetch_add(record.is_some().into(), Ordering::Relaxed);
        Resumable { engine: self, record }
    }

    /// A hash of the function's values, for a key.
    pub fn digest(&self, function: &dyn StateFunction) -> Result<Vec<u64>> {
        self.survey(function, &|first, values| {
            let hash = xxhash_rust::xxh3::xxh3_128_with_seed(bytemuck::cast_slice(values), first);
            // Quarters, so that their sums over the pieces do not overflow.
            Ok(bytemuck::cast::<u128, [u32; 4]>(hash).map(u64::from).to_vec())
        })
    }
}

impl Drop for Resumable<'_> {
    fn drop(&mut self) {
        self.engine.driver.resumables.fetch_sub(self.record.is_some().into(), Ordering::Relaxed);
    }
}

impl Resumable<'_> {
    /// The state that was last saved under this key, if any. It then fills `vectors` too.
    pub fn restore<S: DeserializeOwned>(&self, vectors: &mut [&mut Vector]) -> Result<Option<S>> {
        let Some((folder, key)) = self.record else { return Ok(None) };
        let key = match self.engine.halo() {
            None => key,
            Some(_) => {
                let latest = self.latest(folder, key)?;
                let key = Self::slot(key, latest);
                if !self.engine.everywhere(latest > 0 && folder.path(key, "state").exists())? {
                    return Ok(None);
                }
                key
            }
        };
        let state = folder.load(key, &mut |get| {
            vectors.iter_mut().try_for_each(|vector| {
                self.in_pieces(|first, piece| {
                    get(bytemuck::cast_slice_mut(piece))?;
                    self.engine.write(vector, first, piece)
                })
            })
        })?;
        if state.is_some() {
            self.engine.context().notice("resuming from the checkpoint");
        }
        Ok(state)
    }

    /// Whether to save so many vectors now: it is time, or the job is about to stop.
    pub fn is_due(&self, vectors: usize) -> bool {
        let context = self.engine.context();
        self.record.is_some_and(|(folder, _)| {
            let due = folder.is_due(self.engine.vector_bytes().0 * vectors as u64) || context.keep_going().is_err();
            // If the ranks cannot agree, the next pass says why.
            self.engine.everywhere(!due).is_ok_and(|nowhere| !nowhere)
        })
    }

    pub fn save(&self, state: &impl Serialize, vectors: &[&Vector]) -> Result<()> {
        let Some((folder, key)) = self.record else { return Ok(()) };
        let save = |key| {
            folder.save(key, state, &mut |put| {
                vectors.iter().try_for_each(|vector| {
                    self.in_pieces(|first, piece| {
                        self.engine.read_here(vector, first, piece)?;
                        put(bytemuck::cast_slice(piece))
                    })
                })
            })
        };
        if self.engine.halo().is_none() {
            return save(key);
        }
        // Ranks may die while only some have saved. So they save into two slots by turns,
        // and a save gets its number only when all have finished it.
        let next = self.latest(folder, key)? + 1;
        save(Self::slot(key, next))?;
        self.engine.everywhere(true)?;
        folder.save(key, &next, &mut |_| Ok(()))
    }

    /// The number of the last save that all ranks finished, from 1.
    fn latest(&self, folder: &Checkpoint, key: Key) -> Result<u32> {
        let mine: u32 = folder.load(key, &mut |_| Ok(()))?.unwrap_or(0);
        Ok(self.engine.total(Max(mine.into()))?.0 as u32)
    }

    fn slot(key: Key, save: u32) -> Key {
        Key::of(&(key, save % 2))
    }

    /// Saves if that is due, and only then fails if the job was cancelled.
    pub fn offer(&self, state: &impl Serialize, vectors: &[&Vector]) -> Result<()> {
        let cancelled = self.engine.context().check_cancelled();
        if self.is_due(vectors.len()) {
            self.save(state, vectors)?;
        }
        cancelled
    }

    fn in_pieces(&self, mut work: impl FnMut(u64, &mut [f64]) -> Result<()>) -> Result<()> {
        let mut piece = vec![0.0; PIECE.min(self.engine.states()) as usize];
        self.engine.driver.tasks.iter().try_for_each(|states| {
            let mut firsts = states.clone().step_by(PIECE as usize);
            firsts.try_for_each(|first| work(first, &mut piece[..PIECE.min(states.end - first) as usize]))
        })
    }
}

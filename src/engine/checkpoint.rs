//! Long loops that can be killed and go on later.

use super::{Engine, Vector};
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
        let record =
            self.context().checkpoint.as_deref().map(|folder| (folder, Key::of(&(self.matrix().key(), key()))));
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
            folder.is_due(8 * self.engine.states() * vectors as u64) || context.keep_going().is_err()
        })
    }

    pub fn save(&self, state: &impl Serialize, vectors: &[&Vector]) -> Result<()> {
        let Some((folder, key)) = self.record else { return Ok(()) };
        folder.save(key, state, &mut |put| {
            vectors.iter().try_for_each(|vector| {
                self.in_pieces(|first, piece| {
                    self.engine.read(vector, first, piece)?;
                    put(bytemuck::cast_slice(piece))
                })
            })
        })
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
        let states = self.engine.states();
        let mut piece = vec![0.0; PIECE.min(states) as usize];
        (0..states)
            .step_by(PIECE as usize)
            .try_for_each(|first| work(first, &mut piece[..PIECE.min(states - first) as usize]))
    }
}

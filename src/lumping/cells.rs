//! A whole number for each of a rank's states, in memory or in a scratch file.
//!
//! Unlike a vector of the engine, it spans two chains, and a round can reach a few entries without a pass.

use super::chains::Chains;
use crate::context::{Reservation, check_disk};
use crate::error::{AtPath, Result};
use crate::states::reserve_share;
use std::cell::Cell;
use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

const PAGE: u64 = 4096;

pub(super) enum Cells {
    /// With a place for every state. The pages of other ranks' states are never touched.
    Memory {
        values: Vec<AtomicU64>,
        _held: Reservation,
    },
    Disk {
        file: File,
        folder: PathBuf,
    },
}

/// Some consecutive cells.
pub(super) struct Window<'a> {
    first: u64,
    values: &'a [AtomicU64],
    changed: Cell<bool>,
}

impl Window<'_> {
    #[inline]
    pub fn get(&self, state: u64) -> u64 {
        self.values[(state - self.first) as usize].load(Relaxed)
    }

    #[inline]
    pub fn set(&self, state: u64, value: u64) {
        self.values[(state - self.first) as usize].store(value, Relaxed);
        self.changed.set(true);
    }
}

impl Cells {
    pub fn zeros(chains: &Chains) -> Result<Self> {
        let (context, bytes) = (chains.context(), 8 * chains.own_states() + 2 * PAGE * chains.own.len() as u64);
        if let Some(held) = reserve_share(context, bytes as usize)
            && let Ok(values) = bytemuck::try_zeroed_vec(chains.states as usize)
        {
            return Ok(Self::Memory { values, _held: held });
        }
        let (file, folder) = (context.scratch_file()?, context.scratch_folder());
        check_disk(&file, &folder, bytes, super::PURPOSE)?;
        file.set_len(8 * chains.states).at(&folder)?;
        chains.note_cells_on_disk();
        Ok(Self::Disk { file, folder })
    }

    /// Shows `work` the cells of these states. No other thread may use them while it changes any.
    pub fn with<T>(&self, states: Range<u64>, work: impl FnOnce(&Window<'_>) -> Result<T>) -> Result<T> {
        let (first, changed) = (states.start, Cell::new(false));
        let (file, folder) = match self {
            Self::Memory { values, .. } => return work(&Window { first: 0, values, changed }),
            Self::Disk { file, folder } => (file, folder),
        };
        let mut words = vec![0_u64; (states.end - first) as usize];
        file.read_exact_at(bytemuck::cast_slice_mut(&mut words), 8 * first).at(folder)?;
        let values: Vec<_> = words.into_iter().map(AtomicU64::new).collect();
        let window = Window { first, values: &values, changed };
        let result = work(&window)?;
        if window.changed.get() {
            let words: Vec<_> = values.into_iter().map(AtomicU64::into_inner).collect();
            file.write_all_at(bytemuck::cast_slice(&words), 8 * first).at(folder)?;
        }
        Ok(result)
    }

    pub fn get(&self, state: u64) -> Result<u64> {
        self.with(state..state + 1, |window| Ok(window.get(state)))
    }

    pub fn set(&self, state: u64, value: u64) -> Result<()> {
        self.with(state..state + 1, |window| {
            window.set(state, value);
            Ok(())
        })
    }
}

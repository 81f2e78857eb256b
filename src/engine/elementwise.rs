//! Work on vectors that needs no matrix.

use super::pass::lock;
use super::tally::Tallies;
use super::vector::{Shared, with_pieces};
use super::{Engine, StateSet, Tally, Vector};
use crate::error::Result;
use crate::simd::vectorised;
use crate::states::StateFunction;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

/// Pieces of a dozen vectors fit the second-level cache together.
const PIECE: u64 = 4096;
/// The fewest states that are worth a task, and the most tasks.
const TASK: u64 = 4 * PIECE;
const TASKS: u64 = 1024;

/// Takes the task's number, the first state, and the pieces of the outputs and inputs.
type PieceWork<'a> = dyn Fn(usize, u64, &mut [&mut [f64]], &[&[f64]]) -> Result<()> + Sync + 'a;

/// The first `M` of the pieces.
#[inline(always)]
pub(super) fn outputs_of<'a, const M: usize>(pieces: &'a mut [&mut [f64]]) -> [&'a mut [f64]; M] {
    let mut pieces = pieces.iter_mut();
    std::array::from_fn(|_| &mut **pieces.next().expect("each output has a piece"))
}

#[inline(always)]
pub(super) fn inputs_of<'a, const N: usize>(pieces: &[&'a [f64]]) -> [&'a [f64]; N] {
    std::array::from_fn(|input| pieces[input])
}

impl Engine {
    pub fn get(&self, vector: &Vector, state: u64) -> Result<f64> {
        let mut value = [0.0];
        self.read(vector, state, &mut value).map(|()| value[0])
    }

    pub fn set(&self, vector: &mut Vector, state: u64, value: f64) -> Result<()> {
        self.write(vector, state, &[value])
    }

    /// Copies the entries from `first` on into `out`.
    pub fn read(&self, vector: &Vector, first: u64, out: &mut [f64]) -> Result<()> {
        let states = first..first + out.len() as u64;
        assert!(states.end <= vector.states());
        let mut unused = Vec::new();
        match vector.share() {
            Shared::Disk(disk) => disk.read(first as i64, out),
            // SAFETY: the states are in range, and the vector is borrowed.
            shared => unsafe { shared.piece(&states, &mut unused) }.map(|piece| out.copy_from_slice(piece)),
        }
    }

    /// Copies `values` into the entries from `first` on.
    pub fn write(&self, vector: &mut Vector, first: u64, values: &[f64]) -> Result<()> {
        let states = first..first + values.len() as u64;
        assert!(states.end <= vector.states());
        let mut unused = Vec::new();
        match vector.share_mut() {
            Shared::Disk(disk) => disk.write(first, values),
            // SAFETY: the states are in range, and the vector is borrowed exclusively.
            shared => unsafe { shared.piece_mut(&states, &mut unused) }.map(|piece| piece.copy_from_slice(values)),
        }
    }

    /// Hands the function's values to `work` piece by piece, as `zip` does a vector's.
    pub fn survey<T: Tally>(
        &self,
        function: &dyn StateFunction,
        work: &(dyn Fn(u64, &[f64]) -> Result<T> + Sync),
    ) -> Result<T> {
        self.zip([], [], |first, [], []| {
            let mut values = vec![0.0; PIECE.min(self.states() - first) as usize];
            function.fill(first, &mut values)?;
            work(first, &values)
        })
    }

    /// The states where `function` is not zero.
    pub fn states_where(&self, function: &dyn StateFunction) -> Result<StateSet> {
        let mut set = self.state_set()?;
        let bytes = Mutex::new(set.bytes_mut());
        self.survey(function, &|first, values| {
            let byte = |lanes: &[f64]| {
                (0..).zip(lanes).fold(0u8, |byte, (lane, &value)| byte | u8::from(value != 0.0) << lane)
            };
            let found: Vec<u8> = values.chunks(8).map(byte).collect();
            lock(&bytes)[first as usize / 8..][..found.len()].copy_from_slice(&found);
            Ok(())
        })?;
        Ok(set)
    }

    /// Runs `work(first, outputs, inputs)` on matching pieces of the vectors, on all threads, and
    /// merges what it returns in a fixed order. Pieces hold at most `MAX_TILE` states. A closure
    /// marked `#[inline(always)]` is compiled for the processor's widest vectors.
    pub fn zip<const M: usize, const N: usize, T: Tally>(
        &self,
        mut outputs: [&mut Vector; M],
        inputs: [&Vector; N],
        work: impl Fn(u64, [&mut [f64]; M], [&[f64]; N]) -> Result<T> + Sync,
    ) -> Result<T> {
        self.zip_many(
            &mut outputs,
            &inputs,
            #[inline(always)]
            |first, outputs, inputs| work(first, outputs_of(outputs), inputs_of(inputs)),
        )
    }

    /// `zip` for numbers of vectors known only at run time.
    pub fn zip_many<T: Tally>(
        &self,
        outputs: &mut [&mut Vector],
        inputs: &[&Vector],
        work: impl Fn(u64, &mut [&mut [f64]], &[&[f64]]) -> Result<T> + Sync,
    ) -> Result<T> {
        let tallies = Tallies::new(self.states().div_ceil(self.task_size()) as usize);
        let (outputs, inputs) = (self.share_all_mut(outputs), self.share_all(inputs));
        self.over_pieces((&outputs, &inputs), &|task, first, outputs, inputs| {
            let tally = vectorised(
                #[inline(always)]
                || work(first, outputs, inputs),
            );
            tally.map(|tally| tallies.add(task, tally))
        })?;
        Ok(tallies.total())
    }

    pub(super) fn share_all<'a>(&self, vectors: &[&'a Vector]) -> Vec<Shared<'a>> {
        vectors.iter().map(|vector| vector.share_checked(self.states())).collect()
    }

    pub(super) fn share_all_mut<'a>(&self, vectors: &'a mut [&mut Vector]) -> Vec<Shared<'a>> {
        assert!(vectors.iter().all(|vector| vector.states() == self.states()), "a vector is of another chain");
        vectors.iter_mut().map(|vector| vector.share_mut()).collect()
    }

    fn task_size(&self) -> u64 {
        (self.states() / TASKS).max(TASK).next_multiple_of(PIECE)
    }

    fn over_pieces(&self, vectors: (&[Shared<'_>], &[Shared<'_>]), work: &PieceWork<'_>) -> Result<()> {
        let (states, size) = (self.states(), self.task_size());
        let next = AtomicU64::new(0);
        let take_tasks = |copies: &mut Vec<Vec<f64>>| loop {
            let start = next.fetch_add(size, Ordering::Relaxed);
            if start >= states {
                return Ok(());
            }
            self.driver.check_cancelled()?;
            for first in (start..states.min(start + size)).step_by(PIECE as usize) {
                let task = (start / size) as usize;
                // SAFETY: the vectors have these states, and no other task does.
                unsafe {
                    with_pieces(&(first..states.min(first + PIECE)), vectors, copies, &mut |outputs, inputs| {
                        work(task, first, outputs, inputs)
                    })
                }?;
            }
        };
        self.context().fan_out(self.driver.workers.min((states / size) as usize), |_| {
            let outcome = self.driver.workspaces.with(|workspace| take_tasks(&mut workspace.copies));
            outcome.inspect_err(|_| next.store(states, Ordering::Relaxed))
        })
    }
}

//! Work on vectors that needs no matrix.

use super::pass::lock;
use super::tally::Tallies;
use super::vector::{Shared, with_pieces};
use super::{Engine, StateSet, Tally, Vector};
use crate::error::Result;
use crate::simd::vectorised;
use crate::states::StateFunction;
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

/// Pieces of a dozen vectors fit the second-level cache together.
const PIECE: u64 = 4096;
/// The fewest states that are worth a task, and the most tasks.
const TASK: u64 = 4 * PIECE;
const TASKS: u64 = 1024;

/// Takes the task's number, the states, and the pieces of the outputs and inputs.
type PieceWork<'a> = dyn Fn(usize, Range<u64>, &mut [&mut [f64]], &[&[f64]]) -> Result<()> + Sync + 'a;

/// Cuts a rank's states into the tasks that its threads take.
pub(super) fn tasks(own: &[Range<u64>]) -> Vec<Range<u64>> {
    let size = (own.iter().map(|own| own.end - own.start).sum::<u64>() / TASKS).max(TASK).next_multiple_of(PIECE);
    let cut = |own: Range<u64>| own.clone().step_by(size as usize).map(move |start| start..own.end.min(start + size));
    own.iter().cloned().flat_map(cut).collect()
}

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

    pub fn clear(&self, vector: &mut Vector) -> Result<()> {
        self.zip([vector], [], |_, [piece], []| {
            piece.fill(0.0);
            Ok(())
        })
    }

    /// Copies the entries from `first` on into `out`, as `read_stretches` does.
    pub fn read(&self, vector: &Vector, first: u64, out: &mut [f64]) -> Result<()> {
        self.read_stretches(vector, std::slice::from_ref(&(first..first + out.len() as u64)), out)
    }

    pub(super) fn read_here(&self, vector: &Vector, first: u64, out: &mut [f64]) -> Result<()> {
        let states = first..first + out.len() as u64;
        assert!(states.end <= vector.states());
        let mut unused = Vec::new();
        match vector.share() {
            Shared::Disk(disk) => disk.read(first as i64, out),
            // SAFETY: the states are in range, and the vector is borrowed.
            shared => unsafe { shared.piece(&states, &mut unused) }.map(|piece| out.copy_from_slice(piece)),
        }
    }

    /// Copies `values` into the entries from `first` on. Each rank keeps those of its own states.
    pub fn write(&self, vector: &mut Vector, first: u64, values: &[f64]) -> Result<()> {
        let Some(halo) = self.halo() else { return self.write_here(vector, first, values) };
        let parts = self.parts(halo, first..first + values.len() as u64);
        parts.filter(|(owner, _)| *owner == halo.split.ranks.rank()).try_for_each(|(_, own)| {
            self.write_here(vector, own.start, &values[(own.start - first) as usize..(own.end - first) as usize])
        })
    }

    fn write_here(&self, vector: &mut Vector, first: u64, values: &[f64]) -> Result<()> {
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
        let tallies = Tallies::new(self.driver.tasks.len());
        self.over_pieces((&[], &[]), &|task, states, _, _| {
            let mut values = vec![0.0; (states.end - states.start) as usize];
            function.fill(states.start, &mut values)?;
            work(states.start, &values).map(|tally| tallies.add(task, tally))
        })?;
        self.total(tallies.total())
    }

    /// The states where `function` is not zero.
    pub fn states_where(&self, function: &dyn StateFunction) -> Result<StateSet> {
        let mut set = self.state_set()?;
        let shared = Mutex::new(&mut set);
        self.survey(function, &|first, values| {
            let byte = |lanes: &[f64]| {
                (0..).zip(lanes).fold(0u8, |byte, (lane, &value)| byte | u8::from(value != 0.0) << lane)
            };
            let found: Vec<u8> = values.chunks(8).map(byte).collect();
            let mut set = lock(&shared);
            (first..).step_by(8).zip(found).for_each(|(first, lanes)| set.insert_lanes(first as i64, lanes));
            Ok(())
        })?;
        self.unite(&mut set).map(|()| set)
    }

    /// Runs `work(first, outputs, inputs)` on matching pieces of the vectors, on all threads, and
    /// merges what it returns in a fixed order. Pieces hold at most `MAX_TILE` states, and are the same in every call.
    /// A closure marked `#[inline(always)]` is compiled for the processor's widest vectors.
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
        let tallies = Tallies::new(self.driver.tasks.len());
        let (outputs, inputs) = (self.share_all_mut(outputs), self.share_all(inputs));
        self.over_pieces((&outputs, &inputs), &|task, states, outputs, inputs| {
            let tally = vectorised(
                #[inline(always)]
                || work(states.start, outputs, inputs),
            );
            tally.map(|tally| tallies.add(task, tally))
        })?;
        self.total(tallies.total())
    }

    pub(super) fn share_all<'a>(&self, vectors: &[&'a Vector]) -> Vec<Shared<'a>> {
        vectors.iter().map(|vector| vector.share_checked(self.states())).collect()
    }

    pub(super) fn share_all_mut<'a>(&self, vectors: &'a mut [&mut Vector]) -> Vec<Shared<'a>> {
        assert!(vectors.iter().all(|vector| vector.states() == self.states()), "a vector is of another chain");
        vectors.iter_mut().map(|vector| vector.share_mut()).collect()
    }

    fn over_pieces(&self, vectors: (&[Shared<'_>], &[Shared<'_>]), work: &PieceWork<'_>) -> Result<()> {
        let (tasks, next) = (&self.driver.tasks, AtomicUsize::new(0));
        let take_tasks = |copies: &mut Vec<Vec<f64>>| loop {
            let task = next.fetch_add(1, Ordering::Relaxed);
            let Some(states) = tasks.get(task) else { return Ok(()) };
            self.driver.check_cancelled()?;
            for piece in states.clone().step_by(PIECE as usize).map(|first| first..states.end.min(first + PIECE)) {
                // SAFETY: the vectors have these states, and no other task does.
                unsafe {
                    with_pieces(&piece, vectors, copies, &mut |outputs, inputs| {
                        work(task, piece.clone(), outputs, inputs)
                    })
                }?;
            }
        };
        self.apart(|| {
            self.context().fan_out(self.driver.workers.min(tasks.len()).min((self.states() / TASK) as usize), |_| {
                let outcome = self.driver.workspaces.with(|workspace| take_tasks(&mut workspace.copies));
                outcome.inspect_err(|_| next.store(tasks.len(), Ordering::Relaxed))
            })
        })
    }
}

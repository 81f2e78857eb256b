//! Consecutive numbers for the members of a set of states.

use crate::context::{Context, Reservation};
use crate::engine::StateSet;
use crate::error::Result;

/// Numbers the members of a set from 0, ascending, at a cost of two bits per state.
pub struct Numbering {
    /// For each 64 states: their bits, and how many members precede them.
    words: Vec<(u64, u64)>,
    count: u64,
    _held: Reservation,
}

impl Numbering {
    /// Numbers `members` of a chain with so many `states`; all of them if absent.
    pub fn new(context: &Context, states: u64, members: Option<&StateSet>) -> Result<Self> {
        let held = context.memory.reserve(16 * states.div_ceil(64), "numbering a set of states")?;
        let mut count = 0;
        let word = |first: u64| {
            let bits = match members {
                Some(set) => u64::from_le_bytes(std::array::from_fn(|byte| set.lanes(first as i64 + 8 * byte as i64))),
                None => u64::MAX >> (first + 64).saturating_sub(states),
            };
            let before = count;
            count += u64::from(bits.count_ones());
            (bits, before)
        };
        let words = (0..states).step_by(64).map(word).collect();
        Ok(Self { words, count, _held: held })
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// The number of `state`, if it is a member.
    #[inline]
    pub fn of(&self, state: u64) -> Option<usize> {
        let (bits, before) = self.words[(state / 64) as usize];
        let lane = state % 64;
        if bits == u64::MAX {
            return Some((before + lane) as usize);
        }
        (bits >> lane & 1 != 0).then(|| (before + u64::from((bits & ((1 << lane) - 1)).count_ones())) as usize)
    }

    /// The members, in the order of their numbers.
    pub fn members(&self) -> impl Iterator<Item = u64> + '_ {
        self.words.iter().zip((0..).step_by(64)).flat_map(|(&(mut bits, _), first): (_, u64)| {
            std::iter::from_fn(move || {
                let lane = (bits != 0).then(|| bits.trailing_zeros())?;
                bits &= bits - 1;
                Some(first + u64::from(lane))
            })
        })
    }
}

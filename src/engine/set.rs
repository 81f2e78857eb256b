//! A set of states, one bit each.

use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::states::StateFunction;

/// Empty bytes at each end, so that eight lanes can be read from just outside the chain.
const MARGIN: usize = 8;

pub struct StateSet {
    bytes: Vec<u8>,
    states: u64,
    _held: Reservation,
}

impl StateSet {
    pub fn empty(context: &Context, states: u64) -> Result<Self> {
        let length = states.div_ceil(64) as usize * 8 + 2 * MARGIN;
        let held = context.memory.reserve(length as u64, "a set of states")?;
        Ok(Self { bytes: vec![0; length], states, _held: held })
    }

    pub fn duplicate(&self, context: &Context) -> Result<Self> {
        let mut copy = Self::empty(context, self.states)?;
        copy.bytes.copy_from_slice(&self.bytes);
        Ok(copy)
    }

    #[inline]
    pub fn contains(&self, state: u64) -> bool {
        self.bytes[MARGIN + (state / 8) as usize] >> (state % 8) & 1 != 0
    }

    #[inline]
    pub fn insert(&mut self, state: u64) {
        self.bytes[MARGIN + (state / 8) as usize] |= 1 << (state % 8);
    }

    #[inline]
    pub fn remove(&mut self, state: u64) {
        self.bytes[MARGIN + (state / 8) as usize] &= !(1 << (state % 8));
    }

    /// Bit k says whether `first + k` is in the set. `first` is at least -7.
    #[inline(always)]
    pub fn lanes(&self, first: i64) -> u8 {
        let at = (MARGIN as i64 + (first >> 3)) as usize;
        (u16::from_le_bytes([self.bytes[at], self.bytes[at + 1]]) >> (first & 7)) as u8
    }

    /// `lanes` for each of the 64 slices from the state `first` on.
    #[inline(always)]
    pub(super) fn slices(&self, first: u64) -> [u8; 64] {
        let (bytes, mut words) = (&self.bytes[MARGIN + (first / 8) as usize..], [0u64; 8]);
        for (at, word) in words.iter_mut().enumerate() {
            if let Some(&[low @ .., high]) = bytes.get(8 * at..).and_then(<[u8]>::first_chunk::<9>) {
                *word = (u64::from_le_bytes(low) >> (first % 8) | u64::from(high) << 1 << (63 - first % 8)).to_le();
            }
        }
        bytemuck::cast(words)
    }

    /// Inserts `first + k` for each bit k of `lanes`.
    #[inline(always)]
    pub fn insert_lanes(&mut self, first: i64, lanes: u8) {
        let at = (MARGIN as i64 + (first >> 3)) as usize;
        let [low, high] = (u16::from(lanes) << (first & 7)).to_le_bytes();
        self.bytes[at] |= low;
        self.bytes[at + 1] |= high;
    }

    fn words(&self) -> impl Iterator<Item = u64> + '_ {
        self.bytes[MARGIN..].as_chunks::<8>().0.iter().map(|word| u64::from_le_bytes(*word))
    }

    pub fn count(&self) -> u64 {
        self.words().map(|word| u64::from(word.count_ones())).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.words().all(|word| word == 0)
    }

    /// The members, ascending.
    pub fn iter(&self) -> impl Iterator<Item = u64> + '_ {
        self.words().zip((0..).step_by(64)).flat_map(|(mut word, first): (u64, u64)| {
            std::iter::from_fn(move || {
                let bit = (word != 0).then(|| word.trailing_zeros())?;
                word &= word - 1;
                Some(first + u64::from(bit))
            })
        })
    }

    pub fn complement(&mut self) {
        let whole = MARGIN + (self.states / 8) as usize;
        self.bytes[MARGIN..whole].iter_mut().for_each(|byte| *byte = !*byte);
        self.bytes[whole] ^= (1 << (self.states % 8)) - 1;
    }

    pub fn unite(&mut self, other: &Self) {
        self.combine(other, |mine, theirs| mine | theirs);
    }

    pub fn intersect(&mut self, other: &Self) {
        self.combine(other, |mine, theirs| mine & theirs);
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, |mine, theirs| mine & !theirs);
    }

    fn combine(&mut self, other: &Self, rule: impl Fn(u8, u8) -> u8) {
        self.bytes.iter_mut().zip(&other.bytes).for_each(|(mine, &theirs)| *mine = rule(*mine, theirs));
    }

    /// The bits of states 0 to 7, 8 to 15 and so on.
    pub(super) fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.bytes[MARGIN..][..self.states.div_ceil(8) as usize]
    }
}

impl PartialEq for StateSet {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes
    }
}

/// 1 in the set and 0 outside it.
impl StateFunction for StateSet {
    fn fill(&self, first: u64, out: &mut [f64]) -> Result<()> {
        for (values, first) in out.chunks_mut(8).zip((first..).step_by(8)) {
            let lanes = self.lanes(first as i64);
            values.iter_mut().enumerate().for_each(|(lane, value)| *value = f64::from(lanes >> lane & 1));
        }
        Ok(())
    }
}

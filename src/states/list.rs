//! A model's states as an ascending list of their keys.

use super::{Blob, HeldBlob, Packing, SavedStates, Spill, States, StatesKind};
use crate::context::Context;
use crate::error::{Error, Result};

/// Keys are read and written about this many bytes at a time.
const PIECE: usize = 1 << 14;
const WORD: usize = size_of::<u64>();

pub struct List {
    /// By variable. They give the packing.
    ranges: Vec<(i32, i32)>,
    packing: Packing,
    /// The bytes of a key: its words, lowest byte first, less the last word's unused ones.
    size: usize,
    keys: HeldBlob,
}

fn damaged() -> Error {
    Error::Input("the list of states is damaged".into())
}

impl List {
    fn empty(ranges: Vec<(i32, i32)>) -> Self {
        let packing = Packing::new(ranges.iter().copied());
        let ends =
            packing.digits.iter().map(|digit| digit.word * WORD + (digit.shift + digit.bits).div_ceil(8) as usize);
        Self { size: ends.max().unwrap_or(1), ranges, packing, keys: Blob::from(Vec::new()).into() }
    }

    /// `keys` ascend, and are packed for these ranges.
    pub fn new(context: &Context, ranges: &[(i32, i32)], keys: &[u64]) -> Result<Self> {
        let list = Self::empty(ranges.to_vec());
        let (words, mut spill, mut bytes) = (list.packing.words, Spill::new(context), Vec::new());
        for keys in keys.chunks(words * PIECE.div_ceil(list.size)) {
            bytes.resize(keys.len() / words * list.size + WORD, 0);
            for (key, start) in keys.chunks_exact(words).zip((0..).step_by(list.size)) {
                for (word, at) in key.iter().zip((start..).step_by(WORD)) {
                    bytes[at..at + WORD].copy_from_slice(&word.to_le_bytes());
                }
            }
            spill.write(&bytes[..bytes.len() - WORD])?;
        }
        Ok(Self { keys: spill.finish()?, ..list })
    }

    pub(super) fn load(blobs: Vec<Blob>, count: u64, fields: usize) -> Result<Self> {
        let [ranges, keys] = <[Blob; 2]>::try_from(blobs).map_err(|_| damaged())?;
        let list = Self::empty(postcard::from_bytes(&ranges.to_vec()?).map_err(|_| damaged())?);
        let is_sound = list.ranges.len() >= fields && count.checked_mul(list.size as u64) == Some(keys.length());
        is_sound.then(|| Self { keys: keys.into(), ..list }).ok_or_else(damaged)
    }
}

impl States for List {
    fn fill(&self, field: usize, first: u64, out: &mut [f64]) -> Result<()> {
        let digit = *self.packing.digits.get(field).ok_or_else(damaged)?;
        let (piece, mut bytes) = (PIECE.div_ceil(self.size), Vec::new());
        for (out, first) in out.chunks_mut(piece).zip((first..).step_by(piece)) {
            bytes.resize(out.len() * self.size + WORD, 0);
            self.keys.blob.read_at(first.saturating_mul(self.size as u64), &mut bytes[..out.len() * self.size])?;
            for (out, word) in out.iter_mut().zip(bytes[digit.word * WORD..].windows(WORD).step_by(self.size)) {
                *out = digit.value(u64::from_le(bytemuck::pod_read_unaligned(word))).into();
            }
        }
        Ok(())
    }

    fn in_user_order(&self, first: u64, out: &mut [u64]) -> Result<()> {
        out.iter_mut().zip(first..).for_each(|(out, index)| *out = index);
        Ok(())
    }

    fn save(&self) -> Result<SavedStates> {
        let ranges = postcard::to_stdvec(&self.ranges).map_err(|_| damaged())?;
        Ok(SavedStates { kind: StatesKind::List, blobs: vec![ranges.into(), self.keys.blob.clone()] })
    }
}

//! From a block's bytes to a checked `Block`. `Draft::pack` writes the same sections.

use super::block::{Block, Group, Pattern, Slice, has_wide_rows, is_near, occupied};
use super::section::{Damage, Reader};
use super::source::Tiling;
use crate::simd::{Eight, LANES, vectorised};
use std::ops::Range;

const MISMATCH: Damage = "its sections do not match";
const BAD_ID: Damage = "an id is out of range";
const BAD_ROW: Damage = "a transition comes from no state";

/// Working space that one thread reuses from block to block.
#[derive(Default)]
pub struct Unpacker {
    unpacked: Vec<u8>,
    scalars: Vec<f64>,
    ids: Vec<u32>,
}

/// What the directory says of a block.
pub struct Expected<'a> {
    pub tiling: &'a Tiling,
    pub tiles: Range<usize>,
    pub unpacked_bytes: u64,
    /// Whether bytes with this checksum have passed the checks before.
    pub checked: bool,
}

impl Unpacker {
    /// On failure `block` is left without tiles.
    pub fn unpack(&mut self, bytes: &[u8], expected: &Expected<'_>, block: &mut Block) -> Result<(), Damage> {
        let mut outcome = vectorised(
            #[inline(always)]
            || self.read(bytes, expected, block),
        );
        if outcome.is_ok() && !expected.checked {
            outcome = block.check(expected.tiling.states());
        }
        outcome.inspect_err(|_| block.tiles.clear())
    }

    #[inline(always)]
    fn read(&mut self, bytes: &[u8], expected: &Expected<'_>, block: &mut Block) -> Result<(), Damage> {
        let Self { unpacked, scalars, ids } = self;
        let mut reader = Reader { bytes, unpacked, allowance: expected.unpacked_bytes };

        reader.read(ids, |kind| kind as u32)?;
        if ids.len() != expected.tiles.len() || ids.len() > 1 << 16 {
            return Err(MISMATCH);
        }
        let are_plain = ids.iter().map(|&kind| kind != 0);
        let (slices, plain_columns) = block.lay_out_tiles(expected.tiling, expected.tiles.clone(), are_plain);
        reader.read(&mut block.slices, |ids| Slice::from_bits(ids as u32))?;
        let mut groups = 0u64;
        reader.read(&mut block.patterns, |bits| {
            let pattern = Pattern::from_bits(groups as u32, bits);
            groups += u64::from(pattern.length);
            pattern
        })?;
        reader.read(&mut block.groups, |ids| Group(ids as u32))?;
        reader.read(&mut block.offsets, |zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))?;

        reader.read(scalars, f64::from_bits)?;
        reader.read(ids, |id| id as u32)?;
        look_up_lanes(ids, scalars.as_chunks::<1>().0, &mut block.rates)?;
        block.lanes.clear();
        block.lanes.extend(block.rates.iter().map(occupied));

        reader.read(&mut block.diagonals, f64::from_bits)?;
        reader.read(&mut block.diagonal_ids, |id| id as u32)?;
        look_up_lanes(&block.diagonal_ids, block.diagonals.as_chunks::<3>().0, &mut block.exits)?;

        let mut entries = 0u64;
        reader.read(&mut block.column_ends, |length| {
            entries += length;
            entries as u32
        })?;
        let rows = if has_wide_rows(expected.tiling.states()) {
            reader.read(&mut block.wide_rows, |row| row)?;
            block.wide_rows.len()
        } else {
            reader.read(&mut block.narrow_rows, |row| row as u32)?;
            block.narrow_rows.len()
        };
        reader.read(ids, |id| id as u32)?;
        reader.read(&mut block.plain_rates, f64::from_bits)?;
        for &id in ids.iter() {
            block.plain_rates.push(*scalars.get(id as usize).ok_or(BAD_ID)?);
        }

        let fits = block.slices.len() == slices
            && block.groups.len() as u64 == groups
            && block.column_ends.len() == plain_columns + 1
            && rows as u64 == entries
            && block.plain_rates.len() == rows
            && reader.bytes.is_empty();
        if fits { Ok(()) } else { Err(MISMATCH) }
    }
}

/// Replaces each id by the first number of its row in `table`.
#[inline(always)]
fn look_up_lanes<const N: usize>(ids: &[u32], table: &[[f64; N]], out: &mut Vec<Eight>) -> Result<(), Damage> {
    if ids.iter().copied().max().is_some_and(|id| id as usize >= table.len()) {
        return Err(BAD_ID);
    }
    let vectors = ids.as_chunks::<LANES>().0;
    out.clear();
    out.reserve_exact(vectors.len());
    out.extend(vectors.iter().map(|ids| Eight(std::array::from_fn(|lane| table[ids[lane] as usize][0]))));
    Ok(())
}

impl Block {
    pub(super) fn check(&self, states: u64) -> Result<(), Damage> {
        vectorised(
            #[inline(always)]
            || self.check_numbers(states),
        )?;
        let spans = self.patterns.iter().map(|&pattern| self.span(pattern)).collect::<Result<Vec<_>, _>>()?;
        for tile in &self.tiles {
            let slices = &self.slices[tile.first_slice as usize..];
            for (slice, at) in slices.iter().zip((0..i64::from(tile.width)).step_by(LANES)) {
                let span = spans.get(usize::from(slice.pattern)).ok_or(BAD_ID)?;
                let column = tile.first as i64 + at;
                let spills = u32::from(span.lanes) >> (i64::from(tile.width) - at).min(LANES as i64) != 0;
                if usize::from(slice.exits) >= self.exits.len() {
                    return Err(BAD_ID);
                }
                if spills || column + span.lowest < 0 || column + span.highest >= states as i64 {
                    return Err(BAD_ROW);
                }
            }
        }
        Ok(())
    }

    /// With no early exits, so that the loops run in lanes.
    #[inline(always)]
    fn check_numbers(&self, states: u64) -> Result<(), Damage> {
        let is_rate = |rate: f64| (0.0..f64::INFINITY).contains(&rate);
        let are_rates = |rates: &[f64]| rates.iter().fold(true, |all, &rate| all & is_rate(rate));
        let is_diagonal = |&[exit, rest, own]: &[f64; 3]| is_rate(exit) & (rest.abs() <= exit) & is_rate(own);
        let has_diagonals = self.diagonals.as_chunks().0.iter().fold(true, |all, parts| all & is_diagonal(parts));
        if !(are_rates(bytemuck::cast_slice(&self.rates)) && are_rates(&self.plain_rates) && has_diagonals) {
            return Err("a rate is negative or not finite");
        }
        let last_narrow = self.narrow_rows.iter().copied().fold(0, u32::max);
        let last_row = self.wide_rows.iter().copied().fold(last_narrow.into(), u64::max);
        let is_offset = |offset: &i64| (1..states).contains(&offset.unsigned_abs());
        if last_row < states && self.offsets.iter().all(is_offset) { Ok(()) } else { Err(BAD_ROW) }
    }

    fn span(&self, pattern: Pattern) -> Result<Span, Damage> {
        let groups = &self.groups[pattern.range()];
        let below = usize::from(pattern.below.groups);
        let above = groups.len().checked_sub(usize::from(pattern.above.groups)).filter(|&above| above >= below);
        let above = above.ok_or(MISMATCH)?;
        let mut span = Span { lowest: 0, highest: 0, lanes: 0 };
        for (place, group) in groups.iter().enumerate() {
            let offset = *self.offsets.get(group.offset()).ok_or(BAD_ID)?;
            let lanes = *self.lanes.get(group.rates()).ok_or(BAD_ID)?;
            let near = is_near(offset);
            if lanes == 0 || (near & (offset < 0)) != (place < below) || (near & (offset > 0)) != (place >= above) {
                return Err(MISMATCH);
            }
            span.lowest = span.lowest.min(offset + i64::from(lanes.trailing_zeros()));
            span.highest = span.highest.max(offset + i64::from(lanes.ilog2()));
            span.lanes |= lanes;
        }
        Ok(span)
    }
}

/// The rows that a pattern reads, from its slice's first column, and the lanes that it fills.
struct Span {
    lowest: i64,
    highest: i64,
    lanes: u8,
}

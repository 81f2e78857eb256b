//! Gathers a tile's single transitions into groups of eight lanes, without sorting them.
//!
//! They come by row or by column, so along one offset their columns ascend, and only that
//! offset's latest group can still grow.

use super::source::Single;
use crate::simd::{Eight, LANES};
use std::ops::Range;

/// The transitions at one offset. A pair of states that repeats goes to a further track.
#[derive(Clone, Copy)]
pub struct Track {
    pub offset: i64,
    /// The columns of its first and latest transition, and the group that holds the latest.
    start: u16,
    column: u16,
    group: u32,
}

#[derive(Default)]
pub struct Tracks {
    pub tracks: Vec<Track>,
    /// Each group's rates, and its track and slice.
    pub rates: Vec<Eight>,
    pub places: Vec<(u16, u16)>,
    /// A hash table of tracks, counted from 1.
    slots: Vec<u16>,
}

impl Tracks {
    /// The rows from each track's first to its last, in a tile that starts at `first`.
    pub fn rows(&self, first: u64) -> impl Iterator<Item = Range<u64>> {
        self.tracks.iter().map(move |track| {
            let row = |column: u16| (first + u64::from(column)).wrapping_add_signed(track.offset);
            row(track.start)..row(track.column) + 1
        })
    }

    /// Returns the number of different pairs of states, unless they need more than `most` tracks,
    /// repeat more than `most_repeats` times, or would leave the groups nearly empty.
    #[inline(always)]
    pub fn fill(
        &mut self,
        first: u64,
        singles: &[Single],
        slack: usize,
        [most, most_repeats]: [usize; 2],
    ) -> Option<u64> {
        let Self { tracks, rates, places, slots } = self;
        tracks.clear();
        rates.clear();
        places.clear();
        slots.clear();
        slots.resize((2 * most).next_power_of_two(), 0);
        let (mask, shift, mut repeats) = (slots.len() - 1, u64::BITS - slots.len().ilog2(), 0);
        for (seen, single) in singles.iter().enumerate() {
            let column = single.column() as u16;
            let offset = single.row().wrapping_sub(first + u64::from(column));
            let (mut slot, mut passed) = ((offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> shift) as usize, 0);
            let (track, is_open) = loop {
                let place = usize::from(slots[slot]).wrapping_sub(1);
                match tracks.get(place) {
                    Some(track) if track.offset != offset as i64 => {}
                    Some(track) if track.column < column => break (place, track.column / 8 == column / 8),
                    Some(track) if track.column == column && passed + 1 < most_repeats => passed += 1,
                    None if tracks.len() < most => {
                        tracks.push(Track { offset: offset as i64, start: column, column, group: 0 });
                        slots[slot] = tracks.len() as u16;
                        break (tracks.len() - 1, false);
                    }
                    _ => return None,
                }
                slot = (slot + 1) & mask;
            };
            if !is_open {
                if 3 * rates.len() > 2 * seen + slack {
                    return None;
                }
                tracks[track].group = rates.len() as u32;
                rates.push(Eight::default());
                places.push((track as u16, column / 8));
            }
            tracks[track].column = column;
            rates[tracks[track].group as usize].0[usize::from(column) % LANES] = single.rate;
            repeats += usize::from(passed > 0);
        }
        Some((singles.len() - repeats) as u64)
    }
}

//! Cuts a matrix into tiles where few short transitions cross, so that neighbouring tiles
//! seldom wait for each other.

use super::spool::Spool;
use crate::context::Context;
use crate::error::Result;
use crate::store::Tiling;

/// A tile is held whole while it is encoded, so dense matrices get narrow ones.
const ENTRIES_IN_TILE: u64 = 1 << 17;
/// Fewer tiles than this give threads little to share, wherever they are cut.
const WORTH_SEARCHING: u64 = 16;

pub(super) fn tiling(context: &Context, transitions: &Spool, states: u64) -> Result<Tiling> {
    let degree = transitions.length() / states + 1;
    let width = Tiling::ideal_width(states).min(ENTRIES_IN_TILE / degree / 8 * 8).max(8);
    let held =
        if states / width >= WORTH_SEARCHING { super::reserve_alike(context, states, 4 * states)? } else { None };
    if held.is_none() {
        return Ok(Tiling::new((0..states).step_by(width as usize).chain([states]).collect()));
    }
    // `crossing[s]` counts the short transitions between states below `s` and the others.
    let mut crossing = vec![0u32; states as usize + 1];
    transitions.for_each(|entry| {
        if entry.from.abs_diff(entry.to) < width {
            let (low, high) = (entry.from.min(entry.to) as usize + 1, entry.from.max(entry.to) as usize + 1);
            crossing[low] = crossing[low].wrapping_add(1);
            crossing[high] = crossing[high].wrapping_sub(1);
        }
    })?;
    for state in 1..crossing.len() {
        crossing[state] = crossing[state].wrapping_add(crossing[state - 1]);
    }
    let (mut cuts, mut last) = (vec![0], 0);
    while states - last > width {
        let candidates = (last + width / 2..=last + width).rev();
        last = candidates.min_by_key(|&cut| crossing[cut as usize]).unwrap_or(last + width);
        cuts.push(last);
    }
    cuts.push(states);
    Ok(Tiling::new(cuts))
}

//! Cuts the states into tiles between sub-diagrams.
//!
//! Equal nodes are cut alike, so the tiles of a product of components form a grid in which only
//! neighbours depend on each other, and threads can sweep its anti-diagonals at once.

use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::states::Ranking;
use crate::store::{MAX_TILE, Tiling};

/// A tile is held whole while it is encoded, so it is narrower if it would have more runs than about this.
const MOST_RUNS: f32 = (1 << 18) as f32;

/// Memory for the cuts of tiles of this width.
pub fn reserve(context: &Context, states: u64, width: u64) -> Result<Reservation> {
    let purpose = format!("the index of a matrix of {states} states");
    context.memory.reserve((states / width + 1).saturating_mul(4 * size_of::<Cut>() as u64), &purpose)
}

/// `runs` is about how many the whole matrix has.
pub fn tiling(context: &Context, ranking: &Ranking, runs: f32) -> Result<Tiling> {
    let states = ranking.count(Ranking::ROOT);
    let ideal = Tiling::ideal_width(states).min((MOST_RUNS * states as f32 / runs) as u64 / 8 * 8).max(8);
    let _memory = reserve(context, states, ideal)?;
    let size = |edge| ranking.count(ranking.child(edge));
    let mut cuts = vec![Cut { state: 0, depth: 0 }];
    let mut path = vec![ranking.edges(Ranking::ROOT)];
    while let (depth, Some(edges)) = (path.len(), path.last_mut()) {
        let small = edges.clone().take_while(|&edge| size(edge) <= ideal).count();
        pack((edges.start..edges.start + small).map(size), ideal, depth, &mut cuts);
        // A seam is as important as the highest variable that changes across it.
        cuts.last_mut().into_iter().for_each(|cut| cut.depth = cut.depth.min(depth));
        match edges.nth(small) {
            Some(large) => path.push(ranking.edges(ranking.child(large))),
            None => drop(path.pop()),
        }
        context.check_cancelled()?;
    }
    Ok(Tiling::new(without_scraps(&cuts, ideal)))
}

#[derive(Clone, Copy)]
struct Cut {
    state: u64,
    depth: usize,
}

/// A scrap costs a thread more to fetch than to sweep, so it joins a neighbour. It does so across
/// its deeper seam, since a tile that spans two rows of the grid would chain them together.
fn without_scraps(cuts: &[Cut], ideal: u64) -> Vec<u64> {
    let widest = (ideal + ideal / 4).min(MAX_TILE);
    let mut kept = vec![cuts[0]];
    for &end in &cuts[1..] {
        while let [.., start, seam] = kept[..]
            && end.state - start.state <= widest
            && ((seam.state - start.state < ideal / 4 && seam.depth >= start.depth)
                || (end.state - seam.state < ideal / 4 && seam.depth >= end.depth))
        {
            kept.pop();
        }
        kept.push(end);
    }
    kept.into_iter().map(|cut| cut.state).collect()
}

/// Groups consecutive pieces into as few tiles of near-equal width as it readily can.
fn pack(sizes: impl Iterator<Item = u64> + Clone, ideal: u64, depth: usize, cuts: &mut Vec<Cut>) {
    let mut left: u64 = sizes.clone().sum();
    let mut sizes = sizes.peekable();
    while let Some(mut width) = sizes.next() {
        // Where the pieces allow it, a tile is a whole number of the kernel's slices.
        let target = left.div_ceil(left.div_ceil(ideal)).next_multiple_of(8);
        while let Some(size) = sizes.next_if(|size| width + size <= ideal && width + size / 2 < target) {
            width += size;
        }
        left -= width;
        cuts.push(Cut { state: cuts[cuts.len() - 1].state + width, depth });
    }
}

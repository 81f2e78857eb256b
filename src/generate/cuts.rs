//! Cuts the states into tiles between sub-diagrams.
//!
//! Equal nodes are cut alike, so the tiles of a product of components form a grid in which only
//! neighbours depend on each other, and threads can sweep its anti-diagonals at once.

use crate::context::Context;
use crate::error::Result;
use crate::states::Ranking;
use crate::store::Tiling;

pub fn tiling(context: &Context, ranking: &Ranking) -> Result<Tiling> {
    let states = ranking.count(Ranking::ROOT);
    let ideal = Tiling::ideal_width(states);
    let purpose = format!("the index of a matrix of {states} states");
    let _memory = context.memory.reserve((states / ideal + 1) * 2 * size_of::<u64>() as u64, &purpose)?;
    let size = |edge| ranking.count(ranking.child(edge));
    let mut cuts = vec![0];
    let mut path = vec![ranking.edges(Ranking::ROOT)];
    while let Some(edges) = path.last_mut() {
        let small = edges.clone().take_while(|&edge| size(edge) <= ideal).count();
        pack((edges.start..edges.start + small).map(size), ideal, &mut cuts);
        match edges.nth(small) {
            Some(large) => path.push(ranking.edges(ranking.child(large))),
            None => drop(path.pop()),
        }
        context.check_cancelled()?;
    }
    Ok(Tiling::new(cuts))
}

/// Groups consecutive pieces into as few tiles of near-equal width as it readily can.
fn pack(sizes: impl Iterator<Item = u64> + Clone, ideal: u64, cuts: &mut Vec<u64>) {
    let mut left: u64 = sizes.clone().sum();
    let mut sizes = sizes.peekable();
    while let Some(mut width) = sizes.next() {
        // Where the pieces allow it, a tile is a whole number of the kernel's slices.
        let target = left.div_ceil(left.div_ceil(ideal)).next_multiple_of(8);
        while let Some(size) = sizes.next_if(|size| width + size <= ideal && width + size / 2 < target) {
            width += size;
        }
        left -= width;
        let end = cuts[cuts.len() - 1] + width;
        // A scrap costs a thread more to fetch than to sweep, so it joins its neighbour.
        if let [.., start, seam] = cuts[..]
            && width.min(seam - start) < ideal / 4
            && end - start <= ideal
        {
            cuts.pop();
        }
        cuts.push(end);
    }
}

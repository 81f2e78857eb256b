//! Nested dissection (George 1973), with distances from a few far-apart nodes as coordinates.
//!
//! A transition changes a distance by at most 1, so the nodes at one distance separate those
//! nearer from those further, in any part of the graph. No cut needs to look at the graph again.

use super::order::Block;
use crate::context::Context;
use crate::error::Result;

pub(super) const AXES: usize = 4;
/// Parts up to this size are not cut.
const LEAF: usize = 16;
/// Parts from this size on are worth another thread.
const SHARED: usize = 1 << 15;

#[derive(Clone, Copy)]
pub(super) struct Point {
    pub node: u32,
    pub at: [u16; AXES],
}

/// Puts `points` in the order of their elimination, and returns its tree.
pub(super) fn dissect(context: &Context, points: &mut [Point]) -> Result<Vec<Block>> {
    let mut spare = points.to_vec();
    let mut cutter = Cutter::default();
    if points.len() >= SHARED && context.thread_count() > 1 {
        context.pool()?.install(|| cutter.dissect(points, &mut spare, true));
    } else {
        cutter.dissect(points, &mut spare, false);
    }
    Ok(cutter.blocks)
}

#[derive(Default)]
struct Cutter {
    blocks: Vec<Block>,
    counts: Vec<[u32; AXES]>,
}

struct Cut {
    axis: usize,
    level: u16,
    nearer: usize,
    further: usize,
}

impl Cutter {
    fn dissect(&mut self, points: &mut [Point], spare: &mut [Point], threads: bool) {
        let Some(Cut { axis, level, nearer, further }) = self.best_cut(points) else {
            self.blocks.push(Block { nodes: points.len() as u32, children: 0 });
            return;
        };
        // A stable partition keeps neighbours together, so that fronts overlap in long runs.
        let mut next = [0, nearer + further, nearer];
        for point in &*points {
            let part = usize::from(point.at[axis] >= level) + usize::from(point.at[axis] > level);
            spare[next[part]] = *point;
            next[part] += 1;
        }
        points.copy_from_slice(&spare[..points.len()]);
        let separator = (points.len() - nearer - further) as u32;
        let (near, far) = points[..nearer + further].split_at_mut(nearer);
        let (near_spare, far_spare) = spare.split_at_mut(nearer);
        if threads && nearer + further >= SHARED {
            let mut other = Self::default();
            rayon::join(|| self.dissect(near, near_spare, true), || other.dissect(far, far_spare, true));
            self.blocks.append(&mut other.blocks);
        } else {
            self.dissect(near, near_spare, false);
            self.dissect(far, far_spare, false);
        }
        self.blocks.push(Block { nodes: separator, children: 2 });
    }

    /// The level with the fewest nodes for the pairs that it separates.
    fn best_cut(&mut self, points: &[Point]) -> Option<Cut> {
        if points.len() <= LEAF {
            return None;
        }
        let (mut least, mut most) = ([u16::MAX; AXES], [0; AXES]);
        for point in points {
            least = std::array::from_fn(|axis| least[axis].min(point.at[axis]));
            most = std::array::from_fn(|axis| most[axis].max(point.at[axis]));
        }
        self.counts.clear();
        self.counts.resize((0..AXES).map(|axis| usize::from(most[axis] - least[axis])).max()? + 1, [0; AXES]);
        for point in points {
            for (axis, (at, least)) in point.at.iter().zip(least).enumerate() {
                self.counts[usize::from(at - least)][axis] += 1;
            }
        }
        let (mut best, mut best_ratio) = (None, f64::INFINITY);
        for axis in 0..AXES {
            let mut nearer = 0;
            for (level, counts) in (least[axis]..=most[axis]).zip(&self.counts) {
                let separator = counts[axis] as usize;
                let further = points.len() - nearer - separator;
                // Cuts near an edge would make the recursion deep.
                if 16 * nearer.min(further) >= points.len() {
                    let ratio = separator as f64 / (nearer * further) as f64;
                    if ratio < best_ratio {
                        (best, best_ratio) = (Some(Cut { axis, level, nearer, further }), ratio);
                    }
                }
                nearer += separator;
            }
        }
        best
    }
}

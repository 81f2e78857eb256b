//! Steps of a three-term recurrence in the uniformized matrix, which skip the tiles that hold nothing.

use super::kernel::{AHEAD, Operands, load, store};
use super::workspace::Workspace;
use super::{Engine, StateSet, Sum, Tally, Vector};
use crate::error::Result;
use crate::simd::{Kernel, LANES, Simd, claim_line, vectorised};
use crate::store::Tile;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// Smaller entries become 0 if they are negligible too, because subnormal numbers are slow.
const FLUSHED: f64 = 1e-290;

/// From the current vector x and the previous one y:
///
/// next[j] = ((xA)[j] + (rate − d[j]) · x[j]) · gain − memory · y[j].
#[derive(Clone, Copy)]
pub struct Recurrence<'a> {
    /// What reaches a state with a higher exit rate is dropped.
    pub rate: f64,
    pub gain: f64,
    pub memory: f64,
    /// All states if absent. The others get 0, or if they `hold`, count as having no transitions.
    pub moving: Option<&'a StateSet>,
    pub hold: bool,
    /// A tile whose magnitudes sum to no more than this is dropped.
    pub negligible: f64,
}

impl Recurrence<'_> {
    /// A step of uniformization in all states, which drops nothing.
    pub fn plain(rate: f64) -> Self {
        Self { rate, gain: 1.0 / rate, memory: 0.0, moving: None, hold: false, negligible: 0.0 }
    }
}

/// The last two vectors of a recurrence.
pub struct Iterates {
    vectors: [Vector; 2],
    /// For each vector, the tiles that may hold something other than zeros.
    occupied: [Vec<AtomicBool>; 2],
}

/// Sums of magnitudes in the next vector, each within γ(`MAX_TILE`) of the true sum.
pub struct Stepped<T> {
    pub kept: f64,
    /// Dropped for being small. This is an upper bound for the entries flushed one by one.
    pub negligible: f64,
    /// Dropped for an exit rate above the recurrence's.
    pub too_fast: f64,
    pub observed: T,
}

/// Takes the first state, and pieces of x and of xA.
pub type Observe<'a, T> = &'a (dyn Fn(u64, &[f64], &[f64]) -> Result<T> + Sync);

impl Iterates {
    pub fn current(&self) -> &Vector {
        &self.vectors[0]
    }
}

impl Engine {
    /// A recurrence that starts from `first`, with zeros before it.
    pub fn iterates(&self, first: Vector) -> Result<Iterates> {
        let tiling = self.matrix().tiling();
        let occupied = [(); 2].map(|()| (0..tiling.tiles()).map(|_| AtomicBool::new(false)).collect::<Vec<_>>());
        self.zip([], [&first], |first, [], [x]| {
            if x.iter().fold(false, |any, &value| any | (value != 0.0)) {
                let tiles = tiling.tile_of(first)..=tiling.tile_of(first + x.len() as u64 - 1);
                occupied[0][tiles].iter().for_each(|flag| flag.store(true, Relaxed));
            }
            Ok(())
        })?;
        Ok(Iterates { vectors: [first, self.vector()?], occupied })
    }

    /// One pass. First each of `sums` gains the previous and the current vector, with its two weights.
    /// `observe` sees every piece where x or xA is not zero; it gets xA only if not all states move.
    pub fn recur<T: Tally>(
        &self,
        recurrence: &Recurrence<'_>,
        iterates: &mut Iterates,
        sums: Vec<(&mut Vector, [f64; 2])>,
        observe: Option<Observe<'_, T>>,
    ) -> Result<Stepped<T>> {
        let Iterates { vectors: [x, y], occupied: [in_x, in_y] } = iterates;
        let weights: Vec<[f64; 2]> = sums.iter().map(|(_, weights)| *weights).collect();
        let mut outputs: Vec<&mut Vector> = std::iter::once(y).chain(sums.into_iter().map(|(sum, _)| sum)).collect();
        let guarded = recurrence.moving.is_some() || recurrence.rate < self.matrix().largest_exit_rate();

        let step = |tile: Tile<'_>, workspace: &mut Workspace, outputs: &mut [&mut [f64]], _: &[&[f64]]| {
            let index = tile.index();
            let occupied = in_x[index].load(Relaxed) || in_y[index].load(Relaxed);
            let fed = || self.matrix().sources(index).iter().any(|&source| in_x[source as usize].load(Relaxed));
            if !occupied && tile.plain().is_none() && !fed() {
                return Ok(Default::default());
            }
            let (next, sums) = outputs.split_first_mut().expect("y is an output");
            let operands = workspace.windows[0].operands(tile, x.share_checked(self.states()))?;
            for (sum, &weights) in sums.iter_mut().zip(&weights).filter(|_| occupied) {
                add_weighted(sum, [next, operands.piece()], weights);
            }
            let width = if observe.is_some() && recurrence.moving.is_some() { tile.width() } else { 0 };
            workspace.inflow.resize(workspace.inflow.len().max(width), 0.0);
            let inflow = &mut workspace.inflow[..width];
            let floor = FLUSHED.min(recurrence.negligible / tile.width() as f64);
            let [mut kept, too_fast] = self.level.run(Step { operands, recurrence, guarded, floor, next, inflow });

            let mut negligible = floor * tile.width() as f64;
            if kept <= recurrence.negligible {
                next.fill(0.0);
                negligible += std::mem::take(&mut kept);
            }
            in_y[index].store(kept != 0.0, Relaxed);
            let observed =
                observe.map(|observe| observe(tile.columns().start, operands.piece(), inflow)).transpose()?;
            Ok((Sum::of(kept), Sum::of(negligible), Sum::of(too_fast), observed.unwrap_or_default()))
        };
        let (kept, negligible, too_fast, observed): (Sum, Sum, Sum, T) = self.over_tiles(&mut outputs, &[], &step)?;
        iterates.vectors.swap(0, 1);
        iterates.occupied.swap(0, 1);
        Ok(Stepped { kept: kept.total(), negligible: negligible.total(), too_fast: too_fast.total(), observed })
    }
}

fn add_weighted(sum: &mut [f64], [a, b]: [&[f64]; 2], [for_a, for_b]: [f64; 2]) {
    vectorised(
        #[inline(always)]
        || sum.iter_mut().zip(a).zip(b).for_each(|((sum, a), b)| *sum += for_a * a + for_b * b),
    );
}

/// One tile of a step. Gives the sums of the magnitudes that it keeps, and of those that are too fast.
struct Step<'a> {
    operands: Operands<'a>,
    recurrence: &'a Recurrence<'a>,
    /// Whether any state may not move, or be too fast.
    guarded: bool,
    floor: f64,
    /// Holds the previous vector at first.
    next: &'a mut [f64],
    /// Gets xA, unless it is empty.
    inflow: &'a mut [f64],
}

impl Kernel for Step<'_> {
    type Output = [f64; 2];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> [f64; 2] {
        if self.guarded { self.slices::<S, true>(simd) } else { self.slices::<S, false>(simd) }
    }
}

impl Step<'_> {
    #[inline(always)]
    fn slices<S: Simd, const GUARDED: bool>(self, simd: S) -> [f64; 2] {
        let Self { operands, recurrence, floor, next, inflow: inflows, .. } = self;
        let Recurrence { rate, gain, memory, moving, hold, .. } = *recurrence;
        let (rate, gain, memory, floor) = (simd.splat(rate), simd.splat(gain), simd.splat(-memory), simd.splat(floor));
        let (mut kept, mut too_fast) = (simd.splat(0.0), simd.splat(0.0));
        for index in 0..operands.sliced.slices.len() {
            let at = index * LANES;
            let (mut inflow, mut exit) = operands.flows(simd, index);
            claim_line(next.as_ptr().wrapping_add(at).wrapping_offset(AHEAD));
            // Lanes past the end belong to the next tile.
            let mut lanes = if next.len() - at >= LANES { u8::MAX } else { !(u8::MAX << (next.len() - at)) };
            if let Some(moving) = moving.filter(|_| GUARDED) {
                if !inflows.is_empty() {
                    store(simd, inflow, &mut inflows[at..]);
                }
                let moves = moving.lanes(operands.first as i64 + at as i64);
                (inflow, exit) = (simd.keep(moves, inflow), simd.keep(moves, exit));
                lanes &= if hold { u8::MAX } else { moves };
            }
            let flow = simd.mul_add(simd.sub(rate, exit), operands.load(simd, at as isize), inflow);
            let value = simd.mul_add(flow, gain, simd.mul(memory, load(simd, &next[at..])));
            let size = simd.abs(value);
            lanes &= !simd.less(size, floor);
            if GUARDED {
                let fast = simd.less(rate, exit);
                too_fast = simd.add(too_fast, simd.keep(lanes & fast, size));
                lanes &= !fast;
            }
            kept = simd.add(kept, simd.keep(lanes, size));
            store(simd, simd.keep(lanes, value), &mut next[at..]);
        }
        [simd.unpack(kept).iter().sum(), simd.unpack(too_fast).iter().sum()]
    }
}

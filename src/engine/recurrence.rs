//! Steps of a three-term recurrence in the uniformized matrix, which skip the tiles that hold nothing.

use super::kernel::{AHEAD, Operands, STRETCH, load, store};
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

    /// The current vector and the previous one.
    pub fn vectors(&self) -> &[Vector; 2] {
        &self.vectors
    }

    /// Lets `change` write both vectors, and returns what it does.
    pub fn rewrite<T>(&mut self, engine: &Engine, change: impl FnOnce(&mut [Vector; 2]) -> Result<T>) -> Result<T> {
        let outcome = change(&mut self.vectors)?;
        (0..2).try_for_each(|which| self.find_occupied(engine, which)).map(|()| outcome)
    }

    fn find_occupied(&self, engine: &Engine, which: usize) -> Result<()> {
        let tiling = engine.matrix().tiling();
        engine.zip([], [&self.vectors[which]], |first, [], [x]| {
            if x.iter().fold(false, |any, &value| any | (value != 0.0)) {
                let tiles = tiling.tile_of(first)..=tiling.tile_of(first + x.len() as u64 - 1);
                self.occupied[which][tiles].iter().for_each(|flag| flag.store(true, Relaxed));
            }
            Ok(())
        })
    }
}

impl Engine {
    /// A recurrence that starts from `first`, with zeros before it.
    pub fn iterates(&self, first: Vector) -> Result<Iterates> {
        // Another rank's tiles may hold anything.
        let is_remote = |tile| self.halo().is_some_and(|halo| !halo.split.owns(tile));
        let tiles = 0..self.matrix().tiling().tiles();
        let occupied = [(); 2].map(|()| tiles.clone().map(is_remote).map(AtomicBool::new).collect());
        let iterates = Iterates { vectors: [first, self.vector()?], occupied };
        iterates.find_occupied(self, 0).map(|()| iterates)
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
            let width =
                if observe.is_some() && recurrence.moving.is_some() { tile.width().next_multiple_of(LANES) } else { 0 };
            workspace.inflow.resize(workspace.inflow.len().max(width), 0.0);
            let inflow = &mut workspace.inflow[..width];
            let regular = tile.plain().is_none() && self.matrix().largest_in_degree() <= STRETCH as u64;
            let floor = FLUSHED.min(recurrence.negligible / tile.width() as f64);
            let [mut kept, too_fast] =
                self.level.run(Step { operands, recurrence, guarded, regular, floor, next, inflow });

            let inflow = &inflow[..width.min(tile.width())];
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
        let (kept, negligible, too_fast, observed): (Sum, Sum, Sum, T) =
            self.over_tiles(Some(x), &mut outputs, &[], &step)?;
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
    /// Whether the tile is sliced, and no column is longer than a stretch.
    regular: bool,
    floor: f64,
    /// Holds the previous vector at first.
    next: &'a mut [f64],
    /// Gets xA, unless it is empty. Its length is a multiple of eight.
    inflow: &'a mut [f64],
}

impl Kernel for Step<'_> {
    type Output = [f64; 2];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> [f64; 2] {
        let Self { operands, recurrence, guarded, regular, floor, next, inflow } = self;
        let inflow = inflow.as_chunks_mut().0;
        let (whole, rest) = next.split_at_mut(if regular { next.len() / LANES * LANES } else { 0 });
        let (done, whole) = (whole.len() / LANES, whole.as_chunks_mut().0);

        // The common case has loops of its own with no calls in them, so that sums stay in registers.
        let mut common = Lanes::new(simd, recurrence, floor);
        if guarded {
            common.step_whole::<true>(&operands, whole, inflow);
        } else {
            common.step_whole::<false>(&operands, whole, inflow);
        }
        let sums = common.totals();

        let mut others = Lanes::new(simd, recurrence, floor);
        for (index, next) in (done..).zip(rest.chunks_mut(LANES)) {
            claim_line(next.as_ptr().wrapping_offset(AHEAD));
            // Lanes past the end belong to the next tile.
            let (flows, lanes) = (operands.flows(simd, index), u8::MAX >> (LANES - next.len()));
            let value = others.step::<true>((&operands, index), flows, (load(simd, next), lanes), inflow);
            store(simd, value, next);
        }
        let more = others.totals();
        [sums[0] + more[0], sums[1] + more[1]]
    }
}

/// A recurrence in vector lanes, and its running sums.
struct Lanes<'a, S: Simd> {
    simd: S,
    rate: S::Lanes,
    gain: S::Lanes,
    minus_memory: S::Lanes,
    floor: S::Lanes,
    moving: Option<&'a StateSet>,
    hold: bool,
    kept: S::Lanes,
    too_fast: S::Lanes,
}

impl<'a, S: Simd> Lanes<'a, S> {
    #[inline(always)]
    fn new(simd: S, &Recurrence { rate, gain, memory, moving, hold, .. }: &Recurrence<'a>, floor: f64) -> Self {
        let (rate, gain, minus_memory) = (simd.splat(rate), simd.splat(gain), simd.splat(-memory));
        let (floor, zero) = (simd.splat(floor), simd.splat(0.0));
        Self { simd, rate, gain, minus_memory, floor, moving, hold, kept: zero, too_fast: zero }
    }

    #[inline(always)]
    fn step_whole<const GUARDED: bool>(
        &mut self,
        operands: &Operands<'_>,
        slices: &mut [[f64; LANES]],
        inflows: &mut [[f64; LANES]],
    ) {
        let simd = self.simd;
        for (index, next) in slices.iter_mut().enumerate() {
            claim_line(next.as_ptr().wrapping_offset(AHEAD));
            let flows = operands.short_flows(simd, index);
            *next = simd.unpack(self.step::<GUARDED>((operands, index), flows, (simd.pack(*next), u8::MAX), inflows));
        }
    }

    /// The next values of one slice, from its flows and its previous values.
    #[inline(always)]
    fn step<const GUARDED: bool>(
        &mut self,
        (operands, index): (&Operands<'_>, usize),
        (mut inflow, mut exit): (S::Lanes, S::Lanes),
        (previous, mut lanes): (S::Lanes, u8),
        inflows: &mut [[f64; LANES]],
    ) -> S::Lanes {
        let (simd, at) = (self.simd, index * LANES);
        if GUARDED && let Some(moving) = self.moving {
            if let Some(slot) = inflows.get_mut(index) {
                *slot = simd.unpack(inflow);
            }
            let moves = moving.lanes(operands.first as i64 + at as i64);
            (inflow, exit) = (simd.keep(moves, inflow), simd.keep(moves, exit));
            lanes &= if self.hold { u8::MAX } else { moves };
        }
        let flow = simd.mul_add(simd.sub(self.rate, exit), operands.load(simd, at as isize), inflow);
        let value = simd.mul_add(flow, self.gain, simd.mul(self.minus_memory, previous));
        let size = simd.abs(value);
        lanes &= !simd.less(size, self.floor);
        if GUARDED {
            let fast = simd.less(self.rate, exit);
            self.too_fast = simd.add(self.too_fast, simd.keep(lanes & fast, size));
            lanes &= !fast;
        }
        self.kept = simd.add(self.kept, simd.keep(lanes, size));
        simd.keep(lanes, value)
    }

    #[inline(always)]
    fn totals(&self) -> [f64; 2] {
        [self.simd.unpack(self.kept).iter().sum(), self.simd.unpack(self.too_fast).iter().sum()]
    }
}

//! The passes over the matrix that methods are written in.

use super::elementwise::{inputs_of, outputs_of};
use super::exchange::Exchange;
use super::kernel::{Product, Relax};
use super::pass::lock;
use super::schedule::Order;
use super::tally::Tallies;
use super::vector::with_pieces;
use super::window::Window;
use super::workspace::Workspace;
use super::{Direction, Engine, Gathered, Source, Sweep, Swept, Tally, Vector};
use crate::error::Result;
use crate::simd::{LANES, vectorised};
use crate::store::{Sliced, Tile};
use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::Ordering;

/// Consecutive states in a pass, from `first` on.
pub struct Flows<'a> {
    pub first: u64,
    /// The vector that the pass gathers from.
    pub x: &'a [f64],
    /// (xA)[j]. Its error is at most γ(`Engine::product_roundings`) · (|x|A)[j], plus underflow.
    pub inflow: &'a [f64],
    /// d[j], rounded to nearest.
    pub exit: &'a [f64],
}

/// Takes a tile, the thread's working space, and the tile's pieces of the outputs and inputs.
pub(super) type TileStep<'a, T> =
    dyn Fn(Tile<'_>, &mut Workspace, &mut [&mut [f64]], &[&[f64]]) -> Result<T> + Sync + 'a;

/// Takes a tile's states.
type Wanted<'a> = dyn Fn(Range<u64>) -> bool + Sync + 'a;

/// Takes a tile's index, and what the sweep did there.
type Watcher<'a> = dyn Fn(usize, Swept<'_>) + Sync + 'a;

impl Engine {
    /// One Gauss-Seidel sweep: a fixed linear map, except on tiles with no structure,
    /// which may see either value of a tile that another thread is sweeping.
    pub fn sweep(&self, sweep: &Sweep<'_>, x: &mut Vector) -> Result<()> {
        self.sweep_where(sweep, x, &|_| true)
    }

    /// Whether `sweep_where` costs nothing for the tiles that it leaves out.
    pub fn skips_cheaply(&self) -> bool {
        // If the ranks cannot agree, the next pass says why.
        self.everywhere(self.driver.is_all_unpacked()).unwrap_or(false)
    }

    /// `sweep`, over the tiles that are `wanted`. It counts as that part of a pass.
    pub fn sweep_where(&self, sweep: &Sweep<'_>, x: &mut Vector, wanted: &Wanted<'_>) -> Result<()> {
        self.relax(sweep, x, wanted, None, None)
    }

    /// `sweep_where`, which shows `watch` each tile as it is done, and merges what that returns.
    pub fn sweep_watched<T: Tally>(
        &self,
        sweep: &Sweep<'_>,
        x: &mut Vector,
        wanted: &Wanted<'_>,
        input: Option<&Vector>,
        watch: impl Fn(Swept<'_>) -> T + Sync,
    ) -> Result<T> {
        let tallies = Tallies::new(self.matrix().tiling().tiles());
        let watcher = |tile, swept: Swept<'_>| {
            let tally = vectorised(
                #[inline(always)]
                || watch(swept),
            );
            tallies.add(tile, tally);
        };
        self.relax(sweep, x, wanted, input, Some(&watcher))?;
        self.total(tallies.total())
    }

    fn relax(
        &self,
        sweep: &Sweep<'_>,
        mut x: &mut Vector,
        wanted: &Wanted<'_>,
        input: Option<&Vector>,
        watcher: Option<&Watcher<'_>>,
    ) -> Result<()> {
        let x = self.share_all_mut(std::slice::from_mut(&mut x))[0];
        // The source comes first, and the watcher's input last. Often they are the same.
        let mut inputs = match sweep.source {
            Source::None => Vec::new(),
            Source::Flow { vector, .. } | Source::Level { vector, .. } => vec![vector],
        };
        inputs.extend(input);
        inputs.dedup_by(|a, b| std::ptr::eq(*a, *b));
        let inputs = self.share_all(&inputs);
        let exchange =
            self.halo().map(|halo| Exchange::within(halo, std::slice::from_ref(&x), Some(sweep.direction), wanted));
        // Those of all ranks, since the passes steer the methods.
        let tiling = self.matrix().tiling();
        let skipped = (0..tiling.tiles()).map(|tile| tiling.columns(tile)).filter(|states| !wanted(states.clone()));
        self.skipped.fetch_add(skipped.map(|states| states.end - states.start).sum(), Ordering::Relaxed);
        let lookahead = self.lookahead();
        let expect_reads = |descending| inputs.iter().chain([&x]).for_each(|vector| vector.expect_reads(descending));
        expect_reads(sweep.direction == Direction::Backward);
        self.driver.prepare(Order::Wavefront(sweep.direction)).run(exchange.as_ref(), &|_, tile, workspace| {
            if !wanted(tile.columns()) {
                return Ok(());
            }
            let Workspace { windows, copies, inflow: before, .. } = workspace;
            let fetcher = lookahead.after(tile, sweep.direction, x, &mut windows[0].hulls);
            let operands = windows[0].operands(tile, x)?;
            let before = room(before, watcher.map_or(0, |_| tile.width().next_multiple_of(LANES)));
            let mut relax = |_: &mut [&mut [f64]], inputs: &[&[f64]]| {
                let source = inputs.first().copied().unwrap_or_default();
                self.level.run(Relax { operands, sweep, source, before, fetcher });
                if let Some(watcher) = watcher {
                    let (first, input) = (tile.columns().start, input.and(inputs.last().copied()));
                    watcher(tile.index(), Swept { first, before, after: operands.piece(), input });
                }
                Ok(())
            };
            // SAFETY: the inputs are borrowed. The schedule keeps other threads from this tile of x.
            unsafe { with_pieces(&tile.columns(), (&[], &inputs), copies, &mut relax) }?;
            x.put_back(tile.columns().start, operands.piece())
        })?;
        expect_reads(false);
        Ok(())
    }

    /// The roundings in an entry of xA, which are at most one more than the largest in-degree.
    pub fn product_roundings(&self) -> u64 {
        (self.matrix().largest_in_degree() + 1).min(super::kernel::STRETCH as u64 + 3)
    }

    /// One pass that computes xA, and hands it to `work` piece by piece, as `zip` does.
    pub fn product<const M: usize, const N: usize, T: Tally>(
        &self,
        x: &Vector,
        mut outputs: [&mut Vector; M],
        inputs: [&Vector; N],
        work: impl Fn(Flows<'_>, [&mut [f64]; M], [&[f64]; N]) -> Result<T> + Sync,
    ) -> Result<T> {
        self.over_tiles(Some(x), &mut outputs, &inputs, &|tile, workspace, outputs, inputs| {
            let flows = self.flows(tile, x, workspace)?;
            vectorised(
                #[inline(always)]
                || work(flows, outputs_of(outputs), inputs_of(inputs)),
            )
        })
    }

    fn flows<'a>(&self, tile: Tile<'a>, x: &'a Vector, workspace: &'a mut Workspace) -> Result<Flows<'a>> {
        let Workspace { windows, inflow, exit, .. } = workspace;
        let operands = windows[0].operands(tile, x.share_checked(self.states()))?;
        let [inflow, exit] = [inflow, exit].map(|buffer| room(buffer, tile.width()));
        self.level.run(Product { operands, inflow, exit });
        Ok(Flows { first: tile.columns().start, x: operands.piece(), inflow, exit })
    }

    /// One pass that hands `work(first, x, d)` matching pieces of `x` and of the exit rates.
    pub fn zip_exits<T: Tally>(&self, x: &Vector, work: impl Fn(u64, &[f64], &[f64]) -> Result<T> + Sync) -> Result<T> {
        self.over_tiles(None, &mut [], &[x], &|tile, workspace, _, inputs| {
            let (Sliced { slices, exits, .. }, exit) = (tile.sliced(), &mut workspace.exit);
            exit.clear();
            slices.iter().for_each(|slice| exit.extend_from_slice(&exits[usize::from(slice.exits)].0));
            vectorised(
                #[inline(always)]
                || work(tile.columns().start, inputs[0], &exit[..tile.width()]),
            )
        })
    }

    /// One pass that hands each tile to `work`, with its piece of each output, on all threads.
    /// `Gathered::at` gives any entry of `gathered` that the tile's columns or entries name.
    pub fn visit<const G: usize, const M: usize, T: Tally>(
        &self,
        gathered: [&Vector; G],
        mut outputs: [&mut Vector; M],
        work: impl Fn(Tile<'_>, [Gathered<'_>; G], [&mut [f64]; M]) -> Result<T> + Sync,
    ) -> Result<T> {
        // A `Gathered` borrows ghosts too, so they are all in place before it is made.
        if let Some(halo) = self.halo().filter(|_| G > 0) {
            Exchange::new(halo, &self.share_all(&gathered), None).complete()?;
        }
        self.over_tiles(None, &mut outputs, &[], &|tile, workspace, outputs, _| {
            workspace.windows.resize_with(workspace.windows.len().max(G), Window::default);
            let windows = workspace.windows.iter_mut().zip(gathered);
            let gathered = windows.map(|(window, x)| window.gathered(tile, x)).collect::<Result<Vec<_>>>()?;
            vectorised(
                #[inline(always)]
                || work(tile, std::array::from_fn(|vector| gathered[vector]), outputs_of(outputs)),
            )
        })
    }

    /// One pass that hands over the tiles one at a time, in order. Every rank sees all of them,
    /// so more ranks make it no faster.
    pub fn scan(&self, direction: Direction, mut work: impl FnMut(Tile<'_>) -> Result<()> + Send) -> Result<()> {
        let Some(halo) = self.halo() else { return self.scan_own(direction, work) };
        self.driver.passes.fetch_add(1, Ordering::Relaxed);
        self.matrix().for_each_split_tile(&halo.split, direction == Direction::Backward, &mut |tile| {
            self.driver.check_cancelled().and_then(|()| work(tile))
        })?;
        self.everywhere(true).map(drop)
    }

    /// `scan` for this rank's tiles alone. `total` and `unite` then merge what the ranks found.
    pub fn scan_own(&self, direction: Direction, work: impl FnMut(Tile<'_>) -> Result<()> + Send) -> Result<()> {
        let work = Mutex::new(work);
        self.apart(|| self.driver.prepare(Order::Serial(direction)).run(None, &|_, tile, _| lock(&work)(tile)))
    }

    pub(super) fn over_tiles<T: Tally>(
        &self,
        gathered: Option<&Vector>,
        outputs: &mut [&mut Vector],
        inputs: &[&Vector],
        step: &TileStep<'_, T>,
    ) -> Result<T> {
        let (outputs, inputs) = (self.share_all_mut(outputs), self.share_all(inputs));
        let pass = self.driver.prepare(Order::Free);
        let tallies = Tallies::new(pass.schedule.units.len());
        let gathered = gathered.map(|x| [x.share_checked(self.states())]);
        let exchange = self.halo().zip(gathered.as_ref()).map(|(halo, x)| Exchange::new(halo, x, None));
        let work = |task, tile: Tile<'_>, workspace: &mut Workspace| {
            let mut copies = std::mem::take(&mut workspace.copies);
            // SAFETY: the vectors have the tile's states, and each tile is in one task.
            let outcome = unsafe {
                with_pieces(&tile.columns(), (&outputs, &inputs), &mut copies, &mut |outputs, inputs| {
                    step(tile, workspace, outputs, inputs).map(|tally| tallies.add(task, tally))
                })
            };
            workspace.copies = copies;
            outcome
        };
        self.apart(|| pass.run(exchange.as_ref(), &work))?;
        self.total(tallies.total())
    }
}

/// So many entries of `buffer` from the start of a cache line, since stores that span two are slow.
pub(super) fn room(buffer: &mut Vec<f64>, length: usize) -> &mut [f64] {
    buffer.resize(buffer.len().max(length + LANES), 0.0);
    let start = buffer.as_ptr().align_offset(8 * LANES) % LANES;
    &mut buffer[start..start + length]
}

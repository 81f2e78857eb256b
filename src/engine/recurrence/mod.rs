//! Steps of a three-term recurrence in the uniformized matrix, which skip the slices that hold nothing.

mod gauge;
mod occupancy;
mod quads;
mod round;
mod scout;
mod shortcuts;
mod step;

pub use gauge::Gauge;
pub use shortcuts::Shortcuts;

use super::kernel::STRETCH;
use super::lookahead::Fetcher;
use super::operator::room;
use super::workspace::Workspace;
use super::{Direction, Engine, StateSet, Sum, Vector};
use crate::error::Result;
use crate::simd::LANES;
use crate::store::Tile;
use gauge::Reading;
use occupancy::Occupancy;
use round::Round;
use smallvec::SmallVec;
use std::sync::Arc;
use step::Step;

/// What a step on so many slices loads stays in the caches.
const CACHED_SLICES: u64 = 40_000;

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
    /// Entries of a smaller magnitude are dropped.
    pub floor: f64,
    /// Whether there will be hundreds of steps, which repay some preparation.
    pub is_long: bool,
}

impl Recurrence<'_> {
    /// A step of uniformization in all states, which drops nothing.
    pub fn plain(rate: f64) -> Self {
        Self { rate, gain: 1.0 / rate, memory: 0.0, moving: None, hold: false, floor: 0.0, is_long: true }
    }
}

/// The last two vectors of a recurrence.
pub struct Iterates {
    vectors: [Vector; 2],
    occupancy: Occupancy,
}

/// Sums of magnitudes in the next vector, each within γ(`MAX_TILE`) of the true sum.
pub struct Stepped {
    pub kept: f64,
    /// Dropped for being below the floor.
    pub negligible: f64,
    /// Dropped for an exit rate above the recurrence's.
    pub too_fast: f64,
    /// The share of the states that were worked on.
    pub share: f64,
    /// What each gauge read from the current vector.
    pub readings: Vec<(Sum, Sum)>,
}

/// The three sums of `Stepped`, the slices worked on, and the readings.
type Tallied = ((Sum, Sum, Sum), u64, Vec<(Sum, Sum)>);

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
        self.occupancy = Occupancy::new(engine, self.occupancy.shortcuts.clone())?;
        (0..2).try_for_each(|which| self.occupancy.survey(engine, which, &self.vectors[which])).map(|()| outcome)
    }
}

impl Engine {
    /// A recurrence that starts from `first`, with zeros before it.
    pub fn iterates(&self, first: Vector, shortcuts: Arc<Shortcuts>) -> Result<Iterates> {
        let occupancy = Occupancy::new(self, shortcuts)?;
        occupancy.survey(self, 0, &first)?;
        Ok(Iterates { vectors: [first, self.vector()?], occupancy })
    }

    /// One pass. Each of `sums` gains the previous, the current and the next vector, with its three weights.
    /// A gauge of `Entries` needs a recurrence in which not all states move.
    pub fn recur(
        &self,
        recurrence: &Recurrence<'_>,
        iterates: &mut Iterates,
        sums: Vec<(&mut Vector, [f64; 3])>,
        gauges: &[Gauge<'_>],
    ) -> Result<Stepped> {
        assert!(Arc::ptr_eq(&iterates.occupancy.shortcuts.matrix, &self.driver.matrix), "shortcuts of another matrix");
        let lookahead = self.lookahead();
        let round = Round::new(self, &iterates.occupancy);
        let is_large = round.as_ref().is_none_or(|round| round.slices > CACHED_SLICES);
        let Iterates { vectors: [x, y], occupancy } = iterates;
        let weights: Vec<[f64; 3]> = sums.iter().map(|(_, weights)| *weights).collect();
        let mut outputs: Vec<&mut Vector> = std::iter::once(y).chain(sums.into_iter().map(|(sum, _)| sum)).collect();
        let tables: Vec<&Vector> = gauges.iter().filter_map(Gauge::table).collect();
        let guarded = recurrence.moving.is_some() || recurrence.rate < self.matrix().largest_exit_rate();

        let step = |tile: Tile<'_>, workspace: &mut Workspace, outputs: &mut [&mut [f64]], tables: &[&[f64]]| {
            let Some(wanted) = &occupancy.wanted(self.matrix(), tile) else { return Ok(Tallied::default()) };
            let (next, sums) = outputs.split_first_mut().expect("y is an output");
            let fetcher = match wanted.is_dense {
                true => lookahead.after(tile, Direction::Forward, x.share(), &mut workspace.windows[0].hulls),
                false => Fetcher::default(),
            };
            let operands = workspace.windows[0].operands(tile, x.share_checked(self.states()))?;
            let inflows = room(&mut workspace.inflow, tile.width().next_multiple_of(LANES));
            let inflow = inflows.as_chunks_mut().0;
            let mut weighted = SmallVec::<[_; 4]>::new();
            sums.iter_mut().enumerate().for_each(|(at, sum)| weighted.push((&mut **sum, weights[at])));
            let sums = &mut weighted[..];
            let regular = tile.plain().is_none() && self.matrix().largest_in_degree() <= STRETCH as u64;
            let has_quads = recurrence.is_long && regular && wanted.is_dense && !x.is_on_disk();
            let quads = has_quads.then(|| occupancy.shortcuts.quads(self, tile)).flatten();
            // SAFETY: the shortcuts are of this matrix, the quads of this tile, and x is in memory.
            let quads = quads.map(|quads| (unsafe { quads.reader(&operands) }, quads.slices()));
            let slices = &wanted.slices;
            let is_scattered = is_large && (wanted.count as usize) < tile.width() / LANES;
            let scouted = &if is_scattered { scout::list(slices) } else { Vec::new() };
            let (totals, filled) = self.level.run(Step {
                operands,
                recurrence,
                guarded,
                regular,
                slices,
                quads,
                fetcher,
                scouted,
                next,
                sums,
                inflow,
            });
            occupancy.record(self, tile, wanted, &filled);

            let mut tables = tables.iter();
            let read = |&gauge: &Gauge<'_>| {
                let values =
                    if matches!(gauge, Gauge::Entries(_)) { &inflows[..tile.width()] } else { operands.piece() };
                let table = gauge.table().and_then(|_| tables.next().copied()).unwrap_or_default();
                self.level.run(Reading { gauge, first: tile.columns().start, slices, values, table })
            };
            Ok((totals.map(Sum::of).into(), u64::from(wanted.count), gauges.iter().map(read).collect()))
        };
        let ((kept, negligible, too_fast), worked, mut readings) = match round {
            Some(round) => round.run(self, &mut outputs, &tables, &step),
            None => self.over_tiles(Some(x), &mut outputs, &tables, &step),
        }?;
        iterates.vectors.swap(0, 1);
        iterates.occupancy.swap();
        let share = (worked * LANES as u64) as f64 / self.states() as f64;
        readings.resize(gauges.len(), Default::default());
        Ok(Stepped { kept: kept.total(), negligible: negligible.total(), too_fast: too_fast.total(), share, readings })
    }
}

//! How a pass is shared among threads.
//!
//! A pass is a list of units in the order of the tiles, cut into *strands*. Each thread takes the
//! next strand and works along it, so its reads stay sequential. In a sweep a unit first waits for
//! the earlier units that it reads or is read by: the result is that of one thread, bit for bit,
//! and the earliest unfinished strand can always run, however few threads turn up.

use super::halo::Halo;
use super::sweep::Direction;
use crate::store::Matrix;
use std::ops::Range;

/// What it costs a thread to begin a strand, and to hear from another, in the time of so many states.
const STRAND_COST: u64 = 1000;
const SIGNAL_COST: u64 = 400;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Tiles do not depend on each other.
    Free,
    /// One tile after another, on one thread.
    Serial(Direction),
    /// With the result of `Serial`, on all threads.
    Wavefront(Direction),
}

impl Order {
    pub const COUNT: usize = 5;

    pub fn index(self) -> usize {
        match self {
            Self::Free => 0,
            Self::Serial(direction) => 1 + direction as usize,
            Self::Wavefront(direction) => 3 + direction as usize,
        }
    }
}

/// Tiles of one block.
pub struct Unit {
    pub block: u32,
    pub tiles: Range<u32>,
}

pub struct Schedule {
    pub units: Vec<Unit>,
    /// The first unit of each strand, and then the number of units.
    cuts: Vec<u32>,
    conflicts: Conflicts,
    /// Whether no strand waits for another, or for a block to stream in.
    pub any_order: bool,
}

impl Schedule {
    /// If blocks must be unpacked on the way, `buffers` says how many can be read ahead.
    pub fn new(matrix: &Matrix, halo: Option<&Halo>, order: Order, workers: usize, buffers: Option<usize>) -> Self {
        let tiling = matrix.tiling();
        // Units do not depend on the number of threads, so neither do sums.
        let batch = if order == Order::Free { (tiling.states() / 128).clamp(1 << 12, 1 << 17) } else { 1 };
        let mut units = Vec::new();
        for block in 0..matrix.blocks() {
            let unit = |tiles: Range<usize>| Unit { block: block as u32, tiles: tiles.start as u32..tiles.end as u32 };
            units.extend(matrix.own_tiles_of(block).flat_map(|tiles| tiling.batches(tiles, batch)).map(unit));
        }
        let backward = matches!(order, Order::Serial(Direction::Backward) | Order::Wavefront(Direction::Backward));
        if backward {
            units.reverse();
        }
        let (count, any_order) = (units.len() as u32, order == Order::Free && buffers.is_none());
        let mut schedule = Self { units, cuts: vec![0, count], conflicts: Conflicts::default(), any_order };
        match order {
            Order::Serial(_) => {}
            _ if count == 0 => {}
            // A thread that unpacks a block has it in its own cache.
            Order::Free => {
                let is_cut = |&unit: &u32| buffers.is_none() || unit == 0 || schedule.begins_block(unit);
                schedule.cuts = (0..count).filter(is_cut).chain([count]).collect();
            }
            Order::Wavefront(direction) => {
                let rivals = halo.map(|halo| halo.rivals(matrix, direction)).unwrap_or_default();
                schedule.conflicts = Conflicts::new(matrix, &schedule.units, &rivals);
                let widths = schedule.units.iter().map(|unit| tiling.columns(unit.tiles.start as usize));
                let widths: Vec<u64> = widths.map(|columns| columns.end - columns.start).collect();
                schedule.cuts = schedule.best_cuts(&widths, workers, buffers);
            }
        }
        schedule
    }

    pub fn strands(&self) -> usize {
        self.cuts.len() - 1
    }

    pub fn strand(&self, index: usize) -> Option<Range<u32>> {
        self.cuts.get(index + 1).map(|&end| self.cuts[index]..end)
    }

    /// The earlier units that must be finished before this one starts.
    pub fn awaited(&self, unit: u32) -> &[u32] {
        self.conflicts.before(unit as usize)
    }

    /// The blocks in the order of their first use.
    pub fn blocks(&self) -> impl Iterator<Item = usize> {
        self.units.chunk_by(|a, b| a.block == b.block).map(|units| units[0].block as usize)
    }

    fn begins_block(&self, unit: u32) -> bool {
        self.units[unit as usize].block != self.units[unit as usize - 1].block
    }

    /// A strand should begin where the sweep has long finished all that it waits for, as at a new
    /// row of a grid. Tries each scale of "long", and keeps the one that finishes first on paper.
    fn best_cuts(&self, widths: &[u64], workers: usize, buffers: Option<usize>) -> Vec<u32> {
        let count = widths.len();
        let mut starts = vec![0];
        widths.iter().for_each(|width| starts.push(starts[starts.len() - 1] + width));
        let slack = |unit| {
            self.conflicts.before(unit).iter().max().map_or(u64::MAX, |&last| starts[unit] - starts[last as usize + 1])
        };
        let slacks: Vec<u64> = (0..count).map(slack).collect();
        let scales = std::iter::successors(Some(256), |scale| Some(scale + scale / 2))
            .take_while(|&scale| scale < starts[count] / 2);
        let cuts_at = |scale: u64| {
            let mut cuts = vec![0];
            for unit in (1..count).filter(|&unit| slacks[unit] >= scale) {
                if starts[unit] - starts[cuts[cuts.len() - 1] as usize] >= scale / 2 {
                    cuts.push(unit as u32);
                }
            }
            cuts.push(count as u32);
            (self.duration(&cuts, widths, workers, buffers), cuts)
        };
        // A second thread that gains under a tenth is not worth its noise.
        scales.map(cuts_at).fold((starts[count] / 10 * 9, vec![0, count as u32]), std::cmp::min).1
    }

    fn duration(&self, cuts: &[u32], widths: &[u64], workers: usize, buffers: Option<usize>) -> u64 {
        let mut idle_from = vec![0; workers];
        let mut finished = Vec::with_capacity(widths.len());
        let mut block_begun: Vec<u64> = Vec::new();
        let mut longest = 0;
        for strand in cuts.windows(2) {
            let now = idle_from.iter_mut().min().expect("there is a worker");
            *now += STRAND_COST;
            for unit in strand[0]..strand[1] {
                let others = self.awaited(unit).iter().filter(|&&other| other < strand[0]);
                *now = others.map(|&other| finished[other as usize] + SIGNAL_COST).fold(*now, u64::max);
                if let Some(buffers) = buffers.filter(|_| unit == 0 || self.begins_block(unit)) {
                    *now = block_begun.len().checked_sub(buffers).map_or(*now, |freed| block_begun[freed].max(*now));
                    block_begun.push(*now);
                }
                *now += widths[unit as usize];
                finished.push(*now);
            }
            longest = longest.max(widths[strand[0] as usize..strand[1] as usize].iter().sum());
        }
        // Real tiles differ in cost, which long strands cannot even out.
        idle_from.into_iter().max().unwrap_or(0) + longest / 4
    }
}

/// For each tile by its turn in the sweep, the earlier tiles that it reads or is read by.
#[derive(Default)]
struct Conflicts {
    ends: Vec<usize>,
    earlier: Vec<u32>,
}

impl Conflicts {
    /// Each of `units` is one tile. `rivals` are further pairs of tiles that must keep their order.
    fn new(matrix: &Matrix, units: &[Unit], rivals: &[(usize, usize)]) -> Self {
        let count = units.len();
        // Another rank's tiles have no turn here.
        let mut turns = vec![None; matrix.tiling().tiles()];
        units.iter().zip(0u32..).for_each(|(unit, turn)| turns[unit.tiles.start as usize] = Some(turn));
        let pairs = || {
            let tiles = units.iter().map(|unit| unit.tiles.start as usize);
            let reads = tiles.flat_map(|tile| matrix.sources(tile).iter().map(move |&source| (source as usize, tile)));
            let both = reads.chain(rivals.iter().copied()).filter_map(|(a, b)| turns[a].zip(turns[b]));
            both.filter(|(a, b)| a != b).map(|(a, b)| (a.min(b) as usize, a.max(b) as usize))
        };
        let mut ends = vec![0; count + 1];
        pairs().for_each(|(_, later)| ends[later + 1] += 1);
        let mut earlier = vec![0; ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start))];
        for (awaited, later) in pairs() {
            earlier[ends[later + 1]] = awaited as u32;
            ends[later + 1] += 1;
        }
        Self { ends, earlier }
    }

    fn before(&self, turn: usize) -> &[u32] {
        self.ends.get(turn + 1).map_or(&[], |&end| &self.earlier[self.ends[turn]..end])
    }
}

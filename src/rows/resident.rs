//! Turns a compressed matrix into blocks that stay in memory, in two parallel steps and with no sort.
//!
//! First each piece of the lines deals its entries to the tiles that their indices lie in. Then a
//! tile has both its rows and its columns at hand: one kind as lines, and the other as dealt.

use super::columns::exit_parts;
use super::compressed::{Compressed, position};
use super::renumber::{Numbering, renumber, spreads_at_random};
use super::{LARGEST_RATE, Transitions, seams};
use crate::context::Context;
use crate::error::Result;
use crate::store::{ColumnReader, ColumnSource, Columns, Matrix, Run, Single, Tiling};
use crate::zeros::Zeros;
use sprs::SpIndex;
use std::ops::Range;
use std::sync::{Mutex, OnceLock};

/// A piece has about this many entries, which the processor's cache holds, unless there would be too many pieces.
const PIECE: usize = 1 << 16;
const MOST_PIECES: usize = 256;
/// The memory for each entry and state that the import may take at once: a copy in a new order, the deal and the blocks.
const BYTES_EACH: u64 = 64;

/// What the rows add up to, with their diagonal.
#[derive(Clone, Copy, Debug, Default)]
pub struct RowSums {
    /// Whether the diagonal has a negative entry. If it has none, it holds self-loops.
    pub is_generator: bool,
    /// The largest distance of a sum from 0, relative to the row's rates; or from 1, if it is no generator.
    pub mismatch: f64,
    pub total: f64,
}

/// A compressed matrix, read from row to column.
pub struct Resident {
    pub matrix: Matrix,
    pub numbering: Option<Numbering>,
    pub sums: RowSums,
}

/// Gives nothing if an entry is wrong, if memory is short, or if ranks are to share the chain.
pub fn into_resident<I: SpIndex, P: SpIndex>(
    context: &Context,
    given: Compressed<'_, I, P>,
) -> Result<Option<Resident>> {
    let (states, entries) = (given.states(), given.length() as usize);
    let bytes = BYTES_EACH * (states + entries) as u64;
    // Such blocks cannot give way to vectors, so they must leave plenty.
    let is_roomy = bytes <= 1 << 18 || bytes <= context.memory.available() / 2;
    let ends = |(least, most): (I, I), &index: &I| (least.min(index), most.max(index));
    let (least, most) = given.indices[..entries].iter().fold((I::zero(), I::zero()), ends);
    if !is_roomy || context.ranks.is_some() || position(least).max(position(most)) >= states || entries >= 1 << 32 {
        return Ok(None);
    }
    let others = |line: u32| given.line(line as usize).map(|(index, _)| index as u32);
    let is_random = spreads_at_random(states as u64, others);
    let numbering = if is_random { None } else { renumber(context, &given, states as u64, &|| Ok(None))? };
    let built = match &numbering {
        Some(numbering) => {
            let _held = context.memory.reserve((8 * states + 12 * entries) as u64, "renumbering the states")?;
            build(context, given.renumbered(numbering).view(given.by_columns), true)
        }
        None => build(context, given, !is_random),
    }?;
    Ok(built.map(|(matrix, sums)| Resident { matrix, numbering, sums }))
}

fn build<I: SpIndex, P: SpIndex>(
    context: &Context,
    given: Compressed<'_, I, P>,
    has_seams: bool,
) -> Result<Option<(Matrix, RowSums)>> {
    let (states, entries) = (given.states(), given.length() as usize);
    let width = Tiling::width_for(states as u64, entries as u64);
    let has_seams = has_seams && seams::is_worth_searching(states as u64, width);
    let tiling = if has_seams { tiling_at_seams(context, given, width)? } else { Tiling::even(states as u64, width) };

    let pieces = (entries / PIECE).clamp(1, MOST_PIECES);
    let bytes = Zeros::<Single>::footprint(entries) + 8 * (pieces + 1) * tiling.tiles();
    let _held = context.memory.reserve(bytes as u64, "sorting the transitions")?;
    let mut singles = Zeros::new(entries)?;
    let edge = |piece: usize| match piece {
        _ if piece == pieces => states,
        _ => given.starts.partition_point(|&start| position(start) < entries / pieces * piece),
    };
    let mut rest = &mut *singles;
    let shares = (0..pieces).map(|piece| {
        let lines = edge(piece)..edge(piece + 1);
        let room = rest.split_off_mut(..given.entries(lines.clone()).len()).expect("the pieces share the entries");
        (lines, room)
    });
    let finder = Finder::new(&tiling, width);
    let hands = in_parallel(context, shares.collect(), &|(lines, room)| Hand::deal(given, &finder, lines, room))?;
    if hands.iter().any(|hand| !hand.is_valid) {
        return Ok(None);
    }
    let sums = Mutex::new(RowSums { is_generator: hands.iter().any(|hand| hand.has_negative), ..RowSums::default() });
    let matrix = Matrix::build_resident(context, &tiling, &Dealt { given, tiling: &tiling, hands, sums: &sums })?;
    Ok(Some((matrix, sums.into_inner().expect("no thread panicked"))))
}

/// The results of `work` in the order of the tasks.
fn in_parallel<T: Send, R: Send + Sync>(
    context: &Context,
    tasks: Vec<T>,
    work: &(dyn Fn(T) -> R + Sync),
) -> Result<Vec<R>> {
    let results: Vec<OnceLock<R>> = tasks.iter().map(|_| OnceLock::new()).collect();
    let workers = if tasks.len() > 1 { context.thread_count().min(tasks.len()) } else { 1 };
    let queue = Mutex::new(tasks.into_iter().zip(&results));
    context.fan_out(workers, |worker| {
        // From both ends, since two threads that touch one fresh huge page both clear it.
        let take =
            || queue.lock().ok().and_then(|mut queue| if worker % 2 == 0 { queue.next() } else { queue.next_back() });
        while let Some((task, result)) = take() {
            context.keep_going()?;
            result.get_or_init(|| work(task));
        }
        Ok(())
    })?;
    drop(queue);
    Ok(results.into_iter().filter_map(OnceLock::into_inner).collect())
}

/// Searches stretches of the states side by side. Each ends with a cut.
fn tiling_at_seams<I: SpIndex, P: SpIndex>(
    context: &Context,
    given: Compressed<'_, I, P>,
    width: u64,
) -> Result<Tiling> {
    let states = given.states();
    let count = (states / (32 * width as usize)).max(1);
    let stretches = (0..count).map(|stretch| states * stretch / count..states * (stretch + 1) / count).collect();
    let cuts = in_parallel(context, stretches, &|lines: Range<usize>| {
        let mut crossings = seams::Crossings::new(lines.start as u64..lines.end as u64, width);
        for line in lines {
            crossings.add_line(line as u64, given.line(line).map(|(index, _)| index as u64));
        }
        crossings.cuts()
    })?;
    Ok(Tiling::new([0].into_iter().chain(cuts.into_iter().flatten()).collect()))
}

/// Finds a state's tile with no search. All tiles but the last have at least half the full width.
struct Finder {
    shift: u32,
    /// For each 2^`shift` states, the tile of the first, and where the next tile starts.
    cells: Vec<(usize, usize)>,
    firsts: Vec<usize>,
}

impl Finder {
    fn new(tiling: &Tiling, width: u64) -> Self {
        let shift = (width / 2).ilog2();
        let tiles = (0..tiling.states()).step_by(1 << shift).map(|state| tiling.tile_of(state));
        let cells = tiles.map(|tile| (tile, tiling.columns(tile).end as usize)).collect();
        Self { shift, cells, firsts: (0..tiling.tiles()).map(|tile| tiling.columns(tile).start as usize).collect() }
    }

    #[inline(always)]
    fn tile_of(&self, state: usize) -> usize {
        let (tile, end) = self.cells[state >> self.shift];
        tile + usize::from(state >= end)
    }
}

/// The positive entries off the diagonal of some lines, each with its line as its row.
struct Hand<'a> {
    singles: &'a [Single],
    by_tile: Vec<Range<u32>>,
    is_valid: bool,
    has_negative: bool,
}

impl<'a> Hand<'a> {
    fn deal<I: SpIndex, P: SpIndex>(
        given: Compressed<'_, I, P>,
        finder: &Finder,
        lines: Range<usize>,
        singles: &'a mut [Single],
    ) -> Self {
        // Neighbouring entries often share a tile, and would wait for each other at one counter.
        let mut counts = vec![[0; 4]; finder.firsts.len()];
        for (place, &index) in given.indices[given.entries(lines.clone())].iter().enumerate() {
            counts[finder.tile_of(position(index))][place % 4] += 1;
        }
        let starts =
            counts.iter().scan(0, |end, counts| Some(std::mem::replace(end, *end + counts.iter().sum::<u32>())));
        let mut by_tile: Vec<_> = starts.map(|start| start..start).collect();
        let (mut is_valid, mut has_negative) = (true, false);
        for line in lines {
            for (index, value) in given.line(line) {
                let tile = finder.tile_of(index);
                // What is not wanted is written over, since a branch would often be mispredicted.
                let end = &mut by_tile[tile].end;
                singles[*end as usize] = Single::new(line as u64, index - finder.firsts[tile], value);
                *end += u32::from((value > 0.0) & (index != line));
                is_valid &= (value.abs() <= LARGEST_RATE) & ((value >= 0.0) | (index == line));
                has_negative |= value < 0.0;
            }
        }
        Self { singles, by_tile, is_valid, has_negative }
    }

    fn of(&self, tile: usize) -> &'a [Single] {
        &self.singles[self.by_tile[tile].start as usize..self.by_tile[tile].end as usize]
    }
}

struct Dealt<'a, I, P> {
    given: Compressed<'a, I, P>,
    tiling: &'a Tiling,
    hands: Vec<Hand<'a>>,
    sums: &'a Mutex<RowSums>,
}

impl<I: SpIndex, P: SpIndex> ColumnSource for Dealt<'_, I, P> {
    fn reader(&self) -> Result<Box<dyn ColumnReader + '_>> {
        Ok(Box::new(self))
    }
}

impl<I: SpIndex, P: SpIndex> ColumnReader for &Dealt<'_, I, P> {
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> Result<()> {
        let (first, tile) = (columns.start, self.tiling.tile_of(columns.start));
        // For each state, the sum of its rates to others, and its diagonal.
        let mut sums = vec![[0.0; 2]; (columns.end - first) as usize];
        for (state, [others, diagonal]) in columns.zip(&mut sums) {
            let rates = self.given.line(state as usize).map(|(index, value)| {
                let own = if index as u64 == state { value } else { 0.0 };
                *diagonal += own;
                (index as u64, value - own)
            });
            if self.given.by_columns {
                let column = (state - first) as usize;
                out.singles
                    .extend(rates.filter(|&(_, rate)| rate > 0.0).map(|(row, rate)| Single::new(row, column, rate)));
            } else {
                *others = exit_parts(rates.map(|(_, rate)| rate), |part| out.exits.push((state, 1, part)));
            }
        }
        for dealt in self.hands.iter().map(|hand| hand.of(tile)) {
            if self.given.by_columns {
                dealt.iter().for_each(|single| sums[single.column()][0] += single.rate);
                out.exits.extend(dealt.iter().map(|single| (first + single.column() as u64, 1, single.rate)));
            } else {
                out.singles.extend_from_slice(dealt);
            }
        }

        let shared = || self.sums.lock().expect("no thread panicked");
        let (is_generator, mut mismatch, mut total) = (shared().is_generator, 0.0, 0.0);
        for (state, [others, diagonal]) in (first..).zip(sums) {
            let (distance, scale) =
                if is_generator { (others + diagonal, others) } else { (others + diagonal - 1.0, 1.0) };
            if distance.abs() > mismatch * scale {
                mismatch = distance.abs() / scale;
            }
            total += others + diagonal;
            if diagonal > 0.0 && !is_generator {
                out.runs.push(Run { row: state, column: state, length: 1, rate: diagonal });
            }
        }
        let mut sums = shared();
        (sums.mismatch, sums.total) = (sums.mismatch.max(mismatch), sums.total + total);
        Ok(())
    }
}

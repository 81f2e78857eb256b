//! From a tile's runs to its slices, or to plain columns where slices would not pay.

use super::block::{Group, MAX_IDS};
use super::dictionary::Dictionary;
use super::draft::Draft;
use super::source::{Columns, Run, Tiling};
use crate::bounds::two_sum;
use crate::error::{Error, Result};
use crate::simd::{Eight, Kernel, LANES, Level, Simd};
use std::cmp::Reverse;
use std::ops::Range;

/// A pair of states may repeat this often in a sliced tile.
const MAX_REPEATS: usize = 16;
/// A plain tile waits only for tiles that give it more than one in this many of its entries.
const WEAK_SHARE: usize = 32;

/// What the directory needs to know of a tile.
pub struct Encoded {
    pub transitions: u64,
    pub largest_exit_rate: f64,
    /// The other tiles that a sweep must not update while it updates this one, ascending.
    pub sources: Vec<u32>,
}

/// Working space that one thread reuses from tile to tile.
#[derive(Default)]
pub struct Encoder {
    /// Exit rates, their remainders and self-loops, by slice.
    diagonal: [Vec<Eight>; 3],
    offsets: Dictionary<i64>,
    /// For each run, the id of its offset.
    keys: Vec<u32>,
    /// Indices of runs, by offset.
    order: Vec<u32>,
    /// One offset's rates by slice, the lanes that they fill, and those filled by any repeat.
    rates: Vec<Eight>,
    filled: Vec<u8>,
    seen: Vec<u8>,
    touched: Vec<u32>,
    /// Groups with their slices, by offset.
    loose: Vec<(u32, Group)>,
    by_slice: Vec<Group>,
    ends: Vec<u32>,
    entries: Vec<(u64, f64)>,
}

struct Job<'a> {
    encoder: &'a mut Encoder,
    tiling: &'a Tiling,
    columns: Range<u64>,
    content: &'a mut Columns,
    draft: &'a mut Draft,
}

impl Kernel for Job<'_> {
    type Output = Encoded;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> Encoded {
        let Self { encoder, tiling, columns, content, draft } = self;
        let largest_exit_rate = encoder.sum_diagonal(simd, &columns, content);
        let runs = &content.runs;
        let sliced = encoder.group(simd, &columns, runs, draft);
        let (transitions, sources) = match sliced {
            Some(transitions) => {
                (transitions, all_sources(tiling, encoder.order.iter().map(|&run| &runs[run as usize])))
            }
            None => (encoder.write_plain(&columns, runs, draft), main_sources(tiling, &encoder.entries)),
        };
        draft.kinds.push(sliced.is_none().into());
        encoder.write_slices(draft);
        let own = tiling.tile_of(columns.start) as u32;
        Encoded { transitions, largest_exit_rate, sources: sources.into_iter().filter(|&tile| tile != own).collect() }
    }
}

/// The slices that `length` states from `at` on cover, each with its lanes.
#[inline(always)]
fn covered(at: usize, length: u32) -> impl Iterator<Item = (usize, u8)> {
    let end = at + length as usize;
    (at / LANES..end.div_ceil(LANES)).map(move |slice| {
        let first = slice * LANES;
        (slice, ((1u32 << (end - first).min(LANES)) - (1 << at.saturating_sub(first))) as u8)
    })
}

/// Turns counts into starts. Filling each key's places then leaves its end.
fn accumulate(counts: &mut [u32], keys: impl Iterator<Item = usize>) {
    keys.fold(0, |start, key| start + std::mem::replace(&mut counts[key], start));
}

fn reset<T: Clone + Default>(values: &mut Vec<T>, length: usize) {
    values.clear();
    values.resize(length, T::default());
}

impl Encoder {
    /// Appends a tile to `draft`, which must have room for it.
    pub fn encode(
        &mut self,
        tiling: &Tiling,
        tile: usize,
        content: &mut Columns,
        draft: &mut Draft,
    ) -> Result<Encoded> {
        let encoded = Level::widest().run(Job { encoder: self, tiling, columns: tiling.columns(tile), content, draft });
        let loops: &[f64] = bytemuck::cast_slice(&self.diagonal[2]);
        if !encoded.largest_exit_rate.is_finite() || loops.contains(&f64::INFINITY) {
            return Err(Error::Input("the rates out of one state add up to more than a double can hold".into()));
        }
        Ok(encoded)
    }

    /// Takes the self-loops out of the runs. Returns the largest exit rate.
    #[inline(always)]
    fn sum_diagonal<S: Simd>(&mut self, simd: S, columns: &Range<u64>, content: &mut Columns) -> f64 {
        let slices = (columns.end - columns.start).div_ceil(LANES as u64) as usize;
        self.diagonal.iter_mut().for_each(|part| reset(part, slices));
        let [high, low, loops] = &mut self.diagonal;
        for &(state, length, rate) in &content.exits {
            for (slice, lanes) in covered((state - columns.start) as usize, length) {
                // `two_sum`, in lanes.
                let (a, b) = (simd.pack(high[slice].0), simd.keep(lanes, simd.splat(rate)));
                let sum = simd.add(a, b);
                let from_b = simd.sub(sum, a);
                let error = simd.add(simd.sub(a, simd.sub(sum, from_b)), simd.sub(b, from_b));
                // Keeping the remainder small makes its own error grow only linearly with the rates summed.
                let remainder = simd.add(simd.pack(low[slice].0), error);
                let total = simd.add(sum, remainder);
                high[slice].0 = simd.unpack(total);
                low[slice].0 = simd.unpack(simd.sub(remainder, simd.sub(total, sum)));
            }
        }
        let mut largest = 0;
        let (high, low): (&mut [f64], &mut [f64]) = (bytemuck::cast_slice_mut(high), bytemuck::cast_slice_mut(low));
        for (high, low) in high.iter_mut().zip(low) {
            (*high, *low) = two_sum(*high, *low);
            // By bits, so that NaN is largest.
            largest = largest.max(high.to_bits());
        }
        let loops: &mut [f64] = bytemuck::cast_slice_mut(loops);
        content.runs.retain(|run| {
            if run.row == run.column {
                let states = &mut loops[(run.column - columns.start) as usize..][..run.length as usize];
                states.iter_mut().for_each(|total| *total += run.rate);
            }
            run.row != run.column && run.length > 0
        });
        f64::from_bits(largest)
    }

    /// Fills `loose`, and returns the number of transitions, unless the tile is better plain.
    #[inline(always)]
    fn group<S: Simd>(&mut self, simd: S, columns: &Range<u64>, runs: &[Run], draft: &mut Draft) -> Option<u64> {
        let entries: usize = runs.iter().map(|run| run.length as usize).sum();
        self.loose.clear();
        let offsets = self.sort_by_offset(runs, (entries / 2 + 64).min(MAX_IDS / 2))?;
        let slices = self.diagonal[0].len();
        self.rates.resize(slices, Eight::default());
        reset(&mut self.filled, slices);
        reset(&mut self.seen, slices);
        let before = (draft.offsets.count(), draft.rates.count());
        // Eight rates of their own for a few entries would outweigh plain columns.
        let most_rates = (before.1 + entries / 3 + 256).min(MAX_IDS);
        let (mut transitions, mut start) = (0, 0);
        for (offset, end) in offsets {
            let id = draft.offsets.id(&offset);
            let found = self.group_offset(simd, columns.start, runs, start..end, id, draft);
            match found.filter(|_| draft.rates.count() <= most_rates) {
                Some(found) => transitions += found,
                None => return self.give_up(draft, before),
            }
            start = end;
        }
        reset(&mut self.ends, slices);
        self.loose.iter().for_each(|&(slice, _)| self.ends[slice as usize] += 1);
        if self.ends.iter().any(|&groups| groups > u32::from(u16::MAX)) {
            return self.give_up(draft, before);
        }
        Some(transitions)
    }

    fn give_up(&mut self, draft: &mut Draft, (offsets, rates): (usize, usize)) -> Option<u64> {
        draft.offsets.truncate(offsets);
        draft.rates.truncate(rates);
        self.loose.clear();
        None
    }

    /// Fills `order`, and returns each offset, in a pattern's order, with the end of its runs.
    #[inline(always)]
    fn sort_by_offset(&mut self, runs: &[Run], most: usize) -> Option<Vec<(i64, usize)>> {
        self.offsets.truncate(0);
        self.keys.clear();
        let mut last = (0, 0);
        for run in runs {
            let offset = run.row.wrapping_sub(run.column) as i64;
            if offset != last.0 {
                last = (offset, self.offsets.id(&offset));
                if self.offsets.count() > most {
                    return None;
                }
            }
            self.keys.push(last.1);
        }
        let offsets = self.offsets.values();
        let mut ranked: Vec<usize> = (0..offsets.len()).collect();
        ranked.sort_unstable_by_key(|&id| (offsets[id] > 0, Reverse(offsets[id])));
        reset(&mut self.ends, offsets.len());
        self.keys.iter().for_each(|&key| self.ends[key as usize] += 1);
        accumulate(&mut self.ends, ranked.iter().copied());
        self.order.resize(runs.len(), 0);
        for (run, &key) in self.keys.iter().enumerate() {
            self.order[self.ends[key as usize] as usize] = run as u32;
            self.ends[key as usize] += 1;
        }
        Some(ranked.into_iter().map(|id| (offsets[id], self.ends[id] as usize)).collect())
    }

    /// Makes the groups of one offset. Runs that repeat a pair of states wait for a further
    /// group, since adding their rates would round. Returns the number of different pairs.
    #[inline(always)]
    fn group_offset<S: Simd>(
        &mut self,
        simd: S,
        first: u64,
        runs: &[Run],
        mut waiting: Range<usize>,
        offset: u32,
        draft: &mut Draft,
    ) -> Option<u64> {
        let Self { order, rates, filled, seen, touched, loose, .. } = self;
        let first_group = loose.len();
        for _ in 0..MAX_REPEATS {
            let mut postponed = waiting.start;
            for place in waiting.clone() {
                let run = &runs[order[place] as usize];
                let at = (run.column - first) as usize;
                if covered(at, run.length).any(|(slice, lanes)| filled[slice] & lanes != 0) {
                    order.swap(postponed, place);
                    postponed += 1;
                    continue;
                }
                for (slice, lanes) in covered(at, run.length) {
                    if filled[slice] == 0 {
                        touched.push(slice as u32);
                    }
                    let others = simd.keep(filled[slice], simd.pack(rates[slice].0));
                    rates[slice].0 = simd.unpack(simd.add(others, simd.keep(lanes, simd.splat(run.rate))));
                    filled[slice] |= lanes;
                }
            }
            let mut last = (Eight::default(), 0);
            for slice in touched.drain(..) {
                let at = slice as usize;
                if bytemuck::bytes_of(&rates[at]) != bytemuck::bytes_of(&last.0) {
                    last = (rates[at], draft.rates.id(&rates[at]));
                }
                loose.push((slice, Group::new(offset, last.1)));
                seen[at] |= std::mem::take(&mut filled[at]);
            }
            waiting.end = postponed;
            if waiting.is_empty() {
                let pairs =
                    |&(slice, _): &(u32, Group)| u64::from(std::mem::take(&mut seen[slice as usize]).count_ones());
                return Some(loose[first_group..].iter().map(pairs).sum());
            }
        }
        None
    }

    /// Returns the number of transitions.
    fn write_plain(&mut self, columns: &Range<u64>, runs: &[Run], draft: &mut Draft) -> u64 {
        let width = (columns.end - columns.start) as usize;
        let places = |run: &Run| ((run.column - columns.start) as usize..).take(run.length as usize);
        reset(&mut self.ends, width);
        runs.iter().flat_map(places).for_each(|column| self.ends[column] += 1);
        draft.column_lengths.extend(&self.ends);
        draft.largest_in_degree = self.ends.iter().map(|&degree| degree.into()).fold(draft.largest_in_degree, u64::max);
        self.entries.resize(self.ends.iter().map(|&degree| degree as usize).sum(), (0, 0.0));
        accumulate(&mut self.ends, 0..width);
        for run in runs {
            for (column, row) in places(run).zip(run.row..) {
                self.entries[self.ends[column] as usize] = (row, run.rate);
                self.ends[column] += 1;
            }
        }
        let (mut transitions, mut start) = (0, 0);
        for &end in &self.ends {
            let column = &mut self.entries[start..end as usize];
            column.sort_unstable_by_key(|&(row, _)| row);
            transitions += column.chunk_by(|a, b| a.0 == b.0).count() as u64;
            start = end as usize;
        }
        draft.rows.extend(self.entries.iter().map(|&(row, _)| row));
        draft.plain_rates.extend(self.entries.iter().map(|&(_, rate)| rate));
        reset(&mut self.ends, self.diagonal[0].len());
        transitions
    }

    /// `ends` holds the number of groups in each slice.
    #[inline(always)]
    fn write_slices(&mut self, draft: &mut Draft) {
        let slices = self.ends.len();
        accumulate(&mut self.ends, 0..slices);
        self.by_slice.resize(self.loose.len(), Group(0));
        for &(slice, group) in &self.loose {
            self.by_slice[self.ends[slice as usize] as usize] = group;
            self.ends[slice as usize] += 1;
        }
        let (mut start, mut previous) = (0, None);
        for (slice, &end) in self.ends.iter().enumerate() {
            let groups = &self.by_slice[start..end as usize];
            let exits = [self.diagonal[0][slice], self.diagonal[1][slice], self.diagonal[2][slice]];
            let pattern = match previous {
                Some((same, id)) if same == groups => id,
                _ => draft.pattern_id(groups),
            };
            let exits = draft.exits.id(&exits);
            draft.slices.push(pattern | exits << 16);
            (start, previous) = (end as usize, Some((groups, pattern)));
        }
    }
}

/// The tiles that hold a row of `runs`.
pub(super) fn all_sources<'a>(tiling: &Tiling, runs: impl Iterator<Item = &'a Run>) -> Vec<u32> {
    let mut sources = Vec::new();
    let mut known = 0..0;
    for run in runs {
        let end = run.row + u64::from(run.length);
        if run.row < known.start || end > known.end {
            let (first, last) = (tiling.tile_of(run.row), tiling.tile_of(end - 1));
            known = tiling.columns(first).start..tiling.columns(last).end;
            sources.extend(first as u32..=last as u32);
        }
    }
    sources.sort_unstable();
    sources.dedup();
    sources
}

/// The tiles that hold more than a weak share of a sample of the rows. Waiting for all of them
/// would leave a chain with no structure to one thread.
fn main_sources(tiling: &Tiling, entries: &[(u64, f64)]) -> Vec<u32> {
    let sampled = entries.iter().step_by((entries.len() / 1024) | 1);
    let mut sample: Vec<u32> = sampled.map(|&(row, _)| tiling.tile_of(row) as u32).collect();
    sample.sort_unstable();
    sample.chunk_by(|a, b| a == b).filter(|same| same.len() * WEAK_SHARE > sample.len()).map(|same| same[0]).collect()
}

//! From a tile's transitions to its slices, or to plain columns where slices would not pay.

use super::block::{Group, MAX_IDS};
use super::dictionary::Dictionary;
use super::draft::Draft;
use super::source::{Columns, MAX_TILE, Run, Single, Tiling, add_rate, varied_from};
use super::tracks::Tracks;
use crate::bounds::two_sum;
use crate::error::{Error, Result};
use crate::simd::{Eight, Kernel, LANES, Level, Simd};
use std::cmp::Reverse;
use std::ops::Range;

/// A pair of states may repeat this often in a sliced tile.
const MAX_REPEATS: usize = 16;
/// A plain tile waits only for tiles that give it more than one in this many of its entries.
const WEAK_SHARE: usize = 32;
const SAMPLED_ROWS: usize = 384;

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
    tracks: Tracks,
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
        content.varied.extend([0.0; LANES]);
        let largest_exit_rate = encoder.sum_diagonal(simd, &columns, content);
        let sliced = if content.runs.is_empty() {
            let transitions = encoder.group_singles(&columns, &content.singles, draft);
            transitions.map(|transitions| (transitions, all_sources(tiling, encoder.tracks.rows(columns.start))))
        } else {
            content.singles_to_runs(columns.start);
            let transitions = encoder.group(simd, &columns, content, draft);
            let rows = encoder.order.iter().map(|&run| content.runs[run as usize].rows());
            transitions.map(|transitions| (transitions, all_sources(tiling, rows)))
        };
        draft.kinds.push(sliced.is_none().into());
        let (transitions, sources) = sliced.unwrap_or_else(|| {
            content.runs_to_singles(columns.start);
            let before = draft.rows.len();
            (encoder.write_plain(&columns, &content.singles, draft), main_sources(tiling, &draft.rows[before..]))
        });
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

/// The rates in one slice of a run or an exit that begins `at` states into the tile.
#[inline(always)]
fn rates_in<S: Simd>(simd: S, (slice, lanes): (usize, u8), at: usize, rate: f64, varied: &[f64]) -> S::Lanes {
    let rates = match varied_from(rate) {
        Some(start) => simd.pack(*varied[start + slice * LANES - at..].first_chunk().expect("both ends are padded")),
        None => simd.splat(rate),
    };
    simd.keep(lanes, rates)
}

/// Turns counts into starts. Filling each key's places then leaves its end.
fn accumulate(counts: &mut [u32], keys: impl Iterator<Item = usize>) {
    keys.fold(0, |start, key| start + std::mem::replace(&mut counts[key], start));
}

/// The numbers below `count`, in the order that a pattern gives their offsets.
fn in_pattern_order(count: usize, offset: impl Fn(usize) -> i64) -> Vec<usize> {
    let mut ranked: Vec<usize> = (0..count).collect();
    ranked.sort_by_key(|&id| (offset(id) > 0, Reverse(offset(id))));
    ranked
}

/// A tile of so many entries that has more offsets is better plain.
fn most_offsets(entries: usize) -> usize {
    (entries / 2 + 64).min(MAX_IDS / 2)
}

/// Likewise for the draft's rates: eight of their own for a few entries would outweigh plain columns.
fn most_rates(draft: &Draft, entries: usize) -> usize {
    (draft.rates.count() + entries / 3 + 256).min(MAX_IDS)
}

/// Whether a few samples show that nearly every transition has an offset of its own, which spares numbering them all.
fn is_scattered(runs: &[Run], entries: usize) -> bool {
    const SAMPLED: usize = 1 << 10;
    let mut samples = runs.chunks_exact(SAMPLED).step_by(runs.len() / SAMPLED / 4 + 1);
    let (mut recent, mut repeats) = ([0u16; 4 * SAMPLED], 0);
    let is_new = |sample: &[Run]| {
        for run in sample {
            let hash = run.row.wrapping_sub(run.column).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 36;
            let tag = hash as u16 | 1;
            repeats += usize::from(std::mem::replace(&mut recent[hash as usize >> 16], tag) == tag);
        }
        repeats < SAMPLED / 16
    };
    runs.len() >= 2 * SAMPLED && entries < runs.len() + runs.len() / 8 && samples.all(is_new)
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
            let at = (state - columns.start) as usize;
            if length == 1 {
                let (high, low) = (&mut high[at / LANES].0[at % LANES], &mut low[at / LANES].0[at % LANES]);
                add_rate(high, low, content.rate_at(rate, 0));
                continue;
            }
            for (slice, lanes) in covered(at, length) {
                // `add_rate`, in lanes.
                let (a, b) = (simd.pack(high[slice].0), rates_in(simd, (slice, lanes), at, rate, &content.varied));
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
        for run in content.runs.iter().filter(|run| run.row == run.column) {
            let states = &mut loops[(run.column - columns.start) as usize..][..run.length as usize];
            states.iter_mut().zip(0..).for_each(|(total, step)| *total += content.rate_at(run.rate, step));
        }
        content.runs.retain(|run| run.row != run.column && run.length > 0);
        f64::from_bits(largest)
    }

    /// Fills `loose`, and returns the number of transitions, unless the tile is better plain.
    #[inline(always)]
    fn group<S: Simd>(&mut self, simd: S, columns: &Range<u64>, content: &Columns, draft: &mut Draft) -> Option<u64> {
        let entries: usize = content.runs.iter().map(|run| run.length as usize).sum();
        self.loose.clear();
        if is_scattered(&content.runs, entries) {
            return None;
        }
        let offsets = self.sort_by_offset(&content.runs, most_offsets(entries))?;
        let slices = self.diagonal[0].len();
        self.rates.resize(slices, Eight::default());
        reset(&mut self.filled, slices);
        reset(&mut self.seen, slices);
        let before = (draft.offsets.count(), draft.rates.count());
        let most_rates = most_rates(draft, entries);
        let (mut transitions, mut start) = (0, 0);
        for (offset, end) in offsets {
            let id = draft.offsets.id(&offset);
            let found = self.group_offset(simd, columns.start, content, start..end, id, draft);
            match found.filter(|_| draft.rates.count() <= most_rates) {
                Some(found) => transitions += found,
                None => return self.give_up(draft, before),
            }
            start = end;
        }
        self.count_groups(draft, before).then_some(transitions)
    }

    /// `group`, for single transitions.
    #[inline(always)]
    fn group_singles(&mut self, columns: &Range<u64>, singles: &[Single], draft: &mut Draft) -> Option<u64> {
        self.loose.clear();
        // The first few lines open groups that later ones fill.
        let slack = 512 + 16 * singles.len() / (columns.end - columns.start) as usize;
        let transitions =
            self.tracks.fill(columns.start, singles, slack, [most_offsets(singles.len()), MAX_REPEATS])?;
        let Tracks { tracks, rates, places, .. } = &self.tracks;
        let (before, most_rates) = ((draft.offsets.count(), draft.rates.count()), most_rates(draft, singles.len()));
        self.keys.clear();
        self.keys.extend(tracks.iter().map(|track| draft.offsets.id(&track.offset)));
        reset(&mut self.ends, tracks.len());
        places.iter().for_each(|&(track, _)| self.ends[usize::from(track)] += 1);
        accumulate(&mut self.ends, in_pattern_order(tracks.len(), |track| tracks[track].offset).into_iter());
        self.loose.resize(places.len(), (0, Group(0)));
        for (rates, &(track, slice)) in rates.iter().zip(places) {
            let (group, end) =
                (Group::new(self.keys[usize::from(track)], draft.rates.id(rates)), &mut self.ends[usize::from(track)]);
            self.loose[*end as usize] = (slice.into(), group);
            *end += 1;
        }
        if draft.rates.count() > most_rates {
            return self.give_up(draft, before);
        }
        self.count_groups(draft, before).then_some(transitions)
    }

    /// Leaves the number of each slice's groups in `ends`, or gives up if one has too many.
    fn count_groups(&mut self, draft: &mut Draft, before: (usize, usize)) -> bool {
        reset(&mut self.ends, self.diagonal[0].len());
        self.loose.iter().for_each(|&(slice, _)| self.ends[slice as usize] += 1);
        self.ends.iter().all(|&groups| groups <= u32::from(u16::MAX)) || self.give_up(draft, before).is_some()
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
        let ranked = in_pattern_order(offsets.len(), |id| offsets[id]);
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
        Columns { runs, varied, .. }: &Columns,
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
                    rates[slice].0 =
                        simd.unpack(simd.add(others, rates_in(simd, (slice, lanes), at, run.rate, varied)));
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
    #[inline(always)]
    fn write_plain(&mut self, columns: &Range<u64>, singles: &[Single], draft: &mut Draft) -> u64 {
        let width = (columns.end - columns.start) as usize;
        reset(&mut self.ends, width);
        singles.iter().for_each(|single| self.ends[single.column()] += 1);
        draft.column_lengths.extend(&self.ends);
        draft.largest_in_degree = draft.largest_in_degree.max(self.ends.iter().copied().max().unwrap_or(0).into());
        accumulate(&mut self.ends, 0..width);
        let before = draft.rows.len();
        draft.rows.resize(before + singles.len(), 0);
        draft.plain_rates.resize(before + singles.len(), 0.0);
        let (rows, rates) = (&mut draft.rows[before..], &mut draft.plain_rates[before..]);
        for single in singles {
            let end = &mut self.ends[single.column()];
            (rows[*end as usize], rates[*end as usize]) = (single.row(), single.rate);
            *end += 1;
        }
        let transitions = if ascend(rows, &self.ends) { rows.len() } else { sort_columns(rows, rates, &self.ends) };
        reset(&mut self.ends, self.diagonal[0].len());
        transitions as u64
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

/// Whether the rows ascend within each column: they step down only where one begins.
#[inline(always)]
fn ascend(rows: &[u64], ends: &[u32]) -> bool {
    let steps_down = rows.iter().zip(rows.iter().skip(1)).filter(|(before, row)| before >= row).count();
    let starts = ends.windows(2).filter(|pair| 0 < pair[0] && pair[0] < pair[1]).map(|pair| pair[0] as usize);
    steps_down == starts.map(|start| usize::from(rows[start - 1] >= rows[start])).sum::<usize>()
}

/// Sorts each column by row, and returns the number of different pairs of states.
fn sort_columns(rows: &mut [u64], rates: &mut [f64], ends: &[u32]) -> usize {
    const SHORT: usize = 48;
    let (mut pairs, mut start, mut column) = (0, 0, Vec::new());
    for end in ends.iter().map(|&end| end as usize) {
        let (rows, rates) = (&mut rows[start..end], &mut rates[start..end]);
        if rows.len() > SHORT {
            column.extend(rows.iter().copied().zip(rates.iter().copied()));
            column.sort_unstable_by_key(|&(row, _)| row);
            column.drain(..).enumerate().for_each(|(place, entry)| (rows[place], rates[place]) = entry);
        }
        // Most columns are short and nearly in order, and are sorted in place by insertion.
        for next in 1..rows.len() {
            let (mut place, entry) = (next, (rows[next], rates[next]));
            while place > 0 && rows[place - 1] > entry.0 {
                (rows[place], rates[place], place) = (rows[place - 1], rates[place - 1], place - 1);
            }
            (rows[place], rates[place]) = entry;
        }
        pairs += rows.chunk_by(|a, b| a == b).count();
        start = end;
    }
    pairs
}

/// The tiles that hold any of these rows.
pub(super) fn all_sources(tiling: &Tiling, rows: impl Iterator<Item = Range<u64>>) -> Vec<u32> {
    let mut sources = Vec::new();
    let mut known = 0..0;
    for rows in rows {
        if rows.start < known.start || rows.end > known.end {
            let (first, last) = (tiling.tile_of(rows.start), tiling.tile_of(rows.end - 1));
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
fn main_sources(tiling: &Tiling, rows: &[u64]) -> Vec<u32> {
    let mut sample: Vec<u64> = rows.iter().copied().step_by((rows.len() / SAMPLED_ROWS) | 1).collect();
    sample.sort_unstable();
    // Any tile that holds both ends of a stretch holds all of it.
    let stretches = sample.windows(sample.len() / WEAK_SHARE + 1).map(|same| (same[0], same[same.len() - 1]));
    let close = stretches.filter(|(low, high)| high - low < MAX_TILE).map(|(low, high)| (tiling.tile_of(low), high));
    let mut sources: Vec<u32> =
        close.filter(|&(tile, high)| high < tiling.columns(tile).end).map(|(tile, _)| tile as u32).collect();
    sources.dedup();
    sources
}

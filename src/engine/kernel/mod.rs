//! The inner loops: one tile of a product or of a sweep.
//!
//! A group loads eight lanes, and those with no transition have rate 0. Such a lane may lie in a
//! vector's margin, or in a tile that another thread is writing. It is read whole, as the
//! processor never tears an aligned double, and whichever finite value it shows, the product is 0.

mod scattered;

use super::lookahead::Fetcher;
use super::sweep::{Direction, Source, Sweep};
use super::tally::Sum;
use crate::simd::{Kernel, LANES, Simd, claim_line, fetch_line};
use crate::store::{Group, Near, Pattern, Plain, Rows, Sliced};
use scattered::Scattered;
use std::sync::atomic::{AtomicU64, Ordering};

/// How far ahead of its stores a kernel claims their cache lines. Another core has often read
/// them last, and a sweep's next loads wait for its stores.
pub(super) const AHEAD: isize = 256;
/// Longer columns are summed in stretches, so that their error does not grow with their length.
pub(super) const STRETCH: usize = 64;

/// A block with this many vectors of rates uses most of them once, so a kernel fetches them so many slices ahead.
const MANY_RATES: usize = 2048;
const RATES_AHEAD: isize = 16;

/// A tile and the vector that it gathers from. `Window::operands` makes them so that every load
/// that the tile names, and eight lanes either side of its own slices, lie in that vector.
#[derive(Clone, Copy)]
pub struct Operands<'a> {
    pub(super) sliced: Sliced<'a>,
    pub(super) plain: Option<Plain<'a>>,
    /// The addresses of row 0 and of the tile's first column.
    pub(super) origin: *mut f64,
    pub(super) own: *mut f64,
    pub(super) first: u64,
    pub(super) width: usize,
}

impl<'a> Operands<'a> {
    /// The vector's entries at the tile's columns.
    pub fn piece(&self) -> &'a [f64] {
        // SAFETY: they lie in the vector, and only this tile's own sweep writes them.
        unsafe { std::slice::from_raw_parts(self.own, self.width) }
    }

    #[inline(always)]
    pub(super) fn load<S: Simd>(&self, simd: S, at: isize) -> S::Lanes {
        // SAFETY: callers pass the place of one of the tile's slices, or of a slice beside them.
        simd.pack(unsafe { self.own.offset(at).cast::<[f64; LANES]>().read() })
    }

    /// A slice's pattern, groups and exit rates.
    #[inline(always)]
    fn slice<S: Simd>(&self, simd: S, index: usize) -> (Pattern, &'a [Group], S::Lanes) {
        let Sliced { slices, patterns, groups, exits, .. } = self.sliced;
        let slice = slices[index];
        // SAFETY: unpacking the block checked every id.
        unsafe {
            let pattern = *patterns.get_unchecked(usize::from(slice.pattern));
            (pattern, groups.get_unchecked(pattern.range()), simd.pack(exits.get_unchecked(usize::from(slice.exits)).0))
        }
    }

    /// Asks for the rates of a slice that comes some way after this one, if they are unlikely to be in the cache.
    #[inline(always)]
    pub(super) fn fetch_rates(&self, index: usize, forward: bool) {
        let Sliced { slices, patterns, groups, rates, exits, .. } = self.sliced;
        let ahead = if forward { RATES_AHEAD } else { -RATES_AHEAD };
        if rates.len() >= MANY_RATES
            && let Some(slice) = slices.get(index.wrapping_add_signed(ahead))
        {
            let pattern = &patterns[usize::from(slice.pattern)];
            fetch_line(std::ptr::from_ref(pattern).wrapping_offset(2 * ahead));
            fetch_line(exits.as_ptr().wrapping_add(slice.exits.into()));
            groups[pattern.range()].iter().for_each(|group| fetch_line(rates.as_ptr().wrapping_add(group.rates())));
        }
    }

    #[inline(always)]
    fn group<S: Simd>(&self, simd: S, group: Group) -> (isize, S::Lanes) {
        let Sliced { offsets, rates, .. } = self.sliced;
        // SAFETY: unpacking the block checked every id.
        unsafe { (*offsets.get_unchecked(group.offset()) as isize, simd.pack(rates.get_unchecked(group.rates()).0)) }
    }

    #[inline(always)]
    fn add_group<S: Simd>(&self, simd: S, group: Group, at: usize, total: S::Lanes) -> S::Lanes {
        let (offset, rates) = self.group(simd, group);
        // SAFETY: a slice's place plus the offset of one of its groups lies in the vector.
        let entries = unsafe { self.own.add(at).offset(offset).cast::<[f64; LANES]>().read() };
        simd.mul_add(rates, simd.pack(entries), total)
    }

    /// Adds the groups' flows to `total`, from the last group to the first if `REVERSE`.
    #[inline(always)]
    fn gather<S: Simd, const REVERSE: bool>(
        &self,
        simd: S,
        mut groups: &[Group],
        at: usize,
        total: S::Lanes,
    ) -> S::Lanes {
        let (mut even, mut odd) = (total, simd.splat(0.0));
        if groups.len() % 2 == 1 {
            let (lone, rest) =
                if REVERSE { groups.split_last() } else { groups.split_first() }.expect("the count is odd");
            (odd, groups) = (self.add_group(simd, *lone, at, odd), rest);
        }
        let pairs = groups.as_chunks::<2>().0;
        for step in 0..pairs.len() {
            let [a, b] = pairs[if REVERSE { pairs.len() - 1 - step } else { step }];
            (even, odd) = (self.add_group(simd, a, at, even), self.add_group(simd, b, at, odd));
        }
        simd.add(even, odd)
    }

    /// `gather` with a compensated sum of its stretches.
    #[inline(always)]
    fn gather_long<S: Simd>(&self, simd: S, groups: &[Group], at: usize) -> S::Lanes {
        let mut totals = [Sum::default(); LANES];
        for stretch in groups.chunks(STRETCH) {
            let terms = simd.unpack(self.gather::<S, false>(simd, stretch, at, simd.splat(0.0)));
            totals.iter_mut().zip(terms).for_each(|(total, term)| total.add(term));
        }
        simd.pack(totals.map(Sum::total))
    }

    /// Calls `take(lane, flow)` for each column of the plain slice at `at`, in the order of a sweep.
    #[inline(always)]
    fn plain_flows<S: Simd, const FORWARD: bool>(
        &self,
        simd: S,
        plain: &Plain<'_>,
        at: usize,
        take: impl FnMut(usize, f64),
    ) {
        let (Plain { ends, rates, .. }, origin, is_far) = (*plain, self.origin, plain.states > scattered::NEAR_STATES);
        let (rates, ends) = (&rates[..ends[self.width] as usize], &ends[at..=self.width.min(at + LANES)]);
        match plain.rows {
            Rows::Narrow(rows) => Scattered::<_, FORWARD> { rows, rates, origin, is_far }.flows(simd, ends, take),
            Rows::Wide(rows) => Scattered::<_, FORWARD> { rows, rates, origin, is_far }.flows(simd, ends, take),
        }
    }

    /// `flows`, for a sliced tile whose columns are no longer than a stretch.
    #[inline(always)]
    pub(super) fn short_flows<S: Simd>(&self, simd: S, index: usize) -> (S::Lanes, S::Lanes) {
        let (_, groups, exit) = self.slice(simd, index);
        (self.gather::<S, false>(simd, groups, index * LANES, simd.splat(0.0)), exit)
    }

    /// The flows into a slice, and its exit rates.
    #[inline(always)]
    pub(super) fn flows<S: Simd>(&self, simd: S, index: usize) -> (S::Lanes, S::Lanes) {
        let (_, groups, exit) = self.slice(simd, index);
        let at = index * LANES;
        let Some(plain) = &self.plain else {
            if groups.len() > STRETCH {
                return (self.gather_long(simd, groups, at), exit);
            }
            return (self.gather::<S, false>(simd, groups, at, simd.splat(0.0)), exit);
        };
        let mut inflow = [0.0; LANES];
        self.plain_flows::<S, true>(simd, plain, at, |lane, flow| inflow[lane] = flow);
        (simd.pack(inflow), exit)
    }
}

#[inline(always)]
pub(super) fn load<S: Simd>(simd: S, values: &[f64]) -> S::Lanes {
    match values.first_chunk() {
        Some(lanes) => simd.pack(*lanes),
        None => simd.pack(padded(values)),
    }
}

#[cold]
fn padded(values: &[f64]) -> [f64; LANES] {
    std::array::from_fn(|lane| values.get(lane).copied().unwrap_or(0.0))
}

#[inline(always)]
pub(super) fn store<S: Simd>(simd: S, lanes: S::Lanes, out: &mut [f64]) {
    match out.first_chunk_mut() {
        Some(out) => *out = simd.unpack(lanes),
        None => store_part(simd.unpack(lanes), out),
    }
}

#[cold]
fn store_part(lanes: [f64; LANES], out: &mut [f64]) {
    out.copy_from_slice(&lanes[..out.len()]);
}

pub struct Product<'a> {
    pub operands: Operands<'a>,
    pub inflow: &'a mut [f64],
    pub exit: &'a mut [f64],
}

impl Kernel for Product<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { operands, inflow, exit } = self;
        for index in 0..operands.sliced.slices.len() {
            operands.fetch_rates(index, true);
            let flows = operands.flows(simd, index);
            store(simd, flows.0, &mut inflow[index * LANES..]);
            store(simd, flows.1, &mut exit[index * LANES..]);
        }
    }
}

/// One tile of a sweep. The operands must come from `share_mut`, and no other thread may use the
/// tile's entries meanwhile, but for the reads that the top of this file and `Scattered` describe.
pub(super) struct Relax<'a> {
    pub operands: Operands<'a>,
    pub sweep: &'a Sweep<'a>,
    /// The tile's piece of the source's vector.
    pub source: &'a [f64],
    /// Takes each slice's old values, if it has room for them.
    pub before: &'a mut [f64],
    pub fetcher: Fetcher<'a>,
}

impl Kernel for Relax<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Operands { first, width, plain, .. }, sweep) = (self.operands, self.sweep);
        let injections = between(sweep.injections, first, width);
        // Most tiles have a loop of their own, with fewer values to keep in registers.
        let usual = plain.is_none() && injections.is_empty() && sweep.active.is_none() && sweep.relaxation.is_none();
        match (sweep.direction, usual) {
            (Direction::Forward, true) => self.sweep::<S, true, true>(simd, &[]),
            (Direction::Backward, true) => self.sweep::<S, false, true>(simd, &[]),
            (Direction::Forward, false) => self.sweep::<S, true, false>(simd, injections),
            (Direction::Backward, false) => self.sweep::<S, false, false>(simd, injections),
        }
    }
}

impl Relax<'_> {
    #[inline(always)]
    fn sweep<S: Simd, const FORWARD: bool, const USUAL: bool>(self, simd: S, injections: &[(u64, f64)]) {
        let Self { operands, sweep, source, before, mut fetcher } = self;
        let before = before.as_chunks_mut::<LANES>().0;
        let kind = sweep.source;
        let (active, relaxation, plain) =
            if USUAL { (None, None, None) } else { (sweep.active, sweep.relaxation, operands.plain) };
        let Operands { first, width, .. } = operands;
        let count = operands.sliced.slices.len();
        let omega = relaxation.unwrap_or(1.0);
        let mut finished = operands.load(simd, if FORWARD { -(LANES as isize) } else { (count * LANES) as isize });
        // Looked up a slice early, so that a mispredicted branch is followed by fewer dependent loads.
        let mut coming = operands.slice(simd, if FORWARD { 0 } else { count - 1 });
        for step in 0..count {
            let index = if FORWARD { step } else { count - 1 - step };
            let at = index * LANES;
            let (pattern, groups, exit) = coming;
            coming = operands.slice(simd, if FORWARD { (index + 1).min(count - 1) } else { index.saturating_sub(1) });
            if !FORWARD {
                // The processor does not foresee a list that is read upwards in pieces going down.
                fetch_line(groups.as_ptr().wrapping_sub(AHEAD as usize));
            }
            fetcher.fetch();
            operands.fetch_rates(index, FORWARD);
            claim_line(operands.own.wrapping_add(at).wrapping_offset(if FORWARD { AHEAD } else { -AHEAD }));

            if let Some(before) = before.get_mut(index) {
                *before = simd.unpack(operands.load(simd, at as isize));
            }

            // The new value is (inflow + extra) · scale.
            let mut scale = simd.div_or_zero(simd.splat(omega), exit);
            if let Some(active) = active {
                scale = simd.keep(active.lanes(first as i64 + at as i64), scale);
            }
            let mut extra = match kind {
                Source::None => simd.splat(0.0),
                Source::Flow { scale, .. } => simd.mul(load(simd, &source[at..]), simd.splat(scale)),
                Source::Level { floor, .. } => simd.mul(simd.add(load(simd, &source[at..]), simd.splat(floor)), exit),
            };
            if !injections.is_empty() {
                extra = simd.add(extra, simd.pack(injected(injections, first + at as u64)));
            }
            if relaxation.is_some() {
                let kept = simd.mul(exit, simd.splat((1.0 - omega) / omega));
                extra = simd.mul_add(kept, operands.load(simd, at as isize), extra);
            }

            let lanes = (width - at).min(LANES);
            if let Some(plain) = &plain {
                let (extra, scale) = (simd.unpack(extra), simd.unpack(scale));
                operands.plain_flows::<S, FORWARD>(simd, plain, at, |lane, flow| {
                    let value = (flow + extra[lane]) * scale[lane];
                    // SAFETY: the entry is this tile's own.
                    unsafe { AtomicU64::from_ptr(operands.own.add(at + lane).cast()) }
                        .store(value.to_bits(), Ordering::Relaxed);
                });
                continue;
            }
            let near = if FORWARD { pattern.below } else { pattern.above };
            let (close, far) = if FORWARD {
                groups.split_at(near.groups.into())
            } else {
                let (far, close) = groups.split_at(groups.len() - usize::from(near.groups));
                (close, far)
            };
            let mut base = simd.mul(operands.gather::<S, FORWARD>(simd, far, at, extra), scale);
            if lanes < LANES {
                // The other lanes belong to the next tile, and near groups may read them.
                base = simd.add(base, simd.keep(u8::MAX << lanes, operands.load(simd, at as isize)));
            }
            finished = Within::<S, FORWARD> { simd, operands: &operands, near, scale }.solve(close, finished, base);
            // SAFETY: the entries are this tile's own.
            store(simd, finished, unsafe { std::slice::from_raw_parts_mut(operands.own.add(at), lanes) });
        }
    }
}

/// The injections into `count` states from `first` on.
fn between(injections: &[(u64, f64)], first: u64, count: usize) -> &[(u64, f64)] {
    let rest = &injections[injections.partition_point(|&(state, _)| state < first)..];
    &rest[..rest.partition_point(|&(state, _)| state < first + count as u64)]
}

#[cold]
fn injected(injections: &[(u64, f64)], first: u64) -> [f64; LANES] {
    let mut lanes = [0.0; LANES];
    between(injections, first, LANES).iter().for_each(|&(state, flow)| lanes[(state - first) as usize] += flow);
    lanes
}

/// Gauss-Seidel among the lanes of one slice, in registers.
struct Within<'a, S: Simd, const FORWARD: bool> {
    simd: S,
    operands: &'a Operands<'a>,
    near: Near,
    scale: S::Lanes,
}

impl<S: Simd, const FORWARD: bool> Within<'_, S, FORWARD> {
    /// What each lane sees `distance` lanes back along the sweep.
    #[inline(always)]
    fn behind(&self, finished: S::Lanes, current: S::Lanes, distance: usize) -> S::Lanes {
        if FORWARD {
            self.simd.window(finished, current, LANES - distance)
        } else {
            self.simd.window(current, finished, distance)
        }
    }

    #[inline(always)]
    fn link(&self, group: Group) -> (usize, S::Lanes) {
        let (offset, rates) = self.operands.group(self.simd, group);
        (offset.unsigned_abs(), self.simd.mul(rates, self.scale))
    }

    #[inline(always)]
    fn links<const N: usize>(&self, groups: &[Group]) -> [(usize, S::Lanes); N] {
        let mut links = [(0, self.scale); N];
        for (link, &group) in links.iter_mut().zip(&groups[..N]) {
            *link = self.link(group);
        }
        links
    }

    /// Solves x = base + Σ weight · (x behind) over `groups`, next to the slice just `finished`.
    #[inline(always)]
    fn solve(&self, groups: &[Group], finished: S::Lanes, mut base: S::Lanes) -> S::Lanes {
        let simd = self.simd;
        let zero = simd.splat(0.0);
        match *groups {
            [] => base,
            // One recurrence: a prefix scan, in three steps however long the path.
            [group] => {
                let (mut distance, mut weight) = self.link(group);
                base = simd.mul_add(weight, self.behind(finished, zero, distance), base);
                base = simd.mul_add(weight, self.behind(zero, base, distance), base);
                if self.near.depth() > 1 {
                    for _ in 0..2 {
                        weight = simd.mul(weight, self.behind(zero, weight, distance));
                        distance = (2 * distance).min(LANES);
                        base = simd.mul_add(weight, self.behind(zero, base, distance), base);
                    }
                }
                base
            }
            [_, _] => self.settle(&self.links::<2>(groups), finished, base),
            [_, _, _] => self.settle(&self.links::<3>(groups), finished, base),
            [_, _, _, _] => self.settle(&self.links::<4>(groups), finished, base),
            [_, _, _, _, _] => self.settle(&self.links::<5>(groups), finished, base),
            _ => {
                // Groups at one distance act as one.
                let mut links: [_; LANES - 1] = std::array::from_fn(|lane| (lane + 1, zero));
                for &group in groups {
                    let (distance, weight) = self.link(group);
                    links[distance - 1].1 = simd.add(links[distance - 1].1, weight);
                }
                self.settle(&links, finished, base)
            }
        }
    }

    /// Each round settles one more step of every path.
    #[inline(always)]
    fn settle<const N: usize>(&self, links: &[(usize, S::Lanes); N], finished: S::Lanes, base: S::Lanes) -> S::Lanes {
        let simd = self.simd;
        // Where nothing crosses, the slice need not wait for its neighbour.
        let finished = if self.near.crosses() { finished } else { simd.splat(0.0) };
        let mut current = base;
        for _ in 0..self.near.depth() {
            let mut sums = [base, simd.mul(links[0].1, self.behind(finished, current, links[0].0))];
            for (place, &(distance, weight)) in links[1..].iter().enumerate() {
                sums[place % 2] = simd.mul_add(weight, self.behind(finished, current, distance), sums[place % 2]);
            }
            current = simd.add(sums[0], sums[1]);
        }
        current
    }
}

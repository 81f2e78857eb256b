//! The inner loops: what a tile's slices gather from a vector, and one tile of a product.
//!
//! A group loads eight lanes, and those with no transition have rate 0. Such a lane may lie in a
//! vector's margin, or in a tile that another thread is writing. It is read whole, as the
//! processor never tears an aligned double, and whichever finite value it shows, the product is 0.

mod relax;
mod scattered;

pub(super) use relax::Relax;

use super::tally::Sum;
use crate::simd::{Kernel, LANES, Simd, fetch_line};
use crate::store::{Group, Pattern, Plain, Rows, Sliced};
use scattered::Scattered;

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

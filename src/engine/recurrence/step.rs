//! One tile of a step, in vector lanes.

use super::Recurrence;
use super::occupancy::{Slices, non_zero};
use super::quads::{QUAD, Reader};
use super::scout;
use crate::engine::kernel::{AHEAD, Operands, load, store};
use crate::engine::lookahead::Fetcher;
use crate::simd::{Kernel, LANES, Simd, claim_line};
use crate::store::Sliced;
use std::ops::Range;

pub struct Step<'a, 'b> {
    pub operands: Operands<'a>,
    pub recurrence: &'a Recurrence<'a>,
    /// Whether any state may not move, or be too fast.
    pub guarded: bool,
    /// Whether the tile is sliced, and no column is longer than a stretch.
    pub regular: bool,
    /// Those to work on.
    pub slices: &'a Slices,
    /// If all are wanted, a quicker way through so many of the first.
    pub quads: Option<(Reader<'a>, usize)>,
    pub fetcher: Fetcher<'a>,
    /// The slices to work on, if `scout` should fetch for them.
    pub scouted: &'a [u16],
    /// Holds the previous vector at first.
    pub next: &'a mut [f64],
    pub sums: &'a mut [(&'b mut [f64], [f64; 3])],
    /// Gets xA, if the step is guarded.
    pub inflow: &'a mut [[f64; LANES]],
}

impl Kernel for Step<'_, '_> {
    /// The sums of the magnitudes that are kept, negligible and too fast, and the slices where any are kept.
    type Output = ([f64; 3], Slices);

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) -> Self::Output {
        let mut filled = Slices::default();
        let (whole, all) = (if self.regular { self.next.len() / LANES } else { 0 }, self.next.len().div_ceil(LANES));
        // The common cases have loops of their own with no calls in them, so that totals stay in registers.
        let totals = match (self.guarded, self.sums.is_empty()) {
            (false, true) => self.over::<S, false, false, true>(simd, 0..whole, &mut filled),
            (false, false) => self.over::<S, false, true, true>(simd, 0..whole, &mut filled),
            (true, true) => self.over::<S, true, false, true>(simd, 0..whole, &mut filled),
            (true, false) => self.over::<S, true, true, true>(simd, 0..whole, &mut filled),
        };
        if whole == all {
            return (totals, filled);
        }
        let more = self.over::<S, true, true, false>(simd, whole..all, &mut filled);
        ([totals[0] + more[0], totals[1] + more[1], totals[2] + more[2]], filled)
    }
}

impl Step<'_, '_> {
    /// Works on the wanted slices in `range`. `COMMON` ones have all eight states, and lie in a regular tile.
    #[inline(always)]
    fn over<S: Simd, const GUARDED: bool, const SUMS: bool, const COMMON: bool>(
        &mut self,
        simd: S,
        range: Range<usize>,
        filled: &mut Slices,
    ) -> [f64; 3] {
        let (operands, mut quads) = (self.operands, self.quads.take());
        let (next, sums, inflow) = (&mut *self.next, &mut *self.sums, &mut *self.inflow);
        let (mut fetcher, mut coming, address) = (self.fetcher, std::mem::take(&mut self.scouted), next.as_ptr());
        let ahead = if coming.is_empty() { AHEAD } else { 0 };
        let mut lanes = Lanes::new(simd, self.recurrence);
        for (word, filled) in filled[..range.end.div_ceil(64)].iter_mut().enumerate() {
            let below = |slice: usize| ((1u128 << slice.saturating_sub(64 * word).min(64)) - 1) as u64;
            let (mut rest, mut kept) = (self.slices[word] & below(range.end) & !below(range.start), [0; 64]);
            if rest == 0 {
                continue;
            }
            let moves = match self.recurrence.moving {
                Some(moving) if GUARDED => moving.slices(operands.first + (64 * LANES * word) as u64),
                _ => [u8::MAX; 64],
            };
            let mut finish = std::convert::identity(
                #[inline(always)]
                |bit: usize, flows: (S::Lanes, S::Lanes)| {
                    let (index, bit) = (64 * word + bit, bit % 64);
                    claim_line(next.as_ptr().wrapping_add(index * LANES).wrapping_offset(ahead));
                    if GUARDED {
                        inflow[index] = simd.unpack(flows.0);
                    }
                    let next = slice::<COMMON>(next, index);
                    let (previous, current) = (load(simd, next), operands.load(simd, (index * LANES) as isize));
                    // Lanes past the end belong to the next tile.
                    let own = u8::MAX >> (LANES - next.len());
                    let value = lanes.step::<GUARDED>([own, moves[bit]], flows, [previous, current], &mut kept[bit]);
                    store(simd, value, next);
                    if SUMS {
                        for &mut (ref mut sum, [a, b, c]) in &mut *sums {
                            claim_line(sum.as_ptr().wrapping_add(index * LANES).wrapping_offset(ahead));
                            let terms = simd.mul_add(simd.splat(b), current, simd.mul(simd.splat(a), previous));
                            let (terms, sum) = (simd.mul_add(simd.splat(c), value, terms), slice::<COMMON>(sum, index));
                            store(simd, simd.add(load(simd, sum), terms), sum);
                        }
                    }
                },
            );
            if COMMON && let Some((reader, covered)) = &mut quads {
                let Sliced { slices, exits, .. } = operands.sliced;
                let slices = slices[..*covered].get(64 * word..).unwrap_or_default().as_chunks::<QUAD>().0;
                for (quad, &[a, b, c, d]) in slices[..slices.len().min(64 / QUAD)].iter().enumerate() {
                    let inflows = reader.inflows(simd);
                    finish(QUAD * quad, (inflows[0], simd.pack(exits[usize::from(a.exits)].0)));
                    finish(QUAD * quad + 1, (inflows[1], simd.pack(exits[usize::from(b.exits)].0)));
                    finish(QUAD * quad + 2, (inflows[2], simd.pack(exits[usize::from(c.exits)].0)));
                    finish(QUAD * quad + 3, (inflows[3], simd.pack(exits[usize::from(d.exits)].0)));
                }
                rest &= !below(*covered);
            }
            while rest != 0 {
                let bit = rest.trailing_zeros() as usize;
                let index = 64 * word + bit;
                if coming.is_empty() {
                    fetcher.fetch();
                    operands.fetch_rates(index, true);
                } else {
                    scout::fetch(&mut coming, &operands, address);
                }
                finish(bit, if COMMON { operands.short_flows(simd, index) } else { operands.flows(simd, index) });
                rest &= rest - 1;
            }
            *filled |= non_zero(&kept);
        }
        [across(simd, lanes.kept), across(simd, lanes.negligible), across(simd, lanes.too_fast)]
    }
}

#[inline(always)]
fn slice<const WHOLE: bool>(values: &mut [f64], index: usize) -> &mut [f64] {
    if WHOLE {
        return &mut values.as_chunks_mut::<LANES>().0[index];
    }
    let end = values.len().min((index + 1) * LANES);
    &mut values[index * LANES..end]
}

/// The sum of the lanes, with three roundings in a row.
#[inline(always)]
pub fn across<S: Simd>(simd: S, lanes: S::Lanes) -> f64 {
    let [a, b, c, d, e, f, g, h] = simd.unpack(lanes);
    ((a + e) + (c + g)) + ((b + f) + (d + h))
}

/// A recurrence in vector lanes, and its running sums.
struct Lanes<S: Simd> {
    simd: S,
    rate: S::Lanes,
    gain: S::Lanes,
    minus_memory: S::Lanes,
    floor: S::Lanes,
    /// The lanes that are kept though they do not move.
    held: u8,
    kept: S::Lanes,
    negligible: S::Lanes,
    too_fast: S::Lanes,
}

impl<S: Simd> Lanes<S> {
    #[inline(always)]
    fn new(simd: S, &Recurrence { rate, gain, memory, hold, floor, .. }: &Recurrence<'_>) -> Self {
        let (rate, gain, minus_memory) = (simd.splat(rate), simd.splat(gain), simd.splat(-memory));
        // Zeros are always below the floor.
        let (floor, zero) = (simd.splat(floor.max(0f64.next_up())), simd.splat(0.0));
        let held = if hold { u8::MAX } else { 0 };
        Self { simd, rate, gain, minus_memory, floor, held, kept: zero, negligible: zero, too_fast: zero }
    }

    /// The next values in some lanes of a slice. `kept` gets the lanes where they are not dropped.
    #[inline(always)]
    fn step<const GUARDED: bool>(
        &mut self,
        [mut lanes, moves]: [u8; 2],
        (mut inflow, mut exit): (S::Lanes, S::Lanes),
        [previous, current]: [S::Lanes; 2],
        kept: &mut u8,
    ) -> S::Lanes {
        let simd = self.simd;
        if GUARDED {
            (inflow, exit) = (simd.keep(moves, inflow), simd.keep(moves, exit));
            lanes &= moves | self.held;
        }
        let flow = simd.mul_add(simd.sub(self.rate, exit), current, inflow);
        let value = simd.mul_add(flow, self.gain, simd.mul(self.minus_memory, previous));
        let size = simd.abs(value);
        let small = simd.less(size, self.floor);
        self.negligible = simd.add(self.negligible, simd.keep(lanes & small, size));
        lanes &= !small;
        if GUARDED {
            let fast = simd.less(self.rate, exit);
            self.too_fast = simd.add(self.too_fast, simd.keep(lanes & fast, size));
            lanes &= !fast;
        }
        self.kept = simd.add(self.kept, simd.keep(lanes, size));
        *kept = lanes;
        simd.keep(lanes, value)
    }
}

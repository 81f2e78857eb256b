//! One tile of a Gauss-Seidel sweep, in the exact order of its states.

use super::{AHEAD, Operands, load, store};
use crate::engine::lookahead::Fetcher;
use crate::engine::sweep::{Direction, Source, Sweep};
use crate::simd::{Kernel, LANES, Simd, claim_line, fetch_line};
use crate::store::{Group, Near};
use std::sync::atomic::{AtomicU64, Ordering};

/// The operands must come from `share_mut`, and no other thread may use the
/// tile's entries meanwhile, but for the reads that the parent module and `Scattered` describe.
pub struct Relax<'a> {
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

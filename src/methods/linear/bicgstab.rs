//! BiCGSTAB (van der Vorst 1992) for x(I − H) = c, where the smoother maps x to xH + c.
//!
//! v = p(I − H), α = ρ / ⟨r̂, v⟩, s = r − αv, t = s(I − H), ω = ⟨t, s⟩ / ⟨t, t⟩,
//! x ← x + αp + ωs, r ← s − ωt, ρ' = ⟨r̂, r⟩, p ← r + (ρ'/ρ)(α/ω)(p − ωv).
//!
//! Inner products weigh each state by its scale; r̂ carries its weights with it. ρ' comes from
//! ⟨r̂, s⟩ − ω⟨r̂, t⟩, which saves a pass. A breakdown restarts from the current x.
//!
//! Cost: five vectors, and two applications of the smoother per step.

use super::lanes::{CHUNK, largest, rough_dot};
use super::splitting::{Iteration, Smoother, copy};
use crate::engine::{Max, Sum, Vector};
use crate::error::Result;

#[derive(Default)]
pub struct Bicgstab {
    /// Absent before the first step and after a breakdown.
    rho: Option<f64>,
}

impl Bicgstab {
    pub const VECTORS: usize = 5;
}

/// Takes one plain step, and sets r to the residual that follows it, r̂ to r with its weights, and
/// both `copies` to r. Gives ρ and the size of r.
pub(super) fn begin(
    smoother: &Smoother<'_>,
    x: &mut Vector,
    [r, shadow]: [&mut Vector; 2],
    [first, second]: [&mut Vector; 2],
) -> Result<(Option<f64>, f64)> {
    smoother.apply(x, &mut [])?;
    copy(smoother, x, r)?;
    smoother.apply(r, &mut [])?;
    let (rho, Max(size)): (Sum, _) = smoother.system.engine.zip(
        [r, shadow, first, second],
        [x, smoother.scale.vector.unwrap_or(x)],
        #[inline(always)]
        |_, [r, shadow, first, second], [x, levels]| {
            let mut size = 0.0f64;
            for (((r, shadow), x), level) in r.iter_mut().zip(&mut *shadow).zip(x).zip(levels) {
                *r -= x;
                let weight = 1.0 / smoother.scale.floor.raise(*level);
                size = size.max((*r * weight).abs());
                // A state that the iteration has only just reached must not outweigh all others.
                *shadow = (*r * weight).clamp(-1.0, 1.0) * weight;
            }
            first.copy_from_slice(r);
            second.copy_from_slice(r);
            Ok((Sum::of(rough_dot(shadow, r)), Max(size)))
        },
    )?;
    // While flow is still spreading there is no scale to weigh by, so plain steps go on.
    let spreading = smoother.scale.vector.is_none() && size > 1.0;
    Ok((usable(rho.total()).filter(|_| !spreading), size))
}

/// Turns v from a copy of p into p(I − H), and gives ⟨r̂, v⟩.
pub(super) fn operate(smoother: &Smoother<'_>, v: &mut Vector, p: &Vector, shadow: &Vector) -> Result<f64> {
    smoother.apply_unloaded(v)?;
    let product: Sum = smoother.system.engine.zip(
        [v],
        [p, shadow],
        #[inline(always)]
        |_, [v], [p, shadow]| {
            v.iter_mut().zip(p).for_each(|(v, p)| *v = p - *v);
            Ok(Sum::of(rough_dot(shadow, v)))
        },
    )?;
    Ok(product.total())
}

/// The scalar, unless it signals a breakdown.
pub(super) fn usable(scalar: f64) -> Option<f64> {
    scalar.is_normal().then_some(scalar)
}

impl Iteration for Bicgstab {
    fn advance(&mut self, smoother: &Smoother<'_>, x: &mut Vector, work: &mut [Vector]) -> Result<Option<f64>> {
        let [r, shadow, p, v, t, ..] = work else { unreachable!("the solver provides the vectors") };
        let (engine, scale) = (smoother.system.engine, smoother.scale);
        let Some(rho) = self.rho.take() else {
            let size;
            (self.rho, size) = begin(smoother, x, [r, shadow], [p, v])?;
            return Ok(Some(size));
        };
        let Some(alpha) = usable(rho / operate(smoother, v, p, shadow)?) else { return Ok(None) };
        engine.zip(
            [r, t],
            [v],
            #[inline(always)]
            |_, [s, t], [v]| {
                for ((s, t), v) in s.iter_mut().zip(t).zip(v) {
                    *s -= alpha * v;
                    *t = *s;
                }
                Ok(())
            },
        )?;

        smoother.apply_unloaded(t)?;
        let products: (Sum, Sum, Sum, Sum) = engine.zip(
            [t],
            [r, shadow, scale.vector.unwrap_or(x)],
            #[inline(always)]
            |_, [t], [s, shadow, levels]| {
                let (mut ts, mut tt, mut shadow_s, mut shadow_t) = (0.0, 0.0, 0.0, 0.0);
                let (mut weighted_s, mut weighted_t) = ([0.0; CHUNK], [0.0; CHUNK]);
                for (t, start) in t.chunks_mut(CHUNK).zip((0..).step_by(CHUNK)) {
                    let (s, shadow) = (&s[start..][..t.len()], &shadow[start..]);
                    let weighted = weighted_s.iter_mut().zip(&mut weighted_t);
                    for (((t, s), level), (weighted_s, weighted_t)) in
                        t.iter_mut().zip(s).zip(&levels[start..]).zip(weighted)
                    {
                        let weight = 1.0 / scale.floor.raise(*level);
                        *t = s - *t;
                        (*weighted_s, *weighted_t) = (s * weight, *t * weight);
                    }
                    ts += rough_dot(&weighted_t[..t.len()], &weighted_s);
                    tt += rough_dot(&weighted_t[..t.len()], &weighted_t);
                    shadow_s += rough_dot(s, shadow);
                    shadow_t += rough_dot(t, shadow);
                }
                Ok((Sum::of(ts), Sum::of(tt), Sum::of(shadow_s), Sum::of(shadow_t)))
            },
        )?;
        let omega = usable(products.0.total() / products.1.total()).unwrap_or(1.0);
        let next_rho = products.2.total() - omega * products.3.total();
        let beta = usable(next_rho / rho * (alpha / omega));
        self.rho = beta.and(usable(next_rho));
        let beta = beta.unwrap_or(0.0);

        let Max(size) = engine.zip(
            [x, r, p, v],
            [t, scale.vector.unwrap_or(t)],
            #[inline(always)]
            |_, [x, r, p, v], [t, levels]| {
                for ((((x, r), p), v), t) in x.iter_mut().zip(&mut *r).zip(p).zip(v).zip(t) {
                    *x += alpha * *p + omega * *r;
                    *r -= omega * t;
                    *p = *r + beta * (*p - omega * *v);
                    *v = *p;
                }
                Ok(relative_size(smoother, r, x, levels))
            },
        )?;
        Ok(Some(size))
    }

    fn reset(&mut self) {
        self.rho = None;
    }
}

/// The largest entry of a piece of r against the scale, which is `x` unless it is `levels`.
#[inline(always)]
pub(super) fn relative_size(smoother: &Smoother<'_>, r: &[f64], x: &[f64], levels: &[f64]) -> Max {
    let levels = if smoother.scale.vector.is_some() { levels } else { x };
    Max(largest(r.iter().zip(levels).map(|(r, level)| r / smoother.scale.floor.raise(*level))))
}

//! Conjugate gradient squared (Sonneveld 1989) for x(I − H) = c, where the smoother maps x to xH + c.
//!
//! v = p(I − H), α = ρ / ⟨r̂, v⟩, q = u − αv, x ← x + α(u + q), r ← r − α(u + q)(I − H),
//! ρ' = ⟨r̂, r⟩, β = ρ'/ρ, u ← r + βq, p ← u + β(q + βp).
//!
//! It starts, weighs states and recovers from a breakdown as BiCGSTAB does.
//!
//! Cost: six vectors, and two applications of the smoother per step.

use super::bicgstab::{begin, operate, relative_size, usable};
use super::splitting::{Iteration, Smoother, copy};
use crate::engine::{Max, Vector};
use crate::error::Result;

#[derive(Default)]
pub struct Cgs {
    /// Absent before the first step and after a breakdown.
    rho: Option<f64>,
}

impl Cgs {
    pub const VECTORS: usize = 6;
}

impl Iteration for Cgs {
    fn advance(&mut self, smoother: &Smoother<'_>, x: &mut Vector, work: &mut [Vector]) -> Result<Option<f64>> {
        let [r, shadow, p, v, u, q, ..] = work else { unreachable!("the solver provides the vectors") };
        let engine = smoother.system.engine;
        let Some(rho) = self.rho.take() else {
            let size;
            (self.rho, size) = begin(smoother, x, [r, shadow], [p, v])?;
            copy(smoother, r, u)?;
            return Ok(Some(size));
        };
        let Some(alpha) = usable(rho / operate(smoother, v, p, shadow)?) else { return Ok(None) };
        engine.zip(
            [q, u, v],
            [],
            #[inline(always)]
            |_, [q, u, v], []| {
                for ((q, u), v) in q.iter_mut().zip(u).zip(v) {
                    *q = *u - alpha * *v;
                    *u += *q;
                    *v = *u;
                }
                Ok(())
            },
        )?;

        let next_rho = rho - alpha * operate(smoother, v, u, shadow)?;
        let beta = usable(next_rho / rho);
        self.rho = beta.and(usable(next_rho));
        let beta = beta.unwrap_or(0.0);
        let Max(size) = engine.zip(
            [x, r, p, v, u],
            [q, smoother.scale.vector.unwrap_or(q)],
            #[inline(always)]
            |_, [x, r, p, v, u], [q, levels]| {
                for (((((x, r), p), v), u), q) in x.iter_mut().zip(&mut *r).zip(p).zip(v).zip(u).zip(q) {
                    *x += alpha * *u;
                    *r -= alpha * *v;
                    *u = *r + beta * q;
                    *p = *u + beta * (q + beta * *p);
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

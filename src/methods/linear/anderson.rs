//! Anderson mixing (Walker and Ni 2011, Anderson acceleration for fixed-point iterations).
//!
//! With g[i] the smoother's last outputs, newest first, and f[i] their residuals: γ minimises
//! ‖f[0] − Σ γ[i] (f[i] − f[i+1])‖, and the next input is g[0] − Σ γ[i] (g[i] − g[i+1]).
//!
//! Departures, which make it cheap enough to follow every sweep: f is what the smoother's last sweep
//! changed, of which only a sketch is kept (`change`), and the differences of g have half the digits
//! (`history`). Where few states still change, most rounds touch only those (`focus`).
//!
//! Cost: one pass over the working vectors for each application of the smoother.

use super::change::{Change, Sketch};
use super::floor::Floor;
use super::focus::{Changes, Focus};
use super::history;
use super::lanes::rough_dot;
use super::splitting::{Iteration, Smoother};
use crate::engine::{Swept, Vector};
use crate::error::Result;

/// A difference is dropped if so little of it is independent of the newer ones.
const DEPENDENT: f64 = 1e-6;
/// While a state gains this part of its value in one sweep, flow is still spreading. Older
/// outputs then look better only because they have not arrived, and mixing would hold it back.
const SPREADING: f64 = 0.5;
/// While a state loses this many times what it keeps, flow is passing through, and would be lost at the edge of a focus.
const PASSING: f64 = 3.0;
/// A witness drains in a wave, which mixing holds back too. It shows as a change this many times the least so far.
const WAVE: f64 = 3.0;
/// That least grows by this factor in each round, since a well raises the change for good.
const FORGETTING: f64 = 1.02;

pub struct Anderson {
    vectors: usize,
    /// Of the residuals, newest first.
    sketches: Vec<Vec<f64>>,
    /// The outputs that the history has been given.
    filed: usize,
    /// The floor that the sketches were weighed with.
    floor: Floor,
    /// The least of the rounds' largest changes.
    least: f64,
    /// The states that are mixed.
    focus: Focus,
}

impl Anderson {
    /// With a history in so many working vectors.
    pub fn new(vectors: usize) -> Self {
        Self {
            vectors,
            sketches: Vec::new(),
            filed: 0,
            floor: Floor::flat(0.0),
            least: f64::MAX,
            focus: Focus::default(),
        }
    }

    /// Mixes, and applies the smoother to the focus, or to all states if `full`. Gives the largest change.
    fn round(&mut self, smoother: &Smoother<'_>, v: &mut Vector, work: &mut [Vector], full: bool) -> Result<f64> {
        let engine = smoother.system.engine;
        if !self.sketches.is_empty() {
            let (work, gammas) = (&mut work[..self.vectors], least_squares(&self.sketches));
            history::mix(engine, (v, smoother.positive), (work, self.filed), &gammas, &self.focus)?;
            self.filed += 1;
            self.sketches.truncate(history::depth(self.vectors));
        }

        // A restart takes a whole pass in each round, wherever the focus is.
        let chooses = full && !smoother.system.restarts && engine.skips_cheaply();
        let (whole, buckets) = (Focus::default(), Sketch::share(self.focus.tiles(engine.matrix().tiling().tiles())));
        let change = smoother.apply_watched(
            v,
            if full { &whole } else { &self.focus },
            #[inline(always)]
            |swept: Swept<'_>| {
                let states = swept.first..swept.first + swept.after.len() as u64;
                let change = Change::of(swept, self.floor, if self.focus.covers(states.clone()) { buckets } else { 0 });
                if chooses { Change { by_tile: Changes::of(states, change.largest.0), ..change } } else { change }
            },
        )?;
        self.sketches.insert(0, change.sketch.into_buckets());
        let (size, growth, is_flow) = (change.largest.0, change.growth.0, smoother.scale.vector.is_none());
        let in_transit = if is_flow { growth > SPREADING } else { size > WAVE * self.least };
        self.least = size.min(FORGETTING * self.least);
        // A few states may change by any multiple of their scale, and must not hide the rest.
        let typical = size.min(if is_flow { 1.0 } else { 1e3 });
        if !size.is_finite() || (is_flow && size > PASSING.max(growth)) {
            self.reset();
        } else if (chooses && self.focus.revise(&change.by_tile, typical)) || in_transit {
            self.sketches.clear();
        }
        Ok(size)
    }
}

impl Iteration for Anderson {
    fn advance(&mut self, smoother: &Smoother<'_>, v: &mut Vector, work: &mut [Vector]) -> Result<Option<f64>> {
        if self.floor != smoother.scale.floor {
            self.floor = smoother.scale.floor;
            self.reset();
        }
        for _ in 0..self.focus.rounds {
            if self.round(smoother, v, work, false)? < self.focus.settled {
                break;
            }
        }
        self.round(smoother, v, work, true).map(Some)
    }

    /// Each output still goes with its residual.
    fn lengthen(&mut self) {}

    fn reset(&mut self) {
        (self.focus, self.sketches) = Default::default();
    }
}

/// γ, by modified Gram-Schmidt on the differences.
fn least_squares(sketches: &[Vec<f64>]) -> Vec<f64> {
    let newest = &sketches[0];
    // Orthogonal directions, each with its square and with the γ that makes it.
    let mut basis: Vec<(Vec<f64>, f64, Vec<f64>)> = Vec::new();
    let project = |basis: &[(Vec<f64>, f64, Vec<f64>)], column: &mut [f64], gammas: &mut [f64]| {
        for (direction, square, made_by) in basis {
            let part = rough_dot(direction, column) / square;
            column.iter_mut().zip(direction).for_each(|(entry, along)| *entry -= part * along);
            gammas.iter_mut().zip(made_by).for_each(|(gamma, along)| *gamma -= part * along);
        }
    };
    let mut gammas = vec![0.0; sketches.len() - 1];
    for (index, pair) in sketches.windows(2).enumerate() {
        let mut column: Vec<f64> = pair[1].iter().zip(&pair[0]).map(|(older, newer)| older - newer).collect();
        let mut made_by = gammas.clone();
        made_by[index] = 1.0;
        let (whole, residual) = (rough_dot(&column, &column), rough_dot(newest, newest));
        project(&basis, &mut column, &mut made_by);
        let square = rough_dot(&column, &column);
        if square > DEPENDENT.powi(2) * whole && square > DEPENDENT.powi(3) * residual && square.is_normal() {
            basis.push((column, square, made_by));
        }
    }
    project(&basis, &mut newest.clone(), &mut gammas);
    gammas
}

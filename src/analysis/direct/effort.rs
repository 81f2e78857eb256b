//! Whether elimination is worth trying, and how hard it tries.

use crate::analysis::Shortfall;
use crate::context::Context;
use crate::elimination::{Arithmetic, Solver};
use crate::engine::Engine;
use crate::error::{Error, Result};

/// How many tiles are looked at to judge a chain's shape.
const SAMPLES: usize = 32;

/// What elimination is likely to cost, judged from the distances that transitions span.
#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    /// In passes over the matrix. A chain in a poor order may take far fewer.
    pub passes: f64,
    /// Whether the chain is so small, long or flat that iteration would probably take longer.
    pub promising: bool,
}

/// Takes a pass that only unpacks.
pub fn estimate(engine: &Engine) -> Result<Estimate> {
    let states = engine.states() as f64;
    let width = typical_width(engine)? as f64;
    // Nanoseconds: a band costs width² multiply-adds for each state, and a dissected grid 30 · width.
    let arithmetic = 0.04 * states * (width * width).min(30.0 * width + width.powi(3) / states);
    let cost = 2e4 + 200.0 * states + 40.0 * engine.matrix().transitions() as f64 + 1.5 * arithmetic;
    let passes = cost / pass_cost(engine);
    // Sweeps carry news against their direction by one level each, and need several crossings.
    let sweeps = 200.0 + 8.0 * states / width;
    Ok(Estimate { passes, promising: passes <= sweeps || cost <= 1e6 })
}

/// How many states a cut across the chain has: the median of what some tiles suggest.
fn typical_width(engine: &Engine) -> Result<u64> {
    let every = engine.matrix().tiling().tiles().div_ceil(SAMPLES);
    let states = engine.states();
    let mut widths: Vec<u64> = engine.visit([], [], |tile, [], []| {
        if tile.index() % every != 0 {
            return Ok(Vec::new());
        }
        // The longest transition of each order of magnitude.
        let mut spans = [0; 64];
        tile.for_each_diagonal(false, |row, column, _| {
            let span = row.abs_diff(column as i64).max(1);
            spans[span.ilog2() as usize] = spans[span.ilog2() as usize].max(span);
        });
        // In a grid each side is the ratio of one span to the next, and the best cut crosses the longest.
        // The shortest span is no side: in breadth-first order, it is itself the width.
        let spans = spans.into_iter().filter(|&span| span > 0).chain([states]);
        let (longest_side, _) = spans.fold((1, states), |(side, before), span| (side.max(span / before), span));
        let mut widths = vec![0; tile.index() / every];
        widths.push(states / longest_side);
        Ok(widths)
    })?;
    widths.sort_unstable();
    Ok(widths[widths.len() / 2])
}

/// Nanoseconds of one core.
fn pass_cost(engine: &Engine) -> f64 {
    300.0 + 0.5 * (engine.states() + engine.matrix().transitions()) as f64
}

/// An answer that may fall short of the precision.
pub(super) trait Attempt {
    fn shortfall(&mut self) -> &mut Option<Shortfall>;
}

/// Runs `attempt` in the fastest arithmetic, and again in finer ones while rounding spoils it.
pub(super) fn escalate<T: Attempt>(
    engine: &Engine,
    budget: f64,
    attempt: &dyn Fn(&mut Solver<'_>) -> Result<T>,
) -> Result<Option<T>> {
    // Each rank eliminates by itself, and may run out of memory or time by itself.
    let context = Context { in_step: false, ..engine.context().clone() };
    let attempt = |solver: &mut Solver<'_>| engine.together(|| attempt(solver));
    let mut solver = Solver {
        context: &context,
        arithmetic: Arithmetic::Fastest,
        budget: budget * pass_cost(engine),
        used_doubles: false,
    };
    let mut best = match attempt(&mut solver) {
        Err(Error::Resources(_)) if budget.is_finite() => return Ok(None),
        outcome => outcome?,
    };
    for arithmetic in [Arithmetic::Finer, Arithmetic::Wide] {
        if *best.shortfall() != Some(Shortfall::Rounding) || !solver.used_doubles {
            break;
        }
        (solver.arithmetic, solver.used_doubles) = (arithmetic, false);
        match attempt(&mut solver) {
            Err(Error::Resources(_)) => break,
            Err(Error::TimeLimit) => *best.shortfall() = Some(Shortfall::TimeLimit),
            outcome => best = outcome?,
        }
    }
    Ok(Some(best))
}

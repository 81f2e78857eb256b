//! Which way to sweep.
//!
//! One sweep carries flow along any number of transitions that go its way, and along one that
//! goes against it. So the better direction is the one that most of the flow takes.

use crate::engine::{Direction, Engine, Sum, Vector, dot};
use crate::error::Result;
use crate::simd::LANES;
use crate::store::Sliced;

/// About this many tiles are read.
const SAMPLES: f64 = 32.0;
/// Multiples of this, modulo 1, are spread evenly whatever their stride.
const GOLDEN: f64 = 0.618_033_988_749_894_9;
/// A direction is given up only if the net flow against it is this part of all flow.
const CLEAR_LEAD: f64 = 0.025;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Steering {
    Open,
    Chosen(Direction),
    /// By the user.
    Fixed(Direction),
}

impl Steering {
    pub fn direction(self) -> Option<Direction> {
        match self {
            Self::Open => None,
            Self::Chosen(direction) | Self::Fixed(direction) => Some(direction),
        }
    }

    /// Follows the flow out of `x`, and says whether that reversed a choice.
    pub fn review(&mut self, engine: &Engine, x: &Vector) -> Result<bool> {
        if matches!(self, Self::Fixed(_)) {
            return Ok(false);
        }
        let lead = forward_lead(engine, x)?;

        let before = *self;
        if before == Self::Open || lead.abs() > CLEAR_LEAD {
            *self = Self::Chosen(if lead < 0.0 { Direction::Backward } else { Direction::Forward });
        }
        Ok(before != Self::Open && before != *self)
    }
}

pub fn reversed(direction: Direction) -> Direction {
    if direction == Direction::Forward { Direction::Backward } else { Direction::Forward }
}

/// The net flow to higher states over all flow, from tiles sampled in proportion to their flow.
/// Mass is no guide: states that are left quickly hold little of it, and may carry most of the flow.
fn forward_lead(engine: &Engine, x: &Vector) -> Result<f64> {
    let all = engine
        .zip_exits(
            x,
            #[inline(always)]
            |_, x, exits| Ok(dot(x, exits)),
        )?
        .total();
    let least = 0.25 / engine.matrix().tiling().tiles() as f64;
    let (forward, backward): (Sum, Sum) = engine.visit([x], [], |tile, [x], []| {
        let (Sliced { slices, exits, .. }, columns) = (tile.sliced(), tile.columns());
        let mut lanes = [0.0; LANES];
        for (slice, first) in slices.iter().zip(columns.clone().step_by(LANES)) {
            let states = (first..columns.end).zip(&exits[usize::from(slice.exits)].0);
            lanes.iter_mut().zip(states).for_each(|(lane, (state, exit))| *lane += x.at(state) * exit);
        }
        let chance = (SAMPLES * (lanes.iter().sum::<f64>() / all).max(least)).min(1.0);
        let mut flows = [0.0; 2];
        if ((tile.index() + 1) as f64 * GOLDEN).fract() < chance {
            tile.for_each_entry(|from, to, rate| flows[usize::from(from > to)] += x.at(from) * rate);
        }
        Ok((Sum::of(flows[0] / chance), Sum::of(flows[1] / chance)))
    })?;
    Ok((forward.total() - backward.total()) / (forward.total() + backward.total()))
}

//! Which way to sweep.
//!
//! One sweep carries flow along any number of transitions that go its way, and along one that
//! goes against it. So the better direction is the one that most of the flow takes.

use crate::engine::{Direction, Engine, Sum, Vector, sum};
use crate::error::Result;

/// About this many tiles are read.
const SAMPLES: f64 = 24.0;
/// Multiples of this, modulo 1, are spread evenly whatever their stride.
const GOLDEN: f64 = 0.618_033_988_749_894_9;

/// The direction of most of the flow out of `x`, from tiles sampled in proportion to their mass.
pub fn of_most_flow(engine: &Engine, x: &Vector) -> Result<Direction> {
    let masses: Sum = engine.zip([], [x], |_, [], [x]| Ok(sum(x)))?;
    let tiling = engine.matrix().tiling();
    let (net, all): (Sum, Sum) = engine.visit([x], [], |tile, [x], []| {
        let columns = tile.columns();
        let sparse_mass: f64 = columns.clone().step_by(31).map(|state| x.at(state)).sum();
        let chance = (SAMPLES * (31.0 * sparse_mass / masses.total()).max(0.25 / tiling.tiles() as f64)).min(1.0);
        let mut net = 0.0;
        let mut all = 0.0;
        if (tiling.tile_of(columns.start) as f64 * GOLDEN).fract() < chance {
            tile.for_each_entry(|from, _, rate| all += x.at(from) * rate);
            tile.for_each_entry(|from, to, rate| net += x.at(from) * if from < to { rate } else { -rate });
        }
        Ok((Sum::of(net / chance), Sum::of(all / chance)))
    })?;
    if super::knob("TRACE", 0.0) > 0.0 {
        eprintln!("net {}", net.total() / all.total());
    }
    Ok(if net.total() < 0.0 { Direction::Backward } else { Direction::Forward })
}

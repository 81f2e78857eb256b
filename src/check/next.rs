//! The probability that the next transition leads into a set. Self-loops are transitions, and a
//! deadlock is taken to have one.

use crate::analysis::{Enclosure, drift};
use crate::bounds::Bounds;
use crate::engine::{Direction, Engine, StateSet};
use crate::error::Result;
use crate::store::Tile;

/// The rates out of one state: those that miss the set, and those that hit it.
#[derive(Clone, Copy, Default)]
struct Split([Bounds; 2]);

impl Split {
    fn add(&mut self, hits: bool, rate: f64) {
        let total = &mut self.0[usize::from(hits)];
        *total = *total + Bounds::exact(rate);
    }

    fn add_self_loop(&mut self, tile: Tile<'_>, state: u64, target: &StateSet) {
        let rate = if tile.exit_rate(state) == 0.0 { 1.0 } else { tile.self_loop(state) };
        self.add(target.contains(state), rate);
    }

    fn probability(self) -> Bounds {
        let [miss, hit] = self.0;
        if miss.upper == 0.0 { Bounds::exact(1.0) } else { (hit / (hit + miss)).within(0.0, 1.0) }
    }
}

/// From states with their probabilities, ascending.
pub(super) fn from(engine: &Engine, origin: &[(u64, f64)], target: &StateSet) -> Result<Bounds> {
    let mut splits = vec![Split::default(); origin.len()];
    let position = |state: u64| origin.partition_point(|(other, _)| *other < state);
    engine.scan(Direction::Forward, |tile| {
        tile.for_each_entry(|from, to, rate| {
            let at = position(from);
            if origin.get(at).is_some_and(|(state, _)| *state == from) {
                splits[at].add(target.contains(to), rate);
            }
        });
        for at in position(tile.columns().start)..position(tile.columns().end) {
            splits[at].add_self_loop(tile, origin[at].0, target);
        }
        Ok(())
    })?;
    let terms = origin.iter().zip(splits).map(|((_, weight), split)| Bounds::exact(*weight) * split.probability());
    Ok(drift::next(engine.matrix().drift(), terms.sum::<Bounds>().within(0.0, 1.0)))
}

/// From every state. `backward` runs on the transposed matrix.
pub(super) fn per_state(backward: &Engine, drift: f64, target: &StateSet) -> Result<Enclosure> {
    let (mut lower, mut upper) = (backward.vector()?, backward.vector()?);
    backward.visit([], [&mut lower, &mut upper], |tile, [], [lower, upper]| {
        let first = tile.columns().start;
        let mut splits = vec![Split::default(); lower.len()];
        tile.for_each_entry(|to, from, rate| splits[(from - first) as usize].add(target.contains(to), rate));
        for (at, mut split) in splits.into_iter().enumerate() {
            split.add_self_loop(tile, first + at as u64, target);
            let probability = drift::next(drift, split.probability());
            (lower[at], upper[at]) = (probability.lower, probability.upper);
        }
        Ok(())
    })?;
    Ok(Enclosure { lower, upper, shortfall: None, method: "graph" })
}

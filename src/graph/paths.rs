//! Shortest paths, as witnesses and counterexamples.

use super::adjacency::Adjacency;
use super::{Numbering, successors};
use crate::engine::{Direction, Engine, StateSet};
use crate::error::Result;

/// A path with the fewest transitions from a state of `from` to one of `to`, whose states before
/// the last are all in `through` (every state, if absent). Both ends are included.
pub fn shortest_path(
    engine: &Engine,
    from: &StateSet,
    through: Option<&StateSet>,
    to: &StateSet,
) -> Result<Option<Vec<u64>>> {
    if let Some(state) = from.iter().find(|&state| to.contains(state)) {
        return Ok(Some(vec![state]));
    }
    let nodes = Numbering::new(engine.context(), engine.states(), None)?;
    let Some(graph) = Adjacency::load(engine, &nodes, Direction::Forward)? else {
        return by_passes(engine, from, through, to);
    };
    let end = std::cell::Cell::new(None);
    let open = |node: u32| {
        if end.get().is_none() && to.contains(node.into()) {
            end.set(Some(node));
        }
        end.get().is_none() && through.is_none_or(|through| through.contains(node.into()))
    };
    let found_from = graph.search(from.iter().map(|state| state as u32), open);
    Ok(end.get().map(|end| {
        let before = |&node: &u32| Some(found_from[node as usize]).filter(|&before| before != node);
        let mut path: Vec<u64> = std::iter::successors(Some(end), before).map(u64::from).collect();
        path.reverse();
        path
    }))
}

/// Takes two passes and one set of states for each step of the path.
fn by_passes(engine: &Engine, from: &StateSet, through: Option<&StateSet>, to: &StateSet) -> Result<Option<Vec<u64>>> {
    let context = engine.context();
    let mut seen = from.duplicate(context)?;
    let mut layer = from.duplicate(context)?;
    let mut layers = Vec::new();
    let end = loop {
        context.keep_going()?;
        if let Some(end) = layer.iter().find(|&state| to.contains(state)) {
            break end;
        }
        if let Some(through) = through {
            layer.intersect(through);
        }
        let mut next = successors(engine, &layer)?;
        next.subtract(&seen);
        if next.is_empty() {
            return Ok(None);
        }
        seen.unite(&next);
        layers.push(std::mem::replace(&mut layer, next));
    };
    let mut path = vec![end];
    for layer in layers.iter().rev() {
        let state = path[path.len() - 1];
        let mut before = state;
        engine.scan(Direction::Forward, |tile| {
            if tile.columns().contains(&state) {
                tile.for_each_entry(|from, to, _| {
                    if to == state && layer.contains(from) {
                        before = from;
                    }
                });
            }
            Ok(())
        })?;
        path.push(before);
    }
    path.reverse();
    Ok(Some(path))
}

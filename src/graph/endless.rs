//! Paths that stay in a set for ever, however unlikely they are.

use super::adjacency::Adjacency;
use super::{Numbering, predecessors, reach_backward};
use crate::engine::{Direction, Engine, StateSet};
use crate::error::Result;

/// Loading the graph costs about as much as this many passes, so it is tried only after them.
const PASSES_BEFORE_SEARCH: u64 = 8;

/// The states from which some endless path stays in `within`. Those in `looping` can follow themselves.
pub fn endless(engine: &Engine, within: &StateSet, looping: &StateSet) -> Result<StateSet> {
    let context = engine.context();
    let mut resting = looping.duplicate(context)?;
    resting.intersect(within);
    reach_backward(engine, &mut resting, Some(within))?;
    // Any other such path ends on a cycle, so what has no successor left can be dropped.
    let mut circling = within.duplicate(context)?;
    circling.subtract(&resting);
    for pass in 0.. {
        context.keep_going()?;
        let count = circling.count();
        if count == 0 || (pass == PASSES_BEFORE_SEARCH && drop_in_memory(engine, &mut circling)?) {
            break;
        }
        circling.intersect(&predecessors(engine, &circling)?);
        if circling.count() == count {
            break;
        }
    }
    resting.unite(&circling);
    Ok(resting)
}

/// Drops every state that leads to no cycle in the set, if the graph fits in memory.
fn drop_in_memory(engine: &Engine, set: &mut StateSet) -> Result<bool> {
    let nodes = Numbering::new(engine.context(), engine.states(), Some(set))?;
    let Some(before) = Adjacency::load(engine, &nodes, Direction::Backward)? else { return Ok(false) };
    let all = 0..before.nodes() as u32;
    let mut successors = vec![0_u64; before.nodes()];
    all.clone().flat_map(|node| before.of(node)).for_each(|&earlier| successors[earlier as usize] += 1);
    let mut dropped: Vec<_> = all.filter(|&node| successors[node as usize] == 0).collect();
    while let Some(node) = dropped.pop() {
        for &earlier in before.of(node) {
            successors[earlier as usize] -= 1;
            if successors[earlier as usize] == 0 {
                dropped.push(earlier);
            }
        }
    }
    nodes.members().zip(successors).filter(|(_, left)| *left == 0).for_each(|(state, _)| set.remove(state));
    Ok(true)
}

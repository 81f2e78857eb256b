//! Many closed classes at once, among states that no transition leaves.
//!
//! Both ways give each node the lowest node of its closed class, or `TRANSIENT`.

use super::Numbering;
use super::adjacency::{Adjacency, for_each_edge};
use crate::engine::{Direction, Engine};
use crate::error::Result;

pub(super) const TRANSIENT: u32 = u32::MAX;

/// Tarjan's algorithm (1972), without recursion, on lists of successors.
pub(super) fn by_search(graph: &Adjacency) -> Vec<u32> {
    const UNSEEN: u32 = 0;
    const DONE: u32 = u32::MAX;
    let mut leaders = vec![TRANSIENT; graph.nodes()];
    // The lowest position on the stack, counted from 1, that a node is known to reach.
    let mut low = vec![UNSEEN; graph.nodes()];
    let mut stack = Vec::with_capacity(graph.nodes());
    // A node's position on the stack, and how many of its successors have been dealt with.
    let mut calls: Vec<(u32, u32)> = Vec::with_capacity(graph.nodes());
    for root in 0..graph.nodes() as u32 {
        let mut entering = (low[root as usize] == UNSEEN).then_some(root);
        loop {
            if let Some(node) = entering.take() {
                stack.push(node);
                low[node as usize] = stack.len() as u32;
                calls.push((stack.len() as u32, 0));
            }
            let Some((position, dealt_with)) = calls.last_mut() else { break };
            let node = stack[*position as usize - 1];
            for &successor in &graph.of(node)[*dealt_with as usize..] {
                if low[successor as usize] == UNSEEN {
                    entering = Some(successor);
                    break;
                }
                low[node as usize] = low[node as usize].min(low[successor as usize]);
                *dealt_with += 1;
            }
            if entering.is_some() {
                continue;
            }
            if low[node as usize] == *position {
                let component = &stack[*position as usize - 1..];
                let closed = component.iter().flat_map(|&member| graph.of(member)).all(|&to| low[to as usize] != DONE);
                let leader = component.iter().copied().min().filter(|_| closed).unwrap_or(TRANSIENT);
                for member in stack.drain(*position as usize - 1..) {
                    (low[member as usize], leaders[member as usize]) = (DONE, leader);
                }
            }
            calls.pop();
        }
    }
    leaders
}

/// The same by passes, in five bytes per node. A node leads a closed class exactly when it is
/// the lowest that it can reach, and also the lowest that each of those can reach.
pub(super) fn by_passes(engine: &Engine, nodes: &Numbering) -> Result<Vec<u32>> {
    let _held = engine.context().memory.reserve(nodes.count(), "finding the closed classes")?;
    let mut lowest: Vec<u32> = (0..nodes.count() as u32).collect();
    settle(engine, nodes, &mut |from, to| {
        let lowered = lowest[to] < lowest[from];
        lowest[from] = lowest[from].min(lowest[to]);
        lowered
    })?;
    let mut marked: Vec<bool> = (0..).zip(&lowest).map(|(node, &lowest)| node == lowest).collect();
    settle(engine, nodes, &mut |from, to| {
        let spreads = marked[from] && !marked[to] && lowest[from] == lowest[to];
        marked[to] |= spreads;
        spreads
    })?;
    // Marked nodes now reach their candidate and are reached from it. A way out disqualifies it.
    for_each_edge(engine, nodes, Direction::Forward, |from, to| {
        if marked[from] && lowest[from] != lowest[to] {
            marked[lowest[from] as usize] = false;
        }
    })?;
    for node in 0..lowest.len() {
        if !marked[node] || !marked[lowest[node] as usize] {
            lowest[node] = TRANSIENT;
        }
    }
    Ok(lowest)
}

/// Applies `rule(from, to)` to every transition among `nodes` until it reports no change.
fn settle(engine: &Engine, nodes: &Numbering, rule: &mut (dyn FnMut(usize, usize) -> bool + Send)) -> Result<()> {
    for order in [Direction::Forward, Direction::Backward].into_iter().cycle() {
        engine.context().keep_going()?;
        let mut changed = false;
        engine.scan(order, |tile| {
            tile.for_each_diagonal(order == Direction::Backward, |row, column, lanes| {
                let mut apply = |lane: u64| {
                    lanes >> lane & 1 != 0
                        && nodes
                            .of((row + lane as i64) as u64)
                            .zip(nodes.of(column + lane))
                            .is_some_and(|(from, to)| rule(from, to))
                };
                while (0..8).filter(|&lane| apply(lane)).count() > 0 {
                    changed = true;
                }
            });
            Ok(())
        })?;
        if !changed {
            break;
        }
    }
    Ok(())
}

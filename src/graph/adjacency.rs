//! The transitions among some states, as lists in memory.

use super::Numbering;
use crate::context::Reservation;
use crate::engine::{Direction, Engine};
use crate::error::Result;

/// What a search keeps for each node, beside the lists: at most this many bytes.
const SEARCH_BYTES: u64 = 28;

/// Each node's successors (`Forward`) or predecessors (`Backward`), by their numbers.
pub(super) struct Adjacency {
    starts: Vec<usize>,
    neighbours: Vec<u32>,
    _held: [Reservation; 2],
}

impl Adjacency {
    /// Reads the lists in two passes, unless they and a search over them would not fit.
    pub fn load(engine: &Engine, nodes: &Numbering, direction: Direction) -> Result<Option<Self>> {
        let memory = &engine.context().memory;
        let fits = nodes.count() < u64::from(u32::MAX);
        let reserve = |bytes| {
            let held = memory.try_reserve(bytes).filter(|_| fits);
            engine.everywhere(held.is_some()).map(|everywhere| held.filter(|_| everywhere))
        };
        let Some(for_nodes) = reserve((8 + SEARCH_BYTES) * (nodes.count() + 2))? else {
            return Ok(None);
        };
        let mut starts = vec![0; nodes.count() as usize + 2];
        for_each_edge(engine, nodes, direction, |node, _| starts[node + 2] += 1)?;
        for node in 2..starts.len() {
            starts[node] += starts[node - 1];
        }
        let edges = starts[starts.len() - 1];
        let Some(for_edges) = reserve(4 * edges as u64)? else { return Ok(None) };
        let mut neighbours = vec![0; edges];
        for_each_edge(engine, nodes, direction, |node, neighbour| {
            neighbours[starts[node + 1]] = neighbour as u32;
            starts[node + 1] += 1;
        })?;
        starts.pop();
        Ok(Some(Self { starts, neighbours, _held: [for_nodes, for_edges] }))
    }

    pub fn nodes(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn of(&self, node: u32) -> &[u32] {
        &self.neighbours[self.starts[node as usize]..self.starts[node as usize + 1]]
    }

    /// For each node that a breadth-first search from `roots` finds, the node that it was found
    /// from: itself for a root, and `u32::MAX` if it was not found. Goes on only from `open` nodes.
    pub fn search(&self, roots: impl Iterator<Item = u32>, open: impl Fn(u32) -> bool) -> Vec<u32> {
        let mut found_from = vec![u32::MAX; self.nodes()];
        let mut queue = Vec::with_capacity(self.nodes());
        queue.extend(roots.inspect(|&root| found_from[root as usize] = root));
        let mut next = 0;
        while let Some(&node) = queue.get(next) {
            next += 1;
            if !open(node) {
                continue;
            }
            for &neighbour in self.of(node) {
                if found_from[neighbour as usize] == u32::MAX {
                    found_from[neighbour as usize] = node;
                    queue.push(neighbour);
                }
            }
        }
        found_from
    }
}

/// One pass that calls `visit(node, neighbour)` for each transition among `nodes`.
pub(super) fn for_each_edge(
    engine: &Engine,
    nodes: &Numbering,
    direction: Direction,
    mut visit: impl FnMut(usize, usize) + Send,
) -> Result<()> {
    engine.context().keep_going()?;
    engine.scan(Direction::Forward, |tile| {
        tile.for_each_entry(|from, to, _| {
            if let (Some(from), Some(to)) = (nodes.of(from), nodes.of(to)) {
                match direction {
                    Direction::Forward => visit(from, to),
                    Direction::Backward => visit(to, from),
                }
            }
        });
        Ok(())
    })
}

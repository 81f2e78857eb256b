//! Orders of elimination that keep the fill small. Any order gives a correct result.

use super::dissection::{AXES, Point, dissect};
use super::system::Links;
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};

/// Nodes in a block of a band.
const BAND_BLOCK: usize = 8;
/// Up to this many nodes at one distance, a band is better than dissection.
const BAND_WIDTH: f64 = 32.0;
/// Smaller parts of a chain say little about the whole.
const SMALLEST_PART: usize = 1024;
const UNSEEN: u32 = u32::MAX;

/// Nodes that are eliminated together, after the `children` subtrees that directly precede them.
/// No transition joins two subtrees unless one holds the other.
#[derive(Clone, Copy)]
pub(super) struct Block {
    pub nodes: u32,
    pub children: u32,
}

/// The nodes in the order of their elimination, and the same cut into a forest in postorder.
#[derive(Default)]
pub(super) struct Order {
    pub nodes: Vec<u32>,
    pub blocks: Vec<Block>,
}

impl Order {
    /// All in one block.
    pub fn dense(links: Links<'_>) -> Self {
        let nodes = links.nodes() as u32;
        Self { nodes: (0..nodes).collect(), blocks: vec![Block { nodes, children: 0 }] }
    }

    /// For chains shaped like a line or a grid: thin components as bands, the others by nested
    /// dissection, and last the few nodes that are joined to very many.
    pub fn by_distances(context: &Context, links: Links<'_>) -> Result<Self> {
        let count = links.nodes();
        let crowd = 64 + 10 * count.isqrt();
        let hubs: Vec<u32> = (0..count as u32).filter(|&node| links.degree(node) > crowd).collect();
        let unseen = || {
            let mut distances = vec![UNSEEN; count];
            hubs.iter().for_each(|&hub| distances[hub as usize] = 0);
            distances
        };
        let mut distances: [Vec<u32>; AXES] = Default::default();
        distances[0] = unseen();
        let mut order = Self { nodes: Vec::with_capacity(count), blocks: Vec::new() };
        let (mut band, mut component, mut trees) = (Vec::new(), Vec::new(), 0);
        for start in 0..count as u32 {
            if distances[0][start as usize] != UNSEEN {
                continue;
            }
            context.keep_going()?;
            spread(links, start, &mut distances[0], &mut component);
            let levels = component.chunk_by(|&a, &b| distances[0][a as usize] == distances[0][b as usize]);
            let band_work: f64 = levels.map(|level| (level.len() as f64).powi(3)).sum();
            if band_work <= BAND_WIDTH.powi(2) * component.len() as f64 {
                band.extend(component.iter().rev());
                continue;
            }
            // Each further axis is the distance from the node furthest from all earlier origins.
            let mut queue = Vec::with_capacity(component.len());
            for axis in 1..AXES {
                context.keep_going()?;
                let remoteness = |&node: &u32| (distances[..axis].iter().map(|from| from[node as usize]).min(), !node);
                let origin = component.iter().copied().max_by_key(remoteness).unwrap_or(start);
                if distances[axis].is_empty() {
                    distances[axis] = unseen();
                }
                spread(links, origin, &mut distances[axis], &mut queue);
            }
            let place = |&node: &u32| Point {
                node,
                at: std::array::from_fn(|axis| distances[axis][node as usize].min(u16::MAX.into()) as u16),
            };
            let mut points: Vec<Point> = component.iter().map(place).collect();
            order.blocks.extend(dissect(context, &mut points)?);
            order.nodes.extend(points.iter().map(|point| point.node));
            trees += 1;
        }
        for (index, block) in band.chunks(BAND_BLOCK).enumerate() {
            order.blocks.push(Block { nodes: block.len() as u32, children: u32::from(index > 0) });
        }
        if !hubs.is_empty() {
            order.blocks.push(Block { nodes: hubs.len() as u32, children: trees + u32::from(!band.is_empty()) });
        }
        order.nodes.extend(band.into_iter().chain(hubs));
        Ok(order)
    }

    /// For any other shape: approximate minimum degree (Amestoy, Davis and Duff 1996).
    pub fn by_minimum_degree(context: &Context, links: Links<'_>) -> Result<Self> {
        let count = links.nodes();
        let _held = reserve_for_minimum_degree(context, links)?;
        let (nodes, positions, _) = minimum_degree(count, |node| links.neighbours(node))?;
        let parents = elimination_tree(links, &nodes, &positions);

        // Parents follow their children, so going backward hands each subtree its stretch of the postorder.
        let (mut sizes, mut children) = (vec![1_u32; count + 1], vec![0; count + 1]);
        for (position, &parent) in parents.iter().enumerate() {
            sizes[parent as usize] += sizes[position];
            children[parent as usize] += 1;
        }
        let mut order = Self { nodes: vec![0; count], blocks: vec![Block { nodes: 1, children: 0 }; count] };
        let mut free_below = vec![count as u32; count + 1];
        for (position, &parent) in parents.iter().enumerate().rev() {
            let place = free_below[parent as usize] - 1;
            free_below[parent as usize] -= sizes[position];
            free_below[position] = place;
            order.nodes[place as usize] = nodes[position];
            order.blocks[place as usize].children = children[position];
        }
        Ok(order)
    }
}

/// About how many multiply-adds minimum degree would leave, judged from ever larger parts of the
/// chain, each a beginning of `nodes`. Stops as soon as that passes `most`. On a large chain of many
/// dimensions, ordering it all would itself take minutes, and could not be interrupted.
pub(super) fn forecast_minimum_degree(context: &Context, links: Links<'_>, nodes: &[u32], most: f64) -> Result<f64> {
    let _held = reserve_for_minimum_degree(context, links)?;
    let mut positions = vec![0; nodes.len()];
    (0..).zip(nodes).for_each(|(position, &node)| positions[node as usize] = position);
    let (mut forecast, mut before) = (0.0, f64::INFINITY);
    for halvings in (1..16).rev().map(|quarterings| 2 * quarterings) {
        let count = nodes.len() >> halvings;
        if count >= SMALLEST_PART && forecast <= most {
            context.keep_going()?;
            let joined =
                |position: u32| links.neighbours(nodes[position as usize]).map(|node| positions[node as usize]);
            let (.., info) =
                minimum_degree(count, |position| joined(position).filter(|&other| (other as usize) < count))?;
            let work = info.n_mult_subs_lu as f64 + 1.0;
            // Work grows at least with the size. Half the growth seen so far leaves room for error.
            (forecast, before) = (work * (work / before / 2.0).clamp(4.0, 32.0).powi(halvings / 2), work);
        }
    }
    Ok(forecast)
}

fn reserve_for_minimum_degree(context: &Context, links: Links<'_>) -> Result<Reservation> {
    context.memory.reserve(48 * links.count() as u64 + 200 * links.nodes() as u64, "elimination")
}

/// The node at each position, the position of each node, and what that order costs.
fn minimum_degree<I: Iterator<Item = u32>>(
    count: usize,
    neighbours: impl Fn(u32) -> I,
) -> Result<(Vec<u32>, Vec<u32>, amd::Info)> {
    let (mut starts, mut pattern, mut column) = (vec![0], Vec::new(), Vec::new());
    for node in 0..count as u32 {
        column.extend(neighbours(node).chain([node]));
        column.sort_unstable();
        column.dedup();
        pattern.append(&mut column);
        starts.push(pattern.len() as u32);
    }
    amd::order(count as u32, &starts, &pattern, &amd::Control::default())
        .map_err(|status| Error::Resources(format!("cannot order the states for elimination: {status:?}")))
}

/// A breadth-first search, which leaves the nodes that it finds in `queue`.
fn spread(links: Links<'_>, origin: u32, distances: &mut [u32], queue: &mut Vec<u32>) {
    queue.clear();
    queue.push(origin);
    distances[origin as usize] = 0;
    let mut next = 0;
    while let Some(&node) = queue.get(next) {
        next += 1;
        let distance = distances[node as usize] + 1;
        for neighbour in links.neighbours(node) {
            if distances[neighbour as usize] == UNSEEN {
                distances[neighbour as usize] = distance;
                queue.push(neighbour);
            }
        }
    }
}

/// Each position's parent, or the number of nodes for a root (Liu 1986).
fn elimination_tree(links: Links<'_>, nodes: &[u32], positions: &[u32]) -> Vec<u32> {
    let none = nodes.len() as u32;
    let (mut parents, mut ancestors) = (vec![none; nodes.len()], vec![none; nodes.len()]);
    for (position, &node) in (0..).zip(nodes) {
        for neighbour in links.neighbours(node) {
            let mut below = positions[neighbour as usize];
            while below < position {
                let above = std::mem::replace(&mut ancestors[below as usize], position);
                if above == none {
                    parents[below as usize] = position;
                }
                below = above;
            }
        }
    }
    parents
}

//! The transitions out of a set of states, in memory, by source and by target.

use super::Buffer;
use crate::engine::{Direction, Engine, StateSet};
use crate::error::{Error, Result};
use crate::graph::Numbering;
use bytemuck::{Pod, Zeroable};

/// Stands for every state that is not in the system.
pub(super) const OUTSIDE: u32 = u32::MAX;

/// The other end of a transition, and its rate.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C, packed(4))]
pub(crate) struct Link {
    pub node: u32,
    pub rate: f64,
}

/// A set of states with their rates. Its nodes are the states' numbers in `nodes`.
pub struct System {
    pub nodes: Numbering,
    /// Node i's links in are from `starts[2i]` on, and its links out from `starts[2i + 1]` on.
    starts: Buffer<u32>,
    links: Buffer<Link>,
}

/// A `System`, borrowed for inner loops.
#[derive(Clone, Copy)]
pub(crate) struct Links<'a> {
    starts: &'a [u32],
    links: &'a [Link],
}

impl System {
    /// Reads the rates in two passes.
    pub fn load(engine: &Engine, states: &StateSet) -> Result<Self> {
        let context = engine.context();
        let nodes = Numbering::new(context, engine.states(), Some(states))?;
        let too_large = || Error::Resources("the chain is too large for elimination; use another --method".into());
        if nodes.count() >= 1 << 31 {
            return Err(too_large());
        }
        let mut starts = Buffer::<u32>::zeros(context, 2 * nodes.count() as usize + 2)?;
        let (cursors, mut total) = (&mut *starts, 0_usize);
        for_each_link(engine, &nodes, |list, _| {
            cursors[list + 2] = cursors[list + 2].wrapping_add(1);
            total += 1;
        })?;
        if total >= 1 << 32 {
            return Err(too_large());
        }
        for list in 2..cursors.len() {
            cursors[list] += cursors[list - 1];
        }
        let mut links = Buffer::zeros(context, total)?;
        let filled = &mut *links;
        for_each_link(engine, &nodes, |list, link| {
            filled[cursors[list + 1] as usize] = link;
            cursors[list + 1] += 1;
        })?;
        Ok(Self { nodes, starts, links })
    }

    pub fn size(&self) -> usize {
        self.nodes.count() as usize
    }

    pub(crate) fn links(&self) -> Links<'_> {
        Links { starts: &self.starts, links: &self.links }
    }

    /// A node that the jump chain is soon back at, found by following it from `start` through a
    /// class of `size` nodes. It makes a good reference state, and any other would be correct too.
    pub fn haunt(&self, start: u32, size: u32) -> u32 {
        const RETURNS: u32 = 16;
        let links = self.links();
        let mut random = fastrand::Rng::with_seed(start.into());
        let (mut node, mut candidate, mut returns) = (start, start, 0);
        for step in 1..=(8 * u64::from(size - 1)).min(u64::from(size) / 4 + 4096) {
            let mut choice = random.f64() * links.exit_rate(node);
            let taken = links.leaving(node).iter().find(|link| {
                choice -= link.rate;
                choice <= 0.0
            });
            node = taken.map(|link| link.node).filter(|&next| next != OUTSIDE).unwrap_or(node);
            returns += u32::from(node == candidate);
            if returns >= RETURNS && step >= 1024 {
                break;
            }
            if step.is_power_of_two() {
                (candidate, returns) = (node, 0);
            }
        }
        node
    }
}

impl<'a> Links<'a> {
    pub fn nodes(self) -> usize {
        self.starts.len() / 2 - 1
    }

    pub fn count(self) -> usize {
        self.links.len()
    }

    #[inline]
    fn lists(self, first: usize, end: usize) -> &'a [Link] {
        &self.links[self.starts[first] as usize..self.starts[end] as usize]
    }

    #[inline]
    pub fn entering(self, node: u32) -> &'a [Link] {
        self.lists(2 * node as usize, 2 * node as usize + 1)
    }

    #[inline]
    pub fn leaving(self, node: u32) -> &'a [Link] {
        self.lists(2 * node as usize + 1, 2 * node as usize + 2)
    }

    pub fn degree(self, node: u32) -> usize {
        self.lists(2 * node as usize, 2 * node as usize + 2).len()
    }

    /// The nodes that a transition joins to `node`, either way. They may repeat.
    #[inline]
    pub fn neighbours(self, node: u32) -> impl Iterator<Item = u32> + 'a {
        let links = self.lists(2 * node as usize, 2 * node as usize + 2);
        links.iter().map(|link| link.node).filter(|&node| node != OUTSIDE)
    }

    /// Rounded, so of use only for scaling and guessing.
    #[inline]
    pub fn exit_rate(self, node: u32) -> f64 {
        self.leaving(node).iter().map(|link| link.rate).sum()
    }
}

fn for_each_link(engine: &Engine, nodes: &Numbering, mut visit: impl FnMut(usize, Link) + Send) -> Result<()> {
    engine.scan(Direction::Forward, |tile| {
        tile.for_each_entry(|from, to, rate| {
            let Some(from) = nodes.of(from) else { return };
            let to = nodes.of(to);
            visit(2 * from + 1, Link { node: to.map_or(OUTSIDE, |to| to as u32), rate });
            if let Some(to) = to {
                visit(2 * to, Link { node: from as u32, rate });
            }
        });
        engine.context().keep_going()
    })
}

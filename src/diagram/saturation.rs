//! Reachable states by saturation (Ciardo, Lüttgen and Siminiceanu 2001, Saturation: an efficient
//! iteration strategy for symbolic state-space generation).
//!
//! A node is saturated when it is closed under every event that touches nothing above it. Nodes
//! are saturated from the bottom up, and so is each node that firing an event makes.

use super::Diagram;
use super::actions::Schedule;
use super::forest::{Edge, Forest, Node};
use super::growth;
use super::relation::Relation;
use super::tables::{Map, map_bytes};
use crate::error::Result;
use std::collections::BinaryHeap;

/// Dead nodes are often met again, so they are kept until the tables take this much.
const FIRST_COLLECTION: usize = 64 << 20;
/// The work after which a model that may have no end is first searched for the cause.
const FIRST_SUSPICION: u64 = 1 << 20;

const PAGE: usize = 16;
/// A smaller draft's memory is counted only when it is finished.
const LARGE_DRAFT: usize = 1 << 10;

pub(super) struct Workspace {
    fired: Map<(Relation, Node), Node>,
    /// Recursion only goes down, so each level saturates one node at a time.
    drafts: Vec<Draft>,
    draft_bytes: usize,
    collect_at: usize,
    suspect_at: u64,
}

/// A node that is being saturated.
#[derive(Clone, Default)]
struct Draft {
    /// Each with whether events have yet to be fired from it. Those that the node came with
    /// are first, in order.
    edges: Vec<(Edge, bool)>,
    original: usize,
    /// For the others, one more than their positions, by pages of neighbouring values.
    added: Map<i32, [u32; PAGE]>,
    /// Fullest first: its images tend to cover those of the others, which saves their steps.
    queue: BinaryHeap<(u64, u32)>,
    accounted_bytes: usize,
}

impl Workspace {
    pub fn new(levels: usize) -> Self {
        let drafts = vec![Draft::default(); levels];
        Self { fired: Map::default(), drafts, draft_bytes: 0, collect_at: 1 << 20, suspect_at: FIRST_SUSPICION }
    }

    pub fn bytes(&self) -> usize {
        map_bytes(&self.fired) + self.draft_bytes
    }

    /// About the most values that a node has had, by level, whether it is finished or not.
    pub fn widths(&self, forest: &Forest) -> Vec<usize> {
        let mut widths: Vec<_> = self.drafts.iter().map(|draft| draft.edges.capacity()).collect();
        forest.widen(&mut widths);
        widths
    }
}

impl Draft {
    fn position(&mut self, value: i32) -> usize {
        self.edges[..self.original].binary_search_by_key(&value, |(edge, _)| edge.value).unwrap_or_else(|_| {
            let slot = &mut self.added.entry(value >> PAGE.ilog2()).or_default()[value as usize % PAGE];
            if *slot == 0 {
                self.edges.push((Edge { value, child: Node::EMPTY }, false));
                *slot = self.edges.len() as u32;
            }
            *slot as usize - 1
        })
    }

    fn set(&mut self, position: usize, child: Node, size: f64) {
        self.edges[position] = (Edge { child, ..self.edges[position].0 }, true);
        self.queue.push((size.to_bits(), position as u32));
    }

    fn next(&mut self) -> Option<usize> {
        let mut queued = std::iter::from_fn(|| self.queue.pop()).map(|(_, position)| position as usize);
        queued.find(|&position| std::mem::take(&mut self.edges[position].1))
    }

    /// How much it has grown since the last call.
    fn account(&mut self) -> usize {
        let bytes = size_of_val(&self.edges[..]) + size_of_val(self.queue.as_slice()) + map_bytes(&self.added);
        let growth = bytes.saturating_sub(self.accounted_bytes);
        self.accounted_bytes += growth;
        growth
    }
}

impl Diagram {
    /// The states that can be reached from `start`, which must be held.
    pub(super) fn saturate(&mut self, schedule: &Schedule, start: Node) -> Result<Node> {
        let mut closures = Map::default();
        let held = self.held.len();
        for node in self.forest.nodes_below(start).into_iter().rev().skip(1) {
            let base = self.forest.pending.len();
            for position in 0..self.forest.width(node) {
                let Edge { value, child } = self.forest.edge(node, position);
                self.forest.push(value, closures.get(&child).copied().unwrap_or(child));
            }
            let below_saturated = self.forest.finish(base);
            let closure = self.close(schedule, below_saturated)?;
            self.held.push(closure);
            closures.insert(node, closure);
        }
        self.held.truncate(held);
        self.saturation = Workspace::new(self.order.len());
        Ok(closures.get(&start).copied().unwrap_or(start))
    }

    /// The saturated image of a saturated node.
    #[inline]
    fn fire(&mut self, schedule: &Schedule, relation: Relation, node: Node) -> Result<Node> {
        if relation == Relation::DONE {
            return Ok(node);
        }
        match self.saturation.fired.get(&(relation, node)) {
            Some(&image) => Ok(image),
            None => self.fire_afresh(schedule, relation, node),
        }
    }

    fn fire_afresh(&mut self, schedule: &Schedule, relation: Relation, node: Node) -> Result<Node> {
        match self.focus(relation, node).relation {
            Relation::DEAD => return Ok(Node::EMPTY),
            focused if focused != relation => return self.fire(schedule, focused, node),
            _ => {}
        }
        let (level, base) = (self.forest.level(node), self.forest.pending.len());
        for position in 0..self.forest.width(node) {
            let edge = self.forest.edge(node, position);
            for step in &self.steps(relation, level, edge)? {
                let image = self.fire(schedule, step.next.relation, edge.child)?;
                self.forest.push(step.to, image);
            }
            self.tick()?;
        }
        let image = self.forest.finish_unsorted(base);
        let image = if image == Node::EMPTY { image } else { self.close(schedule, image)? };
        self.saturation.fired.insert((relation, node), image);
        Ok(image)
    }

    /// Saturates a node whose children are saturated.
    fn close(&mut self, schedule: &Schedule, node: Node) -> Result<Node> {
        let level = self.forest.level(node);
        if schedule.is_idle(level) {
            return Ok(node);
        }
        if let Some(closure) = self.forest.closure(node) {
            return Ok(closure);
        }
        let at = level as usize;
        let draft = &mut self.saturation.drafts[at];
        draft.edges.extend(self.forest.edges(node).iter().map(|&edge| (edge, true)));
        draft.original = draft.edges.len();
        let sizes = draft.edges.iter().map(|(edge, _)| self.forest.size(edge.child).to_bits());
        draft.queue.extend(sizes.zip(0..));
        let held = self.held.len();
        self.held.extend([node, node]);
        while let Some(position) = self.saturation.drafts[at].next() {
            if self.saturation.drafts[at].edges.len() >= LARGE_DRAFT {
                self.saturation.draft_bytes += self.saturation.drafts[at].account();
            }
            if self.forest.work >= self.saturation.suspect_at {
                self.saturation.suspect_at *= 4;
                growth::refuse_if_endless(&self.context, &self.system, self.forest.work)?;
            }
            self.look_around()?;
            for start in schedule.starting(level, self.saturation.drafts[at].edges[position].0.value) {
                // Each event starts from what those before it have added.
                let edge = self.saturation.drafts[at].edges[position].0;
                self.held[held + 1] = edge.child;
                for step in &self.steps(start.relation, level, edge)? {
                    let image = self.fire(schedule, step.next.relation, edge.child)?;
                    self.absorb(at, step.to, image);
                }
            }
        }
        self.held.truncate(held);
        let (draft, base) = (&mut self.saturation.drafts[at], self.forest.pending.len());
        self.saturation.draft_bytes += draft.account();
        self.forest.pending.extend(draft.edges.drain(..).map(|(edge, _)| edge));
        // Clearing a table costs as much as it once held.
        draft.added = if draft.added.capacity() > 1024 { Map::default() } else { std::mem::take(&mut draft.added) };
        draft.added.clear();
        let closure = self.forest.finish_unsorted(base);
        self.forest.set_closure(node, closure);
        self.forest.set_closure(closure, closure);
        Ok(closure)
    }

    fn absorb(&mut self, level: usize, value: i32, image: Node) {
        if image == Node::EMPTY {
            return;
        }
        let draft = &mut self.saturation.drafts[level];
        let position = draft.position(value);
        let old = draft.edges[position].0.child;
        let new = self.forest.union(old, image);
        if new != old {
            draft.set(position, new, self.forest.size(new));
        }
    }

    /// Like `tick`, where every node that is still needed is held, pending or in a draft.
    #[inline]
    pub(super) fn look_around(&mut self) -> Result<()> {
        if self.memory.bytes() as usize >= self.saturation.collect_at {
            self.consider_collecting()?;
        }
        self.tick()
    }

    #[cold]
    fn consider_collecting(&mut self) -> Result<()> {
        let room = (self.context.memory.available() + self.memory.bytes()) as usize;
        let earliest = FIRST_COLLECTION.min(room / 3);
        if self.saturation.collect_at < earliest {
            self.saturation.collect_at = earliest;
            return Ok(());
        }
        self.collect()?;
        let live = self.bytes();
        // What is thrown away may have to be worked out again, so collections get rarer. Too near
        // the cap, collecting again and again would only put off the refusal.
        self.saturation.collect_at = (3 * live).max(2 * self.saturation.collect_at).min(room / 2).max(live + live / 2);
        Ok(())
    }

    /// Frees the nodes that are not held, pending or in a draft.
    pub(super) fn collect(&mut self) -> Result<()> {
        (self.memo, self.images) = Default::default();
        let Workspace { fired, drafts, .. } = &mut self.saturation;
        let drafted = drafts.iter().flat_map(|draft| &draft.edges).map(|(edge, _)| edge.child);
        let live = self.forest.collect(self.held.iter().copied().chain(drafted));
        fired.retain(|(_, node), image| live[node.index()] && live[image.index()]);
        fired.shrink_to_fit();
        self.memory.resize(self.bytes() as u64, super::PURPOSE)
    }
}

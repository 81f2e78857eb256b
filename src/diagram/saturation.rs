//! Reachable states by saturation (Ciardo, Lüttgen and Siminiceanu 2001, Saturation: an efficient
//! iteration strategy for symbolic state-space generation).
//!
//! A node is saturated when it is closed under every event that touches nothing above it. Nodes
//! are saturated from the bottom up, and so is each node that firing an event makes.
//!
//! A guard that all events share would make them all begin at its first variable. So it is carried down
//! beside the nodes instead, as `stay`: what is left of it, given the values above. A node is then saturated
//! for one `stay`, and must be saturated again when an event moves it under another.

use super::Diagram;
use super::actions::Schedule;
use super::contest::Standing;
use super::forest::{Edge, Node};
use super::relation::{Relation, Scaled};
use super::tables::{Map, map_bytes};
use crate::error::Result;
use std::collections::BinaryHeap;

/// Dead nodes are often met again, so they are kept until the tables take this much.
const FIRST_COLLECTION: usize = 64 << 20;

const PAGE: usize = 16;
/// A smaller draft's memory is counted only when it is finished.
const LARGE_DRAFT: usize = 1 << 10;

pub(super) struct Workspace {
    /// By relation, node and `stay`. With the dead relation: the closures for a `stay` that still tests something.
    fired: Map<(Relation, Node, Relation), Node>,
    /// Recursion only goes down, so each level saturates one node at a time.
    drafts: Vec<Draft>,
    draft_bytes: usize,
    collect_at: usize,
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
    /// At the last level, where no edge ever changes and the queue is not used: how many have had their turn.
    fired: Option<usize>,
    accounted_bytes: usize,
}

impl Workspace {
    pub fn new(levels: usize) -> Self {
        let drafts = vec![Draft::default(); levels];
        Self { fired: Map::default(), drafts, draft_bytes: 0, collect_at: 1 << 20 }
    }

    pub fn bytes(&self) -> usize {
        map_bytes(&self.fired) + self.draft_bytes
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
        if self.fired.is_none() {
            self.queue.push((size.to_bits(), position as u32));
        }
    }

    fn next(&mut self) -> Option<usize> {
        if let Some(fired) = &mut self.fired {
            *fired += 1;
            return (*fired <= self.edges.len()).then_some(*fired - 1);
        }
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
    /// About the most values that a node has had, by level, whether it is finished or not.
    pub(super) fn widths(&self) -> Vec<usize> {
        let mut widths: Vec<_> = self.saturation.drafts.iter().map(|draft| draft.edges.capacity()).collect();
        for node in self.forest.nodes() {
            let width = &mut widths[self.forest.level(node) as usize];
            *width = self.forest.width(node).max(*width);
        }
        widths
    }

    /// Each node and draft holds only the endings of reachable states.
    pub(super) fn standing(&self, work: u64, effort: u64) -> Standing {
        let (mut states, mut extremes) = (0.0, vec![(i32::MAX, i32::MIN); self.order.len()]);
        let mut note = |level: usize, edge: &Edge| {
            let (least, greatest) = &mut extremes[self.order[level]];
            (*least, *greatest) = (edge.value.min(*least), edge.value.max(*greatest));
        };
        for node in self.forest.nodes() {
            let edges = self.forest.edges(node);
            edges.first().into_iter().chain(edges.last()).for_each(|edge| note(self.forest.level(node) as usize, edge));
            states = self.forest.size(node).max(states);
        }
        for (level, draft) in self.saturation.drafts.iter().enumerate() {
            let edges = draft.edges.iter().map(|(edge, _)| edge).inspect(|edge| note(level, edge));
            states = edges.map(|edge| self.forest.size(edge.child)).sum::<f64>().max(states);
        }
        Standing { work, effort, states, extremes }
    }

    /// The states that can be reached from `start`, which must be held.
    pub(super) fn saturate(&mut self, schedule: &Schedule, start: Node) -> Result<Node> {
        let states = self.fire_afresh(schedule, Relation::DONE, start, schedule.common)?;
        self.saturation = Workspace::new(self.order.len());
        Ok(states)
    }

    /// The saturated image of a saturated node.
    #[inline]
    fn fire(&mut self, schedule: &Schedule, relation: Relation, node: Node, stay: Relation) -> Result<Node> {
        if relation == Relation::DONE && schedule.common == Relation::DONE {
            self.forest.light_work += 1;
            return Ok(node);
        }
        self.image(schedule, relation, node, stay)
    }

    /// `fire` for any node.
    #[inline]
    fn image(&mut self, schedule: &Schedule, relation: Relation, node: Node, stay: Relation) -> Result<Node> {
        if relation == Relation::DONE && (node == Node::END || stay == Relation::DEAD) {
            return Ok(node);
        }
        match self.saturation.fired.get(&(relation, node, stay)) {
            Some(&image) => Ok(image),
            None => self.fire_afresh(schedule, relation, node, stay),
        }
    }

    fn fire_afresh(&mut self, schedule: &Schedule, relation: Relation, node: Node, stay: Relation) -> Result<Node> {
        match self.focus(relation, node).relation {
            Relation::DEAD => return Ok(Node::EMPTY),
            focused if focused != relation => return self.fire(schedule, focused, node, stay),
            _ => {}
        }
        let (level, base) = (self.forest.level(node), self.forest.pending.len());
        for position in 0..self.forest.width(node) {
            let edge = self.forest.edge(node, position);
            for step in &self.steps(relation, level, edge)? {
                let stay = self.stay_below(stay, level, step.to)?;
                let image = match relation {
                    Relation::DONE => self.image(schedule, relation, edge.child, stay)?,
                    _ => self.fire(schedule, step.next.relation, edge.child, stay)?,
                };
                self.forest.push(step.to, image);
            }
            self.tick()?;
        }
        let image = self.forest.finish_unsorted(base);
        let image = if image == Node::EMPTY { image } else { self.close(schedule, image, stay)? };
        self.saturation.fired.insert((relation, node, stay), image);
        Ok(image)
    }

    #[inline]
    fn stay_below(&mut self, stay: Relation, level: u32, value: i32) -> Result<Relation> {
        if stay == Relation::DONE || stay == Relation::DEAD {
            return Ok(stay);
        }
        let steps = self.steps(stay, level, Edge { value, child: Node::END })?;
        Ok(steps.first().map_or(Relation::DEAD, |step| step.next.relation))
    }

    /// Saturates a node whose children are saturated.
    fn close(&mut self, schedule: &Schedule, node: Node, stay: Relation) -> Result<Node> {
        let level = self.forest.level(node);
        let closure = match stay {
            _ if stay == Relation::DEAD || schedule.is_idle(level) => Some(node),
            Relation::DONE => self.forest.closure(node),
            _ => self.saturation.fired.get(&(Relation::DEAD, node, stay)).copied(),
        };
        if let Some(closure) = closure {
            return Ok(closure);
        }
        let at = level as usize;
        let draft = &mut self.saturation.drafts[at];
        draft.edges.extend(self.forest.edges(node).iter().map(|&edge| (edge, true)));
        draft.original = draft.edges.len();
        draft.fired = (at + 1 == self.order.len()).then_some(0);
        if draft.fired.is_none() {
            draft.queue.extend(draft.edges.iter().map(|(edge, _)| self.forest.size(edge.child).to_bits()).zip(0..));
        }
        let held = self.held.len();
        self.held.extend([node, node]);
        while let Some(position) = self.saturation.drafts[at].next() {
            if self.saturation.drafts[at].edges.len() >= LARGE_DRAFT {
                self.saturation.draft_bytes += self.saturation.drafts[at].account();
            }
            self.look_around()?;
            for start in schedule.starting(level, self.saturation.drafts[at].edges[position].0.value) {
                // Each event starts from what those before it have added.
                let edge = self.saturation.drafts[at].edges[position].0;
                self.held[held + 1] = edge.child;
                let start = self.relations.both(Scaled::new(stay, 1.0), start);
                if start.is_dead() {
                    continue;
                }
                for step in &self.steps(start.relation, level, edge)? {
                    let stay = self.stay_below(stay, level, step.to)?;
                    let image = self.fire(schedule, step.next.relation, edge.child, stay)?;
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
        for node in [node, closure] {
            match stay {
                Relation::DONE => self.forest.set_closure(node, closure),
                _ => drop(self.saturation.fired.insert((Relation::DEAD, node, stay), closure)),
            }
        }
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
        fired.retain(|(_, node, _), image| live[node.index()] && live[image.index()]);
        fired.shrink_to_fit();
        self.memory.resize(self.bytes() as u64, super::PURPOSE)
    }
}

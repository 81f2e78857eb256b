//! A model's states as a decision diagram with path counts.
//!
//! Each edge knows how many states lie under the edges before it, so a state's index is the sum
//! along its path. With `x` above `y`, the states (0,0), (0,1), (2,0), (2,1) take two nodes: `x`
//! has the edges 0 (offset 0) and 2 (offset 2), both to a `y` with 0 (offset 0) and 1 (offset 1).

use super::user_order::{Bucket, EDGES_PER_WORD};
use super::{Blob, SavedStates, States, StatesKind};
use crate::context::Reservation;
use crate::error::{Error, Result};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::ops::{Range, RangeInclusive};
use std::sync::Mutex;

/// What is stored. Nodes are numbered level by level, from the root to the terminal.
#[derive(Serialize, Deserialize)]
struct Outline {
    /// The variable at each level.
    order: Vec<usize>,
    /// Each node's first edge, and then the number of edges.
    starts: Vec<u32>,
    /// By edge, ascending within a node.
    values: Vec<i32>,
    children: Vec<u32>,
}

pub struct Ranking {
    outline: Outline,
    /// By variable.
    levels: Vec<usize>,
    /// Each level's first node, and then the terminal.
    level_starts: Vec<u32>,
    /// By node.
    counts: Vec<u64>,
    /// By edge.
    offsets: Vec<u64>,
    pub(super) last_bucket: Mutex<Bucket>,
    _memory: Option<Reservation>,
}

fn damaged() -> Error {
    Error::Input("the description of the states is malformed".into())
}

impl Ranking {
    pub const ROOT: u32 = 0;

    pub fn bytes_needed(nodes: usize, edges: usize) -> u64 {
        (12 * nodes + 16 * edges + 32 * edges / EDGES_PER_WORD) as u64
    }

    /// `nodes` gives the values and children of each node, level by level down to the terminal.
    pub fn new<E: Iterator<Item = (i32, u32)>>(
        order: &[usize],
        nodes: impl Iterator<Item = E>,
        memory: Reservation,
    ) -> Result<Self> {
        let (mut starts, mut edges) = (vec![0], (Vec::new(), Vec::new()));
        for node in nodes {
            edges.extend(node);
            starts.push(u32::try_from(edges.0.len()).map_err(|_| damaged())?);
        }
        let outline = Outline { order: order.to_vec(), starts, values: edges.0, children: edges.1 };
        Self::check(outline, Some(memory)).ok_or_else(damaged)
    }

    pub(super) fn load(blobs: &[Blob], count: u64, fields: usize) -> Result<Self> {
        let [blob] = blobs else { return Err(damaged()) };
        let ranking = postcard::from_bytes(&blob.to_vec()?).ok().and_then(|outline| Self::check(outline, None));
        ranking.filter(|ranking| ranking.count(Self::ROOT) == count && ranking.depth() >= fields).ok_or_else(damaged)
    }

    /// Trusts nothing in `outline`.
    fn check(outline: Outline, memory: Option<Reservation>) -> Option<Self> {
        let Outline { order, starts, values, children } = &outline;
        let mut levels = vec![usize::MAX; order.len()];
        for (level, &variable) in order.iter().enumerate() {
            *levels.get_mut(variable).filter(|slot| **slot == usize::MAX)? = level;
        }
        let terminal = starts.len().checked_sub(2)?;
        let well_formed = !order.is_empty()
            && starts[0] == 0
            && starts[..=terminal].is_sorted_by(|a, b| a < b)
            && [starts[terminal] as usize, starts[terminal + 1] as usize, children.len()] == [values.len(); 3];
        well_formed.then_some(())?;
        let (mut level_starts, mut nodes) = (vec![0], 0..1u32);
        for _ in order {
            let below =
                &children[*starts.get(nodes.start as usize)? as usize..*starts.get(nodes.end as usize)? as usize];
            (*below.iter().min()? == nodes.end).then_some(())?;
            nodes = nodes.end..below.iter().max()?.checked_add(1)?;
            level_starts.push(nodes.start);
        }
        (nodes.start as usize == terminal && nodes.len() == 1).then_some(())?;
        let (mut counts, mut offsets) = (vec![1u64; terminal + 1], vec![0; values.len()]);
        for node in (0..terminal).rev() {
            let mut edges = starts[node] as usize..starts[node + 1] as usize;
            values[edges.clone()].is_sorted_by(|a, b| a < b).then_some(())?;
            counts[node] = edges.try_fold(0u64, |offset, edge| {
                offsets[edge] = offset;
                offset.checked_add(counts[children[edge] as usize])
            })?;
        }
        Some(Self { outline, levels, level_starts, counts, offsets, last_bucket: Mutex::default(), _memory: memory })
    }

    /// The number of levels.
    pub fn depth(&self) -> usize {
        self.levels.len()
    }

    pub fn level_of(&self, variable: usize) -> usize {
        self.levels[variable]
    }

    pub(super) fn variable_at(&self, level: usize) -> usize {
        self.outline.order[level]
    }

    pub fn nodes_at(&self, level: usize) -> Range<u32> {
        self.level_starts[level]..self.level_starts[level + 1]
    }

    pub fn terminal(&self) -> u32 {
        self.level_starts[self.depth()]
    }

    /// The number of states under a node.
    #[inline]
    pub fn count(&self, node: u32) -> u64 {
        self.counts[node as usize]
    }

    #[inline]
    pub fn edges(&self, node: u32) -> Range<usize> {
        self.outline.starts[node as usize] as usize..self.outline.starts[node as usize + 1] as usize
    }

    #[inline]
    pub fn value(&self, edge: usize) -> i32 {
        self.outline.values[edge]
    }

    #[inline]
    pub fn child(&self, edge: usize) -> u32 {
        self.outline.children[edge]
    }

    #[inline]
    pub fn offset(&self, edge: usize) -> u64 {
        self.offsets[edge]
    }

    #[inline]
    pub fn edges_within(&self, node: u32, values: RangeInclusive<i32>) -> Range<usize> {
        let (start, all) = (self.edges(node).start, &self.outline.values[self.edges(node)]);
        start + all.partition_point(|it| it < values.start())..start + all.partition_point(|it| it <= values.end())
    }

    /// The node's edge with this value.
    #[inline]
    pub fn find(&self, node: u32, value: i32) -> Option<usize> {
        let edges = self.edges(node);
        let values = &self.outline.values[edges.clone()];
        // Most nodes leave out no value.
        let guess = value.abs_diff(*values.first()?) as usize;
        let position = if values.get(guess) == Some(&value) { guess } else { values.binary_search(&value).ok()? };
        Some(edges.start + position)
    }

    /// The index of a state, given by variable.
    pub fn index_of(&self, state: &[i32]) -> Option<u64> {
        let step = |(node, index), &variable: &usize| {
            self.find(node, state[variable]).map(|edge| (self.child(edge), index + self.offset(edge)))
        };
        Some(self.outline.order.iter().try_fold((Self::ROOT, 0), step)?.1)
    }

    /// The node's edges, from that under which its state number `index` lies.
    fn edges_from(&self, node: u32, index: u64) -> Range<usize> {
        let edges = self.edges(node);
        edges.start + self.offsets[edges.clone()].partition_point(|&offset| offset <= index) - 1..edges.end
    }

    /// Writes the values of these edges once for each state under them, leaving out the first
    /// `skip`, and returns how many it wrote.
    #[inline]
    fn spread(&self, edges: Range<usize>, mut skip: u64, out: &mut [f64]) -> usize {
        let mut done = 0;
        for (&value, &child) in self.outline.values[edges.clone()].iter().zip(&self.outline.children[edges]) {
            match (self.count(child) - std::mem::take(&mut skip)).min((out.len() - done) as u64) as usize {
                0 => break,
                length => {
                    out[done..done + length].fill(value.into());
                    done += length;
                }
            }
        }
        done
    }

    fn check_range(&self, first: u64, length: usize) -> Result<()> {
        if first.saturating_add(length as u64) <= self.count(Self::ROOT) { Ok(()) } else { Err(damaged()) }
    }
}

impl States for Ranking {
    fn fill(&self, field: usize, first: u64, out: &mut [f64]) -> Result<()> {
        const REMEMBERED: usize = 256;
        let level = *self.levels.get(field).ok_or_else(damaged)?;
        self.check_range(first, out.len())?;
        if out.is_empty() {
            return Ok(());
        }
        // At each level above the field's: the edges still to be taken, their node, and where it begins in `out`.
        // A node that began before `out` goes by the root's number, which is never looked up.
        let mut path = SmallVec::<[(Range<usize>, u32, usize); 32]>::new();
        let (mut edges, mut skip) = (self.edges_from(Self::ROOT, first), first);
        for _ in 0..level {
            skip -= self.offset(edges.start);
            path.push((edges.start + 1..edges.end, Self::ROOT, 0));
            edges = self.edges_from(self.child(edges.start), skip);
        }
        let mut done = self.spread(edges.clone(), skip - self.offset(edges.start), out);
        if done == out.len() {
            return Ok(());
        }
        // Where in `out` a node was written, so that it is copied when it comes again. It is noted once it
        // is whole, since the nodes of a long path below it would take its slot.
        let mut written = [(Self::ROOT, 0); REMEMBERED];
        while let Some((edges, parent, start)) = path.last_mut().filter(|_| done < out.len()) {
            let Some(node) = edges.next().map(|edge| self.child(edge)) else {
                written[*parent as usize % REMEMBERED] = (*parent, *start);
                path.pop();
                continue;
            };
            let slot = &mut written[node as usize % REMEMBERED];
            if slot.0 == node {
                let length = self.count(node).min((out.len() - done) as u64) as usize;
                out.copy_within(slot.1..slot.1 + length, done);
                done += length;
            } else if path.len() == level {
                *slot = (node, done);
                done += self.spread(self.edges(node), 0, &mut out[done..]);
            } else {
                path.push((self.edges(node), node, done));
            }
        }
        Ok(())
    }

    fn row(&self, mut state: u64) -> Option<Vec<i32>> {
        self.check_range(state, 1).ok()?;
        let (mut row, mut node) = (vec![0; self.depth()], Self::ROOT);
        for &variable in &self.outline.order {
            let edge = self.edges_from(node, state).start;
            (row[variable], node, state) = (self.value(edge), self.child(edge), state - self.offset(edge));
        }
        Some(row)
    }

    fn in_user_order(&self, first: u64, out: &mut [u64]) -> Result<()> {
        self.check_range(first, out.len())?;
        if self.levels.is_sorted() {
            out.iter_mut().zip(first..).for_each(|(out, index)| *out = index);
        } else {
            self.in_declared_order(first, out);
        }
        Ok(())
    }

    fn save(&self) -> Result<SavedStates> {
        let bytes = postcard::to_stdvec(&self.outline).map_err(|_| damaged())?;
        Ok(SavedStates { kind: StatesKind::Ranking, blobs: vec![bytes.into()] })
    }
}

//! Describes the whole matrix in about the space of the diagram.
//!
//! The transitions that a relation makes from the states under one node to those under another
//! form a block, which is the same wherever those nodes occur. Once an event has nothing left to
//! do and both sides have reached the same node, the block is one diagonal run.

use super::source::{Entry, Pattern, STRETCH, Source};
use crate::context::Context;
use crate::diagram::{Diagram, Map, Node, Reachable, Relation, Scaled, Schedule, map_bytes};
use crate::error::{Error, Result};
use crate::states::Ranking;
use crate::store::MAX_TILE;
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;

const PURPOSE: &str = "the description of the matrix";
/// A pattern takes in those that it is made of, if it then has no more entries than this.
const FLATTENED: usize = 48;

/// Where the transitions of a block lead.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Target {
    Under(u32),
    /// For exit rates: anywhere but the state itself. So far, no value has changed.
    Elsewhere,
    /// For exit rates, once a value has changed.
    Anywhere,
}

struct Builder<'a> {
    diagram: &'a mut Diagram,
    schedule: Schedule,
    ranking: &'a Ranking,
    /// The diagram's node for each of the ranking's.
    nodes: &'a [Node],
    known: Map<(Scaled, u32, Target), u32>,
    /// The entries of patterns under construction, innermost last.
    pending: Vec<Entry>,
    /// The patterns, by their entries. Where a rate reads many variables, most blocks repeat.
    distinct: HashTable<(u32, u32)>,
    source: Source,
}

pub fn build(context: &Context, reachable: &mut Reachable, ranking: &Ranking, nodes: &[Node]) -> Result<Source> {
    let source = Source {
        patterns: vec![Pattern::default()],
        entries: Vec::new(),
        reaches: Vec::new(),
        transitions: 0,
        exits: 0,
        memory: context.memory.reserve(0, PURPOSE)?,
    };
    let diagram = &mut reachable.diagram;
    let schedule = diagram.schedule(true);
    let (known, pending, distinct) = Default::default();
    let mut builder = Builder { diagram, schedule, ranking, nodes, known, pending, distinct, source };
    builder.source.transitions = builder.whole(Target::Under)?;
    builder.known.clear();
    builder.source.exits = builder.whole(|_| Target::Elsewhere)?;
    (builder.pending, builder.known, builder.distinct) = Default::default();
    builder.account()?;
    Ok(builder.source)
}

impl Builder<'_> {
    /// From the bottom up, makes each node's pattern of the events that touch nothing above it.
    fn whole(&mut self, target: fn(u32) -> Target) -> Result<usize> {
        let ranking = self.ranking;
        let mut own = vec![0; ranking.terminal() as usize + 1];
        let mut starts = Vec::new();
        for level in (0..ranking.depth()).rev() {
            for node in ranking.nodes_at(level) {
                for edge in ranking.edges(node) {
                    let (child, offset) = (ranking.child(edge), ranking.offset(edge));
                    self.place(own[child as usize], offset, offset, ranking.count(child));
                    starts.clear();
                    starts.extend(self.schedule.starting(level as u32, ranking.value(edge)));
                    for &start in &starts {
                        self.follow(start, level as u32, node, edge, target(node))?;
                    }
                }
                own[node as usize] = self.finish(0)?;
            }
        }
        Ok(own[Ranking::ROOT as usize] as usize)
    }

    /// Adds the transitions from the states under one edge of `node`.
    fn follow(&mut self, relation: Scaled, level: u32, node: u32, edge: usize, target: Target) -> Result<()> {
        let ranking = self.ranking;
        let (child, row) = (ranking.child(edge), ranking.offset(edge));
        let known_edge = self.diagram.forest.edge(self.nodes[node as usize], edge - ranking.edges(node).start);
        for step in &self.diagram.steps(relation.relation, level, known_edge)? {
            let (column, length, target) = match target {
                Target::Under(target) => {
                    // A step to a value that is not there would fail a test further down.
                    let Some(edge) = ranking.find(target, step.to) else { continue };
                    (ranking.offset(edge), ranking.count(ranking.child(edge)), Target::Under(ranking.child(edge)))
                }
                Target::Elsewhere if step.to == known_edge.value => (row, ranking.count(child), Target::Elsewhere),
                _ => (row, ranking.count(child), Target::Anywhere),
            };
            let next = step.next.times(relation.rate());
            match (next.relation, target) {
                (Relation::DONE, Target::Elsewhere) => {}
                (Relation::DONE, _) if target == Target::Anywhere || target == Target::Under(child) => {
                    self.pending.push(Entry { row, column, length, content: usable(next.rate())? });
                }
                _ => {
                    let pattern = self.block(next, level + 1, child, target)?;
                    self.place(pattern, row, column, length);
                }
            }
        }
        if self.pending.len() + STRETCH > self.pending.capacity() {
            self.pending.reserve(2 * STRETCH);
            self.account()?;
        }
        self.diagram.tick()
    }

    fn block(&mut self, relation: Scaled, level: u32, node: u32, target: Target) -> Result<u32> {
        if let Some(&pattern) = self.known.get(&(relation, node, target)) {
            return Ok(pattern);
        }
        let base = self.pending.len();
        for edge in self.ranking.edges(node) {
            self.follow(relation, level, node, edge, target)?;
        }
        let pattern = self.finish(base)?;
        self.known.insert((relation, node, target), pattern);
        Ok(pattern)
    }

    fn place(&mut self, pattern: u32, row: u64, column: u64, length: u64) {
        match self.source.entries(pattern as usize) {
            [] => {}
            [only] => self.pending.push(Entry { row: row + only.row, column: column + only.column, ..*only }),
            _ => self.pending.push(Entry { row, column, length, content: -f64::from(pattern) }),
        }
    }

    /// Makes a pattern of the pending entries from `base` on.
    fn finish(&mut self, base: usize) -> Result<u32> {
        let Self { pending, distinct, source, .. } = self;
        if pending.len() == base {
            return Ok(0);
        }
        let parts = |entry: &Entry| entry.pattern().map_or(1, |pattern| source.entries(pattern).len());
        if pending.len() > base + 1 && pending[base..].iter().map(parts).sum::<usize>() <= FLATTENED {
            for position in base..pending.len() {
                let outer = pending[position];
                let Some(pattern) = outer.pattern() else { continue };
                let moved =
                    |inner: &Entry| Entry { row: outer.row + inner.row, column: outer.column + inner.column, ..*inner };
                pending.extend(source.entries(pattern).iter().map(moved));
                pending.swap_remove(position);
            }
        }
        join_runs(pending, base);
        let entries = &mut pending[base..];
        entries.sort_unstable_by_key(|entry| entry.column);
        let hash = FxBuildHasher.hash_one(bytemuck::cast_slice::<_, u64>(entries)) as u32;
        let is_same = |&(other, number): &(u32, u32)| other == hash && source.entries(number as usize) == entries;
        if let Some(&(_, number)) = distinct.find(FxBuildHasher.hash_one(hash), is_same) {
            pending.truncate(base);
            return Ok(number);
        }
        let number = u32::try_from(source.patterns.len()).map_err(|_| too_intricate())?;
        distinct.insert_unique(FxBuildHasher.hash_one(hash), (hash, number), |item| FxBuildHasher.hash_one(item.0));
        let count = u32::try_from(entries.len()).map_err(|_| too_intricate())?;
        let is_flat = entries.iter().all(|entry| entry.pattern().is_none());
        source.patterns.push(Pattern { start: source.entries.len(), count, is_flat, reaches: source.reaches.len() });
        source.reaches.extend(entries.chunks_exact(STRETCH).scan(0, |reach, stretch| {
            *reach = stretch.iter().map(Entry::end).fold(*reach, u64::max);
            Some(*reach)
        }));
        self.account()?;
        self.source.entries.extend(self.pending.drain(base..));
        Ok(number)
    }

    /// Reserves ahead, in steps large enough that few calls have anything to do.
    fn account(&mut self) -> Result<()> {
        let Source { patterns, entries, reaches, memory, .. } = &mut self.source;
        let entries = entries.len() + self.pending.len() + self.pending.capacity();
        let lists = size_of_val(&patterns[..]) + size_of_val(&reaches[..]) + entries * size_of::<Entry>();
        memory.resize(
            (lists + map_bytes(&self.known) + 3 * self.distinct.allocation_size()).next_multiple_of(1 << 16) as u64,
            PURPOSE,
        )
    }
}

/// Joins the runs from `base` on that continue each other. No tile has use for a longer run than
/// its width, and longer ones would defeat the search by reach.
fn join_runs(entries: &mut Vec<Entry>, base: usize) {
    let diagonal = |entry: &Entry| (entry.row.wrapping_sub(entry.column), entry.content.to_bits());
    entries[base..].sort_unstable_by_key(|entry| (diagonal(entry), entry.column));
    let mut last = base;
    for position in base + 1..entries.len() {
        let (before, entry) = (entries[last], entries[position]);
        let continues = before.end() == entry.column && diagonal(&before) == diagonal(&entry);
        if continues && entry.pattern().is_none() && before.length + entry.length <= MAX_TILE {
            entries[last].length += entry.length;
        } else {
            last += 1;
            entries[last] = entry;
        }
    }
    entries.truncate(last + 1);
}

/// Each factor's rate is positive and finite, but their product may not be.
fn usable(rate: f64) -> Result<f64> {
    if rate > 0.0 && rate.is_finite() {
        return Ok(rate);
    }
    let size = if rate == 0.0 { "small" } else { "large" };
    Err(Error::Input(format!("the rates of synchronised commands multiply to a rate too {size} for a double")))
}

fn too_intricate() -> Error {
    Error::Resources("the matrix has too many different blocks to describe".into())
}

//! Describes the whole matrix in about the space of the diagram.
//!
//! The transitions that a relation makes from the states under one node to those under another
//! form a block, which is the same wherever those nodes occur. Once an event has nothing left to
//! do and both sides have reached the same node, the block is one diagonal run.

use super::source::{Entry, Part, Pattern, STRETCH, Source};
use crate::context::Context;
use crate::diagram::{Diagram, Map, Node, Reachable, Relation, Scaled, Schedule, map_bytes};
use crate::error::{Error, Result};
use crate::expr::Program;
use crate::model::usable;
use crate::states::Ranking;
use crate::store::MAX_TILE;
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

const PURPOSE: &str = "the description of the matrix";
/// A pattern takes in those that it is made of, if it then has no more entries than this.
const FLATTENED: usize = 48;
/// How many of the latest entries a new run may join.
const RECENT: usize = 4;
/// Blocks are remembered at least once in this many levels.
const UNREMEMBERED_LEVELS: u32 = 8;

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
    ranking: &'a Ranking,
    /// The diagram's node for each of the ranking's.
    nodes: &'a [Node],
    known: Map<(Scaled, u32, Target), u32>,
    /// The entries of patterns under construction, innermost last.
    pending: Vec<Entry>,
    /// Where those of the innermost begin.
    base: usize,
    /// The patterns, by their entries. Different relations often make the same block.
    distinct: HashTable<(u32, u32)>,
    /// By pattern, about how many runs it stands for.
    runs: Vec<f32>,
    source: Source,
}

pub fn build(context: &Context, reachable: &mut Reachable, ranking: &Arc<Ranking>, nodes: &[Node]) -> Result<Source> {
    let source = Source {
        patterns: vec![Pattern::default()],
        entries: Vec::new(),
        reaches: Vec::new(),
        parts: Vec::new(),
        rates: Program::default(),
        runs: 0.0,
        ranking: ranking.clone(),
        context: context.clone(),
        memory: context.memory.reserve(0, PURPOSE)?,
    };
    let diagram = &mut reachable.diagram;
    let batches = diagram.batches(reachable.states)?;
    let (known, pending, distinct) = Default::default();
    let mut builder = Builder { diagram, ranking, nodes, known, pending, base: 0, distinct, runs: vec![0.0], source };
    let mut rates = Vec::new();
    for batch in batches {
        let schedule = builder.diagram.schedule_batch(&batch);
        let transitions = builder.whole(&schedule, Target::Under)?;
        let exits = builder.whole(&schedule, |_| Target::Elsewhere)?;
        builder.source.parts.push(Part { transitions, exits, rate: batch.rate.is_some().then_some(rates.len()) });
        builder.source.runs += builder.runs[transitions];
        rates.extend(batch.rate);
    }
    builder.source.rates = Program::of_all(rates);
    (builder.pending, builder.known, builder.distinct) = Default::default();
    builder.account()?;
    Ok(builder.source)
}

impl Builder<'_> {
    /// From the bottom up, makes each node's pattern of the events that touch nothing above it.
    fn whole(&mut self, schedule: &Schedule, target: fn(u32) -> Target) -> Result<usize> {
        self.known.clear();
        let ranking = self.ranking;
        let mut own = vec![0; ranking.terminal() as usize + 1];
        for level in (0..ranking.depth()).rev().skip_while(|&level| schedule.is_idle(level as u32)) {
            for node in ranking.nodes_at(level) {
                for edge in ranking.edges(node) {
                    let (child, offset) = (ranking.child(edge), ranking.offset(edge));
                    self.place(own[child as usize], offset, offset, ranking.count(child));
                    for start in schedule.at_one_value(level as u32, ranking.value(edge)) {
                        self.follow(start, level as u32, (node, edge), target(node), (0, 0))?;
                    }
                }
                for (values, start) in schedule.at_many_values(level as u32) {
                    self.follow_all(start, level as u32, (node, ranking.edges_within(node, values)), target(node))?;
                }
                own[node as usize] = self.finish()?;
            }
        }
        Ok(own[Ranking::ROOT as usize] as usize)
    }

    /// `follow` for these edges of a node at the corner of its block.
    fn follow_all(
        &mut self,
        relation: Scaled,
        level: u32,
        (node, mut edges): (u32, Range<usize>),
        target: Target,
    ) -> Result<()> {
        while !edges.is_empty() {
            let (taken, run) = self.run_across(relation, edges.clone(), target).unwrap_or_default();
            match taken {
                0 => self.follow(relation, level, (node, edges.start), target, (0, 0))?,
                _ => self.add_run(Entry { content: usable(run.content)?, ..run }),
            }
            edges.start += taken.max(1);
        }
        Ok(())
    }

    /// The one run that a relation makes from the first few of these edges, with their number, if it only shifts them.
    #[inline]
    fn run_across(&self, relation: Scaled, edges: Range<usize>, target: Target) -> Option<(usize, Entry)> {
        let (ranking, first) = (self.ranking, edges.start);
        let (last, shift, rate) = self.diagram.shift_from(relation.relation, ranking.value(first))?;
        let images = match target {
            Target::Under(node) => {
                ranking.find(node, ranking.value(first).wrapping_add(shift))?..ranking.edges(node).end
            }
            Target::Elsewhere if shift == 0 => return None,
            _ => edges.clone(),
        };
        let (row, column) = (ranking.offset(first), ranking.offset(images.start));
        let (shift, mut taken, mut length) = (if let Target::Under(_) = target { shift } else { 0 }, 0, 0);
        for (edge, image) in edges.zip(images) {
            let (value, child) = (ranking.value(edge), ranking.child(edge));
            let matches = (ranking.value(image), ranking.child(image)) == (value.wrapping_add(shift), child);
            if !matches || value > last || length + ranking.count(child) > MAX_TILE {
                break;
            }
            (taken, length) = (taken + 1, length + ranking.count(child));
        }
        Some((taken, Entry { row, column, length, content: relation.rate() * rate }))
    }

    /// Adds the transitions from the states under one edge of `node`, whose block has this row and column.
    fn follow(
        &mut self,
        relation: Scaled,
        level: u32,
        (node, edge): (u32, usize),
        target: Target,
        corner: (u64, u64),
    ) -> Result<()> {
        let ranking = self.ranking;
        let (child, row) = (ranking.child(edge), corner.0 + ranking.offset(edge));
        let known_edge = self.diagram.forest.edge(self.nodes[node as usize], edge - ranking.edges(node).start);
        for step in &self.diagram.steps(relation.relation, level, known_edge)? {
            let (column, length, target) = match target {
                Target::Under(target) => {
                    // A step to a value that is not there would fail a test further down.
                    let Some(edge) = ranking.find(target, step.to) else { continue };
                    let child = ranking.child(edge);
                    (corner.1 + ranking.offset(edge), ranking.count(child), Target::Under(child))
                }
                Target::Elsewhere if step.to == known_edge.value => (row, ranking.count(child), Target::Elsewhere),
                _ => (row, ranking.count(child), Target::Anywhere),
            };
            let next = self.diagram.focus(step.next.relation, known_edge.child);
            let next = next.times(step.next.rate()).times(relation.rate());
            match (next.relation, target) {
                (Relation::DEAD, _) | (Relation::DONE, Target::Elsewhere) => {}
                (Relation::DONE, _) if target == Target::Anywhere || target == Target::Under(child) => {
                    self.add_run(Entry { row, column, length, content: usable(next.rate())? });
                }
                // Where one variable fixes the next, a block is seldom met again, and not worth remembering.
                _ if ranking.edges(child).len() == 1 && level % UNREMEMBERED_LEVELS != UNREMEMBERED_LEVELS - 1 => {
                    self.follow(next, level + 1, (child, ranking.edges(child).start), target, (row, column))?;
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
        let outer = std::mem::replace(&mut self.base, self.pending.len());
        self.follow_all(relation, level, (node, self.ranking.edges(node)), target)?;
        let pattern = self.finish()?;
        self.base = outer;
        self.known.insert((relation, node, target), pattern);
        Ok(pattern)
    }

    fn place(&mut self, pattern: u32, row: u64, column: u64, length: u64) {
        match self.source.entries(pattern as usize) {
            [] => {}
            &[only] => self.add_run(Entry { row: row + only.row, column: column + only.column, ..only }),
            _ => self.pending.push(Entry { row, column, length, content: -f64::from(pattern) }),
        }
    }

    /// Most runs continue one of the last few, and joining those at once keeps the list short.
    #[inline]
    fn add_run(&mut self, run: Entry) {
        if !self.pending[self.base..].iter_mut().rev().take(RECENT).any(|before| before.absorbs(&run)) {
            self.pending.push(run);
        }
    }

    /// Makes a pattern of the innermost pending entries.
    fn finish(&mut self) -> Result<u32> {
        let &mut Self { ref mut pending, ref mut distinct, ref mut runs, ref mut source, base, .. } = self;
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
        // Sorting them and giving them fresh memory takes far longer than finding them did.
        self.diagram.forest.work += 3 * (pending.len() - base) as u64;
        join_runs(pending, base);
        let entries = &mut pending[base..];
        entries.sort_unstable_by_key(|entry| (entry.column, entry.row, entry.content.to_bits()));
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
        runs.push(
            entries.iter().map(|entry| entry.pattern().map_or(1.0, |pattern| f64::from(runs[pattern]))).sum::<f64>()
                as f32,
        );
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
        let lists = size_of_val(&patterns[..])
            + size_of_val(&self.runs[..])
            + size_of_val(&reaches[..])
            + entries * size_of::<Entry>();
        memory.resize(
            (lists + map_bytes(&self.known) + 3 * self.distinct.allocation_size()).next_multiple_of(1 << 16) as u64,
            PURPOSE,
        )
    }
}

/// Joins the runs from `base` on that continue each other.
fn join_runs(entries: &mut Vec<Entry>, base: usize) {
    let order =
        |entry: &Entry| (entry.pattern().is_none()).then(|| (entry.diagonal(), entry.content.to_bits(), entry.column));
    entries[base..].sort_unstable_by_key(order);
    let mut last = base;
    for position in base + 1..entries.len() {
        let entry = entries[position];
        if !entries[last].absorbs(&entry) {
            last += 1;
            entries[last] = entry;
        }
    }
    entries.truncate(last + 1);
}

fn too_intricate() -> Error {
    Error::Resources("the matrix has too many different blocks to describe".into())
}

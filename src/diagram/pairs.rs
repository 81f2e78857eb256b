//! Counts the ordered pairs of different states that have a transition.
//!
//! Two events may join the same pair, so all go down together: each way of writing a successor
//! carries the set of relations that can still complete it, and counts once.

use super::Diagram;
use super::actions::Schedule;
use super::forest::Node;
use super::relation::Relation;
use super::tables::{Map, map_bytes};
use crate::error::Result;
use num_bigint::BigUint;
use smallvec::SmallVec;

#[derive(Clone, PartialEq, Eq, Hash)]
struct Question {
    node: Node,
    /// Ascending.
    relations: SmallVec<[Relation; 4]>,
    /// Whether the successor already differs from the state.
    moved: bool,
}

#[derive(Default)]
struct Answers {
    counts: Map<Question, BigUint>,
    heap_bytes: usize,
}

impl Diagram {
    pub(super) fn count_pairs(&mut self, schedule: &Schedule, set: Node) -> Result<BigUint> {
        let question = Question { node: set, relations: SmallVec::new(), moved: false };
        let mut total = BigUint::ZERO;
        self.add_pairs(schedule, question, &mut Answers::default(), &mut total)?;
        self.borrowed_bytes = 0;
        Ok(total)
    }

    fn add_pairs(
        &mut self,
        schedule: &Schedule,
        asked: Question,
        known: &mut Answers,
        sum: &mut BigUint,
    ) -> Result<()> {
        if let Some(count) = known.counts.get(&asked) {
            *sum += count;
            return Ok(());
        }
        let (level, mut count, mut ways) = (self.forest.level(asked.node), BigUint::ZERO, Vec::new());
        let mut completed = 0u64;
        for position in 0..self.forest.width(asked.node) {
            let edge = self.forest.edge(asked.node, position);
            ways.clear();
            let fresh = schedule.starting(level, edge.value).map(|start| start.relation).take_while(|_| !asked.moved);
            for relation in asked.relations.iter().copied().chain(fresh) {
                ways.extend(self.steps(relation, level, edge)?.iter().map(|step| (step.to, step.next.relation)));
            }
            if !asked.moved {
                // Events further down keep this value.
                ways.push((edge.value, Relation::DONE));
            }
            ways.sort_unstable();
            ways.dedup();
            for same in ways.chunk_by(|a, b| a.0 == b.0) {
                let moved = asked.moved || same[0].0 != edge.value;
                if edge.child == Node::END {
                    completed += u64::from(moved);
                    continue;
                }
                let mut relations: SmallVec<_> =
                    same.iter().map(|way| self.focus(way.1, edge.child).relation).collect();
                relations.retain(|relation| *relation != Relation::DEAD);
                if relations.is_empty() {
                    continue;
                }
                relations.sort_unstable();
                relations.dedup();
                self.add_pairs(schedule, Question { node: edge.child, relations, moved }, known, &mut count)?;
            }
            self.tick()?;
        }
        count += completed;
        *sum += &count;
        known.heap_bytes += 48 + count.bits() as usize / 8 + size_of_val(&asked.relations[..]);
        known.counts.insert(asked, count);
        self.borrowed_bytes = map_bytes(&known.counts) + known.heap_bytes;
        Ok(())
    }
}

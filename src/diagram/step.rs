//! Takes a relation one level down.
//!
//! A new value may depend on variables further down. The step then looks ahead in the set that it
//! is applied to, makes each guess that can come true, and leaves the guess to be checked.

use super::Diagram;
use super::forest::{Edge, Forest, Node};
use super::opaque::Path;
use super::relation::{Relation, Relations, Scaled, Shape};
use super::stride::Strides;
use super::tables::{Map, map_bytes};
use super::term::{Domain, NO_LEVEL, Term};
use crate::error::Result;
use crate::expr::Binary;
use smallvec::{SmallVec, smallvec};
use std::sync::Arc;

/// Steps are quick to redo, so only about this many are remembered.
const REMEMBERED: usize = 1 << 17;

/// The value written at a level, and what is left of the relation.
#[derive(Clone, Copy, Debug)]
pub struct Step {
    pub to: i32,
    pub next: Scaled,
}

/// Each has its own `to`.
pub type Steps = SmallVec<[Step; 1]>;

#[derive(Default)]
pub(super) struct Memo {
    /// Holds `None` for steps that look ahead.
    steps: Map<(Relation, i32), Option<Steps>>,
    guesses: Map<(Relation, i32, Node), Steps>,
    step_count: usize,
    values: Map<(Term, Node), Arc<[i32]>>,
    writes: Map<(Path, Term, Node), Arc<[Path]>>,
    list_bytes: usize,
    pub strides: Strides,
    looked_ahead: bool,
}

impl Memo {
    pub fn bytes(&self) -> usize {
        let steps = map_bytes(&self.steps) + map_bytes(&self.guesses) + self.step_count * size_of::<Step>();
        steps + map_bytes(&self.values) + map_bytes(&self.writes) + self.list_bytes
    }

    fn list<T: Ord>(&mut self, mut items: Vec<T>) -> Arc<[T]> {
        items.sort_unstable();
        items.dedup();
        self.list_bytes += 32 + size_of_val(&items[..]);
        items.into()
    }
}

#[inline]
pub(super) fn only(to: i32, next: Scaled) -> Steps {
    if next.is_dead() { Steps::new() } else { smallvec![Step { to, next }] }
}

impl Diagram {
    /// The ways on from an edge of a node at `level`.
    #[inline]
    pub fn steps(&mut self, relation: Relation, level: u32, edge: Edge) -> Result<Steps> {
        self.forest.work += 1;
        if self.relations.top(relation) > level {
            return Ok(smallvec![Step { to: edge.value, next: Scaled::new(relation, 1.0) }]);
        }
        if let Some(steps) = self.memo.strides.steps(relation, edge.value) {
            return Ok(steps);
        }
        let known = match self.memo.steps.get(&(relation, edge.value)) {
            Some(None) => self.memo.guesses.get(&(relation, edge.value, edge.child)),
            known => known.and_then(Option::as_ref),
        };
        match known {
            Some(steps) => Ok(Steps::from_slice(steps)),
            None => self.learn(relation, level, edge),
        }
    }

    #[inline(never)]
    fn learn(&mut self, relation: Relation, level: u32, edge: Edge) -> Result<Steps> {
        self.seek_stride(relation, level, edge.value);
        self.memo.looked_ahead = false;
        let steps = self.derive(relation, level, edge)?;
        let memo = &mut self.memo;
        if memo.steps.len() + memo.guesses.len() > REMEMBERED || memo.step_count > 8 * REMEMBERED {
            memo.steps.clear();
            memo.guesses.clear();
            memo.step_count = 0;
        }
        memo.step_count += if steps.spilled() { steps.len() } else { 0 };
        if memo.looked_ahead {
            memo.guesses.insert((relation, edge.value, edge.child), steps.clone());
        }
        memo.steps.insert((relation, edge.value), (!memo.looked_ahead).then(|| steps.clone()));
        Ok(steps)
    }

    fn derive(&mut self, relation: Relation, level: u32, edge: Edge) -> Result<Steps> {
        self.forest.work += 1;
        Ok(match self.relations.shape(relation) {
            _ if self.relations.top(relation) > level => only(edge.value, Scaled::new(relation, 1.0)),
            Shape::Assign(variable, new) if variable.level == level => self.derive_assignment(variable, new, edge)?,
            Shape::Both(a, b) => {
                let left = self.derive(a, level, edge)?;
                let right = if left.is_empty() { Steps::new() } else { self.derive(b, level, edge)? };
                let mut steps = Steps::new();
                for a in &left {
                    for b in &right {
                        // At most one of them writes this level.
                        let to = if a.to == edge.value { b.to } else { a.to };
                        steps.extend(only(to, self.relations.both(a.next, b.next)));
                    }
                }
                steps
            }
            Shape::Either(a, b) => {
                let mut steps = Steps::new();
                for choice in [a, b] {
                    let scale = |step: Step| Step { next: step.next.times(choice.rate()), ..step };
                    steps.extend(self.derive(choice.relation, level, edge)?.into_iter().map(scale));
                }
                merge(&mut self.relations, steps)
            }
            Shape::Opaque { read, written, guard } => self.derive_opaque(read, written, guard, level, edge)?,
            _ => only(edge.value, self.relations.settle(relation, level, edge.value)),
        })
    }

    fn derive_assignment(&mut self, variable: Domain, new: Term, edge: Edge) -> Result<Steps> {
        let new = self.relations.terms.bind(new, variable.level, edge.value);
        let write = |new: Term, next| match new.value() {
            Some(to) if to >= variable.low.into() && to <= variable.high.into() => only(to as i32, next),
            _ => Steps::new(),
        };
        if !new.is_open() {
            return Ok(write(new, Scaled::DONE));
        }
        self.memo.looked_ahead = true;
        let mut steps = Steps::new();
        let level = self.relations.terms.top(new);
        if level == self.relations.terms.bottom(new) {
            // Guessing the one variable, and not the result, settles the event's other uses of it.
            let source = self.relations.terms.variable(Domain { level, low: i32::MIN, high: i32::MAX });
            for &guess in self.values(source, edge.child)?.iter() {
                steps.extend(write(self.relations.terms.bind(new, level, guess), self.relations.pin(level, guess)));
            }
        } else {
            for guess in self.values(new, edge.child)?.iter().map(|&guess| Term::of(guess.into())) {
                let check = self.relations.terms.binary(Binary::Equal, new, guess);
                steps.extend(write(guess, self.relations.test(check)));
            }
        }
        Ok(merge(&mut self.relations, steps))
    }

    /// The values that an integer term takes over a set.
    fn values(&mut self, term: Term, node: Node) -> Result<Arc<[i32]>> {
        if let Some(values) = self.memo.values.get(&(term, node)) {
            return Ok(values.clone());
        }
        let (level, mut values) = (self.forest.level(node), Vec::new());
        for position in 0..self.forest.width(node) {
            let edge = self.forest.edge(node, position);
            match self.relations.terms.bind(term, level, edge.value) {
                rest @ Term::Open(_) => gather(&mut values, &self.values(rest, edge.child)?, &mut self.forest),
                known => values.extend(known.value().map(|value| value as i32)),
            }
        }
        let values = self.memo.list(values);
        self.memo.values.insert((term, node), values.clone());
        self.tick()?;
        Ok(values)
    }

    fn derive_opaque(&mut self, read: Path, written: Path, guard: Term, level: u32, edge: Edge) -> Result<Steps> {
        let (read, guard) = self.read_on(read, guard, level, edge.value);
        if self.relations.terms.opaque.next_level(written) != level {
            return Ok(only(edge.value, self.relations.opaque(read, written, guard)));
        }
        self.memo.looked_ahead = true;
        let mut steps = Steps::new();
        for &guess in self.writes(read, guard, edge.child)?.iter() {
            if let Some((_, to)) = self.relations.terms.opaque.split_last(guess).filter(|split| split.0 == written) {
                steps.extend(only(to, self.relations.opaque(read, guess, guard)));
            }
        }
        Ok(steps)
    }

    fn read_on(&mut self, read: Path, guard: Term, level: u32, value: i32) -> (Path, Term) {
        let terms = &mut self.relations.terms;
        let guard = terms.bind(guard, level, value);
        let reads = guard != Term::FALSE && terms.opaque.next_level(read) == level;
        (if reads { terms.opaque.extend(read, value) } else { read }, guard)
    }

    /// What a factor that has read `read` can write above `node`, as it reads on in there.
    fn writes(&mut self, read: Path, guard: Term, node: Node) -> Result<Arc<[Path]>> {
        if guard == Term::FALSE {
            return Ok(Arc::default());
        }
        if let Some(writes) = self.memo.writes.get(&(read, guard, node)) {
            return Ok(writes.clone());
        }
        let (level, mut writes) = (self.forest.level(node), Vec::new());
        if self.relations.terms.opaque.next_level(read) == NO_LEVEL {
            writes.extend(self.relations.terms.opaque.moves(read).iter().map(|&(_, written)| written));
        } else {
            for position in 0..self.forest.width(node) {
                let edge = self.forest.edge(node, position);
                let (read, guard) = self.read_on(read, guard, level, edge.value);
                gather(&mut writes, &self.writes(read, guard, edge.child)?, &mut self.forest);
            }
        }
        writes.iter_mut().for_each(|written| *written = self.relations.terms.opaque.above(*written, level));
        let writes = self.memo.list(writes);
        self.memo.writes.insert((read, guard, node), writes.clone());
        self.tick()?;
        Ok(writes)
    }
}

/// Adds to a list, which drops its repeats before it grows.
fn gather<T: Ord + Copy>(list: &mut Vec<T>, more: &[T], forest: &mut Forest) {
    if list.len() + more.len() > list.capacity() {
        list.sort_unstable();
        list.dedup();
        list.reserve(list.len() + more.len());
    }
    list.extend_from_slice(more);
    forest.work += 4 + more.len() as u64;
}

/// Joins the steps that write the same value.
fn merge(relations: &mut Relations, mut steps: Steps) -> Steps {
    steps.sort_by_key(|step| step.to);
    let join = |same: &[Step]| {
        let choices: SmallVec<[Scaled; 2]> = same.iter().map(|step| step.next).collect();
        Step { to: same[0].to, next: relations.any(&choices) }
    };
    steps.chunk_by(|a, b| a.to == b.to).map(join).collect()
}

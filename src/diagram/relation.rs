//! What an event has yet to check and do, part of the way down a state.
//!
//! A relation is an automaton that reads a state from the top level down and writes a successor.
//! Its states are made only as reachable values call for them.

use super::opaque::Path;
use super::tables::Interner;
use super::term::{Domain, NO_LEVEL, Term, Terms};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Relation(u32);

impl Relation {
    pub const DEAD: Self = Self(0);
    /// Nothing is left to check, and the remaining variables keep their values.
    pub const DONE: Self = Self(1);

    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A relation whose rates are all multiplied by a number.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Scaled {
    pub relation: Relation,
    rate_bits: u64,
}

impl Scaled {
    pub const DEAD: Self = Self::new(Relation::DEAD, 1.0);
    pub const DONE: Self = Self::new(Relation::DONE, 1.0);

    pub const fn new(relation: Relation, rate: f64) -> Self {
        Self { relation, rate_bits: rate.to_bits() }
    }

    pub fn rate(self) -> f64 {
        f64::from_bits(self.rate_bits)
    }

    pub fn times(self, rate: f64) -> Self {
        Self::new(self.relation, rate * self.rate())
    }

    pub fn is_dead(self) -> bool {
        self.relation == Relation::DEAD
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shape {
    Dead,
    Done,
    Test(Term),
    /// A test that the variable at a level has a value, which the rest of the relation may assume.
    Pin(u32, i32),
    /// Multiplies the rate by a term, which must be positive.
    Weigh(Term),
    /// Gives a variable a new value, which must lie in its domain.
    Assign(Domain, Term),
    Both(Relation, Relation),
    Either(Scaled, Scaled),
    /// A factor with no rules. It is only asked about states in which `guard` holds.
    Opaque {
        read: Path,
        written: Path,
        guard: Term,
    },
}

pub struct Relations {
    shapes: Interner<Shape, u32>,
    pub terms: Terms,
    /// Without rates, more relations are equal.
    pub(super) keeps_rates: bool,
}

impl Relations {
    pub fn new(terms: Terms, keeps_rates: bool) -> Self {
        let mut shapes = Interner::default();
        shapes.intern(Shape::Dead, NO_LEVEL);
        shapes.intern(Shape::Done, NO_LEVEL);
        Self { shapes, terms, keeps_rates }
    }

    pub fn bytes(&self) -> usize {
        self.shapes.bytes() + self.terms.bytes()
    }

    pub(super) fn shape(&self, relation: Relation) -> Shape {
        *self.shapes.key(relation.0)
    }

    /// The first level that a relation reads or writes.
    pub fn top(&self, relation: Relation) -> u32 {
        *self.shapes.facts(relation.0)
    }

    fn make(&mut self, shape: Shape, top: u32) -> Scaled {
        Scaled::new(Relation(self.shapes.intern(shape, top)), 1.0)
    }

    pub fn test(&mut self, condition: Term) -> Scaled {
        match condition.value() {
            _ if condition.is_open() => self.make(Shape::Test(condition), self.terms.top(condition)),
            Some(0.0) | None => Scaled::DEAD,
            Some(_) => Scaled::DONE,
        }
    }

    pub(super) fn pin(&mut self, level: u32, value: i32) -> Scaled {
        self.make(Shape::Pin(level, value), level)
    }

    pub fn weigh(&mut self, rate: Term) -> Scaled {
        match rate.value() {
            _ if rate.is_open() => self.make(Shape::Weigh(rate), self.terms.top(rate)),
            Some(rate) if rate > 0.0 => Scaled::new(Relation::DONE, if self.keeps_rates { rate } else { 1.0 }),
            _ => Scaled::DEAD,
        }
    }

    pub fn assign(&mut self, variable: Domain, value: Term) -> Scaled {
        if self.terms.is_variable(value, variable.level) {
            return Scaled::DONE;
        }
        self.make(Shape::Assign(variable, value), variable.level.min(self.terms.top(value)))
    }

    pub fn opaque(&mut self, read: Path, written: Path, guard: Term) -> Scaled {
        if guard == Term::FALSE {
            return Scaled::DEAD;
        }
        let opaque = &mut self.terms.opaque;
        if opaque.next_level(read) != NO_LEVEL {
            let top = opaque.next_level(read).min(opaque.next_level(written)).min(self.terms.top(guard));
            return self.make(Shape::Opaque { read, written, guard }, top);
        }
        let first_level = opaque.next_level(written);
        let mut choices = Vec::new();
        for (rate, mut writes) in opaque.moves(read).to_vec() {
            if self.terms.opaque.above(writes, first_level) != written {
                continue;
            }
            let mut choice = self.weigh(Term::of(rate));
            while let Some((before, value)) = self.terms.opaque.split_last(writes).filter(|_| writes != written) {
                let variable = Domain { level: self.terms.opaque.next_level(before), low: value, high: value };
                let assign = self.assign(variable, Term::of(value.into()));
                choice = self.both(assign, choice);
                writes = before;
            }
            choices.push(choice);
        }
        self.any(&choices)
    }

    pub fn both(&mut self, a: Scaled, b: Scaled) -> Scaled {
        let rate = a.rate() * b.rate();
        let (a, b) = match (a.relation, b.relation) {
            (Relation::DEAD, _) | (_, Relation::DEAD) => return Scaled::DEAD,
            (Relation::DONE, other) | (other, Relation::DONE) => return Scaled::new(other, rate),
            (a, b) if self.pinned(a).is_none() && self.pinned(b).is_some() => (b, a),
            pair => pair,
        };
        // Pins float to the front, and settle whatever else reads their variable.
        let Some((level, value, rest)) = self.pinned(a) else { return self.pair(a, b).times(rate) };
        let settled = self.settle(b, level, value);
        let rest = self.both(Scaled::new(rest, rate), settled);
        let pin = self.pin(level, value);
        match rest.relation {
            Relation::DEAD => Scaled::DEAD,
            Relation::DONE => pin.times(rest.rate()),
            relation => self.pair(pin.relation, relation).times(rest.rate()),
        }
    }

    fn pair(&mut self, a: Relation, b: Relation) -> Scaled {
        self.make(Shape::Both(a, b), self.top(a).min(self.top(b)))
    }

    /// The level and value of the pin that a relation begins with, and what follows it.
    fn pinned(&self, relation: Relation) -> Option<(u32, i32, Relation)> {
        let (first, rest) = match self.shape(relation) {
            Shape::Both(first, rest) => (self.shape(first), rest),
            shape => (shape, Relation::DONE),
        };
        if let Shape::Pin(level, value) = first { Some((level, value, rest)) } else { None }
    }

    /// Simplifies a relation, knowing the value that it will read at `level`.
    pub(super) fn settle(&mut self, relation: Relation, level: u32, value: i32) -> Scaled {
        match self.shape(relation) {
            _ if self.top(relation) > level => Scaled::new(relation, 1.0),
            Shape::Test(condition) => {
                let condition = self.terms.bind(condition, level, value);
                self.test(condition)
            }
            Shape::Pin(at, pinned) if at == level => self.test(Term::of((pinned == value).into())),
            Shape::Weigh(rate) => {
                let rate = self.terms.bind(rate, level, value);
                self.weigh(rate)
            }
            Shape::Assign(variable, new) => {
                let new = self.terms.bind(new, level, value);
                self.assign(variable, new)
            }
            Shape::Both(a, b) => {
                let (a, b) = (self.settle(a, level, value), self.settle(b, level, value));
                self.both(a, b)
            }
            Shape::Either(a, b) => {
                let [a, b] = [a, b].map(|choice| self.settle(choice.relation, level, value).times(choice.rate()));
                self.either(a, b)
            }
            Shape::Dead | Shape::Done | Shape::Pin(..) | Shape::Opaque { .. } => Scaled::new(relation, 1.0),
        }
    }

    pub fn either(&mut self, a: Scaled, b: Scaled) -> Scaled {
        match (a.relation, b.relation) {
            (Relation::DEAD, _) => b,
            (_, Relation::DEAD) => a,
            (left, right) if left != right => self.make(Shape::Either(a, b), self.top(left).min(self.top(right))),
            (relation, _) => Scaled::new(relation, if self.keeps_rates { a.rate() + b.rate() } else { 1.0 }),
        }
    }

    /// In the order of the levels, so that a step touches only the front of the list.
    pub fn all(&mut self, mut parts: Vec<Scaled>) -> Scaled {
        parts.sort_by_key(|part| self.top(part.relation));
        parts.into_iter().rfold(Scaled::DONE, |rest, part| self.both(part, rest))
    }

    pub fn any(&mut self, choices: &[Scaled]) -> Scaled {
        if choices.len() < 2 {
            return choices.first().copied().unwrap_or(Scaled::DEAD);
        }
        let (left, right) = choices.split_at(choices.len() / 2);
        let (left, right) = (self.any(left), self.any(right));
        self.either(left, right)
    }
}

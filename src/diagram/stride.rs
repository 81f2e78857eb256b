//! Steps that a relation takes alike from a whole range of values.
//!
//! Most events treat the values of a wide variable alike, apart from those near its ends. Interval
//! arithmetic finds such a range once, which spares deriving each value's step.

use super::Diagram;
use super::relation::{Relation, Scaled, Shape};
use super::step::{Steps, only};
use super::term::{Domain, Term};

const SLOTS: usize = 64;
/// How many of a relation's steps are derived one by one before a range is first sought.
const PATIENCE: u32 = 32;

/// The value that a step writes.
#[derive(Clone, Copy, PartialEq)]
enum Write {
    Shift(i32),
    Set(i32),
}

const KEEP: Write = Write::Shift(0);

#[derive(Clone, Copy)]
struct Stride {
    relation: Relation,
    values: (i32, i32),
    step: (Write, Scaled),
    /// Steps derived one by one, and how many of them call for the next search.
    misses: u32,
    patience: u32,
}

/// The latest range of each of a few relations.
#[derive(Default)]
pub(super) struct Strides(Vec<Stride>);

impl Stride {
    fn unknown(relation: Relation) -> Self {
        Self { relation, values: (1, 0), step: (KEEP, Scaled::DEAD), misses: 0, patience: PATIENCE }
    }
}

impl Strides {
    #[inline]
    pub fn steps(&self, relation: Relation, value: i32) -> Option<Steps> {
        self.covering(relation, value).map(|stride| match stride.step {
            (Write::Shift(shift), next) => only(value.wrapping_add(shift), next),
            (Write::Set(to), next) => only(to, next),
        })
    }

    #[inline]
    fn covering(&self, relation: Relation, value: i32) -> Option<&Stride> {
        let covers =
            |stride: &&Stride| stride.relation == relation && (stride.values.0..=stride.values.1).contains(&value);
        self.0.get(relation.index() % SLOTS).filter(covers)
    }
}

impl Diagram {
    /// If a relation is known to add the same to each value from this one to some last one and then to be done:
    /// that last value, what it adds, and its rate.
    #[inline]
    pub fn shift_from(&self, relation: Relation, value: i32) -> Option<(i32, i32, f64)> {
        match *self.memo.strides.covering(relation, value)? {
            Stride { values, step: (Write::Shift(shift), next), .. } if next.relation == Relation::DONE => {
                Some((values.1, shift, next.rate()))
            }
            _ => None,
        }
    }

    /// Notes that a step had to be derived, and now and then seeks a range around its value.
    pub(super) fn seek_stride(&mut self, relation: Relation, level: u32, value: i32) {
        let domain = self.domains[self.order[level as usize]];
        if domain.high.abs_diff(domain.low) < 4 * PATIENCE {
            return;
        }
        self.memo.strides.0.resize(SLOTS, Stride::unknown(Relation::DEAD));
        let slot = relation.index() % SLOTS;
        let mut stride = self.memo.strides.0[slot];
        if stride.relation != relation {
            stride = Stride::unknown(relation);
        }
        stride.misses += 1;
        if stride.misses >= stride.patience {
            let mut found = None;
            let mut range = Domain { level, low: value, high: value };
            for downward in [false, true] {
                for reach in (2..32).step_by(2).map(|bits| 1 << bits) {
                    let wider = match downward {
                        false => Domain { high: value.saturating_add(reach).min(domain.high.max(value)), ..range },
                        true => Domain { low: value.saturating_sub(reach).max(domain.low.min(value)), ..range },
                    };
                    let Some(step) = (wider != range).then(|| self.step_alike(relation, wider)).flatten() else {
                        break;
                    };
                    (range, found) = (wider, Some(step));
                }
            }
            let pays = range.high.abs_diff(range.low) >= PATIENCE;
            (stride.misses, stride.patience) =
                (0, if pays { 1 } else { stride.patience.saturating_mul(2).max(PATIENCE) });
            (stride.values, stride.step) =
                found.map_or((stride.values, stride.step), |it| ((range.low, range.high), it));
        }
        self.memo.strides.0[slot] = stride;
    }

    /// The one step from every value in `range`, if it is alike for them all.
    fn step_alike(&mut self, relation: Relation, range: Domain) -> Option<(Write, Scaled)> {
        const NONE: (Write, Scaled) = (KEEP, Scaled::DEAD);
        self.forest.work += 1;
        let within = self.relations.terms.variable(range);
        let relations = &mut self.relations;
        if relations.top(relation) > range.level {
            return Some((KEEP, Scaled::new(relation, 1.0)));
        }
        let shape = relations.shape(relation);
        let mut rest_of = |term: Term| {
            Some(relations.terms.replace(term, range.level, within))
                .filter(|&rest| relations.terms.top(rest) > range.level)
        };
        Some(match shape {
            Shape::Test(condition) => rest_of(condition).map(|rest| (KEEP, relations.test(rest)))?,
            Shape::Weigh(rate) => rest_of(rate).map(|rest| (KEEP, relations.weigh(rest)))?,
            Shape::Assign(variable, new) if variable.level != range.level => {
                rest_of(new).map(|rest| (KEEP, relations.assign(variable, rest)))?
            }
            Shape::Assign(variable, new) => {
                let new = relations.terms.replace(new, range.level, within);
                let fits = |value: f64| (variable.low.into()..=variable.high.into()).contains(&value);
                match new.value() {
                    Some(to) if fits(to) => (Write::Set(to as i32), Scaled::DONE),
                    Some(_) => NONE,
                    None => {
                        let shift = relations.terms.distance(new, within)?;
                        let stays = [range.low, range.high].iter().all(|&end| fits(f64::from(end) + shift));
                        stays.then_some((Write::Shift(shift as i64 as i32), Scaled::DONE))?
                    }
                }
            }
            Shape::Both(a, b) => match [a, b].map(|part| self.step_alike(part, range)) {
                [Some((_, next)), _] | [_, Some((_, next))] if next.is_dead() => NONE,
                [a, b] => {
                    let (a, b) = (a?, b?);
                    // At most one of them writes this level.
                    (if a.0 == KEEP { b.0 } else { a.0 }, self.relations.both(a.1, b.1))
                }
            },
            Shape::Either(a, b) => {
                let mut of =
                    |it: Scaled| self.step_alike(it.relation, range).map(|(to, next)| (to, next.times(it.rate())));
                match (of(a)?, of(b)?) {
                    (dead, other) | (other, dead) if dead.1.is_dead() => other,
                    (a, b) => (a.0 == b.0).then(|| (a.0, self.relations.either(a.1, b.1)))?,
                }
            }
            Shape::Dead | Shape::Done | Shape::Pin(..) | Shape::Opaque { .. } => return None,
        })
    }
}

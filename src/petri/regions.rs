//! Works out a cascade for whole ranges of markings at once.
//!
//! Where the immediate transitions have constant arcs and weights, and guards that only compare a
//! place with a constant, a cascade depends on nothing but which thresholds it passes. So the
//! markings are split into boxes until each test comes out the same way throughout a box, and one
//! corner then stands for all of it. The generator gets plain rules, as for a net with no
//! immediate transitions.

use super::cascade::{Dynamics, Outcome};
use crate::expr::{Binary, Expr};
use crate::model::Rule;
use std::collections::BTreeMap;

/// With more outcomes than this, or more markings passed in finding them, rules do not pay.
const MOST_OUTCOMES: usize = 400;
const MOST_WORK: usize = 100_000;

/// The least and the most tokens.
type Span = (i64, i64);
const ANY: Span = (0, i64::MAX / 2);

/// Markings from which a cascade goes the same way.
pub struct Region {
    /// Places that it leaves out may hold anything.
    spans: BTreeMap<usize, Span>,
    /// Its `ends` are changes, and not tokens.
    pub outcome: Outcome,
}

impl Region {
    pub fn condition(&self) -> Expr {
        let bound =
            |operator, place, tokens: i64| Expr::binary(operator, Expr::Field(place), Expr::Constant(tokens as f64));
        Expr::all(self.spans.iter().flat_map(|(&place, &(least, most))| {
            let from = (least > ANY.0).then(|| bound(Binary::GreaterOrEqual, place, least));
            from.into_iter().chain((most < ANY.1).then(|| bound(Binary::LessOrEqual, place, most)))
        }))
    }
}

/// The place that a condition such as `#p >= 2` tests, and the tokens for which it holds.
pub fn threshold(condition: &Expr) -> Option<(usize, Span)> {
    let Expr::Chain(first, rest) = condition else { return None };
    let (Expr::Field(place), [(operator, Expr::Constant(bound))]) = (&**first, &rest[..]) else { return None };
    let (below, above) = Some((bound.floor() as i64, bound.ceil() as i64)).filter(|_| bound.abs() < 1e15)?;
    let span = match operator {
        Binary::GreaterOrEqual => (above, i64::MAX),
        Binary::Greater => (below + 1, i64::MAX),
        Binary::LessOrEqual => (i64::MIN, below),
        Binary::Less => (i64::MIN, above - 1),
        Binary::Equal => (above, below),
        _ => return None,
    };
    Some((*place, span))
}

/// Whether an update adds a constant.
pub fn is_shift((_, update): &(usize, Expr)) -> bool {
    matches!(update, Expr::Chain(_, rest) if matches!(rest[..], [(Binary::Add, Expr::Constant(_))]))
}

enum Verdict {
    Never,
    Always,
    /// It differs between markings with fewer tokens than this in the place, and the others.
    Split(usize, i64),
}

/// A box of markings, as seen after the changes that took its lowest corner to `now`.
struct Moved<'a> {
    spans: &'a BTreeMap<usize, Span>,
    now: &'a [i32],
}

impl Moved<'_> {
    fn judge(&self, tests: &[(usize, Span)]) -> Verdict {
        let mut verdict = Verdict::Always;
        for &(place, (low, high)) in tests {
            let (least, most) = self.spans.get(&place).copied().unwrap_or(ANY);
            let change = i64::from(self.now[place]) - least;
            let (low, high) = (low.saturating_sub(change).max(least), high.saturating_sub(change).min(most));
            if low > high {
                return Verdict::Never;
            }
            if (low, high) != (least, most) && matches!(verdict, Verdict::Always) {
                verdict = Verdict::Split(place, if low > least { low } else { high + 1 });
            }
        }
        verdict
    }

    /// Whether a transition of these groups, which go by falling priority, is enabled; unless it
    /// is not the same ones throughout.
    fn judge_all(&self, groups: &[Vec<Vec<(usize, Span)>>]) -> Verdict {
        for group in groups {
            let mut found = Verdict::Never;
            for tests in group {
                match self.judge(tests) {
                    Verdict::Never => {}
                    Verdict::Always => found = Verdict::Always,
                    split => return split,
                }
            }
            if matches!(found, Verdict::Always) {
                return found;
            }
        }
        Verdict::Never
    }
}

/// Regions that cover the tangible markings in which `opening`, the start of a timed firing, can
/// happen. `places` are those that it and `immediates` change. It gives nothing for a cascade that
/// is not of the simple kind or may go wrong, which must then be followed marking by marking.
pub fn find(
    dynamics: &Dynamics,
    timed: usize,
    opening: &Rule,
    immediates: &[usize],
    places: &[usize],
) -> Option<Vec<Region>> {
    let tests_of = |&immediate: &usize| {
        let Rule { guard, rate, updates } = &dynamics.transitions[immediate].rule;
        let is_simple = rate.as_constant().is_some() && updates.iter().all(is_shift);
        guard.conjuncts().iter().map(threshold).collect::<Option<Vec<_>>>().filter(|_| is_simple)
    };
    let same_priority = |&a: &usize, &b: &usize| dynamics.transitions[a].priority == dynamics.transitions[b].priority;
    let groups: Vec<Vec<_>> =
        immediates.chunk_by(same_priority).map(|group| group.iter().map(tests_of).collect()).collect::<Option<_>>()?;
    let mut whole = BTreeMap::new();
    for (place, (low, high)) in opening.guard.conjuncts().iter().filter_map(threshold) {
        let (least, most) = whole.entry(place).or_insert(ANY);
        (*least, *most) = (low.max(*least), high.min(*most));
    }
    if !opening.updates.iter().all(is_shift) || whole.values().any(|(least, most)| least > most) {
        return None;
    }

    let (mut waiting, mut regions, mut outcomes, mut work) = (vec![whole], Vec::new(), 0, 0);
    while let Some(mut spans) = waiting.pop() {
        work += 1 + immediates.len() / 8;
        if outcomes > MOST_OUTCOMES || work > MOST_WORK {
            return None;
        }
        let mut corner = vec![0; dynamics.places.len()];
        for (&place, &(least, _)) in &spans {
            corner[place] = least.try_into().ok()?;
        }
        // A marking that is already vanishing does not matter, so the box need not be even in that.
        let at_start = Moved { spans: &spans, now: &corner };
        let is_enabled = |tests: &&Vec<(usize, Span)>| {
            tests.iter().all(|&(place, (low, high))| (low..=high).contains(&corner[place].into()))
        };
        let (place, cut) = match groups.iter().flatten().find(is_enabled).map(|tests| at_start.judge(tests)) {
            Some(Verdict::Split(place, cut)) => (place, cut),
            Some(_) => continue,
            None => {
                let tokens = dynamics.fire(timed, opening, &corner, places).ok()?;
                let mut outcome = dynamics.settle(immediates, places, tokens, &corner).ok()?;
                work += outcome.passed.len();
                let mut now = corner.clone();
                let split = outcome.passed.iter().find_map(|tokens| {
                    places.iter().zip(tokens).for_each(|(&place, &tokens)| now[place] = tokens);
                    let Verdict::Split(place, cut) = (Moved { spans: &spans, now: &now }).judge_all(&groups) else {
                        return None;
                    };
                    Some((place, cut))
                });
                let Some(split) = split else {
                    for (tokens, _) in &mut outcome.ends {
                        tokens.iter_mut().zip(places).for_each(|(tokens, &place)| *tokens -= corner[place]);
                    }
                    outcomes += outcome.ends.len();
                    regions.push(Region { spans, outcome });
                    continue;
                };
                split
            }
        };
        let (least, most) = spans.insert(place, ANY).unwrap_or(ANY);
        // No marking passes a capacity.
        for part in [(cut, most), (least, cut - 1)].into_iter().filter(|part| part.0 <= dynamics.places[place].range.1)
        {
            spans.insert(place, part);
            waiting.push(spans.clone());
        }
    }
    Some(regions)
}

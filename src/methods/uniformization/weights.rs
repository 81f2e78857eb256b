//! The weights of an expansion: the distribution of N = N₊ − N₋, for independent Poisson variables
//! with means pλ and qλ, where p + q = 1. With q = 0 it is the Poisson distribution.
//!
//! Its probabilities s satisfy k·s[k] = pλ·s[k−1] − qλ·s[k+1], so their ratios form a continued
//! fraction with no subtraction. They are log-concave, so each tail lies below a geometric series.
//! All of it is done in interval arithmetic, outward from the mode, and normalised at the end.

use crate::bounds::{Bounds, div_up};
use std::ops::Range;

/// No tail is resolved below this, so that the weights keep their relative precision.
pub const SMALLEST_TAIL: f64 = 1e-308;

const ZERO: Bounds = Bounds::exact(0.0);
const ONE: Bounds = Bounds::exact(1.0);

pub struct Weights {
    first: usize,
    at: Vec<f64>,
    visits: Vec<f64>,
    visits_before: f64,
    /// The true weights lie within this fraction of those given, apart from the next two terms.
    pub relative: f64,
    /// At least the sum of the probabilities outside the window.
    pub outside: f64,
    /// At least what the right tail adds to any number of visits.
    pub more_visits: f64,
}

impl Weights {
    /// `drift` is p − q, a multiple of 2^-20 from 0 to 1. Each tail left out is about `tail` or less.
    pub fn new(mean: Bounds, drift: f64, tail: f64) -> Self {
        let tail = (tail * mean.lower.min(1.0)).max(SMALLEST_TAIL);
        let (p, q) = (Bounds::exact((1.0 + drift) / 2.0), Bounds::exact((1.0 - drift) / 2.0));
        let mode = (mean.value * drift) as usize;
        let spread = spread(mean.value, tail * 1e-12) as usize + 2;
        let lowest = mode.saturating_sub(spread);

        // ratios[i] = s[lowest + i + 1] / s[lowest + i]. The fraction soon forgets its wide start.
        let (up, down) = (mean * p, mean * q);
        let mut ratios = vec![ZERO; mode + spread - lowest];
        let mut ratio = Bounds::between(0.0, div_up(up.upper, (mode + spread + 1) as f64));
        for (index, slot) in ratios.iter_mut().enumerate().rev() {
            ratio = up / (Bounds::exact((lowest + index + 1) as f64) + down * ratio);
            *slot = ratio;
        }

        let (below, above) = ratios.split_at(mode - lowest);
        let left = Side::follow(below.iter().rev().map(|&ratio| ONE / ratio), tail, lowest == 0);
        let right = Side::follow(above.iter().copied(), tail, false);
        let first = mode - left.terms.len();
        let mut at: Vec<Bounds> = left.terms.into_iter().rev().chain([ONE]).chain(right.terms).collect();

        let mut total = at.iter().copied().sum::<Bounds>() + up_to(left.tail) + up_to(right.tail);
        if first == 0 && left.tail == 0.0 && drift < 1.0 {
            // s[−k] = (q/p)^k · s[k].
            let odds = q / p;
            total = total + at[1..].iter().rev().fold(up_to(right.tail), |sum, &term| (sum + term) * odds);
        }
        at.iter_mut().for_each(|term| *term = *term / total);

        // P(N > k) = p·visits[k] − q·visits[k+1].
        let mut visits = vec![ZERO; at.len()];
        let mut beyond = ZERO;
        for index in (1..at.len()).rev() {
            beyond = beyond + at[index];
            visits[index - 1] = (beyond + q * visits[index]) / p;
        }
        let visits_before = if first == 0 { ONE } else { Bounds::between(visits[0].lower, div_up(1.0, drift)) };

        let right_tail = up_to(right.tail) / total;
        let reach = if drift < 1.0 { first + at.len() } else { 0 } + 2;
        let positive = at.iter().chain(&visits).chain([&visits_before]).filter(|weight| weight.upper > 0.0);
        Self {
            first,
            visits_before: visits_before.value,
            relative: positive.map(|weight| div_up(weight.error(), weight.value)).fold(0.0, f64::max),
            outside: (right_tail + up_to(left.tail) / total).upper,
            more_visits: (right_tail * (Bounds::exact(reach as f64) + up_to(right.length)) / p).upper,
            at: at.iter().map(|weight| weight.value).collect(),
            visits: visits.iter().map(|weight| weight.value).collect(),
        }
    }

    /// The terms whose probability is not left out.
    pub fn window(&self) -> Range<usize> {
        self.first..self.first + self.at.len()
    }

    /// P(N = k).
    pub fn at(&self, k: usize) -> f64 {
        self.at.get(k.wrapping_sub(self.first)).copied().unwrap_or(0.0)
    }

    /// The integral of P(N = k) over the means from 0 to λ. For a Poisson variable it is P(N > k).
    pub fn visits(&self, k: usize) -> f64 {
        k.checked_sub(self.first).map_or(self.visits_before, |index| self.visits.get(index).copied().unwrap_or(0.0))
    }

    /// At least the true `visits(k)`, but for a few roundings.
    pub fn most_visits(&self, k: usize) -> f64 {
        self.visits(k) * (1.0 + self.relative) + self.more_visits
    }
}

/// About how many steps it takes to cover `mean` = Λt.
pub fn steps(drift: f64, mean: f64, tolerance: f64) -> f64 {
    drift * mean + spread(mean, tolerance)
}

/// How far above its mean N lies with probability at most `tail`, by Bernstein's inequality.
pub fn spread(mean: f64, tail: f64) -> f64 {
    let third = -tail.ln() / 3.0;
    third + (third * third + 6.0 * mean * third).sqrt()
}

fn up_to(most: f64) -> Bounds {
    Bounds::new(0.0, 0.0, most)
}

/// The terms on one side of the mode, which has weight 1.
struct Side {
    terms: Vec<Bounds>,
    /// At least the sum of the rest.
    tail: f64,
    /// At least 1 / (1 − r), if the rest falls by ratios r or smaller.
    length: f64,
}

impl Side {
    /// `ratios` lead from each term to the next. They are all that there are if `complete`.
    fn follow(ratios: impl ExactSizeIterator<Item = Bounds>, tail: f64, complete: bool) -> Self {
        let (mut terms, mut term, count) = (Vec::new(), ONE, ratios.len());
        for (index, ratio) in ratios.enumerate() {
            term = term * ratio;
            if term.upper <= tail || (index + 1 == count && !complete) {
                let length = (ONE / ratio.complement().within(0.0, 1.0)).upper;
                let rest = (term * up_to(length)).upper;
                if rest <= tail || index + 1 == count && !complete {
                    return Self { terms, tail: rest, length };
                }
            }
            terms.push(term);
        }
        Self { terms, tail: 0.0, length: 0.0 }
    }
}

//! How hard to try. The error that a value can bear is known only once the value is, so a first
//! attempt assumes an ordinary one, and later attempts use what it found.

use crate::analysis::Shortfall;
use crate::bounds::{Bounds, ROUNDOFF};
use crate::error::Result;
use crate::methods::uniformization::{Parts, Tuning};

/// What an attempt reports when its results meet the precision.
pub const MET: f64 = f64::INFINITY;
/// Enough for any value that is not negligible.
const LEAST_ALLOWANCE: f64 = 1e-307;
/// Terms that cancel leave about this much error.
const LEAST_NOISE: f64 = 1e-11;
/// An estimate that is a smaller part of its upper bound may be all noise.
const CREDIBLE: f64 = 1e-5;

/// A result, with `MET` or else the absolute error that it could bear.
pub type Judged<T> = (T, f64);

pub struct Effort {
    /// The relative error allowed in what one phase gives.
    pub precision: f64,
    /// The absolute error allowed in a vector of norm 1.
    pub allowance: f64,
    pub tuning: Tuning,
    /// Whether to use a method that rounds less, wherever one is affordable.
    pub exacting: bool,
    /// Whether an attempt has found such a method worth trying.
    pub can_round_less: bool,
    pub squared: bool,
    /// Whether the time limit cut the attempt short.
    pub late: bool,
}

impl Effort {
    pub fn new(precision: f64) -> Self {
        let precision = precision.min(1e-2);
        // Terms that cancel leave absolute errors that a very tight precision cannot bear.
        let tuning = Tuning { may_cancel: precision >= 1e-9, ..Tuning::default() };
        Self {
            precision,
            allowance: precision / 512.0,
            tuning,
            exacting: false,
            can_round_less: false,
            squared: false,
            late: false,
        }
    }

    /// For probabilities, which are often small. A few more steps then spare a second attempt.
    pub fn for_probabilities(precision: f64) -> Self {
        let effort = Self::new(precision);
        Self { allowance: effort.allowance / 128.0, tuning: Tuning { may_be_tiny: true, ..effort.tuning }, ..effort }
    }

    /// Sets the allowance from what the result is known to need.
    pub fn allow(&mut self, allowance: f64) {
        self.allowance = allowance.max(LEAST_ALLOWANCE);
        self.tuning.informed = true;
        self.tuning.may_cancel &= allowance >= LEAST_NOISE;
    }

    /// The name of the method that gave the result.
    pub fn method(&self) -> &'static str {
        if self.squared { "squaring" } else { "uniformization" }
    }

    /// Repeats `attempt` until its result is precise enough. Beside the result, it returns `MET`, or
    /// else the absolute error that the result could bear, which is 0 if it may be of any size.
    pub fn refine<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self) -> Result<(T, f64)>,
    ) -> Result<(T, Option<Shortfall>)> {
        let (mut results, shortfall) = self.refine_each(1, |effort, _| Ok(vec![attempt(effort)?]))?;
        Ok((results.remove(0).0, shortfall))
    }

    /// `refine` for `count` results at ascending times. An attempt is told how many of them are still
    /// wanted, from the first on, for it is mostly the early values that are tiny.
    pub fn refine_each<T>(
        &mut self,
        count: usize,
        mut attempt: impl FnMut(&mut Self, usize) -> Result<Vec<Judged<T>>>,
    ) -> Result<(Vec<Judged<T>>, Option<Shortfall>)> {
        let mut results = attempt(self, count)?;
        let shortfall = loop {
            let Some(last) = results.iter().rposition(|result| result.1 != MET) else { break None };
            if self.late {
                break Some(Shortfall::TimeLimit);
            }
            if !self.try_harder(results.iter().map(|result| result.1).fold(MET, f64::min)) {
                break Some(Shortfall::Rounding);
            }
            let again = attempt(self, last + 1)?;
            for (old, new) in results.iter_mut().zip(again) {
                if old.1 != MET && (new.1 == MET || !self.late) {
                    *old = new;
                }
            }
        };
        Ok((results, shortfall))
    }

    /// Returns whether there is anything left to try.
    fn try_harder(&mut self, bearable: f64) -> bool {
        // Once a good part of the states takes part, a smaller allowance costs little more.
        let blindly = self.allowance.powi(if self.tuning.share > 0.3 { 6 } else { 3 });
        let allowance = if bearable > 0.0 { bearable / 16.0 } else { blindly }.max(LEAST_ALLOWANCE);
        let tighter = allowance < self.allowance / 2.0;
        self.allowance = self.allowance.min(allowance);
        let was_informed = std::mem::replace(&mut self.tuning.informed, tighter && bearable > 0.0);
        self.tuning.may_be_tiny &= !self.tuning.informed;
        let cancelled_terms = std::mem::take(&mut self.tuning.cancelled_terms);
        self.tuning.may_cancel &= tighter && allowance >= LEAST_NOISE;
        if cancelled_terms && !self.tuning.may_cancel && self.tuning.informed && !self.tuning.failed_late {
            // Terms that cancel spread further than the mass does, so plain steps may bear a lower rate.
            self.tuning.least_rate /= 2.0;
        }
        if tighter || cancelled_terms {
            return true;
        }
        let was_exacting = std::mem::replace(&mut self.exacting, true);
        !was_exacting && (self.can_round_less || was_informed)
    }
}

/// A probability from the mass that counts and the mass that does not, which add up to `whole`.
pub fn share(parts: Parts, whole: Bounds) -> Bounds {
    parts[0].intersection(whole - parts[1]).within(0.0, whole.upper)
}

/// What a value that is not negative probably exceeds, or 0. It only sets the next allowance.
pub fn likely_size(value: Bounds) -> f64 {
    // The middle of the bounds is no estimate.
    let is_credible = (CREDIBLE * value.upper..value.upper / 4.0).contains(&value.value);
    if value.lower == 0.0 && is_credible { value.value / 2.0 } else { value.lower }
}

/// The absolute error that a probability and its complement can bear, or `MET`.
pub fn bearable_in_probability(probability: Bounds, complement: Bounds, precision: f64) -> f64 {
    if !probability.meets(precision) {
        precision * likely_size(probability)
    } else if probability.meets_as_probability(precision)
        || complement.meets(precision)
        || complement.error() <= ROUNDOFF
    {
        MET
    } else {
        (precision * complement.lower).max(ROUNDOFF / 4.0)
    }
}

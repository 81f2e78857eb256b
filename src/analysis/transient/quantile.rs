//! The search for the time at which a rising curve reaches a level.

use crate::bounds::Bounds;
use crate::error::Result;

/// The trials on each side of a quantile from which it is guessed.
const NEIGHBOURS: usize = 5;
/// Enough to halve the widest bracket down to one double.
const MOST_TRIALS: usize = 2200;

/// Times proved to lie before and after a quantile, with the estimates of the curve there.
pub struct Bracket {
    pub level: f64,
    before: (f64, f64),
    after: (f64, f64),
    /// Where the quantile seems to lie, if the last trials say.
    guess: f64,
}

impl Bracket {
    pub fn new(level: f64, at_once: Bounds, eventually: Bounds) -> Self {
        let (start, end) = ((0.0, at_once.value), (f64::INFINITY, eventually.value));
        // After time 0 the curve is constant or rises strictly, so it never reaches its limit late.
        let (before, after) = match level {
            _ if level <= at_once.lower => (start, start),
            _ if level >= eventually.upper && level > at_once.upper => (end, end),
            _ => (start, end),
        };
        Self { level, before, after, guess: f64::NAN }
    }

    pub fn bounds(&self) -> Bounds {
        Bounds::between(self.before.0, self.after.0)
    }

    pub fn is_narrow(&self, precision: f64) -> bool {
        self.bounds().meets(precision)
    }

    /// Returns whether the curve is proved to have reached the level at this time, if either is proved.
    pub fn note(&mut self, time: f64, value: Bounds) -> Option<bool> {
        if value.upper < self.level && time > self.before.0 {
            self.before = (time, value.value);
        } else if value.lower >= self.level && time < self.after.0 {
            self.after = (time, value.value);
        }
        (value.upper < self.level || value.lower >= self.level).then_some(value.lower >= self.level)
    }

    /// Narrows it after the time `start`, by false position (the Illinois rule), where the curve is cheap to read.
    pub fn close_in(&mut self, start: f64, curve: &dyn Fn(f64) -> Result<Bounds>, precision: f64) -> Result<()> {
        let ((early, low), (late, high)) = (self.before, self.after);
        let mut ends = [(early.max(start), low - self.level), (late, high - self.level)];
        let (mut moved, mut streak) = (0, 0);
        for _ in 0..MOST_TRIALS {
            let [(early, low), (late, high)] = ends;
            let chord = early + (late - early) * (low / (low - high));
            // A step of some length gets past the quantile once it is that near.
            let least = 0.4 * precision * early;
            let time = if streak > 3 { early.midpoint(late) } else { chord.max(early + least).min(late - least) };
            if self.is_narrow(precision / 2.0) || !(early < time && time < late) {
                break;
            }
            let value = curve(time)?;
            let Some(side) = self.note(time, value).map(usize::from) else {
                // The nearest times that the bounds can tell apart from it.
                let offsets = std::iter::successors(Some(0.1 * precision * time), |offset| Some(3.0 * offset));
                for trial in offsets.take(16).flat_map(|offset| [time - offset, time + offset]) {
                    if self.before.0.max(start) < trial && trial < self.after.0 {
                        self.note(trial, curve(trial)?);
                    }
                }
                break;
            };
            ends[side] = (time, value.value - self.level);
            streak = if std::mem::replace(&mut moved, side) == side { streak + 1 } else { 0 };
            ends[1 - side].1 /= if streak > 0 { 2.0 } else { 1.0 };
        }
        Ok(())
    }

    /// Times to read all at once, where reading any takes a run.
    pub fn trials(&self, scale: f64, precision: f64) -> Vec<f64> {
        let ((early, low), (late, high)) = (self.before, self.after);
        let scale = if scale.is_normal() { scale } else { 1.0 };
        let trials: Vec<f64> = match (early > 0.0, late.is_finite()) {
            (false, false) => {
                // A little beyond the quantile of an exponential distribution with this mean.
                let latest = scale * (-1.3 * (-self.level).ln_1p()).clamp(2.0, 64.0);
                let grid = (-48..).map(|step| scale * 2f64.powf(f64::from(step) / 8.0));
                grid.take_while(|&time| time < latest).collect()
            }
            (true, false) => (1..=32).map(|step| early * 2f64.powf(f64::from(step) / 16.0)).collect(),
            (false, true) => (1..=64).map(|step| late * 0.5f64.powi(step)).collect(),
            (true, true) => {
                // Pairs that close in on the guess, and the midpoint in case the guess is bad.
                let chord = early + (late - early) * ((self.level - low) / (high - low)).clamp(0.0, 1.0);
                let guess = if (early..late).contains(&self.guess) { self.guess } else { chord };
                let offsets = std::iter::successors(Some(0.9 * precision * early), |offset| Some(2.0 * offset));
                let offsets = offsets.take_while(|&offset| offset < late - early).take(60);
                offsets.flat_map(|offset| [guess - offset, guess + offset]).chain([early.midpoint(late)]).collect()
            }
        };
        trials.into_iter().filter(|&time| early < time && time < late).collect()
    }

    /// Where the polynomial through the nearest trials meets the level. The curve is smooth, so
    /// the next round mostly ends the search.
    fn interpolate(&self, times: &[f64], values: &[Bounds]) -> f64 {
        let middle = times.partition_point(|&time| time <= self.before.0);
        let end = times.len().min(middle.max(NEIGHBOURS) + NEIGHBOURS);
        let near = end.saturating_sub(2 * NEIGHBOURS)..end;
        let curve = |time: f64| -> f64 {
            let others = |at| near.clone().filter(move |&other| other != at);
            let basis =
                |at| others(at).map(|other| (time - times[other]) / (times[at] - times[other])).product::<f64>();
            near.clone().map(|at| values[at].value * basis(at)).sum()
        };
        let halve = |(early, late): (f64, f64), _| {
            let middle = early.midpoint(late);
            if curve(middle) < self.level { (middle, late) } else { (early, middle) }
        };
        (0..f64::MANTISSA_DIGITS).fold((self.before.0, self.after.0), halve).0
    }

    /// Returns whether the bracket shrank enough for another round to be worth its cost.
    pub fn learn(&mut self, times: &[f64], values: &[Bounds]) -> bool {
        let (early, late) = (self.before.0, self.after.0);
        for (&time, value) in times.iter().zip(values) {
            self.note(time, *value);
        }
        // Later trials crowd together, where a polynomial would magnify their errors.
        self.guess = if early == 0.0 || late.is_infinite() { self.interpolate(times, values) } else { f64::NAN };
        self.after.0 - self.before.0 < 0.75 * (late - early) || self.before.0 > 2.0 * early
    }
}

//! The time to reach a set of states: its distribution, its mean and its quantiles.

use super::effort::{Effort, MET, bearable_in_probability, share};
use super::reach::{Race, Until};
use super::{in_order, start_of};
use crate::analysis::sets::outside;
use crate::analysis::{Goal, Measure, Origin, Question, Shortfall, until_exit};
use crate::bounds::Bounds;
use crate::engine::{Engine, StateSet};
use crate::error::{Error, Result};
use crate::methods::uniformization::Parts;

/// Rounding leaves nothing to gain from asking for more than this in a probability.
const FINEST: f64 = 1e-14;
/// The trials on each side of a quantile from which it is guessed.
const NEIGHBOURS: usize = 5;

pub struct Passage {
    /// For each time, the probability of having reached the set by then.
    pub reached: Vec<Bounds>,
    /// The probability of ever reaching it.
    pub eventually: Bounds,
    /// Infinite unless the set is reached for certain.
    pub mean: Bounds,
    /// For each level, the first time by which the set is reached with that probability, or infinity.
    pub quantiles: Vec<Bounds>,
    pub shortfall: Option<Shortfall>,
    /// The method that gave the distribution.
    pub method: &'static str,
}

/// The distribution of the time until `target` is first reached, at `times` and at the quantile `levels`.
pub fn passage(
    engine: &Engine,
    origin: Origin<'_>,
    target: &StateSet,
    times: &[f64],
    levels: &[f64],
    goal: Goal,
) -> Result<Passage> {
    if let Some(level) = levels.iter().find(|level| !(0.0..=1.0).contains(*level)) {
        return Err(Error::Input(format!("the level of a quantile must lie from 0 to 1, and this one is {level}")));
    }
    let (sorted, places) = in_order(times)?;
    let goal = Goal { distribution: false, ..goal };
    let everywhere = outside(engine, &engine.state_set()?)?;
    let mut race = Race::new(engine, &everywhere, target, f64::INFINITY)?;
    let paths = Until { through: &everywhere, target, from: 0.0, to: f64::INFINITY, negated: false };
    let [can_hit, can_miss] = race.outcomes(origin, &paths)?;
    let curve = Curve { race: &race, origin, mass: start_of(origin).norm(&race.dynamics())?, can_hit };

    // Every path leaves the moving states, so the time in them is finite, and sets the scale.
    let time = Question::Accumulates(Measure { function: &everywhere, indicator: false });
    let questions = [time, Question::Enters(target), Question::Enters(&race.failing)];
    let end = until_exit(engine, origin, &race.moving, &questions, goal)?;
    let eventually = curve.probability([end.values[1], if can_miss { end.values[2] } else { Bounds::default() }]);
    let mean = if can_miss { Bounds::exact(f64::INFINITY) } else { end.values[0] };

    let mut effort = Effort::new(goal.precision);
    let bearable = |value, missed| bearable_in_probability(value, missed, goal.precision);
    let (reached, shortfall) = curve.at(&sorted, &mut effort, &bearable)?;
    let (quantiles, unsettled) = curve.quantiles(levels, eventually, end.values[0].value, goal.precision)?;
    Ok(Passage {
        reached: places.iter().map(|&place| reached[place].within(0.0, eventually.upper)).collect(),
        eventually,
        mean,
        quantiles,
        shortfall: end.shortfall.or(shortfall).or(unsettled),
        method: effort.method(),
    })
}

/// The probability of having reached the target, as a function of time.
struct Curve<'a> {
    race: &'a Race<'a>,
    origin: Origin<'a>,
    mass: Bounds,
    can_hit: bool,
}

impl Curve<'_> {
    fn probability(&self, parts: Parts) -> Bounds {
        if self.can_hit { share(parts, self.mass).within(0.0, 1.0) } else { Bounds::default() }
    }

    /// `bearable` takes a probability and its complement, and answers as an attempt does.
    fn at(
        &self,
        times: &[f64],
        effort: &mut Effort,
        bearable: &dyn Fn(Bounds, Bounds) -> f64,
    ) -> Result<(Vec<Bounds>, Option<Shortfall>)> {
        let (results, shortfall) = effort.refine_each(times.len(), |effort, count| {
            let judged = |parts: Parts| (self.probability(parts), bearable(self.probability(parts), parts[1]));
            Ok(self.race.by_times(start_of(self.origin), &times[..count], effort)?.into_iter().map(judged).collect())
        })?;
        Ok((results.into_iter().map(|(value, _)| value).collect(), shortfall))
    }

    /// Narrows a bracket around each quantile, with one run for the trial times of them all.
    fn quantiles(
        &self,
        levels: &[f64],
        eventually: Bounds,
        scale: f64,
        precision: f64,
    ) -> Result<(Vec<Bounds>, Option<Shortfall>)> {
        let at_once = self.at(&[0.0], &mut Effort::new(precision), &|_, _| MET)?.0[0];
        let mut brackets: Vec<Bracket> = levels.iter().map(|&level| Bracket::new(level, at_once, eventually)).collect();
        let mut fineness = (precision / 16.0).max(FINEST);
        let mut effort = Effort::new(fineness);
        let shortfall = loop {
            let open: Vec<&Bracket> = brackets.iter().filter(|bracket| !bracket.is_narrow(precision)).collect();
            if open.is_empty() {
                break None;
            }
            let trials: Vec<f64> = open.iter().flat_map(|bracket| bracket.trials(scale, precision)).collect();
            let (trials, _) = in_order(&trials)?;
            let bearable = |value: Bounds, _| {
                let undecided = open.iter().filter(|bracket| value.contains(bracket.level));
                let allowed = undecided.map(|bracket| fineness * bracket.level.min(1.0 - bracket.level));
                allowed.filter(|&allowed| value.error() > allowed).fold(MET, f64::min)
            };
            let (values, shortfall) = self.at(&trials, &mut effort, &bearable)?;

            let mut advanced = false;
            for bracket in brackets.iter_mut().filter(|bracket| !bracket.is_narrow(precision)) {
                advanced |= bracket.learn(&trials, &values);
            }
            if effort.late {
                break Some(Shortfall::TimeLimit);
            }
            if !advanced {
                if shortfall.is_some() || fineness <= FINEST {
                    break Some(Shortfall::Rounding);
                }
                fineness = (fineness / 256.0).max(FINEST);
                effort = Effort::new(fineness);
            }
        };
        let shortfall = shortfall.filter(|_| !brackets.iter().all(|bracket| bracket.is_narrow(precision)));
        Ok((brackets.iter().map(Bracket::bounds).collect(), shortfall))
    }
}

/// Times proved to lie before and after a quantile, with the estimates of the curve there.
struct Bracket {
    level: f64,
    before: (f64, f64),
    after: (f64, f64),
    /// Where the quantile seems to lie, if the last trials say.
    guess: f64,
}

impl Bracket {
    fn new(level: f64, at_once: Bounds, eventually: Bounds) -> Self {
        let (start, end) = ((0.0, at_once.value), (f64::INFINITY, eventually.value));
        // After time 0 the curve is constant or rises strictly, so it never reaches its limit late.
        let (before, after) = match level {
            _ if level <= at_once.lower => (start, start),
            _ if level >= eventually.upper && level > at_once.upper => (end, end),
            _ => (start, end),
        };
        Self { level, before, after, guess: f64::NAN }
    }

    fn bounds(&self) -> Bounds {
        Bounds::between(self.before.0, self.after.0)
    }

    fn is_narrow(&self, precision: f64) -> bool {
        self.bounds().meets(precision)
    }

    fn trials(&self, scale: f64, precision: f64) -> Vec<f64> {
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
    fn learn(&mut self, times: &[f64], values: &[Bounds]) -> bool {
        let (early, late) = (self.before.0, self.after.0);
        for (&time, value) in times.iter().zip(values) {
            if value.upper < self.level && time > self.before.0 {
                self.before = (time, value.value);
            } else if value.lower >= self.level && time < self.after.0 {
                self.after = (time, value.value);
            }
        }
        // Later trials crowd together, where a polynomial would magnify their errors.
        self.guess = if early == 0.0 || late.is_infinite() { self.interpolate(times, values) } else { f64::NAN };
        self.after.0 - self.before.0 < 0.75 * (late - early) || self.before.0 > 2.0 * early
    }
}

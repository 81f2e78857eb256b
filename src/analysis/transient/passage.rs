//! The time to reach a set of states: its distribution, its mean and its quantiles.

use super::drain::time_in;
use super::effort::{Effort, MET, bearable_in_probability, share};
use super::quantile::Bracket;
use super::reach::{Race, Until};
use super::{in_order, start_of};
use crate::analysis::sets::outside;
use crate::analysis::{Goal, Origin, Question, Shortfall, until_exit};
use crate::bounds::Bounds;
use crate::engine::{Engine, StateSet};
use crate::error::{Error, Result};
use crate::methods::uniformization::Parts;

/// Rounding leaves nothing to gain from asking for more than this in a probability.
const FINEST: f64 = 1e-14;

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
    let questions = [time_in(&everywhere), Question::Enters(target), Question::Enters(&race.failing)];
    let end = until_exit(engine, origin, &race.moving, &questions, goal)?;
    let eventually = curve.probability([end.values[1], if can_miss { end.values[2] } else { Bounds::default() }]);
    let mean = if can_miss { Bounds::exact(f64::INFINITY) } else { end.values[0] };

    let mut effort = Effort::for_probabilities(goal.precision);
    let bearable = |value, missed| bearable_in_probability(value, missed, goal.precision);
    let (reached, shortfall) = curve.at(&sorted, &mut effort, &bearable)?;
    let (quantiles, unsettled) = curve.quantiles(levels, eventually, end.values[0], goal.precision)?;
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

    /// Narrows the brackets in one run, which goes as far as they need. `stay` is the mean time in the moving states.
    fn survey(&self, brackets: &mut [Bracket], eventually: Bounds, stay: Bounds, precision: f64) -> Result<()> {
        let mut open: Vec<&mut Bracket> = brackets.iter_mut().filter(|bracket| !bracket.is_narrow(precision)).collect();
        // By Markov's inequality the curve has reached the level by then. A proof comes from the run.
        let latest = |level: f64| 1.01 * stay.upper / (eventually.lower - level).max(FINEST * level);
        let last = open.iter().map(|bracket| latest(bracket.level)).fold(0.0, f64::max).min(1e300);
        if last == 0.0 {
            return Ok(());
        }
        // What the precision of a quantile asks of the curve, if the distribution is exponential.
        let bearable = |level: f64| precision * (level - 1.0) * (-level).ln_1p();
        let mut effort = Effort::new(precision / 2.0);
        effort.allow(open.iter().map(|bracket| bearable(bracket.level) / 6.0).fold(MET, f64::min));
        let mut start = 0.0;
        self.race.trace(start_of(self.origin), last, &mut effort, &mut |end, read| {
            let curve = |time| Ok(self.probability(read(time)?));
            let reached = curve(end)?;
            let passed = open.extract_if(.., |bracket| bracket.note(end, reached) == Some(true));
            passed.into_iter().try_for_each(|bracket| bracket.close_in(start, &curve, precision))?;
            start = end;
            // Later bounds are no narrower.
            Ok(open.iter().any(|bracket| reached.upper < bracket.level))
        })
    }

    /// What the survey leaves open takes further runs, each for the trial times of all the levels.
    fn quantiles(
        &self,
        levels: &[f64],
        eventually: Bounds,
        stay: Bounds,
        precision: f64,
    ) -> Result<(Vec<Bounds>, Option<Shortfall>)> {
        let at_once = self.at(&[0.0], &mut Effort::new(precision), &|_, _| MET)?.0[0];
        let mut brackets: Vec<Bracket> = levels.iter().map(|&level| Bracket::new(level, at_once, eventually)).collect();
        self.survey(&mut brackets, eventually, stay, precision)?;
        let mut fineness = (precision / 16.0).max(FINEST);
        let mut effort = Effort::new(fineness);
        let shortfall = loop {
            let open: Vec<&Bracket> = brackets.iter().filter(|bracket| !bracket.is_narrow(precision)).collect();
            if open.is_empty() {
                break None;
            }
            let trials: Vec<f64> = open.iter().flat_map(|bracket| bracket.trials(stay.value, precision)).collect();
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

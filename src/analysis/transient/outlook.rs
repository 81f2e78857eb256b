//! Which forecast to try after a leg. Those that need a linear system wait until they are likely to hold.

use super::drain::Drain;
use super::effort::Effort;
use super::forecast::Forecast;
use super::way::Way;
use crate::analysis::Enclosure;
use crate::bounds::Bounds;
use crate::engine::{Engine, Sum};
use crate::error::{Error, Result};
use crate::methods::uniformization::{Estimate, Snapshot, Start, Task};

/// About how many passes a hard linear system takes.
const SOLVING: f64 = 4000.0;
/// Rounding alone sets two vectors of norm 1 about this far apart.
const NOISE: f64 = 1e-13;

/// Encloses the vector that the chain tends to, given a relative precision and the size below
/// which entries need not meet it.
pub type Limit<'a> = &'a dyn Fn(f64, f64) -> Result<Enclosure>;

/// A proof about the rest of the way.
pub enum Outlook<'a> {
    Forecast(Forecast<'a>),
    Drain(Drain),
}

impl Outlook<'_> {
    /// Keeps the relative precision of the mass that is left, as far as that can be done.
    pub fn bound_tail(&mut self, way: &Way<'_>) -> Result<()> {
        let Self::Drain(drain) = self else { return Ok(()) };
        affordably(way.engine(), || drain.bound_tail(way.task, way.rest())).map(drop)
    }

    /// At a later time, without what was accumulated up to now.
    pub fn snapshot(&self, way: &Way<'_>, time: f64) -> Result<Snapshot> {
        way.engine().context().check_cancelled()?;
        let duration = Bounds::exact(time) - Bounds::exact(way.now);
        match self {
            Self::Forecast(forecast) => Ok(forecast.moment(way.task, duration)?.snapshot(way.task, false)?.0),
            Self::Drain(drain) => Ok(drain.snapshot(way.task, duration, way.norm)),
        }
    }
}

pub struct Lookout<'a> {
    limit: Option<Limit<'a>>,
    enclosure: Option<Enclosure>,
    /// About how far the vector is from a lasting shape, judged by how much the last leg changed it.
    unsettled: f64,
}

impl<'a> Lookout<'a> {
    pub fn new(limit: Option<Limit<'a>>) -> Self {
        Self { limit, enclosure: None, unsettled: f64::INFINITY }
    }

    /// Whether it can forecast from a vector with absolute errors, which hide a trend.
    pub fn bears_noise(&self, task: &Task<'_>) -> bool {
        self.limit.is_some() || Drain::moving(task).is_some()
    }

    /// Learns from the two ends of a leg that began at the time `before`.
    pub fn compare(&mut self, way: &Way<'_>, before: f64, start: Start<'_>, end: Option<&Estimate>) -> Result<()> {
        if let (Start::Vector(earlier, _), Some(end), Some(_)) = (start, end, Drain::moving(way.task)) {
            let (first, last) = (start.norm(&way.task.dynamics)?.value, end.as_start().norm(&way.task.dynamics)?.value);
            let change: Sum = way.engine().zip([], [earlier, &end.vector], |_, [], [earlier, later]| {
                Ok(Sum::of(earlier.iter().zip(later).map(|(a, b)| (a * (last / first) - b).abs()).sum()))
            })?;
            // The distance shrinks exponentially.
            self.unsettled = last * (change.total() / last).min(1.0).powf((way.now / before).min(3.0));
        }
        Ok(())
    }

    /// What can be proved from the vector at `way.now`, if that is sharp enough.
    pub fn look<'v>(&mut self, way: &Way<'_>, reached: &'v Estimate, effort: &Effort) -> Result<Option<Outlook<'v>>> {
        let (dynamics, rest, relative) = (&way.task.dynamics, way.rest(), effort.precision / 4.0);
        let bearable = way.allowance + 2.0 * reached.slack.absolute();
        let trend = Forecast::by_trend(dynamics, reached, rest.next_up(), relative)?;
        if trend.own_error(rest) <= bearable {
            return Ok(Some(Outlook::Forecast(trend)));
        }
        let steps = way.steps_for(rest, effort);
        let far = steps > 4.0 * way.steps && (steps * effort.tuning.share > SOLVING || way.rounds(rest, effort));
        let calm = trend.unrest() <= way.norm * (1e-3 / way.now).max(1e-12 * way.engine().matrix().largest_exit_rate());
        if far
            && self.unsettled.min(trend.own_error(way.now)) <= bearable.max(NOISE)
            && let Some(drain) = drain(way, reached, effort)?
        {
            return Ok(Some(Outlook::Drain(drain)));
        }
        if let Some(limit) = self.limit.take_if(|_| calm && far) {
            let smallest = way.allowance / way.engine().states() as f64 / 4.0;
            self.enclosure = affordably(way.engine(), || limit(relative / 2.0, smallest))?;
        }
        let forecast = self.enclosure.as_ref().map(|limit| Forecast::by_limit(dynamics, reached, limit, relative));
        Ok(forecast.transpose()?.filter(|forecast| forecast.own_error(rest) <= bearable).map(Outlook::Forecast))
    }
}

/// Small enough for the mass that is left after some 30 mean lifetimes.
fn relative_in_drain(effort: &Effort) -> f64 {
    (effort.precision / 40.0).max(NOISE)
}

fn drain(way: &Way<'_>, reached: &Estimate, effort: &Effort) -> Result<Option<Drain>> {
    // Otherwise the trend will show above the errors, and is both cheaper and sharper.
    let rounds = way.rounds(way.rest(), effort);
    let Some(moving) = Drain::moving(way.task).filter(|_| rounds || effort.tuning.drift < 1.0) else { return Ok(None) };
    let drain =
        affordably(way.engine(), || Drain::new(way.task, moving, reached, relative_in_drain(effort), way.allowance))?
            .flatten();
    // A chain that can be squared has a sharper way on.
    let is_final = |drain: &Drain| rounds && !way.can_square && drain.error <= 2.0 * drain.floor;
    Ok(drain.filter(|drain| drain.error <= way.allowance + 8.0 * reached.slack.absolute() || is_final(drain)))
}

/// What `solve` gives, unless it needs more time or memory than there is.
fn affordably<T>(engine: &Engine, solve: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
    match engine.together(solve) {
        Err(Error::TimeLimit | Error::Resources(_)) => Ok(None),
        solved => solved.map(Some),
    }
}

//! The way to the last time. A long way goes in legs, and ends early once the rest can be forecast with proof.

use super::effort::Effort;
use super::measures::within_time;
use super::outlook::{Limit, Lookout};
use super::way::Way;
use crate::error::Result;
use crate::methods::uniformization::{Estimate, Leg, Parts, Snapshot, Start, Task, can_compensate, compensate};

/// Takes the end of a stretch of time, and a way to read any time within it. Says whether to go on.
pub type Look<'a, T> = &'a mut dyn FnMut(f64, &dyn Fn(f64) -> Result<T>) -> Result<bool>;

/// A snapshot at each of `times`, which are positive and ascend.
pub fn follow(
    task: &Task<'_>,
    origin: Start<'_>,
    times: &[f64],
    limit: Option<Limit<'_>>,
    effort: &mut Effort,
) -> Result<Vec<Snapshot>> {
    let Some(&last) = times.last() else { return Ok(Vec::new()) };
    let mut lookout = Lookout::new(limit);
    let mut way = Way::new(task, origin, (last, times.len()), lookout.bears_noise(task), effort)?;
    let compensates = !way.can_square && way.rounds(last, effort) && can_compensate(way.engine(), way.norm, times);
    effort.can_round_less |= way.can_square || compensates;
    if compensates && effort.exacting {
        let leg = Leg { start: origin, stops: times, beyond: 0.0, logged: false, tolerance: way.allowance };
        if let Some(arrival) = within_time(compensate(task, leg), effort)? {
            return Ok(arrival.snapshots);
        }
    }
    let mut snapshots = Vec::with_capacity(times.len());
    let mut reached: Option<Estimate> = None;

    while snapshots.len() < times.len() {
        let pending = &times[snapshots.len()..];
        let outlook = match &reached {
            Some(reached) if !effort.late => lookout.look(&way, reached, effort)?,
            _ => None,
        };
        if let Some(mut outlook) = outlook {
            outlook.bound_tail(&way)?;
            for &time in pending {
                snapshots.push(way.since_origin(outlook.snapshot(&way, time)?)?);
            }
        } else if way.is_spent(effort) {
            for &time in pending {
                snapshots.push(way.since_origin(way.unknown(time)?)?);
            }
        } else {
            let (start, before) = (reached.as_ref().map_or(origin, Estimate::as_start), way.now);
            let Some(mut arrival) = way.advance(start, pending, effort)? else { continue };
            lookout.compare(&way, before, start, arrival.end.as_ref())?;
            snapshots.append(&mut arrival.snapshots);
            reached = arrival.end;
        }
    }
    Ok(snapshots)
}

/// Shows `look` the parts of the probes at all times up to `last`, in one run. The probes must have gauges.
/// It ends early at the time limit, and where squaring is the cheaper way on.
pub fn trace(
    task: &Task<'_>,
    origin: Start<'_>,
    last: f64,
    effort: &mut Effort,
    look: Look<'_, Vec<Parts>>,
) -> Result<()> {
    let mut lookout = Lookout::new(None);
    let mut way = Way::new(task, origin, (last, 1), lookout.bears_noise(task), effort)?;
    let mut reached: Option<Estimate> = None;
    loop {
        if let Some(reached) = &reached
            && let Some(outlook) = lookout.look(&way, reached, effort)?
        {
            return look(last, &|time| Ok(way.since_origin(outlook.snapshot(&way, time)?)?.parts)).map(drop);
        }
        let (start, before) = (reached.as_ref().map_or(origin, Estimate::as_start), way.now);
        let Some((stretch, end)) = way.advance_logged(start, effort)? else { return Ok(()) };
        if !look(way.now, &|time| Ok(stretch.parts(task, time)))? || effort.late || end.is_none() {
            return Ok(());
        }
        lookout.compare(&way, before, start, end.as_ref())?;
        reached = end;
    }
}

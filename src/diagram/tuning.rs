//! Improves an order by trials on a small copy of the model.
//!
//! Where variables count many tokens, the work grows as a power of their number, and the exponent
//! depends on the order in ways that no measure of distance foresees. Keeping each variable near
//! its initial value gives a model of the same shape that takes a millisecond to explore.

use super::Diagram;
use crate::context::Context;
use crate::error::{Error, Result};
use crate::model::{Start, System};
use std::sync::Arc;

/// What compiling an action counts as.
const WORK_PER_ACTION: u64 = 64;

struct Trials<'a> {
    context: &'a Context,
    system: &'a Arc<System>,
    windows: Vec<(i32, i32)>,
    work_left: u64,
}

/// An order that is clearly better than each of `known` where variables stay within `radius` of
/// their initial values, if this much work finds one.
pub(super) fn better_order(
    context: &Context,
    system: &Arc<System>,
    known: &[Vec<usize>],
    radius: i32,
    work: u64,
) -> Result<Option<Vec<usize>>> {
    let Start::Distribution(starts) = &system.model.start else { return Ok(None) };
    let window = |(variable, &value): (usize, &i32)| {
        let (low, high) = system.range(variable);
        (low.max(value.saturating_sub(radius)), high.min(value.saturating_add(radius)))
    };
    let windows: Vec<_> = starts[0].0.iter().enumerate().map(window).collect();
    if windows.len() < 3 || (0..windows.len()).all(|variable| windows[variable] == system.range(variable)) {
        return Ok(None);
    }
    let mut trials = Trials { context, system, windows, work_left: work };
    // A copy that allows fewer trials than this is not small enough to learn from.
    let (mut least, mut best) = (work / 32, None);
    for order in known {
        if let Some(cost) = trials.cost(order, least)? {
            (least, best) = (cost, Some(order.clone()));
        }
    }
    let (Some(mut best), to_beat) = (best, least / 2) else { return Ok(None) };
    let mut random = fastrand::Rng::with_seed(work);
    while trials.work_left > 0 {
        let order = varied(&best, &mut random);
        if let Some(cost) = trials.cost(&order, least)? {
            (least, best) = (cost, order);
        }
    }
    Ok((least < to_beat).then_some(best))
}

/// Moves one variable, or a stretch of them, which it may also turn round.
fn varied(order: &[usize], random: &mut fastrand::Rng) -> Vec<usize> {
    let mut order = order.to_vec();
    let length = if random.bool() { 1 } else { random.usize(1..=order.len()) };
    let start = random.usize(..=order.len() - length);
    let mut stretch: Vec<_> = order.drain(start..start + length).collect();
    if random.bool() {
        stretch.reverse();
    }
    let place = if length > 1 && random.bool() { start } else { random.usize(..=order.len()) };
    order.splice(place..place, stretch);
    order
}

impl Trials<'_> {
    /// The work of exploring the copy in this order, unless it is more than `most`.
    fn cost(&mut self, order: &[usize], most: u64) -> Result<Option<u64>> {
        let mut diagram = Diagram::new(self.context, self.system, order.to_vec())?;
        diagram.domains.iter_mut().zip(&self.windows).for_each(|(domain, &window)| (domain.low, domain.high) = window);
        diagram.work_limit = most;
        let outcome = diagram.reach();
        let work = diagram.forest.work;
        self.work_left = self.work_left.saturating_sub(work + WORK_PER_ACTION * (1 + self.system.actions.len() as u64));
        match outcome {
            Ok(_) => Ok((work <= most).then_some(work)),
            // Of several initial states, some may lie outside the copy.
            Err(Error::Resources(_) | Error::Input(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }
}

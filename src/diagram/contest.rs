//! Chooses the order of the variables by trial.
//!
//! The declared order goes first, since it gives regular matrices. Nobody can foresee a diagram's
//! size, so if that takes long, it and any promising rivals get more and more work in turn. Work
//! is counted, not timed, so the result does not depend on the machine's speed.

use super::Diagram;
use super::declared::declared_order;
use super::order::{Ties, lift_dominant, widest_first};
use super::tuning::better_order;
use crate::context::Context;
use crate::error::Result;
use crate::model::System;
use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

/// About a tenth of a second's work.
const FIRST_ALLOWANCE: u64 = 1 << 23;
/// The work at which the declared order is first looked at for one variable that outgrows the rest.
const FIRST_LOOK: u64 = 1 << 17;
const MOST_ORDERS: usize = 4;
/// Each search for a better order: its radius, and its work, which an order must first have taken.
const TUNINGS: [(i32, u64); 2] = [(5, 1 << 25), (8, 1 << 27)];

/// The work at which the referee is first told how the search stands.
const FIRST_REPORT: u64 = 1 << 15;
/// About what the processor's caches hold.
const CACHE_BYTES: u64 = 12 << 20;

/// How the search for the reachable states stands.
pub struct Standing {
    /// In all orders together.
    pub work: u64,
    /// The same, weighed by how hard it was: light work counts little, and tables beyond the caches count more.
    pub effort: u64,
    /// There are at least so many states.
    pub states: f64,
    /// By variable, the least and the greatest value found in the current order.
    pub extremes: Vec<(i32, i32)>,
}

pub trait Referee: Send {
    /// Is called each time that the work has grown by a quarter.
    fn look(&mut self, standing: &Standing) -> Result<()>;
}

pub(super) struct Contest {
    referee: Arc<Mutex<dyn Referee>>,
    /// The work of earlier turns, and the total at which the referee looks next.
    spent: u64,
    next_report: u64,
    /// The effort so far, and how much of the current order's work that covers.
    effort: u64,
    weighed: u64,
    system: Arc<System>,
    entered: Vec<Vec<usize>>,
    /// Indices into `entered`, each with the work that it is allowed. The first has the turn.
    turns: VecDeque<(usize, u64)>,
    has_sought_compact_order: bool,
    tunings: usize,
    next_look: u64,
    interrupted: bool,
    /// Whether the current order has found the states, and only looks for faults among them.
    pub has_finished: bool,
}

impl Contest {
    pub fn new(system: &Arc<System>, referee: Arc<Mutex<dyn Referee>>) -> Self {
        let variables = &system.model.vocabulary.variables;
        let mut contest = Self {
            referee,
            spent: 0,
            effort: 0,
            weighed: 0,
            next_report: FIRST_REPORT,
            system: system.clone(),
            entered: Vec::new(),
            turns: VecDeque::new(),
            has_sought_compact_order: false,
            tunings: 0,
            next_look: FIRST_LOOK,
            interrupted: false,
            has_finished: false,
        };
        // The places of a net come in the order in which they were drawn.
        if variables.iter().all(|variable| variable.module.is_none()) {
            contest.enter_compact_order();
        }
        contest.enter(declared_order(system));
        contest
    }

    pub fn current(&self) -> &[usize] {
        &self.entered[self.turns[0].0]
    }

    fn enter(&mut self, order: Vec<usize>) {
        if self.entered.len() < MOST_ORDERS && !self.entered.contains(&order) {
            self.turns.push_back((self.entered.len(), FIRST_ALLOWANCE));
            self.entered.push(order);
        }
    }

    fn enter_compact_order(&mut self) {
        if std::mem::replace(&mut self.has_sought_compact_order, true) {
            return;
        }
        let ties = Ties::new(&self.system);
        let order = ties.compact_order();
        if 10 * ties.span(&order) < 7 * ties.span(&(0..order.len()).collect::<Vec<_>>()) {
            self.enter(order);
        }
    }

    /// `widths` tells how many values each level of the current order has been seen to take.
    fn enter_rivals(&mut self, widths: &[usize]) {
        self.enter(widest_first(self.current(), widths));
        self.enter_compact_order();
    }

    /// Lets a tuned order go next, if a better one than those entered is found.
    fn enter_tuned_order(&mut self, context: &Context, allowance: u64) -> Result<()> {
        let Some(&(radius, work)) = TUNINGS.get(self.tunings) else { return Ok(()) };
        self.tunings += 1;
        if let Some(order) = better_order(context, &self.system, &self.entered, radius, work)? {
            self.turns.insert(1, (self.entered.len(), allowance.max(4 * work)));
            self.entered.push(order);
        }
        Ok(())
    }

    /// Whether the current order, which is that of `diagram`, should make way for another.
    pub fn interrupts(&mut self, diagram: &Diagram) -> Result<bool> {
        let (context, work, widths) = (&diagram.context, diagram.forest.work, || diagram.widths());
        let hard_work = work.saturating_sub(diagram.forest.light_work / 16 * 15).max(self.weighed);
        let weight = (1 + diagram.memory.bytes() / CACHE_BYTES).min(4);
        self.effort += weight * (hard_work - std::mem::replace(&mut self.weighed, hard_work));
        if self.spent + work >= self.next_report {
            let standing = diagram.standing(self.spent + work, self.effort);
            self.next_report = standing.work + standing.work / 4;
            self.referee.lock().unwrap_or_else(PoisonError::into_inner).look(&standing)?;
        }
        if self.has_finished {
            return Ok(false);
        }
        if work > self.turns[0].1 {
            self.turns[0].1 *= 4;
            self.enter_rivals(&widths());
            if TUNINGS.get(self.tunings).is_some_and(|&(_, worth)| work > worth) {
                self.enter_tuned_order(context, self.turns[0].1)?;
            }
            self.interrupted = self.turns.len() > 1;
        } else if work > self.next_look && self.entered.len() == 1 {
            self.next_look *= 2;
            lift_dominant(self.current(), &widths(), work).into_iter().for_each(|order| self.enter(order));
            self.interrupted = self.turns.len() > 1;
        }
        Ok(self.interrupted)
    }

    /// Passes the turn on from an order that was interrupted or ran out of memory, if any is left.
    pub fn advance(&mut self, context: &Context, widths: &[usize], work: u64) -> Result<bool> {
        (self.spent, self.weighed, self.has_finished) = (self.spent + work, 0, false);
        if std::mem::take(&mut self.interrupted) {
            self.turns.rotate_left(1);
            return Ok(true);
        }
        self.enter_rivals(widths);
        if self.turns.len() == 1 && self.tunings == 0 {
            self.enter_tuned_order(context, 0)?;
        }
        self.turns.pop_front();
        Ok(!self.turns.is_empty())
    }
}

//! Sets apart the rules whose rates differ in most states.
//!
//! Folding such a rate value by value would describe the matrix one transition at a time. Without
//! the rate the rule's moves form long runs again, and the rate is worked out as they are read.

use super::Diagram;
use super::actions::{Purpose, Schedule};
use super::forest::Node;
use super::tables::{Map, map_bytes};
use super::term::Term;
use crate::error::Result;
use crate::expr::Expr;
use crate::model::{Action, Rule, Share};

/// Working a rate out in this many states costs about as much as folding it on one edge.
const STATES_PER_FOLD: f64 = 16.0;
/// So few folds take no time.
const FEW_FOLDS: f64 = 1024.0;
/// A rate that reads the last variable would cut runs of this length into single transitions.
const LONG_RUN: f64 = 48.0;

/// Some of the model's actions.
pub struct Batch {
    actions: Vec<Action>,
    /// What their rates are to be multiplied by, in the state that they leave. It may be zero.
    pub rate: Option<Expr>,
}

impl Diagram {
    /// Together the batches make the model's transitions from `set`, which must show no fault.
    pub fn batches(&mut self, set: Node) -> Result<Vec<Batch>> {
        let most_folds = FEW_FOLDS.max(self.forest.size(set) / STATES_PER_FOLD);
        let mut batches = vec![Batch { actions: Vec::new(), rate: None }];
        for mut action in self.system.actions.clone() {
            for position in 0..action.shares.len() {
                let mut kept = Vec::new();
                let share = action.shares[position].clone();
                for rule in share.rules() {
                    if !self.is_varied(rule, set, most_folds)? {
                        kept.push(rule);
                        continue;
                    }
                    let mut alone = action.clone();
                    alone.shares[position] = Share::Rules([Rule { rate: Expr::Constant(1.0), ..rule.clone() }].into());
                    batches.push(Batch { actions: vec![alone], rate: Some(rule.rate.clone()) });
                }
                if kept.len() < share.rules().len() {
                    action.shares[position] = Share::Rules(kept.into_iter().cloned().collect());
                    break;
                }
            }
            batches[0].actions.push(action);
        }
        Ok(batches)
    }

    /// Compiles a batch with its rates. Relations made before mean nothing afterwards.
    pub fn schedule_batch(&mut self, batch: &Batch) -> Schedule {
        self.schedule_actions(&batch.actions, Purpose::Rates)
    }

    fn is_varied(&mut self, rule: &Rule, set: Node, most_folds: f64) -> Result<bool> {
        if self.forest.size(set) <= most_folds {
            return Ok(false);
        }
        let width = |variable: usize| f64::from(self.domains[variable].high.abs_diff(self.domains[variable].low)) + 1.0;
        let last = self.order[self.order.len() - 1];
        if rule.rate.fields().contains(&last) && self.has_long_runs(set) {
            return Ok(true);
        }
        if rule.rate.fields().into_iter().map(width).product::<f64>() <= most_folds {
            return Ok(false);
        }
        let rate = self.compile(&Expr::choose(rule.guard.clone(), rule.rate.clone(), Expr::Constant(0.0)));
        let mut folds_left = most_folds;
        let outcome = self.fold(rate, set, &mut Map::default(), &mut folds_left);
        self.borrowed_bytes = 0;
        outcome.map(|()| folds_left < 0.0)
    }

    /// Whether the last variable has many values where the others have their middle ones.
    fn has_long_runs(&self, set: Node) -> bool {
        let middle = |node| self.forest.edge(node, self.forest.width(node) / 2).child;
        let last = (1..self.order.len()).fold(set, |node, _| middle(node));
        self.forest.width(last) as f64 >= LONG_RUN
    }

    /// Counts down the edges on which `term` would have to be folded, until none are left.
    fn fold(&mut self, term: Term, node: Node, seen: &mut Map<(Term, Node), ()>, left: &mut f64) -> Result<()> {
        if !term.is_open() || *left < 0.0 || seen.insert((term, node), ()).is_some() {
            return Ok(());
        }
        let (level, width) = (self.forest.level(node), self.forest.width(node));
        *left -= width as f64;
        self.borrowed_bytes = map_bytes(seen);
        for position in 0..if self.relations.terms.bottom(term) > level { width } else { 0 } {
            let edge = self.forest.edge(node, position);
            let rest = self.relations.terms.bind(term, level, edge.value);
            self.fold(rest, edge.child, seen, left)?;
            self.forest.work += 1;
            self.tick()?;
            if *left < 0.0 {
                break;
            }
        }
        Ok(())
    }
}

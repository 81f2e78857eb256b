//! Where a walk among vanishing markings ends, and how often it visits each on the way.
//!
//! Markings are eliminated one by one as in GTH (Grassmann, Taksar and Heyman 1985): the chance of
//! leaving one is the sum of its ways out, so loops cost no subtraction. They are taken in
//! reverse postorder, in which a graph without loops gains no edge.

use std::collections::{BTreeMap, BTreeSet};

/// The most edges that elimination may update.
const MOST_WORK: usize = 20_000_000;

#[derive(Clone, Copy)]
pub struct Step {
    pub target: usize,
    pub transition: usize,
    pub chance: f64,
}

pub enum Failure {
    /// No way leads from this marking to a tangible one.
    Trap(usize),
    TooTangled,
}

/// The expected visits to each marking from marking 0. A tangible marking has no steps, so its
/// figure is the chance of ending there.
pub fn visits(steps: &[Vec<Step>]) -> Result<Vec<f64>, Failure> {
    let mut onward = vec![BTreeMap::<usize, f64>::new(); steps.len()];
    let mut sources = vec![BTreeSet::new(); steps.len()];
    for (marking, steps) in steps.iter().enumerate() {
        for step in steps {
            *onward[marking].entry(step.target).or_default() += step.chance;
            sources[step.target].insert(marking);
        }
    }
    let mut visits = vec![0.0; steps.len()];
    visits[0] = 1.0;
    let (mut eliminated, mut work) = (Vec::new(), 0);
    for marking in reached_from(steps, 0).into_iter().rev().filter(|&marking| !steps[marking].is_empty()) {
        let (mut ways_out, mut ways_in) = (std::mem::take(&mut onward[marking]), std::mem::take(&mut sources[marking]));
        ways_out.remove(&marking);
        ways_in.remove(&marking);
        let leaving: f64 = ways_out.values().sum();
        work += ways_in.len() * ways_out.len();
        if leaving == 0.0 || work > MOST_WORK {
            return Err(if leaving == 0.0 { Failure::Trap(marking) } else { Failure::TooTangled });
        }
        let returns: Vec<_> =
            ways_in.iter().filter_map(|&source| Some((source, onward[source].remove(&marking)?))).collect();
        for (&target, &chance) in &ways_out {
            let share = chance / leaving;
            visits[target] += visits[marking] * share;
            sources[target].remove(&marking);
            for &(source, chance) in &returns {
                *onward[source].entry(target).or_default() += chance * share;
                sources[target].insert(source);
            }
        }
        eliminated.push((marking, returns, leaving));
    }
    for (marking, returns, leaving) in eliminated.into_iter().rev() {
        let again: f64 = returns.iter().map(|&(source, chance)| visits[source] * chance).sum();
        visits[marking] = (visits[marking] + again) / leaving;
    }
    Ok(visits)
}

/// The markings that `start` reaches, in postorder.
pub fn reached_from(steps: &[Vec<Step>], start: usize) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::new(), vec![false; steps.len()]);
    let mut path = vec![(start, steps[start].iter())];
    seen[start] = true;
    while let Some((marking, untried)) = path.last_mut() {
        if let Some(step) = untried.find(|step| !std::mem::replace(&mut seen[step.target], true)) {
            path.push((step.target, steps[step.target].iter()));
        } else {
            order.push(*marking);
            path.pop();
        }
    }
    order
}

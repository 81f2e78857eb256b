//! Numbers the states of a diagram, and plans their matrix.

use super::{Plan, cuts, distribution, patterns};
use crate::context::Context;
use crate::diagram::{Diagram, Forest, Node, Reachable};
use crate::error::{Error, Result};
use crate::model::Start;
use crate::states::Ranking;
use crate::store::{Initial, MAX_TILE};
use std::ops::Range;
use std::sync::Arc;

/// Gives nothing if describing the matrix takes more than this much work.
pub fn plan(context: &Context, reachable: &mut Reachable, allowance: u64) -> Result<Option<Plan>> {
    let states = reachable.count();
    if i64::try_from(&states).is_err() {
        let digits = states.to_string();
        let states = if digits.len() > 30 { format!("over 1e{}", digits.len() - 1) } else { digits };
        return Err(Error::Resources(format!("the model has {states} states, far too many to store its matrix")));
    }
    let nodes = reachable.diagram.forest.nodes_below(reachable.states);
    let ranking = Arc::new(rank(context, &reachable.diagram, &nodes)?);
    // A matrix that is far too large is refused before it is described.
    drop(cuts::reserve(context, ranking.count(Ranking::ROOT), MAX_TILE)?);
    let initial = match &reachable.model().start {
        Start::Satisfying(_) => {
            Initial::of_ranges(index_ranges(context, &reachable.diagram.forest, reachable.initial, &ranking)?)
        }
        Start::Distribution(starts) => {
            distribution(starts, |state| ranking.index_of(state).expect("an initial state is reachable"))
        }
    };
    let described = reachable.within(allowance, |reachable| patterns::build(context, reachable, &ranking, &nodes))?;
    let Some(source) = described else { return Ok(None) };
    let (order, tiling) = (Some(reachable.diagram.order().to_vec()), cuts::tiling(context, &ranking, source.runs)?);
    Ok(Some(Plan { states: ranking, order, initial, tiling, source: Box::new(source) }))
}

/// Numbers the nodes as they come in `nodes`.
fn rank(context: &Context, diagram: &Diagram, nodes: &[Node]) -> Result<Ranking> {
    let edges = nodes.iter().map(|&node| diagram.forest.width(node)).sum();
    let memory = context.memory.reserve(Ranking::bytes_needed(nodes.len(), edges), "the state space")?;
    let mut numbers = vec![0; diagram.forest.slots()];
    nodes.iter().zip(0..).for_each(|(node, number)| numbers[node.index()] = number);
    let edges = |&node| diagram.forest.edges(node).iter().map(|edge| (edge.value, numbers[edge.child.index()]));
    Ranking::new(diagram.order(), nodes.iter().map(edges), memory)
}

/// The indices of a set of reachable states, as ascending ranges.
fn index_ranges(context: &Context, forest: &Forest, set: Node, ranking: &Ranking) -> Result<Vec<Range<u64>>> {
    const PURPOSE: &str = "the list of initial states";
    let mut memory = context.memory.reserve(0, PURPOSE)?;
    let mut ranges: Vec<Range<u64>> = Vec::new();
    let mut waiting = vec![(set, Ranking::ROOT, 0)];
    while let Some((part, whole, first)) = waiting.pop() {
        let count = ranking.count(whole);
        if count >> f64::MANTISSA_DIGITS != 0 || forest.size(part) != count as f64 {
            for edge in forest.edges(part).iter().rev() {
                let found = ranking.find(whole, edge.value).expect("the set is reachable");
                waiting.push((edge.child, ranking.child(found), first + ranking.offset(found)));
            }
        } else if let Some(last) = ranges.last_mut().filter(|last| last.end == first) {
            last.end += count;
        } else {
            if ranges.len() == ranges.capacity() {
                context.keep_going()?;
                memory.resize(2 * size_of_val(&ranges[..]) as u64, PURPOSE)?;
            }
            ranges.push(first..first + count);
        }
    }
    Ok(ranges)
}

//! Sorts the immediate transitions into *teams* that cannot affect each other.
//!
//! Whenever a team moves, it chooses among its own enabled transitions by their priorities and weights, whatever the
//! other teams have done. So the teams may take any turns, and a cascade follows one order of them in place of all.

use super::regions::is_shift;
use crate::expr::Expr;
use crate::model::Rule;

/// A number for each of these rules, which is the same for two if one changes what the other looks at.
pub fn of(rules: &[&Rule], places: usize) -> Vec<usize> {
    let (mut readers, mut writers) = (vec![Vec::new(); places], vec![Vec::new(); places]);
    for (index, Rule { guard, rate, updates }) in rules.iter().enumerate() {
        // Constants are added to a place in any order.
        let varying = updates.iter().filter(|update| !is_shift(update)).map(|(_, value)| value);
        Expr::fields_of([guard, rate].into_iter().chain(varying)).into_iter().for_each(|it| readers[it].push(index));
        updates.iter().for_each(|(place, _)| writers[*place].push(index));
    }
    let mut parents: Vec<_> = (0..rules.len()).collect();
    for (readers, writers) in readers.iter().zip(&writers).filter(|(readers, _)| !readers.is_empty()) {
        let Some(&first) = writers.first() else { continue };
        for &other in readers.iter().chain(writers) {
            let [first, other] = [first, other].map(|member| root(&mut parents, member));
            parents[other] = first;
        }
    }
    (0..rules.len()).map(|member| root(&mut parents, member)).collect()
}

fn root(parents: &mut [usize], mut member: usize) -> usize {
    while parents[member] != member {
        parents[member] = parents[parents[member]];
        member = parents[member];
    }
    member
}

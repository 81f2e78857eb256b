//! The declared order, with changes that suit the matrix and leave its iterations alone.
//!
//! A transition leads up or down in the numbering as the first variable that it changes does. So
//! Gauss-Seidel computes the same values in every order that keeps the variables of each event's
//! update in their declared sequence. Other orders were measured to take up to six times the passes.

use super::order::Ties;
use crate::model::System;

/// A variable with this many values is wide, and one with at most `NARROW` is narrow.
const WIDE: f64 = 64.0;
const NARROW: f64 = 8.0;

pub(super) fn declared_order(system: &System) -> Vec<usize> {
    let variables = system.model.vocabulary.variables.len();
    let width = |variable| {
        let (low, high) = system.range(variable);
        f64::from(high) - f64::from(low) + 1.0
    };
    let widths: Vec<_> = (0..variables).map(width).collect();
    let groups = system.actions.iter().map(|action| system.changed(action).collect()).collect();
    let changed_together = Ties { variables, groups };
    let ties = Ties::new(system);
    let mut order: Vec<_> = (0..variables).collect();
    lower_early_declarations(&mut order, &ties);
    let compact = order.clone();
    sink_small_part(&mut order, &widths, &changed_together);
    lift_second_wide_variable(&mut order, &widths, &changed_together);
    if ties.span(&order) <= ties.span(&compact) * 5 / 4 + 4 { order } else { compact }
}

/// Moves a variable that is declared long before all those it is tied to, as globals and shared
/// resources are, down to the first of them. The levels between need then not remember it.
fn lower_early_declarations(order: &mut [usize], ties: &Ties) {
    let mut partners = vec![Some(Vec::new()); order.len()];
    for group in &ties.groups {
        partners[group[0]].iter_mut().for_each(|later| later.extend_from_slice(&group[1..]));
        group[1..].iter().for_each(|&variable| partners[variable] = None);
    }
    // Going backward, each variable is still where it was declared when its turn comes.
    for (variable, later) in partners.into_iter().enumerate().rev() {
        let Some(mut later) = later.filter(|later| !later.is_empty()) else { continue };
        later.sort_unstable();
        let distance = order[variable..].iter().position(|other| later.binary_search(other).is_ok());
        order[variable..][..distance.unwrap_or(1)].rotate_left(1);
    }
}

/// Where a small part of the model lies within a large one, puts it last. Each transition of the
/// large part is then a run as long as the small one has states, with fewer different offsets.
fn sink_small_part(order: &mut [usize], widths: &[f64], changed_together: &Ties) {
    let mut parts = changed_together.parts(0);
    parts.iter_mut().for_each(|part| part.sort_unstable());
    let Some(large) = parts.iter().find(|part| part.ends_with(&[order.len() - 1]) && 2 * part.len() > order.len())
    else {
        return;
    };
    let fills_a_slice = |part: &[usize]| part.iter().map(|&variable| widths[variable]).product::<f64>() >= NARROW;
    if let Some(small) = parts.iter().rfind(|part| part[0] > large[0] && part.len() > 1 && fills_a_slice(part)) {
        order.sort_by_key(|variable| small.binary_search(variable).is_ok());
    }
}

/// Where only flags lie between two wide variables, brings those together. The tiles then form a
/// grid in the two, which threads can share.
fn lift_second_wide_variable(order: &mut [usize], widths: &[f64], changed_together: &Ties) {
    let mut not_narrow = (0..order.len()).filter(|&level| widths[order[level]] > NARROW);
    let (Some(first), Some(second)) = (not_narrow.next(), not_narrow.next()) else { return };
    let (flags, lifted) = (&order[first + 1..second], order[second]);
    let is_tied = |group: &Vec<usize>| group.contains(&lifted) && flags.iter().any(|flag| group.contains(flag));
    let are_wide = widths[order[first]].min(widths[lifted]) >= WIDE;
    if are_wide && second + 1 < order.len() && !changed_together.groups.iter().any(is_tied) {
        order[first + 1..=second].rotate_right(1);
    }
}

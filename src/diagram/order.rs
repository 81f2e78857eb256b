//! Orders of the variables, as the variable at each level.

use crate::model::System;

/// Moving variables stops paying after a few dozen rounds.
const ROUNDS: usize = 40;
/// A variable with fewer values costs little wherever it is, and the declared order often suits sweeps best.
const WIDE: usize = 1024;

/// Which variables the events tie together.
pub(super) struct Ties {
    pub variables: usize,
    pub groups: Vec<Vec<usize>>,
}

impl Ties {
    pub fn new(system: &System) -> Self {
        let mut groups: Vec<_> = system.actions.iter().map(|action| system.variables(action)).collect();
        groups.retain(|group| group.len() > 1);
        groups.sort_unstable();
        groups.dedup();
        Self { variables: system.model.vocabulary.variables.len(), groups }
    }

    /// The first and last level of each group.
    fn extents(&self, order: &[usize]) -> impl Iterator<Item = (usize, usize)> {
        let levels = levels_of(order);
        let widen = move |(top, bottom): (usize, usize), level: usize| (top.min(level), bottom.max(level));
        self.groups.iter().map(move |group| group.iter().map(|&v| levels[v]).fold((usize::MAX, 0), widen))
    }

    /// How many levels the events cross in all. A diagram must remember something about each
    /// event that crosses a level, so its width grows with this, often exponentially.
    pub fn span(&self, order: &[usize]) -> usize {
        self.extents(order).map(|(top, bottom)| bottom - top).sum()
    }

    /// An order that keeps the variables of each event close together.
    pub fn compact_order(&self) -> Vec<usize> {
        let declared: Vec<_> = (0..self.variables).collect();
        // The end of one search is a far corner, from which the next has narrow fronts.
        let corner = self.parts(0).concat()[self.variables - 1];
        let [from_declared, from_corner] = [declared, self.parts(corner).concat()].map(|order| self.pull(order));
        let mut order = std::cmp::min_by_key(from_declared, from_corner, |order| self.span(order));
        // Saturation is quickest when events begin low.
        if self.extents(&order).map(|(top, bottom)| top + bottom).sum::<usize>() < self.groups.len() * (order.len() - 1)
        {
            order.reverse();
        }
        order
    }

    /// The sets of variables that are tied to each other, each in breadth-first order.
    pub fn parts(&self, first: usize) -> Vec<Vec<usize>> {
        let mut groups_of = vec![Vec::new(); self.variables];
        for (number, group) in self.groups.iter().enumerate() {
            group.iter().for_each(|&variable| groups_of[variable].push(number));
        }
        let (mut placed, mut opened) = (vec![false; self.variables], vec![false; self.groups.len()]);
        let mut place = |variable: &usize| !std::mem::replace(&mut placed[*variable], true);
        let mut parts = Vec::new();
        for root in std::iter::once(first).chain(0..self.variables) {
            let (mut order, mut next) = (Vec::from_iter(Some(root).filter(&mut place)), 0);
            while let Some(&variable) = order.get(next) {
                for &group in groups_of[variable].iter().filter(|&&g| !std::mem::replace(&mut opened[g], true)) {
                    order.extend(self.groups[group].iter().copied().filter(&mut place));
                }
                next += 1;
            }
            parts.extend(Some(order).filter(|order| !order.is_empty()));
        }
        parts
    }

    /// Moves each variable to the mean of its groups' centres, and keeps the best order seen
    /// (Aloul, Markov and Sakallah 2003, FORCE: a fast and easy-to-implement variable-ordering
    /// heuristic). Small groups pull harder, since a large one is long in any order.
    fn pull(&self, mut order: Vec<usize>) -> Vec<usize> {
        let mut best = (self.span(&order), order.clone());
        for _ in 0..ROUNDS {
            let levels = levels_of(&order);
            let mut pulls: Vec<_> = levels.iter().map(|&level| (level as f64 * 1e-9, 1e-9)).collect();
            for group in &self.groups {
                let weight = 1.0 / group.len() as f64;
                let centre = group.iter().map(|&variable| levels[variable]).sum::<usize>() as f64 * weight;
                group.iter().for_each(|&v| pulls[v] = (pulls[v].0 + centre * weight, pulls[v].1 + weight));
            }
            order.sort_by(|&a, &b| (pulls[a].0 / pulls[a].1).total_cmp(&(pulls[b].0 / pulls[b].1)));
            if order.iter().enumerate().all(|(level, &variable)| levels[variable] == level) {
                break;
            }
            best = best.min((self.span(&order), order.clone()));
        }
        best.1
    }
}

fn levels_of(order: &[usize]) -> Vec<usize> {
    let mut levels = vec![0; order.len()];
    order.iter().enumerate().for_each(|(level, &variable)| levels[variable] = level);
    levels
}

/// Lifts the widest variable, if it has more values than all those above it have combinations, and
/// has taken the quadratic `work` that `widest_first` describes. There is then little to lose.
pub(super) fn lift_dominant(order: &[usize], widths: &[usize], work: u64) -> Option<Vec<usize>> {
    let (level, &width) = widths.iter().enumerate().rev().max_by_key(|&(_, width)| width)?;
    let above = widths[..level].iter().fold(1, |product: usize, &width| product.saturating_mul(width));
    (level > 0 && width >= WIDE.max(above.saturating_mul(4)) && work >= (width as u64).pow(2)).then(|| {
        let mut order = order.to_vec();
        order[..=level].rotate_right(1);
        order
    })
}

/// Lifts the variables that took very many values to the top. Such a variable, grown one value at
/// a time by events that begin above it, costs a node for every step; at the top it costs one.
pub(super) fn widest_first(order: &[usize], widths: &[usize]) -> Vec<usize> {
    let mut measured: Vec<_> = order.iter().zip(widths).collect();
    measured.sort_by_key(|&(_, &width)| std::cmp::Reverse(width.max(WIDE)));
    measured.into_iter().map(|(&variable, _)| variable).collect()
}

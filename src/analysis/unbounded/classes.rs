//! Sums that are kept apart for each closed class, so that one solve can serve many classes.

use crate::engine::{Sum, Tally, dot};
use crate::graph::ClosedClasses;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::ops::Range;

/// What tallies and tables take for each class, at most.
pub const BYTES_PER_CLASS: u64 = 320;

/// Which class each state is in. With no classes given, all states are in class 0.
#[derive(Clone, Copy)]
pub struct Partition<'a>(pub Option<&'a ClosedClasses>);

impl Partition<'_> {
    pub fn count(self) -> usize {
        self.0.map_or(1, |classes| classes.count() as usize)
    }

    /// The stretches of one class among `length` states from `first` on, by position in the piece.
    #[inline(always)]
    pub fn stretches(self, first: u64, length: usize) -> Vec<(usize, Range<usize>)> {
        let Some(classes) = self.0 else { return vec![(0, 0..length)] };
        let mut stretches: Vec<(usize, Range<usize>)> = Vec::new();
        for at in 0..length {
            match (classes.class_of(first + at as u64), stretches.last_mut()) {
                (Some(class), Some((last, range))) if class == *last && range.end == at => range.end += 1,
                (Some(class), _) => stretches.push((class, at..at + 1)),
                (None, _) => {}
            }
        }
        stretches
    }
}

/// A tally for each class that a pass has met.
#[derive(Default, Serialize, Deserialize)]
pub struct ByClass<T>(FxHashMap<usize, T>);

impl<T: Tally> ByClass<T> {
    pub fn add(&mut self, class: usize, tally: T) {
        self.0.entry(class).or_default().merge(tally);
    }

    /// One for each of so many classes.
    pub fn into_vec(mut self, count: usize) -> Vec<T> {
        (0..count).map(|class| self.0.remove(&class).unwrap_or_default()).collect()
    }
}

impl<T: Tally> Tally for ByClass<T> {
    fn merge(&mut self, later: Self) {
        later.0.into_iter().for_each(|(class, tally)| self.add(class, tally));
    }
}

/// `dot`, with no set-up for a stretch of a few states.
#[inline(always)]
pub fn inner(a: &[f64], b: &[f64]) -> Sum {
    if a.len() >= 16 {
        return dot(a, b);
    }
    let mut total = Sum::default();
    a.iter().zip(b).for_each(|(a, b)| total.add(a * b));
    total
}

/// How many states each class has.
pub fn sizes(classes: &ClosedClasses) -> Vec<u64> {
    let mut sizes = vec![0; classes.count() as usize];
    classes.recurrent.iter().filter_map(|state| classes.class_of(state)).for_each(|class| sizes[class] += 1);
    sizes
}

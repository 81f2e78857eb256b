//! What the pieces of a pass return, and how those results merge.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::sync::Mutex;

/// A result that merges across pieces, threads and ranks. `default()` changes nothing.
pub trait Tally: Default + Send + Serialize + DeserializeOwned {
    fn merge(&mut self, later: Self);
}

/// One tally for each task of a pass, so that the total does not depend on which thread ran which.
pub(super) struct Tallies<T>(Vec<Mutex<T>>);

impl<T: Tally> Tallies<T> {
    pub fn new(tasks: usize) -> Self {
        Self(std::iter::repeat_with(Mutex::default).take(if size_of::<T>() == 0 { 0 } else { tasks }).collect())
    }

    pub fn add(&self, task: usize, tally: T) {
        if let Some(total) = self.0.get(task) {
            total.lock().expect("no thread panicked").merge(tally);
        }
    }

    pub fn total(self) -> T {
        let mut total = T::default();
        self.0.into_iter().for_each(|tally| total.merge(tally.into_inner().expect("no thread panicked")));
        total
    }
}

impl Tally for () {
    fn merge(&mut self, (): Self) {}
}

/// A count.
impl Tally for u64 {
    fn merge(&mut self, later: Self) {
        *self += later;
    }
}

/// Merges element by element.
impl<T: Tally> Tally for Vec<T> {
    fn merge(&mut self, later: Self) {
        self.resize_with(self.len().max(later.len()), T::default);
        self.iter_mut().zip(later).for_each(|(mine, theirs)| mine.merge(theirs));
    }
}

macro_rules! tally_tuple {
    ($($part:ident $index:tt),+) => {
        impl<$($part: Tally),+> Tally for ($($part,)+) {
            fn merge(&mut self, later: Self) {
                $(self.$index.merge(later.$index);)+
            }
        }
    };
}
tally_tuple!(A 0, B 1);
tally_tuple!(A 0, B 1, C 2);
tally_tuple!(A 0, B 1, C 2, D 3);

/// A compensated sum, so that its error does not grow with the number of pieces.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Sum {
    high: f64,
    low: f64,
}

impl Sum {
    /// A total of `sum`s or `dot`s over the pieces of a pass errs by at most γ of this many
    /// roundings times the sum of the terms' magnitudes: 8 down a lane and 3 across lanes in a
    /// stretch of 64, 1 for the product, 1 for the total and 1 for second-order terms.
    pub const ROUNDINGS: u64 = 14;

    pub fn of(value: f64) -> Self {
        Self { high: value, low: 0.0 }
    }

    #[inline]
    pub fn add(&mut self, term: f64) {
        let (high, error) = crate::bounds::two_sum(self.high, term);
        self.high = high;
        self.low += error;
    }

    pub fn total(self) -> f64 {
        if self.high.is_finite() { self.high + self.low } else { self.high }
    }
}

impl Tally for Sum {
    fn merge(&mut self, later: Self) {
        self.add(later.high);
        self.low += later.low;
    }
}

/// Σ a[k] · b[k], in vector lanes.
#[inline(always)]
pub fn dot(a: &[f64], b: &[f64]) -> Sum {
    let (a_rows, a_rest) = a.as_chunks::<8>();
    let (b_rows, b_rest) = b[..a.len()].as_chunks::<8>();
    let (mut high, mut low) = ([0.0; 8], [0.0; 8]);
    for (a_stretch, b_stretch) in a_rows.chunks(8).zip(b_rows.chunks(8)) {
        let mut lanes = [0.0; 8];
        for (a_row, b_row) in a_stretch.iter().zip(b_stretch) {
            for lane in 0..8 {
                lanes[lane] += a_row[lane] * b_row[lane];
            }
        }
        for lane in 0..8 {
            let (total, error) = crate::bounds::two_sum(high[lane], lanes[lane]);
            high[lane] = total;
            low[lane] += error;
        }
    }
    let mut total = Sum::default();
    (0..8).for_each(|lane| total.merge(Sum { high: high[lane], low: low[lane] }));
    a_rest.iter().zip(b_rest).for_each(|(a, b)| total.add(a * b));
    total
}

/// Σ a[k], in vector lanes.
#[inline(always)]
pub fn sum(a: &[f64]) -> Sum {
    static ONES: [f64; 1024] = [1.0; 1024];
    let mut total = Sum::default();
    for part in a.chunks(ONES.len()) {
        total.merge(dot(part, &ONES));
    }
    total
}

macro_rules! extreme {
    ($name:ident, $start:expr, $beats:tt) => {
        /// An extreme value. NaN wins, so that it cannot go unnoticed.
        #[derive(Clone, Copy, Debug, Serialize, Deserialize)]
        pub struct $name(pub f64);

        impl Default for $name {
            fn default() -> Self {
                Self($start)
            }
        }

        impl Tally for $name {
            #[inline]
            fn merge(&mut self, later: Self) {
                if later.0 $beats self.0 || later.0.is_nan() {
                    *self = later;
                }
            }
        }
    };
}
extreme!(Max, f64::NEG_INFINITY, >);
extreme!(Min, f64::INFINITY, <);

/// The first state with the largest value.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct ArgMax(pub Option<(u64, f64)>);

impl Tally for ArgMax {
    #[inline]
    fn merge(&mut self, later: Self) {
        if later.0.is_some_and(|(state, value)| self.0.is_none_or(|(first, best)| (value, first) > (best, state))) {
            *self = later;
        }
    }
}

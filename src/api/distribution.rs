//! A value for each state, read without loading it all.

use crate::analysis;
use crate::bounds::{Bounds, gamma};
use crate::engine::{Engine, Max, Min, Sum, Tally, sum};
use crate::error::{Error, Result};
use crate::expr::Type;
use crate::formats::stretches;
use crate::model::Variable;
use crate::states::show_state;
use crate::store::Store;
use serde::{Deserialize, Serialize};
use std::fmt;
use std::sync::Arc;

/// The states that are looked up at a time.
pub(super) const PIECE: usize = 4096;
const MOST_BINS: u64 = 100;
/// The share of the total that a marginal distribution may leave out at its ends.
const NEGLIGIBLE_TAILS: f64 = 1e-4;

/// A probability or an expected time for each state. It may live on disk.
///
/// States come in the input's order: a matrix's own, or a model's by the values of its variables.
pub struct Distribution {
    pub(super) engine: Arc<Engine>,
    pub(super) store: Arc<Store>,
    pub(super) time: Option<f64>,
    /// Whether it holds expected times.
    pub(super) durations: bool,
    pub(super) proved: analysis::Distribution,
}

/// A state that has much of a distribution.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Likely {
    /// Its name, or its variables as `(n=4, busy=true)`.
    pub state: String,
    /// Its share.
    pub value: Bounds,
}

/// A distribution summed by the value of one variable. Negligible values at both ends are left out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Marginal {
    /// The variable's name.
    pub variable: String,
    /// Its type.
    pub kind: Type,
    /// The lowest value of the first bin. False is 0 and true is 1.
    pub first: i64,
    /// The values in a bin: 1, unless there are very many.
    pub width: u64,
    /// The sum for each bin.
    pub bins: Vec<Bounds>,
}

impl Distribution {
    /// The number of states.
    pub fn states(&self) -> u64 {
        self.engine.states()
    }

    /// The time that it is for, in a transient analysis.
    pub fn time(&self) -> Option<f64> {
        self.time
    }

    /// A proved bound on the sum of the values' absolute errors.
    pub fn total_error(&self) -> f64 {
        self.proved.total_error
    }

    /// Copies the values of the states from `first` on into `out`.
    pub fn read(&self, first: u64, out: &mut [f64]) -> Result<()> {
        self.in_pieces(first, out, &|order, out| self.read_stored(order, out))
    }

    /// All the values at once.
    pub fn to_vec(&self) -> Result<Vec<f64>> {
        let mut values = vec![0.0; self.states() as usize];
        self.read(0, &mut values)?;
        Ok(values)
    }

    /// Copies a variable's value in the states from `first` on into `out`. False is 0 and true is 1.
    pub fn read_variable(&self, name: &str, first: u64, out: &mut [f64]) -> Result<()> {
        let field = self.store.vocabulary.variables.iter().position(|variable| variable.name == name);
        let field = field.ok_or_else(|| Error::Usage(format!("the chain has no variable `{name}`")))?;
        self.in_pieces(first, out, &|order, out| {
            stretches(order).try_fold(0, |done, stretch| {
                let end = done + (stretch.end - stretch.start) as usize;
                self.store.states.fill(field, stretch.start, &mut out[done..end]).map(|()| end)
            })?;
            Ok(())
        })
    }

    pub(super) fn read_stored(&self, order: &[u64], out: &mut [f64]) -> Result<()> {
        self.engine.read_stretches(&self.proved.values, &stretches(order).collect::<Vec<_>>(), out)
    }

    fn in_pieces(&self, first: u64, out: &mut [f64], look_up: LookUp<'_>) -> Result<()> {
        if first.saturating_add(out.len() as u64) > self.states() {
            let (count, states) = (out.len(), self.states());
            return Err(Error::Usage(format!("cannot read {count} values from state {first} on, of {states}")));
        }
        let mut order = vec![0; out.len().min(PIECE)];
        for (out, first) in out.chunks_mut(PIECE).zip((first..).step_by(PIECE)) {
            let order = &mut order[..out.len()];
            self.store.states.in_user_order(first, order)?;
            look_up(order, out)?;
        }
        Ok(())
    }

    /// The `count` states with the largest values, the largest first.
    pub fn likeliest(&self, count: usize) -> Result<Vec<Likely>> {
        let largest = self.engine.zip([], [&self.proved.values], |first, [], [values]| {
            let states = (first..).zip(values.iter().copied()).filter(|(_, value)| *value > 0.0).collect();
            let mut largest = Largest { count, states };
            largest.trim();
            Ok(largest)
        })?;
        let likely = |(state, value)| {
            let state = show_state(&*self.store.states, &self.store.vocabulary.variables, state)?;
            Ok(Likely { state, value: self.share(Bounds::exact(value)) })
        };
        largest.states.into_iter().map(likely).collect()
    }

    /// The marginal distribution of each integer or Boolean variable.
    pub fn marginals(&self) -> Result<Vec<Marginal>> {
        let total = self.engine.zip([], [&self.proved.values], |_, [], [values]| Ok(sum(values)))?.total();
        let negligible = NEGLIGIBLE_TAILS * total / self.states() as f64;
        let variables = self.store.vocabulary.variables.iter().enumerate();
        let whole = variables.filter(|(_, variable)| variable.kind != Type::Real && total > 0.0);
        whole.map(|(field, _)| self.marginal(field, negligible)).collect()
    }

    fn marginal(&self, field: usize, negligible: f64) -> Result<Marginal> {
        let column = |first, length| {
            self.engine.context().check_cancelled()?;
            let mut column = vec![0.0; length];
            self.store.states.fill(field, first, &mut column).map(|()| column)
        };
        let (Min(low), Max(high)) = self.engine.zip([], [&self.proved.values], |first, [], [values]| {
            let mut ends = <(Min, Max)>::default();
            for (at, _) in column(first, values.len())?.into_iter().zip(values).filter(|pair| *pair.1 >= negligible) {
                ends.merge((Min(at), Max(at)));
            }
            Ok(ends)
        })?;
        let width = ((high - low + 1.0) / MOST_BINS as f64).ceil();
        let sums = self.engine.zip([], [&self.proved.values], |first, [], [values]| {
            let mut sums = vec![Sum::default(); ((high - low) / width) as usize + 1];
            for (at, value) in column(first, values.len())?.into_iter().zip(values).filter(|pair| pair.0 >= low) {
                if let Some(bin) = sums.get_mut(((at - low) / width) as usize) {
                    bin.add(*value);
                }
            }
            Ok(sums)
        })?;
        let bounds = |sum: Sum| self.share(Bounds::exact(sum.total()).widened(gamma(Sum::ROUNDINGS)));
        let Variable { name: variable, kind, .. } = self.store.vocabulary.variables[field].clone();
        Ok(Marginal {
            variable,
            kind,
            first: low as i64,
            width: width as u64,
            bins: sums.into_iter().map(bounds).collect(),
        })
    }

    /// Bounds on the truth, given a sum of some of the values.
    fn share(&self, sum: Bounds) -> Bounds {
        (sum + Bounds::around(0.0, self.total_error())).within(0.0, if self.durations { f64::INFINITY } else { 1.0 })
    }
}

impl fmt::Debug for Distribution {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Distribution of {} states, total error at most {:e}", self.states(), self.total_error())
    }
}

/// Writes the values of these states of the store.
type LookUp<'a> = &'a dyn Fn(&[u64], &mut [f64]) -> Result<()>;

#[derive(Default, Serialize, Deserialize)]
struct Largest {
    count: usize,
    states: Vec<(u64, f64)>,
}

impl Largest {
    fn trim(&mut self) {
        let order = |a: &(u64, f64), b: &(u64, f64)| b.1.total_cmp(&a.1).then(a.0.cmp(&b.0));
        if self.states.len() > self.count {
            self.states.select_nth_unstable_by(self.count, order);
            self.states = self.states[..self.count].to_vec();
        }
        self.states.sort_unstable_by(order);
    }
}

impl Tally for Largest {
    fn merge(&mut self, later: Self) {
        self.count = self.count.max(later.count);
        self.states.extend(later.states);
        self.trim();
    }
}

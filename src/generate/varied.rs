//! Gives runs their rates, where those differ from state to state.

use crate::error::{Error, Result};
use crate::expr::Program;
use crate::states::{Ranking, States};
use crate::store::Run;

/// Decoding this many states for nothing costs about as much as finding the next one afresh.
const GAP: u64 = 32;
/// Runs are taken until they have this many transitions, and then worked on at once.
const TRANSITIONS: usize = 1 << 13;

/// One thread's working space.
#[derive(Default)]
pub struct Weigher {
    rows: Vec<u64>,
    rates: Vec<f64>,
}

impl Weigher {
    /// Multiplies each transition of `runs` by `rate` in the state that it leaves, and emits those that remain.
    pub fn weigh(
        &mut self,
        ranking: &Ranking,
        rate: &Program,
        runs: &mut [Run],
        mut emit: impl FnMut(Run),
    ) -> Result<()> {
        runs.sort_unstable_by_key(|run| run.row);
        let mut rest: &[Run] = runs;
        while !rest.is_empty() {
            self.rows.clear();
            let mut taken = 0;
            while let Some(run) = rest.get(taken).filter(|_| self.rows.len() < TRANSITIONS) {
                self.rows.extend(run.row..run.row + u64::from(run.length));
                taken += 1;
            }
            let runs = rest.split_off(..taken).unwrap_or_default();
            self.rates.resize(self.rows.len(), 0.0);
            let load = |field, offset, column: &mut [f64]| gather(ranking, field, &self.rows[offset..], column);
            if let Some((_, fault)) = rate.run(&load, &mut self.rates)? {
                return Err(Error::Input(format!("a rate has no value: {fault}")));
            }
            let mut rates = &self.rates[..];
            for run in runs {
                let (mut row, mut column) = (run.row, run.column);
                for same in rates.split_off(..run.length as usize).unwrap_or_default().chunk_by(|a, b| a == b) {
                    if same[0] != 0.0 {
                        emit(Run { row, column, length: same.len() as u32, rate: usable(run.rate * same[0])? });
                    }
                    (row, column) = (row + same.len() as u64, column + same.len() as u64);
                }
            }
        }
        Ok(())
    }
}

/// Fills `column` with a field of the first of `states`.
fn gather(ranking: &Ranking, field: usize, states: &[u64], mut column: &mut [f64]) -> Result<()> {
    let mut stretch = Vec::new();
    for near in states[..column.len()].chunk_by(|a, b| b.wrapping_sub(a + 1) < GAP) {
        let out = column.split_off_mut(..near.len()).unwrap_or_default();
        let (first, length) = (near[0], (near[near.len() - 1] - near[0]) as usize + 1);
        if length == near.len() {
            ranking.fill(field, first, out)?;
            continue;
        }
        stretch.resize(length, 0.0);
        ranking.fill(field, first, &mut stretch)?;
        out.iter_mut().zip(near).for_each(|(out, state)| *out = stretch[(state - first) as usize]);
    }
    Ok(())
}

/// Each factor's rate is positive and finite, but their product may not be.
#[inline]
pub fn usable(rate: f64) -> Result<f64> {
    if rate > 0.0 && rate.is_finite() {
        return Ok(rate);
    }
    let size = if rate == 0.0 { "small" } else { "large" };
    Err(Error::Input(format!("the rates of synchronised commands multiply to a rate too {size} for a double")))
}

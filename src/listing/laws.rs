//! Finds the variables that conservation laws fix, given those declared before them.
//!
//! Any two reachable states differ by a sum of what the actions add. In row echelon form, each such sum
//! first differs from zero in a leading column, so the other variables tell no states apart. Working
//! modulo a prime is enough, since it exceeds every difference of values.

use crate::model::{Rule, Share, System};

const PRIME: u128 = (1 << 61) - 1;
/// A model that would take more multiplications is taken to have no law.
const MOST_WORK: usize = 1 << 21;

/// By variable, whether it may differ between two reachable states in which all before it agree.
pub fn free_variables(system: &System, starts: &[Vec<i32>]) -> Vec<bool> {
    let variables = system.ranges().len();
    let rules = system.actions.iter().flat_map(|action| &action.shares).flat_map(Share::rules).count();
    if !system.opaque.is_empty() || (rules + starts.len() + variables) * variables * variables > MOST_WORK {
        return vec![true; variables];
    }
    let mut echelon = Echelon(vec![None; variables]);
    for start in starts {
        echelon.add(start.iter().zip(&starts[0]).map(|(&a, &b)| i64::from(a) - i64::from(b)));
    }
    for action in &system.actions {
        // Each combination of rules is that of the first ones, with some of those exchanged.
        let mut together = vec![0; variables];
        for (first, others) in action.shares.iter().filter_map(|share| share.rules().split_first()) {
            let first = echelon.shifts(first);
            for other in others {
                let other = echelon.shifts(other);
                echelon.add(other.iter().zip(&first).map(|(other, first)| other - first));
            }
            together.iter_mut().zip(first).for_each(|(sum, shift)| *sum += shift);
        }
        echelon.add(together.into_iter());
    }
    echelon.0.iter().map(Option::is_some).collect()
}

/// By column, the row that leads there.
struct Echelon(Vec<Option<Vec<u128>>>);

impl Echelon {
    /// What a rule adds to each variable. One that it changes in another way may change by any amount.
    fn shifts(&mut self, rule: &Rule) -> Vec<i64> {
        let mut shifts = vec![0; self.0.len()];
        for &(variable, ref value) in &rule.updates {
            match value.as_shifted_field() {
                Some((field, shift)) if field == variable => shifts[variable] = (shift as i32).into(),
                _ => self.add((0..shifts.len()).map(|other| (other == variable).into())),
            }
        }
        shifts
    }

    fn add(&mut self, row: impl Iterator<Item = i64>) {
        let mut row: Vec<_> = row.map(|entry| entry.rem_euclid(PRIME as i64) as u128).collect();
        while let Some(lead) = row.iter().position(|&entry| entry != 0) {
            let Some(known) = &self.0[lead] else { return self.0[lead] = Some(row) };
            let (own, other) = (known[lead], PRIME - row[lead]);
            row.iter_mut().zip(known).for_each(|(entry, known)| *entry = (*entry * own + known * other) % PRIME);
        }
    }
}

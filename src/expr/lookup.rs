//! A function given by a table, for values that no formula gives.

use super::{Binary, Expr, Fault};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::collections::BTreeMap;
use std::sync::Arc;

/// Rows of integers, ascending, each with its value. Any other row has the value zero.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Lookup {
    rows: Vec<i32>,
    values: Vec<f64>,
}

impl Expr {
    /// The value that `table` has for these fields' values, or else zero.
    pub fn lookup(fields: &[usize], table: &BTreeMap<Vec<i32>, f64>) -> Self {
        let lookup =
            Lookup { rows: table.keys().flatten().copied().collect(), values: table.values().copied().collect() };
        Self::Lookup(Arc::new(lookup), fields.iter().copied().map(Self::Field).collect())
    }
}

impl Lookup {
    pub(super) fn has_width(&self, width: usize) -> bool {
        self.values.len().checked_mul(width) == Some(self.rows.len())
    }

    fn row(&self, place: usize, width: usize) -> &[i32] {
        &self.rows[place * width..][..width]
    }

    pub(super) fn value(&self, keys: &[Expr], evaluate: &dyn Fn(&Expr) -> Result<f64, Fault>) -> Result<f64, Fault> {
        let row = keys.iter().map(|key| Ok(evaluate(key)? as i32)).collect::<Result<SmallVec<[_; 32]>, _>>()?;
        let (mut low, mut high) = (0, self.values.len());
        while low < high {
            let middle = low.midpoint(high);
            match self.row(middle, row.len()).cmp(&row) {
                std::cmp::Ordering::Less => low = middle + 1,
                std::cmp::Ordering::Equal => return Ok(self.values[middle]),
                std::cmp::Ordering::Greater => high = middle,
            }
        }
        Ok(0.0)
    }

    /// The same function with one case for each row.
    pub fn as_cases(&self, keys: &[Expr]) -> Expr {
        let equals =
            |(key, &value): (&Expr, &i32)| Expr::binary(Binary::Equal, key.clone(), Expr::Constant(value.into()));
        let case = |(place, &value)| {
            (Expr::all(keys.iter().zip(self.row(place, keys.len())).map(equals)), Expr::Constant(value))
        };
        Expr::cases(self.values.iter().enumerate().map(case).collect(), Expr::Constant(0.0))
    }
}

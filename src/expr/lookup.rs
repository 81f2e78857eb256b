//! A function given by a table, for values that no formula gives.

use super::{Binary, Expr, Fault};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use std::sync::{Arc, PoisonError, RwLock};

/// Values for tuples of integers. Clones share them, so that a model can fill in a table that its
/// rewards already refer to, as its states are explored.
#[derive(Clone, Debug, Default)]
pub struct Findings(Arc<RwLock<FxHashMap<Box<[i32]>, Row>>>);

/// The columns that are not zero, with their values.
type Row = Box<[(usize, f64)]>;
/// One column's values, in ascending order of their keys.
type Listed = Vec<(Box<[i32]>, f64)>;

/// One column of a table. A key that the table lacks gives NaN, so that it cannot pass for zero.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(into = "Listed", from = "Listed")]
pub struct Lookup {
    table: Findings,
    column: usize,
}

impl Findings {
    pub fn insert(&self, key: Box<[i32]>, row: Row) {
        self.0.write().unwrap_or_else(PoisonError::into_inner).insert(key, row);
    }

    /// The value in `column` for these fields' values.
    pub fn lookup(&self, column: usize, fields: &[usize]) -> Expr {
        Expr::Lookup(
            Arc::new(Lookup { table: self.clone(), column }),
            fields.iter().copied().map(Expr::Field).collect(),
        )
    }
}

impl Lookup {
    fn value_in(&self, row: &Row) -> f64 {
        row.iter().find(|(column, _)| *column == self.column).map_or(0.0, |(_, value)| *value)
    }

    pub(super) fn value(&self, keys: &[Expr], evaluate: &dyn Fn(&Expr) -> Result<f64, Fault>) -> Result<f64, Fault> {
        let key = keys.iter().map(|key| Ok(evaluate(key)? as i32)).collect::<Result<SmallVec<[_; 32]>, _>>()?;
        let rows = self.table.0.read().unwrap_or_else(PoisonError::into_inner);
        Ok(rows.get(&key[..]).map_or(f64::NAN, |row| self.value_in(row)))
    }

    /// The same function with one case for each key.
    pub fn as_cases(&self, keys: &[Expr]) -> Expr {
        let equals =
            |(key, value): (&Expr, i32)| Expr::binary(Binary::Equal, key.clone(), Expr::Constant(value.into()));
        let case = |(key, value)| (Expr::all(keys.iter().zip(key).map(equals)), Expr::Constant(value));
        Expr::cases(Listed::from(self.clone()).into_iter().map(case).collect(), Expr::Constant(f64::NAN))
    }
}

impl PartialEq for Lookup {
    fn eq(&self, other: &Self) -> bool {
        Listed::from(self.clone()) == Listed::from(other.clone())
    }
}

impl From<Lookup> for Listed {
    fn from(lookup: Lookup) -> Self {
        let rows = lookup.table.0.read().unwrap_or_else(PoisonError::into_inner);
        let mut listed: Self = rows.iter().map(|(key, row)| (key.clone(), lookup.value_in(row))).collect();
        listed.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        listed
    }
}

impl From<Listed> for Lookup {
    fn from(listed: Listed) -> Self {
        let table = Findings::default();
        listed.into_iter().for_each(|(key, value)| table.insert(key, Box::new([(0, value)])));
        Self { table, column: 0 }
    }
}

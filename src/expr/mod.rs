//! Expressions over a state's fields. Booleans are 0 and 1, and integers are exact doubles.

use serde::{Deserialize, Serialize};

/// A checked expression with constants and formulas already substituted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expr {
    Constant(f64),
    /// A variable of the state, or a column of a matrix file's table.
    Field(usize),
}

/// The type that the modeller sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int,
    Real,
}

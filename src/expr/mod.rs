//! Expressions over a state's fields. Booleans are 0 and 1, and integers are exact doubles.

mod batch;
mod build;
mod flat;
mod lookup;
mod operator;
mod program;
mod shared;
mod step;

pub use batch::Batch;
pub use lookup::{Findings, Lookup};
pub use operator::{Binary, Fault, Unary};
pub use program::{Program, WIDEST};
pub use step::Lanes;

use serde::{Deserialize, Serialize};

/// The deepest expression that a reader may hand on, so that recursion over one is safe.
pub const MAX_DEPTH: usize = 500;

/// A checked expression with constants and formulas already substituted.
///
/// Lists keep long sums and tables shallow. Build with the constructors, which fold constants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "flat::Postfix", try_from = "flat::Postfix")]
pub enum Expr {
    Constant(f64),
    /// A variable of the state, or a column of a matrix file's table.
    Field(usize),
    Unary(Unary, Box<Expr>),
    /// Operators applied from left to right: `a - b < c` is `a`, `(Subtract, b)`, `(Less, c)`.
    Chain(Box<Expr>, Vec<(Binary, Expr)>),
    /// Conjunction of Booleans. It stops at the first that is false.
    All(Vec<Expr>),
    /// Disjunction of Booleans. It stops at the first that is true.
    Any(Vec<Expr>),
    /// The value paired with the first condition that holds, or else the last expression.
    Cases(Vec<(Expr, Expr)>, Box<Expr>),
    /// A product that is zero if any factor is, even if another is infinite or has no value.
    Product(Vec<Expr>),
    /// What a table gives for these integers.
    Lookup(std::sync::Arc<Lookup>, Vec<Expr>),
}

/// The type that the modeller sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Type {
    Bool,
    Int,
    Real,
}

impl Expr {
    /// The value in a state. Real arithmetic follows IEEE 754, so it may be infinite or NaN.
    #[inline]
    pub fn evaluate(&self, state: &[i32]) -> Result<f64, Fault> {
        self.evaluate_with(&|field| f64::from(state[field]))
    }

    /// False only if this condition evaluates to false. A fault rules nothing out.
    #[inline]
    pub fn may_hold(&self, state: &[i32]) -> bool {
        self.evaluate(state) != Ok(0.0)
    }

    /// The value where `field` gives each field's.
    #[inline(always)]
    pub fn evaluate_with(&self, field: &impl Fn(usize) -> f64) -> Result<f64, Fault> {
        match self {
            Self::Constant(value) => Ok(*value),
            Self::Field(index) => Ok(field(*index)),
            _ => self.evaluate_branch(field),
        }
    }

    fn evaluate_branch(&self, field: &impl Fn(usize) -> f64) -> Result<f64, Fault> {
        match self {
            Self::Constant(value) => Ok(*value),
            Self::Field(index) => Ok(field(*index)),
            Self::Unary(operator, operand) => operator.apply(operand.evaluate_with(field)?),
            Self::Chain(first, rest) => {
                let mut value = first.evaluate_with(field)?;
                for (operator, operand) in rest {
                    value = operator.apply(value, operand.evaluate_with(field)?)?;
                }
                Ok(value)
            }
            Self::All(parts) | Self::Any(parts) => {
                let decisive = matches!(self, Self::Any(_));
                for part in parts {
                    if (part.evaluate_with(field)? != 0.0) == decisive {
                        return Ok(f64::from(decisive));
                    }
                }
                Ok(f64::from(!decisive))
            }
            Self::Cases(cases, otherwise) => {
                for (condition, value) in cases {
                    if condition.evaluate_with(field)? != 0.0 {
                        return value.evaluate_with(field);
                    }
                }
                otherwise.evaluate_with(field)
            }
            Self::Lookup(table, keys) => table.value(keys, &|key| key.evaluate_with(field)),
            Self::Product(factors) => {
                let mut product = Ok(1.0);
                for factor in factors {
                    let factor = factor.evaluate_with(field);
                    if factor == Ok(0.0) {
                        return factor;
                    }
                    product = product.and_then(|product| Ok(operator::zero_or_product(product, factor?)));
                }
                product
            }
        }
    }

    pub fn as_constant(&self) -> Option<f64> {
        match self {
            Self::Constant(value) => Some(*value),
            _ => None,
        }
    }

    /// The field and the integer added to it, if that is all that this does.
    pub fn as_shifted_field(&self) -> Option<(usize, f64)> {
        match self {
            Self::Field(field) => Some((*field, 0.0)),
            Self::Chain(first, rest) => match (&**first, &rest[..]) {
                (&Self::Field(field), &[(operator, Self::Constant(right))]) => Some((field, operator.shift(right)?)),
                _ => None,
            },
            _ => None,
        }
    }

    /// Visits the direct operands from left to right.
    pub fn for_each_operand<'a>(&'a self, visit: &mut dyn FnMut(&'a Self)) {
        match self {
            Self::Constant(_) | Self::Field(_) => {}
            Self::Unary(_, operand) => visit(operand),
            Self::Chain(first, rest) => {
                visit(first);
                rest.iter().for_each(|(_, operand)| visit(operand));
            }
            Self::All(parts) | Self::Any(parts) | Self::Product(parts) | Self::Lookup(_, parts) => {
                parts.iter().for_each(visit)
            }
            Self::Cases(cases, otherwise) => {
                for (condition, value) in cases {
                    visit(condition);
                    visit(value);
                }
                visit(otherwise);
            }
        }
    }

    /// The fields that it looks at, ascending.
    pub fn fields(&self) -> Vec<usize> {
        Self::fields_of([self])
    }

    /// The fields that any of these look at, ascending.
    pub fn fields_of<'a>(expressions: impl IntoIterator<Item = &'a Self>) -> Vec<usize> {
        let mut fields = Vec::new();
        expressions.into_iter().for_each(|expression| expression.collect_fields(&mut fields));
        fields.sort_unstable();
        fields.dedup();
        fields
    }

    fn collect_fields(&self, fields: &mut Vec<usize>) {
        match self {
            Self::Field(index) => fields.push(*index),
            _ => self.for_each_operand(&mut |operand| operand.collect_fields(fields)),
        }
    }

    /// The number of nodes, and the number on the longest path down.
    pub fn size_and_depth(&self) -> (usize, usize) {
        let (mut size, mut depth) = (0, 0);
        self.for_each_operand(&mut |operand| {
            let (operand_size, operand_depth) = operand.size_and_depth();
            size += operand_size;
            depth = depth.max(operand_depth);
        });
        (size + 1, depth + 1)
    }

    /// The conditions whose conjunction this is.
    pub fn conjuncts(&self) -> &[Self] {
        match self {
            Self::All(parts) => parts,
            Self::Constant(value) if *value != 0.0 => &[],
            _ => std::slice::from_ref(self),
        }
    }
}

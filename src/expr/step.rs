//! One operator applied to whole columns, in a loop that runs in vector lanes.

use super::operator::{choose, fits_integer, zero_or_product};
use super::{Binary, Unary};
use crate::simd::LANES;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Operand {
    Constant(f64),
    Column(usize),
}

/// `target ← left action right`. `right` lies before `target` or after it, and `left` may be it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Step {
    pub action: Action,
    pub target: usize,
    pub left: Operand,
    pub right: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Action {
    Copy,
    Unary(Unary),
    Binary(Binary),
    ZeroOrProduct,
    And,
    Or,
    /// Where `left` holds, `target` becomes `right`.
    Overwrite,
    /// If `left` holds nowhere, so many of the next steps are left out.
    SkipUnless(usize),
    /// Leaves every state to be evaluated one by one.
    Defer,
}

/// A value in each state of a batch.
#[derive(Clone, Copy)]
pub enum Lanes<'a> {
    Constant(f64),
    Column(&'a [f64]),
}

/// Columns of one width, each starting on a cache line.
pub(super) struct Table<'a> {
    pub cells: &'a mut [f64],
    pub width: usize,
}

impl Table<'_> {
    #[inline(always)]
    pub fn column(&mut self, column: usize) -> &mut [f64] {
        &mut self.cells[column * self.width.next_multiple_of(LANES)..][..self.width]
    }

    #[inline(always)]
    pub fn holds_nowhere(&mut self, column: usize) -> bool {
        all(self.column(column), |holds| holds == 0.0)
    }
}

/// Repeats `$body` for each variant, as the constant `OPERATOR`, so that each loop is compiled for one.
macro_rules! specialise {
    ($operator:ident: $kind:ident { $($variant:ident)+ } => $body:expr) => {
        match $operator {
            $($kind::$variant => {
                const OPERATOR: $kind = $kind::$variant;
                $body
            })+
        }
    };
}

impl Step {
    /// Marks the lanes in which an integer operation had no value, and says whether there are any.
    #[inline(always)]
    pub fn run(&self, table: &mut Table<'_>, doubtful: &mut [bool]) -> bool {
        let (width, stride) = (table.width, table.width.next_multiple_of(LANES));
        let (before, rest) = table.cells.split_at_mut(self.target * stride);
        let (target, after) = rest.split_at_mut(stride);
        let target = &mut target[..width];
        let lanes = |operand| match operand {
            Operand::Constant(value) => Lanes::Constant(value),
            Operand::Column(column) if column < self.target => Lanes::Column(&before[column * stride..][..width]),
            Operand::Column(column) => Lanes::Column(&after[(column - self.target - 1) * stride..][..width]),
        };
        let left = (self.left != Operand::Column(self.target)).then(|| lanes(self.left));
        let right = lanes(self.right);
        let mut checked = false;
        match self.action {
            Action::Defer => {
                doubtful[..width].fill(true);
                return true;
            }
            Action::SkipUnless(_) => {}
            Action::Copy => combine(target, left, right, |a, _| a),
            Action::And => combine(target, left, right, |a, b| a * b),
            Action::Or => combine(target, left, right, |a, b| choose(a > b, a, b)),
            Action::ZeroOrProduct => combine(target, left, right, zero_or_product),
            Action::Overwrite => overwrite(target, lanes(self.left), right),
            Action::Unary(operator) => {
                checked = operator.is_checked();
                specialise!(operator: Unary { Not Negate Abs Sqrt Exp Floor Ceil Round Truncate }
                    => combine(target, left, Lanes::Constant(0.0), |a, _| OPERATOR.unchecked(a)));
            }
            Action::Binary(operator) => {
                checked = operator.is_checked();
                specialise!(operator: Binary {
                    Add Subtract Multiply Divide Power Log Min Max IntAdd IntSubtract IntMultiply IntPower Modulo
                    Equal NotEqual Less LessOrEqual Greater GreaterOrEqual
                } => combine(target, left, right, |a, b| OPERATOR.unchecked(a, b)));
            }
        }
        if !checked || all(target, fits_integer) {
            return false;
        }
        doubtful.iter_mut().zip(target).for_each(|(mark, value)| *mark |= !fits_integer(*value));
        true
    }
}

/// It has no early exit, so that it runs in vector lanes.
#[inline(always)]
fn all(values: &[f64], test: impl Fn(f64) -> bool) -> bool {
    let mut failures = 0_u64;
    for &value in values {
        failures |= u64::from(!test(value));
    }
    failures == 0
}

/// With no `left`, the target is its own left operand.
#[inline(always)]
fn combine(target: &mut [f64], left: Option<Lanes<'_>>, right: Lanes<'_>, rule: impl Fn(f64, f64) -> f64) {
    match (left, right) {
        (Some(Lanes::Column(left)), Lanes::Constant(b)) => return update(target, left, |_, a| rule(a, b)),
        (Some(Lanes::Constant(a)), Lanes::Column(right)) => return update(target, right, |_, b| rule(a, b)),
        (Some(Lanes::Column(left)), _) => target.copy_from_slice(left),
        (Some(Lanes::Constant(a)), _) => target.fill(a),
        (None, _) => {}
    }
    match right {
        Lanes::Column(right) => update(target, right, rule),
        Lanes::Constant(b) => {
            for a in target {
                *a = rule(*a, b);
            }
        }
    }
}

#[inline(always)]
fn update(target: &mut [f64], other: &[f64], rule: impl Fn(f64, f64) -> f64) {
    let other = &other[..target.len()];
    for lane in 0..target.len() {
        target[lane] = rule(target[lane], other[lane]);
    }
}

#[inline(always)]
fn overwrite(target: &mut [f64], condition: Lanes<'_>, value: Lanes<'_>) {
    match (condition, value) {
        (Lanes::Constant(0.0), _) => {}
        (Lanes::Constant(_), value) => combine(target, None, value, |_, b| b),
        (Lanes::Column(holds), Lanes::Constant(value)) => {
            update(target, holds, |old, holds| choose(holds != 0.0, value, old))
        }
        (Lanes::Column(holds), Lanes::Column(values)) => {
            let (holds, values) = (&holds[..target.len()], &values[..target.len()]);
            for lane in 0..target.len() {
                target[lane] = choose(holds[lane] != 0.0, values[lane], target[lane]);
            }
        }
    }
}

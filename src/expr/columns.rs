//! Evaluates an expression in many states at once, one short loop for each operator.
//!
//! A branch that any state of a batch takes is computed in all of them. The few states in which an
//! integer operation had no value are evaluated again one by one, to see whether they took it.

use super::operator::{choose, fits_integer, zero_or_product};
use super::{Binary, Expr, Fault, Unary};
use crate::error::Result;
use crate::simd::vectorised;

/// States in a batch: enough to pay for choosing each loop, and few enough for the first cache.
const WIDEST: usize = 512;
/// An expression with many columns takes narrower batches, to stay within this many doubles.
const WORKSPACE: usize = 1 << 15;

/// `load(field, offset, column)` gives a field of consecutive states, from that offset on.
pub type Load<'a> = &'a dyn Fn(usize, usize, &mut [f64]) -> Result<()>;

/// An expression compiled to steps over columns: first one for each field, then temporaries.
#[derive(Clone, Debug)]
pub struct Program {
    expression: Expr,
    fields: Vec<usize>,
    steps: Vec<Step>,
    columns: usize,
    result: Operand,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Operand {
    Constant(f64),
    Column(usize),
}

/// `target ← left action right`. `right` lies before `target` or after it, and `left` may be it.
#[derive(Clone, Copy, Debug)]
struct Step {
    action: Action,
    target: usize,
    left: Operand,
    right: Operand,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Copy,
    Unary(Unary),
    Binary(Binary),
    ZeroOrProduct,
    Or,
    /// Where `left` holds, `target` becomes `right`.
    Overwrite,
    /// If `left` holds nowhere, so many of the next steps are left out.
    SkipUnless(usize),
    /// Leaves every state to be evaluated one by one.
    Defer,
}

impl Program {
    pub fn new(expression: &Expr) -> Self {
        let fields = expression.fields();
        let columns = fields.len();
        let mut program =
            Self { expression: expression.clone(), fields, steps: Vec::new(), columns, result: Operand::Constant(0.0) };
        program.result = program.compile(expression, columns);
        program
    }

    /// Adds steps that change only the columns from `target` on, and says where the value is.
    fn compile(&mut self, expression: &Expr, target: usize) -> Operand {
        let unused = Operand::Constant(0.0);
        match expression {
            Expr::Constant(value) => Operand::Constant(*value),
            Expr::Field(field) => Operand::Column(self.column_of(*field)),
            Expr::Unary(operator, operand) => {
                let left = self.compile(operand, target);
                self.push(Step { action: Action::Unary(*operator), target, left, right: unused })
            }
            Expr::Chain(first, rest) => {
                let first = self.compile(first, target);
                rest.iter()
                    .fold(first, |left, (operator, right)| self.join(Action::Binary(*operator), left, right, target))
            }
            Expr::All(parts) => self.join_all(Action::Binary(Binary::Multiply), 1.0, parts, target),
            Expr::Any(parts) => self.join_all(Action::Or, 0.0, parts, target),
            Expr::Product(factors) => self.join_all(Action::ZeroOrProduct, 1.0, factors, target),
            Expr::Lookup(..) => self.push(Step { action: Action::Defer, target, left: unused, right: unused }),
            Expr::Cases(cases, otherwise) => {
                let left = self.compile(otherwise, target);
                if left != Operand::Column(target) {
                    self.push(Step { action: Action::Copy, target, left, right: unused });
                }
                for (condition, value) in cases.iter().rev() {
                    let left = self.compile(condition, target + 1);
                    let skip = self.steps.len();
                    self.push(Step { action: Action::SkipUnless(0), target, left, right: unused });
                    let right = self.compile(value, target + 2);
                    self.push(Step { action: Action::Overwrite, target, left, right });
                    self.steps[skip].action = Action::SkipUnless(self.steps.len() - skip - 1);
                }
                Operand::Column(target)
            }
        }
    }

    fn join_all(&mut self, action: Action, neutral: f64, parts: &[Expr], target: usize) -> Operand {
        let Some((first, rest)) = parts.split_first() else { return Operand::Constant(neutral) };
        let first = self.compile(first, target);
        rest.iter().fold(first, |left, right| self.join(action, left, right, target))
    }

    fn join(&mut self, action: Action, left: Operand, right: &Expr, target: usize) -> Operand {
        let right = self.compile(right, target + 1);
        self.push(Step { action, target, left, right })
    }

    fn push(&mut self, step: Step) -> Operand {
        self.columns = self.columns.max(step.target + 1);
        self.steps.push(step);
        Operand::Column(step.target)
    }

    fn column_of(&self, field: usize) -> usize {
        self.fields.partition_point(|&other| other < field)
    }

    /// Runs one batch, and says whether any lane is doubtful.
    #[inline(always)]
    fn run_steps(&self, workspace: &mut [f64], doubtful: &mut [bool]) -> bool {
        let (width, mut any_doubtful) = (doubtful.len(), false);
        let mut steps = self.steps.iter();
        while let Some(step) = steps.next() {
            if let (Action::SkipUnless(count), Operand::Column(condition)) = (step.action, step.left)
                && all(&workspace[condition * width..][..width], |holds| holds == 0.0)
            {
                steps.nth(count - 1);
            }
            any_doubtful |= step.run(workspace, doubtful);
        }
        any_doubtful
    }

    /// Fills `out`. Stops at the first state that has no value, and returns its offset.
    pub fn run(&self, load: Load<'_>, out: &mut [f64]) -> Result<Option<(usize, Fault)>> {
        let result = match self.result {
            Operand::Constant(value) => {
                out.fill(value);
                return Ok(None);
            }
            Operand::Column(field) if self.steps.is_empty() => return load(self.fields[field], 0, out).map(|()| None),
            Operand::Column(column) => column,
        };
        let widest = (WORKSPACE / self.columns).clamp(16, WIDEST).min(out.len()).max(1);
        let mut workspace = vec![0.0; self.columns * widest];
        let mut doubtful = [false; WIDEST];
        for (batch, out) in out.chunks_mut(widest).enumerate() {
            let (offset, width) = (batch * widest, out.len());
            for (&field, column) in self.fields.iter().zip(workspace.chunks_mut(width)) {
                load(field, offset, column)?;
            }
            let any_doubtful = vectorised(
                #[inline(always)]
                || self.run_steps(&mut workspace, &mut doubtful[..width]),
            );
            out.copy_from_slice(&workspace[result * width..][..width]);
            if !any_doubtful {
                continue;
            }
            for lane in (0..width).filter(|&lane| std::mem::take(&mut doubtful[lane])) {
                match self.expression.evaluate_with(&|field| workspace[self.column_of(field) * width + lane]) {
                    Ok(value) => out[lane] = value,
                    Err(fault) => return Ok(Some((offset + lane, fault))),
                }
            }
        }
        Ok(None)
    }
}

#[derive(Clone, Copy)]
enum Lanes<'a> {
    Constant(f64),
    Column(&'a [f64]),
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
    fn run(&self, workspace: &mut [f64], doubtful: &mut [bool]) -> bool {
        let width = doubtful.len();
        let (before, rest) = workspace.split_at_mut(self.target * width);
        let (target, after) = rest.split_at_mut(width);
        let lanes = |operand| match operand {
            Operand::Constant(value) => Lanes::Constant(value),
            Operand::Column(column) if column < self.target => Lanes::Column(&before[column * width..][..width]),
            Operand::Column(column) => Lanes::Column(&after[(column - self.target - 1) * width..][..width]),
        };
        let left = (self.left != Operand::Column(self.target)).then(|| lanes(self.left));
        let right = lanes(self.right);
        let mut checked = false;
        match self.action {
            Action::Defer => {
                doubtful.fill(true);
                return true;
            }
            Action::SkipUnless(_) => {}
            Action::Copy => combine(target, left, right, |a, _| a),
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

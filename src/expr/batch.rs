//! Evaluates a program in many states at once, one short loop for each operator.
//!
//! A branch that any state of a batch takes is computed in all of them. The few states in which an
//! integer operation had no value are evaluated again one by one, to see whether they took it.

use super::Fault;
use super::program::{Program, WIDEST};
use super::step::{Action, Lanes, Operand, Table};
use crate::error::Result;
use crate::simd::{Eight, LANES, vectorised};

/// `load(field, column)` gives a field of the batch's states.
pub type Load<'a> = &'a dyn Fn(usize, &mut [f64]) -> Result<()>;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    Empty,
    /// Right in the lanes that are not doubtful.
    Filled,
    Exact,
}

/// A program's values in some states, its *lanes*. Each is worked out when it is first asked for.
pub struct Batch<'a> {
    program: &'a Program,
    cells: Vec<Eight>,
    width: usize,
    /// By kept column.
    stages: Vec<Stage>,
    /// The lanes in which some integer operation had no value, and whether there are any.
    doubtful: [bool; WIDEST],
    has_doubts: bool,
    /// Columns that wait for others, each with how many of its needs are met.
    waiting: Vec<(usize, usize)>,
    /// The loops run so far, and the states evaluated one by one.
    pub loops: u64,
}

impl<'a> Batch<'a> {
    pub fn new(program: &'a Program) -> Self {
        let stages = vec![Stage::Empty; program.fields.len() + program.routines.len()];
        let (cells, waiting) = Default::default();
        Self { program, cells, width: 0, stages, doubtful: [false; WIDEST], has_doubts: false, waiting, loops: 0 }
    }

    /// Goes on to other states, at most as many as the program's width.
    #[inline]
    pub fn start(&mut self, width: usize) {
        self.width = width;
        self.cells.resize(self.cells.len().max(self.program.columns * width.div_ceil(LANES)), Eight::default());
        self.stages.fill(Stage::Empty);
        if std::mem::take(&mut self.has_doubts) {
            self.doubtful.fill(false);
        }
    }

    /// Works out an output. It is NaN where it has no value.
    #[inline]
    pub fn evaluate(&mut self, output: usize, load: Load<'_>) -> Result<Lanes<'_>> {
        match self.program.outputs[output].1 {
            Operand::Constant(value) => Ok(Lanes::Constant(value)),
            Operand::Column(column) => {
                if self.stages[column] < Stage::Exact {
                    self.fill(column, load)?;
                    self.settle(output, column, load)?;
                }
                Ok(Lanes::Column(self.column(column)))
            }
        }
    }

    #[inline]
    fn column(&self, column: usize) -> &[f64] {
        &bytemuck::cast_slice(&self.cells)[column * self.width.next_multiple_of(LANES)..][..self.width]
    }

    fn fill(&mut self, column: usize, load: Load<'_>) -> Result<()> {
        let Self { program, cells, width, stages, doubtful, has_doubts, waiting, loops } = self;
        let mut table = Table { cells: bytemuck::cast_slice_mut(cells), width: *width };
        waiting.clear();
        waiting.extend((stages[column] == Stage::Empty).then_some((column, 0)));
        vectorised(
            #[inline(always)]
            || {
                while let Some(&mut (column, ref mut met)) = waiting.last_mut() {
                    let Some(routine) = column.checked_sub(program.fields.len()).map(|at| &program.routines[at]) else {
                        load(program.fields[column], table.column(column))?;
                        (stages[column], *loops) = (Stage::Exact, *loops + 1);
                        waiting.pop();
                        continue;
                    };
                    let needs = &program.needs[routine.needs.start + *met..routine.needs.end];
                    if let Some(unmet) = needs.iter().position(|&need| stages[need] == Stage::Empty) {
                        *met += unmet + 1;
                        waiting.push((needs[unmet], 0));
                        continue;
                    }
                    let mut steps = program.steps[routine.steps.clone()].iter();
                    while let Some(step) = steps.next() {
                        if let (Action::SkipUnless(count), Operand::Column(condition)) = (step.action, step.left)
                            && table.holds_nowhere(condition)
                        {
                            steps.nth(count - 1);
                        }
                        *has_doubts |= step.run(&mut table, doubtful);
                        *loops += 1;
                    }
                    stages[column] = Stage::Filled;
                    waiting.pop();
                }
                Ok(())
            },
        )
    }

    /// Mends the doubtful lanes of an output's column.
    #[inline]
    fn settle(&mut self, output: usize, column: usize, load: Load<'_>) -> Result<()> {
        if self.has_doubts && self.stages[column] < Stage::Exact {
            (0..self.program.fields.len()).try_for_each(|field| self.fill(field, load))?;
            for lane in 0..self.width {
                if self.doubtful[lane] {
                    let value = self.one_by_one(output, lane).unwrap_or(f64::NAN);
                    Table { cells: bytemuck::cast_slice_mut(&mut self.cells), width: self.width }.column(column)
                        [lane] = value;
                    self.loops += 1;
                }
            }
        }
        self.stages[column] = Stage::Exact;
        Ok(())
    }

    fn one_by_one(&self, output: usize, lane: usize) -> Result<f64, Fault> {
        self.program.outputs[output].0.evaluate_with(&|field| self.column(self.program.column_of(field))[lane])
    }
}

impl Program {
    /// Fills `out` with the first output. `load(field, offset, column)` gives a field of consecutive states, from
    /// that offset on. Stops at the first state that has no value, and returns its offset.
    #[allow(clippy::type_complexity)]
    pub fn run(
        &self,
        load: &dyn Fn(usize, usize, &mut [f64]) -> Result<()>,
        out: &mut [f64],
    ) -> Result<Option<(usize, Fault)>> {
        if let (&[field], []) = (&self.fields[..], &self.routines[..]) {
            return load(field, 0, out).map(|()| None);
        }
        let mut batch = Batch::new(self);
        for (out, offset) in out.chunks_mut(self.width()).zip((0..).step_by(self.width())) {
            batch.start(out.len());
            match batch.evaluate(0, &|field, column| load(field, offset, column))? {
                Lanes::Constant(value) => out.fill(value),
                Lanes::Column(values) => out.copy_from_slice(values),
            }
            let mut lacking = (0..out.len()).take_while(|_| batch.has_doubts).filter(|&lane| out[lane].is_nan());
            if let Some(found) = lacking.find_map(|lane| Some((offset + lane, batch.one_by_one(0, lane).err()?))) {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

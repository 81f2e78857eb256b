//! Compiles expressions to steps over columns, each of which holds a value for many states.
//!
//! Each field, each whole expression and each part that occurs twice keeps a column, which is filled
//! when it is first needed. The other parts pass through temporary columns after those.

use super::Expr;
use super::shared::{Graph, Node};
use super::step::{Action, Operand, Step};
use std::ops::Range;

/// States in a batch: enough to pay for choosing each loop, and few enough for the first cache.
pub const WIDEST: usize = 512;
/// A program with many columns takes narrower batches, to stay within about this many doubles.
const WORKSPACE: usize = 1 << 16;

/// Some expressions, its *outputs*, compiled for a [`Batch`](super::Batch).
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub(super) outputs: Vec<(Expr, Operand)>,
    /// Ascending. They have the first columns.
    pub(super) fields: Vec<usize>,
    /// One for each further column that is kept.
    pub(super) routines: Vec<Routine>,
    pub(super) steps: Vec<Step>,
    pub(super) needs: Vec<usize>,
    pub(super) columns: usize,
}

/// The steps that fill a kept column, and the kept columns that those read.
#[derive(Clone, Debug)]
pub(super) struct Routine {
    pub steps: Range<usize>,
    pub needs: Range<usize>,
}

impl Program {
    pub fn new(expression: &Expr) -> Self {
        Self::of_all(vec![expression.clone()])
    }

    pub fn of_all(expressions: Vec<Expr>) -> Self {
        let mut graph = Graph::new();
        let roots: Vec<_> = expressions.iter().map(|expression| graph.add(expression)).collect();
        roots.iter().for_each(|&root| graph.uses[root] += 2);
        let field = |node: &Node| if let Node::Field(field) = *node { Some(field) } else { None };
        let mut fields: Vec<_> = graph.nodes.iter().filter_map(field).collect();
        fields.sort_unstable();
        let (mut program, mut kept) = (Self { columns: fields.len(), fields, ..Self::default() }, Vec::new());
        let place = |(number, &node): (usize, &Node)| match node {
            Node::Constant(bits) => Some(Operand::Constant(f64::from_bits(bits))),
            Node::Field(field) => Some(Operand::Column(program.column_of(field))),
            _ => (graph.uses[number] > 1).then(|| {
                kept.push(number);
                Operand::Column(program.columns + kept.len() - 1)
            }),
        };
        let places: Vec<_> = graph.nodes.iter().enumerate().map(place).collect();
        let (first, spare) = (program.columns, program.columns + kept.len());
        program.outputs = expressions.into_iter().zip(roots.iter().filter_map(|&root| places[root])).collect();
        let mut compiler = Compiler { nodes: &graph.nodes, places: &places, program };
        for (node, column) in kept.into_iter().zip(first..) {
            let (steps, needs) = (compiler.program.steps.len(), compiler.program.needs.len());
            compiler.compute(node, column, spare);
            let program = &mut compiler.program;
            program.routines.push(Routine { steps: steps..program.steps.len(), needs: needs..program.needs.len() });
        }
        compiler.program
    }

    pub(super) fn column_of(&self, field: usize) -> usize {
        self.fields.partition_point(|&other| other < field)
    }

    /// The most states that a batch should have: a power of two.
    pub fn width(&self) -> usize {
        (WORKSPACE / self.columns.max(1)).clamp(16, WIDEST).next_power_of_two()
    }

    /// The memory that such a batch takes.
    pub fn batch_bytes(&self) -> u64 {
        (self.columns * self.width() * size_of::<f64>()) as u64
    }
}

struct Compiler<'a> {
    nodes: &'a [Node],
    /// By node, where its value is kept.
    places: &'a [Option<Operand>],
    program: Program,
}

impl Compiler<'_> {
    /// Says where a node's value is: where it is kept, or else in `target`.
    fn operand(&mut self, node: usize, target: usize, spare: usize) -> Operand {
        let Some(place) = self.places[node] else { return self.compute(node, target, spare) };
        if let Operand::Column(column) = place {
            self.program.needs.push(column);
        }
        place
    }

    /// Adds steps that change only `target` and the columns from `spare` on.
    fn compute(&mut self, node: usize, target: usize, spare: usize) -> Operand {
        // A long sum or table nests deeply on the left, so that side is followed in a loop.
        let (mut spine, mut first) = (Vec::new(), node);
        while let Node::Apply(_, left, _) | Node::Choice { otherwise: left, .. } = self.nodes[first]
            && (first == node || self.places[first].is_none())
        {
            spine.push(self.nodes[first]);
            first = left;
        }
        let (mut left, unused) = (self.operand(first, target, spare), Operand::Constant(0.0));
        for node in spine.into_iter().rev() {
            if let Node::Apply(action, _, right) = node {
                let right = self.operand(right, spare, spare + 1);
                self.push(Step { action, target, left, right });
            } else if let Node::Choice { condition, then, .. } = node {
                if left != Operand::Column(target) {
                    self.push(Step { action: Action::Copy, target, left, right: unused });
                }
                let left = self.operand(condition, spare, spare + 1);
                let skip = self.program.steps.len();
                self.push(Step { action: Action::SkipUnless(0), target, left, right: unused });
                let right = self.operand(then, spare + 1, spare + 2);
                self.push(Step { action: Action::Overwrite, target, left, right });
                self.program.steps[skip].action = Action::SkipUnless(self.program.steps.len() - skip - 1);
            }
            left = Operand::Column(target);
        }
        left
    }

    fn push(&mut self, step: Step) {
        self.program.columns = self.program.columns.max(step.target + 1);
        self.program.steps.push(step);
    }
}

//! Expressions as one graph, in which equal parts are the same node.

use super::Expr;
use super::step::Action;
use rustc_hash::FxHashMap;

/// Operands are numbers of earlier nodes.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Node {
    /// The bits of a double.
    Constant(u64),
    Field(usize),
    /// An action with its left and right operands. One that needs fewer is given `ZERO`.
    Apply(Action, usize, usize),
    Choice {
        otherwise: usize,
        condition: usize,
        then: usize,
    },
}

const ZERO: usize = 0;

pub(super) struct Graph {
    pub nodes: Vec<Node>,
    /// By node, how many others have it as an operand.
    pub uses: Vec<u32>,
    numbers: FxHashMap<Node, usize>,
}

impl Graph {
    pub fn new() -> Self {
        Self { nodes: vec![Node::Constant(0)], uses: vec![0], numbers: FxHashMap::default() }
    }

    fn number(&mut self, node: Node) -> usize {
        *self.numbers.entry(node).or_insert_with(|| {
            let operands: &[usize] = match node {
                Node::Constant(_) | Node::Field(_) => &[],
                Node::Apply(_, left, right) => &[left, right],
                Node::Choice { otherwise, condition, then } => &[otherwise, condition, then],
            };
            operands.iter().for_each(|&operand| self.uses[operand] += 1);
            self.nodes.push(node);
            self.uses.push(0);
            self.nodes.len() - 1
        })
    }

    pub fn add(&mut self, expression: &Expr) -> usize {
        match expression {
            Expr::Constant(value) => self.number(Node::Constant(value.to_bits())),
            Expr::Field(field) => self.number(Node::Field(*field)),
            Expr::Unary(operator, operand) => {
                let operand = self.add(operand);
                self.number(Node::Apply(Action::Unary(*operator), operand, ZERO))
            }
            Expr::Chain(first, rest) => {
                let first = self.add(first);
                rest.iter().fold(first, |left, (operator, right)| self.join(Action::Binary(*operator), left, right))
            }
            Expr::All(parts) => self.join_all(Action::And, 1.0, parts),
            Expr::Any(parts) => self.join_all(Action::Or, 0.0, parts),
            Expr::Product(factors) => self.join_all(Action::ZeroOrProduct, 1.0, factors),
            Expr::Lookup(_, keys) => {
                keys.iter().for_each(|key| _ = self.add(key));
                let unlike_any_other = self.number(Node::Constant(self.nodes.len() as u64));
                self.number(Node::Apply(Action::Defer, ZERO, unlike_any_other))
            }
            Expr::Cases(cases, otherwise) => {
                let last = self.add(otherwise);
                cases.iter().rfold(last, |otherwise, (condition, then)| {
                    let (condition, then) = (self.add(condition), self.add(then));
                    self.number(Node::Choice { otherwise, condition, then })
                })
            }
        }
    }

    fn join_all(&mut self, action: Action, neutral: f64, parts: &[Expr]) -> usize {
        let first = self.add(parts.first().unwrap_or(&Expr::Constant(neutral)));
        parts.iter().skip(1).fold(first, |left, right| self.join(action, left, right))
    }

    fn join(&mut self, action: Action, left: usize, right: &Expr) -> usize {
        let right = self.add(right);
        self.number(Node::Apply(action, left, right))
    }
}

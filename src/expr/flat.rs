//! The stored form of an expression: operands before their operator. Reading it needs no
//! recursion, so a damaged store cannot overflow the stack.

use super::{Binary, Expr, Lookup, MAX_DEPTH, Unary};
use serde::{Deserialize, Serialize};

/// Front ends wrap a few levels of their own around what the modeller wrote.
const MAX_STORED_DEPTH: usize = 2 * MAX_DEPTH;

#[derive(Serialize, Deserialize)]
pub(super) struct Postfix(Vec<Node>);

/// A number is the count of operands.
#[derive(Serialize, Deserialize)]
enum Node {
    Constant(f64),
    Field(usize),
    Unary(Unary),
    Chain(Vec<Binary>),
    All(usize),
    Any(usize),
    Cases(usize),
    Product(usize),
    Lookup(std::sync::Arc<Lookup>, usize),
}

impl From<Expr> for Postfix {
    fn from(expression: Expr) -> Self {
        let mut nodes = Vec::new();
        flatten(&expression, &mut nodes);
        Self(nodes)
    }
}

fn flatten(expression: &Expr, nodes: &mut Vec<Node>) {
    expression.for_each_operand(&mut |operand| flatten(operand, nodes));
    nodes.push(match expression {
        Expr::Constant(value) => Node::Constant(*value),
        Expr::Field(index) => Node::Field(*index),
        Expr::Unary(operator, _) => Node::Unary(*operator),
        Expr::Chain(_, rest) => Node::Chain(rest.iter().map(|(operator, _)| *operator).collect()),
        Expr::All(parts) => Node::All(parts.len()),
        Expr::Any(parts) => Node::Any(parts.len()),
        Expr::Cases(cases, _) => Node::Cases(2 * cases.len() + 1),
        Expr::Lookup(table, keys) => Node::Lookup(table.clone(), keys.len()),
        Expr::Product(factors) => Node::Product(factors.len()),
    });
}

impl TryFrom<Postfix> for Expr {
    type Error = &'static str;

    fn try_from(postfix: Postfix) -> Result<Self, Self::Error> {
        rebuild(postfix.0).ok_or("an expression is malformed")
    }
}

fn rebuild(nodes: Vec<Node>) -> Option<Expr> {
    let (mut stack, mut depths) = (Vec::new(), Vec::new());
    for node in nodes {
        let count = match &node {
            Node::Constant(_) | Node::Field(_) => 0,
            Node::Unary(_) => 1,
            Node::Lookup(_, count) => *count,
            Node::Chain(operators) => operators.len() + 1,
            Node::All(count) | Node::Any(count) | Node::Cases(count) | Node::Product(count) => *count,
        };
        let start = stack.len().checked_sub(count)?;
        let depth = depths.drain(start..).max().unwrap_or(0) + 1;
        depths.push((depth <= MAX_STORED_DEPTH).then_some(depth)?);
        let mut operands = stack.split_off(start).into_iter();
        stack.push(match node {
            Node::Constant(value) => Expr::Constant(value),
            Node::Field(index) => Expr::Field(index),
            Node::Unary(operator) => Expr::Unary(operator, Box::new(operands.next()?)),
            Node::Chain(operators) => {
                Expr::Chain(Box::new(operands.next()?), operators.into_iter().zip(operands).collect())
            }
            Node::All(_) => Expr::All(operands.collect()),
            Node::Any(_) => Expr::Any(operands.collect()),
            Node::Lookup(table, _) => Expr::Lookup(table, operands.collect()),
            Node::Product(_) => Expr::Product(operands.collect()),
            Node::Cases(_) => {
                let otherwise = Box::new(operands.next_back()?);
                Expr::Cases(std::iter::from_fn(|| operands.next().zip(operands.next())).collect(), otherwise)
            }
        });
    }
    stack.pop().filter(|_| stack.is_empty())
}

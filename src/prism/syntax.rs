//! Models and properties as they were written. A name is the span that spells it.

use super::source::Span;
use crate::expr::{Binary, Type};

pub(super) struct Node {
    pub span: Span,
    pub form: Form,
}

pub(super) enum Form {
    Literal(f64, Type),
    Name(Span),
    /// A name in double quotes: a label or a property.
    Label(Span),
    Not(Box<Node>),
    Minus(Box<Node>),
    /// Applied from left to right.
    Chain(Box<Node>, Vec<(Infix, Node)>),
    Cases(Vec<(Node, Node)>, Box<Node>),
    Call(Span, Vec<Node>),
    Temporal(Box<Temporal>),
    Query(Box<Query>),
    Filter(Box<Filter>),
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Infix {
    And,
    Or,
    Implies,
    Iff,
    /// By its meaning for real numbers.
    Numeric(Binary),
}

/// `X`, `F` or `G` with one operand; `U`, `W` or `R` with two.
pub(super) struct Temporal {
    pub operator: Span,
    pub window: Option<WindowSyntax>,
    pub left: Option<Node>,
    pub right: Node,
}

pub(super) enum WindowSyntax {
    Until { end: Node, strict: bool },
    From { start: Node, strict: bool },
    Between(Node, Node),
    At(Node),
}

pub(super) struct Query {
    pub subject: Subject,
    /// Absent in `=?` and in CTL.
    pub threshold: Option<(Binary, Node)>,
}

pub(super) enum Subject {
    Probability(Node),
    LongRun(Node),
    Reward(Option<Node>, RewardSyntax),
    Exists(Node),
    ForAll(Node),
}

pub(super) enum RewardSyntax {
    Instant(Node),
    Cumulative(Node),
    Total,
    Until(Node),
    LongRun,
}

pub(super) struct Filter {
    pub reduction: super::properties::Reduction,
    pub value: Node,
    pub states: Option<Node>,
}

pub(super) struct Constant {
    pub name: Span,
    pub kind: Type,
    pub value: Option<Node>,
}

/// A formula, a label or a property with a name.
pub(super) struct Named {
    pub name: Span,
    pub value: Node,
}

pub(super) struct Declaration {
    pub name: Span,
    pub kind: Type,
    pub range: Option<(Node, Node)>,
    pub initial: Option<Node>,
}

pub(super) struct Update {
    pub rate: Option<Node>,
    pub assignments: Vec<Named>,
}

pub(super) struct Command {
    pub span: Span,
    pub action: Option<Span>,
    pub guard: Node,
    pub updates: Vec<Update>,
}

pub(super) struct Body {
    pub variables: Vec<Declaration>,
    pub commands: Vec<Command>,
}

pub(super) struct Module {
    pub name: Span,
    pub content: Content,
}

pub(super) enum Content {
    Body(Body),
    Copy { base: Span, renames: Vec<(Span, Span)> },
}

pub(super) struct RewardItem {
    /// Absent for a state reward; `Some(None)` for `[]`.
    pub action: Option<Option<Span>>,
    pub guard: Node,
    pub value: Node,
}

pub(super) struct Rewards {
    pub name: Option<Span>,
    pub items: Vec<RewardItem>,
}

pub(super) enum System {
    Module(Span),
    /// Another `system` block, by its name.
    Reference(Span),
    /// `||`
    Synchronised(Vec<System>),
    /// `|||`, or `|[a,b]|` with its actions.
    Interleaved(Vec<System>, Vec<Span>),
    /// `A ||| B || C`, as the operands of `|||` and then the further ones of `||`.
    Mixed(Span, Vec<System>, Vec<System>),
    /// Renamings applied one after another. Hiding is renaming to nothing.
    Renamed(Box<System>, Vec<Vec<(Span, Option<Span>)>>),
}

pub(super) struct SystemBlock {
    pub keyword: Span,
    pub name: Option<Span>,
    pub system: System,
}

#[derive(Default)]
pub(super) struct ModelFile {
    pub constants: Vec<Constant>,
    pub formulas: Vec<Named>,
    pub labels: Vec<Named>,
    pub globals: Vec<Declaration>,
    pub modules: Vec<Module>,
    pub rewards: Vec<Rewards>,
    pub initial: Option<Node>,
    /// The first is the model's.
    pub systems: Vec<SystemBlock>,
}

#[derive(Default)]
pub(super) struct PropertiesFile {
    pub constants: Vec<Constant>,
    pub formulas: Vec<Named>,
    pub labels: Vec<Named>,
    pub properties: Vec<(Option<Span>, Node)>,
}

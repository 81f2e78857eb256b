//! Turns syntax into checked expressions: resolves names, expands formulas and checks types.

use super::parser::Parser;
use super::properties::Logic;
use super::source::Span;
use super::syntax::{Constant, Form, Infix, Named, Node};
use super::typing::{self, Function, Typed};
use super::{Constants, too_deep};
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::expr::{Expr, MAX_DEPTH, Type};
use rustc_hash::FxHashMap;
use std::rc::Rc;

/// Formulas and copies of modules can make a short text exponentially large. It may grow to this
/// many operations, besides one for each of its bytes.
const MAX_EXPANSION: usize = 1 << 22;

/// What an operation takes, with the copies that are made of it before the model is explored.
const OPERATION_BYTES: usize = 96;
/// Memory is reserved in steps of this size, and a small model takes none.
const MEMORY_STEP: usize = 1 << 18;
const PURPOSE: &str = "the text, with its formulas and copies written out,";

/// Old names with the new ones, in a copy of a module.
pub(super) type Renaming<'a> = FxHashMap<&'a str, &'a Span>;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Key<'a> {
    Plain(&'a str),
    Quoted(&'a str),
}

#[derive(Clone, Copy)]
pub(super) enum Meaning<'a> {
    Variable(usize, Type),
    Checked(&'a Expr, Type),
    Constant(&'a Constant),
    /// A formula or a named property.
    Formula(&'a Node),
    Label(&'a Node),
}

/// Definitions with their sizes. `None` marks one that is being expanded.
type Expansions<'a> = FxHashMap<Key<'a>, Option<(Typed, usize)>>;

pub(super) struct Scope<'a> {
    names: FxHashMap<Key<'a>, Meaning<'a>>,
    given: &'a Constants,
    expansions: Expansions<'a>,
    /// Inside a copy of a module, formulas expand differently.
    copy: Option<(Rc<Renaming<'a>>, Expansions<'a>)>,
    depth: usize,
    allowance: usize,
    bytes: usize,
    context: &'a Context,
    held: Reservation,
    /// Present for properties.
    pub logic: Option<Logic<'a>>,
}

impl<'a> Scope<'a> {
    pub fn new(context: &'a Context, given: &'a Constants, text_length: usize) -> Result<Self> {
        let (names, expansions) = Default::default();
        let (allowance, held) = (MAX_EXPANSION + text_length, context.memory.reserve(0, PURPOSE)?);
        Ok(Self { names, given, expansions, copy: None, depth: 0, allowance, bytes: 0, context, held, logic: None })
    }

    /// What is reserved for the expressions that it has made.
    pub fn into_memory(self) -> Reservation {
        self.held
    }

    pub fn import(&mut self, vocabulary: &'a crate::model::Vocabulary) {
        for (index, variable) in vocabulary.variables.iter().enumerate() {
            self.names.insert(Key::Plain(&variable.name), Meaning::Variable(index, variable.kind));
        }
        for definition in &vocabulary.definitions {
            self.names.insert(Key::Plain(&definition.name), Meaning::Checked(&definition.value, definition.kind));
        }
        for label in &vocabulary.labels {
            self.names.insert(Key::Quoted(&label.name), Meaning::Checked(&label.holds, Type::Bool));
        }
    }

    pub fn declare(&mut self, key: Key<'a>, span: &Span, meaning: Meaning<'a>) -> Result<()> {
        if matches!(key, Key::Quoted("init" | "deadlock")) {
            return Err(span.error(format!("the label \"{}\" is built in; choose another name", span.text())));
        }
        match self.names.insert(key, meaning) {
            None => Ok(()),
            Some(_) => Err(span.error(format!("the name {} is already in use", span.quoted()))),
        }
    }

    pub fn declare_all(&mut self, constants: &'a [Constant], formulas: &'a [Named], labels: &'a [Named]) -> Result<()> {
        for constant in constants {
            let name = &constant.name;
            if constant.value.is_some() && self.given.get(name.text()).is_some() {
                return Err(name.error(format!("{} has a value here, so it cannot be given another", name.quoted())));
            }
            self.declare(Key::Plain(name.text()), name, Meaning::Constant(constant))?;
        }
        for Named { name, value } in formulas {
            self.declare(Key::Plain(name.text()), name, Meaning::Formula(value))?;
        }
        for Named { name, value } in labels {
            self.declare(Key::Quoted(name.text()), name, Meaning::Label(value))?;
        }
        Ok(())
    }

    pub fn meaning(&self, key: Key<'a>) -> Option<Meaning<'a>> {
        self.names.get(&key).copied()
    }

    /// Applies a renaming to all that is checked from now on.
    pub fn rename(&mut self, renaming: Option<Rc<Renaming<'a>>>) {
        self.copy = renaming.map(|renaming| (renaming, Expansions::default()));
    }

    pub fn renamed(&self, name: &'a Span) -> &'a Span {
        self.copy.as_ref().and_then(|(renaming, _)| renaming.get(name.text())).unwrap_or(&name)
    }

    /// Counts operations against the limit on expansion.
    pub fn spend(&mut self, operations: usize, span: &Span) -> Result<()> {
        self.allowance = self.allowance.checked_sub(operations).ok_or_else(|| {
            span.error(format!("with its formulas and copies written out, this has over {MAX_EXPANSION} operations"))
        })?;
        self.hold(operations * OPERATION_BYTES)
    }

    /// Counts memory against the cap.
    pub fn hold(&mut self, bytes: usize) -> Result<()> {
        self.bytes += bytes;
        if self.bytes < self.held.bytes() as usize + MEMORY_STEP {
            return Ok(());
        }
        self.context.keep_going()?;
        self.held.resize(self.bytes as u64, PURPOSE)
    }

    /// A whole expression of a given type; `role` says in an error what it is for.
    pub fn check(&mut self, node: &'a Node, wanted: Type, role: &str) -> Result<Expr> {
        self.whole(node)?.require(wanted, &node.span, role)
    }

    pub fn whole(&mut self, node: &'a Node) -> Result<Typed> {
        let typed = self.lower(node)?;
        if typed.value.size_and_depth().1 > MAX_DEPTH { Err(too_deep(&node.span)) } else { Ok(typed) }
    }

    pub fn constant(&mut self, node: &'a Node, wanted: Type, role: &str) -> Result<f64> {
        let value = self.check(node, wanted, role)?;
        let span = &node.span;
        if !value.fields().is_empty() {
            return Err(span.error(format!("{role} must be constant, but {} depends on the state", span.quoted())));
        }
        value.evaluate(&[]).map_err(|fault| span.error(format!("{} has no value: {fault}", span.quoted())))
    }

    /// Runs `work` one level further down, which bounds the stack.
    pub fn nested<T>(&mut self, span: &Span, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.depth >= MAX_DEPTH {
            return Err(too_deep(span));
        }
        self.depth += 1;
        let result = work(self);
        self.depth -= 1;
        result
    }

    fn lower(&mut self, node: &'a Node) -> Result<Typed> {
        self.spend(1, &node.span)?;
        self.nested(&node.span, |scope| match &node.form {
            Form::Literal(value, kind) => Ok(Typed { value: Expr::Constant(*value), kind: *kind }),
            Form::Name(name) => scope.name(name),
            Form::Label(name) => scope.label(name),
            Form::Not(operand) => {
                Ok(Typed::boolean(!scope.lower(operand)?.require(Type::Bool, &operand.span, "the operand of `!`")?))
            }
            Form::Minus(operand) => typing::negate(scope.lower(operand)?, &operand.span),
            Form::Chain(first, rest) => scope.chain(first, rest),
            Form::Cases(cases, otherwise) => scope.cases(cases, otherwise),
            Form::Call(name, arguments) => scope.call(name, arguments),
            Form::Temporal(_) | Form::Query(_) | Form::Filter(_) => {
                scope.nested(&node.span, |scope| scope.operator(node))
            }
        })
    }

    #[inline(never)]
    fn chain(&mut self, first: &'a Node, rest: &'a [(Infix, Node)]) -> Result<Typed> {
        let (mut left, mut left_span) = (self.lower(first)?, first.span.clone());
        for (operator, right) in rest {
            left = typing::apply(*operator, left, self.lower(right)?, [&left_span, &right.span])?;
            left_span = left_span.through(&right.span);
        }
        Ok(left)
    }

    #[inline(never)]
    fn cases(&mut self, cases: &'a [(Node, Node)], otherwise: &'a Node) -> Result<Typed> {
        let Typed { value: last, mut kind } = self.lower(otherwise)?;
        let mut checked = Vec::new();
        for (condition, value) in cases {
            let condition = self.lower(condition)?.require(Type::Bool, &condition.span, "the condition before `?`")?;
            let branch = self.lower(value)?;
            kind = typing::common(kind, branch.kind)
                .ok_or_else(|| typing::mismatch(&value.span, branch.kind, kind, "like the others, this branch"))?;
            checked.push((condition, branch.value));
        }
        Ok(Typed { value: Expr::cases(checked, last), kind })
    }

    #[inline(never)]
    fn call(&mut self, name: &'a Span, arguments: &'a [Node]) -> Result<Typed> {
        let name = self.renamed(name);
        let function = Function::named(name.text()).ok_or_else(|| {
            name.error(format!("there is no function {}; there are {}", name.quoted(), Function::NAMES))
        })?;
        let mut checked = Vec::new();
        for argument in arguments {
            checked.push((self.lower(argument)?, &argument.span));
        }
        function.call(name, checked)
    }

    /// A formula is expanded first and renamed afterwards, so its own name is never renamed.
    #[inline(never)]
    pub fn name(&mut self, name: &'a Span) -> Result<Typed> {
        if let Some(formula @ Meaning::Formula(_)) = self.meaning(Key::Plain(name.text())) {
            return self.resolve(Key::Plain(name.text()), formula, name);
        }
        let name = self.renamed(name);
        let key = Key::Plain(name.text());
        let meaning = self.meaning(key).ok_or_else(|| self.unknown(name))?;
        let copy = self.copy.take();
        let typed = self.resolve(key, meaning, name);
        self.copy = copy;
        typed
    }

    #[cold]
    pub fn unknown(&self, name: &'a Span) -> Error {
        let advice = match self.meaning(Key::Quoted(name.text())) {
            Some(_) => format!("; a label is written in double quotes, as \"{}\"", name.text()),
            None => String::new(),
        };
        name.error(format!("there is no variable, constant or formula {}{advice}", name.quoted()))
    }

    #[inline(never)]
    pub fn label(&mut self, name: &'a Span) -> Result<Typed> {
        let key = Key::Quoted(name.text());
        if let Some(meaning) = self.meaning(key) {
            return self.resolve(key, meaning, name);
        }
        self.built_in_label(name)?.ok_or_else(|| {
            let labels =
                self.names.keys().filter_map(|key| if let Key::Quoted(name) = key { Some(*name) } else { None });
            let built_in = ["init", "deadlock"].into_iter().filter(|_| self.logic.is_some());
            name.error(format!("there is no label \"{}\"{}", name.text(), super::choices(labels.chain(built_in))))
        })
    }

    fn resolve(&mut self, key: Key<'a>, meaning: Meaning<'a>, name: &Span) -> Result<Typed> {
        let (typed, size) = match (self.expansions().get(&key), meaning) {
            (Some(Some(expansion)), _) => expansion.clone(),
            (Some(None), _) => return Err(name.error(format!("{} is defined in terms of itself", name.quoted()))),
            (None, Meaning::Variable(index, kind)) => return Ok(Typed { value: Expr::Field(index), kind }),
            (None, Meaning::Checked(value, kind)) => (Typed { value: value.clone(), kind }, value.size_and_depth().0),
            (None, Meaning::Constant(constant)) => self.expand(key, &|scope| scope.constant_value(constant))?,
            (None, Meaning::Formula(node)) => self.expand(key, &|scope| scope.whole(node))?,
            (None, Meaning::Label(node)) => {
                self.expand(key, &|scope| scope.check(node, Type::Bool, "a label").map(Typed::boolean))?
            }
        };
        self.spend(size, name)?;
        Ok(typed)
    }

    fn expansions(&mut self) -> &mut Expansions<'a> {
        self.copy.as_mut().map_or(&mut self.expansions, |(_, expansions)| expansions)
    }

    fn expand(&mut self, key: Key<'a>, define: &dyn Fn(&mut Self) -> Result<Typed>) -> Result<(Typed, usize)> {
        self.expansions().insert(key, None);
        let typed = define(self)?;
        let size = typed.value.size_and_depth().0;
        self.expansions().insert(key, Some((typed.clone(), size)));
        Ok((typed, size))
    }

    fn constant_value(&mut self, constant: &'a Constant) -> Result<Typed> {
        let role = format!("the value of {}", constant.name.quoted());
        let value = match (&constant.value, self.given.get(constant.name.text())) {
            (Some(node), _) => self.constant(node, constant.kind, &role)?,
            (None, Some(text)) => given_value(self.context, constant, text)?,
            (None, None) => return Err(missing(&[constant])),
        };
        Ok(Typed { value: Expr::Constant(value), kind: constant.kind })
    }
}

/// A whole number serves as an integer however it is written, since scripts print `3.0` and `1e6`.
fn given_value(context: &Context, constant: &Constant, text: &str) -> Result<f64> {
    let Constant { name, kind, .. } = constant;
    let (whole, none) = (Span::whole(&format!("the value of {}", name.text()), text), Constants::new());
    let node = Parser::new(&whole)?.lone_expression()?;
    let mut scope = Scope::new(context, &none, text.len())?;
    let found = scope.whole(&node)?.kind;
    let value = scope.constant(&node, found, "a value")?;
    let is_whole = found == Type::Real && f64::from(value as i32) == value;
    if typing::converts(found, *kind) || (*kind == Type::Int && is_whole) {
        return Ok(value);
    }
    let wanted = if *kind == Type::Int { "a 32-bit integer" } else { typing::type_name(*kind) };
    Err(name.error(format!("{} is {wanted}, so it cannot be given the value {}", name.quoted(), whole.quoted())))
}

/// The error for constants that have no value.
pub(super) fn missing(constants: &[&Constant]) -> Error {
    let names: Vec<_> = constants.iter().map(|constant| constant.name.quoted()).collect();
    let option: Vec<_> = constants.iter().map(|constant| format!("{}=VALUE", constant.name.text())).collect();
    let (noun, verb, pronoun) =
        if names.len() == 1 { ("constant", "has", "it") } else { ("constants", "have", "them") };
    let (names, option) = (names.join(", "), option.join(","));
    constants[0].name.error(format!("the {noun} {names} {verb} no value; pass {pronoun} with `-c {option}`"))
}

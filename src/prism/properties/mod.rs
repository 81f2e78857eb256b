//! Properties, as written and as checked against a chain's vocabulary.

mod formula;
mod lower;

pub use formula::{Operator, Path, Properties, Property, Reduction, RewardQuery, Window};
pub(super) use lower::{Logic, ltl};

use super::Constants;
use super::parser::{self, Parser};
use super::scope::{Key, Meaning, Scope};
use super::source::Span;
use super::syntax::{Form, Node, PropertiesFile};
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::model::Vocabulary;
use std::sync::Arc;

const PURPOSE: &str = "reading the properties";

/// Finds the state that a matrix file gave a name, which is then also a label.
pub type StateNames<'a> = &'a dyn Fn(&str) -> Result<Option<u64>>;

/// Parsed properties: those of a file, or the ones that were selected instead.
pub struct PropertyList<'a> {
    context: &'a Context,
    file: PropertiesFile,
    selected: Vec<(Option<Span>, Node)>,
    text_length: usize,
    held: Vec<Reservation>,
}

impl<'a> PropertyList<'a> {
    /// With no file.
    pub fn new(context: &'a Context) -> Self {
        Self { context, file: PropertiesFile::default(), selected: Vec::new(), text_length: 0, held: Vec::new() }
    }

    /// Parses a properties file, which errors call `name`.
    pub fn parse(context: &'a Context, name: &str, text: Arc<String>) -> Result<Self> {
        let (text_length, held) = (text.len(), vec![parser::reserve(context, &text, PURPOSE)?]);
        let file = Parser::new(&Span::sharing(name, text))?.properties_file()?;
        Ok(Self { file, text_length, held, ..Self::new(context) })
    }

    /// Asks for one of the file's properties by its name, or else for a formula, which may use the
    /// file's constants and labels. Once any is selected, only the selected ones are checked.
    pub fn select(&mut self, formula_or_name: &str) -> Result<()> {
        if self.file.properties.iter().any(|(name, _)| name.as_ref().is_some_and(|name| name.text() == formula_or_name))
        {
            self.select_label(formula_or_name);
        } else {
            self.held.push(parser::reserve(self.context, formula_or_name, PURPOSE)?);
            self.selected.push(Parser::new(&Span::whole("property", formula_or_name))?.lone_property()?);
            self.text_length += formula_or_name.len();
        }
        Ok(())
    }

    /// Asks for what the name means in double quotes, whatever characters it has.
    pub fn select_label(&mut self, name: &str) {
        let span = Span::whole("property", name);
        self.selected.push((None, Node { span: span.clone(), form: Form::Label(span) }));
    }

    pub fn is_empty(&self) -> bool {
        self.file.properties.is_empty() && self.selected.is_empty()
    }

    /// What is left of `constants` for the model, once this has taken the ones that it declares.
    pub fn model_constants(&self, constants: &Constants) -> Constants {
        let is_mine = |name| self.file.constants.iter().any(|constant| constant.name.text() == name);
        constants.iter().filter(|(name, _)| !is_mine(*name)).collect()
    }

    /// Resolves names and checks types. It needs no chain, so it can refuse a mistake before the
    /// chain is built. A constant needs a value only if a property that is checked uses it.
    pub fn compile(&self, vocabulary: &Vocabulary, constants: &Constants, names: StateNames<'_>) -> Result<Properties> {
        let file = &self.file;
        let mut scope = Scope::new(self.context, constants, self.text_length)?;
        scope.import(vocabulary);
        scope.declare_all(&file.constants, &file.formulas, &file.labels)?;
        for (name, node) in &file.properties {
            if let Some(name) = name {
                scope.declare(Key::Quoted(name.text()), name, Meaning::Formula(node))?;
            }
        }
        scope.logic = Some(Logic::new(vocabulary, names));
        let mut list = Vec::new();
        for (name, node) in if self.selected.is_empty() { &file.properties } else { &self.selected } {
            let typed = scope.whole(node)?;
            let name = match (name, &node.form) {
                (Some(name), _) | (None, Form::Label(name)) => name.text().into(),
                (None, _) => node.span.one_line(),
            };
            list.push(Property { name, kind: typed.kind, value: typed.value, span: node.span.clone() });
        }
        let mut properties = scope.logic.take().map_or_else(Properties::default, Logic::finish).with_list(list)?;
        properties.held = Some(scope.into_memory());
        properties.expressions().try_for_each(|(expression, span)| super::check_kept(vocabulary, expression, span))?;
        Ok(properties)
    }
}

//! Properties, as written and as checked against a chain's vocabulary.

mod formula;
mod lower;

pub use formula::{Operator, Path, Properties, Property, Reduction, RewardQuery, Window};
pub(super) use lower::{Logic, ltl};

use super::Constants;
use super::parser::Parser;
use super::scope::{Key, Meaning, Scope};
use super::source::Span;
use super::syntax::{Form, Node, PropertiesFile};
use crate::error::Result;
use crate::model::Vocabulary;

/// Finds the state that a matrix file gave a name, which is then also a label.
pub type StateNames<'a> = &'a dyn Fn(&str) -> Result<Option<u64>>;

/// Parsed properties: those of a file, or the ones that were selected instead.
#[derive(Default)]
pub struct PropertyList {
    file: PropertiesFile,
    selected: Vec<(Option<Span>, Node)>,
    text_length: usize,
}

impl PropertyList {
    /// Parses a properties file, which errors call `name`.
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let file = Parser::new(&Span::whole(name, text))?.properties_file()?;
        Ok(Self { file, selected: Vec::new(), text_length: text.len() })
    }

    /// Asks for one of the file's properties by its name, or else for a formula, which may use the
    /// file's constants and labels. Once any is selected, only the selected ones are checked.
    pub fn select(&mut self, formula_or_name: &str) -> Result<()> {
        if self.file.properties.iter().any(|(name, _)| name.as_ref().is_some_and(|name| name.text() == formula_or_name))
        {
            self.select_label(formula_or_name);
        } else {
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
        let mut scope = Scope::new(constants, self.text_length);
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
        let properties = scope.logic.take().map_or_else(Properties::default, Logic::finish).with_list(list)?;
        properties.expressions().try_for_each(|(expression, span)| super::check_kept(vocabulary, expression, span))?;
        Ok(properties)
    }
}

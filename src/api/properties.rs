//! Properties in PRISM's syntax.

use super::text::read_text;
use super::{Chain, Entry, Outcome, Solver};
use crate::check;
use crate::context::Context;
use crate::engine::Engine;
use crate::error::{Error, Result};
use crate::model::Vocabulary;
use crate::prism::{self, Constants, PropertyList};
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

/// A file this long is read in the memory that is kept back from any cap.
const LONGEST_FILE: u64 = 4 << 20;

/// Properties in PRISM's syntax: those of a file, some of them, or formulas.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Properties {
    /// The file's name and text.
    file: (String, Arc<String>),
    selected: Vec<String>,
    constants: Constants,
}

impl Properties {
    /// None yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// All those of a properties file.
    pub fn file(path: impl AsRef<Path>) -> Result<Self> {
        let text = read_text(&Context::default(), path.as_ref(), LONGEST_FILE, "a properties file")?;
        Ok(Self::text(path.as_ref().display().to_string(), text))
    }

    /// All those in the text of a properties file, which errors call `name`.
    pub fn text(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self { file: (name.into(), Arc::new(text.into())), ..Self::default() }
    }

    /// Asks for a formula, or for one of the file's properties by its name, in place of all the file's.
    pub fn property(mut self, formula_or_name: impl Into<String>) -> Self {
        self.selected.push(formula_or_name.into());
        self
    }

    /// Gives values to the constants that the file leaves open. Others are ignored.
    pub fn constants(self, constants: &Constants) -> Self {
        Self { constants: self.constants.iter().chain(constants.iter()).collect(), ..self }
    }

    /// Those of `constants` that the file does not declare, and so leaves to the model.
    pub fn model_constants(&self, constants: &Constants) -> Result<Constants> {
        Ok(self.parse(&Context::default())?.model_constants(constants))
    }

    pub(super) fn parse<'a>(&self, context: &'a Context) -> Result<PropertyList<'a>> {
        let mut list = PropertyList::parse(context, &self.file.0, self.file.1.clone())?;
        self.selected.iter().try_for_each(|property| list.select(property))?;
        if list.is_empty() {
            return Err(Error::Input("there is no property to check".into()));
        }
        Ok(list)
    }

    pub(super) fn compile(&self, context: &Context, chain: &Chain, names: &Vocabulary) -> Result<prism::Properties> {
        self.parse(context)?.compile(names, &self.constants, &|name| chain.state_named(name))
    }
}

impl Solver {
    /// Checks properties, which share what they can of their solutions.
    ///
    /// ```
    /// use ctmc::{Input, Properties, Solver, Value};
    ///
    /// let solver = Solver::new();
    /// let chain = solver.load(&Input::new("example:repair"))?;
    /// let properties = Properties::new().property(r#"R{"time"}=? [ F "down" ]"#).property(r#"S>0.9 [ "up" ]"#);
    /// let results = solver.check(&chain, &properties)?.proved()?.results;
    /// assert!((results[0].value.number().unwrap().value - 100.0).abs() < 1e-4);
    /// assert_eq!(results[1].value, Value::Truth(Some(true)));
    /// # Ok::<(), ctmc::Error>(())
    /// ```
    pub fn check(&self, chain: &Chain, properties: &Properties) -> Result<Outcome> {
        let (goal, properties) = (self.goal(false)?, properties.compile(&self.context, chain, chain.vocabulary())?);
        let target = check::cut::target(&properties);
        let quick = match chain.check_without_matrix(&self.context, &properties) {
            // The fault may lie beyond the target.
            Err(Error::Input(_)) if target.is_some() => None,
            quick => quick?,
        };
        // A rank that lacked the memory for that needs the others for the matrix.
        if let (true, Some(solution)) = (self.context.on_every_rank(quick.is_some())?, quick) {
            return Ok(Outcome::new(solution, None));
        }
        let cut = chain.up_to(&self.context, target.as_ref())?;
        let chain = cut.as_deref().unwrap_or(chain);
        let store = chain.store(&self.context)?;
        let started = Instant::now();
        self.announce("preparing");
        let engine = Engine::new(&self.context, store.matrix.clone())?;
        let checked = check::check(&engine, &store, &properties, goal)?;
        let passes = engine.passes() + checked.backward_passes;
        let mut solution = chain.solution(&store, checked.method, passes, started.elapsed())?;
        let shortfall = checked.outcomes.iter().find_map(|outcome| outcome.shortfall.clone());
        solution.results.extend(checked.outcomes.into_iter().map(Entry::of_property));
        Ok(Outcome::new(solution, shortfall))
    }
}

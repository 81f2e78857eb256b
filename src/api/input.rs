//! Where a chain is read from, and which reader that takes.

use super::text::read_text;
use super::{Chain, Example, Solver};
use crate::context::{Context, Key};
use crate::error::{AtPath, Error, Result};
use crate::expr::Type;
use crate::formats::{self, ImportOptions, InitialChoice, StateValues};
use crate::model::{Model, Vocabulary};
use crate::petri;
use crate::prism::{self, Constants};
use crate::store::Store;
use std::cell::RefCell;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Instant;

/// A model or net is never this long, so a longer one is some other file.
const LONGEST_TEXT: u64 = 64 << 20;

/// A PRISM model, a Petri net, a matrix file, a store, or a built-in example, with what it leaves open.
///
/// A store is known by its content, and a net or matrix by its extension. Anything else is a PRISM model.
#[derive(Clone, Debug)]
#[must_use]
pub struct Input {
    path: PathBuf,
    text: Option<String>,
    constants: Constants,
    import: ImportOptions,
}

impl Input {
    /// A file, or `example:NAME` for one of the [`EXAMPLES`](crate::EXAMPLES).
    pub fn new(path: impl Into<PathBuf>) -> Self {
        Self { path: path.into(), text: None, constants: Constants::new(), import: ImportOptions::default() }
    }

    /// The text of a file. Its `name` says what kind it is, and errors use it.
    pub fn text(name: impl Into<PathBuf>, text: impl Into<String>) -> Self {
        Self { text: Some(text.into()), ..Self::new(name) }
    }

    /// Gives a value to a model's constant or a net's template.
    pub fn constant(mut self, name: impl Into<String>, value: impl ToString) -> Self {
        self.constants.set(name, value);
        self
    }

    /// Gives values to several.
    pub fn constants(self, constants: &Constants) -> Self {
        constants.iter().fold(self, |input, (name, value)| input.constant(name, value))
    }

    /// Where a matrix starts, in place of what its file says or of its first state.
    pub fn initial(mut self, initial: InitialChoice) -> Self {
        self.import.initial = Some(initial);
        self
    }

    /// Adds a reward structure to a matrix, earned per unit of time in each state.
    pub fn reward(mut self, name: impl Into<String>, values: StateValues) -> Self {
        self.import.rewards.push((name.into(), values));
        self
    }

    /// Adds a label to a matrix, which holds where its value is not zero.
    pub fn label(mut self, name: impl Into<String>, values: StateValues) -> Self {
        self.import.labels.push((name.into(), values));
        self
    }

    /// Whether it is a matrix file, which can be given an initial state, rewards and labels.
    pub fn is_matrix(&self) -> bool {
        !self.is_saved_store() && formats::is_matrix_file(&self.path)
    }

    /// Whether it is a model or a net, which can be given constants.
    pub fn is_model(&self) -> bool {
        !self.is_saved_store() && !formats::is_matrix_file(&self.path)
    }

    fn is_saved_store(&self) -> bool {
        self.text.is_none() && is_store(&self.path).is_ok_and(|found| found)
    }

    fn refuse_constants(&self, kind: &str) -> Result<()> {
        self.constants.iter().next().map_or(Ok(()), |(name, _)| {
            Err(Error::Input(format!("{} is {kind}, and has no constant `{name}` to set", self.path.display())))
        })
    }

    fn refuse_additions(&self, kind: &str) -> Result<()> {
        if self.import.initial.is_none() && self.import.rewards.is_empty() && self.import.labels.is_empty() {
            return Ok(());
        }
        Err(Error::Usage(format!(
            "{} is {kind}, which has its own initial state, rewards and labels; only a matrix can be given them",
            self.path.display()
        )))
    }
}

impl Solver {
    /// Reads a chain. A model is checked now, and generated when it is first needed.
    pub fn load(&self, input: &Input) -> Result<Chain> {
        let (path, started) = (&input.path, Instant::now());
        if let Some(name) =
            path.to_str().and_then(|path| path.strip_prefix("example:")).filter(|_| input.text.is_none())
        {
            let example = Example::named(name)?;
            let constants = example.defaults.iter().copied().chain(input.constants.iter()).collect();
            let (path, text) = (example.file.into(), Some(example.text.into()));
            return self.load(&Input { path, text, constants, import: input.import.clone() });
        }
        if input.text.is_none() && is_store(path)? {
            input.refuse_constants("a store")?;
            input.refuse_additions("a store")?;
            let mut chain = Chain::of_store(Store::open(&self.context, path)?, started);
            chain.from_store = true;
            return Ok(chain);
        }
        if formats::is_matrix_file(path) {
            input.refuse_constants("a matrix")?;
            return Ok(Chain::of_store(self.read_matrix(input)?, started));
        }
        input.refuse_additions("a model")?;
        let text = input.text.clone().map_or_else(|| read_text(&self.context, path, LONGEST_TEXT, "a model"), Ok)?;
        let key =
            self.context.checkpoint.is_some().then(|| Key::of(&(&text, input.constants.iter().collect::<Vec<_>>())));
        let compile = if petri::is_net_file(path) { compile_net } else { prism::compile };
        let model = compile(&self.context, &path.display().to_string(), text, &input.constants)?;
        let mut chain = Chain::of_model(model, started);
        chain.key = key;
        Ok(chain)
    }

    /// A chain from the caller's own events over variables, as `examples/own_model.rs` shows.
    pub fn load_model(&self, model: Model) -> Result<Chain> {
        model.validate()?;
        Ok(Chain::of_model(model, Instant::now()))
    }

    fn read_matrix(&self, input: &Input) -> Result<Store> {
        let Some(text) = &input.text else { return formats::read(&self.context, &input.path, &input.import) };
        // The readers of matrices stream from files.
        let scratch = self.context.scratch_folder();
        let folder = tempfile::tempdir_in(&scratch).at(scratch)?;
        let path = folder.path().join(input.path.file_name().unwrap_or_default());
        std::fs::write(&path, text).at(&path)?;
        formats::read(&self.context, &path, &input.import)
    }
}

/// A pipe is not looked into, since its first bytes would be lost.
fn is_store(path: &Path) -> Result<bool> {
    let mut start = Vec::new();
    if path.metadata().at(path)?.is_file() {
        File::open(path).and_then(|file| file.take(64).read_to_end(&mut start)).at(path)?;
    }
    Ok(Store::is_store(&start))
}

fn compile_net(context: &Context, name: &str, text: String, constants: &Constants) -> Result<Model> {
    let value = |(constant, text): (&str, &str)| {
        let number = prism::expression(context, constant, text, &Vocabulary::default(), Type::Real)?.evaluate(&[]);
        let number =
            number.map_err(|fault| Error::Input(format!("the constant `{constant}` has no value: {fault}")))?;
        Ok((constant.to_owned(), number))
    };
    let values = constants.iter().map(value).collect::<Result<Vec<_>>>()?;
    let unused = RefCell::new(values.iter().map(|(constant, _)| constant).collect::<Vec<_>>());
    let model = petri::compile(context, name, &text, &|template| {
        unused.borrow_mut().retain(|constant| *constant != template);
        values.iter().find(|(constant, _)| constant == template).map(|(_, value)| *value)
    })?;
    match unused.into_inner().first() {
        Some(constant) => Err(Error::Input(format!("{name} uses no template `{constant}`"))),
        None => Ok(model),
    }
}

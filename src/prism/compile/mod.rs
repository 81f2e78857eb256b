//! From a model's text to the generator's `Model`.

mod command;
mod composition;
mod events;
mod modules;
mod rewards;

use super::parser::{self, Parser};
use super::scope::{self, Key, Meaning, Scope};
use super::source::Span;
use super::syntax::{Declaration, ModelFile};
use super::{Constants, choices};
use crate::context::Context;
use crate::error::{Error, Result};
use crate::expr::Type;
use crate::model::{Definition, Label, Model, Start, Variable, Vocabulary};
use command::Shared;
use modules::Instance;

/// What a variable takes, with its level in the diagram.
const VARIABLE_BYTES: usize = 768;

/// Compiles the text of a model, which errors call `name`. Every one of `constants` must be the model's.
/// The model holds its memory for as long as it lives.
pub fn compile(context: &Context, name: &str, text: impl Into<String>, constants: &Constants) -> Result<Model> {
    let whole = Span::sharing(name, text.into().into());
    let (mut text_held, length) = (parser::reserve(context, whole.text(), "reading the model")?, whole.text().len());
    let file = Parser::new(&whole)?.model_file()?;
    check_given(name, &file, constants)?;

    let mut scope = Scope::new(context, constants, length)?;
    scope.declare_all(&file.constants, &file.formulas, &file.labels)?;
    let modules = modules::instantiate(&mut scope, &file.modules)?;
    let declarations = declare_variables(&mut scope, &file, &modules)?;

    let mut vocabulary = Vocabulary::default();
    let constant_names = file.constants.iter().map(|constant| &constant.name);
    for name in constant_names.chain(file.formulas.iter().map(|formula| &formula.name)) {
        let typed = scope.name(name)?;
        vocabulary.definitions.push(Definition { name: name.text().into(), kind: typed.kind, value: typed.value });
    }
    for label in &file.labels {
        vocabulary.labels.push(Label { name: label.name.text().into(), holds: scope.label(&label.name)?.value });
    }

    let mut initial = Vec::new();
    for (module, declarations) in declarations {
        scope.rename(module.and_then(|module| modules[module].renaming.clone()));
        for declaration in declarations {
            if let (Some(value), Some(_)) = (&declaration.initial, &file.initial) {
                return Err(value
                    .span
                    .error("a variable cannot have its own `init` in a model with `init ... endinit`"));
            }
            let (variable, value) = variable(&mut scope, declaration, module)?;
            vocabulary.variables.push(variable);
            initial.push(value);
        }
    }
    let commands = modules::commands(&mut scope, &modules, &vocabulary.variables)?;
    scope.rename(None);

    let start = match &file.initial {
        Some(condition) => Start::Satisfying(scope.check(condition, Type::Bool, "the initial condition")?),
        None => Start::Distribution(vec![(initial, 1.0)]),
    };
    let joints = composition::compose(&mut scope, &file.systems, &modules, &commands)?;
    vocabulary.rewards = rewards::compile(&mut scope, &file.rewards, &joints, &commands)?;
    // The text stays, for the faults that exploring may find.
    let text_kept = text_held.split_off(text_held.bytes().min(length as u64));
    let shared = Shared { variables: vocabulary.variables.clone(), _held: [scope.into_memory(), text_kept] };
    let events = events::build(&joints, &commands, &shared.into());
    Ok(Model { vocabulary, start, events })
}

fn check_given(name: &str, file: &ModelFile, given: &Constants) -> Result<()> {
    let open = || file.constants.iter().filter(|constant| constant.value.is_none());
    let is_declared = |name: &str| file.constants.iter().any(|constant| constant.name.text() == name);
    if let Some((unknown, _)) = given.iter().find(|(name, _)| !is_declared(name)) {
        let choices = choices(open().map(|constant| constant.name.text()));
        return Err(Error::Input(format!("{name}: there is no constant `{unknown}` to give a value to{choices}")));
    }
    let missing: Vec<_> = open().filter(|constant| given.get(constant.name.text()).is_none()).collect();
    if missing.is_empty() { Ok(()) } else { Err(scope::missing(&missing)) }
}

/// Numbers the variables as PRISM does: the globals, and then each module's.
fn declare_variables<'a>(
    scope: &mut Scope<'a>,
    file: &'a ModelFile,
    modules: &[Instance<'a>],
) -> Result<Vec<(Option<usize>, &'a [Declaration])>> {
    let mut groups = vec![(None, file.globals.as_slice())];
    groups.extend(modules.iter().enumerate().map(|(index, module)| (Some(index), module.body.variables.as_slice())));
    let mut count = 0;
    for &(module, declarations) in &groups {
        scope.rename(module.and_then(|module| modules[module].renaming.clone()));
        for declaration in declarations {
            let name = scope.renamed(&declaration.name);
            scope.declare(Key::Plain(name.text()), name, Meaning::Variable(count, declaration.kind))?;
            scope.hold(VARIABLE_BYTES)?;
            count += 1;
        }
    }
    scope.rename(None);
    Ok(groups)
}

/// A variable with its initial value.
fn variable<'a>(scope: &mut Scope<'a>, declaration: &'a Declaration, module: Option<usize>) -> Result<(Variable, i32)> {
    let name = scope.renamed(&declaration.name);
    let (low, high, default) = match (&declaration.range, declaration.kind) {
        (Some((low, high)), _) => {
            let mut end = |node| scope.constant(node, Type::Int, "the end of a range").map(|value| value as i32);
            let (low, high) = (end(low)?, end(high)?);
            (low, high, low)
        }
        (None, Type::Bool) => (0, 1, 0),
        (None, _) => (i32::MIN, i32::MAX, 0),
    };
    if low > high {
        return Err(name.error(format!("the range of {} is empty: [{low}..{high}]", name.quoted())));
    }
    let mut initial = default;
    if let Some(node) = &declaration.initial {
        let role = format!("the initial value of {}", name.quoted());
        initial = scope.constant(node, declaration.kind, &role)? as i32;
        if !(low..=high).contains(&initial) {
            return Err(node.span.error(format!("{role} is {initial}, outside its range [{low}..{high}]")));
        }
    }
    let range = (low.into(), high.into());
    Ok((Variable { name: name.text().into(), kind: declaration.kind, range, module }, initial))
}

//! Resolves copies of modules, and checks every module's commands.

use super::command::{Assignment, Command, Update};
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::model::Variable;
use crate::prism::scope::{Key, Meaning, Renaming, Scope};
use crate::prism::source::Span;
use crate::prism::syntax::{self, Body, Content, Module};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::rc::Rc;

/// What an update takes beside its expressions, with its share of a command and of an event.
const UPDATE_BYTES: usize = 1024;

/// A module, or a copy of one.
pub(super) struct Instance<'a> {
    pub name: &'a Span,
    pub body: &'a Body,
    pub renaming: Option<Rc<Renaming<'a>>>,
}

/// One module's commands by action; the empty name stands for none. An action stays listed when
/// none of its commands can ever fire, because the module then blocks it.
pub(super) type Actions<'a> = BTreeMap<&'a str, Vec<Command>>;

pub(super) fn instantiate<'a>(scope: &mut Scope<'a>, modules: &'a [Module]) -> Result<Vec<Instance<'a>>> {
    let mut positions = FxHashMap::default();
    for (position, Module { name, .. }) in modules.iter().enumerate() {
        if positions.insert(name.text(), position).is_some() {
            return Err(name.error(format!("there is already a module {}", name.quoted())));
        }
    }
    let mut instances: Vec<Instance<'a>> = Vec::new();
    for Module { name, content } in modules {
        let (base, renames) = match content {
            Content::Body(body) => {
                instances.push(Instance { name, body, renaming: None });
                continue;
            }
            Content::Copy { base, renames } => (base, renames),
        };
        let position = *positions.get(base.text()).ok_or_else(|| no_such_module(base))?;
        let (body, earlier) = match (&modules[position].content, instances.get(position)) {
            (Content::Body(body), _) => (body, None),
            (_, Some(copy)) => (copy.body, copy.renaming.as_deref()),
            (_, None) => return Err(base.error("a copy of a module can be copied only after it is declared")),
        };
        let mut renaming = Renaming::default();
        for (old, new) in renames {
            if renaming.insert(old.text(), new).is_some() {
                return Err(old.error(format!("{} is renamed twice", old.quoted())));
            }
        }
        for variable in &body.variables {
            let old = earlier.and_then(|earlier| earlier.get(variable.name.text()).copied()).unwrap_or(&variable.name);
            if !renaming.contains_key(old.text()) {
                return Err(name.error(format!(
                    "the copy {} must rename the variable {}",
                    name.quoted(),
                    old.quoted()
                )));
            }
        }
        let both = earlier.into_iter().flatten().map(|(old, new)| (*old, *renaming.get(new.text()).unwrap_or(new)));
        renaming.extend(both.collect::<Vec<_>>());
        scope.spend(renaming.len(), name)?;
        instances.push(Instance { name, body, renaming: Some(Rc::new(renaming)) });
    }
    Ok(instances)
}

pub(super) fn no_such_module(name: &Span) -> crate::Error {
    name.error(format!("there is no module {}", name.quoted()))
}

pub(super) fn commands<'a>(
    scope: &mut Scope<'a>,
    modules: &[Instance<'a>],
    variables: &[Variable],
) -> Result<Vec<Actions<'a>>> {
    let mut all = Vec::new();
    for (index, module) in modules.iter().enumerate() {
        scope.rename(module.renaming.clone());
        let mut actions = Actions::new();
        for command in &module.body.commands {
            let action = command.action.as_ref().map_or("", |action| scope.renamed(action).text());
            let guard = scope.check(&command.guard, Type::Bool, "a guard")?;
            // Each update's rule repeats the guard.
            scope.spend((command.updates.len() - 1).saturating_mul(guard.size_and_depth().0), &command.span)?;
            scope.hold(UPDATE_BYTES * command.updates.len())?;
            let mut updates = Vec::with_capacity(command.updates.len());
            for update in &command.updates {
                updates.push(check_update(scope, command, update, (index, module.name), variables)?);
            }
            updates.retain(|update| update.rate != Expr::Constant(0.0));
            let commands = actions.entry(action).or_default();
            if guard.as_constant() != Some(0.0) && !updates.is_empty() {
                let copy = module.renaming.as_ref().map(|_| module.name.clone());
                commands.push(Command { guard, guard_span: command.guard.span.clone(), updates, copy });
            }
        }
        all.push(actions);
    }
    Ok(all)
}

fn check_update<'a>(
    scope: &mut Scope<'a>,
    command: &'a syntax::Command,
    update: &'a syntax::Update,
    (module, module_name): (usize, &Span),
    variables: &[Variable],
) -> Result<Update> {
    let (rate, rate_span) = match &update.rate {
        Some(rate) => (scope.check(rate, Type::Real, "a rate")?, rate.span.clone()),
        None => (Expr::Constant(1.0), command.span.clone()),
    };
    let mut assignments = BTreeMap::new();
    for syntax::Named { name: target, value } in &update.assignments {
        let name = scope.renamed(target);
        let refuse = |cause: &str| Err(target.error(format!("{} cannot be assigned here: {cause}", name.quoted())));
        let (variable, kind) = match scope.meaning(Key::Plain(name.text())) {
            Some(Meaning::Variable(variable, kind)) => (variable, kind),
            Some(_) => return refuse("it is not a variable"),
            None => return Err(scope.unknown(name)),
        };
        match variables[variable].module {
            None if command.action.is_some() => return refuse("a command with an action may not write a global"),
            Some(owner) if owner != module => return refuse(&format!("it is not {}'s own", module_name.quoted())),
            _ => {}
        }
        let checked = scope.check(value, kind, &format!("the new value of {}", name.quoted()))?;
        let assignment = Assignment { variable, value: checked, span: target.through(&value.span) };
        if assignments.insert(variable, assignment).is_some() {
            return refuse("this update has assigned it already");
        }
    }
    let changes = assignments.into_values().filter(|assignment| assignment.value != Expr::Field(assignment.variable));
    Ok(Update { rate, rate_span, assignments: changes.collect() })
}

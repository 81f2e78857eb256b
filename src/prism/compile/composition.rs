//! Works out which modules take part in each action, from `system ... endsystem` or by default.

use super::modules::{Actions, Instance, no_such_module};
use crate::error::Result;
use crate::expr::MAX_DEPTH;
use crate::prism::scope::Scope;
use crate::prism::source::Span;
use crate::prism::syntax::{System, SystemBlock};
use crate::prism::too_deep;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// Modules that step together, each with its own name for the action.
pub(super) type Joint<'a> = Vec<(usize, &'a str)>;

/// The ways to perform each action. The empty name holds the steps with no action, or a hidden one.
pub(super) type Joints<'a> = BTreeMap<&'a str, Vec<Joint<'a>>>;

pub(super) fn compose<'a>(
    scope: &mut Scope<'a>,
    blocks: &'a [SystemBlock],
    modules: &[Instance<'a>],
    commands: &[Actions<'a>],
) -> Result<Joints<'a>> {
    let mut named = FxHashMap::default();
    for (position, SystemBlock { keyword, name, system }) in blocks.iter().enumerate() {
        match name {
            None if position > 0 => return Err(keyword.error("only the first `system` block may have no name")),
            Some(name) if named.insert(name.text(), Some(system)).is_some() => {
                return Err(name.error(format!("there is already a system \"{}\"", name.text())));
            }
            _ => {}
        }
    }
    let positions = modules.iter().enumerate().map(|(index, module)| (module.name.text(), index)).collect();
    let (span, used) = (blocks.first().map_or(modules[0].name, |block| &block.keyword), vec![false; modules.len()]);
    let actions = commands.iter().flat_map(Actions::keys).copied().collect();
    let mut composer = Composer { scope, span, commands, positions, named, actions, listed: Vec::new(), used };
    let Some(first) = blocks.first() else {
        let parts = (0..modules.len()).map(|module| composer.module(module)).collect();
        return composer.parallel(parts, &|_| true);
    };
    let joints = composer.system(&first.system, 0)?;
    if let Some(action) = composer.listed.iter().find(|action| !composer.actions.contains(action.text())) {
        return Err(action.error(format!("the model has no action {}", action.quoted())));
    }
    match composer.used.iter().position(|used| !used) {
        Some(unused) => Err(span.error(format!("the system leaves out the module {}", modules[unused].name.quoted()))),
        None => Ok(joints),
    }
}

struct Composer<'a, 'b> {
    scope: &'b mut Scope<'a>,
    span: &'a Span,
    commands: &'b [Actions<'a>],
    positions: FxHashMap<&'a str, usize>,
    /// The blocks by name, each until it is used.
    named: FxHashMap<&'a str, Option<&'a System>>,
    /// Those of the commands, and the new names that the system gives.
    actions: FxHashSet<&'a str>,
    /// The actions that the system synchronises on, hides or renames.
    listed: Vec<&'a Span>,
    used: Vec<bool>,
}

impl<'a> Composer<'a, '_> {
    fn module(&self, module: usize) -> Joints<'a> {
        self.commands[module].keys().map(|&action| (action, vec![vec![(module, action)]])).collect()
    }

    fn system(&mut self, system: &'a System, depth: usize) -> Result<Joints<'a>> {
        if depth > MAX_DEPTH {
            return Err(too_deep(self.span));
        }
        match system {
            System::Reference(name) => match self.named.get_mut(name.text()).map(Option::take) {
                Some(Some(system)) => self.system(system, depth + 1),
                Some(None) => {
                    Err(name.error(format!("the system \"{}\" is used twice, or within itself", name.text())))
                }
                None => Err(name.error(format!("there is no system \"{}\"", name.text()))),
            },
            System::Module(name) => {
                let module = *self.positions.get(name.text()).ok_or_else(|| no_such_module(name))?;
                if std::mem::replace(&mut self.used[module], true) {
                    return Err(name.error(format!("the system names the module {} twice", name.quoted())));
                }
                Ok(self.module(module))
            }
            System::Synchronised(parts) => {
                let parts = self.systems(parts, depth)?;
                self.parallel(parts, &|_| true)
            }
            System::Mixed(span, interleaved, further) => {
                let (interleaved, mut parts) = (self.systems(interleaved, depth)?, self.systems(further, depth)?);
                // PRISM's manual leaves the grouping open, and its parser joins only the last operand of `|||`.
                let later: FxHashSet<_> = parts.iter().flat_map(Joints::keys).filter(|it| !it.is_empty()).collect();
                if let Some(action) =
                    interleaved.iter().rev().skip(1).flat_map(Joints::keys).find(|it| later.contains(it))
                {
                    return Err(span.error(format!(
                        "what `{action}` does depends on the grouping, so add parentheses: \
                         `(A ||| B) || C`, or `A ||| (B || C)` as PRISM reads it"
                    )));
                }
                parts.insert(0, self.parallel(interleaved, &|_| false)?);
                self.parallel(parts, &|_| true)
            }
            System::Interleaved(parts, actions) => {
                let mut parts = self.systems(parts, depth)?;
                for action in actions {
                    self.listed.push(action);
                    // A side that lacks a listed action blocks it.
                    parts.iter_mut().for_each(|part| _ = part.entry(action.text()).or_default());
                }
                let listed: FxHashSet<_> = actions.iter().map(Span::text).collect();
                self.parallel(parts, &|action| listed.contains(action))
            }
            System::Renamed(inner, renamings) => {
                let mut joints = self.system(inner, depth + 1)?;
                for renaming in renamings {
                    let mut moved = Vec::new();
                    for (old, new) in renaming {
                        let new = new.as_ref().map_or("", Span::text);
                        self.listed.push(old);
                        self.actions.insert(new);
                        moved.extend(joints.remove(old.text()).map(|ways| (new, ways)));
                    }
                    for (new, ways) in moved {
                        self.scope.spend(ways.len(), self.span)?;
                        joints.entry(new).or_default().extend(ways);
                    }
                }
                Ok(joints)
            }
        }
    }

    fn systems(&mut self, parts: &'a [System], depth: usize) -> Result<Vec<Joints<'a>>> {
        parts.iter().map(|part| self.system(part, depth + 1)).collect()
    }

    fn parallel(&mut self, parts: Vec<Joints<'a>>, synchronises: &dyn Fn(&str) -> bool) -> Result<Joints<'a>> {
        let mut all = Joints::new();
        for (action, ways) in parts.into_iter().flatten() {
            match all.get_mut(action) {
                Some(earlier) if !action.is_empty() && synchronises(action) => self.pair_up(earlier, &ways)?,
                Some(earlier) => earlier.extend(ways),
                None => _ = all.insert(action, ways),
            }
        }
        Ok(all)
    }

    /// Joins each of `earlier` with each of `ways`.
    fn pair_up(&mut self, earlier: &mut Vec<Joint<'a>>, ways: &[Joint<'a>]) -> Result<()> {
        if let [way] = ways {
            self.scope.spend(earlier.len().saturating_mul(way.len()), self.span)?;
            earlier.iter_mut().for_each(|joint| joint.extend(way));
            return Ok(());
        }
        for joint in std::mem::take(earlier) {
            for way in ways {
                self.scope.spend(joint.len() + way.len(), self.span)?;
                earlier.push([joint.as_slice(), way].concat());
            }
        }
        Ok(())
    }
}

//! Works out which modules take part in each action, from `system ... endsystem` or by default.

use super::modules::{Actions, Instance, no_such_module};
use crate::error::Result;
use crate::prism::scope::Scope;
use crate::prism::source::Span;
use crate::prism::syntax::System;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// Modules that step together, each with its own name for the action.
pub(super) type Joint<'a> = Vec<(usize, &'a str)>;

/// The ways to perform each action. The empty name holds the steps with no action, or a hidden one.
pub(super) type Joints<'a> = BTreeMap<&'a str, Vec<Joint<'a>>>;

pub(super) fn compose<'a>(
    scope: &mut Scope<'a>,
    system: Option<&'a (Span, System)>,
    modules: &[Instance<'a>],
    commands: &[Actions<'a>],
) -> Result<Joints<'a>> {
    let positions = modules.iter().enumerate().map(|(index, module)| (module.name.text(), index)).collect();
    let span = system.map_or(modules[0].name, |(span, _)| span);
    let mut composer = Composer { scope, span, commands, positions, used: vec![false; modules.len()] };
    let Some((_, system)) = system else {
        let parts = (0..modules.len()).map(|module| composer.module(module)).collect();
        return composer.parallel(parts, &|_| true);
    };
    let joints = composer.system(system)?;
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
    used: Vec<bool>,
}

impl<'a> Composer<'a, '_> {
    fn module(&self, module: usize) -> Joints<'a> {
        self.commands[module].keys().map(|&action| (action, vec![vec![(module, action)]])).collect()
    }

    fn system(&mut self, system: &'a System) -> Result<Joints<'a>> {
        match system {
            System::Module(name) => {
                let module = *self.positions.get(name.text()).ok_or_else(|| no_such_module(name))?;
                if std::mem::replace(&mut self.used[module], true) {
                    return Err(name.error(format!("the system names the module {} twice", name.quoted())));
                }
                Ok(self.module(module))
            }
            System::Synchronised(parts) => {
                let parts = parts.iter().map(|part| self.system(part)).collect::<Result<_>>()?;
                self.parallel(parts, &|_| true)
            }
            System::Interleaved(parts, actions) => {
                let mut parts = parts.iter().map(|part| self.system(part)).collect::<Result<Vec<_>>>()?;
                for action in actions {
                    require_action(action, parts.iter().any(|part| part.contains_key(action.text())))?;
                    // A side that lacks a listed action blocks it.
                    parts.iter_mut().for_each(|part| _ = part.entry(action.text()).or_default());
                }
                let listed: FxHashSet<_> = actions.iter().map(Span::text).collect();
                self.parallel(parts, &|action| listed.contains(action))
            }
            System::Renamed(inner, renamings) => {
                let mut joints = self.system(inner)?;
                for renaming in renamings {
                    let mut moved = Vec::new();
                    for (old, new) in renaming {
                        let ways = joints.remove(old.text());
                        require_action(old, ways.is_some())?;
                        moved.push((new.as_ref().map_or("", Span::text), ways.unwrap_or_default()));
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

fn require_action(action: &Span, found: bool) -> Result<()> {
    if found { Ok(()) } else { Err(action.error(format!("this part of the system has no action {}", action.quoted()))) }
}

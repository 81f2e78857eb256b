//! Cuts the commands into events that each touch as few variables as they can, because the
//! generator's work on an event grows with the combinations of values that it reads.

use super::command::{Command, Commands, Update};
use super::composition::Joints;
use super::modules::Actions;
use crate::error::Result;
use crate::expr::Expr;
use crate::model::{Event, Factor, Variable};
use crate::prism::scope::Scope;
use crate::prism::source::Span;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use std::sync::Arc;

/// An action with more combinations of commands than this, and than twice its commands, is one event.
const FEW_COMBINATIONS: usize = 64;
/// More commands than this over the very same variables make one factor, which is no wider.
const FEW_ALIKE: usize = 16;

struct Share {
    factor: Arc<Commands>,
    guards: Vec<Expr>,
    /// What a copy of it counts towards the limit on expansion.
    size: usize,
}

impl Share {
    fn new(commands: Vec<Command>, variables: &Arc<[Variable]>) -> Self {
        let factor = Commands::new(commands, variables.clone());
        let guards = factor.shared_conjuncts();
        let size = 1 + guards.iter().map(|guard| guard.size_and_depth().0).sum::<usize>();
        Self { factor: Arc::new(factor), guards, size }
    }
}

pub(super) fn build(
    scope: &mut Scope<'_>,
    joints: &Joints<'_>,
    modules: &[Actions<'_>],
    variables: Arc<[Variable]>,
) -> Result<Vec<Event>> {
    let (mut narrow, mut wide) = (FxHashMap::default(), FxHashMap::default());
    for (module, actions) in modules.iter().enumerate() {
        for (&action, commands) in actions {
            narrow.insert((module, action), narrow_shares(scope, commands, &variables)?);
        }
    }
    let mut events = Vec::new();
    for (action, joint) in joints.iter().flat_map(|(action, ways)| ways.iter().map(move |joint| (action, joint))) {
        let commands = |&(module, action): &(usize, &str)| &modules[module][action];
        let choices: Vec<&Vec<Share>> = joint.iter().map(|member| &narrow[member]).collect();
        let combinations = choices.iter().fold(1, |count, shares| shares.len().saturating_mul(count));
        if combinations == 0 {
            continue;
        }
        let span = &commands(&joint[0])[0].guard_span;
        if combinations > FEW_COMBINATIONS.max(2 * choices.iter().map(|shares| shares.len()).sum::<usize>()) {
            for member in joint {
                wide.entry(*member).or_insert_with(|| Share::new(commands(member).clone(), &variables));
            }
            events.push(event(scope, action, span, joint.iter().map(|member| &wide[member]).collect())?);
            continue;
        }
        for mut digits in 0..combinations {
            let pick = |shares: &'_ Vec<Share>| {
                let digit = digits % shares.len();
                digits /= shares.len();
                digit
            };
            let picks = choices.iter().copied().map(pick);
            events.push(event(
                scope,
                action,
                span,
                choices.iter().zip(picks).map(|(shares, at)| &shares[at]).collect(),
            )?);
        }
    }
    Ok(events)
}

fn event(scope: &mut Scope<'_>, action: &str, span: &Span, shares: Vec<&Share>) -> Result<Event> {
    scope.spend(shares.iter().map(|share| share.size).sum(), span)?;
    Ok(Event {
        name: format!("[{action}]"),
        guards: shares.iter().flat_map(|share| &share.guards).cloned().collect(),
        factors: shares.iter().map(|share| share.factor.clone() as Arc<dyn Factor>).collect(),
    })
}

/// A share for each command, or for each group of its updates that write the same variables.
fn narrow_shares(scope: &mut Scope<'_>, commands: &[Command], variables: &Arc<[Variable]>) -> Result<Vec<Share>> {
    let mut alike = BTreeMap::<_, Vec<Command>>::new();
    for command in commands {
        let mut groups = BTreeMap::<_, Vec<Update>>::new();
        command.updates.iter().for_each(|update| groups.entry(update.writes()).or_default().push(update.clone()));
        scope.spend((groups.len() - 1).saturating_mul(command.guard.size_and_depth().0), &command.guard_span)?;
        for (writes, updates) in groups {
            let Command { guard, guard_span, copy, .. } = command;
            let part = Command { guard: guard.clone(), guard_span: guard_span.clone(), updates, copy: copy.clone() };
            alike.entry((Expr::fields_of(part.expressions()), writes)).or_default().push(part);
        }
    }
    let mut shares = Vec::new();
    for parts in alike.into_values() {
        if parts.len() > FEW_ALIKE {
            shares.push(Share::new(parts, variables));
        } else {
            shares.extend(parts.into_iter().map(|part| Share::new(vec![part], variables)));
        }
    }
    Ok(shares)
}

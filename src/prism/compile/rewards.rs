//! Reward structures. A reward per firing becomes a reward per unit of time in the state that is
//! left, so that the matrix needs no actions.

use super::command::Command;
use super::composition::Joints;
use super::modules::Actions;
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::model::Reward;
use crate::prism::scope::Scope;
use crate::prism::source::Span;
use crate::prism::syntax::Rewards;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

pub(super) fn compile<'a>(
    scope: &mut Scope<'a>,
    structures: &'a [Rewards],
    joints: &Joints<'a>,
    modules: &[Actions<'a>],
) -> Result<Vec<Reward>> {
    let mut actions: FxHashSet<&str> = joints.keys().copied().collect();
    actions.extend(modules.iter().flat_map(Actions::keys));
    let mut names = FxHashSet::default();
    let mut rewards = Vec::new();
    for Rewards { name, items } in structures {
        if let Some(name) = name.as_ref().filter(|name| !names.insert(name.text())) {
            return Err(name.error(format!("there is already a reward structure \"{}\"", name.text())));
        }
        let mut per_time = Vec::new();
        let mut per_firing = BTreeMap::<&str, (&Span, Vec<Expr>)>::new();
        for item in items {
            let guard = scope.check(&item.guard, Type::Bool, "the guard of a reward")?;
            let earned = Expr::product([guard, scope.check(&item.value, Type::Real, "a reward")?]);
            match &item.action {
                None => per_time.push(earned),
                Some(Some(action)) if !actions.contains(action.text()) => {
                    return Err(action.error(format!("no command has the action {}", action.quoted())));
                }
                Some(action) => {
                    let action = action.as_ref().map_or("", Span::text);
                    per_firing.entry(action).or_insert((&item.guard.span, Vec::new())).1.push(earned);
                }
            }
        }
        let mut flows = Vec::new();
        for (action, (span, earned)) in per_firing {
            flows.push(Expr::product([action_rate(scope, span, action, joints, modules)?, Expr::sum(earned)]));
        }
        rewards.push(Reward {
            name: name.as_ref().map_or("", Span::text).into(),
            state: (!per_time.is_empty()).then(|| Expr::sum(per_time)),
            transition: (!flows.is_empty()).then(|| Expr::sum(flows)),
        });
    }
    Ok(rewards)
}

/// How often an action fires in a state, self-loops included. Summed over all combinations of
/// commands, the products of rates are the product of each module's sum.
fn action_rate(
    scope: &mut Scope<'_>,
    span: &Span,
    action: &str,
    joints: &Joints<'_>,
    modules: &[Actions<'_>],
) -> Result<Expr> {
    let mut ways = Vec::new();
    for joint in joints.get(action).into_iter().flatten() {
        let mut factors = Vec::new();
        for &(module, action) in joint {
            let rate = Expr::sum(modules[module][action].iter().map(Command::total_rate));
            scope.spend(rate.size_and_depth().0, span)?;
            factors.push(rate);
        }
        ways.push(Expr::product(factors));
    }
    Ok(Expr::sum(ways))
}

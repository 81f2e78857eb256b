//! Reward structures. A reward per firing becomes a reward per unit of time in the state that is
//! left, so that the matrix needs no actions.

use super::command::Command;
use super::composition::Joints;
use super::modules::Actions;
use crate::error::Result;
use crate::expr::{Binary, Expr, Type};
use crate::model::Reward;
use crate::prism::scope::Scope;
use crate::prism::source::Span;
use crate::prism::syntax::Rewards;
use rustc_hash::FxHashSet;
use std::collections::BTreeMap;

/// Sums of up to this many terms are not split.
const FEW_TERMS: usize = 16;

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
            flows.push(Expr::product([action_rate(scope, span, action, joints, modules)?, table_sum(earned)]));
        }
        rewards.push(Reward {
            name: name.as_ref().map_or("", Span::text).into(),
            state: (!per_time.is_empty()).then(|| table_sum(per_time)),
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
            let rate = table_sum(modules[module][action].iter().map(Command::total_rate).collect());
            scope.spend(rate.size_and_depth().0, span)?;
            factors.push(rate);
        }
        ways.push(Expr::product(factors));
    }
    Ok(Expr::sum(ways))
}

/// A sum of guarded terms. Models written by programs have thousands that each test one value of
/// one variable; those are found by bisection, so that a state does not pay for them all.
fn table_sum(terms: Vec<Expr>) -> Expr {
    let mut tables = BTreeMap::<_, Vec<_>>::new();
    for term in terms {
        let (variable, value) = tested_value(&term).unzip();
        tables.entry(variable).or_default().push((value.unwrap_or(0), term));
    }
    Expr::sum(tables.into_iter().map(|(variable, mut table)| {
        table.sort_by_key(|(value, _)| *value);
        bisect(variable, table)
    }))
}

/// The variable and value of a guard's first conjunct, if that is like `x = 3`.
fn tested_value(term: &Expr) -> Option<(usize, i64)> {
    match term {
        Expr::Product(parts) | Expr::All(parts) => tested_value(parts.first()?),
        Expr::Chain(left, rest) => match (&**left, rest.as_slice()) {
            (Expr::Field(variable), [(Binary::Equal, Expr::Constant(value))]) => Some((*variable, *value as i64)),
            _ => None,
        },
        _ => None,
    }
}

fn bisect(variable: Option<usize>, mut table: Vec<(i64, Expr)>) -> Expr {
    let Some(variable) = variable.filter(|_| table.len() > FEW_TERMS) else {
        return Expr::sum(table.into_iter().map(|(_, term)| term));
    };
    let later = table.split_off(table.len() / 2);
    let (last, next) = (table[table.len() - 1].0, later[0].0);
    Expr::sum([(Binary::LessOrEqual, last, table), (Binary::GreaterOrEqual, next, later)].map(|(side, end, half)| {
        let within = Expr::binary(side, Expr::Field(variable), Expr::Constant(end as f64));
        Expr::choose(within, bisect(Some(variable), half), Expr::Constant(0.0))
    }))
}

//! New sets of states from old ones.

use crate::engine::{Engine, StateSet};
use crate::error::Result;

/// The states that are not in `set`.
pub fn outside(engine: &Engine, set: &StateSet) -> Result<StateSet> {
    let mut rest = set.duplicate(engine.context())?;
    rest.complement();
    Ok(rest)
}

/// The states of `set` that are not in `other`.
pub fn without(engine: &Engine, set: &StateSet, other: &StateSet) -> Result<StateSet> {
    let mut rest = set.duplicate(engine.context())?;
    rest.subtract(other);
    Ok(rest)
}

/// The states that are in both sets.
pub fn common(engine: &Engine, set: &StateSet, other: &StateSet) -> Result<StateSet> {
    let mut both = set.duplicate(engine.context())?;
    both.intersect(other);
    Ok(both)
}

//! Rewards that accumulate for ever.

use super::Shortfall;
use crate::bounds::Bounds;

/// The integral on paths that may gain for ever, or lose for ever; none if they do neither.
pub fn endless(gains: bool, losses: bool) -> Option<Bounds> {
    match (gains, losses) {
        (false, false) => None,
        (true, false) => Some(Bounds::exact(f64::INFINITY)),
        (false, true) => Some(Bounds::exact(f64::NEG_INFINITY)),
        (true, true) => Some(Bounds::between(f64::NEG_INFINITY, f64::INFINITY)),
    }
}

/// Why a reward that grows without bound in both directions has no value.
pub fn undefined() -> Shortfall {
    Shortfall::Stalled("the reward accumulates for ever with both signs, so its total is not defined".into())
}

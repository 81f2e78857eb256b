//! The successors of one state, for a front so narrow that a batch would not pay for its loops.

use super::rules::Rules;
use crate::model::{Share, System};

/// More successors than this of one action, in words, are left to a batch.
const MOST_WORDS: usize = 1 << 10;

/// Appends the keys that `key`, which is `state`, leads to. Gives up on whatever is out of the ordinary:
/// a possible fault, a value outside its window, or a factor with no rules.
pub fn add_successors(
    system: &System,
    rules: &Rules,
    (key, state): (&[u64], &[i32]),
    out: &mut Vec<u64>,
) -> Option<()> {
    for action in &system.actions {
        if !system.guards(action).iter().all(|guard| guard.may_hold(state)) {
            continue;
        }
        // The combinations of the participants so far lie from here on.
        let start = out.len();
        out.extend_from_slice(key);
        for share in &action.shares {
            let (Share::Rules(choices), end) = (share, out.len()) else { return None };
            for rule in choices.iter().take_while(|_| start < end) {
                let rate =
                    if rule.guard.evaluate(state).ok()? == 0.0 { 0.0 } else { rule.rate.evaluate(state).ok()? };
                if rate == 0.0 {
                    continue;
                }
                let first = out.len();
                (rate > 0.0 && rate.is_finite() && first - start < MOST_WORDS).then_some(())?;
                out.extend_from_within(start..end);
                for (variable, value) in &rule.updates {
                    let (value, (low, high)) = (value.evaluate(state).ok()?, rules.windows[*variable]);
                    (value >= low.into() && value <= high.into()).then_some(())?;
                    for at in (first..out.len()).step_by(key.len()) {
                        rules.packing.digits[*variable].set(&mut out[at..], value as i32);
                    }
                }
            }
            out.drain(start..end);
        }
    }
    Some(())
}

//! Words the faults that a model runs into.

use super::Model;
use crate::error::{Error, Result};

impl Model {
    /// The front end's own words for the fault in this state, if it finds one.
    pub(crate) fn fault(&self, state: &[i32]) -> Option<Error> {
        self.events.iter().find_map(|event| event.fault(state))
    }

    /// The fault in the last state of a shortest path, which has so many states, with that path.
    pub(crate) fn fault_after(&self, length: usize, state_at: impl Fn(usize) -> Vec<i32>) -> Error {
        const SHOWN: usize = 12;
        let show = |step| self.vocabulary.show_state(&state_at(step));
        let fault = self.fault(&state_at(length - 1)).unwrap_or_else(|| {
            Error::Input(format!(
                "a move from state {} has a rate that is negative or not finite, or gives a variable no value in its range",
                show(length - 1)
            ))
        });
        match fault {
            Error::Input(mut text) if length > 1 => {
                text += "\na shortest path to that state:";
                for step in 0..length {
                    if step < SHOWN / 2 || step + SHOWN / 2 >= length {
                        text += &format!("\n  {step}: {}", show(step));
                    } else if step == SHOWN / 2 {
                        text += "\n  ...";
                    }
                }
                Error::Input(text)
            }
            error => error,
        }
    }
}

/// Each factor's rate is positive and finite, but their product may not be.
#[inline]
pub fn usable(rate: f64) -> Result<f64> {
    if rate > 0.0 && rate.is_finite() { Ok(rate) } else { Err(unusable(rate)) }
}

#[cold]
fn unusable(rate: f64) -> Error {
    let size = if rate == 0.0 { "small" } else { "large" };
    Error::Input(format!("the rates of synchronised commands multiply to a rate too {size} for a double"))
}

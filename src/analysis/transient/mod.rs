//! Measures at given times, and time-bounded reachability. `docs/transient.md` gives the arguments.

mod drain;
mod effort;
mod forecast;
mod horizon;
mod measures;
mod outlook;
mod passage;
mod per_state;
mod quantile;
mod reach;
mod way;

pub use crate::methods::uniformization::Reading;
pub use measures::transient;
pub use passage::{Passage, passage};
pub use per_state::{transient_per_state, until_per_state};
pub use reach::{Until, until};

use super::Origin;
use crate::error::{Error, Result};
use crate::methods::uniformization::{Slack, Start};

fn check_time(time: f64) -> Result<()> {
    if (0.0..f64::INFINITY).contains(&time) {
        return Ok(());
    }
    Err(Error::Input(format!("a time must be finite and not negative, and this one is {time}")))
}

/// The distinct times in ascending order, and the place among them of each one given.
fn in_order(times: &[f64]) -> Result<(Vec<f64>, Vec<usize>)> {
    times.iter().copied().try_for_each(check_time)?;
    let mut sorted = times.to_vec();
    sorted.sort_by(f64::total_cmp);
    sorted.dedup();
    let places = times.iter().map(|time| sorted.partition_point(|other| other < time)).collect();
    Ok((sorted, places))
}

fn start_of(origin: Origin<'_>) -> Start<'_> {
    match origin {
        Origin::States(states) => Start::States(states),
        Origin::Vector(vector) => Start::Vector(vector, Slack::NONE),
    }
}

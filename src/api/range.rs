//! Ranges of numbers as PRISM writes them: `low:high` or `low:step:high`, both ends included.

use crate::error::{Error, Result};

/// The most values in a range, and the most combinations in an experiment.
pub(super) const MOST_VALUES: usize = 1_000_000;

/// The numbers of a list such as `1,10,100`, whose items may be ranges such as `0:0.5:10`.
///
/// ```
/// assert_eq!(ctmc::parse_numbers("0.1:0.1:0.3, 10")?, [0.1, 0.2, 0.3, 10.0]);
/// # Ok::<(), ctmc::Error>(())
/// ```
pub fn parse_numbers(list: &str) -> Result<Vec<f64>> {
    let mut numbers = Vec::new();
    for item in list.split(',') {
        numbers.extend(expand(item)?);
        if numbers.len() > MOST_VALUES {
            return Err(too_many(item));
        }
    }
    Ok(numbers)
}

/// The values of one number or range.
pub(super) fn expand(range: &str) -> Result<Vec<f64>> {
    let (low, step, high) = match range.split(':').map(number).collect::<Result<Vec<_>>>()?[..] {
        [single] => return Ok(vec![single]),
        [low, high] => (low, 1.0, high),
        [low, step, high] => (low, step, high),
        _ => return Err(Error::Usage(format!("`{range}` is no range: write low:high or low:step:high"))),
    };
    // As in PRISM, the last value may pass `high` by a thousandth of a step.
    let steps = ((high - low) / step + 1e-3).floor();
    if step == 0.0 || steps < 0.0 {
        return Err(Error::Usage(format!("the range `{range}` never reaches {high}: write low:step:high")));
    }
    if steps >= MOST_VALUES as f64 {
        return Err(too_many(range));
    }
    // Rounding to the decimals that were typed makes the third value of 0.1:0.1:1 the double 0.3.
    let decimals = decimals(low).max(decimals(step));
    let value = |index| format!("{:.decimals$}", low + f64::from(index) * step).parse().unwrap_or(f64::NAN) + 0.0;
    Ok((0..=steps as u32).map(value).collect())
}

fn too_many(range: &str) -> Error {
    Error::Usage(format!("`{range}` makes more than {MOST_VALUES} values"))
}

/// A finite number, or a fraction such as `1/3`.
fn number(text: &str) -> Result<f64> {
    let (above, below) = text.split_once('/').unwrap_or((text, "1"));
    let parse = |part: &str| part.trim().parse::<f64>().unwrap_or(f64::NAN);
    Some(parse(above) / parse(below))
        .filter(|number| number.is_finite())
        .ok_or_else(|| Error::Usage(format!("`{}` is not a finite number", text.trim())))
}

fn decimals(number: f64) -> usize {
    number.to_string().split_once('.').map_or(0, |(_, fraction)| fraction.len())
}

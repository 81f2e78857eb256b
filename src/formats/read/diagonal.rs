//! Decides whether a bare matrix holds rates, a generator or probabilities, and which way round.

use super::chain::Chain;
use super::line::fault;
use crate::error::Result;
use crate::rows::{Compressed, Resident, RowSums, into_resident};
use sprs::SpIndex;
use std::ops::Range;

/// A relative mismatch that even single precision would cause.
const NEGLIGIBLE: f64 = 1e-6;
/// One that rounding to three digits would cause.
const SLIGHT: f64 = 2e-3;
/// One that rounding to two digits would cause. It passes only if so few digits were written.
const COARSE: f64 = 0.035;

const TRANSPOSED_GENERATOR: &str = "the columns sum to zero, so it is read as a transposed generator";

/// What a state's row and column hold.
#[derive(Clone, Copy, Default)]
struct Sums {
    /// The row, then the column, without the diagonal.
    others: [f64; 2],
    diagonal: f64,
}

/// How well all rows, or all columns, sum to what they should.
#[derive(Clone, Copy, Default)]
struct Fit {
    /// The largest relative mismatch.
    worst: f64,
    misfits: u64,
    first_misfit: Option<(u64, Sums)>,
}

/// Leaves only transitions in `chain`, each from its row to its column.
pub fn interpret(chain: &mut Chain) -> Result<()> {
    if chain.diagonal.length() > 0 { as_generator(chain) } else { as_rates(chain) }
}

/// The quick way to what `interpret` would make of a compressed matrix, where that is beyond doubt.
pub fn interpret_compressed<I: SpIndex, P: SpIndex>(
    chain: &Chain,
    given: Compressed<'_, I, P>,
) -> Result<Option<Resident>> {
    let Some(resident) = into_resident(&chain.context, given)? else { return Ok(None) };
    let RowSums { is_generator, mismatch, total } = resident.sums;
    if mismatch <= NEGLIGIBLE {
        if !is_generator {
            chain.notice_probabilities();
        }
        return Ok(Some(resident));
    }
    if !is_generator {
        return Ok(((total / chain.states as f64 - 1.0).abs() > 2.0 * COARSE).then_some(resident));
    }
    drop(resident);
    if mismatch <= 2.0 * COARSE {
        return Ok(None);
    }
    let transposed = into_resident(&chain.context, Compressed { by_columns: !given.by_columns, ..given })?;
    Ok(transposed.filter(|it| it.sums.mismatch <= NEGLIGIBLE).inspect(|_| chain.notice(TRANSPOSED_GENERATOR)))
}

/// Whether the columns fit, and clearly better than the rows.
fn is_transposed([rows, columns]: &[Fit; 2]) -> bool {
    columns.misfits == 0 && (rows.misfits > 0 || rows.worst > NEGLIGIBLE.max(100.0 * columns.worst))
}

fn as_generator(chain: &mut Chain) -> Result<()> {
    let fits = measure(chain, &|others, diagonal| {
        let mismatch = if others == -diagonal { 0.0 } else { (others + diagonal).abs() / others.max(diagonal.abs()) };
        (
            mismatch,
            mismatch <= SLIGHT || (mismatch <= COARSE && (others + diagonal).abs() <= 2.01 * last_place(diagonal)),
        )
    })?;
    let transposed = is_transposed(&fits);
    if !transposed && fits[0].misfits > 0 {
        return refuse(chain, &fits);
    }
    if transposed {
        chain.notice(TRANSPOSED_GENERATOR);
    }
    let worst = fits[usize::from(transposed)].worst;
    if worst > 10.0 * NEGLIGIBLE {
        chain.notice(format!("the diagonal is off by up to {:.2}%; it is recomputed from the rates", 100.0 * worst));
    }
    chain.transitions.rewrite(|entry| {
        if transposed {
            (entry.from, entry.to) = (entry.to, entry.from);
        }
        entry.from != entry.to
    })
}

/// The value of a unit in the last digit that a number needs.
fn last_place(value: f64) -> f64 {
    let text = format!("{:e}", value.abs());
    let (digits, exponent) = text.split_once('e').unwrap_or_default();
    10f64.powi(exponent.parse().unwrap_or(0) - digits.len().saturating_sub(2) as i32)
}

fn refuse(chain: &Chain, fits: &[Fit; 2]) -> Result<()> {
    let side = usize::from(fits[1].misfits < fits[0].misfits);
    let Some((state, sums)) = fits[side].first_misfit else { return Ok(()) };
    let mut line = 0;
    chain.diagonal.for_each(|entry| line = if entry.from == state { entry.to } else { line })?;
    let cause = format!(
        "the diagonal does not fit: {} {} has {:?} there, but its rates sum to {:?}; correct it, or leave the whole diagonal out",
        ["row", "column"][side],
        chain.show_state(state),
        sums.diagonal,
        sums.others[side],
    );
    Err(if line == 0 { chain.fault(cause) } else { fault(&chain.source, line, cause) })
}

fn as_rates(chain: &mut Chain) -> Result<()> {
    let (mut total, mut has_loops) = (0.0, false);
    chain
        .transitions
        .for_each(|entry| (total, has_loops) = (total + entry.rate, has_loops || entry.from == entry.to))?;
    if (total / chain.states as f64 - 1.0).abs() > COARSE {
        return Ok(());
    }
    let fits = measure(chain, &|others, diagonal| {
        let mismatch = (others + diagonal - 1.0).abs();
        (mismatch, mismatch <= 0.011)
    })?;
    if chain.is_directed || !is_transposed(&fits) {
        if fits[0].misfits == 0 {
            chain.notice_probabilities();
        }
    } else if has_loops {
        chain.notice("the columns sum to one, so it is read as a transposed matrix of probabilities");
        chain.transitions.rewrite(|entry| {
            (entry.from, entry.to) = (entry.to, entry.from);
            true
        })?;
    } else {
        chain.notice(
            "read as rates from row to column; the columns sum to one, so if they hold probabilities, transpose it",
        );
    }
    Ok(())
}

/// `judge` gives the mismatch of a sum and a diagonal entry, and whether it passes.
fn measure(chain: &Chain, judge: &dyn Fn(f64, f64) -> (f64, bool)) -> Result<[Fit; 2]> {
    let memory = &chain.context.memory;
    let size = size_of::<Sums>() as u64;
    let held = match memory.try_reserve(size * chain.states) {
        Some(held) => held,
        None => memory.reserve((memory.available() / 4 * 3).max(size << 12), "checking the diagonal")?,
    };
    let mut fits = [Fit::default(); 2];
    let window = held.bytes() / size;
    for first in (0..chain.states).step_by(window as usize) {
        let states = first..chain.states.min(first + window);
        for (state, sums) in states.clone().zip(add_up(chain, states)?) {
            for (fit, others) in fits.iter_mut().zip(sums.others) {
                let (mismatch, passes) = judge(others, sums.diagonal);
                fit.worst = fit.worst.max(mismatch);
                if !passes {
                    fit.misfits += 1;
                    fit.first_misfit.get_or_insert((state, sums));
                }
            }
        }
    }
    Ok(fits)
}

fn add_up(chain: &Chain, states: Range<u64>) -> Result<Vec<Sums>> {
    let mut sums = vec![Sums::default(); (states.end - states.start) as usize];
    let place = |state: u64| state.wrapping_sub(states.start) as usize;
    chain.transitions.for_each(|entry| {
        if let Some(sums) = sums.get_mut(place(entry.from)) {
            *(if entry.from == entry.to { &mut sums.diagonal } else { &mut sums.others[0] }) += entry.rate;
        }
        if let Some(sums) = sums.get_mut(place(entry.to)).filter(|_| entry.from != entry.to) {
            sums.others[1] += entry.rate;
        }
    })?;
    chain.diagonal.for_each(|entry| {
        if let Some(sums) = sums.get_mut(place(entry.from)) {
            sums.diagonal += entry.rate;
        }
    })?;
    Ok(sums)
}

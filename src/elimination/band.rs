//! The stationary distribution of a chain whose transitions all stay near the diagonal.
//!
//! States are eliminated in their own order as the tiles go by, with no plan and no look at the graph:
//! if each still has a way on when its turn comes, all lead to the last, so there is one closed class.
//! Numbers that come near the ends of the doubles' range end the attempt, so none underflows.

use super::front::Number;
use super::wide::power_of_two;
use super::{Buffer, Solution, Wide};
use crate::context::Context;
use crate::engine::{Direction, Engine};
use crate::error::Result;
use crate::simd::vectorised;
use crate::store::{MAX_TILE, Tile};
use std::ops::RangeInclusive;

/// Smaller chains get more digits from wide numbers, in next to no time.
const FEWEST_STATES: u64 = 64;
/// With more diagonals, an order of its own does better.
const MOST_DIAGONALS: usize = 72;
/// States between two looks at the clock.
const STRETCH: usize = 1 << 16;

/// Rates that are used lie in the first range. The values that substitution still needs lie in the
/// second, and are scaled when the newest leaves the third.
const RATES: RangeInclusive<f64> = power_of_two(-250)..=power_of_two(250);
const NEEDED: RangeInclusive<f64> = power_of_two(-400)..=power_of_two(400);
const NEWEST: RangeInclusive<f64> = power_of_two(-100)..=power_of_two(100);

/// The distribution times `mass`, with a relative error of at most `tolerance`, if the chain is such a band.
pub fn stationary_in_band(engine: &Engine, context: &Context, mass: Wide, tolerance: f64) -> Result<Option<Solution>> {
    let Some(band) = Band::of(engine)? else { return Ok(None) };
    let states = engine.states() as usize;
    let window = band.row() * (states.min(MAX_TILE as usize) + band.up + 2 * band.down);
    let buffers = Buffer::zeros(context, window).and_then(|window| {
        Ok((window, Buffer::zeros(context, band.down * (states + band.down))?, Buffer::zeros(context, states)?))
    });
    let (true, Ok((mut window, mut weights, mut values))) = (engine.everywhere(buffers.is_ok())?, buffers) else {
        return Ok(None);
    };

    let mut front = Front { window: &mut window, weights: &mut weights, states, next: 0, roundings: 0, is_sound: true };
    engine.scan(Direction::Forward, |tile| {
        if front.is_sound {
            vectorised(
                #[inline(always)]
                || match band {
                    Band { down: 1, up: 1 } => front.advance(Band { down: 1, up: 1 }, tile),
                    _ => front.advance(band, tile),
                },
            );
        }
        context.keep_going()
    })?;
    // A value and their total each have that error, and the total has its own additions.
    let relative = (2 * front.roundings + states) as f64 * f64::ROUNDOFF;
    if !front.is_sound || relative > tolerance {
        return Ok(None);
    }
    let total = match band.down {
        1 => substitute(context, 1, &mut weights, &mut values),
        down => substitute(context, down, &mut weights, &mut values),
    };
    Ok(total?.map(|total| {
        let factor = mass * total.reciprocal();
        values.iter_mut().for_each(|value| *value = *value * factor);
        Solution { values, relative, absolute: Wide::ZERO }
    }))
}

/// How far transitions lead to lower and to higher states, and at least 1.
#[derive(Clone, Copy)]
struct Band {
    down: usize,
    up: usize,
}

impl Band {
    fn of(engine: &Engine) -> Result<Option<Self>> {
        if engine.states() < FEWEST_STATES || engine.matrix().largest_in_degree() > MOST_DIAGONALS as u64 {
            return Ok(None);
        }
        let (mut down, mut up) = (1, 1);
        engine.scan(Direction::Forward, |tile| {
            if down + up <= MOST_DIAGONALS as i64 {
                tile.for_each_diagonal(false, |row, column, _| {
                    (down, up) = (down.max(row - column as i64), up.max(column as i64 - row));
                });
            }
            Ok(())
        })?;
        Ok((down + up <= MOST_DIAGONALS as i64).then_some(Self { down: down as usize, up: up as usize }))
    }

    /// A row holds its diagonal too, which means nothing.
    #[inline(always)]
    fn row(self) -> usize {
        self.down + 1 + self.up
    }

    #[inline(always)]
    fn place(self, from: usize, to: usize) -> usize {
        from * (self.down + self.up) + to + self.down
    }
}

struct Front<'a> {
    /// The band's rows from `next` on, as far as the tiles have filled them.
    window: &'a mut [f64],
    /// For each state before `next`, the rates into it from the states after it, over its exit rate.
    weights: &'a mut [f64],
    states: usize,
    next: usize,
    /// Bounds the logarithm of each value's error, in roundings, as `docs/elimination.md` counts them.
    roundings: usize,
    /// Whether each pivot had a way on, and every number was in range.
    is_sound: bool,
}

impl Front<'_> {
    /// Adds a tile's rates, and eliminates the states whose rows that completes.
    #[inline(always)]
    fn advance(&mut self, band: Band, tile: Tile<'_>) {
        let (first, end) = (self.next, tile.columns().end as usize);
        let (window, mut repeats) = (&mut *self.window, 0);
        tile.for_each_entry(|from, to, rate| {
            let entry = &mut window[band.place(from as usize - first, to as usize - first)];
            repeats += usize::from(*entry != 0.0);
            *entry += rate;
        });
        self.roundings += 2 * repeats;
        self.next = if end == self.states { end - 1 } else { end.saturating_sub(band.up) };
        for pivot in first..self.next {
            self.eliminate(band, pivot - first, pivot);
        }
        let (done, filled) = ((self.next - first) * band.row(), (end + band.down - first) * band.row());
        self.window.copy_within(done..filled, 0);
        self.window[filled - done..filled].fill(0.0);
    }

    /// `at` is the state's row in the window.
    #[inline(always)]
    fn eliminate(&mut self, band: Band, at: usize, state: usize) {
        let (onward, later) = self.window[band.place(at, at + 1)..].split_at_mut(band.up);
        let exit_rate: f64 = onward.iter().sum();
        let terms = onward.iter().filter(|&&rate| rate != 0.0).count();
        self.is_sound &= terms > 0 && terms == onward.iter().filter(|rate| RATES.contains(rate)).count();
        let (stay, mut rows) = (1.0 / exit_rate, 0);
        for (row, weight) in self.weights[state * band.down..][..band.down].iter_mut().enumerate() {
            let entries = &mut later[row * (band.down + band.up) + band.down - 1..][..=band.up];
            if entries[0] != 0.0 {
                self.is_sound &= RATES.contains(&entries[0]);
                (*weight, rows) = (entries[0] * stay, rows + 1);
                entries[1..].iter_mut().zip(&*onward).for_each(|(entry, rate)| *entry += *weight * rate);
            }
        }
        self.roundings += 2 * rows * (terms + 3) + terms + rows + 1;
    }
}

/// Fills `values` with a multiple of the distribution, last state first, and returns their sum.
/// A state's value as a double takes the place of its first weight.
#[inline(always)]
fn substitute(context: &Context, down: usize, weights: &mut [f64], values: &mut [Wide]) -> Result<Option<Wide>> {
    let last = values.len() - 1;
    // The doubles count in units of 2^`exponent`. `sum` has those since that last changed.
    let (mut exponent, mut sum, mut total) = (0, 1.0, Wide::ZERO);
    (weights[last * down], values[last]) = (1.0, Wide::ONE);
    for state in (0..last).rev() {
        if state % STRETCH == 0 {
            context.keep_going()?;
        }
        let rest = &mut weights[state * down..];
        let value = (0..down).rev().fold(0.0, |value, row| value + rest[row] * rest[(row + 1) * down]);
        (rest[0], values[state]) = (value, Wide::from(value).shifted(exponent));
        sum += value;
        if !NEWEST.contains(&value) && value != 0.0 {
            total += Wide::from(std::mem::take(&mut sum)).shifted(exponent);
            let shift = Wide::from(value).ceiling_exponent();
            exponent += shift;
            for needed in rest.iter_mut().step_by(down).take(down).filter(|needed| **needed != 0.0) {
                *needed *= power_of_two(-shift);
                if !NEEDED.contains(needed) {
                    return Ok(None);
                }
            }
        }
    }
    Ok(Some(total + Wide::from(sum).shifted(exponent)))
}

//! Gives runs their rates, where those differ from state to state.
//!
//! The runs of all such rates are taken in the order of their rows, so that a state is decoded once for
//! all that leave it, and what the rates have in common is worked out once.

use crate::context::Reservation;
use crate::error::Result;
use crate::expr::{Batch, Lanes, Program};
use crate::model::usable;
use crate::states::{Ranking, States};
use crate::store::{Columns, Run};
use std::ops::Range;

/// Decoding this many states for nothing costs about as much as finding the next one afresh.
const GAP: u64 = 32;

/// A run that is yet to be multiplied by an output of the program. Its rows fit one batch.
#[derive(Clone, Copy)]
struct Piece {
    run: Run,
    output: u32,
    lane: u16,
    is_exit: bool,
}

/// One thread's working space.
pub struct Weigher<'a> {
    ranking: &'a Ranking,
    batch: Batch<'a>,
    width: u64,
    pieces: Vec<Piece>,
    /// The states of the batch in hand.
    stretches: Vec<Range<u64>>,
}

impl<'a> Weigher<'a> {
    pub fn new(ranking: &'a Ranking, rates: &'a Program) -> Self {
        let (pieces, stretches) = Default::default();
        Self { ranking, batch: Batch::new(rates), width: rates.width() as u64, pieces, stretches }
    }

    /// Notes runs whose rates are to be multiplied by `output`, in the states that they leave.
    pub fn add(&mut self, runs: &[Run], output: usize, is_exit: bool) {
        for mut run in runs.iter().copied() {
            while run.length > 0 {
                let length = u64::from(run.length).min(self.width - (run.row & (self.width - 1)));
                let piece = Run { length: length as u32, ..run };
                self.pieces.push(Piece { run: piece, output: output as u32, lane: 0, is_exit });
                run = Run {
                    row: run.row + length,
                    column: run.column + length,
                    length: run.length - piece.length,
                    ..run
                };
            }
        }
    }

    /// Adds what was noted to `out`, but for the transitions whose rate is zero.
    pub fn finish(&mut self, out: &mut Columns, held: &mut Reservation) -> Result<()> {
        self.pieces.sort_by_key(|piece| piece.run.row);
        let mut first = 0;
        while first < self.pieces.len() {
            let (end, lanes) = self.gather(first);
            self.batch.start(lanes);
            for piece in &self.pieces[first..end] {
                let load = |field, mut column: &mut [f64]| {
                    self.stretches.iter().try_for_each(|states| {
                        let part = column.split_off_mut(..(states.end - states.start) as usize).unwrap_or_default();
                        self.ranking.fill(field, states.start, part)
                    })
                };
                match self.batch.evaluate(piece.output as usize, &load)? {
                    Lanes::Constant(factor) => piece.emit(&vec![factor; piece.run.length as usize], out)?,
                    Lanes::Column(all) => piece.emit(&all[piece.lane.into()..][..piece.run.length as usize], out)?,
                }
            }
            out.hold(held)?;
            first = end;
        }
        self.pieces.clear();
        Ok(())
    }

    /// Gives lanes to as many pieces as fit a batch. Returns the end of those, and the number of lanes.
    fn gather(&mut self, first: usize) -> (usize, usize) {
        let mut lanes = 0;
        self.stretches.clear();
        for (piece, at) in self.pieces[first..].iter_mut().zip(first..) {
            let rows = piece.run.rows();
            let near = self.stretches.last_mut().filter(|last| rows.start <= last.end + GAP);
            let more = rows.end.saturating_sub(near.as_ref().map_or(rows.start, |last| last.end));
            if lanes + more > self.width {
                return (at, lanes as usize);
            }
            lanes += more;
            match near {
                Some(last) => last.end += more,
                None => self.stretches.push(rows.clone()),
            }
            piece.lane = (lanes - (self.stretches[self.stretches.len() - 1].end - rows.start)) as u16;
        }
        (self.pieces.len(), lanes as usize)
    }
}

impl Piece {
    fn emit(&self, factors: &[f64], out: &mut Columns) -> Result<()> {
        let is_plain = |factor: f64| (self.run.rate * factor > 0.0) & (self.run.rate * factor).is_finite();
        if factors.iter().fold(true, |all, &factor| all & is_plain(factor)) {
            self.emit_positive(0, factors, out);
            return Ok(());
        }
        let mut skipped = 0;
        for positive in factors.split(|&factor| factor == 0.0) {
            positive.iter().try_for_each(|factor| usable(self.run.rate * factor).map(drop))?;
            if !positive.is_empty() {
                self.emit_positive(skipped, positive, out);
            }
            skipped += positive.len() as u64 + 1;
        }
        Ok(())
    }

    #[inline]
    fn emit_positive(&self, skipped: u64, factors: &[f64], out: &mut Columns) {
        let Run { row, column, rate, .. } = self.run;
        let (length, rate) = (factors.len() as u32, out.rate_of(factors, rate));
        match self.is_exit {
            true => out.exits.push((column + skipped, length, rate)),
            false => out.runs.push(Run { row: row + skipped, column: column + skipped, length, rate }),
        }
    }
}

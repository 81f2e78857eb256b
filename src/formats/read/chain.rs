//! A chain as a reader finds it: in the file's own numbering, and not yet interpreted.

use super::fields::{Fields, Role};
use super::line::{Decimals, Line, fault};
use super::text::{Cut, Piece, Text};
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::formats::extras::Share;
use crate::rows::{Entry, LARGEST_RATE, Spool};
use std::fmt::Display;

/// More than any disk holds.
pub const MOST_STATES: u64 = 1 << 44;

pub enum Names {
    Nothing,
    /// The states' numbers also serve as labels.
    Numbers,
    Text {
        names: Vec<Box<str>>,
        _held: Reservation,
    },
}

pub struct Chain {
    pub context: Context,
    /// What messages call the input.
    pub source: String,
    pub states: u64,
    /// The file's number for its first state.
    pub first_number: u64,
    /// Whether the format leaves open if it holds rates, a generator or probabilities.
    pub is_bare: bool,
    /// Whether it says which end of an entry is the source.
    pub is_directed: bool,
    /// The positive entries.
    pub transitions: Spool,
    /// The negative entries of the diagonal, each with its line, or 0, as `to`.
    pub diagonal: Spool,
    pub fields: Fields,
    pub names: Names,
}

/// Why `value` cannot be a rate.
#[cold]
fn no_rate(value: f64) -> String {
    if value < 0.0 {
        format!("the rate {value:?} is negative")
    } else {
        format!("the rate {value:?} is not a number from 0 to {LARGEST_RATE:e}")
    }
}

impl Chain {
    /// For formats in which an entry on the diagonal is a self-loop.
    pub fn of_rates(context: &Context, source: String) -> Self {
        Self {
            context: context.clone(),
            source,
            states: 0,
            first_number: 0,
            is_bare: false,
            is_directed: true,
            transitions: Spool::new(context),
            diagonal: Spool::new(context),
            fields: Fields::new(context),
            names: Names::Nothing,
        }
    }

    pub fn bare(context: &Context, source: String) -> Self {
        Self { is_bare: true, is_directed: false, ..Self::of_rates(context, source) }
    }

    #[cold]
    pub fn fault(&self, cause: impl Display) -> Error {
        Error::Input(format!("{}: {cause}", self.source))
    }

    pub fn notice(&self, text: impl Display) {
        if self.context.observer.is_some() {
            self.context.notice(&format!("{}: {text}", self.source));
        }
    }

    pub fn notice_probabilities(&self) {
        self.notice("read as transition probabilities, with one step per unit of time on average");
    }

    pub fn show_state(&self, state: u64) -> String {
        match &self.names {
            Names::Text { names, .. } => format!("\"{}\"", names[state as usize]),
            _ => state.saturating_add(self.first_number).to_string(),
        }
    }

    /// Marks an initial state, with its share if the file gives one.
    pub fn start_in(&mut self, state: u64, share: Option<(Share, f64)>) -> Result<()> {
        self.fields.label("init", state)?;
        let Some((share, value)) = share else { return Ok(()) };
        let field = self.fields.declare(Role::StateReward, share.name())?;
        self.fields.set(field, state, value)
    }

    /// Adds an entry that has no line.
    #[inline]
    pub fn push(&mut self, from: u64, to: u64, value: f64) -> Result<()> {
        if from.max(to) < self.states && value > 0.0 && value <= LARGEST_RATE {
            return self.transitions.push(Entry { from, to, rate: value });
        }
        let cause = if from.max(to) >= self.states {
            format!("there are only {} states", self.states)
        } else if value == 0.0 {
            return Ok(());
        } else if self.is_bare && from == to && (-LARGEST_RATE..0.0).contains(&value) {
            return self.diagonal.push(Entry { from, to: 0, rate: value });
        } else {
            no_rate(value)
        };
        Err(self.fault(format!("in row {from}, column {to}: {cause}")))
    }

    /// Gives the states of all entries and values so far new indices.
    pub fn renumber(&mut self, index_of: impl Fn(u64) -> u64 + Sync) -> Result<()> {
        self.fields.renumber(&index_of)?;
        self.diagonal.rewrite(|entry| {
            entry.from = index_of(entry.from);
            true
        })?;
        self.transitions.rewrite(|entry| {
            (entry.from, entry.to) = (index_of(entry.from), index_of(entry.to));
            true
        })
    }

    /// Moves a batch's entries here.
    pub fn absorb(&mut self, batch: &mut Batch) -> Result<()> {
        if let Some(entry) = batch.diagonal.first().filter(|_| !self.is_bare) {
            return Err(fault(&self.source, entry.to, no_rate(entry.rate)));
        }
        self.states = self.states.max(std::mem::take(&mut batch.states));
        self.transitions.extend(&batch.transitions)?;
        self.diagonal.extend(&batch.diagonal)?;
        batch.transitions.clear();
        batch.diagonal.clear();
        batch.cells.drain(..).try_for_each(|(field, state, value)| self.fields.set(field, state, value))?;
        batch.starts.drain(..).try_for_each(|(state, share)| self.start_in(state, share))?;
        batch.labels.drain(..).try_for_each(|(name, state)| self.fields.label(&name, state))
    }

    /// Reads the rest of a file whose header may have promised a number of records.
    pub fn read_body(
        &mut self,
        text: &mut Text<'_>,
        cut: Cut,
        promise: Option<Promise>,
        parse: &(dyn Fn(Piece<'_>, &mut Batch) -> Result<()> + Sync),
    ) -> Result<()> {
        let (mut found, mut decimals) = (0, Decimals::default());
        text.parse_pieces(cut, parse, &mut |batch: &mut Batch| {
            found += std::mem::take(&mut batch.records);
            decimals.merge(std::mem::take(&mut batch.decimals));
            promise.map_or(Ok(()), |promise| promise.check_not_passed(&self.source, found))?;
            self.absorb(batch)
        })?;
        promise.map_or(Ok(()), |promise| promise.check_kept(text, found))?;
        decimals.check(&self.source)
    }
}

/// What a header says will follow.
#[derive(Clone, Copy)]
pub struct Promise {
    pub count: u64,
    /// Such as "transitions".
    pub what: &'static str,
    pub line: u64,
}

impl Promise {
    pub fn read(line: &mut Line<'_>, what: &'static str) -> Result<Self> {
        let count = line.integer(&format!("the number of {what}"))?;
        if count > MOST_STATES << 8 {
            return Err(line.fault(format!("the header claims {count} {what}, which is more than any disk holds")));
        }
        Ok(Self { count, what, line: line.number })
    }

    pub fn check_not_passed(self, source: &str, found: u64) -> Result<()> {
        let Self { count, what, line } = self;
        if found <= count {
            Ok(())
        } else {
            Err(fault(source, line, format!("the header promises {count} {what}, but more follow")))
        }
    }

    pub fn check_kept(self, text: &Text<'_>, found: u64) -> Result<()> {
        let (Self { count, what, line }, last) = (self, text.last_line());
        if found < count {
            let cause = format!("the header promises {count} {what}, but the file ends at line {last} after {found}");
            return Err(fault(&text.source, line, cause));
        }
        self.check_not_passed(&text.source, found)
    }
}

/// What one thread has parsed from a piece of text.
#[derive(Default)]
pub struct Batch {
    transitions: Vec<Entry>,
    diagonal: Vec<Entry>,
    /// One more than the largest index.
    states: u64,
    /// Fields, states and values.
    pub cells: Vec<(usize, u64, f64)>,
    pub labels: Vec<(String, u64)>,
    pub starts: Vec<(u64, Option<(Share, f64)>)>,
    /// How many of what the header promised.
    pub records: u64,
    pub decimals: Decimals,
}

impl Batch {
    /// Marks an initial state, unless its share is zero: a spreadsheet may have filled the empty cells.
    pub fn start_in(&mut self, state: u64, share: Share, value: f64) {
        self.starts.extend((value != 0.0).then_some((state, Some((share, value)))));
    }

    /// Gives the states of its entries new indices.
    pub fn renumber(&mut self, indices: &[u64]) {
        self.starts.iter_mut().for_each(|(state, _)| *state = indices[*state as usize]);
        self.diagonal.iter_mut().for_each(|entry| entry.from = indices[entry.from as usize]);
        for entry in &mut self.transitions {
            (entry.from, entry.to) = (indices[entry.from as usize], indices[entry.to as usize]);
        }
    }

    #[inline(always)]
    pub fn push(&mut self, line: &Line<'_>, from: u64, to: u64, value: f64) -> Result<()> {
        self.states = self.states.max(from.max(to) + 1);
        if value > 0.0 && value <= LARGEST_RATE {
            self.transitions.push(Entry { from, to, rate: value });
        } else if from == to && (-LARGEST_RATE..0.0).contains(&value) {
            self.diagonal.push(Entry { from, to: line.number, rate: value });
        } else if value != 0.0 {
            return Err(line.fault(no_rate(value)));
        }
        Ok(())
    }
}

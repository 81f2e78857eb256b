//! Matrix Market files.

use super::chain::{Batch, Chain, Promise};
use super::line::{Decimals, Line, fault};
use super::text::{Cut, Text};
use crate::context::Context;
use crate::error::Result;
use crate::formats::extras::Share;
use std::path::Path;

/// What the `%%MatrixMarket` line says.
#[derive(Clone, Copy, Default)]
struct Banner {
    pattern: bool,
    symmetric: bool,
    array: bool,
}

impl Banner {
    fn read(mut line: Line<'_>) -> Result<Self> {
        let mut banner = Self::default();
        while line.peek().is_some() {
            match &line.word().to_ascii_lowercase()[..] {
                b"matrix" | b"coordinate" | b"real" | b"double" | b"integer" | b"unsigned-integer" | b"general" => {}
                b"array" => banner.array = true,
                b"pattern" => banner.pattern = true,
                b"symmetric" | b"hermitian" => banner.symmetric = true,
                other => {
                    let kind = super::line::excerpt(other);
                    return Err(line.fault(format!("a matrix of rates is real and general or symmetric, not {kind}")));
                }
            }
        }
        Ok(banner)
    }

    #[inline(always)]
    fn push(self, batch: &mut Batch, line: &Line<'_>, row: u64, column: u64, value: f64) -> Result<()> {
        batch.records += 1;
        batch.push(line, row, column, value)?;
        if self.symmetric && row != column { batch.push(line, column, row, value) } else { Ok(()) }
    }
}

pub fn read(context: &Context, path: &Path) -> Result<Chain> {
    let mut text = Text::open(context, path)?;
    let mut chain = Chain { first_number: 1, ..Chain::bare(context, text.source.clone()) };
    let (mut banner, mut initial) = (None, Vec::new());
    let (rows, columns, entries, banner) = loop {
        let Some(mut line) = text.any_line()? else {
            return Err(text.fault("expected a line that starts with %%MatrixMarket, and then the matrix's size"));
        };
        if line.take("%%MatrixMarket") || line.take("%MatrixMarket") {
            banner = Some(Banner::read(line)?);
        } else if line.take("% initial state:") {
            let number = line.integer("a state's number")?;
            let share = Share::ALL.into_iter().find(|share| line.take(share.words()));
            let value = share.map(|_| line.real(&mut Decimals::default())).transpose()?;
            initial.push((number, share.zip(value), line.number));
        } else if let Some(banner) = banner.filter(|_| !line.is_blank_or_comment()) {
            let (rows, columns) = (Promise::read(&mut line, "rows")?, line.integer("the number of columns")?);
            let entries = (!banner.array).then(|| Promise::read(&mut line, "entries")).transpose()?;
            line.end()?;
            break (rows, columns, entries, banner);
        }
    };
    let states = rows.count;
    if columns != states {
        return Err(fault(&text.source, rows.line, format!("the matrix must be square, and is {states} by {columns}")));
    }
    chain.states = states;
    for (number, share, line) in initial {
        let state = number.checked_sub(1).filter(|&state| state < states);
        let state = state.ok_or_else(|| fault(&text.source, line, format!("there is no state {number}")))?;
        chain.start_in(state, share)?;
    }
    if banner.array {
        read_array(&mut chain, &mut text, banner, rows)?;
        return Ok(chain);
    }
    chain.read_body(&mut text, Cut::AnyLine, entries, &|piece, batch| {
        for mut line in piece.lines() {
            let (row, column) = (line.state(1, states)?, line.state(1, states)?);
            let value = if banner.pattern { 1.0 } else { line.real(&mut batch.decimals)? };
            line.end()?;
            banner.push(batch, &line, row, column, value)?;
        }
        Ok(())
    })?;
    Ok(chain)
}

/// Every value, column by column; of a symmetric matrix only those from the diagonal down.
fn read_array(chain: &mut Chain, text: &mut Text<'_>, banner: Banner, rows: Promise) -> Result<()> {
    let states = rows.count;
    let count = if banner.symmetric { states.saturating_mul(states + 1) / 2 } else { states.saturating_mul(states) };
    let promise = Promise { count, what: "entries", ..rows };
    let (mut batch, mut row, mut column) = (Batch::default(), 0, 0);
    while let Some(mut line) = text.line()? {
        while !line.is_blank_or_comment() {
            let value = line.real(&mut batch.decimals)?;
            promise.check_not_passed(line.source, batch.records + 1)?;
            banner.push(&mut batch, &line, row, column, value)?;
            row += 1;
            if row == states {
                column += 1;
                row = if banner.symmetric { column } else { 0 };
            }
        }
        chain.absorb(&mut batch)?;
    }
    promise.check_kept(text, batch.records)?;
    batch.decimals.check(&text.source)
}

//! SciPy's sparse `.npz` files, and NumPy's dense arrays.

use super::array::{Array, Values};
use super::chain::Chain;
use super::unpack::{Content, ENDLESS, Unpacked, most_unpacked};
use crate::context::Context;
use crate::error::{AtPath, Result};
use crate::formats::extras::Share;
use crate::formats::npy::Header;
use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use zip::ZipArchive;

pub fn read_dense(context: &Context, path: &Path) -> Result<Chain> {
    let mut chain = Chain::bare(context, path.display().to_string());
    let (header, array) =
        Array::read_npy(context, &chain.source, &mut Unpacked::open(context, path, Content::Arrays)?)?;
    dense(&mut chain, &header, &array)?;
    Ok(chain)
}

struct Archive {
    zip: ZipArchive<BufReader<File>>,
    /// What may still be unpacked.
    allowance: u64,
}

impl Archive {
    fn has(&self, name: &str) -> bool {
        self.zip.file_names_raw().any(|found| found.strip_suffix(b".npy") == Some(name.as_bytes()))
    }

    fn member(&mut self, chain: &Chain, name: &str) -> Result<(Header, Array)> {
        let name = format!("{name}.npy");
        let member = self.zip.by_name(&name).map_err(|error| chain.fault(format!("{name}: {error}")))?;
        let size = member.size();
        self.allowance = self.allowance.checked_sub(size).ok_or_else(|| chain.fault(ENDLESS))?;
        // One byte more lets the reader reach the end, where it compares the checksum.
        Array::read_npy(&chain.context, &format!("{}, member {name}", chain.source), &mut member.take(size + 1))
    }

    fn array(&mut self, chain: &Chain, name: &str) -> Result<Array> {
        Ok(self.member(chain, name)?.1)
    }
}

pub fn read(context: &Context, path: &Path) -> Result<Chain> {
    let mut chain = Chain::bare(context, path.display().to_string());
    let file = File::open(path).at(path)?;
    let allowance = most_unpacked(file.metadata().at(path)?.len());
    let zip = ZipArchive::new(BufReader::new(file)).map_err(|error| chain.fault(error))?;
    let mut archive = Archive { zip, allowance };
    if !archive.has("format") {
        let first = archive.zip.file_names().next().and_then(|name| Some(name.ok()?.strip_suffix(".npy")?.to_owned()));
        let only = first.filter(|_| archive.zip.len() == 1);
        let only =
            only.ok_or_else(|| chain.fault("it holds neither one array nor what scipy.sparse.save_npz writes"))?;
        let (header, array) = archive.member(&chain, &only)?;
        dense(&mut chain, &header, &array)?;
        return Ok(chain);
    }
    let shape = archive.array(&chain, "shape")?;
    let mut lengths = shape.values();
    let shape = (0..shape.length.min(3)).map(|_| lengths.index()).collect::<Result<Vec<_>>>()?;
    chain.states = side(&chain, &shape)?;
    let format = archive.array(&chain, "format")?;
    let mut letters = vec![0; format.length.min(16) as usize];
    format.blob().read_at(0, &mut letters)?;
    letters.retain(|&letter| letter != 0);
    match &letters[..] {
        b"csr" | b"bsr" => compressed(&mut chain, &mut archive, false),
        b"csc" => compressed(&mut chain, &mut archive, true),
        b"coo" => coordinates(&mut chain, &mut archive),
        b"dia" => diagonals(&mut chain, &mut archive),
        other => Err(chain.fault(format!("{} is none of SciPy's sparse formats", super::line::excerpt(other)))),
    }?;
    if archive.has("initial") {
        let initial = archive.array(&chain, "initial")?;
        let share = Share::ALL.into_iter().find(|share| archive.has(share.name()));
        let shares = share.map(|share| archive.array(&chain, share.name())).transpose()?;
        let (mut states, mut shares) = (initial.values(), shares.as_ref().map(Array::values));
        for _ in 0..initial.length {
            let state = Some(states.index()?).filter(|&state| state < chain.states);
            let state = state.ok_or_else(|| initial.fault("it names a state beyond the matrix"))?;
            chain.start_in(state, share.zip(shares.as_mut().map(Values::next).transpose()?))?;
        }
    }
    Ok(chain)
}

fn side(chain: &Chain, shape: &[u64]) -> Result<u64> {
    match *shape {
        [rows, columns] if rows == columns => Ok(rows),
        _ => Err(chain.fault(format!("the matrix must be square, and its shape is {shape:?}"))),
    }
}

fn dense(chain: &mut Chain, header: &Header, array: &Array) -> Result<()> {
    chain.states = side(chain, &header.shape)?;
    array.check_length(chain.states.saturating_mul(chain.states))?;
    let mut values = array.values();
    for outer in 0..chain.states {
        chain.context.keep_going()?;
        for inner in 0..chain.states {
            let (row, column) = if header.by_column { (inner, outer) } else { (outer, inner) };
            chain.push(row, column, values.next()?)?;
        }
    }
    Ok(())
}

/// SciPy's own arrays are all stored row by row.
fn data(chain: &Chain, archive: &mut Archive) -> Result<(Vec<u64>, Array)> {
    let (header, data) = archive.member(chain, "data")?;
    if header.by_column {
        Err(data.fault("it is in Fortran order; convert the matrix with tocsr()"))
    } else {
        Ok((header.shape, data))
    }
}

fn compressed(chain: &mut Chain, archive: &mut Archive, by_column: bool) -> Result<()> {
    let (offsets, indices) = (archive.array(chain, "indptr")?, archive.array(chain, "indices")?);
    let (shape, data) = data(chain, archive)?;
    let (height, width) = if let [_, height @ (1..), width @ (1..)] = shape[..] { (height, width) } else { (1, 1) };
    offsets.check_length(chain.states / height + 1)?;
    data.check_length(indices.length.saturating_mul(height).saturating_mul(width))?;
    let (mut offsets, mut indices, mut values, mut last) = (offsets.values(), indices.values(), data.values(), 0);
    if offsets.index()? != 0 {
        return Err(chain.fault("indptr does not start at 0"));
    }
    for block in 0..chain.states / height {
        for _ in 0..offsets.step(&mut last)? {
            let first = indices.index()?.saturating_mul(width);
            for outer in block * height..(block + 1) * height {
                for inner in (0..width).map(|step| first.saturating_add(step)) {
                    let (row, column) = if by_column { (inner, outer) } else { (outer, inner) };
                    chain.push(row, column, values.next()?)?;
                }
            }
        }
    }
    Ok(())
}

fn coordinates(chain: &mut Chain, archive: &mut Archive) -> Result<()> {
    let (_, data) = data(chain, archive)?;
    let (first, second);
    let (mut rows, mut columns) = if archive.has("coords") {
        first = archive.array(chain, "coords")?;
        first.check_length(2 * data.length)?;
        (first.values(), first.values_from(data.length))
    } else {
        (first, second) = (archive.array(chain, "row")?, archive.array(chain, "col")?);
        first.check_length(data.length).and(second.check_length(data.length))?;
        (first.values(), second.values())
    };
    let mut values = data.values();
    (0..data.length).try_for_each(|_| chain.push(rows.index()?, columns.index()?, values.next()?))
}

fn diagonals(chain: &mut Chain, archive: &mut Archive) -> Result<()> {
    let (offsets, (_, data)) = (archive.array(chain, "offsets")?, data(chain, archive)?);
    let width = data.length / offsets.length.max(1);
    data.check_length(width * offsets.length)?;
    let (mut above, mut values) = (offsets.values(), data.values());
    for _ in 0..offsets.length {
        let above = above.next()? as i64;
        for column in 0..width {
            let (row, value) = (column.checked_add_signed(above.saturating_neg()), values.next()?);
            if let Some(row) = row.filter(|&row| row.max(column) < chain.states) {
                chain.push(row, column, value)?;
            }
        }
    }
    Ok(())
}

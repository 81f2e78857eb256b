//! The entries that one tile gathers from a vector on disk, copied side by side into memory.

use super::kernel::Operands;
use super::vector::{OnDisk, Shared, Vector};
use crate::error::Result;
use crate::simd::LANES;
use crate::store::{Plain, Rows, Sliced, Tile};
use std::ops::Range;

/// Reading this many entries for nothing costs about as much as another system call.
const GAP: i64 = 512;
/// The most entries that are read at once to serve several short stretches.
const BOUNCE: i64 = 1 << 14;

/// Consecutive rows, and their place in the copy.
struct Stretch {
    rows: Range<i64>,
    place: usize,
}

/// For each offset of a block, the first and last slice of a tile that has it.
pub type Hulls = Vec<(u16, u16)>;

#[derive(Default)]
pub struct Window {
    stretches: Vec<Stretch>,
    rows_read: Vec<Range<i64>>,
    pub hulls: Hulls,
    /// The block's offsets and rows, as they are in the copy.
    offsets: Vec<i64>,
    rows: Vec<u32>,
    values: Vec<f64>,
    bounce: Vec<f64>,
}

/// The entries of a vector that a tile's columns and entries name.
#[derive(Clone, Copy)]
pub struct Gathered<'a> {
    values: &'a [f64],
    window: Option<&'a Window>,
}

impl Gathered<'_> {
    #[inline]
    pub fn at(&self, state: u64) -> f64 {
        self.values[self.window.map_or(state as usize, |window| window.place(state as i64))]
    }

    /// The eight entries that a group or a slice loads, from `row` on. Those outside the chain are 0.
    #[inline(always)]
    pub fn lanes(&self, row: i64) -> [f64; LANES] {
        let first = self.window.map_or(row as usize, |window| window.place(row));
        match self.values.get(first..).and_then(<[f64]>::first_chunk) {
            Some(lanes) => *lanes,
            None => std::array::from_fn(|lane| self.values.get(first.wrapping_add(lane)).copied().unwrap_or(0.0)),
        }
    }
}

impl Window {
    /// Where a kernel finds what `tile` gathers from `x`.
    pub fn operands<'a>(&'a mut self, tile: Tile<'a>, x: Shared<'a>) -> Result<Operands<'a>> {
        let (first, width) = (tile.columns().start, tile.width());
        let (mut sliced, mut plain) = (tile.sliced(), tile.plain());
        let (origin, own) = match x {
            Shared::Memory(origin, _) => (origin, first as usize),
            Shared::Disk(disk) => {
                self.load(tile, disk)?;
                self.translate(tile);
                let (own, origin) = (self.place(first as i64), self.values.as_mut_ptr());
                sliced.offsets = &self.offsets;
                plain = plain.map(|plain| Plain { rows: Rows::Narrow(&self.rows), ..plain });
                (origin, own)
            }
        };
        Ok(Operands { sliced, plain, origin, own: origin.wrapping_add(own), first, width })
    }

    pub fn gathered<'a>(&'a mut self, tile: Tile<'_>, x: &'a Vector) -> Result<Gathered<'a>> {
        Ok(match x.share() {
            shared @ Shared::Memory(..) => {
                // SAFETY: these are the vector's own states, and it is borrowed.
                Gathered { values: unsafe { shared.piece(&(0..x.states()), &mut self.values) }?, window: None }
            }
            Shared::Disk(disk) => {
                self.load(tile, disk)?;
                Gathered { values: &self.values, window: Some(self) }
            }
        })
    }

    #[inline]
    fn place(&self, row: i64) -> usize {
        let stretch = &self.stretches[self.stretches.partition_point(|stretch| stretch.rows.end <= row)];
        stretch.place + (row - stretch.rows.start) as usize
    }

    fn load(&mut self, tile: Tile<'_>, disk: &OnDisk) -> Result<()> {
        let length = self.lay_out(tile);
        self.values.resize(self.values.len().max(length), 0.0);
        let mut rest = &self.stretches[..];
        while let [first, ..] = rest {
            let joins = |pair: &[Stretch]| {
                pair[1].rows.start - pair[0].rows.end < GAP && pair[1].rows.end - first.rows.start < BOUNCE
            };
            let together;
            (together, rest) = rest.split_at(1 + rest.windows(2).take_while(|pair| joins(pair)).count());
            let span = (together[together.len() - 1].rows.end - first.rows.start) as usize;
            if together.len() == 1 {
                disk.read(first.rows.start, &mut self.values[first.place..][..span])?;
                continue;
            }
            self.bounce.resize(self.bounce.len().max(span), 0.0);
            disk.read(first.rows.start, &mut self.bounce[..span])?;
            for Stretch { rows, place } in together {
                let entries =
                    &self.bounce[(rows.start - first.rows.start) as usize..(rows.end - first.rows.start) as usize];
                self.values[*place..][..entries.len()].copy_from_slice(entries);
            }
        }
        Ok(())
    }

    /// Finds the stretches, and returns their total length.
    fn lay_out(&mut self, tile: Tile<'_>) -> usize {
        stretches(tile, &mut self.hulls, 0, &mut self.rows_read);
        self.stretches.clear();
        self.rows_read.iter().fold(0, |place, rows| {
            self.stretches.push(Stretch { rows: rows.clone(), place });
            place + (rows.end - rows.start) as usize
        })
    }

    fn translate(&mut self, tile: Tile<'_>) {
        let first = tile.columns().start as i64;
        let own = self.place(first) as i64;
        self.offsets.resize(self.hulls.len(), 0);
        for (id, offset) in tile.sliced().offsets.iter().enumerate() {
            let (slice, last) = self.hulls[id];
            if slice <= last {
                let at = i64::from(slice) * LANES as i64;
                self.offsets[id] = self.place(first + at + offset) as i64 - (own + at);
            }
        }
        if let Some(Plain { ends, rows, .. }) = tile.plain() {
            let entries = ends[0] as usize..ends[tile.width()] as usize;
            self.rows.resize(entries.end, 0);
            for entry in entries {
                self.rows[entry] = self.place(rows.at(entry) as i64) as u32;
            }
        }
    }
}

/// Finds ascending stretches of rows, more than `gap` apart, that hold all that a kernel loads for `tile`.
pub fn stretches(tile: Tile<'_>, hulls: &mut Hulls, gap: i64, rows: &mut Vec<Range<i64>>) {
    let Sliced { slices, patterns, groups, offsets, .. } = tile.sliced();
    let column = |slice: usize| tile.columns().start as i64 + (slice * LANES) as i64;
    hulls.clear();
    hulls.resize(offsets.len(), (u16::MAX, 0));
    for (at, slice) in (0..).zip(slices) {
        for group in &groups[patterns[usize::from(slice.pattern)].range()] {
            let hull = &mut hulls[group.offset()];
            *hull = (hull.0.min(at), at);
        }
    }
    rows.clear();
    rows.push(column(0) - LANES as i64..column(slices.len() + 1));
    for (&(first, last), offset) in hulls.iter().zip(offsets).filter(|(hull, _)| hull.0 <= hull.1) {
        rows.push(column(first.into()) + offset..column(usize::from(last) + 1) + offset);
    }
    if tile.plain().is_some() {
        tile.for_each_entry(|row, _, _| rows.push(row as i64..row as i64 + 1));
    }
    rows.sort_unstable_by_key(|rows| rows.start);
    rows.dedup_by(|next, kept| {
        let joins = next.start <= kept.end + gap;
        if joins {
            kept.end = kept.end.max(next.end);
        }
        joins
    });
}

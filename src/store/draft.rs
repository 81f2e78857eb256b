//! A block while it is being written, and its packing into sections.

use super::block::{Block, Group, MAX_IDS, Near, Pattern, Slice, has_wide_rows, is_near, occupied};
use super::dictionary::{Dictionary, hash_bytes};
use super::directory::BlockEntry;
use super::section;
use super::source::Tiling;
use crate::simd::{Eight, LANES};
use hashbrown::HashTable;
use std::ops::Range;

/// Plain entries name their rates by id while the block has at most this many.
const MAX_PLAIN_SCALARS: usize = 1 << 12;

#[derive(Default)]
pub struct Draft {
    /// For each tile, 1 if it is plain.
    pub kinds: Vec<u8>,
    /// A pattern's id, and above it the id of the exit rates.
    pub slices: Vec<u32>,
    pub offsets: Dictionary<i64>,
    pub rates: Dictionary<Eight>,
    /// Exit rates, their remainders, and self-loops.
    pub exits: Dictionary<[Eight; 3]>,
    pub column_lengths: Vec<u32>,
    pub rows: Vec<u64>,
    pub plain_rates: Vec<f64>,
    /// Of all blocks drafted here.
    pub largest_in_degree: u64,
    patterns: Vec<Pattern>,
    pattern_ids: HashTable<u32>,
    groups: Vec<Group>,
    /// `occupied` for the first of `rates`.
    lanes: Vec<u8>,
}

impl Draft {
    pub fn has_room_for(&self, slices: usize) -> bool {
        self.slices.len() + slices <= MAX_IDS && self.offsets.count().max(self.rates.count()) <= MAX_IDS / 2
    }

    /// Roughly the memory that the block will take when unpacked.
    pub fn size(&self) -> usize {
        4 * (self.slices.len() + self.groups.len() + self.column_lengths.len())
            + 12 * (self.patterns.len() + self.rows.len())
            + 64 * self.rates.count()
            + 128 * self.exits.count()
    }

    /// `groups` are in a pattern's order, with at most 255 near ones on each side.
    #[inline(always)]
    pub fn pattern_id(&mut self, groups: &[Group]) -> u32 {
        let hash = hash_bytes(bytemuck::cast_slice(groups));
        match self.pattern_ids.find(hash, |&id| self.groups[self.patterns[id as usize].range()] == *groups) {
            Some(&id) => id,
            None => self.add_pattern(hash, groups),
        }
    }

    fn add_pattern(&mut self, hash: u64, groups: &[Group]) -> u32 {
        self.lanes.extend(self.rates.values()[self.lanes.len()..].iter().map(occupied));
        let offset = |group: &Group| self.offsets.values()[group.offset()];
        let below = groups.iter().take_while(|group| is_near(offset(group)) && offset(group) < 0).count();
        let above = groups.iter().rev().take_while(|group| is_near(offset(group)) && offset(group) > 0).count();
        let pattern = Pattern {
            start: self.groups.len() as u32,
            length: groups.len() as u16,
            below: self.near(&groups[..below]),
            above: self.near(&groups[groups.len() - above..]),
        };
        if groups.len() as u64 > self.largest_in_degree {
            let mut degrees = [0u16; LANES];
            for group in groups {
                let lanes = u16::from(self.lanes[group.rates()]);
                degrees.iter_mut().enumerate().for_each(|(lane, degree)| *degree += lanes >> lane & 1);
            }
            self.largest_in_degree = degrees.into_iter().map(u64::from).fold(self.largest_in_degree, u64::max);
        }
        let Self { patterns, pattern_ids, groups: all, .. } = self;
        let id = patterns.len() as u32;
        patterns.push(pattern);
        all.extend(groups);
        pattern_ids
            .insert_unique(hash, id, |&id| hash_bytes(bytemuck::cast_slice(&all[patterns[id as usize].range()])));
        id
    }

    fn near(&self, groups: &[Group]) -> Near {
        // The lanes that one step along `groups` reaches from the lanes in `from`.
        let step = |from: u8, outside: u8| {
            groups.iter().fold(0, |reached, group| {
                let around = u32::from_le_bytes([outside, from, outside, 0]);
                reached
                    | (around >> (LANES as i64 + self.offsets.values()[group.offset()])) as u8
                        & self.lanes[group.rates()]
            })
        };
        let depth = std::iter::successors(Some(step(u8::MAX, u8::MAX)), |&from| Some(step(from, 0)))
            .take_while(|&lanes| lanes != 0);
        let crosses = if step(0, u8::MAX) != 0 { Near::CROSSES } else { 0 };
        Near { groups: groups.len() as u8, reach: depth.count() as u8 | crosses }
    }

    /// Returns the block as kernels read it, and starts a new one.
    pub fn finish(&mut self, tiling: &Tiling, tiles: Range<usize>) -> Block {
        let exits = self.exits.values();
        let diagonals = |parts: &[Eight; 3]| std::array::from_fn(|lane| [0, 1, 2].map(|part| parts[part].0[lane]));
        let diagonals: Vec<[[f64; 3]; LANES]> = exits.iter().map(diagonals).collect();
        let ends = self.column_lengths.iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        let mut block = Block {
            slices: self.slices.iter().map(|&ids| Slice::from_bits(ids)).collect(),
            patterns: self.patterns.clone(),
            groups: self.groups.clone(),
            offsets: self.offsets.values().to_vec(),
            rates: self.rates.values().to_vec(),
            lanes: self.rates.values().iter().map(occupied).collect(),
            exits: exits.iter().map(|parts| parts[0]).collect(),
            diagonal_ids: (0..(LANES * exits.len()) as u32).collect(),
            diagonals: diagonals.into_flattened().into_flattened(),
            column_ends: Vec::with_capacity(self.column_lengths.len() + 1),
            plain_rates: self.plain_rates.clone(),
            ..Block::default()
        };
        block.column_ends.extend([0].into_iter().chain(ends));
        if has_wide_rows(tiling.states()) {
            block.wide_rows.clone_from(&self.rows);
        } else {
            block.narrow_rows = self.rows.iter().map(|&row| row as u32).collect();
        }
        block.lay_out_tiles(tiling, tiles, self.kinds.iter().map(|&kind| kind != 0));
        self.clear();
        block
    }

    /// The draft that `finish` made this block from, to be packed.
    pub fn of(block: &Block) -> Self {
        let mut draft = Self {
            kinds: block.tiles.iter().map(|tile| tile.first_plain_column.is_some().into()).collect(),
            slices: block.slices.iter().map(|slice| u32::from(slice.pattern) | u32::from(slice.exits) << 16).collect(),
            column_lengths: block.column_ends.windows(2).map(|ends| ends[1] - ends[0]).collect(),
            rows: block.narrow_rows.iter().map(|&row| row.into()).chain(block.wide_rows.iter().copied()).collect(),
            plain_rates: block.plain_rates.clone(),
            patterns: block.patterns.clone(),
            groups: block.groups.clone(),
            ..Self::default()
        };
        draft.offsets.append(block.offsets.iter().copied());
        draft.rates.append(block.rates.iter().copied());
        let parts = |lanes: &[f64]| [0, 1, 2].map(|part| Eight(std::array::from_fn(|lane| lanes[3 * lane + part])));
        draft.exits.append(block.diagonals.chunks(3 * LANES).map(parts));
        draft
    }

    /// `pack`, with the directory's entry for the block, which has no position yet.
    pub(super) fn pack_tiles(&mut self, states: u64, tiles: Range<usize>) -> (BlockEntry, Vec<u8>) {
        let (bytes, unpacked_bytes) = self.pack(states);
        let (length, checksum) = (bytes.len() as u64, crc32fast::hash(&bytes));
        (BlockEntry { tiles, position: 0, length, checksum, unpacked_bytes }, bytes)
    }

    /// Returns the block's bytes and the memory that unpacking them takes, and starts a new block.
    pub fn pack(&mut self, states: u64) -> (Vec<u8>, u64) {
        let mut scalars = Dictionary::<u64>::default();
        scalars.id(&0);
        let lanes: &[u64] = bytemuck::cast_slice(self.rates.values());
        let rate_ids: Vec<u32> =
            lanes.iter().map(|bits| if *bits == 0 { 0 } else { scalars.id_if_worthwhile(bits) }).collect();
        let plain_rates: &[u64] = bytemuck::cast_slice(&self.plain_rates);
        let lane_scalars = scalars.count();
        let few = |bits| Some(scalars.id(bits)).filter(|&id| (id as usize) < lane_scalars + MAX_PLAIN_SCALARS);
        let (plain_ids, plain_rates) = match plain_rates.iter().map(few).collect::<Option<Vec<u32>>>() {
            Some(ids) => (ids, &[][..]),
            None => {
                scalars.truncate(lane_scalars);
                (Vec::new(), plain_rates)
            }
        };
        let mut diagonals = Dictionary::<[u64; 3]>::default();
        let mut diagonal_ids = Vec::with_capacity(LANES * self.exits.count());
        for parts in self.exits.values() {
            diagonal_ids.extend((0..LANES).map(|lane| {
                diagonals.id_if_worthwhile(&bytemuck::cast([parts[0].0[lane], parts[1].0[lane], parts[2].0[lane]]))
            }));
        }
        let patterns: Vec<u64> = self.patterns.iter().map(|pattern| pattern.to_bits()).collect();
        let offsets: Vec<u64> =
            self.offsets.values().iter().map(|offset| (offset << 1 ^ offset >> 63) as u64).collect();
        self.column_lengths.insert(0, 0);

        let mut out = Vec::new();
        section::write(&mut out, &self.kinds);
        section::write(&mut out, &self.slices);
        section::write(&mut out, &patterns);
        section::write::<u32>(&mut out, bytemuck::cast_slice(&self.groups));
        section::write(&mut out, &offsets);
        section::write(&mut out, scalars.values());
        section::write(&mut out, &rate_ids);
        section::write(&mut out, diagonals.values().as_flattened());
        section::write(&mut out, &diagonal_ids);
        section::write(&mut out, &self.column_lengths);
        section::write(&mut out, &self.rows);
        section::write(&mut out, &plain_ids);
        section::write(&mut out, plain_rates);
        out.shrink_to_fit();

        let row_bytes = if has_wide_rows(states) { 8 } else { 4 };
        let unpacked = 32 * self.kinds.len()
            + 4 * (self.slices.len() + self.groups.len() + self.column_lengths.len() + plain_ids.len())
            + size_of::<Pattern>() * patterns.len()
            + 8 * (offsets.len() + scalars.count() + 3 * diagonals.count())
            + 97 * (self.rates.count() + self.exits.count())
            + (row_bytes + 8) * self.rows.len();
        self.clear();
        (out, unpacked as u64)
    }

    fn clear(&mut self) {
        self.kinds.clear();
        self.slices.clear();
        self.offsets.truncate(0);
        self.rates.truncate(0);
        self.exits.truncate(0);
        self.column_lengths.clear();
        self.rows.clear();
        self.plain_rates.clear();
        self.patterns.clear();
        self.pattern_ids.clear();
        self.groups.clear();
        self.lanes.clear();
    }
}

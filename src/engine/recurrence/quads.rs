//! A tile's groups, listed for four slices at a time.
//!
//! Looking a group up takes three loads, and using it only one. Where neighbouring slices have mostly
//! the same groups, looking each up once for four of them nearly halves the time of a product.

use crate::engine::kernel::Operands;
use crate::simd::{Eight, LANES, Simd};
use crate::store::{Group, Sliced, Tile};
use rustc_hash::FxHashMap;

pub const QUAD: usize = 4;
/// A tile is judged from this many quads on.
const TRIAL: usize = 4;

/// It has its own tables, because a block that is unpacked again may number them otherwise.
#[derive(Default)]
pub struct Quads {
    /// For each quad, how many more groups each of its slices has, and last how many they share.
    counts: Vec<[u8; QUAD + 1]>,
    /// An id in `offsets` and one in `rates`: a quad's shared groups, and then the others by slice.
    groups: Vec<[u8; 2]>,
    offsets: Vec<isize>,
    rates: Vec<Eight>,
}

impl Quads {
    /// Of the whole slices of a sliced tile, if they share most of their groups.
    pub fn of(tile: Tile<'_>) -> Option<Self> {
        let Sliced { slices, patterns, groups, offsets, rates, .. } = tile.sliced();
        let (mut quads, mut separately) = (Self::default(), 0);
        let (mut offset_ids, mut rate_ids) = (FxHashMap::default(), FxHashMap::default());
        let mut lists: [Vec<Group>; QUAD + 1] = Default::default();
        for quad in slices[..tile.width() / LANES].as_chunks::<QUAD>().0 {
            let [own @ .., shared] = &mut lists;
            for (own, slice) in own.iter_mut().zip(quad) {
                groups[patterns[usize::from(slice.pattern)].range()].clone_into(own);
                separately += own.len();
            }
            shared.clear();
            for at in (0..own[0].len()).rev() {
                let group = own[0][at];
                let place = |list: usize| own[list].iter().position(|&other| other == group);
                let places = [Some(at), place(1), place(2), place(3)];
                if places.iter().all(Option::is_some) {
                    own.iter_mut().zip(places.into_iter().flatten()).for_each(|(own, place)| _ = own.remove(place));
                    shared.push(group);
                }
            }
            for group in lists[QUAD].iter().chain(lists[..QUAD].iter().flatten()) {
                let offset = id(&mut offset_ids, group.offset(), &mut quads.offsets, offsets[group.offset()] as isize)?;
                quads.groups.push([offset, id(&mut rate_ids, group.rates(), &mut quads.rates, rates[group.rates()])?]);
            }
            let counts = lists.each_ref().map(|list| u8::try_from(list.len()).ok());
            quads.counts.push([counts[0]?, counts[1]?, counts[2]?, counts[3]?, counts[4]?]);
            if quads.counts.len() >= TRIAL && 2 * quads.groups.len() > separately {
                return None;
            }
        }
        quads.counts.shrink_to_fit();
        quads.groups.shrink_to_fit();
        quads.offsets.shrink_to_fit();
        quads.rates.shrink_to_fit();
        (quads.counts.len() >= TRIAL).then_some(quads)
    }

    pub fn bytes(&self) -> u64 {
        let lists = size_of_val(&self.counts[..]) + size_of_val(&self.groups[..]);
        (size_of::<Self>() + lists + size_of_val(&self.offsets[..]) + size_of_val(&self.rates[..])) as u64
    }

    /// How many of the tile's first slices they cover.
    #[inline]
    pub fn slices(&self) -> usize {
        QUAD * self.counts.len()
    }

    /// # Safety
    /// The operands are those of the quads' tile, on a vector in memory.
    #[inline(always)]
    pub unsafe fn reader<'a>(&'a self, operands: &Operands<'a>) -> Reader<'a> {
        let Self { counts, groups, offsets, rates } = self;
        Reader { counts: counts.iter(), groups: groups.as_ptr(), offsets, rates, own: operands.own }
    }
}

/// The place in `table` of the block's entry `old`, which is `value`, if a byte can hold it.
fn id<T>(ids: &mut FxHashMap<usize, usize>, old: usize, table: &mut Vec<T>, value: T) -> Option<u8> {
    let add = || {
        table.push(value);
        table.len() - 1
    };
    u8::try_from(*ids.entry(old).or_insert_with(add)).ok()
}

/// Goes through the quads in order.
pub struct Reader<'a> {
    counts: std::slice::Iter<'a, [u8; QUAD + 1]>,
    groups: *const [u8; 2],
    offsets: &'a [isize],
    rates: &'a [Eight],
    /// The vector's entry at the next quad.
    own: *const f64,
}

impl Reader<'_> {
    /// The flows into the slices of the next quad.
    #[inline(always)]
    pub fn inflows<S: Simd>(&mut self, simd: S) -> [S::Lanes; QUAD] {
        let counts = *self.counts.next().expect("there is another quad");
        let mut totals = [simd.splat(0.0); QUAD];
        // SAFETY: the counts are those of the groups, whose ids are in the tables. Each group is
        // one of the slice's own, so by the promise to `reader` what it loads lies in the vector.
        unsafe {
            for _ in 0..counts[QUAD] {
                let (rates, entries) = self.group(simd);
                for (slice, total) in totals.iter_mut().enumerate() {
                    *total = simd.mul_add(rates, simd.pack(entries.add(slice).read()), *total);
                }
            }
            for slice in 0..QUAD {
                for _ in 0..counts[slice] {
                    let (rates, entries) = self.group(simd);
                    totals[slice] = simd.mul_add(rates, simd.pack(entries.wrapping_add(slice).read()), totals[slice]);
                }
            }
        }
        self.own = self.own.wrapping_add(QUAD * LANES);
        totals
    }

    /// The next group's rates, and what the quad's first slice would load for it.
    ///
    /// # Safety
    /// There is another group.
    #[inline(always)]
    unsafe fn group<S: Simd>(&mut self, simd: S) -> (S::Lanes, *const [f64; LANES]) {
        // SAFETY: the caller's promise, and the ids are in the tables.
        unsafe {
            let [offset, rates] = self.groups.read();
            let (offset, rates) = (usize::from(offset), usize::from(rates));
            self.groups = self.groups.add(1);
            let entries = self.own.wrapping_offset(*self.offsets.get_unchecked(offset));
            (simd.pack(self.rates.get_unchecked(rates).0), entries.cast())
        }
    }
}

//! Numbers the states' names in the order of their first appearance.

use super::chain::{Chain, Names};
use super::fields::Role;
use super::finish::NUMBER;
use super::shape::whole_number;
use crate::context::{Context, Reservation};
use crate::error::Result;
use hashbrown::HashTable;
use rustc_hash::FxHashMap;

/// Stands for a name, which spares a look-up the slow trip to the name's text. Among a billion
/// names, two agree by chance with a probability of 1e-21.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Digest([u64; 2]);

impl Digest {
    pub fn of(name: &str) -> Self {
        Self(bytemuck::cast(xxhash_rust::xxh3::xxh3_128(name.as_bytes())))
    }
}

pub struct Roster {
    pub names: Vec<Box<str>>,
    places: HashTable<(Digest, u64)>,
    bytes: u64,
    held: Reservation,
}

impl Roster {
    pub fn new(context: &Context) -> Result<Self> {
        Ok(Self { names: Vec::new(), places: HashTable::new(), bytes: 0, held: context.memory.reserve(0, "names")? })
    }

    #[inline]
    pub fn find(&self, digest: Digest) -> Option<u64> {
        self.places.find(digest.0[0], |(other, _)| *other == digest).map(|(_, place)| *place)
    }

    /// The place of a name with this digest, which is added if it is new.
    #[inline]
    pub fn place_of(&mut self, digest: Digest, name: &str) -> Result<u64> {
        self.find(digest).map_or_else(|| self.add(digest, name), Ok)
    }

    fn add(&mut self, digest: Digest, name: &str) -> Result<u64> {
        // Its text, the allocator's share, and its entries in both tables while they grow.
        self.bytes += name.len() as u64 + 140;
        if self.bytes > self.held.bytes() {
            self.held.resize(self.bytes + self.bytes / 64, "holding the states' names (numbers would need none)")?;
        }
        let place = self.names.len() as u64;
        self.places.insert_unique(digest.0[0], (digest, place), |(digest, _)| digest.0[0]);
        self.names.push(name.into());
        Ok(place)
    }

    /// Two names that differ only in letter case, or in marks at their ends, may be one that was mistyped.
    fn notice_near_twins(&self, chain: &Chain) {
        const MOST_TYPED: usize = 10_000;
        let mut seen = FxHashMap::default();
        let plain = |name: &str| name.trim_matches(['.', ',', ';', ':', '"', '\'']).to_lowercase();
        let mut typed = self.names.iter().take_while(|_| self.names.len() <= MOST_TYPED);
        if let Some((first, second)) = typed.find_map(|name| Some((seen.insert(plain(name), name)?, name))) {
            chain.notice(format!("\"{first}\" and \"{second}\" are read as two states"));
        }
    }

    /// Names that are all different whole numbers also give the variable `state` its values.
    /// With `sort`, the states then take their order.
    pub fn hand_over(mut self, chain: &mut Chain, sort: bool) -> Result<()> {
        chain.states = self.names.len() as u64;
        self.notice_near_twins(chain);
        let numbers: Option<Vec<_>> = self.names.iter().map(|name| whole_number(name.as_bytes())).collect();
        if let Some(mut numbers) = numbers {
            let mut order: Vec<_> = (0..numbers.len()).collect();
            order.sort_unstable_by_key(|&place| numbers[place]);
            if let Some(pair) = order.windows(2).find(|pair| numbers[pair[0]] == numbers[pair[1]]) {
                let [a, b] = [0, 1].map(|side| &self.names[pair[side]]);
                return Err(
                    chain.fault(format!("it is ambiguous whether `{a}` and `{b}` are one state; write them alike"))
                );
            }
            if sort {
                let mut new_of_old = vec![0; order.len()];
                order.iter().zip(0..).for_each(|(&old, new)| new_of_old[old] = new);
                chain.renumber(|state| new_of_old[state as usize])?;
                self.names = order.iter().map(|&old| std::mem::take(&mut self.names[old])).collect();
                numbers.sort_unstable();
            }
            let field = chain.fields.declare(Role::Variable, NUMBER)?;
            (0..).zip(numbers).try_for_each(|(state, number)| chain.fields.set(field, state, number as f64))?;
        }
        chain.names = Names::Text { names: self.names, _held: self.held };
        Ok(())
    }
}

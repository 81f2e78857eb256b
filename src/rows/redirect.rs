//! Spools each entry on the rank that owns its column.

use super::shelf::Entry;
use super::spool::Spool;
use crate::context::Context;
use crate::error::Result;
use crate::store::{Matrix, Split};

/// The entries that a rank collects for the others before all exchange theirs.
const ROUND: usize = 1 << 15;

pub(super) struct Redirect<'a> {
    matrix: &'a Matrix,
    spool: Spool,
    /// By rank.
    outgoing: Vec<Vec<u8>>,
    waiting: usize,
}

impl<'a> Redirect<'a> {
    pub fn new(context: &Context, matrix: &'a Matrix) -> Self {
        let outgoing = vec![Vec::new(); matrix.split().map_or(0, |split| split.ranks.count())];
        Self { matrix, spool: Spool::new(context), outgoing, waiting: 0 }
    }

    #[inline]
    pub fn push(&mut self, entry: Entry) -> Result<()> {
        let Some(split) = self.matrix.split() else { return self.spool.push(entry) };
        self.outgoing[split.owner(self.matrix.tiling().tile_of(entry.to))].extend(bytemuck::bytes_of(&entry));
        self.waiting += 1;
        if self.waiting < ROUND { Ok(()) } else { self.exchange(split, false).map(drop) }
    }

    /// Goes on receiving until every rank has finished.
    pub fn finish(mut self) -> Result<Spool> {
        while let Some(split) = self.matrix.split()
            && !self.exchange(split, true)?
        {}
        Ok(self.spool)
    }

    /// Says whether every rank has `finished`.
    fn exchange(&mut self, split: &Split, finished: bool) -> Result<bool> {
        self.outgoing.iter_mut().for_each(|message| message.push(finished.into()));
        let messages = std::mem::replace(&mut self.outgoing, vec![Vec::new(); split.ranks.count()]);
        self.waiting = 0;
        let mut all_finished = true;
        for mut message in split.ranks.swap(messages)? {
            all_finished &= message.pop() == Some(1);
            self.spool.extend(&bytemuck::pod_collect_to_vec(&message))?;
        }
        Ok(all_finished)
    }
}

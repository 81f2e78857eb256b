//! Sorts keys on all threads.

use super::key_at;
use super::room::Room;
use crate::context::Context;
use crate::error::Result;
use std::cmp::Ordering;

/// Fewer items than this are sorted on one thread.
const FEW: usize = 1 << 15;

pub fn sorted(context: &Context, mut keys: Room<u64>, words: usize) -> Result<Room<u64>> {
    if words == 1 {
        return sort_by(context, &mut keys, &u64::cmp).map(|()| keys);
    }
    let (mut order, mut sorted) = (Room::new(context)?, Room::new(context)?);
    order.make_room(keys.len() / words)?;
    order.extend(keys.iter().step_by(words).copied().zip(0..));
    let rest = |at: usize| &key_at(&keys, words, at)[1..];
    sort_by(context, &mut order, &|a: &(u64, usize), b| a.0.cmp(&b.0).then_with(|| rest(a.1).cmp(rest(b.1))))?;
    sorted.make_room(keys.len())?;
    order.iter().for_each(|&(_, at)| sorted.extend(key_at(&keys, words, at).iter().copied()));
    Ok(sorted)
}

fn sort_by<T: Send>(context: &Context, items: &mut [T], compare: &(impl Fn(&T, &T) -> Ordering + Sync)) -> Result<()> {
    match context.thread_count().min(items.len() / FEW) {
        0 | 1 => items.sort_unstable_by(compare),
        threads => context.pool()?.install(|| share(items, threads, compare)),
    }
    Ok(())
}

/// The standard library's sort is twice as quick as rayon's, so each thread is given a part for that.
fn share<T: Send>(items: &mut [T], threads: usize, compare: &(impl Fn(&T, &T) -> Ordering + Sync)) {
    if threads == 1 {
        return items.sort_unstable_by(compare);
    }
    let (low, _, high) = items.select_nth_unstable_by(items.len() / threads * (threads / 2), compare);
    rayon::join(|| share(low, threads / 2, compare), || share(high, threads - threads / 2, compare));
}

//! Whether two chains are bisimilar, and if not, a shortest way to see it.

use super::PURPOSE;
use super::chains::{Chains, Columns};
use super::observations::Observation;
use super::partition::Partition;
use super::rounding::{Grain, Link, are_close, merge};
use super::stock::lock;
use crate::context::Context;
use crate::error::Result;
use crate::model::Vocabulary;
use crate::rows::transpose;
use crate::states::show_state;
use crate::store::{Initial, Store};
use rustc_hash::FxHashSet;
use std::cell::OnceCell;
use std::fmt;
use std::sync::{Arc, Mutex};

/// Why two chains are not equivalent. Each pair is of the first chain and the second.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// States that the chains reach side by side, from initial ones on. All but the last pair
    /// look alike. It is empty if the chains differ in where they start.
    pub path: Vec<[String; 2]>,
    /// What tells the last pair apart.
    pub cause: Cause,
    /// The value of that in each chain.
    pub values: [f64; 2],
}

/// What tells two states apart.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cause {
    /// A label or reward, such as `label "full"`.
    Observation(String),
    /// The total rate into states like this one.
    Rate(String),
    /// The probability of starting in a state like this one; with several initial states, whether one is.
    Start(String),
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Observation(name) => write!(out, "the {name}"),
            Self::Rate(state) => write!(out, "the total rate into states like {state}"),
            Self::Start(state) => write!(out, "the weight of initial states like {state}"),
        }
    }
}

/// Looks for a difference that shows within `steps` transitions, over the labels and rewards
/// that both chains have. Also returns the names of those.
pub fn compare(context: &Context, stores: [&Store; 2], steps: u32) -> Result<(Option<Difference>, Vec<String>)> {
    let (observations, shared) = shared_observations(stores);
    let chains = Chains::new(context, &stores.map(|store| &store.matrix))?;
    let offsets = [0, stores[0].matrix.states()];
    let _held = context.memory.reserve(128 * (stores[0].initial.count() + stores[1].initial.count()), PURPOSE)?;
    let starts = [0, 1].map(|side| match &stores[side].initial {
        Initial::Distribution(starts) => starts
            .iter()
            .filter(|start| start.1 > 0.0)
            .map(|&(state, weight)| (offsets[side] + state, weight))
            .collect(),
        Initial::Several(ranges) => {
            ranges.iter().cloned().flatten().map(|state| (offsets[side] + state, 1.0)).collect()
        }
    });
    let weighted = stores.iter().all(|store| matches!(store.initial, Initial::Distribution(_)));
    let differ = |game: &Game<'_>, round| -> Result<bool> {
        let disputes = disputes(&game.targets(&starts, round)?, weighted);
        Ok(disputes.iter().any(|it| !are_close(it.1[0], it.1[1])))
    };
    let refine_until_different = |grain| -> Result<Option<Game<'_>>> {
        let mut partition = Partition::new(&chains, grain != Grain::Exact)?;
        partition.observe(&[&observations[0], &observations[1]], grain)?;
        let mut game =
            Game { context, stores, offsets, observations: &observations, partition, transposed: OnceCell::new() };
        while !differ(&game, game.partition.rounds)? {
            let rounds = game.partition.rounds;
            if game.partition.is_stable() || rounds >= steps {
                return Ok(None);
            }
            game.partition.refine(rounds.saturating_add(1 + rounds / 4).min(steps))?;
        }
        Ok(Some(game))
    };
    // Equivalent chains mostly agree in every bit, which takes no dictionary of their numbers to see.
    if steps == u32::MAX && refine_until_different(Grain::Exact)?.is_none() {
        return Ok((None, shared));
    }
    let Some(game) = refine_until_different(Grain::Fine(usize::MAX))? else { return Ok((None, shared)) };
    let (mut alike_before, mut round) = (0, game.partition.rounds);
    while alike_before < round {
        let middle = alike_before.midpoint(round);
        (alike_before, round) = if differ(&game, middle)? { (alike_before, middle) } else { (middle + 1, round) };
    }
    Ok((Some(game.explain(starts, round, weighted)?), shared))
}

fn shared_observations(stores: [&Store; 2]) -> ([Vec<Observation<'_>>; 2], Vec<String>) {
    let [first, second] = stores.map(|store| &store.vocabulary);
    let (mut observations, mut names) = ([Vec::new(), Vec::new()], Vec::new());
    for label in &first.labels {
        if let Some(other) = second.labels.iter().find(|other| other.name == label.name) {
            observations[0].push(Observation::label(stores[0], label));
            observations[1].push(Observation::label(stores[1], other));
            names.push(format!("label \"{}\"", label.name));
        }
    }
    // Structures with no name are matched in order, or by number if a reduction has left some out.
    let numbers = [first, second].map(Vocabulary::reward_numbers);
    let has_gaps = numbers.iter().any(|numbers| numbers.last().is_some_and(|&last| last != numbers.len()));
    for (index, reward) in first.rewards.iter().enumerate() {
        let mut namesakes = (0..second.rewards.len()).filter(|&other| second.rewards[other].name == reward.name);
        let partner = if has_gaps && reward.name.is_empty() {
            namesakes.find(|&other| numbers[1][other] == numbers[0][index])
        } else {
            namesakes.nth(first.rewards[..index].iter().filter(|other| other.name == reward.name).count())
        };
        if let Some(other) = partner {
            let parts = Observation::reward(stores[0], index);
            names.push(parts[0].name.clone());
            observations[0].extend(parts);
            observations[1].extend(Observation::reward(stores[1], other));
        }
    }
    (observations, names)
}

/// Two chains with the partition of all their states.
struct Game<'a> {
    context: &'a Context,
    stores: [&'a Store; 2],
    offsets: [u64; 2],
    observations: &'a [Vec<Observation<'a>>; 2],
    partition: Partition<'a>,
    /// Their columns are the chains' rows.
    transposed: OnceCell<Chains>,
}

/// Where a transition leads, with that state's block after some round, and before it.
#[derive(Clone, Copy)]
struct Target {
    state: u64,
    rate: f64,
    block: u64,
    earlier: u64,
}

/// A block, and the weight that each of two rows gives it.
type Dispute = (u64, [f64; 2]);

/// The blocks whose weights differ at all, the largest relative difference first. Ties go by the
/// order of the rows, because the names of blocks depend on the threads.
fn disputes(rows: &[Vec<Target>; 2], weighted: bool) -> Vec<Dispute> {
    let sums = rows.each_ref().map(|row| {
        let mut sums = row.iter().map(|target| (target.block, target.rate)).collect();
        merge(&mut sums);
        sums
    });
    let weight = |sums: &Vec<Link>, block: u64| {
        sums.binary_search_by_key(&block, |sum| sum.0).map_or(0.0, |at| if weighted { sums[at].1 } else { 1.0 })
    };
    let mut met = FxHashSet::default();
    let blocks = rows.iter().flatten().map(|target| target.block).filter(|&block| met.insert(block));
    let dispute = |block| (block, sums.each_ref().map(|sums| weight(sums, block)));
    let mut disputes: Vec<Dispute> = blocks.map(dispute).filter(|(_, [a, b])| a != b).collect();
    let likeness = |&(_, [a, b]): &Dispute| a.min(b) / a.max(b);
    disputes.sort_by(|a, b| likeness(a).total_cmp(&likeness(b)));
    disputes
}

/// Two targets whose difference accounts for that of the rows; none if the rates themselves do.
fn next_pair(rows: &[Vec<Target>; 2], round: u32, disputes: &[Dispute], weighted: bool) -> Option<[u64; 2]> {
    const MOST_CANDIDATES: usize = 256;
    let rates = |row: &Vec<Target>| row.iter().map(|target| target.rate).collect::<Vec<_>>();
    let [first_total, second_total] = rows.each_ref().map(|row| crate::engine::sum(&rates(row)).total());
    if round == 0 && weighted && !are_close(first_total, second_total) {
        return None;
    }
    // Each side's targets in blocks that it favours, and whether the other side has none there.
    let [first, second] = [0, 1].map(|side| {
        let favoured =
            |&&(_, weights): &&Dispute| weights[side] > weights[1 - side] && !are_close(weights[0], weights[1]);
        let members = |&(block, weights): &Dispute| {
            rows[side].iter().filter(move |it| it.block == block).map(move |&it| (it, weights[1 - side] == 0.0))
        };
        let mut found: Vec<_> = disputes.iter().filter(favoured).flat_map(members).take(MOST_CANDIDATES).collect();
        if !weighted && found.is_empty() {
            found.extend(rows[side].iter().take(MOST_CANDIDATES).map(|&target| (target, false)));
        }
        found
    });
    let pairs =
        first.iter().flat_map(|a| second.iter().map(move |b| (a, b))).filter(|(a, b)| a.0.earlier == b.0.earlier);
    let fit = |&(a, b): &(&(Target, bool), &(Target, bool))| {
        2 * u8::from(are_close(a.0.rate, b.0.rate)) + u8::from(a.1 || b.1)
    };
    let best = pairs.filter(|pair| fit(pair) > 0).min_by_key(|pair| std::cmp::Reverse(fit(pair)));
    best.map(|(a, b)| [a.0.state, b.0.state])
}

impl Game<'_> {
    fn targets(&self, rows: &[Vec<Link>; 2], round: u32) -> Result<[Vec<Target>; 2]> {
        let target = |&(state, rate): &Link| {
            let earlier = round.checked_sub(1).map_or(Ok(0), |round| self.partition.block_after(round, state))?;
            Ok(Target { state, rate, block: self.partition.block_after(round, state)?, earlier })
        };
        let [first, second] = rows.each_ref().map(|row| row.iter().map(target).collect::<Result<_>>());
        Ok([first?, second?])
    }

    /// Walks on from rows whose weights first differ after `round`. Each step goes to two states
    /// that were told apart in that round, so their rows differ one round earlier.
    fn explain(&self, mut rows: [Vec<Link>; 2], mut round: u32, mut weighted: bool) -> Result<Difference> {
        let mut path = Vec::new();
        loop {
            self.context.keep_going()?;
            let targets = self.targets(&rows, round)?;
            let disputes = disputes(&targets, weighted);
            let Some(pair) = next_pair(&targets, round, &disputes, weighted) else {
                let (block, values) = *disputes.first().expect("states are split only where their rates differ");
                let side = usize::from(values[1] > values[0]);
                let member = targets[side].iter().find(|target| target.block == block);
                let example = self.show(side, member.map_or(self.offsets[side], |target| target.state))?;
                let cause = if path.is_empty() { Cause::Start(example) } else { Cause::Rate(example) };
                return Ok(Difference { path, cause, values });
            };
            path.push([self.show(0, pair[0])?, self.show(1, pair[1])?]);
            if round == 0 {
                let (cause, values) = self.observed_difference(pair)?;
                return Ok(Difference { path, cause, values });
            }
            (rows, round, weighted) = ([self.row(pair[0])?, self.row(pair[1])?], round - 1, true);
        }
    }

    /// The transitions out of a state, by ascending target.
    fn row(&self, state: u64) -> Result<Vec<Link>> {
        let transposed = match self.transposed.get() {
            Some(transposed) => transposed,
            None => {
                let [first, second] = self.stores.map(|it| transpose(self.context, &it.matrix).map(Arc::new));
                let transposed = Chains::new(self.context, &[&first?, &second?])?;
                self.transposed.get_or_init(|| transposed)
            }
        };
        let row = Mutex::new(Vec::new());
        let read = |columns: &Columns<'_>| {
            if columns.states.contains(&state) {
                columns.for_each_source(state, |to, rate| lock(&row).push((to, rate)));
            }
            Ok(())
        };
        transposed.finder().find(state).1.as_ref().map_or_else(|| transposed.for_each_tile(&read), read)?;
        let mut row = std::mem::take(&mut *lock(&row));
        row.sort_by_key(|link| link.0);
        Ok(row)
    }

    fn observed_difference(&self, pair: [u64; 2]) -> Result<(Cause, [f64; 2])> {
        let mut differences = Vec::new();
        for (first, second) in self.observations[0].iter().zip(&self.observations[1]) {
            let values = [first.at(pair[0])?, second.at(pair[1] - self.offsets[1])?];
            differences.extend((values[0] != values[1]).then(|| (Cause::Observation(first.name.clone()), values)));
        }
        let clearest = differences.into_iter().min_by_key(|(_, [a, b])| are_close(*a, *b));
        Ok(clearest.expect("round 0 splits only where an observation differs"))
    }

    fn show(&self, side: usize, state: u64) -> Result<String> {
        let store = self.stores[side];
        show_state(&*store.states, &store.vocabulary.variables, state - self.offsets[side])
    }
}

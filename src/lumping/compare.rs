//! Whether two chains are bisimilar, and if not, a shortest way to see it.

use super::observations::Observation;
use super::partition::Partition;
use super::rounding::{are_close, merge};
use super::rows::{Link, PURPOSE, Rows};
use crate::context::Context;
use crate::error::Result;
use crate::states::show_state;
use crate::store::{Initial, Store};
use std::fmt;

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
    let rows = Rows::new(context, &stores.map(|store| &store.matrix))?;
    let chains = [0, 1].map(|side| (stores[side].matrix.states(), &observations[side][..]));
    let partition = Partition::new(&rows, &chains)?;
    let offsets = [0, chains[0].0 as u32];
    let count = |store: &Store| match &store.initial {
        Initial::Distribution(starts) => starts.len() as u64,
        Initial::Several(ranges) => ranges.iter().map(|range| range.end - range.start).sum(),
    };
    let _held = context.memory.reserve(64 * (count(stores[0]) + count(stores[1])), PURPOSE)?;
    let starts = [0, 1].map(|side| match &stores[side].initial {
        Initial::Distribution(starts) => starts
            .iter()
            .filter(|start| start.1 > 0.0)
            .map(|&(state, weight)| (offsets[side] + state as u32, weight))
            .collect(),
        Initial::Several(ranges) => {
            ranges.iter().cloned().flatten().map(|state| (offsets[side] + state as u32, 1.0)).collect()
        }
    });
    let weighted = stores.iter().all(|store| matches!(store.initial, Initial::Distribution(_)));
    let mut game = Game { stores, offsets, observations: &observations, rows: &rows, partition };

    let differ =
        |game: &Game<'_>, round| game.disputes(&starts, round, weighted).iter().any(|it| !are_close(it.1[0], it.1[1]));
    while !differ(&game, game.partition.rounds) {
        if game.partition.is_stable() || game.partition.rounds >= steps {
            return Ok((None, shared));
        }
        game.partition.refine((game.partition.rounds + 1 + game.partition.rounds / 4).min(steps))?;
    }
    let (mut alike_before, mut round) = (0, game.partition.rounds);
    while alike_before < round {
        let middle = alike_before.midpoint(round);
        (alike_before, round) = if differ(&game, middle) { (alike_before, middle) } else { (middle + 1, round) };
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
    for (index, reward) in first.rewards.iter().enumerate() {
        // Structures with no name are matched in order.
        let namesakes = first.rewards[..index].iter().filter(|other| other.name == reward.name).count();
        if let Some(other) =
            (0..second.rewards.len()).filter(|&other| second.rewards[other].name == reward.name).nth(namesakes)
        {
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
    stores: [&'a Store; 2],
    offsets: [u32; 2],
    observations: &'a [Vec<Observation<'a>>; 2],
    rows: &'a Rows<'a>,
    partition: Partition<'a>,
}

/// A block, and the weight that each of two rows gives it.
type Dispute = (u32, [f64; 2]);

impl Game<'_> {
    /// The blocks after `round` whose weights differ at all, the largest relative difference first.
    fn disputes(&self, rows: &[Vec<Link>; 2], round: u32, weighted: bool) -> Vec<Dispute> {
        let sums = rows.each_ref().map(|row| {
            let mut sums = row.iter().map(|&(to, rate)| (self.partition.block_after(round, to), rate)).collect();
            merge(&mut sums);
            sums
        });
        let weight = |sums: &Vec<Link>, block: u32| {
            sums.binary_search_by_key(&block, |sum| sum.0).map_or(0.0, |at| if weighted { sums[at].1 } else { 1.0 })
        };
        let dispute = |&(block, _): &Link| (block, sums.each_ref().map(|sums| weight(sums, block)));
        let mut disputes: Vec<Dispute> = sums.iter().flatten().map(dispute).filter(|(_, [a, b])| a != b).collect();
        let likeness = |&(_, [a, b]): &Dispute| a.min(b) / a.max(b);
        disputes.sort_by(|a, b| likeness(a).total_cmp(&likeness(b)));
        disputes
    }

    /// Walks on from rows whose weights first differ after `round`. Each step goes to two states
    /// that were told apart in that round, so their rows differ one round earlier.
    fn explain(&self, mut rows: [Vec<Link>; 2], mut round: u32, mut weighted: bool) -> Result<Difference> {
        let mut path = Vec::new();
        loop {
            self.rows.context.keep_going()?;
            let disputes = self.disputes(&rows, round, weighted);
            let Some(pair) = self.next_pair(&rows, round, &disputes, weighted) else {
                let (block, values) = *disputes.first().expect("states are split only where their rates differ");
                let side = usize::from(values[1] > values[0]);
                let member = rows[side].iter().find(|link| self.partition.block_after(round, link.0) == block);
                let example = self.show(side, member.map_or(self.offsets[side], |link| link.0))?;
                let cause = if path.is_empty() { Cause::Start(example) } else { Cause::Rate(example) };
                return Ok(Difference { path, cause, values });
            };
            path.push([self.show(0, pair[0])?, self.show(1, pair[1])?]);
            if round == 0 {
                let (cause, values) = self.observed_difference(pair)?;
                return Ok(Difference { path, cause, values });
            }
            (rows, round, weighted) = ([self.rows.row(pair[0])?, self.rows.row(pair[1])?], round - 1, true);
        }
    }

    /// Two targets whose difference accounts for that of the rows; none if the rates themselves do.
    fn next_pair(&self, rows: &[Vec<Link>; 2], round: u32, disputes: &[Dispute], weighted: bool) -> Option<[u32; 2]> {
        const MOST_CANDIDATES: usize = 256;
        let total = |row: &Vec<Link>| row.iter().map(|link| link.1).collect::<Vec<_>>();
        let [first_total, second_total] = rows.each_ref().map(|row| crate::engine::sum(&total(row)).total());
        if round == 0 && weighted && !are_close(first_total, second_total) {
            return None;
        }
        // Each side's targets in blocks that it favours, and whether the other side has none there.
        let [first, second] = [0, 1].map(|side| {
            let favoured =
                |&&(_, weights): &&Dispute| weights[side] > weights[1 - side] && !are_close(weights[0], weights[1]);
            let members = |&(block, weights): &Dispute| {
                let in_block = rows[side].iter().filter(move |link| self.partition.block_after(round, link.0) == block);
                in_block.map(move |&(state, rate)| (state, rate, weights[1 - side] == 0.0))
            };
            let mut found: Vec<_> = disputes.iter().filter(favoured).flat_map(members).take(MOST_CANDIDATES).collect();
            if !weighted && found.is_empty() {
                found.extend(rows[side].iter().take(MOST_CANDIDATES).map(|&(state, rate)| (state, rate, false)));
            }
            found
        });
        let were_alike = |a: u32, b: u32| {
            round == 0 || self.partition.block_after(round - 1, a) == self.partition.block_after(round - 1, b)
        };
        let pairs = first.iter().flat_map(|a| second.iter().map(move |b| (a, b))).filter(|(a, b)| were_alike(a.0, b.0));
        let fit =
            |&(a, b): &(&(u32, f64, bool), &(u32, f64, bool))| 2 * u8::from(are_close(a.1, b.1)) + u8::from(a.2 || b.2);
        pairs.filter(|pair| fit(pair) > 0).min_by_key(|pair| std::cmp::Reverse(fit(pair))).map(|(a, b)| [a.0, b.0])
    }

    fn observed_difference(&self, pair: [u32; 2]) -> Result<(Cause, [f64; 2])> {
        let mut differences = Vec::new();
        for (first, second) in self.observations[0].iter().zip(&self.observations[1]) {
            let values = [first.at(pair[0].into())?, second.at((pair[1] - self.offsets[1]).into())?];
            differences.extend((values[0] != values[1]).then(|| (Cause::Observation(first.name.clone()), values)));
        }
        let clearest = differences.into_iter().min_by_key(|(_, [a, b])| are_close(*a, *b));
        Ok(clearest.expect("round 0 splits only where an observation differs"))
    }

    fn show(&self, side: usize, state: u32) -> Result<String> {
        let store = self.stores[side];
        show_state(&*store.states, &store.vocabulary.variables, (state - self.offsets[side]).into())
    }
}

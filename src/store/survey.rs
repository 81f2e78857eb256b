//! A first look at a source's tiles, from which the ranks decide who writes which.

use super::encode::all_sources;
use super::ownership::Graph;
use super::source::{ColumnSource, Columns, Run, Tiling};
use super::split::{Split, check_same_chain};
use crate::context::{Context, Key, Progress};
use crate::error::Result;
use crate::ranks::Ranks;
use std::sync::{Arc, OnceLock};

/// In the time of a transition: a state, with the vector work beside a pass; each different offset from
/// column to row; and each *stream* of loads at close offsets, which the processor must find to fetch ahead.
const WORK_PER_STATE: u64 = 6;
const WORK_PER_OFFSET: u64 = 30;
const WORK_PER_STREAM: u64 = 300;
const STREAM_WIDTH: u64 = 256;
/// A tile that reads more tiles than this has no structure to learn from.
const MOST_SOURCES: usize = 256;
/// So many tiles are read by every rank, to see that they have the same chain.
const SAMPLES: usize = 8;

/// A tile's work and sources.
type Finding = (u64, Box<[u32]>);

pub(super) fn split(
    context: &Context,
    ranks: &Arc<Ranks>,
    tiling: &Tiling,
    source: &dyn ColumnSource,
) -> Result<Split> {
    check_same_chain(ranks, Key::of(&(tiling, sample(tiling, source)?)))?;
    let (tiles, workers) = (tiling.tiles(), context.thread_count());
    let found: Vec<OnceLock<Vec<Finding>>> = (0..workers).map(|_| OnceLock::new()).collect();
    context.fan_out(workers, |worker| {
        let edge = |rank: usize| tiles * rank / ranks.count();
        let (start, length) = (edge(ranks.rank()), edge(ranks.rank() + 1) - edge(ranks.rank()));
        let mine = start + length * worker / workers..start + length * (worker + 1) / workers;
        let (mut reader, mut content, mut findings) = (source.reader()?, Columns::default(), Vec::new());
        for tile in mine.clone() {
            context.keep_going()?;
            if worker == 0 && tile % 64 == 0 {
                let fraction = Some(findings.len() as f64 / mine.len() as f64);
                context.progress(Progress { stage: "dividing", fraction, ..Progress::default() });
            }
            let columns = tiling.columns(tile);
            content.clear();
            reader.read(columns.clone(), &mut content)?;
            content.singles_to_runs(columns.start);
            let sources = all_sources(tiling, content.runs.iter().map(Run::rows));
            let kept = sources.iter().copied().step_by(sources.len() / MOST_SOURCES + 1);
            findings.push((work(columns.end - columns.start, &content.runs), kept.collect()));
        }
        found[worker].get_or_init(|| findings);
        Ok(())
    })?;
    let mine: Vec<Finding> = found.into_iter().filter_map(OnceLock::into_inner).flatten().collect();
    let (work, sources): (Vec<_>, Vec<_>) = ranks.gather(&mine)?.into_iter().flatten().unzip();
    Ok(Split::new(ranks, Graph { tiling, sources: &sources, work: &work }.owners(ranks)?))
}

fn work(states: u64, runs: &[Run]) -> u64 {
    // Counted by their hashes, of which a tile with no structure soon has all.
    let (mut transitions, mut seen) = (0, [[false; 1 << 10]; 2]);
    for run in runs {
        let offset = run.row.wrapping_sub(run.column);
        for (seen, key) in seen.iter_mut().zip([offset, offset / STREAM_WIDTH]) {
            seen[(key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 54) as usize] = true;
        }
        transitions += u64::from(run.length);
    }
    let [offsets, streams] = seen.map(|seen| seen.iter().filter(|&&seen| seen).count() as u64);
    WORK_PER_STATE * states + transitions + (WORK_PER_OFFSET * offsets + WORK_PER_STREAM * streams).min(2 * transitions)
}

/// Hashes of some tiles, which do not depend on the order of their runs.
fn sample(tiling: &Tiling, source: &dyn ColumnSource) -> Result<Vec<u64>> {
    let mut reader = source.reader()?;
    let hash = |tile| {
        let mut content = Columns::default();
        reader.read(tiling.columns(tile), &mut content)?;
        content.singles_to_runs(tiling.columns(tile).start);
        let words = content
            .runs
            .iter()
            .map(|run| [run.row, run.column, run.length.into(), content.rate_at(run.rate, 0).to_bits()]);
        Ok(words.map(|words| xxhash_rust::xxh3::xxh3_64(bytemuck::bytes_of(&words))).fold(0, u64::wrapping_add))
    };
    (0..tiling.tiles()).step_by(tiling.tiles().div_ceil(SAMPLES)).map(hash).collect()
}

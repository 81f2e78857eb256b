//! The transitions out of each state of one chain, or of two side by side.

use crate::context::{Context, Reservation};
use crate::elimination::System;
use crate::engine::{Direction, Engine};
use crate::error::{Error, Result};
use crate::graph::predecessors;
use crate::store::Matrix;
use rayon::prelude::*;
use std::sync::Arc;

pub(super) const PURPOSE: &str = "lumping";
const BATCH: usize = 2048;

/// A target and a rate. Self-loops count, and a target may repeat.
pub(super) type Link = (u32, f64);

/// Some states with their rows.
#[derive(Default)]
pub(super) struct Batch {
    states: Vec<(u32, usize)>,
    links: Vec<Link>,
}

impl Batch {
    fn end_row(&mut self, state: u32, self_loop: f64) {
        self.links.extend((self_loop > 0.0).then_some((state, self_loop)));
        self.states.push((state, self.links.len()));
    }

    pub fn transitions(&self) -> usize {
        self.links.len()
    }

    pub fn rows(&self) -> impl Iterator<Item = (u32, &[Link])> {
        let mut start = 0;
        self.states.iter().map(move |&(state, end)| (state, &self.links[std::mem::replace(&mut start, end)..end]))
    }
}

/// The states of each chain are numbered on from those of the chain before.
pub(super) struct Rows<'a> {
    pub context: &'a Context,
    pub states: u32,
    parts: Vec<(u32, Place)>,
}

enum Place {
    /// A round then costs only as much as the states that it looks at.
    Memory { system: Box<System>, self_loops: Vec<f64>, _held: Reservation },
    /// A round takes a pass over each.
    Stored { columns: Box<Engine>, rows: Box<Engine> },
}

impl<'a> Rows<'a> {
    pub fn new(context: &'a Context, matrices: &[&Arc<Matrix>]) -> Result<Self> {
        let states = u32::try_from(matrices.iter().map(|matrix| matrix.states()).sum::<u64>())
            .map_err(|_| Error::Resources("lumping takes fewer than 2^32 states".into()))?;
        // The lists, and room for a partition in which no states are alike.
        let bytes = |matrix: &&Arc<Matrix>| 26 * matrix.transitions() + 160 * matrix.states();
        let fits = matrices.iter().map(bytes).sum::<u64>() <= context.memory.available();
        let (mut parts, mut first) = (Vec::new(), 0);
        for &matrix in matrices {
            let columns = Engine::new(context, matrix.clone())?;
            let place = if fits && matrix.states() + matrix.transitions() < 1 << 30 {
                in_memory(&columns)?
            } else {
                let rows = Engine::new(context, crate::rows::transpose(context, matrix)?.into())?;
                Place::Stored { columns: columns.into(), rows: rows.into() }
            };
            parts.push((first, place));
            first += matrix.states() as u32;
        }
        Ok(Self { context, states, parts })
    }

    /// Each chain with its first state, and its share of some ascending states.
    fn parts<'b>(&'b self, states: &'b [u32]) -> impl Iterator<Item = (u32, &'b Place, &'b [u32])> {
        let ends = self.parts.iter().skip(1).map(|(first, _)| *first).chain([self.states]);
        let shares =
            self.parts.iter().zip(ends).map(|((first, place), end)| (*first, place, between(states, *first, end)));
        shares.filter(|(_, _, share)| !share.is_empty())
    }

    /// Hands the rows of these ascending states to `work`, on all threads and in any order.
    pub fn visit(&self, states: &[u32], work: &(dyn Fn(&Batch) -> Result<()> + Sync)) -> Result<()> {
        for (first, place, states) in self.parts(states) {
            match place {
                Place::Memory { system, self_loops, .. } => {
                    let visit = |states: &[u32]| {
                        let (mut batch, links) = (Batch::default(), system.links());
                        for &state in states {
                            batch
                                .links
                                .extend(links.leaving(state - first).iter().map(|link| (first + link.node, link.rate)));
                            batch.end_row(state, self_loops[(state - first) as usize]);
                        }
                        work(&batch)
                    };
                    if states.len() > 4 * BATCH && self.context.thread_count() > 1 {
                        self.context.pool()?.install(|| states.par_chunks(BATCH).try_for_each(visit))?;
                    } else {
                        states.chunks(BATCH).try_for_each(visit)?;
                    }
                }
                Place::Stored { rows, .. } => rows.visit([], [], |tile, [], []| {
                    let wanted =
                        between(states, first + tile.columns().start as u32, first + tile.columns().end as u32);
                    if wanted.is_empty() {
                        return Ok(());
                    }
                    let (mut batch, mut wanted) = (Batch::default(), wanted.iter().copied().peekable());
                    let self_loop = |state: u32| tile.self_loop((state - first).into());
                    tile.for_each_entry(|to, from, rate| {
                        let from = first + from as u32;
                        while let Some(state) = wanted.next_if(|&state| state < from) {
                            batch.end_row(state, self_loop(state));
                        }
                        batch.links.extend((wanted.peek() == Some(&from)).then_some((first + to as u32, rate)));
                    });
                    wanted.for_each(|state| batch.end_row(state, self_loop(state)));
                    work(&batch)
                })?,
            }
        }
        Ok(())
    }

    pub fn row(&self, state: u32) -> Result<Vec<Link>> {
        let row = std::sync::OnceLock::new();
        self.visit(&[state], &|batch| {
            row.get_or_init(|| batch.links.clone());
            Ok(())
        })?;
        Ok(row.into_inner().unwrap_or_default())
    }

    /// Calls `visit`, once or more, with each state that has a transition into one of these ascending states.
    pub fn for_each_predecessor(&self, states: &[u32], mut visit: impl FnMut(u32)) -> Result<()> {
        for (first, place, states) in self.parts(states) {
            match place {
                Place::Memory { system, self_loops, .. } => {
                    let links = system.links();
                    for &state in states {
                        links.entering(state - first).iter().for_each(|link| visit(first + link.node));
                        if self_loops[(state - first) as usize] > 0.0 {
                            visit(state);
                        }
                    }
                }
                Place::Stored { columns, .. } => {
                    let mut set = columns.state_set()?;
                    states.iter().for_each(|&state| set.insert((state - first).into()));
                    let mut found = predecessors(columns, &set)?;
                    for_each_self_loop(columns, |state, _| {
                        if set.contains(state) {
                            found.insert(state);
                        }
                    })?;
                    found.iter().for_each(|state| visit(first + state as u32));
                }
            }
        }
        Ok(())
    }
}

fn in_memory(engine: &Engine) -> Result<Place> {
    let held = engine.context().memory.reserve(8 * engine.states(), PURPOSE)?;
    let mut self_loops = vec![0.0; engine.states() as usize];
    for_each_self_loop(engine, |state, rate| self_loops[state as usize] = rate)?;
    let mut all = engine.state_set()?;
    all.complement();
    Ok(Place::Memory { system: System::load(engine, &all)?.into(), self_loops, _held: held })
}

fn for_each_self_loop(engine: &Engine, mut visit: impl FnMut(u64, f64) + Send) -> Result<()> {
    engine.scan(Direction::Forward, |tile| {
        let rates = tile.columns().map(|state| (state, tile.self_loop(state)));
        rates.filter(|&(_, rate)| rate > 0.0).for_each(|(state, rate)| visit(state, rate));
        Ok(())
    })
}

fn between(states: &[u32], first: u32, end: u32) -> &[u32] {
    &states[states.partition_point(|&state| state < first)..states.partition_point(|&state| state < end)]
}

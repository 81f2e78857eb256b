//! Sets of a model's states as decision diagrams, and the model's events as operations on them.

mod actions;
mod batches;
mod contest;
mod declared;
mod explore;
mod focus;
mod forest;
mod growth;
mod image;
mod logic;
mod opaque;
mod order;
mod pairs;
mod relation;
mod saturation;
mod select;
mod span;
mod split;
mod step;
mod stride;
mod tables;
mod term;
mod tuning;
mod walk;

pub use actions::Schedule;
pub use contest::{Referee, Standing};
pub use explore::{Reachable, initial_states};
pub use forest::{Edge, Forest, Node};
pub use growth::refuse_if_endless;
pub use logic::Logic;
pub use relation::{Relation, Scaled};
pub use split::proves_invariant;
pub use tables::{Map, map_bytes};
pub use walk::Walk;

use crate::context::{Context, Progress, Reservation};
use crate::error::{Error, Result};
use crate::model::System;
use opaque::Path;
use relation::Relations;
use std::sync::Arc;
use term::{Domain, Terms};

const PURPOSE: &str = "the state space";
/// Work between two looks at memory, the clock and the caller's wishes.
const TICK: u64 = 1 << 12;

/// One model under one order of its variables.
pub struct Diagram {
    context: Context,
    system: Arc<System>,
    /// The variable at each level.
    order: Vec<usize>,
    /// By variable: as declared at first, and as reached once that is known.
    domains: Vec<Domain>,
    /// Where each factor with no rules starts reading.
    unread: Vec<Path>,
    pub forest: Forest,
    relations: Relations,
    memo: step::Memo,
    saturation: saturation::Workspace,
    images: image::Memo,
    /// Nodes that must outlive a collection.
    held: Vec<Node>,
    /// What the operation in progress holds outside this structure.
    pub borrowed_bytes: usize,
    memory: Reservation,
    next_tick: u64,
    /// The work at which the operation in progress is given up.
    work_limit: u64,
    /// While the reachable states are sought: what decides when to give this order up.
    contest: Option<contest::Contest>,
}

impl Diagram {
    /// `order` may leave out variables that no event touches.
    fn new(context: &Context, system: &Arc<System>, order: Vec<usize>) -> Result<Self> {
        let mut domains: Vec<_> =
            system.ranges().map(|(low, high)| Domain { level: term::NO_LEVEL, low, high }).collect();
        order.iter().zip(0..).for_each(|(&variable, level)| domains[variable].level = level);
        let mut terms = Terms::default();
        Ok(Self {
            context: context.clone(),
            system: system.clone(),
            unread: system.opaque.iter().map(|factor| terms.opaque.add(factor, &domains)).collect(),
            domains,
            forest: Forest::new(order.len() as u32),
            relations: Relations::new(terms, false),
            memo: Default::default(),
            saturation: saturation::Workspace::new(order.len()),
            order,
            held: Vec::new(),
            borrowed_bytes: 0,
            memory: context.memory.reserve(0, PURPOSE)?,
            next_tick: TICK,
            work_limit: u64::MAX,
            images: Default::default(),
            contest: None,
        })
    }

    /// The variable at each level.
    pub fn order(&self) -> &[usize] {
        &self.order
    }

    fn bytes(&self) -> usize {
        self.forest.bytes()
            + self.relations.bytes()
            + self.memo.bytes()
            + self.saturation.bytes()
            + self.images.bytes()
            + self.borrowed_bytes
    }

    /// Every loop that can grow a table calls this.
    #[inline]
    pub fn tick(&mut self) -> Result<()> {
        if self.forest.work + self.relations.terms.work < self.next_tick { Ok(()) } else { self.take_stock() }
    }

    #[cold]
    fn take_stock(&mut self) -> Result<()> {
        self.forest.work += std::mem::take(&mut self.relations.terms.work);
        self.context.explored((self.forest.work + TICK).saturating_sub(self.next_tick))?;
        self.next_tick = self.forest.work + TICK;
        self.context.progress(Progress { stage: "exploring", ..Progress::default() });
        let mut contest = self.contest.take();
        let makes_way = contest.as_mut().map_or(Ok(false), |contest| contest.interrupts(self));
        self.contest = contest;
        if makes_way? || self.forest.work > self.work_limit || self.forest.slots() > i32::MAX as usize {
            return Err(Error::Resources("the decision diagram of the state space grows too large".into()));
        }
        self.memory.resize(self.bytes() as u64, PURPOSE)
    }

    /// A state of a set that is not empty, by variable.
    fn example(&self, set: Node) -> Vec<i32> {
        let mut state = vec![0; self.domains.len()];
        self.order.iter().zip(self.forest.first(set)).for_each(|(&variable, value)| state[variable] = value);
        state
    }

    fn singleton(&mut self, state: &[i32]) -> Node {
        self.forest.singleton(self.order.iter().map(|&variable| state[variable]))
    }
}

/// Runs work that recurses `depth` deep, on a stack of its own if the caller's may be too short.
fn with_stack<T: Send>(depth: usize, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
    const SHALLOW: usize = 128;
    const BYTES_PER_DEPTH: usize = 4096;
    if depth <= SHALLOW {
        return work();
    }
    std::thread::scope(|scope| {
        let builder = std::thread::Builder::new().stack_size((2 << 20) + depth * BYTES_PER_DEPTH);
        let thread = builder
            .spawn_scoped(scope, work)
            .map_err(|error| Error::Resources(format!("cannot start a thread to explore the model: {error}")))?;
        thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    })
}

//! Decides between the two ways to find the states, by counted work.
//!
//! The diagram goes first, and most often needs far less than a nanosecond for each state. While it
//! needs more than listing them could, the listing search takes turns with it. Whichever has been
//! finding states more cheaply gets most of the work, so the loser costs little.

use super::limit::Limit;
use crate::context::{Context, release_freed_memory};
use crate::diagram::{self, Reachable, Referee, Standing};
use crate::error::{Error, Result};
use crate::listing::{Listing, Search};
use crate::model::System;
use std::sync::{Arc, Mutex, PoisonError};

/// The search's work for each unit of the diagram's: at its first turn, while it leads, and while it trails.
const FIRST_SHARE: f64 = 0.5;
pub const LEADING_SHARE: f64 = 20.0;
const TRAILING_SHARE: f64 = 0.4;
/// The same once it has done this much work, and seems bound to find more states than this.
const HOPELESS_SHARE: f64 = 0.05;
const BENEFIT_OF_DOUBT: u64 = 1 << 23;
const TOO_MANY: f64 = (1u64 << 34) as f64;
/// A unit of the diagram's effort weighs as much as this many of the search's. It waits more for memory, and it has
/// one thread, as has the description of the matrix after it.
const WEIGHT: f64 = 4.0;
/// About a millisecond.
const HEAD_START: u64 = 1 << 16;
/// The work that compiling a part of an expression counts as.
const COMPILING: u64 = 16;
/// A search that runs alone is checked against the limit after turns of this much work.
const LONE_TURN: u64 = 1 << 24;

/// A model's reachable states.
pub enum Found {
    Diagram(Box<Reachable>),
    List(Arc<Listing>),
}

/// About the least work that listing a state takes.
pub fn least_work_per_state(system: &System) -> f64 {
    4.0 + system.actions.len() as f64 / 2.0
}

enum Stage {
    Waiting,
    Searching(Box<Search>),
    Finished(Arc<Listing>),
    /// It ran out of memory, or the model does not suit it.
    Failed,
}

/// The listing search, as the diagram's rival.
pub struct Rival {
    context: Context,
    system: Arc<System>,
    stage: Stage,
    /// The work that its turns add up to.
    allowed: u64,
    /// Its work for each state in its latest turn.
    pace: f64,
}

impl Rival {
    pub fn new(context: &Context, system: &Arc<System>) -> Self {
        Self { context: context.clone(), system: system.clone(), stage: Stage::Waiting, allowed: 0, pace: 0.0 }
    }

    fn search(&self) -> Option<&Search> {
        if let Stage::Searching(search) = &self.stage { Some(search) } else { None }
    }

    /// Lets it do so much more work. If it fails for want of resources, it takes no more turns.
    pub fn take_turn(&mut self, work: u64) -> Result<()> {
        self.allowed = self.allowed.saturating_add(work);
        let mut search = match std::mem::replace(&mut self.stage, Stage::Failed) {
            Stage::Waiting => {
                let starts = diagram::initial_states(&self.context, &self.system)?;
                Box::new(Search::new(&self.context, &self.system, starts)?)
            }
            Stage::Searching(search) => search,
            over => {
                self.stage = over;
                return Ok(());
            }
        };
        let (work, states) = (search.work(), search.expanded());
        if search.advance(self.allowed)? {
            self.stage = Stage::Finished(search.finish()?.into());
            return Ok(());
        }
        if search.expanded() > states {
            self.pace = (search.work() - work) as f64 / (search.expanded() - states) as f64;
        }
        self.stage = Stage::Searching(search);
        Ok(())
    }

    /// `take_turn`, where the diagram may still succeed if this fails. Returns what it lacked.
    pub fn try_turn(&mut self, work: u64) -> Result<Option<String>> {
        match self.take_turn(work) {
            Err(Error::Resources(lack)) => {
                release_freed_memory();
                Ok(Some(lack))
            }
            outcome => outcome.map(|()| None),
        }
    }

    pub fn take_listing(&mut self) -> Option<Arc<Listing>> {
        match std::mem::replace(&mut self.stage, Stage::Failed) {
            Stage::Finished(listing) => return Some(listing),
            unfinished => self.stage = unfinished,
        }
        None
    }

    pub fn has_failed(&self) -> bool {
        matches!(self.stage, Stage::Failed)
    }
}

struct Race {
    rival: Rival,
    limit: Limit,
    /// The rival waits until the diagram has made this effort.
    head_start: u64,
    /// The diagram's at the last look, and the most states that it has known of.
    work: u64,
    effort: u64,
    states: f64,
    /// The widest span of one variable's values that it has met.
    span: f64,
}

impl Referee for Race {
    fn look(&mut self, standing: &Standing) -> Result<()> {
        let since = standing.effort - std::mem::replace(&mut self.effort, standing.effort);
        (self.work, self.states) = (standing.work, self.states.max(standing.states));
        let spans = standing.extremes.iter().map(|&(least, greatest)| f64::from(greatest) - f64::from(least));
        self.span = spans.fold(self.span, f64::max);
        if self.states > u32::MAX.into() {
            self.rival.stage = Stage::Failed;
        }
        let pace = WEIGHT * self.effort as f64 / self.states;
        if self.effort >= self.head_start && pace > least_work_per_state(&self.rival.system) {
            let (effort, share) = match self.rival.search() {
                None => (self.effort, FIRST_SHARE),
                Some(search) if self.is_hopeless(search) => (since, HOPELESS_SHARE),
                Some(_) if self.rival.pace < pace => (since, LEADING_SHARE),
                Some(_) => (since, TRAILING_SHARE),
            };
            // A turn at most doubles a long search, so that it is judged again in time.
            let turn = ((effort as f64 * share) as u64).min(self.rival.allowed.max(BENEFIT_OF_DOUBT));
            if let Some(lack) = self.rival.try_turn(turn)?.filter(|_| share == LEADING_SHARE) {
                self.rival.context.notice(&format!("the search goes on by a way that may be far slower, since {lack}"));
            }
        }
        if let Stage::Finished(_) = self.rival.stage {
            return Err(Error::Cancelled);
        }
        self.limit.note(&standing.extremes);
        self.check_limit()
    }
}

impl Race {
    /// A diagram may know of few states until shortly before it knows of them all, so the search can lead on a model
    /// that is far too large for it. The values that the diagram has met show how far the search has yet to go.
    fn is_hopeless(&self, search: &Search) -> bool {
        search.work() >= BENEFIT_OF_DOUBT && search.forecast(self.span) > TOO_MANY
    }

    fn check_limit(&mut self) -> Result<()> {
        self.rival.search().into_iter().for_each(|search| self.limit.note(&search.extremes()));
        self.limit.check(self.work + self.rival.allowed)
    }

    fn finish_alone(&mut self) -> Result<Option<Arc<Listing>>> {
        while let Stage::Waiting | Stage::Searching(_) = self.rival.stage {
            self.rival.take_turn(LONE_TURN)?;
            self.check_limit()?;
        }
        Ok(self.rival.take_listing())
    }
}

/// Without `has_rival`, only the diagram runs.
pub fn run(context: &Context, system: &Arc<System>, has_rival: bool) -> Result<Found> {
    let rival = Rival { stage: if has_rival { Stage::Waiting } else { Stage::Failed }, ..Rival::new(context, system) };
    let (limit, head_start) = (Limit::new(context, system), HEAD_START.max(COMPILING * system.size as u64));
    let race = Arc::new(Mutex::new(Race { rival, limit, head_start, work: 0, effort: 0, states: 1.0, span: 1.0 }));
    let outcome = Reachable::explore(context, system, race.clone());
    let mut race = race.lock().unwrap_or_else(PoisonError::into_inner);
    if race.rival.allowed > 0 {
        // What the loser has freed would stay with the allocator, and count against the cap.
        if outcome.is_ok() {
            race.rival.stage = Stage::Failed;
        }
        release_freed_memory();
    }
    match (outcome, race.rival.take_listing()) {
        (_, Some(listing)) => Ok(Found::List(listing)),
        (Ok(reachable), None) => Ok(Found::Diagram(reachable.into())),
        (Err(error @ Error::Resources(_)), None) => {
            // Each may have left the other too little memory.
            let was_crowded = race.rival.search().is_some_and(|it| it.bytes() > context.memory.cap() / 16);
            let may_fit = race.states * size_of::<u64>() as f64 <= context.memory.available() as f64;
            match may_fit.then(|| race.finish_alone()) {
                Some(Ok(Some(listing))) => Ok(Found::List(listing)),
                Some(Err(error)) if !matches!(error, Error::Resources(_)) => Err(error),
                _ if was_crowded => {
                    race.rival.stage = Stage::Failed;
                    run(context, system, false)
                }
                _ => Err(race.limit.explain(error)),
            }
        }
        (Err(error), None) => Err(error),
    }
}

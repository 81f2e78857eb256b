//! Reachability, by passes that alternate in direction and use each new state at once.

use super::Numbering;
use super::adjacency::Adjacency;
use crate::context::Progress;
use crate::engine::{Direction, Engine, StateSet};
use crate::error::Result;
use crate::store::Tile;
use std::ops::Range;

/// Loading the graph costs about as much as this many passes, so it is tried only after them.
const PASSES_BEFORE_SEARCH: u64 = 24;

/// Adds to `reached` each state at the end of a path that starts in `reached`, and whose states
/// before the last are all in `through` (every state, if absent).
pub fn reach_forward(engine: &Engine, reached: &mut StateSet, through: Option<&StateSet>) -> Result<()> {
    reach(engine, reached, through, Direction::Forward)
}

/// Adds to `reached` each state at the start of a path that ends in `reached`, and whose states
/// before the last are all in `through` (every state, if absent).
pub fn reach_backward(engine: &Engine, reached: &mut StateSet, through: Option<&StateSet>) -> Result<()> {
    reach(engine, reached, through, Direction::Backward)
}

/// The states that one transition leads to from `set`. Self-loops do not count.
pub fn successors(engine: &Engine, set: &StateSet) -> Result<StateSet> {
    let mut found = engine.state_set()?;
    engine.scan_own(Direction::Forward, |tile| {
        tile.for_each_diagonal(false, |row, column, lanes| found.insert_lanes(column as i64, lanes & set.lanes(row)));
        Ok(())
    })?;
    engine.unite(&mut found).map(|()| found)
}

/// The states from which one transition leads into `set`. Self-loops do not count.
pub fn predecessors(engine: &Engine, set: &StateSet) -> Result<StateSet> {
    let mut found = engine.state_set()?;
    engine.scan_own(Direction::Forward, |tile| {
        if count_in(set, tile.columns()) > 0 {
            tile.for_each_diagonal(false, |row, column, lanes| {
                found.insert_lanes(row, lanes & set.lanes(column as i64));
            });
        }
        Ok(())
    })?;
    engine.unite(&mut found).map(|()| found)
}

/// The states where the probability of `through U target` is exactly 0, and exactly 1.
pub struct Decided {
    pub never: StateSet,
    pub surely: StateSet,
}

/// Finds where the graph decides whether `target` is reached by way of `through` (every state, if absent).
pub fn decide_until(engine: &Engine, through: Option<&StateSet>, target: &StateSet) -> Result<Decided> {
    let context = engine.context();
    let mut hopeful = target.duplicate(context)?;
    reach_backward(engine, &mut hopeful, through)?;
    let mut never = hopeful.duplicate(context)?;
    never.complement();
    hopeful.subtract(target);
    let mut surely = never.duplicate(context)?;
    reach_backward(engine, &mut surely, Some(&hopeful))?;
    surely.complement();
    Ok(Decided { never, surely })
}

fn reach(engine: &Engine, reached: &mut StateSet, through: Option<&StateSet>, along: Direction) -> Result<()> {
    let context = engine.context();
    let tiling = engine.matrix().tiling();
    let most = match (along, through) {
        (Direction::Backward, Some(through)) => {
            let mut either = through.duplicate(context)?;
            either.unite(reached);
            either.count()
        }
        _ => engine.states(),
    };
    // How many of each tile's states had been reached when its predecessors were last added.
    let mut followed = vec![0; tiling.tiles()];
    let (mut count, mut columns_read, mut may_search) = (reached.count(), 0, true);
    for order in [Direction::Forward, Direction::Backward].into_iter().cycle() {
        if count == 0 || count == most {
            break;
        }
        let all_read = engine.total(columns_read)?;
        context.keep_going()?;
        let fraction = Some(count as f64 / most as f64);
        context.progress(Progress { stage: "searching", fraction, passes: engine.passes(), residual: None });
        if may_search && all_read > PASSES_BEFORE_SEARCH * engine.states() {
            if search(engine, reached, through, along)? {
                break;
            }
            may_search = false;
        }
        engine.scan_own(order, |tile| {
            let columns = tile.columns();
            let width = columns.end - columns.start;
            let followed = &mut followed[tiling.tile_of(columns.start)];
            let mut known = count_in(reached, columns.clone());
            let mut reverse = order == Direction::Backward;
            // Even a tile that is skipped has been fetched.
            columns_read += width / 8;
            // A tile is read again while that helps, because it is in the cache now.
            while known != if along == Direction::Forward { width } else { u64::from(*followed) } {
                *followed = known as u16;
                spread(tile, reached, through, along, reverse);
                columns_read += width;
                reverse = !reverse;
                known = count_in(reached, columns.clone());
                if known - u64::from(*followed) <= width / 64 {
                    break;
                }
            }
            Ok(())
        })?;
        engine.unite(reached)?;
        if std::mem::replace(&mut count, reached.count()) == count {
            break;
        }
    }
    Ok(())
}

/// Follows each transition of a tile once, along or against it.
fn spread(tile: Tile<'_>, reached: &mut StateSet, through: Option<&StateSet>, along: Direction, reverse: bool) {
    tile.for_each_diagonal(reverse, |row, column, lanes| {
        let (near, far) = if along == Direction::Forward { (row, column as i64) } else { (column as i64, row) };
        // A diagonal that overlaps itself can carry the search across all its lanes.
        loop {
            let mut fresh = lanes & reached.lanes(near) & !reached.lanes(far);
            if let Some(through) = through {
                fresh &= through.lanes(row);
            }
            if fresh == 0 {
                break;
            }
            reached.insert_lanes(far, fresh);
        }
    });
}

/// Finishes the job in memory, if it fits.
fn search(engine: &Engine, reached: &mut StateSet, through: Option<&StateSet>, along: Direction) -> Result<bool> {
    let Ok(nodes) = engine.together(|| Numbering::new(engine.context(), engine.states(), None)) else {
        return Ok(false);
    };
    let Some(graph) = Adjacency::load(engine, &nodes, along)? else { return Ok(false) };
    let passable = |state: u64| through.is_none_or(|through| through.contains(state));
    let backward = along == Direction::Backward;
    let open = |node: u32| passable(node.into()) || (backward && reached.contains(node.into()));
    let found_from = graph.search(reached.iter().map(|state| state as u32), open);
    for (state, from) in (0..).zip(found_from) {
        if from != u32::MAX && (!backward || passable(state)) {
            reached.insert(state);
        }
    }
    Ok(true)
}

fn count_in(set: &StateSet, states: Range<u64>) -> u64 {
    let in_eight = |first: u64| set.lanes(first as i64) & (u8::MAX >> (first + 8).saturating_sub(states.end));
    states.clone().step_by(8).map(|first| u64::from(in_eight(first).count_ones())).sum()
}

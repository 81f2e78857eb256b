//! The order in which threads take a pass's tasks.
//!
//! Threads take tasks from one list, and each task names how much of the list must be finished
//! before it starts. So the earliest unfinished task can always run, however few threads turn up.

use super::sweep::Direction;
use crate::store::Matrix;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Tiles do not depend on each other.
    Free,
    /// One tile after another, on one thread.
    Serial(Direction),
    /// With the result of `Serial`: a tile waits for the earlier ones that it reads or is read by.
    Wavefront(Direction),
}

impl Order {
    pub const COUNT: usize = 5;

    pub fn index(self) -> usize {
        match self {
            Self::Free => 0,
            Self::Serial(direction) => 1 + direction as usize,
            Self::Wavefront(direction) => 3 + direction as usize,
        }
    }

    fn is_backward(self) -> bool {
        matches!(self, Self::Serial(Direction::Backward) | Self::Wavefront(Direction::Backward))
    }
}

#[derive(Clone)]
pub struct Task {
    /// This many tasks from the start of the list must be finished, not counting loads.
    pub after: u32,
    pub block: u32,
    /// The tiles to work on; none if the task is to load the block.
    pub tiles: Range<u32>,
}

/// How many blocks may be unpacked at once, and how many of those are loaded before their turn.
#[derive(Clone, Copy)]
pub struct Room {
    pub blocks: usize,
    pub ahead: usize,
}

/// Without `room`, all blocks are taken to be in memory.
pub fn tasks(matrix: &Matrix, order: Order, workers: usize, room: Option<Room>) -> Vec<Task> {
    let tiling = matrix.tiling();
    // Batches do not depend on the number of threads, so neither do sums.
    let batch = if order == Order::Free { (tiling.states() / 256).clamp(1 << 11, 1 << 17) } else { 1 };
    let mut tasks = Vec::new();
    for block in 0..matrix.blocks() {
        let task =
            |tiles: Range<usize>| Task { after: 0, block: block as u32, tiles: tiles.start as u32..tiles.end as u32 };
        tasks.extend(tiling.batches(matrix.tiles_of(block), batch).map(task));
    }
    if order.is_backward() {
        tasks.reverse();
    }
    let turns = Turns { count: matrix.blocks(), backward: order.is_backward() };
    if matches!(order, Order::Wavefront(_)) {
        let window = room.map_or(matrix.blocks(), |room| room.blocks - room.ahead);
        // Planning for more threads than there are leaves each task some slack.
        tasks = Conflicts::new(matrix, order.is_backward()).overlap(&tasks, 2 * workers, window, turns);
    }
    match room {
        Some(room) => with_loads(&tasks, room, turns),
        None => tasks,
    }
}

/// Converts between an index and its turn in the pass, either way.
#[derive(Clone, Copy)]
struct Turns {
    count: usize,
    backward: bool,
}

impl Turns {
    fn of(self, index: u32) -> usize {
        if self.backward { self.count - 1 - index as usize } else { index as usize }
    }
}

/// For each tile by its turn, the later tiles that must wait for it.
struct Conflicts {
    ends: Vec<usize>,
    later: Vec<u32>,
}

impl Conflicts {
    fn new(matrix: &Matrix, backward: bool) -> Self {
        let turns = Turns { count: matrix.tiling().tiles(), backward };
        let pairs = || {
            (0..turns.count).flat_map(move |tile| {
                let reader = turns.of(tile as u32);
                let sources = matrix.sources(tile).iter().map(move |&source| turns.of(source));
                sources
                    .filter(move |&source| source != reader)
                    .map(move |source| (source.min(reader), source.max(reader)))
            })
        };
        let mut ends = vec![0; turns.count + 1];
        pairs().for_each(|(earlier, _)| ends[earlier + 1] += 1);
        let mut later = vec![0; ends.iter_mut().fold(0, |start, end| start + std::mem::replace(end, start))];
        for (earlier, waiting) in pairs() {
            later[ends[earlier + 1]] = waiting as u32;
            ends[earlier + 1] += 1;
        }
        Self { ends, later }
    }

    fn after(&self, turn: usize) -> &[u32] {
        &self.later[self.ends[turn]..self.ends[turn + 1]]
    }

    /// List scheduling: in each round, `workers` take the earliest tiles that are ready.
    /// Tiles run within `window` blocks of the oldest unfinished one.
    fn overlap(&self, tasks: &[Task], workers: usize, window: usize, blocks: Turns) -> Vec<Task> {
        let mut awaited = vec![0u32; tasks.len()];
        self.later.iter().for_each(|&turn| awaited[turn as usize] += 1);
        let mut ready: BinaryHeap<_> = (0..tasks.len()).filter(|&turn| awaited[turn] == 0).map(Reverse).collect();
        let mut after = vec![0; tasks.len()];
        let mut ordered = Vec::with_capacity(tasks.len());
        let mut round = Vec::new();
        // The oldest unfinished tile waits for none, so it heads the heap.
        while let Some(&Reverse(oldest)) = ready.peek() {
            let horizon = blocks.of(tasks[oldest].block) + window;
            while round.len() < workers
                && ready.peek().is_some_and(|&Reverse(turn)| blocks.of(tasks[turn].block) < horizon)
            {
                round.extend(ready.pop());
            }
            for Reverse(turn) in round.drain(..) {
                ordered.push(Task { after: after[turn], ..tasks[turn].clone() });
                for later in self.after(turn).iter().map(|&later| later as usize) {
                    after[later] = ordered.len() as u32;
                    awaited[later] -= 1;
                    if awaited[later] == 0 {
                        ready.push(Reverse(later));
                    }
                }
            }
        }
        ordered
    }
}

/// Puts in a load for each block, which waits until the block `room.blocks` before it is done with.
fn with_loads(tasks: &[Task], room: Room, blocks: Turns) -> Vec<Task> {
    let mut all = Vec::with_capacity(tasks.len() + blocks.count);
    // The length of the new list at each length of the old, and at each block's last task.
    let mut lengths = vec![0];
    let mut done_with = vec![0; blocks.count];
    let mut loaded = 0;
    for task in tasks {
        let turn = blocks.of(task.block);
        while loaded < blocks.count.min(turn + 1 + room.ahead) {
            let after = loaded.checked_sub(room.blocks).map_or(0, |evicted| done_with[evicted]);
            all.push(Task { after, block: blocks.of(loaded as u32) as u32, tiles: 0..0 });
            loaded += 1;
        }
        all.push(Task { after: lengths[task.after as usize], ..task.clone() });
        lengths.push(all.len() as u32);
        done_with[turn] = all.len() as u32;
    }
    all
}

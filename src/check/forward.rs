//! Operators at one start, by forward analyses. Those that can share a solution are solved together.

use super::checker::{Checker, Start};
use super::interval::ANYTHING;
use super::task::{self, Bracket, Function, Paths, Quantity, Task};
use crate::analysis::{Answer, Origin, Question, Reading, Shortfall, drift};
use crate::bounds::Bounds;
use crate::engine::StateSet;
use crate::error::Result;
use crate::graph;
use crate::prism::properties::{Operator, Window};

/// What the tasks that one analysis answers have in common.
#[derive(PartialEq)]
enum Batch {
    LongRun,
    Timed(Reading),
    /// Questions about the time until this set is left.
    Inside(StateSet),
    Alone(Task),
    Infinite,
}

/// The values of a batch's tasks, with how they were found.
struct Solved {
    values: Vec<Bounds>,
    shortfall: Option<Shortfall>,
    method: &'static str,
}

impl From<Answer> for Solved {
    fn from(Answer { values, shortfall, method, .. }: Answer) -> Self {
        Self { values, shortfall, method }
    }
}

impl Solved {
    fn by_graph(values: Vec<Bounds>) -> Self {
        Self { values, shortfall: None, method: "graph" }
    }
}

impl Checker<'_> {
    /// Puts the numerical ones among `operators` in `from_start`.
    pub fn solve_forward(&mut self, start: Start, mut operators: Vec<usize>) -> Result<()> {
        let single;
        let origin = match start {
            Start::State(state) => {
                single = [(state, 1.0)];
                &single
            }
            Start::Spread => self.spread(),
        };
        operators.sort_unstable();
        operators.dedup();
        let mut batches: Vec<(Batch, Vec<Task>)> = Vec::new();
        let mut waiting = Vec::new();
        for operator in operators {
            let numerical = matches!(
                self.operator(operator),
                Operator::Probability(_) | Operator::LongRun(_) | Operator::Reward(..)
            );
            if !numerical || self.from_start.contains_key(&(start, operator)) {
                continue;
            }
            if let (Start::State(state), Some(values)) = (start, self.everywhere.get(&operator)) {
                self.from_start.insert((start, operator), values.at(self.engine, state)?);
            } else if let Some(tasks) = self.tasks(operator)? {
                waiting.push((operator, tasks.map(|task| Ok(enlist(&mut batches, self.batch(&task, origin)?, task)))?));
            } else {
                self.from_start.insert((start, operator), ANYTHING);
            }
        }

        // Each value is kept as soon as it is known, in case the time limit stops a later batch.
        let mut solved = Vec::new();
        for (batch, tasks) in &batches {
            solved.push(self.solve(batch, tasks, origin)?);
            for (operator, places) in &waiting {
                let (&low, &high) = match places {
                    Bracket::Exactly(only) => (only, only),
                    Bracket::Between(low, high) => (low, high),
                };
                if low.0.max(high.0) + 1 != solved.len() {
                    continue;
                }
                let [low_value, high_value] = [low, high].map(|(batch, position)| {
                    let Solved { values, shortfall, method } = &solved[batch];
                    let shortfall = shortfall.clone().filter(|_| !values[position].meets(self.goal.precision));
                    self.record(*operator, method, shortfall);
                    values[position]
                });
                let value = if low == high { low_value } else { Bounds::between(low_value.lower, high_value.upper) };
                self.from_start.insert((start, *operator), value);
            }
        }
        Ok(())
    }

    fn batch(&self, task: &Task, origin: &[(u64, f64)]) -> Result<Batch> {
        Ok(match task {
            Task::LongRun(_) => Batch::LongRun,
            Task::Timed(reading, ..) => Batch::Timed(*reading),
            Task::Total(_) => Batch::Inside(self.outside(&self.engine.state_set()?)?),
            Task::Reach(_, goal) => {
                let surely = graph::decide_until(self.engine, None, goal)?.surely;
                let is_sure = origin.iter().all(|(state, _)| surely.contains(*state));
                if is_sure { Batch::Inside(self.outside(goal)?) } else { Batch::Infinite }
            }
            Task::Path(Paths::Until { stay, goal, window, negated: false }) if *window == Window::ALWAYS => {
                let mut inside = self.copy(stay)?;
                inside.subtract(goal);
                Batch::Inside(inside)
            }
            Task::Path(_) => Batch::Alone(task.clone()),
        })
    }

    fn solve(&self, batch: &Batch, tasks: &[Task], start: &[(u64, f64)]) -> Result<Solved> {
        let (engine, origin, goal) = (self.engine, Origin::States(start), self.goal);
        let mut quantities = Vec::new();
        let positions: Vec<_> =
            tasks.iter().map(|task| quantity(task).map(|it| position(&mut quantities, it))).collect();
        let functions: Vec<_> = quantities.into_iter().map(|quantity| self.function(quantity)).collect();
        let measures: Vec<_> = functions.iter().map(Function::measure).collect();
        Ok(match (batch, &tasks[0]) {
            (Batch::LongRun, _) => drift::long_run(engine, origin, &measures, goal)?.into(),
            (Batch::Timed(reading), _) => {
                let mut times = Vec::new();
                let time = |task: &Task| if let Task::Timed(_, time, _) = task { Some(*time) } else { None };
                let moments: Vec<_> = tasks.iter().filter_map(time).map(|time| position(&mut times, time)).collect();
                let answers = drift::transient(engine, origin, &times, *reading, &measures, goal)?;
                let values = moments.iter().zip(positions.iter().flatten()).map(|(&at, &of)| answers[at].values[of]);
                let shortfall = answers.iter().find_map(|answer| answer.shortfall.clone());
                Solved { values: values.collect(), shortfall, method: answers[0].method }
            }
            (Batch::Inside(inside), _) => {
                let questions = tasks.iter().zip(positions).filter_map(|(task, position)| match task {
                    Task::Path(Paths::Until { goal, .. }) => Some(Question::Enters(goal)),
                    _ => Some(Question::Accumulates(measures[position?])),
                });
                drift::until_exit(engine, origin, inside, &questions.collect::<Vec<_>>(), goal)?.into()
            }
            (_, Task::Path(Paths::Next(target))) => Solved::by_graph(vec![super::next::from(engine, start, target)?]),
            (_, Task::Path(Paths::Until { stay, goal: target, window, negated })) => {
                drift::until(engine, origin, task::until(stay, target, *window, *negated), goal)?.into()
            }
            _ => Solved::by_graph(vec![Bounds::exact(f64::INFINITY); tasks.len()]),
        })
    }
}

fn quantity(task: &Task) -> Option<&Quantity> {
    match task {
        Task::LongRun(quantity) | Task::Timed(_, _, quantity) | Task::Reach(quantity, _) | Task::Total(quantity) => {
            Some(quantity)
        }
        Task::Path(_) => None,
    }
}

/// Adds a task to its batch, and returns the positions of both.
fn enlist(batches: &mut Vec<(Batch, Vec<Task>)>, batch: Batch, task: Task) -> (usize, usize) {
    let index = batches.iter().position(|(known, _)| *known == batch).unwrap_or_else(|| {
        batches.push((batch, Vec::new()));
        batches.len() - 1
    });
    (index, position(&mut batches[index].1, task))
}

/// Where an item is in a list, to which it is added if it is new.
fn position<T: PartialEq>(list: &mut Vec<T>, item: T) -> usize {
    list.iter().position(|known| *known == item).unwrap_or_else(|| {
        list.push(item);
        list.len() - 1
    })
}

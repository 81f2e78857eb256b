//! A front end of one's own: queues in a row, given as events over variables.

use ctmc::{Event, Expr, Factor, Model, Query, Reward, Solver, Start, Type, Variable, Vocabulary};
use std::sync::Arc;

const CAPACITY: i32 = 20;

/// Adds a job to one queue or takes one from it, where the queue allows that.
struct Change {
    queue: [usize; 1],
    by: i32,
    rate: f64,
}

impl Factor for Change {
    fn reads(&self) -> &[usize] {
        &self.queue
    }

    fn writes(&self) -> &[usize] {
        &self.queue
    }

    fn moves(&self, state: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> ctmc::Result<()> {
        let jobs = state[self.queue[0]] + self.by;
        if (0..=CAPACITY).contains(&jobs) {
            emit(self.rate, &[jobs]);
        }
        Ok(())
    }
}

/// An event fires when all its factors can, at the product of their rates.
fn event(name: &str, changes: &[(usize, i32, f64)]) -> Event {
    let factor = |&(queue, by, rate): &_| Arc::new(Change { queue: [queue], by, rate }) as Arc<dyn Factor>;
    Event { name: name.into(), guards: Vec::new(), factors: changes.iter().map(factor).collect() }
}

fn main() -> ctmc::Result<()> {
    let queue = |name: &str| Variable { name: name.into(), kind: Type::Int, range: (0, CAPACITY.into()), module: None };
    let jobs = Reward { name: "jobs".into(), state: Some(Expr::sum([0, 1].map(Expr::Field))), transition: None };
    let model = Model {
        vocabulary: Vocabulary {
            variables: vec![queue("front"), queue("back")],
            rewards: vec![jobs],
            ..Default::default()
        },
        start: Start::Distribution(vec![(vec![0, 0], 1.0)]),
        events: vec![
            event("arrive", &[(0, 1, 1.0)]),
            event("pass on", &[(0, -1, 2.0), (1, 1, 1.0)]),
            event("leave", &[(1, -1, 3.0)]),
        ],
    };

    let solver = Solver::new();
    let solution = solver.steady_state(&solver.load_model(model)?, &Query::new())?.proved()?;
    println!("{} jobs on average", solution.get("jobs").expect("every reward is reported"));
    Ok(())
}

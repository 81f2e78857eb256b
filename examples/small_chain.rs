//! Prints the microseconds that it takes to build a ten-state chain, solve it and read its distribution.

use ctmc::{Query, Solver};
use std::time::Instant;

const ROUNDS: u32 = 20;
const SOLVES: u32 = 200;

fn solve() -> ctmc::Result<Vec<f64>> {
    let solver = Solver::new();
    let from = |state| [(state, (state + 1) % 10, 1.0 + state as f64), (state, (state + 7) % 10, 0.3)];
    let chain = solver.load_transitions((0..10).flat_map(from))?;
    solver.steady_state(&chain, &Query::new().distribution(true))?.proved()?.distributions[0].to_vec()
}

fn main() -> ctmc::Result<()> {
    let mut best = f64::INFINITY;
    for _ in 0..ROUNDS {
        let started = Instant::now();
        (0..SOLVES).try_for_each(|_| solve().map(drop))?;
        best = best.min(1e6 * started.elapsed().as_secs_f64() / f64::from(SOLVES));
    }
    println!("{best:.1}");
    Ok(())
}

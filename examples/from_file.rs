//! Solves a model, net, matrix file or store, shows progress, and reads the distribution piece by piece.
//!
//!     cargo run --release --example from_file -- example:line

use ctmc::{Input, Observer, Outcome, Progress, Query, Solver};
use std::sync::Arc;
use std::time::{Duration, Instant};

struct Log;

impl Observer for Log {
    fn progress(&self, progress: &Progress<'_>) {
        if let Some(residual) = progress.residual.filter(|_| progress.passes.is_multiple_of(50)) {
            eprintln!("{}: pass {}, residual {residual:.1e}", progress.stage, progress.passes);
        }
    }

    fn notice(&self, text: &str) {
        eprintln!("{text}");
    }
}

fn main() -> ctmc::Result<()> {
    let path = std::env::args().nth(1).unwrap_or_else(|| "example:line".into());
    let deadline = Instant::now() + Duration::from_secs(60);
    let solver = Solver::new().memory(1 << 30).deadline(deadline).observer(Arc::new(Log));
    let chain = solver.load(&Input::new(path))?;

    let solution = match solver.steady_state(&chain, &Query::new().distribution(true))? {
        Outcome::Proved(solution) => solution,
        Outcome::Unproved { best, cause } => {
            eprintln!("the bounds are wider than asked: {cause}");
            best
        }
    };
    for entry in &solution.results {
        if let Some(bounds) = entry.value.number() {
            println!("{}: {bounds}", entry.name);
        }
    }
    for distribution in &solution.distributions {
        let mut first = vec![0.0; distribution.states().min(3) as usize];
        distribution.read(0, &mut first)?;
        println!("the first states have {first:?}, give or take {:.1e}", distribution.total_error());
    }
    Ok(())
}

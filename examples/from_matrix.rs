//! One queue, given as a sprs matrix and as a stream of transitions with a reward.

use ctmc::sprs::{CsMat, TriMat};
use ctmc::{Query, Solver, StateValues};

const PLACES: usize = 100;

fn transitions() -> impl Iterator<Item = (usize, usize, f64)> {
    (0..PLACES).flat_map(|jobs| [(jobs, jobs + 1, 1.0), (jobs + 1, jobs, 2.0)])
}

fn main() -> ctmc::Result<()> {
    let solver = Solver::new();

    let mut entries = TriMat::new((PLACES + 1, PLACES + 1));
    transitions().for_each(|(from, to, rate)| entries.add_triplet(from, to, rate));
    let matrix: CsMat<f64> = entries.to_csr();
    let chain = solver.load_matrix(matrix.view())?;
    let solution = solver.steady_state(&chain, &Query::new().measure("state=100"))?.proved()?;
    println!("the queue is full with probability {}", solution.get("state=100").expect("it was asked for"));

    // A builder holds no more than the memory budget allows, however many transitions come.
    let mut builder = solver.builder(None);
    transitions().try_for_each(|(from, to, rate)| builder.push(from as u64, to as u64, rate))?;
    builder.reward("jobs", StateValues::Dense((0..=PLACES).map(|jobs| jobs as f64).collect()));
    let solution = solver.transient(&builder.finish()?, &[5.0], &Query::new())?.proved()?;
    println!("at time 5 it holds {} jobs", solution.get("jobs").expect("every reward is reported"));
    Ok(())
}

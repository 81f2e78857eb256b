//! Ranks as threads of this process, and under the feature `mpi` as processes under `mpirun`.

mod analyses;
mod failures;
#[cfg(feature = "mpi")]
mod launched;
mod lumping;
mod passes;
mod stores;

use ctmc::{Input, Loopback, Ranks, Result, Solver};
use std::sync::Arc;

const GRID: &str = include_str!("grid.sm");

/// A chain of 2 (k + 1)³ states.
fn grid(k: u32) -> Input {
    Input::text("grid.sm", GRID).constant("K", k)
}

/// What `job` gives on each of so many ranks, which split every chain.
fn on_ranks<T: Send>(count: usize, job: impl Fn(&Arc<Ranks>) -> Result<T> + Sync) -> Vec<Result<T>> {
    let job = |ranks: &Arc<Ranks>| {
        ranks.split_from(1);
        job(ranks)
    };
    std::thread::scope(|scope| {
        let start = |link| scope.spawn(|| Ranks::run(Box::new(link), job));
        let threads: Vec<_> = Loopback::connect(count).into_iter().map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

#[cfg(all(feature = "cli", not(feature = "mpi")))]
#[test]
fn without_mpi_several_ranks_are_refused_once() {
    let said = ["0", "1"].map(|rank| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ctmc"));
        command.args(["solve", "example:queue"]).envs([("OMPI_COMM_WORLD_SIZE", "2"), ("OMPI_COMM_WORLD_RANK", rank)]);
        let output = command.output().unwrap();
        assert!(output.stdout.is_empty());
        (output.status.code(), String::from_utf8(output.stderr).unwrap().contains("built without MPI"))
    });
    assert_eq!(said, [(Some(2), true), (Some(0), false)]);
}

/// What `job` gives, which must be the same on all ranks.
fn agreed<T: Send + PartialEq + std::fmt::Debug>(count: usize, job: impl Fn(Solver) -> Result<T> + Sync) -> T {
    let results = on_ranks(count, |ranks| job(Solver::new().threads(1).ranks(ranks.clone())?));
    let mut results: Vec<T> = results.into_iter().map(Result::unwrap).collect();
    assert!(results.iter().all(|result| *result == results[0]), "{results:?}");
    results.remove(0)
}

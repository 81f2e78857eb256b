//! Ranks as threads of this process, and under the feature `mpi` as processes under `mpirun`.

mod analyses;
mod failures;
#[cfg(feature = "mpi")]
mod launched;
mod lumping;
mod passes;
mod resuming;
mod stores;

use ctmc::{Bounds, Communicator, Entry, Input, Loopback, Ranks, Result, Solver};
use std::sync::Arc;

const GRID: &str = include_str!("grid.sm");

/// A chain of 2 (k + 1)³ states.
fn grid(k: u32) -> Input {
    Input::text("grid.sm", GRID).constant("K", k)
}

fn assert_overlap(found: &[Entry], expected: &[Entry]) {
    assert_eq!(found.len(), expected.len());
    for (found, expected) in found.iter().zip(expected) {
        let overlap = |(a, b): (Bounds, Bounds)| a.lower <= b.upper && b.lower <= a.upper;
        let numbers = found.value.number().zip(expected.value.number());
        assert!(numbers.map_or(found.value == expected.value, overlap), "{found:?} against {expected:?}");
    }
}

/// What `job` gives on each of so many ranks, which split every chain.
fn on_ranks<T: Send>(count: usize, job: impl Fn(&Arc<Ranks>) -> Result<T> + Sync) -> Vec<Result<T>> {
    on_links(Loopback::connect(count), job)
}

fn on_links<T: Send>(
    links: Vec<impl Communicator + 'static>,
    job: impl Fn(&Arc<Ranks>) -> Result<T> + Sync,
) -> Vec<Result<T>> {
    let job = |ranks: &Arc<Ranks>| {
        ranks.split_from(1);
        job(ranks)
    };
    std::thread::scope(|scope| {
        let start = |link| scope.spawn(|| Ranks::run(Box::new(link), job));
        let threads: Vec<_> = links.into_iter().map(start).collect();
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

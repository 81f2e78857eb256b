//! A job that has lost a rank goes on from its checkpoint.

use crate::{assert_overlap, grid, on_ranks};
use ctmc::context::{Checkpoint, Context};
use ctmc::engine::Engine;
use ctmc::store::Matrix;
use ctmc::{Observer, Progress, Query, Result, Solution, Solver};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

/// Takes a rank's folder away at the third report of a stage, so that only the other ranks finish the next save.
struct Outage {
    folder: PathBuf,
    stage: &'static str,
    reports: AtomicU32,
}

impl Observer for Outage {
    fn progress(&self, progress: &Progress<'_>) {
        if progress.stage == self.stage && progress.residual.is_some() && self.reports.fetch_add(1, Relaxed) == 2 {
            std::fs::rename(&self.folder, self.folder.with_extension("away")).unwrap();
        }
    }
}

fn steady_state(folder: &Path, outage: Option<&'static str>) -> Vec<Result<Solution>> {
    on_ranks(3, |ranks| {
        let mut solver = Solver::new().threads(1);
        if let Some(stage) = outage.filter(|_| ranks.rank() == 1) {
            solver = solver.observer(Arc::new(Outage { folder: folder.join("rank-1-of-3"), stage, reports: 0.into() }));
        }
        let solver = solver.ranks(ranks.clone())?.checkpoint(folder, "a test", Some(Duration::ZERO))?;
        solver.steady_state(&solver.load(&grid(22))?, &Query::new())?.proved()
    })
}

#[test]
fn a_steady_state_resumes_in_the_solve_and_in_the_proof() {
    let solver = Solver::new().threads(1);
    let whole = solver.steady_state(&solver.load(&grid(22)).unwrap(), &Query::new()).unwrap().proved().unwrap();
    let passes = ["solving", "proving"].map(|stage| {
        let folder = tempfile::tempdir().unwrap();
        for outcome in steady_state(folder.path(), Some(stage)) {
            let failure = outcome.expect_err("the save fails").to_string();
            assert!(failure.starts_with("rank 1 on "), "{failure}");
        }
        std::fs::rename(folder.path().join("rank-1-of-3.away"), folder.path().join("rank-1-of-3")).unwrap();
        let resumed = steady_state(folder.path(), None).remove(0).unwrap();
        assert_overlap(&resumed.results, &whole.results);
        resumed.stats.passes
    });
    assert!(2 * passes[1] < passes[0].min(whole.stats.passes), "{passes:?} against {}", whole.stats.passes);
}

#[test]
fn ranks_resume_from_the_last_save_that_all_finished() {
    let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let ring: Vec<_> = (0..5000).map(|state| (state, (state + 1) % 5000, 1.0)).collect();
    let run = |rounds: &[u32]| {
        let outcomes = on_ranks(2, |ranks| {
            let checkpoint = Some(Checkpoint::open(folders[ranks.rank()].path(), "a test", None)?.into());
            let context = Context { ranks: Some(ranks.clone()), checkpoint, ..Context::default() };
            let engine = Engine::new(&context, Matrix::from_triples(&context, 5000, &ring)?.into())?;
            let (mut x, record) = (engine.vector()?, engine.resumable(|| "a loop"));
            let restored = (record.restore::<u32>(&mut [&mut x])?, engine.get(&x, 0)?, engine.get(&x, 4999)?);
            for &round in rounds {
                engine.write(&mut x, 0, &[round.into(); 5000])?;
                record.save(&round, &[&x])?;
            }
            Ok(restored)
        });
        outcomes.into_iter().map(Result::unwrap).collect::<Vec<_>>()
    };
    let files = |rank: usize| folders[rank].path().read_dir().unwrap().map(|entry| entry.unwrap().path());
    assert_eq!(run(&[1, 2]), [(None, 0.0, 0.0); 2]);
    let before = [0, 1].map(|rank| files(rank).map(|path| (std::fs::read(&path).unwrap(), path)).collect::<Vec<_>>());
    assert_eq!(run(&[3]), [(Some(2), 2.0, 2.0); 2]);
    // As if rank 1 had died before its third save: only rank 0's vector is new, and not its small record.
    let undone = before[0].iter().filter(|(bytes, _)| bytes.len() < 100).chain(&before[1]);
    undone.for_each(|(bytes, path)| std::fs::write(path, bytes).unwrap());
    assert_eq!(run(&[]), [(Some(2), 2.0, 2.0); 2]);
}

//! Fragments, their manifest, and what is made of them.

use crate::{agreed, grid, on_ranks};
use ctmc::{Input, Query, Result, Solver};
use std::path::{Path, PathBuf};

fn jobs(solver: &Solver, input: &Input) -> Result<f64> {
    Ok(solver.transient(&solver.load(input)?, &[30.0], &Query::new())?.proved()?.get("jobs").unwrap().value)
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn any_number_of_ranks_can_use_what_any_other_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grid.ctmc");
    let expected = jobs(&Solver::new(), &grid(20)).unwrap();
    for writers in [3, 2, 1] {
        agreed(writers, |solver| solver.save(&solver.load(&grid(20))?, &path));
        let fragments = if writers == 1 { 0 } else { writers };
        assert_eq!(files(folder.path()).len(), 1 + fragments, "those of the replaced store are gone");
        let found = [1, 2, 3, 5].map(|readers| agreed(readers, |solver| jobs(&solver, &Input::new(&path))));
        assert!(found.iter().all(|found| (found / expected - 1.0).abs() < 2e-6), "{found:?} against {expected}");
    }
}

#[test]
fn no_folder_need_be_shared() {
    let folders = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let path = |rank: usize, name: &str| folders[rank].path().join(name);
    let found = on_ranks(3, |ranks| {
        let (solver, path) = (Solver::new().threads(1).ranks(ranks.clone())?, |name| path(ranks.rank(), name));
        solver.save(&solver.load(&grid(20))?, &path("grid.ctmc"))?;
        let stored = Input::new(path("grid.ctmc"));
        solver.merge(&solver.load(&stored)?, &path("whole.ctmc"))?;
        solver.export(&solver.load(&stored)?, &path("shared.mtx"))?;
        jobs(&solver, &stored)
    });
    assert_eq!(folders.each_ref().map(|folder| files(folder.path()).len()), [4, 2, 2]);
    let solver = Solver::new();
    let merged = jobs(&solver, &Input::new(path(0, "whole.ctmc"))).unwrap();
    assert!(found.into_iter().all(|found| (found.unwrap() / merged - 1.0).abs() < 2e-6));
    solver.export(&solver.load(&grid(20)).unwrap(), &path(0, "alone.mtx")).unwrap();
    assert!(std::fs::read(path(0, "alone.mtx")).unwrap() == std::fs::read(path(0, "shared.mtx")).unwrap());

    let refusal = jobs(&solver, &Input::new(path(0, "grid.ctmc"))).unwrap_err().to_string();
    assert!(refusal.contains("fragment of the store is missing") && refusal.contains("3 ranks"), "{refusal}");
}

#[test]
fn a_damaged_fragment_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("grid.ctmc");
    agreed(2, |solver| solver.save(&solver.load(&grid(20))?, &path));
    let fragment = files(folder.path()).pop().unwrap();
    let mut bytes = std::fs::read(&fragment).unwrap();
    bytes[40] ^= 1;
    for (length, cause) in [(bytes.len(), "wrong checksum"), (bytes.len() - 1, "cut short")] {
        std::fs::write(&fragment, &bytes[..length]).unwrap();
        for outcome in on_ranks(2, |ranks| jobs(&Solver::new().ranks(ranks.clone())?, &Input::new(&path))) {
            let refusal = outcome.unwrap_err().to_string();
            assert!(refusal.starts_with("rank 1 on ") && refusal.contains(cause), "{refusal}");
        }
    }
}

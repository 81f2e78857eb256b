//! Finds out whether a launcher has started several copies of the program, and makes one job of them.

use crate::Status;
use ctmc::{Ranks, Result};
use std::sync::Arc;

/// Variables with the number of ranks, and this one's: of Open MPI, of MPICH, and of a Slurm step.
const VARIABLES: [[&str; 2]; 3] = [
    ["OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_RANK"],
    ["PMI_SIZE", "PMI_RANK"],
    ["SLURM_STEP_NUM_TASKS", "SLURM_PROCID"],
];

pub type Work<'a> = &'a dyn Fn(Option<&Arc<Ranks>>) -> Result<Status>;

#[derive(Clone, Copy)]
pub struct Launch {
    pub count: usize,
    pub rank: usize,
}

impl Launch {
    pub fn of_environment() -> Self {
        let number = |name| std::env::var(name).ok()?.parse().ok();
        let launch = |[count, rank]: [&'static str; 2]| Some(Self { count: number(count)?, rank: number(rank)? });
        VARIABLES.into_iter().find_map(launch).unwrap_or(Self { count: 1, rank: 0 })
    }

    pub fn run(self, work: Work<'_>) -> Result<Status> {
        if self.count <= 1 {
            return work(None);
        }
        #[cfg(feature = "mpi")]
        return crate::mpi::run(self, work);
        #[cfg(not(feature = "mpi"))]
        Err(ctmc::Error::Usage(format!(
            "this ctmc was built without MPI, and cannot share a job among {} ranks; \
             start it once, or build it with `--features mpi`",
            self.count
        )))
    }
}

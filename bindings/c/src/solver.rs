//! Settings, progress and cancellation.

use crate::boundary::{c_string, create, free, optional_text, present, CtmcStatus};
use ctmc::{Error, Observer, Progress, Result, Solver};
use std::ffi::{c_char, c_void};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Settings. A field that is zero or NULL has its default.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct CtmcOptions {
    /// The relative error allowed in each number; for a distribution, the sum of absolute errors. Default 1e-6.
    pub precision: f64,
    /// As on the command line. Default "auto".
    pub method: *const c_char,
    /// A cap in bytes. Default: what is free.
    pub memory: u64,
    /// Default: all cores.
    pub threads: u32,
    /// The seconds that each call may take. Default: no limit.
    pub time_limit: f64,
    /// The folder for temporary files.
    pub scratch: *const c_char,
    /// Hears the stage, and how much of it is done or NaN. It is called often, on any thread.
    pub progress: Option<unsafe extern "C" fn(user: *mut c_void, stage: *const c_char, fraction: f64)>,
    /// Hears what the user should read, such as how an input was understood.
    pub notice: Option<unsafe extern "C" fn(user: *mut c_void, text: *const c_char)>,
    /// Handed to both.
    pub user: *mut c_void,
}

struct Callbacks(CtmcOptions);

// SAFETY: only the callbacks and their argument are used, and the header says that any thread may call them.
unsafe impl Send for Callbacks {}
unsafe impl Sync for Callbacks {}

impl Observer for Callbacks {
    fn progress(&self, progress: &Progress<'_>) {
        if let Some(tell) = self.0.progress {
            // SAFETY: the caller gave this function for these arguments, and the text outlives the call.
            unsafe { tell(self.0.user, c_string(progress.stage).as_ptr(), progress.fraction.unwrap_or(f64::NAN)) }
        }
    }

    fn notice(&self, text: &str) {
        if let Some(tell) = self.0.notice {
            // SAFETY: as above.
            unsafe { tell(self.0.user, c_string(text).as_ptr()) }
        }
    }
}

/// Settings, a memory budget and threads, for any number of chains.
pub struct CtmcSolver {
    solver: Solver,
    time_limit: Option<Duration>,
    cancelled: Arc<AtomicBool>,
}

/// The solver for one call, whose clock starts now.
pub unsafe fn for_call(solver: *const CtmcSolver) -> Result<Solver> {
    let CtmcSolver { solver, time_limit, .. } = present(solver.as_ref(), "the solver")?;
    let deadline = time_limit.and_then(|limit| Instant::now().checked_add(limit));
    Ok(deadline.into_iter().fold(solver.clone(), Solver::deadline))
}

/// Makes a solver. `options` may be NULL.
#[no_mangle]
pub unsafe extern "C" fn ctmc_solver_new(options: *const CtmcOptions, solver: *mut *mut CtmcSolver) -> CtmcStatus {
    create(solver, || {
        let cancelled = Arc::<AtomicBool>::default();
        let mut solver = Solver::new().cancel_flag(cancelled.clone());
        let Some(options) = options.as_ref() else { return Ok(CtmcSolver { solver, time_limit: None, cancelled }) };
        if options.precision != 0.0 {
            solver = solver.precision(options.precision);
        }
        if let Some(method) = optional_text(options.method, "the method")? {
            solver = solver.method(method.parse()?);
        }
        if options.memory != 0 {
            solver = solver.memory(options.memory);
        }
        if options.threads != 0 {
            solver = solver.threads(options.threads as usize);
        }
        if let Some(folder) = optional_text(options.scratch, "the scratch folder")? {
            solver = solver.scratch(folder);
        }
        let limit = Duration::try_from_secs_f64(options.time_limit)
            .map_err(|_| Error::Usage(format!("the time limit is {} seconds", options.time_limit)))?;
        let solver = solver.observer(Arc::new(Callbacks(*options)));
        Ok(CtmcSolver { solver, time_limit: (!limit.is_zero()).then_some(limit), cancelled })
    })
}

/// Ends the solver's running and later jobs, or with `false` lets it work again.
/// Any thread, callback or signal handler may call this.
#[no_mangle]
pub unsafe extern "C" fn ctmc_solver_cancel(solver: *const CtmcSolver, cancelled: bool) {
    if let Some(solver) = solver.as_ref() {
        solver.cancelled.store(cancelled, Ordering::Relaxed);
    }
}

#[no_mangle]
pub unsafe extern "C" fn ctmc_solver_free(solver: *mut CtmcSolver) {
    free(solver);
}

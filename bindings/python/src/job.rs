//! Runs the library without the GIL, while the calling thread listens for Ctrl-C.

use ctmc::{Error, Observer, Progress, Solver};
use pyo3::exceptions::{PyKeyboardInterrupt, PyOSError, PyRuntimeError};
use pyo3::prelude::*;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, mpsc};
use std::time::{Duration, Instant};

const BETWEEN_POLLS: Duration = Duration::from_millis(50);

pyo3::import_exception!(ctmc_solver.errors, InputError);
pyo3::import_exception!(ctmc_solver.errors, StoreError);
pyo3::import_exception!(ctmc_solver.errors, ResourceError);
pyo3::import_exception!(ctmc_solver.errors, TimeLimitError);

pub fn exception(error: Error) -> PyErr {
    let text = error.to_string();
    match error {
        Error::Input(_) | Error::Usage(_) => InputError::new_err(text),
        // With a number, Python picks the subclass, such as FileNotFoundError.
        Error::Io { path, source } => match source.raw_os_error() {
            Some(number) => PyOSError::new_err((number, source.to_string(), path.into_os_string())),
            None => PyOSError::new_err(text),
        },
        Error::Store { .. } => StoreError::new_err(text),
        Error::Resources(_) => ResourceError::new_err(text),
        Error::TimeLimit => TimeLimitError::new_err(text),
        Error::Cancelled => PyKeyboardInterrupt::new_err(text),
        _ => PyRuntimeError::new_err(text),
    }
}

/// What the job has said since the calling thread last looked.
#[derive(Default)]
struct News {
    progress: Option<(String, Option<f64>)>,
    notices: Vec<String>,
}

#[derive(Default)]
struct Mailbox(Mutex<News>);

impl Mailbox {
    fn open(&self) -> MutexGuard<'_, News> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Observer for Mailbox {
    fn progress(&self, progress: &Progress<'_>) {
        self.open().progress = Some((progress.stage.into(), progress.fraction));
    }

    fn notice(&self, text: &str) {
        self.open().notices.push(text.into());
    }
}

/// The settings of one call.
#[pyclass(frozen, module = "ctmc_solver._native")]
pub struct Job {
    solver: Solver,
    /// Whether the method is `auto`.
    pub is_automatic: bool,
    cancelled: Arc<AtomicBool>,
    mailbox: Arc<Mailbox>,
    notice: Py<PyAny>,
    progress: Option<Py<PyAny>>,
}

#[pymethods]
impl Job {
    #[new]
    #[pyo3(signature = (
        notice, *, precision=None, method=None, threads=None, memory=None, scratch=None, time_limit=None, progress=None
    ))]
    #[expect(clippy::too_many_arguments, reason = "they are Python's keywords")]
    fn new(
        notice: Py<PyAny>,
        precision: Option<f64>,
        method: Option<&str>,
        threads: Option<usize>,
        memory: Option<Bound<'_, PyAny>>,
        scratch: Option<PathBuf>,
        time_limit: Option<f64>,
        progress: Option<Py<PyAny>>,
    ) -> PyResult<Self> {
        let (cancelled, mailbox) = (Arc::<AtomicBool>::default(), Arc::<Mailbox>::default());
        let method = method.map(str::parse).transpose().map_err(exception)?;
        let memory = memory.map(|size| ctmc::parse_size(&size.to_string())).transpose().map_err(exception)?;
        let limit = time_limit.map(Duration::try_from_secs_f64).transpose();
        let limit = limit.map_err(|error| InputError::new_err(format!("the time limit is wrong: {error}")))?;

        let mut solver = Solver::new().cancel_flag(cancelled.clone()).observer(mailbox.clone());
        solver = precision.into_iter().fold(solver, Solver::precision);
        solver = method.into_iter().fold(solver, Solver::method);
        solver = threads.into_iter().fold(solver, Solver::threads);
        solver = memory.into_iter().fold(solver, Solver::memory);
        solver = scratch.into_iter().fold(solver, Solver::scratch);
        solver = limit.and_then(|limit| Instant::now().checked_add(limit)).into_iter().fold(solver, Solver::deadline);
        let is_automatic = method.unwrap_or_default() == ctmc::Method::Auto;
        Ok(Self { solver, is_automatic, cancelled, mailbox, notice, progress })
    }
}

impl Job {
    /// For work that is over before anyone could interrupt it.
    pub fn run_briefly<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&Solver) -> ctmc::Result<T> + Send,
    ) -> PyResult<T> {
        let result = py.detach(|| work(&self.solver));
        self.poll(py)?;
        result.map_err(exception)
    }

    /// Python hears signals only on its main thread, so the work goes to another.
    pub fn run<T: Send>(&self, py: Python<'_>, work: impl FnOnce(&Solver) -> ctmc::Result<T> + Send) -> PyResult<T> {
        let result = py.detach(|| {
            std::thread::scope(|scope| {
                let (sender, finished) = mpsc::sync_channel(1);
                let worker = std::thread::Builder::new().stack_size(8 << 20);
                worker.spawn_scoped(scope, move || drop(sender.send(work(&self.solver))))?;
                loop {
                    match finished.recv_timeout(BETWEEN_POLLS) {
                        Ok(result) => return Ok(result),
                        Err(mpsc::RecvTimeoutError::Disconnected) => return Err(PyRuntimeError::new_err("panic")),
                        Err(mpsc::RecvTimeoutError::Timeout) => Python::attach(|py| self.poll(py))
                            .inspect_err(|_| self.cancelled.store(true, Ordering::Relaxed))?,
                    }
                }
            })
        })?;
        self.poll(py)?;
        result.map_err(exception)
    }

    fn poll(&self, py: Python<'_>) -> PyResult<()> {
        py.check_signals()?;
        let News { progress, notices } = std::mem::take(&mut *self.mailbox.open());
        for text in notices {
            self.notice.call1(py, (text,))?;
        }
        if let (Some(callback), Some(progress)) = (&self.progress, progress) {
            callback.call1(py, progress)?;
        }
        Ok(())
    }
}

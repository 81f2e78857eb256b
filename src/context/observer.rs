//! How a job tells its caller what it is doing.

/// Where a running job stands.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress<'a> {
    /// What is being done, such as `generating` or `proving`.
    pub stage: &'a str,
    /// An estimate, from 0 to 1, of how much of the stage is done.
    pub fraction: Option<f64>,
    /// Passes over the matrix so far.
    pub passes: u64,
    /// The iteration's residual. It shows convergence, and is no bound on the error.
    pub residual: Option<f64>,
}

/// Hears from a job, on any of its threads and often, so it should return quickly.
pub trait Observer: Send + Sync {
    /// The job has advanced.
    fn progress(&self, _progress: &Progress<'_>) {}
    /// Something that the user should read, such as how an input was understood.
    fn notice(&self, _text: &str) {}
}

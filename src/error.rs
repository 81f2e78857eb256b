//! The library's one error type.

use std::path::{Path, PathBuf};

/// The result of anything in this crate that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a job failed. The text of each variant is written for the modeller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The system refused to read or write a file.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file or folder.
        path: PathBuf,
        /// What the system said.
        source: std::io::Error,
    },
    /// A model, matrix or property is wrong. The text says where and why.
    #[error("{0}")]
    Input(String),
    /// A store or checkpoint is damaged, or of an unknown version.
    #[error("{}: {cause}", path.display())]
    Store {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The options contradict each other or the input.
    #[error("{0}")]
    Usage(String),
    /// The job needs more memory or disk than it may use. The text says how much.
    #[error("{0}")]
    Resources(String),
    /// The time limit passed before there were any bounds to report.
    #[error("the time limit passed before there was a result")]
    TimeLimit,
    /// The bounds are wider than the precision allows. The text says why.
    #[error("the precision was not proved: {0}")]
    Unproved(String),
    /// The caller cancelled the job.
    #[error("cancelled")]
    Cancelled,
}

/// Names the file in an I/O error.
pub(crate) trait AtPath<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T>;
}

impl<T> AtPath<T> for std::io::Result<T> {
    fn at(self, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| Error::Io { path: path.as_ref().to_owned(), source })
    }
}

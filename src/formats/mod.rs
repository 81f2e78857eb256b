//! Matrix files in and out.

mod cell;
mod extras;
mod npy;
mod options;
mod order;
mod packed;
mod read;
mod tabulated;
mod write;

pub use cell::{csv_cell, spreadsheet_text};
pub use npy::npy_header;
pub use options::{ImportOptions, InitialChoice, StateValues};
pub use order::{Positions, Valuations, stretches};
pub use read::{Importer, read};
pub use tabulated::tabulated;
pub use write::{Output, check_writable, write};

use std::path::{Path, PathBuf};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Format {
    Aut,
    Csv,
    Drn,
    MatrixMarket,
    Npy,
    Npz,
    Tra,
    Tsv,
    Umb,
}

const EXTENSIONS: [(&str, Format); 10] = [
    ("tra", Format::Tra),
    ("umb", Format::Umb),
    ("drn", Format::Drn),
    ("mtx", Format::MatrixMarket),
    ("mm", Format::MatrixMarket),
    ("npz", Format::Npz),
    ("npy", Format::Npy),
    ("csv", Format::Csv),
    ("tsv", Format::Tsv),
    ("aut", Format::Aut),
];

fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found.eq_ignore_ascii_case(extension))
}

fn without_gz(path: &Path) -> PathBuf {
    if has_extension(path, "gz") { path.with_extension("") } else { path.to_owned() }
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        let path = without_gz(path);
        EXTENSIONS.into_iter().find(|(extension, _)| has_extension(&path, extension)).map(|(_, format)| format)
    }
}

/// Whether the extension, before any `.gz`, is that of a matrix format.
pub fn is_matrix_file(path: &Path) -> bool {
    Format::of(path).is_some()
}

/// The file beside a `.tra` file that has this in place of `.tra`, or of `.tra.gz`.
fn beside(path: &Path, ending: &str) -> PathBuf {
    let mut name = without_gz(path).with_extension("").into_os_string();
    name.push(ending);
    name.into()
}

/// That file, plain or gzipped, if it exists.
fn companion(path: &Path, ending: &str) -> Option<PathBuf> {
    let mut endings = [ending.to_owned(), format!("{ending}.gz")];
    endings.rotate_left(has_extension(path, "gz").into());
    endings.into_iter().map(|ending| beside(path, &ending)).find(|path| path.exists())
}

/// PRISM numbers the reward files of a chain that has several: `model1.srew`, `model2.trew`.
/// Those are another chain's if `model1.tra` exists.
fn numbered_reward_files(path: &Path, number: usize) -> [Option<PathBuf>; 2] {
    let taken = companion(path, &format!("{number}.tra")).is_some();
    ["srew", "trew"].map(|kind| companion(path, &format!("{number}.{kind}")).filter(|_| !taken))
}

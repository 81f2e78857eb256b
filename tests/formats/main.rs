//! Matrix files in and out, and the sort beneath them.

mod compressed;
mod dialects;
mod fuzz;
mod refusals;
mod round_trip;
mod sorting;

use ctmc::Result;
use ctmc::context::{Budget, Context, Observer};
use ctmc::expr::Expr;
use ctmc::formats::{self, ImportOptions};
use ctmc::states::{Evaluated, StateFunction};
use ctmc::store::{Initial, Matrix, Store};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use tempfile::TempDir;

type Rates = BTreeMap<(u64, u64), f64>;

/// The transitions by the store's own indices, self-loops included.
fn entries(matrix: &Matrix) -> Rates {
    let mut rates = Rates::new();
    let visit = matrix.for_each_tile(|tile| {
        tile.for_each_entry(|from, to, rate| *rates.entry((from, to)).or_default() += rate);
        rates.extend(tile.columns().map(|state| ((state, state), tile.self_loop(state))).filter(|it| it.1 > 0.0));
        Ok(())
    });
    visit.map(|()| rates).unwrap()
}

/// The store's index of each of the user's states.
fn order(store: &Store) -> Vec<u64> {
    let mut order = vec![0; store.matrix.states() as usize];
    store.states.in_user_order(0, &mut order).unwrap();
    order
}

fn positions(store: &Store) -> BTreeMap<u64, u64> {
    order(store).into_iter().zip(0..).collect()
}

/// The transitions as the user numbers the states.
fn rates(store: &Store) -> Rates {
    let positions = positions(store);
    entries(&store.matrix).into_iter().map(|((from, to), rate)| ((positions[&from], positions[&to]), rate)).collect()
}

fn initial(store: &Store) -> Vec<u64> {
    let indices: Vec<_> = match &store.initial {
        Initial::Distribution(chances) => chances.iter().map(|(state, _)| *state).collect(),
        Initial::Several(ranges) => ranges.iter().cloned().flatten().collect(),
    };
    let positions = positions(store);
    let mut states: Vec<_> = indices.iter().map(|index| positions[index]).collect();
    states.sort_unstable();
    states
}

/// An expression's value in each state, in the user's order.
fn values(store: &Store, expression: &Expr) -> Vec<f64> {
    let mut all = vec![0.0; store.matrix.states() as usize];
    Evaluated::new(expression, &*store.states).fill(0, &mut all).unwrap();
    order(store).into_iter().map(|index| all[index as usize]).collect()
}

fn variable(store: &Store, name: &str) -> Vec<f64> {
    values(store, &Expr::Field(store.vocabulary.variables.iter().position(|it| it.name == name).expect(name)))
}

fn label(store: &Store, name: &str) -> Vec<f64> {
    values(store, &store.vocabulary.labels.iter().find(|it| it.name == name).expect(name).holds)
}

fn reward_names(store: &Store) -> Vec<&str> {
    store.vocabulary.rewards.iter().map(|reward| &*reward.name).collect()
}

/// What each state earns by staying, and by leaving.
fn reward(store: &Store, name: &str) -> [Vec<f64>; 2] {
    let reward = store.vocabulary.rewards.iter().find(|it| it.name == name).expect(name);
    [&reward.state, &reward.transition].map(|part| values(store, part.as_ref().unwrap_or(&Expr::Constant(0.0))))
}

fn capped(mebibytes: u64) -> Context {
    Context { memory: Budget::new(mebibytes << 20), threads: Some(2), ..Context::default() }
}

#[derive(Default)]
struct Notices(Mutex<String>);

impl Observer for Notices {
    fn notice(&self, text: &str) {
        self.0.lock().unwrap().push_str(text);
    }
}

/// A folder of files to read.
struct Folder {
    place: TempDir,
    context: Context,
    notices: Arc<Notices>,
}

impl Folder {
    fn new() -> Self {
        let notices = Arc::new(Notices::default());
        Self {
            place: TempDir::new().unwrap(),
            context: Context { observer: Some(notices.clone()), ..capped(256) },
            notices,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.place.path().join(name)
    }

    fn put(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), content).unwrap();
        self.path(name)
    }

    fn open(&self, name: &str) -> Result<Store> {
        formats::read(&self.context, &self.path(name), &ImportOptions::default())
    }

    fn read(&self, name: &str, content: impl AsRef<[u8]>) -> Result<Store> {
        self.put(name, content);
        self.open(name)
    }

    fn take_notices(&self) -> String {
        std::mem::take(&mut self.notices.0.lock().unwrap())
    }
}

fn gzipped(bytes: &[u8]) -> Vec<u8> {
    let mut packed = Vec::new();
    std::io::copy(&mut flate2::read::GzEncoder::new(bytes, flate2::Compression::default()), &mut packed).unwrap();
    packed
}

fn gunzipped(bytes: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    std::io::copy(&mut flate2::read::GzDecoder::new(bytes), &mut plain).unwrap();
    plain
}

/// A `.npy` file of little-endian `i8` or `f8` values.
fn npy(element: &str, shape: &str, values: &[f64]) -> Vec<u8> {
    let header = format!("{{'descr': '<{element}', 'fortran_order': False, 'shape': ({shape}), }}\n");
    let mut bytes = [b"\x93NUMPY\x01\0", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat();
    bytes.extend(
        values.iter().flat_map(|&it| if element == "f8" { it.to_le_bytes() } else { (it as i64).to_le_bytes() }),
    );
    bytes
}

fn zipped(members: &[(&str, Vec<u8>)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
    for (name, bytes) in members {
        zip.start_file(format!("{name}.npy"), zip::write::SimpleFileOptions::default()).unwrap();
        std::io::Write::write_all(&mut zip, bytes).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

/// The members of a sparse matrix in one of SciPy's formats.
fn sparse(format: &str, side: f64, arrays: &[(&'static str, &str, &[f64])]) -> Vec<(&'static str, Vec<u8>)> {
    let mut members =
        vec![("format", [npy("S3", "", &[]), format.into()].concat()), ("shape", npy("i8", "2,", &[side; 2]))];
    members.extend(
        arrays
            .iter()
            .map(|(name, shape, values)| (*name, npy(if *name == "data" { "f8" } else { "i8" }, shape, values))),
    );
    members
}

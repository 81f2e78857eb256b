//! Faults that come in through the I/O thread's storage.

use ctmc::context::Context;
use ctmc::engine::{Engine, Sum, dot};
use ctmc::store::Store;
use ctmc::store::stream::{ALIGNMENT, Positioned, Request, Storage};
use std::fs::File;
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::Path;

#[derive(Clone, Copy, Debug)]
enum Fault {
    Interrupted,
    Unreadable,
    FlippedBit,
    EndOfFile,
}

/// Completes in any order, reads short, and has one fault, in the read that `countdown` names.
struct Unreliable {
    file: File,
    waiting: Vec<Request>,
    rng: fastrand::Rng,
    fault: Fault,
    countdown: i32,
}

impl Storage for Unreliable {
    fn submit(&mut self, request: Request) {
        self.waiting.push(request);
    }

    fn complete(&mut self) -> (Request, io::Result<usize>) {
        let mut request = self.waiting.swap_remove(self.rng.usize(..self.waiting.len()));
        let length = request.into.len().min(self.rng.usize(ALIGNMENT as usize..4 * ALIGNMENT as usize));
        let into = &mut request.buffer[request.into.start..][..length];
        let mut count = self.file.read_at(into, request.position);
        self.countdown -= 1;
        match self.fault {
            _ if self.countdown != 0 => {}
            Fault::Interrupted => count = Err(ErrorKind::Interrupted.into()),
            Fault::Unreadable => count = Err(io::Error::from_raw_os_error(libc::EIO)),
            // Only some of a read's bytes belong to its block.
            Fault::FlippedBit => into.iter_mut().for_each(|byte| *byte ^= 4),
            Fault::EndOfFile => count = Ok(0),
        }
        (request, count)
    }
}

/// A number that depends on every entry of the matrix.
fn digest(path: &Path, storage: Option<Box<dyn Storage>>) -> ctmc::Result<f64> {
    let context = Context { threads: Some(3), ..Context::default() };
    let mut engine = Engine::new(&context, Store::open(&context, path)?.matrix)?;
    storage.into_iter().for_each(|storage| engine.use_storage(storage));
    let mut x = engine.vector()?;
    engine.write(&mut x, 0, &(0..engine.states()).map(|state| (state as f64).sqrt()).collect::<Vec<_>>())?;
    engine.sweep(&Default::default(), &mut x)?;
    engine.product(&x, [], [], |flows, [], []| Ok(dot(flows.inflow, flows.exit))).map(Sum::total)
}

#[test]
fn short_reads_change_nothing_and_faults_name_the_file() {
    let (context, folder) = (Context::default(), tempfile::tempdir().unwrap());
    let path = folder.path().join("queues.ctmc");
    super::queues(&context, 45).save(&context, &path).unwrap();
    let open = || File::open(&path).unwrap();
    let expected = digest(&path, None).unwrap();
    assert_eq!(digest(&path, Some(Box::new(Positioned::new(open().into())))).unwrap(), expected);
    for countdown in [1, 2, 5, 9] {
        for fault in [Fault::Interrupted, Fault::Unreadable, Fault::FlippedBit, Fault::EndOfFile] {
            let rng = fastrand::Rng::with_seed(countdown as u64);
            let found =
                digest(&path, Some(Box::new(Unreliable { file: open(), waiting: Vec::new(), rng, fault, countdown })));
            match fault {
                Fault::Interrupted => assert_eq!(found.unwrap(), expected),
                _ => assert!(found.unwrap_err().to_string().contains("queues.ctmc"), "{fault:?}"),
            }
        }
    }
}

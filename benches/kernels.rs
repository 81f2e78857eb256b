//! Times a sweep, a uniformization step and a product beside one sprs product on the same matrix.
//!
//!     cargo bench --bench kernels -- [--stream=SIZE] [INPUT [NAME=VALUE]...]...
//!
//! An input is a model, a matrix file, or `random:STATES:DEGREE` for a chain with no structure. With
//! `--stream`, a sweep under that memory cap is timed beside direct reads of the store and a sweep in memory.

use ctmc::Compressed;
use ctmc::context::{Budget, Context};
use ctmc::engine::{Direction, Engine, Recurrence, Sweep, Vector};
use ctmc::formats::Importer;
use ctmc::prism::Constants;
use ctmc::simd::Level;
use ctmc::store::{Matrix, Store};
use std::error::Error;
use std::path::Path;
use std::time::Instant;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// The shortest of several runs, in seconds, since noise only ever adds.
fn fastest(runs: usize, mut work: impl FnMut() -> Outcome<()>) -> Outcome<f64> {
    (0..runs).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

/// The sum of `degree` random permutations, with a rate of its own for each transition.
fn random(context: &Context, states: usize, degree: usize) -> Outcome<Store> {
    let mut random = fastrand::Rng::with_seed(1);
    let (mut indices, mut targets) = (vec![0; states * degree], Vec::from_iter(0..states as u32));
    for place in 0..degree {
        random.shuffle(&mut targets);
        indices[place..].iter_mut().step_by(degree).zip(&targets).for_each(|(index, &target)| *index = target);
    }
    let values: Vec<f64> = indices.iter().map(|_| 0.1 + random.f64()).collect();
    let starts: Vec<usize> = (0..=states).map(|state| state * degree).collect();
    let matrix = Compressed { by_columns: false, starts: &starts, indices: &indices, values: &values };
    Ok(Importer::new(context, None).finish_with(matrix, &Default::default())?)
}

fn load(context: &Context, input: &str, constants: &Constants) -> Outcome<Store> {
    if let Some((states, degree)) = input.strip_prefix("random:").and_then(|sizes| sizes.split_once(':')) {
        return random(context, states.parse()?, degree.parse()?);
    }
    Ok(if input.ends_with(".sm") {
        ctmc::generate::store(
            context,
            &ctmc::prism::compile(context, input, &std::fs::read_to_string(input)?, constants)?,
        )?
    } else {
        ctmc::formats::read(context, input.as_ref(), &Default::default())?
    })
}

/// The product by rows of the transpose, with 32-bit indices: the fastest way that sprs has.
fn time_sprs(matrix: &Matrix) -> Outcome<f64> {
    let states = matrix.states() as usize;
    let (mut starts, mut indices, mut rates) = (vec![0; states + 1], Vec::new(), Vec::new());
    matrix.for_each_tile(|tile| {
        let mut entries = Vec::new();
        tile.for_each_entry(|from, to, rate| entries.push((to as usize, from as u32, rate)));
        entries.sort_by_key(|&(to, from, _)| (to, from));
        for same in entries.chunk_by(|a, b| (a.0, a.1) == (b.0, b.1)) {
            starts[same[0].0 + 1] += 1;
            indices.push(same[0].1);
            rates.push(same.iter().map(|entry| entry.2).sum::<f64>());
        }
        Ok(())
    })?;
    (0..states).for_each(|state| starts[state + 1] += starts[state]);
    let transpose = sprs::CsMatI::<f64, u32>::new((states, states), starts, indices, rates);
    let (x, mut y) = (vec![1.0; states], vec![0.0; states]);
    fastest(5, || {
        sprs::prod::mul_acc_mat_vec_csr(transpose.view(), &x[..], std::hint::black_box(&mut y[..]));
        Ok(())
    })
}

fn ones(engine: &Engine) -> Outcome<Vector> {
    let mut x = engine.vector()?;
    engine.zip([&mut x], [], |_, [x], []| {
        x.fill(1.0);
        Ok(())
    })?;
    Ok(x)
}

/// A sweep forward, a sweep backward, a step, and a product.
fn time_kernels(engine: &Engine) -> Outcome<[f64; 4]> {
    let mut x = ones(engine)?;
    let mut sweep = |direction| fastest(12, || Ok(engine.sweep(&Sweep { direction, ..Sweep::default() }, &mut x)?));
    let (forward, backward) = (sweep(Direction::Forward)?, sweep(Direction::Backward)?);
    let rate = engine.matrix().largest_exit_rate();
    let mut iterates = engine.iterates(ones(engine)?, engine.shortcuts()?)?;
    let step = fastest(12, || Ok(engine.recur(&Recurrence::plain(rate), &mut iterates, Vec::new(), &[]).map(drop)?))?;
    let mut y = engine.vector()?;
    let product = fastest(12, || {
        Ok(engine.product(&x, [&mut y], [], |flows, [y], []| {
            y.copy_from_slice(flows.inflow);
            Ok(())
        })?)
    })?;
    Ok([forward, backward, step, product])
}

/// Reads all of a file past the page cache, in large pieces on two threads, into small or `huge` pages.
#[cfg(target_os = "linux")]
fn read_directly(path: &Path, huge: bool) -> Outcome<()> {
    use std::os::unix::fs::{FileExt, OpenOptionsExt};
    const PIECE: u64 = 8 << 20;
    let file = std::fs::File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?;
    let read = |first: u64| {
        let mut buffer =
            if huge { ctmc::store::stream::new_buffer(PIECE)? } else { memmap2::MmapMut::map_anon(PIECE as usize)? };
        (first..file.metadata()?.len())
            .step_by(2 * PIECE as usize)
            .try_for_each(|at| file.read_at(&mut buffer[..PIECE as usize], at).map(drop))
    };
    let (even, odd) = rayon::join(|| read(0), || read(PIECE));
    Ok(even.and(odd)?)
}

#[cfg(not(target_os = "linux"))]
fn read_directly(_: &Path, _: bool) -> Outcome<()> {
    Err("direct reads need Linux".into())
}

/// The measurements take turns, since a disk's speed drifts.
fn time_streaming(context: &Context, store: Store, cap: u64) -> Outcome<()> {
    let folder = tempfile::tempdir_in(context.scratch_folder())?;
    let (path, capped) = (folder.path().join("store"), Context { memory: Budget::new(cap), ..Context::default() });
    store.save(context, &path)?;
    let engines = [Engine::new(context, store.matrix)?, Engine::new(&capped, Store::open(&capped, &path)?.matrix)?];
    let (mut vectors, mut best) = ([ones(&engines[0])?, ones(&engines[1])?], [f64::INFINITY; 4]);
    for _ in 0..5 {
        for ((engine, x), best) in engines.iter().zip(&mut vectors).zip(&mut best) {
            *best = best.min(fastest(1, || Ok(engine.sweep(&Sweep::default(), x)?))?);
        }
        for (huge, best) in [false, true].into_iter().zip(&mut best[2..]) {
            *best = best.min(fastest(1, || read_directly(&path, huge))?);
        }
    }
    let ([memory, streamed, small, huge], megabytes) = (best, path.metadata()?.len() >> 20);
    println!("  a sweep takes {memory:.3} s in memory, and {streamed:.3} s streamed from {megabytes} MiB");
    for (pages, read) in [("small", small), ("huge", huge)] {
        let ratio = streamed / memory.max(read);
        println!(
            "  reading into {pages} pages takes {read:.3} s, and streaming {ratio:.2} times the longer of the two"
        );
    }
    Ok(())
}

fn run(input: &str, constants: &Constants, cap: Option<u64>) -> Outcome<()> {
    let context = Context::default();
    let start = Instant::now();
    let store = load(&context, input, constants)?;
    let (matrix, built) = (store.matrix.clone(), start.elapsed().as_secs_f64());
    let each = |amount: f64| amount / matrix.transitions() as f64;
    println!(
        "{input}: {} states, {} transitions, built in {built:.3} s; {:.3} bytes each stored, {:.3} in memory",
        matrix.states(),
        matrix.transitions(),
        each(matrix.stored_bytes()? as f64),
        each(matrix.unpacked_bytes() as f64)
    );
    if let Some(cap) = cap {
        return time_streaming(&context, store, cap);
    }
    let peer = time_sprs(&matrix)?;
    println!(
        "  ns per transition (times as fast as sprs, at {:.3}): forward, backward, step, product",
        each(peer * 1e9)
    );
    let all = context.thread_count();
    let settings = Level::available().map(|level| (level, all)).chain([(Level::widest(), 1)]);
    for (level, threads) in settings {
        let mut engine = Engine::new(&Context { threads: Some(threads), ..Context::default() }, matrix.clone())?;
        engine.use_level(level);
        let figures = time_kernels(&engine)?.map(|time| format!("{:.3} ({:4.1})", each(time * 1e9), peer / time));
        println!("  {:8} on {threads}: {}", format!("{level:?}").split('(').next().unwrap_or(""), figures.join("  "));
    }
    Ok(())
}

fn main() -> Outcome<()> {
    let mut cases: Vec<(String, Constants)> = Vec::new();
    for word in std::env::args().skip(1).filter(|word| !word.starts_with("--")) {
        match (word.split_once('='), cases.last_mut()) {
            (Some((name, value)), Some((_, constants))) => constants.set(name, value),
            _ => cases.push((word, Constants::new())),
        }
    }
    if cases.is_empty() {
        return Err("name a model and its constants, or a matrix file".into());
    }
    let cap = std::env::args().find_map(|word| word.strip_prefix("--stream=").map(ctmc::parse_size)).transpose()?;
    cases.iter().try_for_each(|(input, constants)| run(input, constants, cap))
}

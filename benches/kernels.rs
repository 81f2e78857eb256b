//! Times a sweep and a uniformization step beside one sprs product on the same matrix.
//!
//!     cargo bench --bench kernels -- [MODEL_OR_MATRIX [NAME=VALUE]...]...

use ctmc::context::Context;
use ctmc::engine::{Direction, Engine, Recurrence, Sweep, Vector};
use ctmc::prism::Constants;
use ctmc::simd::Level;
use ctmc::store::{Matrix, Store};
use std::error::Error;
use std::time::Instant;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// The shortest of several runs, in seconds, since noise only ever adds.
fn fastest(runs: usize, mut work: impl FnMut() -> Outcome<()>) -> Outcome<f64> {
    (0..runs).try_fold(f64::INFINITY, |best, _| {
        let start = Instant::now();
        work().map(|()| best.min(start.elapsed().as_secs_f64()))
    })
}

fn load(context: &Context, input: &str, constants: &Constants) -> Outcome<Store> {
    Ok(if input.ends_with(".sm") {
        ctmc::generate::store(context, &ctmc::prism::compile(input, &std::fs::read_to_string(input)?, constants)?)?
    } else {
        ctmc::formats::read(context, input.as_ref(), &Default::default())?
    })
}

/// The product by rows of the transpose, with 32-bit indices: the fastest way that sprs has.
fn time_sprs(matrix: &Matrix) -> Outcome<f64> {
    let states = matrix.states() as usize;
    let mut triples = sprs::TriMatI::<f64, u32>::new((states, states));
    matrix.for_each_tile(|tile| {
        tile.for_each_entry(|from, to, rate| triples.add_triplet(to as usize, from as usize, rate));
        Ok(())
    })?;
    let transpose = triples.to_csr::<u32>();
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

/// A sweep forward, a sweep backward, and a step.
fn time_kernels(engine: &Engine) -> Outcome<[f64; 3]> {
    let mut x = ones(engine)?;
    let mut sweep = |direction| fastest(12, || Ok(engine.sweep(&Sweep { direction, ..Sweep::default() }, &mut x)?));
    let (forward, backward) = (sweep(Direction::Forward)?, sweep(Direction::Backward)?);
    let rate = engine.matrix().largest_exit_rate();
    let mut iterates = engine.iterates(ones(engine)?)?;
    let step =
        fastest(12, || Ok(engine.recur::<()>(&Recurrence::plain(rate), &mut iterates, Vec::new(), None).map(drop)?))?;
    Ok([forward, backward, step])
}

fn run(input: &str, constants: &Constants) -> Outcome<()> {
    let context = Context::default();
    let start = Instant::now();
    let matrix = load(&context, input, constants)?.matrix;
    let built = start.elapsed().as_secs_f64();
    let each = |amount: f64| amount / matrix.transitions() as f64;
    println!(
        "{input}: {} states, {} transitions, built in {built:.3} s; {:.3} bytes each on disk, {:.3} in memory",
        matrix.states(),
        matrix.transitions(),
        each(matrix.stored_bytes()? as f64),
        each(matrix.unpacked_bytes() as f64)
    );
    let peer = time_sprs(&matrix)?;
    println!("  ns per transition (times as fast as sprs, at {:.3}): forward, backward, step", each(peer * 1e9));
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
    cases.iter().try_for_each(|(input, constants)| run(input, constants))
}

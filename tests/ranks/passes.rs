//! Passes over a split matrix give what one process gives, bit for bit.

use crate::{GRID, on_links, on_ranks};
use ctmc::context::{Budget, Context};
use ctmc::engine::{Direction, Engine, Sweep, Vector};
use ctmc::store::Matrix;
use ctmc::{Buffers, Communicator, Loopback, Ranks, Result, SharedMemory, generate, prism, rows};
use std::cell::Cell;
use std::ops::Range;
use std::sync::Arc;

type Make<'a> = &'a (dyn Fn(&Context) -> Result<Arc<Matrix>> + Sync);

fn grid(context: &Context, k: &str) -> Result<Arc<Matrix>> {
    Ok(generate::store(context, &prism::compile(context, "grid.sm", GRID, &[("K", k)].into_iter().collect())?)?.matrix)
}

fn tangle(context: &Context) -> Result<Arc<Matrix>> {
    let mut random = fastrand::Rng::with_seed(7);
    let triples: Vec<_> = (0..40_000).map(|entry| (entry % 9000, random.u64(0..9000), 0.5 + random.f64())).collect();
    Ok(Matrix::from_triples(context, 9000, &triples)?.into())
}

/// The vectors that sweeps, a product and a visit leave, and the order of the tiles in a scan.
fn course(context: &Context, make: Make<'_>, on_disk: bool) -> Result<Vec<Vec<f64>>> {
    let engine = Engine::new(context, make(context)?)?;
    let vector = || if on_disk { engine.vector_on_disk() } else { engine.vector() };
    let whole = |vector: &Vector| {
        let mut values = vec![0.0; engine.states() as usize];
        engine.read(vector, 0, &mut values).map(|()| values)
    };
    let (mut x, mut y, mut seen) = (vector()?, vector()?, Vec::new());
    // What a failed iteration leaves in the ghosts must not spoil the next.
    engine.zip([&mut x], [], |_, [x], []| {
        x.fill(f64::NAN);
        Ok(())
    })?;
    engine.product(&x, [], [], |_, [], []| Ok(()))?;
    let start: Vec<f64> = (0..engine.states()).map(|state| 1.0 + (state % 17) as f64).collect();
    engine.write(&mut x, 0, &start)?;
    for direction in [Direction::Forward, Direction::Forward, Direction::Backward, Direction::Forward] {
        engine.sweep(&Sweep { direction, ..Sweep::default() }, &mut x)?;
        seen.push(whole(&x)?);
    }
    let middle = engine.states() / 3..engine.states() / 2;
    for direction in [Direction::Backward, Direction::Forward] {
        let wanted = |states: Range<u64>| states.start < middle.end && middle.start < states.end;
        engine.sweep_where(&Sweep { direction, ..Sweep::default() }, &mut x, &wanted)?;
        seen.push(whole(&x)?);
    }
    engine.product(&x, [&mut y], [], |flows, [y], []| {
        y.copy_from_slice(flows.inflow);
        Ok(())
    })?;
    seen.push(whole(&y)?);
    let mut z = vector()?;
    engine.visit([&x, &y], [&mut z], |tile, [x, y], [z]| {
        let first = tile.columns().start;
        tile.for_each_entry(|from, to, rate| z[(to - first) as usize] += rate * (x.at(from) - y.at(from)));
        Ok(())
    })?;
    seen.push(whole(&z)?);
    let mut firsts = Vec::new();
    engine.scan(Direction::Backward, |tile| {
        firsts.push(tile.columns().start as f64);
        Ok(())
    })?;
    seen.push(firsts);
    Ok(seen)
}

/// A rank that shares only the memory that it is given. With none, it is on a machine of its own.
struct Distant(Loopback, Cell<Option<SharedMemory>>);

impl Communicator for Distant {
    fn rank(&self) -> usize {
        self.0.rank()
    }

    fn count(&self) -> usize {
        self.0.count()
    }

    fn send(&mut self, to: usize, message: Vec<u8>) {
        self.0.send(to, message);
    }

    fn receive(&mut self, buffers: &mut Buffers) -> Option<(usize, Vec<u8>)> {
        self.0.receive(buffers)
    }

    fn unsent(&mut self, buffers: &mut Buffers) -> usize {
        self.0.unsent(buffers)
    }

    fn shared_memory(&self) -> Option<SharedMemory> {
        self.1.take()
    }
}

fn check(make: Make<'_>, count: usize, threads: usize, on_disk: bool) {
    let expected = course(&Context { threads: Some(1), ..Context::default() }, make, on_disk).unwrap();
    let job = |ranks: &Arc<Ranks>| {
        course(&Context { threads: Some(threads), ranks: Some(ranks.clone()), ..Context::default() }, make, on_disk)
    };
    let distant: Vec<_> = Loopback::connect(count).into_iter().map(|link| Distant(link, Cell::default())).collect();
    for found in [on_ranks(count, job), on_links(distant, job)] {
        assert!(found.into_iter().all(|found| found.unwrap() == expected), "{count} ranks of {threads} threads");
    }
}

#[test]
fn a_grid_is_swept_in_its_exact_order() {
    for (count, threads) in [(2, 1), (3, 2), (7, 1)] {
        check(&|context| grid(context, "40"), count, threads, false);
    }
}

#[test]
fn a_long_grid_has_more_parcels_than_can_wait() {
    check(&|context| grid(context, "70"), 3, 1, false);
}

#[test]
fn shared_memory_outlives_the_loopbacks_that_gave_it() {
    let make: Make<'_> = &|context| grid(context, "20");
    let links = Loopback::connect(2);
    let memories: Vec<_> = Loopback::connect(2).iter().map(Loopback::shared_memory).collect();
    let links: Vec<_> = links.into_iter().zip(memories).map(|(link, memory)| Distant(link, memory.into())).collect();
    let alone = Context { threads: Some(1), ..Context::default() };
    let found = on_links(links, |ranks| {
        course(&Context { threads: Some(1), ranks: Some(ranks.clone()), ..Context::default() }, make, false)
    });
    let expected = course(&alone, make, false).unwrap();
    assert!(found.into_iter().all(|found| found.unwrap() == expected));
}

#[test]
fn vectors_may_be_on_disk() {
    check(&|context| grid(context, "20"), 3, 1, true);
}

#[test]
fn a_chain_with_no_structure_is_swept_in_its_exact_order() {
    check(&tangle, 4, 1, false);
}

#[test]
fn ranks_that_take_different_passes_are_told() {
    let outcomes = on_ranks(2, |ranks| {
        let context = Context { threads: Some(1), ranks: Some(ranks.clone()), ..Context::default() };
        let engine = Engine::new(&context, grid(&context, "20")?)?;
        let mut x = engine.vector()?;
        match ranks.rank() {
            0 => engine.sweep(&Sweep::default(), &mut x),
            _ => engine.product(&x, [], [], |_, [], []| Ok(())),
        }
    });
    assert!(outcomes.into_iter().all(|outcome| outcome.unwrap_err().to_string().contains("out of step")));
}

#[test]
fn work_that_fails_counts_no_passes() {
    let counts = on_ranks(2, |ranks| {
        let context = Context { threads: Some(1), ranks: Some(ranks.clone()), ..Context::default() };
        let engine = Engine::new(&context, grid(&context, "20")?)?;
        let mut x = engine.vector()?;
        let failed: Result<()> = engine.together(|| {
            engine.sweep_where(&Sweep::default(), &mut x, &|_| false)?;
            Err(ctmc::Error::TimeLimit)
        });
        assert!(failed.is_err());
        engine.sweep(&Sweep::default(), &mut x)?;
        Ok(engine.passes())
    });
    assert_eq!(counts.into_iter().map(Result::unwrap).collect::<Vec<_>>(), [1, 1]);
}

#[test]
fn ranks_may_own_nothing() {
    check(&|context| grid(context, "1"), 3, 1, false);
}

#[test]
fn a_transpose_has_the_same_entries() {
    let entries = |context: &Context| {
        let mut entries = Vec::new();
        rows::transpose(context, &*grid(context, "25")?)?.for_each_tile(|tile| {
            tile.for_each_entry(|from, to, rate| {
                entries.push((from, to, rate.to_bits(), tile.exit_rate(to).to_bits()))
            });
            Ok(())
        })?;
        entries.sort_unstable();
        Ok(entries)
    };
    let expected = entries(&Context::default()).unwrap();
    let found = on_ranks(3, |ranks| entries(&Context { ranks: Some(ranks.clone()), ..Context::default() }));
    assert!(found.into_iter().all(|found| found.unwrap() == expected));
}

#[test]
fn a_rank_holds_only_its_share() {
    let room = |ranks: Option<_>| {
        let context = Context { threads: Some(1), memory: Budget::new(200 << 20), ranks, ..Context::default() };
        let engine = Engine::new(&context, grid(&context, "80")?)?;
        Ok((engine.vectors_in_memory(), engine.matrix().unpacked_bytes()))
    };
    let alone = room(None).unwrap();
    for shared in on_ranks(4, |ranks| room(Some(ranks.clone()))) {
        let shared = shared.unwrap();
        assert!(shared.0 >= 2 * alone.0 && shared.1 < alone.1, "{shared:?} against {alone:?}");
    }
}

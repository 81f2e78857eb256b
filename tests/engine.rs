//! Every kernel against a few obvious loops over triples, in each instruction set, on threads,
//! and with blocks and vectors on disk.

use ctmc::context::{Budget, Context};
use ctmc::engine::{Direction, Engine, Recurrence, Source, StateSet, Sum, Sweep, Swept, Vector, sum};
use ctmc::simd::{Kernel, LANES, Level, Simd};
use ctmc::store::{ColumnReader, ColumnSource, Columns, Matrix, Run, Tiling};
use fastrand::Rng;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Arc;

type Triple = (u64, u64, f64);

struct Chain {
    tiling: Tiling,
    /// By column.
    triples: Vec<Triple>,
    exits: Vec<f64>,
}

impl Chain {
    /// Diagonals at `offsets` with gaps in them, and `scattered` entries more, in uneven tiles.
    fn random(rng: &mut Rng, states: u64, widest: u64, offsets: &[i64], scattered: u64) -> Self {
        let mut triples = Vec::new();
        for to in 0..states {
            for offset in offsets {
                if let Some(from) = to.checked_add_signed(*offset).filter(|&from| from < states && rng.u8(..8) > 0) {
                    triples.push((from, to, 0.1 * f64::from(rng.u8(1..3))));
                }
            }
        }
        triples.extend((0..scattered).map(|_| (rng.u64(..states), rng.u64(..states), rng.f64() + 0.01)));
        triples.sort_by_key(|&(_, to, _)| to);
        let cuts = std::iter::successors(Some(0), |&cut| (cut < states).then(|| states.min(cut + rng.u64(1..=widest))));
        Self::new(Tiling::new(cuts.collect()), triples)
    }

    fn new(tiling: Tiling, triples: Vec<Triple>) -> Self {
        let mut exits = vec![0.0; tiling.states() as usize];
        triples.iter().filter(|(from, to, _)| from != to).for_each(|&(from, _, rate)| exits[from as usize] += rate);
        Self { tiling, triples, exits }
    }

    fn entries_into(&self, columns: Range<u64>) -> &[Triple] {
        let at = |column| self.triples.partition_point(|&(_, to, _)| to < column);
        &self.triples[at(columns.start)..at(columns.end)]
    }

    fn inflow(&self, x: &[f64], to: usize) -> f64 {
        let entries = self.entries_into(to as u64..to as u64 + 1).iter().filter(|(from, to, _)| from != to);
        entries.map(|&(from, _, rate)| x[from as usize] * rate).sum()
    }

    fn engine(&self, context: &Context) -> Engine {
        Engine::new(context, Arc::new(Matrix::build(context, self.tiling.clone(), self).unwrap())).unwrap()
    }
}

impl ColumnSource for Chain {
    fn reader(&self) -> ctmc::Result<Box<dyn ColumnReader + '_>> {
        Ok(Box::new(self))
    }
}

impl ColumnReader for &Chain {
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> ctmc::Result<()> {
        out.runs.extend(self.entries_into(columns.clone()).iter().map(|&(row, column, rate)| Run {
            row,
            column,
            length: 1,
            rate,
        }));
        out.exits.extend(columns.map(|state| (state, 1, self.exits[state as usize])));
        Ok(())
    }
}

fn filled(engine: &Engine, on_disk: bool, values: &[f64]) -> Vector {
    let mut vector = if on_disk { engine.vector_on_disk() } else { engine.vector() }.unwrap();
    engine.write(&mut vector, 0, values).unwrap();
    vector
}

fn values(engine: &Engine, vector: &Vector) -> Vec<f64> {
    let mut values = vec![0.0; engine.states() as usize];
    engine.read(vector, 0, &mut values).unwrap();
    values
}

/// All terms are positive, so rounding adds a few ulps for each step of the longest path.
#[track_caller]
fn assert_close(engine: &Engine, found: &Vector, expected: &[f64]) {
    for (state, (found, expected)) in values(engine, found).into_iter().zip(expected).enumerate() {
        assert!((found - expected).abs() <= 1e-11 * expected, "state {state}: {found} is not {expected}");
    }
}

fn check_kernels(rng: &mut Rng, chain: &Chain, engine: &Engine, on_disk: bool) {
    let states = chain.exits.len();
    let start: Vec<f64> = (0..states).map(|_| rng.f64()).collect();
    let mut active: StateSet = engine.state_set().unwrap();
    (0..states as u64).filter(|_| rng.u8(..10) > 0).for_each(|state| active.insert(state));
    let (x, mut y) = (filled(engine, on_disk, &start), filled(engine, on_disk, &start));

    let inflows: Vec<f64> = (0..states).map(|to| chain.inflow(&start, to)).collect();
    let exits: Sum = engine
        .product(&x, [&mut y], [], |flows, [y], []| {
            y.copy_from_slice(flows.inflow);
            Ok(sum(flows.exit))
        })
        .unwrap();
    assert_close(engine, &y, &inflows);
    approx::assert_relative_eq!(exits.total(), chain.exits.iter().sum(), max_relative = 1e-10);

    let gather = engine.visit([&x], [&mut y], |tile, [x], [y]| {
        y.fill(0.0);
        tile.for_each_entry(|from, to, rate| y[(to - tile.columns().start) as usize] += rate * x.at(from));
        Ok(())
    });
    gather.unwrap();
    assert_close(engine, &y, &inflows);

    let rate = 1.0 + engine.matrix().largest_exit_rate();
    let mut first = if x.is_on_disk() { engine.vector_on_disk() } else { engine.vector() }.unwrap();
    engine.write(&mut first, 0, &start).unwrap();
    let mut iterates = engine.iterates(first, engine.shortcuts().unwrap()).unwrap();
    let recurrence = Recurrence { moving: Some(&active), ..Recurrence::plain(rate) };
    engine.recur(&recurrence, &mut iterates, Vec::new(), &[]).unwrap();
    let step =
        |j: usize| (inflows[j] + (rate - chain.exits[j]) * start[j]) / rate * f64::from(active.contains(j as u64));
    assert_close(engine, iterates.current(), &(0..states).map(step).collect::<Vec<_>>());

    let injections = [(rng.u64(..states as u64), 0.5)];
    let sweeps = [
        Sweep::default(),
        Sweep { source: Source::Flow { vector: &x, scale: 3.0 }, active: Some(&active), ..Sweep::default() },
        Sweep {
            source: Source::Level { vector: &x, floor: 0.25 },
            injections: &injections,
            relaxation: Some(0.75),
            ..Sweep::default()
        },
    ];
    for (sweep, direction) in
        sweeps.into_iter().flat_map(|sweep| [(sweep, Direction::Forward), (sweep, Direction::Backward)])
    {
        let mut expected = start.clone();
        for step in 0..states {
            let j = if direction == Direction::Forward { step } else { states - 1 - step };
            let source = match sweep.source {
                Source::None => 0.0,
                Source::Flow { scale, .. } => scale * start[j],
                Source::Level { floor, .. } => (start[j] + floor) * chain.exits[j],
            };
            let injected: f64 =
                sweep.injections.iter().filter(|(state, _)| *state == j as u64).map(|(_, flow)| flow).sum();
            let update = (chain.inflow(&expected, j) + source + injected) / chain.exits[j];
            let omega = sweep.relaxation.unwrap_or(1.0);
            let live = chain.exits[j] > 0.0 && sweep.active.is_none_or(|active| active.contains(j as u64));
            expected[j] = if live { omega * update + (1.0 - omega) * start[j] } else { 0.0 };
        }
        engine.write(&mut y, 0, &start).unwrap();
        engine.sweep(&Sweep { direction, ..sweep }, &mut y).unwrap();
        assert_close(engine, &y, &expected);

        engine.write(&mut y, 0, &start).unwrap();
        let watch = |Swept { first, before, after, input }: Swept<'_>| {
            let old = &start[first as usize..][..after.len()];
            assert_eq!((&before[..after.len()], input), (old, Some(old)));
            sum(after)
        };
        let seen = engine.sweep_watched(&Sweep { direction, ..sweep }, &mut y, &|_| true, Some(&x), watch).unwrap();
        approx::assert_relative_eq!(seen.total(), expected.iter().sum(), max_relative = 1e-10);
    }
}

#[test]
fn half_a_double_keeps_its_sign_its_exponent_and_twenty_bits() {
    struct Halved([f64; LANES]);
    impl Kernel for Halved {
        type Output = [f64; LANES];
        fn run<S: Simd>(self, simd: S) -> [f64; LANES] {
            simd.unpack(simd.widen(simd.narrow(simd.pack(self.0))))
        }
    }
    let values = [0.0, 1.0, -0.1, 1e300, -1e-300, 3.0, 1.0 / 3.0, -7.7];
    for level in Level::available() {
        assert_eq!(level.run(Halved(values)), values.map(|value| f64::from_bits(value.to_bits() >> 32 << 32)));
    }
}

#[test]
fn kernels_match_plain_loops() {
    let mut rng = Rng::with_seed(1);
    for case in 0..240 {
        let states = if case < 40 { 1 + case / 2 } else { rng.u64(20..700) };
        let offsets: Vec<i64> =
            (0..rng.usize(..7)).map(|_| if rng.bool() { rng.i64(-8..=8) } else { rng.i64(-60..60) }).collect();
        let chain = Chain::random(
            &mut rng,
            states,
            [20, 300][case as usize % 2],
            &offsets,
            [0, 5, 4 * states][case as usize % 3],
        );
        let mut engine = chain.engine(&Context::default());
        let pairs: BTreeSet<_> =
            chain.triples.iter().filter(|(from, to, _)| from != to).map(|&(from, to, _)| (from, to)).collect();
        assert_eq!(engine.matrix().transitions(), pairs.len() as u64);
        let mut diagonals = BTreeSet::new();
        let scan = engine.scan(Direction::Backward, |tile| {
            tile.for_each_diagonal(true, |row, column, lanes| {
                diagonals.extend(
                    (0..8)
                        .filter(|lane| lanes >> lane & 1 != 0)
                        .map(|lane| ((row + lane) as u64, column + lane as u64)),
                );
            });
            Ok(())
        });
        scan.unwrap();
        assert_eq!(diagonals, pairs);
        for level in Level::available() {
            engine.use_level(level);
            check_kernels(&mut rng, &chain, &engine, false);
        }
        check_kernels(&mut rng, &chain, &engine, true);
    }
}

/// A grid whose rows are three tiles each, so that threads have a wavefront to share.
fn grid(rng: &mut Rng) -> Chain {
    let (side, states) = (300, 90_000);
    let mut triples = Chain::random(rng, states, 100, &[-300, -3, -1, 1, 300, 9000], 0).triples;
    triples.retain(|&(from, to, _)| from.abs_diff(to) >= side || from / side == to / side);
    triples.iter_mut().for_each(|(.., rate)| *rate += rng.f64());
    Chain::new(Tiling::new((0..=states).step_by(100).collect()), triples)
}

#[test]
fn threads_and_streaming_change_no_bit_of_a_sweep() {
    let mut rng = Rng::with_seed(2);
    let chain = grid(&mut rng);
    let start: Vec<f64> = chain.exits.iter().map(|_| rng.f64()).collect();
    let mut results = Vec::new();
    for (threads, streamed) in [(1, false), (3, false), (1, true), (3, true)] {
        let context = Context { threads: Some(threads), memory: Budget::new(200 << 20), ..Context::default() };
        let engine = chain.engine(&context);
        assert!(engine.matrix().file().is_some());
        let mut x = filled(&engine, false, &start);
        let _rest =
            streamed.then(|| context.memory.reserve(context.memory.available() - (3 << 20), "the test").unwrap());
        check_kernels(&mut rng, &chain, &engine, streamed);
        for direction in [Direction::Forward, Direction::Backward, Direction::Forward] {
            engine.sweep(&Sweep { direction, ..Sweep::default() }, &mut x).unwrap();
        }
        assert_eq!((0..engine.matrix().blocks()).any(|block| engine.matrix().in_memory(block).is_none()), streamed);
        results.push(values(&engine, &x));
    }
    assert!(results.iter().all(|result| *result == results[0]));
}

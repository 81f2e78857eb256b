//! The engine's steps against plain loops, on grids that fill from one corner.

use crate::support::*;
use ctmc::Result;
use ctmc::context::Context;
use ctmc::engine::{Engine, Gauge, Recurrence, Vector};
use ctmc::simd::Level;
use ctmc::store::{ColumnReader, ColumnSource, Columns, Matrix, Run, Tiling};
use std::ops::Range;

const WIDTH: u64 = 331;
const STATES: usize = 40 * WIDTH as usize;

struct Listed(Rates);

impl ColumnSource for Listed {
    fn reader(&self) -> Result<Box<dyn ColumnReader + '_>> {
        Ok(Box::new(self))
    }
}

impl ColumnReader for &Listed {
    fn read(&mut self, columns: Range<u64>, out: &mut Columns) -> Result<()> {
        for &(row, column, rate) in &self.0 {
            out.runs.extend(columns.contains(&column).then_some(Run { row, column, length: 1, rate }));
            out.exits.extend(columns.contains(&row).then_some((row, 1, rate)));
        }
        Ok(())
    }
}

/// With jumps along a row that are long enough to fill it within the test.
fn grid() -> Rates {
    let moves = [(1, 1.0), (-1, 0.5), (11, 0.3), (WIDTH as i64, 0.7), (-(WIDTH as i64), 0.2)];
    let from = |state: u64| moves.map(|(step, rate)| (state, state.wrapping_add_signed(step), rate));
    let is_within = |&(from, to, _): &(u64, u64, f64)| to < STATES as u64 && (from % WIDTH).abs_diff(to % WIDTH) < 12;
    (0..STATES as u64).flat_map(from).filter(is_within).collect()
}

fn vector(engine: &Engine, values: &[f64], on_disk: bool) -> Vector {
    let mut vector = if on_disk { engine.vector_on_disk() } else { engine.vector() }.unwrap();
    engine.write(&mut vector, 0, values).unwrap();
    vector
}

/// The terms are at most about 1, and the two ways to add them differ only by rounding.
#[track_caller]
fn assert_near(found: f64, plain: f64) {
    assert!((found - plain).abs() <= 1e-12, "{found:e} against {plain:e}");
}

/// Returns the least and the last share of the states that a step worked on.
fn check_steps(level: Level, floor: f64, guarded: bool, on_disk: bool) -> [f64; 2] {
    let (rates, context) = (Listed(grid()), Context { threads: Some(2), ..Context::default() });
    let tiling = Tiling::new(vec![0, 3, 1030, 1031, 4000, 4512, 12_001, STATES as u64]);
    let mut engine = Engine::new(&context, Matrix::build(&context, tiling, &rates).unwrap().into()).unwrap();
    engine.use_level(level);
    let moves = |at: usize| !guarded || at % 97 != 50;
    let (moving, stopped, even) = (set(&engine, moves), set(&engine, |at| !moves(at)), set(&engine, |at| at % 2 == 0));
    let factors: Vec<f64> = (0..STATES).map(|at| (at % 5) as f64 - 2.0).collect();
    let (table, mut total) = (vector(&engine, &factors, on_disk), vector(&engine, &[], on_disk));
    let gauges = [Gauge::Members(&even), Gauge::Values(&table), Gauge::Entries([&stopped, &even])];
    let gauges = &gauges[..if guarded { 3 } else { 2 }];

    let (mut x, mut y, mut sum, mut exits) =
        (vec![0.0; STATES], vec![0.0; STATES], vec![0.0; STATES], vec![0.0; STATES]);
    rates.0.iter().for_each(|&(from, _, rate)| exits[from as usize] += rate);
    x[0] = 1.0;
    let mut iterates = engine.iterates(vector(&engine, &x, on_disk), engine.shortcuts().unwrap()).unwrap();
    let plain = Recurrence::plain(3.0);
    let recurrence = Recurrence { gain: 0.37, memory: 0.11, floor, moving: guarded.then_some(&moving), ..plain };
    let mut shares = [1f64; 2];
    for step in 0..120 {
        let mut inflow = vec![0.0; STATES];
        rates.0.iter().for_each(|&(from, to, rate)| inflow[to as usize] += rate * x[from as usize]);
        let whole = |at: usize| ((inflow[at] + (3.0 - exits[at]) * x[at]) * 0.37 - 0.11 * y[at]) * f64::from(moves(at));
        let next: Vec<f64> = (0..STATES).map(|at| if whole(at).abs() < floor { 0.0 } else { whole(at) }).collect();
        let sums = if step % 3 == 1 { vec![(&mut total, [0.5, 0.25, 2.0])] } else { Vec::new() };
        (0..STATES).filter(|_| step % 3 == 1).for_each(|at| sum[at] += 0.5 * y[at] + 0.25 * x[at] + 2.0 * next[at]);

        let stepped = engine.recur(&recurrence, &mut iterates, sums, gauges).unwrap();
        let over = |term: &dyn Fn(usize) -> f64| (0..STATES).map(term).sum::<f64>();
        assert_near(stepped.kept, over(&|at| next[at].abs()));
        assert_near(stepped.negligible, over(&|at| (whole(at) - next[at]).abs()));
        let readings = [
            [over(&|at| x[at] * f64::from(at % 2 == 0)), over(&|at| x[at] * f64::from(at % 2 == 1))],
            [over(&|at| x[at] * factors[at].max(0.0)), over(&|at| x[at] * (-factors[at]).max(0.0))],
            [over(&|at| inflow[at] * f64::from(!moves(at))), over(&|at| inflow[at] * f64::from(at % 2 == 0))],
        ];
        for (found, plain) in stepped.readings.iter().zip(readings) {
            assert_near(found.0.total(), plain[0]);
            assert_near(found.1.total(), plain[1]);
        }
        shares = [if step > 60 { shares[0].min(stepped.share) } else { 1.0 }, stepped.share];
        (y, x) = (x, next);
    }
    for (vector, plain) in [(iterates.current(), x), (&total, sum)] {
        let mut found = vec![0.0; STATES];
        engine.read(vector, 0, &mut found).unwrap();
        found.iter().zip(plain).for_each(|(&found, plain)| assert_near(found, plain));
    }
    shares
}

#[test]
fn steps_agree_with_plain_loops() {
    for (level, guarded) in Level::available().flat_map(|level| [(level, false), (level, true)]) {
        assert!(check_steps(level, 0.0, guarded, false)[1] >= 1.0);
        assert!(check_steps(level, 1e-5, guarded, false)[0] < 0.5);
    }
}

#[test]
fn steps_agree_on_disk_too() {
    check_steps(Level::widest(), 0.0, false, true);
    check_steps(Level::widest(), 1e-5, true, true);
}

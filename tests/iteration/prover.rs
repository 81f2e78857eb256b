//! The proof believes nothing that it is handed.

use crate::chains::*;
use ctmc::analysis::proof;
use ctmc::engine::{Engine, Vector};
use ctmc::methods::linear::{Floor, Inlet, Right, Scale, System};

const TOP: u64 = 20;

fn vector(engine: &Engine, entry: impl Fn(u64) -> f64) -> Vector {
    let mut vector = engine.vector().unwrap();
    (0..engine.states()).for_each(|state| engine.set(&mut vector, state, entry(state)).unwrap());
    vector
}

/// The proved error of each entry of `x`, with state 0 as the reference.
fn errors(engine: &Engine, x: impl Fn(u64) -> f64, w: impl Fn(u64) -> f64) -> Vec<f64> {
    errors_with(engine, x, w, None)
}

/// `errors`, with weights that follow the residual if its `unit` is given as a multiple of the mean.
fn errors_with(engine: &Engine, x: impl Fn(u64) -> f64, w: impl Fn(u64) -> f64, unit: Option<f64>) -> Vec<f64> {
    let inlets = [Inlet { state: 0, share: 1.0, class: 0 }];
    let system = System { engine, active: None, inlets: &inlets, shares: 1.0, referenced: true, restarts: false };
    let (mut levels, x, w) = (vector(engine, &x), vector(engine, &x), vector(engine, w));
    let (right, floor) = (Right::default(), Floor::flat(0.0));
    let mut defect = system.defect(&x, &right, Scale { vector: None, floor }, 0.0).unwrap();
    if let Some(unit) = unit {
        defect.size = system.envelop(&x, &right, (floor, unit * defect.mean), &mut levels).unwrap().0;
    }
    let radius = proof::radius(system, &levels, 0.0, defect, &w).unwrap();
    entries(engine, &w).iter().map(|w| if radius.is_finite() { radius * w } else { radius }).collect()
}

/// For the symmetric queue, whose solution is 1 everywhere, this gives wM = 2.
fn parabola(state: u64) -> f64 {
    (state * (2 * TOP + 1 - state)) as f64
}

#[test]
fn the_solution_passes() {
    let errors = errors(&Chain::queue(TOP, 1.0, 1.0).engine(), |_| 1.0, parabola);
    assert!(errors.iter().all(|&error| error < 1e-11), "{errors:?}");
}

#[test]
fn a_wrong_vector_gets_bounds_as_wide_as_its_error() {
    let engine = Chain::queue(TOP, 1.0, 1.0).engine();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        // The smooth part has a small residual for its size, which is what fools a residual test.
        let (size, bump) = (10_f64.powi(-random.i32(1..12)), random.u64(1..=TOP));
        let (smooth, rough) = (random.f64(), random.f64().powi(8));
        let x = |state| 1.0 + size * (smooth * parabola(state) / parabola(TOP) + rough * f64::from(state == bump));
        for (state, error) in (0..).zip(errors(&engine, x, parabola)) {
            assert!(error >= x(state) - 1.0, "state {state} of a vector that is {size} wrong");
        }
    }
}

#[test]
fn weights_that_follow_the_residual_give_narrower_bounds_that_still_hold() {
    let engine = Chain::queue(TOP, 1.0, 1.0).engine();
    // Only states 1 and 2 have a residual. The mean is 1/20 of theirs, so that u is 22 there, and at most 2 elsewhere.
    let x = |state| if state >= 2 { 1.0 + 1e-6 } else { 1.0 };
    let w = |state: u64| parabola(state) + 20.0 * (state.min(1) + state.min(2)) as f64;
    let (plain, shaped) = (errors(&engine, x, parabola), errors_with(&engine, x, w, Some(1.0)));
    assert!((0..).zip(&shaped).all(|(state, &error)| error >= x(state) - 1.0), "{shaped:?}");
    assert!(shaped[TOP as usize] < plain[TOP as usize] / 5.0, "{shaped:?} against {plain:?}");
    assert!(errors_with(&engine, x, parabola, Some(1.0))[TOP as usize] > plain[TOP as usize] / 2.0);
}

#[test]
fn a_wrong_witness_or_a_broken_vector_proves_nothing() {
    let engine = Chain::queue(TOP, 1.0, 1.0).engine();
    let unproved = |errors: Vec<f64>| errors.iter().all(|error| error.is_infinite());
    assert!(unproved(errors(&engine, |_| 1.0, |_| 0.0)));
    assert!(unproved(errors(&engine, |_| 1.0, |state| state as f64)));
    assert!(unproved(errors(&engine, |_| 1.0, |state| -parabola(state))));
    assert!(unproved(errors(&engine, |_| 1.0, |state| if state == 7 { f64::NAN } else { parabola(state) })));
    assert!(unproved(errors(&engine, |_| 0.0, parabola)));
    assert!(unproved(errors(&engine, |_| -1.0, parabola)));
    assert!(unproved(errors(&engine, |state| if state == 7 { f64::NAN } else { 1.0 }, parabola)));
}

#[test]
fn a_second_closed_class_defeats_every_witness() {
    // The vector of ones has no residual at all here, yet it is one solution among many.
    let engine = Chain::line(TOP, |level| (f64::from(level != 10), f64::from(level != 11))).engine();
    let mut random = fastrand::Rng::with_seed(2);
    for _ in 0..200 {
        let (noise, height): (Vec<f64>, _) =
            ((0..=TOP).map(|_| random.f64()).collect(), 10_f64.powi(random.i32(0..20)));
        let w = |state: u64| if state <= 10 { parabola(state) } else { height + noise[state as usize] };
        assert!(errors(&engine, |_| 1.0, w)[TOP as usize].is_infinite());
    }
}

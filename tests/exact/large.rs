//! Elimination on chains too large for fractions, whose answers are known in closed form.

use crate::chains::{Triples, engine, engine_in, entries, function_of, set_of};
use ctmc::Error;
use ctmc::analysis::{Goal, Measure, Method, Origin, Question, direct};
use ctmc::bounds::Bounds;
use ctmc::context::{Budget, Context};
use fastrand::Rng;

const FIRST: Origin<'_> = Origin::States(&[(0, 1.0)]);

fn goal(precision: f64) -> Goal {
    Goal { precision, method: Method::Direct, distribution: false }
}

/// The neighbours in a grid with these sides.
fn grid(sides: &[u64]) -> (u64, Vec<(u64, u64)>) {
    let (states, mut step, mut pairs) = (sides.iter().product(), 1, Vec::new());
    for side in sides {
        pairs.extend((0..states).filter(|state| state / step % side + 1 < *side).map(|state| (state, state + step)));
        step *= side;
    }
    (states, pairs)
}

/// A reversible chain on `pairs`, in which a state's probability is proportional to 2^−depth.
fn reversible(pairs: &[(u64, u64)], depth: &dyn Fn(u64) -> i32) -> Triples {
    let mut random = Rng::with_seed(7);
    let both_ways = |&(a, b): &(u64, u64)| {
        let rate = 0.5 + random.f64();
        [(a, b, rate), (b, a, rate * 2f64.powi(depth(b) - depth(a)))]
    };
    pairs.iter().flat_map(both_ways).collect()
}

fn check_reversible(states: u64, pairs: &[(u64, u64)], depth: &dyn Fn(u64) -> i32, smallest: f64, precision: f64) {
    let engine = engine(states, &reversible(pairs, depth));
    let found = direct::long_run_enclosure(&engine, FIRST, smallest, goal(precision), f64::INFINITY).unwrap().unwrap();
    assert_eq!(found.shortfall, None);
    let shallowest = (0..states).map(depth).min().unwrap();
    let weight = |state| match depth(state) - shallowest {
        depth @ ..1000 => Bounds::exact(2f64.powi(-depth)),
        _ => Bounds::between(0.0, 1e-301),
    };
    let total: Bounds = (0..states).map(weight).sum();
    let third = function_of(|state| f64::from(state % 3 == 0));
    let measures = [Measure { function: &third, indicator: true }];
    let mean = direct::long_run(&engine, FIRST, &measures, goal(10.0 * precision), f64::INFINITY).unwrap().unwrap();
    let truth = (0..states).step_by(3).map(weight).sum::<Bounds>() / total;
    assert!(mean.shortfall.is_none() && mean.values[0].lower <= truth.upper && truth.lower <= mean.values[0].upper);
    for ((state, lower), upper) in (0..).zip(entries(&engine, &found.lower)).zip(entries(&engine, &found.upper)) {
        let truth = weight(state) / total;
        assert!(lower <= truth.upper && truth.lower <= upper, "state {state}: {truth:?} is outside [{lower}, {upper}]");
        assert!(upper <= smallest || upper - lower <= 2.0 * precision * upper);
    }
}

#[test]
fn grids_trees_stars_and_tangles_are_all_solved() {
    let bumpy = |state: u64| (state * 7 % 5) as i32;
    for sides in [&[150, 170][..], &[12, 13, 14], &[3000, 5], &[3; 7]] {
        let (states, pairs) = grid(sides);
        check_reversible(states, &pairs, &bumpy, 0.0, 1e-7);
    }
    let tree: Vec<_> = (1..30_000).map(|state| ((state - 1) / 3, state)).collect();
    check_reversible(30_000, &tree, &bumpy, 0.0, 1e-7);
    let wheel: Vec<_> = (2..30_000).flat_map(|state| [(0, state), (state - 1, state)]).collect();
    check_reversible(30_000, &wheel, &bumpy, 0.0, 1e-7);
    let mut random = Rng::with_seed(3);
    let tangle: Vec<_> = (1..1500).flat_map(|state| [(state - 1, state), (random.u64(..state), state)]).collect();
    check_reversible(1500, &tangle, &bumpy, 0.0, 1e-7);
}

#[test]
fn bands_agree_with_the_general_elimination() {
    let (mut random, mut in_band) = (Rng::with_seed(5), 0);
    for case in 0..40 {
        let (states, down, up) = (random.u64(64..2500), random.u64(1..12), random.u64(1..12));
        // Drift takes probabilities out of the doubles' range. Some chains have transient states, or several classes.
        let (drift, scale) = (2f64.powi(random.i32(-2..3)), 2f64.powi(if case % 10 == 9 { 400 } else { 0 }));
        let mut triples = Triples::new();
        for from in 0..states {
            let far = [from.saturating_sub(random.u64(1..=down)), (from + random.u64(1..=up)).min(states - 1)];
            for to in [from.saturating_sub(1), (from + 1).min(states - 1)].into_iter().chain(far) {
                let is_cut = case % 4 == 3 && from / 50 != to / 50 && (to < from || case % 8 == 7);
                triples.push((
                    from,
                    to,
                    if is_cut { 0.0 } else { scale * (0.1 + random.f64()) * if to > from { drift } else { 1.0 } },
                ));
            }
        }
        let engine = engine(states, &triples);
        let wanted = Goal { distribution: true, ..goal(1e-8) };
        let found = direct::long_run(&engine, FIRST, &[], wanted, f64::INFINITY).unwrap().unwrap();
        in_band += u32::from(engine.passes() == 2);
        let truth = direct::long_run_enclosure(&engine, FIRST, 1e-200, goal(1e-13), f64::INFINITY).unwrap().unwrap();
        let (distribution, ends) =
            (found.distribution.unwrap(), [&truth.lower, &truth.upper].map(|end| entries(&engine, end)));
        assert!(found.shortfall.is_none() && distribution.total_error <= 1e-8);
        for ((value, lower), upper) in entries(&engine, &distribution.values).into_iter().zip(&ends[0]).zip(&ends[1]) {
            let error = distribution.total_error * upper + 1e-200;
            assert!(
                lower - error <= value && value <= upper + error,
                "case {case}: {value} is outside [{lower}, {upper}]"
            );
        }
    }
    assert!(in_band >= 25, "only {in_band} were eliminated as bands");
}

#[test]
fn refinement_gives_thirteen_digits_on_a_large_grid() {
    let (states, pairs) = grid(&[220, 220]);
    check_reversible(states, &pairs, &|state| 10 * (state / 220) as i32, 1e-200, 1e-13);
}

#[test]
fn probabilities_may_span_far_more_than_the_doubles() {
    let (states, pairs) = grid(&[120, 120]);
    // The chain starts in the least likely corner.
    check_reversible(states, &pairs, &|state| -(20 * (state / 120) as i32 + 5 * (state % 120) as i32), 1e-200, 1e-7);
    let (states, pairs) = grid(&[6001]);
    // Two wells, with a pass of 2^-3000 between them.
    check_reversible(states, &pairs, &|state| state.min(6000 - state) as i32, 1e-290, 1e-12);
    let (states, pairs) = grid(&[40, 41]);
    check_reversible(states, &pairs, &|state| 30 * (state / 40).min(40 - state / 40) as i32, 1e-290, 1e-12);
}

#[test]
fn a_fair_game_has_its_exact_odds_and_length_from_every_start() {
    const TOP: u64 = 20_000;
    let triples: Triples = (1..TOP).flat_map(|state| [(state, state - 1, 0.5), (state, state + 1, 0.5)]).collect();
    let engine = engine(TOP + 1, &triples);
    let (playing, won) =
        (set_of(&engine, |state| !(state as u64).is_multiple_of(TOP)), set_of(&engine, |state| state as u64 == TOP));
    let time = function_of(|_| 1.0);
    let odds = |state: u64| Bounds::exact(state as f64) / Bounds::exact(TOP as f64);
    let length = |state: u64| Bounds::exact((state * (TOP - state)) as f64);
    let questions = [Question::Enters(&won), Question::Accumulates(Measure { function: &time, indicator: false })];
    for (question, truth) in questions.into_iter().zip([&odds as &dyn Fn(u64) -> Bounds, &length]) {
        for precision in [1e-6, 1e-13] {
            let found = direct::until_exit_per_state(&engine, &playing, question, goal(precision), f64::INFINITY)
                .unwrap()
                .unwrap();
            assert_eq!(found.shortfall, None);
            for ((state, lower), upper) in (0..).zip(entries(&engine, &found.lower)).zip(entries(&engine, &found.upper))
            {
                assert!(lower <= truth(state).lower && truth(state).upper <= upper, "state {state}");
            }
        }
    }
}

#[test]
fn many_closed_classes_are_weighted_from_the_start() {
    const CLASSES: u64 = 1 << 14;
    let class = |index: u64| {
        [(0, 2 * index + 1, 0.3), (2 * index + 1, 2 * index + 2, 3.0), (2 * index + 2, 2 * index + 1, 1.0)]
    };
    let engine = engine(2 * CLASSES + 1, &(0..CLASSES).flat_map(class).collect::<Triples>());
    let odd = function_of(|state| (state % 2) as f64);
    let measures = [Measure { function: &odd, indicator: true }];
    let mean = direct::long_run(&engine, FIRST, &measures, goal(1e-6), f64::INFINITY).unwrap().unwrap();
    assert!(mean.shortfall.is_none() && mean.values[0].contains(0.25));
    let fates = direct::absorption(&engine, FIRST, &[], goal(1e-6), f64::INFINITY).unwrap().unwrap().fates;
    assert_eq!(fates.len() as u64, CLASSES);
    assert!(fates.iter().all(|fate| fate.states == 2 && fate.probability.contains(1.0 / CLASSES as f64)));
}

#[test]
fn the_result_does_not_depend_on_the_threads() {
    let (states, pairs) = grid(&[200, 200]);
    let triples = reversible(&pairs, &|state| (state % 3) as i32);
    let [one, three] = [1, 3].map(|threads| {
        let engine = engine_in(&Context { threads: Some(threads), ..Context::default() }, states, &triples);
        let goal = Goal { distribution: true, ..goal(1e-6) };
        let answer = direct::long_run(&engine, FIRST, &[], goal, f64::INFINITY).unwrap().unwrap();
        entries(&engine, &answer.distribution.unwrap().values)
    });
    assert!(one == three);
}

#[test]
fn a_small_budget_or_memory_is_declined() {
    let (states, pairs) = grid(&[300, 300]);
    let triples = reversible(&pairs, &|_| 0);
    assert!(direct::long_run(&engine(states, &triples), FIRST, &[], goal(1e-6), 10.0).unwrap().is_none());
    let cramped = engine_in(&Context { memory: Budget::new(30 << 20), ..Context::default() }, states, &triples);
    assert!(direct::long_run(&cramped, FIRST, &[], goal(1e-6), 1e9).unwrap().is_none());
    let refusal = direct::long_run(&cramped, FIRST, &[], goal(1e-6), f64::INFINITY).err();
    assert!(matches!(refusal, Some(Error::Resources(text)) if text.contains("--memory")));
}

#[test]
fn small_long_and_flat_chains_are_promising_and_others_are_not() {
    for (sides, promising) in
        [(&[10][..], true), (&[50_000], true), (&[250, 250], true), (&[20_000, 4], true), (&[6; 6], false)]
    {
        let (states, pairs) = grid(sides);
        let estimate = direct::estimate(&engine(states, &reversible(&pairs, &|_| 0))).unwrap();
        assert_eq!(estimate.promising, promising, "{sides:?}: {estimate:?}");
    }
    // In breadth-first order, a chain of many dimensions has only long transitions.
    let pairs: Vec<_> = (0..20_000).flat_map(|state| [1100, 1150, 1200].map(|step| (state, state + step))).collect();
    assert!(!direct::estimate(&engine(21_200, &reversible(&pairs, &|_| 0))).unwrap().promising);
}

//! Random small chains, stiff and reducible ones among them, at short and at huge times.

use crate::oracle::{Real, evolution, expectation};
use crate::support::*;
use ctmc::Bounds;
use ctmc::analysis::{Enclosure, Goal, Origin, Reading, Until, transient, transient_per_state, until, until_per_state};
use ctmc::context::Context;
use ctmc::engine::Engine;
use ctmc::methods::uniformization::{Dynamics, Leg, Start, Task, square};

const FIRST: Origin<'static> = Origin::States(&[(0, 1.0)]);
const READINGS: [Reading; 2] = [Reading::Instant, Reading::Cumulative];

/// Where stepping is quick, every other chain gets so many isolated states that it cannot be squared.
fn padded(states: usize, rates: &Rates, time: f64, seed: u64) -> Engine {
    engine(if time < 300.0 && seed.count_ones() % 2 == 1 { 2100 } else { states }, rates)
}

fn at(engine: &Engine, enclosure: &Enclosure, state: usize) -> Bounds {
    let [lower, upper] = [&enclosure.lower, &enclosure.upper].map(|end| engine.get(end, state as u64).unwrap());
    Bounds::between(lower, upper)
}

#[test]
fn measures_hold_from_one_state_and_from_all() {
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let states = random.usize(2..7);
        let rates = random_rates(&mut random, states, [1.0, 4.0, 12.0][seed as usize % 3]);
        let time = 10f64.powf(random.f64() * [4.0, 8.0, 24.0][seed as usize / 3 % 3] - 4.0);
        let precision = if seed % 4 == 0 && (time < 5.0 || (300.0..1e12).contains(&time)) { 1e-11 } else { 1e-6 };
        let values: Vec<f64> = (0..states).map(|_| f64::from(random.i32(-1..4)) * 0.7).collect();
        let (forward, truths) =
            (padded(states, &rates, time, seed), evolution(states, &rates, |_| true, &Real::of(time)));
        let (backward, last, signed) =
            (transposed(&forward), set(&forward, |at| at == states - 1), function(|at| values[at % states]));
        let measures = [label(&last), reward(&signed)];

        for (reading, truth) in READINGS.into_iter().zip(&truths) {
            let case = format!("seed {seed}, {reading:?}");
            let check = |found: [Bounds; 2], row: &[Real]| {
                assert_proved(found[0], &row[states - 1], precision, &case);
                assert_holds(found[1], &expectation(row, |at| values[at]), &case);
                assert!(
                    found[1].meets_at_scale(precision, expectation(row, |at| values[at].abs()).rounded()),
                    "{case}"
                );
            };
            let whole = Goal { distribution: true, ..goal(precision) };
            let answer = transient(&forward, FIRST, &[time], reading, &measures, whole).unwrap().remove(0);
            assert_eq!(answer.shortfall, None, "{case}");
            check([answer.values[0], answer.values[1]], &truth[0]);
            let distribution = answer.distribution.unwrap();
            let error =
                |at: usize| (&Real::of(forward.get(&distribution.values, at as u64).unwrap()) - &truth[0][at]).abs();
            assert!(
                (0..states).map(error).sum::<Real>().is_within(Bounds::between(0.0, distribution.total_error)),
                "{case}"
            );

            let each = measures
                .map(|of| transient_per_state(&forward, &backward, time, reading, of, goal(precision)).unwrap());
            for (state, row) in truth.iter().enumerate() {
                check([0, 1].map(|of| at(&backward, &each[of], state)), row);
            }
        }
    }
}

#[test]
fn until_holds_from_one_state_and_from_all() {
    for seed in 0..80 {
        let mut random = fastrand::Rng::with_seed(1000 + seed);
        let states = random.usize(3..7);
        let rates = random_rates(&mut random, states, [1.0, 8.0][seed as usize % 2]);
        let through: Vec<bool> = (0..states).map(|state| state == 0 || random.u8(..5) > 0).collect();
        let target: Vec<bool> = (0..states).map(|state| state == states - 1 || random.u8(..6) == 0).collect();
        let mut time = || 10f64.powf(random.f64() * [4.0, 12.0][seed as usize / 2 % 2] - 3.0);
        let (early, length) = (time(), time());
        let (from, to) =
            [(0.0, length), (early, early), (early, early + length), (early, f64::INFINITY)][seed as usize / 4 % 4];

        // No rate is below 1e-7, so nothing that can move is left after this long.
        let span = &Real::of(to.min(2f64.powi(130))) - &Real::of(from);
        let [first, _] = evolution(states, &rates, |at| through[at], &Real::of(from));
        let [second, _] = evolution(states, &rates, |at| through[at] && !target[at], &span);
        let hits = |start: usize| -> Real {
            let later = |at: usize| expectation(&second[at], |end| f64::from(u8::from(target[end])));
            (0..states).filter(|&at| through[at] || from == 0.0).map(|at| &first[start][at] * &later(at)).sum()
        };

        let forward = padded(states, &rates, early + length, seed);
        let backward = transposed(&forward);
        let sets = [&through, &target].map(|members| set(&forward, |at| members[at % states]));
        for negated in [false, true] {
            let case = format!("seed {seed}, from {from} to {to}, negated {negated}");
            let truth = |start| if negated { &Real::of(1.0) - &hits(start) } else { hits(start) };
            let paths = Until { through: &sets[0], target: &sets[1], from, to, negated };
            let answer = until(&forward, FIRST, paths, goal(1e-6)).unwrap();
            assert_proved(answer.values[0], &truth(0), 1e-6, &case);
            assert!(answer.shortfall.is_none() && answer.values[0].meets_as_probability(1e-6), "{case}");
            let each = until_per_state(&forward, &backward, paths, goal(1e-6)).unwrap();
            (0..states).for_each(|state| assert_proved(at(&backward, &each, state), &truth(state), 1e-6, &case));
        }
    }
}

#[test]
fn times_come_back_in_their_order_with_repeats() {
    let chain = engine(2, &vec![(0, 1, 2.0)]);
    let (times, waiting) = ([3.0, 0.0, 0.5, 3.0, 1e-300], set(&chain, |state| state == 0));
    let whole = Goal { distribution: true, ..goal(1e-6) };
    let answers = transient(&chain, FIRST, &times, Reading::Instant, &[label(&waiting)], whole).unwrap();
    for (answer, time) in answers.iter().zip(times) {
        assert_close(answer.values[0], (-2.0 * time).exp());
        let first = chain.get(&answer.distribution.as_ref().unwrap().values, 0).unwrap();
        assert!((first - (-2.0 * time).exp()).abs() < 1e-6);
    }
    assert_eq!(answers[1].values[0], Bounds::exact(1.0));
}

#[test]
fn the_graph_gives_exact_zeros_and_ones() {
    let chain = engine(3, &vec![(0, 1, 0.1), (1, 0, 0.3), (2, 0, 1.0)]);
    let (apart, rest, all) = (set(&chain, |at| at == 2), set(&chain, |at| at < 2), set(&chain, |_| true));
    let answers =
        transient(&chain, FIRST, &[7.0], Reading::Instant, &[label(&apart), label(&rest)], goal(1e-6)).unwrap();
    assert_eq!(answers[0].values, [0.0, 1.0].map(Bounds::exact));
    for (target, value) in [(&apart, 0.0), (&rest, 1.0)] {
        let paths = Until { through: &all, target, from: 1.0, to: 2.0, negated: false };
        assert_eq!(until(&chain, FIRST, paths, goal(1e-6)).unwrap().values, [Bounds::exact(value)]);
    }
}

#[test]
fn times_at_the_ends_of_the_doubles_are_answered() {
    let chain = engine(2, &vec![(0, 1, 1.0), (1, 0, 3.0)]);
    let second = set(&chain, |state| state == 1);
    let read =
        |time, reading| transient(&chain, FIRST, &[time], reading, &[label(&second)], goal(1e-6)).unwrap()[0].values[0];
    assert_close(read(1e-290, Reading::Instant), 1e-290);
    assert_close(read(1e-140, Reading::Cumulative), 0.5e-280);
    assert_close(read(1e300, Reading::Instant), 0.25);
    assert_close(read(1e300, Reading::Cumulative), 0.25e300);
    assert!(read(5e-324, Reading::Cumulative).meets(1e-6));

    let still = engine(1, &Vec::new());
    let answers = transient(&still, FIRST, &[1e300], Reading::Cumulative, &[reward(&function(|_| 2.0))], goal(1e-6));
    assert_eq!(answers.unwrap()[0].values, [Bounds::exact(2e300)]);
}

#[test]
fn bad_times_and_rewards_are_refused() {
    let chain = engine(2, &vec![(0, 1, 1.0)]);
    let refusal = |time, value: f64| {
        let answer = transient(&chain, FIRST, &[time], Reading::Instant, &[reward(&function(|_| value))], goal(1e-6));
        answer.err().unwrap().to_string()
    };
    assert!([-1.0, f64::NAN, f64::INFINITY].iter().all(|&time| refusal(time, 1.0).contains("a time must be")));
    assert!([f64::NAN, f64::INFINITY].iter().all(|&value| refusal(1.0, value).contains("not a finite number")));
}

#[test]
fn squaring_heeds_the_time_limit_before_its_first_square() {
    let matrix = ctmc::store::Matrix::from_triples(&Context::default(), 2, &[(0, 1, 1.0)]).unwrap();
    let late = Context { deadline: Some(std::time::Instant::now()), ..Context::default() };
    let chain = Engine::new(&late, matrix.into()).unwrap();
    let task = Task { dynamics: Dynamics { engine: &chain, moving: None, backward: false }, probes: &[], keep: None };
    // The step is 0.25, so this takes the series of the matrix and no square of it.
    let leg = Leg { start: Start::States(&[(0, 1.0)]), stops: &[0.3], beyond: 0.0, logged: false, tolerance: 1e-9 };
    assert!(matches!(square(&task, leg), Err(ctmc::Error::TimeLimit)));
}

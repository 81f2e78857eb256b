//! Rare states, many classes, long stays and wells.

use crate::chains::*;
use ctmc::analysis::{self, Measure, Method, Origin, Question};
use ctmc::bounds::Bounds;

/// `auto` may eliminate chains of this size, so iterations are asked for by name too.
const METHODS: [Method; 3] = [Method::Auto, Method::Bicgstab, Method::GaussSeidel];

#[test]
fn a_rare_state_and_the_complement_of_a_common_one_get_their_digits() {
    let engine = Chain::queue(50, 1.0, 8.0).with_traffic().engine();
    for method in METHODS {
        let goal = goal(method, 1e-6);
        assert_answers(&share(&engine, goal, |state| state / TRAFFIC == 50), &[geometric(50, 0.125, 50)], 1e-6);
        let common = share(&engine, goal, |state| state / TRAFFIC != 7).values[0];
        assert_proved(common.complement().widened(1e-9), geometric(50, 0.125, 7), 1.01e-6);
    }
}

#[test]
fn a_reward_whose_signs_cancel_is_precise_against_its_magnitude() {
    let engine = Chain::queue(4, 1.0, 1.0).with_traffic().engine();
    let swing = function(|state| (state / TRAFFIC) as f64 - 2.0);
    for method in METHODS {
        let answer = analysis::long_run(&engine, FIRST, &[reward(&swing)], goal(method, 1e-6)).unwrap();
        assert_eq!(answer.shortfall, None);
        assert!(answer.values[0].contains(0.0) && answer.values[0].error() <= 1.2e-6);
    }
}

#[test]
fn a_long_tail_with_no_mass_is_left_out_of_most_sweeps() {
    let [short, long] = [13, 99].map(|top| {
        let engine = Chain::queue(top, 1.0, 2.0)
            .with_traffic()
            .beside(&Chain::queue(3, 1.0, 1.0))
            .beside(&Chain::queue(3, 1.0, 1.0))
            .engine();
        let answer = share(&engine, goal(Method::Auto, 1e-9), |state| state / (16 * TRAFFIC) == 2);
        assert_answers(&answer, &[geometric(top, 0.5, 2)], 1e-9);
        assert_eq!(answer.method, "gauss-seidel");
        engine.passes()
    });
    assert!(2 * long < 3 * short, "{long} against {short}");
}

#[test]
fn a_tail_that_drains_against_the_main_flow_is_swept_both_ways() {
    // The traffic goes round forward. Each level above the first holds a millionth of the one before.
    let ring = Chain { states: 5, rates: (0..5).map(|state| (state, (state + 1) % 5, 1.0)).collect() };
    let engine = Chain::queue(400, 1e-4, 100.0).beside(&ring).beside(&ring).beside(&ring).beside(&ring).engine();
    let answer = share(&engine, goal(Method::Auto, 1e-6), |state| state % 5 == 0);
    assert_answers(&answer, &[0.2], 1e-6);
    assert_eq!(answer.method, "gauss-seidel");
    assert!(engine.passes() < 200, "{}", engine.passes());
}

#[test]
fn a_tail_that_the_solution_has_not_reached_does_not_hold_up_the_proof() {
    // Four queues in a row. The first is nearly always full, and the last two nearly always empty.
    let (places, strides) = ([17, 16, 18, 17], [272, 1, 4624, 16]);
    let stage = |queue: usize, state: u64| state / strides[queue] % places[queue];
    let mut rates = Vec::new();
    for state in 0..places.iter().product() {
        for (next, rate) in [0.154, 0.0123, 0.0121, 3.34, 0.87 * stage(3, state) as f64].into_iter().enumerate() {
            let (from, to) = (next.checked_sub(1), Some(next).filter(|&next| next < 4));
            if from.is_none_or(|from| stage(from, state) > 0) && to.is_none_or(|to| stage(to, state) + 1 < places[to]) {
                let stride = |queue: Option<usize>| queue.map_or(0, |queue| strides[queue]);
                rates.push((state, state + stride(to) - stride(from), rate));
            }
        }
    }
    let engine = Chain { states: places.iter().product(), rates }.engine();
    let answer = share(&engine, goal(Method::Auto, 1e-6), |state| stage(1, state) > 7);
    assert!(answer.shortfall.is_none() && engine.passes() < 150, "{:?} after {}", answer.values, engine.passes());
}

#[test]
fn transient_states_have_exactly_no_share() {
    let engine = Chain::line(5, |level| (1.0, f64::from(level != 3))).with_traffic().engine();
    for method in METHODS {
        assert_eq!(share(&engine, goal(method, 1e-6), |state| state / TRAFFIC < 3).values, [Bounds::exact(0.0)]);
        assert_eq!(share(&engine, goal(method, 1e-6), |state| state / TRAFFIC >= 3).values, [Bounds::exact(1.0)]);
    }
}

#[test]
fn thousands_of_classes_and_deadlocks_are_weighed_from_the_origin() {
    // State 0 leads to class k at rate k. The class has states k and k + COUNT, or only k if that is odd.
    const COUNT: u64 = 4000;
    let mut rates: Vec<_> = (1..=COUNT).map(|k| (0, k, k as f64)).collect();
    rates.extend((2..=COUNT).step_by(2).flat_map(|k| [(k, k + COUNT, 1.0), (k + COUNT, k, 3.0)]));
    let engine = Chain { states: 2 * COUNT + 1, rates }.engine();
    let total = (COUNT * (COUNT + 1) / 2) as f64;
    let even = (2..=COUNT).step_by(2).sum::<u64>() as f64 / total;
    let far = set(&engine, |state| state > COUNT);
    for method in METHODS {
        let goal = goal(method, 1e-9);
        assert_answers(&share(&engine, goal, |state| state > COUNT), &[even / 4.0], 1e-9);
        let absorption = analysis::absorption(&engine, FIRST, &[], goal).unwrap();
        assert_eq!(absorption.fates.len() as u64, COUNT);
        absorption.fates.iter().for_each(|fate| assert_proved(fate.probability, fate.leader as f64 / total, 1e-9));
        assert_proved(absorption.time, 1.0 / total, 1e-9);

        let each = analysis::long_run_per_state(&engine, Measure { function: &far, indicator: true }, goal).unwrap();
        let at =
            |state| Bounds::between(engine.get(&each.lower, state).unwrap(), engine.get(&each.upper, state).unwrap());
        assert_eq!((&each.shortfall, at(1)), (&None, Bounds::exact(0.0)));
        assert_proved(at(0), even / 4.0, 1e-9);
        assert_proved(at(2), 0.25, 1e-9);
    }
}

#[test]
fn a_stay_of_a_hundred_million_million_jumps_is_timed() {
    let (up, down) = (1.0 / 65536.0, 1.0);
    let engine = Chain::line(3, |level| if level < 3 { (up, down) } else { (0.0, 0.0) }).with_traffic().engine();
    // The time to go up from each level.
    let climbs = [0, 1, 2].map(|level| (0..=level).map(|k| (down / up).powi(k) / up).sum::<f64>());
    let (working, time) = (set(&engine, |state| state / TRAFFIC < 3), function(|_| 1.0));
    let question = Question::Accumulates(reward(&time));
    for method in METHODS {
        let origin = Origin::States(&[(5, 0.5), (2 * TRAFFIC + 100, 0.5)]);
        let answer = analysis::until_exit(&engine, origin, &working, &[question], goal(method, 1e-6)).unwrap();
        assert_answers(&answer, &[climbs[2] + 0.5 * (climbs[0] + climbs[1])], 1e-6);

        let each = analysis::until_exit_per_state(&engine, &working, question, goal(method, 1e-6)).unwrap();
        assert_eq!(each.shortfall, None, "{method:?}");
        for ((state, lower), upper) in (0..).zip(entries(&engine, &each.lower)).zip(entries(&engine, &each.upper)) {
            assert_proved(Bounds::between(lower, upper), climbs[(state / TRAFFIC) as usize..].iter().sum(), 1e-6);
        }
    }
}

#[test]
fn wells_are_found_and_weighed() {
    // Three wells, at levels 0, 24 and 48, with passes of 16^-12 between them and no small rate.
    let rates =
        |level: u64| (if level % 24 < 12 { 1.0 } else { 16.0 }, if (level + 23) % 24 < 12 { 16.0 } else { 1.0 });
    let engine = Chain::line(48, rates).with_traffic().engine();
    let mut weights = vec![1.0];
    (0..48).for_each(|level| weights.push(weights[level as usize] * rates(level).0 / rates(level + 1).1));
    let truth = weights[37..].iter().sum::<f64>() / weights.iter().sum::<f64>();
    for method in METHODS {
        assert_answers(&share(&engine, goal(method, 1e-6), |state| state / TRAFFIC > 36), &[truth], 1e-6);
    }
}

#[test]
fn each_probability_is_enclosed_down_to_the_size_asked_for() {
    let engine = Chain::queue(30, 1.0, 8.0).beside(&Chain::queue(1, 1.0, 1.0)).engine();
    let found = analysis::long_run_enclosure(&engine, FIRST, 1e-40, goal(Method::Bicgstab, 1e-6)).unwrap();
    for ((state, lower), upper) in (0..).zip(entries(&engine, &found.lower)).zip(entries(&engine, &found.upper)) {
        assert_proved(Bounds::between(lower, upper), geometric(30, 0.125, state / 2) / 2.0, 1e-6);
    }
}

//! Every method on every kind of system.

use crate::chains::*;
use ctmc::analysis::{self, Goal, Method, Question};

fn iterations() -> impl Iterator<Item = Method> {
    Method::NAMES.iter().map(|&(_, method)| method).filter(|&method| method != Method::Direct)
}

#[test]
fn every_method_proves_a_distribution_to_twelve_digits() {
    let engine = Chain::queue(9, 1.0, 2.0).with_traffic().engine();
    let truth = |state: u64| {
        let traffic: f64 = (0..5).map(|digit| geometric(2, 0.5, state / 3_u64.pow(digit) % 3)).product();
        traffic * geometric(9, 0.5, state / TRAFFIC)
    };
    for method in iterations() {
        let answer = share(&engine, Goal { distribution: true, ..goal(method, 1e-12) }, |state| state / TRAFFIC == 9);
        assert_answers(&answer, &[geometric(9, 0.5, 9)], 1e-12);
        let distribution = answer.distribution.unwrap();
        let error: f64 =
            (0..).zip(entries(&engine, &distribution.values)).map(|(state, p)| (p - truth(state)).abs()).sum();
        assert!(error <= distribution.total_error + 2e-15 && distribution.total_error <= 1e-12, "{method:?}");
    }
}

#[test]
fn every_method_settles_a_periodic_ring() {
    let rates = (0..7).map(|state| (state, (state + 1) % 7, (state + 1) as f64)).collect();
    let engine = Chain { states: 7, rates }.engine();
    let lap: f64 = (1..=7).map(|rate| 1.0 / f64::from(rate)).sum();
    for method in iterations() {
        assert_answers(&share(&engine, goal(method, 1e-6), |state| state == 0), &[1.0 / lap], 1e-6);
    }
}

#[test]
fn every_method_solves_a_fair_game_from_one_state_and_from_each() {
    let engine = Chain::line(12, |chips| if chips % 12 == 0 { (0.0, 0.0) } else { (1.0, 1.0) }).with_traffic().engine();
    let playing = set(&engine, |state| !(state / TRAFFIC).is_multiple_of(12));
    let (won, time) = (set(&engine, |state| state / TRAFFIC == 12), function(|_| 1.0));
    let questions = [Question::Enters(&won), Question::Accumulates(reward(&time))];
    let truths = |chips: u64| [chips as f64 / 12.0, (chips * (12 - chips)) as f64 / 2.0];
    for method in iterations() {
        let origin = analysis::Origin::States(&[(3 * TRAFFIC, 1.0)]);
        let answer = analysis::until_exit(&engine, origin, &playing, &questions, goal(method, 1e-6)).unwrap();
        assert_answers(&answer, &truths(3), 1e-6);
        for (index, question) in questions.into_iter().enumerate() {
            let each = analysis::until_exit_per_state(&engine, &playing, question, goal(method, 1e-6)).unwrap();
            assert_eq!(each.shortfall, None, "{method:?}");
            for ((state, lower), upper) in (0..).zip(entries(&engine, &each.lower)).zip(entries(&engine, &each.upper)) {
                assert_proved(ctmc::bounds::Bounds::between(lower, upper), truths(state / TRAFFIC)[index], 1e-6);
            }
        }
    }
}

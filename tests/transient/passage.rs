//! Passage times.

use crate::oracle::{Real, evolution};
use crate::support::*;
use ctmc::Bounds;
use ctmc::analysis::{Origin, passage};

const FIRST: Origin<'static> = Origin::States(&[(0, 1.0)]);

#[test]
fn an_exponential_time_has_its_known_quantiles() {
    for rate in [1e-14, 3.0] {
        let chain = engine(2, &vec![(0, 1, rate), (1, 0, 5.0)]);
        let levels = [1e-9, 0.5, 0.999_999];
        let found =
            passage(&chain, FIRST, &set(&chain, |at| at == 1), &[1.0 / rate, 0.0], &levels, goal(1e-6)).unwrap();
        assert_eq!(
            (found.shortfall, found.eventually, found.reached[1]),
            (None, Bounds::exact(1.0), Bounds::exact(0.0))
        );
        assert_close(found.mean, 1.0 / rate);
        assert_close(found.reached[0], 1.0 - (-1f64).exp());
        levels.iter().zip(found.quantiles).for_each(|(level, found)| assert_close(found, -(-level).ln_1p() / rate));
    }
}

#[test]
fn a_target_that_may_be_missed_has_infinite_quantiles() {
    let chain = engine(3, &vec![(0, 1, 3.0), (0, 2, 1.0)]);
    let found = passage(&chain, FIRST, &set(&chain, |at| at == 1), &[], &[0.0, 0.5, 0.9, 1.0], goal(1e-6)).unwrap();
    let infinite = Bounds::exact(f64::INFINITY);
    assert_eq!([found.mean, found.quantiles[2], found.quantiles[3]], [infinite; 3]);
    assert_eq!(found.quantiles[0], Bounds::exact(0.0));
    assert_close(found.quantiles[1], 3f64.ln() / 4.0);
    assert_close(found.eventually, 0.75);
}

#[test]
fn quantiles_bracket_their_level_on_a_large_chain() {
    let rates = queue(8, 2.0, 2.5);
    let (states, all) = copies(8, &rates, 4);
    let chain = engine(states, &all);
    let levels = [0.01, 0.5, 0.95];
    let found = passage(&chain, FIRST, &set(&chain, |at| at % 8 == 7), &[], &levels, goal(1e-6)).unwrap();
    let reached = |time| evolution(8, &rates, |at| at != 7, &Real::of(time))[0][0][7].clone();
    for (&level, quantile) in levels.iter().zip(found.quantiles) {
        assert!(
            quantile.meets(1e-6)
                && reached(quantile.lower) < Real::of(level)
                && Real::of(level) <= reached(quantile.upper)
        );
    }
}

/// Checks quantiles of the time until one of four copies of a chain of 8 states enters state 7. Returns the passes.
fn check_first_of_four(rates: &Rates, levels: &[f64]) -> u64 {
    let (states, all) = copies(8, rates, 4);
    let chain = engine(states, &all);
    let failed = set(&chain, |at| (0..4).any(|copy| at >> (3 * copy) & 7 == 7));
    let found = passage(&chain, FIRST, &failed, &[], levels, goal(1e-6)).unwrap();
    let reached = |time| {
        let lasts = &Real::of(1.0) - &evolution(8, rates, |at| at != 7, &Real::of(time))[0][0][7];
        &Real::of(1.0) - &(&(&lasts * &lasts) * &(&lasts * &lasts))
    };
    for (&level, quantile) in levels.iter().zip(found.quantiles) {
        let holds = reached(quantile.lower) < Real::of(level) && Real::of(level) <= reached(quantile.upper);
        assert!(holds && quantile.meets(1e-6), "{quantile:?} at {level}");
    }
    assert_eq!(found.shortfall, None);
    chain.passes()
}

#[test]
fn far_quantiles_take_one_short_run() {
    // The means are about 6e2, 2e5 and 4e13.
    for down in [3.0, 9.0, 230.0] {
        let rates = [queue(7, 1.0, down), vec![(6, 7, 1.0)]].concat();
        let passes = check_first_of_four(&rates, &[0.01, 0.5, 0.9, 0.99]);
        assert!(passes < 4_000, "{passes} passes at {down}");
    }
}

#[test]
fn quantiles_hold_where_most_paths_miss_the_target() {
    // A copy that enters state 6 never fails.
    check_first_of_four(&[queue(6, 1.0, 4.0), vec![(5, 7, 1.0), (5, 6, 5.0)]].concat(), &[1e-7, 0.2, 0.5]);
}

//! Interval arithmetic, proved digits, and the weights of an expansion.

use ctmc::Bounds;
use ctmc::methods::uniformization::Weights;
use num_rational::BigRational;

#[test]
fn operations_enclose_the_exact_result_within_one_step() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut number = || (random.f64() - 0.5) * 2f64.powi(if random.bool() { random.i32(-540..500) } else { 0 });
    let exact = |number: f64| BigRational::from_float(number).unwrap();
    for _ in 0..500 {
        let (a, b) = (number(), number());
        let (x, y, p, q) = (Bounds::exact(a), Bounds::exact(b), exact(a), exact(b));
        for (found, truth) in [(x + y, &p + &q), (x - y, &p - &q), (x * y, &p * &q), (x / y, &p / &q)] {
            assert!(exact(found.lower) <= truth && (found.upper.is_infinite() || truth <= exact(found.upper)));
            assert!(found.upper <= found.lower.next_up().next_up(), "{a:e} and {b:e} gave {found:?}");
        }
    }
}

#[test]
fn exact_operations_stay_exact() {
    let [zero, one, three, infinity] = [0.0, 1.0, 3.0, f64::INFINITY].map(Bounds::exact);
    assert_eq!((three * three - one) / Bounds::exact(16.0), Bounds::exact(0.5));
    assert_eq!(zero * infinity, zero);
    assert_eq!(one / infinity, zero);
    assert_eq!(one + infinity, infinity);
    assert!(!(one / three).is_exact());
}

#[test]
fn wide_operands_give_the_extremes() {
    let (straddling, positive) = (Bounds::between(-2.0, 3.0), Bounds::between(0.0, 4.0));
    let ends = |bounds: Bounds| (bounds.lower, bounds.upper);
    assert_eq!(ends(straddling * -positive), (-12.0, 8.0));
    assert_eq!(ends(Bounds::exact(1.0) / positive), (0.25, f64::INFINITY));
    assert_eq!(ends(positive / straddling), (f64::NEG_INFINITY, f64::INFINITY));
    assert_eq!(ends(Bounds::exact(f64::MAX) * Bounds::exact(2.0)), (f64::MAX, f64::INFINITY));
    assert_eq!(ends(Bounds::exact(f64::MAX) + Bounds::exact(f64::MAX)), (f64::MAX, f64::INFINITY));
}

#[test]
fn precision_is_relative_and_covers_the_complement() {
    assert!(Bounds::around(1e-40, 9e-47).meets(1e-6) && !Bounds::around(1e-40, 2e-46).meets(1e-6));
    assert!(Bounds::between(0.0, 1e-300).meets(1e-6) && !Bounds::between(0.0, 1e-299).meets(1e-6));
    assert!(!Bounds::around(0.9999996, 1e-9).meets_as_probability(1e-6));
    assert!(Bounds::around(0.9999996, 1e-13).meets_as_probability(1e-6));
    assert!(Bounds::between(1f64.next_down(), 1.0).meets_as_probability(1e-6));
}

#[test]
fn only_proved_digits_are_shown() {
    let shown = |lower, upper| Bounds::between(lower, upper).to_string();
    assert_eq!(shown(0.30712471, 0.30712479), "0.307125");
    assert_eq!(shown(0.99999959999991, 0.99999960000009), "0.999999600000");
    assert_eq!(shown(-1.23449e-40, -1.23441e-40), "-1.234e-40");
    assert_eq!(shown(131634.1, 131638.2), "1.316e5");
    assert_eq!(shown(0.1, 0.9), "[0.1, 0.9]");
    assert_eq!(shown(7000.0, 7000.0), "7000");
    assert_eq!(shown(0.25, 0.25), "0.25");
    assert_eq!(shown(f64::INFINITY, f64::INFINITY), "inf");
    assert_eq!(format!("{:.3}", Bounds::around(0.0123456, 1e-9)), "0.0123");
}

#[test]
fn weights_match_known_probabilities() {
    let weights = Weights::new(Bounds::exact(500.0), 1.0, 1e-300);
    assert!(Bounds::exact(weights.at(0)).widened(weights.relative + 1e-15).contains((-500f64).exp()));
    assert!(weights.relative < 1e-11 && weights.outside < 1e-299);
    // exp(−1)·I₀(1) and exp(−1)·I₁(1).
    let weights = Weights::new(Bounds::exact(1.0), 0.0, 1e-30);
    for (k, truth) in [(0, 0.465_759_607_593_640_4), (1, 0.207_910_415_349_708_45)] {
        assert!(Bounds::exact(weights.at(k)).widened(weights.relative).contains(truth) && weights.relative < 1e-13);
    }
}

#[test]
fn poisson_visits_sum_to_the_mean() {
    for mean in [1e-200, 0.3, 40.0, 1e6] {
        let weights = Weights::new(Bounds::exact(mean), 1.0, 1e-20);
        let total: Bounds = (0..weights.window().end).map(|k| Bounds::exact(weights.visits(k))).sum();
        assert!(total.widened(weights.relative).contains(mean) && weights.relative < 1e-10, "{mean}: {total:?}");
    }
}

//! Chains too large to square. Most are independent copies of a small one, which gives the truth.

use crate::oracle::{Real, evolution, expectation};
use crate::support::*;
use ctmc::analysis::{Goal, Origin, Reading, Until, transient, transient_per_state, until, until_per_state};
use ctmc::context::{Budget, Checkpoint, Context};
use ctmc::{Bounds, Error, Observer, Progress, Shortfall};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

const FIRST: Origin<'static> = Origin::States(&[(0, 1.0)]);
const READINGS: [Reading; 2] = [Reading::Instant, Reading::Cumulative];

fn ring(states: u64) -> Rates {
    (0..states).map(|state| (state, (state + 1) % states, 3.0)).collect()
}

fn power(base: &Real, count: u32) -> Real {
    (1..count).fold(base.clone(), |product, _| &product * base)
}

/// Checks a mean and two probabilities on four copies of a chain of 8 states. Returns the passes taken.
fn check_copies(rates: &Rates, times: &[f64], reading: Reading, case: &str) -> u64 {
    let (states, all) = copies(8, rates, 4);
    let chain = engine(states, &all);
    let (level, full, any) =
        (function(|at| (at / 512) as f64), set(&chain, |at| at == 4095), set(&chain, |at| at != 0));
    let measures = [reward(&level), label(&full), label(&any)];
    let measures = if case.contains("rare") { &measures[..] } else { &measures[..1] };
    let answers = transient(&chain, FIRST, times, reading, measures, goal(1e-6)).unwrap();
    for (answer, &time) in answers.iter().zip(times) {
        let row = &evolution(8, rates, |_| true, &Real::of(time))[reading as usize][0];
        let truths = [expectation(row, |at| at as f64), power(&row[7], 4), &Real::of(1.0) - &power(&row[0], 4)];
        answer.values.iter().zip(&truths).for_each(|(&found, truth)| assert_proved(found, truth, 1e-6, case));
        assert_eq!(answer.shortfall, None, "{case}");
    }
    chain.passes()
}

#[test]
fn random_chains_hold_at_one_time_and_at_many() {
    for seed in 0..8 {
        let mut random = fastrand::Rng::with_seed(seed);
        let rates = [random_rates(&mut random, 8, 2.0), queue(8, 0.2, 1.0)].concat();
        let times = if seed % 2 == 0 { &[40.0][..] } else { &[0.01, 25.0, 40.0] };
        check_copies(&rates, times, READINGS[seed as usize / 2 % 2], &format!("seed {seed}"));
    }
}

#[test]
fn a_reward_of_both_signs_holds_at_many_times() {
    let rates = queue(8, 4.0, 6.0);
    let (states, all) = copies(8, &rates, 4);
    let (chain, gain) = (engine(states, &all), function(|at| (at % 8) as f64 - 0.25));
    let times = [0.5, 1.0, 20.0, 300.0];
    for reading in READINGS {
        let answers = transient(&chain, FIRST, &times, reading, &[reward(&gain)], goal(1e-6)).unwrap();
        for (answer, time) in answers.iter().zip(times) {
            let row = &evolution(8, &rates, |_| true, &Real::of(time))[reading as usize][0];
            let truth = &expectation(row, |at| at as f64) - &expectation(row, |_| 0.25);
            assert_proved(answer.values[0], &truth, 2e-6, "gain");
        }
    }
}

#[test]
fn a_reversible_chain_takes_far_fewer_steps_than_uniformization() {
    // Λt is 4,000.
    assert!(check_copies(&queue(8, 4.0, 6.0), &[100.0], Reading::Instant, "queue") < 600);
}

#[test]
fn a_chain_that_circulates_falls_back() {
    for reading in READINGS {
        check_copies(&ring(8), &[150.0], reading, "ring");
    }
}

#[test]
fn rare_events_keep_their_digits() {
    check_copies(&queue(8, 0.01, 9.0), &[0.003, 50.0], Reading::Instant, "rare");
}

#[test]
fn a_value_just_below_the_first_bounds_sets_the_next_allowance() {
    // Three pools of 50 machines. Digit k of a state, in base 51, counts those that are down in pool k.
    let pools = [(51 * 51, 0.25, 4.0), (51, 0.5, 1.0), (1, 0.125, 0.5)];
    let mut rates = Rates::new();
    for (at, (place, fails, mends)) in (0..51u64.pow(3)).flat_map(|at| pools.map(|pool| (at, pool))) {
        let down = at / place % 51;
        rates.extend((down < 50).then(|| (at, at + place, fails * (50 - down) as f64)));
        rates.extend((down > 0).then(|| (at, at - place, mends * down as f64)));
    }
    let chain = engine(51 * 51 * 51, &rates);
    let many = set(&chain, |at| at % 51 >= 33);
    let found = transient(&chain, FIRST, &[3.0], Reading::Instant, &[label(&many)], goal(1e-6)).unwrap();
    let down = -0.2 * (-0.625f64 * 3.0).exp_m1();
    let ways = |count: i32| (0..count).map(|at| f64::from(50 - at) / f64::from(at + 1)).product::<f64>();
    assert_close(found[0].values[0], (33..=50).map(|k| ways(k) * down.powi(k) * (1.0 - down).powi(50 - k)).sum());
    assert!(chain.passes() < 1300, "{} passes", chain.passes());
}

#[test]
fn huge_times_end_early() {
    let two_fates =
        [queue(4, 1.0, 2.0), vec![(3, 4, 1.0), (2, 5, 0.5), (5, 6, 1.0), (6, 7, 1.0), (7, 5, 2.0)]].concat();
    for rates in [queue(8, 1.0, 6.0), two_fates] {
        for (reading, case) in READINGS.into_iter().zip(["rare", "mean"]) {
            assert!(check_copies(&rates, &[3.0, 1e6, 1e15], reading, case) < 100_000);
        }
    }
}

#[test]
fn a_slow_leak_is_forecast() {
    let rates = [queue(7, 1.0, 12.0), vec![(6, 7, 1.0)]].concat();
    let (states, all) = copies(8, &rates, 4);
    let chain = engine(states, &all);
    let (everywhere, failed) = (set(&chain, |_| true), set(&chain, |at| (0..4).any(|copy| at >> (3 * copy) & 7 == 7)));
    for (to, negated) in [(30.0, false), (1e5, false), (1e6, true)] {
        let paths = Until { through: &everywhere, target: &failed, from: 0.0, to, negated };
        let lasts = power(&(&Real::of(1.0) - &evolution(8, &rates, |_| true, &Real::of(to))[0][0][7]), 4);
        let truth = if negated { lasts } else { &Real::of(1.0) - &lasts };
        assert_proved(until(&chain, FIRST, paths, goal(1e-6)).unwrap().values[0], &truth, 1e-6, &format!("to {to}"));
    }
    assert!(chain.passes() < 100_000);
}

#[test]
fn a_leak_below_rounding_is_forecast() {
    // The mean time to fail is about 4e8, and Λ is 172.
    let rates = [queue(7, 1.0, 40.0), vec![(6, 7, 3.0)]].concat();
    let (states, all) = copies(8, &rates, 4);
    let chain = engine(states, &all);
    let (everywhere, failed) = (set(&chain, |_| true), set(&chain, |at| (0..4).any(|copy| at >> (3 * copy) & 7 == 7)));
    for to in [1e7, 1e9, 1e14] {
        let paths = Until { through: &everywhere, target: &failed, from: 0.0, to, negated: false };
        let lasts = power(&(&Real::of(1.0) - &evolution(8, &rates, |_| true, &Real::of(to))[0][0][7]), 4);
        let answer = until(&chain, FIRST, paths, goal(1e-6)).unwrap();
        assert_proved(answer.values[0], &(&Real::of(1.0) - &lasts), 1e-6, &format!("to {to}"));
        assert_eq!(answer.shortfall, None, "to {to}");
    }
    assert!(chain.passes() < 200_000);
}

#[test]
fn a_rare_failure_keeps_its_digits_at_huge_times() {
    // The mean time to fail is about 2e20, and Λ is 12,000.
    let rates = [queue(7, 1.0, 3000.0), vec![(6, 7, 1.0)]].concat();
    let (states, all) = copies(8, &rates, 4);
    let chain = engine(states, &all);
    let (everywhere, failed) = (set(&chain, |_| true), set(&chain, |at| (0..4).any(|copy| at >> (3 * copy) & 7 == 7)));
    for (to, negated) in [(1e6, false), (1e12, false), (4e21, true)] {
        let paths = Until { through: &everywhere, target: &failed, from: 0.0, to, negated };
        let lasts = power(&(&Real::of(1.0) - &evolution(8, &rates, |_| true, &Real::of(to))[0][0][7]), 4);
        let truth = if negated { lasts } else { &Real::of(1.0) - &lasts };
        let answer = until(&chain, FIRST, paths, goal(1e-6)).unwrap();
        assert_proved(answer.values[0], &truth, 1e-6, &format!("to {to}"));
        assert_eq!(answer.shortfall, None, "to {to}");
    }
    assert!(chain.passes() < 200_000);
}

#[test]
fn until_holds_in_two_phases() {
    let rates = [queue(8, 2.0, 3.0), vec![(5, 1, 0.4)]].concat();
    let (states, all) = copies(8, &rates, 4);
    let forward = engine(states, &all);
    let backward = transposed(&forward);
    let target = set(&forward, |at| at / 512 == 4);
    for (from, to, barrier) in [(0.0, 70.0, 7), (0.1, 60.3, 7), (60.0, 61.0, 6), (1e9, 1e9 + 2.0, 8)] {
        let through = set(&forward, |at| at / 512 != barrier);
        let [first, _] = evolution(8, &rates, |at| at != barrier, &Real::of(from));
        let [second, _] = evolution(8, &rates, |at| at != barrier && at != 4, &(&Real::of(to) - &Real::of(from)));
        let truth = |start: usize| (0..8).map(|at| &first[start][at] * &second[at][4]).sum::<Real>();
        let (paths, case) =
            (Until { through: &through, target: &target, from, to, negated: false }, format!("from {from}"));
        assert_proved(until(&forward, FIRST, paths, goal(1e-6)).unwrap().values[0], &truth(0), 1e-6, &case);
        let each = until_per_state(&forward, &backward, paths, goal(1e-6)).unwrap();
        for state in (0..states).step_by(333) {
            let [lower, upper] = [&each.lower, &each.upper].map(|end| backward.get(end, state as u64).unwrap());
            assert_proved(Bounds::between(lower, upper), &truth(state / 512), 1e-6, &case);
        }
    }
}

#[test]
fn values_for_each_state_hold_at_huge_times() {
    let rates = queue(8, 1.0, 5.0);
    let (states, all) = copies(8, &rates, 4);
    let forward = engine(states, &all);
    let (backward, full) = (transposed(&forward), set(&forward, |at| at % 8 == 7));
    for (time, reading) in [(1e-3, Reading::Instant), (1e12, Reading::Instant), (1e5, Reading::Cumulative)] {
        let truth = &evolution(8, &rates, |_| true, &Real::of(time))[reading as usize];
        let each = transient_per_state(&forward, &backward, time, reading, label(&full), goal(1e-6)).unwrap();
        for state in (0..states).step_by(111) {
            let [lower, upper] = [&each.lower, &each.upper].map(|end| backward.get(end, state as u64).unwrap());
            assert_proved(Bounds::between(lower, upper), &truth[state % 8][7], 1e-6, &format!("time {time}"));
        }
    }
}

#[test]
fn a_long_line_gives_poisson_probabilities() {
    let line: Rates = (0..20_000).map(|state| (state, state + 1, 1000.0)).collect();
    let chain = engine(20_001, &line);
    let (everywhere, start) = (set(&chain, |_| true), set(&chain, |at| at == 0));
    let answers = transient(&chain, FIRST, &[0.5, 2.0], Reading::Instant, &[label(&start)], goal(1e-6)).unwrap();
    assert_close(answers[0].values[0], (-500f64).exp());
    assert!(answers[1].values[0].upper <= 1e-300);
    // Regularised incomplete gamma functions.
    for (count, to, truth) in [(10_000, 10.0, 0.501_329_808_339_955_2), (50, 0.001, 1.233_750_897_909_735e-65)] {
        let paths =
            Until { through: &everywhere, target: &set(&chain, |at| at == count), from: 0.0, to, negated: false };
        assert_close(until(&chain, FIRST, paths, goal(1e-6)).unwrap().values[0], truth);
    }
}

#[test]
fn fast_states_that_hold_no_mass_cost_no_steps() {
    // The mean is that of a queue with a server for everyone, and the last state is 20,000 times as fast.
    let rates: Rates = (1..200_000).flat_map(|at| [(at - 1, at, 10.0), (at, at - 1, at as f64)]).collect();
    let chain = engine(200_000, &rates);
    let answers = transient(&chain, FIRST, &[2.0], Reading::Instant, &[reward(&function(|at| at as f64))], goal(1e-6));
    assert_close(answers.unwrap()[0].values[0], 10.0 * (1.0 - (-2f64).exp()));
    assert!(chain.passes() < 5_000, "{} passes", chain.passes());
}

#[test]
fn a_state_that_all_others_lead_to_does_not_spoil_the_precision() {
    let rates: Rates =
        (1..40_000).flat_map(|at| [(at - 1, at, 50.0), (at, 0, 0.25)]).chain([(0, 40_000, 0.25)]).collect();
    let rates = [rates, vec![(40_000, 0, 0.25)]].concat();
    let chain = engine(40_001, &rates);
    let aside = set(&chain, |at| at == 40_000);
    let answers = transient(&chain, FIRST, &[20.0], Reading::Instant, &[label(&aside)], goal(1e-10)).unwrap();
    let lumped = vec![(0, 1, 50.0), (1, 0, 0.25), (0, 2, 0.25), (2, 0, 0.25)];
    assert_proved(answers[0].values[0], &evolution(3, &lumped, |_| true, &Real::of(20.0))[0][0][2], 1e-10, "hub");
}

#[test]
fn distributions_are_within_their_total_error_on_disk_too() {
    let rates = [queue(8, 2.0, 3.0), ring(8)].concat();
    let (states, all) = copies(8, &rates, 5);
    let context = Context { threads: Some(2), memory: Budget::new(64 << 20), ..Context::default() };
    let chain = engine_in(&context, states, &all);
    let _crowd = context.memory.reserve(context.memory.available().saturating_sub(700_000), "the test").unwrap();
    let (times, whole) = ([0.5, 8.0], Goal { distribution: true, ..goal(1e-6) });
    for (answer, time) in transient(&chain, FIRST, &times, Reading::Instant, &[], whole).unwrap().iter().zip(times) {
        let row: Vec<f64> = evolution(8, &rates, |_| true, &Real::of(time))[0][0].iter().map(Real::rounded).collect();
        let (distribution, mut found) = (answer.distribution.as_ref().unwrap(), vec![0.0; states]);
        chain.read(&distribution.values, 0, &mut found).unwrap();
        let truth = |at: usize| (0..5).map(|copy| row[at >> (3 * copy) & 7]).product::<f64>();
        let error: f64 = found.iter().enumerate().map(|(at, value)| (value - truth(at)).abs()).sum();
        assert!(error <= distribution.total_error && distribution.total_error <= 1e-6);
    }
}

#[test]
fn a_narrow_distribution_holds_while_blocks_do_not_fit() {
    // No two states of the queue have the same rates, so its blocks are large.
    let rates: Rates = (1..200_000).flat_map(|at| [(at - 1, at, 500.0), (at, at - 1, at as f64)]).collect();
    let context = Context { threads: Some(2), memory: Budget::new(64 << 20), ..Context::default() };
    let chain = engine_in(&context, 200_000, &rates);
    let _crowd = context.memory.reserve(context.memory.available().saturating_sub(5_500_000), "the test").unwrap();
    let answers = transient(&chain, FIRST, &[0.2], Reading::Instant, &[reward(&function(|at| at as f64))], goal(1e-6));
    assert_close(answers.unwrap()[0].values[0], 500.0 * (1.0 - (-0.2f64).exp()));
    assert!(!matches!(chain.matrix().in_memory(0), Some(ctmc::store::Cached::Unpacked(_))));
}

#[test]
fn the_time_limit_leaves_bounds_that_hold() {
    let rates = queue(8, 4.0, 6.0);
    let (states, all) = copies(8, &rates, 4);
    let matrix = ctmc::store::Matrix::from_triples(&Context::default(), states as u64, &all).unwrap();
    let context = Context { deadline: Some(std::time::Instant::now()), ..Context::default() };
    let chain = ctmc::engine::Engine::new(&context, matrix.into()).unwrap();
    let (times, level) = ([5.0, 1e7], function(|at| (at % 8) as f64));
    for reading in READINGS {
        let answers = transient(&chain, FIRST, &times, reading, &[reward(&level)], goal(1e-6)).unwrap();
        for (answer, time) in answers.iter().zip(times) {
            let row = &evolution(8, &rates, |_| true, &Real::of(time))[reading as usize][0];
            assert_holds(answer.values[0], &expectation(row, |at| at as f64), "late");
            assert!(answer.shortfall == Some(Shortfall::TimeLimit) && answer.values[0].upper.is_finite());
        }
    }
}

#[test]
fn twelve_digits_survive_thousands_of_steps() {
    let rates = [queue(12, 4.0, 6.0), vec![(5, 1, 0.3)]].concat();
    let (states, all) = copies(12, &rates, 3);
    let forward = engine(states, &all);
    let (level, full) = (function(|at| (at % 12) as f64), set(&forward, |at| at % 12 == 11));
    let truth = |time, absorbs: bool| evolution(12, &rates, |at| !absorbs || at != 11, &Real::of(time));
    let times = [0.3, 40.1];
    for reading in READINGS {
        let answers =
            transient(&forward, FIRST, &times, reading, &[reward(&level), label(&full)], goal(1e-13)).unwrap();
        for (answer, time) in answers.iter().zip(times) {
            let row = &truth(time, false)[reading as usize][0];
            assert_proved(answer.values[0], &expectation(row, |at| at as f64), 1e-13, "mean");
            assert_proved(answer.values[1], &row[11], 1e-13, "label");
        }
    }
    let paths = Until { through: &set(&forward, |_| true), target: &full, from: 0.0, to: 30.0, negated: false };
    let [reached, _] = truth(30.0, true);
    assert_proved(until(&forward, FIRST, paths, goal(1e-13)).unwrap().values[0], &reached[0][11], 1e-13, "until");
    let backward = transposed(&forward);
    let each = until_per_state(&forward, &backward, paths, goal(1e-13)).unwrap();
    for state in [0, 7, 500] {
        let [lower, upper] = [&each.lower, &each.upper].map(|end| backward.get(end, state as u64).unwrap());
        assert_proved(Bounds::between(lower, upper), &reached[state % 12][11], 1e-13, "each");
    }
}

#[test]
fn a_precision_below_rounding_is_reported() {
    let rates = queue(8, 4.0, 6.0);
    let (states, all) = copies(8, &rates, 4);
    let (chain, level) = (engine(states, &all), function(|at| (at % 8) as f64));
    let answer = transient(&chain, FIRST, &[9.0], Reading::Instant, &[reward(&level)], goal(1e-16)).unwrap().remove(0);
    let truth = expectation(&evolution(8, &rates, |_| true, &Real::of(9.0))[0][0], |at| at as f64);
    assert_proved(answer.values[0], &truth, 1e-11, "rounding");
    assert_eq!(answer.shortfall, Some(Shortfall::Rounding));
}

/// Counts the reports, and cancels the job at one of them.
struct Interrupter {
    cancelled: Arc<AtomicBool>,
    reports: AtomicU32,
    last: u32,
}

impl Observer for Interrupter {
    fn progress(&self, _: &Progress<'_>) {
        self.cancelled.fetch_or(self.reports.fetch_add(1, Relaxed) == self.last, Relaxed);
    }
}

fn saving_in(folder: &std::path::Path, last: u32) -> (Context, Arc<Interrupter>) {
    let context = Context::default();
    let observer = Arc::new(Interrupter { cancelled: context.cancelled.clone(), reports: AtomicU32::new(0), last });
    let checkpoint = Some(Checkpoint::open(folder, "job", None).unwrap().into());
    (Context { checkpoint, observer: Some(observer.clone()), ..context }, observer)
}

#[test]
fn squaring_resumes_too() {
    let rates = queue(150, 1000.0, 1001.0);
    let run = |folder: &std::path::Path, last| {
        let (context, observer) = saving_in(folder, last);
        let (chain, level) = (engine_in(&context, 150, &rates), function(|at| at as f64));
        let answers = transient(&chain, FIRST, &[0.7, 3e4], Reading::Cumulative, &[reward(&level)], goal(1e-11));
        let found =
            |answers: Vec<ctmc::analysis::Answer>| (answers[0].values[0], answers[1].values[0], answers[1].method);
        (answers.map(found), observer.reports.load(Relaxed))
    };
    let [unbroken, broken] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (whole, reports) = run(unbroken.path(), u32::MAX);
    assert!(matches!(run(broken.path(), reports - 5).0, Err(Error::Cancelled)));
    let (resumed, fewer) = run(broken.path(), u32::MAX);
    assert_eq!(resumed.as_ref().unwrap(), &whole.unwrap());
    assert!(resumed.unwrap().2 == "squaring" && fewer + 10 < reports, "{fewer} of {reports}");
}

#[test]
fn a_start_far_from_equilibrium_does_not_slow_the_rest() {
    // Two queues with a server for everyone fill at first, and are then reversible. Λt is 6,000.
    let rates: Rates = (1..200).flat_map(|at| [(at - 1, at, 100.0), (at, at - 1, at as f64)]).collect();
    let (states, all) = copies(200, &rates, 2);
    let (chain, level) = (engine(states, &all), function(|at| (at % 200) as f64));
    let answers = transient(&chain, FIRST, &[10.0], Reading::Instant, &[reward(&level)], goal(1e-6)).unwrap();
    assert_close(answers[0].values[0], 100.0 * (1.0 - (-10f64).exp()));
    assert!(chain.passes() < 2_400, "{} passes", chain.passes());
}

#[test]
fn a_cancelled_run_resumes_to_the_same_answer() {
    let (states, all) = copies(8, &queue(8, 4.0, 6.0), 4);
    let run = |context: &Context, scale: f64| {
        let (chain, level) = (engine_in(context, states, &all), function(|at| (at % 8) as f64 * scale));
        let answers = transient(&chain, FIRST, &[1.0, 50.0], Reading::Cumulative, &[reward(&level)], goal(1e-6));
        answers.map(|answers| (answers[1].values[0], chain.passes()))
    };
    let folder = tempfile::tempdir().unwrap();
    let saving = || saving_in(folder.path(), u32::MAX).0;
    assert!(matches!(run(&saving_in(folder.path(), 20).0, 1.0), Err(Error::Cancelled)));

    let (whole, resumed) = (run(&Context::default(), 1.0).unwrap(), run(&saving(), 1.0).unwrap());
    assert!(resumed.0 == whole.0 && resumed.1 < whole.1, "{resumed:?} against {whole:?}");
    // Another measure must not pick up this one's record.
    assert_eq!(run(&saving(), 2.0).unwrap(), run(&Context::default(), 2.0).unwrap());
}

//! Too little memory, time or precision.

use crate::chains::*;
use ctmc::analysis::{self, Method, Question, Shortfall};
use ctmc::context::{Budget, Checkpoint, Context, Observer, Progress, Reservation};
use ctmc::engine::Engine;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;

fn with_room_for(vectors: usize, chain: &Chain) -> (Engine, Vec<Reservation>) {
    let context = Context { memory: Budget::new(64 << 20), ..Context::default() };
    let (engine, mut held) = (chain.engine_in(&context), Vec::new());
    while engine.vectors_in_memory() > vectors {
        held.push(context.memory.reserve(chain.states, "the test").unwrap());
    }
    (engine, held)
}

#[test]
fn slow_sweeps_are_accelerated_from_disk_when_memory_has_no_room() {
    let chain = Chain::queue(19, 1.0, 1.2).with_traffic().beside(&Chain::queue(5, 1.0, 4.0));
    let [accelerated, plain] = [Method::Auto, Method::GaussSeidel].map(|method| {
        let (engine, _held) = with_room_for(1, &chain);
        let answer = share(&engine, goal(method, 1e-6), |state| state % 6 == 1);
        assert_answers(&answer, &[geometric(5, 0.25, 1)], 1e-6);
        assert_eq!(answer.method, "gauss-seidel");
        engine.passes()
    });
    assert!(3 * accelerated < 2 * plain, "{accelerated} against {plain}");
}

#[test]
fn a_start_in_every_state_needs_no_more_memory_than_a_start_in_one() {
    // A fair game of 12 chips, begun with any number of them alike.
    let game = Chain::line(12, |chips| if chips % 12 == 0 { (0.0, 0.0) } else { (1.0, 1.0) }).with_traffic();
    let (engine, _held) = with_room_for(4, &game);
    let mut everywhere = engine.vector_on_disk().unwrap();
    engine.write(&mut everywhere, 0, &vec![1.0 / 4096.0; game.states as usize]).unwrap();
    let (origin, mass) = (analysis::Origin::Vector(&everywhere), game.states as f64 / 4096.0);
    let playing = set(&engine, |state| !(state / TRAFFIC).is_multiple_of(12));
    let (won, time) = (set(&engine, |state| state / TRAFFIC == 12), function(|_| 1.0));
    let (questions, goal) = ([Question::Enters(&won), Question::Accumulates(reward(&time))], goal(Method::Auto, 1e-6));
    let answer = analysis::until_exit(&engine, origin, &playing, &questions, goal).unwrap();
    assert_answers(&answer, &[mass / 2.0, mass * 11.0], 1e-6);
    assert_answers(&analysis::long_run(&engine, origin, &[reward(&won)], goal).unwrap(), &[mass / 2.0], 1e-6);
}

#[test]
fn a_long_stay_from_every_state_is_timed_without_a_list_of_them() {
    let (up, down) = (1.0 / 4096.0, 1.0);
    let chain = Chain::line(3, |level| if level < 3 { (up, down) } else { (0.0, 0.0) }).with_traffic();
    let (engine, _held) = with_room_for(8, &chain);
    let mut everywhere = engine.vector_on_disk().unwrap();
    engine.write(&mut everywhere, 0, &vec![1.0 / 1024.0; chain.states as usize]).unwrap();
    // The time to go up from a level is spent from it and from each level below.
    let climb = |level: i32| f64::from(level + 1) * (0..=level).map(|k| (down / up).powi(k) / up).sum::<f64>();
    let (working, time) = (set(&engine, |state| state / TRAFFIC < 3), function(|_| 1.0));
    let (origin, question) = (analysis::Origin::Vector(&everywhere), Question::Accumulates(reward(&time)));
    let answer = analysis::until_exit(&engine, origin, &working, &[question], goal(Method::GaussSeidel, 1e-6)).unwrap();
    assert_answers(&answer, &[(0..3).map(climb).sum::<f64>() * TRAFFIC as f64 / 1024.0], 1e-6);
}

/// Counts the reports of refinement, and cancels the job at the given one.
struct Refinements {
    seen: AtomicU64,
    last: u64,
    cancelled: Arc<AtomicBool>,
}

impl Observer for Refinements {
    fn progress(&self, progress: &Progress<'_>) {
        if progress.stage == "refining" && self.seen.fetch_add(1, Ordering::Relaxed) + 1 == self.last {
            self.cancelled.store(true, Ordering::Relaxed);
        }
    }
}

#[test]
fn a_cancelled_refinement_goes_on_from_where_it_was() {
    let chain = Chain::queue(4, 1.0, 1.0).with_traffic();
    let run = |folder: &std::path::Path, last| {
        let observer = Arc::new(Refinements { seen: 0.into(), last, cancelled: Arc::default() });
        let context = Context {
            checkpoint: Some(Arc::new(Checkpoint::open(folder, "the test", None).unwrap())),
            cancelled: observer.cancelled.clone(),
            observer: Some(observer.clone()),
            ..Context::default()
        };
        let (engine, first) = (chain.engine_in(&context), function(|state| f64::from(state < TRAFFIC)));
        let answer = analysis::long_run(&engine, FIRST, &[reward(&first)], goal(Method::GaussSeidel, 1e-13));
        (answer, observer.seen.load(Ordering::Relaxed))
    };
    let [clean, interrupted] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let (_, whole) = run(clean.path(), u64::MAX);
    assert!(matches!(run(interrupted.path(), whole * 3 / 4).0, Err(ctmc::Error::Cancelled)));
    let (answer, rest) = run(interrupted.path(), u64::MAX);
    assert_answers(&answer.unwrap(), &[0.2], 1e-13);
    assert!(rest < whole / 2, "{rest} of {whole}");
}

#[test]
fn the_answer_is_the_same_however_few_vectors_fit() {
    let chain =
        Chain::queue(3, 1.0, 2.0).with_traffic().beside(&Chain::queue(5, 1.0, 4.0)).beside(&Chain::queue(5, 1.0, 4.0));
    for vectors in [0, 1, 2, 4, 7] {
        let (engine, _held) = with_room_for(vectors, &chain);
        let answer = share(&engine, goal(Method::Auto, 1e-6), |state| state % 6 == 1);
        assert_answers(&answer, &[geometric(5, 0.25, 1)], 1e-6);
    }
}

#[test]
fn a_time_limit_gives_true_bounds_and_says_so() {
    let context = Context { deadline: Some(Instant::now()), ..Context::default() };
    let engine = Chain::queue(9, 1.0, 2.0).with_traffic().engine_in(&context);
    let answer = share(&engine, goal(Method::Auto, 1e-6), |state| state < TRAFFIC);
    assert_eq!(answer.shortfall, Some(Shortfall::TimeLimit));
    assert!(holds(answer.values[0], geometric(9, 0.5, 0)) && answer.values[0].upper <= 1.0);
}

#[test]
fn a_precision_beyond_doubles_gives_the_best_bounds() {
    let engine = Chain::queue(9, 1.0, 2.0).with_traffic().engine();
    let answer = share(&engine, goal(Method::Bicgstab, 1e-17), |state| state < TRAFFIC);
    assert_eq!(answer.shortfall, Some(Shortfall::Rounding));
    assert_proved(answer.values[0], geometric(9, 0.5, 0), 1e-13);
}

#[test]
fn a_method_that_gets_nowhere_stops() {
    // The fast pair makes each step of the power method far too short for the rest.
    let engine = Chain::queue(5, 1.0, 2.0).beside(&Chain::line(1, |_| (1e12, 1e12))).engine();
    let answer = share(&engine, goal(Method::Power, 1e-6), |state| state < 2);
    assert!(holds(answer.values[0], geometric(5, 0.5, 0)));
    assert_eq!(answer.shortfall.is_none(), answer.values[0].meets(1e-6));
}

#[derive(Default)]
struct Fractions(Mutex<Vec<(String, f64)>>);

impl Observer for Fractions {
    fn progress(&self, progress: &Progress<'_>) {
        self.0.lock().unwrap().extend(progress.fraction.map(|fraction| (progress.stage.to_owned(), fraction)));
    }
}

#[test]
fn both_stages_report_their_progress() {
    let fractions = Arc::new(Fractions::default());
    let context = Context { observer: Some(fractions.clone()), ..Context::default() };
    share(&Chain::queue(9, 1.0, 2.0).with_traffic().engine_in(&context), goal(Method::GaussSeidel, 1e-6), |state| {
        state == 0
    });
    let seen = fractions.0.lock().unwrap();
    assert!(seen.iter().all(|(_, fraction)| (0.0..=1.0).contains(fraction)));
    for stage in ["solving", "proving"] {
        assert!(seen.iter().any(|(name, fraction)| name == stage && *fraction > 0.5), "{stage}");
    }
}

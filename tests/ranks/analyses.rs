//! Every analysis of a split chain agrees with that of one process.

use crate::{agreed, assert_overlap, grid};
use ctmc::{Method, Outcome, Properties, Query, Result, Solver};

/// Returns the passes of the ranks, and of one process.
fn compare(count: usize, job: impl Fn(Solver) -> Result<Outcome> + Sync) -> (u64, u64) {
    let expected = job(Solver::new().threads(1)).and_then(Outcome::proved).unwrap();
    let (results, passes) = agreed(count, |solver| {
        let solution = job(solver)?.proved()?;
        assert_eq!(solution.stats.ranks.iter().map(|rank| rank.states).sum::<u64>(), solution.states.unwrap());
        Ok((solution.results, solution.stats.passes))
    });
    assert_overlap(&results, &expected.results);
    (passes, expected.stats.passes)
}

#[test]
fn every_method_solves_the_steady_state() {
    for &(_, method) in Method::NAMES {
        compare(2, |solver| solver.clone().method(method).steady_state(&solver.load(&grid(8))?, &Query::new()));
    }
}

#[test]
fn eight_ranks_take_about_the_passes_of_one() {
    let (shared, alone) = compare(8, |solver| solver.steady_state(&solver.load(&grid(24))?, &Query::new()));
    assert!(alone > 50 && 2 * shared <= 3 * alone, "{shared} against {alone}");
}

#[test]
fn measures_over_time_and_passage_times() {
    compare(3, |solver| solver.transient(&solver.load(&grid(14))?, &[0.5, 20.0], &Query::new()));
    compare(3, |solver| solver.cumulative(&solver.load(&grid(14))?, &[7.0], &Query::new()));
    compare(3, |solver| solver.passage(&solver.load(&grid(11))?, "c=4", &[5.0], &[0.5]));
}

#[test]
fn nested_properties_and_filters() {
    let properties = [
        r#"S=? [ P>0.5 [ F<=2 "crowded" ] ]"#,
        r#"filter(avg, R{"jobs"}=? [ F c=3 ], a=2)"#,
        r#"filter(max, P=? [ b<5 U c=4 ], c=0)"#,
        r#"filter(sum, P=? [ X slow ], b=1)"#,
        r#"P=? [ X a=1 ]"#,
        r#"E [ F P<0.1 [ X "crowded" ] & c=2 ]"#,
    ];
    let properties = properties.into_iter().fold(Properties::new(), Properties::property);
    for method in [Method::Auto, Method::GaussSeidel] {
        compare(3, |solver| solver.clone().method(method).check(&solver.load(&grid(10))?, &properties));
    }
}

#[test]
fn a_distribution_comes_in_the_users_order() {
    let distribution = |solver: Solver| {
        let outcome = solver.steady_state(&solver.load(&grid(12))?, &Query::new().distribution(true))?;
        let distribution = outcome.proved()?.distributions.remove(0);
        Ok((distribution.to_vec()?, distribution.likeliest(1)?.remove(0).state))
    };
    let (expected, found) = (distribution(Solver::new()).unwrap(), agreed(3, distribution));
    assert!(found.0.iter().zip(&expected.0).map(|(a, b)| (a - b).abs()).sum::<f64>() <= 2e-6);
    assert_eq!((found.0.len(), found.1), (expected.0.len(), expected.1));
}

#[test]
fn ranks_stop_exploring_at_the_same_target() {
    let properties = Properties::new().property(r#"R{"jobs"}=? [ F a+b+c=5 ]"#);
    let check = |solver: Solver| {
        let solution = solver.check(&solver.load(&grid(200))?, &properties)?.proved()?;
        assert_eq!(solution.transitions, None);
        Ok(solution.results)
    };
    assert_overlap(&agreed(3, check), &check(Solver::new()).unwrap());
}

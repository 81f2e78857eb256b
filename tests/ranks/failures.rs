//! What goes wrong on one rank ends the work of all, in the same way.

use crate::{GRID, agreed, grid, on_ranks};
use ctmc::{Error, Experiment, Input, Method, Outcome, Query, Ranks, Result, Shortfall, Solver};
use std::sync::Arc;
use std::time::{Duration, Instant};

fn steady(solver: Solver, ranks: &Arc<Ranks>, input: &Input, query: &Query) -> Result<Outcome> {
    let solver = solver.threads(1).ranks(ranks.clone())?;
    solver.steady_state(&solver.load(input)?, query)
}

fn assert_all_say<T>(outcomes: Vec<Result<T>>, words: &str) {
    let texts: Vec<_> = outcomes.into_iter().map(|outcome| outcome.err().expect("it fails").to_string()).collect();
    assert!(texts.iter().all(|text| *text == texts[0] && text.contains(words)), "{texts:?}");
}

#[test]
fn a_fault_in_one_ranks_states_reaches_all() {
    let query = Query::new().measure("1/(3*K-a-b-c)");
    assert_all_say(on_ranks(3, |ranks| steady(Solver::new(), ranks, &grid(16), &query)), "a=16, b=16, c=16");
}

#[test]
fn a_rank_that_lacks_memory_is_named() {
    let solver = |rank| Solver::new().memory(if rank == 2 { 10 << 20 } else { 1 << 30 });
    assert_all_say(on_ranks(3, |ranks| steady(solver(ranks.rank()), ranks, &grid(16), &Query::new())), "rank 2 on ");
}

#[test]
fn different_inputs_are_refused() {
    let input = |rank| Input::text("grid.sm", GRID.replace("1.7", ["1.7", "1.8"][rank])).constant("K", 12);
    let outcomes = on_ranks(2, |ranks| steady(Solver::new(), ranks, &input(ranks.rank()), &Query::new()));
    assert_all_say(outcomes, "different chains");
}

#[test]
fn a_rank_that_skips_the_work_is_no_hang() {
    let outcomes = on_ranks(3, |ranks| match ranks.rank() {
        1 => Ok(()),
        _ => steady(Solver::new(), ranks, &grid(4), &Query::new()).map(drop),
    });
    assert_all_say(outcomes, "out of step");
}

#[test]
fn an_experiment_goes_on_after_a_fault_on_one_rank() {
    let proved = agreed(3, |solver| {
        let (input, query) = (Input::text("grid.sm", GRID), Query::new().measure("1/(K=12 ? 3*K-a-b-c : 1)"));
        let mut proved = Vec::new();
        let work = |solver: &Solver, chain: &_, _: &_| solver.steady_state(chain, &query)?.proved().map(drop);
        solver.experiment(&input, &Experiment::parse("K=11:13")?, work, |_, run| {
            proved.push(run.is_ok());
            Ok(())
        })?;
        Ok(proved)
    });
    assert_eq!(proved, [true, false, true]);
}

#[test]
fn one_ranks_deadline_stops_all() {
    let outcomes = on_ranks(3, |ranks| {
        let solver = Solver::new().threads(1).method(Method::GaussSeidel).ranks(ranks.clone())?;
        let chain = solver.load(&grid(16))?;
        solver.build(&chain)?;
        let deadline = Instant::now() + Duration::from_secs(if ranks.rank() == 1 { 0 } else { 3600 });
        Ok(solver.deadline(deadline).steady_state(&chain, &Query::new())?.into_parts().1)
    });
    for outcome in outcomes {
        assert!(matches!(outcome, Ok(Some(Shortfall::TimeLimit)) | Err(Error::TimeLimit)), "{outcome:?}");
    }
}

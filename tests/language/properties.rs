use crate::{Chain, GOAL, assert_encloses, assert_refused};
use ctmc::analysis::Shortfall;
use ctmc::bounds::Bounds;
use ctmc::check::{self, Trace, Value};
use ctmc::context::{Context, Observer};
use ctmc::prism::{Constants, PropertyList};
use ctmc::store::Initial;
use std::sync::{Arc, Mutex};

/// Fails at rate 1 and is repaired at rate 3.
const MACHINE: &str = r#"ctmc module m up : bool init true;
    [fail] up -> 1 : (up'=false); [] !up -> 3 : (up'=true); endmodule
    label "down" = !up;
    rewards "output" up : 10; endrewards
    rewards "balance" up : 1; [fail] true : -1; endrewards"#;

/// A fair walk from 1 that stops at 0 and at 4.
const WALK: &str = "ctmc module m x : [0..4] init 1; [] x>0 & x<4 -> 1 : (x'=x+1) + 1 : (x'=x-1); endmodule";

#[test]
fn every_form_of_time_bound() {
    let chain = Chain::new(MACHINE);
    let survives = |time: f64| (-time).exp();
    let down_at = |time: f64| 0.25 * (1.0 - (-4.0 * time).exp());
    chain.expect(r#"P=? [ F<=2 "down" ]"#, 1.0 - survives(2.0));
    chain.expect("const t = 2; P=? [ F<t (!up) ]", 1.0 - survives(2.0));
    chain.expect("P=? [ up U>=2 !up ]", survives(2.0));
    chain.expect("P=? [ up U[1,1+1] !up ]", survives(1.0) - survives(2.0));
    chain.expect("P=? [ F=0.5 !up ]", down_at(0.5));
    chain.expect("P=? [ G[0.5,0.5] up ]", 1.0 - down_at(0.5));
    chain.expect("P=? [ G[1,2] up ]", (1.0 - down_at(1.0)) * survives(1.0));
    chain.expect("P=? [ G<=100 up ]", survives(100.0));
    chain.expect("P=? [ !(F<=100 !up) ]", survives(100.0));
    chain.expect("P=? [ up W<=1 false ]", survives(1.0));
    chain.expect("P=? [ false R<=1 up ]", survives(1.0));
    chain.exactly("P=? [ F<=0 up ]", 1.0);
    chain.exactly("P=? [ F<0 up ]", 0.0);
    chain.exactly("P=? [ false U>=0 up ]", 1.0);
    chain.exactly("P=? [ false U>0 up ]", 0.0);
    chain.exactly("P=? [ G up ]", 0.0);
}

#[test]
fn every_kind_of_reward() {
    let chain = Chain::new(MACHINE);
    chain.expect("R=? [S]", 7.5);
    chain.expect("R{1}=? [I=1]", 7.5 + 2.5 * (-4.0_f64).exp());
    chain.expect(r#"R{"output"}=? [C<=1]"#, 7.5 + 0.625 * (1.0 - (-4.0_f64).exp()));
    chain.expect(r#"R{"time"}=? [F "down"]"#, 1.0);
    chain.exactly("R=? [C]", f64::INFINITY);
    chain.exactly("R=? [F false]", f64::INFINITY);
    assert!(chain.number(r#"R{"balance"}=? [S]"#).contains(0.0));
    Chain::new(&format!("{WALK} rewards x=2 : 1; endrewards")).expect("R=? [C]", 0.5);
}

#[test]
fn results_combine_with_proved_bounds() {
    let chain = Chain::new(MACHINE);
    chain.expect("S=? [up] / S=? [!up]", 3.0);
    chain.expect("S=? [up] - 0.7499", 0.75 - 0.7499);
    chain.expect("log(S=? [!up], 2) * pow(S=? [up], 2) + (up ? 1 : 0)", -0.125);
    chain.expect("(-S=? [up])^3", -0.421875);
    chain.exactly("floor(10 * S=? [up])", 7.0);
    assert_refused(chain.check("P=? [F false] / P=? [G false]"), "not a number");
}

#[test]
fn thresholds_are_refined_and_then_undecided() {
    let chain = Chain::new(MACHINE);
    let close = 1.0 - (-1.0_f64).exp() - 1e-10;
    assert!(chain.holds(&format!("P>{close} [ F<=1 !up ]")));
    let tie = Chain::new("ctmc module m x : [0..2]; [] x=0 -> 3 : (x'=1) + 7 : (x'=2); endmodule");
    let outcome = tie.outcome("P>=0.3 [ F x=1 ]");
    assert_eq!(outcome.value, Value::Truth(None));
    assert!(matches!(outcome.shortfall, Some(Shortfall::Stalled(_))));
    assert!(tie.holds("P>=0.3 [ F x=1 ] | x=0"));
    // The undecided state is left for good, so it does not matter in the long run.
    tie.expect("S=? [ P>=0.3 [ F x=1 ] ]", 0.3);
    let outcome = tie.outcome("filter(count, P>=0.3 [ F x=1 ])");
    assert!(
        matches!(outcome.value, Value::Number(Bounds { lower: 1.0, upper: 2.0, .. })) && outcome.shortfall.is_some()
    );
}

#[test]
fn the_graph_tells_almost_from_surely() {
    let chain = Chain::new("ctmc module m x : [0..2]; [] x=0 -> 1 : (x'=1) + 1e-200 : (x'=2); endmodule");
    assert!(
        chain.holds("P<1 [F x=1] & P>0 [F<=1e-200 x=2] & S<1 [x=1] & S<=0 [x=0] & P>=1 [F x>0] & P<1 [F<=1e9 x>0]")
    );
    assert!(chain.holds("P>=0 [F false] & !P>1 [F true]"));
    chain.expect("P=? [G x!=1]", 1e-200);
}

#[test]
fn filters_in_both_syntaxes() {
    let chain = Chain::new(WALK);
    chain.expect("filter(min, P=? [F x=4], x>0)", 0.25);
    chain.expect("filter(max, P=? [F x=4], x<4)", 0.75);
    chain.expect("filter(+, P=? [F x=4])", 2.5);
    chain.expect("filter(avg, P=? [F x=4], x>2)", 0.875);
    chain.expect("filter(first, P=? [F x=4], x>1)", 0.5);
    chain.expect("filter(state, P=? [F x=4], x=3)", 0.75);
    chain.expect("P=? [F x=4 {x=2}]", 0.5);
    chain.expect("P=? [F x=4 {x<4}{max}]", 0.75);
    chain.expect("filter(avg, 12/x, x>0)", 6.25);
    chain.exactly("filter(count, P>0.6 [F x=4])", 2.0);
    chain.exactly("filter(count, x>1, x<4)", 2.0);
    chain.exactly(r#"filter(max, R{"time"}=? [F x=4])"#, f64::INFINITY);
    chain.exactly(r#"filter(sum, x, filter(argmax, R{"time"}=? [F "deadlock"]))"#, 2.0);
    chain.exactly(r#"filter(sum, x, filter(argmin, R{"time"}=? [F "deadlock"], !"deadlock"))"#, 4.0);
    assert!(chain.holds("filter(forall, P>0.2 [F x=4], x>0) & filter(|, x=3) & !filter(exists, true, false)"));
    assert!(!chain.holds("P>0.3 [F x=4 {x>0}]"));
    let Value::Range { least, greatest } = chain.outcome(r#"P=? [F x=4 {!"deadlock"}{min}{max}]"#).value else {
        panic!()
    };
    assert_encloses(least, 0.25, "least");
    assert_encloses(greatest, 0.75, "greatest");
    assert_refused(chain.check("filter(state, x, x>0)"), "needs one state and has 4");
    assert_refused(chain.check("filter(min, x, x>9)"), "no state satisfies");
}

#[test]
fn print_lists_values_and_changes_nothing() {
    #[derive(Default)]
    struct Notices(Mutex<Vec<String>>);
    impl Observer for Notices {
        fn notice(&self, text: &str) {
            self.0.lock().unwrap().push(text.into());
        }
    }
    let notices = Arc::new(Notices::default());
    let chain = Chain::build(&Context { observer: Some(notices.clone()), ..Context::default() }, WALK).unwrap();
    notices.0.lock().unwrap().clear();
    chain.exactly("filter(print, 2*x, x<3)", 2.0);
    assert!(!chain.holds("filter(printall, x=4, x>2)"));
    assert_eq!(*notices.0.lock().unwrap(), ["(x=1): 2", "(x=2): 4", "(x=3): false", "(x=4): true"]);
}

#[test]
fn several_initial_states_give_a_range_and_a_distribution_a_mean() {
    let mut chain = Chain::new(&format!("{} init x>0 & x<4 endinit", WALK.replace(" init 1", "")));
    let Value::Range { least, greatest } = chain.outcome("P=? [F x=4]").value else { panic!() };
    assert_encloses(least, 0.25, "least");
    assert_encloses(greatest, 0.75, "greatest");
    assert!(chain.holds("P>0.2 [F x=4]") && !chain.holds("P>0.3 [F x=4]"));
    chain.expect(r#"filter(avg, P=? [F x=4], "init")"#, 0.5);

    let state =
        |condition| check::states_satisfying(&chain.engine, &chain.store, condition, GOAL).unwrap().iter().next();
    let mut weights = vec![(state("x=1").unwrap(), 0.25), (state("x=3").unwrap(), 0.75)];
    weights.sort_by_key(|(state, _)| *state);
    chain.store.initial = Initial::Distribution(weights);
    chain.expect("P=? [F x=4]", 0.625);
    chain.expect("P=? [X x=4]", 0.375);
    chain.expect("x", 2.5);
    assert!(chain.holds("P>0.6 [F x=4] & P>0 [X x=4]") && !chain.holds("E [X x=4]"));
}

#[test]
fn a_file_has_names_constants_and_labels() {
    let chain = Chain::new(MACHINE);
    let text = "const double T; const unused; label \"ok\" = !\"down\";\n\"twice\": 2 * \"share\"\n\
                \"share\": S=? [ \"ok\" ];;\nP=? [ // first failure\n  F<=T !up ]";
    let run = |selected: &[&str], constants: &Constants| {
        let mut list = PropertyList::parse(chain.engine.context(), "p.csl", text.to_owned().into())?;
        selected.iter().try_for_each(|property| list.select(property))?;
        assert!(list.model_constants(constants).is_empty());
        ctmc::Result::Ok(
            chain.check_list(&list, constants)?.into_iter().map(|outcome| outcome.name).collect::<Vec<_>>(),
        )
    };
    assert_eq!(run(&[], &Constants::new().with("T", 1)).unwrap(), ["twice", "share", "P=? [ F<=T !up ]"]);
    assert_eq!(run(&["share", "1 - \"twice\""], &Constants::new()).unwrap(), ["share", "1 - \"twice\""]);
    assert_refused(run(&[], &Constants::new()), "`-c T=VALUE`");
}

#[test]
fn properties_share_a_solution() {
    let passes = |file: &str| {
        let chain = Chain::new(MACHINE);
        chain.check(file).unwrap();
        chain.engine.passes()
    };
    let together =
        passes("R=? [I=50]; R=? [I=50] + R=? [I=50]; R=? [I=49]; P=? [F=48 up]; S=? [up]; R=? [S]; S>0.1 [!up]");
    assert!(together < 2 * passes("R=? [I=50]; S=? [up]"));
}

#[test]
fn a_time_limit_leaves_bounds() {
    let mut chain = Chain::new(MACHINE);
    let late = Context { deadline: Some(std::time::Instant::now()), ..Context::default() };
    chain.engine = ctmc::engine::Engine::new(&late, chain.store.matrix.clone()).unwrap();
    let outcomes = chain.check("P=? [ up U[1000,2000] !up ] + S=? [up]; up").unwrap();
    assert!(matches!(outcomes[0].value, Value::Number(value) if value.contains(0.75)));
    assert_eq!(outcomes[1].value, Value::Truth(Some(true)));
}

#[test]
fn ctl_comes_with_shortest_traces() {
    let chain = Chain::new(WALK);
    let trace = |property| chain.outcome(property).trace;
    let along =
        |path: &[i32], loops_to| Some(Trace { states: path.iter().map(|x| format!("(x={x})")).collect(), loops_to });
    assert_eq!(trace("A [ G x<3 ]"), along(&[1, 2, 3], None));
    assert_eq!(trace(r#"E [ F "deadlock" ]"#), along(&[1, 0], None));
    assert_eq!(trace("E [ X x>1 ]"), along(&[1, 2], None));
    assert_eq!(trace("A [ F x=4 ]"), along(&[1, 0], Some(1)));
    assert_eq!(trace(r#"A [ F "deadlock" ]"#), along(&[1, 2], Some(0)));
    assert_eq!(trace("A [ G x<9 ]"), None);
    assert!(chain.holds(r#"P>=1 [ F "deadlock" ] & !A [ F "deadlock" ] & A [ G E [ F "deadlock" ] ]"#));

    let line = Chain::new("ctmc module m x : [0..3000]; [] x<3000 -> (x'=x+1); [] x=2000 -> (x'=1998); endmodule");
    line.exactly("filter(count, A [ F x=3000 ])", 1000.0);
    let lasso = line.outcome("A [ F x=3000 ]").trace.unwrap();
    assert_eq!((lasso.states.len(), lasso.loops_to), (2001, Some(1998)));
}

#[test]
fn mistakes_are_named() {
    let chain = Chain::new(MACHINE);
    for (property, words) in [
        ("P=? [ F G up ]", "LTL is not supported"),
        ("P=? [ (F up) & (F !up) ]", "LTL is not supported"),
        ("P=? [ up U !up U up ]", "LTL is not supported"),
        ("F up", "belongs in the brackets"),
        ("S=? [ \"dwon\" ]", "no label \"dwon\"; there are \"deadlock\", \"down\", \"init\""),
        ("S=? [ down ]", "as \"down\""),
        ("R{\"cost\"}=? [S]", "no reward structure \"cost\""),
        ("R{3}=? [S]", "no reward structure 3"),
        ("R=? [F<=1 up]", "no time bound"),
        ("P>1.5 [F up]", "between 0 and 1"),
        ("P=? [F<=-1 up]", "not negative"),
        ("P=? [F[2,1] up]", "is empty"),
        ("P=? [F<=(up?1:2) up]", "must be constant"),
        ("P=? [X<=1 up]", "takes no time bound"),
        ("S=? [ P=? [F up] ]", "must be a Boolean"),
        ("1 + filter(range, 1)", "whole property"),
        ("\"down\": true", "already in use"),
        ("\"a\": !\"a\"", "in terms of itself"),
    ] {
        assert_refused(chain.check(property), words);
    }
}

//! Questions that end at a target, on models that go on beyond it.

use crate::assert_close;
use ctmc::{Chain, Experiment, Input, Observer, Properties, Query, Solution, Solver};
use std::sync::{Arc, Mutex};

/// A walk that rises at rate 2 and falls at rate 1, so that it first reaches 2 after a mean time of 1.25.
fn walk(declaration: &str, rising: &str) -> Input {
    let text = format!(
        "ctmc const top; module m {declaration}; [up] {rising} -> 2 : (n'=n+1); [] n>0 -> 1 : (n'=n-1); endmodule
         rewards \"rises\" [up] true : 1; endrewards"
    );
    Input::text("walk.sm", text).constant("top", 50_000)
}

fn check(solver: &Solver, chain: &Chain, properties: &[&str]) -> ctmc::Result<Solution> {
    solver.check(chain, &properties.iter().copied().fold(Properties::new(), Properties::property))?.proved()
}

fn values(solution: &Solution) -> Vec<f64> {
    solution.results.iter().map(|entry| entry.value.number().unwrap().value).collect()
}

#[derive(Default)]
struct Notices(Mutex<String>);

impl Observer for Notices {
    fn notice(&self, text: &str) {
        self.0.lock().unwrap().push_str(text);
    }
}

#[test]
fn a_model_with_no_end_is_solved_up_to_the_target() {
    let solver = Solver::new();
    let chain = solver.load(&walk("n : int", "true")).unwrap();
    let properties = [r#"R{"time"}=? [ F n>=2 ]"#, r#"R=? [ F n=2 ]"#, "P=? [ F<=1 n>=1 ]", "P=? [ G<=1 n=0 ]"];
    let solution = check(&solver, &chain, &properties).unwrap();
    let expected = [1.25, 2.5, 1.0 - f64::exp(-2.0), f64::exp(-2.0)];
    values(&solution).into_iter().zip(expected).for_each(|(value, truth)| assert_close(value, truth));
    assert_eq!((solution.states, solution.transitions), (None, None));
    let passage = solver.passage(&chain, "n=2", &[], &[]).unwrap().proved().unwrap();
    assert_close(passage.get("mean").unwrap().value, 1.25);

    let witness = check(&solver, &chain, &["E [ F n=2 ]"]).unwrap().results.remove(0).trace.unwrap();
    assert_eq!(witness.states, ["(n=0)", "(n=1)", "(n=2)"]);

    for further in ["S=? [ n=0 ]", "P=? [ F[1,2] n=2 ]", "P=? [ F P>0.5 [ F n=2 ] ]", "filter(max, P=? [ F n=2 ])"] {
        let refusal = check(&solver, &chain, &[properties[0], further]).unwrap_err().to_string();
        assert!(refusal.contains("no end"), "{further}: {refusal}");
    }
}

#[test]
fn the_count_is_of_the_whole_model_and_later_questions_see_all_of_it() {
    let solver = Solver::new();
    let chain = solver.load(&walk("n : [0..top]", "n<top").constant("top", 5000)).unwrap();
    for (target, mean) in [(2, 1.25), (2, 1.25), (1, 0.5)] {
        let solution = check(&solver, &chain, &[&format!(r#"R{{"time"}}=? [ F n={target} ]"#)]).unwrap();
        assert_close(values(&solution)[0], mean);
        assert_eq!((solution.states, solution.transitions, chain.is_built()), (Some(5001), None, false));
    }
    let long_run = solver.steady_state(&chain, &Query::new().measure("n=top")).unwrap().proved().unwrap();
    assert_close(values(&long_run)[0], 0.5);
}

#[test]
fn only_a_fault_before_the_target_is_an_error() {
    let notices = Arc::new(Notices::default());
    let solver = Solver::new().observer(notices.clone());
    let chain = solver.load(&walk("n : [0..2]", "true")).unwrap();
    assert_close(values(&check(&solver, &chain, &[r#"R{"time"}=? [ F n=2 ]"#]).unwrap())[0], 1.25);
    assert!(notices.0.lock().unwrap().contains("would become 3"));
    let refusal = check(&solver, &chain, &["P=? [ F<=1 n=3 ]"]).unwrap_err().to_string();
    assert!(refusal.contains("would become 3") && refusal.contains("shortest path"), "{refusal}");
}

#[test]
fn the_cut_chain_answers_as_the_whole_one_does() {
    let text = "ctmc module a x : [0..99]; [] x<99 -> 1+y/9 : (x'=x+1); [pass] x>0 -> 2 : (x'=x-1); endmodule
                module b y : [0..99]; [pass] y<99 -> 1.5 : (y'=y+1); [] y>0 -> y : (y'=y-1); endmodule
                init x+y<2 endinit rewards [pass] true : x; true : y; endrewards";
    let solver = Solver::new();
    let load = || solver.load(&Input::text("pair.sm", text)).unwrap();
    let whole = load();
    solver.build(&whole).unwrap();
    for property in [
        "P=? [ x<4 U y=3 ]",
        "P=? [ x+y<6 U[1,2] y=2 ]",
        "P=? [ x+y<6 U>0 y=1 ]",
        "P=? [ x<4 W<=3 y=3 ]",
        "P=? [ y=3 R x<4 ]",
        "R=? [ F x+y=5 ]",
        r#"P=? [ x<3 U<=1 y>2 ] / R{"time"}=? [ F x>3 | y>3 ]"#,
        "P>=1 [ x<4 U y=3 ] ? 1 : 2",
    ] {
        let properties = ["min", "avg"].map(|reduction| format!(r#"filter({reduction}, {property}, "init")"#));
        let [cut, expected] =
            [&load(), &whole].map(|chain| check(&solver, chain, &[&properties[0], &properties[1]]).unwrap());
        assert_eq!((cut.states, cut.transitions), (Some(10_000), None), "{property}");
        for (found, expected) in cut.results.iter().zip(&expected.results) {
            let [found, expected] = [found, expected].map(|entry| entry.value.number().unwrap());
            assert!(found.lower <= expected.upper && expected.lower <= found.upper, "{property}");
        }
    }
}

#[test]
fn a_net_earns_for_immediate_firings_up_to_the_target() {
    let net = r##"<project><gspn><nodes><place name="new"/><place name="done"/>
        <transition name="come" type="EXP" delay="2" nservers="1"/><transition name="file" type="IMM" weight="1+#done"/>
        </nodes><edges><arc kind="OUTPUT" tail="come" head="new"/><arc kind="INPUT" tail="new" head="file"/>
        <arc kind="OUTPUT" tail="file" head="done"/></edges></gspn></project>"##;
    let solver = Solver::new();
    let chain = solver.load(&Input::text("desk.PNPRO", net)).unwrap();
    assert_close(values(&check(&solver, &chain, &[r#"R{"file"}=? [ F done=7 ]"#]).unwrap())[0], 7.0);
}

#[test]
fn an_experiment_needs_no_more_of_the_model_than_its_runs() {
    let properties = Properties::text("walk.props", r#"const k; R{"time"}=? [ F n=k ]"#);
    let (experiment, mut means) = (Experiment::parse("k=1:2").unwrap().with_properties(&properties), Vec::new());
    let ending = Solver::new().threads(2).experiment(
        &walk("n : int", "true"),
        &experiment,
        |solver, chain, constants| solver.check(chain, &properties.clone().constants(constants))?.proved(),
        |_, solution| solution.map(|solution| means.extend(values(&solution))),
    );
    ending.unwrap();
    assert_eq!(means.len(), 2);
    means.into_iter().zip([0.5, 1.25]).for_each(|(value, truth)| assert_close(value, truth));
}

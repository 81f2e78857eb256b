//! Long texts are read, and deep or explosive ones are refused, on a test thread's small stack.

use crate::{Chain, assert_refused};
use ctmc::context::{Budget, Context};
use ctmc::prism::{self, Constants, PropertyList};

fn compile(rest: &str) -> ctmc::Result<ctmc::model::Model> {
    prism::compile(
        &Default::default(),
        "m.sm",
        format!("ctmc module m x : [0..3]; [a] x<3 -> (x'=x+1); endmodule {rest}"),
        &Constants::new(),
    )
}

fn repeat(count: usize, part: impl Fn(usize) -> String) -> String {
    (0..count).map(part).collect()
}

#[test]
fn long_lists_are_not_deep() {
    let model = compile(&format!(
        "formula sum = x{}; formula any = false{}; formula table = {} -1; const c0 = 0; {}",
        "+x".repeat(50_000),
        repeat(50_000, |k| format!("|x={k}")),
        repeat(50_000, |k| format!("x={k} ? {} :", 2 * k)),
        repeat(20_000, |k| format!("const c{} = c{k}+1;", k + 1)),
    ))
    .unwrap();
    let value = |name: &str| {
        let definition = model.vocabulary.definitions.iter().find(|definition| definition.name == name);
        definition.unwrap().value.evaluate(&[30_000]).unwrap()
    };
    assert_eq!(["sum", "any", "table", "c20000"].map(value), [1_500_030_000.0, 1.0, 60_000.0, 20_000.0]);
}

#[test]
fn the_deepest_expression_can_be_solved() {
    let deep = format!("{}x{}", "min(3,".repeat(490), ")".repeat(490));
    let chain =
        Chain::new(&format!("ctmc module m x : [0..3]; [] {deep}<3 -> (x'=x+1); endmodule label \"l\" = {deep}=3;"));
    chain.exactly(r#"P=? [ F "l" ]"#, 1.0);
    assert!(chain.holds(&format!("{}x=3{}", "E [ F ".repeat(64), " ]".repeat(64))));
    assert_refused(chain.check(&format!("{}x=3{}", "E [ F ".repeat(65), " ]".repeat(65))), "more than 64 operators");
}

#[test]
fn deep_nesting_is_refused() {
    for opening in ["(", "-", "!", "2^", "true=>", "min(1,", "true?"] {
        assert_refused(compile(&format!("formula f = {}", opening.repeat(100_000))), "nested too deeply");
    }
    assert_refused(compile(&format!("system {}", "(".repeat(100_000))), "nested too deeply");
    let blocks = repeat(5000, |k| format!("system \"s{k}\" \"s{}\" endsystem ", k + 1));
    assert_refused(compile(&format!("{blocks} system \"s5000\" m endsystem")), "nested too deeply");
    for keyword in ["const", "formula"] {
        let forward = repeat(5000, |k| format!("{keyword} f{k} = f{};", k + 1));
        assert_refused(compile(&format!("{forward} const f5000 = 1;")), "nested too deeply");
    }
    let backward = repeat(5000, |k| format!("formula f{} = 1-f{k};", k + 1));
    assert_refused(compile(&format!("formula f0 = x; {backward}")), "nested too deeply");
    for opening in ["P=? [ F ", "R{", "filter(min, ", "A [ x=0 U ", "F ", "S=? [ true {", "P>("] {
        assert_refused(PropertyList::parse(&Context::default(), "p", opening.repeat(20_000).into()), "");
    }
    let vocabulary = compile("").unwrap().vocabulary;
    let properties = |text: &str| {
        PropertyList::parse(&Context::default(), "p", text.to_owned().into())?.compile(
            &vocabulary,
            &Constants::new(),
            &|_| Ok(None),
        )
    };
    for (used, defined) in [(0, 1), (1, 0)] {
        let chain = repeat(5000, |k| format!("\"p{}\": P>0.5 [ X \"p{}\" ];", k + defined, k + used));
        assert_refused(properties(&format!("\"p{}\": true; {chain}", 5000 * used)), "nested");
    }
}

#[test]
fn a_model_that_outgrows_the_cap_is_refused() {
    let capped = |rest: &str| {
        let context = Context { memory: Budget::new(32 << 20), ..Context::default() };
        let text = format!("ctmc module m x : [0..3]; [] x<3 -> (x'=x+1); endmodule {rest}");
        prism::compile(&context, "m.sm", &text, &Constants::new())
    };
    let doubling = |times| format!("formula f0 = x; {}", repeat(times, |k| format!("formula f{} = f{k}*f{k};", k + 1)));
    assert!(capped(&doubling(12)).is_ok());
    assert_refused(capped(&doubling(19)), "written out, needs at least");
    assert_refused(capped(&format!("formula f = x{};", "+x".repeat(200_000))), "reading the model needs at least");
}

#[test]
fn many_modules_and_combinations_of_commands_are_within_the_limits() {
    let toggle =
        |k| format!("module m{k} x{k} : bool; [a] true -> (x{k}'=!x{k}); [a] true -> 3 : (x{k}'=!x{k}); endmodule ");
    assert_eq!(Chain::new(&format!("ctmc {}", repeat(60, toggle))).store.matrix.largest_exit_rate(), 4_f64.powi(60));
    let station = |k: usize| {
        let (first, before) = (k == 0, (k + 1999) % 2000);
        format!(
            "module m{k} x{k} : bool init {first}; [a{k}] x{k} -> (x{k}'=false); [a{before}] true -> (x{k}'=true); endmodule "
        )
    };
    Chain::new(&format!("ctmc {}", repeat(2000, station))).expect("S=? [ x7 ]", 1.0 / 2000.0);
}

#[test]
fn many_variables_are_within_the_limits() {
    let variables = repeat(100_000, |k| format!("x{k} : bool;"));
    Chain::new(&format!("ctmc module m {variables} [] true -> (x7'=!x7); endmodule")).expect("S=? [ x7 ]", 0.5);
}

#[test]
fn exponential_growth_is_refused() {
    let doubling = repeat(100, |k| format!("formula f{} = f{k}*f{k};", k + 1));
    assert_refused(compile(&format!("formula f0 = x; {doubling}")), "operations");
    assert!(compile(&format!("formula f0 = 1; {doubling}")).is_ok());
    let pairs =
        repeat(40, |k| format!("module l{k} [a] true -> true; endmodule module r{k} [a] true -> true; endmodule "));
    let system = repeat(40, |k| format!("|| (l{k} ||| r{k})"));
    assert_refused(compile(&format!("{pairs} system m {system} endsystem")), "operations");
}

use crate::{Chain, assert_refused};
use ctmc::context::Context;
use ctmc::expr::Expr;
use ctmc::prism::{self, Constants};

fn build(text: &str) -> ctmc::Result<Chain> {
    Chain::build(&Context::default(), text)
}

#[test]
fn declarations_come_in_any_order() {
    let chain = Chain::new(
        "\u{feff}// Windows line ends\r\nmodule m x : [low..low+1]; b : bool init on; n : int init -5;\r\n\
         [] x=low -> up : (x'=x+1); [] x>low -> (x'=low); endmodule\r\n\
         formula up = twice*half; rate twice = 2*base; prob half = .5; const base = 3; const bool on = base>2;\n\
         const int low = -base; stochastic // no line end",
    );
    chain.expect("S=? [ x=-2 & b & n=-5 ]", 0.75);
}

#[test]
fn names_that_prism_reserves_work_where_they_are_not_ambiguous() {
    let chain = Chain::new(
        "ctmc const double rate = 3; module m S : [0..1] init 1; I : [0..1]; R : [0..1];
         [] S>0 -> rate : (S'=0) & (I'=1); [] I>0 -> 1 : (I'=0) & (R'=1); [] R>0 -> 1 : (R'=0) & (S'=1); endmodule",
    );
    chain.expect("S=? [ S>0 ]", 1.0 / 7.0);
    chain.exactly("P=? [ S>0 | I>0 U R>0 ]", 1.0);
}

#[test]
fn constants_take_given_values() {
    let text = "ctmc const N; const double r; const bool b; const k = 2; module m x : [0..N]; endmodule";
    let compile = |pairs: &[(&str, &str)]| {
        prism::compile(&Default::default(), "m.sm", text, &pairs.iter().copied().collect::<Constants>())
    };
    let model = compile(&[("N", "1e1"), ("r", "1/4"), ("b", "true")]).unwrap();
    assert_eq!(model.vocabulary.variables[0].range, (0, 10));
    assert_eq!(model.vocabulary.definitions[1].value, Expr::Constant(0.25));
    assert_refused(compile(&[("r", "1")]), "`N`, `b` have no value; pass them with `-c N=VALUE,b=VALUE`");
    assert_refused(compile(&[("n", "1")]), "no constant `n`");
    assert_refused(compile(&[("N", "2.5"), ("r", "1"), ("b", "true")]), "cannot be given the value `2.5`");
    assert_refused(compile(&[("N", "2"), ("r", "1"), ("b", "1")]), "`b` is a Boolean");
    assert_refused(compile(&[("N", "2"), ("r", "1"), ("b", "true"), ("k", "3")]), "`k` has a value here");
}

#[test]
fn formulas_expand_before_copies_rename_all_at_once() {
    let chain = Chain::new(
        "ctmc const double ra = 1; const double rb = 5; formula free = b=0;
         module second = first [a=b, b=a, ra=rb] endmodule
         module first a : [0..1]; [] a=0 & free -> ra : (a'=1); [] a=1 -> 2 : (a'=0); endmodule
         module third = second [b=c, a=never] endmodule const never = 0;",
    );
    chain.expect("S=? [ a=1 ]", 0.125);
    chain.expect("S=? [ b=1 ]", 0.625);
    chain.expect("S=? [ c=1 ]", 5.0 / 7.0);
    chain.exactly("filter(count, a=1 & b=1)", 0.0);
}

#[test]
fn the_system_decides_who_steps_together() {
    let rate_of = |system: &str, reward: &str| {
        let chain = Chain::new(&format!(
            "ctmc module a [go] true -> 2 : true; endmodule
             module b [go] true -> 3 : true; [other] true -> 7 : true; endmodule
             module c x : bool; [go] true -> 1 : true + 4 : (x'=!x); endmodule
             {system} rewards {reward} true : 1; endrewards"
        ));
        chain.number("R=? [S]").value.round()
    };
    assert_eq!(rate_of("", "[go]"), 30.0);
    assert_eq!(rate_of("system a ||| b ||| c endsystem", "[go]"), 10.0);
    assert_eq!(rate_of("system a ||| (b || c) endsystem", "[go]"), 17.0);
    assert_eq!(rate_of("system a/{go} ||| b || c endsystem", "[go]"), 15.0);
    assert_eq!(rate_of("system a || b ||| c endsystem", "[go]"), 16.0);
    assert_eq!(rate_of("system (a || b) ||| c endsystem", "[go]"), 11.0);
    assert_eq!(rate_of("system (a || b)/{go} || c endsystem", "[go]"), 5.0);
    assert_eq!(rate_of("system (a || b)/{go} || c endsystem", "[]"), 6.0);
    assert_eq!(rate_of("system a || b{go<-other, other<-go} || c endsystem", "[go]"), 70.0);
    assert_eq!(rate_of("system a || b{other<-go} || c endsystem", "[go]"), 100.0);
    assert_eq!(rate_of("system (a |[other]| b) || c endsystem", "[other]"), 0.0);
    assert_eq!(rate_of("system a/{other} || b || c{other<-go} endsystem", "[go]"), 30.0);
    let pair = r#"system "pair" a || b endsystem system "unused" c endsystem"#;
    assert_eq!(rate_of(&format!(r#"system "all" "pair" ||| c endsystem {pair}"#), "[go]"), 11.0);
    assert_eq!(rate_of(&format!(r#"system "pair"/{{go}} || c endsystem {pair}"#), "[]"), 6.0);
    assert_eq!(rate_of(r#"system "all" endsystem system "all" (a ||| b) || c endsystem"#, "[go]"), 25.0);
}

#[test]
fn rewards_are_earned_per_firing_in_the_state_that_is_left() {
    let chain = Chain::new(
        "ctmc module m n : [0..2];
         [in] n<2 -> 1 : (n'=n+1); [out] n>0 -> 1 : (n'=n-1); [] n=2 -> 9 : true; endmodule
         module gate [out] true -> (n>0 ? 1 : 0/0) : true; endmodule
         rewards [out] true : 2/n; [out] n=2 : 3; [] true : 1; n=0 : 30; endrewards",
    );
    chain.expect("R=? [S]", (2.0 + 1.0 + 3.0 + 9.0 + 30.0) / 3.0);
    chain.expect("R=? [I=0]", 30.0);
}

#[test]
fn long_tables_of_rewards_add_up() {
    let commands: String = (0..700).map(|s| format!("[] s={s} -> 2 : (s'={});", (s + 1) % 700)).collect();
    let items: String = (0..2100).rev().map(|k| format!("s={} & s!=5 : {k};", k / 3)).collect();
    let chain = Chain::new(&format!(
        "ctmc module m s : [0..699]; {commands} endmodule rewards {items} s>9 : 0.5; endrewards rewards [] true : s; endrewards"
    ));
    chain.expect("filter(max, R=? [I=0] - (s=5 ? 0 : 9*s+3) - (s>9 ? 0.5 : 0) + 1)", 1.0);
    chain.expect("R=? [S]", (f64::from((0..2100).sum::<i32>()) - 48.0 + 345.0) / 700.0);
    chain.expect("R{2}=? [S]", 699.0);
}

#[test]
fn a_rate_of_zero_is_no_transition() {
    let chain = Chain::new("ctmc module m n : [0..2]; [] true -> 2-n : (n'=n+1); [] n=0 -> 0 : (n'=9); endmodule");
    assert_eq!((chain.store.matrix.states(), chain.store.matrix.transitions()), (3, 2));
    assert!(chain.holds(r#"filter(forall, "deadlock" <=> n=2)"#));
}

#[test]
fn errors_show_the_place_and_the_state() {
    let text = "ctmc\nmodule m\n\tn : [0..5]; busy : bool init true;\n\t[] n<5 -> 2.5 - n : (n'=n+1);\nendmodule";
    assert_refused(
        build(text),
        "model.sm:4:12: rate `2.5 - n` is -0.5 in state (n=3, busy=true); rates cannot be negative, \
         so tighten the guard or mend the rate\n   [] n<5 -> 2.5 - n : (n'=n+1);\n             ^^^^^^^",
    );
}

#[test]
fn mistakes_are_named() {
    for (commands, rest, words) in [
        ("[] true -> (x'=x+1);", "", "`x` would become 3, outside its range [0..2], in state (x=2)"),
        ("[] true -> x/x : true;", "", "rate `x/x` is NaN"),
        ("[] true -> 1/x : true;", "", "rate `1/x` is inf"),
        ("[] mod(1,x)=0 -> true;", "", "positive divisor"),
        ("[] true -> (x'=x/2);", "", "new value of `x` must be an integer"),
        ("[] x -> true;", "", "a guard must be a Boolean"),
        ("[] true -> (x'=1) & (x'=2);", "", "assigned it already"),
        ("[] true -> (y'=1);", "module n y : [0..1]; endmodule", "not `m`'s own"),
        ("[a] true -> (g'=true);", "global g : bool;", "may not write a global"),
        ("[] true -> (k'=1);", "const k = 1;", "not a variable"),
        ("[] z=0 -> true;", "", "no variable, constant or formula `z`"),
        ("[] true -> 1 : x'=1;", "", "in parentheses"),
        ("[] true -> (x'=1)", "", "expected `;`, found `endmodule`"),
        ("", "const x = 1;", "`x` is already in use"),
        ("", "const a = b; formula b = a+1;", "in terms of itself"),
        ("", "const a = x;", "depends on the state"),
        ("", "const a = 2147483647+1;", "32-bit"),
        ("", "const a = 2^-1;", "exponent"),
        ("", "const a = 0.5;", "must be an integer"),
        ("", "global y : [3..2];", "range of `y` is empty"),
        ("", "global y : [0..2] init 3;", "initial value of `y` is 3"),
        ("", "global y : bool init true; init x=0 endinit", "its own `init`"),
        ("", "module n = m [a=b] endmodule", "must rename the variable `x`"),
        ("", "module n = m [x=y, x=z] endmodule", "renamed twice"),
        ("", "module n = n [x=y] endmodule", "only after it is declared"),
        ("", "module m endmodule", "already a module"),
        ("", "module n endmodule system m endsystem", "leaves out the module `n`"),
        ("", "system m || m endsystem", "twice"),
        (
            "[a] true -> true;",
            "module n endmodule module o = m [x=y] endmodule system m ||| n || o endsystem",
            "add parentheses",
        ),
        ("", "system m/{a} endsystem", "no action `a`"),
        ("", r#"system "s" endsystem"#, r#"no system "s""#),
        ("", r#"system "s" m || "s" endsystem"#, "twice"),
        ("", r#"system "s" "s" endsystem"#, "within itself"),
        ("", r#"system "s" m endsystem system "s" m endsystem"#, "already a system"),
        ("", "system m endsystem system m endsystem", "only the first"),
        ("", "rewards [typo] true : 1; endrewards", "no command has the action `typo`"),
        ("", "rewards \"r\" endrewards rewards \"r\" endrewards", "already a reward structure"),
        ("", "label \"init\" = true;", "built in"),
        ("", "label up = true;", "double quotes"),
        ("", "dtmc", "only a `ctmc`"),
    ] {
        assert_refused(build(&format!("ctmc module m x : [0..2]; {commands} endmodule {rest}")), words);
    }
    assert_refused(build("module m endmodule"), "is an MDP");
    assert_refused(build("ctmc"), "no module");
}

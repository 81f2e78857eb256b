//! Local proofs: never wrong, and followed by the exact check where they fail.

use crate::logic::check;
use crate::oracle::{breadth_first, compile};
use crate::scale::modules;
use ctmc::context::Context;
use ctmc::expr::Type;
use ctmc::{Value, diagram, prism};
use fastrand::Rng;

fn exclusion(count: usize) -> String {
    format!("A [ G {} <= 1 ]", (0..count).map(|i| format!("(s{i}=2 ? 1 : 0)")).collect::<Vec<_>>().join("+"))
}

/// Each module takes a lock by `take`, in which `#` is its number from 1.
fn contenders(count: usize, take: &str) -> String {
    let body = |i: usize| {
        let take = take.replace('#', &(i + 1).to_string());
        format!(
            "s{i} : [0..2]; [] s{i}=0 -> (s{i}'=1); [] s{i}=1 & {take} & (s{i}'=2); [] s{i}=2 -> (s{i}'=0) & (owner'=0);"
        )
    };
    format!("{}global owner : [0..{count}];", modules(count, body))
}

#[test]
fn a_lock_that_names_its_owner_is_proved_locally() {
    let solution = check(&compile(&contenders(200, "owner=0 -> (owner'=#)")), &exclusion(200));
    assert_eq!((solution.stats.method, solution.states), ("split-invariant", None));
    assert_eq!(solution.results[0].value, Value::Truth(Some(true)));
}

#[test]
fn the_exact_check_decides_what_local_proofs_cannot() {
    for (take, holds) in [("owner=0 -> (owner'=1)", true), ("owner<=1 -> (owner'=#)", false)] {
        let solution = check(&compile(&contenders(30, take)), &exclusion(30));
        assert_eq!((solution.stats.method, solution.results[0].value), ("diagram", Value::Truth(Some(holds))));
        assert_eq!(solution.results[0].trace.as_ref().map(|trace| trace.states.len()), (!holds).then_some(5));
    }
}

#[test]
fn whatever_is_proved_locally_is_true_and_free_of_faults() {
    let (mut proved, mut refuted) = (0, 0);
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let mut text = String::from("ctmc global g : [0..3]; global h : [0..1000000000];\n");
        for i in 0..8 {
            let commands = [0, 1].map(|from| {
                let (need, leave, other) = (random.u8(..4), random.u8(..4), random.usize(..8));
                match random.u8(..16) {
                    0 => format!("[] s{i}={from} & s{other}=1 -> (s{i}'=1-s{i});"),
                    1 => format!("[meet] s{i}={from} & g={need} -> (s{i}'=1-s{i});"),
                    2 => format!("[] s{i}={from} & g={need} -> (s{i}'=1-s{i}) & (g'=g+1) & (h'=1-h);"),
                    _ => format!("[] s{i}={from} & g={need} -> (s{i}'=1-s{i}) & (g'={leave});"),
                }
            });
            text += &format!("module m{i} s{i} : [0..1]; {} endmodule\n", commands.join(" "));
        }
        let (model, context) = (compile(&text), Context { threads: Some(1 + seed as usize % 2), ..Context::default() });
        let claim = format!("!(s{}=1 & s{}=1 & g={})", random.usize(..8), random.usize(..8), random.u8(..4));
        let invariant = prism::expression(&Default::default(), "claim", &claim, &model.vocabulary, Type::Bool).unwrap();
        let chain = breadth_first(&model);
        let holds = chain.faults.is_empty() && chain.rows.keys().all(|state| invariant.may_hold(state));
        let is_proved = diagram::proves_invariant(&context, &model, &invariant).unwrap();
        assert!(holds || !is_proved, "{claim}\n{text}");
        proved += usize::from(is_proved);
        refuted += usize::from(!holds);
    }
    assert!(proved > 30 && refuted > 30, "{proved} proved, {refuted} refuted");
}

use crate::{Chain, assert_refused};
use ctmc::expr::{Binary, Expr, Program, Type, Unary};
use ctmc::model::Vocabulary;
use ctmc::prism;
use fastrand::Rng;

fn constant(text: &str, kind: Type) -> ctmc::Result<Expr> {
    prism::expression(&Default::default(), "text", text, &Vocabulary::default(), kind)
}

#[test]
fn operators_bind_and_group_as_in_prism() {
    for (text, value) in [
        ("-2^2", 4),
        ("2^3^2", 512),
        ("10-4-3", 3),
        ("2*-1+5", 3),
        ("1+2*3^2", 19),
        ("mod(-1,3)", 2),
        ("round(-1.5)", -1),
        ("round(2.5)", 3),
        ("round(0.49999999999999994)", 0),
        ("floor(-.5)", -1),
        ("func(ceil,7/2)", 4),
        ("max(1,7,3)", 7),
        ("false ? 1 : true ? 2 : 3", 2),
        ("true ? 1 : mod(1,0)", 1),
        ("-2147483648", i32::MIN),
    ] {
        assert_eq!(constant(text, Type::Int).unwrap(), Expr::Constant(value.into()), "{text}");
    }
    for (text, value) in
        [("8/4/2", 1.0), ("1e3", 1000.0), ("2.0^-1", 0.5), ("log(16,4)", 2.0), ("1/(0*-1)", f64::INFINITY)]
    {
        assert_eq!(constant(text, Type::Real).unwrap(), Expr::Constant(value), "{text}");
    }
    for text in [
        "!1=2",
        "true | false & false",
        "false => false => false",
        "false => true <=> false",
        "1<2 = true",
        "0<-1 | true",
        "!(0/0>1)",
    ] {
        assert_eq!(constant(text, Type::Bool).unwrap(), true.into(), "{text}");
    }
}

#[test]
fn types_are_checked() {
    for (text, words) in [
        ("4/2", "must be an integer"),
        ("min(1,2.0)", "must be an integer"),
        ("mod(3.0,2)", "argument of `mod`"),
        ("1+true", "must be a number"),
        ("1 ? 2 : 3", "must be a Boolean"),
        ("true ? 2 : false", "branch"),
        ("min(1)", "two or more"),
        ("sin(1)", "no function `sin`"),
        ("1.", "unexpected character"),
        ("1e999", "too large"),
    ] {
        assert_refused(constant(text, Type::Int), words);
    }
}

#[test]
fn a_fault_counts_only_in_a_branch_that_is_taken() {
    let chain = Chain::new(
        r#"ctmc module m n : [0..3]; [] n<3 -> (n'=n+1); [] n=3 -> (n'=0); endmodule
        rewards "guarded" n>0 : 6/n; n>0 & mod(4,n)=0 : 1; true : n=0 ? 0 : mod(5,n); endrewards
        rewards "infinite" true : 1/n; endrewards
        rewards "overflow" true : 1000000000*n; endrewards"#,
    );
    chain.expect(r#"R{"guarded"}=? [S]"#, (11.0 + 2.0 + 3.0) / 4.0);
    assert_refused(chain.check(r#"R{"infinite"}=? [S]"#), r#"the reward "infinite" is inf in state (n=0)"#);
    assert_refused(chain.check(r#"R{"overflow"}=? [S]"#), "no value in state (n=3)");
}

fn random(rng: &mut Rng, kind: Type, depth: u32) -> Expr {
    use Binary::*;
    if depth == 0 {
        return match (kind, rng.bool()) {
            (Type::Bool, _) => Expr::Field(3),
            (_, true) => Expr::Field(rng.usize(..3)),
            (Type::Int, _) => Expr::Constant(rng.choice([-2.0, 0.0, 1.0, 3.0, 50_000.0]).unwrap()),
            (Type::Real, _) => Expr::Constant(rng.f64() * 4.0 - 1.0),
        };
    }
    let (choice, operator, count) = (rng.u8(..4), rng.usize(..), rng.usize(1..4));
    let mut part = |kind| {
        let depth = rng.u32(..depth);
        random(rng, kind, depth)
    };
    let pick = |operators: &[Binary]| operators[operator % operators.len()];
    match (kind, choice) {
        (_, 0) => Expr::cases((0..count).map(|_| (part(Type::Bool), part(kind))).collect(), part(kind)),
        (Type::Bool, 1) => Expr::all((0..=count).map(|_| part(kind))),
        (Type::Bool, 2) => Expr::any([!part(kind), part(kind)]),
        (Type::Bool, _) => {
            let operator = pick(&[Equal, NotEqual, Less, LessOrEqual, Greater, GreaterOrEqual]);
            Expr::binary(operator, part(Type::Int), part(Type::Real))
        }
        (Type::Int, 1) => Expr::unary([Unary::Floor, Unary::Ceil, Unary::Round][operator % 3], part(Type::Real)),
        (Type::Int, _) => {
            Expr::binary(pick(&[IntAdd, IntSubtract, IntMultiply, IntPower, Modulo]), part(kind), part(kind))
        }
        (Type::Real, 1) => Expr::product([part(Type::Bool), part(kind), part(Type::Int)]),
        (Type::Real, _) => {
            Expr::binary(pick(&[Add, Subtract, Multiply, Divide, Power, Log, Min, Max]), part(kind), part(Type::Int))
        }
    }
}

#[test]
fn columns_agree_with_states_one_by_one() {
    let mut rng = Rng::with_seed(1);
    let (mut values, mut faults) = (0, 0);
    for case in 0..3000 {
        let expression = random(&mut rng, [Type::Bool, Type::Int, Type::Real][case % 3], 4);
        let states: Vec<_> = (0..[1, 7, 600][case / 3 % 3])
            .map(|_| [rng.i32(-2..4), rng.i32(0..3), rng.i32(1..99), rng.i32(0..2)])
            .collect();
        let load = |field: usize, offset: usize, column: &mut [f64]| {
            column.iter_mut().zip(&states[offset..]).for_each(|(out, state)| *out = state[field].into());
            Ok(())
        };
        let mut out = vec![0.0; states.len()];
        let fault = Program::new(&expression).run(&load, &mut out).unwrap();
        let expected: Vec<_> = states.iter().map(|state| expression.evaluate(state)).collect();
        assert_eq!(
            fault,
            expected.iter().enumerate().find_map(|(at, value)| Some((at, value.err()?))),
            "{expression:?}"
        );
        faults += usize::from(fault.is_some());
        for (found, expected) in out.iter().zip(expected.iter().map_while(|value| value.ok())) {
            assert!(*found == expected || (found.is_nan() && expected.is_nan()), "{expression:?}: {found} {expected}");
            values += 1;
        }
        let stored = postcard::to_stdvec(&expression).unwrap();
        assert_eq!(format!("{:?}", postcard::from_bytes::<Expr>(&stored).unwrap()), format!("{expression:?}"));
    }
    assert!(values > 100_000 && faults > 100, "{values} values, {faults} faults");
}

#[test]
fn a_stored_expression_cannot_be_arbitrarily_deep() {
    let deep = (0..1500).fold(Expr::Field(0), |inner, _| Expr::Unary(Unary::Negate, Box::new(inner)));
    assert!(postcard::from_bytes::<Expr>(&postcard::to_stdvec(&deep).unwrap()).is_err());
}

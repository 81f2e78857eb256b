//! Damaged texts are accepted or refused, and never cause a panic.

use crate::Chain;
use ctmc::prism::{self, Constants};
use fastrand::Rng;

const MODEL: &str = r#"ctmc // two desks é
const int N = 2 ; const double mu = 1.5e0 ; rate slow = mu / 3 ; global g : [ - 1 .. N ] init 0 ;
formula busy = x > 0 & ! b ; label "full" = x = N | y = N ;
module one x : [ 0 .. N ] ; b : bool init false ;
[ in ] x < N -> mu : ( x' = x + 1 ) + slow : ( b' = ! b ) ;
[ out ] busy => b -> ( b ? 2 ^ x : log ( 8 , 2 ) ) : ( x' = max ( 0 , mod ( x - 1 , N ) ) ) & ( b' = x = 1 <=> b ) ;
[ ] g < N -> ( g' = floor ( g / 2 ) + 1 ) ; endmodule
module two = one [ x = y , b = c , out = away ] endmodule
system ( one / { out } ) |[ in ]| two { away <- gone } endsystem
rewards "r" busy : x ; [ gone ] true : 2 ; [ ] g = 0 : 1 ; endrewards"#;

const PROPERTIES: &str = r#"const double T = 0.5 ; label "idle" = x = 0 & ! "deadlock" ;
"a" : P =? [ ! "full" U <= T y = 1 ] ; "b" : S >= 0.25 [ P > 0.5 [ X "idle" ] ] ;
R { "r" } =? [ C <= 2 ] / R { 1 } =? [ I = 1 ] + "a" ; R =? [ F "full" { "init" } { max } ] ;
filter ( avg , P =? [ G [ 1 , 2 ] x < 2 ] , "b" | b ) ; A [ G E [ x > 0 W "init" ] ] ; P < 1 [ b R > 0 c ] ;
filter ( count , filter ( argmax , R =? [ C ] ) ) ;"#;

const STRANGERS: &[&str] =
    &["0", "-1", "2147483647", "1e308", "0/0", "\"", "é", "\0", "\n", "//", "'", "?", "true", "F", "init"];

fn mutate(rng: &mut Rng, text: &str) -> String {
    let mut words: Vec<_> = text.split(' ').collect();
    for _ in 0..rng.usize(1..4) {
        let (here, there) = (rng.usize(..words.len()), rng.usize(..words.len()));
        match rng.u8(..12) {
            0 => words.truncate(here + 1),
            1 | 2 => words[here] = "",
            3 => words.swap(here, there),
            4 | 5 => words.insert(here, words[there]),
            6..9 => words[here] = words[there],
            _ => words[here] = rng.choice(STRANGERS).unwrap(),
        }
    }
    words.join(if rng.u8(..20) == 0 { "" } else { " " })
}

#[test]
fn damaged_models() {
    let mut rng = Rng::with_seed(2);
    let mut accepted = 0;
    for _ in 0..20_000 {
        match prism::compile(&Default::default(), "m.sm", mutate(&mut rng, MODEL), &Constants::new()) {
            Err(error) => assert!(error.to_string().starts_with("m.sm:"), "{error}"),
            Ok(model) => {
                accepted += 1;
                let variables = &model.vocabulary.variables;
                let state: Vec<_> = variables.iter().map(|it| rng.i64(it.range.0..=it.range.1) as i32).collect();
                for factor in model.events.iter().flat_map(|event| &event.factors) {
                    let mut check = |rate: f64, values: &[i32]| {
                        assert!(rate > 0.0 && rate.is_finite() && values.len() == factor.writes().len());
                    };
                    let _ = factor.moves(&state, &mut check);
                }
            }
        }
    }
    assert!(accepted > 200, "only {accepted} were models");
}

#[test]
fn damaged_properties() {
    let chain = Chain::new(MODEL);
    assert_eq!(chain.check(PROPERTIES).unwrap().len(), 8);
    let mut rng = Rng::with_seed(3);
    let mut accepted = 0;
    for _ in 0..8000 {
        let text = mutate(&mut rng, PROPERTIES);
        // A huge time is no damage, only slow.
        if !text.contains("1e308") && !text.contains("2147483647") {
            accepted += usize::from(chain.check(&text).is_ok());
        }
    }
    assert!(accepted > 100, "only {accepted} were properties");
}

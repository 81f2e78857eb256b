//! The parts of elimination, against fractions.

use crate::chains::{SHAPES, Shape, engine, random_chain, set_of};
use crate::oracle::{Fraction, Oracle, assert_encloses, fraction, mix, weigh};
use ctmc::bounds::Bounds;
use ctmc::elimination::{Arithmetic, Product, Solver, System, Wide, stationary_bounds};
use fastrand::Rng;
use num_traits::{Signed, Zero};

fn exactly(number: Wide) -> Fraction {
    if number.is_zero() {
        return Fraction::zero();
    }
    let [high, low, exponent]: [u64; 3] = bytemuck::cast(number);
    Fraction::from_integer((u128::from(high) << 64 | u128::from(low)).into()) * fraction(2.0).pow(exponent as i32 - 127)
}

#[test]
fn wide_operations_are_as_accurate_as_the_proof_assumes() {
    let random = &mut Rng::with_seed(1);
    let mut number = || {
        let mut word = || [0, 1, u64::MAX, random.u64(..), random.u64(..)][random.usize(..5)];
        bytemuck::cast::<_, Wide>([word() | 1 << 63, word(), random.i64(-80..80) as u64])
    };
    for _ in 0..3000 {
        let (a, b) = (number(), number());
        let (x, y) = (exactly(a), exactly(b));
        let excess = (&x - &y).max(Fraction::zero());
        assert!((exactly(a.excess_over(b)) - excess).abs() <= &x * fraction(2f64.powi(-118)), "{a:?}, {b:?}");
        for (found, truth) in [(a + b, &x + &y), (a * b, &x * &y), (a.reciprocal(), x.recip())] {
            assert!((exactly(found) - &truth).abs() <= truth * fraction(2f64.powi(-118)), "{a:?}, {b:?}");
            assert_eq!(bytemuck::cast::<_, [u64; 3]>(found)[0] >> 63, 1);
        }
    }
}

#[test]
fn wide_numbers_convert_at_both_ends_of_the_doubles() {
    for number in [0.0, 5e-324, 3e-310, f64::MIN_POSITIVE, 0.1, 1.0, f64::MAX] {
        assert_eq!(exactly(number.into()), fraction(number));
        assert_eq!(Wide::from(number).to_f64(), number);
    }
    for power in [-3000, -1080, -1074, -1060, -1022, 0, 1023, 1026, 3000] {
        let number = Wide::from(3.0).reciprocal().shifted(power);
        assert_encloses(number.to_bounds(), &exactly(number), "conversion");
    }
}

/// Rates up to 2^±95 on long paths make doubles drop entries, which only the absolute term covers.
#[test]
fn doubles_bound_their_rounding_and_what_they_drop() {
    let (mut in_doubles, mut refined, mut dropped) = (0, 0, 0);
    for seed in 0..120 {
        let random = &mut Rng::with_seed(seed);
        let states = random.u64(3..=14);
        let mut triples = random_chain(random, SHAPES[seed as usize % 5], states, [2, 20, 45][seed as usize % 3]);
        if seed % 4 == 0 {
            let climb = |state| [(state - 1, state, 1.1 * 2f64.powi(-95)), (state, state - 1, 1.3 * 2f64.powi(95))];
            triples = (1..states).flat_map(climb).collect();
        }
        let (engine, oracle) = (engine(states, &triples), Oracle::new(states as usize, &triples));
        let set = oracle.transient(&(0..states).map(|state| state > 0).collect::<Vec<_>>());
        let members: Vec<usize> = (0..set.len()).filter(|&state| set[state]).collect();
        let system = System::load(&engine, &set_of(&engine, |state| set[state])).unwrap();
        let times = oracle.times(&set);
        let [(source, b), (reward, f)] = [(); 2].map(|()| {
            let chosen = random.usize(..set.len());
            let entry = |state: usize| if state == chosen { 0.7 } else { 0.0 };
            let wide: Vec<Wide> = members.iter().map(|&state| entry(state).into()).collect();
            (wide, (0..set.len()).map(|state| fraction(entry(state))).collect::<Vec<_>>())
        });
        let (left, rewards) = (mix(&b, &times), [&reward[..]]);
        let products: [(_, Vec<Fraction>); 3] = [
            (
                Product { source: Some(&source), rewards: &[] },
                members.iter().map(|&state| left[state].clone()).collect(),
            ),
            (
                Product { source: None, rewards: &rewards },
                members.iter().map(|&state| weigh(&f, times[state].clone())).collect(),
            ),
            (Product { source: Some(&source), rewards: &rewards }, vec![weigh(&f, left.clone())]),
        ];
        for ((product, truths), arithmetic) in
            products.iter().flat_map(|case| [(case, Arithmetic::Doubles), (case, Arithmetic::Refined)])
        {
            let mut solver =
                Solver { context: engine.context(), arithmetic, budget: f64::INFINITY, used_doubles: false };
            let solution = solver.solve(&system, *product).unwrap().remove(0);
            assert_eq!(solution.values.len(), truths.len());
            refined += u32::from(solver.used_doubles && solution.relative < 1e-17);
            in_doubles += u32::from(solver.used_doubles);
            for (&value, truth) in solution.values.iter().zip(truths) {
                let allowed = exactly(value) * fraction(1.001 * solution.relative) + exactly(solution.absolute);
                assert!((exactly(value) - truth).abs() <= allowed, "seed {seed}");
                dropped += u32::from(value.is_zero() && !truth.is_zero());
            }
        }
    }
    assert!(
        in_doubles > 400 && refined > 150 && dropped > 10,
        "the cases miss their aim: {in_doubles}, {refined}, {dropped}"
    );
}

#[test]
fn bounds_on_rates_give_bounds_on_every_chain_between_them() {
    for seed in 0..80 {
        let random = &mut Rng::with_seed(seed);
        let states = random.usize(1..=6);
        let triples = random_chain(random, Shape::Irreducible, states as u64, 200);
        let mut rates = vec![vec![0.0; states]; states];
        triples.iter().for_each(|&(from, to, rate)| rates[from as usize][to as usize] = rate);
        let triples: Vec<_> = triples
            .iter()
            .enumerate()
            .filter(|&(at, a)| !triples[at + 1..].iter().any(|b| (a.0, a.1) == (b.0, b.1)))
            .map(|(_, &triple)| triple)
            .collect();
        let slack = [0.0, 1e-9, 1.0][seed as usize % 3];
        let mut blur = |&rate: &f64| {
            Bounds::between(rate * (1.0 - slack * f64::from(random.u8(..2))), rate * (1.0 + slack * random.f64()))
        };
        let blurred: Vec<Vec<Bounds>> = rates.iter().map(|row| row.iter().map(&mut blur).collect()).collect();
        for (bounds, truth) in stationary_bounds(&blurred).into_iter().zip(&Oracle::new(states, &triples).limits()[0]) {
            assert_encloses(bounds, truth, &format!("seed {seed}"));
            assert!(slack == 1.0 || bounds.meets(1e-14 + 40.0 * slack), "seed {seed}: {bounds:?}");
        }
    }
}

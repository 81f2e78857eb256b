//! Every method, on every question with no time bound.

use crate::chains::{SHAPES, engine, entries, function_of, random_chain, set_of};
use crate::oracle::{Fraction, Oracle, Table, assert_encloses, fraction, mix, weigh};
use ctmc::analysis::{self, Answer, Enclosure, Goal, Measure, Method, Origin, Question, Shortfall};
use ctmc::bounds::Bounds;
use ctmc::engine::{Engine, StateSet};
use fastrand::Rng;
use num_traits::{One, Signed, Zero};
use std::ops::RangeInclusive;

fn iterations() -> Vec<Method> {
    Method::NAMES.iter().map(|&(_, method)| method).filter(|it| !matches!(it, Method::Auto | Method::Direct)).collect()
}

/// What a method must achieve, beyond bounds that hold.
#[derive(Clone, Copy, PartialEq)]
enum Duty {
    Converges,
    MayFallShort,
}

/// A chain with its questions, and the exact tables that answer them.
struct Case {
    name: String,
    engine: Engine,
    oracle: Oracle,
    origin: Vec<(u64, f64)>,
    start: Vec<Fraction>,
    /// A label, a reward and a reward of both signs.
    functions: [Vec<f64>; 3],
    inside: Vec<bool>,
    limits: Table,
    /// Times and exits, until `inside` is left and until a closed class is entered.
    leaving: (Table, Table),
    settling: (Table, Table),
}

impl Case {
    fn new(seed: u64, sizes: RangeInclusive<u64>, spread: i32) -> Self {
        let random = &mut Rng::with_seed(seed);
        let (shape, states) = (SHAPES[seed as usize % SHAPES.len()], random.u64(sizes));
        let triples = random_chain(random, shape, states, spread);
        let oracle = Oracle::new(states as usize, &triples);
        let (first, second) = (random.u64(..states), random.u64(..states));
        let origin = if first < second { vec![(first, 0.25), (second, 0.75)] } else { vec![(first, 1.0)] };
        let mut start = vec![Fraction::zero(); states as usize];
        origin.iter().for_each(|&(state, probability)| start[state as usize] = fraction(probability));
        let functions =
            [0..=1, 0..=3, -2..=2].map(|range| (0..states).map(|_| f64::from(random.i8(range.clone()))).collect());
        let inside: Vec<bool> = (0..states).map(|_| random.u8(..5) > 0).collect();
        let [leaving, settling] = [&inside, &vec![true; inside.len()]].map(|set| {
            let transient = oracle.transient(set);
            let times = oracle.times(&transient);
            let exits = oracle.exits(&transient, &times);
            (times, exits)
        });
        let name = format!("seed {seed}, {shape:?}, {states} states, spread {spread}");
        let (engine, limits) = (engine(states, &triples), oracle.limits());
        Self { name, engine, oracle, origin, start, functions, inside, limits, leaving, settling }
    }

    fn check(&self, method: Method, precision: f64, duty: Duty) {
        let goal = Goal { precision, method, distribution: true };
        let trial = Trial { case: self, goal, duty };
        let functions = self.functions.each_ref().map(|values| function_of(|state| values[state]));
        let measures: Vec<Measure<'_>> =
            functions.iter().enumerate().map(|(index, function)| Measure { function, indicator: index == 0 }).collect();
        trial.long_run(&measures);
        trial.absorption(&measures);
        let (inside, target) = (
            set_of(&self.engine, |state| self.inside[state]),
            set_of(&self.engine, |state| self.functions[0][state] != 0.0),
        );
        trial.until_exit(&inside, &target, &measures);
    }

    /// A function's weighted sum, and that of its absolute value.
    fn truth(&self, weights: &[Fraction], function: usize) -> Truth {
        let values = || self.functions[function].iter().map(|&value| fraction(value));
        Truth::Finite { value: weigh(weights, values()), scale: weigh(weights, values().map(|value| value.abs())) }
    }

    /// Question 0 is whether the label holds on leaving, and the others are the functions' integrals.
    fn truth_on_exit(&self, start: &[Fraction], question: usize) -> Truth {
        let Some(function) = question.checked_sub(1) else {
            let exits = mix(start, &self.leaving.1).into_iter().zip(&self.inside);
            return self.truth(
                &exits.map(|(exit, &inside)| if inside { Fraction::zero() } else { exit }).collect::<Vec<_>>(),
                0,
            );
        };
        let starts = (0..start.len()).filter(|&state| !start[state].is_zero());
        let endless: Vec<f64> = starts
            .flat_map(|state| self.oracle.traps(state, &self.inside))
            .map(|trap| self.functions[function][trap])
            .collect();
        match (endless.iter().any(|&value| value > 0.0), endless.iter().any(|&value| value < 0.0)) {
            (false, false) => self.truth(&mix(start, &self.leaving.0), function),
            (true, false) => Truth::Infinite(f64::INFINITY),
            (false, true) => Truth::Infinite(f64::NEG_INFINITY),
            (true, true) => Truth::Undefined,
        }
    }
}

enum Truth {
    Finite { value: Fraction, scale: Fraction },
    Infinite(f64),
    Undefined,
}

impl Truth {
    fn positive(value: Fraction) -> Self {
        Self::Finite { scale: value.clone(), value }
    }
}

struct Trial<'a> {
    case: &'a Case,
    goal: Goal,
    duty: Duty,
}

impl Trial<'_> {
    fn long_run(&self, measures: &[Measure<'_>]) {
        let Case { engine, origin, start, limits, .. } = self.case;
        let limit = mix(start, limits);
        let answer = analysis::long_run(engine, Origin::States(origin), measures, self.goal).unwrap();
        self.judge_answer("long run", &answer, &limit, |function| self.case.truth(&limit, function));

        let means =
            analysis::long_run(engine, Origin::States(origin), measures, Goal { distribution: false, ..self.goal })
                .unwrap();
        let truths = (0..measures.len()).map(|function| self.case.truth(&limit, function)).collect();
        self.judge("means alone", &means.values, truths, &means.shortfall);

        let enclosure = analysis::long_run_enclosure(engine, Origin::States(origin), 1e-3, self.goal).unwrap();
        for (bounds, truth) in self.each(&enclosure).into_iter().zip(&limit) {
            assert_encloses(bounds, truth, &self.name("long-run enclosure"));
        }
        for (function, &measure) in measures.iter().enumerate() {
            let enclosure = analysis::long_run_per_state(engine, measure, self.goal).unwrap();
            let truths = limits.iter().map(|limit| self.case.truth(limit, function)).collect();
            self.judge("long run per state", &self.each(&enclosure), truths, &enclosure.shortfall);
        }
    }

    fn absorption(&self, measures: &[Measure<'_>]) {
        let Case { engine, oracle, origin, start, settling, .. } = self.case;
        let (times, exits) = (mix(start, &settling.0), mix(start, &settling.1));
        let found = analysis::absorption(engine, Origin::States(origin), measures, self.goal).unwrap();
        self.judge_answer("absorption", &found.answer, &times, |function| self.case.truth(&times, function));

        let classes = (0..start.len()).filter_map(|state| oracle.class_of(state).filter(|class| class[0] == state));
        let share = |class: &Vec<usize>| class.iter().map(|&member| &exits[member]).sum::<Fraction>();
        let reached: Vec<Vec<usize>> = classes.filter(|class| !share(class).is_zero()).collect();
        let shapes = found.fates.iter().map(|fate| (fate.leader as usize, fate.states as usize));
        assert!(shapes.eq(reached.iter().map(|class| (class[0], class.len()))), "{}", self.name("fates"));
        let bounds: Vec<Bounds> = found.fates.iter().map(|fate| fate.probability).chain([found.time]).collect();
        let truths = reached.iter().map(share).chain([times.iter().sum()]).map(Truth::positive).collect();
        self.judge("fates and time", &bounds, truths, &found.answer.shortfall);
    }

    fn until_exit(&self, inside: &StateSet, target: &StateSet, measures: &[Measure<'_>]) {
        let Case { engine, origin, start, leaving, .. } = self.case;
        let questions: Vec<Question<'_>> =
            [Question::Enters(target)].into_iter().chain(measures.iter().copied().map(Question::Accumulates)).collect();
        let answer = analysis::until_exit(engine, Origin::States(origin), inside, &questions, self.goal).unwrap();
        self.judge_answer("until exit", &answer, &mix(start, &leaving.0), |index| {
            self.case.truth_on_exit(start, index)
        });

        let point = |state| {
            (0..start.len())
                .map(|other| if other == state { Fraction::one() } else { Fraction::zero() })
                .collect::<Vec<_>>()
        };
        for (index, &question) in questions.iter().enumerate() {
            let enclosure = analysis::until_exit_per_state(engine, inside, question, self.goal).unwrap();
            let truths = (0..start.len()).map(|state| self.case.truth_on_exit(&point(state), index)).collect();
            self.judge(&format!("question {index} per state"), &self.each(&enclosure), truths, &enclosure.shortfall);
        }
    }

    fn name(&self, question: &str) -> String {
        format!("{}, {:?}, {question}", self.case.name, self.goal.method)
    }

    fn each(&self, enclosure: &Enclosure) -> Vec<Bounds> {
        let [lower, upper] = [&enclosure.lower, &enclosure.upper].map(|vector| entries(&self.case.engine, vector));
        lower.into_iter().zip(upper).map(|(lower, upper)| Bounds::between(lower, upper)).collect()
    }

    fn judge_answer(&self, question: &str, answer: &Answer, weights: &[Fraction], truth: impl Fn(usize) -> Truth) {
        self.judge(question, &answer.values, (0..answer.values.len()).map(truth).collect(), &answer.shortfall);
        let distribution = answer.distribution.as_ref().expect("it was asked for");
        if distribution.total_error.is_finite() {
            let values = entries(&self.case.engine, &distribution.values);
            let error: Fraction =
                values.iter().zip(weights).map(|(&value, truth)| (fraction(value) - truth).abs()).sum();
            assert!(error <= fraction(distribution.total_error), "{}: total error", self.name(question));
        }
        if answer.shortfall.is_none() {
            let allowed = fraction(1.01 * self.goal.precision) * weights.iter().sum::<Fraction>();
            assert!(fraction(distribution.total_error) <= allowed, "{}: distribution's precision", self.name(question));
        }
    }

    fn judge(&self, question: &str, found: &[Bounds], truths: Vec<Truth>, shortfall: &Option<Shortfall>) {
        let name = self.name(question);
        assert_eq!(found.len(), truths.len(), "{name}");
        // A number that no double is near cannot meet any precision.
        let hopeless = |truth: &Truth| match truth {
            Truth::Finite { scale, .. } => *scale > fraction(1e300),
            other => matches!(other, Truth::Undefined),
        };
        assert!(
            shortfall.is_none() || self.duty == Duty::MayFallShort || truths.iter().any(hopeless),
            "{name}: {shortfall:?} {found:?}"
        );
        for (&bounds, truth) in found.iter().zip(truths) {
            match truth {
                Truth::Finite { value, scale } => {
                    assert_encloses(bounds, &value, &name);
                    if shortfall.is_none() && bounds.abs().upper > 1e-300 {
                        let width = fraction(bounds.upper) - fraction(bounds.lower);
                        assert!(
                            width <= fraction(2.01 * self.goal.precision) * scale,
                            "{name}: {bounds:?} is too wide"
                        );
                    } else if shortfall.is_none() && scale.is_zero() {
                        assert!(bounds.is_exact(), "{name}: the graph says that {bounds:?} is 0");
                    }
                }
                Truth::Infinite(value) => assert_eq!((bounds.lower, bounds.upper), (value, value), "{name}"),
                Truth::Undefined => {}
            }
        }
    }
}

#[test]
fn elimination_reaches_twelve_digits_however_stiff_the_chain() {
    for (seeds, sizes, spread) in [(0..150, 1..=9, 3), (150..230, 2..=8, 40), (230..260, 2..=6, 400)] {
        for seed in seeds {
            let case = Case::new(seed, sizes.clone(), spread);
            case.check(Method::Direct, 1e-12, Duty::Converges);
            case.check(Method::Auto, 1e-12, Duty::Converges);
        }
    }
}

#[test]
fn elimination_in_doubles_encloses_the_truth() {
    for seed in 300..303 {
        Case::new(seed, 26..=30, 4).check(Method::Direct, 1e-9, Duty::Converges);
    }
}

#[test]
fn iterations_converge_on_mild_chains() {
    for seed in 400..440 {
        let case = Case::new(seed, 1..=9, 0);
        iterations().into_iter().for_each(|method| case.check(method, 1e-6, Duty::Converges));
    }
}

#[test]
fn iterations_stay_honest_on_stiff_chains_and_near_the_rounding_floor() {
    for (seeds, spread, precision) in [(500..510, 12, 1e-6), (515..520, 60, 1e-6), (525..535, 1, 1e-14)] {
        for seed in seeds {
            let case = Case::new(seed, 2..=7, spread);
            iterations().into_iter().for_each(|method| case.check(method, precision, Duty::MayFallShort));
        }
    }
}

#[test]
fn every_method_says_why_a_total_of_both_signs_has_no_value() {
    let chain = engine(3, &[(0, 1, 1.0), (1, 2, 1.0), (2, 1, 1.0)]);
    let (everywhere, swing) = (set_of(&chain, |_| true), function_of(|state| [0.0, 1.0, -1.0][state]));
    let question = Question::Accumulates(Measure { function: &swing, indicator: false });
    for method in [Method::Direct, Method::Auto, Method::GaussSeidel] {
        let goal = Goal { precision: 1e-6, method, distribution: false };
        let one = analysis::until_exit(&chain, Origin::States(&[(0, 1.0)]), &everywhere, &[question], goal).unwrap();
        let each = analysis::until_exit_per_state(&chain, &everywhere, question, goal).unwrap();
        for shortfall in [one.shortfall, each.shortfall] {
            assert!(shortfall.is_some_and(|why| why.to_string().contains("both signs")), "{method:?}");
        }
    }
}

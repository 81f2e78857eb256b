//! CTL on the diagram, against fixed points over explicit sets.

use crate::oracle::{Author, Chain, State, breadth_first, compile, disguise, initial_states};
use crate::scale::modules;
use ctmc::expr::Type;
use ctmc::model::Model;
use ctmc::{Properties, Solution, Solver, Trace, Value};
use std::collections::BTreeSet;

type Set<'a> = BTreeSet<&'a State>;

pub fn check(model: &Model, property: &str) -> Solution {
    let solver = Solver::new();
    let outcome = solver.check(&solver.load_model(model.clone()).unwrap(), &Properties::new().property(property));
    outcome.and_then(|outcome| outcome.proved()).unwrap_or_else(|error| panic!("{property}: {error}"))
}

struct Explicit<'a> {
    model: &'a Model,
    chain: &'a Chain,
    initial: Set<'a>,
}

impl<'a> Explicit<'a> {
    fn filter(&self, test: impl Fn(&'a State) -> bool) -> Set<'a> {
        self.chain.rows.keys().filter(|state| test(state)).collect()
    }

    fn successors(&self, state: &'a State) -> Vec<&'a State> {
        let row = &self.chain.rows[state];
        if row.is_empty() { vec![state] } else { row.keys().collect() }
    }

    fn next(&self, all: bool, goal: &Set) -> Set<'a> {
        self.filter(|state| self.successors(state).iter().any(|next| goal.contains(next) != all) != all)
    }

    /// The fixed point of `goal | stay & X itself` that iteration reaches from `set`.
    fn fixed_point(&self, all: bool, stay: &Set<'a>, goal: &Set<'a>, mut set: Set<'a>) -> Set<'a> {
        loop {
            let next = goal | &(stay & &self.next(all, &set));
            if next == set {
                return set;
            }
            set = next;
        }
    }

    fn formula(&self, author: &mut Author, depth: u32) -> (String, Set<'a>) {
        let everything = self.filter(|_| true);
        let kind = author.random.u32(if depth == 0 { 0..5 } else { 4..14 });
        match kind {
            0 => return ("\"deadlock\"".into(), self.filter(|state| self.chain.rows[state].is_empty())),
            1 => return ("\"init\"".into(), self.initial.clone()),
            2..=4 => {
                let text = author.condition(0);
                let holds =
                    ctmc::prism::expression(&Default::default(), "test", &text, &self.model.vocabulary, Type::Bool)
                        .unwrap();
                return (format!("({text})"), self.filter(|state| holds.evaluate(state) == Ok(1.0)));
            }
            _ => {}
        }
        let ((a, left), (b, right)) = (self.formula(author, depth - 1), self.formula(author, depth - 1));
        let all = author.random.bool();
        let quantifier = if all { "A" } else { "E" };
        match kind {
            5 => (format!("(!{a} & {b})"), &right - &left),
            6 => (format!("({a} | {b})"), &left | &right),
            7 => (format!("({a} <=> {b})"), &everything - &(&left ^ &right)),
            8 => (format!("filter(forall, {a}, {b})"), self.filter(|_| right.is_subset(&left))),
            9 => (format!("{quantifier} [ X {a} ]"), self.next(all, &left)),
            10 => (format!("{quantifier} [ F {a} ]"), self.fixed_point(all, &everything, &left, Set::new())),
            11 => (format!("{quantifier} [ G {a} ]"), self.fixed_point(all, &left, &Set::new(), everything)),
            12 => (format!("{quantifier} [ {a} W {b} ]"), self.fixed_point(all, &left, &right, everything)),
            _ => (format!("{quantifier} [ {a} U {b} ]"), self.fixed_point(all, &left, &right, Set::new())),
        }
    }

    /// The states of a trace, which must be a path from an initial state.
    fn follow(&self, trace: &Trace) -> Vec<&'a State> {
        let find =
            |text: &String| self.chain.rows.keys().find(|state| self.model.vocabulary.show_state(state) == *text);
        let mut path: Vec<_> = trace.states.iter().map(|text| find(text).unwrap()).collect();
        path.extend(trace.loops_to.map(|position| path[position]));
        assert!(self.initial.contains(path[0]));
        assert!(path.windows(2).all(|pair| self.successors(pair[0]).contains(&pair[1])));
        path
    }
}

#[test]
fn verdicts_and_traces_agree_with_explicit_fixed_points() {
    let (mut witnesses, mut lassos) = (0, 0);
    for seed in (1..400).filter(|seed| seed % 4 != 0) {
        let mut author = Author::new(seed);
        let mut model = compile(&author.model());
        if seed % 3 == 0 {
            disguise(&mut model, || author.random.bool());
        }
        let (chain, initial) = (breadth_first(&model), initial_states(&model));
        if chain.rows.len() > 600 {
            continue;
        }
        let explicit = Explicit { model: &model, chain: &chain, initial: initial.iter().collect() };
        let ask = |property: String, expected: bool| {
            let mut solution = check(&model, &property);
            assert_eq!(solution.stats.method, "diagram");
            assert_eq!(solution.results[0].value, Value::Truth(Some(expected)), "seed {seed}: {property}");
            solution.results.remove(0).trace
        };
        for _ in 0..4 {
            let (text, set) = explicit.formula(&mut author, 3);
            let show =
                |state: &&State| (0..state.len()).map(|v| format!("v{v}={}", state[v])).collect::<Vec<_>>().join("&");
            let listed = set.iter().map(show).fold("false".into(), |all: String, one| all + "|" + &one);
            ask(format!("filter(forall, {text} <=> ({listed}))"), true);

            let counterexample = ask(format!("A [ G !{text} ]"), set.is_empty());
            if let Some(nearest) = set.iter().map(|&state| chain.distance[state]).min() {
                let path = explicit.follow(&counterexample.unwrap());
                assert!(path.len() == nearest + 1 && set.contains(path[nearest]));
                witnesses += usize::from(nearest > 1);
            }

            let inevitable = explicit.fixed_point(true, &explicit.filter(|_| true), &set, Set::new());
            if let Some(trace) = ask(format!("A [ F {text} ]"), explicit.initial.is_subset(&inevitable)) {
                assert!(trace.loops_to.is_some() && explicit.follow(&trace).iter().all(|state| !set.contains(state)));
                lassos += usize::from(trace.states.len() > 2);
            } else {
                assert!(explicit.initial.is_subset(&inevitable));
            }
        }
    }
    assert!(witnesses > 10 && lassos > 10, "the formulas are too tame: {witnesses} witnesses, {lassos} lassos");
}

#[test]
fn a_deadlock_is_found_among_more_states_than_can_be_stored() {
    let diner = |i| {
        let right = (i + 1) % 60;
        format!(
            "p{i} : [0..2]; [] p{i}=0 & p{}!=2 -> (p{i}'=1); [] p{i}=1 & p{right}=0 -> (p{i}'=2); [] p{i}=2 -> (p{i}'=0);",
            (i + 59) % 60
        )
    };
    let model = compile(&modules(60, diner));
    let solution = check(&model, r#"A [ G !"deadlock" ]"#);
    assert_eq!(solution.results[0].value, Value::Truth(Some(false)));
    assert_eq!(solution.results[0].trace.as_ref().unwrap().states.len(), 61);
    assert_eq!(check(&model, r#"A [ G E [ F "deadlock" ] ]"#).results[0].value, Value::Truth(Some(true)));
}

#[test]
fn a_long_thin_chain_is_left_to_the_matrix() {
    let model = compile("ctmc module m n : [0..20000]; [] n<20000 -> (n'=n+1); endmodule");
    let solution = check(&model, "E [ F n=20000 ]");
    assert_ne!(solution.stats.method, "diagram");
    assert_eq!(solution.results[0].trace.as_ref().unwrap().states.len(), 20_001);
}

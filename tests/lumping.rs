//! Reduction and comparison, against plain refinement over integer rates.

use ctmc::context::{Budget, Context};
use ctmc::lumping::{Kept, reduce};
use ctmc::{Cause, Chain, Input, Properties, Query, Solver, StateValues, Value};
use fastrand::Rng;
use std::collections::BTreeMap;

/// Rates are in tenths, so that their sums are exact here and rounded in the solver.
#[derive(Clone)]
struct Plain {
    labels: Vec<bool>,
    rates: Vec<(usize, usize, u32)>,
}

impl Plain {
    /// A small random chain, with each state copied a few times and each rate shared out among the copies.
    fn random(random: &mut Rng) -> Self {
        let (kinds, copies) = (random.usize(1..10), random.usize(1..4));
        Self::of_size(random, kinds, copies)
    }

    fn of_size(random: &mut Rng, kinds: usize, copies: usize) -> Self {
        let labels: Vec<bool> = (0..kinds).map(|_| random.u8(..4) == 0).collect();
        let mut rates = Vec::new();
        for _ in 0..random.usize(..2 * kinds) {
            let (from, to, rate) = (random.usize(..kinds), random.usize(..kinds), random.u32(2..5));
            for copy in 0..copies {
                let share = random.u32(1..rate);
                rates.extend(
                    [share, rate - share].map(|rate| (from + copy * kinds, to + kinds * random.usize(..copies), rate)),
                );
            }
        }
        Self { labels: labels.repeat(copies), rates }
    }

    fn model(&self) -> String {
        let command = |&(from, to, rate): &(usize, usize, u32)| format!("[] s={from} -> {rate}/10 : (s'={to});\n");
        let marked: String =
            (0..self.labels.len()).filter(|&state| self.labels[state]).map(|state| format!(" | s={state}")).collect();
        let commands: String = self.rates.iter().map(command).collect();
        format!("ctmc module m s : [0..{}];\n{commands} endmodule label \"marked\" = false{marked};", self.labels.len())
    }

    /// The same chain, with every state initial so that all are generated.
    fn whole_model(&self) -> String {
        format!("{} init s<{} endinit", self.model(), self.labels.len())
    }

    fn beside(&self, other: &Self) -> Self {
        let shifted =
            other.rates.iter().map(|&(from, to, rate)| (from + self.labels.len(), to + self.labels.len(), rate));
        Self {
            labels: [&self.labels[..], &other.labels].concat(),
            rates: self.rates.iter().copied().chain(shifted).collect(),
        }
    }

    /// Each state's block after each round, numbered by their lowest states, until nothing changes.
    fn rounds(&self) -> Vec<Vec<usize>> {
        let mut signatures: Vec<_> = self.labels.iter().map(|&label| (usize::from(label), BTreeMap::new())).collect();
        let mut rounds: Vec<Vec<usize>> = Vec::new();
        loop {
            let mut numbers = BTreeMap::new();
            let mut number = |signature| {
                let next = numbers.len();
                *numbers.entry(signature).or_insert(next)
            };
            let blocks: Vec<usize> = signatures.into_iter().map(&mut number).collect();
            if rounds.last() == Some(&blocks) {
                return rounds;
            }
            signatures = blocks.iter().map(|&block| (block, BTreeMap::new())).collect();
            self.rates.iter().for_each(|&(from, to, rate)| *signatures[from].1.entry(blocks[to]).or_insert(0) += rate);
            rounds.push(blocks);
        }
    }
}

fn load(text: &str) -> Chain {
    Solver::new().load(&Input::text("model.sm", text)).unwrap()
}

fn store(context: &Context, text: &str) -> ctmc::store::Store {
    ctmc::generate::store(context, &ctmc::prism::compile(context, "model.sm", text, &ctmc::Constants::new()).unwrap())
        .unwrap()
}

/// Each state's block, and the rounds that it took.
fn lumped(context: &Context, text: &str) -> (Vec<usize>, u32) {
    let store = store(&Context::default(), text);
    let lumping = reduce(context, &store, &Kept::everything(&store.vocabulary)).unwrap();
    let engine = ctmc::engine::Engine::new(context, store.matrix.clone()).unwrap();
    let mut blocks = vec![0.0; engine.states() as usize];
    engine.read(&lumping.blocks(&engine).unwrap(), 0, &mut blocks).unwrap();
    (blocks.into_iter().map(|block| block as usize).collect(), lumping.rounds)
}

fn capped(bytes: u64) -> Context {
    Context { memory: Budget::new(bytes), ..Context::default() }
}

fn number(chain: &Chain, property: &str) -> ctmc::Bounds {
    let solution = Solver::new().check(chain, &Properties::new().property(property)).unwrap().proved().unwrap();
    solution.results[0].value.number().unwrap()
}

/// Alike machines that fail and are repaired. The last one's repair rate is `last`.
fn machines(count: usize, size: u32, last: &str) -> String {
    let module = |index: usize| {
        let repair = if index + 1 == count { last } else { "0.8" };
        format!(
            "module m{index} x{index} : [0..{size}];
               [] x{index}<{size} -> ({size}-x{index})*0.2 : (x{index}'=x{index}+1);
               [] x{index}>0 -> x{index}*{repair} : (x{index}'=x{index}-1); endmodule\n"
        )
    };
    let (modules, sum): (String, String) = (0..count).map(|index| (module(index), format!("+x{index}"))).unzip();
    format!(
        "ctmc {modules} rewards \"broken\" true : 0{sum}; endrewards rewards \"net\" true : -3{sum}; endrewards label \"fine\" = 0{sum}=0;"
    )
}

#[test]
fn the_partition_is_the_coarsest() {
    for seed in 0..300 {
        let plain = Plain::random(&mut Rng::with_seed(seed));
        let (found, _) = lumped(&Context::default(), &plain.whole_model());
        assert_eq!(Some(&found), plain.rounds().last(), "seed {seed}");
    }
}

#[test]
fn a_large_chain_with_no_structure_gets_the_coarsest_partition_under_any_cap() {
    let mut plain = Plain::of_size(&mut Rng::with_seed(3), 8000, 3);
    let states = plain.labels.len();
    plain.rates.extend((0..states).map(|state| (state, (state * 7 + 1) % states, 3)));
    let expected = plain.rounds().pop().unwrap();
    assert!((4000..=8000).contains(expected.iter().max().unwrap()));
    let (roomy, folder) = (Solver::new(), tempfile::tempdir().unwrap());
    let mut builder = roomy.builder(Some(states as u64));
    plain
        .rates
        .iter()
        .for_each(|&(from, to, rate)| builder.push(from as u64, to as u64, f64::from(rate) / 10.0).unwrap());
    builder.label("marked", StateValues::Dense(plain.labels.iter().map(|&label| label.into()).collect()));
    let (chain, path) = (builder.finish().unwrap(), folder.path().join("map.csv"));
    for solver in [roomy, Solver::new().memory(18 << 20)] {
        solver
            .write_map(&solver.reduce(&chain, None).unwrap(), ctmc::DistributionFile::create(&path).unwrap())
            .unwrap();
        let (text, mut numbers) = (std::fs::read_to_string(&path).unwrap(), BTreeMap::new());
        let found = text.lines().skip(1).map(|line| {
            let next = numbers.len();
            *numbers.entry(line.rsplit(',').next().unwrap()).or_insert(next)
        });
        assert!(found.eq(expected.iter().copied()));
    }
}

#[test]
fn comparison_finds_a_difference_exactly_when_there_is_one_by_a_shortest_path() {
    let (solver, mut different) = (Solver::new(), 0);
    for seed in 0..400 {
        let random = &mut Rng::with_seed(seed);
        let first = Plain::random(random);
        let mut second = first.clone();
        match random.usize(..first.rates.len() + 3).checked_sub(3) {
            Some(index) if seed % 2 == 0 => second.rates[index].2 += 1,
            Some(index) => second.rates[index].1 = random.usize(..first.labels.len()),
            None => second.labels[random.usize(..first.labels.len())] ^= true,
        }
        let rounds = first.beside(&second).rounds();
        let round = rounds.iter().position(|blocks| blocks[0] != blocks[first.labels.len()]);
        let chains = [&first, &second].map(|plain| load(&plain.model()));
        if seed % 3 == 0 {
            solver.build(&chains[1]).unwrap();
        }
        let difference = solver.compare(&chains[0], &chains[1]).unwrap().difference;
        assert_eq!(difference.is_some(), round.is_some(), "seed {seed}");
        assert!(
            solver.compare(&chains[0], &solver.reduce(&chains[0], None).unwrap().chain).unwrap().difference.is_none()
        );
        let (Some(difference), Some(round)) = (difference, round) else { continue };
        different += 1;

        let state =
            |shown: &String| shown.trim_matches(|letter: char| !letter.is_ascii_digit()).parse::<usize>().unwrap();
        let path: Vec<[usize; 2]> = difference.path.iter().map(|pair| pair.each_ref().map(state)).collect();
        assert!(path[0] == [0, 0] && path.len() <= round + 1, "seed {seed}: {difference:?}");
        for (side, plain) in [&first, &second].into_iter().enumerate() {
            let is_step = |step: &[[usize; 2]]| {
                plain.rates.iter().any(|&(from, to, _)| [from, to] == [step[0][side], step[1][side]])
            };
            assert!(path.windows(2).all(is_step), "seed {seed}: {difference:?}");
            let last = path[path.len() - 1][side];
            match difference.cause {
                Cause::Observation(_) => assert_eq!(difference.values[side], f64::from(plain.labels[last])),
                _ => {
                    let (blocks, offset) = (&rounds[round - path.len()], side * first.labels.len());
                    let into = |block| {
                        plain
                            .rates
                            .iter()
                            .filter(|rate| rate.0 == last && blocks[offset + rate.1] == block)
                            .map(|rate| rate.2)
                            .sum::<u32>()
                    };
                    assert!(
                        (0..=blocks.len())
                            .any(|block| (f64::from(into(block)) / 10.0 - difference.values[side]).abs() < 1e-12)
                    );
                }
            }
        }
        assert_ne!(difference.values[0], difference.values[1]);
    }
    assert!((100..350).contains(&different), "{different}");
}

#[test]
fn scratch_files_give_the_same_partition_as_memory() {
    let text = machines(5, 7, "0.9") + " module idle y : bool; [] x0=0 -> 0.5 : true; endmodule";
    let [roomy, cramped] = [1 << 30, 16 << 20].map(|bytes| lumped(&capped(bytes), &text).0);
    // The first and last rooms are told apart, and the three between count as one.
    assert_eq!(roomy.iter().max(), Some(&(8 * 22 * 8 - 1)));
    assert!(roomy == cramped);
}

/// Neither the signatures of the first block nor the distinct rates fit under the cap.
#[test]
fn a_chain_whose_rates_all_differ_is_reduced_under_a_small_cap() {
    let text = "ctmc module m n : [0..60000]; copy : bool;
        [] n<60000 -> 1 + n/7 : (n'=n+1);
        [] n=100 -> (copy ? 0.3 : 0.1+0.2) : (n'=0) + 1 : (copy'=!copy);
        [] n=60000 & copy -> 1e-3 : true; [] n=60000 & !copy -> 1e-3 + 1e-16 : true; endmodule";
    assert_eq!(lumped(&capped(20 << 20), text).0.iter().max(), Some(&120_001));
    let nearly = "ctmc module m n : [0..100000]; copy : bool;
        [] n<100000 -> 1 + n/7 : (n'=n+1);
        [] n=99990 -> (copy ? 0.3 : 0.1+0.2) : (n'=99991) + 1 : (copy'=!copy); endmodule";
    assert_eq!(lumped(&capped(20 << 20), nearly).0.iter().max(), Some(&100_000));
}

/// Each round would move all but the last of the states that are left, were it not for full rounds.
#[test]
fn a_line_that_ends_in_a_deadlock_is_split_one_state_at_a_time() {
    let text = "ctmc module m n : [0..20000]; [] n<20000 -> (n'=n+1); endmodule label \"odd\" = mod(n, 2)=1;";
    let (blocks, rounds) = lumped(&Context::default(), text);
    assert!(blocks.into_iter().eq(0..=20_000) && rounds < 20_002);
}

#[test]
fn a_reduced_chain_gives_the_same_answers() {
    let (solver, chain) = (Solver::new(), load(&machines(3, 6, "0.8")));
    let reduction = solver.reduce(&chain, None).unwrap();
    assert_eq!((reduction.original_states, solver.build(&reduction.chain).unwrap().states), (343, Some(19)));
    assert!(0.0 < reduction.drift && reduction.drift < 1e-14);
    let properties = [
        r#"S=? ["fine"]"#,
        r#"R{"net"}=? [S]"#,
        r#"R{"net"}=? [C<=2]"#,
        r#"P=? [F[1,2] "fine"]"#,
        r#"filter(max, R{"net"}=? [F "fine"], true)"#,
        r#"filter(max, P=? [X "fine"], true)"#,
        r#"filter(min, R{"broken"}=? [I=1], true)"#,
    ];
    for property in properties {
        let (whole, reduced) = (number(&chain, property), number(&reduction.chain, property));
        assert!(whole.lower <= reduced.upper && reduced.lower <= whole.upper && reduced.meets(1e-4), "{property}");
    }
    let [whole, reduced] = [&chain, &reduction.chain].map(|chain| {
        solver.passage(chain, r#"!"fine""#, &[], &[0.5]).unwrap().proved().unwrap().get("quantile 0.5").unwrap()
    });
    assert!(whole.lower <= reduced.upper && reduced.lower <= whole.upper);
}

/// Each rung of the second ladder climbs a few roundings faster, which adds up over the rungs.
#[test]
fn bounds_allow_for_merged_rates_even_after_saving() {
    let text = "ctmc module m side : [0..2]; n : [0..400];
        [] side=0 -> 1e-9 : (side'=1) + 1 : (side'=2);
        [] side>0 & n<400 -> (side=1 ? 1 : 1 + 3e-15) : (n'=n+1);
        [] side>0 & n>0 & n<400 -> 2 : (n'=n-1); endmodule label \"top\" = n=400; label \"off\" = side=0;";
    let (solver, chain, folder) = (Solver::new().precision(1e-13), load(text), tempfile::tempdir().unwrap());
    let path = folder.path().join("ladder.ctmc");
    solver.save(&solver.reduce(&chain, None).unwrap().chain, &path).unwrap();
    let time = |chain: &Chain| {
        let outcome = solver.check(chain, &Properties::new().property(r#"R{"time"}=? [F "top"]"#)).unwrap();
        (outcome.best().states, outcome.best().results[0].value.number().unwrap(), outcome.proved().is_ok())
    };
    let ((_, truth, _), (states, reduced, proved)) = (time(&chain), time(&solver.load(&Input::new(path)).unwrap()));
    assert_eq!((states, proved), (Some(402), false));
    assert!((reduced.value / truth.value - 1.0).abs() > 5e-13, "the change must matter");
    assert!(reduced.lower <= truth.lower && truth.upper <= reduced.upper && reduced.meets(1e-10));
}

#[test]
fn rates_that_really_differ_are_never_merged() {
    let solver = Solver::new();
    let blocks = |text: &str| solver.build(&solver.reduce(&load(text), None).unwrap().chain).unwrap().states.unwrap();
    assert_eq!(blocks(&machines(2, 3, "(0.7+0.1)")), 7);
    assert_eq!(blocks(&machines(2, 3, "0.8000000000001")), 16);
    // A tiny rate counts beside a large one.
    let tiny = "ctmc module m s : [0..4]; [] s=0 -> 1 : (s'=1) + 1 : (s'=2);
        [] s=1 | s=2 -> 1 : (s'=3) + s*1e-30 : (s'=4); endmodule label \"lost\" = s=4;";
    assert_eq!(blocks(tiny), 5);
}

#[test]
fn properties_choose_what_is_kept() {
    let (solver, chain) = (Solver::new(), load(&(machines(3, 4, "0.8") + " formula all = x0+x1+x2;")));
    let cases = [
        (r#"S=? ["fine"]"#, 13),
        (r#"R{"net"}=? [F "fine" & !"init"]"#, 13),
        ("S=? [x0=1]", 45),
        ("P=? [G<=1 x0+x1<5]", 45),
        ("S=? [all>2]", 13),
        ("P=? [F<=1 all>2 & all<9 & P>0.1 [X all=3]]", 13),
        ("filter(max, (x0+x1) * P=? [X x0+x1=1], true)", 45),
        ("filter(max, x0>0 ? mod(5, x0) * P=? [X x0=0] : 0, true)", 45),
        ("filter(count, all>2)", 13),
        ("filter(sum, P=? [X all=0], all<3)", 13),
        ("filter(avg, x1, x1>0)", 45),
        ("R{2}=? [I=1]", 13),
    ];
    let reduce = |chain: &Chain, property: &str| {
        solver.reduce(chain, Some(&Properties::new().property(property))).unwrap().chain
    };
    for (property, states) in cases {
        let once = reduce(&chain, property);
        for reduced in [&reduce(&once, property), &once] {
            assert_eq!(solver.build(reduced).unwrap().states, Some(states), "{property}");
            let [whole, lumped] = [&chain, reduced].map(|chain| number(chain, property));
            assert!(whole.lower <= lumped.upper && lumped.lower <= whole.upper, "{property}: {whole:?} {lumped:?}");
            assert!(solver.check(reduced, &Properties::new().property("S=? [x2=1]")).is_err());
        }
    }
}

#[test]
fn the_initial_label_and_the_first_state_are_right_or_refused() {
    // The states 0 and 2 are alike, and so are 1 and 3.
    let ring = |start: &str| {
        load(&format!(
            "ctmc module m s : [0..3]; [] true -> 1 : (s'=mod(s+1, 4)); endmodule init {start} endinit
             label \"odd\" = mod(s, 2)=1;"
        ))
    };
    let solver = Solver::new();
    let asking = |property: &str| Properties::new().property(property);
    let reduce = |chain: &Chain, kept: Option<&Properties>| solver.reduce(chain, kept).unwrap().chain;
    let agree = |chain: &Chain, reduced: &Chain, property: &str| {
        let [whole, lumped] = [chain, reduced].map(|chain| number(chain, property));
        assert!(whole.lower <= lumped.upper && lumped.lower <= whole.upper, "{property}: {whole:?} {lumped:?}");
    };
    let ordered = asking(r#"filter(first, "odd") | filter(count, "odd")=2"#);
    for (start, kept, property) in [
        ("s=0", None, r#"S=? [ "init" ]"#),
        ("s=0", Some(&ordered), r#"filter(count, true, "init")"#),
        ("s=0", None, r#"filter(first, "odd" ? 1 : 0)"#),
        ("s=1 | s=2", Some(&ordered), r#"filter(first, "odd" ? 1 : 0, "init")"#),
    ] {
        let chain = ring(start);
        let once = reduce(&chain, kept);
        for reduced in [&once, &reduce(&once, None)] {
            let refusal = solver.check(reduced, &asking(property)).unwrap_err().to_string();
            assert!(refusal.contains("reduce the original"), "{property}: {refusal}");
        }
        agree(&chain, &reduce(&chain, Some(&asking(property))), property);
    }
    let (chain, apart) = (ring("s=0"), ring("s=0 | s=2"));
    let reduced = reduce(&chain, None);
    assert!(solver.steady_state(&reduced, &ctmc::Query::new().measure("init")).is_err());
    for reduction in ["state", "max", "first"] {
        agree(&chain, &reduced, &format!(r#"filter({reduction}, P=? [ F<=1 "odd" ], "init")"#));
    }
    agree(&apart, &reduce(&apart, None), r#"filter(max, S=? [ "init" ])"#);
}

#[test]
fn a_saved_reduction_refuses_what_it_did_not_keep() {
    let (solver, folder) = (Solver::new(), tempfile::tempdir().unwrap());
    let (path, kept) = (folder.path().join("small.ctmc"), Properties::new().property("S=? [x0+x1>2]"));
    solver.save(&solver.reduce(&load(&machines(2, 4, "0.8")), Some(&kept)).unwrap().chain, &path).unwrap();
    let chain = solver.load(&Input::new(path)).unwrap();
    assert!(solver.steady_state(&chain, &Query::new().measure("!(x0+x1>2)")).is_ok());
    for lost in ["x0+x1>3", "x0>2", "x0+x1", "x0+x1>2 & x1=0"] {
        let errors = [
            solver.check(&chain, &Properties::new().property(lost)).err(),
            solver.steady_state(&chain, &Query::new().measure(lost)).err(),
        ];
        assert!(
            errors.iter().all(|error| error.as_ref().is_some_and(|it| it.to_string().contains("reduced"))),
            "{lost}"
        );
    }
}

#[test]
fn lumped_initial_states_keep_their_share() {
    let (solver, mut chain) = (Solver::new(), load(&(machines(3, 2, "0.8") + " init x0+x1+x2<2 endinit")));
    for _ in 0..2 {
        chain = solver.reduce(&chain, None).unwrap().chain;
        let solution = solver.transient(&chain, &[0.0], &Query::new()).unwrap().proved().unwrap();
        assert!(solution.get("broken").unwrap().contains(0.75));
    }
}

#[test]
fn a_reward_structure_keeps_its_number() {
    let (solver, chain) = (Solver::new(), load(&(machines(2, 3, "0.8") + " rewards true : 7; endrewards")));
    let both = Properties::new().property("R{2}=? [I=0]").property("R{3}=? [I=0]");
    let reduced = solver.reduce(&chain, Some(&both)).unwrap().chain;
    assert_eq!(["R{2}=? [I=0]", "R{3}=? [I=0]"].map(|property| number(&reduced, property).value), [-3.0, 7.0]);
    assert!(solver.check(&reduced, &Properties::new().property("R=? [I=0]")).is_err());

    let chain = load(&(machines(2, 3, "0.8") + " rewards true : 7; endrewards rewards true : x0; endrewards"));
    let reduced = solver.reduce(&chain, Some(&Properties::new().property("R{4}=? [S]"))).unwrap().chain;
    let comparison = solver.compare(&chain, &reduced).unwrap();
    assert_eq!((comparison.difference, comparison.shared), (None, vec!["reward 4".into()]));
}

#[test]
fn conditions_on_variables_give_the_coarsest_partition() {
    let solver = Solver::new();
    for seed in 0..100 {
        let plain = Plain::random(&mut Rng::with_seed(seed));
        let marked = plain.model().rsplit_once("\" = ").unwrap().1.replace(';', "");
        let (chain, property) = (load(&plain.whole_model()), format!("filter(sum, P=? [ F<=2 {marked} ])"));
        let reduced = solver.reduce(&chain, Some(&Properties::new().property(&property))).unwrap().chain;
        let blocks = plain.rounds().pop().unwrap().into_iter().max().unwrap() + 1;
        assert_eq!(solver.build(&reduced).unwrap().states, Some(blocks as u64), "seed {seed}");
        let [whole, lumped] = [&chain, &reduced].map(|chain| number(chain, &property));
        assert!(whole.lower <= lumped.upper && lumped.lower <= whole.upper, "seed {seed}");
    }
}

#[test]
fn the_first_state_of_a_filter_stays_the_first() {
    let solver = Solver::new();
    let mut builder = solver.builder(Some(5000));
    let mut order: Vec<u64> = (0..5000).collect();
    Rng::with_seed(1).shuffle(&mut order);
    order.windows(2).for_each(|pair| builder.push(pair[0], pair[1], 1.0).unwrap());
    let (chain, property) = (builder.finish().unwrap(), "filter(first, state, state>2345)");
    let reduced = solver.reduce(&chain, Some(&Properties::new().property(property))).unwrap().chain;
    assert_eq!(number(&reduced, property).value, 2346.0);
}

#[test]
fn a_long_line_is_refined_to_the_end_and_its_map_is_written() {
    const STATES: u64 = 30_000;
    let solver = Solver::new();
    let mut builder = solver.builder(Some(STATES));
    (1..STATES)
        .flat_map(|state| [(state - 1, state), (state, state - 1)])
        .for_each(|(from, to)| builder.push(from, to, 1.0).unwrap());
    builder.label("end", StateValues::Dense((0..STATES).map(|state| f64::from(state % (STATES - 1) == 0)).collect()));
    let reduction = solver.reduce(&builder.finish().unwrap(), None).unwrap();
    assert_eq!(reduction.drift, 0.0);
    let ends = solver.steady_state(&reduction.chain, &Query::new()).unwrap().proved().unwrap();
    assert!(
        ends.states == Some(STATES / 2)
            && matches!(ends.results[0].value, Value::Number(end) if end.contains(2.0 / STATES as f64))
    );

    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("map.csv");
    solver.write_map(&reduction, ctmc::DistributionFile::create(&path).unwrap()).unwrap();
    let text = std::fs::read_to_string(path).unwrap();
    let blocks: Vec<&str> = text.lines().map(|line| line.rsplit(',').next().unwrap()).collect();
    assert_eq!((blocks[0], blocks.len() as u64), ("block", STATES + 1));
    assert!(blocks[1..].iter().eq(blocks[1..].iter().rev()) && blocks[1] != blocks[2]);
}

#[test]
fn a_nearby_difference_is_found_in_a_model_too_large_to_build() {
    let chains = ["0.8", "0.8008"].map(|last| load(&machines(12, 40, last)));
    let difference = Solver::new().compare(&chains[0], &chains[1]).unwrap().difference.unwrap();
    assert!(!chains[0].is_built() && !chains[1].is_built());
    assert!(matches!(difference.cause, Cause::Rate(_)) && difference.path[1][1].contains("x11=1"), "{difference:?}");
    assert_eq!((difference.path.len(), difference.values), (2, [0.8, 0.8008]));
}

#[test]
fn a_chain_whose_rates_crowd_together_is_equivalent_to_itself() {
    // Many of these rates are close to two others that are not close to each other.
    let text = "ctmc module m n : [0..20000]; [] n<20000 -> 1 + mod(n*7919, 20011)*pow(0.5, 52) : (n'=n+1); endmodule";
    assert_eq!(Solver::new().compare(&load(text), &load(text)).unwrap().difference, None);
}

#[test]
fn a_distant_difference_is_found_too() {
    let line =
        |last: f64| format!("ctmc module m n : [0..15000]; [] n<15000 -> (n=14000 ? {last} : 1) : (n'=n+1); endmodule");
    let difference = Solver::new().compare(&load(&line(1.0)), &load(&line(1.001))).unwrap().difference.unwrap();
    assert_eq!((difference.path.len(), difference.values), (14_001, [1.0, 1.001]));
}

#[cfg(feature = "cli")]
#[test]
fn the_commands_reduce_and_compare_and_say_so_by_their_status() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rooms.sm"), machines(2, 3, "mu") + " const double mu;").unwrap();
    let run = |arguments: &str| {
        let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_ctmc"));
        let output = command.current_dir(&folder).args(arguments.split(' ')).arg("--json").output().unwrap();
        (output.status.code().unwrap(), serde_json::from_slice(&output.stdout).unwrap_or(serde_json::Value::Null))
    };
    let (status, reduced) = run("reduce rooms.sm -c mu=0.8 -o small.ctmc --map map.npy");
    assert_eq!((status, &reduced["states"], &reduced["original_states"]), (0, &7.into(), &16.into()));
    assert!(folder.path().join("map.npy").exists());
    for pair in ["rooms.sm small.ctmc", "small.ctmc rooms.sm"] {
        assert_eq!(run(&format!("compare {pair} -c mu=0.8")).0, 0);
        assert_eq!(run(&format!("compare {pair} -c mu=0.8008")).0, 4);
    }
    let (status, compared) = run("compare rooms.sm rooms.sm -c mu=0.8 --second-const mu=0.8008");
    assert_eq!((status, &compared["equivalent"], &compared["values"]), (4, &false.into(), &[0.8, 0.8008].into()));
    for clash in ["-o rooms.sm", "-o both.csv --map both.csv"] {
        assert_eq!(run(&format!("reduce rooms.sm -c mu=0.8 {clash}")).0, 2);
    }
}

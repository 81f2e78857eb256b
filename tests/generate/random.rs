//! Everything that the generator gives, compared with breadth-first search.

use crate::oracle::{Author, Chain, State, breadth_first, compile, disguise, initial_states};
use ctmc::context::Context;
use ctmc::generate::{self, Plan, Way};
use ctmc::model::Model;
use ctmc::states::{self, Blob, States};
use ctmc::store::{Columns, Initial};
use fastrand::Rng;
use std::collections::BTreeMap;

/// Reads the states in pieces of random length.
pub fn valuations(states: &dyn States, count: usize, variables: usize, random: &mut Rng) -> Vec<State> {
    let mut all = vec![Vec::new(); count];
    for variable in 0..variables {
        let (mut column, piece) = (vec![f64::NAN; count], random.usize(1..=count));
        for (number, out) in column.chunks_mut(piece).enumerate() {
            states.fill(variable, (number * piece) as u64, out).unwrap();
        }
        all.iter_mut().zip(column).for_each(|(state, value)| state.push(value as i32));
    }
    all
}

/// Sums and products in another order differ by a few roundings.
fn assert_close(found: f64, expected: f64) {
    assert!((found - expected).abs() <= 1e-14 * expected, "{found} is not {expected}");
}

fn compare_columns(plan: &Plan, states: &[State], chain: &Chain, random: &mut Rng) {
    let (mut rates, mut exits) = (BTreeMap::<_, f64>::new(), vec![0.0; states.len()]);
    let (mut reader, mut first) = (plan.source.reader().unwrap(), 0);
    while first < states.len() as u64 {
        // A diagram's source gives any columns, and a list's only whole tiles.
        let end = if plan.order.is_some() {
            first + random.u64(1..300)
        } else {
            plan.tiling.columns(plan.tiling.tile_of(first)).end
        };
        let columns = first..end.min(states.len() as u64);
        let mut out = Columns::default();
        reader.read(columns.clone(), &mut out).unwrap();
        for (run, k) in out.runs.iter().flat_map(|run| (0..run.length).map(move |k| (run, u64::from(k)))) {
            assert!(columns.contains(&(run.column + k)));
            *rates.entry((run.row + k, run.column + k)).or_default() += out.rate_at(run.rate, k as u32);
        }
        for &(state, length, rate) in &out.exits {
            assert!(columns.start <= state && state + u64::from(length) <= columns.end);
            (0..length).for_each(|k| exits[state as usize + k as usize] += out.rate_at(rate, k));
        }
        first = columns.end;
    }
    assert_eq!(rates.len(), chain.rows.values().map(BTreeMap::len).sum::<usize>());
    for ((from, to), rate) in rates {
        assert_close(rate, chain.rows[&states[from as usize]][&states[to as usize]]);
    }
    for (state, exit) in states.iter().zip(exits) {
        assert_close(exit, chain.rows[state].iter().filter(|(to, _)| *to != state).map(|(_, rate)| rate).sum());
    }
}

/// Returns the number of states, or nothing if all generators find a fault.
pub fn compare(model: &Model, random: &mut Rng) -> Option<usize> {
    let chain = breadth_first(model);
    [Way::Diagram, Way::List].map(|way| compare_by(way, model, &chain, random))[0]
}

pub fn compare_by(way: Way, model: &Model, chain: &Chain, random: &mut Rng) -> Option<usize> {
    let mut space = match generate::explore_by(&Context::default(), model, way) {
        Ok(space) => space,
        Err(error) => {
            let error = error.to_string();
            // Faults are listed by distance, and the nearest are the ones to report.
            let nearest = chain.faults.first().unwrap_or_else(|| panic!("{error}")).1;
            assert!(chain.faults.iter().any(|(fault, at)| error.starts_with(fault) && *at == nearest), "{error}");
            assert!(nearest == 0 || error.lines().last().unwrap().starts_with(&format!("  {nearest}: (")), "{error}");
            return None;
        }
    };
    assert_eq!(chain.faults.first(), None);
    let (count, variables) = (chain.rows.len(), model.vocabulary.variables.len());
    assert_eq!(space.states(), count.into());
    let pairs: usize = chain.rows.iter().map(|(from, row)| row.keys().filter(|to| *to != from).count()).sum();
    assert_eq!(space.transitions().unwrap(), pairs.into());

    let plan = space.into_plan().unwrap();
    assert_eq!(plan.tiling.states(), count as u64);
    let loaded = states::load(plan.states.save().unwrap(), count as u64, variables).unwrap();
    let states = valuations(&*loaded, count, variables, random);
    let (mut shown, piece) = (vec![0; count], random.usize(1..=count));
    for (number, out) in shown.chunks_mut(piece).enumerate().rev() {
        loaded.in_user_order((number * piece) as u64, out).unwrap();
    }
    assert!(shown.iter().map(|&index| &states[index as usize]).eq(chain.rows.keys()));
    let initial: Vec<_> = match &plan.initial {
        Initial::Distribution(starts) => starts.iter().map(|start| start.0).collect(),
        Initial::Several(ranges) => ranges.iter().cloned().flatten().collect(),
    };
    let mut initial: Vec<_> = initial.into_iter().map(|index| states[index as usize].clone()).collect();
    initial.sort();
    assert_eq!(initial, initial_states(model));
    compare_columns(&plan, &states, chain, random);
    Some(count)
}

fn compare_random_models(seeds: std::ops::Range<u64>, prepare: impl Fn(&mut Model, &mut Rng)) {
    let (mut faulty, mut large) = (0, 0);
    for seed in seeds {
        let mut author = Author::new(seed);
        let text = author.model();
        println!("seed {seed}\n{text}");
        let mut model = compile(&text);
        prepare(&mut model, &mut author.random);
        match compare(&model, &mut author.random) {
            None => faulty += 1,
            Some(states) => large += usize::from(states > 100),
        }
    }
    assert!(faulty > 20 && large > 20, "the models are too tame: {faulty} faulty, {large} large");
}

#[test]
fn rules_give_the_same_chain_as_breadth_first_search() {
    compare_random_models(0..400, |_, _| {});
}

#[test]
fn so_do_black_boxes_and_other_orders() {
    compare_random_models(1000..1400, |model, random| disguise(model, || random.bool()));
}

#[test]
fn so_do_events_that_all_stop_at_a_target() {
    for seed in 2000..2400 {
        let mut author = Author::new(seed);
        let text = format!("{} label \"go\" = {} | {};", author.model(), author.condition(2), author.condition(1));
        println!("seed {seed}\n{text}");
        let mut model = compile(&text);
        let go = &model.vocabulary.labels.iter().find(|label| label.name == "go").unwrap().holds;
        model.events.iter_mut().for_each(|event| event.guards.extend_from_slice(go.conjuncts()));
        compare(&model, &mut author.random);
    }
}

#[test]
fn a_damaged_ranking_is_refused_or_safe_to_read() {
    let model = compile(
        "ctmc module m x : [0..5]; y : [0..5]; z : [0..5];
         [] x<5 -> (x'=x+1); [] y<x -> (y'=y+1); [] z<y -> (z'=z+1); endmodule",
    );
    let ranking = generate::explore(&Context::default(), &model).unwrap().into_plan().unwrap().states;
    let whole = ranking.save().unwrap().blobs[0].to_vec().unwrap();
    let (mut random, mut refused) = (Rng::with_seed(1), 0);
    for _ in 0..20_000 {
        let (mut bytes, mut saved) = (whole.clone(), ranking.save().unwrap());
        for _ in 0..random.usize(1..4) {
            bytes[random.usize(..whole.len())] = if random.bool() { random.u8(..16) } else { random.u8(..) };
        }
        saved.blobs = vec![Blob::from(bytes)];
        let Ok(loaded) = states::load(saved, 56, 3) else {
            refused += 1;
            continue;
        };
        assert_eq!(valuations(&*loaded, 56, 3, &mut random).len(), 56);
        loaded.in_user_order(0, &mut [0; 56]).unwrap();
        assert!(loaded.fill(0, 50, &mut [0.0; 7]).is_err());
    }
    assert!(refused > 15_000);
}

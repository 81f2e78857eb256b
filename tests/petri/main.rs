//! Petri nets: their two file formats, and their chains.

mod files;
mod random;

use ctmc::Result;
use ctmc::context::{Budget, Context};
use ctmc::states::{Evaluated, StateFunction, valuation};
use ctmc::store::{Initial, Store};
use std::collections::BTreeMap;

type Marking = Vec<i32>;

/// A tangible chain, by markings.
#[derive(Debug, Default)]
struct Chain {
    start: BTreeMap<Marking, f64>,
    /// Self-loops included.
    rates: BTreeMap<(Marking, Marking), f64>,
    /// Firings of a transition per unit of time in a marking, where there are any.
    throughputs: BTreeMap<(String, Marking), f64>,
}

fn generate(text: &str) -> Result<Chain> {
    let context = Context { memory: Budget::new(256 << 20), ..Context::default() };
    let model = ctmc::petri::compile(&context, "net", text, &|template| (template == "N").then_some(2.0))?;
    Ok(Chain::of(&ctmc::generate::store(&context, &model)?))
}

impl Chain {
    fn of(store: &Store) -> Self {
        let marking = |state| valuation(&*store.states, store.vocabulary.variables.len(), state).unwrap();
        let markings: Vec<Marking> =
            (0..store.matrix.states()).map(|state| marking(state).iter().map(|&it| it as i32).collect()).collect();
        let marking = |state: u64| markings[state as usize].clone();
        let Initial::Distribution(start) = &store.initial else { panic!("a net starts from a distribution") };
        let mut chain =
            Self { start: start.iter().map(|&(state, chance)| (marking(state), chance)).collect(), ..Self::default() };
        let mut add = |from, to, rate| *chain.rates.entry((marking(from), marking(to))).or_default() += rate;
        let visit = store.matrix.for_each_tile(|tile| {
            tile.for_each_entry(&mut add);
            tile.columns()
                .filter(|&state| tile.self_loop(state) > 0.0)
                .for_each(|state| add(state, state, tile.self_loop(state)));
            Ok(())
        });
        visit.unwrap();
        for reward in &store.vocabulary.rewards {
            let (Some(earned), mut values) = (&reward.transition, vec![0.0; markings.len()]) else { continue };
            // As a store on disk would have it.
            let earned = postcard::from_bytes(&postcard::to_stdvec(earned).unwrap()).unwrap();
            Evaluated::new(&earned, &*store.states).fill(0, &mut values).unwrap();
            let earning = markings.iter().zip(values).filter(|(_, value)| *value != 0.0);
            chain.throughputs.extend(earning.map(|(marking, value)| ((reward.name.clone(), marking.clone()), value)));
        }
        chain
    }
}

fn project(nodes: &str, arcs: &str) -> String {
    format!("<project name=\"p\">\n<gspn name=\"g\"><nodes>\n{nodes}</nodes><edges>{arcs}</edges></gspn></project>")
}

fn arc(kind: &str, tail: &str, head: &str, multiplicity: impl std::fmt::Display) -> String {
    format!("<arc kind=\"{kind}\" tail=\"{tail}\" head=\"{head}\" mult=\"{multiplicity}\"/>")
}

/// One timed firing starts so many immediate ones, which may all look at a counter that they raise.
fn fork(width: usize, guard: &str) -> String {
    let mut nodes =
        r#"<place name="start" marking="1"/><place name="done"/><transition name="go" type="EXP"/>"#.to_owned();
    let mut arcs = arc("INPUT", "start", "go", 1);
    for (place, transition) in (0..width).map(|k| (format!("p{k}"), format!("t{k}"))) {
        nodes += &format!(r#"<place name="{place}"/><transition name="{transition}" type="IMM" guard="{guard}"/>"#);
        arcs += &(arc("OUTPUT", "go", &place, 1) + &arc("INPUT", &place, &transition, 1));
        arcs += &arc("OUTPUT", &transition, "done", 1);
    }
    project(&nodes, &arcs)
}

#[test]
fn independent_immediate_transitions_fire_in_one_order() {
    let chain = generate(&fork(200, "True")).unwrap();
    assert_eq!(chain.rates.iter().map(|((_, to), rate)| (to[1], *rate)).collect::<Vec<_>>(), [(200, 1.0)]);
    assert_eq!(chain.throughputs.values().sum::<f64>(), 201.0);
}

#[test]
fn a_wide_cascade_stays_under_the_cap() {
    let (text, context) = (fork(15, "99 > #done"), Context { memory: Budget::new(24 << 20), ..Context::default() });
    let model = ctmc::petri::compile(&context, "net", &text, &|_| None).unwrap();
    let refusal = ctmc::generate::store(&context, &model).err().unwrap().to_string();
    assert!(refusal.contains("following the immediate transitions needs at least"), "{refusal}");
    assert_eq!(generate(&text).unwrap().rates.len(), 1);
}

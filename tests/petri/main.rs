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

#[test]
fn a_wide_cascade_stays_under_the_cap() {
    let (mut nodes, mut arcs) = (String::new(), arc("INPUT", "start", "go", 1));
    for k in 0..15 {
        nodes += &format!(r#"<place name="p{k}"/><transition name="t{k}" type="IMM"/>"#);
        arcs += &(arc("OUTPUT", "go", &format!("p{k}"), 1) + &arc("INPUT", &format!("p{k}"), &format!("t{k}"), 1));
    }
    let text =
        project(&(nodes + r#"<place name="start" marking="1"/><transition name="go" type="EXP" delay="1"/>"#), &arcs);
    let context = Context { memory: Budget::new(24 << 20), ..Context::default() };
    let model = ctmc::petri::compile(&context, "net", &text, &|_| None).unwrap();
    let refusal = ctmc::generate::store(&context, &model).err().unwrap().to_string();
    assert!(refusal.contains("following the immediate transitions needs at least"), "{refusal}");
    assert_eq!(generate(&text).unwrap().rates.len(), 1);
}

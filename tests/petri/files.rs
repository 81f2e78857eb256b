//! What GreatSPN, PIPE and Storm mean by what they write, and what is refused.

use crate::*;

#[path = "../support/mutate.rs"]
mod mutate;

/// Place `a` starts with `N` = 2 tokens, and transition `t` moves them to `b`.
fn drain(attributes: &str, multiplicity: &str) -> String {
    let nodes = format!(
        "<place name=\"a\" marking=\"N\"/><place name=\"b\"/>\n<transition name=\"t\" {attributes}/>\n\
         <constant name=\"mu\" consttype=\"REAL\" value=\"half * 3\"/><constant name=\"half\" consttype=\"REAL\" value=\"1.0/2\"/>\
         <template name=\"N\" type=\"INTEGER\"/><template name=\"M\" type=\"REAL\"/>"
    );
    project(&nodes, &(arc("INPUT", "a", "t", multiplicity) + &arc("OUTPUT", "t", "b", multiplicity)))
}

/// The rates out of the markings with the fewest tokens in the first place, and upwards.
fn rates(text: &str) -> Vec<f64> {
    generate(text).unwrap().rates.into_values().collect()
}

#[test]
fn great_spn_rates_servers_and_expressions() {
    let cases: [(_, &[f64]); 9] = [
        ("", &[1.0, 2.0]),
        ("delay=\"mu\"", &[1.5, 3.0]),
        ("delay=\"mu\" nservers=\"N-1\"", &[1.5, 1.5]),
        // Any longer expression is the whole rate.
        ("delay=\"2*mu\"", &[3.0, 3.0]),
        ("delay=\"#a*mu + 1\"", &[2.5, 4.0]),
        ("delay=\"1 + #a/2\"", &[1.0, 2.0]),
        ("delay=\"If[#b == 0 || False, Max[1, 7, 2], Pow[2, Mod[5, 3]] - Abs[-1]]\"", &[3.0, 7.0]),
        ("delay=\"Floor[mu] + Ceil[mu] + Round[mu] + Sqrt[4] + Exp[0]\"", &[8.0, 8.0]),
        ("guard=\"!(#b >= 1) &amp;&amp; True\"", &[2.0]),
    ];
    for (attributes, expected) in cases {
        assert_eq!(rates(&drain(&format!("type=\"EXP\" {attributes}"), "1")), expected, "{attributes}");
    }
    let flush = generate(&drain("type=\"EXP\" guard=\"#a > 0\"", "#a")).unwrap();
    assert_eq!(flush.rates, BTreeMap::from([((vec![2, 0], vec![0, 2]), 1.0)]));
}

const PIPE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<pnml xmlns="http://www.pnml.org/version-2009/grammar/pnml"><net><page>
<definition defType="real" expression="0.5" id="r0" name="r0"/>
<place id="P0"><initialMarking><value>Default,3,Red,0</value></initialMarking><capacity><value>0</value></capacity></place>
<place id="P1"><initialMarking><text>0</text></initialMarking><capacity><value>2</value></capacity></place>
<transition id="T0"><timed><value>true</value></timed><infiniteServer><value>true</value></infiniteServer>
<rate><value>9</value></rate><toolspecific tool="PIPE" rateDefinition="r0"/></transition>
<transition id="T1"><timed><value>true</value></timed><rate><value>floor(#(P1) / 2) + cap(P1) / 8</value></rate></transition>
<arc source="P0" target="T0"/><arc source="T0" target="P1"><inscription><value>Default,1</value></inscription></arc>
<arc source="P1" target="T1"><type value="normal"/></arc><arc source="T1" target="P0"/>
<arc source="P0" target="T1"><inscription><value>2</value></inscription><type value="inhibition"/></arc>
</page></net></pnml>"#;

#[test]
fn pnml_capacities_definitions_and_inhibitors() {
    let expected = [((vec![1, 2], vec![2, 1]), 1.25), ((vec![2, 1], vec![1, 2]), 1.0), ((vec![3, 0], vec![2, 1]), 1.5)];
    assert_eq!(generate(PIPE).unwrap().rates, BTreeMap::from(expected));
    assert_eq!(rates(&format!("\u{feff}{}", PIPE.replace('\n', "\r\n"))), rates(PIPE));
}

#[test]
fn the_public_interface_gives_the_throughput_of_immediate_transitions() {
    // A constant weight gives plain rules, and one that reads the marking a table.
    for weight in ["3", "3 * #choice"] {
        let nodes = format!(
            "<place name=\"idle\" marking=\"1\"/><place name=\"choice\"/><transition name=\"ask\" type=\"EXP\" delay=\"2\"/>\
             <transition name=\"yes\" type=\"IMM\" weight=\"{weight}\"/><transition name=\"no\" type=\"IMM\"/>"
        );
        let moves = [("idle", "ask", "choice"), ("choice", "yes", "idle"), ("choice", "no", "idle")];
        let arcs = moves.map(|(from, by, to)| arc("INPUT", from, by, 1) + &arc("OUTPUT", by, to, 1)).concat();
        let solver = ctmc::Solver::new();
        let chain = solver.load(&ctmc::Input::text("n.PNPRO", project(&nodes, &arcs))).unwrap();
        let solution = solver.steady_state(&chain, &ctmc::Query::new()).unwrap().proved().unwrap();
        assert!(solution.get("yes").unwrap().contains(1.5) && solution.get("no").unwrap().contains(0.5));
    }
}

#[test]
fn refusals_name_the_culprit() {
    let timed = |attributes: &str| drain(&format!("type=\"EXP\" {attributes}"), "1");
    let source = |attributes| {
        project(&format!("<place name=\"heap\"/><transition name=\"t\" {attributes}/>"), &arc("OUTPUT", "t", "heap", 1))
    };
    let spinning = "<place name=\"a\" marking=\"1\"/><transition name=\"spin\" type=\"IMM\"/>";
    let cases = [
        (drain("type=\"GEN\" delay=\"I[2]\"", "1"), "line 4: transition `t`: its delay is not exponential"),
        (timed("").replace("name=\"b\"", "name=\"b\" domain=\"Jobs\""), "place `b`: it has the colours `Jobs`"),
        (timed("delay=\"M\""), "-c M=VALUE"),
        (timed("delay=\"1/2\""), "write 1.0/2"),
        (timed("delay=\"a\""), "its tokens are `#a`"),
        (timed("delay=\"1 - 2*#b\""), "transition `t` in marking (a=1, b=1): its rate or weight is -1"),
        (timed("delay=\"mu\"").replace("1.0/2", "mu"), "defined by itself"),
        (timed(&format!("delay=\"{}1\"", "(".repeat(100_000))), "nests"),
        (source("type=\"EXP\""), "several servers"),
        (source("type=\"EXP\" nservers=\"1\""), "`heap` is unbounded"),
        (source("type=\"IMM\""), "`heap` may be unbounded"),
        (project(spinning, &(arc("INPUT", "a", "spin", 1) + &arc("OUTPUT", "spin", "a", 1))), "`spin` fire for ever"),
        (PIPE.replace("Red,0", "Red,1"), "place `P0`: it has coloured tokens (Red)"),
        (PIPE.replace("inhibition", "inhibitor"), "arc from `P0` to `T1`: versions of PIPE disagree"),
        (PIPE.replace("target=\"P0\"", "target=\"P7\""), "the net has no `P7`"),
        ("<a b='/>'>".repeat(100_000), "nest"),
    ];
    for (text, expected) in cases {
        let error = generate(&text).expect_err(expected).to_string();
        assert!(error.contains(expected), "`{error}` lacks `{expected}`");
    }
}

#[test]
fn damaged_nets_are_read_or_refused() {
    let mut rng = fastrand::Rng::with_seed(1);
    let great_spn =
        drain("type=\"IMM\" priority=\"2\" weight=\"If[#a > 1, Min[#a/2, 3], -(1 - mu)]\" guard=\"!(#b == 7)\"", "1");
    for text in [PIPE, &great_spn] {
        let mut accepted = 0;
        for _ in 0..20_000 {
            let damaged = String::from_utf8_lossy(&mutate::mutated(&mut rng, text.as_bytes())).into_owned();
            match ctmc::petri::compile(&Default::default(), "net", &damaged, &|_| Some(2.0)) {
                Ok(_) => accepted += 1,
                Err(error) => assert!(error.to_string().starts_with("net"), "{error}"),
            }
        }
        assert!(accepted > 100);
    }
}

//! Random nets against a plain token game, which knows nothing of read sets or elimination.

use crate::*;
use fastrand::Rng;
use std::collections::BTreeSet;

const PLACES: usize = 5;

/// It moves `tokens` from one place to another, so every net is bounded.
struct Transition {
    from: usize,
    to: usize,
    tokens: i32,
    inhibitor: Option<(usize, i32)>,
    /// It fires only while the first place has no more tokens than the second.
    guard: Option<(usize, usize)>,
    /// Zero for a timed transition.
    priority: u8,
    servers: i32,
    rate: f64,
}

impl Transition {
    fn random(rng: &mut Rng) -> Self {
        Self {
            from: rng.usize(..PLACES),
            to: rng.usize(..PLACES),
            tokens: if rng.u8(..4) == 0 { 2 } else { 1 },
            inhibitor: (rng.u8(..4) == 0).then(|| (rng.usize(..PLACES), rng.i32(1..3))),
            guard: (rng.u8(..5) == 0).then(|| (rng.usize(..PLACES), rng.usize(..PLACES))),
            priority: rng.choice([0, 0, 0, 0, 1, 1, 2]).unwrap(),
            servers: rng.choice([1, 2, 99]).unwrap(),
            rate: rng.u8(1..5).into(),
        }
    }

    fn is_enabled(&self, marking: &Marking) -> bool {
        marking[self.from] >= self.tokens
            && self.inhibitor.is_none_or(|(place, bound)| marking[place] < bound)
            && self.guard.is_none_or(|(a, b)| marking[a] <= marking[b])
    }

    fn fire(&self, marking: &Marking) -> Marking {
        let mut after = marking.clone();
        after[self.from] -= self.tokens;
        after[self.to] += self.tokens;
        after
    }
}

fn as_project(start: &Marking, net: &[Transition]) -> String {
    let mut nodes: String = start
        .iter()
        .zip(0..)
        .map(|(tokens, place)| format!("<place name=\"p{place}\" marking=\"{tokens}\"/>"))
        .collect();
    let mut arcs = String::new();
    for (Transition { from, to, tokens, inhibitor, guard, priority, servers, rate }, number) in net.iter().zip(0..) {
        let (name, servers) =
            (format!("t{number}"), if *servers == 99 { "Infinite".into() } else { servers.to_string() });
        let guard = guard.map_or("True".into(), |(a, b)| format!("#p{a} &lt;= #p{b}"));
        let timing = match priority {
            0 => format!("type=\"EXP\" delay=\"{rate}\" nservers=\"{servers}\""),
            _ => format!("type=\"IMM\" weight=\"{rate}\" priority=\"{priority}\""),
        };
        nodes += &format!("<transition name=\"{name}\" guard=\"{guard}\" {timing}/>");
        arcs += &(arc("INPUT", &format!("p{from}"), &name, tokens) + &arc("OUTPUT", &name, &format!("p{to}"), tokens));
        arcs.extend(inhibitor.map(|(place, bound)| arc("INHIBITOR", &format!("p{place}"), &name, bound)));
    }
    project(&nodes, &arcs)
}

/// Where probability ends up, and how often each transition fires on the way.
type Settled = (BTreeMap<Marking, f64>, Vec<f64>);

/// Pushes probability through immediate firings until none is left. Gives nothing in a timeless trap.
fn settle(net: &[Transition], marking: Marking) -> Option<Settled> {
    let (mut moving, mut ends, mut firings) = (BTreeMap::from([(marking, 1.0)]), BTreeMap::new(), vec![0.0; net.len()]);
    for _ in 0..3000 {
        for (marking, chance) in std::mem::take(&mut moving) {
            let enabled = || net.iter().enumerate().filter(|(_, it)| it.priority > 0 && it.is_enabled(&marking));
            let highest = enabled().map(|(_, it)| it.priority).max();
            let competing = || enabled().filter(|(_, it)| Some(it.priority) == highest);
            let total: f64 = competing().map(|(_, it)| it.rate).sum();
            for (number, transition) in competing() {
                firings[number] += chance * transition.rate / total;
                *moving.entry(transition.fire(&marking)).or_default() += chance * transition.rate / total;
            }
            if highest.is_none() {
                *ends.entry(marking).or_default() += chance;
            }
        }
        if moving.values().sum::<f64>() < 1e-20 {
            return Some((ends, firings));
        }
    }
    None
}

fn play(start: Marking, net: &[Transition]) -> Option<Chain> {
    let mut chain = Chain { start: settle(net, start)?.0, ..Chain::default() };
    let mut seen: BTreeSet<_> = chain.start.keys().cloned().collect();
    let mut waiting = Vec::from_iter(seen.clone());
    while let Some(marking) = waiting.pop() {
        for (number, timed) in net.iter().enumerate().filter(|(_, it)| it.priority == 0 && it.is_enabled(&marking)) {
            let rate = timed.rate * f64::from(timed.servers.min(marking[timed.from] / timed.tokens));
            let (ends, mut firings) = settle(net, timed.fire(&marking))?;
            firings[number] = 1.0;
            for (number, times) in firings.into_iter().enumerate().filter(|(_, times)| *times > 0.0) {
                *chain.throughputs.entry((format!("t{number}"), marking.clone())).or_default() += rate * times;
            }
            for (end, chance) in ends {
                waiting.extend(seen.insert(end.clone()).then(|| end.clone()));
                *chain.rates.entry((marking.clone(), end)).or_default() += rate * chance;
            }
        }
    }
    Some(chain)
}

fn agree<K: Ord>(found: &BTreeMap<K, f64>, expected: &BTreeMap<K, f64>) -> bool {
    found.keys().eq(expected.keys()) && found.values().zip(expected.values()).all(|(a, b)| (a - b).abs() <= 1e-12 * b)
}

#[test]
fn random_nets_match_the_token_game() {
    let (mut rng, mut traps, mut loops) = (Rng::with_seed(1), 0, 0);
    for _ in 0..600 {
        let net: Vec<_> = (0..rng.usize(4..14)).map(|_| Transition::random(&mut rng)).collect();
        let start: Marking = (0..PLACES).map(|_| rng.i32(0..2)).collect();
        let text = as_project(&start, &net);
        loops += usize::from(
            settle(&net, start.clone())
                .is_some_and(|(_, firings)| firings.iter().any(|times| times.fract() > 0.0 && *times > 2.0)),
        );
        match (generate(&text), play(start, &net)) {
            (Ok(found), Some(expected)) => {
                let same = agree(&found.start, &expected.start) && agree(&found.rates, &expected.rates);
                assert!(same && agree(&found.throughputs, &expected.throughputs), "{text}\n{found:?}\n{expected:?}");
            }
            (Err(error), None) if error.to_string().contains("timeless trap") => traps += 1,
            (found, expected) => panic!("{text}\n{found:?}\n{expected:?}"),
        }
    }
    assert!((10..400).contains(&traps) && loops > 3, "{traps} traps, {loops} loops");
}

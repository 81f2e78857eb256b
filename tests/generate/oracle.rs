//! A plain breadth-first generator, and seeded random models to compare it on.

use ctmc::Result;
use ctmc::expr::Expr;
use ctmc::model::{Factor, Model, Start};
use ctmc::prism::{self, Constants};
use fastrand::Rng;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub type State = Vec<i32>;

pub fn compile(text: &str) -> Model {
    prism::compile(&Default::default(), "test.sm", text, &Constants::new())
        .unwrap_or_else(|error| panic!("{error}\n{text}"))
}

#[derive(Default)]
pub struct Chain {
    /// The rates from each state, self-loops included.
    pub rows: BTreeMap<State, BTreeMap<State, f64>>,
    /// The fewest steps from an initial state.
    pub distance: BTreeMap<State, usize>,
    /// The message of each fault, with the distance of its state.
    pub faults: Vec<(String, usize)>,
}

pub fn initial_states(model: &Model) -> Vec<State> {
    match &model.start {
        Start::Distribution(starts) => starts.iter().map(|start| start.0.clone()).collect(),
        Start::Satisfying(condition) => {
            let mut states = vec![Vec::new()];
            for (low, high) in model.vocabulary.variables.iter().map(|variable| variable.range) {
                let longer =
                    |state: &State| (low..=high).map(|v| [state, &[v as i32][..]].concat()).collect::<Vec<_>>();
                states = states.iter().flat_map(longer).collect();
            }
            states.retain(|state| condition.evaluate(state) == Ok(1.0));
            states
        }
    }
}

pub fn breadth_first(model: &Model) -> Chain {
    let mut chain = Chain::default();
    let mut queue = VecDeque::from(initial_states(model));
    chain.distance = queue.iter().map(|state| (state.clone(), 0)).collect();
    while let Some(state) = queue.pop_front() {
        let (mut row, distance) = (BTreeMap::new(), chain.distance[&state]);
        for event in model.events.iter().filter(|event| event.guards.iter().all(|guard| guard.may_hold(&state))) {
            let (mut combinations, mut faults) = (vec![(state.clone(), 1.0)], Vec::new());
            for factor in &event.factors {
                let mut longer = Vec::new();
                let outcome = factor.moves(&state, &mut |rate, values| {
                    for (mut next, product) in combinations.iter().cloned() {
                        factor.writes().iter().zip(values).for_each(|(&variable, &value)| next[variable] = value);
                        longer.push((next, product * rate));
                    }
                });
                match outcome {
                    Ok(()) => combinations = longer,
                    Err(error) => faults.push((error.to_string(), distance)),
                }
            }
            if faults.is_empty() {
                combinations.into_iter().for_each(|(next, rate)| *row.entry(next).or_default() += rate);
            } else if !combinations.is_empty() {
                chain.faults.extend(faults);
            }
        }
        for next in row.keys() {
            chain.distance.entry(next.clone()).or_insert_with(|| {
                queue.push_back(next.clone());
                distance + 1
            });
        }
        chain.rows.insert(state, row);
    }
    chain
}

/// Hides a factor's rules.
struct BlackBox(Arc<dyn Factor>);

impl Factor for BlackBox {
    fn reads(&self) -> &[usize] {
        self.0.reads()
    }

    fn writes(&self) -> &[usize] {
        self.0.writes()
    }

    fn moves(&self, state: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> Result<()> {
        self.0.moves(state, emit)
    }
}

/// Makes a model look like a net: some factors give no rules, and no variable has a module.
pub fn disguise(model: &mut Model, mut hide: impl FnMut() -> bool) {
    model.vocabulary.variables.iter_mut().for_each(|variable| variable.module = None);
    for event in &mut model.events {
        for factor in event.factors.iter_mut().filter(|_| hide()) {
            event.guards.push(Expr::any(factor.rules().unwrap().into_iter().map(|rule| rule.guard)));
            *factor = Arc::new(BlackBox(factor.clone()));
        }
    }
}

/// Writes models whose commands read anywhere, synchronise, overlap and sometimes go wrong.
pub struct Author {
    pub random: Rng,
    ranges: Vec<(i32, i32)>,
    is_careless: bool,
}

impl Author {
    pub fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let range = |random: &mut Rng| {
            let low = random.i32(-2..2);
            (low, low + random.i32(1..5))
        };
        let ranges = (0..random.usize(1..8)).map(|_| range(&mut random)).collect();
        Self { is_careless: seed.is_multiple_of(4), random, ranges }
    }

    fn pick<'a>(&mut self, choices: &[&'a str]) -> &'a str {
        choices[self.random.usize(..choices.len())]
    }

    fn variable(&mut self) -> String {
        format!("v{}", self.random.usize(..self.ranges.len()))
    }

    fn integer(&mut self, depth: u32) -> String {
        let deeper = depth.saturating_sub(1);
        match self.random.u32(..if depth == 0 { 3 } else { 10 }) {
            0 => format!("({})", self.random.i32(-1..4)),
            1..=3 => self.variable(),
            4 | 5 => format!("({} {} {})", self.integer(deeper), self.pick(&["+", "-", "*"]), self.integer(deeper)),
            6 => format!("({} + {} - {})", self.variable(), self.integer(0), self.variable()),
            7 => format!("{}({}, {})", self.pick(&["min", "max"]), self.integer(deeper), self.integer(deeper)),
            8 if self.is_careless => format!("mod({}, {})", self.integer(deeper), self.variable()),
            8 => format!("floor({} / 2)", self.integer(deeper)),
            _ => format!("({} ? {} : {})", self.condition(deeper), self.integer(deeper), self.integer(deeper)),
        }
    }

    pub fn condition(&mut self, depth: u32) -> String {
        let comparison = self.pick(&["<", "<=", "=", "!=", "!=", ">", ">="]);
        match self.random.u32(..if depth == 0 { 2 } else { 6 }) {
            0 | 1 => format!("{} {comparison} {}", self.variable(), self.random.i32(-1..3)),
            2 => format!("{} {comparison} {}", self.integer(depth - 1), self.integer(depth - 1)),
            3 => format!("!({})", self.condition(depth - 1)),
            _ => format!("({} {} {})", self.condition(depth - 1), self.pick(&["&", "|"]), self.condition(depth - 1)),
        }
    }

    fn rate(&mut self) -> String {
        match self.random.u32(..7) {
            0 => format!("max(0, {})", self.integer(1)),
            1 => format!("pow(1.5, {}) * min(1, 2 / (9 + {}))", self.variable(), self.variable()),
            2 if self.is_careless => format!("min(3, 1 / ({} - {} + 2))", self.variable(), self.variable()),
            _ => format!("0.{}", self.random.u32(1..10)),
        }
    }

    fn update(&mut self, own: &[usize]) -> String {
        let mut assignments = Vec::new();
        for &variable in own {
            let (low, high) = self.ranges[variable];
            let value = match self.random.u32(..7) {
                0 | 1 => format!("v{variable} + 1"),
                2 => format!("v{variable} - 1"),
                3 => self.integer(2),
                _ => continue,
            };
            assignments.push(match self.random.u32(..12) {
                0 if self.is_careless => format!("(v{variable}' = {value})"),
                0..6 => format!("(v{variable}' = {low} + mod({value} - ({low}), {}))", high - low + 1),
                _ => format!("(v{variable}' = max({low}, min({high}, {value})))"),
            });
        }
        if assignments.is_empty() { "true".into() } else { assignments.join(" & ") }
    }

    pub fn model(&mut self) -> String {
        let mut text = String::from("ctmc\n");
        let variables: Vec<_> = (0..self.ranges.len()).collect();
        for (module, own) in variables.chunks(self.random.usize(1..4)).enumerate() {
            text += &format!("module m{module}\n");
            for &variable in own {
                text += &format!("  v{variable} : [{}..{}];\n", self.ranges[variable].0, self.ranges[variable].1);
            }
            for _ in 0..self.random.usize(1..6) {
                let branches: Vec<_> =
                    (0..self.random.usize(1..3)).map(|_| format!("{} : {}", self.rate(), self.update(own))).collect();
                let (action, guard) = (self.pick(&["", "", "", "a", "b"]), self.condition(2));
                text += &format!("  [{action}] {guard} -> {};\n", branches.join(" + "));
            }
            text += "endmodule\n";
        }
        if self.random.u32(..5) == 0 {
            let lowest: Vec<_> = variables.iter().map(|&v| format!("v{v} = {}", self.ranges[v].0)).collect();
            text += &format!("init {} | {} & {} endinit\n", lowest.join(" & "), self.condition(0), self.condition(0));
        }
        text
    }
}

//! Random formulas on random chains, against the definitions evaluated with dense matrices.

use crate::{Chain, assert_encloses};
use fastrand::Rng;

const STATES: usize = 6;
type Set = [bool; STATES];
type Numbers = [f64; STATES];
type Square = [Numbers; STATES];

fn each<T>(value: impl FnMut(usize) -> T) -> [T; STATES] {
    std::array::from_fn(value)
}

fn apply(matrix: &Square, values: Numbers) -> Numbers {
    matrix.map(|row| row.iter().zip(values).map(|(weight, value)| weight * value).sum())
}

/// Squares a stochastic matrix, and takes out the drift of its row sums.
fn squared(matrix: Square) -> Square {
    let product: Square = each(|i| each(|j| (0..STATES).map(|k| matrix[i][k] * matrix[k][j]).sum()));
    product.map(|row| row.map(|entry| entry / row.iter().sum::<f64>()))
}

struct Dense {
    /// With self-loops, and one for each deadlock.
    rates: Square,
}

impl Dense {
    /// Transition probabilities over a time, when only the `moving` states can be left.
    /// No step subtracts, so zeros stay exact and small entries are accurate.
    fn after(&self, time: f64, moving: Set) -> Square {
        const RATE: f64 = 64.0;
        let rate = |i: usize, j: usize| if moving[i] && i != j { self.rates[i][j] / RATE } else { 0.0 };
        let step: Square =
            each(|i| each(|j| if i == j { 1.0 - (0..STATES).map(|k| rate(i, k)).sum::<f64>() } else { rate(i, j) }));
        let (jumps, doublings) = if time.is_finite() { (RATE * time / 256.0, 8) } else { (1.0, 60) };
        let columns: Square = each(|j| {
            let (mut term, mut sum) = (each(|i| f64::from(i == j) * (-jumps).exp()), [0.0; STATES]);
            for count in 1..40 {
                sum = each(|i| sum[i] + term[i]);
                term = apply(&step, term).map(|entry| entry * jumps / f64::from(count));
            }
            sum
        });
        (0..doublings).fold(each(|i| each(|j| columns[j][i])), |matrix, _| squared(matrix))
    }

    fn until(&self, stay: Set, goal: Set, (start, end): (f64, f64), negated: bool) -> Numbers {
        let later =
            apply(&self.after(end - start, each(|s| stay[s] && !goal[s])), each(|s| f64::from(goal[s] != negated)));
        if start == 0.0 {
            return later;
        }
        apply(&self.after(start, stay), each(|s| if stay[s] { later[s] } else { f64::from(negated) }))
    }

    fn next(&self, goal: Set) -> Numbers {
        let hits = apply(&self.rates, goal.map(f64::from));
        each(|s| hits[s] / self.rates[s].iter().sum::<f64>())
    }

    /// Whether all successors, or some, are in a set.
    fn quantified_next(&self, all: bool, set: Set) -> Set {
        each(|s| (0..STATES).any(|t| self.rates[s][t] > 0.0 && set[t] != all) != all)
    }

    /// The least fixed point is `U`, and the greatest `W`.
    fn quantified_until(&self, all: bool, stay: Set, goal: Set, weak: bool) -> Set {
        (0..=STATES).fold([weak; STATES], |set, _| each(|s| goal[s] || (stay[s] && self.quantified_next(all, set)[s])))
    }

    /// The text of a `P` or `S` operator without its bound, its values, and those of its complement.
    fn probability(&self, rng: &mut Rng, depth: u32) -> (char, String, [Numbers; 2]) {
        let ((a, left), (b, right)) = (self.condition(rng, depth), self.condition(rng, depth));
        let windows = [
            ("", (0.0, f64::INFINITY)),
            ("<=0.5", (0.0, 0.5)),
            (">=0.25", (0.25, f64::INFINITY)),
            ("[0.5,1]", (0.5, 1.0)),
            ("=0.5", (0.5, 0.5)),
        ];
        let (window, times) = rng.choice(windows).unwrap();
        let not = |set: Set| set.map(|holds| !holds);
        let until =
            |stay, goal, negated: bool| [negated, !negated].map(|negated| self.until(stay, goal, times, negated));
        let long_run = |set: Set| apply(&self.after(f64::INFINITY, [true; STATES]), set.map(f64::from));
        match rng.u8(..7) {
            0 => ('S', format!("[{a}]"), [left, not(left)].map(long_run)),
            1 => ('P', format!("[X {a}]"), [left, not(left)].map(|set| self.next(set))),
            2 => ('P', format!("[F{window} {b}]"), until([true; STATES], right, false)),
            3 => ('P', format!("[G{window} {a}]"), until([true; STATES], not(left), true)),
            4 => ('P', format!("[{a} R{window} {b}]"), until(not(left), not(right), true)),
            5 => (
                'P',
                format!("[{a} W{window} {b}]"),
                until(each(|s| left[s] && !right[s]), each(|s| !left[s] && !right[s]), true),
            ),
            _ => ('P', format!("[{a} U{window} {b}]"), until(left, right, false)),
        }
    }

    fn condition(&self, rng: &mut Rng, depth: u32) -> (String, Set) {
        if depth == 0 {
            let set = each(|_| rng.bool());
            let members: String = (0..STATES).filter(|&s| set[s]).map(|s| format!("|s={s}")).collect();
            return (format!("(false{members})"), set);
        }
        if rng.bool() {
            let (letter, body, [values, others]) = self.probability(rng, depth - 1);
            return match rng.u8(..3) {
                0 => (format!("{letter}>0 {body}"), values.map(|value| value > 1e-100)),
                1 => (format!("{letter}>=1 {body}"), others.map(|other| other < 1e-100)),
                _ => (format!("{letter}<0.4321 {body}"), values.map(|value| value < 0.4321)),
            };
        }
        let ((a, left), (b, right)) = (self.condition(rng, depth - 1), self.condition(rng, depth - 1));
        let all = rng.bool();
        let (path, set) = match rng.u8(..4) {
            0 => (format!("X {a}"), self.quantified_next(all, left)),
            1 => (format!("G {a}"), self.quantified_until(all, left, [false; STATES], true)),
            2 => (format!("{a} U {b}"), self.quantified_until(all, left, right, false)),
            _ => (format!("{a} W {b}"), self.quantified_until(all, left, right, true)),
        };
        (format!("{} [{path}]", if all { 'A' } else { 'E' }), set)
    }
}

#[test]
fn formulas_agree_with_their_definitions() {
    let mut rng = Rng::with_seed(4);
    for _ in 0..60 {
        let density = rng.u8(2..5);
        let mut rates: Square = each(|_| each(|_| if rng.u8(..10) < density { f64::from(rng.u8(1..8)) } else { 0.0 }));
        let command = |i: usize, j: usize| format!("[] s={i} -> {} : (s'={j});", rates[i][j]);
        let commands = each(|i| each(|j| command(i, j)).concat()).concat();
        let text = format!("ctmc module m s : [0..{}]; {commands} endmodule init true endinit", STATES - 1);
        (0..STATES).for_each(|s| rates[s][s] += f64::from(rates[s] == [0.0; STATES]));
        let (chain, dense) = (Chain::new(&text), Dense { rates });
        for case in 0..12 {
            let (condition, set) = dense.condition(&mut rng, 1 + case % 2);
            let bits: f64 = (0..STATES).filter(|&s| set[s]).map(|s| f64::from(1 << s)).sum();
            assert_eq!(chain.number(&format!("filter(sum, 2^s, {condition})")).value, bits, "{condition} in {text}");

            let (letter, body, [values, _]) = dense.probability(&mut rng, case % 2);
            let state = rng.usize(..STATES);
            // The first goes forward from one state, and the second solves for every state.
            for property in [
                format!("filter(state, {letter}=? {body}, s={state})"),
                format!("filter(max, s={state} ? {letter}=? {body} : 0)"),
            ] {
                assert_encloses(chain.number(&property), values[state], &format!("{property} in {text}"));
            }
        }
    }
}

//! Textbook answers over fractions, by Gauss-Jordan elimination. Shares no code with the solver.

use ctmc::bounds::Bounds;
use num_rational::BigRational;
use num_traits::{One, Signed, ToPrimitive, Zero};

pub type Fraction = BigRational;
pub type Table = Vec<Vec<Fraction>>;

pub fn fraction(number: f64) -> Fraction {
    Fraction::from_float(number).expect("finite")
}

pub fn weigh(weights: &[Fraction], values: impl IntoIterator<Item = Fraction>) -> Fraction {
    weights.iter().zip(values).filter(|(weight, _)| !weight.is_zero()).map(|(weight, value)| weight * value).sum()
}

/// A row vector times a table.
pub fn mix(weights: &[Fraction], table: &Table) -> Vec<Fraction> {
    (0..table.len()).map(|column| weigh(weights, table.iter().map(|row| row[column].clone()))).collect()
}

#[track_caller]
pub fn assert_encloses(bounds: Bounds, truth: &Fraction, case: &str) {
    let above = bounds.lower == f64::NEG_INFINITY || (bounds.lower.is_finite() && fraction(bounds.lower) <= *truth);
    let below = bounds.upper == f64::INFINITY || (bounds.upper.is_finite() && *truth <= fraction(bounds.upper));
    assert!(above && below, "{case}: {:?} is outside {bounds:?}", truth.to_f64());
}

pub struct Oracle {
    pub rates: Table,
    /// Whether a state leads to another, in any number of steps.
    reaches: Vec<Vec<bool>>,
}

impl Oracle {
    pub fn new(states: usize, triples: &[(u64, u64, f64)]) -> Self {
        let mut rates = vec![vec![Fraction::zero(); states]; states];
        for &(from, to, rate) in triples.iter().filter(|(from, to, _)| from != to) {
            rates[from as usize][to as usize] += fraction(rate);
        }
        let reaches = closure(&rates, &vec![true; states]);
        Self { rates, reaches }
    }

    fn states(&self) -> std::ops::Range<usize> {
        0..self.rates.len()
    }

    /// The closed class of `state`, if it has one.
    pub fn class_of(&self, state: usize) -> Option<Vec<usize>> {
        let ahead: Vec<usize> = self.states().filter(|&other| self.reaches[state][other]).collect();
        ahead.iter().all(|&other| self.reaches[other][state]).then_some(ahead)
    }

    /// The states of `inside` that are in no closed class within it.
    pub fn transient(&self, inside: &[bool]) -> Vec<bool> {
        let trapped = |state| self.class_of(state).is_some_and(|class| class.iter().all(|&member| inside[member]));
        self.states().map(|state| inside[state] && !trapped(state)).collect()
    }

    /// The states of closed classes within `inside` that `start` leads to without leaving it.
    pub fn traps(&self, start: usize, inside: &[bool]) -> Vec<usize> {
        let (reaches, transient) = (closure(&self.rates, inside), self.transient(inside));
        self.states().filter(|&state| reaches[start][state] && inside[state] && !transient[state]).collect()
    }

    /// From each state, the expected time in each state before the chain first leaves `set`.
    pub fn times(&self, set: &[bool]) -> Table {
        let members: Vec<usize> = self.states().filter(|&state| set[state]).collect();
        let size = members.len();
        let row = |&from: &usize| {
            let generator = members
                .iter()
                .map(|&to| if from == to { self.rates[from].iter().sum() } else { -&self.rates[from][to] });
            generator
                .chain(members.iter().map(|&to| if from == to { Fraction::one() } else { Fraction::zero() }))
                .collect()
        };
        let mut rows: Table = members.iter().map(row).collect();
        for pivot in 0..size {
            assert!(rows[pivot][pivot].is_positive(), "the set must be left for certain");
            let scale = rows[pivot][pivot].recip();
            let unit: Vec<Fraction> = rows[pivot].iter().map(|entry| entry * &scale).collect();
            for row in rows.iter_mut().filter(|row| !row[pivot].is_zero()) {
                let multiple = row[pivot].clone();
                row.iter_mut()
                    .zip(&unit)
                    .filter(|(_, unit)| !unit.is_zero())
                    .for_each(|(entry, unit)| *entry -= unit * &multiple);
            }
            rows[pivot] = unit;
        }
        let mut times = vec![vec![Fraction::zero(); set.len()]; set.len()];
        for (row, &from) in rows.iter().zip(&members) {
            members.iter().zip(&row[size..]).for_each(|(&to, time)| times[from][to] = time.clone());
        }
        times
    }

    /// From each state, the probability that each state is the first outside `set`.
    pub fn exits(&self, set: &[bool], times: &Table) -> Table {
        let entry = |from: usize, to: usize| match (set[to], from == to) {
            (true, _) => Fraction::zero(),
            (false, true) => Fraction::one(),
            (false, false) => weigh(&times[from], self.rates.iter().map(|row| row[to].clone())),
        };
        self.states().map(|from| self.states().map(|to| entry(from, to)).collect()).collect()
    }

    /// From each state, the long-run distribution.
    pub fn limits(&self) -> Table {
        let mut stationary = vec![vec![Fraction::zero(); self.rates.len()]; self.rates.len()];
        for leader in self.states() {
            let Some(class) = self.class_of(leader).filter(|class| class[0] == leader) else { continue };
            let others: Vec<bool> = self.states().map(|state| class[1..].contains(&state)).collect();
            let mut cycle = mix(&self.rates[leader], &self.times(&others));
            cycle[leader] = Fraction::one();
            let total: Fraction = cycle.iter().sum();
            class.iter().for_each(|&member| stationary[member] = cycle.iter().map(|time| time / &total).collect());
        }
        let transient = self.transient(&vec![true; self.rates.len()]);
        self.exits(&transient, &self.times(&transient)).iter().map(|exits| mix(exits, &stationary)).collect()
    }
}

/// Warshall's algorithm, for paths that go on only from states of `through`.
fn closure(rates: &Table, through: &[bool]) -> Vec<Vec<bool>> {
    let states = 0..rates.len();
    let step = |from: usize, to: usize| from == to || (through[from] && !rates[from][to].is_zero());
    let mut reaches: Vec<Vec<bool>> =
        states.clone().map(|from| states.clone().map(|to| step(from, to)).collect()).collect();
    for middle in states {
        let onward = reaches[middle].clone();
        for row in reaches.iter_mut().filter(|row| row[middle]) {
            row.iter_mut().zip(&onward).for_each(|(reached, &onward)| *reached |= onward);
        }
    }
    reaches
}

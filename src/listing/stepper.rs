//! Works out the moves of a batch of states.

use super::mask::{Mask, Signs};
use super::room::Room;
use super::rules::{Choice, Participant, Rules};
use super::{PURPOSE, by_words};
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::expr::{Batch, Lanes, WIDEST};
use crate::model::Factor;

/// An action with more moves for each state is left to the diagram, which joins equal ones early.
const MOST_MOVES: u64 = 1 << 12;
/// The time of asking a factor with no rules about one state, in nanoseconds.
const QUESTION: u64 = 400;

/// What is wanted beside the states that moves lead to.
#[derive(Clone, Copy, PartialEq)]
pub enum Care {
    Targets,
    Rates,
    /// The rates of an action that is known to fire in every state.
    Enabled,
    /// The states may show a fault, or lead out of the windows.
    Faults,
}

/// One combination of rules, in the states where it fires.
pub struct Moves<'a> {
    /// Ascending.
    pub lanes: &'a [usize],
    /// A key for each.
    pub targets: &'a [u64],
    /// A rate for each, if they are wanted.
    pub rates: &'a [f64],
}

/// Takes an action's number, and some of its moves.
pub type Visit<'a> = &'a mut dyn FnMut(usize, Moves<'_>) -> Result<()>;

/// A way for one participant to move.
#[derive(Clone, Copy)]
enum Way<'a> {
    Rule(&'a Choice),
    /// The move with this number, of the factor whose answers begin at `starts[first]`.
    Answer {
        first: usize,
        number: usize,
    },
}

/// One thread's working space.
pub struct Stepper<'a> {
    rules: &'a Rules,
    batch: Batch<'a>,
    width: usize,
    /// The batch's keys, word by word.
    keys: Vec<u64>,
    /// For the action in hand: each participant's ways with their lanes, and where each one's end.
    ways: Vec<(Way<'a>, Mask)>,
    ends: Vec<usize>,
    /// The ways taken so far, each with the lanes that are left.
    path: Vec<(usize, Mask)>,
    /// The moves of factors with no rules: the bits of a rate, and what is added to each word.
    answers: Room<u64>,
    /// For each such factor and lane, where its answers begin.
    starts: Vec<usize>,
    lanes: Vec<usize>,
    targets: Vec<u64>,
    rates: Vec<f64>,
    /// The first lane found to show a fault, or to lead out of the windows.
    pub stuck: Option<usize>,
    pub moves: u64,
    nanoseconds: u64,
    _held: Reservation,
}

impl<'a> Stepper<'a> {
    pub fn new(context: &Context, rules: &'a Rules) -> Result<Self> {
        let lists = (2 * rules.packing.words + 2) * rules.width() * size_of::<u64>();
        Ok(Self {
            _held: context.memory.reserve(rules.program.batch_bytes() + lists as u64, PURPOSE)?,
            rules,
            batch: Batch::new(&rules.program),
            width: 0,
            keys: Vec::new(),
            ways: Vec::new(),
            ends: Vec::new(),
            path: Vec::new(),
            answers: Room::new(context)?,
            starts: Vec::new(),
            lanes: Vec::new(),
            targets: Vec::new(),
            rates: Vec::new(),
            stuck: None,
            moves: 0,
            nanoseconds: 0,
        })
    }

    /// About how many nanoseconds the batch in hand has taken, by counting.
    pub fn take_time(&mut self) -> u64 {
        std::mem::take(&mut self.nanoseconds) + std::mem::take(&mut self.batch.loops) * (16 + self.width as u64 / 8)
    }

    /// Goes on to the states with these keys, at most the rules' width of them.
    pub fn start(&mut self, keys: &[u64]) {
        let words = self.rules.packing.words;
        (self.width, self.stuck) = (keys.len() / words, None);
        self.keys.resize(keys.len(), 0);
        by_words!(words => for (word, column) in self.keys.chunks_exact_mut(self.width).enumerate() {
            for (lane, out) in column.iter_mut().enumerate() {
                *out = keys[lane * words + word];
            }
        });
        self.batch.start(self.width);
    }

    pub fn for_each_move(&mut self, care: Care, visit: Visit<'_>) -> Result<()> {
        (0..self.rules.actions.len()).try_for_each(|action| self.fire(action, care, visit))
    }

    /// Shows all moves of one action, unless a lane is found to be stuck.
    pub fn fire(&mut self, action: usize, care: Care, visit: Visit<'_>) -> Result<()> {
        let enabled = self.find_ways(action, care)?;
        if enabled.is_empty() {
            return Ok(());
        }
        // Every enabled lane has a way for each participant, so no branch of this search is in vain.
        let (mut next, most) = (0, self.moves + MOST_MOVES * self.width as u64);
        self.path.clear();
        loop {
            let left = self.path.last().map_or(enabled, |&(_, lanes)| lanes);
            match self.ends.get(self.path.len()) {
                Some(&end) if next < end => {
                    let lanes = left & self.ways[next].1;
                    self.path.extend((!lanes.is_empty()).then_some((next, lanes)));
                    next = if lanes.is_empty() { next + 1 } else { end };
                    continue;
                }
                Some(_) => {}
                None if care == Care::Faults && self.moves > most => return Err(too_many_moves()),
                None => {
                    self.follow_path(left, care)?;
                    visit(action, Moves { lanes: &self.lanes, targets: &self.targets, rates: &self.rates })?;
                }
            }
            let Some((last, _)) = self.path.pop() else { return Ok(()) };
            next = last + 1;
        }
    }

    #[inline]
    fn signs(&mut self, output: usize) -> Result<Signs> {
        self.nanoseconds += 30 + self.width as u64 / 16;
        Ok(Signs::of(evaluate(self.rules, &mut self.batch, &self.keys, output)?))
    }

    /// Fills `ways`, and returns the lanes in which the action fires.
    fn find_ways(&mut self, action: usize, care: Care) -> Result<Mask> {
        let (rules, mut enabled, mut suspect) = (self.rules, Mask::first(self.width), Mask::default());
        for &guard in rules.actions[action].guards.iter().filter(|_| care != Care::Enabled) {
            enabled = enabled & self.signs(guard)?.nonzero;
            if enabled.is_empty() {
                return Ok(enabled);
            }
        }
        self.ways.clear();
        self.ends.clear();
        self.answers.clear();
        self.starts.clear();
        for &participant in &rules.actions[action].participants {
            let first = self.ways.len();
            let faulty = match &rules.participants[participant] {
                Participant::Rules(choices) if care == Care::Enabled && choices.len() == 1 => {
                    self.ways.push((Way::Rule(&choices[0]), enabled));
                    Mask::default()
                }
                Participant::Rules(choices) => choices.iter().try_fold(Mask::default(), |faulty, choice| {
                    self.try_choice(choice, enabled, care).map(|more| faulty | more)
                })?,
                Participant::Opaque(factor) => self.ask(&**factor, enabled)?,
            };
            (enabled, suspect) = (self.ways[first..].iter().fold(faulty, |any, way| any | way.1), suspect | faulty);
            if enabled.is_empty() {
                return Ok(enabled);
            }
            self.ends.push(self.ways.len());
        }
        if (enabled & suspect).is_empty() {
            return Ok(enabled);
        }
        (enabled & suspect).list(&mut self.lanes);
        self.stuck = self.stuck.or(Some(self.lanes[0]));
        Ok(Mask::default())
    }

    /// Adds a rule as a way if it moves in some of these lanes. Returns those in which it has a fault.
    fn try_choice(&mut self, choice: &'a Choice, enabled: Mask, care: Care) -> Result<Mask> {
        let guard = self.signs(choice.guard)?;
        let guarded = enabled & guard.nonzero;
        if guarded.is_empty() {
            return Ok(guarded);
        }
        let rate = self.signs(choice.rate)?;
        let moving = guarded & rate.nonzero;
        self.ways.push((Way::Rule(choice), moving));
        if care != Care::Faults {
            return Ok(Mask::default());
        }
        Ok(guarded & !guard.positive | moving & !(rate.positive & self.signs(choice.fits)?.positive))
    }

    /// Adds the ways of a factor with no rules. Returns the lanes in which it has a fault.
    fn ask(&mut self, factor: &dyn Factor, enabled: Mask) -> Result<Mask> {
        let Self { rules, keys, width, ways, answers, starts, lanes, .. } = self;
        let (digits, first, first_way) = (&rules.packing.digits, starts.len(), ways.len());
        let (mut state, mut faulty, mut outcome) = (vec![0; digits.len()], Mask::default(), Ok(()));
        starts.resize(first + WIDEST, 0);
        enabled.list(lanes);
        for &lane in &*lanes {
            for &variable in factor.reads().iter().chain(factor.writes()) {
                state[variable] = digits[variable].value(keys[digits[variable].word * *width + lane]);
            }
            starts[first + lane] = answers.len();
            let (mut number, mut is_sound) = (0, true);
            let result = factor.moves(&state, &mut |rate, values| {
                let fits = |(&variable, value): (&usize, &i32)| {
                    (rules.windows[variable].0..=rules.windows[variable].1).contains(value)
                };
                is_sound &= rate >= 0.0 && rate.is_finite() && values.len() == factor.writes().len();
                is_sound &= rate == 0.0 || factor.writes().iter().zip(values).all(fits);
                if outcome.is_ok() {
                    outcome = answers.make_room(1 + rules.packing.words);
                }
                if !is_sound || rate == 0.0 || outcome.is_err() {
                    return;
                }
                answers.push(rate.to_bits());
                let start = answers.len();
                answers.resize(start + rules.packing.words, 0);
                for (&variable, &value) in factor.writes().iter().zip(values) {
                    let (digit, change) = (digits[variable], i64::from(value) - i64::from(state[variable]));
                    answers[start + digit.word] =
                        answers[start + digit.word].wrapping_add_signed(change << digit.shift);
                }
                if first_way + number == ways.len() {
                    ways.push((Way::Answer { first, number }, Mask::default()));
                }
                ways[first_way + number].1.insert(lane);
                number += 1;
            });
            if result.is_err() || !is_sound {
                faulty.insert(lane);
            }
        }
        self.nanoseconds += QUESTION * self.lanes.len() as u64;
        outcome.map(|()| faulty)
    }

    /// Lists these lanes, with the targets and rates that the ways of `path` give them.
    fn follow_path(&mut self, left: Mask, care: Care) -> Result<()> {
        let Self { rules, batch, width, keys, ways, path, answers, starts, lanes, targets, rates, .. } = self;
        let words = rules.packing.words;
        left.list(lanes);
        targets.resize(lanes.len() * words, 0);
        rates.clear();
        rates.resize(if matches!(care, Care::Rates | Care::Enabled) { lanes.len() } else { 0 }, 1.0);
        for (word, keys) in keys.chunks_exact(*width).enumerate() {
            change_word(targets, (word, words), lanes, |_, lane| keys[lane]);
        }
        for way in path.iter().map(|&(way, _)| ways[way].0) {
            match way {
                Way::Rule(choice) => {
                    for change in &choice.changes {
                        let add = |old: u64, value: f64| {
                            old.wrapping_add_signed(whole(value).wrapping_add(change.constant) << change.shift)
                        };
                        let place = (change.word, words);
                        match evaluate(rules, batch, keys, change.output)? {
                            Lanes::Constant(value) => change_word(targets, place, lanes, |old, _| add(old, value)),
                            Lanes::Column(values) => change_word(targets, place, lanes, |old, at| add(old, values[at])),
                        }
                    }
                    match evaluate(rules, batch, keys, choice.rate)? {
                        Lanes::Constant(factor) => rates.iter_mut().for_each(|rate| *rate *= factor),
                        Lanes::Column(factors) => {
                            rates.iter_mut().zip(&*lanes).for_each(|(rate, &lane)| *rate *= factors[lane]);
                        }
                    }
                }
                Way::Answer { first, number } => {
                    let answer = |lane: usize| &answers[starts[first + lane] + number * (1 + words)..];
                    for word in 0..words {
                        change_word(targets, (word, words), lanes, |old, lane| {
                            old.wrapping_add(answer(lane)[1 + word])
                        });
                    }
                    rates.iter_mut().zip(&*lanes).for_each(|(rate, &lane)| *rate *= f64::from_bits(answer(lane)[0]));
                }
            }
        }
        self.moves += lanes.len() as u64;
        self.nanoseconds += (20 + lanes.len() * (1 + words)) as u64 * (1 + path.len() as u64);
        Ok(())
    }
}

#[inline]
fn evaluate<'a>(rules: &Rules, batch: &'a mut Batch<'_>, keys: &[u64], output: usize) -> Result<Lanes<'a>> {
    batch.evaluate(output, &|field, column| {
        let digit = rules.packing.digits[field];
        digit.values(&keys[digit.word * column.len()..], column);
        Ok(())
    })
}

/// Gives one word of each lane's key the value that `new` makes of the old one and the lane.
#[inline(always)]
fn change_word(keys: &mut [u64], (word, words): (usize, usize), lanes: &[usize], new: impl Fn(u64, usize) -> u64) {
    by_words!(words => {
        let word = word.min(words - 1);
        let keys = &mut keys[..lanes.len() * words];
        for at in 0..lanes.len() {
            keys[at * words + word] = new(keys[at * words + word], lanes[at]);
        }
    });
}

/// `as i64` for a whole number within 2⁵¹, which a sum puts in a double's low bits with no test for others.
#[inline(always)]
fn whole(value: f64) -> i64 {
    const ANCHOR: f64 = (3u64 << 51) as f64;
    (value + ANCHOR).to_bits().wrapping_sub(ANCHOR.to_bits()) as i64
}

fn too_many_moves() -> Error {
    Error::Resources("an action has too many combinations of moves to list them".into())
}

//! The states of a model that are near its initial ones, found without exploring the rest.

use crate::context::Context;
use crate::error::Result;
use crate::model::{Event, Model, Start};
use crate::states::{Coding, Naming, Table};
use crate::store::{Initial, Matrix, Store};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// Limits that keep the search to a few hundredths of a second, and a few megabytes.
const MOST_STATES: usize = 10_000;
const MOST_VALUES: usize = 1 << 19;
const MOST_TRANSITIONS: usize = 200_000;
const BYTES: u64 = 16 << 20;

/// A chain that behaves like the model for `steps` transitions. Its furthest states have no way on.
pub struct Vicinity {
    pub store: Store,
    /// `u32::MAX` if it is the whole chain.
    pub steps: u32,
}

impl Vicinity {
    /// None if the search cannot start, or meets a fault, which is then the generator's to report.
    pub fn of(context: &Context, model: &Model) -> Result<Option<Self>> {
        let (Start::Distribution(starts), Some(_held)) = (&model.start, context.memory.try_reserve(BYTES)) else {
            return Ok(None);
        };
        let width = model.vocabulary.variables.len();
        let mut search = Search { most_states: MOST_STATES.min(MOST_VALUES / width.max(1)), ..Search::default() };
        let mut initial: Vec<(u64, f64)> =
            starts.iter().map(|(state, weight)| (search.number(state), *weight)).collect();
        initial.sort_by_key(|start| start.0);

        let (mut steps, mut layer) = (0, 0..search.states.len());
        while !layer.is_empty() {
            let transitions = search.transitions.len();
            // A full search still asks for every state's moves, because a net's rewards come from them.
            for from in layer.clone() {
                context.keep_going()?;
                let state = search.states[from].clone();
                for event in model.events.iter().filter(|event| event.may_fire(&state)) {
                    if !search.fire(from as u64, &state, event) {
                        return Ok(None);
                    }
                }
            }
            if search.is_full() {
                search.states.truncate(layer.end);
                search.transitions.truncate(transitions);
                break;
            }
            (steps, layer) = (steps + 1, layer.end..search.states.len());
        }

        let Search { states, transitions, .. } = search;
        let table =
            Table::build(context, states.len() as u64, vec![Coding::Word; width], &[], Naming::Nothing, &mut |rows| {
                for state in rows.states.clone() {
                    states[state as usize]
                        .iter()
                        .enumerate()
                        .for_each(|(field, &value)| rows.set(field, state, value.into()));
                }
                Ok(())
            })?;
        let vocabulary = model.vocabulary.clone();
        let matrix = Matrix::from_triples(context, states.len() as u64, &transitions)?.into();
        let store = Store { matrix, vocabulary, initial: Initial::Distribution(initial), states: Arc::new(table) };
        Ok(Some(Self { store, steps: if layer.is_empty() { u32::MAX } else { steps } }))
    }
}

#[derive(Default)]
struct Search {
    states: Vec<Arc<[i32]>>,
    numbers: FxHashMap<Arc<[i32]>, u64>,
    transitions: Vec<(u64, u64, f64)>,
    most_states: usize,
}

/// A rate, and the new values of a factor's variables.
type Move = (f64, Vec<i32>);

impl Search {
    fn is_full(&self) -> bool {
        self.states.len() > self.most_states || self.transitions.len() > MOST_TRANSITIONS
    }

    fn number(&mut self, state: &[i32]) -> u64 {
        self.numbers.get(state).copied().unwrap_or_else(|| {
            let (state, number) = (Arc::<[i32]>::from(state), self.states.len() as u64);
            self.numbers.insert(state.clone(), number);
            self.states.push(state);
            number
        })
    }

    /// Adds the event's transitions from a state. False if the model has a fault there.
    fn fire(&mut self, from: u64, state: &[i32], event: &Event) -> bool {
        let mut moves: Vec<Vec<Move>> = Vec::new();
        for factor in &event.factors {
            let mut own = Vec::new();
            if factor.moves(state, &mut |rate, values| own.push((rate, values.to_vec()))).is_err() {
                return event.fault(state).is_none();
            }
            if own.is_empty() {
                return true;
            }
            moves.push(own);
        }
        let (mut choices, mut target) = (vec![0; moves.len()], state.to_vec());
        while !self.is_full() {
            let mut rate = 1.0;
            for ((factor, moves), &choice) in event.factors.iter().zip(&moves).zip(&choices) {
                rate *= moves[choice].0;
                factor.writes().iter().zip(&moves[choice].1).for_each(|(&variable, &value)| target[variable] = value);
            }
            if !(f64::MIN_POSITIVE..=crate::rows::LARGEST_RATE).contains(&rate) {
                return false;
            }
            let to = self.number(&target);
            self.transitions.push((from, to, rate));
            let Some(next) = (0..moves.len()).find(|&factor| choices[factor] + 1 < moves[factor].len()) else { break };
            choices[..next].fill(0);
            choices[next] += 1;
        }
        true
    }
}

//! From a chain as it was read to a store.

use super::chain::{Chain, Names};
use super::fields::{Fields, Role};
use super::{diagonal, values};
use crate::context::release_freed_memory;
use crate::error::Result;
use crate::expr::{Binary, Expr, Type};
use crate::formats::extras::{self, LUMPED_STATES, Share};
use crate::formats::{ImportOptions, InitialChoice, StateValues, packed, stretches};
use crate::model::{Definition, Label, Reward, Variable, Vocabulary};
use crate::rows::{self, Numbering, Resident, Sorted, Spool};
use crate::states::{Coding, Naming, Table};
use crate::store::{Initial, Matrix, Store};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// States that no transition touches cost nothing in a file, so their number has its own limit.
const MOST_ISOLATED: u64 = 1 << 22;
/// A label that few states have is cheap in a file, and takes a cell in each state. So a file has at most so many
/// fields, or else so many cells.
const MOST_FIELDS: u64 = 1 << 14;
const MOST_CELLS: u64 = 1 << 34;
/// Up to this many named states are each reported as a label. Queries can name any state.
const LISTED_NAMES: usize = 100;
/// The variable that numbers the states as the input does.
pub const NUMBER: &str = "state";

pub fn into_store(mut chain: Chain, options: &ImportOptions) -> Result<Store> {
    let (context, states) = (chain.context.clone(), chain.states);
    check_size(&chain)?;
    if chain.is_bare {
        diagonal::interpret(&mut chain)?;
    }
    chain.diagonal = Spool::new(&context);
    let keeps_deadlock = drop_deadlock_loops(&mut chain)?;
    let chosen = apply(&mut chain, options)?;

    let mut transitions = std::mem::replace(&mut chain.transitions, Spool::new(&context));
    let suggest = || chain.fields.lexicographic_order(&context, states);
    let numbering = rows::renumber(&context, &transitions, states, &suggest)?;
    if let Some(Numbering { new_of_old, .. }) = &numbering {
        transitions.rewrite(|entry| {
            (entry.from, entry.to) = (new_of_old[entry.from as usize].into(), new_of_old[entry.to as usize].into());
            true
        })?;
    }
    let store =
        assemble(chain, (chosen, numbering), keeps_deadlock, || rows::into_matrix(&context, transitions, states))?;
    if store.matrix.transitions() > 1 << 16 {
        release_freed_memory();
    }
    Ok(store)
}

/// `into_store`, for a bare chain whose matrix is ready.
pub fn around(mut chain: Chain, resident: Resident, options: &ImportOptions) -> Result<Store> {
    let chosen = apply(&mut chain, options)?;
    assemble(chain, (chosen, resident.numbering), false, || Ok(resident.matrix))
}

/// The initial states with their probabilities, if the user or the file gave those.
type Chosen = Option<Vec<(u64, f64)>>;

fn apply(chain: &mut Chain, options: &ImportOptions) -> Result<Chosen> {
    values::add_fields(chain, options)?;
    if let Some(choice) = &options.initial {
        return values::initial(chain, choice).map(Some);
    }
    let recorded = values::recorded(chain, Share::Probability)?;
    recorded
        .map(|chances| values::initial(chain, &InitialChoice::Distribution(StateValues::Sparse(chances))))
        .transpose()
}

/// The matrix is made last, when all else has given its memory back.
fn assemble(
    mut chain: Chain,
    (chosen, numbering): (Chosen, Option<Numbering>),
    keeps_deadlock: bool,
    matrix: impl FnOnce() -> Result<Matrix>,
) -> Result<Store> {
    let index_of = |state: u64| numbering.as_ref().map_or(state, |order| order.new_of_old[state as usize].into());
    let counts = if chosen.is_none() { values::recorded(&chain, Share::Count)? } else { None };
    let keeps_counts = counts.is_some_and(|counts| counts.iter().any(|count| count.1 != counts[0].1));
    let initial = match chosen {
        Some(mut chances) => {
            chances.iter_mut().for_each(|(state, _)| *state = index_of(*state));
            chances.sort_unstable_by_key(|&(state, _)| state);
            Initial::Distribution(chances)
        }
        None => labelled_initial(&chain, &index_of)?,
    };
    if numbering.is_some() {
        chain.fields.renumber(index_of)?;
    }
    let (vocabulary, table) =
        describe(&mut chain, numbering, Columns { keeps_deadlock, keeps_counts, ..Columns::default() })?;
    drop(chain);
    Ok(Store { matrix: Arc::new(matrix()?), vocabulary, initial, states: Arc::new(table) })
}

/// Fails unless the number of states, which the input only claims, suits what it really holds.
pub fn check_size(chain: &Chain) -> Result<()> {
    let (states, transitions) = (chain.states, chain.transitions.length());
    if states == 0 {
        return Err(chain.fault("there are no states"));
    }
    if states > 2 * transitions + MOST_ISOLATED {
        return Err(chain.fault(format!(
            "{states} states cannot be right for {transitions} transitions; check the header and the states' numbers"
        )));
    }
    let most = MOST_FIELDS.max(MOST_CELLS / states);
    if chain.fields.list.len() as u64 > most {
        return Err(chain.fault(format!("{states} states may have at most {most} variables, labels and rewards")));
    }
    Ok(())
}

/// Other tools give each deadlock a self-loop and the label "deadlock", which here is built in.
/// Says whether the file's label means something else, and must be kept.
fn drop_deadlock_loops(chain: &mut Chain) -> Result<bool> {
    let (deadlocks, _held) = chain.fields.members(&chain.context, "deadlock")?;
    let mut has_exit = false;
    if !deadlocks.is_empty() {
        let is_labelled = |state| deadlocks.binary_search(&state).is_ok();
        chain.transitions.for_each(|entry| has_exit |= entry.from != entry.to && is_labelled(entry.from))?;
        chain.transitions.rewrite(|entry| has_exit || entry.from != entry.to || !is_labelled(entry.from))?;
    }
    Ok(has_exit)
}

fn labelled_initial(chain: &Chain, index_of: &dyn Fn(u64) -> u64) -> Result<Initial> {
    let (mut states, _held) = chain.fields.members(&chain.context, "init")?;
    if states.len() <= 1 {
        return Ok(Initial::Distribution(vec![(index_of(states.pop().unwrap_or(0)), 1.0)]));
    }
    states.iter_mut().for_each(|state| *state = index_of(*state));
    states.sort_unstable();
    Ok(Initial::Several(stretches(&states).collect()))
}

/// The table's columns: the variables first, as the vocabulary needs them.
#[derive(Default)]
struct Columns {
    vocabulary: Vocabulary,
    codings: Vec<Coding>,
    /// The column and role of each field that is kept.
    of_field: Vec<Option<(usize, Role)>>,
    /// Whether the file's own label "deadlock" is kept, and its counts of initial states.
    keeps_deadlock: bool,
    keeps_counts: bool,
}

impl Columns {
    fn add(&mut self, fields: &Fields, states: u64) {
        self.of_field = vec![None; fields.list.len()];
        let mut places: Vec<_> = (0..fields.list.len()).collect();
        places.sort_by_key(|&place| fields.list[place].role != Role::Variable);
        let mut structures = FxHashMap::default();
        for place in places {
            let field = &fields.list[place];
            let (name, (low, high), value) = (field.name.clone(), field.range(states), Expr::Field(self.codings.len()));
            let Vocabulary { variables, labels, rewards, definitions } = &mut self.vocabulary;
            match field.role {
                Role::Label if name == "init" || (name == "deadlock" && !self.keeps_deadlock) => continue,
                Role::Label => labels.push(Label { name, holds: value }),
                Role::Variable => {
                    let range =
                        if field.kind == Type::Bool { (0, 1) } else { (low.floor() as i64, high.ceil() as i64) };
                    variables.push(Variable { name, kind: field.kind, range, module: None });
                }
                Role::StateReward if name == LUMPED_STATES && low >= 1.0 => definitions.push(Definition::weight(value)),
                Role::StateReward if name == Share::Count.name() && self.keeps_counts => {
                    definitions.push(Definition::starts(value))
                }
                Role::StateReward if extras::numbers_in(&name).is_some() => {
                    definitions.extend(extras::numbers_in(&name).into_iter().flatten().map(Definition::reward_number));
                    continue;
                }
                Role::StateReward | Role::TransitionReward if extras::is_reserved(&name) => continue,
                Role::StateReward | Role::TransitionReward => {
                    let known = *structures.entry(&field.name).or_insert_with(|| {
                        rewards.push(Reward { name, state: None, transition: None });
                        rewards.len() - 1
                    });
                    let Reward { state, transition, .. } = &mut rewards[known];
                    *(if field.role == Role::StateReward { state } else { transition }) = Some(value);
                }
            }
            self.of_field[place] = Some((self.codings.len(), field.role));
            self.codings.push(if field.kind == Type::Real { Coding::Double } else { Coding::for_integers(low, high) });
        }
    }
}

fn describe(chain: &mut Chain, numbering: Option<Numbering>, mut columns: Columns) -> Result<(Vocabulary, Table)> {
    let (context, states, first) = (&chain.context, chain.states, chain.first_number);
    let adds_number = chain.fields.find(Role::Variable, NUMBER).is_none();
    if adds_number {
        let range = (first as i64, (first + states - 1) as i64);
        columns.vocabulary.variables.push(Variable { name: NUMBER.into(), kind: Type::Int, range, module: None });
        let stored = Coding::for_integers(0.0, range.1 as f64);
        columns.codings.push(if numbering.is_some() { stored } else { Coding::Index(first) });
    }
    columns.add(&chain.fields, states);

    let position_of = |state: u64| numbering.as_ref().map_or(state, |order| order.old_of_new[state as usize].into());
    let names = if let Names::Text { names, .. } = &chain.names { &names[..] } else { &[] };
    let name_of = |state: u64| &*names[position_of(state) as usize];
    let naming = match chain.names {
        Names::Nothing => Naming::Nothing,
        Names::Numbers => Naming::Numbers(first),
        Names::Text { .. } => Naming::Text(&name_of),
    };
    for (name, number) in names.iter().zip(first..).filter(|_| adds_number && names.len() <= LISTED_NAMES) {
        let holds = Expr::binary(Binary::Equal, Expr::Field(0), Expr::Constant(number as f64));
        columns.vocabulary.labels.push(Label { name: name.to_string(), holds });
    }

    let cells = std::mem::replace(&mut chain.fields.cells, Spool::new(context));
    let cells = (cells.length() > 0).then(|| Sorted::new(context, cells, states)).transpose()?;
    let mut cursor = cells.as_ref().map(|cells| cells.cursor(context)).transpose()?;
    let order = numbering.as_ref().map_or(&[][..], |order| &order.new_of_old);
    let table = Table::build(context, states, columns.codings, order, naming, &mut |block| {
        for state in block.states.clone() {
            if adds_number && numbering.is_some() {
                block.set(0, state, (first + position_of(state)) as f64);
            }
            let Some(cursor) = &mut cursor else { continue };
            for cell in cursor.items(state)? {
                packed::unpack(cell.from, cell.rate, |field, value| match columns.of_field[field] {
                    Some((column, Role::Variable | Role::Label)) => block.set(column, state, value),
                    Some((column, Role::StateReward | Role::TransitionReward)) => block.add(column, state, value),
                    None => {}
                });
            }
        }
        Ok(())
    })?;
    Ok((columns.vocabulary, table))
}

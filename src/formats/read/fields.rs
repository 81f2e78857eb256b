//! The variables, labels and rewards that a file gives its states.

use crate::context::{Budget, Context, Reservation};
use crate::error::{Error, Result};
use crate::expr::Type;
use crate::formats::packed;
use crate::rows::{Entry, LARGEST_RATE, Spool, reserve_alike};
use rustc_hash::FxHashMap;

/// What a field takes beside the copies of its name, until it is in the vocabulary.
const FIELD_BYTES: usize = 512;
/// Memory is reserved in steps of this size, and a few fields take none.
const MEMORY_STEP: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Role {
    Variable,
    Label,
    StateReward,
    /// Earned per unit of time: the sum of rate × reward over a state's transitions.
    TransitionReward,
}

pub struct Field {
    pub role: Role,
    pub name: String,
    pub kind: Type,
    pub low: f64,
    pub high: f64,
    given: u64,
}

impl Field {
    /// Takes note of a value, and gives it as it is kept.
    #[inline]
    fn admit(&mut self, value: f64) -> Result<f64> {
        self.given += 1;
        // Most values are one of the two extremes so far.
        if ((value == self.low) | (value == self.high)) && self.given > 1 { Ok(value) } else { self.check(value) }
    }

    fn check(&mut self, value: f64) -> Result<f64> {
        if value.is_nan() || value.abs() > LARGEST_RATE {
            let name = &self.name;
            return Err(Error::Input(format!(
                "\"{name}\" has the value {value:e}, which is not within ±{LARGEST_RATE:e}"
            )));
        }
        let value = if self.kind == Type::Bool { f64::from(value != 0.0) } else { value };
        if self.kind == Type::Int && value != value as i64 as f64 {
            self.kind = Type::Real;
        }
        if value < self.low || value > self.high {
            (self.low, self.high) = (self.low.min(value), self.high.max(value));
        }
        Ok(value)
    }

    /// The least and greatest value among `states` states, of which those not given are zero.
    pub fn range(&self, states: u64) -> (f64, f64) {
        if self.given < states { (self.low.min(0.0), self.high.max(0.0)) } else { (self.low, self.high) }
    }
}

pub struct Fields {
    pub list: Vec<Field>,
    places: FxHashMap<(Role, String), usize>,
    /// The values other than zero: `from` is the field, and `to` the state. Variables are `packed`, and rewards add up.
    pub cells: Spool,
    memory: Budget,
    bytes: usize,
    held: Vec<Reservation>,
}

impl Fields {
    pub fn new(context: &Context) -> Self {
        let (list, places, bytes, held) = Default::default();
        Self { list, places, cells: Spool::new(context), memory: context.memory.clone(), bytes, held }
    }

    pub fn find(&self, role: Role, name: &str) -> Option<usize> {
        self.places.get(&(role, name.into())).copied()
    }

    /// `declare` for a header's list, where a name that came twice would merge two things into one.
    pub fn declare_new(&mut self, source: &str, role: Role, name: &str) -> Result<usize> {
        if self.find(role, name).is_some() {
            let kind = if role == Role::Variable { "variables" } else { "reward structures" };
            return Err(Error::Input(format!("{source}: two {kind} are named \"{name}\"; rename one")));
        }
        self.declare(role, name)
    }

    /// The field of this role and name, which is added if it is new.
    pub fn declare(&mut self, role: Role, name: &str) -> Result<usize> {
        let place = *self.places.entry((role, name.into())).or_insert(self.list.len());
        if place == self.list.len() {
            self.bytes += FIELD_BYTES + 3 * name.len();
            while self.held.len() < self.bytes / MEMORY_STEP {
                self.held.push(self.memory.reserve(MEMORY_STEP as u64, "the file's variables, labels and rewards")?);
            }
            let kind = match role {
                Role::Variable => Type::Int,
                Role::Label => Type::Bool,
                Role::StateReward | Role::TransitionReward => Type::Real,
            };
            self.list.push(Field { role, name: name.into(), kind, low: f64::MAX, high: f64::MIN, given: 0 });
        }
        Ok(place)
    }

    #[inline]
    pub fn set(&mut self, place: usize, state: u64, value: f64) -> Result<()> {
        if value == 0.0 {
            return Ok(());
        }
        let value = self.list[place].admit(value)?;
        self.cells.push(Entry { from: place as u64, to: state, rate: value })
    }

    /// `set` for the variables from `first` on, which a file gives together.
    #[inline]
    pub fn set_variables(&mut self, first: usize, state: u64, values: &mut [f64]) -> Result<()> {
        for (field, value) in self.list[first..].iter_mut().zip(&mut *values) {
            *value = field.admit(*value)?;
        }
        packed::push(&mut self.cells, state, first, values)
    }

    pub fn renumber(&mut self, index_of: impl Fn(u64) -> u64 + Sync) -> Result<()> {
        self.cells.rewrite(|cell| {
            cell.to = index_of(cell.to);
            true
        })
    }

    pub fn label(&mut self, name: &str, state: u64) -> Result<()> {
        let field = self.declare(Role::Label, name)?;
        self.set(field, state, 1.0)
    }

    /// The states with this label, ascending.
    pub fn members(&self, context: &Context, name: &str) -> Result<(Vec<u64>, Reservation)> {
        let field = self.find(Role::Label, name).filter(|&field| self.list[field].given > 0);
        let count = field.map_or(0, |field| self.list[field].given);
        let held = context.memory.reserve(8 * count, &format!("the label \"{name}\""))?;
        let mut states = Vec::with_capacity(count as usize);
        if let Some(field) = field {
            self.cells.for_each(|cell| states.extend((cell.from == field as u64).then_some(cell.to)))?;
        }
        states.sort_unstable();
        states.dedup();
        Ok((states, held))
    }

    /// The states in the lexicographic order of their variables, if there are any and it fits.
    pub fn lexicographic_order(&self, context: &Context, states: u64) -> Result<Option<Vec<u32>>> {
        let (mut weights, mut weight) = (vec![0i128; self.list.len()], 1i128);
        for (place, field) in self.list.iter().enumerate().rev().filter(|(_, field)| field.role == Role::Variable) {
            let (low, high) = field.range(states);
            weights[place] = weight;
            let next = weight.checked_mul(((high - low) as i128).saturating_add(1));
            let Some(next) = next.filter(|_| field.kind != Type::Real) else { return Ok(None) };
            weight = next;
        }
        if weight == 1 {
            return Ok(None);
        }
        let Some(_held) = reserve_alike(context, states, 16 * states)? else { return Ok(None) };
        let mut keys = vec![0i128; states as usize];
        self.cells.for_each(|cell| {
            let key = &mut keys[cell.to as usize];
            let add = |field: usize, value| *key = key.wrapping_add(weights[field].wrapping_mul((value as i64).into()));
            packed::unpack(cell.from, cell.rate, add);
        })?;
        let mut order: Vec<u32> = (0..states as u32).collect();
        order.sort_unstable_by_key(|&state| (keys[state as usize], state));
        Ok(Some(order))
    }
}

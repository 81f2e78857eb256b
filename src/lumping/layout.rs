//! The names of a reduced chain, and the table that gives them values.

use super::kept::{Kept, label_field, with_labels};
use super::observations::Observation;
use crate::context::{Context, Reservation};
use crate::error::Result;
use crate::expr::{Expr, Type};
use crate::graph::Numbering;
use crate::model::{Definition, Label, Reward, Variable, Vocabulary};
use crate::states::{Coding, Naming, Table};
use crate::store::Store;
use std::collections::BTreeMap;

/// A whole number for each block, with its memory.
pub(super) type Counts = (Vec<u64>, Reservation);

/// What a field of the table has for a block.
enum Content<'a> {
    /// The value in its lowest state.
    Lowest(Observation<'a>),
    Number,
    Counted(Counts),
}

pub(super) struct Layout<'a> {
    vocabulary: Vocabulary,
    fields: Vec<(Coding, Content<'a>)>,
    /// What must be equal throughout a block.
    pub observations: Vec<Observation<'a>>,
}

impl<'a> Layout<'a> {
    pub fn new(store: &'a Store, kept: &Kept) -> Result<Self> {
        let old = &store.vocabulary;
        let mut layout = Self { vocabulary: Vocabulary::default(), fields: Vec::new(), observations: Vec::new() };
        let value_of = |field: usize| Observation::part(store, &Expr::Field(field));
        // The new field for each of the old that is still there.
        let mut places = BTreeMap::new();
        for &field in &kept.variables {
            places.insert(field, layout.observed(coding(old.variables.get(field)), &|| value_of(field)));
            layout.vocabulary.variables.push(old.variables[field].clone());
        }
        layout.add(Coding::Index(0), Content::Number);

        for &index in &kept.labels {
            let label = &old.labels[index];
            let holds = places
                .entry(label_field(old, index))
                .or_insert_with(|| layout.observed(Coding::Byte, &|| Observation::label(store, label)));
            layout.vocabulary.labels.push(Label { name: label.name.clone(), holds: holds.clone() });
        }
        for &named in &kept.states {
            let holds = layout.observed(Coding::Byte, &|| Observation::membership(move |state| state == named));
            layout.vocabulary.labels.push(Label { name: store.states.name(named)?.unwrap_or_default(), holds });
        }
        let numbers = old.reward_numbers();
        for &index in &kept.rewards {
            layout.vocabulary.definitions.push(Definition::reward_number(numbers[index]));
            let Reward { name, state, transition } = &old.rewards[index];
            let [state, transition] = [(0, state), (1, transition)].map(|(kind, value)| {
                let observe = || Observation::reward(store, index).into_iter().nth(kind).expect("there are two kinds");
                value.as_ref().map(|_| layout.observed(Coding::Double, &observe))
            });
            layout.vocabulary.rewards.push(Reward { name: name.clone(), state, transition });
        }

        // A part has one value throughout a block, so any state's variables give it.
        for field in Expr::fields_of(&kept.parts) {
            places.entry(field).or_insert_with(|| {
                let variable = old.variables.get(field);
                let value = layout.add(coding(variable), Content::Lowest(value_of(field)));
                let name = |it: &Variable| Definition { name: it.name.clone(), kind: it.kind, value: value.clone() };
                layout.vocabulary.definitions.extend(variable.map(name));
                value
            });
        }
        let moved = |value: &Expr| value.substitute(&|field| places[&field].clone());
        for definition in old.definitions.iter().filter(|it| it.is_written()) {
            if definition.value.fields().iter().all(|field| places.contains_key(field)) {
                layout
                    .vocabulary
                    .definitions
                    .push(Definition { value: moved(&definition.value), ..definition.clone() });
            }
        }
        for part in &kept.parts {
            layout.observations.push(Observation::part(store, &with_labels(old, part)));
            layout.vocabulary.definitions.push(Definition::kept_part(moved(part)));
        }
        Ok(layout)
    }

    /// Adds a field with these counts, and the definition that records it.
    pub fn add_counts(&mut self, record: fn(Expr) -> Definition, counts: Counts) {
        let field = self.add(Coding::Double, Content::Counted(counts));
        self.vocabulary.definitions.push(record(field));
    }

    fn add(&mut self, coding: Coding, content: Content<'a>) -> Expr {
        self.fields.push((coding, content));
        Expr::Field(self.fields.len() - 1)
    }

    fn observed(&mut self, coding: Coding, observe: &dyn Fn() -> Observation<'a>) -> Expr {
        self.observations.push(observe());
        self.add(coding, Content::Lowest(observe()))
    }

    /// The names of a chain of so many `blocks`.
    pub fn into_vocabulary(self, blocks: u64) -> Vocabulary {
        let mut vocabulary = self.vocabulary;
        let (Vocabulary { variables, definitions, .. }, mut name) = (&mut vocabulary, "block".to_owned());
        while variables.iter().any(|it| it.name == name) || definitions.iter().any(|it| it.name == name) {
            name.push('_');
        }
        variables.push(Variable { name, kind: Type::Int, range: (0, blocks as i64 - 1), module: None });
        vocabulary
    }

    /// `order` is empty unless it is kept.
    pub fn table(&self, context: &Context, lowest: &Numbering, order: &[u32]) -> Result<Table> {
        const PIECE: u64 = 1024;
        let fields = &self.fields;
        let (codings, mut members, mut values) = (fields.iter().map(|it| it.0).collect(), lowest.members(), Vec::new());
        Table::build(context, lowest.count(), codings, order, Naming::Nothing, &mut |rows| {
            let mut first = rows.states.start;
            let states: Vec<u64> = members.by_ref().take((rows.states.end - first) as usize).collect();
            for near in states.chunk_by(|a, b| a / PIECE == b / PIECE) {
                values.resize((near[near.len() - 1] - near[0]) as usize + 1, 0.0);
                for (field, (_, content)) in fields.iter().enumerate() {
                    let blocks = (first..).zip(near);
                    match content {
                        Content::Lowest(observation) => {
                            observation.function.fill(near[0], &mut values)?;
                            blocks
                                .for_each(|(block, state)| rows.set(field, block, values[(state - near[0]) as usize]));
                        }
                        Content::Counted((counts, _)) => {
                            blocks.for_each(|(block, _)| rows.set(field, block, counts[block as usize] as f64));
                        }
                        Content::Number => {}
                    }
                }
                first += near.len() as u64;
            }
            Ok(())
        })
    }
}

fn coding(variable: Option<&Variable>) -> Coding {
    match variable {
        Some(&Variable { kind: Type::Bool | Type::Int, range: (low, high), .. }) => {
            Coding::for_integers(low as f64, high as f64)
        }
        _ => Coding::Double,
    }
}

//! Compiles a model's rules into one program, which also says what each adds to a state's key.

use crate::expr::{Binary, Expr, Program};
use crate::model::{Factor, Rule, Share, System};
use crate::states::{Digit, Packing};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A difference of keys spans no more bits than this, so that a double holds it exactly.
const EXACT_BITS: u32 = 50;

pub struct Rules {
    /// By variable, the part of its range that a key can hold.
    pub windows: Vec<(i32, i32)>,
    pub packing: Packing,
    pub program: Program,
    pub actions: Vec<Action>,
    pub participants: Vec<Participant>,
}

pub struct Action {
    /// Outputs of the program.
    pub guards: Vec<usize>,
    pub participants: Vec<usize>,
}

pub enum Participant {
    Rules(Vec<Choice>),
    Opaque(Arc<dyn Factor>),
}

/// A rule, by outputs of the program.
pub struct Choice {
    pub guard: usize,
    pub rate: usize,
    /// Whether the new values lie in their windows.
    pub fits: usize,
    pub changes: Vec<Change>,
}

/// Adds `(output + constant) << shift` to a word of the key.
pub struct Change {
    pub word: usize,
    pub shift: u32,
    pub output: usize,
    pub constant: i64,
}

impl Rules {
    pub fn new(system: &System, windows: Vec<(i32, i32)>) -> Self {
        let packing = Packing::new(windows.iter().copied());
        let mut compiler = Compiler { windows: &windows, digits: &packing.digits, outputs: Vec::new() };
        let (mut actions, mut participants) = (Vec::new(), Vec::new());
        // Many actions may have a participant in common.
        let mut known = FxHashMap::<*const (), usize>::default();
        for action in &system.actions {
            let guards = system.guards(action).iter().map(|guard| compiler.output(guard.clone())).collect();
            let participant = |share: &Share| {
                let address = match share {
                    Share::Rules(rules) => Arc::as_ptr(rules).cast(),
                    Share::Opaque(index) => Arc::as_ptr(&system.opaque[*index]).cast(),
                };
                *known.entry(address).or_insert_with(|| {
                    participants.push(match share {
                        Share::Rules(rules) => Participant::Rules(rules.iter().map(|it| compiler.choice(it)).collect()),
                        Share::Opaque(index) => Participant::Opaque(system.opaque[*index].clone()),
                    });
                    participants.len() - 1
                })
            };
            actions.push(Action { guards, participants: action.shares.iter().map(participant).collect() });
        }
        let program = Program::of_all(compiler.outputs);
        Self { windows, packing, program, actions, participants }
    }

    /// The most states in a batch.
    pub fn width(&self) -> usize {
        self.program.width()
    }
}

struct Compiler<'a> {
    windows: &'a [(i32, i32)],
    digits: &'a [Digit],
    outputs: Vec<Expr>,
}

impl Compiler<'_> {
    fn output(&mut self, expression: Expr) -> usize {
        self.outputs.push(expression);
        self.outputs.len() - 1
    }

    fn choice(&mut self, rule: &Rule) -> Choice {
        // From the lowest digit up. Rules that differ only in their first variables then share the rest.
        let mut updates: Vec<_> = rule.updates.iter().collect();
        updates.sort_by_key(|(variable, _)| std::cmp::Reverse(*variable));
        let (mut changes, mut rest) = (Vec::new(), &updates[..]);
        while let Some(&&(lowest, _)) = rest.first() {
            let Digit { word, shift, .. } = self.digits[lowest];
            let is_near = |digit: Digit| digit.word == word && digit.shift + digit.bits - shift <= EXACT_BITS;
            let count = rest.iter().take_while(|(variable, _)| is_near(self.digits[*variable])).count();
            let (mut terms, mut constant) = (Vec::new(), 0i64);
            for (variable, value) in rest.split_off(..count).unwrap_or_default() {
                let ((term, fixed), weight) = (self.difference(*variable, value), self.digits[*variable].shift - shift);
                terms.push(Expr::binary(Binary::Multiply, term, Expr::Constant((1u64 << weight) as f64)));
                constant = constant.wrapping_add(fixed << weight);
            }
            changes.push(Change { word, shift, output: self.output(Expr::sum(terms)), constant });
        }
        let fits = Expr::all(rule.updates.iter().map(|(variable, value)| self.fits(*variable, value)));
        let [guard, rate, fits] = [rule.guard.clone(), rule.rate.clone(), fits].map(|it| self.output(it));
        Choice { guard, rate, fits, changes }
    }

    /// A variable's new value less its old one, as a part that depends on the state and one that does not.
    fn difference(&self, variable: usize, value: &Expr) -> (Expr, i64) {
        let (old, low) = (Expr::Field(variable), f64::from(self.windows[variable].0));
        match (value.as_constant(), value.as_shifted_field()) {
            (Some(new), _) => (Expr::binary(Binary::Subtract, Expr::Constant(low), old), (new - low) as i64),
            (_, Some((field, shift))) if field == variable => (Expr::Constant(0.0), shift as i64),
            _ => (Expr::binary(Binary::Subtract, value.clone(), old), 0),
        }
    }

    fn fits(&self, variable: usize, value: &Expr) -> Expr {
        let ends = |variable: usize| [self.windows[variable].0, self.windows[variable].1].map(f64::from);
        let (value, shift, known) = match value.as_shifted_field() {
            Some((field, shift)) => (&Expr::Field(field), shift, ends(field)),
            None => (value, 0.0, [f64::MIN, f64::MAX]),
        };
        let [low, high] = ends(variable).map(|end| end - shift);
        let sides = [(known[0] < low, Binary::GreaterOrEqual, low), (known[1] > high, Binary::LessOrEqual, high)];
        let open = sides.into_iter().filter(|&(is_open, ..)| is_open);
        Expr::all(open.map(|(_, operator, end)| Expr::binary(operator, value.clone(), Expr::Constant(end))))
    }
}

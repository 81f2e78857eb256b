//! Proves an invariant without the state space (Cohen and Namjoshi 2007, Local proofs for global
//! safety properties).
//!
//! Each module explores the shared variables and its own, and sees of the others only their
//! effects on the shared ones. Once no module finds a new effect, every reachable state of the
//! model agrees with each module's set, so whatever their conjunction implies is invariant.

use super::actions::{Purpose, Schedule};
use super::forest::Node;
use super::image::ANY_EVENT;
use super::relation::Relation;
use super::tables::Map;
use super::{Diagram, with_stack};
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use crate::expr::Expr;
use crate::model::{Event, Factor, Model, Start, System, Vocabulary};
use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, RwLock};

/// With fewer modules, or fewer valuations than two to this power, the exact check is as quick.
const FEWEST_PARTS: usize = 8;
const FEWEST_BITS: f64 = 32.0;
/// Past these, too much is shared for the attempt to pay.
const MOST_EFFECTS: usize = 1 << 17;
const MOST_WORK: u64 = 1 << 24;
const PURPOSE: &str = "the effects of the modules";
const UNPOISONED: &str = "no thread panicked";

/// Whether local proofs show that the model has no fault and that `invariant` holds in every
/// reachable state. False says nothing about the model.
pub fn proves_invariant(context: &Context, model: &Model, invariant: &Expr) -> Result<bool> {
    model.validate()?;
    let Some(split) = Split::new(context, model)? else { return Ok(false) };
    match split.settle(context).and_then(|parts| split.implies(context, model, parts, invariant)) {
        // These may be due to states that only the abstraction reaches.
        Err(Error::Input(_) | Error::Resources(_)) => Ok(false),
        outcome => outcome,
    }
}

fn inconclusive() -> Error {
    Error::Resources("local proofs do not settle this".into())
}

/// A change of the shared variables: from, and to.
type Effect = (Values, Values);
type Values = Box<[i32]>;

struct Effects {
    /// Each change, with the part that makes it, unless several do.
    from: Map<Values, Map<Values, Option<usize>>>,
    /// How often that has been altered.
    version: usize,
    memory: Reservation,
}

/// What the other parts do, as one part sees it.
struct Environment {
    shared: Arc<[usize]>,
    effects: Arc<RwLock<Effects>>,
    part: usize,
}

impl Factor for Environment {
    fn reads(&self) -> &[usize] {
        &self.shared
    }

    fn writes(&self) -> &[usize] {
        &self.shared
    }

    fn moves(&self, state: &[i32], emit: &mut dyn FnMut(f64, &[i32])) -> Result<()> {
        let from: Vec<_> = self.shared.iter().map(|&variable| state[variable]).collect();
        let effects = self.effects.read().expect(UNPOISONED);
        let changes = effects.from.get(&from[..]).into_iter().flatten();
        changes.filter(|(_, maker)| **maker != Some(self.part)).for_each(|(to, _)| emit(1.0, to));
        Ok(())
    }
}

struct Split {
    /// The variables that several parts touch, or none does.
    shared: Arc<[usize]>,
    /// Each part's events, with its environment last, and its levels: the shared ones on top.
    parts: Vec<(Arc<System>, Vec<usize>)>,
    effects: Arc<RwLock<Effects>>,
}

/// A part's states, given the effects up to a version.
struct Explored {
    diagram: Diagram,
    states: Node,
    version: usize,
}

impl Split {
    /// Any grouping of the events is sound. That by module keeps most variables local.
    fn new(context: &Context, model: &Model) -> Result<Option<Self>> {
        let variables = &model.vocabulary.variables;
        let bits: f64 = variables.iter().map(|v| (v.range.1 as f64 - v.range.0 as f64 + 1.0).log2()).sum();
        if bits < FEWEST_BITS || !matches!(model.start, Start::Distribution(_)) {
            return Ok(None);
        }
        let mut groups = BTreeMap::<_, Vec<Event>>::new();
        for event in &model.events {
            let writes = event.factors.iter().flat_map(|factor| factor.writes().iter().copied());
            let module = writes.chain(touched(event)).find_map(|variable| variables[variable].module);
            groups.entry(module).or_default().push(event.clone());
        }
        let (mut owners, mut is_shared) = (vec![None; variables.len()], vec![false; variables.len()]);
        for (part, events) in groups.values().enumerate() {
            for variable in events.iter().flat_map(touched) {
                is_shared[variable] |= *owners[variable].get_or_insert(part) != part;
            }
        }
        owners.iter_mut().zip(is_shared).filter(|(_, is_shared)| *is_shared).for_each(|(owner, _)| *owner = None);
        let owned_by = |part| (0..variables.len()).filter(|&variable| owners[variable] == part).collect::<Vec<_>>();
        let shared: Arc<[usize]> = owned_by(None).into();
        if groups.len() < FEWEST_PARTS || shared.len() > variables.len() / 2 {
            return Ok(None);
        }
        let effects = Effects { from: Map::default(), version: 0, memory: context.memory.reserve(0, PURPOSE)? };
        let effects = Arc::new(RwLock::new(effects));
        let mut parts = Vec::new();
        for (part, mut events) in groups.into_values().enumerate() {
            let environment = Arc::new(Environment { shared: shared.clone(), effects: effects.clone(), part });
            events.push(Event { name: String::new(), guards: Vec::new(), factors: vec![environment] });
            let vocabulary = Vocabulary { variables: variables.clone(), ..Vocabulary::default() };
            let system = System::new(Model { vocabulary, start: model.start.clone(), events });
            parts.push((Arc::new(system), [&shared[..], &owned_by(Some(part))].concat()));
        }
        Ok(parts.iter().all(|(_, order)| !order.is_empty()).then_some(Self { shared, parts, effects }))
    }

    /// The least simultaneous fixed point, which does not depend on the order of the work.
    fn settle(&self, context: &Context) -> Result<Vec<Explored>> {
        let slots: Vec<Mutex<Option<Explored>>> = self.parts.iter().map(|_| Mutex::default()).collect();
        let version = || self.effects.read().expect(UNPOISONED).version;
        loop {
            let (before, next) = (version(), AtomicUsize::new(0));
            context.fan_out(context.thread_count(), |_| {
                for part in std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)) {
                    let Some(slot) = slots.get(part) else { break };
                    let mut slot = slot.lock().expect(UNPOISONED);
                    if slot.take_if(|explored| explored.version != version()).is_some() || slot.is_none() {
                        let (system, order) = &self.parts[part];
                        let depth = system.depth - system.model.vocabulary.variables.len() + order.len();
                        let explored = with_stack(depth, || self.explore(context, part));
                        *slot = Some(explored.inspect_err(|_| next.store(slots.len(), Ordering::Relaxed))?);
                    }
                }
                Ok(())
            })?;
            if version() == before {
                return Ok(slots.into_iter().filter_map(|slot| slot.into_inner().expect(UNPOISONED)).collect());
            }
        }
    }

    /// Explores one part under the effects known so far, and publishes its own.
    fn explore(&self, context: &Context, part: usize) -> Result<Explored> {
        let (system, order) = &self.parts[part];
        let mut version = self.effects.read().expect(UNPOISONED).version;
        let mut diagram = Diagram::new(context, system, order.clone())?;
        diagram.work_limit = MOST_WORK;
        let (_, states) = diagram.reach()?;
        if diagram.faulty(states)? != Node::EMPTY {
            return Err(inconclusive());
        }
        let schedule = diagram.schedule_actions(&system.actions[..system.actions.len() - 1], Purpose::Moves);
        let (mut found, shared) = (Vec::new(), vec![0; self.shared.len()].into_boxed_slice());
        diagram.find_effects(&schedule, ANY_EVENT, states, &mut (shared.clone(), shared), &mut found)?;
        diagram.relations = super::Relations::new(Default::default(), false);
        diagram.held = vec![states];
        diagram.collect()?;

        let effects = &mut *self.effects.write().expect(UNPOISONED);
        for (from, to) in found {
            let changes = effects.from.entry(from).or_default();
            let old = changes.get(&to).copied();
            let new = if old.is_none_or(|maker| maker == Some(part)) { Some(part) } else { None };
            if old != Some(new) {
                changes.insert(to, new);
                effects.version += 1;
                // A part need not explore again for an effect that is its alone.
                version += usize::from(old.is_none());
            }
        }
        effects.memory.resize((effects.version * (256 + 8 * self.shared.len())) as u64, PURPOSE)?;
        if effects.version > MOST_EFFECTS { Err(inconclusive()) } else { Ok(Explored { diagram, states, version }) }
    }

    fn implies(&self, context: &Context, model: &Model, parts: Vec<Explored>, invariant: &Expr) -> Result<bool> {
        let locals = self.parts.iter().flat_map(|(_, order)| &order[self.shared.len()..]);
        let order: Vec<_> = self.shared.iter().chain(locals).copied().collect();
        let vocabulary = Vocabulary { variables: model.vocabulary.variables.clone(), ..Vocabulary::default() };
        let system = Arc::new(System::new(Model { vocabulary, start: model.start.clone(), events: Vec::new() }));
        with_stack(order.len() + invariant.size_and_depth().0, || {
            let mut whole = Diagram::new(context, &system, order)?;
            whole.work_limit = MOST_WORK * FEWEST_PARTS as u64;
            let roots: Vec<_> = parts.iter().map(|part| part.states).collect();
            let mut conjunction = Conjunction { whole, parts: &parts, grafts: Map::default() };
            let states = conjunction.of(&roots, self.shared.len())?;
            Ok(conjunction.whole.select_expression(invariant, states)? == states)
        })
    }
}

fn touched(event: &Event) -> impl Iterator<Item = usize> {
    let of_factors = event.factors.iter().flat_map(|factor| factor.reads().iter().chain(factor.writes()));
    of_factors.copied().chain(Expr::fields_of(&event.guards))
}

impl Diagram {
    /// Adds what `relation` does to the top levels. `effect` has their number, and is filled in
    /// down to the level of `node`.
    fn find_effects(
        &mut self,
        schedule: &Schedule,
        relation: Relation,
        node: Node,
        effect: &mut Effect,
        found: &mut Vec<Effect>,
    ) -> Result<()> {
        let level = self.forest.level(node) as usize;
        if level == effect.0.len() {
            if effect.0 != effect.1 && self.after(schedule, relation, node)? != Node::EMPTY {
                found.push(effect.clone());
            }
            return if found.len() > MOST_EFFECTS { Err(inconclusive()) } else { Ok(()) };
        }
        for position in 0..self.forest.width(node) {
            let edge = self.forest.edge(node, position);
            self.for_each_way(schedule, relation, (node, position), &mut |diagram, to, next| {
                (effect.0[level], effect.1[level]) = (edge.value, to);
                diagram.find_effects(schedule, next, edge.child, effect, found)
            })?;
        }
        Ok(())
    }
}

/// Builds the states that agree with every part's set.
struct Conjunction<'a> {
    whole: Diagram,
    parts: &'a [Explored],
    grafts: Map<(usize, Node, Node), Node>,
}

impl Conjunction<'_> {
    /// `nodes` has one for each part, with this many shared levels left.
    fn of(&mut self, nodes: &[Node], shared: usize) -> Result<Node> {
        if nodes.contains(&Node::EMPTY) {
            return Ok(Node::EMPTY);
        }
        if shared == 0 {
            return (0..nodes.len()).try_rfold(Node::END, |tail, part| self.graft(part, nodes[part], tail));
        }
        let (parts, base) = (self.parts, self.whole.forest.pending.len());
        for edge in parts[0].diagram.forest.edges(nodes[0]) {
            let child = |(part, &node): (&Explored, _)| part.diagram.forest.child(node, edge.value);
            let child = self.of(&parts.iter().zip(nodes).map(child).collect::<Vec<_>>(), shared - 1)?;
            self.whole.forest.push(edge.value, child);
            self.whole.forest.work += nodes.len() as u64;
            self.whole.borrowed_bytes = super::map_bytes(&self.grafts);
            self.whole.tick()?;
        }
        Ok(self.whole.forest.finish(base))
    }

    /// A copy of a part's node, with `tail` in the place of the terminal.
    fn graft(&mut self, part: usize, node: Node, tail: Node) -> Result<Node> {
        if node == Node::END {
            return Ok(tail);
        }
        if let Some(&copy) = self.grafts.get(&(part, node, tail)) {
            return Ok(copy);
        }
        let base = self.whole.forest.pending.len();
        for edge in self.parts[part].diagram.forest.edges(node) {
            let child = self.graft(part, edge.child, tail)?;
            self.whole.forest.push(edge.value, child);
        }
        let copy = self.whole.forest.finish(base);
        self.grafts.insert((part, node, tail), copy);
        self.whole.tick()?;
        Ok(copy)
    }
}

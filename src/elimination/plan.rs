//! What an order of elimination will do and cost, from the pattern of the rates alone.

use super::order::{Order, forecast_minimum_degree};
use super::system::Links;
use crate::context::{Context, Reservation};
use crate::error::{Error, Result};
use std::ops::Range;
use std::time::Instant;

// Costs are in nanoseconds of one core. They only choose between correct ways to the answer.
const PER_MULTIPLY_ADD: f64 = 0.04;
const PER_FRONT_ENTRY: f64 = 1.0;
const PER_PIVOT: f64 = 60.0;
const MINIMUM_DEGREE_PER_LINK: f64 = 150.0;
/// Beyond this much elimination, minimum degree runs for too long to go uninterrupted.
const MOST_MINIMUM_DEGREE: f64 = 2e11;

/// Systems up to this size are not worth ordering.
const DENSE: usize = 24;

/// Fronts with more rows than this are checked against the memory while they are planned.
const LARGE: u64 = 512;

/// A dense matrix over some pivots and their boundary: the later nodes that they are joined to.
#[derive(Clone, Default)]
pub(super) struct Step {
    /// Positions in the order.
    pub pivots: Range<u32>,
    pub boundary: Range<usize>,
    pub children: usize,
    /// The first step of this one's subtree.
    pub first: usize,
    /// The cost of all steps up to and with this one.
    pub cost_so_far: f64,
}

impl Step {
    /// How many rates lie below its pivots, or equally to the right of them.
    pub fn entries(&self) -> usize {
        self.pivots.len() * self.boundary.len() + self.pivots.len() * self.pivots.len().saturating_sub(1) / 2
    }

    pub fn multiply_adds(&self) -> f64 {
        let (pivots, rest) = (self.pivots.len() as f64, self.boundary.len() as f64 + 1.0);
        pivots * (rest * (rest + pivots) + pivots * pivots / 3.0)
    }

    fn cost(&self) -> f64 {
        let size = (self.pivots.len() + self.boundary.len() + 8) as f64;
        PER_MULTIPLY_ADD * self.multiply_adds() + PER_FRONT_ENTRY * size * size + PER_PIVOT * self.pivots.len() as f64
    }
}

/// The steps of a multifrontal elimination (Duff and Reid 1983), in postorder.
pub(super) struct Plan {
    /// The node at each position, and the position of each node.
    pub nodes: Vec<u32>,
    pub positions: Vec<u32>,
    pub steps: Vec<Step>,
    /// Each step's boundary, as ascending positions.
    boundaries: Vec<u32>,
    held: Reservation,
}

impl Plan {
    /// The cheapest plan that is quickly found, unless it would take more than `budget` nanoseconds.
    pub fn new(context: &Context, links: Links<'_>, budget: f64) -> Result<Self> {
        if links.nodes() <= DENSE {
            return Self::following(context, links, Order::dense(links), f64::INFINITY);
        }
        let mut ordering = context.memory.reserve(56 * links.nodes() as u64, "elimination")?;
        let order = Order::by_distances(context, links)?;
        let nearby = order.nodes.clone();
        ordering.resize(size_of_val(&nearby[..]) as u64, "elimination")?;
        let first = Self::following(context, links, order, budget);
        let first_cost = match &first {
            Ok(plan) => plan.cost(),
            Err(Error::Resources(_)) => budget,
            Err(_) => return first,
        };
        let worth_it = if first.is_ok() { 4.0 } else { 1.0 };
        if first_cost < worth_it * MINIMUM_DEGREE_PER_LINK * links.count() as f64 || links.count() >= 1 << 29 {
            return first;
        }
        match Self::by_minimum_degree(context, links, &nearby, first_cost) {
            Err(Error::Resources(_)) => first,
            second => second,
        }
    }

    fn by_minimum_degree(context: &Context, links: Links<'_>, nearby: &[u32], budget: f64) -> Result<Self> {
        let time_left = context.deadline.map_or(f64::INFINITY, |deadline| {
            deadline.saturating_duration_since(Instant::now()).as_nanos() as f64 * context.thread_count() as f64
        });
        let most = budget.min(time_left).min(MOST_MINIMUM_DEGREE) / PER_MULTIPLY_ADD;
        if forecast_minimum_degree(context, links, nearby, most)? > most {
            return Err(too_long());
        }
        Self::following(context, links, Order::by_minimum_degree(context, links)?, budget)
    }

    fn following(context: &Context, links: Links<'_>, order: Order, budget: f64) -> Result<Self> {
        let Order { nodes, blocks } = order;
        let fixed_bytes = 12 * nodes.len() + 8 * blocks.len();
        let held = context.memory.reserve(fixed_bytes as u64, "elimination")?;
        let mut positions = vec![0; nodes.len()];
        (0..).zip(&nodes).for_each(|(position, &node)| positions[node as usize] = position);
        let mut plan = Self { nodes, positions, steps: Vec::new(), boundaries: Vec::new(), held };

        let mut listed_by = vec![u32::MAX; plan.nodes.len()];
        let (mut roots, mut boundary) = (Vec::<usize>::new(), Vec::new());
        // How many of the last step's entries are there only because it was merged.
        let (mut end, mut padding, mut last_listing) = (0, 0, 0);
        for (index, block) in (0..).zip(blocks) {
            let pivots = end..end + block.nodes;
            end = pivots.end;
            if block.nodes == 1 && block.children == 1 && plan.extend_last_step(links, &listed_by, last_listing) {
                continue;
            }
            last_listing = index;
            let children = &roots[roots.len() - block.children as usize..];
            boundary.clear();
            let mut list = |position: u32| {
                if position >= end && std::mem::replace(&mut listed_by[position as usize], index) != index {
                    boundary.push(position);
                }
            };
            children.iter().flat_map(|&child| plan.boundary(&plan.steps[child])).for_each(|&position| list(position));
            for &node in &plan.nodes[pivots.start as usize..end as usize] {
                links.neighbours(node).for_each(|neighbour| list(plan.positions[neighbour as usize]));
            }
            boundary.sort();

            let first = children.first().map_or(plan.steps.len(), |&child| plan.steps[child].first);
            let mut step =
                Step { pivots, boundary: 0..boundary.len(), children: children.len(), first, cost_so_far: 0.0 };
            roots.truncate(roots.len() - step.children);
            padding = plan.absorb_last_child(&mut step, padding);
            step.boundary = plan.boundaries.len()..plan.boundaries.len() + boundary.len();
            step.cost_so_far = plan.cost() + step.cost();
            if step.cost_so_far > budget {
                return Err(too_long());
            }
            let size = (step.pivots.len() + step.boundary.len()) as u64;
            if size > LARGE {
                // A plan with a front that cannot fit need not be finished.
                drop(context.memory.reserve(size.saturating_mul(8 * size), "elimination")?);
                context.keep_going()?;
            }
            roots.push(plan.steps.len());
            plan.steps.push(step);
            plan.boundaries.extend_from_slice(&boundary);
            let bytes = fixed_bytes + size_of::<Step>() * plan.steps.capacity() + 4 * plan.boundaries.capacity();
            if bytes as u64 > plan.held.bytes() {
                plan.held.resize(bytes as u64, "elimination")?;
                context.keep_going()?;
            }
        }
        if plan.cost() > budget { Err(too_long()) } else { Ok(plan) }
    }

    /// Makes the next node a pivot of the last step, if that step already has it and all its later
    /// neighbours on its boundary. That saves listing a long boundary once for each pivot.
    fn extend_last_step(&mut self, links: Links<'_>, listed_by: &[u32], listing: u32) -> bool {
        let before = self.cost_before(self.steps.len() - 1);
        let Some(step) = self.steps.last_mut() else { return false };
        let (position, node) = (step.pivots.end, self.nodes[step.pivots.end as usize]);
        let mut joined = links.neighbours(node).map(|neighbour| self.positions[neighbour as usize]).chain([position]);
        let fits = joined.all(|other| other < position || listed_by[other as usize] == listing);
        if fits {
            step.pivots.end += 1;
            step.boundary.start += 1;
            step.cost_so_far = before + step.cost();
        }
        fits
    }

    /// Takes the step before into `step` where that stores few needless zeros, and returns how many.
    fn absorb_last_child(&mut self, step: &mut Step, child_padding: usize) -> usize {
        let Some(child) = self.steps.last().filter(|_| step.children > 0) else { return 0 };
        let merged = Step {
            pivots: child.pivots.start..step.pivots.end,
            children: step.children - 1 + child.children,
            ..step.clone()
        };
        let padding = child_padding + merged.entries() - child.entries() - step.entries();
        if merged.pivots.len() > 8 && 10 * padding > merged.entries() {
            return 0;
        }
        self.boundaries.truncate(child.boundary.start);
        self.steps.pop();
        *step = merged;
        padding
    }

    pub fn boundary(&self, step: &Step) -> &[u32] {
        &self.boundaries[step.boundary.clone()]
    }

    pub fn cost(&self) -> f64 {
        self.cost_before(self.steps.len())
    }

    pub fn cost_before(&self, step: usize) -> f64 {
        self.steps[..step].last().map_or(0.0, |last| last.cost_so_far)
    }
}

pub(super) fn too_long() -> Error {
    Error::Resources("elimination would take too long; use another --method".into())
}

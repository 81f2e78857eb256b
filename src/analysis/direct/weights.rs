//! Times and probabilities for each state, and the sums over them that answers are made of.

use crate::analysis::{Distribution, Measure, Origin};
use crate::bounds::{Bounds, add_up, mul_up};
use crate::elimination::{Arithmetic, Buffer, Magnitude, Product, Solution, Solver, System, Wide, stationary_in_band};
use crate::engine::{Direction, Engine, StateSet};
use crate::error::{Error, Result};
use crate::graph::{ClosedClasses, Numbering};
use crate::states::StateFunction;

const PIECE: u64 = 4096;

/// A non-negative number for each of some states; zero for the others.
pub(super) struct Weights {
    pub nodes: Numbering,
    pub solution: Solution,
}

impl Weights {
    /// The expected time in each state of `transient` before the chain first leaves that set.
    pub fn times(engine: &Engine, solver: &mut Solver<'_>, origin: Origin<'_>, transient: &StateSet) -> Result<Self> {
        let system = System::load(engine, transient)?;
        let mut sources = Buffer::zeros(engine.context(), system.size())?;
        for_each_start(engine, origin, &mut |state, probability| {
            if let Some(node) = system.nodes.of(state) {
                sources[node] = probability.into();
            }
        })?;
        let solution = solver.solve(&system, Product { source: Some(&sources), rewards: &[] })?.swap_remove(0);
        Ok(Self { nodes: system.nodes, solution })
    }

    /// The stationary distribution of each closed class, times that class's `share`.
    pub fn stationary(
        engine: &Engine,
        solver: &mut Solver<'_>,
        classes: &ClosedClasses,
        share: &dyn Fn(usize) -> Magnitude,
    ) -> Result<Self> {
        let system = System::load(engine, &classes.recurrent)?;
        let mut class_of = Buffer::<u32>::zeros(engine.context(), system.size())?;
        if classes.count() > 1 {
            for (class, state) in class_of.iter_mut().zip(system.nodes.members()) {
                *class = classes.class_of(state).unwrap_or(0) as u32;
            }
        }
        let mut solution = solver.stationary(&system, &class_of, &[])?.swap_remove(0);
        let mut totals = Sums::new(engine, classes.count() as usize)?;
        solution
            .values
            .iter()
            .zip(&*class_of)
            .for_each(|(&value, &class)| totals.add(class as usize, value, Wide::ONE));

        let mut factors = Buffer::zeros(engine.context(), classes.count() as usize)?;
        let (mut relative, mut absolute) = (0.0_f64, Wide::ZERO);
        for (class, slot) in factors.iter_mut().enumerate() {
            let total = totals.get(class, &solution);
            let factor = share(class) * total.reciprocal();
            // No value of the class exceeds their total, so none gets a larger error than this.
            let largest = Magnitude { absolute: solution.absolute, ..total } * factor;
            (*slot, relative, absolute) =
                (factor.value, relative.max(largest.relative), absolute.max(largest.absolute));
        }
        let factors = &*factors;
        solution
            .values
            .iter_mut()
            .zip(&*class_of)
            .for_each(|(value, &class)| *value = *value * factors[class as usize]);
        Ok(Self { nodes: system.nodes, solution: Solution { relative, absolute, ..solution } })
    }

    /// The stationary distribution times `mass`, if the chain is a narrow band with one closed class.
    pub fn in_band(engine: &Engine, solver: &mut Solver<'_>, mass: Wide, precision: f64) -> Result<Option<Self>> {
        let is_first_try = solver.arithmetic == Arithmetic::Fastest;
        let found =
            if is_first_try { stationary_in_band(engine, solver.context, mass, precision / 2.0)? } else { None };
        let Some(solution) = found else { return Ok(None) };
        solver.used_doubles = true;
        Ok(Some(Self { nodes: Numbering::new(engine.context(), engine.states(), None)?, solution }))
    }

    pub fn at(&self, state: u64) -> Magnitude {
        self.nodes.of(state).map_or_else(Magnitude::default, |node| self.solution.at(node))
    }

    pub fn total(&self) -> Magnitude {
        let Solution { values, relative, absolute } = &self.solution;
        let absolute = *absolute * Wide::from(values.len() as f64);
        Magnitude { value: values.iter().copied().sum(), relative: *relative, absolute }
    }

    /// The weighted sums of the measure's two `parts`.
    pub fn weigh(&self, engine: &Engine, measure: Measure<'_>) -> Result<[Magnitude; 2]> {
        let sums = self.weigh_groups(engine, measure, 1, |_| 0)?;
        Ok([0, 1].map(|part| sums.get(part, &self.solution)))
    }

    /// The same for each group of states: group g's parts are sums 2g and 2g + 1.
    pub fn weigh_groups(
        &self,
        engine: &Engine,
        measure: Measure<'_>,
        groups: usize,
        group_of: impl Fn(u64) -> usize,
    ) -> Result<Sums> {
        let (mut sums, values) = (Sums::new(engine, 2 * groups)?, &*self.solution.values);
        for_each_value(engine, measure.function, &self.nodes, |state, node, value| {
            if let Some((part, size)) = parts(measure, value) {
                sums.add(2 * group_of(state) + part, values[node], size);
            }
        })?;
        Ok(sums)
    }

    /// Where these are times from `origin`: the probability that the first state outside them is in each group.
    pub fn exits(
        &self,
        engine: &Engine,
        origin: Origin<'_>,
        groups: usize,
        group_of: &(dyn Fn(u64) -> usize + Sync),
    ) -> Result<Sums> {
        let (mut sums, values) = (Sums::new(engine, groups)?, &*self.solution.values);
        for_each_exit(engine, &self.nodes, &mut |node, to, rate| sums.add(group_of(to), values[node], rate.into()))?;
        for_each_start(engine, origin, &mut |state, probability| {
            if self.nodes.of(state).is_none() {
                sums.0[group_of(state)][0] += probability.into();
            }
        })?;
        Ok(sums)
    }

    /// `total` bounds the sum of all values.
    pub fn distribution(&self, engine: &Engine, total: Bounds) -> Result<Distribution> {
        let (mut values, weights) = (engine.vector()?, &*self.solution.values);
        engine.zip([&mut values], [], |first, [values], []| {
            for (state, value) in (first..).zip(values) {
                *value = self.nodes.of(state).map_or(0.0, |node| weights[node].to_f64());
            }
            Ok(())
        })?;
        // The errors of the entries add up to that of their total; each is then rounded to a double.
        let rounding = add_up(mul_up(total.upper, 2.0 * f64::EPSILON), f64::MIN_POSITIVE);
        Ok(Distribution { values, total_error: if total.is_exact() { 0.0 } else { add_up(total.error(), rounding) } })
    }
}

/// The stationary means of the measures' `parts` in one closed class, without the distribution.
pub(super) fn stationary_means(
    engine: &Engine,
    solver: &mut Solver<'_>,
    class: &StateSet,
    measures: &[Measure<'_>],
) -> Result<Vec<[Magnitude; 2]>> {
    let system = System::load(engine, class)?;
    let mut time = Buffer::zeros(engine.context(), system.size())?;
    time.fill(Wide::ONE);
    let split =
        measures.iter().map(|&measure| rewards_of(engine, measure, &system.nodes)).collect::<Result<Vec<_>>>()?;
    let earns = |reward: &[Wide]| reward.iter().any(|entry| !entry.is_zero());
    let rewards: Vec<&[Wide]> =
        split.iter().flatten().chain([&time]).map(|reward| &**reward).filter(|reward| earns(reward)).collect();
    let solutions = solver.stationary(&system, &Buffer::zeros(engine.context(), system.size())?, &rewards)?;
    let per_cycle = solutions[rewards.len() - 1].at(0).reciprocal();
    let mut means = solutions.iter().map(|solution| solution.at(0) * per_cycle);
    let mut mean =
        |reward: &Buffer<Wide>| if earns(reward) { means.next().unwrap_or_default() } else { Magnitude::default() };
    Ok(split.iter().map(|parts| parts.each_ref().map(&mut mean)).collect())
}

/// A measure's two `parts`, by node.
pub(super) fn rewards_of(engine: &Engine, measure: Measure<'_>, nodes: &Numbering) -> Result<[Buffer<Wide>; 2]> {
    let mut rewards = no_rewards(engine, nodes)?;
    let slices = rewards.each_mut().map(|reward| &mut **reward);
    for_each_value(engine, measure.function, nodes, |_, node, value| {
        if let Some((part, size)) = parts(measure, value) {
            slices[part][node] = size;
        }
    })?;
    Ok(rewards)
}

pub(super) fn no_rewards(engine: &Engine, nodes: &Numbering) -> Result<[Buffer<Wide>; 2]> {
    let zeros = || Buffer::zeros(engine.context(), nodes.count() as usize);
    Ok([zeros()?, zeros()?])
}

/// Sums of a solution's values times coefficients. Each also sums its coefficients, for the error.
pub(super) struct Sums(Buffer<[Wide; 2]>);

impl Sums {
    fn new(engine: &Engine, count: usize) -> Result<Self> {
        Buffer::zeros(engine.context(), count).map(Self)
    }

    #[inline]
    fn add(&mut self, index: usize, value: Wide, coefficient: Wide) {
        let [sum, coefficients] = &mut self.0[index];
        *sum += value * coefficient;
        *coefficients += coefficient;
    }

    pub fn get(&self, index: usize, solution: &Solution) -> Magnitude {
        let [value, coefficients] = self.0[index];
        Magnitude { value, relative: solution.relative, absolute: solution.absolute * coefficients }
    }
}

/// Splits a measure into two non-negative ones, so that nothing is subtracted until the end:
/// an indicator into itself and its complement, any other into its positive and negative part.
/// Returns the part that `value` adds to, and how much.
#[inline]
fn parts(measure: Measure<'_>, value: f64) -> Option<(usize, Wide)> {
    if measure.indicator {
        Some((usize::from(value == 0.0), Wide::ONE))
    } else {
        (value != 0.0).then(|| (usize::from(value < 0.0), value.into()))
    }
}

/// A value from its two parts, and whether it meets `precision`. `whole` is their sum, for a probability.
pub(super) fn combine(parts: [Magnitude; 2], whole: Option<Bounds>, precision: f64) -> (Bounds, bool) {
    let (first, second) = (parts[0].to_bounds(), parts[1].to_bounds());
    match whole {
        Some(whole) => {
            let value = first.intersection(whole - second);
            (value, if whole.is_exact() { value.meets_as_probability(precision) } else { value.meets(precision) })
        }
        None => {
            let value = first - second;
            (value, value.meets_at_scale(precision, (first + second).lower))
        }
    }
}

/// Calls `visit(state, probability)` for each state that the chain may start in.
pub(super) fn for_each_start(engine: &Engine, origin: Origin<'_>, visit: &mut dyn FnMut(u64, f64)) -> Result<()> {
    let mut positive = |state: u64, probability: f64| {
        if probability > 0.0 {
            visit(state, probability);
        }
    };
    match origin {
        Origin::States(states) => states.iter().for_each(|&(state, probability)| positive(state, probability)),
        Origin::Vector(vector) => {
            let nodes = Numbering::new(engine.context(), engine.states(), None)?;
            let read = |first: u64, out: &mut [f64]| engine.read(vector, first, out);
            for_each_value(engine, &read, &nodes, |state, _, probability| positive(state, probability))?;
        }
    }
    Ok(())
}

/// Calls `visit(state, node, value)` for each of `nodes`.
fn for_each_value(
    engine: &Engine,
    function: &dyn StateFunction,
    nodes: &Numbering,
    mut visit: impl FnMut(u64, usize, f64),
) -> Result<()> {
    let (mut values, mut first) = (Vec::new(), 0);
    for (node, state) in nodes.members().enumerate() {
        if state >= first + values.len() as u64 {
            engine.context().check_cancelled()?;
            first = state / PIECE * PIECE;
            values.resize(PIECE.min(engine.states() - first) as usize, 0.0);
            function.fill(first, &mut values)?;
        }
        let value = values[(state - first) as usize];
        if !value.is_finite() {
            return Err(Error::Input(format!("a reward is {value} in a state where it counts; it must be finite")));
        }
        visit(state, node, value);
    }
    Ok(())
}

/// Calls `visit(node, to, rate)` for each transition from one of `nodes` to another state.
pub(super) fn for_each_exit(
    engine: &Engine,
    nodes: &Numbering,
    visit: &mut (dyn FnMut(usize, u64, f64) + Send),
) -> Result<()> {
    engine.scan(Direction::Forward, |tile| {
        if tile.columns().any(|state| nodes.of(state).is_none()) {
            tile.for_each_entry(|from, to, rate| {
                if let (Some(node), None) = (nodes.of(from), nodes.of(to)) {
                    visit(node, to, rate);
                }
            });
        }
        Ok(())
    })
}

/// The states of `recurrent` where the measure is positive, and those where it is negative.
pub(super) fn signs(engine: &Engine, measure: Measure<'_>, recurrent: &StateSet) -> Result<[StateSet; 2]> {
    let mut signs = [engine.state_set()?, engine.state_set()?];
    let nodes = Numbering::new(engine.context(), engine.states(), Some(recurrent))?;
    for_each_value(engine, measure.function, &nodes, |state, _, value| {
        if value != 0.0 {
            signs[usize::from(value < 0.0)].insert(state);
        }
    })?;
    Ok(signs)
}

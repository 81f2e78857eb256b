//! A proved amount for each state, such as its probability, and the sums that are asked about it.

use super::classes::{ByClass, Partition, inner};
use crate::analysis::query::{Distribution, Measure, Origin};
use crate::bounds::{Bounds, NEGLIGIBLE, ROUNDOFF, add_up, gamma, mul_up};
use crate::engine::{Engine, Max, StateSet, Sum, Tally, Vector};
use crate::error::Result;
use crate::graph::ClosedClasses;
use crate::methods::linear::{largest, within};
use crate::states::StateFunction;
use std::sync::Arc;

/// The smallest positive double: twice what one operation can lose to underflow.
const TINY: f64 = f64::from_bits(1);
/// No spread is smaller, and every spread is inflated, so that it covers its own rounding and underflow.
const LEAST_SPREAD: f64 = 1e-317;
const INFLATION: f64 = 1.001;

pub enum Weight {
    Same(Bounds),
    ByClass(Arc<ClosedClasses>, Vec<Bounds>),
}

/// weight · y, where y is within `radius · w` of a vector that rounds to `x`.
pub struct Term<'a> {
    pub x: &'a Vector,
    pub w: Option<&'a Vector>,
    pub radius: f64,
    pub weight: Weight,
}

impl Term<'_> {
    fn weights(&self) -> (Partition<'_>, &[Bounds]) {
        match &self.weight {
            Weight::Same(weight) => (Partition(None), std::slice::from_ref(weight)),
            Weight::ByClass(classes, weights) => (Partition(Some(classes)), weights),
        }
    }

    /// Adds the term's estimate and error, given pieces of x and w or of their images under a
    /// non-negative map, which has rounded them by at most `rounding`. Marks where either is positive.
    #[inline(always)]
    fn add(&self, first: u64, (x, w): (&[f64], &[f64]), rounding: f64, middle: &mut [f64], spread: &mut [f64]) {
        let (partition, weights) = self.weights();
        for (class, stretch) in partition.stretches(first, x.len()) {
            let weight = weights[class];
            let (factor, per_x) = (weight.value, add_up(weight.error(), mul_up(weight.upper, rounding)));
            let per_w = mul_up(weight.upper, self.radius);
            let least = if weight.upper > 0.0 { LEAST_SPREAD } else { 0.0 };
            let outputs = middle[stretch.clone()].iter_mut().zip(&mut spread[stretch.clone()]);
            for ((middle, spread), (&x, &w)) in outputs.zip(x[stretch.clone()].iter().zip(&w[stretch])) {
                *middle += factor * x;
                let error = INFLATION * (per_x * x + per_w * w);
                *spread += if x + w > 0.0 && error < least { least } else { error };
            }
        }
    }
}

/// A sum of terms, none of them negative.
pub struct Occupancy<'a> {
    engine: &'a Engine,
    terms: Vec<Term<'a>>,
    proved: bool,
}

/// Σ middle · f, Σ spread · |f|, Σ middle · |f|, and the largest of f and of −f.
type Sums = (Sum, Sum, Sum, (Max, Max));

/// The integral of a function, and what precision is relative to.
#[derive(Clone, Copy)]
pub struct Integral {
    pub bounds: Bounds,
    /// The integral of its absolute value.
    pub magnitude: Bounds,
}

impl<'a> Occupancy<'a> {
    pub fn new(engine: &'a Engine, terms: Vec<Term<'a>>) -> Self {
        let finite = |term: &Term<'_>| term.weights().1.iter().all(|weight| (weight.upper * term.radius).is_finite());
        Self { engine, proved: terms.iter().all(finite), terms }
    }

    /// One vector pass that gives `work` each piece's estimates and their errors, which are zero
    /// only where the amount is exactly zero. Unless the terms are proved, the errors mean nothing.
    fn visit<T: Tally>(
        &self,
        outputs: &mut [&mut Vector],
        work: impl Fn(u64, &[f64], &[f64], &mut [&mut [f64]]) -> Result<T> + Sync,
    ) -> Result<T> {
        let mut inputs: Vec<&Vector> = self.terms.iter().flat_map(|term| [term.x, term.w.unwrap_or(term.x)]).collect();
        // A pass needs a vector to take its pieces from.
        let zeros = inputs.is_empty().then(|| self.engine.vector()).transpose()?;
        inputs.extend(&zeros);
        let rounding = gamma(self.terms.len() as u64 + 2);
        self.engine.zip_many(
            outputs,
            &inputs,
            #[inline(always)]
            |first, outputs, inputs| {
                let length = inputs[0].len();
                let (mut middle, mut spread) = (vec![0.0; length], vec![0.0; length]);
                for (term, pieces) in self.terms.iter().zip(inputs.chunks(2)) {
                    term.add(first, (pieces[0], pieces[1]), rounding, &mut middle, &mut spread);
                }
                if !self.proved {
                    middle.iter_mut().filter(|value| !value.is_finite()).for_each(|value| *value = 0.0);
                    spread.fill(1.0);
                }
                work(first, &middle, &spread, outputs)
            },
        )
    }

    /// The integral of each measure, and last that of 1. If the amounts are probabilities whose
    /// `total` is known, that bounds each measure, and an indicator through its complement too.
    pub fn integrals(&self, measures: &[Measure<'_>], total: Option<Bounds>) -> Result<Vec<Integral>> {
        let mut sums: Vec<Sums> = self.visit(
            &mut [],
            #[inline(always)]
            |first, middle, spread, _| {
                let mut values = vec![0.0; middle.len()];
                let mut sums = Vec::with_capacity(2 * measures.len() + 1);
                for measure in measures {
                    measure.function.fill(first, &mut values)?;
                    sums.push(integrate(middle, spread, &mut values));
                    sums.push(if measure.indicator && total.is_some() {
                        values.iter_mut().for_each(|value| *value = 1.0 - *value);
                        integrate(middle, spread, &mut values)
                    } else {
                        Sums::default()
                    });
                }
                values.fill(1.0);
                sums.push(integrate(middle, spread, &mut values));
                Ok(sums)
            },
        )?;
        let whole = self.bound(sums.pop().unwrap_or_default());
        let integrals = measures.iter().zip(sums.chunks(2)).map(|(measure, sums)| {
            let mut integral = self.bound(sums[0]);
            if let Some(total) = total {
                let (Max(most), Max(least)) = sums[0].3;
                integral.bounds = integral.bounds.within(-mul_up(least, total.upper), mul_up(most, total.upper));
                if measure.indicator {
                    integral.bounds = integral.bounds.intersection(total - self.bound(sums[1]).bounds);
                    integral.magnitude = integral.bounds;
                }
            }
            integral
        });
        Ok(integrals.chain([whole]).collect())
    }

    /// The integral of `function`, or of 1, over each class.
    pub fn by_class(&self, classes: &ClosedClasses, function: Option<&dyn StateFunction>) -> Result<Vec<Bounds>> {
        let partition = Partition(Some(classes));
        let sums: ByClass<Sums> = self.visit(&mut [], |first, middle, spread, _| {
            let mut values = vec![1.0; middle.len()];
            function.map_or(Ok(()), |function| function.fill(first, &mut values))?;
            let mut sums = ByClass::default();
            for (class, at) in partition.stretches(first, middle.len()) {
                sums.add(class, integrate(&middle[at.clone()], &spread[at.clone()], &mut values[at]));
            }
            Ok(sums)
        })?;
        Ok(sums.into_vec(partition.count()).into_iter().map(|sums| self.bound(sums).bounds).collect())
    }

    fn bound(&self, (value, error, magnitude, (Max(most), Max(least))): Sums) -> Integral {
        if most <= 0.0 && least <= 0.0 {
            return Integral { bounds: Bounds::default(), magnitude: Bounds::default() };
        }
        let rounding = gamma(Sum::ROUNDINGS + 2);
        let error = mul_up(add_up(error.total(), mul_up(magnitude.total(), rounding)), 1.0 + rounding);
        let error = add_up(error, 2.0 * self.engine.states() as f64 * TINY);
        let around = |value: f64| match self.proved && (value + error).is_finite() {
            true => Bounds::around(value, error),
            false => Bounds::new(f64::NEG_INFINITY, if value.is_finite() { value } else { 0.0 }, f64::INFINITY),
        };
        let limit = |extreme: f64| if extreme == 0.0 { 0.0 } else { f64::INFINITY };
        Integral {
            bounds: around(value.total()).within(-limit(least), limit(most)),
            magnitude: around(magnitude.total()).within(0.0, f64::INFINITY),
        }
    }

    /// The estimates, with the sum of their errors.
    pub fn distribution(&self) -> Result<Distribution> {
        let mut values = self.engine.vector()?;
        let error: Sum = self.visit(&mut [&mut values], |_, middle, spread, values| {
            values[0].copy_from_slice(middle);
            Ok(crate::engine::sum(spread))
        })?;
        let total_error = mul_up(error.total(), 1.0 + gamma(Sum::ROUNDINGS + 2));
        Ok(Distribution {
            values,
            total_error: if self.proved && total_error >= 0.0 { total_error } else { f64::INFINITY },
        })
    }

    /// Writes each state's lower or upper bound, at most `most`, for the `states` given or for all.
    pub fn write_bound(&self, upper: bool, most: f64, states: Option<&StateSet>, out: &mut Vector) -> Result<()> {
        self.visit(&mut [out], |first, middle, spread, out| {
            for (((state, out), middle), &spread) in (first..).zip(&mut *out[0]).zip(middle).zip(spread) {
                if states.is_none_or(|states| states.contains(state)) {
                    let spread = if self.proved { spread } else { f64::INFINITY };
                    // `min` and `max` also replace a NaN.
                    *out = if upper { add_up(*middle, spread).min(most) } else { (-add_up(spread, -middle)).max(0.0) };
                }
            }
            Ok(())
        })
    }

    /// Writes both bounds, and gives their `widest` error.
    pub fn enclose(
        &self,
        most: f64,
        states: Option<&StateSet>,
        smallest: f64,
        [lower, upper]: &mut [Vector; 2],
    ) -> Result<f64> {
        self.write_bound(false, most, states, lower)?;
        self.write_bound(true, most, states, upper)?;
        widest(self.engine, lower, upper, smallest)
    }

    /// The probability of entering each state of `boundary`, if the amounts are the times spent before:
    /// estimates and errors. It adds what `origin` puts there. Every state of `boundary` can be entered.
    pub fn entries(&self, boundary: &StateSet, origin: Origin<'_>) -> Result<Entries> {
        let engine = self.engine;
        let (mut middle, mut spread) = (engine.vector()?, engine.vector()?);
        let degree = engine.matrix().largest_in_degree();
        let rounding = gamma(degree + self.terms.len() as u64 + 4);
        let mut underflow = LEAST_SPREAD;
        for term in self.terms.iter().filter(|term| self.proved || term.weights().1[0].value.is_finite()) {
            for (vector, is_x) in [(Some(term.x), true), (term.w.filter(|_| self.proved), false)] {
                let Some(vector) = vector else { continue };
                engine.product(vector, [&mut middle, &mut spread], [], |flows, [middle, spread], []| {
                    let zeros = vec![0.0; middle.len()];
                    let pieces = if is_x { (flows.inflow, &zeros[..]) } else { (&zeros[..], flows.inflow) };
                    term.add(flows.first, pieces, rounding, middle, spread);
                    Ok(())
                })?;
            }
            let factor = mul_up(term.weights().1[0].upper, add_up(2.0, term.radius));
            underflow = add_up(underflow, mul_up(factor, (degree + 1) as f64 * TINY));
        }
        let vector = if let Origin::Vector(vector) = origin { Some(vector) } else { None };
        engine.zip_many(&mut [&mut middle, &mut spread], vector.as_slice(), |first, outputs, inputs| {
            let [middle, spread] = outputs else { unreachable!("both were given") };
            let (length, middle, spread) = (middle.len(), &mut **middle, &mut **spread);
            let mut add = |at: usize, probability: f64| {
                // `rounding` has allowed for this addition, which is exact if nothing flows in.
                spread[at] += if middle[at] > 0.0 { 2.0 * ROUNDOFF * probability } else { 0.0 };
                middle[at] += probability;
            };
            match origin {
                Origin::States(states) => within(states, |&(state, _)| state, first, length)
                    .iter()
                    .for_each(|&(state, probability)| add((state - first) as usize, probability)),
                Origin::Vector(_) => inputs[0].iter().enumerate().for_each(|(at, &probability)| add(at, probability)),
            }
            for ((state, middle), spread) in (first..).zip(middle).zip(spread) {
                (*middle, *spread) =
                    if boundary.contains(state) { (*middle, add_up(*spread, underflow)) } else { (0.0, 0.0) };
            }
            Ok(())
        })?;
        Ok(Entries { middle, spread, proved: self.proved })
    }
}

/// The probability of entering each state of a set.
pub struct Entries {
    middle: Vector,
    spread: Vector,
    proved: bool,
}

impl Entries {
    pub fn at(&self, engine: &Engine, state: u64) -> Result<Bounds> {
        let (middle, spread) = (engine.get(&self.middle, state)?, engine.get(&self.spread, state)?);
        let known = self.proved && (middle + spread).is_finite();
        Ok(if known {
            Bounds::around(middle, spread).within(0.0, f64::INFINITY)
        } else {
            Bounds::between(0.0, f64::INFINITY)
        })
    }

    pub fn occupancy<'a>(&'a self, engine: &'a Engine) -> Occupancy<'a> {
        let radius = if self.proved { 1.0 } else { f64::INFINITY };
        let weight = Weight::Same(Bounds::exact(1.0));
        Occupancy::new(engine, vec![Term { x: &self.middle, w: Some(&self.spread), radius, weight }])
    }
}

/// The largest error in an enclosure, relative to the value or to `smallest`, whichever is larger.
pub fn widest(engine: &Engine, lower: &Vector, upper: &Vector, smallest: f64) -> Result<f64> {
    let Max(widest) = engine.zip([], [lower, upper], |_, [], [lower, upper]| {
        let open = lower.iter().zip(upper).filter(|&(lower, &upper)| *lower != upper && upper > NEGLIGIBLE);
        Ok(Max(largest(open.map(|(lower, upper)| 0.5 * (upper - lower) / lower.max(smallest)))))
    })?;
    Ok(widest)
}

/// Sums one piece. Leaves `values` zero where the amount is, and elsewhere their magnitudes.
#[inline(always)]
fn integrate(middle: &[f64], spread: &[f64], values: &mut [f64]) -> Sums {
    values.iter_mut().zip(spread).for_each(|(value, &spread)| *value = if spread == 0.0 { 0.0 } else { *value });
    let most = largest(values.iter().map(|&value| if value < 0.0 { 0.0 } else { value }));
    let least = largest(values.iter().map(|&value| if value > 0.0 { 0.0 } else { value }));
    let value = inner(middle, values);
    let mut magnitude = value;
    if least != 0.0 {
        values.iter_mut().for_each(|value| *value = value.abs());
        magnitude = inner(middle, values);
    }
    (value, inner(spread, values), magnitude, (Max(most), Max(least)))
}

//! The equations (vQ)[j] + b[j] = 0 for the active states j, with v = 0 on all others.
//!
//! Flow into an inactive state is lost. Where that is rare, sweeps converge as slowly as the loss,
//! so the system can *restart*: what is lost returns through the inlets. It is then singular and
//! consistent, and converges as fast as the chain mixes.

use super::floor::Floor;
use crate::engine::{Engine, Source, StateSet, Sum, Vector, sum};
use crate::error::Result;

/// A state where flow is put in or taken out.
#[derive(Clone, Copy, Debug)]
pub struct Inlet {
    pub state: u64,
    /// Its part of its class's flow, before dividing by [`System::shares`].
    pub share: f64,
    /// Classes have no transitions between them. A system that restarts has only class 0.
    pub class: usize,
}

#[derive(Clone, Copy)]
pub struct System<'a> {
    pub engine: &'a Engine,
    /// All states if absent.
    pub active: Option<&'a StateSet>,
    /// By ascending state.
    pub inlets: &'a [Inlet],
    /// The sum of the shares of one class.
    pub shares: f64,
    /// Whether the inlets are reference states, whose own equations need not hold.
    pub referenced: bool,
    pub restarts: bool,
}

/// The part of b that does not depend on v.
#[derive(Clone, Default)]
pub struct Load<'a> {
    pub source: Source<'a>,
    /// The flow that enters each class at its inlets; none if empty.
    pub supplies: Vec<f64>,
}

/// All of b, for one v.
#[derive(Clone, Default)]
pub struct Right<'a> {
    pub source: Source<'a>,
    pub injections: Vec<(u64, f64)>,
    /// What the shares of class 0 were multiplied by.
    pub strength: f64,
}

/// What residuals are measured against: the flows u = (vector raised by the floor) · d.
#[derive(Clone, Copy)]
pub struct Scale<'a> {
    /// Not negative. If absent, the magnitude of the vector being solved for.
    pub vector: Option<&'a Vector>,
    pub floor: Floor,
}

impl System<'_> {
    pub fn is_active(&self, state: u64) -> bool {
        self.active.is_none_or(|active| active.contains(state))
    }

    /// Zeroes the values of the inactive states, or of the active ones.
    #[inline(always)]
    fn erase(&self, active: bool, first: u64, values: &mut [f64]) {
        let Some(set) = self.active else { return };
        for (values, first) in values.chunks_mut(8).zip((first..).step_by(8)) {
            let kept = set.lanes(first as i64) ^ if active { u8::MAX } else { 0 };
            if kept != u8::MAX {
                for (lane, value) in values.iter_mut().enumerate() {
                    *value = if kept >> lane & 1 != 0 { *value } else { 0.0 };
                }
            }
        }
    }

    /// Zeroes the values of the inactive states.
    #[inline(always)]
    pub fn mask(&self, first: u64, values: &mut [f64]) {
        self.erase(false, first, values);
    }

    /// Zeroes the values of the states whose equations need not hold.
    #[inline(always)]
    pub fn mask_exempt(&self, first: u64, values: &mut [f64]) {
        self.mask(first, values);
        if self.referenced {
            for inlet in within(self.inlets, |inlet| inlet.state, first, values.len()) {
                values[(inlet.state - first) as usize] = 0.0;
            }
        }
    }

    /// The flow from `v` into the inactive states.
    pub fn loss(&self, v: &Vector) -> Result<f64> {
        if self.active.is_none() {
            return Ok(0.0);
        }
        let lost: Sum = self.engine.product(
            v,
            [],
            [],
            #[inline(always)]
            |flows, [], []| {
                let mut inflow = flows.inflow.to_vec();
                self.erase(true, flows.first, &mut inflow);
                Ok(sum(&inflow))
            },
        )?;
        Ok(lost.total())
    }

    /// The right-hand side for `v`. It takes a pass if the system restarts.
    pub fn right<'a>(&self, load: &Load<'a>, v: &Vector) -> Result<Right<'a>> {
        Ok(self.right_returning(load, if self.restarts { self.loss(v)? } else { 0.0 }))
    }

    /// The right-hand side when so much flow has been `lost`.
    pub fn right_returning<'a>(&self, load: &Load<'a>, lost: f64) -> Right<'a> {
        let strength = |class: usize| (lost + load.supplies.get(class).unwrap_or(&0.0)) / self.shares;
        let injections = if lost == 0.0 && load.supplies.is_empty() {
            Vec::new()
        } else {
            self.inlets.iter().map(|inlet| (inlet.state, strength(inlet.class) * inlet.share)).collect()
        };
        Right { source: load.source, injections, strength: strength(0) }
    }
}

impl<'a> Right<'a> {
    /// The vector that `values` needs a piece of, or `otherwise` if it needs none.
    pub fn vector<'b>(&self, otherwise: &'b Vector) -> &'b Vector
    where
        'a: 'b,
    {
        match self.source {
            Source::None => otherwise,
            Source::Flow { vector, .. } | Source::Level { vector, .. } => vector,
        }
    }

    /// b for the states from `first` on.
    #[inline(always)]
    pub fn values(&self, first: u64, piece: &[f64], exit: &[f64]) -> Vec<f64> {
        let mut values = vec![0.0; exit.len()];
        let states = values.iter_mut().zip(piece).zip(exit);
        match self.source {
            Source::None => {}
            Source::Flow { scale, .. } => states.for_each(|((b, flow), _)| *b = scale * flow),
            Source::Level { floor, .. } => states.for_each(|((b, level), exit)| *b = (level + floor) * exit),
        }
        for &(state, flow) in within(&self.injections, |&(state, _)| state, first, exit.len()) {
            values[(state - first) as usize] += flow;
        }
        values
    }
}

/// The items of an ascending list that belong to `length` states from `first` on.
pub fn within<T>(items: &[T], state: impl Fn(&T) -> u64, first: u64, length: usize) -> &[T] {
    let items = &items[items.partition_point(|item| state(item) < first)..];
    &items[..items.partition_point(|item| state(item) < first + length as u64)]
}

//! Anderson mixing (Walker and Ni 2011, Anderson acceleration for fixed-point iterations).
//!
//! With g[i] the smoother's last outputs, newest first, and f[i] what it changed to give them:
//! γ minimises ‖f[0] + Σ γ[i] (f[i] − f[0])‖, and the next input is g[0] + Σ γ[i] (g[i] − g[0]).
//!
//! Two departures. Each change is taken relative to its state's scale, so that rare states converge
//! with the rest. And only a random sketch of it is kept (Clarkson and Woodruff 2013, Low rank
//! approximation and regression in input sparsity time), which halves the vectors and their traffic.
//!
//! Where few states still change, most rounds touch only those: see `focus`.
//!
//! Cost: `depth` vectors, each read once per application of the smoother.

use super::floor::Floor;
use super::focus::{Changes, Focus};
use super::lanes::{CHUNK, largest, rough_dot};
use super::splitting::{Iteration, Smoother};
use crate::engine::{Max, Tally, Vector};
use crate::error::Result;
use serde::{Deserialize, Serialize};

/// A difference is dropped if so little of it is independent of the newer ones.
const DEPENDENT: f64 = 1e-9;
/// No entry of a positive solution is mixed to less than this part of its value.
const SHRINKAGE: f64 = 0.25;
/// While a state gains this part of its value in one application, flow is still spreading. Older
/// outputs then look better only because they have not arrived, and mixing would hold it back.
const SPREADING: f64 = 0.5;

pub struct Anderson {
    depth: usize,
    /// Of the changes, newest first. The outputs before the newest are the working vectors from
    /// the second on. The first holds the last input, which is all that a depth of 1 can mix with.
    sketches: Vec<Sketch>,
    /// The floor that they were weighed with.
    floor: Floor,
    /// The states that are mixed.
    focus: Focus,
}

/// The states that one round mixes, and those that it sweeps and measures.
#[derive(Clone, Copy)]
struct Reach<'a> {
    mixed: &'a Focus,
    swept: &'a Focus,
    /// Whether a focus is to be chosen from this round's changes.
    chooses: bool,
}

impl Anderson {
    pub fn new(depth: usize) -> Self {
        Self { depth, sketches: Vec::new(), floor: Floor::flat(0.0), focus: Focus::default() }
    }

    /// Mixes, and applies the smoother. Gives the largest change.
    fn round(&mut self, smoother: &Smoother<'_>, v: &mut Vector, work: &mut [Vector], full: bool) -> Result<f64> {
        let whole = Focus::default();
        // A restart takes a whole pass in each round, wherever the focus is.
        let chooses = full && !smoother.system.restarts && smoother.system.engine.skips_cheaply();
        let reach = Reach { mixed: &self.focus, swept: if full { &whole } else { &self.focus }, chooses };
        let gammas = (!self.sketches.is_empty()).then(|| least_squares(&self.sketches));
        mix(smoother, gammas.as_deref(), reach, v, &mut work[..self.depth])?;
        // With one vector, an output is at hand later only if it goes in unmixed.
        let kept = if self.depth == 1 { usize::from(self.sketches.len() == 1) } else { self.depth - 1 };
        self.sketches.truncate(kept);

        smoother.apply_within(v, reach.swept)?;
        let (Max(size), Max(growth), sketch, changes) = sketch(smoother, reach, v, &work[0])?;
        self.sketches.insert(0, sketch);
        if !size.is_finite() || growth > SPREADING {
            self.reset();
        } else if full && let Some(focus) = self.focus.revised(&changes, size) {
            (self.focus, self.sketches) = (focus, Vec::new());
        }
        Ok(size)
    }
}

impl Iteration for Anderson {
    fn advance(&mut self, smoother: &Smoother<'_>, v: &mut Vector, work: &mut [Vector]) -> Result<Option<f64>> {
        if self.floor != smoother.scale.floor {
            self.floor = smoother.scale.floor;
            self.reset();
        }
        let mut done = 0;
        while done < self.focus.rounds {
            self.round(smoother, v, work, false)?;
            done += 1;
        }
        self.round(smoother, v, work, true).map(Some)
    }

    fn reset(&mut self) {
        (self.focus, self.sketches) = Default::default();
    }
}

/// Files `v` as the newest of the outputs, and replaces it and the input by the mixture.
/// Where there is nothing to mix, `v` is the input as it stands.
fn mix(
    smoother: &Smoother<'_>,
    gammas: Option<&[f64]>,
    reach: Reach<'_>,
    v: &mut Vector,
    work: &mut [Vector],
) -> Result<()> {
    let (input, outputs) = work.split_at_mut(1);
    let (newer, oldest) = outputs.split_at_mut(outputs.len().saturating_sub(1));
    let newer: Vec<&Vector> = newer.iter().take(gammas.map_or(0, <[f64]>::len)).collect();
    let mut written: Vec<&mut Vector> = [v].into_iter().chain(input).chain(oldest).collect();
    let positive = smoother.positive;
    smoother.system.engine.zip_many(
        &mut written,
        &newer,
        #[inline(always)]
        |first, pieces, newer| {
            let [v, others @ ..] = pieces else { unreachable!("v was given") };
            let states = first..first + v.len() as u64;
            let Some(gammas) = gammas.filter(|_| reach.mixed.covers(states.clone())) else {
                if reach.swept.covers(states) {
                    others[0].copy_from_slice(v);
                }
                return Ok(());
            };
            for (v, start) in v.chunks_mut(CHUNK).zip((0..).step_by(CHUNK)) {
                let mut steps = [0.0; CHUNK];
                for (index, gamma) in gammas.iter().enumerate() {
                    let older = newer.get(index).copied().unwrap_or(others[others.len() - 1]);
                    for ((step, older), newest) in steps.iter_mut().zip(&older[start..]).zip(&*v) {
                        *step += gamma * (older - newest);
                    }
                }
                if let [_, oldest] = others {
                    oldest[start..][..v.len()].iter_mut().zip(&*v).for_each(|(oldest, v)| *oldest = *v);
                }
                for ((v, input), step) in v.iter_mut().zip(&mut others[0][start..]).zip(&steps) {
                    let (mixed, least) = (*v + step, SHRINKAGE * *v);
                    *v = if positive && mixed < least { least } else { mixed };
                    *input = *v;
                }
            }
            Ok(())
        },
    )?;
    outputs.rotate_right(outputs.len().min(1));
    Ok(())
}

/// A vector's entries, added with random signs into a few hundred buckets. Products of sketches
/// are close to those of the vectors.
#[derive(Default, Serialize, Deserialize)]
struct Sketch(Vec<f64>);

impl Tally for Sketch {
    fn merge(&mut self, later: Self) {
        self.0.resize(self.0.len().max(later.0.len()), 0.0);
        self.0.iter_mut().zip(later.0).for_each(|(mine, theirs)| *mine += theirs);
    }
}

/// The finaliser of SplitMix64 (Steele, Lea and Flood 2014).
const fn scramble(number: u64) -> u64 {
    let mut bits = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

/// Each chunk takes its signs from some place in here.
static SIGNS: [f64; 5 * CHUNK] = {
    let mut signs = [1.0; 5 * CHUNK];
    let mut at = 0;
    while at < signs.len() {
        signs[at] -= (scramble(at as u64) & 2) as f64;
        at += 1;
    }
    signs
};

/// Of the relative change from `input` to `v`: the largest, the largest gain, the sketch, and each piece's largest.
fn sketch(
    smoother: &Smoother<'_>,
    reach: Reach<'_>,
    v: &Vector,
    input: &Vector,
) -> Result<(Max, Max, Sketch, Changes)> {
    let scale = smoother.scale;
    smoother.system.engine.zip(
        [],
        [v, input, scale.vector.unwrap_or(v)],
        #[inline(always)]
        |first, [], [v, input, levels]| {
            let states = first..first + v.len() as u64;
            if !reach.swept.covers(states.clone()) {
                return Ok(Default::default());
            }
            let (mut changes, mut buckets) = ([0.0; CHUNK], vec![0.0; 2 * CHUNK]);
            let (mut size, mut growth) = (Max::default(), Max::default());
            for (v, start) in v.chunks(CHUNK).zip((0..).step_by(CHUNK)) {
                let changes = &mut changes[..v.len()];
                for (((change, v), input), level) in
                    changes.iter_mut().zip(v).zip(&input[start..]).zip(&levels[start..])
                {
                    *change = (v - input) / scale.floor.raise(*level);
                }
                size.merge(Max(largest(changes.iter().copied())));
                if scale.vector.is_none() {
                    growth.merge(Max(largest(changes.iter().map(|&change| if change > 0.0 { change } else { 0.0 }))));
                }
                let random = scramble(first + start as u64) as usize;
                let (buckets, signs) = (&mut buckets[random % CHUNK..], &SIGNS[random / CHUNK % (4 * CHUNK)..]);
                buckets
                    .iter_mut()
                    .zip(&*changes)
                    .zip(signs)
                    .for_each(|((bucket, change), sign)| *bucket += sign * change);
            }
            let sketch = if reach.mixed.covers(states.clone()) { Sketch(buckets) } else { Sketch::default() };
            Ok((size, growth, sketch, if reach.chooses { Changes::of(states, size.0) } else { Changes::default() }))
        },
    )
}

/// γ, by modified Gram-Schmidt on the differences.
fn least_squares(sketches: &[Sketch]) -> Vec<f64> {
    let newest = &sketches[0].0;
    // Orthogonal directions, each with its square and with the γ that makes it.
    let mut basis: Vec<(Vec<f64>, f64, Vec<f64>)> = Vec::new();
    let project = |basis: &[(Vec<f64>, f64, Vec<f64>)], column: &mut [f64], gammas: &mut [f64]| {
        for (direction, square, made_by) in basis {
            let part = rough_dot(direction, column) / square;
            column.iter_mut().zip(direction).for_each(|(entry, along)| *entry -= part * along);
            gammas.iter_mut().zip(made_by).for_each(|(gamma, along)| *gamma -= part * along);
        }
    };
    let mut gammas = vec![0.0; sketches.len() - 1];
    for (index, Sketch(older)) in sketches[1..].iter().enumerate() {
        let mut column: Vec<f64> = older.iter().zip(newest).map(|(older, newest)| older - newest).collect();
        let mut made_by = gammas.clone();
        made_by[index] = 1.0;
        let whole = rough_dot(&column, &column).max(rough_dot(newest, newest));
        project(&basis, &mut column, &mut made_by);
        let square = rough_dot(&column, &column);
        if square > DEPENDENT * DEPENDENT * whole && square.is_normal() {
            basis.push((column, square, made_by));
        }
    }
    project(&basis, &mut newest.clone(), &mut gammas);
    gammas
}

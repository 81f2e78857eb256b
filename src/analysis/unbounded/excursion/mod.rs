//! One linear system, solved and proved: x, and a w with |x − exact| ≤ radius · w.
//!
//! Its whole state is those two vectors and a few scalars, and either vector is only a guess until
//! the proof has checked it. So a checkpoint needs nothing but the vectors.

mod approach;
mod wells;
mod witness;

pub use wells::find_well;

use super::occupancy::{Term, Weight};
use super::pursuit::{Aim, Trouble};
use super::setting::Setting;
use crate::bounds::Bounds;
use crate::engine::Vector;
use crate::error::Result;
use crate::methods::linear::{Ending, Floor, Solver};

/// A defect at which x shows where the flow is.
const ROUGH: f64 = 1e-2;
/// A stall below this defect is the mark of a well, and w will show where that is.
const PLATEAU: f64 = 1e-4;
/// A plain iteration is asked for no defect below this many times its rounding error.
const NOISE: f64 = 32.0;

pub struct Excursion<'a> {
    pub setting: Setting<'a>,
    x: Vector,
    w: Option<Vector>,
    /// Whether x is yet to be started.
    fresh: bool,
    /// Whether a better reference has been looked for.
    suspected: bool,
    radius: f64,
    /// What the inlets' shares were multiplied by.
    strength: f64,
    floor: Floor,
    /// The height of the floor that w was solved for.
    witnessed_height: f64,
    /// The aim's floor that `floor` was chosen for.
    aimed_floor: f64,
    /// The relative error of the total for each unit of defect, once w has shown it.
    amplification: Option<f64>,
    /// The proved relative error of the total.
    pub error: f64,
    /// The passes that x took, which says how long w may take.
    passes: u64,
}

impl<'a> Excursion<'a> {
    pub fn new(setting: Setting<'a>) -> Result<Self> {
        Ok(Self {
            x: setting.engine.vector()?,
            setting,
            w: None,
            fresh: true,
            suspected: false,
            radius: f64::INFINITY,
            strength: 0.0,
            floor: Floor::flat(0.0),
            witnessed_height: 0.0,
            aimed_floor: 1.0,
            amplification: None,
            error: f64::INFINITY,
            passes: 0,
        })
    }

    /// The exact solution times `weight`.
    pub fn term(&self, weight: Weight) -> Term<'_> {
        Term { x: &self.x, w: self.w.as_ref(), radius: self.radius, weight }
    }

    /// The factor that turns the solution from an origin into expected times.
    pub fn per_start(&self) -> Bounds {
        Bounds::exact(1.0) / Bounds::exact(self.strength).widened(f64::EPSILON)
    }

    /// Iterates and proves until the aim is met, or there is trouble.
    pub fn improve(&mut self, solver: &mut Solver<'_>, aim: Aim) -> Result<Option<Trouble>> {
        if self.error <= aim.tolerance && self.aimed_floor <= aim.floor {
            return Ok(None);
        }
        (self.radius, self.error, self.aimed_floor) = (f64::INFINITY, f64::INFINITY, aim.floor);
        self.keep_in_memory(false)?;
        let approach = match self.approach(solver, aim)? {
            Ok(approach) => approach,
            Err(trouble) => return Ok(Some(trouble)),
        };
        let provable = match approach.ending {
            Ending::Reached => true,
            Ending::Stuck => approach.defect.size <= PLATEAU,
            Ending::TimeLimit => self.w.is_some(),
            Ending::Slow => false,
        };
        if provable {
            return self.prove(solver, &approach, aim);
        }
        if approach.ending == Ending::Stuck {
            self.fresh = !approach.defect.size.is_finite();
            // Flow that circulates along a pipeline never settles, and flow that is held up never drains.
            if self.setting.is_from_origin() {
                self.setting.restarts = !self.setting.restarts;
                self.w = None;
            }
        }
        Ok(Trouble::of(approach.ending))
    }

    /// If only one of x and w is in memory, makes it the one about to be swept: w if `proving`.
    fn keep_in_memory(&mut self, proving: bool) -> Result<()> {
        let misplaced = |w: &&mut Vector| w.is_on_disk() == proving && self.x.is_on_disk() != proving;
        let Some(w) = self.w.as_mut().filter(misplaced) else { return Ok(()) };
        self.setting.engine.zip([&mut self.x, w], [], |_, [x, w], []| {
            x.swap_with_slice(w);
            Ok(())
        })?;
        std::mem::swap(&mut self.x, w);
        Ok(())
    }
}

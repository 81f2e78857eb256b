//! Judges from an iteration's residuals whether it is getting anywhere, and how soon.

use super::defect::Defect;

/// Below this defect, flow is no longer on its way anywhere.
pub const CROSSING: f64 = 1e-4;

/// Asks for progress each time that the passes have doubled.
pub struct Watch {
    started: u64,
    next: u64,
    /// The smallest defect measured since it last asked.
    best: f64,
    /// The smallest such defect and the fewest misses when it has asked, and the inlets' last strength.
    least: f64,
    fewest: u64,
    strength: f64,
    /// The smallest residual so far, and the passes and that residual at the last two doublings.
    lowest: f64,
    marks: [(u64, f64); 2],
}

impl Watch {
    pub fn new(passes: u64, patience: u64) -> Self {
        let (least, lowest, marks) = (f64::INFINITY, f64::INFINITY, [(passes, f64::NAN); 2]);
        Self { started: passes, next: patience / 2, best: least, least, fewest: u64::MAX, strength: 0.0, lowest, marks }
    }

    pub fn is_due(&self, passes: u64) -> bool {
        passes - self.started >= self.next
    }

    pub fn note_defect(&mut self, defect: Defect) {
        self.best = self.best.min(defect.size);
    }

    /// Takes a residual, measured or estimated.
    pub fn note(&mut self, passes: u64, residual: f64) {
        self.lowest = self.lowest.min(residual);
        if passes - self.started >= 2 * (self.marks[1].0 - self.started) {
            self.marks = [self.marks[1], (passes, self.lowest)];
        }
    }

    /// Whether, at its recent pace, the iteration needs no more than `passes` again.
    pub fn is_half_way(&self, passes: u64, target: f64) -> bool {
        let (then, before) = self.marks[0];
        let pace = (before / self.lowest).ln() / (passes - then) as f64;
        pace > 0.0 && (self.lowest / target).ln() <= pace * passes as f64
    }

    /// While flow crosses a long chain the largest defect stays, but fewer and fewer states miss.
    /// While it fills a distant well, what is lost there and restarted keeps growing.
    pub fn sees_progress(&mut self, misses: u64, strength: f64) -> bool {
        self.next *= 2;
        let best = std::mem::replace(&mut self.best, f64::INFINITY);
        let falling = best < 0.7 * self.least;
        let crossing = (misses as f64) < 0.97 * self.fewest as f64;
        let filling = strength > 1.5 * self.strength.abs();
        (self.least, self.fewest) = (self.least.min(best), self.fewest.min(misses));
        self.strength = strength;
        falling || (best > CROSSING && (filling || crossing))
    }
}

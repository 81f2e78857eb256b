//! A chart's axis: its scale and its ticks.

use crate::table::number;

/// Values below this share of the largest cannot be read off a linear axis.
const UNREADABLE: f64 = 0.01;
const TICKS: f64 = 5.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Scale {
    /// Logarithmic if all values are positive and half of them would be unreadable.
    Fitting,
    Linear,
    /// Linear, with ticks at whole numbers only.
    Whole,
}

pub struct Axis {
    /// The ends, as logarithms on a logarithmic axis.
    low: f64,
    high: f64,
    step: f64,
    logarithmic: bool,
}

impl Axis {
    pub fn over(values: impl Iterator<Item = f64> + Clone, scale: Scale) -> Self {
        let finite = values.filter(|value| value.is_finite());
        let (low, high) =
            finite.clone().fold((f64::NAN, f64::NAN), |(low, high), value| (low.min(value), high.max(value)));
        let unreadable = finite.clone().filter(|value| *value <= UNREADABLE * high).count();
        let logarithmic = scale == Scale::Fitting && low > 0.0 && 2 * unreadable >= finite.count();
        let (low, high) = match () {
            () if logarithmic => (low.log10(), high.log10()),
            () if high - low > 1e-12 * high.abs() => (low, high),
            () if high.is_normal() => (high - high.abs() / 2.0, high + high.abs() / 2.0),
            () => (0.0, 1.0),
        };
        let rough = (high - low) / TICKS;
        let unit = 10f64.powf(rough.log10().floor());
        let step = [1.0, 2.0, 5.0].map(|multiple| multiple * unit).into_iter().find(|step| *step >= rough);
        let step = step.unwrap_or(10.0 * unit).max(if logarithmic || scale == Scale::Whole { 1.0 } else { 0.0 });
        Self { low, high, step, logarithmic }
    }

    /// The same axis, lengthened to end at ticks.
    pub fn rounded(self) -> Self {
        let (low, high) = ((self.low / self.step).floor(), (self.high / self.step).ceil());
        Self { low: low * self.step, high: high * self.step, ..self }
    }

    /// How far along the axis a value is, from 0 to 1.
    pub fn place(&self, value: f64) -> f64 {
        let value = if self.logarithmic { value.max(0.0).log10() } else { value };
        ((value - self.low) / (self.high - self.low)).clamp(0.0, 1.0)
    }

    /// Each tick's place and text.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, String)> {
        let (first, last) = ((self.low / self.step - 1e-6).ceil(), (self.high / self.step + 1e-6).floor());
        (first as i64..=last as i64).take(2 * TICKS as usize).map(|index| {
            let at = index as f64 * self.step;
            let text = if self.logarithmic { format!("1e{at}") } else { format!("{at:.13e}") };
            let value: f64 = text.parse().unwrap_or(at);
            let short = value.abs() >= 1e5 && format!("{value:e}").len() < 7;
            ((at - self.low) / (self.high - self.low), if short { format!("{value:e}") } else { number(value) })
        })
    }
}

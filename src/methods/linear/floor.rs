//! What is added to each state's value before a residual is measured against it, so that states
//! too rare to matter do not decide when an iteration ends. Any positive amount gives a valid proof.

/// A sloping floor is the 2^this-th root of the value, measured in its height.
const ROOT: u32 = 2;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Floor {
    height: f64,
    shift: u32,
}

impl Floor {
    /// Adds `height` to every value.
    pub const fn flat(height: f64) -> Self {
        Self { height, shift: 63 }
    }

    /// Adds about height · (value / height)^(1/4). The proof has to drain whatever a floor adds. From
    /// a flat floor that takes a sweep for each level of a long tail, but from a slope only a few.
    pub fn sloping(height: f64) -> Self {
        Self { height, shift: ROOT }
    }

    pub fn height(self) -> f64 {
        self.height
    }

    pub fn is_flat(self) -> bool {
        self == Self::flat(self.height)
    }

    /// The magnitude of `value`, with the floor added.
    #[inline(always)]
    pub fn raise(self, value: f64) -> f64 {
        // A double's bits are close to its logarithm.
        let (value, height) = (value.abs(), self.height.to_bits());
        value + f64::from_bits((value.to_bits() >> self.shift) + (height - (height >> self.shift)))
    }
}

//! The methods that a user can ask for.

/// How linear systems are solved. Every method gives proved bounds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// Chooses, accelerates, and changes course when it must.
    #[default]
    Auto,
    /// Gauss-Seidel, in the direction that converges faster.
    GaussSeidel,
    /// Gauss-Seidel from the first state to the last.
    GaussSeidelForward,
    /// Gauss-Seidel from the last state to the first.
    GaussSeidelBackward,
    /// Successive over-relaxation.
    Sor,
    /// Damped Jacobi.
    Jacobi,
    /// The power method on the uniformized chain.
    Power,
    /// Conjugate gradient squared.
    Cgs,
    /// Stabilised biconjugate gradients.
    Bicgstab,
    /// Subtraction-free elimination.
    Direct,
}

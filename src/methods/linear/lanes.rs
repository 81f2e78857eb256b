//! Reductions that compile to vector instructions.

/// Vector passes work on this many states at a time, so that their temporaries stay in the cache.
pub const CHUNK: usize = 256;

/// Σ a[k] · b[k], with no bound on its error: it only steers an iteration.
#[inline(always)]
pub fn rough_dot(a: &[f64], b: &[f64]) -> f64 {
    let (a_rows, a_rest) = a.as_chunks::<16>();
    let (b_rows, b_rest) = b[..a.len()].as_chunks::<16>();
    let mut lanes = [0.0; 16];
    for (a_row, b_row) in a_rows.iter().zip(b_rows) {
        for lane in 0..16 {
            lanes[lane] += a_row[lane] * b_row[lane];
        }
    }
    for width in [8, 4, 2, 1] {
        for lane in 0..width {
            lanes[lane] += lanes[lane + width];
        }
    }
    a_rest.iter().zip(b_rest).fold(lanes[0], |total, (a, b)| total + a * b)
}

/// The largest magnitude, or NaN if there is one. Magnitudes are ordered as their bits are.
#[inline(always)]
pub fn largest(values: impl Iterator<Item = f64>) -> f64 {
    f64::from_bits(values.fold(0, |most: i64, value| most.max(value.abs().to_bits() as i64)) as u64)
}

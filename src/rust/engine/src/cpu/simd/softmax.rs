//! The two passes of a softmax over a row.

// Every function needs only `V`'s instructions.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

use super::exponential::exp2;
use super::{MOST_LANES, Vector};

/// A NaN is skipped here, and spoils the sum of exponentials.
#[inline(always)]
pub unsafe fn greatest<V: Vector>(row: &[f32]) -> f32 {
    let greater = |a: f32, b: f32| if b > a { b } else { a };
    let Some(last) = row.len().checked_sub(2 * V::LANES) else {
        return row.iter().copied().fold(f32::NEG_INFINITY, greater);
    };
    let mut peaks = [V::splat(f32::NEG_INFINITY); 2];
    for pair in 0..row.len().div_ceil(2 * V::LANES) {
        // The last pair of vectors overlaps the one before.
        let start = row.as_ptr().add(last.min(pair * 2 * V::LANES));
        peaks[0] = V::load(start, V::LANES).greater_or(peaks[0]);
        peaks[1] = V::load(start.add(V::LANES), V::LANES).greater_or(peaks[1]);
    }
    let mut lanes = [f32::NEG_INFINITY; MOST_LANES];
    peaks[0].greater_or(peaks[1]).store(lanes.as_mut_ptr(), V::LANES);
    let mut len = V::LANES;
    while len > 1 {
        len /= 2;
        (0..len).for_each(|lane| lanes[lane] = greater(lanes[lane], lanes[lane + len]));
    }
    lanes[0]
}

/// Replaces a row, whose greatest element is `max`, with the softmax of `scale` times it, times the
/// number that it returns.
#[inline(always)]
pub unsafe fn exponentiate<V: Vector>(row: &mut [f32], max: f32, scale: f32) -> f32 {
    let max = V::splat(max);
    let slope = V::splat(scale * std::f32::consts::LOG2_E);
    let mut total = V::splat(0.0);
    let mut vectors = row.chunks_exact_mut(V::LANES);
    for vector in &mut vectors {
        let power = exp2(V::load(vector.as_ptr(), V::LANES).sub(max).mul(slope));
        power.store(vector.as_mut_ptr(), V::LANES);
        total = total.add(power);
    }
    let rest = vectors.into_remainder();
    if !rest.is_empty() {
        // The lanes past the row are loaded as 0, and take no part in the total.
        let exponent = V::load(rest.as_ptr(), rest.len()).sub(max).mul(slope);
        let power = exp2(exponent.at_most(V::splat(0.0)));
        power.store(rest.as_mut_ptr(), rest.len());
        total = total.add_product(power, V::load([1.0; MOST_LANES].as_ptr(), rest.len()));
    }
    V::totals([total; 4])[0]
}

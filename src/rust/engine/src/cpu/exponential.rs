//! The exponential of several vectors at once, for softmax and for gates.
//!
//! Each is a long chain of multiply-adds. Taking every link for all vectors before the next hides their latency.

// Every function needs only `V`'s instructions, unless it says more.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc, clippy::needless_range_loop)]

use super::vector::{Vector, opaque};

/// Vectors whose chains run side by side.
pub const TOGETHER: usize = 8;

/// The coefficients run from the highest power down.
#[inline(always)]
pub unsafe fn polynomial<V: Vector, const N: usize>(x: [V; N], coefficients: &[f32]) -> [V; N] {
    let mut sums = [V::splat(coefficients[0]); N];
    // The loop stays a loop. Unrolled, the compiler would take one vector's whole chain after another.
    for &coefficient in &coefficients[1..opaque(coefficients.len()).min(coefficients.len())] {
        for i in 0..N {
            sums[i] = V::splat(coefficient).add_product(sums[i], x[i]);
        }
    }
    sums
}

/// `2^x` for `x` up to 128, which is 0 below -126.5 and infinity above 127.5.
#[inline(always)]
pub unsafe fn exp2<V: Vector, const N: usize>(x: [V; N]) -> [V; N] {
    // Adding it rounds to an integer, and leaves that in the low bits as an exponent field.
    const SHIFT: f32 = 12_582_912.0 + 127.0;
    // A minimax fit from -0.5 to 0.5, with a relative error of 1e-7.
    #[allow(clippy::approx_constant)]
    const POWER: [f32; 6] = [1.326_474_2e-3, 9.671_518e-3, 5.550_733_6e-2, 0.240_222_42, 0.693_147, 1.0];
    let mut shifted = x;
    let mut fractions = x;
    for i in 0..N {
        let x = x[i].at_least(V::splat(-127.0));
        shifted[i] = x.add(V::splat(SHIFT));
        fractions[i] = x.sub(shifted[i].sub(V::splat(SHIFT)));
    }
    let mut powers = polynomial(fractions, &POWER);
    for i in 0..N {
        powers[i] = powers[i].mul(shifted[i].bits_to_exponent());
    }
    powers
}

/// Replaces a row, whose greatest element is `max`, with the softmax of `scale` times it, times the
/// number that it returns.
#[inline(always)]
pub unsafe fn exponentiate<V: Vector>(row: &mut [f32], max: f32, scale: f32) -> f32 {
    let line = [V::splat(max), V::splat(scale * std::f32::consts::LOG2_E)];
    let mut total = V::splat(0.0);
    let mut chunks = row.chunks_exact_mut(TOGETHER * V::LANES);
    for chunk in &mut chunks {
        total = total.add(replace::<V, TOGETHER>(chunk.as_mut_ptr(), V::LANES, line));
    }
    let mut pairs = chunks.into_remainder().chunks_exact_mut(2 * V::LANES);
    for pair in &mut pairs {
        total = total.add(replace::<V, 2>(pair.as_mut_ptr(), V::LANES, line));
    }
    for chunk in pairs.into_remainder().chunks_mut(V::LANES) {
        replace::<V, 1>(chunk.as_mut_ptr(), chunk.len(), line);
        total = total.add(V::load(chunk.as_ptr(), chunk.len()));
    }
    V::totals([total; 4])[0]
}

/// Replaces `N` vectors of `len` lanes, from `start` on, with `2^((x - max) * slope)`, and returns their sum.
#[inline(always)]
unsafe fn replace<V: Vector, const N: usize>(start: *mut f32, len: usize, [max, slope]: [V; 2]) -> V {
    let mut exponents = [max; N];
    for i in 0..N {
        exponents[i] = V::load(start.add(i * V::LANES), len).sub(max).mul(slope);
    }
    let powers = exp2(exponents);
    let mut sum = V::splat(0.0);
    for i in 0..N {
        powers[i].store(start.add(i * V::LANES), len);
        sum = sum.add(powers[i]);
    }
    sum
}

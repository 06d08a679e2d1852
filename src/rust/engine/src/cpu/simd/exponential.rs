//! Powers of two of a vector, for softmax and for gates, which fold `log2(e)` into a factor that they have anyway.
//!
//! That rounding costs a relative error which grows with the argument. So ONNX's own `Exp`, `Sigmoid` and their kin
//! take the slower `math::exp`, which reduces its argument exactly.

// Every function needs only `V`'s instructions.
#![allow(unsafe_op_in_unsafe_fn, clippy::missing_safety_doc)]

use super::Vector;

/// The coefficients run from the highest power down.
#[inline(always)]
pub unsafe fn polynomial<V: Vector>(x: V, coefficients: &[f32]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = V::splat(coefficient).add_product(sum, x);
    }
    sum
}

/// For `x` up to 128: 2 to its nearest integer, and the rest of `x`. The power is 0 below -126.5, and infinity above
/// 127.5.
#[inline(always)]
pub unsafe fn split_power<V: Vector>(x: V) -> (V, V) {
    // Adding it rounds to an integer, and leaves that in the low bits as an exponent field.
    const SHIFT: f32 = 12_582_912.0 + 127.0;
    let x = x.at_least(V::splat(-127.0));
    let shifted = x.add(V::splat(SHIFT));
    (shifted.bits_to_exponent(), x.sub(shifted.sub(V::splat(SHIFT))))
}

/// `2^x`, within the range of [`split_power`].
#[inline(always)]
pub unsafe fn exp2<V: Vector>(x: V) -> V {
    // A minimax fit from -0.5 to 0.5, with a relative error of 1e-7.
    #[allow(clippy::approx_constant)]
    const POWER: [f32; 6] = [1.326_474_2e-3, 9.671_518e-3, 5.550_733_6e-2, 0.240_222_42, 0.693_147, 1.0];
    let (power, rest) = split_power(x);
    polynomial(rest, &POWER).mul(power)
}

//! Elementary functions with no branches or calls, so that a loop over them becomes vector code.

use super::Vector;

/// `a * b + c`. Without the instruction, `mul_add` would be a slow library call.
#[inline(always)]
pub fn multiply_add<V: Vector>(a: f32, b: f32, c: f32) -> f32 {
    if V::FUSES { a.mul_add(b, c) } else { a * b + c }
}

/// The coefficients run from the highest power down.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: f32, coefficients: [f32; N]) -> f32 {
    let mut sum = coefficients[0];
    for &coefficient in &coefficients[1..] {
        sum = multiply_add::<V>(sum, x, coefficient);
    }
    sum
}

/// NaN if either is.
#[inline(always)]
pub fn max(a: f32, b: f32) -> f32 {
    if (a > b) | a.is_nan() { a } else { b }
}

#[inline(always)]
pub fn min(a: f32, b: f32) -> f32 {
    if (a < b) | a.is_nan() { a } else { b }
}

/// NaN stays NaN.
#[inline(always)]
pub fn clamp(x: f32, low: f32, high: f32) -> f32 {
    let x = if low > x { low } else { x };
    if high < x { high } else { x }
}

/// The float16 with these bits, in a form that becomes vector code.
#[inline(always)]
pub fn widen_f16(bits: u16) -> f32 {
    const LEAST_NORMAL: f32 = 1.0 / 16_384.0;
    let moved = u32::from(bits & 0x7fff) << 13;
    let size = match bits & 0x7c00 {
        0 => f32::from_bits(moved | LEAST_NORMAL.to_bits()) - LEAST_NORMAL,
        0x7c00 => f32::from_bits(moved | 0x7f80_0000),
        _ => f32::from_bits(moved + ((127 - 15) << 23)),
    };
    f32::from_bits(size.to_bits() | u32::from(bits & 0x8000) << 16)
}

/// The nearest float16, with ties to even.
#[inline(always)]
pub fn round_to_f16(x: f32) -> f32 {
    const GREATEST: f32 = 65_504.0;
    // A sum with this power of two has float16's last place, which is the same for all its subnormals.
    let exponent = (x.to_bits() >> 23 & 0xff).clamp(127 - 14, 127 + 15);
    let shift = f32::from_bits((exponent + 13) << 23);
    let rounded = (x.abs() + shift) - shift;
    (if rounded > GREATEST { f32::INFINITY } else { rounded }).copysign(x)
}

/// `exp(x)` as `2^n * fraction`, for `x` small enough that `n` fits.
#[inline(always)]
fn exp_parts<V: Vector>(x: f32) -> (i32, f32) {
    // Adding 1.5 * 2^23 rounds to an integer, and leaves it in the low bits.
    const SHIFT: f32 = 12_582_912.0;
    // ln 2 in two parts, the first with few enough bits that its product with n is exact.
    const LN_2: (f32, f32) = (355.0 / 512.0, -2.121_944_4e-4);
    let shifted = multiply_add::<V>(x, std::f32::consts::LOG2_E, SHIFT);
    let n = shifted - SHIFT;
    let rest = multiply_add::<V>(n, -LN_2.1, multiply_add::<V>(n, -LN_2.0, x));
    let taylor = [1.0 / 720.0, 1.0 / 120.0, 1.0 / 24.0, 1.0 / 6.0, 0.5, 1.0, 1.0];
    (shifted.to_bits().wrapping_sub(SHIFT.to_bits()) as i32, polynomial::<V, 7>(rest, taylor))
}

#[inline(always)]
fn power_of_two(n: i32) -> f32 {
    f32::from_bits((n.wrapping_add(127) as u32) << 23)
}

#[inline(always)]
pub fn exp<V: Vector>(x: f32) -> f32 {
    // Two factors reach the subnormals and infinity, which one exponent field cannot.
    let (n, fraction) = exp_parts::<V>(clamp(x, -104.0, 89.0));
    fraction * power_of_two(n >> 1) * power_of_two(n.wrapping_sub(n >> 1))
}

/// A cheaper `exp`, which gives 0 below -87.7 and infinity above 88.4, and so never a slow subnormal.
#[inline(always)]
pub fn exp_flushed<V: Vector>(x: f32) -> f32 {
    let (n, fraction) = exp_parts::<V>(clamp(x, -88.0, 89.0));
    fraction * power_of_two(n)
}

#[inline(always)]
pub fn sigmoid<V: Vector>(x: f32) -> f32 {
    1.0 / (1.0 + exp_flushed::<V>(-x))
}

#[inline(always)]
pub fn tanh<V: Vector>(x: f32) -> f32 {
    // Near 0 the exponential form cancels, so the Taylor series takes over.
    let near = x * polynomial::<V, 5>(x * x, [62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0]);
    let far = (1.0 - 2.0 / (exp_flushed::<V>(2.0 * x.abs()) + 1.0)).copysign(x);
    if x.abs() < 0.25 { near } else { far }
}

/// The Taylor series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
#[inline(always)]
pub fn erf<V: Vector>(x: f32) -> f32 {
    let series = polynomial::<V, 4>(x * x, [-1.0 / 42.0, 0.1, -1.0 / 3.0, 1.0]);
    let t = 1.0 / multiply_add::<V>(x.abs(), 0.327_591_1, 1.0);
    let tail = t * polynomial::<V, 5>(t, [1.061_405_4, -1.453_152, 1.421_413_7, -0.284_496_74, 0.254_829_6]);
    let far = multiply_add::<V>(-tail, exp_flushed::<V>(-x * x), 1.0).copysign(x);
    if x.abs() < 0.25 { x * std::f32::consts::FRAC_2_SQRT_PI * series } else { far }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn widens_as_the_half_crate_does() {
        for bits in 0..=u16::MAX {
            let expected = half::f16::from_bits(bits).to_f32();
            assert!(
                widen_f16(bits).to_bits() == expected.to_bits()
                    || (widen_f16(bits).is_nan() && expected.is_nan())
            );
        }
    }

    #[test]
    fn rounds_as_the_half_crate_does() {
        // Every tie of a normal float16 is among them, with its two neighbours.
        for bits in (0..=u32::MAX).step_by(1 << 12).flat_map(|bits| [bits.wrapping_sub(1), bits, bits + 1]) {
            let x = f32::from_bits(bits);
            let got = round_to_f16(x);
            let expected = half::f16::from_f32(x).to_f32();
            assert!(got.to_bits() == expected.to_bits() || (got.is_nan() && expected.is_nan()), "{x}");
        }
    }

    #[test]
    fn agrees_with_double_precision() {
        type Case = (fn(f32) -> f32, fn(f64) -> f64);
        let cases: [Case; 4] = [
            (exp::<[f32; 4]>, f64::exp),
            (sigmoid::<[f32; 4]>, |x| 1.0 / (1.0 + (-x).exp())),
            (tanh::<[f32; 4]>, f64::tanh),
            (erf::<[f32; 4]>, libm::erf),
        ];
        let sweep = (-20_000..20_000).map(|i| i as f32 / 191.0);
        for x in sweep.chain([1e-20, -1e-6, 1e30, -1e30, f32::INFINITY, f32::NEG_INFINITY]) {
            for (fast, exact) in cases {
                let got = fast(x);
                let expected = exact(x.into()) as f32;
                assert!(
                    got == expected || (got - expected).abs() <= 2e-6 * expected.abs() + 1e-37,
                    "{x}: {got}"
                );
                assert!(fast(f32::NAN).is_nan());
            }
        }
    }
}

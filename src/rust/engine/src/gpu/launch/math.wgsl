// The functions that formulas call. Vulkan's own are often too loose for ONNX: `max` drops NaN, `tanh` gives
// NaN far from zero, `pow` fails on a negative base, and the trigonometric ones promise only three digits.
// NaN is found by its bits, because compilers may assume that floats are never NaN.

const HALF_PI = 1.5707963267948966;

fn from_bits(bits: u32) -> f32 {
    return bitcast<f32>(bits);
}

fn with_sign_of(magnitude: f32, x: f32) -> f32 {
    return bitcast<f32>(bitcast<u32>(magnitude) ^ (bitcast<u32>(x) & 0x80000000u));
}

fn is_nan_f32(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) > 0x7f800000u;
}

fn is_finite(x: f32) -> bool {
    return (bitcast<u32>(x) & 0x7fffffffu) < 0x7f800000u;
}

#if "f64" in types or "i64" in types or "u64" in types
fn join_words(low: i32, high: i32) -> u64 {
    return u64(u32(low)) | (u64(u32(high)) << 32u);
}
#endif

#if "f64" in types
fn is_nan_f64(x: f64) -> bool {
    return (bitcast<u64>(x) & 0x7ffffffffffffffflu) > 0x7ff0000000000000lu;
}

fn div_f64(a: f64, b: f64) -> f64 {
    return exact_div_f64(a, b);
}
#endif

#for T in (types + ["f32"]) | unique
#set is_float = T[0] == "f"
#for name, symbol in [["equal", "=="], ["less", "<"], ["lessequal", "<="]]
fn ${name}_${T}(a: ${T}, b: ${T}) -> i32 {
#if is_float
    return i32(a ${symbol} b && !is_nan_${T}(a) && !is_nan_${T}(b));
#else
    return i32(a ${symbol} b);
#endif
}
#endfor

#if is_float
// `spirv.rs` forbids the driver to reorder these.
#for name, symbol in [["add", "+"], ["sub", "-"], ["mul", "*"], ["div", "/"]]
fn exact_${name}_${T}(a: ${T}, b: ${T}) -> ${T} {
    return a ${symbol} b;
}
#endfor
#endif

#for name in ["max", "min"]
fn ${name}_${T}(a: ${T}, b: ${T}) -> ${T} {
#if is_float
    return select(select(${name}(a, b), b, is_nan_${T}(b)), a, is_nan_${T}(a));
#else
    return ${name}(a, b);
#endif
}
#endfor

#if not is_float
#set bits = T[1:]
fn div_${T}(a: ${T}, b: ${T}) -> ${T} {
#if T != "u64"
    if b == -1 {
        return -a;
    }
#endif
    return select(a / select(b, 1, b == 0), 0, b == 0);
}

fn rem_${T}(a: ${T}, b: ${T}) -> ${T} {
    return select(a - div_${T}(a, b) * b, 0, b == 0);
}

fn shiftleft_${T}(a: ${T}, b: ${T}) -> ${T} {
    return select(0, a << (u32(b) % ${bits}u), u${bits}(b) < ${bits});
}

fn shiftright_${T}(a: ${T}, b: ${T}) -> ${T} {
    return select(0, ${T}(u${bits}(a) >> (u32(b) % ${bits}u)), u${bits}(b) < ${bits});
}

fn pow_${T}(a: ${T}, b: ${T}) -> ${T} {
    var power = ${T}(1);
    var base = a;
    for (var rest = u${bits}(b); rest != 0; rest >>= 1u) {
        power *= select(1, base, (rest & 1) != 0);
        base *= base;
    }
    return select(power, 0, b < 0 && abs(a) != 1);
}
#endif
#endfor

// A GPU's quotient may be two units off, which would move values that quantisation rounds at a tie.
fn div_f32(a: f32, b: f32) -> f32 {
    let q = exact_div_f32(a, b);
// A software driver divides exactly, and its multiply-add may round twice. Rounding to f16 hides the two units.
#if not is_software and ends_in_f16 is not defined
    let refined = fma(fma(-q, b, a), 1.0 / b, q);
    return select(q, refined, is_finite(refined) && q != 0.0);
#else
    return q;
#endif
}

// Long division by exact steps, which keeps all digits however large the quotient is.
fn rem_f32(a: f32, b: f32) -> f32 {
    if !is_finite(a) || is_nan_f32(b) || b == 0.0 {
        return from_bits(0x7fc00000u);
    }
    var rest = abs(a);
    if rest >= abs(b) {
        for (var shift = frexp(rest).exp - frexp(b).exp; shift >= 0; shift--) {
            let part = ldexp(ldexp(abs(b), shift >> 1u), shift - (shift >> 1u));
            rest = select(rest, rest - part, rest >= part);
        }
    }
    return with_sign_of(rest, a);
}

fn pow_f32(a: f32, b: f32) -> f32 {
    let is_whole = floor(b) == b;
    let magnitude = select(exp(b * log_f32(abs(a))), 1.0, (b == 0.0 && !is_nan_f32(b)) || (abs(a) == 1.0 && !is_nan_f32(a)));
    let signed = select(magnitude, with_sign_of(magnitude, a), is_whole && floor(0.5 * b) != 0.5 * b);
    return select(signed, from_bits(0x7fc00000u), a < 0.0 && is_finite(a) && !is_whole);
}

// log(1 + x) by the series of 2 atanh(x / (2 + x)), for 1 + x within a factor of 1.5 of 1.
fn log_near_one(x: f32) -> f32 {
    let s = x / (2.0 + x);
    let z = s * s;
    return 2.0 * s * (1.0 + z * (1.0 / 3.0 + z * (0.2 + z * (1.0 / 7.0 + z / 9.0))));
}

fn log_f32(x: f32) -> f32 {
    return select(log(x), log_near_one(x - 1.0), abs(x - 1.0) < 0.3);
}

fn log_one_plus(x: f32) -> f32 {
    return select(log(1.0 + x), log_near_one(x), abs(x) < 0.3);
}

fn sigmoid_f32(x: f32) -> f32 {
    return select(1.0 / (1.0 + exp(-x)), x, is_nan_f32(x));
}

fn tanh_f32(x: f32) -> f32 {
    let z = x * x;
    let near = x * (1.0 + z * (-1.0 / 3.0 + z * (2.0 / 15.0 + z * (-17.0 / 315.0 + z * (62.0 / 2835.0)))));
    let far = with_sign_of(1.0 - 2.0 / (exp(2.0 * min(abs(x), 20.0)) + 1.0), x);
    return select(far, near, abs(x) < 0.25 || is_nan_f32(x));
}

// The Taylor series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun.
fn erf_f32(x: f32) -> f32 {
    let z = x * x;
    let near = 1.1283791671 * x * (1.0 + z * (-1.0 / 3.0 + z * (0.1 - z / 42.0)));
    let t = 1.0 / (1.0 + 0.3275911 * abs(x));
    let tail = t * (0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429))));
    let far = with_sign_of(1.0 - tail * exp(-z), x);
#if ends_in_f16 is defined
    // Its error near 0 is about the spacing of f16 there.
    return far;
#else
    return select(far, near, abs(x) < 0.25 || is_nan_f32(x));
#endif
}

fn sinh_f32(x: f32) -> f32 {
    let z = x * x;
    let half = exp(abs(x) - 0.69314718056);
    return select(with_sign_of(half - 0.25 / half, x), x * (1.0 + z * (1.0 / 6.0 + z * (1.0 / 120.0 + z / 5040.0))), z < 0.25);
}

fn cosh_f32(x: f32) -> f32 {
    let half = exp(abs(x) - 0.69314718056);
    return half + 0.25 / half;
}

fn asinh_f32(x: f32) -> f32 {
    let a = abs(x);
    return with_sign_of(select(log_one_plus(a + a * a / (1.0 + sqrt(1.0 + a * a))), log(a) + 0.69314718056, a > 1e6), x);
}

fn acosh_f32(x: f32) -> f32 {
    let d = x - 1.0;
    let value = select(log_one_plus(d + sqrt(d * (x + 1.0))), log(x) + 0.69314718056, x > 1e6);
    return select(value, from_bits(0x7fc00000u), x < 1.0);
}

fn atanh_f32(x: f32) -> f32 {
    return 0.5 * (log_one_plus(x) - log_one_plus(-x));
}

// The sine and the cosine. The angle is reduced in integers: its mantissa times the 64 bits of 1 / (2 pi) that
// matter at its exponent gives the fraction of a turn, which no compiler can rearrange.
fn sine_and_cosine(x: f32) -> vec2<f32> {
    var r = abs(x);
    var quadrant = 0u;
    if r > 0.785 {
        let bits = bitcast<u32>(r);
        let mantissa = (bits & 0x7fffffu) | 0x800000u;
        let first = (bits >> 23u) - 118u;
        let high = turn_bits(first);
        let low = turn_bits(first + 32u);
        let turn = mantissa * high + (mantissa >> 16u) * (low >> 16u)
            + ((((mantissa >> 16u) * (low & 0xffffu) >> 1u) + ((mantissa & 0xffffu) * (low >> 16u) >> 1u)) >> 15u);
        quadrant = (turn + 0x20000000u) >> 30u;
        r = f32(i32(turn - (quadrant << 30u))) * (HALF_PI / 1073741824.0);
    }
    let z = r * r;
    let s = r * (1.0 + z * (-1.0 / 6.0 + z * (1.0 / 120.0 + z * (-1.0 / 5040.0 + z / 362880.0))));
    let c = 1.0 + z * (-0.5 + z * (1.0 / 24.0 + z * (-1.0 / 720.0 + z / 40320.0)));
    let turned = select(vec2(s, c), vec2(c, -s), (quadrant & 1u) != 0u) * select(1.0, -1.0, (quadrant & 2u) != 0u);
    return select(vec2(from_bits(0x7fc00000u)), vec2(with_sign_of(turned.x, x), turned.y), is_finite(x));
}

// 32 bits of 1 / (2 pi), from `first` bits after a point that has 32 zeros before the number's own.
fn turn_bits(first: u32) -> u32 {
    let word = first >> 5u;
    let shift = first & 31u;
    return (turn_word(word) << shift) | ((turn_word(word + 1u) >> 1u) >> (31u - shift));
}

fn turn_word(index: u32) -> u32 {
    switch index {
        case 0u: { return 0u; }
        case 1u: { return 0x28be60dbu; }
        case 2u: { return 0x9391054au; }
        case 3u: { return 0x7f09d5f4u; }
        case 4u: { return 0x7d4d3770u; }
        case 5u: { return 0x36d8a566u; }
        default: { return 0x4f10e410u; }
    }
}

fn sin_f32(x: f32) -> f32 {
    return sine_and_cosine(x).x;
}

fn cos_f32(x: f32) -> f32 {
    return sine_and_cosine(x).y;
}

fn tan_f32(x: f32) -> f32 {
    let both = sine_and_cosine(x);
    return both.x / both.y;
}

// The angle of the point (x, y) in the first quadrant. Halving it twice makes the Taylor series short.
fn angle_of(y: f32, x: f32) -> f32 {
    var t = select(y / x, x / y, y > x);
    t /= 1.0 + sqrt(1.0 + t * t);
    t /= 1.0 + sqrt(1.0 + t * t);
    let z = t * t;
    let angle = 4.0 * t * (1.0 + z * (-1.0 / 3.0 + z * (0.2 + z * (-1.0 / 7.0 + z / 9.0))));
    return select(angle, HALF_PI - angle, y > x);
}

fn atan_f32(x: f32) -> f32 {
    return with_sign_of(angle_of(abs(x), 1.0), x);
}

fn asin_f32(x: f32) -> f32 {
    return with_sign_of(angle_of(abs(x), sqrt((1.0 - x) * (1.0 + x))), x);
}

fn acos_f32(x: f32) -> f32 {
    return 2.0 * angle_of(sqrt(1.0 - x), sqrt(1.0 + x));
}

// The nearest value of a narrower float format, with ties to even, worked on the bits.
fn round_to_format(x: f32, mantissa_bits: i32, min_exponent: i32, max_bits: u32, overflow_bits: u32) -> f32 {
    let magnitude = bitcast<u32>(x) & 0x7fffffffu;
    let exponent = max(i32(magnitude >> 23u), 1) - 127;
    let dropped = u32(min(23 - mantissa_bits + max(min_exponent - exponent, 0), 25));
    let base = u32(exponent + 126) << 23u;
    let significand = magnitude - base;
    let kept = (significand + (1u << (dropped - 1u)) - 1u + ((significand >> dropped) & 1u)) >> dropped;
    let rounded = select(base + (kept << dropped), 0u, kept == 0u);
    return select(with_sign_of(from_bits(select(rounded, overflow_bits, rounded > max_bits)), x), x, is_nan_f32(x));
}

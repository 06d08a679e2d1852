// Quantised weights, as `codes.rs` packs them.

#set scale_words = 1 if has_narrow_scales else 2
#set pitch = scale_words + (2 if has_zeros else 0)

fn four_floats(at: i32) -> vec4<f32> {
    return bitcast<vec4<f32>>(vec4(scales[at], scales[at + 1]));
}

// Columns `4 * quad` and the next three, at the four depths from `k`, a multiple of four. Their codes start at `first`.
fn code_square(first: i32, quad: i32, k: i32) -> array<vec4<f32>, 4> {
    let codes = right[first + (k >> 2u) * ${panel // 4}];
    let at = ${pitch} * (quotient(k, ${block}) * ${(n + 3) // 4} + quad);
#if has_narrow_scales
    let scale = bitcast<vec4<f32>>((scales[at].xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u));
#else
    let scale = four_floats(at);
#endif
    let zero = ${"four_floats(at + " ~ scale_words ~ ")" if has_zeros else "vec4(" ~ 2 ** (bits - 1) ~ ".0)"};
    let shifts = vec4(0u, 1u, 2u, 3u) * ${bits}u;
#for step in range(4)
    let fields${step} = (vec4(codes[${step * bits // 8}]) >> (shifts + ${4 * step * bits % 32}u)) & vec4(${2 ** bits - 1}u);
#endfor
    return array(
#for step in range(4)
        (vec4<f32>(fields${step}) - zero) * scale,
#endfor
    );
}

fn one_of_four(square: array<vec4<f32>, 4>, index: i32) -> vec4<f32> {
    let is_odd = (index & 1) == 1;
    return select(select(square[0], square[1], is_odd), select(square[2], square[3], is_odd), (index & 2) == 2);
}

// Quantised weights, as `codes.rs` packs them.

#include "scales"

// Columns `4 * quad` and the next three, at the four depths from `k`, a multiple of four. Their codes start at `first`.
fn code_square(first: i32, quad: i32, k: i32) -> array<vec4<f32>, 4> {
    let codes = right[first + (k >> 2u) * ${panel // 4}];
    let scaling = load_scaling(quad, k);
    let scale = scale_of(scaling);
    let zero = zero_of(scaling);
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

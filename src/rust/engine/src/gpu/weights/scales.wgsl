// The scales and zeros of quantised weights, as `codes.rs` packs them.

#set scale_words = 2 if scale_type == "F32" else 1
#set scaling_words = scale_words + (2 if has_zeros else 0)

// Those of four columns in one block of the depth, as they are loaded.
alias Scaling = array<vec2<u32>, ${scaling_words}>;

fn load_scaling(quad: i32, k: i32) -> Scaling {
    let at = ${scaling_words} * (quotient(k, ${block}) * ${(n + 3) // 4} + quad);
    return Scaling(
#for word in range(scaling_words)
        scales[at + ${word}],
#endfor
    );
}

fn scale_of(scaling: Scaling) -> vec4<f32> {
#if scale_type == "F32"
    return bitcast<vec4<f32>>(vec4(scaling[0], scaling[1]));
#else
    let bits = (scaling[0].xxyy << vec4(16u, 0u, 16u, 0u)) & vec4(0xffff0000u);
#if scale_type == "BF16"
    return bitcast<vec4<f32>>(bits);
#else
    // A device may flush the subnormals of f16. With the least exponent in place of none, each is 2^-14 too large.
    let is_subnormal = (bits & vec4(0x7c000000u)) == vec4(0u);
    let excess = select(vec4(0.0), bitcast<vec4<f32>>((bits & vec4(0x80000000u)) | vec4(0x38800000u)), is_subnormal);
    let normal = select(bits, bits | vec4(0x04000000u), is_subnormal);
    return vec4(
#for i in range(4)
        unpack2x16float(normal[${i}]).y,
#endfor
    ) - excess;
#endif
#endif
}

fn zero_of(scaling: Scaling) -> vec4<f32> {
#if has_zeros
    return bitcast<vec4<f32>>(vec4(scaling[${scale_words}], scaling[${scale_words + 1}]));
#else
    return vec4(${2 ** (bits - 1)}.0);
#endif
}

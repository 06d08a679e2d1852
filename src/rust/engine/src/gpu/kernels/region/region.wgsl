// What the kernels of region-restricted convolution share: loads of four neighbouring filters' operands, and the
// store of their sums. Filters past the last repeat it.

#include "bindings"
#if not is_split
#include "epilogue"
#endif

fn filters_of(quad: i32) -> vec4<i32> {
    return min(vec4(4 * quad) + vec4(0, 1, 2, 3), vec4(p.filters - 1));
}

// `channels` are added to the offset `at`.
#for name, as_vectors in [("data", data_as_vectors), ("weights", weights_as_vectors)]
fn load_${name}(at: i32, channels: vec4<i32>) -> vec4<f32> {
#if as_vectors
    return read_${name}((at + channels.x) >> 2u);
#else
    return vec4(read_${name}(at + channels.x), read_${name}(at + channels.y), read_${name}(at + channels.z), read_${name}(at + channels.w));
#endif
}
#endfor

// Where a row of each operand starts. The weights' rows are lines of taps.
fn data_row(image: i32, row: i32, depth: i32) -> i32 {
    return p.data_base + image * p.data_stride0 + row * p.data_stride1 + depth * p.data_stride4;
}

fn weights_row(line: i32, depth: i32) -> i32 {
    return p.weights_base + line * p.weights_stride0 + depth * p.weights_stride3;
}

#if is_masked
// The labels are the same all along the depth, or for a filter's gradient all along the batch.
#set axis, index = (3, "depth") if of_filter else (0, "image")
#for name in ["data_labels", "own_labels"]
fn ${name}_row(image: i32, row: i32, depth: i32) -> i32 {
    return p.${name}_base + ${index} * p.${name}_stride${axis} + row * p.${name}_stride1;
}
#endfor
#endif

fn store(part: i32, pixel: i32, quad: i32, sums: vec4<f32>) {
#if is_split
    partial[((p.first_part + part) * p.pixels + pixel) * ((p.filters + 3) >> 2u) + quad] = sums;
#elif width == 4
    finish(locate(pixel), 4 * quad, sums);
#else
    let places = locate(pixel);
    for (var i = 0; i < min(4, p.filters - 4 * quad); i++) {
        finish(places, 4 * quad + i, sums[i]);
    }
#endif
}

// Winograd's input transform.
// An invocation reads one channel of a 6x6 patch,
// and writes its values at the 36 points.

#include "winograd"

fn forward(d: array<f32, 6>) -> array<f32, 6> {
    let even_a = d[4] - B * B * d[2];
    let odd_a = d[3] - B * B * d[1];
    let even_b = d[4] - A * A * d[2];
    let odd_b = d[3] - A * A * d[1];
    let first = d[4] + A * A * B * B * d[0] - (A * A + B * B) * d[2];
    let last = d[5] + A * A * B * B * d[1] - (A * A + B * B) * d[3];
    return array(first, even_a + A * odd_a, even_a - A * odd_a, even_b + B * odd_b, even_b - B * odd_b, last);
}

// The bits of magnitudes have the order of their values, with NaN last.
fn peak_bits(d: array<f32, 6>) -> u32 {
    let a = bitcast<vec3<u32>>(vec3(d[0], d[1], d[2])) & vec3(0x7fffffffu);
    let b = bitcast<vec3<u32>>(vec3(d[3], d[4], d[5])) & vec3(0x7fffffffu);
    let both = max(a, b);
    return max(both.x, max(both.y, both.z));
}

// As `plan/winograd.rs` defines it. The search ends as soon as each central pixel has shown a channel that is
// large enough, which in ordinary data is among the first few.
fn is_outlier(peak: u32, group_start: i32, top: i32, side: i32) -> bool {
    let rows = clamp(top + vec2(2, 3), vec2(0), vec2(p.input0 - 1)) * p.pixel_stride0;
    let columns = clamp(side + vec2(2, 3), vec2(0), vec2(p.input1 - 1)) * p.pixel_stride1;
    let least = vec4(bitcast<f32>(peak) / ${greatest_ratio});
    var is_small = vec4(peak > bitcast<u32>(f32(${ordinary})));
    for (var channel = 0; channel < ${channels} && any(is_small); channel++) {
        let at = group_start + channel + rows.xxyy + columns.xyxy;
        is_small &= abs(vec4(read_left(at.x), read_left(at.y), read_left(at.z), read_left(at.w))) < least;
    }
    return peak > ${greatest_bits}u || any(is_small);
}

fn transform(image: i32, y: i32, x: i32, channel: i32, first: i32, pitch: i32) {
    let start = p.left_base + image * p.image_stride + channel;
    var peak = 0u;
#for i in range(6)
    let pixels${i} = array(
#for j in range(6)
        pixel(start, y - p.before0 + ${i}, x - p.before1 + ${j}),
#endfor
    );
    let line${i} = forward(pixels${i});
    peak = max(peak, peak_bits(pixels${i}));
#endfor
#for j in range(6)
    let values${j} = forward(array(
#for i in range(6)
        line${i}[${j}],
#endfor
    ));
#for i in range(6)
    matrices[first + ${6 * i + j} * pitch] = values${j}[${i}];
#endfor
#endfor
    if is_outlier(peak, start - channel % ${channels}, y - p.before0, x - p.before1) {
        matrices[first + CENTRAL_POINT * pitch] = bitcast<f32>(peak | 0x7fc00000u);
    }
}

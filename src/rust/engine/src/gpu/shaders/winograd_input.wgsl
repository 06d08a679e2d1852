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

fn pixel(start: i32, y: i32, x: i32) -> f32 {
    let is_inside = u32(y) < u32(p.input0) && u32(x) < u32(p.input1);
    return select(0.0, left[select(0, start + y * p.pixel_stride0 + x * p.pixel_stride1, is_inside)], is_inside);
}

fn transform(image: i32, y: i32, x: i32, channel: i32, first: i32, pitch: i32) {
    let start = p.left_base + image * p.image_stride + channel;
#for i in range(6)
    let line${i} = forward(array({% for j in range(6) %}pixel(start, y - p.before0 + ${i}, x - p.before1 + ${j}), {% endfor %}));
#endfor
#for j in range(6)
    let values${j} = forward(array({% for i in range(6) %}line${i}[${j}], {% endfor %}));
#for i in range(6)
    matrices[first + ${6 * i + j} * pitch] = values${j}[${i}];
#endfor
#endfor
}

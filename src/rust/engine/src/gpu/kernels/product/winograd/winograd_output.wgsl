// Winograd's output transform.
// An invocation reads one filter's sums at the 36 points,
// and finishes the 4x4 pixels of a tile. For a tile with an outlier, it convolves the input directly.

#include "winograd"
#include "epilogue"

fn backward(m: array<f32, 6>) -> vec4<f32> {
    let even = vec2(m[1] + m[2], m[3] + m[4]);
    let odd = vec2(m[1] - m[2], m[3] - m[4]);
    return vec4(m[0] + even.x + even.y, dot(odd, vec2(A, B)), dot(even, vec2(A * A, B * B)), m[5] + dot(odd, vec2(A * A * A, B * B * B)));
}

// The four columns of a tile.
alias Sums = array<vec4<f32>, 4>;

fn convolve(image: i32, top: i32, side: i32, output: i32) -> Sums {
    let own_group = quotient(output, ${per_group});
    let start = p.left_base + image * p.image_stride + own_group * ${channels};
    let filter_start = ${filter_base} + own_group * ${filter_strides[0]} + (output - own_group * ${per_group}) * ${filter_strides[4]};
    var sums = Sums();
    for (var index = 0; index < ${9 * channels}; index++) {
        let channel = quotient(index, 9);
        let down = quotient(index, 3) - 3 * channel;
        let across = index - 9 * channel - 3 * down;
        let weight = read_filters(filter_start + down * ${filter_strides[1]} + across * ${filter_strides[2]} + channel * ${filter_strides[3]});
#for j in range(4)
        sums[${j}] += weight * vec4(
#for i in range(4)
            pixel(start + channel, top + down + ${i}, side + across + ${j}),
#endfor
        );
#endfor
    }
    return sums;
}

fn transform(image: i32, y: i32, x: i32, channel: i32, first: i32, pitch: i32) {
#for i in range(6)
    let line${i} = backward(array(
#for j in range(6)
        matrices[first + ${6 * i + j} * pitch],
#endfor
    ));
#endfor
    var sums: Sums;
#for j in range(4)
    sums[${j}] = backward(array(
#for i in range(6)
        line${i}[${j}],
#endfor
    ));
#endfor
    if !is_finite(matrices[first + CENTRAL_POINT * pitch]) {
        sums = convolve(image, y - p.before0, x - p.before1, channel);
    }
#for j in range(4)
#for i in range(4)
    if y + ${i} < p.output0 && x + ${j} < p.output1 {
        finish(locate((image * p.output0 + y + ${i}) * p.output1 + x + ${j}), channel, sums[${j}][${i}]);
    }
#endfor
#endfor
}

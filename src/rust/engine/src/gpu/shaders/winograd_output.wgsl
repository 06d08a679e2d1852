// Winograd's output transform.
// An invocation reads one filter's sums at the 36 points,
// and finishes the 4x4 pixels of a tile.

#include "winograd"
#include "epilogue"

fn backward(m: array<f32, 6>) -> vec4<f32> {
    let even = vec2(m[1] + m[2], m[3] + m[4]);
    let odd = vec2(m[1] - m[2], m[3] - m[4]);
    return vec4(m[0] + even.x + even.y, dot(odd, vec2(A, B)), dot(even, vec2(A * A, B * B)), m[5] + dot(odd, vec2(A * A * A, B * B * B)));
}

fn transform(image: i32, y: i32, x: i32, channel: i32, first: i32, pitch: i32) {
#for i in range(6)
    let line${i} = backward(array({% for j in range(6) %}matrices[first + ${6 * i + j} * pitch], {% endfor %}));
#endfor
#for j in range(4)
    let values${j} = backward(array({% for i in range(6) %}line${i}[${j}], {% endfor %}));
#for i in range(4)
    if y + ${i} < p.height && x + ${j} < p.line {
        finish(locate((image * p.height + y + ${i}) * p.line + x + ${j}), channel, values${j}[${i}]);
    }
#endfor
#endfor
}

// Depthwise convolution of images.
// An invocation takes four neighbouring channels of `run` neighbouring pixels of one line.
// It loads each input of a line once, for all the windows that hold it.

#include "bindings"
#include "epilogue"
#set lines, points = window
#set reach = (run - 1) * points.stride + (points.taps - 1) * points.dilation + 1

@compute @workgroup_size(128)
fn main(id: Invocation) {
    let position = group_index(id) * 128 + i32(id.thread);
    let runs = quotient(p.output1 + ${run - 1}, ${run});
    let own = quotient(position, ${quads});
    let line = quotient(own, runs);
    if line * p.output1 >= p.rows {
        return;
    }
    let quad = position - own * ${quads};
    let x = (own - line * runs) * ${run};
    let image = quotient(line, p.output0);
    let top = (line - image * p.output0) * ${lines.stride} - p.before0;
    let first = x * ${points.stride} - p.before1;
#for i in range(run)
    var sum${i} = vec4(0.0);
#endfor

    for (var tap = 0; tap < ${lines.taps}; tap++) {
        let y = top + tap * ${lines.dilation};
        let start = p.left_base + image * p.image_stride + y * p.pixel_stride0 + 4 * quad;
        // The loads are made even for padding, from the first element, so that no branch holds them back.
#for at in range(reach)
        let is_inside${at} = u32(y) < u32(p.input0) && u32(first + ${at}) < u32(p.input1);
        let loaded${at} = read_left(select(0, start + (first + ${at}) * p.pixel_stride1, is_inside${at}) >> 2u);
        let x${at} = select(vec4(0.0), loaded${at}, is_inside${at});
#endfor
#for point in range(points.taps)
        let w${point} = weights[(tap * ${points.taps} + ${point}) * ${quads} + quad];
#for i in range(run)
        sum${i} += x${i * points.stride + point * points.dilation} * w${point};
#endfor
#endfor
    }

#for i in range(run)
    if x + ${i} < p.output1 {
        finish(locate(line * p.output1 + x + ${i}), 4 * quad, sum${i});
    }
#endfor
}

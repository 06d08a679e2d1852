// Region-restricted convolution with any groups, strides and dilation, and no shared memory.
// An invocation takes four filters of `run` neighbouring outputs, over one part of the lines of taps.
// A run is longer than 1 only where the next tap reads the next pixel, so that each tap loads one new pixel.

#include "region"

@compute @workgroup_size(64)
fn main(id: Invocation) {
    let position = group_index(id) * 64 + i32(id.thread);
    let runs = quotient(p.output1 + ${run - 1}, ${run});
    let quads = (p.filters + 3) >> 2u;
    let strip = quotient(position, runs);
    let plane = quotient(strip, p.output0);
    let whole = quotient(plane, quads);
    let part = quotient(whole, p.batch);
    if part >= p.parts {
        return;
    }
    let x = (position - strip * runs) * ${run};
    let y = strip - plane * p.output0;
    let quad = plane - whole * quads;
    let image = whole - part * p.batch;

    let filters = filters_of(quad) * p.weights_stride2;
    let groups = vec4<i32>(vec4<u32>(filters_of(quad)) / u32(p.group_filters)) * p.data_stride3;
    let first = x * p.stride1 - p.before1;
    let image_columns = p.image1;
    let spread = p.spread1;
    let dilation = p.dilation1;
    let data_step = p.data_stride2;
    let weight_step = p.weights_stride1;
#if is_masked
    let label_step = p.data_labels_stride2;
    let own_step = p.own_labels_stride2;
#endif
#if run > 1
    let first_tap = max(0, -first - ${run - 1});
    let end_tap = min(p.taps1, image_columns - first);
#else
    let first_tap = 0;
    let end_tap = p.taps1;
#endif
#for r in range(run)
    var sum${r} = vec4(0.0);
#if is_masked and not of_filter
    let own${r} = own_labels[own_labels_row(image, y, 0) + min(x + ${r}, p.output1 - 1) * own_step];
#endif
#endfor

    // The lines of all depths are numbered together.
    let end = min((part + 1) * p.part_len, p.depth * p.taps0);
    for (var index = part * p.part_len; index < end; index++) {
        let depth = quotient(index, p.taps0);
        let line = index - depth * p.taps0;
        let top = y * p.stride0 + line * p.dilation0 - p.before0;
        let row = quotient(max(top, 0), p.spread0);
        if row * p.spread0 != top || row >= p.image0 {
            continue;
        }
        let data_at = data_row(image, row, depth);
        let weights_at = weights_row(line, depth);
#if is_masked
        let labels_at = data_labels_row(image, row, depth);
        let own_at = own_labels_row(image, line, depth);
#endif
#for r in range(run)
        var pixel${r}: vec4<f32>;
        var inside${r}: bool;
        var label${r}: i32;
#endfor
        // The first turns only fill the run with pixels.
        for (var tap = first_tap - ${run - 1}; tap < end_tap; tap++) {
#for r in range(1, run)
            pixel${r - 1} = pixel${r};
            inside${r - 1} = inside${r};
            label${r - 1} = label${r};
#endfor
#set last = run - 1
            let reached = first + tap * dilation + ${last};
#if is_spread
            let column = quotient(max(reached, 0), spread);
            inside${last} = column * spread == reached && column < image_columns;
#else
            let column = reached;
            inside${last} = u32(column) < u32(image_columns);
#endif
            let safe = select(0, column, inside${last});
            pixel${last} = load_data(data_at + safe * data_step, groups);
#if is_masked
            label${last} = data_labels[labels_at + safe * label_step];
#endif
            if tap >= first_tap {
                let weight = load_weights(weights_at + tap * weight_step, filters);
#if is_masked and of_filter
                let own = own_labels[own_at + tap * own_step];
#endif
#for r in range(run)
                var counts${r} = inside${r};
#if is_masked
                counts${r} &= label${r} == own${"" if of_filter else r};
#endif
                sum${r} = select(sum${r}, sum${r} + pixel${r} * weight, counts${r});
#endfor
            }
        }
    }

    for (var r = 0; r < min(${run}, p.output1 - x); r++) {
        store(part, (image * p.output0 + y) * p.output1 + x + r, quad, sum0);
#for r in range(1, run)
        sum${r - 1} = sum${r};
#endfor
    }
}

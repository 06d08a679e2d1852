// Depthwise convolution with a large filter, masked or not, through shared memory, `lines` lines of taps a round.
// An invocation takes four channels of `run` neighbouring outputs, so one comparison of labels serves four products.
// A workgroup has `rows x runs` of them in each slice. Slices take other channels, or for a filter's gradient other lines.

#include "region"
#set threads = rows * runs * slices
#set planes = 1 if of_filter else slices
#set columns = runs * run
#set reach = run + taps - 1

// Odd pitches keep the rows of a subgroup in different banks.
const PITCH = ${pitch};
const PLANE = ${held_rows * pitch};
const LINE_PITCH = ${line_pitch};
const LINES_PLANE = ${lines * line_pitch};
const SUMS_PITCH = ${sums_pitch};

// The sums take the place of the pixels at the end.
var<workgroup> held: array<vec4<f32>, ${held_len}>;
var<workgroup> factors: array<vec4<f32>, ${planes * lines * line_pitch}>;
#if is_masked
var<workgroup> held_labels: array<i32, PLANE>;
#if of_filter
var<workgroup> factor_labels: array<i32, LINES_PLANE>;
#endif
#endif

// The plane, row and column of an item of a box, in the order that has neighbours in memory side by side.
fn unravel(item: i32, box: vec3<u32>, planes_are_adjacent: bool) -> vec3<i32> {
    let i = u32(item);
    if planes_are_adjacent {
        return vec3<i32>(vec3(i % box.x, i / box.x / box.z, i / box.x % box.z));
    }
    return vec3<i32>(vec3(i / box.z / box.y, i / box.z % box.y, i % box.z));
}

// The workgroup shares the items of a box. Each invocation makes a few loads before it waits for any of them.
#macro stage(box_rows, box_columns, is_adjacent, fetch, keep)
#set items = planes * box_rows * box_columns
#set together = [4, (items + threads - 1) // threads] | min
        for (var item = thread; item < ${items}; item += ${together * threads}) {
#for i in range(together)
            let at${i} = unravel(min(item + ${i * threads}, ${items - 1}), vec3(${planes}, ${box_rows}, ${box_columns}), ${"true" if is_adjacent else "false"});
            let fetched${i} = ${fetch}(at${i}, first_quad, image, depth);
#endfor
#for i in range(together)
            if item + ${i * threads} < ${items} {
                ${keep}(at${i}, fetched${i});
            }
#endfor
        }
#endmacro

struct Fetched {
    values: vec4<f32>,
    label: i32,
}

// Of the pixels and of the taps that are in shared memory. What lies past an edge repeats it, and is never used.
var<private> held_corner: vec2<i32>;
var<private> taps_corner: vec2<i32>;

fn fetch_pixel(at: vec3<i32>, first_quad: i32, image: i32, depth: i32) -> Fetched {
    let place = min(held_corner + at.yz, vec2(p.image0, p.image1) - 1);
    let channels = filters_of(min(first_quad + at.x, (p.filters - 1) >> 2u)) * p.data_stride3;
    let values = load_data(data_row(image, place.x, depth) + place.y * p.data_stride2, channels);
    return Fetched(values, ${"data_labels[data_labels_row(image, place.x, depth) + place.y * p.data_labels_stride2]" if is_masked else 0});
}

fn keep_pixel(at: vec3<i32>, fetched: Fetched) {
    held[at.x * PLANE + at.y * PITCH + at.z] = fetched.values;
#if is_masked
    if at.x == 0 {
        held_labels[at.y * PITCH + at.z] = fetched.label;
    }
#endif
}

fn fetch_factor(at: vec3<i32>, first_quad: i32, image: i32, depth: i32) -> Fetched {
    let place = vec2(min(taps_corner.x + at.y, p.taps0 - 1), taps_corner.y + at.z);
    let channels = filters_of(min(first_quad + at.x, (p.filters - 1) >> 2u)) * p.weights_stride2;
    let values = load_weights(weights_row(place.x, depth) + place.y * p.weights_stride1, channels);
    return Fetched(values, ${"own_labels[own_labels_row(image, place.x, depth) + place.y * p.own_labels_stride2]" if is_masked and of_filter else 0});
}

fn keep_factor(at: vec3<i32>, fetched: Fetched) {
    factors[at.x * LINES_PLANE + at.y * LINE_PITCH + at.z] = fetched.values;
#if is_masked and of_filter
    factor_labels[at.y * LINE_PITCH + at.z] = fetched.label;
#endif
}

@compute @workgroup_size(${threads})
fn main(id: Invocation) {
    let thread = i32(id.thread);
    let group = group_index(id);
    let blocks = quotient(p.filters + ${4 * planes - 1}, ${4 * planes});
    let across = quotient(p.output1 + ${columns - 1}, ${columns});
    let down = quotient(p.output0 + ${rows - 1}, ${rows});
    let tile = quotient(group, blocks);
    let band = quotient(tile, across);
    let whole = quotient(band, down);
    if whole >= p.batch * p.parts {
        return;
    }
    let image = ${0 if of_filter else "whole"};
    let part = ${"whole" if of_filter else 0};
    let first_quad = (group - tile * blocks) * ${planes};
    let corner = vec2((band - whole * down) * ${rows}, (tile - band * across) * ${columns});

    // A subgroup's invocations lie down a column, so they skip the same padding on either side.
    let y = i32(id.thread % ${rows});
    let slice = i32(id.thread / ${rows} % ${slices});
    let x = i32(id.thread / ${rows * slices}) * ${run};
    let plane = ${0 if of_filter else "slice"};
#for r in range(run)
    var sum${r} = vec4(0.0);
#if is_masked and not of_filter
    let own${r} = own_labels[own_labels_row(image, min(corner.x + y, p.output0 - 1), 0) + min(corner.y + x + ${r}, p.output1 - 1) * p.own_labels_stride2];
#endif
#endfor

    // The rounds go through the lines, then the strips of `taps` columns, then the depth.
    let bands = quotient(p.taps0 + ${lines - 1}, ${lines});
    let first_round = part * p.part_len;
    for (var round = first_round; round < min(first_round + p.part_len, p.depth * p.strips * bands); round++) {
        let strip = quotient(round, bands);
        let depth = quotient(strip, p.strips);
        taps_corner = vec2((round - strip * bands) * ${lines}, p.first_tap + (strip - depth * p.strips) * ${taps});
        let origin = corner + taps_corner - vec2(p.before0, p.before1);
        held_corner = max(vec2(${0 if holds_all_rows else "origin.x"}, origin.y), vec2(0));
        workgroupBarrier();
        if ${"round == first_round || taps_corner.x == 0" if holds_all_rows else "true"} {
${stage(held_rows, held_columns, data_is_adjacent, "fetch_pixel", "keep_pixel")}
        }
${stage(lines, taps, weights_are_adjacent, "fetch_factor", "keep_factor")}
        workgroupBarrier();

        let first = origin.y + x;
        let end = min(${lines}, p.taps0 - taps_corner.x);
        for (var line = ${"slice" if of_filter else 0}; line < end; line += ${slices if of_filter else 1}) {
            let row = origin.x + y + line;
            if u32(row) < u32(p.image0) {
                let label_at = (row - held_corner.x) * PITCH + first - held_corner.y;
                let pixel_at = plane * PLANE + label_at;
                let factor_at = plane * LINES_PLANE + line * LINE_PITCH;
                // Each `chunk` of columns is wholly inside the image or wholly outside, so padding meets no weight.
#for start in range(-lead, reach, chunk)
#for tap in range(start, start + chunk) if tap >= 0 and tap < taps
                let factor${tap} = factors[factor_at + ${tap}];
#if is_masked and of_filter
                let own${tap} = factor_labels[factor_at + ${tap}];
#endif
#endfor
                if u32(first + ${start}) < u32(p.image1) {
#for at in range(start, start + chunk) if at >= 0 and at < reach
                    let pixel${at} = held[pixel_at + ${at}];
#if is_masked
                    let label${at} = held_labels[label_at + ${at}];
#endif
#endfor
#for at in range(start, start + chunk)
#for r in range(run) if at >= r and at - r < taps
#if is_masked
                    if label${at} == own${at - r if of_filter else r} {
                        sum${r} = fma(pixel${at}, factor${at - r}, sum${r});
                    }
#else
                    sum${r} = fma(pixel${at}, factor${at - r}, sum${r});
#endif
#endfor
#endfor
                }
#endfor
            }
        }
    }

    // Through shared memory, neighbouring invocations store neighbouring results.
    workgroupBarrier();
#for r in range(run)
    held[(slice * ${rows} + y) * SUMS_PITCH + x + ${r}] = sum${r};
#endfor
    workgroupBarrier();
    for (var item = thread; item < ${planes * rows * columns}; item += ${threads}) {
        let at = unravel(item, vec3(${planes}, ${rows}, ${columns}), ${"true" if output_is_adjacent else "false"});
        var sums = held[(at.x * ${rows} + at.y) * SUMS_PITCH + at.z];
#for other in range(1, slices // planes)
        sums += held[(${other * rows} + at.y) * SUMS_PITCH + at.z];
#endfor
        let place = corner + at.yz;
        if place.x < p.output0 && place.y < p.output1 && 4 * (first_quad + at.x) < p.filters {
            store(part, (image * p.output0 + place.x) * p.output1 + place.y, first_quad + at.x, sums);
        }
    }
}

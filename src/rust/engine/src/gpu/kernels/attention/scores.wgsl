// What the attention kernels share: loads of four features of a query, key or value, and the formula of a score.
// Queries and keys past the end repeat the last ones. `LOWEST` starts each running maximum, so that a masked
// score of minus infinity never meets another.

#include "bindings"
#if is_split
#include "math"
#else
#include "attended"
#endif

const LOWEST = -3.4028234663852886e38;

// The first key that any of `count` queries from `first` sees, and the end of those keys.
fn span_of(batch: i32, first: i32, count: i32) -> vec2<i32> {
#if has_spans
    let start = clamp(starts[starts_rows(batch * p.m + min(first, p.m - 1))], 0, p.keys);
    let end = ends[ends_rows(batch * p.m + min(first + count, p.m) - 1)];
    return vec2(start, clamp(end, start, p.keys));
#else
    return vec2(0, p.keys);
#endif
}

#for side in sides
fn ${side.name}_row(start: i32, token: i32) -> i32 {
    return start + min(token, ${"p.m" if loop.first else "p.keys"} - 1) * p.${side.name}_token;
}

fn load_${side.name}(start: i32, token: i32, quad: i32) -> vec4<f32> {
    let first = ${side.name}_row(start, token);
#if side.as_vectors
    return read_${side.name}((first >> 2u) + quad);
#else
    let at = first + (4 * quad + vec4(0, 1, 2, 3)) * p.${side.name}_step;
    return vec4(read_${side.name}(at.x), read_${side.name}(at.y), read_${side.name}(at.z), read_${side.name}(at.w));
#endif
}
#endfor

// Where a query's row starts in each operand of the score's formula.
struct Marks {
    none: i32,
#for mask in masks
    ${mask.name}: i32,
#endfor
}

fn marks_of(batch: i32, query: i32) -> Marks {
    var marks: Marks;
#for mask in masks
    marks.${mask.name} = ${mask.name}_rows(batch * p.m + min(query, p.m - 1));
#endfor
    return marks;
}

fn score(result: f32, marks: Marks, key: i32) -> f32 {
#for mask in masks
    let ${mask.name} = read_${mask.name}_data(marks.${mask.name} + min(key, p.keys - 1) * p.${mask.name}_step);
#endfor
#for statement in score
    ${statement}
#endfor
}

fn four_scores(results: vec4<f32>, marks: Marks, keys: vec4<i32>) -> vec4<f32> {
    return vec4(
#for i in range(4)
        score(results[${i}], marks, keys[${i}]),
#endfor
    );
}

// Four sums of a query over one part of its keys. Unless that is all of them, `attention_merge` goes on from here.
fn finish_part(row: i32, split: i32, quad: i32, sums: vec4<f32>, top: f32, total: f32) {
#if is_split
    let part = (row * p.splits + split) * ${quads + 1};
    partial[part + quad] = sums;
    if quad == 0 {
        partial[part + ${quads}] = vec4(top, total, 0.0, 0.0);
    }
#else
    finish_query(row, quad, sums, total);
#endif
}

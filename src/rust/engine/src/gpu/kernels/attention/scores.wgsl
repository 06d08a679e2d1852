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
fn load_${side.name}(start: i32, token: i32, quad: i32) -> vec4<f32> {
    let first = start + min(token, ${"p.m" if loop.first else "p.keys"} - 1) * p.${side.name}_token;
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
    return Marks(0{% for mask in masks %}, ${mask.name}_rows(batch * p.m + min(query, p.m - 1)){% endfor %});
}

fn score(result: f32, marks: Marks, key: i32) -> f32 {
#for mask in masks
    let ${mask.name} = read_${mask.name}_data(marks.${mask.name} + min(key, p.keys - 1) * p.${mask.name}_step);
#endfor
#for statement in score
    ${statement}
#endfor
}

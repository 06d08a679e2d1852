// What the attention kernels share: loads of four features of a query, key or value, and the formula of a score.
// Queries and keys past the end repeat the last ones. `LOWEST` starts each running maximum, so that a masked
// score of minus infinity never meets another.

#include "bindings"
#include "epilogue"

const LOWEST = -3.4028234663852886e38;

#for side in sides
fn load_${side.name}(start: i32, token: i32, quad: i32) -> vec4<f32> {
    let first = start + min(token, ${"p.m" if loop.first else "p.keys"} - 1) * p.${side.name}_token;
#if side.as_vectors
    return ${side.name}[(first >> 2u) + quad];
#else
    let at = first + (4 * quad + vec4(0, 1, 2, 3)) * p.${side.name}_step;
    return vec4(${side.name}[at.x], ${side.name}[at.y], ${side.name}[at.z], ${side.name}[at.w]);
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
    let ${mask.name} = ${mask.name}_data[marks.${mask.name} + min(key, p.keys - 1) * p.${mask.name}_step];
#endfor
#for statement in score
    ${statement}
#endfor
}

fn finish_query(row: i32, quad: i32, sums: vec4<f32>, total: f32) {
    let has_weights = total > 0.0 && !is_nan_f32(total);
    finish(locate(row), 4 * quad, select(vec4(from_bits(${"0u" if zeroes_nan else "0x7fc00000u"})), sums / total, has_weights));
}

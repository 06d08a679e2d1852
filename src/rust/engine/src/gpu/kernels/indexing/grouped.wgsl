// Multiplies each row by the matrix that it picked.
// An invocation walks the whole depth for one column, or for four where the weights are codes.
// Nothing is shared, and no matrix is read unless a row picked it.

#include "bindings"
#include "epilogue"
#include "each"
#if is_quantized
#include "codes"
#endif

fn element(places: Places, row: i32, column: i32) {
    let start = places.v0 + clamp(v1[places.v1], 0, p.last_group) * p.group_stride;
#if is_quantized
    let entry = quotient(p.table_start + start, ${k}) + column;
    let first = quotient(entry, ${panel}) * ${((k + 3) // 4 - 1) * (panel // 4)} + (entry >> 2u);
    var sums = vec4(0.0);
    for (var at = 0; at < ${depth}; at += 4) {
        let square = code_square(first, entry >> 2u, at);
#for step in range(4)
        sums += square[${step}] * read_v2(places.v2 + at + ${step});
#endfor
    }
    finish(places, column, ${"sums" if width == 4 else "sums[entry & 3]"});
#else
    var sum = Results();
    for (var at = 0; at < ${depth}; at++) {
        sum += load_v0(start + at * p.depth_stride, column) * read_v2(places.v2 + at);
    }
    finish(places, column, sum);
#endif
}

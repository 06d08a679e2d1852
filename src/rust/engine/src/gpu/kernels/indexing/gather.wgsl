// Reads by index.
// An invocation takes four columns where they share their indices, and else one.
// Only a part of the data may be bound, and elements from the other parts are left to other dispatches.

#include "bindings"
#include "epilogue"
#include "indexing"
#include "each"

#if is_quantized
#include "codes"

fn element(places: Places, row: i32, column: i32) {
    let position = p.table_start + places.v0 + indexed(places, column) + column * ${views[0].column_stride};
    let entry = quotient(position, ${k});
    let depth = position - entry * ${k};
    let first = quotient(entry, ${panel}) * ${((k + 3) // 4 - 1) * (panel // 4)} + (entry >> 2u);
    let weights = one_of_four(code_square(first, entry >> 2u, depth & -4), depth);
    finish(places, column, weights[entry & 3]);
}
#else
fn element(places: Places, row: i32, column: i32) {
    let start = places.v0 + indexed(places, column) - p.part_start;
    if u32(start + column * ${views[0].column_stride}) < u32(p.part_len) {
        finish(places, column, load_v0(start, column));
    }
}
#endif
